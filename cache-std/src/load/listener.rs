//! A removal listener that is async.
//!
//! The call that removes an entry cannot await, so it queues a copy, and keeps the key's loads waiting
//! with an [`OwedNotice`]. A bounded number of tasks deliver the notices, each key's in order.
//!
//! The queue is bounded by holding up those who fill it: loads wait once it is half full, and other
//! calls block once it is full. A notice is never dropped for room, and the listener may be waiting for
//! the very caller that it holds up. So nobody waits who could be keeping it from running, and all go
//! on if it makes no progress for [`PATIENCE`].

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::hash::{BuildHasher, Hash};
use std::mem::{replace, take};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use cache_core::internal::{LoadId, OwedNotice};
use cache_core::{DefaultHashBuilder, RemovalCause};

use super::Core;
use crate::monitor::Monitor;
use crate::platform::clock::TimeSource;
use crate::platform::random;
use crate::runtime::platform::StdPlatform;
use crate::runtime::spawner::{Spawner, Task};
use crate::runtime::timer::Timer;
use crate::runtime::{Watched, block_on, inside, is_inside, wait_on};
use crate::sync::poll_with;
use crate::sync::thread::{self, ThreadId};

/// Notices that may wait for a task. It holds a burst, such as that of an expiry.
const QUEUE: usize = 1024;
/// By the system's clock, since a test's may stand still.
const PATIENCE: Duration = Duration::from_secs(1);
/// A task gives way after this many notices, in case the listener itself never does.
const NOTICES_PER_POLL: u64 = 32;

pub(crate) type Listen<K, V> = Box<dyn Fn(K, V, RemovalCause) -> Task + Send + Sync>;
type Owed<K, V> = OwedNotice<K, V, StdPlatform>;
type Owe<K, V> = Box<dyn Fn(&K) -> Option<Owed<K, V>> + Send + Sync>;

/// What the builder collects.
pub(crate) struct ListenerSettings<K, V> {
    pub(crate) listen: Listen<K, V>,
    pub(crate) spawner: Box<dyn Spawner>,
    /// Keeps the bound of `Clone` out of `build`.
    pub(crate) copy: fn(&K, &V) -> (K, V),
}

pub(crate) struct AsyncListener<K, V> {
    settings: ListenerSettings<K, V>,
    max_tasks: usize,
    monitor: Arc<Monitor>,
    timer: Timer,
    hasher: DefaultHashBuilder,
    /// What every task runs under, so that a wait of the listener for itself is found.
    id: LoadId,
    /// It can only be set once the cache exists.
    owe: OnceLock<Owe<K, V>>,
    state: Watched<State<K, V>>,
}

struct Notice<K, V> {
    entry: (K, V),
    cause: RemovalCause,
    owed: Option<Owed<K, V>>,
}

struct State<K, V> {
    /// By the key's hash. A line stays while a task is delivering a notice that it took from it.
    lines: HashMap<u64, VecDeque<Notice<K, V>>>,
    /// The lines that no task is delivering from.
    ready: VecDeque<u64>,
    tasks: usize,
    /// Notices that are queued or being delivered.
    owed: usize,
    delivered: u64,
    /// What `delivered` was when patience last ran out.
    stalled_at: Option<u64>,
    /// Where a task last ran.
    thread: Option<ThreadId>,
}

impl<K, V> AsyncListener<K, V> {
    pub(crate) fn new(
        settings: ListenerSettings<K, V>,
        max_tasks: usize,
        monitor: Arc<Monitor>,
    ) -> Self {
        let state = State {
            lines: HashMap::new(),
            ready: VecDeque::new(),
            tasks: 0,
            owed: 0,
            delivered: 0,
            stalled_at: None,
            thread: None,
        };
        Self {
            settings,
            max_tasks,
            timer: Timer::new(TimeSource::System, Arc::clone(&monitor)),
            monitor,
            hasher: DefaultHashBuilder::with_seed(random::seed()),
            id: LoadId::of_tasks(),
            owe: OnceLock::new(),
            state: Watched::new(state),
        }
    }

    /// Waits until every notice is delivered, unless the listener is waiting for the caller.
    pub(crate) async fn drain(&self) {
        wait_on(self.id, self.state.until(|state| (state.owed == 0).then_some(()))).await;
    }

    /// Whether a load should [wait for room](Self::room_for_load) first.
    pub(super) fn is_behind(&self) -> bool {
        self.state.with(|state| self.is_over(state, QUEUE / 2))
    }

    pub(super) async fn room_for_load(&self) {
        self.room(QUEUE / 2).await;
    }

    fn is_over(&self, state: &State<K, V>, queued: usize) -> bool {
        state.owed > self.max_tasks.saturating_add(queued)
            && state.stalled_at != Some(state.delivered)
    }

