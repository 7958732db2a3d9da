//! The layout of one entry.
//!
//! ```text
//! [cost] [stale until] [idle deadline] [written] [refresh] [weight] [deadline] | header | payload
//!                                                                              ^ the handle points here
//! ```
//!
//! The parts in brackets exist only if the entry's [`Shape`] says so, and each shape is a size
//! class. They grow away from the header, so what a hit reads is contiguous.
//!
//! Everything is written before the handle is published. After that, atomics may be written by
//! anyone, and `Cell`s only by the entry's owner: the holder of the shard's lock, until the entry is
//! reclaimed. While a removal is unreported, `prev` belongs to the call that reports it. The rest
//! never changes.

mod draft;
mod place;
mod shape;
mod times;

use core::marker::PhantomData;
use core::ptr::NonNull;

pub(crate) use self::draft::Draft;
pub(crate) use self::place::{Place, Segment};
pub(crate) use self::shape::Shape;
use super::directory::Handle;
use crate::hash::ShortHash;
use crate::outcome::RemovalCause;
use crate::sync::{AtomicU8, Cell, Ordering, RaceCheck};
use crate::time::{Deadline, Refresh, StaleUntil, Tick};

/// What every entry has.
#[repr(C, align(8))]
pub(crate) struct Header {
    pub(crate) prev: Cell<Option<Handle>>,
    pub(crate) next: Cell<Option<Handle>>,
    pub(crate) hash: ShortHash,
    pub(crate) hits: AtomicU8,
    pub(crate) shape: Shape,
    pub(crate) place: Cell<Place>,
    pub(crate) fate: Fate,
    pub(super) payload: RaceCheck,
}

/// What has become of an entry: unread, read, or removed for a cause that the listener has yet to hear.
///
/// The holder of the shard's lock sets it. The call that reports the removal clears it with no lock
/// (`Release`), and until then (`Acquire`) the entry is not reclaimed.
pub(crate) struct Fate(AtomicU8);

impl Fate {
    /// Lower values are the causes of removal.
    const UNREAD: u8 = RemovalCause::ALL.len() as u8;
    const READ: u8 = Self::UNREAD + 1;
    const APPRAISED: u8 = Self::READ + 1;

    #[inline]
    fn new() -> Self {
        Self(AtomicU8::new(Self::UNREAD))
    }

    /// Whether the policy has settled no hit of it.
    #[inline]
    pub(crate) fn is_unread(&self) -> bool {
        self.0.load(Ordering::Relaxed) == Self::UNREAD
    }

    #[inline]
    pub(crate) fn set_read(&self) {
        self.0.store(Self::READ, Ordering::Relaxed);
    }

    /// Whether one of its unsettled hits is left over from an appraisal, which has counted it.
    pub(crate) fn is_appraised(&self) -> bool {
        self.0.load(Ordering::Relaxed) == Self::APPRAISED
    }

    pub(crate) fn set_appraised(&self) {
        self.0.store(Self::APPRAISED, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn set_unreported(&self, cause: RemovalCause) {
        self.0.store(cause as u8, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn unreported(&self) -> Option<RemovalCause> {
        RemovalCause::ALL.get(usize::from(self.0.load(Ordering::Acquire))).copied()
    }

    /// Lets the entry be reclaimed, which may happen at once.
    #[inline]
    pub(crate) fn set_reported(&self) {
        self.0.store(Self::READ, Ordering::Release);
    }
}

/// An entry's metadata, whatever its key and value.
#[derive(Clone, Copy)]
pub(crate) struct Slot<'a> {
    header: NonNull<Header>,
    handle: Handle,
    weighted: bool,
    slab: PhantomData<&'a Header>,
}

macro_rules! parts {
    ($($name:ident: $part:ident => $type:ty,)*) => {$(
        #[inline]
        pub(crate) fn $name(self) -> Option<&'a $type> {
            let shape = self.header().shape;
            // SAFETY: the shape says that `Draft::write` put this type there, and where.
            shape.has(Shape::$part).then(|| unsafe {
                self.header.byte_sub(shape.offset(Shape::$part)).cast().as_ref()
            })
        }
    )*};
}

impl<'a> Slot<'a> {
    /// # Safety
    ///
    /// [`Draft::write`] has filled the slot at `address`, which stays allocated for `'a`.
    #[inline]
    pub(super) unsafe fn at(address: NonNull<u8>, handle: Handle, weighted: bool) -> Self {
        Self { header: address.cast(), handle, weighted, slab: PhantomData }
    }

    #[inline]
    pub(crate) fn handle(self) -> Handle {
        self.handle
    }

    #[inline]
    pub(super) fn address(self) -> NonNull<u8> {
        self.header.cast()
    }

    #[inline]
    pub(crate) fn header(self) -> &'a Header {
        // SAFETY: see `at`.
        unsafe { self.header.as_ref() }
    }

    parts! {
        deadline: DEADLINE => Deadline,
        weight_part: WEIGHT => u64,
        refresh: REFRESH => Refresh,
        written: WRITTEN => Tick,
        idle: IDLE => Deadline,
        stale_until: STALE => StaleUntil,
        cost: COST => u64,
    }

    #[inline]
    pub(crate) fn weight(self) -> u64 {
        self.stored_weight().copied().unwrap_or(1)
    }

    #[inline]
    pub(crate) fn stored_weight(self) -> Option<&'a u64> {
        self.weighted.then(|| self.weight_part()).flatten()
    }

    /// The mark of its [`Place`], which is zero with the plain policy.
    #[inline(always)]
    pub(crate) fn mark(self) -> u8 {
        if self.weighted { self.header().place.get().mark() } else { 0 }
    }

    /// Takes over what the policy has noted in `old`, of which this is a copy.
    pub(crate) fn take_standing_of(self, old: Slot<'_>) {
        let (new, old) = (self.header(), old.header());
        new.hits.store(old.hits.load(Ordering::Relaxed), Ordering::Relaxed);
        if !old.fate.is_unread() {
            new.fate.set_read();
        }
    }
}
