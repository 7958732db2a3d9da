//! Takes leases, and sees that each is released: by its load, or else as soon as Redis answers.

use std::sync::Arc;
use std::time::Instant;

use slab::Slab;

use super::backlog::Serial;
use super::format::{Name, Token};
use super::link::{Link, State};
use super::protocol::{Claim, Claimed, Filling, Release};
use super::session::Session;

/// Of the leases that a failure leaves behind, any more are left to expire.
const MOST_STRANDED: usize = 4096;

#[derive(Default)]
pub(super) struct Leases {
    /// Counts the tokens that this instance has used.
    tokens: u128,
    held: Slab<Release>,
    /// Those that this instance may hold, and has no use for.
    unused: Vec<Release>,
    is_closed: bool,
}

impl Leases {
    /// Gives up those that are held, and takes no more.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        self.unused.extend(self.held.iter().map(|(_, lease)| lease.clone()));
    }

    pub(super) fn are_released(&self) -> bool {
        self.unused.is_empty()
    }
}

/// The right to load a key for the fleet. Dropping it lets another instance try.
pub(super) struct Lease {
    link: Arc<Link>,
    /// Its place among those that are held, until it is released.
    place: Option<usize>,
    /// Redis cannot have let it lapse before this.
    pub(super) safe_until: Instant,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(place) = self.place {
            self.link
                .state
                .with(|State { leases, .. }| leases.unused.push(leases.held.remove(place)));
            self.link.signals.unused_leases.notify_one();
        }
    }
}

impl Link {
    /// Answers for each of `claims` that Redis did. It takes leases if asked to, unless it is closed.
    pub(super) async fn claim(
        self: &Arc<Self>,
        claims: Vec<Claim>,
        takes_leases: bool,
    ) -> Vec<Option<Claimed<Lease>>> {
        let (sent, token) = self.state.with(|State { outbox, leases, .. }| {
            leases.tokens += 1;
            let token = (self.protocol.instance ^ leases.tokens).to_be_bytes();
            (outbox.last(), (takes_leases && !leases.is_closed).then_some(token))
        });
        let claim = move |link: Arc<Self>| async move {
            let (link, claims) = (&link, &claims);
            let call = |session: Arc<Session>, index: usize, places: Vec<usize>| async move {
                let claims = Vec::from_iter(places.into_iter().map(|place| &claims[place]));
                let safe_until = Instant::now() + link.protocol.lease;
                let hold =
                    |name: &Name| link.hold(unused(name, token.unwrap_or_default()), safe_until);
                let partition = &session.layout.partitions[index];
                let claimed = link.protocol.claim(&session, partition, &claims, token, hold).await;
                if let Some(token) = token
                    && claimed.as_ref().is_err_and(|fault| !fault.is_resharding())
                {
                    // A server that was only slow will still grant them.
                    link.strand(claims.iter().map(|claim| unused(&claim.key.name, token)));
                }
                claimed
            };
            let names = claims.iter().map(|claim| &claim.key.name[..]).collect();
            link.call_for_each(&link.claims, sent, names, call).await
        };
        self.start(claim).await.unwrap_or_default()
    }

    fn hold(self: &Arc<Self>, lease: Release, safe_until: Instant) -> Lease {
        let place = self.state.with(|state| state.leases.held.insert(lease));
        Lease { link: Arc::clone(self), place: Some(place), safe_until }
    }

    /// Releases `leases`, and says for each that Redis answered for whether it still held.
    pub(super) async fn fill(self: &Arc<Self>, leases: Vec<(Lease, Filling)>) -> Vec<Option<bool>> {
        let release = |(mut lease, filling): (Lease, _)| {
            let place = lease.place.take()?;
            Some(Release { filling, ..self.state.with(|state| state.leases.held.remove(place)) })
        };
        let leases = Vec::from_iter(leases.into_iter().filter_map(release));
        if leases.is_empty() {
            return Vec::new();
        }
        let fill = |link: Arc<Self>| async move {
            let held = link.release(&leases).await;
            let unanswered = leases.iter().zip(&held).filter(|(_, held)| held.is_none());
            link.strand(unanswered.map(|(lease, _)| unused(&lease.name, lease.token)));
            held
        };
        self.start(fill).await.unwrap_or_default()
    }

    async fn release(&self, leases: &[Release]) -> Vec<Option<bool>> {
        let call = |session: Arc<Session>, index: usize, places: Vec<usize>| async move {
            let leases = Vec::from_iter(places.into_iter().map(|place| &leases[place]));
            self.protocol.fill(&session, &session.layout.partitions[index], &leases).await
        };
        let names = leases.iter().map(|lease| &lease.name[..]).collect();
        self.call_for_each(&self.fills, Serial::default(), names, call).await
    }

    fn strand(&self, leases: impl Iterator<Item = Release>) {
        self.state.with(|state| {
            let room = MOST_STRANDED.saturating_sub(state.leases.unused.len());
            state.leases.unused.extend(leases.take(room));
        });
        self.signals.unused_leases.notify_one();
    }

    /// Releases unused leases together, to spare the fleet the wait for them. It ends when the breaker opens.
    pub(super) async fn release_unused(&self) {
        loop {
            let leases = self.state.with(|state| state.leases.unused.clone());
            if leases.is_empty() {
                self.signals.unused_leases.notified().await;
                continue;
            }
            self.release(&leases).await;
            let is_up = self.state.change(|state| {
                let is_up = state.health.error().is_none();
                state.leases.unused.drain(..if is_up { leases.len() } else { 0 });
                is_up
            });
            if !is_up {
                return;
            }
        }
    }
}

fn unused(name: &Name, token: Token) -> Release {
    Release { name: name.clone(), token, filling: Filling::Keep }
}
