//! Time-outs by the cache's own clock, for any executor and for threads.
//!
//! One thread, started by the first wait, sleeps until the earliest deadline and wakes its waiter.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem::replace;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use cache_core::Tick;

use crate::monitor::Monitor;
use crate::platform::clock::TimeSource;
use crate::sync::{Condvar, Mutex, MutexGuard, thread, unpoisoned};

/// A user's clock can jump without notice, so it is read this often while anything waits.
const CUSTOM_CLOCK_POLL: Duration = Duration::from_millis(1);
/// How long the thread rests when it has been told of nothing.
const IDLE: Duration = Duration::from_secs(3600);

/// No clock gets past this, so a later deadline needs no thread.
pub(crate) const NEVER: Duration = Duration::from_nanos(u64::MAX);

pub(crate) struct Timer(Arc<Shared>);

struct Shared {
    time: TimeSource,
    monitor: Arc<Monitor>,
    state: Mutex<State>,
    changed: Condvar,
}

/// A deadline, and a serial number to tell equal ones apart.
type Key = (Duration, u64);

#[derive(Default)]
struct State {
    sleepers: BTreeMap<Key, Waker>,
    serial: u64,
    started: bool,
    closed: bool,
}

impl Timer {
    pub(crate) fn new(time: TimeSource, monitor: Arc<Monitor>) -> Self {
        Self(Arc::new(Shared {
            time,
            monitor,
            state: Mutex::new(State::default()),
            changed: Condvar::new(),
        }))
    }

    /// The output of `future`, or `None` if that takes longer than `limit`.
    pub(crate) async fn within<F: Future>(
        &self,
        limit: Option<Duration>,
        future: F,
    ) -> Option<F::Output> {
        let Some(limit) = limit else { return Some(future.await) };
        self.before(self.now().saturating_add(limit), future).await
    }

    pub(crate) fn now(&self) -> Duration {
        self.0.now()
    }

    /// The output of `future`, or `None` if [the time](Self::now) reaches `deadline` first.
    pub(crate) async fn before<F: Future>(
        &self,
        deadline: Duration,
        future: F,
    ) -> Option<F::Output> {
        let mut sleep = Sleep { shared: &self.0, deadline, serial: None };
        let mut future = pin!(future);
        poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => sleep.poll(context.waker()).map(|()| None),
        })
        .await
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.lock().closed = true;
        self.0.changed.notify_one();
    }
}

struct Sleep<'t> {
    shared: &'t Arc<Shared>,
    deadline: Duration,
    serial: Option<u64>,
}

impl Sleep<'_> {
    fn poll(&mut self, waker: &Waker) -> Poll<()> {
        if self.deadline > NEVER {
            return Poll::Pending;
        }
        if self.shared.now() >= self.deadline {
            return Poll::Ready(());
        }
        let waker = waker.clone();
        let mut state = self.shared.lock();
        state.serial += 1;
        let key = (self.deadline, *self.serial.get_or_insert(state.serial));
        let former = state.sleepers.insert(key, waker);
        if !state.started {
            let shared = Arc::clone(self.shared);
            let builder = thread::Builder::new().name("cache-timer".to_owned());
            state.started = builder.spawn(move || shared.work()).is_ok();
        }
        if former.is_none() && state.sleepers.keys().next() == Some(&key) {
            self.shared.changed.notify_one();
        }
        drop(state);
        Poll::Pending
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        let _waker = self
            .serial
            .and_then(|serial| self.shared.lock().sleepers.remove(&(self.deadline, serial)));
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    fn now(&self) -> Duration {
        self.time.now().since(Tick::default())
    }

    fn work(&self) {
        loop {
            let now = self.monitor.contain("clock", || self.now()).unwrap_or_default();
            let mut state = self.lock();
            if state.closed {
                return;
            }
            let ahead = state.sleepers.split_off(&(now, u64::MAX));
            let due = replace(&mut state.sleepers, ahead);
            if due.is_empty() {
                let rest =
                    state.sleepers.keys().next().map_or(IDLE, |&(deadline, _)| match self.time {
                        TimeSource::System => (deadline - now).min(IDLE),
                        TimeSource::Custom(_) => CUSTOM_CLOCK_POLL,
                    });
                drop(self.changed.wait_timeout(state, rest));
            } else {
                drop(state);
                due.into_values()
                    .for_each(|waker| _ = self.monitor.contain("waker", || waker.wake()));
            }
        }
    }
}
