//! A few threads behind a bounded queue, for work that no caller waits for.
//!
//! A thread is started when a job finds none idle. Dropping the pool discards the queued jobs and
//! tells the threads to end, but does not wait for them, so it is safe on one of them.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;

use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Condvar, Mutex, MutexGuard, thread, unpoisoned};

type Job = Box<dyn FnOnce() + Send>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct PoolSize {
    pub(crate) threads: usize,
    pub(crate) queue: usize,
}

pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    name: &'static str,
    size: PoolSize,
    /// A copy of whether the queue is full, which hits can read without the lock.
    full: AtomicBool,
    state: Mutex<State>,
    work: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Job>,
    threads: usize,
    idle: usize,
    closed: bool,
}

impl Pool {
    pub(crate) fn new(name: &'static str, size: PoolSize) -> Self {
        let state = Mutex::new(State::default());
        Self(Arc::new(Shared {
            name,
            size,
            full: AtomicBool::new(false),
            state,
            work: Condvar::new(),
        }))
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.full.load(Ordering::Relaxed)
    }

    /// Queues `job`, which must not panic. Drops it and returns `false` if the queue is full or no
    /// thread can be had.
    pub(crate) fn submit(&self, job: impl FnOnce() + Send + 'static) -> bool {
        let job: Job = Box::new(job);
        let mut state = self.0.lock();
        if state.queue.len() >= self.0.size.queue {
            return false;
        }
        if state.queue.len() >= state.idle && state.threads < self.0.size.threads {
            let shared = Arc::clone(&self.0);
            let builder = thread::Builder::new().name(self.0.name.to_owned());
            state.threads += usize::from(builder.spawn(move || shared.work()).is_ok());
        }
        if state.threads > 0 {
            state.queue.push_back(job);
            self.0.publish(&state);
            self.0.work.notify_one();
        }
        state.threads > 0
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.closed = true;
        let discarded = take(&mut state.queue);
        drop(state);
        self.0.work.notify_all();
        drop(discarded);
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    fn publish(&self, state: &State) {
        self.full.store(state.queue.len() >= self.size.queue, Ordering::Relaxed);
    }

    fn work(&self) {
        while let Some(job) = self.next_job() {
            job();
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut state = self.lock();
        while !state.closed {
            if let Some(job) = state.queue.pop_front() {
                self.publish(&state);
                return Some(job);
            }
            state.idle += 1;
            state = unpoisoned(self.work.wait(state));
            state.idle -= 1;
        }
        None
    }
}