    /// Waits until at most `queued` notices wait for a task, or the listener has stalled.
    async fn room(&self, queued: usize) {
        let over = |state: &mut State<K, V>| self.is_over(state, queued).then_some(state.delivered);
        while let Some(seen) = self.state.with(over).filter(|_| !is_inside(self.id)) {
            let progress = self.state.until(|state| (over(state) != Some(seen)).then_some(()));
            if self.timer.within(Some(PATIENCE), progress).await.is_none() {
                self.state.change(|state| state.stalled_at = Some(seen));
            }
        }
    }
}

impl<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static> AsyncListener<K, V> {
    /// Has the loads of `core` wait for their keys' notices, without keeping it alive.
    pub(crate) fn attach(&self, core: &Core<K, V, impl BuildHasher + Send + Sync + 'static>) {
        let (core, id) = (core.downgrade(), self.id);
        self.owe.get_or_init(|| Box::new(move |key| Some(core.upgrade()?.owe_notice(key, id))));
    }

    /// Queues a notice, from the engine's own listener.
    pub(crate) fn notify(self: &Arc<Self>, key: &K, value: &V, cause: RemovalCause) {
        // No load could have read a value that was never an entry.
        let owe = self.owe.get().filter(|_| cause != RemovalCause::NotStored);
        let (hash, entry) = (self.hasher.hash_one(key), (self.settings.copy)(key, value));
        let notice = Notice { entry, cause, owed: owe.and_then(|owe| owe(key)) };
        let (needs_task, must_wait) = self.state.with(|state| {
            state.owed += 1;
            let line = state.lines.entry(hash);
            let is_new = matches!(line, Entry::Vacant(_));
            line.or_default().push_back(notice);
            state.ready.extend(is_new.then_some(hash));
            let needs_task = is_new && state.tasks < self.max_tasks;
            state.tasks += usize::from(needs_task);
            let runs_elsewhere = || state.thread.is_some_and(|id| id != thread::current().id());
            (needs_task, self.is_over(state, QUEUE) && runs_elsewhere())
        });
        if needs_task {
            let mut worker = Worker { listener: Arc::clone(self), line: None, is_counted: true };
            self.settings.spawner.spawn(Box::pin(async move { worker.run().await }));
        }
        if must_wait {
            block_on(self.room(QUEUE));
        }
    }
}

/// One of the tasks.
struct Worker<K, V> {
    listener: Arc<AsyncListener<K, V>>,
    /// The line whose notice it is delivering.
    line: Option<u64>,
    is_counted: bool,
}

impl<K, V> State<K, V> {
    /// Ends the delivery of a notice of `line`.
    fn end(&mut self, line: u64) {
        (self.owed, self.delivered) = (self.owed - 1, self.delivered + 1);
        if self.lines[&line].is_empty() {
            self.lines.remove(&line);
        } else {
            self.ready.push_back(line);
        }
    }
}

impl<K, V> Worker<K, V> {
    async fn run(&mut self) {
        let listener = Arc::clone(&self.listener);
        let mut count = 0;
        while let Some(Notice { entry: (key, value), cause, owed }) = self.next() {
            let listen = async { (listener.settings.listen)(key, value, cause).await };
            let listen = poll_with(listen, |listen, context| {
                listener.state.with(|state| state.thread = Some(thread::current().id()));
                listen.poll(context)
            });
            inside(&[listener.id], listener.monitor.catch_panic_async("listener", listen)).await;
            drop(owed);
            count += 1;
            if count % NOTICES_PER_POLL == 0 {
                give_way().await;
            }
        }
    }

    /// Ends the last delivery, and takes the next notice. With none, the task no longer counts.
    fn next(&mut self) -> Option<Notice<K, V>> {
        self.listener.state.change(|state| {
            self.line.take().inspect(|&line| state.end(line));
            self.line = state.ready.pop_front();
            let notice = self.line.and_then(|line| state.lines.get_mut(&line)?.pop_front());
            self.is_counted = notice.is_some();
            state.tasks -= usize::from(!self.is_counted);
            if state.owed == 0 {
                state.lines.shrink_to(QUEUE);
                state.ready.shrink_to(QUEUE);
            }
            notice
        })
    }
}

impl<K, V> Drop for Worker<K, V> {
    /// If the executor drops the last task, nothing can deliver the rest, and no load may wait for it.
    fn drop(&mut self) {
        if self.is_counted {
            let _undelivered = self.listener.state.change(|state| {
                self.line.inspect(|&line| state.end(line));
                state.tasks -= 1;
                (state.tasks == 0).then(|| {
                    (state.owed, state.ready) = (0, VecDeque::new());
                    // Unlike a map, a vector drops the rest after a destructor panics.
                    Vec::from_iter(take(&mut state.lines).into_values())
                })
            });
        }
    }
}

async fn give_way() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
