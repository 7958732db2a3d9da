//! Keeps a link's two connections, one for commands and one that hears invalidations, and judges its
//! [`Health`].
//!
//! The link is up while probes find that the server takes invalidations, and that it is the one with the
//! subscription. A failed call only opens the breaker, and costs no entries if a new session passes that
//! test within a heartbeat. Otherwise anything may have been missed, so the entries are distrusted: once
//! as the link goes down, and again before it is up.

use std::convert::Infallible;
use std::future::pending;
use std::mem::replace;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::internal::Backoff;
use futures_util::StreamExt;
use redis::aio::PubSub;
use redis::{Client, Value};
use tokio::sync::mpsc;
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};

use super::connector::BEATS_PER_LOOK;
use super::fault::{Fault, in_time};
use super::format::Notice;
use super::inbox::{Inbox, News};
use super::link::{Health, Link};
use super::outbox::Sent;
use super::session::Session;
use crate::error::FleetError;
use crate::monitor::Event;
use crate::platform::random;
use crate::runtime::either;

const FIRST_RETRY: Duration = Duration::from_millis(50);
/// Bounds how late a recovery is noticed.
const LONGEST_RETRY: Duration = Duration::from_secs(1);

struct Supervisor<'l> {
    link: &'l Link,
    heartbeat: Duration,
    sent: Sent,
    /// The `run_id` of the server that `sent` went to.
    server: String,
    /// Failures in a row, and the last of them that was reported.
    failures: u32,
    reported: Option<FleetError>,
}

pub(super) async fn supervise(link: Arc<Link>) {
    let (link, heartbeat) = (&*link, link.connector.settings.heartbeat);
    let sent = Sent::new(2 * BEATS_PER_LOOK * heartbeat);
    let mut supervisor =
        Supervisor { link, heartbeat, sent, server: String::new(), failures: 0, reported: None };
    loop {
        let Err(fault) = supervisor.serve().await;
        let error = link.connector.error(&fault);
        // The entries go after the change, so a load that saw the old state is revoked.
        let former = link.state.change(|it| replace(&mut it.health, Health::Down(error.clone())));
        if let (Health::Up(_) | Health::Broken(_), Some(inbox)) = (former, &link.inbox) {
            link.monitor.count(Event::SubscriptionLost);
            inbox.post(News::Gap);
        }
        supervisor.back_off("subscription", error).await;
    }
}

