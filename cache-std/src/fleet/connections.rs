//! Keeps a link's two connections: one for commands, and one that hears invalidations.
//!
//! A slow command only opens the breaker, and costs no entries. A subscription that ends or goes silent
//! may have missed anything, so the entries are dropped: once as it is lost, and again when it is back.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::internal::Backoff;
use futures_util::StreamExt;
use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, ErrorKind, RedisResult, Value, cmd};
use tokio::time::sleep;

use super::format::Notice;
use super::link::{Health, Link};
use super::protocol::Session;
use crate::error::FleetError;
use crate::monitor::{Event, Monitor};
use crate::platform::random;
use crate::runtime::either;

/// Connecting takes a few round trips, and more with TLS, so it gets this many time-outs.
const CONNECT_TIMEOUTS: u32 = 8;
const FIRST_RETRY: Duration = Duration::from_millis(50);
/// Bounds how late a recovery is noticed.
const LONGEST_RETRY: Duration = Duration::from_secs(1);

/// Paces the attempts at one connection, and reports why they fail.
struct Retry<'m> {
    monitor: &'m Monitor,
    connection: &'static str,
    failures: u32,
    reported: Option<FleetError>,
}

impl<'m> Retry<'m> {
    fn new(monitor: &'m Monitor, connection: &'static str) -> Self {
        Self { monitor, connection, failures: 0, reported: None }
    }

    /// Reports `error` if it is new, and backs off. A connection that failed soon after it was
    /// `begun` does not count as a recovery.
    async fn wait(&mut self, begun: Instant, error: FleetError) {
        if begun.elapsed() > LONGEST_RETRY {
            (self.failures, self.reported) = (0, None);
        }
        if self.reported.as_ref() != Some(&error) {
            self.monitor.disconnected(self.connection, self.reported.insert(error));
        }
        sleep(Backoff::new(FIRST_RETRY, LONGEST_RETRY).delay(self.failures, random::draw())).await;
        self.failures = self.failures.saturating_add(1);
    }
}

impl Link {
    /// Runs `connect` under its time-out, in a task of its own. rustls panics if the program has left
    /// its choice of cryptography open, and that must not end the attempts.
    async fn connect<T, F>(
        self: &Arc<Self>,
        connect: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<T, FleetError>
    where
        T: Send + 'static,
        F: Future<Output = RedisResult<T>> + Send + 'static,
    {
        let (link, connect) = (Arc::clone(self), connect(Arc::clone(self)));
        let attempt = async move { link.in_time(link.timeout * CONNECT_TIMEOUTS, connect).await };
        tokio::spawn(attempt).await.map_err(|panic| self.error(panic))?
    }

    /// Ends with the first `ping` that fails or is late.
    async fn watch_heartbeat<F>(&self, mut ping: impl FnMut() -> F) -> FleetError
    where
        F: Future<Output = RedisResult<Value>>,
    {
        loop {
            sleep(self.heartbeat).await;
            if let Err(error) =
                self.in_time(self.heartbeat, async { ping().await?.extract_error() }).await
            {
                return error;
            }
        }
    }

    pub(super) async fn keep_commands(self: Arc<Self>) {
        let mut retry = Retry::new(&self.monitor, "commands");
        for serial in 0.. {
            let begun = Instant::now();
            let Err(error) = self.serve_commands(serial).await;
            self.owe([], &error);
            retry.wait(begun, error).await;
        }
    }

    async fn serve_commands(self: &Arc<Self>, serial: u64) -> Result<Infallible, FleetError> {
        let session = self
            .connect(|link| async move {
                let untimed = AsyncConnectionConfig::new()
                    .set_connection_timeout(None)
                    .set_response_timeout(None);
                let mut connection =
                    link.client.get_multiplexed_async_connection_with_config(&untimed).await?;
                // It fails while the server wants a password, or is still loading its data.
                cmd("PING").exec_async(&mut connection).await?;
                Ok(Session { server: run_id(&mut connection).await?, connection, serial })
            })
            .await?;

        let owed = self.state.with(|state| {
            state.recovering = Some(session.clone());
            state.owed.take()
        });
        if let Err(error) = self.send(&session, &owed).await {
            self.owe(owed, &error);
            return Err(error);
        }
        self.state.change(|state| {
            // It is gone if a newer invalidation has failed meanwhile.
            if let Some(session) = state.recovering.take() {
                state.commands = Health::Up(session);
            }
        });
        self.release_stranded();

        let opened = self.state.until(|state| match &state.commands {
            Health::Down(error) => Some(error.clone()),
            _ => None,
        });
        let ping = || {
            let mut connection = session.connection.clone();
            async move { cmd("PING").query_async(&mut connection).await }
        };
        Err(either(opened, self.watch_heartbeat(ping)).await)
    }

    pub(super) async fn keep_subscription(self: Arc<Self>) {
        let mut retry = Retry::new(&self.monitor, "subscription");
        loop {
            let begun = Instant::now();
            let subscribed = self.connect(|link| async move {
                let mut subscription = link.client.get_async_pubsub().await?;
                subscription.subscribe(&link.protocol.layout.channel).await?;
                Ok(subscription)
            });
            let error = match subscribed.await {
                Ok(subscription) => {
                    self.set_subscription(Health::Up(()));
                    let error = self.listen(subscription).await;
                    self.monitor.count(Event::SubscriptionLost);
                    // The other connection has most likely gone too, and would find out in a call.
                    self.owe([], &error);
                    error
                }
                Err(error) => error,
            };
            self.set_subscription(Health::Down(error.clone()));
            retry.wait(begun, error).await;
        }
    }

    /// Records the subscription's health, and drops the entries if it was lost or is back. They go
    /// after the change, so a load that saw the old state is revoked.
    fn set_subscription(&self, health: Health<()>) {
        self.state.change(|state| {
            if let (Health::Up(()), Health::Down(_))
            | (Health::Down(_) | Health::Late, Health::Up(())) = (&state.subscription, &health)
            {
                self.inbox.post([Notice::All]);
            }
            state.subscription = health;
        });
    }

    async fn listen(&self, subscription: PubSub) -> FleetError {
        let (sink, mut messages) = subscription.split();
        let hear = async {
            while let Some(message) = messages.next().await {
                self.inbox
                    .post(Notice::parse(message.get_payload_bytes(), &self.protocol.instance));
            }
            self.error("the subscription was closed")
        };
        let ping = || {
            let mut sink = sink.clone();
            async move { sink.ping().await }
        };
        either(hear, self.watch_heartbeat(ping)).await
    }
}

/// The server's `run_id`, or nothing if it will not say. A node of a cluster is an error.
async fn run_id(connection: &mut MultiplexedConnection) -> RedisResult<String> {
    let info: String = match cmd("INFO").arg("server").query_async(connection).await {
        Err(refusal) if refusal.code().is_some() => return Ok(String::new()),
        info => info?,
    };
    if info.lines().any(|line| line.ends_with("_mode:cluster")) {
        return Err((ErrorKind::InvalidClientConfig, "Redis Cluster is not supported").into());
    }
    Ok(info.lines().find_map(|line| line.strip_prefix("run_id:")).unwrap_or_default().to_owned())
}
