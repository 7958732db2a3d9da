//! Calls to Redis, from any thread or executor.
//!
//! They run as tasks on the link's own thread, and always run to their end, even if the cache is
//! dropped. What a caller must do afterwards comes back as a guard, so it is done even if the caller has
//! gone.
//!
//! The link's [`Health`] is the breaker. Any failure opens it, and calls then fail at once, until the
//! [supervisor](super::supervisor) has a session that it has tested.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use super::backlog::{Backlog, Serial};
use super::connector::Connector;
use super::fault::Fault;
use super::format::Notice;
use super::inbox::Inbox;
use super::leases::Leases;
use super::protocol::{KEYS_PER_CALL, Protocol};
use super::session::Session;
use crate::error::FleetError;
use crate::load::tier::Boxed;
use crate::monitor::{Event, Monitor};
use crate::runtime::{Watched, oneshot};

/// How many claims may be in flight, and as many fills. More would only queue in Redis, ahead of the
/// invalidations and of other clients.
const CALLS_IN_FLIGHT: usize = 16;

/// The link's thread ends when this is dropped.
pub(super) type KeepAlive = tokio::sync::oneshot::Sender<()>;

#[derive(Default)]
pub(super) enum Health {
    /// The first attempt to connect is not over.
    #[default]
    Starting,
    /// The same, but loads no longer wait for it.
    Late,
    Up(Arc<Session>),
    /// A call has failed, but the subscription is still trusted.
    Broken(FleetError),
    /// Invalidations may go unheard.
    Down(FleetError),
}

impl Health {
    pub(super) fn error(&self) -> Option<&FleetError> {
        if let Self::Broken(error) | Self::Down(error) = self { Some(error) } else { None }
    }

    fn is_up_with(&self, session: &Arc<Session>) -> bool {
        matches!(self, Self::Up(current) if Arc::ptr_eq(current, session))
    }
}

#[derive(Default)]
pub(super) struct State {
    pub(super) health: Health,
    pub(super) outbox: Backlog<Notice>,
    pub(super) leases: Leases,
    /// Takes those who wait for the subscription to answer a ping.
    pub(super) pings: Option<mpsc::UnboundedSender<tokio::sync::oneshot::Sender<()>>>,
}

/// What wakes the supervisor's loops, since a change of the state would wake all who wait on that.
#[derive(Default)]
pub(super) struct Signals {
    pub(super) outbox: Notify,
    pub(super) unused_leases: Notify,
    pub(super) retry_now: Notify,
}

pub(super) struct Link {
    pub(super) connector: Arc<Connector>,
    pub(super) protocol: Protocol,
    /// Empty if the link's threads could not be started.
    pub(super) runtime: OnceLock<Handle>,
    pub(super) keep_alive: Weak<KeepAlive>,
    pub(super) state: Watched<State>,
    pub(super) signals: Signals,
    pub(super) claims: Permits,
    pub(super) fills: Permits,
    /// A link that only invalidates has none, and no subscription.
    pub(super) inbox: Option<Inbox>,
    pub(super) monitor: Arc<Monitor>,
}

/// Bounds one kind of call in flight.
pub(super) struct Permits(Semaphore);

impl Default for Permits {
    fn default() -> Self {
        Self(Semaphore::new(CALLS_IN_FLIGHT))
    }
}

