//! Chooses pages to empty, and keeps new entries out of them meanwhile.

use core::ops::Range;

use super::paging::MAX_MOVABLE_SLOTS;
use super::{Page, Role, Slab};
use crate::raw::directory::{Handle, PageId};

/// Pages of one class among which the emptiest is taken.
const PAGES_COMPARED: usize = 16;

impl Slab {
    /// Bytes in free slots that new entries may take.
    pub(crate) fn loose_bytes(&self) -> usize {
        self.loose_bytes
    }

    pub(crate) fn page_count(&self) -> usize {
        self.pages.len() - self.vacant.len()
    }

    /// A page whose entries fit in the free slots of its class, or in a page of half its size.
    pub(crate) fn sparse_page(&self) -> Option<PageId> {
        let candidates = self.classes.iter().filter_map(|class| {
            let listed = core::iter::successors(class.with_room, |&id| self.page(id).next);
            let worthwhile = listed.take(PAGES_COMPARED).filter(|&id| {
                let Page { class: size, capacity, .. } = *self.page(id);
                let capacity = usize::from(capacity);
                let oversized = || 2 * self.paging.capacity(size, class.used) <= capacity;
                capacity <= class.free
                    || 2 * usize::from(self.page(id).used) <= capacity && oversized()
            });
            worthwhile.min_by_key(|&id| self.page(id).fullness())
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
        let (page, mut free) = (self.page(id), [false; MAX_MOVABLE_SLOTS]);
        let stride = page.class.stride;
        self.freed(page).for_each(|handle| free[handle.offset() / stride] = true);
        let in_use = (0..usize::from(page.touched)).filter(move |&slot| !free[slot]);
        in_use.map(move |slot| Handle::new(id, slot * stride))
    }

    /// Takes a page that could not be emptied back into use.
    pub(crate) fn undrain(&mut self, id: PageId) {
        self.set_role(id, Role::Serving);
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
