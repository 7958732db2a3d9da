//! Futures and tasks that move only when a test says so.

use std::mem::take;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use cache_std::{Spawner, Task};

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// A future that is polled only after a wake-up, so that a lost one fails the test.
pub struct Polled<F> {
    future: Pin<Box<F>>,
    woken: Arc<Woken>,
}

impl<F: Future> Polled<F> {
    fn new(future: F) -> Self {
        Self { future: Box::pin(future), woken: Arc::new(Woken(true.into())) }
    }

    fn poll(&mut self) -> Poll<F::Output> {
        while self.woken.0.swap(false, SeqCst) {
            let waker = Waker::from(Arc::clone(&self.woken));
            let poll = self.future.as_mut().poll(&mut Context::from_waker(&waker));
            if poll.is_ready() {
                return poll;
            }
        }
        Poll::Pending
    }

    /// Lets it run, and checks that it has to wait.
    #[track_caller]
    pub fn waits(mut self) -> Self {
        assert!(self.poll().is_pending(), "the future did not wait");
        self
    }

    #[track_caller]
    pub fn finish(mut self) -> F::Output {
        let Poll::Ready(output) = self.poll() else { panic!("the future is still waiting") };
        output
    }
}

/// Runs `future` until it has to wait.
#[track_caller]
pub fn start<F: Future>(future: F) -> Polled<F> {
    Polled::new(future).waits()
}

/// The output of a future that must not wait.
#[track_caller]
pub fn at_once<F: Future>(future: F) -> F::Output {
    Polled::new(future).finish()
}

/// An executor that the test turns by hand.
#[derive(Clone, Default)]
pub struct Tasks(Arc<Mutex<Vec<Polled<Task>>>>);

impl Spawner for Tasks {
    fn spawn(&self, task: Task) {
        self.0.lock().unwrap().push(Polled::new(task));
    }
}

impl Tasks {
    pub fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    /// Polls tasks until all have ended or are waiting.
    pub fn run(&self) {
        while let Some(mut task) = self.take_woken() {
            if task.poll().is_pending() {
                self.0.lock().unwrap().push(task);
            }
        }
    }

    fn take_woken(&self) -> Option<Polled<Task>> {
        let mut tasks = self.0.lock().unwrap();
        let index = tasks.iter().position(|task| task.woken.0.load(SeqCst))?;
        Some(tasks.remove(index))
    }

    /// Drops every task, as an executor does when it shuts down.
    pub fn discard(&self) {
        let tasks = take(&mut *self.0.lock().unwrap());
        drop(tasks);
    }
}

/// Gives way to other tasks once, on any executor.
pub async fn yield_now() {
    let mut yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
