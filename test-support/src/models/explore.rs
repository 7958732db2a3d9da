//! Runs a model, and checks that it reached what it is there for.
//!
//! All of a model's threads run on the thread of its test, so `std` thread-locals keep records that
//! span executions, and that loom does not take for synchronisation.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use loom::cell::UnsafeCell;

/// A planted early unpin gets past a bound of one. `LOOM_MAX_PREEMPTIONS` can raise this.
const PREEMPTIONS: usize = 2;
/// Filling a table takes more steps than loom's default allows.
const MAX_BRANCHES: usize = 20_000;
/// Room for values of a page each, in words.
const STACK: usize = 1 << 17;

thread_local! {
    static REACHED: RefCell<BTreeSet<&'static str>> = const { RefCell::new(BTreeSet::new()) };
    static SWAPPED: Cell<bool> = const { Cell::new(false) };
    static ALIVE: Cell<isize> = const { Cell::new(0) };
}

/// Explores `body`. Each of `cases` must be [reached](reach) by some execution, and every
/// execution must drop each [`Value`] once.
///
/// loom remembers only the last load of an atomic, so it can miss a race between one thread's load
/// and a later thread's load and store. So each side of a [`race`] gets a turn at starting.
pub fn model(cases: &[&str], body: impl Fn() + Copy + Send + Sync + 'static) {
    explore(0, cases, body);
}

/// [`model`] with one preemption fewer, for a body of so many steps that it would take minutes.
pub fn long_model(cases: &[&str], body: impl Fn() + Copy + Send + Sync + 'static) {
    explore(1, cases, body);
}

fn explore(fewer: usize, cases: &[&str], body: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(builder.preemption_bound.unwrap_or(0).max(PREEMPTIONS) - fewer);
    builder.max_branches = MAX_BRANCHES;
    REACHED.take();
    for swapped in [false, true] {
        SWAPPED.set(swapped);
        builder.check(move || {
            ALIVE.set(0);
            body();
            assert_eq!(ALIVE.get(), 0, "each value is dropped once");
        });
    }
    assert_eq!(REACHED.take(), cases.iter().copied().collect(), "the cases reached");
}

/// Notes that this execution is an instance of `case`.
pub fn reach(case: &'static str) {
    REACHED.with_borrow_mut(|reached| reached.insert(case));
}

pub fn reach_if(condition: bool, case: &'static str) {
    if condition {
        reach(case);
    }
}

/// Runs `a` and `b` on two threads.
pub fn race<A, B>(a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send) -> (A, B)
where
    A: Send,
    B: Send,
{
    let (mut from_a, mut from_b) = (None, None);
    let (a, b) = (|| from_a = Some(a()), || from_b = Some(b()));
    if SWAPPED.get() {
        beside(b, a)
    } else {
        beside(a, b)
    }
    from_a.zip(from_b).expect("both threads ended")
}

/// Runs `body` with a large stack, which loom's first thread lacks.
pub fn on_large_stack(body: impl FnOnce() + Send) {
    beside(|| (), body);
}

/// loom has no scoped threads.
fn beside<'a>(here: impl FnOnce(), there: impl FnOnce() + Send + 'a) {
    let there: Box<dyn FnOnce() + Send + 'a> = Box::new(there);
    // SAFETY: the thread is joined below, and loom resumes no thread once one has panicked.
    let there: Box<dyn FnOnce() + Send> = unsafe { std::mem::transmute(there) };
    let thread = loom::thread::Builder::new().stack_size(STACK).spawn(there).unwrap();
    here();
    thread.join().unwrap();
}

/// A number in plain memory. loom reports a read that is not after its creation and before its drop.
pub struct Value(UnsafeCell<Option<u32>>);

// SAFETY: only `drop` writes the cell.
unsafe impl Sync for Value {}

impl Value {
    pub fn new(number: u32) -> Self {
        ALIVE.set(ALIVE.get() + 1);
        Self(UnsafeCell::new(Some(number)))
    }

    /// How many there are in this execution.
    pub fn alive() -> isize {
        ALIVE.get()
    }

    pub fn get(&self) -> u32 {
        // SAFETY: loom panics first if this races with a write.
        self.0.with(|number| unsafe { *number }).expect("a value is not read after its drop")
    }
}

impl Clone for Value {
    fn clone(&self) -> Self {
        Self::new(self.get())
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        // SAFETY: as in `get`.
        self.0.with_mut(|number| unsafe { (*number).take() }).expect("a value is dropped once");
        ALIVE.set(ALIVE.get() - 1);
    }
}
