//! A load with a closure given at the call, which runs in its caller and is cancelled with it.
//!
//! It takes the [steps of any call](super::access), and then the [origin](super::origin)'s.
//! Since the closure can go nowhere else, the caller that finds a value due reloads it there and
//! then. That one waits for no permit, since it has a value to go on with.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::pin::pin;
use std::time::Duration;

use cache_core::Reload;

use super::access::{Access, Reports, without_freshness};
use super::call::{self, Keep, LoaderFailure};
use super::closure_tier::Asked;
use super::limit::{Permit, WhenFull};
use super::rounds::Rounds;
use super::{Answer, Borrowed, Claim, Loaded, Ticket, failure_of};
use crate::error::LoadError;
use crate::monitor::{Event, Purpose};
use crate::runtime::{Running, block_on, inside};

/// What a closure found, and what is to become of it.
pub(crate) type Found<V> = (Option<V>, Keep);

/// Why a lookup leaves its caller with more to do.
pub(crate) enum Wanted<V> {
    Missing,
    Due(V),
}

/// The value that a reload is to replace, which its caller gets if it cannot start.
pub(super) enum Old<V> {
    Live(V),
    Stale(V),
}

/// How a call goes on after steps 1 and 2.
enum Start<'c, K, V, E> {
    Answered(Loaded<V, E>),
    Reload(Ticket<'c, K, V>, Old<V>),
    Miss,
}

