//! The one budget that all shards draw on. An entry weighs one unless there is a weigher.
//!
//! A writer charges for its entry under its shard's lock. Whatever part of the charge passes the
//! maximum is that writer's debt, which it pays by evicting before it returns. So the excess is
//! never more than the debts of the writes in progress. The counter orders nothing else.
//!
//! Pinned weight never passes the maximum, so a debt can always be paid.

use crossbeam_utils::CachePadded;
use lock_api::RawMutex;

use crate::raw::lock::Lock;
use crate::sync::{AtomicU64, Ordering};

/// The sum of weights would not fit in 64 bits.
pub(crate) struct Overflow;

/// Pinned entries would pass the maximum.
pub(crate) struct Overpinned;

pub(crate) struct Budget<R> {
    max: AtomicU64,
    pinned: AtomicU64,
    /// Held to change `max` or `pinned`, and never while taking another lock.
    limits: Lock<R, ()>,
    totals: CachePadded<Totals>,
}

/// What writes change.
struct Totals {
    used: AtomicU64,
    /// The weight of all new entries so far, if they are evicted by recency. It wraps, and is only a
    /// hint, and so not part of any loom model.
    inserted: portable_atomic::AtomicU64,
}

impl<R: RawMutex> Budget<R> {
    pub(crate) fn new(max: u64) -> Self {
        Self {
            max: AtomicU64::new(max),
            pinned: AtomicU64::new(0),
            limits: Lock::new(()),
            totals: CachePadded::new(Totals { used: AtomicU64::new(0), inserted: 0.into() }),
        }
    }

    #[inline]
    pub(crate) fn max(&self) -> u64 {
        self.max.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn used(&self) -> u64 {
        self.totals.used.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn pinned(&self) -> u64 {
        self.pinned.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn room(&self) -> u64 {
        self.max().saturating_sub(self.used())
    }

    /// Whether the debts of writes in progress could well reach the end of the counter.
    #[inline]
    pub(crate) fn is_vast(&self) -> bool {
        self.max() > u64::MAX >> 16
    }

    pub(crate) fn excess(&self) -> u64 {
        self.used().saturating_sub(self.max())
    }

    /// Returns the debt.
    #[inline]
    pub(crate) fn charge(&self, weight: u64) -> Result<u64, Overflow> {
        let add = |used: u64| used.checked_add(weight);
        let before = self.totals.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        let used = before.map_err(|_| Overflow)? + weight;
        Ok(used.saturating_sub(self.max()).min(weight))
    }

    #[inline]
    pub(crate) fn refund(&self, weight: u64) {
        self.totals.used.fetch_sub(weight, Ordering::Relaxed);
    }

    /// Counts a new entry, and returns the weight of all before it.
    pub(crate) fn note_insert(&self, weight: u64) -> u64 {
        self.totals.inserted.fetch_add(weight, Ordering::Relaxed)
    }

    pub(crate) fn inserted(&self) -> u64 {
        self.totals.inserted.load(Ordering::Relaxed)
    }

    /// The caller evicts the excess.
    pub(crate) fn set_max(&self, max: u64) -> Result<(), Overpinned> {
        let _held = self.limits.lock();
        if self.pinned() > max {
            return Err(Overpinned);
        }
        self.max.store(max, Ordering::Relaxed);
        Ok(())
    }

    /// Counts `new` pinned weight in place of `old`.
    #[cold]
    pub(crate) fn repin(&self, old: u64, new: u64) -> Result<(), Overpinned> {
        let _held = self.limits.lock();
        let pinned = (self.pinned() - old).checked_add(new).filter(|&sum| sum <= self.max());
        self.pinned.store(pinned.ok_or(Overpinned)?, Ordering::Relaxed);
        Ok(())
    }

    #[cold]
    pub(crate) fn unpin(&self, weight: u64) {
        let _held = self.limits.lock();
        self.pinned.store(self.pinned() - weight, Ordering::Relaxed);
    }
}
