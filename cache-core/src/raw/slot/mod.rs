//! The layout of one entry.
//!
//! ```text
//! [linger] [weight] [refresh] [idle deadline] [timer] | header | payload
//!                                                     ^ the handle points here
//! ```
//!
//! The parts in brackets exist only if the entry's [`Shape`] says so, and each shape is a size
//! class. They grow away from the header, so what a hit reads is contiguous and at fixed offsets.
//!
//! Everything is written before the handle is published. After that, atomics may be written by
//! anyone, and `Cell`s only by the entry's owner: the holder of the shard's lock while the entry
//! is resident or retired, and the call that unlinked it in between. The rest never changes.

mod times;

use core::alloc::Layout;
use core::marker::PhantomData;
use core::ptr::NonNull;

use crate::engine::wheel::Link;
use crate::hash::ShortHash;
use crate::outcome::RemovalCause;
use crate::raw::blob::as_bytes;
use crate::raw::directory::Handle;
use crate::raw::payload::{self, BYTES_OFFSET, Body};
use crate::raw::poison::unpoison;
use crate::raw::slab::SizeClass;
use crate::sync::{AtomicU8, Cell, Ordering, RaceCheck};
use crate::time::Tick;
use crate::time::{Deadline, Refresh, StaleUntil, Times};

/// What every entry has.
#[repr(C, align(8))]
pub(crate) struct Header {
    pub(crate) prev: Cell<Option<Handle>>,
    pub(crate) next: Cell<Option<Handle>>,
    pub(crate) hash: ShortHash,
    pub(crate) hits: AtomicU8,
    pub(crate) shape: Shape,
    pub(crate) segment: Cell<Segment>,
    pub(crate) fate: Cell<Fate>,
    pub(in crate::raw) payload: RaceCheck,
}

/// Which queue an entry is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Segment {
    Window,
    /// In the window again soon after it was rejected, and so sure to win its duel.
    Returning,
    Probation,
    Protected,
    /// Not to be evicted.
    Pinned,
}

/// What has become of an entry.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    Unread,
    /// The policy has settled a hit of it.
    Read,
    /// It is unlinked, and the listener is to hear why.
    Removed(RemovalCause),
}

/// What an entry with any time setting has.
#[repr(C)]
pub(crate) struct Timer {
    pub(crate) written: Tick,
    pub(crate) prev: Cell<Link>,
    pub(crate) next: Cell<Link>,
    pub(crate) deadline: Deadline,
}

/// Which optional parts an entry has. The bits are in order of distance from the header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape(u8);

impl Shape {
    pub(crate) const PLAIN: Self = Self(0);
    pub(in crate::raw) const ANY: Self = Self(u8::MAX);
    /// How many values [`Self::variant`] has.
    pub(crate) const VARIANTS: u16 = 3;
    const TIMER: u8 = 1;
    const IDLE: u8 = 2;
    const REFRESH: u8 = 4;
    const WEIGHT: u8 = 8;
    const STALE: u8 = 16;

    #[inline]
    fn has(self, part: u8) -> bool {
        self.0 & part != 0
    }

    /// How far before the header `part` starts.
    #[inline]
    fn offset(self, part: u8) -> usize {
        let size = |of: u8, size: usize| if of <= part && self.has(of) { size } else { 0 };
        size(Self::TIMER, size_of::<Timer>())
            + size(Self::IDLE, size_of::<Deadline>())
            + size(Self::REFRESH, size_of::<Refresh>())
            + size(Self::WEIGHT, size_of::<u64>())
            + size(Self::STALE, size_of::<StaleUntil>())
    }

    #[inline]
    pub(crate) fn class<K, V>(self) -> SizeClass {
        SizeClass::new(u16::from(self.0) + 1, self.lead(), Layout::new::<Body<K, V>>())
    }

    /// The size of all its parts.
    #[inline]
    pub(crate) fn lead(self) -> usize {
        self.offset(Self::STALE)
    }

    /// Tells apart the shapes that one cache can have, whose other parts follow from its settings.
    #[inline]
    pub(crate) fn variant(self) -> u16 {
        u16::from(self.has(Self::TIMER)) + u16::from(self.has(Self::REFRESH))
    }
}

/// All that an entry holds beside its key and value, worked out before the lock is taken.
#[derive(Clone, Copy)]
pub(crate) struct Draft {
    pub(crate) hash: ShortHash,
    /// `None` in a cache that counts entries.
    pub(crate) weight: Option<u64>,
    pub(crate) times: Option<Times>,
}

impl Draft {
    #[inline]
    pub(crate) fn plain(hash: ShortHash) -> Self {
        Self { hash, weight: None, times: None }
    }

    #[inline]
    pub(crate) fn weight(&self) -> u64 {
        self.weight.unwrap_or(1)
    }

    /// Marks an entry that is too large for a cache of bytes.
    pub(crate) const OVERSIZED: u64 = u64::MAX;

    #[inline]
    pub(crate) fn is_oversized(&self) -> bool {
        self.weight == Some(Self::OVERSIZED)
    }

    /// Whether its lifetime is zero.
    #[inline]
    pub(crate) fn is_expired(&self) -> bool {
        self.times.is_some_and(|times| times.deadline <= times.written)
    }

