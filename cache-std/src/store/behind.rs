//! Write-behind, as its callers see it. The [flusher](super::flusher) is the other side.
//!
//! A change joins the queue before it reaches the cache, and leaves only once the store has it or it
//! is given up. A load looks in the queue while it holds its ticket. So it finds the change there or
//! in the store, or else the change came later and revokes the ticket.

use std::borrow::Borrow;
use std::future::pending;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::Duration;

use cache_core::internal::LoadId;
use scopeguard::ScopeGuard;

use super::pending::{Change, Pending, Serial};
use super::settings::Settings;
use super::state::{Phase, State, Waiter};
use super::{Target, Written};
use crate::error::WriteError;
use crate::monitor::Event;
use crate::platform::clock::TimeSource;
use crate::runtime::pool::{Pool, PoolSize};
use crate::runtime::spawner::Spawner;
use crate::runtime::timer::Timer;
use crate::runtime::{Running, Sender, Watched, block_on, either, running, wait_on};

/// An async cache's drop waits this part of the `drop_timeout` for its task to run at all, which is
/// what it costs an executor with one thread.
const FIRST_SIGN_DIVISOR: u32 = 50;
const LONGEST_FIRST_SIGN: Duration = Duration::from_secs(1);
/// After that, it waits through pauses of up to half the `drop_timeout`, and at most this.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub(crate) type OnLost<K, V, E> = Box<dyn Fn(K, Option<V>, WriteError<E>) + Send + Sync>;

pub(crate) struct Queue<K, V, E> {
    pub(super) target: Target<K, V, E>,
    pub(super) settings: Settings,
    /// Only the flusher and a dropping thread watch it. Other waiters stand in its lines.
    pub(super) state: Watched<State<K, V, E>>,
    /// Cleared once the store is found to have no `write_many` of its own.
    pub(super) takes_batches: AtomicBool,
    /// The flusher runs under it, so a store that waits for the queue is refused.
    pub(super) id: LoadId,
    pub(super) timer: Timer,
    /// For flushes and the drop, whose callers cannot move a manual clock.
    pub(super) system_timer: Timer,
    on_lost: OnLost<K, V, E>,
    spawner: Arc<dyn Spawner>,
}

/// What a writer learns as its change joins the queue.
struct Queued<K, V> {
    _merged: Option<Change<K, V>>,
    _unblocked: Vec<Sender<()>>,
    /// The flusher's name, if this write is to start it.
    starts: Option<Serial>,
    wakes_flusher: bool,
}

impl<K, V, E> Queue<K, V, E> {
    /// Changes the state, and wakes the flusher and whoever can go on.
    pub(super) fn update<R>(&self, act: impl FnOnce(&mut State<K, V, E>) -> R) -> R {
        self.state.change(|state| (act(state), state.take_ready())).0
    }
}

impl<K, V, E> Queue<K, V, E>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// What the store is going to hold for `key`, if that is still to be written.
    pub(crate) fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Option<V>>
    where
        K: Borrow<Q>,
    {
        let hash = self.target.hash(key);
        let change = self.state.with(|state| state.pending.get(hash, key).cloned())?;
        Some(change.1.clone())
    }

    pub(crate) fn len(&self) -> usize {
        self.state.with(|state| state.pending.len())
    }

    pub(crate) async fn flush(&self) -> Written<E> {
        let ((waiter, woken), until, reported) =
            self.update(|state| (state.begin_flush(), state.due, state.lost.reported));
        scopeguard::defer!(drop(self.update(|state| state.end_flush(waiter))));
        self.wait(woken.receive()).await?;
        self.state.with(|state| state.flushed(until, reported))
    }

    pub(crate) async fn close(&self) -> Written<E> {
        self.update(|state| {
            if state.phase == Phase::Open {
                state.phase = Phase::Closed;
            }
        });
        let flushed = self.flush().await;
        #[cfg(feature = "redis")]
        if let Some(tier) = &self.target.tier {
            return flushed.and(tier.close().await.map_err(WriteError::Unannounced));
        }
        flushed
    }

    async fn wait<T>(&self, for_flusher: impl Future<Output = T>) -> Result<T, WriteError<E>> {
        wait_on(self.id, for_flusher).await.ok_or(WriteError::Cycle)
    }
}