impl<'c, K, V, S, Q> Access<'c, K, V, S, Q>
where
    K: Borrow<Q> + Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher,
    Q: Borrowed<K> + ?Sized,
{
    /// The value of a hit that is not due.
    #[inline(always)]
    pub(crate) fn lookup(self) -> Result<V, Wanted<V>> {
        let hit = self.loads.core.lookup_counting_hit(self.key).ok_or(Wanted::Missing)?;
        if hit.due { Err(Wanted::Due(hit.value)) } else { Ok(hit.value) }
    }

    /// The value that is served to all but the caller who reloads it, and whether that is due.
    #[inline]
    pub(super) fn old(self, wanted: Wanted<V>) -> Option<(Old<V>, bool)> {
        match wanted {
            Wanted::Due(value) => Some((Old::Live(value), true)),
            Wanted::Missing => self.revalidating().map(|it| (Old::Stale(it.value), it.due)),
        }
    }

    pub(super) fn serve(self, old: Old<V>) -> V {
        match old {
            Old::Live(value) => value,
            Old::Stale(value) => {
                self.loads.monitor().count(Event::StaleServed);
                value
            }
        }
    }

    /// A queued ticket, unless another caller came first, or the listener has yet to finish with the key.
    pub(super) fn claim_reload(self) -> Option<Ticket<'static, K, V>> {
        let ticket = self.loads.core.claim_refresh(self.owned_key(), Reload::IfDue);
        ticket.filter(|ticket| ticket.notice().is_none())
    }

    #[inline]
    fn start<E: Send + Sync + 'static>(
        self,
        wanted: Wanted<V>,
        reports: Reports,
    ) -> Start<'c, K, V, E> {
        if let Some((old, due)) = self.old(wanted) {
            return match due.then(|| self.claim_reload()).flatten() {
                Some(ticket) => Start::Reload(ticket, old),
                None => Start::Answered(Ok(Some(self.serve(old)))),
            };
        }
        match self.begin_miss(reports).and_then(Answer::own) {
            Some(loaded) => Start::Answered(without_freshness(self.or_stale(loaded))),
            None => Start::Miss,
        }
    }

    /// Takes a thread from its lookup to its result. If it meets no limit and no other caller, it
    /// makes no future. A call that `reports` only values can get [`LoadError::Cycle`], and then
    /// `loader` has not run.
    #[inline(never)]
    pub(crate) fn load_blocking<E: Send + Sync + 'static>(
        self,
        wanted: Wanted<V>,
        reports: Reports,
        loader: impl FnOnce() -> Result<Found<V>, E>,
    ) -> Loaded<V, E> {
        if self.loads.shield.is_some() || matches!(wanted, Wanted::Due(_)) {
            return self.load_defended(wanted, reports, loader);
        }
        // What is left of the steps for a miss with no defence.
        self.loads.core.count_miss(self.key, self.caller());
        let _waiting = self.loads.monitor().begin_wait();
        let ticket = match self.claim() {
            Claim::Load(ticket) => ticket,
            claim => match self.wait_blocking(claim, reports, Duration::MAX) {
                Ok(loaded) => return loaded,
                Err(ticket) => ticket,
            },
        };
        let _running = Running::with(&[ticket.id()]);
        let result = call::run(&mut self.loads.monitor().begin_load(Purpose::Miss, 1), loader);
        self.conclude(Lead::new(ticket), result)
    }

    #[inline(never)]
    fn load_defended<E: Send + Sync + 'static>(
        self,
        wanted: Wanted<V>,
        reports: Reports,
        loader: impl FnOnce() -> Result<Found<V>, E>,
    ) -> Loaded<V, E> {
        let (mut _waiting, mut deadline) = (None, Duration::MAX);
        let (ticket, old) = match self.start(wanted, reports) {
            Start::Answered(loaded) => return loaded,
            Start::Reload(ticket, old) => (ticket, Some(old)),
            Start::Miss => {
                _waiting = Some(self.loads.monitor().begin_wait());
                deadline = self.loads.wait_deadline();
                match self.follow_blocking(reports, deadline) {
                    Ok(loaded) => return without_freshness(self.or_stale(loaded)),
                    Err(ticket) => (ticket, None),
                }
            }
        };
        let _running = Running::with(&[ticket.id()]);
        let purpose = purpose_of(&old);
        let admitted = if self.is_unhindered(purpose) {
            Ok(Lead::new(ticket))
        } else {
            block_on(self.admit(ticket, old, reports, deadline))
        };
        let loaded = match admitted {
            Ok(lead) => {
                let result = call::run(&mut self.loads.monitor().begin_load(purpose, 1), loader);
                match (lead, result) {
                    (lead @ Lead { rounds: Some(_), .. }, Ok(found)) => block_on(lead.share(found)),
                    (lead, result) => self.conclude(lead, result),
                }
            }
            Err(loaded) => loaded,
        };
        self.or_fallback(loaded, purpose)
    }

    /// [`load_blocking`](Self::load_blocking) for a task, whose closure the load time-out can cancel.
    pub(crate) async fn load_async<E, F>(
        self,
        wanted: Wanted<V>,
        reports: Reports,
        loader: impl FnOnce() -> F,
    ) -> Loaded<V, E>
    where
        E: Send + Sync + 'static,
        F: Future<Output = Result<Found<V>, E>>,
    {
        let (mut _waiting, mut deadline) = (None, Duration::MAX);
        let (ticket, old) = match self.start(wanted, reports) {
            Start::Answered(loaded) => return loaded,
            Start::Reload(ticket, old) => (ticket, Some(old)),
            Start::Miss => {
                _waiting = Some(self.loads.monitor().begin_wait());
                deadline = self.loads.wait_deadline();
                if self.loads.is_behind()
                    && let Err(timed_out) = Box::pin(self.room(reports, deadline)).await
                {
                    return without_freshness(self.or_stale(Err(timed_out)));
                }
                let followed = match self.claim() {
                    Claim::Load(ticket) => self.recall_or(ticket, reports),
                    // Boxed, like the admission, so that the future of a hit stays small.
                    claim => Box::pin(self.follow(claim, reports, deadline)).await,
                };
                match followed {
                    Ok(loaded) => return without_freshness(self.or_stale(loaded)),
                    Err(ticket) => (ticket, None),
                }
            }
        };
        let purpose = purpose_of(&old);
        // Pinned out here, or `inside` would hold the user's future twice over.
        let loader = pin!(async { loader().await.map_err(LoadError::failed) });
        let loaded = inside(&[ticket.id()], async {
            let lead = if self.is_unhindered(purpose) {
                Lead::new(ticket)
            } else {
                match Box::pin(self.admit(ticket, old, reports, deadline)).await {
                    Ok(lead) => lead,
                    Err(loaded) => return loaded,
                }
            };
            let shield = self.loads.shield.filter(|_| reports != Reports::Value);
            let mut watch = self.loads.monitor().begin_load(purpose, 1);
            let result = call::run_async(&mut watch, shield, loader).await;
            drop(watch);
            let shared = match (lead, result) {
                (lead @ Lead { rounds: Some(_), .. }, Ok(found)) => Box::pin(lead.share(found)),
                (lead, result) => return self.conclude(lead, result),
            };
            shared.await
        })
        .await;
        self.or_fallback(loaded, purpose)
    }

    /// [`follow`](Self::follow) for a thread, which needs no future if there is nobody to wait for.
    #[inline]
    pub(super) fn follow_blocking<E: Send + Sync + 'static>(
        self,
        reports: Reports,
        deadline: Duration,
    ) -> Result<Loaded<V, E>, Ticket<'c, K, V>> {
        if self.loads.listener().is_some_and(|listener| listener.is_overdrawn())
            && let Err(timed_out) = self.room_blocking(reports, deadline)
        {
            return Ok(Err(timed_out));
        }
        match self.claim() {
            Claim::Load(ticket) => self.recall_or(ticket, reports),
            claim => self.wait_blocking(claim, reports, deadline),
        }
    }

    #[cold]
    #[inline(never)]
    fn wait_blocking<E: Send + Sync + 'static>(
        self,
        claim: Claim<'c, K, V>,
        reports: Reports,
        deadline: Duration,
    ) -> Result<Loaded<V, E>, Ticket<'c, K, V>> {
        block_on(self.follow(claim, reports, deadline))
    }

    #[cold]
    #[inline(never)]
    fn room_blocking<E: Send + Sync + 'static>(
        self,
        reports: Reports,
        deadline: Duration,
    ) -> Result<(), LoadError<E>> {
        block_on(self.room(reports, deadline))
    }

    /// Whether nothing stands between a ticket and the closure.
    #[inline]
    fn is_unhindered(self, purpose: Purpose) -> bool {
        let shield = self.loads.shield;
        purpose == Purpose::Miss
            && shield.is_none_or(|it| {
                it.limiter.is_none() && it.tier().is_none() && it.pending_writes().is_none()
            })
    }

    /// Takes a ticket past any pending write, the tier and the limit, or else ends it and gives the answer.
    async fn admit<E: Send + Sync + 'static>(
        self,
        mut ticket: Ticket<'c, K, V>,
        old: Option<Old<V>>,
        reports: Reports,
        deadline: Duration,
    ) -> Result<Lead<'c, K, V>, Loaded<V, E>> {
        let change = self.loads.pending_writes().and_then(|it| it.change_of(ticket.key()));
        let is_deleted = match change {
            Some(None) if reports != Reports::Anything => true,
            Some(value) => return Err(Ok(call::end_with(ticket, value, Keep::Insert))),
            None => false,
        };
        let (tier, mut rounds) = (self.loads.tier().filter(|_| !is_deleted), None);
        if let Some(old) = old {
            let permit = self.loads.admit_reload();
            let Some((permit, ticket)) = permit.and_then(|it| Some((it, ticket.start()?))) else {
                return Err(Ok(Some(self.serve(old))));
            };
            let Some(tier) = tier else { return Ok(Lead { ticket, permit, rounds, is_deleted }) };
            return match self.ask_tier(tier, ticket, Purpose::Refresh, reports, deadline).await {
                Asked::Missing(ticket, rounds) => {
                    Ok(Lead { ticket, permit, rounds: Some(rounds), is_deleted })
                }
                Asked::Answered(loaded) => Err(loaded),
                Asked::Busy => Err(Ok(Some(self.serve(old)))),
            };
        }
        if let Some(tier) = tier {
            match self.ask_tier(tier, ticket, Purpose::Miss, reports, deadline).await {
                Asked::Missing(own, own_rounds) => (ticket, rounds) = (own, Some(own_rounds)),
                Asked::Answered(loaded) => return Err(loaded),
                Asked::Busy => unreachable!("a miss waits"),
            }
        }
        let Some(shield) = self.loads.shield.filter(|shield| shield.limiter.is_some()) else {
            return Ok(Lead { ticket, permit: None, rounds, is_deleted });
        };
        let mut permit = None;
        if reports != Reports::Value || self.has_fallback() {
            match shield.before(deadline, shield.admit(Purpose::Miss, WhenFull::Refuse)).await {
                Ok(Ok(granted)) => permit = granted,
                Ok(Err(error)) | Err(error) => {
                    shield.report(ticket.key(), &error);
                    if reports != Reports::Value {
                        // Each waiter has a time-out of its own, so one of them takes over.
                        if !matches!(error, LoadError::TimedOut) {
                            ticket.reject(failure_of(&error));
                        }
                        return Err(Err(error));
                    } else if let Some((value, _)) = self.fallback(None) {
                        return Err(Ok(Some(value)));
                    }
                }
            }
        }
        if permit.is_none() {
            // Refused only if no place can come free, and then it must load all the same.
            permit = shield.admit::<E>(Purpose::Miss, WhenFull::Wait).await.unwrap_or_default();
        }
        ticket.restart_timing();
        Ok(Lead { ticket, permit, rounds, is_deleted })
    }

    fn has_fallback(self) -> bool {
        self.loads.core.get_stale(self.key).is_some()
    }

    /// Ends a load with its closure's result. A panic goes on from here.
    #[inline(always)]
    fn conclude<E: Send + Sync + 'static>(
        self,
        Lead { ticket, permit, is_deleted, .. }: Lead<'c, K, V>,
        result: Result<Found<V>, LoaderFailure<E>>,
    ) -> Loaded<V, E> {
        drop(permit);
        match result {
            Ok((value, keep)) if !is_deleted => Ok(call::end_with(ticket, value, keep)),
            Ok((value, _)) => {
                ticket.absent();
                Ok(value.map(|value| self.unstored(value)))
            }
            Err(failed) if is_deleted => {
                self.report(&failed.error);
                ticket.absent();
                Err(failed.resume())
            }
            Err(failed) => {
                call::fail_one(self.loads.shield, ticket, &failed.error);
                Err(failed.resume())
            }
        }
    }

    #[inline]
    fn or_fallback<E>(self, loaded: Loaded<V, E>, purpose: Purpose) -> Loaded<V, E> {
        match purpose {
            _ if loaded.is_ok() => loaded,
            Purpose::Miss => without_freshness(self.or_stale(loaded)),
            Purpose::Refresh => self.or_old(loaded),
        }
    }

    /// Reports `value` as loaded and not stored, and returns it.
    #[cold]
    pub(crate) fn unstored(self, value: V) -> V {
        self.loads.core.report_not_stored(&self.owned_key(), &value);
        value
    }
}

/// The right to run a closure.
struct Lead<'c, K, V> {
    ticket: Ticket<'c, K, V>,
    permit: Option<Permit>,
    /// A delete is pending. A closure that must give a value still runs, for its own caller alone.
    is_deleted: bool,
    /// In a fleet.
    rounds: Option<Box<Rounds<'c, K, V>>>,
}

impl<'c, K, V> Lead<'c, K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    #[inline(always)]
    fn new(ticket: Ticket<'c, K, V>) -> Self {
        Self { ticket, permit: None, is_deleted: false, rounds: None }
    }

    /// Ends a load in a fleet with what its closure found.
    async fn share<E>(self, (value, keep): Found<V>) -> Loaded<V, E> {
        drop(self.permit);
        Ok(match self.rounds {
            Some(mut rounds) => rounds.finish_one(self.ticket, value, keep).await,
            None => call::end_with(self.ticket, value, keep),
        })
    }
}

#[inline]
fn purpose_of<V>(old: &Option<Old<V>>) -> Purpose {
    if old.is_some() { Purpose::Refresh } else { Purpose::Miss }
}
