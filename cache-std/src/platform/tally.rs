//! Counts of hits, misses and the cost saved, one set for each thread, so that a hit writes no shared line.
//! Most hits are not here: the engine counts them in its readers' records, which it has at hand.
//!
//! When a thread ends, its tally keeps its counts and goes to the next thread with that index.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cache_core::internal::{PerThread, Threads};
use crossbeam_utils::CachePadded;

use super::lock::ShardLock;
use super::threads::StdThreads;

#[derive(Clone, Copy)]
pub(crate) enum Lookup {
    Hit,
    Miss,
}

#[derive(Default)]
struct Tally {
    /// By [`Lookup`].
    lookups: [AtomicU64; 2],
    /// It stops at its maximum, since one cost may be any number.
    cost_saved: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Tallies {
    own: PerThread<CachePadded<Tally>, ShardLock>,
    /// For threads that have given their index back, and are running their last destructors.
    shared: Tally,
}

impl Tallies {
    /// Returns how many of its kind this thread has had.
    #[inline(always)]
    pub(crate) fn count(&self, lookup: Lookup, threads: &StdThreads) -> u64 {
        match self.own.get(threads.current()) {
            Some(tally) => add_one(&tally.lookups[lookup as usize]),
            None => self.count_first(lookup, threads),
        }
    }

    #[cold]
    fn count_first(&self, lookup: Lookup, threads: &StdThreads) -> u64 {
        match self.register(threads) {
            Some(tally) => add_one(&tally.lookups[lookup as usize]),
            None => self.shared.lookups[lookup as usize].fetch_add(1, Relaxed) + 1,
        }
    }

    #[inline]
    pub(crate) fn count_saved(&self, cost: u64, threads: &StdThreads) {
        let add = |saved: u64| saved.saturating_add(cost);
        match self.own.get(threads.current()).or_else(|| self.register(threads)) {
            Some(own) => own.cost_saved.store(add(own.cost_saved.load(Relaxed)), Relaxed),
            None => _ = self.shared.cost_saved.update(Relaxed, Relaxed, add),
        }
    }

    #[cold]
    fn register(&self, threads: &StdThreads) -> Option<&CachePadded<Tally>> {
        // A model would take the lock for an order between its threads.
        cfg!(not(loom)).then(|| self.own.get_or_insert(threads.register(), CachePadded::default))?
    }

    fn all(&self) -> impl Iterator<Item = &Tally> {
        self.own.iter().map(|(_, tally)| &**tally).chain([&self.shared])
    }

    pub(crate) fn total(&self, lookup: Lookup) -> u64 {
        self.all().map(|tally| tally.lookups[lookup as usize].load(Relaxed)).sum()
    }

    pub(crate) fn cost_saved(&self) -> u64 {
        self.all().map(|tally| tally.cost_saved.load(Relaxed)).fold(0, u64::saturating_add)
    }
}

/// Only one thread writes, so this needs no atomic addition.
#[inline(always)]
fn add_one(count: &AtomicU64) -> u64 {
    let sum = count.load(Relaxed) + 1;
    count.store(sum, Relaxed);
    sum
}
