//! Expired values as fallbacks: while they are revalidated, and after errors.

use std::time::Duration;

use cache_std::{Change, LoadError, RemovalCause};
use test_support::origin::{CHANGE, Health, down};
use test_support::rig::{Rig, TTL, fresh, stale};
use test_support::{
    Flavour, Harness, NANO, Notices, SECOND, Settings, WRITES, Write, YEAR, for_each_flavour,
};

const WINDOW: Duration = Duration::from_secs(20);
const OLD: u64 = 55;

/// Key 1 has just expired.
fn expired(flavour: Flavour, configure: impl FnOnce(Settings) -> Settings) -> Rig {
    let rig = flavour.rig(|cache| configure(cache.expire_after_write(TTL)));
    rig.insert_tagged(1, OLD, ["one"]);
    rig.clock.advance(TTL - NANO);
    assert_eq!(rig.load_with_freshness(1), fresh(OLD));
    rig.clock.advance(NANO);
    rig
}

fn writes() -> impl Iterator<Item = Write> {
    let by_tag: Write = ("invalidate_tag", |cache| _ = cache.invalidate_tag("one"), None);
    WRITES.into_iter().chain([by_tag])
}

fn a_stale_value_is_served_at_once_with_one_reload_behind_it(flavour: Flavour) {
    let rig = expired(flavour, |cache| cache.stale_while_revalidate(WINDOW));
    rig.db.hold([1]);
    (0..10).for_each(|_| assert_eq!(rig.load_with_freshness(1), stale(OLD)));
    assert_eq!(rig.load_many(&[1, 2]), Ok(vec![Some(OLD), Some(2)]));
    rig.db.release();
    rig.settle();
    assert_eq!(rig.load_with_freshness(1), fresh(1));
    assert_eq!((rig.db.queries(), rig.counts().stale_served), (2, 11));
}

fn only_a_load_sees_a_stale_value(flavour: Flavour) {
    let rig = expired(flavour, |cache| cache.stale_while_revalidate(WINDOW).stale_if_error(WINDOW));
    assert_eq!((rig.get(&1), rig.peek(&1), rig.read(&1, |&value| value)), (None, None, None));
    assert_eq!((rig.contains_key(&1), rig.entry_info(&1), rig.pin(&1)), (false, None, false));
    assert_eq!((rig.iter().count(), rig.hottest(1)), (0, vec![]));
    assert_eq!(rig.set_lifetime(&1, TTL), Ok(false));
    assert_eq!(rig.compute(&1, |old| old.map_or(Change::Keep, |&old| Change::Put(old))), None);
    assert_eq!(rig.load_with_freshness(1), stale(OLD));
}

fn the_revalidation_window_ends_on_time_even_while_reloads_fail(flavour: Flavour) {
    let rig = expired(flavour, |cache| cache.stale_while_revalidate(WINDOW));
    rig.db.set_health(Health::Down);
    rig.clock.advance(WINDOW - NANO);
    for _ in 0..5 {
        assert_eq!(rig.load_with_freshness(1), stale(OLD));
        rig.settle();
    }
    assert_eq!(rig.db.queries(), 1);
    rig.clock.advance(NANO);
    assert_eq!(rig.load(1), down());
}

fn a_caller_past_the_window_waits_for_the_running_reload(flavour: Flavour) {
    let rig = expired(flavour, |cache| cache.stale_while_revalidate(WINDOW));
    rig.db.hold([1]);
    assert_eq!(rig.lead(|rig| rig.load_with_freshness(1)).join(), stale(OLD));
    rig.clock.advance(WINDOW);
    let late = rig.follow(|rig| rig.load_with_freshness(1));
    rig.db.release();
    assert_eq!((late.join(), rig.db.queries()), (fresh(1), 1));
}

fn an_error_is_covered_until_the_window_ends(flavour: Flavour) {
    for (health, error) in [(Health::Down, down()), (Health::Panicking, Err(LoadError::Panicked))] {
        let rig = expired(flavour, |cache| cache.stale_if_error(WINDOW));
        rig.db.set_health(health);
        assert_eq!(rig.load_with_freshness(1), stale(OLD));
        rig.clock.advance(WINDOW - NANO);
        rig.run_maintenance();
        assert_eq!(rig.load_many(&[1]), Ok(vec![Some(OLD)]));
        assert_eq!(rig.load_bypassing(1), Ok(Some(OLD)));
        rig.clock.advance(NANO);
        assert_eq!(rig.load(1), error);
        assert_eq!((rig.db.queries(), rig.counts().stale_served), (4, 3));
    }
}

