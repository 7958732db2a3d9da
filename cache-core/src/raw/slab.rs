//! Pages of equal slots, one size class a page.
//!
//! A page hands out its freed slots first, and then those never used, so untouched memory stays
//! untouched. Each class lists its pages that have room. A class's pages double in size as it
//! grows, and a page goes back to the source when its last slot is freed. The slab knows nothing
//! of readers: the engine frees a slot only after its grace period.

use alloc::vec::Vec;
use core::alloc::Layout;
use core::ptr::NonNull;

use super::directory::{Directory, Handle, PAGE_REACH, PageId, SLOT_UNIT, SharedDirectory, Slots};
use super::memory::{Block, OutOfMemory, Source};
use super::poison::{poison, unpoison};
use crate::report::ClassMemory;

/// Small enough that an almost empty cache costs little in each shard and class.
const FIRST_PAGE_BYTES: usize = 256;
const CACHE_LINE: usize = 64;

/// The geometry of a slot. A handle points `lead` bytes into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SizeClass {
    id: u8,
    lead: usize,
    stride: usize,
    align: usize,
}

impl SizeClass {
    /// A slot with at least `lead` bytes before an aligned `body`. Within one slab, an `id` must
    /// always come with the same sizes.
    #[inline]
    pub(crate) fn new(id: u8, lead: usize, body: Layout) -> Self {
        let align = body.align().max(SLOT_UNIT);
        let lead = lead.next_multiple_of(align);
        Self { id, lead, stride: lead + body.size().max(1).next_multiple_of(align), align }
    }
}

#[derive(Default)]
struct Class {
    with_room: Option<PageId>,
    /// Slots in all of its pages, used or not.
    slots: usize,
}

struct Page {
    block: Block,
    class: SizeClass,
    capacity: u16,
    /// Slots from this one on have never been handed out.
    touched: u16,
    used: u16,
    /// Freed slots, each holding the handle of the next.
    freed: Option<Handle>,
    prev: Option<PageId>,
    next: Option<PageId>,
}

#[derive(Default)]
pub(crate) struct Slab {
    directory: Directory,
    pages: Vec<Option<Page>>,
    /// Places in `pages` that are empty. Has room for them all, so freeing never allocates.
    vacant: Vec<PageId>,
    classes: Vec<Class>,
}

