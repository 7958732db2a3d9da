//! What a loading cache does for a key, in order, for threads and tasks alike:
//!
//! 1. a live value, with a refresh behind it if one is due;
//! 2. an answer that needs no origin: a value that is stale while it is revalidated, the filter's
//!    denial, or a remembered absence or failure;
//! 3. a load, its own or another caller's, for at most the wait time-out;
//! 4. after an error, a stale value.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use cache_core::{Recalled, Reload};

use super::loader::Batching;
use super::origin::Origin;
use super::runner::Runner;
use crate::load::shield::Shield;
use crate::load::{self, Bulk, Keep, Loaded, Ticket};
use crate::monitor::{Event, Lookup};
use crate::runtime::{HandOff, inside};
use crate::store::Writer;
use crate::{Cache, ExistenceFilter, LoadError};

/// Whether a value is within its lifetime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freshness {
    /// It has not expired, though it may be due for a refresh.
    Fresh,
    /// It has expired, and is served under `stale_while_revalidate` or `stale_if_error`.
    Stale,
}

pub(crate) type Served<V, E> = Result<Option<(V, Freshness)>, LoadError<E>>;

fn fresh<V, E>(loaded: Loaded<V, E>) -> Served<V, E> {
    loaded.map(|value| value.map(|value| (value, Freshness::Fresh)))
}

pub(crate) fn unmarked<V, E>(served: Served<V, E>) -> Loaded<V, E> {
    served.map(|value| value.map(|(value, _)| value))
}

pub(crate) struct Driver<K, V, E> {
    pub(crate) source: Arc<Origin<K, V, E>>,
    pub(crate) runner: Runner,
    pub(crate) batching: Batching,
    pub(crate) shield: Shield<K>,
    pub(crate) writer: Option<Writer<K, V, E>>,
}

/// A key as the loading calls borrow it.
pub(crate) trait Borrowed<K>: Hash + Eq + ToOwned<Owned: Into<K>> {}

impl<K, Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized> Borrowed<K> for Q {}

