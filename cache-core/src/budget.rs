//! The one budget that all shards draw on. An entry weighs one unless there is a weigher.
//!
//! A writer charges for its entry under its shard's lock. Whatever part of the charge passes the
//! maximum is that writer's debt, which it pays by evicting before it returns. So the excess is
//! never more than the debts of the writes in progress. The counter orders nothing else.

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU64, Ordering};

/// The sum of weights would not fit in 64 bits.
pub(crate) struct Overflow;

pub(crate) struct Budget {
    max: u64,
    used: CachePadded<AtomicU64>,
}

impl Budget {
    pub(crate) fn new(max: u64) -> Self {
        Self { max, used: CachePadded::new(AtomicU64::new(0)) }
    }

    #[inline]
    pub(crate) fn max(&self) -> u64 {
        self.max
    }

    #[inline]
    pub(crate) fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn room(&self) -> u64 {
        self.max().saturating_sub(self.used())
    }

    pub(crate) fn excess(&self) -> u64 {
        self.used().saturating_sub(self.max())
    }

    /// Returns the debt.
    #[inline]
    pub(crate) fn charge(&self, weight: u64) -> Result<u64, Overflow> {
        let add = |used: u64| used.checked_add(weight);
        let before = self
            .used
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, add)
            .map_err(|_| Overflow)?;
        Ok((before + weight).saturating_sub(self.max()).min(weight))
    }

    #[inline]
    pub(crate) fn refund(&self, weight: u64) {
        self.used.fetch_sub(weight, Ordering::Relaxed);
    }
}