impl<K, V, E> Queue<K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    pub(crate) async fn write(self: &Arc<Self>, key: K, value: Option<V>) -> Written<E> {
        let (hash, copy) = (self.target.hash(&key), value.clone());
        let change = Arc::new((key, value));
        let (mut place, mut deadline) = (None::<ScopeGuard<Waiter, _>>, None);
        let leave_line = |waiter| drop(self.update(|state| state.end_block(waiter)));
        let (turn, ticket, queued) = loop {
            let turn = self.target.turn(hash).await?;
            // If the change is given up before it is cached, that revokes this.
            let ticket = copy.as_ref().and_then(|_| self.target.local.begin_write(&change.0));
            let (now, waiter) = (self.timer.now(), place.as_deref().copied());
            let limit = self.settings.queue_timeout.unwrap_or(Duration::MAX);
            let deadline = *deadline.get_or_insert(now.saturating_add(limit));
            let admitted = self.state.with(|state| {
                let fits = state.has_room(waiter) || state.pending.get(hash, &change.0).is_some();
                // The store may have a witness's change, so it is too late to refuse that.
                let is_witness = waiter.is_some() && waiter == state.witness;
                match state.phase {
                    Phase::Open | Phase::Closed if is_witness => {}
                    Phase::Open if fits => {}
                    Phase::Open if now >= deadline => return Err(WriteError::Full),
                    Phase::Open => return Ok(Err(state.block(hash, Arc::clone(&change)))),
                    _ => return Err(WriteError::Closed),
                }
                Ok(Ok(self.enqueue(state, hash, &change, now)))
            })?;
            let (waiter, room) = match admitted {
                Ok(queued) => break (turn, ticket, queued),
                Err(blocked) => blocked,
            };
            place = Some(scopeguard::guard(waiter, leave_line));
            // Not while it waits, or the key's other writers could not time out.
            drop((ticket, turn));
            self.timer.before(deadline, self.wait(room.receive())).await.transpose()?;
        };
        drop(place);

        let _running = Running::with(&[turn.id()]);
        if let Some(name) = queued.starts {
            let start = || self.spawner.spawn(Box::pin(self.flusher(name)));
            self.target.local.monitor.catch_panic("spawner", start);
        } else if queued.wakes_flusher {
            self.state.change(|_| ());
        }
        self.target.local.set(&change.0, ticket.zip(copy));
        Ok(())
    }

    fn enqueue(
        &self,
        state: &mut State<K, V, E>,
        hash: u64,
        change: &Change<K, V>,
        now: Duration,
    ) -> Queued<K, V> {
        let merged = state.pending.put(hash, change, now);
        let starts = state.flusher.is_none().then(|| *state.flusher.insert(state.pending.newest()));
        let wakes_flusher = merged.is_none()
            && ([1, self.settings.flush_size].contains(&state.pending.ready().len())
                || state.pending.len() == self.settings.queue);
        Queued { _merged: merged, _unblocked: state.unblock_key(hash), starts, wakes_flusher }
    }

    /// Takes changes out of the queue, and then out of the cache. With an `error` they are given up,
    /// and handed to the user. A flush waits for all of that.
    pub(super) fn dequeue(
        &self,
        error: Option<&WriteError<E>>,
        take: impl FnOnce(&mut Pending<K, V>) -> Vec<Change<K, V>>,
    ) {
        let dequeued = self.update(|state| {
            // There is none if the dropping thread has handed them all over.
            state.leaving = Some(state.pending.oldest()?);
            let changes = take(&mut state.pending);
            state.still_cached.extend_from_slice(&changes);
            let former = error.and_then(|error| state.lost.add(changes.len(), error.clone()));
            Some((changes, former))
        });
        let Some((changes, former)) = dequeued else { return };
        let (local, _running) = (&self.target.local, Running::with(&[self.id]));
        changes.iter().for_each(|change| local.invalidate(&change.0));
        let still_cached = self.state.with(|state| std::mem::take(&mut state.still_cached));
        if let Some(error) = error {
            local.monitor.count_many(Event::WriteLost, changes.len());
            for change in &changes {
                let hand_over =
                    || (self.on_lost)(change.0.clone(), change.1.clone(), error.clone());
                local.monitor.catch_panic("on_lost", hand_over);
            }
        }
        self.update(|state| state.leaving = None);
        local.monitor.catch_panic("drop", || drop((changes, still_cached, former)));
    }

    /// Empties the queue, and gives up all that the store has not confirmed. It may have some of that.
    pub(super) fn abandon(&self) {
        let mut changes = Vec::new();
        self.dequeue(Some(&WriteError::Abandoned), |pending| {
            let [stored, lost] = pending.take_all();
            changes = [&stored[..], &lost].concat();
            lost
        });
        for (key, _) in changes.iter().map(|change| &**change) {
            self.target.local.may_exist(key);
            if self.target.tier.is_some() {
                self.target.announce(key);
                self.target.local.invalidate(key);
            }
        }
    }

    /// Ends when the cache is dropped and no call of the store has begun or ended for the
    /// `drop_timeout`. The caller must then [abandon](Self::abandon) the queue.
    pub(super) async fn hung(&self) {
        self.stalled(self.settings.drop_timeout, |state| state.phase = Phase::Abandoned).await;
    }

    /// Ends when the cache is dropped and no call of the store has begun or ended for `limit`. It runs
    /// `then` before another can begin.
    async fn stalled(&self, limit: Duration, then: fn(&mut State<K, V, E>)) {
        let last_call = |state: &mut State<K, V, E>| match state.phase {
            Phase::Dropped { last_call, .. } => Some(last_call),
            _ => None,
        };
        loop {
            let seen = self.state.until(last_call).await;
            self.system_timer.before(seen.saturating_add(limit), pending::<()>()).await;
            let confirm =
                |state: &mut State<K, V, E>| (last_call(state) == Some(seen)).then(|| then(state));
            if self.state.change(confirm).is_some() {
                return;
            }
        }
    }

    /// Starts the last flush, or gives it its whole `drop_timeout` again.
    fn begin_last_flush(&self) {
        let now = self.system_timer.now();
        self.update(|state| {
            if state.phase != Phase::Abandoned {
                state.phase = Phase::Dropped { last_success: now, last_call: now };
            }
        });
    }

    /// Starts the last flush, and blocks until that or `give_up` ends.
    fn flush_until(&self, give_up: impl Future<Output = ()>) {
        self.begin_last_flush();
        let settled = self.state.until(|state| state.flusher.is_none().then_some(()));
        // Refused at once inside the flusher, which then finishes by itself.
        _ = block_on(self.wait(either(settled, give_up)));
    }

    /// Waits for the last flush on the flusher's thread, and abandons it if the store hangs.
    fn drop_with_thread(&self) {
        self.flush_until(async {
            self.hung().await;
            self.abandon();
        });
    }

    /// Waits for the last flush in the flusher's task, for as long as that moves. The task or the
    /// store may need this very thread, so after a pause it is left to go on, and nothing is given up.
    fn drop_with_task(&self) {
        // An executor may keep a task that a worker wakes for that worker, which is about to block.
        // So another thread does the waking.
        if cfg!(not(loom)) && self.state.with(|state| state.flusher.is_some()) {
            let caller = running();
            let wait = || {
                let _inside = caller.enter();
                self.wait_for_task();
            };
            let thread = thread::Builder::new().name("cache-drop".into());
            if thread::scope(|scope| thread.spawn_scoped(scope, wait).is_ok()) {
                return;
            }
        }
        self.wait_for_task();
    }

    fn wait_for_task(&self) {
        let limit = self.settings.drop_timeout;
        self.flush_until(async {
            let first_sign = (limit / FIRST_SIGN_DIVISOR).min(LONGEST_FIRST_SIGN);
            self.system_timer.within(Some(first_sign), pending::<()>()).await;
            if self.state.with(|state| state.ran_since_drop) {
                let pause = (limit / 2).min(LONGEST_PAUSE);
                // It has only `on_lost` left to call, which may need what the caller holds.
                let gave_up = async {
                    self.state.until(|state| (state.phase == Phase::Abandoned).then_some(())).await;
                    self.system_timer.within(Some(pause), pending::<()>()).await;
                };
                either(self.stalled(pause, |_| ()), gave_up).await;
            }
        });
        self.begin_last_flush();
    }
}

