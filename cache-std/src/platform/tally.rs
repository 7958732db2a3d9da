//! Counts of hits and misses, one pair for each thread, so that a hit writes no shared line.
//!
//! When a thread ends, its tally keeps its counts and goes to the next thread with that index.

use std::sync::atomic::{AtomicU64, Ordering};

use cache_core::internal::{PerThread, Threads};
use crossbeam_utils::CachePadded;

use super::lock::ShardLock;
use super::threads::StdThreads;

#[derive(Clone, Copy)]
pub(crate) enum Lookup {
    Hit,
    Miss,
}

/// By [`Lookup`].
type Tally = [AtomicU64; 2];

#[derive(Default)]
pub(crate) struct Tallies {
    own: PerThread<CachePadded<Tally>, ShardLock>,
    /// For threads that have given their index back, and are running their last destructors.
    shared: Tally,
}

impl Tallies {
    #[inline(always)]
    pub(crate) fn count(&self, lookup: Lookup, threads: &StdThreads) {
        match self.own.get(threads.current()) {
            Some(tally) => add_one(&tally[lookup as usize]),
            None => self.count_first(lookup, threads),
        }
    }

    #[cold]
    fn count_first(&self, lookup: Lookup, threads: &StdThreads) {
        // A model would take the lock for an order between its threads.
        let own = cfg!(not(loom))
            .then(|| self.own.get_or_insert(threads.register(), CachePadded::default));
        match own.flatten() {
            Some(tally) => add_one(&tally[lookup as usize]),
            None => _ = self.shared[lookup as usize].fetch_add(1, Ordering::Relaxed),
        }
    }

    pub(crate) fn total(&self, lookup: Lookup) -> u64 {
        let tallies = self.own.iter().map(|(_, tally)| &**tally).chain([&self.shared]);
        tallies.map(|tally| tally[lookup as usize].load(Ordering::Relaxed)).sum()
    }
}

/// Only one thread writes, so this needs no atomic addition.
#[inline(always)]
fn add_one(count: &AtomicU64) {
    count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
}
