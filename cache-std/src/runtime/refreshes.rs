//! Bounds the reloads in progress, on threads or as tasks, so that hung ones do not stop the rest.
//!
//! A reload that is overdue gives up its place, though its thread or task stays with it. That is
//! bounded too: past the spare places, overdue reloads keep theirs. A key that hangs each time would
//! use them all up, so once half are gone, no key gets a reload while it has one that is overdue.
//!
//! Tasks have no queue, so whoever wants a place looks for overdue reloads. Jobs in a pool's queue
//! cannot, so an alarm does while they wait.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use super::block_on;
use super::pool::{Pool, PoolSize};
use super::spawner::{Spawner, Task};
use super::timer::{Alarm, Timer};
use super::wait_graph::Unseeded;
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::fork::PerProcess;
use crate::sync::{Mutex, MutexGuard, unpoisoned};

/// How many overdue reloads are made up for, for each place.
const SPARE_PER_PLACE: usize = 16;

pub(crate) struct Refreshes(Arc<Shared>);

struct Shared {
    places: usize,
    overdue_after: Duration,
    timer: Timer,
    runs_on: RunsOn,
    /// No task has a place before this time, in nanoseconds. Hits read it without the lock.
    full_until: AtomicU64,
    state: PerProcess<Mutex<State>>,
}

enum RunsOn {
    Threads(Pool),
    Tasks(Arc<dyn Spawner>),
}

type KeyHash = u64;

#[derive(Default)]
struct State {
    serial: u64,
    /// Each reload by its serial number, with when it will be overdue.
    in_time: BTreeMap<u64, (Duration, KeyHash)>,
    overdue: BTreeSet<(KeyHash, u64)>,
    alarm: Option<Alarm>,
}

/// Room for one reload, found before its ticket is claimed.
pub(crate) struct Room<'r>(Reserved<'r>);

enum Reserved<'r> {
    Queue(&'r Arc<Shared>, &'r Pool, KeyHash),
    Task(&'r dyn Spawner, Place),
}

/// The place of one reload in progress.
struct Place {
    shared: Arc<Shared>,
    key: KeyHash,
    serial: u64,
}

impl Refreshes {
    pub(crate) fn on_threads(size: PoolSize, timer: Timer, overdue_after: Duration) -> Self {
        let pool = Pool::new("cache-refresh", size);
        Self::new(RunsOn::Threads(pool), size.threads, timer, overdue_after)
    }

    pub(crate) fn on_tasks(
        spawner: Arc<dyn Spawner>,
        tasks: usize,
        timer: Timer,
        overdue_after: Duration,
    ) -> Self {
        Self::new(RunsOn::Tasks(spawner), tasks, timer, overdue_after)
    }

    fn new(runs_on: RunsOn, places: usize, timer: Timer, overdue_after: Duration) -> Self {
        let (full_until, state) = (AtomicU64::new(0), PerProcess::new(Mutex::default()));
        Self(Arc::new(Shared { places, overdue_after, timer, runs_on, full_until, state }))
    }

    pub(crate) fn reserve<Q: Hash + ?Sized>(&self, key: &Q) -> Option<Room<'_>> {
        let shared = &self.0;
        if matches!(&shared.runs_on, RunsOn::Threads(pool) if pool.is_full()) {
            return None;
        }
        let now = shared.timer.now();
        if now < Duration::from_nanos(shared.full_until.load(Ordering::Relaxed)) {
            return None;
        }
        let key = Unseeded::new().hash_one(key);
        let mut state = shared.lock_at(now);
        let hangs = state.overdue.range((key, 0)..=(key, u64::MAX)).next().is_some();
        if hangs && state.overdue.len() >= shared.spare() / 2 {
            return None;
        }
        Some(Room(match &shared.runs_on {
            RunsOn::Threads(pool) => Reserved::Queue(shared, pool, key),
            RunsOn::Tasks(_) if shared.is_full(&state) => return None,
            RunsOn::Tasks(spawner) => Reserved::Task(&**spawner, shared.take(&mut state, key, now)),
        }))
    }
}

impl Drop for Refreshes {
    fn drop(&mut self) {
        if let RunsOn::Threads(pool) = &self.0.runs_on {
            pool.close();
            self.0.adjust(&mut self.0.lock());
        }
    }
}

impl Room<'_> {
    /// Starts or queues `reload`, which must not panic. Says whether the room was still there.
    pub(crate) fn spawn(self, reload: impl Future<Output = ()> + Send + 'static) -> bool {
        match self.0 {
            Reserved::Queue(shared, pool, key) => {
                let own = Arc::clone(shared);
                let queued = pool.submit(move || {
                    let now = own.timer.now_in_background();
                    let _place = own.take(&mut own.lock(), key, now);
                    block_on(reload);
                });
                shared.adjust(&mut shared.lock());
                queued
            }
            Reserved::Task(spawner, place) => {
                let task: Task = Box::pin(async move {
                    reload.await;
                    drop(place);
                });
                spawner.spawn(task);
                true
            }
        }
    }
}

impl Shared {
    fn spare(&self) -> usize {
        self.places.saturating_mul(SPARE_PER_PLACE)
    }

    fn is_full(&self, state: &State) -> bool {
        state.in_time.len() + state.overdue.len().saturating_sub(self.spare()) >= self.places
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.get_or_init(Mutex::default).lock())
    }

    /// Locks, and takes their places from the reloads that are overdue by `now`.
    fn lock_at(self: &Arc<Self>, now: Duration) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        while let Some(oldest) = state.in_time.first_entry().filter(|it| it.get().0 <= now) {
            let (serial, (_, key)) = oldest.remove_entry();
            state.overdue.insert((key, serial));
            self.adjust(&mut state);
        }
        state
    }

    fn take(self: &Arc<Self>, state: &mut State, key: KeyHash, now: Duration) -> Place {
        state.serial += 1;
        state.in_time.insert(state.serial, (now.saturating_add(self.overdue_after), key));
        self.adjust(state);
        Place { shared: Arc::clone(self), key, serial: state.serial }
    }

    /// Brings the pool's threads and its alarm, or what hits read, into line with `state`.
    fn adjust(self: &Arc<Self>, state: &mut State) {
        let next_due = state.in_time.values().next().map(|&(due, _)| due);
        let full_until = self.is_full(state).then(|| next_due.unwrap_or(Duration::MAX));
        if let RunsOn::Threads(pool) = &self.runs_on {
            let jobs_wait = pool.allow_extra(state.overdue.len().min(self.spare()));
            // Time-outs never fire in a model, which is spared the timer's thread.
            let due = full_until.filter(|_| jobs_wait && cfg!(not(loom)));
            if due != state.alarm.as_ref().map(Alarm::deadline) {
                state.alarm = due.map(|due| self.timer.alarm(due, Waker::from(Arc::clone(self))));
            }
        } else {
            let nanos = full_until.unwrap_or_default().as_nanos();
            self.full_until.store(nanos.try_into().unwrap_or(u64::MAX), Ordering::Relaxed);
        }
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        let mut state = self.lock_at(self.timer.now());
        // Set again if the clock has stepped back.
        state.alarm = None;
        self.adjust(&mut state);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.in_time.remove(&self.serial);
        state.overdue.remove(&(self.key, self.serial));
        self.shared.adjust(&mut state);
    }
}
