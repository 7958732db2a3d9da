//! A removal listener that is async.
//!
//! The call that removes an entry cannot await, so it leaves a copy in the key's [line](lines), with a
//! hold that keeps the key's loads waiting. A bounded number of [workers](worker) deliver the notices.
//!
//! No notice is dropped for room, so the queue is bounded by holding up those who fill it:
//!
//! 1. Async loads wait once it is half full, and calls that remove an entry block once it is full. The
//!    listener may need the very caller that it holds up. So nobody waits who could be keeping it from
//!    running, and all go on if it makes no progress for [`PATIENCE`].
//! 2. Each value that comes while it is full adds to an *overdraft*, and each delivery pays one back.
//!    From half of [`OVERDRAFT`] on, every load waits, with no such escape. At all of it, values are
//!    refused. Removals need no limit, since they only move a value from the cache to the queue.

mod lines;
mod worker;

use std::future::{pending, poll_fn};
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use cache_core::RemovalCause;
use cache_core::internal::{LoadId, NoticeId, NoticeQueue};

use self::lines::{Hold, Lines, Notice};
use self::worker::{IfDropped, Worker};
use super::{Core, Flight};
use crate::monitor::Monitor;
use crate::platform::clock::TimeSource;
use crate::runtime::spawner::{Spawner, Task};
use crate::runtime::timer::Timer;
use crate::runtime::{Watched, block_on, either, is_blocked, is_inside, wait_on};
use crate::sync::thread::{self, ThreadId};

/// Notices that may wait for a worker. It holds a burst, such as that of an expiry.
const QUEUE: usize = 1024;
/// It holds what a task writes between two awaits, even in a bulk import, in a few megabytes.
const OVERDRAFT: usize = 65_536;
/// By the system's clock, since a test's may stand still.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) type Listen<K, V> = Box<dyn Fn(K, V, RemovalCause) -> Task + Send + Sync>;
type MakeHold<K, V> = Box<dyn Fn(NoticeId) -> Option<Hold<K, V>> + Send + Sync>;

/// What the builder collects.
pub(crate) struct ListenerSettings<K, V> {
    pub(crate) listen: Listen<K, V>,
    pub(crate) spawner: Box<dyn Spawner>,
    /// Keeps the bound of `Clone` out of `build`.
    pub(crate) copy: fn(&K, &V) -> (K, V),
}

pub(crate) struct AsyncListener<K, V> {
    settings: ListenerSettings<K, V>,
    max_workers: usize,
    monitor: Arc<Monitor>,
    timer: Timer,
    /// What every worker runs under, so that a wait of the listener for itself is found.
    id: LoadId,
    /// It can only be set once the cache exists.
    hold: OnceLock<MakeHold<K, V>>,
    /// Its lock is taken after a shard's, never before.
    state: Watched<State<K, V>>,
    /// A copy of whether the queue is full, which writes can read without the lock.
    is_full: AtomicBool,
    /// How many workers were dropped before their end.
    workers_lost: Watched<u64>,
}

struct State<K, V> {
    lines: Lines<K, V>,
    workers: usize,
    overdraft: usize,
    delivered: u64,
    /// What `delivered` was when patience last ran out.
    stalled_at: Option<u64>,
    /// Where a worker last ran.
    thread: Option<ThreadId>,
}

impl<K, V> State<K, V> {
    fn is_overdrawn(&self) -> bool {
        self.overdraft >= OVERDRAFT / 2
    }

    /// Whether notices wait for a worker that could not be spawned.
    fn is_unattended(&self) -> bool {
        self.workers == 0 && self.lines.active() > 0
    }
}

impl<K, V> AsyncListener<K, V> {
    pub(crate) fn new(
        settings: ListenerSettings<K, V>,
        max_workers: usize,
        monitor: Arc<Monitor>,
    ) -> Self {
        let state = State {
            lines: Lines::new(),
            workers: 0,
            overdraft: 0,
            delivered: 0,
            stalled_at: None,
            thread: None,
        };
        Self {
            settings,
            max_workers,
            timer: Timer::new(TimeSource::System, Arc::clone(&monitor)),
            monitor,
            id: LoadId::of_tasks(),
            hold: OnceLock::new(),
            state: Watched::new(state),
            is_full: AtomicBool::new(false),
            workers_lost: Watched::new(0),
        }
    }

    /// Whether an async load should [wait for room](Self::room_for_load) first.
    pub(super) fn is_behind(&self) -> bool {
        self.state.with(|state| state.is_overdrawn() || self.holds_up(state, QUEUE / 2))
    }

    /// Whether any load must.
    pub(super) fn is_overdrawn(&self) -> bool {
        self.is_full.load(Ordering::Relaxed) && self.state.with(|state| state.is_overdrawn())
    }

    fn is_over(&self, state: &State<K, V>, queued: usize) -> bool {
        state.lines.len() > self.max_workers.saturating_add(queued)
    }

    /// Whether a caller should wait. If every notice is behind an empty place, that may be its own.
    fn holds_up(&self, state: &State<K, V>, queued: usize) -> bool {
        self.is_over(state, queued)
            && state.lines.active() > 0
            && state.stalled_at != Some(state.delivered)
    }

    /// Waits until at most `queued` notices wait for a worker, or the listener has stalled.
    async fn room(&self, queued: usize) {
        let over =
            |state: &mut State<K, V>| self.holds_up(state, queued).then_some(state.delivered);
        while let Some(seen) = self.state.with(over).filter(|_| !is_inside(self.id)) {
            let progress = self.state.until(|state| (over(state) != Some(seen)).then_some(()));
            if self.timer.within(Some(PATIENCE), progress).await.is_none() {
                self.state.change(|state| state.stalled_at = Some(seen));
            }
        }
    }

