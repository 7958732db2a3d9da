//! Pages of equal slots, one size class a page.
//!
//! A page hands out its freed slots first, and then those never used, so untouched memory stays
//! untouched. Each class lists its pages that have room, and a page goes back to the source when its
//! last slot is freed. The slab knows nothing of readers: the engine frees a slot only when none
//! can reach it.

mod drain;
mod paging;

use alloc::vec::Vec;
use core::alloc::Layout;
use core::ptr::NonNull;

pub(crate) use self::paging::Paging;
use super::directory::{Directory, Handle, MAX_PAGES, PageId, SLOT_UNIT, SharedDirectory, Slots};
use super::memory::{Block, List, OutOfMemory, Source};
use super::poison::{poison, unpoison};
use crate::report::ClassMemory;

const CACHE_LINE: usize = 64;
/// The pages that a shard may keep. The few more that handles can name serve while it makes room.
pub(crate) const PAGE_LIMIT: usize = MAX_PAGES - 2048;

/// The geometry of a slot. A handle points `lead` bytes into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SizeClass {
    id: u16,
    lead: usize,
    stride: usize,
    align: usize,
}

impl SizeClass {
    /// The id of slots of any size that each have a page to themselves.
    pub(crate) const ALONE: u16 = 0;

    /// A slot with at least `lead` bytes before an aligned `body`. Within one slab, any other `id`
    /// than [`Self::ALONE`] must always come with the same sizes.
    #[inline]
    pub(crate) fn new(id: u16, lead: usize, body: Layout) -> Self {
        let align = body.align().max(SLOT_UNIT);
        let lead = lead.next_multiple_of(align);
        Self { id, lead, stride: lead + body.size().max(1).next_multiple_of(align), align }
    }

    #[cfg(test)]
    pub(crate) fn id(self) -> u16 {
        self.id
    }

    pub(crate) fn is_alone(self) -> bool {
        self.id == Self::ALONE
    }

    /// The bytes from a slot's handle to its end.
    #[inline]
    pub(crate) fn room(self) -> usize {
        self.stride - self.lead
    }
}

#[derive(Default)]
struct Class {
    with_room: Option<PageId>,
    used: u32,
    /// Free slots in the listed pages.
    free: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Serving,
    /// Its entries are leaving, and none may join.
    Draining,
}

struct Page {
    block: Block,
    class: SizeClass,
    role: Role,
    capacity: u16,
    /// Slots from this one on have never been handed out.
    touched: u16,
    used: u16,
    /// Bytes at the ends of resident entries' slots.
    padding: u32,
    /// Freed slots, each holding the handle of the next.
    freed: Option<Handle>,
    prev: Option<PageId>,
    next: Option<PageId>,
}

impl Page {
    /// The free slots that it offers. It is listed if there are any.
    fn offered(&self) -> usize {
        if self.role == Role::Serving { usize::from(self.capacity - self.used) } else { 0 }
    }
}

pub(crate) struct Slab {
    directory: Directory,
    pages: List<Option<Page>>,
    /// Places in `pages` that are empty. Has room for them all, so freeing never allocates.
    vacant: List<PageId>,
    classes: List<Class>,
    loose_bytes: usize,
    page_bytes: usize,
    page_limit: usize,
    paging: Paging,
    source: Source,
}

impl Slab {
    /// Pages come from `source`, and the lists of them from `records`.
    pub(crate) fn new(paging: Paging, source: &Source, records: &Source) -> Self {
        Self {
            directory: Directory::default(),
            pages: List::new_in(records.clone()),
            vacant: List::new_in(records.clone()),
            classes: List::new_in(records.clone()),
            loose_bytes: 0,
            page_bytes: 0,
            page_limit: PAGE_LIMIT,
            paging,
            source: source.clone(),
        }
    }

    pub(crate) fn with_page_limit(self, page_limit: usize) -> Self {
        Self { page_limit, ..self }
    }

