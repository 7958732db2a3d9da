//! loom models of the lanes in which reads skip the pin. loom has no barrier in two halves, so each
//! half is an exchange on one word here: of a light and a heavy one, the later sees all that came
//! before the earlier, and neither stands in for a fence.

use loom::sync::atomic::{AtomicBool, Ordering};
use test_support::models::explore::{model, race, reach};

use super::lanes::{Lane, Lanes};

pub(super) mod barrier {
    use std::cell::{Cell, RefCell};

    use loom::sync::atomic::{AtomicU8, Ordering::AcqRel};

    pub const MAY_EXIST: bool = false;

    thread_local! {
        static WORD: RefCell<Option<std::rc::Rc<AtomicU8>>> = const { RefCell::new(None) };
        static REFUSED: Cell<bool> = const { Cell::new(false) };
    }

    /// Each execution starts with this.
    pub fn install() {
        WORD.set(Some(AtomicU8::new(0).into()));
        REFUSED.set(false);
    }

    pub fn refuse() {
        REFUSED.set(true);
    }

    pub fn is_available() -> bool {
        !REFUSED.get()
    }

    pub fn light() {
        WORD.with_borrow(Clone::clone).unwrap().swap(0, AcqRel);
    }

    pub fn heavy() -> bool {
        is_available().then(light).is_some()
    }
}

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
            None if lane.is_closing() => lane.renew(),
            _ => {}
        }
    }

    fn retire(&self, lanes: &Lanes, own: &Lane) {
        self.linked.store(false, Ordering::Release);
        let retry = || {
            loom::thread::yield_now();
            lanes.clear(own)
        };
        if lanes.clear(own) || retry() {
            reach("freed");
            self.memory.with_mut(|_| ());
        } else {
            reach("put off");
        }
    }
}

fn lanes() -> Lanes {
    barrier::install();
    Lanes::default()
}

const CASES: &[&str] = &["read", "freed", "put off"];

#[test]
fn an_entry_outlives_the_reads_in_an_open_lane() {
    model(CASES, || {
        let (lanes, entry) = (lanes(), Entry::new());
        let (reader, writer) = (lanes.add(), lanes.add());
        reader.renew();
        race(|| (0..2).for_each(|_| entry.read(&reader)), || entry.retire(&lanes, &writer));
    });
}

#[test]
fn an_entry_outlives_a_read_in_a_lane_that_opens_meanwhile() {
    model(CASES, || {
        let (lanes, entry) = (lanes(), Entry::new());
        let (reader, writer) = (lanes.add(), lanes.add());
        let visit = || {
            reader.renew();
            entry.read(&reader);
        };
        race(visit, || entry.retire(&lanes, &writer));
    });
}

#[test]
fn an_entry_outlives_a_read_with_another_nested_in_it() {
    model(CASES, || {
        let (lanes, entry) = (lanes(), Entry::new());
        let (reader, writer) = (lanes.add(), lanes.add());
        reader.renew();
        let nest = || {
            if let Some(_inside) = reader.enter()
                && entry.linked.load(Ordering::Acquire)
            {
                entry.read(&reader);
                reach("read");
                entry.memory.with(|_| ());
            }
        };
        race(nest, || entry.retire(&lanes, &writer));
    });
}

#[test]
fn without_the_barrier_a_lane_is_cleared_by_its_own_thread() {
    model(CASES, || {
        let (lanes, entry) = (lanes(), Entry::new());
        let (reader, writer) = (lanes.add(), lanes.add());
        reader.renew();
        barrier::refuse();
        race(|| (0..2).for_each(|_| entry.read(&reader)), || entry.retire(&lanes, &writer));
        entry.read(&reader);
        assert!(lanes.clear(&writer) && reader.enter().is_none());
    });
}

#[test]
fn an_entry_outlives_a_read_by_a_thread_that_comes_and_goes_meanwhile() {
    model(CASES, || {
        let (lanes, entry) = (lanes(), Entry::new());
        let writer = lanes.add();
        let visit = || {
            let lane = lanes.add();
            lane.renew();
            entry.read(&lane);
            lane.close();
        };
        race(visit, || entry.retire(&lanes, &writer));
    });
}

#[test]
fn a_writer_inside_its_own_lane_frees_nothing() {
    model(&[], || {
        let lanes = lanes();
        let own = lanes.add();
        own.renew();
        let inside = own.enter();
        assert!(inside.is_some() && own.enter().is_none() && !lanes.clear(&own));
        drop(inside);
        assert!(lanes.clear(&own) && own.enter().is_some());
    });
}
