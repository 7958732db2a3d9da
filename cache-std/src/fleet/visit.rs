//! The keys of one load in a fleet: what Redis has for them, and what the origin's answers put there.
//!
//! Whatever Redis does not answer for is loaded without a lease, and is not shared.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use cache_core::Tick;

use super::format::{self, Body, Named, Record};
use super::leases::Lease;
use super::protocol::{Claim, Claimed, Filling, Found, Recency, whole_ms};
use super::{Member, Portable, naming};
use crate::digest::same_as;
use crate::load::Ticket;
use crate::load::call::{Keep, end_with};
use crate::load::tier::{Boxed, Leasing, Reply, TierRequest, Visit};
use crate::monitor::{Event, Monitor};
use crate::runtime::timer::NEVER;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// Bounds how late a waiting instance sees the value.
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// A load waits for this many leases: one whose holder has died, and the next holder's.
const PATIENCE_IN_LEASES: u32 = 2;
/// Redis counts lifetimes in whole milliseconds, from a time that it has rounded down.
const ROUNDING: Duration = Duration::from_millis(1);

/// What becomes of an answer in this instance.
#[derive(Clone, Copy)]
enum LocalCopy {
    /// It only goes to the callers.
    None,
    /// It is kept, at most until `expiry`. Times are by the cache's clock.
    Until { expiry: Duration, refresh: Option<Duration> },
}

const UNLIMITED: LocalCopy = LocalCopy::Until { expiry: NEVER, refresh: None };

fn expiry_of(asked: Duration, ttl: Duration) -> Duration {
    asked.saturating_add(ttl).saturating_sub(ROUNDING)
}

impl LocalCopy {
    /// For a record that had these times left when Redis was asked, at `asked` or after.
    fn of_record(asked: Duration, ttl: Duration, refresh: Option<Duration>) -> Self {
        let expiry = expiry_of(asked, ttl);
        Self::Until { expiry, refresh: refresh.map(|left| asked.saturating_add(left)) }
    }
}

/// The record in `bytes`, with its value or its absence.
fn decode<'b, V: Portable>(monitor: &Monitor, bytes: &'b [u8]) -> Option<(Record<'b>, Option<V>)> {
    let record = Record::parse(bytes)?;
    let value = match record.value {
        [] => None,
        value => Some(monitor.catch_panic("serde", || format::decode(value)).flatten()?),
    };
    Some((record, value))
}

/// The values of `keys` and their expiries, with no load and no lease.
pub(super) async fn read<K: Portable + Hash + Eq, V: Portable>(
    member: &Member<K, V>,
    keys: Vec<&K>,
) -> Vec<Option<(V, Duration)>> {
    let (link, monitor) = (member.link(), &member.entries.local.monitor);
    let name = |key| monitor.catch_panic("serde", || naming::name::<K>(key)).flatten();
    let names = Vec::from_iter(keys.into_iter().map(name));
    let claim =
        |key: &Named| Claim { key: key.clone(), written: Recency::Whenever, takes_stale: false };
    _ = link.connected().await;
    let (claims, asked) = (names.iter().flatten().map(claim).collect(), member.entries.now());
    let mut answers = link.claim(claims, false).await.into_iter();
    let value = |name: Option<Named>| match name.and_then(|_| answers.next()?)?.found {
        Found::Record(bytes, ttl) => Some((decode(monitor, &bytes)?.1?, expiry_of(asked, ttl))),
        _ => None,
    };
    names.into_iter().map(value).collect()
}

struct KeyState {
    /// `None` if it cannot be shared.
    named: Option<Named>,
    written: Recency,
    takes_stale: bool,
    met_unreadable: bool,
    lease: Option<Lease>,
    copy: LocalCopy,
}

pub(super) struct RedisVisit<'m, K, V> {
    member: &'m Member<K, V>,
    request: TierRequest,
    /// By their places.
    keys: HashMap<usize, KeyState>,
    give_up_at: Instant,
    /// What comes before the next round.
    pause: Duration,
}

impl<'m, K: Portable + Hash + Eq, V: Portable> RedisVisit<'m, K, V> {
    pub(super) fn new(member: &'m Member<K, V>, request: TierRequest) -> Self {
        let give_up_at = Instant::now() + member.link().protocol.lease * PATIENCE_IN_LEASES;
        Self { member, request, keys: HashMap::new(), give_up_at, pause: Duration::ZERO }
    }

