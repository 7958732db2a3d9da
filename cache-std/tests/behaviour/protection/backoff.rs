//! After a failure the origin is left alone, for longer each time.

use std::time::Duration;

use test_support::origin::{Health, down};
use test_support::rig::{Rig, TTL, fresh, stale};
use test_support::{Flavour, Harness, NANO, SECOND, WRITES, for_each_flavour};

const FIRST: Duration = SECOND;
const MAX: Duration = Duration::from_secs(8);

fn failing(flavour: Flavour) -> Rig {
    let rig = flavour.rig(|cache| cache.backoff(FIRST, MAX));
    rig.db.set_health(Health::Down);
    rig
}

/// Checks that key 1, which just failed, is next tried after half to all of `delay`.
#[track_caller]
fn assert_retries_after(rig: &Rig, delay: Duration) {
    let before = rig.db.queries();
    for (step, queries) in [(delay / 2 - NANO, before), (delay / 2 + NANO, before + 1)] {
        rig.clock.advance(step);
        _ = rig.load(1);
        rig.settle();
        assert_eq!(rig.db.queries(), queries, "with a delay of {delay:?}");
    }
}

/// Key 1 has failed often enough for the longest delay.
fn at_the_maximum(flavour: Flavour) -> Rig {
    let rig = failing(flavour);
    assert_eq!(rig.load(1), down());
    [1, 2, 4].into_iter().for_each(|times| assert_retries_after(&rig, FIRST * times));
    rig
}

fn the_delay_doubles_up_to_the_maximum_and_stays_there(flavour: Flavour) {
    let rig = at_the_maximum(flavour);
    // More failures than a byte can count.
    (0..260).for_each(|_| assert_retries_after(&rig, MAX));
}

fn the_error_is_repeated_for_its_own_key_only(flavour: Flavour) {
    let rig = failing(flavour);
    assert_eq!(rig.load(1), down());
    rig.db.set_health(Health::Up);
    assert_eq!((rig.load(1), rig.load_bypassing(1)), (down(), down()));
    assert_eq!(rig.load_many(&[1, 2]), down());
    assert_eq!((rig.db.log(), rig.counts().backed_off), (vec![vec![1], vec![2]], 3));
}

fn keys_that_failed_together_retry_apart(flavour: Flavour) {
    let (rig, keys) = (failing(flavour), Vec::from_iter(0..1_000));
    assert_eq!(rig.load_many(&keys), down());
    rig.clock.advance(FIRST * 3 / 4);
    assert_eq!(rig.load_many(&keys), down());
    let retried = rig.db.log()[1].len();
    assert!((400..=600).contains(&retried), "{retried}");
}

fn assert_reset_by(flavour: Flavour, health: Health, succeed: fn(&Rig)) {
    let rig = at_the_maximum(flavour);
    rig.clock.advance(MAX);
    rig.db.set_health(health);
    succeed(&rig);
    rig.db.set_health(Health::Down);
    assert_eq!(rig.load(1), down());
    assert_retries_after(&rig, FIRST);
}

fn a_loaded_value_resets_it(flavour: Flavour) {
    assert_reset_by(flavour, Health::Up, |rig| {
        assert_eq!((rig.load(1), rig.set_capacity(0)), (Ok(Some(1)), Ok(())));
    });
}

fn an_answer_that_stores_nothing_resets_it_too(flavour: Flavour) {
    assert_reset_by(flavour, Health::Empty, |rig| assert_eq!(rig.load(1), Ok(None)));
    assert_reset_by(flavour, Health::Up, |rig| assert_eq!(rig.load_bypassing(1), Ok(Some(1))));
}

fn a_long_quiet_resets_it(flavour: Flavour) {
    assert_reset_by(flavour, Health::Down, |rig| rig.clock.advance(MAX));
}

fn a_write_to_the_key_resets_it(flavour: Flavour) {
    for (name, write, _) in WRITES {
        let rig = at_the_maximum(flavour);
        write(&rig);
        // Evicts, which unlike a removal is no write.
        rig.set_capacity(0).unwrap();
        assert_eq!((rig.load(1), rig.db.queries()), (down(), 5), "{name}");
        assert_retries_after(&rig, FIRST);
    }
}

fn a_failure_from_before_a_write_is_not_remembered(flavour: Flavour) {
    let rig = failing(flavour);
    rig.db.hold([1]);
    let caller = rig.lead(|rig| rig.load(1));
    rig.db.set_health(Health::Up);
    rig.invalidate(&1);
    rig.db.release();
    assert_eq!((caller.join(), rig.load(1)), (down(), Ok(Some(1))));
}

fn a_failure_of_another_type_is_not_held_against_the_loader(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.backoff(FIRST, MAX));
    assert!(rig.get_or_load(&1, || Err("a closure's")).is_err());
    assert_eq!(rig.load(1), Ok(Some(1)));
}

fn reloads_back_off_alike_and_the_old_value_dies_on_time(flavour: Flavour) {
    let rig = flavour.rig(|cache| {
        cache.expire_after_write(TTL).refresh_after_write(TTL / 2).backoff(FIRST, MAX)
    });
    rig.db.set_health(Health::Down);
    rig.insert(1, 55);
    rig.clock.advance(TTL / 2);
    assert_eq!(rig.load(1), Ok(Some(55)));
    rig.settle();
    [1, 2, 4, 8, 8].into_iter().for_each(|times| assert_retries_after(&rig, FIRST * times));
    rig.clock.advance(TTL / 2 - FIRST * 23 - NANO);
    assert_eq!(rig.get(&1), Some(55));
    rig.clock.advance(NANO);
    assert_eq!(rig.load(1), down());
}

fn a_remembered_failure_is_covered_by_a_stale_value(flavour: Flavour) {
    let rig =
        flavour.rig(|cache| cache.expire_after_write(TTL).stale_if_error(TTL).backoff(FIRST, MAX));
    rig.db.set_health(Health::Down);
    rig.insert(1, 55);
    rig.clock.advance(TTL);
    (0..10).for_each(|_| assert_eq!(rig.load_with_freshness(1), stale(55)));
    rig.db.set_health(Health::Up);
    rig.clock.advance(FIRST);
    assert_eq!((rig.load_with_freshness(1), rig.db.queries()), (fresh(1), 2));
}

for_each_flavour!(
    the_delay_doubles_up_to_the_maximum_and_stays_there,
    the_error_is_repeated_for_its_own_key_only,
    keys_that_failed_together_retry_apart,
    a_loaded_value_resets_it,
    an_answer_that_stores_nothing_resets_it_too,
    a_long_quiet_resets_it,
    a_write_to_the_key_resets_it,
    a_failure_from_before_a_write_is_not_remembered,
    a_failure_of_another_type_is_not_held_against_the_loader,
    reloads_back_off_alike_and_the_old_value_dies_on_time,
    a_remembered_failure_is_covered_by_a_stale_value,
);
