//! Settings that make no sense, and settings at their extremes.

use std::time::Duration;

use cache_std::{Cache, ExistenceFilter, LoadError};
use test_support::origin::{ABSENT, FAILING, Health};
use test_support::rig::TTL;
use test_support::{Flavour, NANO, SECOND, Settings, YEAR, for_each_flavour};

type Setting = fn(Settings, Duration) -> Settings;

fn durations() -> [(&'static str, Setting); 6] {
    [
        ("negative_ttl", |cache, time| cache.negative_ttl(time)),
        ("stale_while_revalidate", |cache, time| cache.stale_while_revalidate(time)),
        ("stale_if_error", |cache, time| cache.stale_if_error(time)),
        ("wait_timeout", |cache, time| cache.wait_timeout(time)),
        ("load_timeout", |cache, time| cache.load_timeout(time)),
        ("backoff", |cache, time| cache.backoff(time, time)),
    ]
}

fn fault(flavour: Flavour, configure: impl FnOnce(Settings) -> Settings) -> Option<&'static str> {
    flavour.try_rig(configure).err().map(|error| error.setting())
}

fn each_error_names_its_setting(flavour: Flavour) {
    for (name, set) in durations() {
        assert_eq!(fault(flavour, |cache| set(cache, Duration::ZERO)), Some(name));
    }
    for fraction in [-0.1, 1.1, f64::NAN, f64::INFINITY] {
        assert_eq!(fault(flavour, |cache| cache.ttl_jitter(fraction)), Some("ttl_jitter"));
    }
    for beta in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        let fault = fault(flavour, |cache| cache.expire_after_write(TTL).xfetch_beta(beta));
        assert_eq!(fault, Some("xfetch_beta"));
    }
    assert_eq!(fault(flavour, |cache| cache.xfetch()), Some("xfetch"));
    assert_eq!(fault(flavour, |cache| cache.backoff(TTL, SECOND)), Some("backoff"));
    assert_eq!(fault(flavour, |cache| cache.max_absences(1)), Some("max_absences"));
    assert_eq!(
        fault(flavour, |cache| cache.negative_ttl(TTL).max_absences(0)),
        Some("max_absences")
    );
    assert_eq!(fault(flavour, |cache| cache.max_concurrent_loads(0)), Some("max_concurrent_loads"));
}

fn extreme_durations_saturate(flavour: Flavour) {
    for ((name, set), time) in durations().into_iter().flat_map(|s| [(s, NANO), (s, Duration::MAX)])
    {
        let rig = flavour.rig(|cache| set(cache.expire_after_write(SECOND).ttl_jitter(1.0), time));
        for step in [NANO, SECOND, YEAR * 500, Duration::MAX] {
            assert_eq!((rig.load(1), rig.load(ABSENT)), (Ok(Some(1)), Ok(None)), "{name}");
            assert!(matches!(rig.load(FAILING), Err(LoadError::Failed(_))), "{name}");
            rig.settle();
            rig.clock.advance(step);
            rig.run_maintenance();
        }
        rig.settle();
    }
}

fn endless_settings_outlast_a_century(flavour: Flavour) {
    let rig = flavour.rig(|cache| {
        let cache = cache.expire_after_write(SECOND).ttl_jitter(1.0);
        durations().into_iter().fold(cache, |cache, (_, set)| set(cache, Duration::MAX))
    });
    let answers = || [1, ABSENT, FAILING].map(|key| rig.load(key));
    let first = answers();
    rig.db.set_health(Health::Panicking);
    rig.clock.advance(YEAR * 100);
    rig.run_maintenance();
    assert_eq!(answers(), first);
}

fn the_largest_bounds_cost_nothing(flavour: Flavour) {
    let rig = flavour.rig(|cache| {
        let cache = cache.max_entries(u64::MAX).negative_ttl(TTL).max_absences(u64::MAX);
        cache.max_concurrent_loads(usize::MAX).load_queue(usize::MAX)
    });
    assert_eq!(rig.load_many(&[1, ABSENT]), Ok(vec![Some(1), None]));
    assert_eq!((rig.load(ABSENT), rig.db.queries()), (Ok(None), 1));
}

for_each_flavour!(
    each_error_names_its_setting,
    extreme_durations_saturate,
    endless_settings_outlast_a_century,
    the_largest_bounds_cost_nothing,
);

#[test]
fn a_queue_needs_a_limit_which_a_time_out_brings() {
    assert_eq!(fault(Flavour::Blocking, |cache| cache.load_queue(1)), Some("load_queue"));
    assert_eq!(fault(Flavour::Blocking, |cache| cache.load_queue(1).wait_timeout(TTL)), None);
}

#[test]
fn a_plain_cache_checks_its_jitter_and_a_filter_its_size() {
    let error = Cache::<u64, u64>::builder().max_entries(1).ttl_jitter(2.0).build().unwrap_err();
    assert_eq!(error.setting(), "ttl_jitter");
    for keys in [0, u64::MAX] {
        assert_eq!(ExistenceFilter::<u8>::new(keys).unwrap_err().setting(), "expected_keys");
    }
}
