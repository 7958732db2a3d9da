//! Counts of hits and misses, one pair for each thread, so that a hit writes no shared line.
//!
//! A thread leases a tally by holding a second reference to it. When the thread ends, the tally
//! keeps its counts and goes to the next thread that asks.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;

use crate::sync::unpoisoned;

#[derive(Clone, Copy)]
pub(crate) enum Lookup {
    Hit,
    Miss,
}

#[derive(Default)]
pub(crate) struct Tally(CachePadded<[AtomicU64; 2]>);

impl Tally {
    /// Only the leaseholder writes, so this needs no atomic addition.
    #[inline]
    pub(crate) fn count(&self, lookup: Lookup) {
        let count = &self.0[lookup as usize];
        count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Tallies(Mutex<Vec<Arc<Tally>>>);

impl Tallies {
    pub(crate) fn lease(&self) -> Arc<Tally> {
        let mut tallies = unpoisoned(self.0.lock());
        let free = tallies.iter_mut().position(|tally| Arc::get_mut(tally).is_some());
        let index = free.unwrap_or_else(|| {
            tallies.push(Arc::default());
            tallies.len() - 1
        });
        Arc::clone(&tallies[index])
    }

    pub(crate) fn total(&self, lookup: Lookup) -> u64 {
        let tallies = unpoisoned(self.0.lock());
        tallies.iter().map(|tally| tally.0[lookup as usize].load(Ordering::Relaxed)).sum()
    }
}
