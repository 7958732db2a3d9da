//! `cost` and `cost_by_load_time`.

use std::time::Duration;

use cache_std::{Builder, BytesCache, Cache, DefaultHashBuilder, ManualClock};
use test_support::{Rng, SECOND};

use super::hit_ratio::{CAPACITIES, laps, replay};

const MILLI: Duration = Duration::from_millis(1);

fn seeded() -> Builder<u64, u64> {
    Cache::builder().hasher(DefaultHashBuilder::with_seed(1))
}

fn is_dear(key: u64) -> bool {
    key.is_multiple_of(20)
}

/// Asks evenly for ten cachefuls of keys, of which the dear ones would fill half the cache. Returns
/// their hit ratio at the end, which is a tenth if cost counts for nothing.
fn dear_ratio(capacity: u64, mut is_hit: impl FnMut(u64) -> bool) -> f64 {
    let mut rng = Rng::new(1);
    (0..40 * capacity).for_each(|_| _ = is_hit(rng.below(10 * capacity)));
    let dear = (0..10 * capacity).filter(|&key| is_dear(key) && is_hit(key));
    dear.count() as f64 / (capacity / 2) as f64
}

#[test]
fn dear_entries_stay_with_a_weigher_or_without() {
    for capacity in CAPACITIES {
        let counted = seeded().max_entries(capacity);
        let weighed = seeded().max_weight(capacity * 100, |key, _| 50 + key * 37 % 101);
        for builder in [counted, weighed.expire_after_write(SECOND * 1_000)] {
            let cache = builder.cost(|&key, _| if is_dear(key) { 100 } else { 1 }).build().unwrap();
            let ratio = dear_ratio(capacity, |key| replay(&cache, 0, laps(key, 1, 1)) > 0.0);
            assert!(ratio > 0.8, "{ratio} at {capacity}");
            cache.__validate();
        }
    }
}

#[test]
fn dear_entries_stay_in_a_cache_of_bytes() {
    let cost = |key: &[u8], _: &[u8]| {
        if is_dear(u64::from_le_bytes(key.try_into().unwrap())) { 100 } else { 1 }
    };
    let cache = BytesCache::builder().max_bytes(1 << 20).cost(cost).build().unwrap();
    let ratio = dear_ratio(800, |key| {
        let key = key.to_le_bytes();
        cache.get(&key).ok_or_else(|| cache.insert(&key, &[0; 1_000]).unwrap()).is_ok()
    });
    assert!(ratio > 0.8, "{ratio}");
}

#[test]
fn slow_loads_stay_with_no_rule() {
    let clock = ManualClock::new();
    let cache = seeded().max_entries(500).clock(clock.clone()).cost_by_load_time().build().unwrap();
    let ratio = dear_ratio(500, |key| {
        let is_hit = cache.contains_key(&key);
        cache.get_or_insert_with(&key, || {
            clock.advance(if is_dear(key) { MILLI * 100 } else { MILLI });
            key
        });
        is_hit
    });
    assert!(ratio > 0.8, "{ratio}");
}

#[test]
fn a_constant_cost_gives_the_most_hits_and_the_weight_the_most_bytes() {
    let weight = |key: u64| 16 << (key * 7 % 9);
    let [constant, by_weight] = [0, 1].map(|power| {
        let builder = seeded().max_weight(400_000, |_, weight| *weight);
        let cache = builder.cost(move |_, weight| weight.pow(power)).build().unwrap();
        let (mut rng, mut hits, mut bytes) = (Rng::new(1), 0, 0);
        for _ in 0..40_000 {
            let scale = 6 + rng.below(10);
            let key = rng.below(1 << scale);
            match cache.get(&key) {
                Some(weight) => (hits, bytes) = (hits + 1, bytes + weight),
                None => _ = cache.insert(key, weight(key)),
            }
        }
        (hits, bytes)
    });
    assert!(constant.0 > by_weight.0 && by_weight.1 > constant.1, "{constant:?} {by_weight:?}");
}

#[test]
fn one_slow_outlier_does_not_stay_for_ever() {
    for capacity in [20, 200, 1_024] {
        let builder = seeded().max_entries(capacity);
        let cache = builder.cost(|&key, _| if key == 0 { u64::MAX } else { 1 }).build().unwrap();
        replay(&cache, 0, laps(0, 1, 3));
        replay(&cache, 0, laps(1, 5 * capacity, 1));
        assert!(cache.contains_key(&0), "it left early from {capacity}");
        replay(&cache, 0, laps(1 << 32, 45 * capacity, 1));
        assert!(!cache.contains_key(&0), "it stayed in {capacity}");
    }
}