fn a_healthy_origin_is_preferred_to_the_fallback(flavour: Flavour) {
    let rig = expired(flavour, |cache| cache.stale_if_error(WINDOW));
    assert_eq!(rig.load_with_freshness(1), fresh(1));
}

fn waiters_fall_back_too_unless_the_window_ends_during_the_load(flavour: Flavour) {
    for (wait, expected) in [(WINDOW - NANO, stale(OLD)), (WINDOW, down())] {
        let rig = expired(flavour, |cache| cache.stale_if_error(WINDOW));
        rig.db.set_health(Health::Down);
        rig.db.hold([1]);
        let leader = rig.lead(|rig| rig.load_with_freshness(1));
        let waiter = rig.follow(|rig| rig.load_with_freshness(1));
        rig.clock.advance(wait);
        rig.db.release();
        assert_eq!((leader.join(), waiter.join()), (expected.clone(), expected));
    }
}

fn each_window_keeps_its_own_length(flavour: Flavour) {
    let rig =
        expired(flavour, |cache| cache.stale_while_revalidate(WINDOW).stale_if_error(WINDOW * 2));
    rig.clock.advance(WINDOW);
    rig.db.set_health(Health::Down);
    assert_eq!(rig.load_with_freshness(1), stale(OLD));
    rig.db.set_health(Health::Up);
    assert_eq!(rig.load_with_freshness(1), fresh(1));

    let rig =
        expired(flavour, |cache| cache.stale_while_revalidate(WINDOW * 2).stale_if_error(WINDOW));
    rig.clock.advance(WINDOW);
    rig.db.set_health(Health::Down);
    assert_eq!((rig.load_bypassing(1), rig.load_with_freshness(1)), (down(), stale(OLD)));
}

fn an_endless_error_window_leaves_the_revalidation_window_as_it_is(flavour: Flavour) {
    let rig = expired(flavour, |cache| {
        cache.stale_while_revalidate(WINDOW).stale_if_error(Duration::MAX)
    });
    assert_eq!(rig.load_with_freshness(1), stale(OLD));
    rig.settle();
    rig.db.set_health(Health::Down);
    rig.clock.advance(YEAR * 100);
    assert_eq!(rig.load_with_freshness(1), stale(1));
}

fn a_value_that_was_written_over_is_never_a_fallback(flavour: Flavour) {
    for (name, write, left) in writes() {
        let rig =
            expired(flavour, |cache| cache.stale_while_revalidate(WINDOW).stale_if_error(WINDOW));
        rig.db.set_health(Health::Down);
        write(&rig);
        assert_eq!(rig.load_with_freshness(1), left.map_or(down(), fresh), "{name}");
    }
}

fn nor_is_one_that_was_written_over_during_the_failing_load(flavour: Flavour) {
    for (name, write, left) in writes() {
        let rig = expired(flavour, |cache| cache.stale_if_error(WINDOW));
        rig.db.set_health(Health::Down);
        rig.db.hold([1]);
        let caller = rig.lead(|rig| rig.load_with_freshness(1));
        write(&rig);
        rig.db.release();
        assert_eq!(caller.join(), left.map_or(down(), fresh), "{name}");
    }
}

fn a_write_beats_a_revalidation(flavour: Flavour) {
    for (name, write, left) in writes() {
        let rig = expired(flavour, |cache| cache.stale_while_revalidate(WINDOW));
        rig.db.hold([1]);
        assert_eq!(rig.lead(|rig| rig.load(1)).join(), Ok(Some(OLD)));
        rig.db.change();
        write(&rig);
        rig.db.release();
        rig.settle();
        assert_eq!(rig.load_with_freshness(1), fresh(left.unwrap_or(1 + CHANGE)), "{name}");
    }
}

