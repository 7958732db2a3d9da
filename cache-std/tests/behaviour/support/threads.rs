//! Threads and waits that turn a hang into a failure.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use super::{Site, hooked};

/// Far more than any step needs, even on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn receive<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(PATIENCE).expect("the other thread hung or died")
}

/// Waits for a state that another thread is sure to reach, but cannot signal.
#[track_caller]
pub fn eventually(mut reached: impl FnMut() -> bool) {
    let start = Instant::now();
    while !reached() {
        assert!(start.elapsed() < PATIENCE, "the state was never reached");
        thread::yield_now();
    }
}

#[must_use]
pub struct Task<T>(Receiver<thread::Result<T>>);

impl<T> Task<T> {
    #[track_caller]
    pub fn outcome(self) -> thread::Result<T> {
        receive(&self.0)
    }

    #[track_caller]
    pub fn join(self) -> T {
        self.outcome().unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// Whatever `work` owns has been dropped by the time it is joined.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
    let (sender, receiver) = channel();
    thread::spawn(move || drop(sender.send(catch_unwind(AssertUnwindSafe(work)))));
    Task(receiver)
}

/// For a test whose failure would be a deadlock.
#[track_caller]
pub fn watchdog<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    spawn(work).join()
}

/// Starts `threads` threads at once, gives each its index, and joins them.
pub fn in_parallel<T: Send + 'static>(
    threads: u64,
    work: impl Fn(u64) -> T + Send + Sync + 'static,
) -> Vec<T> {
    let shared = Arc::new((Barrier::new(threads as usize), work));
    let start = |index| {
        let shared = Arc::clone(&shared);
        spawn(move || {
            shared.0.wait();
            shared.1(index)
        })
    };
    let tasks: Vec<_> = (0..threads).map(start).collect();
    tasks.into_iter().map(Task::join).collect()
}

/// Starts a call for a [`Key`](super::Key) that is being loaded and has no entry, and returns once
/// it has joined that load. The sign is that it compares keys, which it does under the lock that
/// the load needs in order to end.
pub fn spawn_waiter<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> Task<T> {
    let (compared, joined) = channel();
    let hook = move |site| {
        if site == Site::Eq {
            let _ = compared.send(());
        }
    };
    let task = spawn(move || hooked(hook, call));
    receive(&joined);
    task
}