    #[inline]
    pub(crate) fn shape(&self) -> Shape {
        let part = |present: bool, part: u8| if present { part } else { 0 };
        let timing = self.times.map_or(0, |times| {
            Shape::TIMER
                | part(times.idle.is_some(), Shape::IDLE)
                | part(times.refresh.is_some(), Shape::REFRESH)
                | part(times.linger.is_some(), Shape::STALE)
        });
        Shape(timing | part(self.weight.is_some(), Shape::WEIGHT))
    }

    /// # Safety
    ///
    /// `address` is that of an unused slot with this shape's lead, and room for this key and value.
    #[inline]
    pub(crate) unsafe fn write<K, V>(&self, address: NonNull<u8>, key: K, value: V) {
        let shape = self.shape();
        let header = Header {
            prev: Cell::new(None),
            next: Cell::new(None),
            hash: self.hash,
            hits: AtomicU8::new(0),
            shape,
            segment: Cell::new(Segment::Window),
            fate: Cell::new(Fate::Unread),
            payload: RaceCheck::default(),
        };
        let bytes =
            as_bytes(&key, &value).map(|(key, value)| BYTES_OFFSET + key.len() + value.len());
        unpoison(address, bytes.unwrap_or(size_of::<Body<K, V>>()));
        // SAFETY: the class has room for the body, and before it for each part of the shape.
        unsafe {
            let part = |part| address.sub(shape.offset(part));
            address.cast().write(header);
            payload::write(address, key, value);
            if let Some(weight) = self.weight {
                part(Shape::WEIGHT).cast().write(weight);
            }
            let Some(Times { written, deadline, idle, refresh, lead, linger }) = self.times else {
                return;
            };
            part(Shape::TIMER).cast().write(Timer {
                written,
                prev: Cell::new(Link::UNFILED),
                next: Cell::new(Link::UNFILED),
                deadline: Deadline::new(deadline),
            });
            if let Some(idle) = idle {
                part(Shape::IDLE).cast().write(Deadline::new(idle));
            }
            if let Some(refresh) = refresh {
                part(Shape::REFRESH).cast().write(Refresh::new(refresh, lead));
            }
            if let Some(linger) = linger {
                let expiry = idle.map_or(deadline, |idle| idle.min(deadline));
                part(Shape::STALE).cast().write(StaleUntil::new(expiry.after(linger)));
            }
        }
    }
}

/// An entry's metadata, whatever its key and value.
#[derive(Clone, Copy)]
pub(crate) struct Slot<'a> {
    header: NonNull<Header>,
    handle: Handle,
    /// Other parts are treated as missing.
    parts: Shape,
    slab: PhantomData<&'a Header>,
}

impl<'a> Slot<'a> {
    /// # Safety
    ///
    /// [`Draft::write`] has filled the slot at `address`, which stays allocated for `'a`.
    #[inline]
    pub(in crate::raw) unsafe fn at(address: NonNull<u8>, handle: Handle, parts: Shape) -> Self {
        Self { header: address.cast(), handle, parts, slab: PhantomData }
    }

    #[inline]
    pub(crate) fn handle(self) -> Handle {
        self.handle
    }

    #[inline]
    pub(in crate::raw) fn address(self) -> NonNull<u8> {
        self.header.cast()
    }

    #[inline]
    pub(in crate::raw) fn with_parts(self, parts: Shape) -> Self {
        Self { parts, ..self }
    }

    #[inline]
    pub(crate) fn header(self) -> &'a Header {
        // SAFETY: see `at`.
        unsafe { self.header.as_ref() }
    }

    /// # Safety
    ///
    /// `T` is the type that [`Draft::write`] puts in `part`.
    #[inline]
    unsafe fn part<T>(self, part: u8) -> Option<&'a T> {
        let shape = self.header().shape;
        let present = self.parts.has(part) && shape.has(part);
        // SAFETY: the shape says that the part was written, and where.
        present.then(|| unsafe { self.header.byte_sub(shape.offset(part)).cast().as_ref() })
    }

    #[inline]
    pub(crate) fn timer(self) -> Option<&'a Timer> {
        // SAFETY: this is the part's type.
        unsafe { self.part(Shape::TIMER) }
    }

    #[inline]
    pub(crate) fn idle(self) -> Option<&'a Deadline> {
        // SAFETY: this is the part's type.
        unsafe { self.part(Shape::IDLE) }
    }

    #[inline]
    pub(crate) fn refresh(self) -> Option<&'a Refresh> {
        // SAFETY: this is the part's type.
        unsafe { self.part(Shape::REFRESH) }
    }

    #[inline]
    pub(crate) fn stale_until(self) -> Option<&'a StaleUntil> {
        // SAFETY: this is the part's type.
        unsafe { self.part(Shape::STALE) }
    }

    /// Takes over what the policy has noted in `old`, of which this is a copy.
    pub(crate) fn take_standing_of(self, old: Slot<'_>) {
        let (new, old) = (self.header(), old.header());
        new.hits.store(old.hits.load(Ordering::Relaxed), Ordering::Relaxed);
        new.fate.set(old.fate.get());
    }

    #[inline]
    pub(crate) fn weight(self) -> u64 {
        // SAFETY: this is the part's type.
        unsafe { self.part(Shape::WEIGHT) }.copied().unwrap_or(1)
    }
}