impl Link {
    /// Starts `work` now. The result can be awaited anywhere, since it does not involve tokio.
    pub(super) fn start<T, F, W>(self: &Arc<Self>, work: W) -> Boxed<'static, Option<T>>
    where
        W: FnOnce(Arc<Self>) -> F,
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let ((sender, receiver), work) = (oneshot(), work(Arc::clone(self)));
        let keep_alive = self.keep_alive.upgrade();
        let task = async move {
            _ = sender.send(work.await);
            drop(keep_alive);
        };
        drop(self.runtime.get().map(|runtime| runtime.spawn(task)));
        Box::pin(receiver.receive())
    }

    pub(super) async fn pause(self: &Arc<Self>, length: Duration) {
        self.start(|_| async move { sleep(length).await }).await;
    }

    /// Whether this instance can be sure to hear of invalidations.
    pub(super) fn hears(&self) -> bool {
        self.state.with(|state| matches!(state.health, Health::Up(_) | Health::Broken(_)))
    }

    /// The session, unless the breaker is open. It waits briefly for the first. One that is late counts
    /// as lost, so that whatever is loaded without it is distrusted when it comes.
    async fn session(&self) -> Option<Arc<Session>> {
        let session = |state: &mut State| match &state.health {
            Health::Starting => None,
            Health::Up(session) => Some(Some(Arc::clone(session))),
            _ => Some(None),
        };
        timeout(self.protocol.timeout, self.state.until(session)).await.unwrap_or_else(|_| {
            self.state.change(|state| {
                if let Health::Starting = state.health {
                    state.health = Health::Late;
                }
            });
            None
        })
    }

    /// Opens the breaker, unless `session` has been given up already.
    pub(super) fn trip(&self, session: &Arc<Session>, fault: &Fault) -> FleetError {
        let error = self.connector.error(fault);
        self.state.change(|state| {
            if state.health.is_up_with(session) {
                state.health = Health::Broken(error.clone());
            }
        });
        error
    }

    /// Gets an answer for each of `names` that it can, once the outbox has been sent up to `sent`. `call`
    /// takes a partition's index and places in `names`, and answers for at least the first of them.
    pub(super) async fn call_for_each<T, F>(
        &self,
        permits: &Permits,
        sent: Serial,
        names: Vec<&[u8]>,
        call: impl Fn(Arc<Session>, usize, Vec<usize>) -> F,
    ) -> Vec<Option<T>>
    where
        F: Future<Output = Result<Vec<T>, Fault>>,
    {
        let mut answers = Vec::from_iter(names.iter().map(|_| None));
        if let Some(session) = self.session().await {
            let (session, call) = (&session, &call);
            let of_partition = |(index, places): (usize, Vec<usize>)| async move {
                let mut found = Vec::new();
                while found.len() < places.len() {
                    let _permit = permits.0.acquire().await;
                    if !self.is_ready(session, sent).await {
                        break;
                    }
                    let next = places[found.len()..].iter().take(KEYS_PER_CALL).copied().collect();
                    match call(Arc::clone(session), index, next).await {
                        Ok(more) if !more.is_empty() => found.extend(more),
                        Err(fault) if !fault.is_resharding() => _ = self.trip(session, &fault),
                        _ => break,
                    }
                }
                places.into_iter().zip(found)
            };
            let groups = session.layout.group(names.into_iter());
            let found = join_all(Vec::from_iter(groups.into_iter().map(of_partition))).await;
            found.into_iter().flatten().for_each(|(place, answer)| answers[place] = Some(answer));
        }
        if answers.iter().any(Option::is_none) {
            self.monitor.count(Event::SharedError);
        }
        answers
    }

    /// Waits for the outbox to be sent up to `sent`, and says whether `session` is still the one.
    async fn is_ready(&self, session: &Arc<Session>, sent: Serial) -> bool {
        let ready = |state: &mut State| match state.health.is_up_with(session) {
            true => state.outbox.is_done(sent).then_some(true),
            false => Some(false),
        };
        self.state.until(ready).await
    }

    /// Tests that `session` can invalidate, and that this instance would hear others do so. Gives the
    /// age of the server's ledger.
    pub(super) async fn probe(
        &self,
        session: &Session,
        limit: Duration,
    ) -> Result<Duration, Fault> {
        let probed = self.protocol.probe(session, limit).await?;
        if self.inbox.is_some() && !probed.is_heard {
            return Err(Fault::other("the commands and the subscription are on different servers"));
        }
        Ok(probed.ledger_age)
    }

    /// The session, once the first attempt to connect is over. That has a time-out of its own.
    pub(super) async fn connected(&self) -> Result<Arc<Session>, FleetError> {
        let verdict = |state: &mut State| match &state.health {
            Health::Up(session) => Some(Ok(Arc::clone(session))),
            health => health.error().cloned().map(Err),
        };
        self.state.until(verdict).await
    }

    pub(super) async fn check(self: Arc<Self>) -> Result<(), FleetError> {
        let session = self.connected().await?;
        let probed = self.start(|link| async move {
            let probed = link.probe(&session, link.protocol.timeout).await;
            probed.map(drop).map_err(|fault| link.trip(&session, &fault))
        });
        probed.await.unwrap_or_else(|| Err(FleetError::new("the link to Redis has ended")))
    }
}
