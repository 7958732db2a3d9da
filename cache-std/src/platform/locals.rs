//! What each thread keeps for each cache: an epoch handle, and its counts of hits and misses.
//!
//! Each cache has its own epoch collector, so that a reader that stalls in one delays no other. A
//! live cache has a seat: a small number, which is reused after it. Each thread keeps a list by
//! seat, and replaces what a seat's former holder left. So a thread never has more handles than
//! there were caches at one time.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use crossbeam_epoch::{Collector, Guard, LocalHandle};
use slab::Slab;

use crate::monitor::{Lookup, Tallies, Tally};
use crate::sync::{thread_local, unpoisoned};

static SEATS: Mutex<Slab<()>> = Mutex::new(Slab::new());

thread_local! {
    static LOCALS: RefCell<Vec<Option<Local>>> = const { RefCell::new(Vec::new()) };
}

struct Local {
    handle: LocalHandle,
    tally: Option<Arc<Tally>>,
}

impl Drop for Local {
    /// A handle leaves a bag in the collector's queue as it goes. Collecting some first keeps
    /// short-lived threads from burying the next grace period under them.
    fn drop(&mut self) {
        // Under loom this would only multiply the executions.
        if cfg!(not(loom)) {
            self.handle.pin().flush();
        }
    }
}

pub(crate) struct Locals {
    collector: Collector,
    seat: usize,
    /// `None` without statistics.
    pub(crate) tallies: Option<Tallies>,
}

impl Locals {
    pub(super) fn new(tallies: Option<Tallies>) -> Self {
        Self { collector: Collector::new(), seat: unpoisoned(SEATS.lock()).insert(()), tallies }
    }

    #[inline]
    pub(super) fn pin(&self) -> Guard {
        self.with(|local| local.handle.pin())
    }

    #[inline]
    pub(crate) fn count(&self, lookup: Lookup) {
        if self.tallies.is_some() {
            self.with(|local| local.tally.iter().for_each(|tally| tally.count(lookup)));
        }
    }

    #[inline]
    fn with<R>(&self, act: impl Fn(&Local) -> R) -> R {
        let found = LOCALS.try_with(|locals| {
            let locals = locals.borrow();
            let local = locals.get(self.seat)?.as_ref()?;
            (*local.handle.collector() == self.collector).then(|| act(local))
        });
        found.ok().flatten().unwrap_or_else(|| self.register(act))
    }

    /// In a thread-local destructor the list may be gone, and then nothing is kept. A guard stays
    /// valid without its handle.
    #[cold]
    fn register<R>(&self, act: impl Fn(&Local) -> R) -> R {
        let tally = self.tallies.as_ref().map(Tallies::lease);
        let local = Local { handle: self.collector.register(), tally };
        let result = act(&local);
        let _former = LOCALS.try_with(|locals| {
            let mut locals = locals.borrow_mut();
            if locals.len() <= self.seat {
                locals.resize_with(self.seat + 1, || None);
            }
            locals[self.seat].replace(local)
        });
        result
    }
}

impl Drop for Locals {
    fn drop(&mut self) {
        let _own = LOCALS.try_with(|locals| locals.borrow_mut().get_mut(self.seat)?.take());
        unpoisoned(SEATS.lock()).remove(self.seat);
    }
}
