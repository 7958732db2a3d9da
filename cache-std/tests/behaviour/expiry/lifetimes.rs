//! Times of an entry's own: given at insert, worked out by a rule, or changed later.

use std::collections::BTreeMap;
use std::time::Duration;

use cache_std::RemovalCause::Expired;
use cache_std::{Builder, Cache, Change, Inserted, Lifetime, ManualClock, Refusal};
use test_support::origin::{Call, Origin};
use test_support::tasks::at_once;
use test_support::{NANO, Notices, Rng, SECOND, YEAR, eventually};

fn timed() -> (Builder<u64, u64>, ManualClock) {
    let clock = ManualClock::new();
    (Cache::builder().max_entries(1_000).clock(clock.clone()), clock)
}

fn seconds_left(cache: &Cache<u64, u64>, key: u64) -> Option<u64> {
    cache.entry_info(&key).unwrap().expires_in.map(|left| left.as_secs())
}

fn refresh_after(age: Duration) -> Lifetime {
    Lifetime::new().refresh_after(age)
}

#[test]
fn the_insert_overrides_the_rule_which_overrides_the_cache() {
    let rule = |_: &u64, &value: &u64| match value {
        0 => Lifetime::new(),
        seconds => Duration::from_secs(seconds).into(),
    };
    let cache = timed().0.expire_after_write(10 * SECOND).lifetime(rule).build().unwrap();
    cache.insert(1, 0);
    cache.insert(2, 20);
    cache.insert_for(3, 20, 30 * SECOND);
    cache.insert_for(4, 20, Duration::MAX);
    cache.insert_for(5, 20, refresh_after(SECOND));
    let left = [1, 2, 3, 4, 5].map(|key| seconds_left(&cache, key));
    assert_eq!(left, [Some(10), Some(20), Some(30), None, Some(20)]);
}

#[test]
fn the_rule_times_a_value_however_it_arrives() {
    let builder = timed().0.lifetime(|_, &seconds| Duration::from_secs(seconds));
    let cache = builder.async_load_with(at_once, Origin::new()).build().unwrap();
    cache.insert_if_absent(1, 1);
    cache.compute(&2, |_| Change::Put(2));
    cache.get_or_insert_with(&3, || 3);
    at_once(cache.load(&4)).unwrap();
    at_once(cache.load_many(&[5, 6])).unwrap();
    cache.insert_for(7, 0, YEAR);
    cache.refresh(&7);
    (1..=7).for_each(|key| assert_eq!(seconds_left(&cache, key), Some(key)));
}

#[test]
fn a_value_with_no_time_to_live_is_returned_but_not_stored() {
    let cache = timed().0.lifetime(|_, &nanos| Duration::from_nanos(nanos)).build().unwrap();
    cache.insert(1, 5);
    assert_eq!(cache.insert(1, 0), Inserted::Refused(Refusal::Expired));
    assert_eq!(cache.get_or_insert_with(&2, || 0), 0);
    assert_eq!((cache.len(), cache.__validate()), (0, 0));
}

#[test]
fn an_expired_entry_overwritten_by_an_immortal_one_leaves_no_timer() {
    let (builder, clock) = timed();
    let cache = builder.build().unwrap();
    (1..=2).for_each(|key| _ = cache.insert_for(key, 1, SECOND));
    clock.advance(SECOND);
    assert_eq!([cache.insert(1, 2), cache.insert_for(2, 2, Duration::MAX)], [Inserted::Added; 2]);
    clock.advance(500 * YEAR);
    cache.run_maintenance();
    assert_eq!((cache.get(&1), cache.get(&2), cache.__validate()), (Some(2), Some(2), 0));
}

#[test]
fn a_very_long_deadline_that_is_shortened_is_kept_to_the_nanosecond() {
    for long in [100 * YEAR, Duration::MAX] {
        let ((builder, clock), notices) = (timed(), Notices::new());
        let cache = builder.on_removal(notices.listener()).build().unwrap();
        cache.insert_for(1, 1, long);
        assert_eq!(cache.set_lifetime(&1, SECOND), Ok(true));
        for (step, expected) in [(SECOND - NANO, vec![]), (NANO, vec![(1, 1, Expired)])] {
            clock.advance(step);
            cache.run_maintenance();
            assert_eq!(notices.take(), expected);
        }
    }
}

#[test]
fn a_time_that_the_entry_has_no_room_for_is_an_error_that_changes_nothing() {
    let cache = timed().0.build().unwrap();
    cache.insert(1, 1);
    cache.insert_for(2, 2, 5 * SECOND);
    assert_eq!(cache.set_lifetime(&1, SECOND).unwrap_err().setting(), "set_lifetime");
    assert!(cache.set_lifetime(&2, refresh_after(SECOND).expire_after(YEAR)).is_err());
    assert_eq!((seconds_left(&cache, 1), seconds_left(&cache, 2)), (None, Some(5)));
    assert_eq!(cache.set_lifetime(&3, SECOND), Ok(false));
}

#[test]
fn idleness_ends_an_entry_before_its_own_lifetime_and_reads_do_not_stretch_that() {
    let (builder, clock) = timed();
    let cache = builder.expire_after_access(2 * SECOND).build().unwrap();
    (1..=2).for_each(|key| _ = cache.insert_for(key, key, 5 * SECOND));
    for second in 1..=5 {
        clock.advance(SECOND);
        assert_eq!((cache.get(&1).is_some(), cache.contains_key(&2)), (second < 5, second < 2));
    }
}