impl Supervisor<'_> {
    /// Reports `error` if it is new, and waits before the next attempt.
    async fn back_off(&mut self, connection: &'static str, error: FleetError) {
        if self.reported.as_ref() != Some(&error) {
            self.link.monitor.disconnected(connection, self.reported.insert(error));
        }
        let delay = Backoff::new(FIRST_RETRY, LONGEST_RETRY).delay(self.failures, random::draw());
        self.failures = self.failures.saturating_add(1);
        _ = timeout(delay, self.link.signals.retry_now.notified()).await;
    }

    async fn connect(&self) -> Result<(Session, Client), Fault> {
        self.link.connector.attempt(Arc::clone(&self.link.connector).connect()).await
    }

    /// Subscribes, and keeps the link up for as long as that subscription can be trusted.
    async fn serve(&mut self) -> Result<Infallible, Fault> {
        let (link, (session, home)) = (self.link, self.connect().await?);
        let Some(inbox) = &link.inbox else { return self.keep_commands(session).await };
        let channel = session.layout.channel.clone();
        let channels = [channel.clone(), session.layout.channel_of(link.protocol.instance)];
        let subscribe = async move {
            let mut subscription = home.get_async_pubsub().await?;
            // The crate would take the first confirmation of several for the last.
            for channel in channels {
                subscription.subscribe(channel).await?;
            }
            Ok(subscription)
        };
        let subscription = link.connector.attempt(subscribe).await?;
        let listen = async { Err(listen(link, inbox, subscription, &channel).await) };
        either(listen, self.keep_commands(session)).await
    }

    async fn keep_commands(&mut self, session: Session) -> Result<Infallible, Fault> {
        let link = self.link;
        let mut session = self.adopt(session).await?;
        if let Some(inbox) = &link.inbox
            && link.state.with(|state| state.health.error().is_some())
        {
            // A listener that calls Redis meanwhile fails at once, and so cannot wait for this.
            inbox.post(News::Gap);
            inbox.applied(inbox.last()).await;
        }
        let former =
            link.state.change(|it| replace(&mut it.health, Health::Up(Arc::clone(&session))));
        if let (Health::Late, Some(inbox)) = (former, &link.inbox) {
            inbox.post(News::Gap);
        }
        loop {
            let begun = Instant::now();
            let error = self.work(&session).await;
            // A session that fails soon does not count as a recovery.
            if begun.elapsed() > LONGEST_RETRY {
                (self.failures, self.reported) = (0, None);
            }
            self.back_off("commands", error).await;
            session = in_time(self.heartbeat, self.reconnect()).await?;
            link.state.change(|state| state.health = Health::Up(Arc::clone(&session)));
        }
    }

    /// Tries until a server answers, for better or worse.
    async fn reconnect(&mut self) -> Result<Arc<Session>, Fault> {
        loop {
            let attempt = async {
                let (session, _) = self.connect().await?;
                self.adopt(session).await
            };
            match attempt.await {
                Err(Fault::Late(_)) => {}
                result => return result,
            }
        }
    }

    /// Tests `session`. If it has another server, that is owed what the last one took in its time.
    async fn adopt(&mut self, session: Session) -> Result<Arc<Session>, Fault> {
        let (link, asked) = (self.link, Instant::now());
        let ledger_age = link.probe(&session, link.protocol.timeout.max(self.heartbeat)).await?;
        if session.run_id != self.server && !session.is_cluster() && !ledger_age.is_zero() {
            let owed = self.sent.take_since(ledger_age + asked.elapsed());
            link.state.with(|state| owed.into_iter().for_each(|notice| state.outbox.add(notice)));
        }
        self.server.clone_from(&session.run_id);
        Ok(Arc::new(session))
    }

    /// Does a session's background work until the breaker opens, and says why it did.
    async fn work(&mut self, session: &Arc<Session>) -> FleetError {
        let (link, heartbeat) = (self.link, self.heartbeat);
        let beat = async {
            loop {
                sleep(heartbeat).await;
                if let Err(fault) = link.probe(session, heartbeat).await {
                    return fault;
                }
            }
        };
        let release = async {
            link.release_unused().await;
            pending().await
        };
        let own_fault = async {
            let send = link.send_outbox(session, &mut self.sent);
            let fault = either(either(send, release), either(beat, link.connector.watch(session)));
            link.trip(session, &fault.await)
        };
        either(link.state.until(|state| state.health.error().cloned()), own_fault).await
    }
}

/// Posts the notices on `channel`, and pings for the heartbeat and for loads, until either fails.
async fn listen(link: &Link, inbox: &Inbox, subscription: PubSub, channel: &str) -> Fault {
    let ((mut sink, mut messages), (pings, mut waiters)) =
        (subscription.split(), mpsc::unbounded_channel());
    link.state.with(|state| state.pings = Some(pings));
    let (own, heartbeat) =
        (link.protocol.instance.to_be_bytes(), link.connector.settings.heartbeat);
    let hear = async {
        while let Some(message) = messages.next().await {
            if message.get_channel_name() == channel
                && let Some(notice) = Notice::parse(message.get_payload_bytes(), &own)
            {
                inbox.post(notice.into());
            }
        }
        Fault::other("the subscription was closed")
    };
    let ping = async {
        loop {
            let mut waiting = Vec::new();
            _ = timeout(heartbeat, waiters.recv_many(&mut waiting, usize::MAX)).await;
            let pong = async { sink.ping::<Value>().await?.extract_error() };
            if let Err(fault) = in_time(heartbeat, pong).await {
                return fault;
            }
            waiting.into_iter().for_each(|waiter| _ = waiter.send(()));
        }
    };
    // Polled first and never cut short, so all that came before a pong is posted when that is seen.
    either(unconstrained(hear), ping).await
}
