//! Turns a 32-bit [`Handle`] into the address of its slot.
//!
//! The directory is an array of page addresses. It grows by publishing a larger copy, and the
//! older copies stay allocated until the slab has no page: together they are smaller than the
//! newest. A reader loads a handle first and the directory second, both with `Acquire`, so its
//! directory is at least as new as its handle. An element changes only while its page has no slot
//! in use, so elements need not be atomic.

use alloc::vec::Vec;
use core::marker::PhantomData;
use core::num::NonZeroU32;
use core::ptr::NonNull;

use super::memory::{Buffer, OutOfMemory, Source};
use super::prefetch::prefetch;
use super::slot::Slot;
use crate::sync::{AtomicPtr, Cell, Ordering};

/// Slots start at multiples of this, which lets a handle count in these units.
pub(crate) const SLOT_UNIT: usize = 8;
const OFFSET_BITS: u32 = 14;
/// How far into its page a handle can point: 128 KiB.
pub(crate) const PAGE_REACH: usize = SLOT_UNIT << OFFSET_BITS;
pub(crate) const MAX_PAGES: usize = 1 << (u32::BITS - OFFSET_BITS);

/// A page's place in the directory. There is no page zero, so that no handle is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PageId(NonZeroU32);

impl PageId {
    pub(crate) fn from_position(position: usize) -> Result<Self, OutOfMemory> {
        if position + 1 >= MAX_PAGES {
            return Err(OutOfMemory);
        }
        Ok(Self(NonZeroU32::MIN.saturating_add(position as u32)))
    }

    /// The page's place in a list that starts with the first page.
    #[inline]
    pub(crate) fn position(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// Names a slot within one shard: a page and an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Handle(NonZeroU32);

impl Handle {
    const LOWEST: u32 = 1 << OFFSET_BITS;
    /// Stands in the table for an entry that is being moved, and names no slot.
    pub(crate) const MOVING: Self = Self(NonZeroU32::MIN);
    /// The same, once a reader has taken the entry for gone.
    pub(super) const ABANDONED: Self = Self(NonZeroU32::new(2).unwrap());

    pub(super) fn new(page: PageId, offset: usize) -> Self {
        debug_assert!(offset < PAGE_REACH && offset.is_multiple_of(SLOT_UNIT));
        const STEP: NonZeroU32 = NonZeroU32::new(Handle::LOWEST).unwrap();
        Self(page.0.saturating_mul(STEP) | (offset / SLOT_UNIT) as u32)
    }

    #[inline]
    pub(crate) fn from_bits(bits: u32) -> Option<Self> {
        NonZeroU32::new(bits).map(Self)
    }

    /// `None` for the low numbers that name no slot.
    #[inline]
    pub(crate) fn of_entry(bits: u32) -> Option<Self> {
        Self::from_bits(bits).filter(|_| bits >= Self::LOWEST)
    }

    #[inline]
    pub(crate) fn bits(self) -> u32 {
        self.0.get()
    }

    #[inline]
    pub(super) fn offset(self) -> usize {
        (self.bits() % Self::LOWEST) as usize * SLOT_UNIT
    }

    #[inline]
    pub(crate) fn page(self) -> PageId {
        PageId(NonZeroU32::new(self.bits() >> OFFSET_BITS).expect("there is no page zero"))
    }
}

type Element = Cell<NonNull<u8>>;

/// The readers' half: where the newest directory is.
#[derive(Default)]
pub(crate) struct SharedDirectory(AtomicPtr<Element>);

impl SharedDirectory {
    /// # Safety
    ///
    /// The slab must outlive `'a`. The result may only be given handles that were obtained before
    /// this call, and whose slots stay allocated for `'a`.
    #[inline]
    pub(crate) unsafe fn slots<'a>(&self) -> Slots<'a> {
        Slots { pages: self.0.load(Ordering::Acquire), weighted: true, slab: PhantomData }
    }
}

/// The writer's half, which owns the arrays.
#[derive(Default)]
pub(super) struct Directory {
    current: Buffer<Element>,
    outgrown: Vec<Buffer<Element>>,
}

// SAFETY: the elements point into pages that travel with the directory.
unsafe impl Send for Directory {}

impl Directory {
    /// Makes room for `page`.
    pub(super) fn reserve(
        &mut self,
        page: PageId,
        shared: &SharedDirectory,
        source: &Source,
    ) -> Result<(), OutOfMemory> {
        let index = page.0.get() as usize;
        if index < self.current.len() {
            return Ok(());
        }
        self.outgrown.try_reserve_exact(usize::from(!self.current.is_empty()))?;
        let larger = Buffer::from_fn(source, (2 * index).max(4), |index| {
            Cell::new(self.current.get(index).map_or(NonNull::dangling(), Cell::get))
        })?;
        shared.0.store(larger.start().as_ptr(), Ordering::Release);
        let old = core::mem::replace(&mut self.current, larger);
        self.outgrown.extend((!old.is_empty()).then_some(old));
        Ok(())
    }

    /// Frees the arrays of a slab that has no page, and so no handle that a reader could look up.
    pub(super) fn clear(&mut self, shared: &SharedDirectory) {
        shared.0.store(core::ptr::null_mut(), Ordering::Relaxed);
        *self = Self::default();
    }

    /// Records the address that offset zero of `page` stands for.
    pub(super) fn set(&self, page: PageId, origin: NonNull<u8>) {
        self.current[page.0.get() as usize].set(origin);
    }

    #[inline]
    pub(super) fn slots(&self) -> Slots<'_> {
        Slots { pages: self.current.start().as_ptr(), weighted: true, slab: PhantomData }
    }

    pub(super) fn bytes(&self) -> usize {
        self.outgrown.iter().chain([&self.current]).map(Buffer::bytes).sum()
    }
}

/// A view of one shard's slots.
///
/// It trusts its handles: the engine gives it to the table and the policy, which
/// hold handles of that shard's resident entries only, and lose each before its slot is freed.
/// Their validators check this.
#[derive(Clone, Copy)]
pub(crate) struct Slots<'a> {
    pages: *const Element,
    /// Whether its slots may have a weight.
    weighted: bool,
    slab: PhantomData<&'a ()>,
}

impl<'a> Slots<'a> {
    /// With a constant `false`, for a cache that counts entries, the checks for weights compile away.
    #[inline(always)]
    pub(crate) fn is_weighted(self) -> bool {
        self.weighted
    }

    #[inline]
    pub(crate) fn weighted(self, weighted: bool) -> Self {
        Self { weighted, ..self }
    }

    #[inline]
    pub(crate) fn prefetch(self, handle: Option<Handle>) {
        if let Some(handle) = handle {
            prefetch(self.address(handle).as_ptr());
        }
    }

    #[inline]
    pub(super) fn address(self, handle: Handle) -> NonNull<u8> {
        let page = (handle.bits() >> OFFSET_BITS) as usize;
        // SAFETY: the handle's page was in the directory before the handle was made, and the
        // offset lies inside that page.
        unsafe { (*self.pages.add(page)).get().add(handle.offset()) }
    }

    #[inline]
    pub(crate) fn get(self, handle: Handle) -> Slot<'a> {
        // SAFETY: a slot's header is written before anything is given its handle.
        unsafe { Slot::at(self.address(handle), handle, self.weighted) }
    }
}