#[test]
fn random_lifetimes_and_changes_agree_with_a_map_of_deadlines() {
    for seed in 0..10 {
        let ((builder, clock), mut rng) = (timed(), Rng::new(seed));
        let cache = builder.expire_after_write(SECOND).build().unwrap();
        let (mut deadlines, mut now) = (BTreeMap::new(), Duration::ZERO);
        for _ in 0..1_500 {
            let (key, scale) = (rng.below(40), rng.below(50));
            let span = Duration::from_nanos(rng.below(1 << scale));
            match rng.below(8) {
                0..3 => {
                    cache.insert_for(key, key, span);
                    deadlines.insert(key, now + span);
                }
                3..6 => {
                    assert_eq!(cache.set_lifetime(&key, span), Ok(deadlines.contains_key(&key)));
                    deadlines.entry(key).and_modify(|deadline| *deadline = now + span);
                }
                _ => {
                    clock.advance(span / 64);
                    now += span / 64;
                }
            }
            deadlines.retain(|_, deadline| now < *deadline);
            let left = cache.entry_info(&key).and_then(|info| info.expires_in);
            assert_eq!(left, deadlines.get(&key).map(|deadline| *deadline - now), "seed {seed}");
            if rng.below(10) == 0 {
                cache.run_maintenance();
                assert_eq!((cache.len(), cache.__validate()), (deadlines.len(), 0), "seed {seed}");
            }
        }
    }
}

#[test]
fn each_entry_is_refreshed_at_its_own_time() {
    let ((builder, clock), origin) = (timed(), Origin::new());
    let builder = builder.async_load_with(at_once, origin.clone()).refresh_after_write(5 * SECOND);
    let cache = builder.build().unwrap();
    cache.insert(1, 0);
    cache.insert_for(2, 0, refresh_after(2 * SECOND));
    cache.insert_for(3, 0, refresh_after(Duration::MAX));
    cache.insert(4, 0);
    assert_eq!(cache.set_lifetime(&4, refresh_after(8 * SECOND)), Ok(true));

    let mut reloads = Vec::new();
    for second in 1..=9 {
        clock.advance(SECOND);
        for key in 1..=4 {
            at_once(cache.load(&key)).unwrap();
            reloads.extend(origin.calls().iter().map(|_| (second, key)));
        }
    }
    // A reloaded value follows the cache again.
    assert_eq!(reloads, [(2, 2), (5, 1), (7, 2), (8, 4)]);
}

#[test]
fn a_rule_gives_refresh_times_to_a_cache_that_has_none() {
    let ((builder, clock), origin) = (timed(), Origin::new());
    let builder = builder.lifetime(|&key, _| refresh_after(Duration::from_secs(key)));
    let cache = builder.load_with(origin.clone()).build().unwrap();
    (1..=2).for_each(|key| _ = cache.insert(key, 0));
    clock.advance(SECOND);
    assert_eq!(cache.load_many(&[2, 1]), Ok(vec![Some(0), Some(0)]));
    eventually(|| cache.get(&1) == Some(1));
    assert_eq!(origin.calls(), [Call::Reload { key: 1, old: 0 }]);
}

#[test]
fn a_refresh_time_that_is_set_during_a_reload_starts_no_second_one_and_is_not_lost() {
    let ((builder, clock), origin) = (timed(), Origin::held());
    let tasks = test_support::tasks::Tasks::default();
    let builder = builder.async_load_with(tasks.clone(), origin).refresh_after_write(YEAR);
    let cache = builder.build().unwrap();
    cache.insert(1, 0);
    assert!(cache.refresh(&1));
    assert_eq!(cache.set_lifetime(&1, refresh_after(SECOND)), Ok(true));
    clock.advance(SECOND);
    assert_eq!((at_once(cache.load(&1)), tasks.len()), (Ok(Some(0)), 1));
    tasks.discard();
    assert_eq!((at_once(cache.load(&1)), tasks.len()), (Ok(Some(0)), 1));
}

#[test]
fn an_explicit_refresh_of_a_blocking_cache_serves_the_old_value_meanwhile() {
    let origin = Origin::held();
    let cache = timed().0.load_with(origin.clone()).build().unwrap();
    cache.insert(1, 7);
    assert_eq!([cache.refresh(&1), cache.refresh(&1), cache.refresh(&2)], [true, false, true]);
    assert_eq!(cache.load(&1), Ok(Some(7)));
    origin.release();
    eventually(|| (cache.get(&1), cache.get(&2)) == (Some(1), Some(2)));
    assert!(origin.calls().contains(&Call::Reload { key: 1, old: 7 }));
}

#[test]
fn an_entry_keeps_its_age_when_its_lifetime_changes() {
    let clock = ManualClock::new();
    let builder = Cache::<u64, u64>::builder().max_entries(10).expire_after_write(60 * SECOND);
    let cache = builder.clock(clock.clone()).build().unwrap();
    clock.advance(SECOND);
    cache.insert(1, 1);
    for seconds in 1..4 {
        clock.advance(SECOND);
        assert_eq!(cache.entry_info(&1).unwrap().age, Some(seconds * SECOND));
        assert_eq!(cache.set_lifetime(&1, 5 * SECOND), Ok(true));
    }
    cache.insert(1, 2);
    assert_eq!((cache.entry_info(&1).unwrap().age, cache.__validate()), (Some(Duration::ZERO), 0));
}
