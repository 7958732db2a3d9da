//! loom models of the lanes in which reads skip the pin. loom has no barrier in two halves, so each
//! half is a full fence here, which is what the pair promises.

#![cfg(loom)]

#[allow(dead_code, reason = "the engine's models use the rest")]
#[path = "../../cache-core/tests/loom/explore.rs"]
mod explore;
#[path = "../src/platform/lanes.rs"]
mod lanes;

mod barrier {
    use loom::sync::atomic::{Ordering::SeqCst, fence};

    pub fn light() {
        fence(SeqCst);
    }

    pub fn heavy() -> bool {
        fence(SeqCst);
        true
    }
}

mod sync {
    pub use loom::sync::{Mutex, atomic};

    pub fn unpoisoned<T>(result: std::sync::LockResult<T>) -> T {
        result.unwrap()
    }
}

use loom::sync::atomic::{AtomicBool, Ordering};

use self::explore::{model, race, reach};
use self::lanes::{Lane, Lanes};

/// One entry, and whether the table still leads to it.
struct Entry {
    linked: AtomicBool,
    memory: loom::cell::UnsafeCell<()>,
}

#[allow(unsafe_code)]
// SAFETY: the cell holds nothing, and is only there for loom to see races on.
unsafe impl Sync for Entry {}

impl Entry {
    fn new() -> Self {
        Self { linked: AtomicBool::new(true), memory: loom::cell::UnsafeCell::new(()) }
    }

    /// As a hit does, which reopens a lane that it finds closing.
    fn read(&self, lane: &Lane) {
        match lane.enter() {
            Some(_inside) if self.linked.load(Ordering::Acquire) => {
                reach("read");
                self.memory.with(|_| ());
            }
            None if lane.is_closing() => lane.open(),
            _ => {}
        }
    }

    fn retire(&self, lanes: &Lanes, own: &Lane) {
        self.linked.store(false, Ordering::Release);
        if lanes.clear(own) || lanes.clear(own) {
            reach("freed");
            self.memory.with_mut(|_| ());
        } else {
            reach("put off");
        }
    }
}

const CASES: &[&str] = &["read", "freed", "put off"];

#[test]
fn an_entry_outlives_the_reads_in_an_open_lane() {
    model(CASES, || {
        let (lanes, entry) = (Lanes::default(), Entry::new());
        let (reader, writer) = (lanes.add(), lanes.add());
        reader.open();
        race(|| (0..2).for_each(|_| entry.read(&reader)), || entry.retire(&lanes, &writer));
    });
}

#[test]
fn an_entry_outlives_a_read_in_a_lane_that_opens_and_is_abandoned_meanwhile() {
    model(CASES, || {
        let (lanes, entry) = (Lanes::default(), Entry::new());
        let writer = lanes.add();
        let visit = || {
            let lane = lanes.add();
            lane.open();
            entry.read(&lane);
            lane.abandon();
        };
        race(visit, || entry.retire(&lanes, &writer));
    });
}

#[test]
fn a_writer_inside_its_own_lane_frees_nothing() {
    model(&[], || {
        let lanes = Lanes::default();
        let own = lanes.add();
        own.open();
        let inside = own.enter();
        assert!(inside.is_some() && own.enter().is_none() && !lanes.clear(&own));
        drop(inside);
        assert!(lanes.clear(&own) && own.enter().is_some());
    });
}
