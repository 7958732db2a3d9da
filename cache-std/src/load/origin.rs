//! Takes tickets to the origin: through the load limit, and under the load deadline.
//!
//! A write that has not reached the store yet answers in the origin's place. Next comes the
//! shared tier, if there is one, which calls back here for what it lacks.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use super::erased::BoxedLoader;
use super::tier::{Errand, Tier};
use crate::LoadError;
use crate::load::limit::{Limiter, Permit, Refusal};
use crate::load::{Batch, Call, Fault, Keep, Lead, Loaded, Ticket, Whose, answer, each, refuse};
use crate::monitor::{Event, Monitor, Purpose};
use crate::runtime::Running;
use crate::runtime::timer::Timer;
use crate::store::behind::Queue;

/// All that a load in the background needs, which is not the cache.
pub(crate) struct Origin<K, V, E> {
    pub(crate) origin: Box<dyn BoxedLoader<K, V, E>>,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) limiter: Option<Arc<Limiter>>,
    pub(crate) timer: Timer,
    pub(crate) load_timeout: Option<Duration>,
    pub(crate) queue: Option<Arc<Queue<K, V, E>>>,
    pub(crate) tier: Option<Arc<dyn Tier<K, V, E>>>,
}

/// Each load must be awaited [inside](crate::runtime::inside) its tickets.
impl<K, V, E> Origin<K, V, E>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// What write-behind has yet to store for `key`.
    pub(crate) fn pending<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Option<V>>
    where
        K: Borrow<Q>,
    {
        self.queue.as_ref()?.get(key)
    }

    /// A load whose cache was dropped while it queued is skipped, and nobody sees its error.
    pub(crate) async fn load(&self, mut ticket: Ticket<'_, K, V>, keep: Keep) -> Loaded<V, E> {
        if let Some(value) = self.pending(ticket.key()) {
            let _held = Running::with(&[ticket.id()]);
            return Ok(answer(ticket, value, keep));
        }
        if let Some(tier) = &self.tier {
            let mut answers = tier.load(self, vec![ticket], Errand::Miss { keep }).await;
            return answers.pop().expect("each ticket has an answer");
        }
        let permit = match self.admit(Purpose::Miss).await {
            Ok(permit) => permit,
            Err(why) => return Err(refuse(ticket, why)),
        };
        if permit.is_some() {
            if ticket.is_orphaned() {
                return Err(LoadError::Overloaded);
            }
            ticket.restart_timing();
        }
        self.call(
            Lead { whose: Whose::Cache, monitor: &self.monitor, purpose: Purpose::Miss, ticket },
            None,
            permit,
            keep,
        )
        .await
    }

    /// The ticket stays queued until it has a permit, so a caller that needs the key can overtake it.
    /// A tier's value will do only if it is younger than `age`.
    pub(crate) async fn reload(&self, ticket: Ticket<'_, K, V>, age: Option<Duration>) {
        if let Ok(permit) = self.admit(Purpose::Refresh).await
            && let Some(ticket) = ticket.start()
        {
            if let Some(value) = self.pending(ticket.key()) {
                let _held = Running::with(&[ticket.id()]);
                answer(ticket, value, Keep::Store);
                return;
            }
            if let Some(tier) = &self.tier {
                tier.load(self, vec![ticket], Errand::Refresh { age, permit }).await;
                return;
            }
            // Read under the ticket, so that a reload never builds on a value that was overwritten.
            let old = ticket.current();
            let lead = Lead {
                whose: Whose::Cache,
                monitor: &self.monitor,
                purpose: Purpose::Refresh,
                ticket,
            };
            // The ticket tells all who need to know.
            _ = self.call(lead, old, permit, Keep::Store).await;
        }
    }

    pub(crate) async fn load_many(&self, tickets: Vec<Ticket<'_, K, V>>) -> Vec<Loaded<V, E>>
    where
        K: Clone,
    {
        let (mut answers, mut rest) = (Vec::new(), Vec::new());
        {
            let _held = Running::with(&tickets.iter().map(Ticket::id).collect::<Vec<_>>());
            for ticket in tickets {
                match self.pending(ticket.key()) {
                    Some(value) => answers.push(Some(Ok(answer(ticket, value, Keep::Store)))),
                    None => {
                        answers.push(None);
                        rest.push(ticket);
                    }
                }
            }
        }
        let mut loaded = match (rest.len(), &self.tier) {
            (0, _) => Vec::new(),
            (_, Some(tier)) => tier.load(self, rest, Errand::Batch).await,
            (count, None) => each(self.call_many(rest).await, count),
        }
        .into_iter();
        answers.into_iter().filter_map(|answer| answer.or_else(|| loaded.next())).collect()
    }

    async fn call_many(
        &self,
        tickets: Vec<Ticket<'_, K, V>>,
    ) -> Result<Vec<Option<V>>, LoadError<E>>
    where
        K: Clone,
    {
        let mut batch = Batch { whose: Whose::Cache, monitor: &self.monitor, tickets };
        let permit = match self.admit(Purpose::Miss).await {
            Ok(permit) => permit,
            Err(why) => {
                let errors = batch.tickets.into_iter().map(|ticket| refuse(ticket, why));
                return Err(errors.fold(LoadError::Overloaded, |_, error| error));
            }
        };
        if batch.tickets.iter().any(Ticket::is_orphaned) {
            return Err(LoadError::Overloaded);
        }
        batch.tickets.iter_mut().for_each(Ticket::restart_timing);
        let result = self.ask_many(&Vec::from_iter(&batch.tickets), permit).await;
        batch.conclude(result).unwrap_or(Err(LoadError::Panicked))
    }

    pub(crate) async fn admit(&self, purpose: Purpose) -> Result<Option<Permit>, Refusal> {
        let Some(limiter) = &self.limiter else { return Ok(None) };
        let permit = limiter.acquire(&self.timer, purpose).await;
        permit.map(Some).inspect_err(|_| self.monitor.count(Event::Overload))
    }

    async fn call(
        &self,
        lead: Lead<'_, K, V>,
        old: Option<V>,
        permit: Option<Permit>,
        keep: Keep,
    ) -> Loaded<V, E> {
        let result = self.ask(&lead.ticket, lead.purpose, old, permit).await;
        lead.conclude(result, keep).unwrap_or(Err(LoadError::Panicked))
    }

    /// One call of the loader, which leaves the ticket to be ended.
    pub(crate) async fn ask(
        &self,
        ticket: &Ticket<'_, K, V>,
        purpose: Purpose,
        old: Option<V>,
        permit: Option<Permit>,
    ) -> Result<Option<V>, Fault<E>> {
        let load = async { self.in_time(self.origin.load(ticket.key(), old, permit)).await };
        Call::new(&self.monitor, purpose, &[ticket.id()]).run_async(load).await
    }

    /// [`ask`](Self::ask) for a batch.
    pub(crate) async fn ask_many(
        &self,
        tickets: &[&Ticket<'_, K, V>],
        permit: Option<Permit>,
    ) -> Result<HashMap<K, V>, Fault<E>>
    where
        K: Clone,
    {
        let loads: Vec<_> = tickets.iter().map(|ticket| ticket.id()).collect();
        let load = async {
            let keys = tickets.iter().map(|ticket| ticket.key().clone()).collect();
            self.in_time(self.origin.load_many(keys, permit)).await.map(HashMap::from_iter)
        };
        Call::new(&self.monitor, Purpose::Miss, &loads).run_async(load).await
    }

    async fn in_time<T>(
        &self,
        load: impl Future<Output = Result<T, LoadError<E>>>,
    ) -> Result<T, LoadError<E>> {
        self.timer.within(self.load_timeout, load).await.unwrap_or_else(|| {
            self.monitor.count(Event::Timeout);
            Err(LoadError::TimedOut)
        })
    }
}
