//! Claims, and the tickets and flights that they give, used in any order.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use cache_core::{Claim, Flight, Outcome, Reload, Ticket};

use super::writes::offer;
use super::{cache, call, call_with, stage};
use crate::cache::input::{Ending, Item, Times};
use crate::cache::model;
use crate::cache::model::{Effect, KeyId, Landing, Model, SeatId};
use crate::cache::platform::Watched;
use crate::cache::probes::{Key, Value, waker};
use crate::pick::{Amount, Pick};

pub struct HeldTicket {
    ticket: Ticket<'static, Key, Value, Watched>,
    /// Unless it is, it borrows the cache.
    detached: bool,
}

pub struct HeldFlight {
    flight: Flight<Value, Watched>,
    seat: SeatId,
}

fn hold(ticket: Ticket<'static, Key, Value, Watched>, detached: bool) {
    stage(|stage| stage.tickets.push(HeldTicket { ticket, detached }));
}

fn board(flight: Flight<Value, Watched>) {
    let seat = model(|model| model.board(flight.id()));
    stage(|stage| stage.flights.push(HeldFlight { flight, seat }));
}

pub fn claim(id: KeyId) {
    call_with(id, |key| {
        model(Model::may_touch);
        match cache().claim(key) {
            Claim::Hit(value) => model(|model| model.claimed_value(value.id(), false)),
            Claim::Due(value) => model(|model| model.claimed_value(value.id(), true)),
            Claim::Load(ticket) => {
                assert_eq!(ticket.key().id(), id);
                model(|model| model.claimed_ticket(ticket.id()));
                hold(ticket, false);
            }
            Claim::Wait(flight) => {
                model(|model| model.claimed_flight(flight.id()));
                board(flight);
            }
        }
    });
}

pub fn claim_refresh(key: KeyId, only_if_due: bool) {
    call(Some(key), || {
        let when = if only_if_due { Reload::IfDue } else { Reload::Now };
        let ticket = cache().claim_refresh(Key::new(key), when);
        model(|model| model.claimed_refresh(ticket.as_ref().map(Ticket::id), only_if_due));
        ticket.into_iter().for_each(|ticket| hold(ticket, true));
    });
}

pub fn with_ticket(pick: Pick, act: impl FnOnce(HeldTicket)) {
    if let Some(held) = stage(|stage| pick.take(&mut stage.tickets)) {
        use_ticket(held, act);
    }
}

/// The load ends with the call, abandoned, unless `act` says otherwise.
fn use_ticket(held: HeldTicket, act: impl FnOnce(HeldTicket)) {
    call(Some(held.ticket.key().id()), || {
        model(|model| model.take_ticket(held.ticket.id()));
        act(held);
    });
}

pub fn start(HeldTicket { ticket, detached }: HeldTicket) {
    let started = ticket.start();
    model(|model| model.started(started.is_some()));
    started.into_iter().for_each(|ticket| hold(ticket, detached));
}

pub fn hand_off(held: HeldTicket) {
    let (ticket, flight) = cache().hand_off(held.ticket);
    assert_eq!(ticket.id(), flight.id());
    model(Model::keep_ticket);
    hold(ticket, true);
    board(flight);
}

pub fn current(HeldTicket { ticket, detached }: HeldTicket) {
    let value = ticket.current();
    model(|model| model.saw(value.as_ref().map(Value::id)));
    model(Model::keep_ticket);
    hold(ticket, detached);
}

pub fn end(HeldTicket { ticket, .. }: HeldTicket, ending: Ending) {
    match ending {
        Ending::Fill(item) => {
            let value = offer(item, Times::default());
            let id = value.id();
            model(|model| model.landing(Landing::Loaded(id)));
            let value = ticket.fill(value);
            assert_eq!(value.id(), id, "the loader gets its value back");
            model(Model::landed);
        }
        Ending::Absent => {
            model(|model| model.intend(Effect::Remove(ticket.key().id())));
            model(|model| model.landing(Landing::Absent));
            ticket.absent();
            model(Model::landed);
        }
        Ending::Fail => {
            model(|model| model.landing(Landing::Failed));
            let failure = Arc::new(ticket.id());
            ticket.fail(failure);
            model(Model::landed);
        }
        Ending::Drop => drop(ticket),
    }
}

/// Says whether the flight is still worth holding.
fn poll_once(HeldFlight { flight, seat }: &mut HeldFlight) -> bool {
    model(|model| model.wake(*seat));
    let waker = waker(*seat);
    let outcome = Pin::new(&mut *flight).poll(&mut Context::from_waker(&waker));
    let landing = match &outcome {
        Poll::Pending => None,
        Poll::Ready(Outcome::Loaded(value)) => Some(Landing::Loaded(value.id())),
        Poll::Ready(Outcome::Absent) => Some(Landing::Absent),
        Poll::Ready(Outcome::Failed(failure)) => {
            assert_eq!(failure.downcast_ref(), Some(&flight.id()), "another load's failure");
            Some(Landing::Failed)
        }
        Poll::Ready(_) => Some(Landing::Abandoned),
    };
    model(|model| model.polled(*seat, landing));
    landing.is_none()
}

pub fn poll(pick: Pick) {
    let Some(mut held) = stage(|stage| pick.take(&mut stage.flights)) else { return };
    call(None, || {
        if poll_once(&mut held) {
            stage(|stage| stage.flights.push(held));
        } else {
            drop(held);
        }
    });
}

pub fn drop_flight(pick: Pick) {
    let Some(held) = stage(|stage| pick.take(&mut stage.flights)) else { return };
    model(|model| model.wake(held.seat));
    call(None, || drop(held));
}

pub fn end_borrowed_tickets() {
    while let Some(held) = stage(|stage| stage.tickets.extract_if(.., |held| !held.detached).next())
    {
        use_ticket(held, drop);
    }
}

/// With the cache gone, no waiter is left asleep, and tickets do no harm.
pub fn outlive(tickets: Vec<HeldTicket>, flights: Vec<HeldFlight>) {
    model(|model| model.audit_flights());
    for mut held in flights {
        call(None, move || assert!(!poll_once(&mut held), "a flight outlasted its cache"));
    }
    for HeldTicket { ticket, .. } in tickets {
        call(Some(ticket.key().id()), || {
            let item = Item { weight: Amount(1), times: Times::default(), tag: None };
            assert!(ticket.current().is_none());
            let value = ticket.fill(offer(item, Times::default()));
            model(Model::withdraw);
            drop(value);
        });
    }
}
