//! Plays the script. Each operation is one or more [`call`]s, and hooks run further ones inside.

mod control;
mod loads;
pub mod race;
mod reads;
mod writes;

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;
use std::vec;

use super::hooks::{self, Injected};
use super::input::{AnyKey, Line, Op, Settings};
use super::model::{KeyId, Model};
use super::probes::Key;
use super::{Cache, model, platform};
use crate::source::Source;

/// Long scripts of bulk operations would take the time of thousands of short ones.
const MAX_BULK_CALLS: usize = 1500;

/// What operations leave for later ones. Nothing is dropped while this is borrowed.
struct Stage {
    cache: &'static Cache,
    script: vec::IntoIter<Line>,
    source: Source,
    key_mask: u8,
    bulk_calls: usize,
    tickets: Vec<loads::HeldTicket>,
    flights: Vec<loads::HeldFlight>,
    walk: Option<reads::Walk>,
}

thread_local! {
    static STAGE: RefCell<Option<Stage>> = const { RefCell::new(None) };
}

fn stage<R>(act: impl FnOnce(&mut Stage) -> R) -> R {
    STAGE.with_borrow_mut(|stage| act(stage.as_mut().expect("a run is in progress")))
}

fn cache() -> &'static Cache {
    stage(|stage| stage.cache)
}

pub fn play(cache: Cache, script: Vec<Line>, settings: Settings, source: Source) {
    STAGE.set(Some(Stage {
        // SAFETY: `cache` does not move, and all that borrows it is dropped before it is.
        cache: unsafe { NonNull::from(&cache).as_ref() },
        script: script.into_iter(),
        source,
        key_mask: settings.keys as u8,
        bulk_calls: 0,
        tickets: Vec::new(),
        flights: Vec::new(),
        walk: None,
    }));
    while run_next() {
        audit();
    }
    reads::census();
    call(None, || drop(stage(|stage| stage.walk.take())));
    loads::end_borrowed_tickets();
    audit();

    // Detached tickets and flights outlive the cache.
    let Stage { tickets, flights, .. } = STAGE.take().expect("a run is in progress");
    model(Model::closing);
    call(None, || drop(cache));
    hooks::disarm_all();
    race::disarm();
    loads::outlive(tickets, flights);
}

/// Runs the script's next operation, and says whether there was one.
pub fn run_next() -> bool {
    let next = STAGE.with_borrow_mut(|stage| {
        stage.as_mut().and_then(|stage| Some((stage.script.next()?, stage.key_mask)))
    });
    let Some((Line { hook, racer, op }, mask)) = next else { return false };
    if let Some((site, hook)) = hook {
        hooks::arm(site, hook);
    }
    racer.into_iter().for_each(race::arm);
    let id = |AnyKey(key)| key & mask;
    let many = |AnyKey(first), count: u8| {
        let spent = stage(|stage| {
            stage.bulk_calls += usize::from(count);
            stage.bulk_calls > MAX_BULK_CALLS
        });
        (0..if spent { 1 } else { count }).map(move |index| first.wrapping_add(index) & mask)
    };
    match op {
        Op::Get(key) => reads::get(id(key)),
        Op::GetMany { first, count } => many(first, count).for_each(reads::get),
        Op::Read(key) => reads::read(id(key)),
        Op::Peek(key) => reads::peek(id(key)),
        Op::Info(key) => reads::info(id(key)),
        Op::Census => reads::census(),
        Op::Iterate { steps } => reads::iterate(steps),
        Op::Hottest(count) => reads::hottest(count.into()),

        Op::Insert(key, item) => writes::insert(id(key), item, None),
        Op::InsertMany { first, count, item } => {
            many(first, count).for_each(|key| writes::insert(key, item, None));
        }
        Op::InsertFor(key, item, times) => writes::insert(id(key), item, Some(times)),
        Op::InsertIfAbsent(key, item) => writes::insert_if_absent(id(key), item),
        Op::Compute(key, decision) => writes::compute(id(key), decision),
        Op::Invalidate(key) => writes::invalidate(id(key)),
        Op::Remove(key) => writes::remove(id(key)),
        Op::InvalidateAll => writes::invalidate_all(),
        Op::InvalidateIf(bits) => writes::invalidate_if(bits & mask),
        Op::InvalidateTag(tag) => writes::invalidate_tag(tag),

        Op::Maintain => control::maintain(),
        Op::Resize(capacity) => control::resize(capacity.0),
        Op::Retime(key, times) => control::retime(id(key), times),
        Op::Pin(key) => control::pin(id(key)),
        Op::Unpin(key) => control::unpin(id(key)),

        Op::Claim(key) => loads::claim(id(key)),
        Op::ClaimRefresh { key, only_if_due } => loads::claim_refresh(id(key), only_if_due),
        Op::Start(ticket) => loads::with_ticket(ticket, loads::start),
        Op::HandOff(ticket) => loads::with_ticket(ticket, loads::hand_off),
        Op::Current(ticket) => loads::with_ticket(ticket, loads::current),
        Op::End(ticket, ending) => loads::with_ticket(ticket, |held| loads::end(held, ending)),
        Op::Poll(flight) => loads::poll(flight),
        Op::DropFlight(flight) => loads::drop_flight(flight),

        Op::Clock(jump) => model(|model| model.set_clock(jump.from(model.clock()))),
        Op::FailAllocations(plan) => stage(|stage| stage.source.fail(plan)),
    }
    true
}

/// One use of the cache, which ends where a hook's panic is caught.
fn call(key: Option<KeyId>, act: impl FnOnce()) {
    model(|model| model.begin(key, platform::is_pinned()));
    let locks = platform::locks();
    let panic = panic::catch_unwind(AssertUnwindSafe(act)).err();
    assert!(panic.as_ref().is_none_or(|payload| payload.is::<Injected>()));
    assert_eq!(platform::locks(), locks, "a lock was left held");
    model(|model| model.end(panic.is_some()));
}

/// A [`call`] that borrows a key. It is dropped last, since its destructor is a hook too.
fn call_with(id: KeyId, act: impl FnOnce(&Key)) {
    call(Some(id), || act(&Key::new(id)));
}

/// What must hold whenever no call is in progress.
fn audit() {
    let cache = cache();
    assert!(!platform::is_pinned(), "a pin was left held");
    let (tickets, has_flights) = stage(|stage| (stage.tickets.len(), !stage.flights.is_empty()));
    assert_eq!(cache.__validate(), tickets, "each ticket has one record");
    let counts = hooks::muted(|| cache.write_counts()).expect("writes are counted");
    model(|model| {
        model.audit_contents(cache.len(), cache.weight(), cache.capacity(), counts);
        model.audit_flights();
        // A flight that has landed holds a copy of its value.
        if !has_flights {
            model.audit_drops(cache.len());
        }
    });
}
