//! A load in a fleet: from Redis, or else from the origin under a lease.
//!
//! It goes in rounds. A round claims its keys in Redis, takes the values that are there, loads and
//! shares those that it got leases for, and only then pauses for the rest. No lease or permit is held
//! during a pause, so instances with overlapping batches cannot deadlock. Whatever Redis does not
//! answer for is loaded without a lease.

use std::hash::Hash;
use std::iter::repeat_with;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::Tick;

use super::format::{self, Name, Record};
use super::link::Lease;
use super::protocol::{Claimed, Filling, Found, Written};
use super::{Member, Portable};
use crate::LoadError;
use crate::load::origin::Origin;
use crate::load::tier::Errand;
use crate::load::{Keep, Loaded, Ticket, refuse};
use crate::monitor::{Event, Purpose};
use crate::runtime::inside;
use crate::runtime::timer::NEVER;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// Bounds how late a waiting instance sees the value.
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// A load waits for this many leases: one whose holder has died, and the next holder's.
const PATIENCE_IN_LEASES: u32 = 2;
/// Redis counts lifetimes in whole milliseconds, from a time that it has rounded down.
const ROUNDING: Duration = Duration::from_millis(1);

/// A key that has no answer yet.
struct Want<'a, K, V> {
    place: usize,
    ticket: Ticket<'a, K, V>,
    /// `None` if it cannot be shared.
    name: Option<Name>,
    written: Written,
    met_unreadable: bool,
}

/// What becomes of an answer in this instance.
#[derive(Clone, Copy)]
enum Copying {
    /// It only goes to the callers.
    None,
    /// It is kept, at most until `expiry`. Times are by the cache's clock.
    Until { expiry: Duration, refresh: Option<Duration> },
}

const UNLIMITED: Copying = Copying::Until { expiry: NEVER, refresh: None };

impl Copying {
    /// For a record that had these times left when Redis was asked, at `asked` or after.
    fn of_record(asked: Duration, ttl: Duration, refresh: Option<Duration>) -> Self {
        let expiry = asked.saturating_add(ttl).saturating_sub(ROUNDING);
        Self::Until { expiry, refresh: refresh.map(|left| asked.saturating_add(left)) }
    }
}

struct Load<'a, K, V, E> {
    member: &'a Member<K, V>,
    source: &'a Origin<K, V, E>,
    errand: Errand,
    answers: Vec<Option<Loaded<V, E>>>,
}

pub(super) async fn run<'a, K, V, E>(
    member: &'a Member<K, V>,
    source: &'a Origin<K, V, E>,
    tickets: Vec<Ticket<'a, K, V>>,
    errand: Errand,
) -> Vec<Loaded<V, E>>
where
    K: Portable + Hash + Eq,
    V: Portable,
    E: Send + Sync + 'static,
{
    let held: Vec<_> = tickets.iter().map(Ticket::id).collect();
    let answers = repeat_with(|| None).take(tickets.len()).collect();
    let mut load = Load { member, source, errand, answers };
    // A loader, a listener or serde must not wait for any ticket that is held here.
    inside(&held, load.rounds(tickets)).await;
    load.answers.into_iter().map(|answer| answer.unwrap_or(Err(LoadError::Overloaded))).collect()
}

