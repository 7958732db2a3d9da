//! Time-outs by the cache's own clock, for any executor and for threads.
//!
//! One thread sleeps until the earliest deadline and wakes its waiter. A wait starts it, and it ends
//! once nothing has waited for a while. Both are decided under the lock of the deadlines.

use std::collections::BTreeMap;
use std::mem::replace;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use cache_core::Tick;

use super::pool::KEEP_ALIVE;
use crate::monitor::Monitor;
use crate::platform::clock::TimeSource;
use crate::sync::fork::{self, PerProcess};
use crate::sync::{Condvar, Mutex, MutexGuard, poll_with, thread, unpoisoned};

/// A user's clock can jump without notice, so it is read this often while anything waits.
const CUSTOM_CLOCK_POLL: Duration = Duration::from_millis(1);

/// No clock gets past this, so a later deadline needs no thread.
pub(crate) const NEVER: Duration = Duration::from_nanos(u64::MAX);

pub(crate) struct Timer {
    clock: TimerClock,
    shared: PerProcess<Arc<Shared>>,
}

#[derive(Clone)]
struct TimerClock {
    time: TimeSource,
    monitor: Arc<Monitor>,
}

#[derive(Default)]
struct Shared {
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
        Self { clock: TimerClock { time, monitor }, shared: PerProcess::new(Arc::default()) }
    }

    fn shared(&self) -> &Arc<Shared> {
        self.shared.get_or_init(Arc::default)
    }

    /// The output of `future`, or `None` if that takes longer than `limit`.
    pub(crate) fn within<F: Future>(
        &self,
        limit: Option<Duration>,
        future: F,
    ) -> impl Future<Output = Option<F::Output>> {
        self.before(limit.map_or(Duration::MAX, |limit| self.now().saturating_add(limit)), future)
    }

    pub(crate) fn now(&self) -> Duration {
        self.clock.now()
    }

    /// [`now`](Self::now) for a thread that a clock's panic must not end.
    pub(super) fn now_in_background(&self) -> Duration {
        self.clock.now_in_background()
    }

    /// The output of `future`, or `None` if [the time](Self::now) reaches `deadline` first.
    pub(crate) fn before<F: Future>(
        &self,
        deadline: Duration,
        future: F,
    ) -> impl Future<Output = Option<F::Output>> {
        let mut alarm = None;
        poll_with(future, move |future, context| match future.poll(context) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending if deadline > NEVER => Poll::Pending,
            Poll::Pending if self.now() >= deadline => Poll::Ready(None),
            Poll::Pending => {
                drop(alarm.replace(self.alarm(deadline, context.waker().clone())));
                Poll::Pending
            }
        })
    }

    /// Wakes `waker` at `deadline`, unless the alarm is dropped first.
    pub(super) fn alarm(&self, deadline: Duration, waker: Waker) -> Alarm {
        #[cfg(feature = "tokio")]
        let _in_runtime = match &self.clock.time {
            TimeSource::Tokio(time) => time.alarm(deadline, waker.clone()),
            _ => None,
        };
        let shared = self.shared();
        let mut state = shared.lock();
        state.serial += 1;
        let key = (deadline, state.serial);
        state.sleepers.insert(key, waker);
        if !state.started {
            let (shared, clock) = (Arc::clone(shared), self.clock.clone());
            let builder = thread::Builder::new().name("cache-timer".to_owned());
            state.started = builder.spawn(move || shared.work(&clock)).is_ok();
        } else if state.sleepers.keys().next() == Some(&key) {
            shared.changed.notify_one();
        }
        Alarm {
            shared: Arc::clone(shared),
            key,
            #[cfg(feature = "tokio")]
            _in_runtime,
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.shared().lock().closed = true;
        self.shared().changed.notify_one();
    }
}

pub(super) struct Alarm {
    shared: Arc<Shared>,
    key: Key,
    /// Beside the thread's, which serves a caller that blocks the runtime.
    #[cfg(feature = "tokio")]
    _in_runtime: Option<crate::platform::tokio_time::TokioAlarm>,
}

impl Alarm {
    pub(super) fn deadline(&self) -> Duration {
        self.key.0
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let _waker = self.shared.lock().sleepers.remove(&self.key);
    }
}

impl TimerClock {
    fn now(&self) -> Duration {
        self.time.now().since(Tick::default())
    }

    fn now_in_background(&self) -> Duration {
        self.monitor.catch_panic("clock", || self.now()).unwrap_or_default()
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    fn work(&self, clock: &TimerClock) {
        let is_steady = matches!(clock.time, TimeSource::System);
        let longest_rest = if is_steady { KEEP_ALIVE } else { CUSTOM_CLOCK_POLL };
        loop {
            // The clock may have a lock, and an idle cache's timer reads it too.
            let now = (fork::delay(), clock.now_in_background()).1;
            let mut state = self.lock();
            if state.closed {
                return;
            }
            match state.sleepers.keys().next() {
                None => {
                    let (mut state, wait) =
                        unpoisoned(self.changed.wait_timeout(state, KEEP_ALIVE));
                    if wait.timed_out() && state.sleepers.is_empty() {
                        state.started = false;
                        return;
                    }
                }
                Some(&(deadline, _)) if deadline > now => {
                    drop(self.changed.wait_timeout(state, (deadline - now).min(longest_rest)));
                }
                Some(_) => {
                    let ahead = state.sleepers.split_off(&(now, u64::MAX));
                    let due = replace(&mut state.sleepers, ahead);
                    drop(state);
                    due.into_values()
                        .for_each(|it| _ = clock.monitor.catch_panic("waker", || it.wake()));
                }
            }
        }
    }
}