/// The handles' share of a queue. The flusher has its own, and outlives them.
pub(crate) struct Behind<K, V, E> {
    pub(crate) queue: Arc<Queue<K, V, E>>,
    /// Made where the bounds that it needs are known.
    on_drop: fn(&Queue<K, V, E>),
}

impl<K, V, E> Behind<K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Makes an empty queue. Without a `spawner`, its flusher gets a thread.
    pub(crate) fn new(
        target: Target<K, V, E>,
        settings: Settings,
        on_lost: OnLost<K, V, E>,
        time: TimeSource,
        spawner: Option<Arc<dyn Spawner>>,
    ) -> Self {
        let on_drop: fn(&Queue<K, V, E>) = match spawner {
            Some(_) => Queue::drop_with_task,
            None => Queue::drop_with_thread,
        };
        let spawner = spawner.unwrap_or_else(|| {
            let thread = Pool::new("cache-flush", PoolSize { threads: 1, queue: usize::MAX });
            Arc::new(move |task| _ = thread.submit(move || block_on(task)))
        });
        let timer = |time| Timer::new(time, Arc::clone(&target.local.monitor));
        let queue = Queue {
            id: LoadId::foreign(target.hash("the queue")),
            timer: timer(time),
            system_timer: timer(TimeSource::System),
            state: Watched::new(State::new(settings.queue)),
            takes_batches: AtomicBool::new(true),
            target,
            settings,
            on_lost,
            spawner,
        };
        Self { queue: Arc::new(queue), on_drop }
    }
}

impl<K, V, E> Drop for Behind<K, V, E> {
    fn drop(&mut self) {
        (self.on_drop)(&self.queue);
    }
}