impl<K, V, E> Driver<K, V, E>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    #[inline(always)]
    pub(crate) fn hit<Q: Borrowed<K> + ?Sized>(
        &self,
        cache: &Cache<K, V, impl BuildHasher>,
        key: &Q,
    ) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let hit = cache.core.lookup(key)?;
        cache.core.platform().locals.count(Lookup::Hit);
        if hit.due {
            self.reload(cache, key, Reload::IfDue);
        }
        Some(hit.value)
    }

    /// A hit that leaves the entry as it is.
    pub(crate) fn peek<Q: Borrowed<K> + ?Sized>(
        cache: &Cache<K, V, impl BuildHasher>,
        key: &Q,
    ) -> Option<V>
    where
        K: Borrow<Q>,
    {
        cache.peek(key).inspect(|_| cache.core.platform().locals.count(Lookup::Hit))
    }

    /// Steps 2 to 4.
    pub(crate) async fn miss<Q: Borrowed<K> + ?Sized>(
        &self,
        cache: &Cache<K, V, impl BuildHasher>,
        key: &Q,
        keep: Keep,
    ) -> Served<V, E>
    where
        K: Borrow<Q>,
    {
        if keep == Keep::Store
            && let Some(value) = self.revalidate(cache, key)
        {
            return Ok(Some((value, Freshness::Stale)));
        }
        let loaded = self.fetch(cache, key, keep).await;
        self.or_stale(cache, key, loaded)
    }

    /// Steps 1 to 4 for many keys. The first error in their order stands for all.
    pub(crate) async fn many<'q, Q: Borrowed<K> + ?Sized + 'q>(
        &self,
        cache: &Cache<K, V, impl BuildHasher>,
        keys: impl IntoIterator<Item = &'q Q>,
    ) -> Result<Vec<Option<V>>, LoadError<E>>
    where
        K: Borrow<Q> + Clone,
    {
        let mut bulk = Bulk::new(cache, keys);
        bulk.answer_at_once(|key| {
            let value = self.hit(cache, key).or_else(|| self.revalidate(cache, key));
            value.map(Some).map(Ok).or_else(|| self.begin_miss(cache, key))
        });
        // Keys that are left without an answer have timed out.
        self.in_time(self.rounds(cache, &mut bulk)).await;
        bulk.revise(|key, loaded| unmarked(self.or_stale(cache, key, loaded)));
        bulk.into_answers().collect()
    }

    /// One batch of a warm-up, which is one load at a time, and has no use for stale values.
    pub(crate) async fn warm(
        &self,
        cache: &Cache<K, V, impl BuildHasher>,
        keys: &[K],
    ) -> Vec<Loaded<V, E>>
    where
        K: Clone,
    {
        let at_once = if self.batching == Batching::Together { keys.len() } else { 1 };
        let mut answers = Vec::new();
        for keys in keys.chunks(at_once) {
            let mut bulk = Bulk::new(cache, keys);
            bulk.answer_at_once(|key| {
                Self::peek(cache, key).map(Some).map(Ok).or_else(|| self.begin_miss(cache, key))
            });
            self.rounds(cache, &mut bulk).await;
            answers.extend(bulk.into_answers());
        }
        answers
    }

    #[cold]
    pub(crate) fn reload<Q: Borrowed<K> + ?Sized>(
        &self,
        cache: &Cache<K, V, impl BuildHasher>,
        key: &Q,
        when: Reload,
    ) -> bool {
        let Some(room) = self.runner.room_for_refresh() else { return false };
        let Some(ticket) = cache.core.claim_refresh(key.to_owned().into(), when) else {
            return false;
        };
        // A shared value is of use only if it came after the one here, or after a demand for a reload.
        let age = self.source.tier.as_ref().and_then(|_| match when {
            Reload::IfDue => cache.entry_info(ticket.key())?.age,
            _ => Some(Duration::ZERO),
        });
        let source = Arc::clone(&self.source);
        room.spawn(&self.source.monitor, async move {
            inside(&[ticket.id()], source.reload(ticket, age)).await
        })
    }

    /// A value that may be served while it is reloaded. It counts as a hit.
    fn revalidate<Q: Borrowed<K> + ?Sized>(
        &self,
        cache: &Cache<K, V, impl BuildHasher>,
        key: &Q,
    ) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let window = self.shield.stale_while_revalidate?;
        let stale = cache.core.get_stale(key).filter(|stale| stale.since_expiry < window)?;
        cache.core.platform().locals.count(Lookup::Hit);
        self.source.monitor.count(Event::StaleServed);
        if stale.due {
            self.reload(cache, key, Reload::IfDue);
        }
        Some(stale.value)
    }

    /// Counts a miss, and answers it if the origin need not be asked.
    fn begin_miss<Q: Borrowed<K> + ?Sized>(
        &self,
        cache: &Cache<K, V, impl BuildHasher>,
        key: &Q,
    ) -> Option<Loaded<V, E>>
    where
        K: Borrow<Q>,
    {
        cache.core.platform().locals.count(Lookup::Miss);
        // A rebuilt filter lacks the keys that have not reached the store. They join it before they
        // leave the queue, so the queue is asked first.
        let denies = |filter: &Arc<ExistenceFilter<K>>| {
            self.source.pending(key).is_none() && !filter.may_contain(key)
        };
        if self.shield.filter.as_ref().is_some_and(denies) {
            self.source.monitor.count(Event::Filtered);
            return Some(Ok(None));
        }
        self.recall(cache, key)
    }

    fn recall<Q: Borrowed<K> + ?Sized>(
        &self,
        cache: &Cache<K, V, impl BuildHasher>,
        key: &Q,
    ) -> Option<Loaded<V, E>>
    where
        K: Borrow<Q>,
    {
        let (event, loaded) = match cache.core.recall(key)? {
            Recalled::Absent => (Event::AbsenceServed, Ok(None)),
            Recalled::Failed(failure) => (Event::BackedOff, Err(load::error_of(failure)?)),
            _ => return None,
        };
        self.source.monitor.count(event);
        Some(loaded)
    }

    fn or_stale<Q: Borrowed<K> + ?Sized>(
        &self,
        cache: &Cache<K, V, impl BuildHasher>,
        key: &Q,
        loaded: Loaded<V, E>,
    ) -> Served<V, E>
    where
        K: Borrow<Q>,
    {
        let Err(error) = loaded else { return fresh(loaded) };
        // A value may have come since, which also hides the stale one.
        let may_settle =
            self.shield.stale_if_error.is_some() || matches!(error, LoadError::TimedOut);
        if may_settle && let Some(value) = cache.peek(key) {
            return fresh(Ok(Some(value)));
        }
        // Looked up only now, so that one that was invalidated during the load is gone.
        let stale = self.shield.stale_if_error.and_then(|window| {
            cache.core.get_stale(key).filter(|stale| stale.since_expiry < window)
        });
        let stale = stale.ok_or(error)?;
        self.source.monitor.count(Event::StaleServed);
        Ok(Some((stale.value, Freshness::Stale)))
    }

    async fn fetch<Q: Borrowed<K> + ?Sized>(
        &self,
        cache: &Cache<K, V, impl BuildHasher>,
        key: &Q,
        keep: Keep,
    ) -> Loaded<V, E>
    where
        K: Borrow<Q>,
    {
        if let Some(loaded) = self.begin_miss(cache, key) {
            return loaded;
        }
        let _waiting = self.source.monitor.begin_wait();
        let load = async {
            let mut detach = self.runner.detaches();
            loop {
                let ticket = match cache.follow(key, cache.core.claim(key), |_| true).await {
                    Ok(loaded) => return loaded,
                    Err(ticket) => ticket,
                };
                if let Some(loaded) = self.recall(cache, key) {
                    return loaded;
                }
                if !detach {
                    return inside(&[ticket.id()], self.source.load(ticket, keep)).await;
                }
                let (ticket, flight) = cache.core.hand_off(ticket);
                let hand_off = HandOff::new();
                self.spawn_load(&hand_off, ticket, keep);
                if let Some(loaded) = load::loaded(flight.await) {
                    return loaded;
                }
                // The executor dropped the task, as it does while shutting down, so load here.
                detach = false;
            }
        };
        self.in_time(load).await.unwrap_or(Err(LoadError::TimedOut))
    }

    async fn rounds<Q: Borrowed<K> + ?Sized, S: BuildHasher>(
        &self,
        cache: &Cache<K, V, S>,
        bulk: &mut Bulk<'_, '_, K, V, E, S, Q>,
    ) where
        K: Borrow<Q> + Clone,
    {
        let mut detach = self.runner.detaches();
        // Keys that would each have had a task must not share a failure for want of one.
        let apart = detach && self.batching == Batching::KeyByKey;
        let most = |detach: bool| if apart && !detach { 1 } else { usize::MAX };
        while let Some(tickets) = bulk.claim_some(most(detach), |key| self.recall(cache, key)) {
            let hand_off = HandOff::new();
            if detach && !tickets.is_empty() {
                let (tickets, flights): (Vec<_>, _) =
                    tickets.into_iter().map(|ticket| cache.core.hand_off(ticket)).unzip();
                self.spawn_batch(&hand_off, tickets);
                bulk.follow(flights);
            } else if !tickets.is_empty() {
                let loads = Vec::from_iter(tickets.iter().map(Ticket::id));
                let answers = inside(&loads, self.source.load_many(tickets)).await;
                bulk.answer_each(answers);
            }
            bulk.wait().await;
            // The executor dropped a task, as it does while shutting down, so load here.
            detach &= !bulk.lost_a_hand_off();
        }
    }

    async fn in_time<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        let output = self.source.timer.within(self.shield.wait_timeout, wait).await;
        if output.is_none() {
            self.source.monitor.count(Event::Timeout);
        }
        output
    }

    fn spawn_load(&self, hand_off: &HandOff, ticket: Ticket<'static, K, V>, keep: Keep) {
        let (source, caller) = (Arc::clone(&self.source), hand_off.caller());
        self.runner.spawn_load(&self.source.monitor, async move {
            _ = caller.inside(&[ticket.id()], source.load(ticket, keep)).await
        });
    }

    fn spawn_batch(&self, hand_off: &HandOff, tickets: Vec<Ticket<'static, K, V>>)
    where
        K: Clone,
    {
        if self.batching == Batching::KeyByKey {
            return tickets
                .into_iter()
                .for_each(|ticket| self.spawn_load(hand_off, ticket, Keep::Store));
        }
        let (source, caller) = (Arc::clone(&self.source), hand_off.caller());
        self.runner.spawn_load(&self.source.monitor, async move {
            let loads = Vec::from_iter(tickets.iter().map(Ticket::id));
            _ = caller.inside(&loads, source.load_many(tickets)).await
        });
    }
}
