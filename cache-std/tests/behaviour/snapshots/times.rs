//! Deadlines and refresh times across downtime.

use std::num::NonZeroU32;

use cache_std::{Builder, Lifetime, SnapshotError};
use test_support::{NANO, SECOND};

use super::*;

const TTL: Duration = Duration::from_secs(100);

/// A cache whose clock starts at `origin`.
fn timed(
    origin: Duration,
    configure: impl FnOnce(Builder<u64, u64>) -> Builder<u64, u64>,
) -> (Numbers, ManualClock) {
    let clock = ManualClock::new();
    clock.advance(origin);
    (configure(seeded(1).max_entries(5000).clock(clock.clone())).build().unwrap(), clock)
}

/// One whose clock is ahead of any that restores its snapshot, which then goes by the time of day.
fn first(configure: impl FnOnce(Builder<u64, u64>) -> Builder<u64, u64>) -> (Numbers, ManualClock) {
    timed(10 * YEAR, configure)
}

fn left(cache: &Numbers, key: u64) -> Option<u64> {
    Some(cache.entry_info(&key).unwrap().expires_in?.as_secs())
}

/// The keys that a closure's call finds due for a reload.
fn due(cache: &Numbers, keys: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut due = Vec::new();
    keys.for_each(|key| _ = cache.get_or_insert_with(&key, || (due.push(key), key).1));
    due
}

#[test]
fn downtime_counts_wherever_the_new_clock_stands() {
    let (old, clock) = first(|it| it.expire_after_write(TTL));
    old.insert(1, 1);
    old.insert_for(2, 2, 40 * SECOND);
    old.insert_for(3, 3, 1000 * SECOND);
    old.insert_for(4, 4, Duration::MAX);
    old.insert_for(5, 5, SECOND);
    clock.advance(10 * SECOND);
    let bytes = save(&old);
    for origin in [Duration::ZERO, 5 * SECOND, YEAR] {
        let (new, clock) = timed(origin, |it| it.expire_after_write(TTL));
        let report = restore(&new, &bytes, after(30 * SECOND));
        assert_eq!((counts(report), report.age), ([3, 1, 0, 0], Some(30 * SECOND)));
        assert_eq!([1, 3, 4].map(|key| left(&new, key)), [Some(60), Some(960), None]);
        assert_eq!(new.entry_info(&1).unwrap().age, Some(origin.min(40 * SECOND)));
        clock.advance(60 * SECOND - NANO);
        assert_eq!(new.get(&1), Some(1));
        clock.advance(NANO);
        new.run_maintenance();
        assert_eq!((new.get(&1), new.len()), (None, 2));
    }
}

#[test]
fn the_caches_own_clock_counts_when_the_time_of_day_lags() {
    let (cache, clock) = first(|it| it.expire_after_write(TTL));
    cache.insert(1, 1);
    let bytes = save(&cache);
    clock.advance(TTL);
    assert_eq!(counts(restore(&cache, &bytes, after(SECOND))), [0, 1, 0, 0]);
}

#[test]
fn a_time_of_day_that_went_back_revives_nothing() {
    let (old, _) = first(|it| it);
    old.insert(1, 1);
    old.insert_for(2, 2, 100 * YEAR);
    let (bytes, before) = (save(&old), SnapshotOptions::new().system_time(UNIX_EPOCH + 49 * YEAR));
    let (new, _) = timed(YEAR, |it| it.stale_if_error(Duration::MAX));
    let report = restore(&new, &bytes, before);
    assert_eq!((counts(report), report.age, contents(&new)), ([1, 1, 0, 0], None, vec![(1, 1)]));
    let refused = new.restore_from(&bytes[..], &before.max_age(10 * YEAR));
    assert!(matches!(refused, Err(SnapshotError::TooOld { age: None, .. })), "{refused:?}");
}

#[test]
fn a_snapshot_past_its_largest_age_is_refused() {
    let (bytes, new) = (save(&filled(3)), empty(3));
    let error = new.restore_from(&bytes[..], &after(TTL + SECOND).max_age(TTL)).unwrap_err();
    assert_eq!(error.to_string(), "the snapshot is 101.0s old, and `max_age` is 100s");
    assert!(new.is_empty());
    assert_eq!(restore(&new, &bytes, after(TTL).max_age(TTL)).restored, 3);
}

#[test]
fn new_settings_shorten_a_life_and_never_lengthen_it() {
    let (old, _) = first(|it| it.expire_after_write(TTL));
    old.insert(1, 1);
    old.insert_for(2, 2, 1000 * SECOND);
    let (timed_bytes, plain_bytes) = (save(&old), save(&filled(3)));
    let lives = |bytes: &[u8], configure: fn(Builder<u64, u64>) -> Builder<u64, u64>| {
        let (new, _) = timed(Duration::ZERO, configure);
        restore(&new, bytes, after(10 * SECOND));
        [1, 2].map(|key| left(&new, key).unwrap())
    };
    assert_eq!(lives(&timed_bytes, |it| it), [90, 990]);
    assert_eq!(lives(&timed_bytes, |it| it.expire_after_write(TTL / 2)), [40, 990]);
    assert_eq!(lives(&timed_bytes, |it| it.expire_after_write(TTL * 100)), [90, 990]);
    assert_eq!(lives(&timed_bytes, |it| it.expire_after_access(TTL / 2)), [40, 40]);
    assert_eq!(lives(&plain_bytes, |it| it.expire_after_write(TTL)), [90, 90]);
    assert_eq!(lives(&plain_bytes, |it| it.lifetime(|&key, _| TTL * key as u32)), [90, 190]);
}

