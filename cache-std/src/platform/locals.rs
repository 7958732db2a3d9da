//! Each cache's own epoch collector, so that a reader that stalls in one cache delays no other.
//!
//! A live cache has a seat: a small number, which is reused after it. Each thread keeps its handles
//! in a list by seat, and replaces one that a seat's former holder left. So a thread never has more
//! handles than there were caches at one time.

use std::cell::RefCell;
use std::sync::Mutex;

use crossbeam_epoch::{Collector, Guard, LocalHandle};
use slab::Slab;

use crate::sync::{thread_local, unpoisoned};

static SEATS: Mutex<Slab<()>> = Mutex::new(Slab::new());

thread_local! {
    static HANDLES: RefCell<Vec<Option<LocalHandle>>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Epochs {
    collector: Collector,
    seat: usize,
}

impl Epochs {
    pub(super) fn new() -> Self {
        Self { collector: Collector::new(), seat: unpoisoned(SEATS.lock()).insert(()) }
    }

    #[inline]
    pub(super) fn pin(&self) -> Guard {
        let pinned = HANDLES.try_with(|handles| {
            let handles = handles.borrow();
            let handle = handles.get(self.seat)?.as_ref()?;
            (*handle.collector() == self.collector).then(|| handle.pin())
        });
        pinned.ok().flatten().unwrap_or_else(|| self.register())
    }

    /// In a thread-local destructor the list may be gone, and the handle lasts only as long as its
    /// guard.
    #[cold]
    fn register(&self) -> Guard {
        let handle = self.collector.register();
        let guard = handle.pin();
        let _former = HANDLES.try_with(|handles| {
            let mut handles = handles.borrow_mut();
            if handles.len() <= self.seat {
                handles.resize_with(self.seat + 1, || None);
            }
            handles[self.seat].replace(handle)
        });
        guard
    }
}

impl Drop for Epochs {
    fn drop(&mut self) {
        let _own = HANDLES.try_with(|handles| handles.borrow_mut().get_mut(self.seat)?.take());
        unpoisoned(SEATS.lock()).remove(self.seat);
    }
}
