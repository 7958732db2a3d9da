//! A load in a fleet: from Redis, or else from the origin under a lease.
//!
//! It goes in rounds. A round claims its keys in Redis, takes the values that are there, loads and
//! shares those that it got leases for, and only then pauses for the rest. No lease or permit is held
//! during a pause, so instances with overlapping batches cannot deadlock. Whatever Redis does not
//! answer for is loaded without a lease.

use std::hash::Hash;
use std::time::{Duration, Instant};

use cache_core::Tick;

use super::format::{self, Name, Record};
use super::link::Lease;
use super::protocol::{Claimed, Filling, Found, Recency};
use super::{Member, Portable};
use crate::load::call::{Keep, Load, each};
use crate::load::origin::{Origin, Request};
use crate::load::{Answer, Ticket};
use crate::monitor::Event;
use crate::runtime::rejoin::skipped_time;
use crate::runtime::timer::NEVER;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// Bounds how late a waiting instance sees the value.
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// A load waits for this many leases: one whose holder has died, and the next holder's.
const PATIENCE_IN_LEASES: u32 = 2;
/// Redis counts lifetimes in whole milliseconds, from a time that it has rounded down.
const ROUNDING: Duration = Duration::from_millis(1);

/// A key that has no answer yet.
struct PendingKey {
    /// Where its load is.
    place: usize,
    /// `None` if it cannot be shared.
    name: Option<Name>,
    written: Recency,
    met_unreadable: bool,
}

/// What becomes of an answer in this instance.
#[derive(Clone, Copy)]
enum LocalCopy {
    /// It only goes to the callers.
    None,
    /// It is kept, at most until `expiry`. Times are by the cache's clock.
    Until { expiry: Duration, refresh: Option<Duration> },
}

const UNLIMITED: LocalCopy = LocalCopy::Until { expiry: NEVER, refresh: None };

impl LocalCopy {
    /// For a record that had these times left when Redis was asked, at `asked` or after.
    fn of_record(asked: Duration, ttl: Duration, refresh: Option<Duration>) -> Self {
        let expiry = asked.saturating_add(ttl).saturating_sub(ROUNDING);
        Self::Until { expiry, refresh: refresh.map(|left| asked.saturating_add(left)) }
    }
}

pub(super) struct TierLoad<'a, K, V, E> {
    pub(super) member: &'a Member<K, V>,
    pub(super) origin: &'a Origin<K, V, E>,
    pub(super) request: Request<K, V, E>,
}

/// The loads of one call of the origin. If they are cancelled while their values go to Redis, those
/// are reported as not stored.
struct Query<'a, 'c, K, V, E>(Vec<Load<'c, K, V, E>>, &'a Origin<K, V, E>);

impl<K, V, E> Drop for Query<'_, '_, K, V, E> {
    fn drop(&mut self) {
        for Load { ticket, answer, .. } in self.0.drain(..) {
            if let (Some(ticket), Some(Answer::Own(Ok(Some(value))))) = (ticket, answer) {
                (self.1.not_stored)(ticket.key(), &value);
            }
        }
    }
}