fn a_value_that_was_found_absent_is_never_a_fallback(flavour: Flavour) {
    let rig = expired(flavour, |cache| cache.stale_if_error(WINDOW));
    rig.db.set_health(Health::Empty);
    assert_eq!(rig.load(1), Ok(None));
    rig.db.set_health(Health::Down);
    assert_eq!(rig.load(1), down());
}

fn a_stale_entry_is_reported_once_as_expired_when_its_window_ends(flavour: Flavour) {
    let notices = Notices::new();
    let rig = expired(flavour, |cache| cache.stale_if_error(WINDOW).on_removal(notices.listener()));
    rig.run_maintenance();
    assert_eq!(notices.take(), []);
    rig.clock.advance(WINDOW + SECOND * 2);
    rig.run_maintenance();
    assert_eq!((notices.take(), rig.len()), (vec![(1, OLD, RemovalCause::Expired)], 0));
}

fn the_window_follows_a_deadline_that_was_moved(flavour: Flavour) {
    let moves: [(fn(&Rig), _); 4] = [
        (|rig| assert_eq!(rig.set_lifetime(&1, SECOND), Ok(true)), SECOND),
        (|rig| assert_eq!(rig.set_lifetime(&1, TTL * 3), Ok(true)), TTL * 3),
        (|rig| _ = rig.compute(&1, |_| Change::Update(OLD)), TTL / 2),
        (|rig| assert!(rig.pin(&1)), TTL / 2),
    ];
    for (change, left) in moves {
        let rig = flavour.rig(|cache| cache.expire_after_write(TTL).stale_if_error(WINDOW));
        rig.db.set_health(Health::Down);
        rig.insert(1, OLD);
        rig.clock.advance(TTL / 2);
        change(&rig);
        rig.clock.advance(left + WINDOW - NANO);
        rig.run_maintenance();
        assert_eq!(rig.load_with_freshness(1), stale(OLD), "{left:?}");
        rig.clock.advance(NANO);
        assert_eq!(rig.load(1), down(), "{left:?}");
    }
}

fn the_window_follows_an_idle_deadline_and_stale_reads_do_not_extend_it(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.expire_after_access(TTL).stale_if_error(WINDOW));
    rig.db.set_health(Health::Down);
    rig.insert(1, OLD);
    for _ in 0..5 {
        rig.clock.advance(TTL / 2);
        assert_eq!(rig.load_with_freshness(1), fresh(OLD));
    }
    rig.clock.advance(TTL + WINDOW - NANO);
    rig.run_maintenance();
    assert_eq!(rig.load_with_freshness(1), stale(OLD));
    rig.clock.advance(TTL / 100);
    assert_eq!(rig.load(1), down());
}

fn stale_entries_count_towards_the_bound(flavour: Flavour) {
    let rig =
        flavour.rig(|cache| cache.max_entries(20).expire_after_write(TTL).stale_if_error(YEAR));
    for key in 0..200 {
        assert_eq!(rig.load(key), Ok(Some(key)));
        rig.clock.advance(TTL);
    }
    rig.settle();
    assert_eq!(rig.len(), 20);
}

for_each_flavour!(
    a_stale_value_is_served_at_once_with_one_reload_behind_it,
    only_a_load_sees_a_stale_value,
    the_revalidation_window_ends_on_time_even_while_reloads_fail,
    a_caller_past_the_window_waits_for_the_running_reload,
    an_error_is_covered_until_the_window_ends,
    a_healthy_origin_is_preferred_to_the_fallback,
    waiters_fall_back_too_unless_the_window_ends_during_the_load,
    each_window_keeps_its_own_length,
    an_endless_error_window_leaves_the_revalidation_window_as_it_is,
    a_value_that_was_written_over_is_never_a_fallback,
    nor_is_one_that_was_written_over_during_the_failing_load,
    a_write_beats_a_revalidation,
    a_value_that_was_found_absent_is_never_a_fallback,
    a_stale_entry_is_reported_once_as_expired_when_its_window_ends,
    the_window_follows_a_deadline_that_was_moved,
    the_window_follows_an_idle_deadline_and_stale_reads_do_not_extend_it,
    stale_entries_count_towards_the_bound,
);
