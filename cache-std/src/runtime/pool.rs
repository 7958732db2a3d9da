//! A few threads behind a bounded queue.
//!
//! A thread is started when a job finds none idle, and ends once it has been idle for a while. Both
//! are decided under the queue's lock, so a job is never left without a thread. Dropping the pool
//! discards the queued jobs and tells the threads to end, but does not wait for them, so it is safe
//! on one of them.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::fork::PerProcess;
use crate::sync::{Condvar, Mutex, MutexGuard, thread, unpoisoned};

/// How long an idle thread stays. Starting another takes far less than a thousandth of this. Unit
/// tests want the race between a thread's end and new work.
pub(super) const KEEP_ALIVE: Duration =
    if cfg!(test) { Duration::from_micros(20) } else { Duration::from_secs(5) };

type Job = Box<dyn FnOnce() + Send>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct PoolSize {
    pub(crate) threads: usize,
    pub(crate) queue: usize,
}

pub(crate) struct Pool {
    name: &'static str,
    size: PoolSize,
    shared: PerProcess<Arc<Shared>>,
}

#[derive(Default)]
struct Shared {
    /// A copy of whether the queue is full, which hits can read without the lock.
    full: AtomicBool,
    state: Mutex<State>,
    work: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Job>,
    threads: usize,
    /// Of those, the ones that have no job, whether they wait or have yet to start.
    idle: usize,
    /// How many threads it may have beyond its size.
    extra: usize,
    closed: bool,
}

impl Pool {
    pub(crate) fn new(name: &'static str, size: PoolSize) -> Self {
        Self { name, size, shared: PerProcess::new(Arc::default()) }
    }

    fn shared(&self) -> &Arc<Shared> {
        self.shared.get_or_init(Arc::default)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.shared().full.load(Ordering::Relaxed)
    }

    /// Queues `job`, which must not panic. Drops it and returns `false` if the queue is full or no
    /// thread can be had.
    pub(crate) fn submit(&self, job: impl FnOnce() + Send + 'static) -> bool {
        let (job, shared): (Job, _) = (Box::new(job), self.shared());
        let mut state = shared.lock();
        if state.queue.len() >= self.size.queue {
            return false;
        }
        let jobs = state.queue.len() + 1;
        self.start_threads(&mut state, jobs);
        if state.threads > 0 {
            state.queue.push_back(job);
            shared.publish(&state, self.size);
            shared.work.notify_one();
        }
        state.threads > 0
    }

    /// Allows `extra` threads beyond the pool's size. Says whether jobs are still left waiting.
    pub(super) fn allow_extra(&self, extra: usize) -> bool {
        let mut state = self.shared().lock();
        state.extra = extra;
        let jobs = state.queue.len();
        self.start_threads(&mut state, jobs);
        jobs > state.idle
    }

    fn start_threads(&self, state: &mut State, jobs: usize) {
        while jobs > state.idle && state.threads < self.size.threads.saturating_add(state.extra) {
            let (shared, size) = (Arc::clone(self.shared()), self.size);
            let builder = thread::Builder::new().name(self.name.to_owned());
            if builder.spawn(move || shared.work(size)).is_err() {
                return;
            }
            state.threads += 1;
            state.idle += 1;
        }
    }

    /// Discards the queued jobs, and tells the threads to end.
    pub(super) fn close(&self) {
        let mut state = self.shared().lock();
        state.closed = true;
        let discarded = take(&mut state.queue);
        drop(state);
        self.shared().work.notify_all();
        drop(discarded);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    fn publish(&self, state: &State, size: PoolSize) {
        self.full.store(state.queue.len() >= size.queue, Ordering::Relaxed);
    }

    fn work(&self, size: PoolSize) {
        let (mut state, mut timed_out) = (self.lock(), false);
        while !state.closed && state.threads <= size.threads.saturating_add(state.extra) {
            if let Some(job) = state.queue.pop_front() {
                state.idle -= 1;
                self.publish(&state, size);
                drop(state);
                job();
                (state, timed_out) = (self.lock(), false);
                state.idle += 1;
            } else if timed_out {
                state.queue.shrink_to_fit();
                break;
            } else {
                let (woken, wait) = unpoisoned(self.work.wait_timeout(state, KEEP_ALIVE));
                (state, timed_out) = (woken, wait.timed_out());
            }
        }
        state.threads -= 1;
        state.idle -= 1;
        // It may have been woken for a job that it now leaves to another.
        if !state.queue.is_empty() {
            self.work.notify_one();
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn no_job_is_lost_while_threads_end_and_start() {
        let pool = Pool::new("test", PoolSize { threads: 2, queue: 10 });
        let (sender, done) = mpsc::channel();
        for round in 0..2_000 {
            let sender = sender.clone();
            assert!(pool.submit(move || sender.send(round).unwrap()));
            assert_eq!(done.recv_timeout(Duration::from_secs(60)), Ok(round));
            // Come back before, as and after the thread ends.
            (0..round % 200).for_each(|_| _ = pool.shared().lock().threads);
            while round % 100 == 0 && pool.shared().lock().threads > 0 {
                thread::yield_now();
            }
        }
    }
}