    fn vacancies(&self, state: &State<K, V>) -> usize {
        state.lines.active().min(self.max_workers).saturating_sub(state.workers)
    }

    /// Ends the delivery of a notice of `line`.
    fn end(&self, state: &mut State<K, V>, line: u64) {
        state.lines.end(line);
        (state.delivered, state.overdraft) =
            (state.delivered + 1, state.overdraft.saturating_sub(1));
        self.publish(state);
    }

    /// Acts on a change of the queue's length.
    fn publish(&self, state: &mut State<K, V>) {
        let is_full = self.is_over(state, QUEUE);
        self.is_full.store(is_full, Ordering::Relaxed);
        if !is_full {
            state.overdraft = 0;
        }
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> AsyncListener<K, V> {
    /// Has the loads of `core` wait for their keys' notices, without keeping it alive.
    pub(crate) fn attach(&self, core: &Core<K, V, impl BuildHasher + Send + Sync + 'static>)
    where
        K: Hash + Eq,
    {
        let (core, own) = (core.downgrade(), self.id);
        self.hold.get_or_init(|| Box::new(move |id| Some(core.upgrade()?.owe_notice(id, own))));
    }

    /// Queues a notice, from the engine's own listener.
    pub(crate) fn notify(self: &Arc<Self>, key: &K, value: &V, cause: RemovalCause, id: NoticeId) {
        let entry = self.monitor.catch_panic("listener", || (self.settings.copy)(key, value));
        // A value that was never an entry has no place yet, and no load could have read it.
        let is_unstored = cause == RemovalCause::NotStored;
        let hold = self.hold.get().filter(|_| !is_unstored).and_then(|hold| hold(id));
        let (spare_hold, vacancies, must_wait) = self.state.with(|state| {
            if is_unstored {
                state.lines.reserve(id);
                state.overdraft += 1;
            }
            let spare_hold = state.lines.fill(id, Notice { entry, cause, hold });
            self.publish(state);
            let runs_elsewhere = || state.thread.is_some_and(|id| id != thread::current().id());
            (spare_hold, self.vacancies(state), self.holds_up(state, QUEUE) && runs_elsewhere())
        });
        drop(spare_hold);
        if self.spawn_workers(vacancies) && must_wait {
            block_on(self.room(QUEUE));
        }
    }

    /// Spawns at most `count` workers. Returns `false` if the spawner panics.
    fn spawn_workers(self: &Arc<Self>, count: usize) -> bool {
        (0..count).map_while(|_| Worker::new(self, IfDropped::Discard)).all(Worker::spawn)
    }

    /// Awaits `end`, which the workers bring about, and spawns them if an earlier caller could not.
    /// `None` if this one cannot either, or the listener is waiting for it.
    async fn attend(self: &Arc<Self>, end: impl Future<Output = ()>) -> Option<()> {
        let cannot_spawn = async {
            loop {
                let seen = self.workers_lost.with(|lost| *lost);
                if self.state.with(|state| state.is_unattended()) {
                    self.spawn_workers(self.max_workers).then_some(())?;
                }
                self.workers_lost.until(|lost| (*lost != seen).then_some(())).await;
            }
        };
        // tokio keeps a thread's newest task from its other threads, until a newer one comes.
        let let_others_run_workers = async {
            poll_fn(|_| if is_blocked() { Poll::Ready(()) } else { Poll::Pending }).await;
            self.monitor.catch_panic("spawner", || self.settings.spawner.spawn(Box::pin(async {})));
            pending().await
        };
        either(either(wait_on(self.id, end), cannot_spawn), let_others_run_workers).await
    }

    pub(super) async fn room_for_load(self: &Arc<Self>) {
        self.attend(async {
            self.room(QUEUE / 2).await;
            self.state.until(|state| (!state.is_overdrawn()).then_some(())).await;
        })
        .await;
    }

    /// Waits until every notice that is due is delivered, unless the listener is waiting for the caller.
    /// With no task to be had, the caller delivers them.
    pub(crate) async fn drain(self: &Arc<Self>) {
        let drained = || self.state.until(|state| (state.lines.active() == 0).then_some(()));
        while self.attend(drained()).await.is_none()
            && self.state.with(|state| state.is_unattended())
        {
            if let Some(worker) = Worker::new(self, IfDropped::Keep) {
                worker.run().await;
            }
        }
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> NoticeQueue for AsyncListener<K, V> {
    fn reserve(&self, id: NoticeId) {
        self.state.with(|state| state.lines.reserve(id));
    }

    fn admit(&self) -> bool {
        !self.is_full.load(Ordering::Relaxed)
            || self.state.with(|state| {
                let has_room = state.overdraft < OVERDRAFT;
                state.overdraft += usize::from(has_room);
                self.publish(state);
                has_room
            })
    }
}

/// Waits for a `notice` of either kind of listener. `None` if the caller must go on without it.
pub(crate) async fn wait_for_notice<K: Send + Sync + 'static, V: Send + Sync + 'static>(
    listener: Option<&Arc<AsyncListener<K, V>>>,
    notice: Flight<V>,
) -> Option<()> {
    match listener.filter(|listener| listener.id == notice.id()) {
        Some(listener) => Box::pin(listener.attend(notice.end())).await,
        None => Box::pin(wait_on(notice.id(), notice.end())).await,
    }
}
