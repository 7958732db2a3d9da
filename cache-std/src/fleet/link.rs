//! Calls to Redis, from any thread or executor.
//!
//! They run as tasks on the link's own thread, over one multiplexed connection, and always run to
//! their end, even if the cache is dropped. What a caller must do afterwards comes back as a guard, so
//! it is done even if the caller has gone.
//!
//! The connection's [`Health`] is the breaker. Any failure opens it, and calls then fail at once. The
//! [reconnection](super::connections) closes it again, after it has sent the invalidations that are owed, so no
//! value is read that this instance has tried to invalidate.

use std::fmt::Display;
use std::mem::take;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use redis::{Client, RedisResult};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::KeepAlive;
use super::format::{Name, Notice, Token};
use super::notices::{Backlog, Inbox};
use super::protocol::{Claimed, Filling, KEYS_PER_CALL, Protocol, Recency, Session};
use crate::error::FleetError;
use crate::load::tier::Boxed;
use crate::monitor::{Event, Monitor};
use crate::platform::random;
use crate::runtime::{Watched, oneshot};

/// Any more are left to expire.
const MOST_STRANDED: usize = 4096;

#[derive(Default)]
pub(super) enum Health<T> {
    /// The first attempt to connect is not over.
    #[default]
    Starting,
    /// The same, but calls no longer wait for it.
    Late,
    Up(T),
    Down(FleetError),
}

impl<T> Health<T> {
    fn stop_waiting(&mut self) {
        if let Self::Starting = self {
            *self = Self::Late;
        }
    }

    fn is_known(&self) -> bool {
        matches!(self, Self::Up(_) | Self::Down(_))
    }
}

/// A lease, and what is to become of its key's value.
type Release = (Name, Token, Filling);

#[derive(Default)]
pub(super) struct State {
    pub(super) commands: Health<Session>,
    /// While the owed invalidations are sent, new ones go this way, or they might never run out.
    pub(super) recovering: Option<Session>,
    pub(super) subscription: Health<()>,
    pub(super) owed: Backlog,
    /// Leases that this instance may hold, and could not release.
    stranded: Vec<Release>,
    /// Leases that were dropped unused. It is `Some` while a task is releasing them.
    unused: Option<Vec<Release>>,
}

pub(super) struct Link {
    pub(super) client: Client,
    pub(super) protocol: Protocol,
    pub(super) timeout: Duration,
    pub(super) heartbeat: Duration,
    /// Empty if the link's threads could not be started.
    pub(super) runtime: OnceLock<Handle>,
    pub(super) keep_alive: Weak<KeepAlive>,
    pub(super) state: Watched<State>,
    pub(super) inbox: Inbox,
    pub(super) monitor: Arc<Monitor>,
}

/// The right to load a key for the fleet. Dropping it lets another instance try.
pub(super) struct Lease {
    link: Arc<Link>,
    /// Taken as it is released.
    name: Option<Name>,
    token: Token,
    /// Redis cannot have let it lapse before this.
    pub(super) safe_until: Instant,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(name) = self.name.take() {
            self.link.give_back((name, self.token, Filling::Keep));
        }
    }
}

/// Invalidations that are still to be applied to this instance's entries. If it is dropped with
/// them, they go to the inbox.
struct LocalInvalidations {
    link: Arc<Link>,
    notices: Vec<Notice>,
}

impl Drop for LocalInvalidations {
    fn drop(&mut self) {
        if !self.notices.is_empty() {
            self.link.inbox.post(take(&mut self.notices));
        }
    }
}

