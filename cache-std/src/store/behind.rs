//! Write-behind, as its callers see it. The [flusher](super::flusher) is the other side.
//!
//! A change joins the queue before it reaches the cache, and leaves only once the store has it or it
//! is given up. A load looks in the queue while it holds its ticket. So it finds the change there or
//! in the store, or else the change came later and revokes the ticket.

use std::borrow::Borrow;
use std::hash::Hash;
use std::mem::replace;
use std::sync::Arc;
use std::time::Duration;

use cache_core::{ConfigError, LoadId};

use super::pending::{Change, Pending, Serial};
use super::{Target, Written};
use crate::monitor::Event;
use crate::platform::clock::TimeSource;
use crate::runtime::pool::{Pool, PoolSize};
use crate::runtime::timer::Timer;
use crate::runtime::{Running, Watched, block_on, wait_on};
use crate::{Spawner, WriteError};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) flush_size: usize,
    pub(crate) flush_after: Duration,
    pub(crate) queue: usize,
    pub(crate) queue_timeout: Option<Duration>,
    pub(crate) retries: u32,
    pub(crate) first_backoff: Duration,
    pub(crate) max_backoff: Duration,
    pub(crate) drop_timeout: Duration,
}

impl Default for Settings {
    /// The retries span up to half a minute, which outlasts a database's failover.
    fn default() -> Self {
        Self {
            flush_size: 500,
            flush_after: Duration::from_secs(1),
            queue: 10_000,
            queue_timeout: None,
            retries: 10,
            first_backoff: Duration::from_millis(100),
            max_backoff: Duration::from_secs(5),
            drop_timeout: Duration::from_secs(5),
        }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let faults = [
            (self.flush_size == 0, "flush_size", "must be at least one"),
            (self.queue == 0, "write_queue", "must be at least one"),
            (self.flush_after.is_zero(), "flush_after", "must be longer than zero"),
            (self.drop_timeout.is_zero(), "drop_timeout", "must be longer than zero"),
            (self.first_backoff.is_zero(), "write_backoff", "must be longer than zero"),
            (
                self.first_backoff > self.max_backoff,
                "write_backoff",
                "must not start above its maximum",
            ),
        ];
        let fault = faults.into_iter().find(|&(at_fault, ..)| at_fault);
        fault.map_or(Ok(()), |(_, setting, problem)| Err(ConfigError::new(setting, problem)))
    }

    /// This many pending keys are flushed without waiting.
    pub(super) fn batch(&self) -> usize {
        self.flush_size.min(self.queue)
    }
}

pub(crate) type OnLost<K, V, E> = Box<dyn Fn(K, Option<V>, WriteError<E>) + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Open,
    Closed,
    /// The last handle has gone, and the queue has until this time by the system's clock.
    Dropped(Duration),
}

pub(super) struct State<K, V, E> {
    pub(super) pending: Pending<K, V>,
    pub(super) phase: Phase,
    /// Whether there is a flusher. There is while anything is pending.
    pub(super) flushing: bool,
    /// Somebody is waiting for the writes up to this one.
    pub(super) wanted: Serial,
    /// A write that has left the queue, and has yet to leave the cache or reach the user's handler.
    leaving: Option<Serial>,
    /// How often that has begun.
    departures: u64,
    lost: Setbacks<E>,
    /// Batches that the fleet was not told of.
    pub(super) unannounced: Setbacks<E>,
}

/// Failures in the background, for flushes to report.
pub(super) struct Setbacks<E> {
    count: u64,
    reported: u64,
    last: Option<WriteError<E>>,
}

impl<E> Setbacks<E> {
    const NONE: Self = Self { count: 0, reported: 0, last: None };

    /// Returns the error that this one takes the place of.
    pub(super) fn add(&mut self, count: usize, error: WriteError<E>) -> Option<WriteError<E>> {
        self.count += count as u64;
        self.last.replace(error)
    }

    /// Those that had not been `reported` when a flush began, so that flushes that overlap all tell.
    fn report(&mut self, reported: u64) -> Option<(u64, WriteError<E>)> {
        self.reported = self.count;
        Some((self.count - reported, self.last.clone().filter(|_| self.count > reported)?))
    }
}

impl<K, V, E> Default for State<K, V, E> {
    fn default() -> Self {
        Self {
            pending: Pending::default(),
            phase: Phase::Open,
            flushing: false,
            wanted: Serial::default(),
            leaving: None,
            departures: 0,
            lost: Setbacks::NONE,
            unannounced: Setbacks::NONE,
        }
    }
}

impl<K, V, E> State<K, V, E> {
    fn is_settled(&self, until: Serial) -> bool {
        let oldest = self.leaving.or(self.pending.oldest().map(|(serial, _)| serial));
        oldest.is_none_or(|oldest| oldest > until)
    }
}

pub(crate) struct Queue<K, V, E> {
    pub(super) target: Target<K, V, E>,
    pub(super) settings: Settings,
    pub(super) state: Watched<State<K, V, E>>,
    /// The flusher runs under it, so a store that waits for the queue is refused.
    pub(super) id: LoadId,
    pub(super) timer: Timer,
    /// For after the drop, when nobody may be left to move a manual clock.
    pub(super) system_timer: Timer,
    on_lost: OnLost<K, V, E>,
    spawner: Arc<dyn Spawner>,
}