#[test]
fn each_kind_of_load_is_timed_by_itself() {
    let clock = ManualClock::new();
    let origin = clock.clone();
    let cache = seeded().max_entries(100).clock(clock.clone()).cost_by_load_time();
    let cache = cache.loader(move |&key| {
        origin.advance(MILLI * key as u32);
        Ok::<_, ()>(Some(key))
    });
    let cache = cache.build().unwrap();
    let millis = |key| cache.entry_info(&key).unwrap().cost.unwrap() / 1_000_000;
    cache.load(&40).unwrap();
    _ = cache.load_many(&[1, 2, 3]);
    assert_eq!([40, 1, 2, 3].map(millis), [40, 1, 2, 3]);
}

#[test]
fn an_insert_keeps_the_load_time_of_its_key_or_gets_a_typical_one() {
    let clock = ManualClock::new();
    let cache = seeded().max_entries(100).clock(clock.clone()).cost_by_load_time().build().unwrap();
    for key in 0..50 {
        cache.get_or_insert_with(&key, || {
            clock.advance(if key == 49 { SECOND } else { MILLI * 10 });
            key
        });
    }
    cache.insert(49, 0);
    cache.insert(50, 0);
    let millis = |key| cache.entry_info(&key).unwrap().cost.unwrap() / 1_000_000;
    assert_eq!([49, 50].map(millis), [1_000, 10]);
}

#[test]
fn an_update_takes_its_new_cost() {
    let cache = seeded().max_entries(200).cost(|_, cost| *cost).build().unwrap();
    (0..200).for_each(|key| _ = cache.insert(key, 1 + key % 2 * 1_000));
    (0..200).for_each(|key| _ = cache.insert(key, 1_001 - key % 2 * 1_000));
    replay(&cache, 30, laps(1_000, 600, 1));
    let stayed = [0, 1].map(|odd| (0..100).filter(|n| cache.contains_key(&(2 * n + odd))).count());
    assert!(stayed[0] > 90 && stayed[1] < 10, "{stayed:?}");
}

#[test]
fn costs_of_every_magnitude_survive_updates_pins_and_resizing() {
    let builder = seeded().max_weight(1 << 40, |key, value| 1 << ((key + value) % 36));
    let cache = builder.cost(|_, value| u64::MAX.unbounded_shr(*value as u32)).build().unwrap();
    let mut rng = Rng::new(1);
    for step in 0..20_000 {
        let key = rng.below(3_000);
        match rng.below(20) {
            0 => _ = cache.pin(&key),
            1..=3 => _ = cache.unpin(&key),
            4..=9 => _ = cache.get(&key),
            10 => _ = cache.invalidate(&key),
            _ => _ = cache.insert(key, rng.below(65)),
        }
        if step % 1_000 == 0 {
            _ = cache.set_capacity(1 << (38 + rng.below(5)));
            cache.__validate();
        }
    }
}

#[test]
fn statistics_add_up_the_cost_of_each_hit() {
    for lifetime in [None, Some(SECOND)] {
        let builder = seeded().max_entries(10).clock(ManualClock::new()).record_stats();
        let builder = lifetime.into_iter().fold(builder, Builder::expire_after_access);
        let cache = builder.cost(|_, cost| *cost).build().unwrap();
        cache.insert(1, 30);
        assert_eq!([cache.get(&1), cache.get(&2), cache.peek(&1)], [Some(30), None, Some(30)]);
        let earlier = cache.stats().unwrap();
        (0..3).for_each(|_| _ = cache.get_or_insert_with(&2, || 500));
        assert_eq!(
            [earlier.cost_saved, (cache.stats().unwrap() - earlier).cost_saved],
            [30, 1_000]
        );
        cache.insert(3, u64::MAX);
        cache.get(&3);
        assert_eq!(cache.stats().unwrap().cost_saved, u64::MAX);
    }
}

#[test]
fn a_cost_and_recency_exclude_each_other() {
    let builder = || seeded().max_entries(1).evict_by_recency();
    for builder in [builder().cost(|_, _| 1), builder().cost_by_load_time()] {
        assert_eq!(builder.build().unwrap_err().setting(), "evict_by_recency");
    }
}
