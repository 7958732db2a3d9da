//! Counts the values that exist, to find leaks, double drops and late drops.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::{Site, fire};

#[derive(Debug, Default)]
struct Totals {
    live: AtomicU64,
    weight: AtomicU64,
}

#[derive(Clone, Debug, Default)]
pub struct Census(Arc<Totals>);

impl Census {
    pub fn value(&self, id: u64) -> Counted {
        self.weighing(id, 1)
    }

    pub fn weighing(&self, id: u64, weight: u64) -> Counted {
        self.0.live.fetch_add(1, SeqCst);
        self.0.weight.fetch_add(weight, SeqCst);
        Counted { id, weight, census: self.clone() }
    }

    /// How many values exist, clones included.
    pub fn live(&self) -> u64 {
        self.0.live.load(SeqCst)
    }

    pub fn live_weight(&self) -> u64 {
        self.0.weight.load(SeqCst)
    }
}

/// A value on a [`Census`]. Its `Clone` and `Drop` fire the thread's hook.
#[derive(Debug)]
pub struct Counted {
    pub id: u64,
    pub weight: u64,
    census: Census,
}

impl Clone for Counted {
    fn clone(&self) -> Self {
        fire(Site::ValueClone);
        self.census.weighing(self.id, self.weight)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        assert_ne!(self.census.0.live.fetch_sub(1, SeqCst), 0, "a value was dropped twice");
        self.census.0.weight.fetch_sub(self.weight, SeqCst);
        fire(Site::ValueDrop);
    }
}
