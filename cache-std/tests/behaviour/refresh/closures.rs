//! Reloads by the caller that finds a value due, with its own closure.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cache_std::{Builder, Cache, Lifetime, ManualClock};
use test_support::closures::with_closures;
use test_support::origin::{CHANGE, Down, FAILING, Health, Origin, down};
use test_support::rig::TTL;
use test_support::tasks::start;
use test_support::{Harness, SECOND, explode};

type Setting = fn(Builder<u64, u64>) -> Builder<u64, u64>;

/// Each makes a value due `TTL` after it was written.
const DUE_AT_TTL: [Setting; 3] = [
    |cache| cache.refresh_after_write(TTL),
    |cache| cache.lifetime(|_, _| Lifetime::new().refresh_after(TTL)),
    |cache| cache.expire_after_write(TTL).stale_while_revalidate(TTL),
];

#[test]
fn one_caller_reloads_and_all_others_get_the_old_value_at_once() {
    for setting in DUE_AT_TTL {
        with_closures(setting, |rig| {
            rig.insert(1, 7);
            rig.clock.advance(TTL);
            rig.db.hold([1]);
            let reloader = rig.lead(|rig| rig.find(1));
            assert_eq!((rig.find(1), rig.load(1), rig.init(1)), (Ok(Some(7)), Ok(7), 7));
            assert_eq!(rig.many(&[1]), Ok(vec![Some(7)]));
            rig.db.release();
            assert_eq!((reloader.join(), rig.get(&1)), (Ok(Some(1)), Some(1)));
            assert_eq!((rig.db.queries(), rig.counts().refreshes, rig.counts().loads), (1, 1, 0));
        });
    }
}

#[test]
fn a_caller_whose_reload_fails_gets_the_old_value_and_the_next_is_put_off() {
    for setting in DUE_AT_TTL {
        with_closures(setting, |rig| {
            rig.insert(1, 7);
            rig.clock.advance(TTL);
            rig.db.set_health(Health::Down);
            assert_eq!((rig.load(1), rig.find(1), rig.db.queries()), (Ok(7), Ok(Some(7)), 1));
            rig.clock.advance(SECOND);
            rig.db.set_health(Health::Empty);
            assert_eq!((rig.find(1), rig.len()), (Ok(None), 0));
        });
    }
}

#[test]
fn an_invalidation_beats_a_reload_and_its_fallback() {
    for (health, answer) in [(Health::Up, Ok(1)), (Health::Down, down())] {
        with_closures(DUE_AT_TTL[0], move |rig| {
            rig.insert(1, 7);
            rig.clock.advance(TTL);
            rig.db.set_health(health);
            rig.db.hold([1]);
            let reloader = rig.lead(|rig| rig.load(1));
            rig.invalidate(&1);
            rig.db.release();
            assert_eq!((reloader.join(), rig.get(&1)), (answer.clone(), None));
        });
    }
}

#[test]
fn a_reload_waits_for_no_permit() {
    with_closures(
        |cache| cache.refresh_after_write(TTL).max_concurrent_loads(1),
        |rig| {
            rig.insert(1, 7);
            rig.db.hold([2]);
            rig.clock.advance(TTL);
            let holder = rig.lead(|rig| rig.load(2));
            assert_eq!((rig.init(1), rig.many(&[1])), (7, Ok(vec![Some(7)])));
            rig.db.release();
            assert_eq!((holder.join(), rig.init(1)), (Ok(2), 1));
        },
    );
}

#[test]
fn a_reload_that_is_cancelled_is_left_to_the_next_caller_and_one_that_panics_keeps_the_value() {
    let clock = ManualClock::new();
    let cache = DUE_AT_TTL[0](Cache::builder().max_entries(9).clock(clock.clone()));
    let cache = cache.build().unwrap();
    cache.insert(1, 7);
    clock.advance(TTL);
    drop(start(cache.get_or_insert_with_async(&1, pending)));
    assert!(catch_unwind(AssertUnwindSafe(|| cache.get_or_insert_with(&1, || explode()))).is_err());
    assert_eq!((cache.get_or_insert_with(&1, || 8), cache.__validate()), (7, 0));
}

#[test]
fn xfetch_reloads_a_slow_value_before_it_expires() {
    with_closures(
        |cache| cache.expire_after_write(TTL).xfetch(),
        |rig| {
            let clock = rig.clock.clone();
            rig.db.hook(move |_| {
                clock.advance(SECOND);
                Ok(())
            });
            rig.load(1).unwrap();
            rig.db.change();
            assert!((0..100).all(|_| rig.load(1) == Ok(1)));
            // Each call now has a chance of 1 in e.
            rig.clock.advance(TTL - SECOND);
            assert!((0..1000).any(|_| rig.load(1) == Ok(1 + CHANGE)));
            assert_eq!(rig.counts().misses, 1);
        },
    );
}

#[test]
fn keys_that_are_due_together_are_one_batch() {
    for setting in DUE_AT_TTL {
        with_closures(setting, |rig| {
            let keys = Vec::from_iter(0..500);
            rig.many(&keys).unwrap();
            rig.clock.advance(TTL);
            rig.db.change();
            assert_eq!(rig.many(&keys), Ok(keys.iter().map(|key| Some(key + CHANGE)).collect()));
            assert_eq!(rig.db.log(), [keys.clone(), keys]);
        });
    }
}

#[test]
fn a_bad_row_does_not_keep_its_batch_from_refreshing() {
    with_closures(DUE_AT_TTL[0], |rig| {
        let keys = Vec::from_iter((0..40).chain([FAILING]).chain(40..100));
        keys.iter().for_each(|&key| _ = rig.insert(key, CHANGE));
        rig.clock.advance(TTL);
        for _ in 0..5 {
            assert!(rig.many(&keys).is_ok());
            rig.clock.advance(SECOND * 16);
        }
        assert!((0..100).all(|key| rig.get(&key) == Some(key)));
        assert_eq!(rig.get(&FAILING), Some(CHANGE));
    });
}

#[test]
fn a_pending_write_answers_in_a_reloading_closures_place() {
    let (db, clock) = (Origin::new(), ManualClock::new());
    let cache = DUE_AT_TTL[0](Cache::builder().max_entries(9).clock(clock.clone()));
    let cache = cache.load_with(Arc::clone(&db)).write_behind(Arc::clone(&db), db.on_lost());
    let cache = cache.flush_after(TTL * 9).build().unwrap();
    cache.write(1, 7).unwrap();
    clock.advance(TTL);
    assert_eq!(cache.get_or_load(&1, || Ok::<_, Down>(1)), Ok(7));
    clock.advance(TTL);
    assert_eq!(cache.get_or_load_many(&[1], |_| Ok::<_, Down>([(1, 1)])), Ok(vec![Some(7)]));
}