/// What a writer learns as its change joins the queue.
struct Queued<K, V> {
    merged: Option<Change<K, V>>,
    pending: usize,
    departures: u64,
    starts_flusher: bool,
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
        let (until, reported) = self.state.change(|state| {
            state.wanted = state.pending.newest();
            (state.wanted, (state.lost.reported, state.unannounced.reported))
        });
        let settled = self.state.until(|state| {
            let report = state.is_settled(until);
            report.then(|| (state.lost.report(reported.0), state.unannounced.report(reported.1)))
        });
        match self.wait(settled).await? {
            (Some((writes, last)), _) => Err(WriteError::Lost { writes, last: Box::new(last) }),
            (None, Some((_, unannounced))) => Err(unannounced),
            (None, None) => Ok(()),
        }
    }

    pub(crate) async fn close(&self) -> Written<E> {
        self.state.with(|state| state.phase = Phase::Closed);
        self.flush().await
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
        let has_room = |state: &State<K, V, E>| {
            state.pending.len() < self.settings.queue
                || state.pending.get(hash, &change.0).is_some()
        };
        let mut full_since = None;
        let (turn, queued) = loop {
            let turn = self.target.turn(hash).await?;
            let now = self.timer.now();
            let queued = self.state.with(|state| match state.phase {
                Phase::Open => Ok(has_room(state).then(|| Queued {
                    merged: state.pending.put(hash, &change, now),
                    pending: state.pending.len(),
                    departures: state.departures,
                    starts_flusher: !replace(&mut state.flushing, true),
                })),
                _ => Err(WriteError::Closed),
            })?;
            if let Some(queued) = queued {
                break (turn, queued);
            }
            // Not while it waits, or the key's other writers could not time out.
            drop(turn);
            let waited = now.saturating_sub(*full_since.get_or_insert(now));
            let patience = self.settings.queue_timeout.map(|limit| limit.saturating_sub(waited));
            let room = |state: &mut State<K, V, E>| {
                (state.phase != Phase::Open || has_room(state)).then_some(())
            };
            let room = self.wait(self.state.until(room));
            self.timer.within(patience, room).await.unwrap_or(Err(WriteError::Full))?;
        };

        let _running = Running::with(&[turn.id()]);
        if queued.starts_flusher {
            let start = || self.spawner.spawn(Box::pin(self.flusher()));
            self.target.local.monitor.contain("spawner", start);
        } else if queued.pending == self.settings.batch() && queued.merged.is_none() {
            self.state.change(|_| ());
        }
        self.target.local.set(&change.0, copy);
        // If this change has departed already, its invalidation may have come before the line above.
        if self.state.with(|state| state.departures) != queued.departures {
            self.target.local.invalidate(&change.0);
        }
        Ok(())
    }

    /// Takes changes out of the queue, and then out of the cache. With an `error` they are given up,
    /// and handed to the user. A flush waits for all of that.
    pub(super) fn depart(
        &self,
        error: Option<&WriteError<E>>,
        take: impl FnOnce(&mut Pending<K, V>) -> Vec<Change<K, V>>,
    ) {
        let departed = self.state.change(|state| {
            // There is none if the dropping thread has handed them all over.
            let (oldest, _) = state.pending.oldest()?;
            let changes = take(&mut state.pending);
            state.leaving = Some(oldest);
            state.departures += 1;
            let former = error.and_then(|error| state.lost.add(changes.len(), error.clone()));
            Some((changes, former))
        });
        let Some((changes, former)) = departed else { return };
        let (local, _running) = (&self.target.local, Running::with(&[self.id]));
        changes.iter().for_each(|change| local.invalidate(&change.0));
        if let Some(error) = error {
            local.monitor.count_many(Event::WriteLost, changes.len());
            for change in &changes {
                let hand_over =
                    || (self.on_lost)(change.0.clone(), change.1.clone(), error.clone());
                local.monitor.contain("on_lost", hand_over);
            }
        }
        self.state.change(|state| state.leaving = None);
        local.monitor.contain("drop", || drop((changes, former)));
    }

    /// Gives up all that is pending. The store may have some of it.
    pub(super) fn abandon(&self) {
        let mut changes = Vec::new();
        self.depart(Some(&WriteError::Abandoned), |pending| {
            changes = pending.take_all();
            changes.clone()
        });
        changes.iter().for_each(|change| self.target.local.may_exist(&change.0));
        if let Some(tier) = self.target.tier.as_ref().filter(|_| !changes.is_empty()) {
            drop(tier.announce(&changes.iter().map(|change| &change.0).collect::<Vec<_>>()));
        }
    }

    /// Starts the last flush. With `wait`, returns when it has ended or its time is up.
    fn on_drop(&self, wait: bool) {
        let limit = self.settings.drop_timeout;
        let deadline = self.system_timer.now().saturating_add(limit);
        let until = self.state.change(|state| {
            state.phase = Phase::Dropped(deadline);
            state.pending.newest()
        });
        if wait {
            // Refused at once on the flusher's own thread, which then finishes by itself.
            let settled =
                self.wait(self.state.until(|state| state.is_settled(until).then_some(())));
            if block_on(self.system_timer.within(Some(limit), settled)).is_none() {
                self.abandon();
            }
        }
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
    /// Without a `spawner`, the flusher gets a thread.
    pub(crate) fn new(
        target: Target<K, V, E>,
        settings: Settings,
        on_lost: OnLost<K, V, E>,
        time: TimeSource,
        spawner: Option<Arc<dyn Spawner>>,
    ) -> Self {
        // An executor's thread must not wait for one of its own tasks.
        let on_drop: fn(&Queue<K, V, E>) = match spawner {
            Some(_) => |queue| queue.on_drop(false),
            None => |queue| queue.on_drop(true),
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
            state: Watched::default(),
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
