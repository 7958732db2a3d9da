//! Loads that bypass admission, and the ratios that tell bad keys from a small cache.

use cache_std::{Cache, DefaultHashBuilder, RemovalCause, Stats};
use test_support::origin::ABSENT;
use test_support::rig::TTL;
use test_support::{Flavour, Harness, Rng, for_each_flavour};

fn a_scan_uses_what_is_cached_and_stores_nothing(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_entries(100));
    (0..100).for_each(|key| _ = rig.insert(key, key));
    (0..1_000).for_each(|key| assert_eq!(rig.load_bypassing(key), Ok(Some(key))));
    assert_eq!(rig.load_bypassing(ABSENT), Ok(None));
    let counts = rig.counts();
    assert_eq!((counts.hits, counts.loads, counts.added), (100, 901, 100));
    assert!((0..100).all(|key| rig.contains_key(&key)));
}

fn a_scan_is_no_read_to_the_policy_or_to_an_idle_deadline(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_entries(100).expire_after_access(TTL));
    (0..100).for_each(|key| _ = rig.insert(key, key));
    rig.clock.advance(TTL / 2);
    (0..100).for_each(|key| assert_eq!(rig.load_bypassing(key), Ok(Some(key))));
    assert_eq!(rig.entry_info(&1).unwrap().expires_in, Some(TTL / 2));
    rig.set_capacity(0).unwrap();
    assert_eq!(rig.counts().unread_eviction_ratio(), Some(1.0));
}

fn a_scan_shares_a_running_load(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache);
    rig.db.hold([1]);
    let (caller, scan) = (rig.lead(|rig| rig.load(1)), rig.follow(|rig| rig.load_bypassing(1)));
    rig.db.release();
    assert_eq!((caller.join(), scan.join()), (Ok(Some(1)), Ok(Some(1))));
    assert_eq!((rig.db.queries(), rig.get(&1)), (1, Some(1)));
}

for_each_flavour!(
    a_scan_uses_what_is_cached_and_stores_nothing,
    a_scan_is_no_read_to_the_policy_or_to_an_idle_deadline,
    a_scan_shares_a_running_load,
);

fn after_loading(capacity: u64, mut key: impl FnMut(u64) -> u64) -> Stats {
    let builder =
        Cache::<u64, ()>::builder().max_entries(capacity).hasher(DefaultHashBuilder::with_seed(1));
    let cache = builder.record_stats().build().unwrap();
    (0..capacity * 30).for_each(|step| cache.get_or_insert_with(&key(step), || ()));
    cache.stats().unwrap()
}

#[test]
fn keys_that_never_repeat_are_evicted_unread_and_do_not_return() {
    for capacity in [100, 2_000] {
        let stats = after_loading(capacity, |timestamp| timestamp);
        assert_eq!(stats.unread_eviction_ratio(), Some(1.0));
        assert!(stats.returning_ratio().unwrap() < 0.01, "{stats:?}");
    }
}

#[test]
fn the_keys_of_a_cache_that_is_too_small_return() {
    for capacity in [100, 2_000] {
        let mut rng = Rng::new(capacity);
        let stats = after_loading(capacity, |_| rng.below(capacity * 3 / 2));
        assert!(stats.returning_ratio().unwrap() > 0.5, "{stats:?}");
    }
}

#[test]
fn an_entry_that_was_ever_read_is_not_counted_as_unread() {
    let stats = after_loading(100, |step| step / 2);
    assert!(stats.removals(RemovalCause::Evicted) > 1_000);
    assert_eq!(stats.unread_eviction_ratio(), Some(0.0));
}

#[test]
fn only_evictions_count_towards_either_ratio() {
    let cache = Cache::<u64, u64>::builder().max_entries(10).record_stats().build().unwrap();
    let ratios = || cache.stats().map(|all| (all.unread_eviction_ratio(), all.returning_ratio()));
    assert_eq!(ratios(), Some((None, None)));
    for _ in 0..10 {
        cache.insert(1, 1);
        cache.invalidate(&1);
    }
    assert_eq!(ratios(), Some((None, Some(0.0))));
}
