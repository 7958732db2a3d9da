//! A cache pays for no feature that it does not use.

use std::time::Duration;

use cache_std::{Builder, Cache, Change, Clock, Tick};
use test_support::YEAR;
use test_support::origin::Origin;
use test_support::tasks::at_once;

/// A `u64` key and value, a hash, two queue links and four bytes of flags.
const PLAIN_SLOT: usize = 32;

fn builder() -> Builder<u64, u64> {
    Cache::builder().max_entries(100)
}

/// Each slot size in use, and how many entries have it.
fn slots(cache: &Cache<u64, u64>) -> Vec<(usize, usize)> {
    cache.run_maintenance();
    let used = cache.memory().classes.into_iter().filter(|class| class.slots_used > 0);
    used.map(|class| (class.slot_bytes, class.slots_used)).collect()
}

fn use_all_but_time(cache: &Cache<u64, u64>) {
    cache.insert(1, 1);
    cache.insert_if_absent(2, 2);
    cache.compute(&3, |_| Change::Put(3));
    cache.insert(4, 4);
    cache.pin(&1);
    cache.set_capacity(50).unwrap();
    assert_eq!((cache.iter().count(), cache.hottest(9).len()), (4, 4));
    assert!(cache.entry_info(&1).is_some() && cache.invalidate_if(|_, _| false) == 0);
}

#[test]
fn only_times_and_weights_make_a_slot_larger() {
    let watched = || builder().record_stats().on_removal(|_, _, _| {}).maintenance_interval(YEAR);
    let caches: [&Cache<u64, u64>; 4] = [
        &builder().build().unwrap(),
        &watched().build().unwrap(),
        &builder().load_with(Origin::new()).build().unwrap(),
        &builder().async_load_with(at_once, Origin::new()).build().unwrap(),
    ];
    for cache in caches {
        use_all_but_time(cache);
        cache.get_or_load_many(&[5], |_| Ok::<_, ()>([(5, 5)])).unwrap();
        assert_eq!(slots(cache), [(PLAIN_SLOT, 5)]);
    }
}

#[test]
fn only_the_entry_that_has_a_lifetime_pays_for_it() {
    let cache = builder().build().unwrap();
    cache.insert_for(0, 0, Duration::MAX);
    (1..=4).for_each(|key| _ = cache.insert(key, key));
    let [(PLAIN_SLOT, 4), (timed, 1)] = slots(&cache)[..] else { panic!("{:?}", slots(&cache)) };
    assert!(timed <= 2 * PLAIN_SLOT);

    cache.insert(0, 0);
    assert_eq!(slots(&cache), [(PLAIN_SLOT, 5)]);
}

#[test]
fn no_clock_is_read_without_times_loads_or_statistics() {
    struct Forbidden;

    impl Clock for Forbidden {
        fn now(&self) -> Tick {
            panic!("the clock was read")
        }
    }

    let cache = builder().clock(Forbidden).build().unwrap();
    use_all_but_time(&cache);
    assert_eq!((cache.peek(&1), cache.remove(&1), cache.stats()), (Some(1), Some(1), None));
}

#[test]
fn the_policy_takes_next_to_nothing_for_few_entries_and_follows_them_back_down() {
    let counted = Cache::builder().max_entries(10_000);
    let weighed = Cache::builder().max_weight(1_000_000, |key: &u64, _| 1 + key % 200);
    for builder in [counted, weighed] {
        let cache = builder.record_stats().build().unwrap();
        (0..10).for_each(|key| _ = cache.insert(key, ()));
        assert!(cache.memory().policy_bytes <= 10 * 256, "{:?}", cache.memory());
        (10..30_000).for_each(|key| _ = cache.insert(key, ()));
        let full = cache.memory().policy_bytes;
        cache.invalidate_all();
        cache.run_maintenance();
        assert!(cache.memory().policy_bytes < full / 3, "{full} and then {:?}", cache.memory());
    }
}
