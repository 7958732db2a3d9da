//! A setting that makes no sense gets an error that names it.

use std::time::Duration;

use cache_std::{Builder, Cache, ConfigError, DefaultHashBuilder, OnThreads, WithLoader};
use test_support::{NANO, SECOND};

fn plain() -> Builder<u64, u64> {
    Cache::builder().max_entries(10)
}

type Loading = WithLoader<u64, OnThreads<u64, u64, ()>>;

fn loading() -> Builder<u64, u64, DefaultHashBuilder, Loading> {
    plain().loader(|_| Ok(None))
}

#[track_caller]
fn assert_blames<T>(built: Result<T, ConfigError>, setting: &str) {
    let error = built.err().expect("the settings were accepted");
    assert_eq!(error.setting(), setting);
    assert!(error.to_string().contains(setting), "{error}");
}

#[test]
fn a_bound_is_required() {
    assert_blames(Cache::<u64, u64>::builder().build(), "max_entries");
    assert_blames(Cache::<u64, u64>::builder().loader(|_| Err(())).build(), "max_entries");
}

#[test]
fn two_bounds_conflict_in_either_order() {
    assert_blames(plain().max_weight(10, |_, _| 1).build(), "max_weight");
    let by_weight = Cache::<u64, u64>::builder().max_weight(10, |_, _| 1);
    assert_blames(by_weight.max_entries(10).build(), "max_weight");
}

#[test]
fn no_duration_may_be_zero() {
    assert_blames(plain().expire_after_access(Duration::ZERO).build(), "expire_after_access");
    assert_blames(loading().refresh_after_write(Duration::ZERO).build(), "refresh_after_write");
}

#[test]
fn a_refresh_must_come_before_expiry() {
    let build = |age| loading().expire_after_write(SECOND).refresh_after_write(age).build();
    assert!(build(SECOND - NANO).is_ok());
    for age in [SECOND, SECOND + NANO, Duration::MAX] {
        assert_blames(build(age), "refresh_after_write");
    }
}

#[test]
fn a_refresh_may_be_longer_than_the_idle_time() {
    assert!(loading().expire_after_access(SECOND).refresh_after_write(SECOND * 9).build().is_ok());
}

#[test]
fn the_refresh_pool_needs_a_thread_and_a_queue() {
    let refreshing = || loading().refresh_after_write(SECOND);
    assert_blames(refreshing().refresh_threads(0).build(), "refresh_threads");
    assert_blames(refreshing().refresh_queue(0).build(), "refresh_queue");
}

#[test]
fn the_last_value_of_a_setting_counts() {
    let builder = plain().expire_after_access(Duration::ZERO).expire_after_access(SECOND);
    assert_eq!(builder.max_entries(3).build().unwrap().capacity(), 3);
}
