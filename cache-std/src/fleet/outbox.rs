//! This instance's invalidations, on their way to Redis. They go in order, in batches, and stay in
//! the outbox until Redis has confirmed them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::backlog::MOST_WAITING;
use super::fault::Fault;
use super::format::Notice;
use super::link::{Link, State};
use super::protocol::KEYS_PER_CALL;
use super::session::Session;
use crate::error::FleetError;
use crate::load::tier::Boxed;
use crate::monitor::Event;
use crate::runtime::block_on;

/// A caller that outruns a healthy Redis by this many waits, so that the outbox does not overflow.
const MOST_AHEAD: usize = MOST_WAITING / 2;
/// How long `close` waits for a Redis that is away.
pub(super) const PATIENCE_AT_CLOSE: Duration = Duration::from_secs(2);

impl Link {
    /// Queues `notice` for Redis and the other instances.
    pub(super) fn announce(&self, notice: Notice) {
        let has_room = |state: &mut State| {
            (state.outbox.len() < MOST_AHEAD || state.health.error().is_some()).then_some(())
        };
        if self.state.with(has_room).is_none() {
            block_on(self.state.until(has_room));
        }
        let is_owed = self.state.with(|state| {
            state.outbox.add(notice);
            state.health.error().is_some()
        });
        if is_owed {
            self.monitor.count(Event::SharedError);
        }
        self.signals.outbox.notify_one();
    }

    /// Ends when Redis has all that was announced before this call, or the breaker is open.
    pub(super) fn confirmed(self: &Arc<Self>) -> Boxed<'static, Result<(), FleetError>> {
        let (link, last) = (Arc::clone(self), self.state.with(|state| state.outbox.last()));
        let verdict = move |state: &mut State| match state.outbox.is_done(last) {
            true => Some(Ok(())),
            false => state.health.error().cloned().map(Err),
        };
        let keep_alive = self.keep_alive.upgrade();
        Box::pin(async move {
            let _keep_alive = keep_alive;
            link.state.until(verdict).await
        })
    }

    /// Gives up the leases, and sends them and the outbox. A Redis that is away gets `patience` to come back.
    pub(super) fn close(
        self: &Arc<Self>,
        patience: Duration,
    ) -> Boxed<'static, Result<(), FleetError>> {
        let last = self.state.with(|state| {
            state.leases.close();
            state.outbox.last()
        });
        self.signals.unused_leases.notify_one();
        self.signals.retry_now.notify_one();
        // Leases expire by themselves, so they are not worth waiting for a server that is away.
        let is_settled = move |state: &mut State| {
            let are_released = state.leases.are_released() || state.health.error().is_some();
            (state.outbox.is_done(last) && are_released).then_some(())
        };
        let settled = self.start(|link| async move {
            _ = timeout(patience, link.state.until(is_settled)).await;
        });
        let confirmed = self.confirmed();
        Box::pin(async {
            settled.await;
            confirmed.await
        })
    }

    /// Sends the outbox until a call fails.
    pub(super) async fn send_outbox(&self, session: &Session, sent: &mut Sent) -> Fault {
        loop {
            let Some((notices, last)) = self.state.with(|it| it.outbox.front(KEYS_PER_CALL)) else {
                self.signals.outbox.notified().await;
                continue;
            };
            if let Err(fault) = self.protocol.invalidate(session, &notices).await {
                self.monitor.count(Event::SharedError);
                return fault;
            }
            self.state.change(|state| state.outbox.finish(last));
            sent.add(notices);
        }
    }
}

/// The latest invalidations. A primary that has been replaced may have taken them while other instances
/// already used its successor.
pub(super) struct Sent {
    /// How long it usually takes, at most, to notice a successor.
    span: Duration,
    notices: VecDeque<(Instant, Notice)>,
    /// When the last was sent that is no longer kept.
    forgotten: Option<Instant>,
}

impl Sent {
    pub(super) fn new(span: Duration) -> Self {
        Self { span, notices: VecDeque::new(), forgotten: None }
    }

    fn add(&mut self, notices: Vec<Notice>) {
        let now = Instant::now();
        self.notices.extend(notices.into_iter().map(|notice| (now, notice)));
        let old = self.notices.partition_point(|(at, _)| now - *at > self.span);
        let excess = old.max(self.notices.len().saturating_sub(MOST_AHEAD));
        self.forgotten =
            self.notices.drain(..excess).next_back().map(|(at, _)| at).or(self.forgotten);
    }

    /// What covers all that was sent in the last `time`.
    pub(super) fn take_since(&mut self, time: Duration) -> Vec<Notice> {
        let recent = self.notices.drain(..).filter(|(at, _)| at.elapsed() < time);
        let recent = recent.map(|(_, notice)| notice).collect();
        match self.forgotten.take() {
            Some(at) if at.elapsed() < time => vec![Notice::All],
            _ => recent,
        }
    }
}