#[test]
fn jitter_is_not_drawn_again() {
    let jittered = |it: Builder<u64, u64>| it.expire_after_write(TTL).ttl_jitter(0.5);
    let ((old, _), (new, _)) = (first(jittered), timed(YEAR, jittered));
    (0..50).for_each(|key| _ = old.insert(key, key));
    restore(&new, &save(&old), at_once());
    assert!((0..50).all(|key| new.entry_info(&key) == old.entry_info(&key)));
}

#[test]
fn idle_time_runs_on_and_a_save_is_no_read() {
    let idling = |it: Builder<u64, u64>| it.expire_after_access(TTL);
    let ((old, clock), (new, new_clock)) = (first(idling), timed(Duration::ZERO, idling));
    (1..=2).for_each(|key| _ = old.insert(key, key));
    clock.advance(60 * SECOND);
    old.get(&2);
    let bytes = save(&old);
    assert_eq!(left(&old, 1), Some(40));
    assert_eq!(counts(restore(&new, &bytes, after(50 * SECOND))), [1, 1, 0, 0]);
    assert_eq!(left(&new, 2), Some(50));
    new.get(&2);
    new_clock.advance(90 * SECOND);
    assert_eq!(new.peek(&2), Some(2));

    let (ruled, _) = timed(YEAR, |it| it.lifetime(|_, _| Lifetime::new()));
    for unidling in [empty(10), ruled] {
        assert_eq!(counts(restore(&unidling, &bytes, after(50 * SECOND))), [1, 1, 0, 0]);
    }
}

#[test]
fn expired_values_come_back_only_as_fallbacks_for_the_rest_of_their_window() {
    let lenient = |it: Builder<u64, u64>| it.expire_after_write(TTL).stale_if_error(TTL);
    let (old, clock) = first(lenient);
    old.insert(1, 1);
    old.pin(&1);
    clock.advance(110 * SECOND);
    old.insert_for(2, 2, 10 * SECOND);
    let bytes = save(&old);
    for origin in [NANO, YEAR] {
        let (new, clock) = timed(origin, lenient);
        assert_eq!(counts(restore(&new, &bytes, after(30 * SECOND))), [2, 0, 0, 0]);
        let fallbacks = || [1, 2].map(|key| new.get_or_load(&key, || Err("down")).ok());
        assert_eq!((new.get(&1), new.get(&2), fallbacks()), (None, None, [Some(1), Some(2)]));
        clock.advance(60 * SECOND - NANO);
        assert_eq!(fallbacks(), [Some(1), Some(2)]);
        clock.advance(NANO);
        assert_eq!(fallbacks(), [None, Some(2)]);
    }
    assert_eq!(counts(restore(&empty(10), &bytes, after(30 * SECOND))), [0, 2, 0, 0]);
    let (late, _) = timed(YEAR, lenient);
    assert_eq!(counts(restore(&late, &bytes, after(110 * SECOND))), [0, 2, 0, 0]);
}

#[test]
fn reloads_are_due_at_a_pace_the_hottest_first_and_none_past_its_own_time() {
    let refreshing = |it: Builder<u64, u64>| it.refresh_after_write(TTL);
    let ((old, _), (new, clock)) = (first(refreshing), timed(Duration::ZERO, refreshing));
    (0..1500).for_each(|key| _ = old.insert(key, key));
    (0..30).for_each(|read| _ = old.get(&(read % 10)));
    old.insert_for(1500, 0, Lifetime::new().refresh_after(Duration::MAX));
    restore(&new, &save(&old), after(40 * SECOND).reloads_per_second(NonZeroU32::new(10).unwrap()));

    assert_eq!(due(&new, 0..1501), Vec::from_iter(0..10));
    clock.advance(5 * SECOND);
    assert!((49..=50).contains(&due(&new, 0..1501).len()));
    clock.advance(55 * SECOND);
    assert!((1440..=1441).contains(&due(&new, 0..1501).len()));
    clock.advance(YEAR);
    assert_eq!(due(&new, 1500..1501), []);
}

#[test]
fn overdue_reloads_are_spread_over_one_period() {
    let refreshing = |it: Builder<u64, u64>| it.refresh_after_write(10 * SECOND);
    let ((old, _), (new, clock)) = (first(refreshing), timed(Duration::ZERO, refreshing));
    (0..1000).for_each(|key| _ = old.insert(key, key));
    restore(&new, &save(&old), after(YEAR).reloads_per_second(NonZeroU32::new(20).unwrap()));
    let mut total = due(&new, 0..1000).len();
    assert!((20..30).contains(&total), "{total}");
    for step in [SECOND; 9].into_iter().chain([SECOND - NANO]) {
        clock.advance(step);
        let reloads = due(&new, 0..1000).len();
        assert!((75..=100).contains(&reloads), "{reloads}");
        total += reloads;
    }
    assert_eq!(total, 1000);
}

#[test]
fn a_cache_that_has_begun_to_refresh_reloads_what_it_restores() {
    let (new, _) = timed(Duration::ZERO, |it| it.refresh_after_write(TTL));
    restore(&new, &save(&filled(3)), at_once());
    assert_eq!(due(&new, 0..3), [0, 1, 2]);
}

#[test]
fn xfetch_still_knows_how_long_a_load_took() {
    let early = |it: Builder<u64, u64>| it.expire_after_write(TTL).xfetch_beta(1e12);
    let ((old, clock), (new, _)) = (first(early), timed(YEAR, early));
    old.get_or_insert_with(&1, || (clock.advance(10 * SECOND), 1).1);
    old.insert(2, 2);
    restore(&new, &save(&old), at_once());
    assert_eq!(due(&new, 1..3), [1]);
}