impl Slab {
    #[inline]
    pub(crate) fn slots(&self) -> Slots<'_> {
        self.directory.slots()
    }

    /// Where `handle` points. The slot need not be initialised.
    #[inline]
    pub(crate) fn address(&self, handle: Handle) -> NonNull<u8> {
        self.slots().address(handle)
    }

    /// Hands out an uninitialised slot.
    pub(crate) fn allocate(
        &mut self,
        class: SizeClass,
        shared: &SharedDirectory,
        source: &Source,
    ) -> Result<Handle, OutOfMemory> {
        let with_room = self.classes.get(usize::from(class.id)).and_then(|class| class.with_room);
        let id = match with_room {
            Some(id) => id,
            None => self.add_page(class, shared, source)?,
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
        let page = self.page(id);
        let was_full = page.used == page.capacity;
        // SAFETY: the caller gave the slot up, and every slot has room for an aligned link.
        unsafe { link.write(page.freed.replace(handle)) };
        // SAFETY: the slot starts `lead` bytes before its handle.
        poison(unsafe { link.cast().sub(page.class.lead) }, page.class.stride);
        unpoison(link.cast(), size_of::<Option<Handle>>());
        page.used -= 1;
        match (was_full, page.used) {
            (true, 0) => self.release(id),
            (true, _) => self.list(id),
            (false, 0) => {
                self.unlist(id);
                self.release(id);
            }
            (false, _) => {}
        }
    }

    #[cold]
    fn add_page(
        &mut self,
        class: SizeClass,
        shared: &SharedDirectory,
        source: &Source,
    ) -> Result<PageId, OutOfMemory> {
        let class_count = self.classes.len().max(usize::from(class.id) + 1);
        self.classes.try_reserve(class_count - self.classes.len())?;
        self.classes.resize_with(class_count, Class::default);
        if self.vacant.is_empty() {
            let id = PageId::from_position(self.pages.len())?;
            self.pages.try_reserve(1)?;
            self.vacant.try_reserve(self.pages.len() + 1)?;
            self.directory.reserve(id, shared, source)?;
            self.pages.push(None);
            self.vacant.push(id);
        }

        let slots = &mut self.classes[usize::from(class.id)].slots;
        let wanted =
            (*slots).clamp(FIRST_PAGE_BYTES / class.stride, PAGE_REACH / class.stride).max(1);
        // A source that is nearly spent may still have a smaller page.
        let mut capacities = core::iter::successors(Some(wanted), |&n| (n > 1).then_some(n / 2));
        let page = |capacity: usize| {
            let layout =
                Layout::from_size_align(capacity * class.stride, class.align.max(CACHE_LINE));
            Some((capacity, Block::new(source, layout.ok()?).ok()?))
        };
        let (capacity, block) = capacities.find_map(page).ok_or(OutOfMemory)?;
        poison(block.start(), block.size());
        *slots += capacity;

        let id = self.vacant.pop().expect("a place was made above");
        // SAFETY: the lead is shorter than one slot, and the block holds at least one.
        self.directory.set(id, unsafe { block.start().add(class.lead) });
        self.pages[id.position()] = Some(Page {
            block,
            class,
            capacity: capacity as u16,
            touched: 0,
            used: 0,
            freed: None,
            prev: None,
            next: None,
        });
        self.list(id);
        Ok(id)
    }

    fn release(&mut self, id: PageId) {
        let page = self.pages[id.position()].take().expect("a page is released once");
        self.classes[usize::from(page.class.id)].slots -= usize::from(page.capacity);
        self.vacant.push(id);
    }

    fn page(&mut self, id: PageId) -> &mut Page {
        self.pages[id.position()].as_mut().expect("a page outlives its slots")
    }

    fn list(&mut self, id: PageId) {
        let class = usize::from(self.page(id).class.id);
        let next = self.classes[class].with_room.replace(id);
        let page = self.page(id);
        (page.prev, page.next) = (None, next);
        if let Some(next) = next {
            self.page(next).prev = Some(id);
        }
    }

    fn unlist(&mut self, id: PageId) {
        let &mut Page { class, prev, next, .. } = self.page(id);
        match prev {
            Some(prev) => self.page(prev).next = next,
            None => self.classes[usize::from(class.id)].with_room = next,
        }
        if let Some(next) = next {
            self.page(next).prev = prev;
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
            classes[index].pages += 1;
            classes[index].bytes += page.block.size();
            classes[index].slots_used += usize::from(page.used);
        }
    }

    /// Bytes spent on keeping track of pages.
    pub(crate) fn overhead(&self) -> usize {
        self.directory.bytes()
            + self.pages.capacity() * size_of::<Option<Page>>()
            + self.vacant.capacity() * size_of::<PageId>()
    }

    /// Recounts every page, and returns the handles in use, sorted.
    pub(crate) fn validate(&self) -> Vec<Handle> {
        let mut in_use = Vec::new();
        let (mut slots, mut with_room) = (0, 0);
        for (position, page) in self.pages.iter().enumerate() {
            let id = PageId::from_position(position).expect("a page has an id");
            assert_eq!(page.is_none(), self.vacant.contains(&id), "vacant pages are listed");
            let Some(page) = page else { continue };
            let mut freed: Vec<_> = core::iter::successors(page.freed, |&handle| {
                // SAFETY: `free` wrote the link, and nothing has used the slot since.
                unsafe { self.address(handle).cast::<Option<Handle>>().read() }
            })
            .take(usize::from(page.touched) + 1)
            .collect();
            freed.sort_unstable();
            assert_eq!(freed.len(), usize::from(page.touched - page.used), "free slots");
            assert!(page.used > 0 && page.touched <= page.capacity, "an empty page goes back");
            let touched = (0..usize::from(page.touched))
                .map(|slot| Handle::new(id, slot * page.class.stride));
            let before = in_use.len();
            in_use.extend(touched.filter(|handle| freed.binary_search(handle).is_err()));
            assert_eq!(in_use.len() - before, usize::from(page.used), "used slots");
            slots += usize::from(page.capacity);
            with_room += usize::from(page.used < page.capacity);
        }
        let page = |id: PageId| self.pages[id.position()].as_ref().expect("a listed page exists");
        let listed = self.classes.iter().enumerate().flat_map(|(class_id, class)| {
            core::iter::successors(class.with_room, move |&id| page(id).next).inspect(move |&id| {
                assert_eq!(usize::from(page(id).class.id), class_id);
                assert!(page(id).used < page(id).capacity, "a listed page has room");
            })
        });
        assert_eq!(listed.take(with_room + 1).count(), with_room, "pages with room");
        assert_eq!(self.classes.iter().map(|class| class.slots).sum::<usize>(), slots);
        in_use
    }
}
