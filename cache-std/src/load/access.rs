//! The steps of one call for one key, whether its loader is a closure or the cache's own:
//!
//! 1. a live value, which may be due for a reload;
//! 2. an answer that needs no origin: a value that is stale while it is revalidated, the filter's
//!    denial, or a remembered absence or failure;
//! 3. another caller's load or the listener, for at most the wait time-out, or else a ticket to make one;
//! 4. after an error, a stale value.
//!
//! Who runs the loader under that ticket, and where, is for [`closure`](super::closure) and
//! [`driver`](super::driver) to say.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use cache_core::internal::{Caller, Joining};
use cache_core::{Recalled, Stale};

use super::listener::{AsyncListener, wait_for_notice};
use super::shield::Shield;
use super::tier::Tier;
use super::{Answer, Borrowed, Claim, Core, Flight, Loaded, PendingWrites, Ticket};
use crate::error::LoadError;
use crate::monitor::{Event, Monitor};
use crate::runtime::wait_on;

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

#[inline]
pub(crate) fn without_freshness<V, E>(served: Served<V, E>) -> Loaded<V, E> {
    served.map(|value| value.map(|(value, _)| value))
}

/// What a call's signature can report. In place of any other answer, it loads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reports {
    Value,
    ValueOrError,
    /// The same, from a closure that may keep its value to itself.
    OwnValueOrError,
    Anything,
}

impl Reports {
    fn covers<V, E>(self, loaded: &Loaded<V, E>) -> bool {
        match loaded {
            Ok(Some(_)) => true,
            Ok(None) => self == Self::Anything,
            Err(_) => self != Self::Value,
        }
    }
}

/// A cache, as its loads see it.
pub(crate) struct Loads<'c, K, V, S> {
    pub(crate) core: &'c Core<K, V, S>,
    pub(crate) shield: Option<&'c Shield<K, V>>,
}

impl<K, V, S> Clone for Loads<'_, K, V, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V, S> Copy for Loads<'_, K, V, S> {}

impl<'c, K, V, S> Loads<'c, K, V, S> {
    #[inline(always)]
    pub(crate) fn access<Q: ?Sized>(self, key: &'c Q) -> Access<'c, K, V, S, Q> {
        Access { loads: self, key }
    }

    #[inline]
    pub(super) fn monitor(self) -> &'c Monitor {
        &self.core.platform().monitor
    }

    #[inline]
    pub(super) fn pending_writes(self) -> Option<Arc<dyn PendingWrites<K, V>>> {
        self.shield?.pending_writes()
    }

    #[inline]
    pub(crate) fn tier(self) -> Option<&'c dyn Tier<K, V>> {
        self.shield?.tier()
    }

    #[inline]
    pub(crate) fn listener(self) -> Option<&'c Arc<AsyncListener<K, V>>> {
        self.shield?.listener.as_ref()
    }

    /// Whether an async load should first wait for [room](Self::room).
    #[inline]
    pub(crate) fn is_behind(self) -> bool {
        self.listener().is_some_and(|listener| listener.is_behind())
    }

    /// Waits until an async listener has room for more notices, or at most until `deadline`. Says
    /// whether a load may go on.
    pub(crate) async fn room(self, deadline: Duration) -> bool
    where
        K: Send + Sync + 'static,
        V: Send + Sync + 'static,
    {
        let Some((shield, listener)) = self.shield.zip(self.listener()) else { return true };
        shield.timer.before(deadline, listener.room_for_load()).await.is_some()
            || !listener.is_overdrawn()
    }

    /// When a wait that starts now times out.
    #[inline]
    pub(super) fn wait_deadline(self) -> Duration {
        self.shield.map_or(Duration::MAX, |shield| shield.deadline(shield.settings.wait_timeout))
    }

    /// The output of `wait`, unless `deadline` comes first.
    pub(super) async fn before<T, E>(
        self,
        deadline: Duration,
        wait: impl Future<Output = T> + Unpin,
    ) -> Result<T, LoadError<E>> {
        match self.shield {
            Some(shield) => shield.before(deadline, wait).await,
            None => Ok(wait.await),
        }
    }
}

pub(crate) struct Access<'c, K, V, S, Q: ?Sized> {
    pub(super) loads: Loads<'c, K, V, S>,
    pub(super) key: &'c Q,
}

impl<K, V, S, Q: ?Sized> Clone for Access<'_, K, V, S, Q> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V, S, Q: ?Sized> Copy for Access<'_, K, V, S, Q> {}