    #[inline]
    pub(crate) fn slots(&self) -> Slots<'_> {
        self.directory.slots()
    }

    /// Where `handle` points. The slot need not be initialised.
    #[inline]
    pub(crate) fn address(&self, handle: Handle) -> NonNull<u8> {
        self.slots().address(handle)
    }

    #[inline]
    pub(crate) fn class_of(&self, handle: Handle) -> SizeClass {
        self.page(handle.page()).class
    }

    /// Counts the padding of an entry that takes `bytes` of its slot's [room](SizeClass::room).
    #[inline]
    pub(crate) fn add_padding(&mut self, handle: Handle, bytes: usize) {
        let page = self.page_mut(handle.page());
        page.padding += page.class.room().checked_sub(bytes).expect("the entry fits") as u32;
    }

    #[inline]
    pub(crate) fn remove_padding(&mut self, handle: Handle, bytes: usize) {
        let page = self.page_mut(handle.page());
        page.padding -= (page.class.room() - bytes) as u32;
    }

    /// Hands out an uninitialised slot.
    pub(crate) fn allocate(
        &mut self,
        class: SizeClass,
        shared: &SharedDirectory,
    ) -> Result<Handle, OutOfMemory> {
        let with_room = self.classes.get(usize::from(class.id)).and_then(|class| class.with_room);
        let id = match with_room {
            Some(id) => id,
            None => self.add_page(class, shared)?,
        };
        let page = self.pages[id.position()].as_mut().expect("a listed page exists");
        assert_eq!(page.class, class);
        let handle = match page.freed {
            Some(handle) => {
                let link = self.directory.slots().address(handle).cast::<Option<Handle>>();
                // SAFETY: `free` wrote the link, and nothing has used the slot since.
                page.freed = unsafe { link.read() };
                handle
            }
            None => {
                page.touched += 1;
                Handle::new(id, usize::from(page.touched - 1) * class.stride)
            }
        };
        page.used += 1;
        let counts = &mut self.classes[usize::from(class.id)];
        (counts.used, counts.free) = (counts.used + 1, counts.free - 1);
        self.loose_bytes -= class.stride;
        if page.used == page.capacity {
            self.unlist(id);
        }
        // SAFETY: the slot starts `lead` bytes before its handle.
        unpoison(unsafe { self.address(handle).sub(class.lead) }, class.stride);
        Ok(handle)
    }

    /// # Safety
    ///
    /// `handle` came from this slab, is freed once, and no thread will touch its slot again.
    pub(crate) unsafe fn free(&mut self, handle: Handle) {
        let id = handle.page();
        let link = self.address(handle).cast::<Option<Handle>>();
        let page = self.pages[id.position()].as_mut().expect("a page outlives its slots");
        let counts = &mut self.classes[usize::from(page.class.id)];
        counts.used -= 1;
        if page.used == 1 {
            self.page_bytes -= page.block.size();
            self.withdraw(id);
            self.pages[id.position()] = None;
            return self.vacant.push(id);
        }
        // SAFETY: the caller gave the slot up, and every slot has room for an aligned link.
        unsafe { link.write(page.freed.replace(handle)) };
        // SAFETY: the slot starts `lead` bytes before its handle.
        poison(unsafe { link.cast().sub(page.class.lead) }, page.class.stride);
        unpoison(link.cast(), size_of::<Option<Handle>>());
        page.used -= 1;
        match page.offered() {
            0 => {}
            1 => self.offer(id),
            _ => {
                counts.free += 1;
                self.loose_bytes += page.class.stride;
            }
        }
    }

    #[cold]
    fn add_page(
        &mut self,
        class: SizeClass,
        shared: &SharedDirectory,
    ) -> Result<PageId, OutOfMemory> {
        let class_count = self.classes.len().max(usize::from(class.id) + 1);
        self.classes.try_reserve_exact(class_count - self.classes.len())?;
        self.classes.resize_with(class_count, Class::default);
        if self.vacant.is_empty() {
            let id = PageId::from_position(self.pages.len())?;
            // From one, where a vector would start at four.
            let places = (self.pages.len() + 1).next_power_of_two();
            self.pages.try_reserve_exact(places - self.pages.len())?;
            self.vacant.try_reserve_exact(places)?;
            self.directory.reserve(id, shared, self.pages.allocator())?;
            self.pages.push(None);
            self.vacant.push(id);
        }

        let wanted = self.paging.capacity(class, self.classes[usize::from(class.id)].used as usize);
        // A source that is nearly spent may still have a smaller page.
        let mut capacities = core::iter::successors(Some(wanted), |&n| (n > 1).then_some(n / 2));
        let page = |capacity: usize| {
            let bytes = self.paging.bytes(class, capacity);
            let layout = Layout::from_size_align(bytes, class.align.max(CACHE_LINE));
            Some((capacity, Block::new(&self.source, layout.ok()?).ok()?))
        };
        let (capacity, block) = capacities.find_map(page).ok_or(OutOfMemory)?;
        poison(block.start(), block.size());
        self.page_bytes += block.size();

        let id = self.vacant.pop().expect("a place was made above");
        // SAFETY: the lead is shorter than one slot, and the block holds at least one.
        self.directory.set(id, unsafe { block.start().add(class.lead) });
        self.pages[id.position()] = Some(Page {
            block,
            class,
            role: Role::Serving,
            capacity: capacity as u16,
            touched: 0,
            used: 0,
            padding: 0,
            freed: None,
            prev: None,
            next: None,
        });
        self.offer(id);
        Ok(id)
    }

    #[inline]
    fn page(&self, id: PageId) -> &Page {
        self.pages[id.position()].as_ref().expect("a page outlives its slots")
    }

    #[inline]
    fn page_mut(&mut self, id: PageId) -> &mut Page {
        self.pages[id.position()].as_mut().expect("a page outlives its slots")
    }

    fn freed(&self, page: &Page) -> impl Iterator<Item = Handle> {
        core::iter::successors(page.freed, |&handle| {
            // SAFETY: `free` wrote the link, and nothing has used the slot since.
            unsafe { self.address(handle).cast::<Option<Handle>>().read() }
        })
    }

    /// Lists a page that is not listed, if it has slots to offer.
    fn offer(&mut self, id: PageId) {
        let (class, free) = (self.page(id).class, self.page(id).offered());
        if free == 0 {
            return;
        }
        self.loose_bytes += free * class.stride;
        let counts = &mut self.classes[usize::from(class.id)];
        counts.free += free as u32;
        let next = counts.with_room.replace(id);
        let page = self.page_mut(id);
        (page.prev, page.next) = (None, next);
        if let Some(next) = next {
            self.page_mut(next).prev = Some(id);
        }
    }

    /// Undoes [`Self::offer`].
    fn withdraw(&mut self, id: PageId) {
        let (class, free) = (self.page(id).class, self.page(id).offered());
        if free > 0 {
            self.loose_bytes -= free * class.stride;
            self.classes[usize::from(class.id)].free -= free as u32;
            self.unlist(id);
        }
    }

    fn unlist(&mut self, id: PageId) {
        let Page { class, prev, next, .. } = *self.page(id);
        match prev {
            Some(prev) => self.page_mut(prev).next = next,
            None => self.classes[usize::from(class.id)].with_room = next,
        }
        if let Some(next) = next {
            self.page_mut(next).prev = prev;
        }
    }

    /// Gives up the lists once there is no page, unless they are short.
    pub(crate) fn trim_lists(&mut self, shared: &SharedDirectory) {
        const SHORT: usize = 4;
        if self.page_count() == 0 && self.pages.len() > SHORT {
            let records = self.pages.allocator().clone();
            (self.pages, self.vacant) = (List::new_in(records.clone()), List::new_in(records));
            self.directory.clear(shared);
        }
    }

    /// Adds this slab's pages to `classes`, which is kept in order of slot size.
    pub(crate) fn report(&self, classes: &mut Vec<ClassMemory>) {
        for page in self.pages.iter().flatten() {
            let slot_bytes = page.class.stride;
            let found = classes.binary_search_by_key(&slot_bytes, |class| class.slot_bytes);
            let index = found.unwrap_or_else(|index| {
                classes.insert(index, ClassMemory { slot_bytes, ..ClassMemory::default() });
                index
            });
            let (class, used) = (&mut classes[index], usize::from(page.used));
            class.pages += 1;
            class.bytes += page.block.size();
            class.slots_used += used;
            class.lost_in_slots += page.padding as usize;
            class.lost_in_pages += page.block.size() - used * slot_bytes;
        }
    }

    /// Bytes spent on keeping track of pages.
    pub(crate) fn overhead(&self) -> usize {
        self.directory.bytes()
            + self.pages.capacity() * size_of::<Option<Page>>()
            + self.classes.capacity() * size_of::<Class>()
            + self.vacant.capacity() * size_of::<PageId>()
    }

    pub(crate) fn padding(&self) -> usize {
        self.pages.iter().flatten().map(|page| page.padding as usize).sum()
    }

    /// Recounts every page, and returns the handles in use, sorted.
    pub(crate) fn validate(&self) -> Vec<Handle> {
        let mut in_use = Vec::new();
        let (mut counts, mut with_room, mut loose_bytes) =
            (alloc::vec![(0, 0); self.classes.len()], 0, 0);
        for (position, page) in self.pages.iter().enumerate() {
            let id = PageId::from_position(position).expect("a page has an id");
            assert_eq!(page.is_none(), self.vacant.contains(&id), "vacant pages are listed");
            let Some(page) = page else { continue };
            let mut freed: Vec<_> = self.freed(page).take(usize::from(page.touched) + 1).collect();
            freed.sort_unstable();
            assert_eq!(freed.len(), usize::from(page.touched - page.used), "free slots");
            assert!(page.used > 0 && page.touched <= page.capacity, "an empty page goes back");
            let touched = (0..usize::from(page.touched))
                .map(|slot| Handle::new(id, slot * page.class.stride));
            let before = in_use.len();
            in_use.extend(touched.filter(|handle| freed.binary_search(handle).is_err()));
            assert_eq!(in_use.len() - before, usize::from(page.used), "used slots");
            let (used, free) = &mut counts[usize::from(page.class.id)];
            (*used, *free) = (*used + usize::from(page.used), *free + page.offered());
            loose_bytes += page.offered() * page.class.stride;
            with_room += usize::from(page.offered() > 0);
        }
        let page = |id| self.page(id);
        let listed = self.classes.iter().enumerate().flat_map(|(class_id, class)| {
            core::iter::successors(class.with_room, move |&id| page(id).next).inspect(move |&id| {
                assert_eq!(usize::from(page(id).class.id), class_id);
                assert!(page(id).offered() > 0, "a listed page has room");
            })
        });
        assert_eq!(listed.take(with_room + 1).count(), with_room, "pages with room");
        assert!(
            self.classes.iter().map(|class| (class.used as usize, class.free as usize)).eq(counts)
        );
        assert_eq!(self.loose_bytes, loose_bytes);
        assert_eq!(
            self.page_bytes,
            self.pages.iter().flatten().map(|page| page.block.size()).sum()
        );
        in_use
    }
}
