//! A load of many keys with a closure given at the call: first those that are missing, and then
//! those that are due.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::pin::pin;
use std::time::Duration;

use super::access::{Loads, Reports, without_freshness};
use super::bulk::{Bulk, Goal, Grouping, PROBES, reload_batches};
use super::call::{self, AfterBatch, Keep, Load, tickets};
use super::limit::{Permit, WhenFull};
use super::rounds::Rounds;
use super::split::Split;
use super::tier::TierRequest;
use super::{Answer, Borrowed, Loaded, Ticket};
use crate::error::LoadError;
use crate::monitor::Purpose;
use crate::runtime::inside;

impl<K, V, S> Loads<'_, K, V, S> {
    /// The permit, if there is a limit, for a reload in its caller. `None` unless one is free now.
    pub(super) fn admit_reload(self) -> Option<Option<Permit>> {
        let limit = self.shield.and_then(|shield| Some((shield.limiter.as_ref()?, &shield.timer)));
        limit.map_or(Some(None), |(limiter, timer)| limiter.acquire_now(timer).map(Some))
    }

    pub(super) fn max_batch_size(self) -> usize {
        self.shield.and_then(|shield| shield.settings.max_batch_size).unwrap_or(usize::MAX)
    }
}

impl<'c, K, V, S> Loads<'c, K, V, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    /// An answer for each of `keys`, from `loader` for those that are missing or due. With
    /// [`Goal::AllKeys`], an error may stand alone for them all.
    pub(crate) async fn many<'q, Q, E, I, F>(
        self,
        goal: Goal,
        keys: impl IntoIterator<Item = &'q Q>,
        mut loader: impl FnMut(Vec<K>) -> F,
    ) -> Vec<Loaded<V, E>>
    where
        K: Borrow<Q>,
        Q: Borrowed<K> + ?Sized + 'q,
        E: Send + Sync + 'static,
        I: IntoIterator<Item = (K, V)>,
        F: Future<Output = Result<I, E>>,
    {
        let mut due = Vec::new();
        let mut bulk = Bulk::new(self, goal, keys, |place, key| {
            let access = self.access(key);
            let value = match access.lookup().map_err(|wanted| access.old(wanted)) {
                Ok(value) => value,
                Err(None) => return access.begin_miss(Reports::Anything),
                Err(Some((old, is_due))) => {
                    due.extend(is_due.then_some((place, key)));
                    access.serve(old)
                }
            };
            Some(Answer::Own(Ok(Some(value))))
        });
        let falls_back = self.shield.is_some_and(|it| it.settings.stale_if_error.is_some());
        loop {
            // The closure's own time is no wait, so each round has the whole time-out.
            let deadline = self.wait_deadline();
            let next = self.before::<_, E>(deadline, pin!(bulk.next(|| Grouping::Together))).await;
            let Ok(Some(mut loads)) = next else { break };
            let admitted = inside(&call::ids(&loads), async {
                self.answer_pending(&mut loads);
                let Some(tier) = self.tier() else {
                    let called = self.admit_and_call(&mut loads, deadline, &mut loader).await;
                    call::conclude(&mut loads, Keep::Insert);
                    return called;
                };
                let (mut rounds, mut deadline) =
                    (Rounds::new(tier, TierRequest::MISS, loads.len()), deadline);
                let mut called = Ok(());
                loop {
                    let round = Box::pin(rounds.next(&mut loads, Keep::Insert));
                    let Some(mut missing) = self.before::<_, E>(deadline, round).await.ok()? else {
                        return Some(called);
                    };
                    if !missing.loads.is_empty() {
                        let own = self.admit_and_call(&mut missing.loads, deadline, &mut loader);
                        called = called.and(Box::pin(own).await?);
                        Box::pin(rounds.finish(missing, &mut loads, Keep::Insert)).await;
                        deadline = self.wait_deadline();
                    }
                }
            })
            .await;
            bulk.finish(loads);
            match admitted {
                None => break,
                Some(Err(error)) if goal == Goal::AllKeys && !falls_back && !bulk.is_probing() => {
                    return vec![Err(error)];
                }
                Some(_) => {}
            }
        }
        if !due.is_empty() {
            Box::pin(self.reload_many(&mut bulk, due, &mut loader)).await;
        }
        bulk.into_answers(|key, loaded| without_freshness(self.access(key).or_stale(loaded)))
    }

    /// [Calls](Self::call) `loader` once there is a permit. `None` if `deadline` comes first.
    async fn admit_and_call<E, I, F>(
        self,
        loads: &mut [Load<'_, K, V, E>],
        deadline: Duration,
        loader: impl FnOnce(Vec<K>) -> F,
    ) -> Option<Result<(), LoadError<E>>>
    where
        E: Send + Sync + 'static,
        I: IntoIterator<Item = (K, V)>,
        F: Future<Output = Result<I, E>>,
    {
        let mut permit = None;
        if let Some(shield) = self.shield.filter(|_| tickets(loads).next().is_some()) {
            let admitted = shield.admit(Purpose::Miss, WhenFull::Refuse);
            match shield.before::<_, E>(deadline, admitted).await.ok()? {
                Ok(granted) => permit = granted,
                Err(error) => {
                    call::fail(Some(shield), loads, &error, Ticket::reject);
                    return Some(Err(error));
                }
            }
        }
        if permit.is_some() || self.tier().is_some() {
            loads.iter_mut().flat_map(|load| &mut load.ticket).for_each(Ticket::restart_timing);
        }
        Some(self.call(loads, Purpose::Miss, permit, loader).await)
    }

    /// Reloads the keys that are still `due`, and puts what is found in place of their old values.
    async fn reload_many<'q, Q, E, I, F>(
        self,
        bulk: &mut Bulk<'c, 'q, K, V, E, S, Q>,
        due: Vec<(usize, &'q Q)>,
        mut loader: impl FnMut(Vec<K>) -> F,
    ) where
        K: Borrow<Q>,
        Q: Borrowed<K> + ?Sized,
        E: Send + Sync + 'static,
        I: IntoIterator<Item = (K, V)>,
        F: Future<Output = Result<I, E>>,
    {
        let claim = |(place, key)| Some(((place, key), self.access(key).claim_reload()?));
        let claimed = due.into_iter().filter_map(claim).collect();
        let mut failures = 0;
        for batch in reload_batches(claimed, self.max_batch_size()) {
            let ids = Vec::from_iter(batch.iter().map(|(_, ticket)| ticket.id()));
            let reloaded = inside(&ids, async {
                let mut permit = Some(self.admit_reload()?);
                let start = |(key, ticket): (_, Ticket<'static, K, V>)| {
                    Some((key, Load::new(ticket.start()?)))
                };
                let (keys, mut loads): (Vec<_>, Vec<_>) =
                    batch.into_iter().filter_map(start).unzip();
                self.answer_pending(&mut loads);
                let mut split = Split::of(&mut loads);
                while let Some(part) = split.next(&mut loads)
                    && let Some(permit) = permit.take().or_else(|| self.admit_reload())
                {
                    self.reload(part, permit, &mut loader).await;
                }
                let has_loaded = split.finish(self.shield, &mut loads);
                Some((keys, loads, has_loaded))
            });
            let Some((keys, loads, has_loaded)) = reloaded.await else { return };
            for ((place, key), load) in keys.into_iter().zip(loads) {
                let loaded = match load.answer {
                    Some(Answer::Own(loaded)) => loaded,
                    Some(Answer::BatchFailed(error)) => Err(error),
                    _ => continue,
                };
                bulk.replace(place, self.access(key).or_old(loaded));
            }
            // The origin seems to be down, so the rest stay due.
            failures = if has_loaded { 0 } else { failures + 1 };
            if failures == PROBES {
                return;
            }
        }
    }

    /// Reloads the open `loads`, from the tier or else by `loader`.
    async fn reload<E, I, F>(
        self,
        loads: &mut [Load<'_, K, V, E>],
        permit: Option<Permit>,
        loader: impl FnOnce(Vec<K>) -> F,
    ) where
        E: Send + Sync + 'static,
        I: IntoIterator<Item = (K, V)>,
        F: Future<Output = Result<I, E>>,
    {
        let Some(tier) = self.tier() else {
            _ = self.call(loads, Purpose::Refresh, permit, loader).await;
            return call::conclude(loads, Keep::Insert);
        };
        let younger_than =
            tickets(loads).filter_map(|it| self.core.entry_info(it.key())?.age).min();
        let request = TierRequest { younger_than, ..TierRequest::MISS };
        let mut rounds = Rounds::new(tier, request, loads.len());
        if let Some(mut missing) = Box::pin(rounds.next(loads, Keep::Insert)).await {
            // A key that another process is reloading has a value to go on with.
            loads.iter_mut().for_each(|load| load.ticket = None);
            _ = self.call(&mut missing.loads, Purpose::Refresh, permit, loader).await;
            Box::pin(rounds.finish(missing, loads, Keep::Insert)).await;
        }
    }

    fn answer_pending<E>(self, loads: &mut [Load<'_, K, V, E>]) {
        if let Some(pending) = self.pending_writes() {
            call::answer_pending(loads, &*pending, Keep::Insert);
        }
    }

    /// Calls `loader` for the open `loads`, if there are any. A failure ends their tickets, and what is
    /// found is left beside them. A panic goes on from here.
    async fn call<E, I, F>(
        self,
        loads: &mut [Load<'_, K, V, E>],
        purpose: Purpose,
        permit: Option<Permit>,
        loader: impl FnOnce(Vec<K>) -> F,
    ) -> Result<(), LoadError<E>>
    where
        E: Send + Sync + 'static,
        I: IntoIterator<Item = (K, V)>,
        F: Future<Output = Result<I, E>>,
    {
        let keys = Vec::from_iter(tickets(loads).map(|ticket| ticket.key().clone()));
        let count @ 1.. = keys.len() else { return Ok(()) };
        let pairs = async {
            let _permit = permit;
            loader(keys).await.map(Vec::from_iter).map_err(LoadError::failed)
        };
        let mut watch = self.monitor().begin_load(purpose, count);
        let pairs = call::run_async(&mut watch, self.shield, pin!(pairs)).await;
        drop(watch);
        let pairs = pairs.map_err(|failed| {
            // A panic ends the whole call, so no key is tried again.
            if matches!(failed.error, LoadError::Panicked) {
                loads.iter_mut().for_each(|load| load.after_batch = AfterBatch::Report);
            }
            call::fail(self.shield, loads, &failed.error, Ticket::fail);
            failed.resume()
        })?;
        call::distribute(loads, pairs, |key, value| self.core.report_not_stored(key, value));
        Ok(())
    }
}