    fn monitor(&self) -> &'m Monitor {
        &self.member.entries.local.monitor
    }

    fn key(&mut self, place: usize) -> &mut KeyState {
        self.keys.get_mut(&place).expect("a key is asked for first")
    }

    /// What to ask Redis of the key at `place`, if it can be shared.
    fn claim(&mut self, place: usize, ticket: &Ticket<'_, K, V>) -> Option<Claim> {
        let (monitor, has_fallbacks) =
            (self.monitor(), self.member.entries.stale_if_error.is_some());
        let key = self.keys.entry(place).or_insert_with(|| {
            let named = monitor.catch_panic("serde", || naming::name(ticket.key())).flatten();
            if named.is_none() {
                monitor.count(Event::SharedError);
            }
            // A little less, or a clock that runs fast could pass the entry's own value for newer.
            let within = |age| Recency::Within(age - age / 100);
            KeyState {
                named,
                written: self.request.younger_than.map_or(Recency::Whenever, within),
                takes_stale: has_fallbacks
                    && self.request.leasing != Leasing::None
                    && !ticket.has_predecessor(),
                met_unreadable: false,
                lease: None,
                copy: UNLIMITED,
            }
        });
        let (named, written) = (key.named.clone()?, key.written);
        Some(Claim { key: named, written, takes_stale: std::mem::take(&mut key.takes_stale) })
    }

    fn read(&mut self, place: usize, claimed: Claimed<Lease>, asked: Duration) -> Reply<V> {
        let (Claimed { found, mut unreadable, now, .. }, monitor) = (claimed, self.monitor());
        let (request, is_patient) = (self.request, Instant::now() < self.give_up_at);
        let record =
            if let Found::Record(bytes, _) = &found { decode(self.monitor(), bytes) } else { None };
        let key = self.key(place);
        key.written = key.written.fixed_at(now);
        let reply = match (&found, record) {
            (Found::Record(_, ttl), Some((record, value)))
                if value.is_some() || request.takes_absence =>
            {
                let age = Duration::from_micros(now.saturating_sub(record.written));
                let refresh = record.refresh_after.map(|after| after.saturating_sub(age));
                key.copy = LocalCopy::of_record(asked, *ttl, refresh);
                Reply::Found(value)
            }
            (Found::Record(bytes, _), record) => {
                // The next claim passes it over, and takes the lease to replace it.
                key.written = Recency::After(Record::parse(bytes).map_or(now, |it| it.written));
                unreadable = record.is_none();
                Reply::Again
            }
            // What another instance stores may be of no more use than what is there.
            (Found::Busy, _) if unreadable || key.met_unreadable => Reply::Missing,
            (Found::Busy, _) if request.leasing == Leasing::Wait => Reply::Again,
            _ => Reply::Missing,
        };
        if let Found::Leased(lease) = found {
            key.lease = Some(lease);
        }
        if unreadable && !std::mem::replace(&mut key.met_unreadable, true) {
            monitor.count(Event::SharedUndecodable);
        }
        match reply {
            Reply::Found(_) => monitor.count(Event::SharedHit),
            Reply::Missing => monitor.count(Event::SharedMiss),
            Reply::Again if !is_patient => return Reply::Missing,
            Reply::Again => {}
        }
        reply
    }

    async fn ask(&mut self, tickets: Vec<(usize, &Ticket<'_, K, V>)>) -> Vec<Reply<V>> {
        let (member, link) = (self.member, self.member.link());
        if !self.pause.is_zero() {
            link.pause(self.pause).await;
        }
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        let claims =
            tickets.iter().filter_map(|&(place, ticket)| self.claim(place, ticket)).collect();
        let asked = member.entries.now();
        let mut answers =
            link.claim(claims, self.request.leasing != Leasing::None).await.into_iter();
        let mut replies = Vec::new();
        for (place, ticket) in tickets {
            let claimed = self.key(place).named.as_ref().and_then(|_| answers.next()?);
            if let Some((bytes, since)) = claimed.as_ref().and_then(|it| it.stale.as_ref())
                && let Some((_, Some(value))) = decode(self.monitor(), bytes)
            {
                let expiry = asked.saturating_sub(*since + ROUNDING);
                self.monitor().catch_panic("rule", || ticket.keep_expired(value, expiry.into()));
            }
            replies.push(claimed.map_or(Reply::Missing, |it| self.read(place, it, asked)));
        }
        self.catch_up(asked).await;
        replies
    }

    /// Gives up the new leases unless this process has applied the notices from before them, since the
    /// loader may build on a copy that is out of date. It does the same if it is cancelled.
    async fn catch_up(&mut self, asked: Duration) {
        let brief = LocalCopy::of_record(asked, self.member.outage_ttl(), None);
        let leased = self.keys.iter_mut().filter_map(|(&place, key)| {
            let lease = key.lease.take()?;
            key.copy = brief;
            Some((place, lease))
        });
        let leases = Vec::from_iter(leased);
        if !leases.is_empty() && self.member.link().catch_up().await {
            leases.into_iter().for_each(|(place, lease)| self.key(place).lease = Some(lease));
        }
    }

    async fn share(&mut self, found: Vec<(usize, &Ticket<'_, K, V>, Option<&V>)>) {
        let (asked, mut fillings, mut offered) =
            (self.member.entries.now(), Vec::new(), Vec::new());
        for (place, ticket, value) in found {
            let Some(lease) = self.keys.get_mut(&place).and_then(|key| key.lease.take()) else {
                continue;
            };
            let named = self.keys[&place].named.as_ref();
            // A rule that panics does so again as its own key is stored.
            let offer =
                self.monitor().catch_panic("rule", || self.offer(named?, ticket, value, asked));
            let (filling, copy) = offer.flatten().unwrap_or((Filling::Remove, UNLIMITED));
            self.key(place).copy = copy;
            offered.push((place, lease.safe_until));
            fillings.push((lease, filling));
        }
        self.keys.values_mut().for_each(|key| key.lease = None);
        let held = self.member.link().fill(fillings).await;
        for ((place, safe_until), held) in offered.into_iter().zip(held) {
            // It was revoked, so the value may be old, and the notice may still be on its way.
            if held == Some(false) && Instant::now() < safe_until {
                self.key(place).copy = LocalCopy::None;
            }
        }
    }

    /// What to put in Redis, with times drawn by the cache's own settings, and the copy to match. `None`
    /// if it has no time to live.
    fn offer(
        &self,
        key: &Named,
        ticket: &Ticket<'_, K, V>,
        value: Option<&V>,
        asked: Duration,
    ) -> Option<(Filling, LocalCopy)> {
        // A predicate, or a sweep that was still running here, has revoked the load but not its lease.
        if !ticket.is_valid_for(value) {
            return Some((Filling::Keep, UNLIMITED));
        }
        let mut tags = Vec::from_iter(key.equals.as_ref().map(|equals| equals.tag()));
        let (ttl, refresh, window) = match value {
            Some(value) => {
                ticket.list_tags(value, |tag| tags.push(tag.into()));
                let (ttl, refresh) = ticket.draw_times(value);
                (ttl.unwrap_or(self.member.ttl), refresh, self.member.stale_window())
            }
            None => (ticket.draw_absence()?.min(self.member.ttl), None, Duration::ZERO),
        };
        let ttl_ms = u64::try_from(ttl.as_millis()).ok().filter(|&ms| ms > 0)?;
        let head = Body::begin(whole_ms(window), refresh, &tags)?;
        let encode = || {
            let (mut body, Some(value)) = (head.clone(), value) else { return Some(head.clone()) };
            let is_same = same_as(value);
            format::encode(value, &mut body.bytes)?;
            is_same(&format::decode(&body.bytes[head.bytes.len()..])?).then_some(body)
        };
        let body = self.monitor().catch_panic("serde", encode).flatten().unwrap_or_else(|| {
            self.monitor().count(Event::SharedError);
            head.undecodable()
        });
        let copy = LocalCopy::of_record(asked, Duration::from_millis(ttl_ms), refresh);
        Some((Filling::Set { body, keep_ms: ttl_ms + whole_ms(window) }, copy))
    }
}

impl<K: Portable + Hash + Eq, V: Portable> Visit<K, V> for RedisVisit<'_, K, V> {
    fn ask<'a>(
        &'a mut self,
        tickets: Vec<(usize, &'a Ticket<'a, K, V>)>,
    ) -> Boxed<'a, Vec<Reply<V>>> {
        Box::pin(self.ask(tickets))
    }

    fn share<'a>(
        &'a mut self,
        found: Vec<(usize, &'a Ticket<'a, K, V>, Option<&'a V>)>,
    ) -> Boxed<'a, ()> {
        Box::pin(self.share(found))
    }

    fn end(
        &self,
        place: usize,
        ticket: Ticket<'_, K, V>,
        value: Option<V>,
        keep: Keep,
    ) -> Option<V> {
        let (mut expiry, refresh, keep) =
            match self.keys.get(&place).map_or(UNLIMITED, |key| key.copy) {
                LocalCopy::Until { expiry, refresh } => (expiry, refresh, keep),
                LocalCopy::None if keep == Keep::Private => (Duration::ZERO, None, keep),
                LocalCopy::None => (Duration::ZERO, None, Keep::Bypass),
            };
        if !self.member.link().hears() {
            expiry = expiry.min(self.member.entries.now().saturating_add(self.member.outage_ttl()));
        }
        match value {
            Some(value) if keep == Keep::Insert => {
                Some(ticket.fill_until(value, expiry.into(), refresh.map(Tick::from)))
            }
            Some(_) => end_with(ticket, value, keep),
            None => {
                ticket.absent_until(expiry.into());
                None
            }
        }
    }
}
