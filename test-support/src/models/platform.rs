//! The platform that models of the engine run on, with each way in which readers can fence.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};

use cache_core::crossbeam_epoch::{Collector, Guard, LocalHandle};
use cache_core::internal::{ThreadIndex, Threads};
use cache_core::{Platform, SpinPlatform, Tick};
use loom::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use loom::thread::{self, ThreadId};

use super::explore::model;

/// How readers order their announcements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fencing {
    /// Each with a fence, as on a system with no barrier.
    Full,
    /// In lanes that are open from the start.
    Light,
    /// In records that all threads share, where no read may block, as with [`SpinPlatform`].
    Anonymous,
}

impl Fencing {
    /// Has the caches that `models` build fence in this way.
    pub fn during(self, models: impl FnOnce()) {
        FENCING.set(self);
        models();
        FENCING.set(Self::Full);
    }
}

thread_local! {
    static FENCING: Cell<Fencing> = const { Cell::new(Fencing::Full) };
}

/// [`model`], with caches that fence in this way.
pub fn model_with(
    fencing: Fencing,
    cases: &[&str],
    body: impl Fn() + Copy + Send + Sync + 'static,
) {
    fencing.during(|| model(cases, body));
}

/// [`model`], once for each way of fencing.
pub fn model_each_way(cases: &[&str], body: impl Fn() + Copy + Send + Sync + 'static) {
    for fencing in [Fencing::Full, Fencing::Light, Fencing::Anonymous] {
        model_with(fencing, cases, body);
    }
}

/// A platform with a ready index and epoch handle for each thread, and a clock that models set.
///
/// Registering during a race would multiply its executions. Sharing handles, as [`SpinPlatform`] does,
/// orders the threads, which could hide a missing `Release`.
pub struct ReadyHandles {
    fencing: Fencing,
    handles: Vec<LocalHandle>,
    /// Whose each index is. A thread takes the first that is free.
    owners: RefCell<Vec<Option<ThreadId>>>,
    /// Orders each index's owner after the last.
    ended: Vec<AtomicBool>,
    /// The index that the only thread has for now, while it makes the others ready.
    standing_in: Cell<Option<usize>>,
    /// loom has no fence in two halves, so each half is an exchange here: of a light and a heavy one, the
    /// later sees all that came before the earlier, and neither stands in for a fence.
    halves: AtomicU8,
    is_refusing: Cell<bool>,
    /// The default count is shared with the models that run beside this one.
    callbacks: Cell<u32>,
    nanos: AtomicU64,
}

// SAFETY: loom runs a model on one real thread, and `pin` gives each modelled one its own handle.
unsafe impl Send for ReadyHandles {}
// SAFETY: as for `Send`.
unsafe impl Sync for ReadyHandles {}

impl ReadyHandles {
    pub fn new(threads: usize) -> Self {
        let collector = Collector::new();
        let handles: Vec<_> = (0..threads).map(|_| collector.register()).collect();
        // A handle's first pin also collects.
        handles.iter().for_each(|handle| drop(handle.pin()));
        Self {
            fencing: FENCING.get(),
            handles,
            owners: vec![None; threads].into(),
            ended: (0..threads).map(|_| AtomicBool::new(false)).collect(),
            standing_in: None.into(),
            halves: AtomicU8::new(0),
            is_refusing: false.into(),
            callbacks: 0.into(),
            nanos: AtomicU64::new(0),
        }
    }

    /// Has each thread to come `read` once, which gives it a lane, and opens that if it can be.
    pub fn ready_lanes(&self, read: impl Fn()) {
        for index in 0..self.handles.len() {
            self.standing_in.set(Some(index));
            read();
        }
        self.standing_in.set(None);
    }

    /// Gives up the calling thread's index, as its end would.
    pub fn end_thread(&self) {
        let index = self.index();
        self.ended[index].store(true, Ordering::Release);
        self.owners.borrow_mut()[index] = None;
    }

    /// Refuses heavy fences from now on.
    pub fn refuse_fences(&self) {
        self.is_refusing.set(true);
    }

    pub fn set_time(&self, nanos: u64) {
        self.nanos.store(nanos, Ordering::Relaxed);
    }

    fn index(&self) -> usize {
        let thread = Some(thread::current().id());
        let position = |owner| self.owners.borrow().iter().position(|&it| it == owner);
        self.standing_in.get().or(position(thread)).unwrap_or_else(|| {
            let free = position(None).expect("the model has no more threads than it asked for");
            self.owners.borrow_mut()[free] = thread;
            self.ended[free].swap(false, Ordering::Acquire);
            free
        })
    }
}

// SAFETY: the handles belong to one collector, and a pin is a plain guard.
unsafe impl Platform for ReadyHandles {
    type Lock = <SpinPlatform<fn() -> Tick> as Platform>::Lock;
    type Pin<'a> = Guard;

    fn pin(&self) -> Guard {
        self.handles[self.index()].pin()
    }

    fn threads(&self) -> &impl Threads {
        self
    }

    fn enter_callback(&self) -> u32 {
        self.callbacks.replace(self.callbacks.get() + 1)
    }

    fn leave_callback(&self) {
        self.callbacks.update(|depth| depth - 1);
    }

    fn now(&self) -> Tick {
        Tick::from_nanos(self.nanos.load(Ordering::Relaxed))
    }
}

// SAFETY: see the fields.
unsafe impl Threads for ReadyHandles {
    fn may_block_in_reads(&self) -> bool {
        self.fencing != Fencing::Anonymous
    }

    fn current(&self) -> ThreadIndex {
        if self.fencing == Fencing::Anonymous {
            ThreadIndex::NONE
        } else {
            ThreadIndex(self.index())
        }
    }

    fn register(&self) -> ThreadIndex {
        self.current()
    }

    fn has_ended(&self, index: ThreadIndex) -> bool {
        self.ended[index.0].fetch_or(false, Ordering::AcqRel)
    }

    fn reads_before_light_fences(&self) -> Option<u32> {
        (self.fencing == Fencing::Light && !self.is_refusing.get()).then_some(1)
    }

    fn light_fence(&self) {
        if self.fencing == Fencing::Light {
            self.halves.swap(0, Ordering::AcqRel);
        }
    }

    fn heavy_fence(&self) -> bool {
        !self.is_refusing.get() && (self.light_fence(), true).1
    }
}