impl<K, V, E> TierLoad<'_, K, V, E>
where
    K: Portable + Hash + Eq,
    V: Portable,
    E: Send + Sync + 'static,
{
    pub(super) async fn run(mut self, loads: &mut [Load<'_, K, V, E>]) {
        let (member, link) = (self.member, self.member.link());
        let written = match self.request {
            // A little less, or a clock that runs fast could pass the entry's own value for newer.
            Request::Reload { age: Some(age), .. } => Recency::Within(age - age / 100),
            _ => Recency::Whenever,
        };
        let key = |(place, load): (_, &Load<'_, K, V, E>)| {
            let name = member.name_of(load.ticket.as_ref()?.key());
            let name = name.inspect_err(|_| link.monitor.count(Event::SharedError)).ok();
            Some(PendingKey { place, name, written, met_unreadable: false })
        };
        let mut waiting: Vec<_> = loads.iter().enumerate().filter_map(key).collect();
        let give_up_at = Instant::now() + link.protocol.lease * PATIENCE_IN_LEASES;
        let mut pause = FIRST_PAUSE;
        loop {
            let named = |key: &PendingKey| Some((key.name.clone()?, key.written));
            let (keys, asked) = (waiting.iter().filter_map(named).collect(), self.now());
            let mut claims =
                link.claim(keys, self.request.keep() == Keep::Insert).await.into_iter();
            let (mut own, mut others) = (Vec::new(), Vec::new());
            for mut key in waiting {
                let Some(claimed) = key.name.as_ref().and_then(|_| claims.next()) else {
                    own.push((key.place, None));
                    continue;
                };
                match self.read(&mut key, claimed, asked) {
                    Read::Answer(value, copy) => {
                        link.monitor.count(Event::SharedHit);
                        loads[key.place].answer = Some(Answer::Own(Ok(value)));
                        self.conclude(&mut loads[key.place], copy);
                    }
                    Read::Again if Instant::now() < give_up_at => others.push(key),
                    Read::Again => own.push((key.place, None)),
                    Read::Origin(lease) => {
                        link.monitor.count(Event::SharedMiss);
                        own.push((key.place, lease));
                    }
                }
            }
            if !own.is_empty() {
                self.query(loads, own).await;
            }
            if others.iter().flat_map(|key| &loads[key.place].ticket).all(Ticket::is_orphaned) {
                return;
            }
            drop(self.request.take_permit());
            link.pause(pause).await;
            (waiting, pause) = (others, (pause * 2).min(LONGEST_PAUSE));
        }
    }

    /// The time as the cache's entries count it.
    fn now(&self) -> Duration {
        self.origin.shield.timer.now() + skipped_time()
    }

    fn read(&self, key: &mut PendingKey, claimed: Claimed<Lease>, asked: Duration) -> Read<V> {
        let (Claimed { found, mut unreadable, now }, monitor) = (claimed, &self.origin.monitor);
        key.written = key.written.fixed_at(now);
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
                    Some(Read::Answer(value, LocalCopy::of_record(asked, ttl, refresh)))
                };
                monitor.catch_panic("serde", decode).flatten().unwrap_or_else(|| {
                    // The next claim passes it over, and takes the lease to replace it.
                    let written = Record::parse(&bytes).map_or(now, |record| record.written);
                    (key.written, unreadable) = (Recency::After(written), true);
                    Read::Again
                })
            }
        };
        if unreadable && !key.met_unreadable {
            key.met_unreadable = true;
            monitor.count(Event::SharedUndecodable);
        }
        read
    }

    /// Calls the origin for the loads at some places, and shares what it finds under their leases.
    async fn query(&mut self, loads: &mut [Load<'_, K, V, E>], own: Vec<(usize, Option<Lease>)>) {
        let (places, leases): (Vec<_>, Vec<_>) = own.into_iter().unzip();
        let own = places.iter().filter_map(|&place| {
            let Load { ticket, after_batch, .. } = &mut loads[place];
            Some(Load { after_batch: *after_batch, ..Load::new(ticket.take()?) })
        });
        let mut query = Query(own.collect(), self.origin);
        self.origin.call(&mut query.0, &mut self.request).await;

        let (asked, mut fillings) = (self.now(), Vec::new());
        let offer = |(load, lease): (&Load<'_, K, V, E>, Option<Lease>)| {
            let Some(Answer::Own(Ok(value))) = &load.answer else { return None };
            let (ticket, lease) = load.ticket.as_ref().zip(lease)?;
            // A rule that panics does so again as its own key is stored.
            let offer = || self.offer(ticket, value.as_ref(), asked);
            let offer = self.origin.monitor.catch_panic("rule", offer);
            let (filling, copy) = offer.unwrap_or((Filling::Remove, UNLIMITED));
            let safe_until = lease.safe_until;
            fillings.push((lease, filling));
            Some((safe_until, copy))
        };
        let offers = Vec::from_iter(query.0.iter().zip(leases).map(offer));
        let mut held = self.member.link().fill(fillings).await.into_iter();
        each(query.0.iter_mut().zip(offers).zip(places), |((load, offer), place)| {
            let copy = offer.map_or(UNLIMITED, |(safe_until, copy)| match held.next() {
                // It was revoked, so the value may be old, and the notice may still be on its way.
                Some(false) if Instant::now() < safe_until => LocalCopy::None,
                _ => copy,
            });
            self.conclude(load, copy);
            // It is still open if its batch is to be split.
            (loads[place].ticket, loads[place].answer) = (load.ticket.take(), load.answer.take());
        });
    }

    /// What to put in Redis, with times drawn by the cache's own settings, and the copy to match.
    fn offer(
        &self,
        ticket: &Ticket<'_, K, V>,
        value: Option<&V>,
        asked: Duration,
    ) -> (Filling, LocalCopy) {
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
        let Some(body) = self.origin.monitor.catch_panic("serde", encode).flatten() else {
            self.origin.monitor.count(Event::SharedError);
            return (Filling::Remove, UNLIMITED);
        };
        let copy = LocalCopy::of_record(asked, Duration::from_millis(ttl_ms), refresh);
        (Filling::Set { body, ttl_ms }, copy)
    }

    /// Ends a load with what was found for it, if anything was.
    fn conclude(&self, load: &mut Load<'_, K, V, E>, copy: LocalCopy) {
        let Some((ticket, value)) = load.take_found() else { return };
        let (mut expiry, refresh) = match copy {
            LocalCopy::Until { expiry, refresh } => (expiry, refresh),
            LocalCopy::None => (Duration::ZERO, None),
        };
        if !self.member.link().is_subscribed() {
            expiry = expiry.min(self.now().saturating_add(self.member.outage_ttl));
        }
        let keep = matches!(copy, LocalCopy::Until { .. }) && self.request.keep() == Keep::Insert;
        load.answer = Some(Answer::Own(Ok(match value {
            Some(value) if keep => {
                Some(ticket.fill_until(value, expiry.into(), refresh.map(Tick::from)))
            }
            Some(value) => Some(ticket.share(value)),
            None => {
                ticket.absent_until(expiry.into());
                None
            }
        })));
    }
}

/// What a claim means for its key.
enum Read<V> {
    Answer(Option<V>, LocalCopy),
    Origin(Option<Lease>),
    Again,
}
