//! A lifetime of zero, and lifetimes that change while the cache runs.

use std::time::Duration;

use cache_std::{BytesCache, Cache, Inserted, ManualClock, Refusal};
use test_support::closures::with_closures;
use test_support::origin::{ABSENT, Health, down};
use test_support::rig::TTL;
use test_support::{Harness, NANO, SECOND};

#[test]
fn a_lifetime_of_zero_turns_caching_off_and_loads_are_still_shared() {
    with_closures(
        |cache| {
            let cache = cache.expire_after_write(Duration::ZERO).refresh_after_write(SECOND);
            cache.negative_ttl(TTL).stale_if_error(TTL).ttl_jitter(0.5)
        },
        |rig| {
            assert_eq!(rig.insert(1, 7), Inserted::Refused(Refusal::Expired));
            rig.db.hold([1]);
            let (leader, waiter) = (rig.lead(|rig| rig.load(1)), rig.follow(|rig| rig.load(1)));
            rig.db.release();
            assert_eq!((leader.join(), waiter.join(), rig.len()), (Ok(1), Ok(1), 0));
            assert_eq!(rig.find(ABSENT), Ok(None));
            rig.db.set_health(Health::Down);
            assert_eq!((rig.find(1), rig.find(ABSENT)), (down(), down()));
        },
    );
}

#[test]
fn a_new_lifetime_holds_for_old_and_new_values() {
    for (old, new) in [(TTL, TTL / 2), (TTL, TTL * 2), (Duration::MAX, TTL), (TTL, Duration::MAX)] {
        with_closures(
            |cache| cache.expire_after_write(old),
            move |rig| {
                (0..5000).for_each(|key| _ = rig.insert(key, key));
                rig.clock.advance(SECOND);
                rig.set_expire_after_write(new).unwrap();
                rig.load(5000).unwrap();
                assert_eq!(rig.entry_info(&1).unwrap().age, Some(SECOND));
                let is_endless = new == Duration::MAX;
                let left = if is_endless { [5001; 3] } else { [5001, 1, 0] };
                let steps = [new.min(TTL * 9) - SECOND - NANO, NANO, SECOND];
                for (step, left) in steps.into_iter().zip(left) {
                    rig.clock.advance(step);
                    rig.run_maintenance();
                    assert_eq!(rig.len(), left);
                }
            },
        );
    }
}

#[test]
fn jitter_stale_windows_and_lifetimes_of_a_values_own_survive_a_change() {
    with_closures(
        |cache| cache.expire_after_write(TTL).ttl_jitter(0.2).stale_if_error(TTL),
        |rig| {
            (0..100).for_each(|key| _ = rig.insert(key, key));
            rig.insert_for(100, 0, TTL * 2);
            rig.insert_for(101, 0, SECOND);
            let left = |key| rig.entry_info(&key).unwrap().expires_in.unwrap();
            let before = Vec::from_iter((0..102).map(left));
            rig.set_expire_after_write(TTL / 2).unwrap();
            assert!((0..100).all(|key| left(key).abs_diff(before[key as usize] / 2) <= NANO * 2));
            assert_eq!([left(100), left(101)], before[100..]);
            rig.db.set_health(Health::Down);
            rig.clock.advance(TTL);
            assert_eq!(rig.load(1), Ok(1));
            rig.clock.advance(TTL / 2);
            assert_eq!(rig.load(1), down());
        },
    );
}

#[test]
fn a_new_refresh_time_holds_for_old_and_new_values() {
    with_closures(
        |cache| cache.refresh_after_write(TTL),
        |rig| {
            rig.insert(1, 7);
            rig.set_refresh_after_write(SECOND).unwrap();
            rig.insert(2, 7);
            assert_eq!([rig.init(1), rig.init(2)], [7, 7]);
            rig.clock.advance(SECOND);
            assert_eq!([rig.init(1), rig.init(2)], [1, 2]);
        },
    );
}

#[test]
fn a_new_idle_time_holds_for_old_and_new_values() {
    with_closures(
        |cache| cache.expire_after_access(TTL),
        |rig| {
            (1..=2).for_each(|key| _ = rig.insert(key, key));
            rig.set_expire_after_access(SECOND * 2).unwrap();
            rig.insert(3, 3);
            for (step, left) in [(SECOND, 3), (SECOND, 1), (SECOND * 3, 0)] {
                rig.clock.advance(step);
                rig.get(&1);
                rig.run_maintenance();
                assert_eq!(rig.len(), left);
            }
        },
    );
}

#[test]
fn a_cache_of_bytes_changes_its_lifetime_too() {
    let clock = ManualClock::new();
    let cache = BytesCache::builder().max_bytes(1 << 20).clock(clock.clone());
    let cache = cache.expire_after_write(TTL).build().unwrap();
    cache.insert(b"old", b"").unwrap();
    cache.set_expire_after_write(SECOND).unwrap();
    cache.insert(b"new", b"").unwrap();
    assert_eq!(cache.peek(b"old"), Some(Vec::new()));
    clock.advance(SECOND);
    assert_eq!((cache.peek(b"old"), cache.remove(b"new")), (None, None));
}

#[test]
fn a_change_that_makes_no_sense_names_its_setting_and_changes_nothing() {
    let builder = Cache::<u64, u64>::builder().max_entries(9).clock(ManualClock::new());
    let cache = builder.expire_after_write(TTL).refresh_after_write(SECOND * 2).build().unwrap();
    let faults = [
        (cache.set_expire_after_access(TTL), "expire_after_access"),
        (cache.set_expire_after_write(SECOND), "refresh_after_write"),
        (cache.set_refresh_after_write(TTL), "refresh_after_write"),
        (cache.set_refresh_after_write(Duration::ZERO), "refresh_after_write"),
        (Cache::<u64, u64>::new(9).set_expire_after_write(TTL), "expire_after_write"),
    ];
    faults.into_iter().for_each(|(result, name)| assert_eq!(result.unwrap_err().setting(), name));
    cache.insert(1, 1);
    assert_eq!(cache.entry_info(&1).unwrap().expires_in, Some(TTL));
}
