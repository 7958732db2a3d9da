//! A claim against the end of a ticket, and a ticket against the writes that revoke it.

use std::sync::Arc;
use std::task::{Context, Waker};

use cache_core::{Claim, Outcome, Ticket};
use test_support::models::explore::{Value, model, race, reach, reach_if};
use test_support::models::fixtures::{Cache, block_on, build, get, put, roomy};
use test_support::models::platform::ReadyHandles;

const KEY: u32 = 1;

fn lead(cache: &Cache) -> Ticket<'_, u32, Value, ReadyHandles> {
    match cache.claim(&KEY) {
        Claim::Load(ticket) => ticket,
        other => panic!("expected a ticket, and got {other:?}"),
    }
}

/// What a caller gets, if its own load would give `number`. `None` if it shared a failure.
fn load(cache: &Cache, number: u32) -> Option<u32> {
    loop {
        let flight = match cache.claim(&KEY) {
            Claim::Hit(value) | Claim::Due(value) => {
                reach("hit");
                return Some(value.get());
            }
            Claim::Load(ticket) => {
                reach("led");
                return Some(ticket.fill(Value::new(number)).get());
            }
            Claim::Wait(flight) => flight,
        };
        let (outcome, parked) = block_on(flight);
        reach(if parked { "woken" } else { "landed before the poll" });
        match outcome {
            Outcome::Loaded(value) => return Some(value.get()),
            Outcome::Abandoned => {}
            _ => return None,
        }
    }
}

#[test]
fn two_claims_make_one_load() {
    model(&["led", "hit", "woken", "landed before the poll"], || {
        let cache = build(roomy());
        let (first, second) = race(|| load(&cache, 10), || load(&cache, 20));
        assert_eq!((first, second), (get(&cache, KEY), get(&cache, KEY)));
        assert_eq!(cache.__validate(), 0);
    });
}

#[test]
fn a_claim_during_a_fill_gets_its_value() {
    model(&["hit", "woken", "landed before the poll"], || {
        let cache = build(roomy());
        let ticket = lead(&cache);
        let (_, seen) = race(|| drop(ticket.fill(Value::new(10))), || load(&cache, 20));
        assert_eq!(seen, Some(10));
        assert_eq!(cache.__validate(), 0);
    });
}

#[test]
fn a_waiter_takes_over_from_a_dropped_ticket() {
    model(&["led", "woken", "landed before the poll"], || {
        let cache = build(roomy());
        let ticket = lead(&cache);
        let ((), seen) = race(|| drop(ticket), || load(&cache, 20));
        assert_eq!((seen, get(&cache, KEY)), (Some(20), Some(20)));
        assert_eq!(cache.__validate(), 0);
    });
}

#[test]
fn a_failure_is_shared_and_not_stored() {
    model(&["led", "woken", "landed before the poll"], || {
        let cache = build(roomy());
        let ticket = lead(&cache);
        let ((), seen) = race(|| ticket.fail(Arc::new("down")), || load(&cache, 20));
        assert_eq!(get(&cache, KEY), seen);
        assert_eq!(cache.__validate(), 0);
    });
}

#[test]
fn one_fill_wakes_every_waiter() {
    model(&["both parked"], || {
        let cache = build(roomy());
        let ticket = lead(&cache);
        let waiters = [(); 2].map(|()| {
            let Claim::Wait(flight) = cache.claim(&KEY) else { panic!("a load is running") };
            loom::thread::spawn(|| block_on(flight))
        });

        ticket.fill(Value::new(10));

        let parked = waiters.map(|waiter| {
            let (outcome, parked) = waiter.join().unwrap();
            assert!(matches!(outcome, Outcome::Loaded(value) if value.get() == 10));
            parked
        });
        reach_if(parked == [true, true], "both parked");
    });
}

#[test]
fn the_newest_waker_is_woken_though_another_waiter_leaves() {
    model(&["woken", "landed before the poll"], || {
        let cache = build(roomy());
        let ticket = lead(&cache);
        let [leaving, staying] = [(); 2].map(|()| {
            let Claim::Wait(mut flight) = cache.claim(&KEY) else { panic!("a load is running") };
            let mut elsewhere = Context::from_waker(Waker::noop());
            assert!(std::pin::Pin::new(&mut flight).poll(&mut elsewhere).is_pending());
            flight
        });

        let wait = || {
            drop(leaving);
            block_on(staying)
        };
        let (_, (outcome, parked)) = race(|| ticket.fill(Value::new(10)), wait);

        assert!(matches!(outcome, Outcome::Loaded(value) if value.get() == 10));
        reach(if parked { "woken" } else { "landed before the poll" });
    });
}

#[test]
fn an_insert_beats_an_older_load() {
    model(&["stored, then replaced", "revoked"], || {
        let cache = build(roomy());
        let ticket = lead(&cache);

        let insert = || cache.insert(KEY, Value::new(20)).unwrap();
        let (_, stored) = race(|| ticket.fill(Value::new(10)), insert);

        assert_eq!(get(&cache, KEY), Some(20));
        assert_eq!(cache.__validate(), 0);
        reach(match stored {
            cache_core::Stored::Replaced => "stored, then replaced",
            cache_core::Stored::Added => "revoked",
        });
    });
}

/// A load that began before `write` is neither stored after it, nor given to a later caller.
fn beats_an_older_load(write: fn(&Cache)) {
    model(&["led"], move || {
        let cache = build(roomy());
        let ticket = lead(&cache);

        let write_then_load = || {
            write(&cache);
            load(&cache, 20)
        };
        let (older, newer) = race(|| ticket.fill(Value::new(10)).get(), write_then_load);

        assert_eq!((older, newer, get(&cache, KEY)), (10, Some(20), Some(20)));
        assert_eq!(cache.__validate(), 0);
    });
}

#[test]
fn an_invalidation_beats_an_older_load() {
    beats_an_older_load(|cache| _ = cache.invalidate(&KEY));
}

#[test]
fn a_clear_beats_an_older_load() {
    beats_an_older_load(Cache::invalidate_all);
}

#[test]
fn a_claim_during_an_insert_cannot_overwrite_it() {
    model(&["hit", "led"], || {
        let cache = build(roomy());
        let (seen, ()) = race(|| load(&cache, 10), || put(&cache, KEY, 20));
        assert!(matches!(seen, Some(10 | 20)));
        assert_eq!(get(&cache, KEY), Some(20));
        assert_eq!(cache.__validate(), 0);
    });
}

#[test]
fn a_waiter_on_a_revoked_load_is_still_woken() {
    model(&["woken", "landed before the poll"], || {
        let cache = build(roomy());
        let ticket = lead(&cache);
        let Claim::Wait(flight) = cache.claim(&KEY) else { panic!("a load is running") };

        let invalidate_then_wait = || {
            cache.invalidate(&KEY);
            block_on(flight)
        };
        let (_, (outcome, parked)) = race(|| ticket.fill(Value::new(10)), invalidate_then_wait);

        assert!(matches!(outcome, Outcome::Loaded(value) if value.get() == 10));
        assert_eq!(get(&cache, KEY), None);
        reach(if parked { "woken" } else { "landed before the poll" });
    });
}