impl Link {
    /// Starts `work` now. The result can be awaited anywhere, since it does not involve tokio.
    fn start<T, F, W>(self: &Arc<Self>, work: W) -> Boxed<'static, Result<T, FleetError>>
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
        let ended = || FleetError::new("the link to Redis has ended");
        Box::pin(async move { receiver.receive().await.ok_or_else(ended) })
    }

    pub(super) fn error(&self, cause: impl Display) -> FleetError {
        let info = self.client.get_connection_info();
        let mut cause = cause.to_string();
        // A server may quote a command that it refuses.
        if let Some(password) = info.redis_settings().password().filter(|text| !text.is_empty()) {
            cause = cause.replace(password, "<password>");
        }
        FleetError::new(format!("Redis at {}: {cause}", info.addr()))
    }

    pub(super) async fn in_time<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, FleetError> {
        let late = |_| self.error(format_args!("no answer within {limit:?}"));
        timeout(limit, call).await.map_err(late)?.map_err(|error| self.error(error))
    }

    /// Waits briefly for the first connections. One that is late counts as lost, so that whatever is
    /// loaded without it is distrusted when it comes.
    async fn started(&self) {
        let started = self.state.until(|state| {
            let starting = matches!(state.commands, Health::Starting)
                || matches!(state.subscription, Health::Starting);
            (!starting).then_some(())
        });
        if timeout(self.timeout, started).await.is_err() {
            self.state.change(|state| {
                state.commands.stop_waiting();
                state.subscription.stop_waiting();
            });
        }
    }

    fn up<T: Clone>(&self, health: &Health<T>) -> Result<T, FleetError> {
        match health {
            Health::Up(connection) => Ok(connection.clone()),
            Health::Down(error) => Err(error.clone()),
            Health::Starting | Health::Late => Err(self.error("not connected yet")),
        }
    }

    /// Makes one call, unless the breaker is open. A failure opens it.
    async fn call<T, F>(&self, call: impl FnOnce(Session) -> F) -> Result<T, FleetError>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let result = async {
            let session = self.state.with(|state| self.up(&state.commands))?;
            let serial = session.serial;
            self.in_time(self.timeout, call(session)).await.inspect_err(|error| {
                self.state.change(|state| {
                    if matches!(&state.commands, Health::Up(current) if current.serial == serial) {
                        state.commands = Health::Down(error.clone());
                    }
                });
            })
        };
        result.await.inspect_err(|_| self.monitor.count(Event::SharedError))
    }

    pub(super) fn is_subscribed(&self) -> bool {
        self.state.with(|state| matches!(state.subscription, Health::Up(())))
    }

    /// Waits for the first attempts to connect, which have a time-out of their own.
    pub(super) async fn check(&self) -> Result<(), FleetError> {
        self.runtime.get().ok_or_else(|| self.error("could not start the link's threads"))?;
        let verdict = |state: &mut State| {
            let known = state.commands.is_known() && state.subscription.is_known();
            known.then(|| self.up(&state.commands).and(self.up(&state.subscription)))
        };
        self.state.until(verdict).await
    }

    pub(super) async fn pause(self: &Arc<Self>, length: Duration) {
        _ = self.start(|_| async move { sleep(length).await }).await;
    }

    /// Answers for as many of `keys`, from the first, as Redis did. With `lease` it takes leases.
    pub(super) async fn claim(
        self: &Arc<Self>,
        keys: Vec<(Name, Recency)>,
        lease: bool,
    ) -> Vec<Claimed<Lease>> {
        let token = random::seed().to_be_bytes();
        let claim = |link: Arc<Self>| async move {
            link.started().await;
            let mut claimed = Vec::new();
            for keys in keys.chunks(KEYS_PER_CALL) {
                let safe_until = Instant::now() + link.protocol.lease;
                let hold = |name: &Name| Lease {
                    link: Arc::clone(&link),
                    name: Some(name.clone()),
                    token,
                    safe_until,
                };
                let mut may_hold = false;
                let claim = |session| {
                    may_hold = lease;
                    link.protocol.claim(session, keys, lease.then_some(token), hold)
                };
                let Ok(more) = link.call(claim).await else {
                    // A server that was only slow will still grant them.
                    link.strand(keys.iter().filter(|_| may_hold).map(|(name, _)| (name, token)));
                    break;
                };
                claimed.extend(more);
            }
            claimed
        };
        self.start(claim).await.unwrap_or_default()
    }

    /// Says for as many of `leases`, from the first, as Redis answered for whether it still held.
    pub(super) async fn fill(self: &Arc<Self>, leases: Vec<(Lease, Filling)>) -> Vec<bool> {
        if leases.is_empty() {
            return Vec::new();
        }
        let parts =
            |(mut lease, filling): (Lease, _)| Some((lease.name.take()?, lease.token, filling));
        self.release(leases.into_iter().filter_map(parts).collect()).await.unwrap_or_default()
    }

    fn release(
        self: &Arc<Self>,
        leases: Vec<Release>,
    ) -> impl Future<Output = Result<Vec<bool>, FleetError>> + Send + use<> {
        self.start(|link| async move { link.send_releases(&leases).await })
    }

    /// Queues an unused lease for the one task that releases them. A call for each lease of a failed
    /// batch could outlast the time-out.
    fn give_back(self: &Arc<Self>, lease: Release) {
        let is_first = self.state.with(|state| {
            let is_first = state.unused.is_none();
            state.unused.get_or_insert_default().push(lease);
            is_first
        });
        let next = |state: &mut State| {
            state.unused.take_if(|leases| leases.is_empty());
            state.unused.as_mut().map(take)
        };
        if is_first {
            drop(self.start(|link| async move {
                while let Some(leases) = link.state.with(next) {
                    link.send_releases(&leases).await;
                }
            }));
        }
    }

    async fn send_releases(&self, leases: &[Release]) -> Vec<bool> {
        let mut held = Vec::new();
        for leases in leases.chunks(KEYS_PER_CALL) {
            let Ok(more) = self.call(|session| self.protocol.fill(session, leases)).await else {
                break;
            };
            held.extend(more);
        }
        self.strand(leases.iter().skip(held.len()).map(|(name, token, _)| (name, *token)));
        held
    }

    fn strand<'n>(&self, leases: impl Iterator<Item = (&'n Name, Token)>) {
        self.state.with(|state| {
            let room = MOST_STRANDED - state.stranded.len();
            let leases =
                leases.take(room).map(|(name, token)| (name.clone(), token, Filling::Keep));
            state.stranded.extend(leases);
        });
    }

    /// Releases the leases that a failure left behind, to spare the fleet the wait for them.
    pub(super) fn release_stranded(self: &Arc<Self>) {
        drop(self.release(self.state.with(|state| take(&mut state.stranded))));
    }

    /// Invalidates in Redis and on the other instances, starting now. Whatever the result, the caller
    /// must then invalidate here. If it drops the future instead, that is done for it.
    pub(super) fn invalidate(
        self: &Arc<Self>,
        notices: Vec<Notice>,
    ) -> impl Future<Output = Result<(), FleetError>> + Send + use<> {
        let sent = self.start(|link| async move {
            link.started().await;
            let session = link.state.with(|state| {
                state.recovering.clone().map_or_else(|| link.up(&state.commands), Ok)
            });
            let sent = match session {
                Ok(session) => link.send(&session, &notices).await,
                Err(error) => Err(error),
            };
            if let Err(error) = &sent {
                link.monitor.count(Event::SharedError);
                link.owe(notices.iter().cloned(), error);
            }
            (sent, LocalInvalidations { link, notices })
        });
        async {
            let (sent, mut local) = sent.await?;
            local.notices.clear();
            sent
        }
    }

    pub(super) async fn send(
        &self,
        session: &Session,
        notices: &[Notice],
    ) -> Result<(), FleetError> {
        for notices in notices.chunks(KEYS_PER_CALL) {
            self.in_time(self.timeout, self.protocol.invalidate(session.clone(), notices)).await?;
        }
        Ok(())
    }

    /// Opens the breaker, whichever session it has by now, until `notices` have been sent.
    pub(super) fn owe(&self, notices: impl IntoIterator<Item = Notice>, error: &FleetError) {
        self.state.change(|state| {
            state.owed.add(notices);
            (state.commands, state.recovering) = (Health::Down(error.clone()), None);
        });
    }
}