impl<'a, K, V, E> Load<'a, K, V, E>
where
    K: Portable + Hash + Eq,
    V: Portable,
    E: Send + Sync + 'static,
{
    async fn rounds(&mut self, tickets: Vec<Ticket<'a, K, V>>) {
        let (member, link) = (self.member, &self.member.link);
        let written = match self.errand {
            // A little less, or a clock that runs fast could pass the entry's own value for newer.
            Errand::Refresh { age: Some(age), .. } => Written::Within(age - age / 100),
            _ => Written::Whenever,
        };
        let want = |(place, ticket): (_, Ticket<'a, K, V>)| {
            let name = member.name_of(ticket.key());
            let name = name.inspect_err(|_| link.monitor.count(Event::SharedError)).ok();
            Want { place, ticket, name, written, met_unreadable: false }
        };
        let mut waiting: Vec<_> = tickets.into_iter().enumerate().map(want).collect();
        let give_up_at = Instant::now() + link.protocol.lease * PATIENCE_IN_LEASES;
        let mut pause = FIRST_PAUSE;
        loop {
            let named = |want: &Want<'a, K, V>| Some((want.name.clone()?, want.written));
            let (keys, asked) =
                (waiting.iter().filter_map(named).collect(), self.source.timer.now());
            let mut claims = link.claim(keys, self.errand.keep() == Keep::Store).await.into_iter();
            let (mut own, mut others) = (Vec::new(), Vec::new());
            for mut want in waiting {
                let Some(claimed) = want.name.as_ref().and_then(|_| claims.next()) else {
                    own.push((want, None));
                    continue;
                };
                match self.read(&mut want, claimed, asked) {
                    Read::Answer(value, copying) => {
                        link.monitor.count(Event::SharedHit);
                        self.land(want, value, copying);
                    }
                    Read::Again if Instant::now() < give_up_at => others.push(want),
                    Read::Again => own.push((want, None)),
                    Read::Origin(lease) => {
                        link.monitor.count(Event::SharedMiss);
                        own.push((want, lease));
                    }
                }
            }
            if !own.is_empty() {
                self.query(own).await;
            }
            if others.iter().all(|want| want.ticket.is_orphaned()) {
                return;
            }
            drop(self.errand.take_permit());
            link.pause(pause).await;
            (waiting, pause) = (others, (pause * 2).min(LONGEST_PAUSE));
        }
    }

    fn read(&self, want: &mut Want<'a, K, V>, claimed: Claimed<Lease>, asked: Duration) -> Read<V> {
        let (Claimed { found, mut unreadable, now }, monitor) = (claimed, &self.source.monitor);
        want.written = want.written.fixed_at(now);
        let read = match found {
            Found::Leased(lease) => Read::Origin(Some(lease)),
            Found::Missing => Read::Origin(None),
            Found::Busy => Read::Again,
            Found::Record(bytes, ttl) => {
                let decode = || {
                    let record = Record::parse(&bytes)?;
                    let value = match record.value {
                        [] => None,
                        value => Some(format::decode(value)?),
                    };
                    let age = Duration::from_micros(now.saturating_sub(record.written));
                    let refresh = record.refresh_after.map(|after| after.saturating_sub(age));
                    Some(Read::Answer(value, Copying::of_record(asked, ttl, refresh)))
                };
                monitor.contain("serde", decode).flatten().unwrap_or_else(|| {
                    // The next claim passes it over, and takes the lease to replace it.
                    let written = Record::parse(&bytes).map_or(now, |record| record.written);
                    (want.written, unreadable) = (Written::After(written), true);
                    Read::Again
                })
            }
        };
        if unreadable && !want.met_unreadable {
            want.met_unreadable = true;
            monitor.count(Event::SharedUndecodable);
        }
        read
    }

    /// One call of the loader.
    async fn query(&mut self, own: Vec<(Want<'a, K, V>, Option<Lease>)>) {
        let (source, purpose) = (self.source, self.errand.purpose());
        let (mut wants, leases): (Vec<_>, Vec<_>) = own.into_iter().unzip();
        let permit = match self.errand.take_permit() {
            Some(permit) => Ok(Some(permit)),
            None => source.admit(purpose).await,
        };
        let permit = match permit {
            Ok(permit) => permit,
            Err(why) => {
                for Want { place, ticket, .. } in wants {
                    self.answers[place] = Some(Err(refuse(ticket, why)));
                }
                return;
            }
        };
        if wants.iter().any(|want| want.ticket.is_orphaned()) {
            return;
        }
        wants.iter_mut().for_each(|want| want.ticket.restart_timing());
        let tickets: Vec<_> = wants.iter().map(|want| &want.ticket).collect();
        let loaded = if let Errand::Batch = self.errand {
            let found = source.ask_many(&tickets, permit).await;
            found.map(|mut found| tickets.iter().map(|ticket| found.remove(ticket.key())).collect())
        } else {
            let old = (purpose == Purpose::Refresh).then(|| tickets[0].current()).flatten();
            source.ask(tickets[0], purpose, old, permit).await.map(|value| vec![value])
        };
        match loaded {
            Ok(values) => self.share(wants, leases, values).await,
            Err((failure, error)) => {
                let error = error.unwrap_or(LoadError::Panicked);
                for Want { place, ticket, .. } in wants {
                    ticket.fail(Arc::clone(&failure));
                    self.answers[place] = Some(Err(error.clone()));
                }
            }
        }
    }

    async fn share(
        &mut self,
        wants: Vec<Want<'a, K, V>>,
        leases: Vec<Option<Lease>>,
        values: Vec<Option<V>>,
    ) {
        let asked = self.source.timer.now();
        let (mut fillings, mut offers) = (Vec::new(), Vec::new());
        for ((want, lease), value) in wants.iter().zip(leases).zip(&values) {
            offers.push(lease.map(|lease| {
                let (filling, copying) = self.offer(&want.ticket, value.as_ref(), asked);
                let offer = (lease.safe_until, copying);
                fillings.push((lease, filling));
                offer
            }));
        }
        let mut held = self.member.link.fill(fillings).await.into_iter();
        for ((want, offer), value) in wants.into_iter().zip(offers).zip(values) {
            let copying = offer.map_or(UNLIMITED, |(safe_until, copying)| match held.next() {
                // It was revoked, so the value may be old, and the notice may still be on its way.
                Some(false) if Instant::now() < safe_until => Copying::None,
                _ => copying,
            });
            self.land(want, value, copying);
        }
    }

    /// What to put in Redis, with times drawn by the cache's own settings, and the copy to match.
    fn offer(
        &self,
        ticket: &Ticket<'a, K, V>,
        value: Option<&V>,
        asked: Duration,
    ) -> (Filling, Copying) {
        let mut tags = Vec::new();
        let (ttl, refresh) = match value {
            Some(value) => {
                ticket.list_tags(value, |tag| tags.push(tag.to_owned()));
                let (ttl, refresh) = ticket.draw_times(value);
                (ttl.unwrap_or(self.member.ttl), refresh)
            }
            None => (ticket.draw_absence().unwrap_or_default().min(self.member.ttl), None),
        };
        let ttl_ms = u64::try_from(ttl.as_millis()).unwrap_or_default();
        if ttl_ms == 0 {
            return (Filling::Remove, UNLIMITED);
        }
        let encode = || {
            let mut body = format::begin_body(refresh, &tags)?;
            value.map_or(Some(()), |value| format::encode(value, &mut body)).map(|()| body)
        };
        let Some(body) = self.source.monitor.contain("serde", encode).flatten() else {
            self.source.monitor.count(Event::SharedError);
            return (Filling::Remove, UNLIMITED);
        };
        let copying = Copying::of_record(asked, Duration::from_millis(ttl_ms), refresh);
        (Filling::Store { body, ttl_ms }, copying)
    }

    fn land(
        &mut self,
        Want { place, ticket, .. }: Want<'a, K, V>,
        value: Option<V>,
        copying: Copying,
    ) {
        let (mut expiry, refresh) = match copying {
            Copying::Until { expiry, refresh } => (expiry, refresh),
            Copying::None => (Duration::ZERO, None),
        };
        if !self.member.link.is_subscribed() {
            expiry = expiry.min(self.source.timer.now().saturating_add(self.member.outage_ttl));
        }
        let keep = matches!(copying, Copying::Until { .. }) && self.errand.keep() == Keep::Store;
        self.answers[place] = Some(Ok(match value {
            Some(value) if keep => {
                Some(ticket.fill_until(value, expiry.into(), refresh.map(Tick::from)))
            }
            Some(value) => Some(ticket.share(value)),
            None => {
                ticket.absent_until(expiry.into());
                None
            }
        }));
    }
}

/// What a claim means for its key.
enum Read<V> {
    Answer(Option<V>, Copying),
    Origin(Option<Lease>),
    Again,
}
