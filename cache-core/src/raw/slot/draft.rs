//! An entry's metadata before it has a slot.

use core::ptr::NonNull;

use super::{Fate, Header, Segment, Shape};
use crate::hash::ShortHash;
use crate::raw::blob::as_bytes;
use crate::raw::payload::{self, BYTES_OFFSET, Body};
use crate::raw::poison::unpoison;
use crate::sync::{AtomicU8, Cell, RaceCheck};
use crate::time::{Deadline, Provenance, Refresh, Span, StaleUntil, Tick};

/// All that an entry holds beside its key and value, worked out before the lock is taken. A field
/// whose part is not in the shape is not stored.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Draft {
    pub(crate) weight: u64,
    pub(crate) cost: u64,
    pub(crate) written: Tick,
    pub(crate) deadline: Tick,
    /// These two count from `written`.
    pub(crate) idle: Span,
    pub(crate) refresh: Span,
    /// How long it stays after it expires.
    pub(crate) stale: Span,
    /// The load time times beta, in nanoseconds, or zero for no early refresh.
    pub(crate) lead: f32,
    pub(crate) shape: Shape,
    pub(crate) provenance: Provenance,
    /// The listener's queue has no room. The draft then has no lifetime, so that it is refused.
    pub(crate) is_turned_away: bool,
    /// Last, so that the rest is copied from the cache's usual draft in one piece.
    pub(crate) hash: ShortHash,
}

impl Draft {
    /// An entry with no optional parts.
    pub(crate) const PLAIN: Self = Self {
        hash: ShortHash(0),
        shape: Shape::PLAIN,
        weight: 1,
        cost: 0,
        written: Tick::ZERO,
        deadline: Tick::NEVER,
        idle: Span::FOREVER,
        refresh: Span::FOREVER,
        stale: Span(0),
        lead: 0.0,
        provenance: Provenance::Written,
        is_turned_away: false,
    };

    /// The weight of an entry that is too large for a cache of bytes.
    pub(crate) const OVERSIZED: u64 = u64::MAX;

    /// The least of the times of a draft that is made for time zero.
    #[inline]
    pub(crate) fn shortest_span(&self) -> Span {
        Span(self.deadline.0).min(self.idle).min(self.refresh)
    }

    /// Moves a draft that was made for time zero to `now`.
    #[inline]
    pub(crate) fn start(&mut self, now: Tick) {
        self.written = now;
        if self.shape.has(Shape::DEADLINE) {
            self.deadline = now.after(Span(self.deadline.0));
            if self.deadline == Tick::NEVER {
                self.shape = self.shape | Shape::WRITTEN;
            }
        }
    }

    /// Gives it a deadline that does not follow from when it was written.
    pub(crate) fn expire_at(&mut self, deadline: Tick) {
        (self.deadline, self.shape) = (deadline, self.shape | Shape::WRITTEN);
    }

    /// Whether its lifetime is zero.
    #[inline]
    pub(crate) fn is_expired(&self) -> bool {
        self.deadline <= self.written
    }

    /// When it is to be removed, unless it is read.
    #[inline]
    pub(crate) fn removal_time(&self) -> Tick {
        if self.shape.has(Shape::IDLE | Shape::STALE) {
            self.written.after(self.idle).min(self.deadline).after(self.stale)
        } else {
            self.deadline
        }
    }

    /// Fills a slot that was found for `shape`.
    ///
    /// # Safety
    ///
    /// `address` is that of an unused slot with the lead of `shape`, and room for this key and value.
    #[inline(always)]
    pub(crate) unsafe fn write<K, V>(&self, address: NonNull<u8>, shape: Shape, key: K, value: V) {
        let header = Header {
            prev: Cell::new(None),
            next: Cell::new(None),
            hash: self.hash,
            hits: AtomicU8::new(0),
            shape,
            place: Cell::new(Segment::Window.into()),
            fate: Fate::new(),
            payload: RaceCheck::default(),
        };
        let bytes =
            as_bytes(&key, &value).map(|(key, value)| BYTES_OFFSET + key.len() + value.len());
        unpoison(address, bytes.unwrap_or(size_of::<Body<K, V>>()));
        // SAFETY: the class has room for the body, and before it for each part of the shape.
        unsafe {
            address.cast().write(header);
            payload::write(address, key, value);
            if shape == Shape::PLAIN {
                return;
            }
            let part = |part| shape.has(part).then(|| address.sub(shape.offset(part)));
            if let Some(place) = part(Shape::DEADLINE) {
                place.cast().write(Deadline::new(self.deadline));
            }
            if let Some(place) = part(Shape::WEIGHT) {
                place.cast().write(self.weight);
            }
            if !shape
                .has(Shape::REFRESH | Shape::WRITTEN | Shape::IDLE | Shape::STALE | Shape::COST)
            {
                return;
            }
            if let Some(place) = part(Shape::COST) {
                place.cast().write(self.cost);
            }
            if let Some(place) = part(Shape::REFRESH) {
                let due = self.written.after(self.refresh);
                place.cast().write(Refresh::new(due, self.lead, self.provenance));
            }
            if let Some(place) = part(Shape::WRITTEN) {
                place.cast().write(self.written);
            }
            if let Some(place) = part(Shape::IDLE) {
                place.cast().write(Deadline::new(self.written.after(self.idle)));
            }
            if let Some(place) = part(Shape::STALE) {
                place.cast().write(StaleUntil::new(self.removal_time()));
            }
        }
    }
}
