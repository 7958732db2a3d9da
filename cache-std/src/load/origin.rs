//! The one way from tickets to a cache's loader, for a miss, a batch or a reload:
//!
//! 1. a write that has not reached the store yet answers in the origin's place;
//! 2. so does the shared tier, if there is one, in [rounds](super::rounds) that take the later steps;
//! 3. a permit from the load limit;
//! 4. the call, under the load time-out;
//! 5. the tickets end with what it found.

use std::hash::Hash;
use std::pin::pin;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use super::call::{self, Keep, Load, LoaderFailure, tickets};
use super::erased::{AnyLoader, Pairs, ReportNotStored, SharedLoader};
use super::limit::{Permit, WhenFull};
use super::listener::wait_for_notice;
use super::rounds::Rounds;
use super::shield::Shield;
use super::split::Split;
use super::tier::{Boxed, Leasing, Tier, TierRequest};
use super::{Answer, Loaded, PendingWrites, Ticket};
use crate::error::LoadError;
use crate::monitor::{Ending, LoadWatch, Monitor, Purpose};
use crate::runtime::{Running, inside};

/// A cache's loader behind its defences: all that a load in the background needs, which is not the
/// cache.
pub(crate) struct Origin<K, V, E> {
    pub(crate) loader: AnyLoader<K, V, E>,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) shield: Arc<Shield<K, V>>,
    pub(crate) pending: Option<Arc<dyn PendingWrites<K, V>>>,
    pub(crate) not_stored: ReportNotStored<K, V>,
    /// Set once the loader turns out to have no `load_many` of its own.
    pub(crate) declines_batches: AtomicBool,
    /// How many reloads the executor has dropped unstarted since it last started one.
    pub(crate) dropped_reloads: AtomicUsize,
}

/// What is asked of the origin.
pub(crate) enum Request<K, V, E> {
    One(Keep),
    /// Holds [`AnyLoader::load_many`], since only that needs keys to be `Clone`.
    Many(LoadMany<K, V, E>),
    Reload {
        /// A tier's value will do only if it is younger than this.
        age: Option<Duration>,
        permit: Option<Permit>,
        /// Set for a batch.
        many: Option<LoadMany<K, V, E>>,
    },
}

type LoadMany<K, V, E> =
    for<'a> fn(&'a AnyLoader<K, V, E>, Vec<&K>, Option<Permit>) -> Boxed<'a, Pairs<K, V, E>>;

impl<K, V, E> Request<K, V, E> {
    pub(crate) fn keep(&self) -> Keep {
        if let Self::One(keep) = self { *keep } else { Keep::Insert }
    }

    fn purpose(&self) -> Purpose {
        if let Self::Reload { .. } = self { Purpose::Refresh } else { Purpose::Miss }
    }

    fn load_many(&self) -> Option<LoadMany<K, V, E>> {
        match *self {
            Self::One(_) => None,
            Self::Many(load_many) => Some(load_many),
            Self::Reload { many, .. } => many,
        }
    }

    pub(crate) fn take_permit(&mut self) -> Option<Permit> {
        if let Self::Reload { permit, .. } = self { permit.take() } else { None }
    }
}