impl<'c, K, V, S, Q> Access<'c, K, V, S, Q>
where
    K: Borrow<Q> + Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher,
    Q: Borrowed<K> + ?Sized,
{
    pub(super) fn owned_key(self) -> K {
        self.key.to_owned().into()
    }

    /// What the curve is to know of this call.
    #[inline]
    pub(super) fn caller(self) -> Caller {
        let window = self.loads.shield.and_then(|shield| shield.settings.stale_while_revalidate);
        Caller::Loading { stale_within: window.unwrap_or_default() }
    }

    /// A value that may be served while it is reloaded. It counts as a hit.
    #[inline]
    pub(super) fn revalidating(self) -> Option<Stale<V>> {
        let window = self.loads.shield?.settings.stale_while_revalidate?;
        // What expired before a gap in a fleet's notices may have been invalidated in it.
        let heard_for = self.loads.tier().map_or(Duration::MAX, Tier::heard_for);
        let stale = self.stale_within(Some(window.min(heard_for)))?;
        self.loads.core.count_passing_hit(self.key, self.caller());
        Some(stale)
    }

    fn stale_within(self, window: Option<Duration>) -> Option<Stale<V>> {
        let window = window?;
        self.loads.core.get_stale(self.key).filter(|stale| stale.since_expiry < window)
    }

    /// Counts a stale value as served.
    pub(super) fn serve_stale(self, stale: Stale<V>) -> V {
        self.loads.monitor().count(Event::StaleServed);
        stale.value
    }

    /// Counts a miss, and gives what is known of it without asking the origin.
    #[inline]
    pub(super) fn begin_miss<E: Send + Sync + 'static>(
        self,
        reports: Reports,
    ) -> Option<Answer<V, E>> {
        self.loads.core.count_miss(self.key, self.caller());
        let shield = self.loads.shield?;
        // A rebuilt filter lacks the keys that have not reached the store. They join it before they
        // leave the queue, so the queue is asked first.
        if let Some(filter) = &shield.settings.filter
            && reports == Reports::Anything
            && shield.pending_writes().and_then(|it| it.change_of(&self.owned_key())).is_none()
            && !filter.may_contain(self.key)
        {
            shield.monitor.count(Event::Filtered);
            return Some(Answer::Own(Ok(None)));
        }
        self.recall(reports)
    }

    /// A remembered absence or failure.
    #[inline]
    pub(super) fn recall<E: Send + Sync + 'static>(self, reports: Reports) -> Option<Answer<V, E>> {
        let shield = self.loads.shield.filter(|shield| shield.settings.remembers)?;
        let answer = match self.loads.core.recall(self.key)? {
            Recalled::Absent => Answer::Own(Ok(None)),
            Recalled::Failed(failure) => Answer::of_failure(failure)?,
            _ => return None,
        };
        if let Answer::Own(loaded) = &answer {
            let event = if loaded.is_ok() { Event::AbsenceServed } else { Event::BackedOff };
            reports.covers(loaded).then(|| shield.monitor.count(event))?;
        }
        Some(answer)
    }

    /// Waits for the listener's [room](Loads::room). A call that reports only values cannot time out.
    pub(super) async fn room<E: Send + Sync + 'static>(
        self,
        reports: Reports,
        deadline: Duration,
    ) -> Result<(), LoadError<E>> {
        if self.loads.room(deadline).await
            || reports == Reports::Value && self.loads.room(Duration::MAX).await
        {
            return Ok(());
        }
        self.loads.monitor().count(Event::Timeout);
        Err(LoadError::TimedOut).inspect_err(|timed_out| self.report(timed_out))
    }

    /// The claim of a key that was just found missing.
    #[inline(always)]
    pub(super) fn claim(self) -> Claim<'c, K, V> {
        self.loads.core.claim_missing(self.key, Joining::Usual)
    }

    /// Gives `ticket` up if a load that ended since the first look left an answer.
    #[inline]
    pub(super) fn recall_or<E: Send + Sync + 'static>(
        self,
        ticket: Ticket<'c, K, V>,
        reports: Reports,
    ) -> Result<Loaded<V, E>, Ticket<'c, K, V>> {
        self.recall(reports).and_then(Answer::own).ok_or(ticket)
    }

    /// Waits for others' loads until one gives what the call `reports`, or it must lead (step 3).
    ///
    /// A call that reports only values still gets [`LoadError::Cycle`]. When its time is up, it takes
    /// a stale value. With none, it has the load count as overdue, so that one waiter makes another.
    pub(super) async fn follow<E: Send + Sync + 'static>(
        self,
        mut claim: Claim<'c, K, V>,
        reports: Reports,
        mut deadline: Duration,
    ) -> Result<Loaded<V, E>, Ticket<'c, K, V>> {
        let (loads, mut joining) = (self.loads, Joining::Usual);
        loop {
            let flight = match claim {
                Claim::Hit(value) | Claim::Due(value) => return Ok(Ok(Some(value))),
                Claim::Load(ticket) => return self.recall_or(ticket, reports),
                Claim::Wait(flight) => flight,
            };
            let id = flight.id();
            self.count_wait(&flight);
            match loads.before(deadline, std::pin::pin!(self.wait_for(flight))).await {
                Ok(Some(Answer::Own(loaded)))
                    if reports.covers(&loaded) || matches!(loaded, Err(LoadError::Cycle)) =>
                {
                    return Ok(loaded);
                }
                Ok(Some(Answer::Private)) if reports == Reports::OwnValueOrError => {
                    joining = Joining::Apart;
                }
                Ok(Some(Answer::ListenerWaits)) => joining = Joining::PastNotices,
                Ok(_) => {}
                Err(timed_out) => {
                    self.report(&timed_out);
                    if reports != Reports::Value {
                        return Ok(Err(timed_out));
                    } else if let Some((value, _)) = self.fallback(None) {
                        return Ok(Ok(Some(value)));
                    }
                    if id.is_notice() {
                        joining = Joining::PastNotices;
                    }
                    loads.core.give_up_on(self.key, id);
                    deadline = loads.wait_deadline();
                }
            }
            claim = loads.core.claim_missing(self.key, joining);
        }
    }

    pub(super) fn count_wait(self, flight: &Flight<V>) {
        if !flight.id().is_notice() {
            self.loads.monitor().count(Event::Coalesced);
        }
    }

    /// Waits for another caller's load, or for the listener.
    pub(super) async fn wait_for<E: Send + Sync + 'static>(
        self,
        flight: Flight<V>,
    ) -> Option<Answer<V, E>> {
        let id = flight.id();
        if id.is_notice() {
            let waited = wait_for_notice(self.loads.listener(), flight).await;
            return waited.is_none().then_some(Answer::ListenerWaits);
        }
        match wait_on(id, flight).await {
            Some(outcome) => Answer::of_outcome(outcome),
            None => {
                self.report::<E>(&LoadError::Cycle);
                Some(Answer::Own(Err(LoadError::Cycle)))
            }
        }
    }

    /// Tells `on_load_error` of a failure that is this caller's alone.
    #[cold]
    pub(super) fn report<E: Send + Sync + 'static>(self, error: &LoadError<E>) {
        if let Some(shield) = self.loads.shield.filter(|it| it.settings.on_error.is_some()) {
            shield.report(&self.owned_key(), error);
        }
    }

    /// Puts a value in the place of an error, if one may be served (step 4).
    #[inline]
    pub(super) fn or_stale<E>(self, loaded: Loaded<V, E>) -> Served<V, E> {
        let error = match loaded {
            Ok(value) => return Ok(value.map(|value| (value, Freshness::Fresh))),
            Err(error) => error,
        };
        let has_window = self.loads.shield.is_some_and(|it| it.settings.stale_if_error.is_some());
        let falls_back = has_window || matches!(error, LoadError::TimedOut);
        falls_back.then(|| self.fallback(None)).flatten().map(Some).ok_or(error)
    }

    /// The key's value if it is live, or stale within `stale_if_error` or the `other` window. It is
    /// looked up only now, so one that was invalidated during the load is gone.
    #[cold]
    pub(super) fn fallback(self, other: Option<Duration>) -> Option<(V, Freshness)> {
        if let Some(value) = self.loads.core.peek_with(self.key, V::clone) {
            return Some((value, Freshness::Fresh));
        }
        let stale = self.stale_within(self.loads.shield?.settings.stale_if_error.max(other))?;
        Some((self.serve_stale(stale), Freshness::Stale))
    }

    /// What a caller gets whose own reload came to `loaded`: after a failure, what all others get.
    pub(super) fn or_old<E>(self, loaded: Loaded<V, E>) -> Loaded<V, E> {
        let window = self.loads.shield.and_then(|shield| shield.settings.stale_while_revalidate);
        loaded.or_else(|error| self.fallback(window).map(|(value, _)| Some(value)).ok_or(error))
    }
}
