//! Chooses pages to empty, and keeps new entries out of them meanwhile.

use core::ops::Range;

use super::{Page, Role, Slab};
use crate::raw::directory::{Handle, PAGE_REACH, PageId};
use crate::raw::payload::BYTES_OFFSET;

/// Pages of one class among which the emptiest is taken.
const PAGES_COMPARED: usize = 16;
const FEW_BYTES: usize = 1024;
/// Enough for a bit for each slot of any page.
const SLOT_WORDS: usize = (PAGE_REACH / BYTES_OFFSET).div_ceil(u32::BITS as usize);

impl Slab {
    /// Bytes in free slots that new entries may take.
    pub(crate) fn loose_bytes(&self) -> usize {
        self.loose_bytes
    }

    /// Whether over two thirds of the pages are free slots, and that is worth a page's while.
    #[inline]
    pub(crate) fn is_sparse(&self) -> bool {
        self.loose_bytes > (self.page_bytes - self.loose_bytes).saturating_mul(2).max(FEW_BYTES)
    }

    #[inline]
    pub(crate) fn is_past_limit(&self) -> bool {
        self.page_count() > self.page_limit
    }

    /// The slots of a page of the average size, for entries that number `len`.
    pub(crate) fn slots_per_page(&self, len: usize) -> usize {
        len.div_ceil(self.page_count().max(1))
    }

    #[inline]
    pub(crate) fn page_count(&self) -> usize {
        self.pages.len() - self.vacant.len()
    }

    /// Whether the lists have a place for another page as they are.
    pub(crate) fn can_list_page(&self) -> bool {
        !self.vacant.is_empty()
    }

    /// The page with the fewest bytes in use, of those that are not being emptied already.
    pub(crate) fn lightest_page(&self) -> Option<PageId> {
        let pages =
            self.pages.iter().enumerate().filter_map(|(at, page)| Some((at, page.as_ref()?)));
        let serving = pages.filter(|(_, page)| page.role == Role::Serving);
        let lightest = serving.min_by_key(|(_, page)| usize::from(page.used) * page.class.stride);
        PageId::from_position(lightest?.0).ok()
    }

    /// A page whose entries fit in the free slots of its class, or in a page of half its size, and
    /// that the caller `accepts`.
    pub(crate) fn sparse_page(&self, accepts: impl Fn(PageId) -> bool) -> Option<PageId> {
        let candidates = self.classes.iter().filter_map(|class| {
            let listed = core::iter::successors(class.with_room, |&id| self.page(id).next);
            let worthwhile = listed.take(PAGES_COMPARED).filter(|&id| {
                let Page { class: size, capacity, .. } = *self.page(id);
                let capacity = usize::from(capacity);
                let oversized = || 2 * self.paging.capacity(size, class.used as usize) <= capacity;
                capacity <= class.free as usize
                    || 2 * usize::from(self.page(id).used) <= capacity && oversized()
            });
            worthwhile.filter(|&id| accepts(id)).min_by_key(|&id| self.page(id).fullness())
        });
        candidates.min_by_key(|&id| self.page(id).fullness())
    }

    /// The first page from `position` on that overlaps `addresses`.
    pub(crate) fn page_in(&self, addresses: &Range<usize>, position: usize) -> Option<PageId> {
        let overlaps = |page: &Page| {
            let start = page.block.start().addr().get();
            start < addresses.end && addresses.start < start + page.block.size()
        };
        let mut pages = self.pages.iter().enumerate().skip(position);
        let (position, _) = pages.find(|(_, page)| page.as_ref().is_some_and(overlaps))?;
        PageId::from_position(position).ok()
    }

    /// Stops handing out a page's slots, so that it goes back once those in use are freed, and
    /// returns them.
    pub(crate) fn drain(&mut self, id: PageId) -> impl Iterator<Item = Handle> + use<> {
        self.set_role(id, Role::Draining);
        let (page, mut free) = (self.page(id), [0u32; SLOT_WORDS]);
        let stride = page.class.stride;
        for slot in self.freed(page).map(|handle| handle.offset() / stride) {
            free[slot / 32] |= 1 << (slot % 32);
        }
        let is_used = move |&slot: &usize| free[slot / 32] & 1 << (slot % 32) == 0;
        let in_use = (0..usize::from(page.touched)).filter(is_used);
        in_use.map(move |slot| Handle::new(id, slot * stride))
    }

    /// Takes a page back into use, if it has not gone back to the source.
    pub(crate) fn undrain(&mut self, id: PageId) {
        if self.pages[id.position()].as_ref().is_some_and(|page| page.role == Role::Draining) {
            self.set_role(id, Role::Serving);
        }
    }

    fn set_role(&mut self, id: PageId, role: Role) {
        self.withdraw(id);
        self.page_mut(id).role = role;
        self.offer(id);
    }
}

impl Page {
    fn fullness(&self) -> u32 {
        (u32::from(self.used) << u16::BITS) / u32::from(self.capacity)
    }
}