impl<K, V, E> Origin<K, V, E>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Takes all the steps for `loads`, and must be awaited [`inside`] them. They are left without
    /// an answer if the cache has been dropped, or the loader declines a batch.
    pub(super) async fn load(
        &self,
        loads: &mut [Load<'_, K, V, E>],
        mut request: Request<K, V, E>,
    ) {
        if let Some(pending) = &self.pending {
            call::answer_pending(loads, &**pending, request.keep());
            if tickets(loads).next().is_none() {
                return;
            }
        }
        if let Some(tier) = self.shield.tier() {
            return Box::pin(self.load_shared(tier, loads, request)).await;
        }
        self.call(loads, &mut request).await;
        call::conclude(loads, request.keep());
    }

    async fn load_shared(
        &self,
        tier: &dyn Tier<K, V>,
        loads: &mut [Load<'_, K, V, E>],
        mut request: Request<K, V, E>,
    ) {
        let asked = match request {
            Request::Reload { age, .. } => TierRequest { younger_than: age, ..TierRequest::MISS },
            Request::One(Keep::Bypass) => {
                TierRequest { leasing: Leasing::None, ..TierRequest::MISS }
            }
            _ => TierRequest::MISS,
        };
        let (mut rounds, keep) = (Rounds::new(tier, asked, loads.len()), request.keep());
        while let Some(mut missing) = rounds.next(loads, keep).await {
            if !missing.loads.is_empty() {
                self.call(&mut missing.loads, &mut request).await;
                rounds.finish(missing, loads, keep).await;
            }
            drop(request.take_permit());
        }
    }

    /// The loader, if it blocks and no step can wait: there is no tier, limit or time-out.
    #[inline]
    pub(super) fn direct_loader(&self) -> Option<&SharedLoader<K, V, E>> {
        let AnyLoader::Inline(loader) = &self.loader else { return None };
        (self.shield.limiter.is_none() && self.shield.tier().is_none()).then_some(loader)
    }

    /// What is left of [`load`](Self::load) for one key and the [direct](Self::direct_loader) `loader`.
    #[inline]
    pub(super) fn load_directly(
        &self,
        loader: &SharedLoader<K, V, E>,
        ticket: Ticket<'_, K, V>,
        keep: Keep,
    ) -> Loaded<V, E> {
        let (_running, key) = (Running::with(&[ticket.id()]), ticket.key());
        let found = match self.pending.as_ref().and_then(|pending| pending.change_of(key)) {
            Some(change) => Ok(change),
            None => call::run(&mut self.monitor.begin_load(Purpose::Miss, 1), || loader.load(key)),
        };
        match found {
            Ok(value) => Ok(call::end_with(ticket, value, keep)),
            Err(failed) => {
                call::fail_one(Some(&self.shield), ticket, &failed.error);
                Err(failed.error)
            }
        }
    }

    /// Takes a queued ticket through the steps. It stays queued until it has a permit, so a caller
    /// that needs the key can overtake it.
    pub(super) async fn reload(&self, ticket: Ticket<'_, K, V>, age: Option<Duration>) {
        inside(&[ticket.id()], async {
            if let Some(permit) = self.admit_reload(slice::from_ref(&ticket)).await
                && let Some(ticket) = ticket.start()
            {
                let request = Request::Reload { age, permit, many: None };
                self.load(&mut [Load::new(ticket)], request).await;
            }
        })
        .await;
    }

    /// [`reload`](Self::reload) for a batch. A loader that turns out to take none gets them in turn.
    pub(super) async fn reload_many(&self, queued: Vec<Ticket<'_, K, V>>, age: Option<Duration>)
    where
        K: Clone,
    {
        inside(&Vec::from_iter(queued.iter().map(Ticket::id)), async {
            let Some(mut permit) = self.admit_reload(&queued).await else { return };
            let started = queued.into_iter().filter_map(Ticket::start);
            let mut loads = Vec::from_iter(started.map(Load::new));
            let many = (loads.len() > 1).then_some(AnyLoader::load_many as LoadMany<K, V, E>);
            let mut split = Split::of(&mut loads);
            while let Some(part) = split.next(&mut loads) {
                self.load(part, Request::Reload { age, permit: permit.take(), many }).await;
            }
            split.finish(Some(&self.shield), &mut loads);
            for load in loads.iter_mut().filter(|load| load.ticket.is_some()) {
                let request = Request::Reload { age, permit: None, many: None };
                self.load(slice::from_mut(load), request).await;
            }
        })
        .await;
    }

    /// Waits for the keys' notices, and for a permit if there is a limit. `None` if that is refused.
    async fn admit_reload(&self, queued: &[Ticket<'_, K, V>]) -> Option<Option<Permit>> {
        let listener = self.shield.listener.as_ref();
        if let Some(listener) = listener.filter(|listener| listener.is_overdrawn()) {
            Box::pin(listener.room_for_load()).await;
        }
        for ticket in queued {
            while let Some(notice) = ticket.notice()
                && wait_for_notice(listener, notice).await.is_some()
            {}
        }
        let permit = self.shield.admit::<E>(Purpose::Refresh, WhenFull::Wait).await;
        let report = |error| queued.iter().for_each(|it| self.shield.report(it.key(), &error));
        permit.map_err(report).ok()
    }

    /// Takes a permit and calls the loader (steps 3 and 4). A failure ends the tickets, and what is
    /// found is left beside them.
    async fn call(&self, loads: &mut [Load<'_, K, V, E>], request: &mut Request<K, V, E>) {
        let mut permit = request.take_permit();
        if permit.is_none() && self.shield.limiter.is_some() {
            let when_full = match request.purpose() {
                Purpose::Miss => WhenFull::Refuse,
                Purpose::Refresh => WhenFull::Wait,
            };
            match self.shield.admit(request.purpose(), when_full).await {
                Ok(granted) => permit = granted,
                Err(error) => return call::fail(Some(&self.shield), loads, &error, Ticket::reject),
            }
        }
        // Only these can have kept the loads waiting.
        if self.shield.limiter.is_some() || self.shield.tier().is_some() {
            if tickets(loads).any(Ticket::is_orphaned) {
                return;
            }
            loads.iter_mut().flat_map(|load| &mut load.ticket).for_each(Ticket::restart_timing);
        }
        let result = if let Some(load_many) = request.load_many() {
            Box::pin(self.call_many(loads, load_many, request.purpose(), permit)).await
        } else {
            let [Load { ticket: Some(ticket), answer, .. }] = loads else { return };
            // Read under the ticket, so that a reload never builds on a value that was overwritten.
            let old = (request.purpose() == Purpose::Refresh).then(|| ticket.current()).flatten();
            let watch = &mut self.monitor.begin_load(request.purpose(), 1);
            let found = match &self.loader {
                AnyLoader::Inline(loader) => {
                    let _permit = permit;
                    call::run(watch, || loader.load_or_reload(ticket.key(), old))
                }
                AnyLoader::Boxed(loader) => {
                    self.in_time(watch, || loader.load(ticket.key(), old, permit)).await
                }
            };
            found.map(|value| *answer = Some(Answer::Own(Ok(value))))
        };
        if let Err(failed) = result {
            call::fail(Some(&self.shield), loads, &failed.error, Ticket::fail);
        }
    }

    async fn call_many(
        &self,
        loads: &mut [Load<'_, K, V, E>],
        load_many: LoadMany<K, V, E>,
        purpose: Purpose,
        permit: Option<Permit>,
    ) -> Result<(), LoaderFailure<E>> {
        let keys = Vec::from_iter(tickets(loads).map(Ticket::key));
        let mut watch = self.monitor.begin_load(purpose, keys.len());
        let pairs = self.in_time(&mut watch, || load_many(&self.loader, keys, permit)).await?;
        if let Some(pairs) = pairs {
            drop(watch);
            call::distribute(loads, pairs, &*self.not_stored);
        } else {
            watch.set_ending(Ending::Declined);
            // Before the tickets go, whose waiters then claim again.
            self.declines_batches.store(true, Ordering::Relaxed);
            if purpose == Purpose::Miss {
                loads.iter_mut().for_each(|load| load.ticket = None);
            }
        }
        Ok(())
    }

    /// Runs the loader that `start` gives, under the load time-out.
    async fn in_time<'a, T>(
        &self,
        watch: &mut LoadWatch<'_>,
        start: impl FnOnce() -> Boxed<'a, Result<T, LoadError<E>>>,
    ) -> Result<T, LoaderFailure<E>> {
        call::run_async(watch, Some(&self.shield), pin!(async { start().await })).await
    }
}
