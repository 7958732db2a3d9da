//! `record_curve` and `hit_ratio_at`. Most caches here are so small that every key is sampled.

use std::thread;

use cache_std::{Builder, BytesCache, Cache, DefaultHashBuilder, ManualClock};
use test_support::{Rng, SECOND};

use super::hit_ratio::{laps, replay};

fn builder() -> Builder<u64, u64> {
    Cache::builder().hasher(DefaultHashBuilder::with_seed(1))
}

fn recording(capacity: u64) -> Cache<u64, u64> {
    builder().max_entries(capacity).record_curve().build().unwrap()
}

fn uniform(keys: u64, requests: usize) -> impl Iterator<Item = u64> {
    let mut rng = Rng::new(1);
    (0..requests).map(move |_| rng.below(keys))
}

#[track_caller]
fn assert_near(estimate: Option<f64>, expected: f64, tolerance: f64) {
    let is_near = estimate.is_some_and(|estimate| (estimate - expected).abs() <= tolerance);
    assert!(is_near, "{estimate:?}, where {expected} is right");
}

/// Compares the curve of a cache that `build` makes with caches of half and twice its `capacity`.
#[track_caller]
fn assert_matches_real_caches(
    capacity: u64,
    build: impl Fn(u64, ManualClock) -> Builder<u64, u64>,
    hit_ratio: impl Fn(&Cache<u64, u64>, &ManualClock) -> f64,
) {
    let play = |capacity, extra: fn(Builder<u64, u64>) -> Builder<u64, u64>| {
        let clock = ManualClock::new();
        let cache = extra(build(capacity, clock.clone())).build().unwrap();
        (hit_ratio(&cache, &clock), cache)
    };
    let (_, recorded) = play(capacity, Builder::record_curve);
    for other in [capacity / 2, capacity * 2] {
        assert_near(recorded.hit_ratio_at(other), play(other, |same| same).0, 0.04);
    }
}

#[test]
fn it_is_unknown_without_the_setting_too_soon_and_out_of_range() {
    let (plain, cache) = (builder().max_entries(50).record_stats().build().unwrap(), recording(50));
    replay(&plain, 1, uniform(20, 3_000));
    replay(&cache, 1, uniform(20, 1_000));
    assert_eq!((plain.hit_ratio_at(50), cache.hit_ratio_at(50)), (None, None));

    replay(&cache, 1, uniform(20, 2_000));

    let is_known = [0, 11, 12, 75, 400, 401, u64::MAX].map(|at| cache.hit_ratio_at(at).is_some());
    assert_eq!(is_known, [false, false, true, true, true, false, false]);
    assert!(cache.stats().is_none());
}

#[test]
fn a_sample_tells_of_a_large_cache_whether_or_not_its_hottest_key_is_in_it() {
    for is_sampled in [true, false] {
        let cache = recording(1_000);
        let place = |key: &u64| cache.__place_in_sample(key);
        let hot = if is_sampled { (0..99).min_by_key(place) } else { (0..99).max_by_key(place) };
        replay(&cache, 1, uniform(2_000, 12_000).flat_map(|key| [key, hot.unwrap()]));
        assert_near(cache.hit_ratio_at(500), 0.62, 0.04);
        assert_near(cache.hit_ratio_at(4_000), 0.92, 0.04);
    }
}

#[test]
fn it_goes_by_the_real_policy() {
    let a_loop = |cache: &Cache<u64, u64>, _: &ManualClock| replay(cache, 1, laps(0, 150, 20));
    assert_matches_real_caches(100, |size, _| builder().max_entries(size), a_loop);
    assert_matches_real_caches(
        100,
        |size, _| builder().max_entries(size).evict_by_recency(),
        a_loop,
    );
}

#[test]
fn it_goes_by_weights_and_costs() {
    // The dear keys are the rare ones, so keeping them loses hits.
    let build = |size, _| {
        let cost = |key: &u64, _: &u64| if *key < 40 { 1 } else { 1_000 };
        builder().max_weight(size, |key, _| 1 + key % 3).cost(cost)
    };
    let keys = || uniform(400, 3_000).map(|key| if key < 200 { key % 40 } else { key });
    assert_matches_real_caches(200, build, |cache, _| replay(cache, 1, keys()));
}

#[test]
fn more_room_does_not_save_what_expires() {
    let ticking = |cache: &Cache<u64, u64>, clock: &ManualClock| {
        replay(cache, 1, uniform(200, 2_500).inspect(|_| clock.advance(SECOND)))
    };
    let timed = |size, clock| builder().max_entries(size).clock(clock);
    let by_write = |size, clock| timed(size, clock).expire_after_write(100 * SECOND);
    assert_matches_real_caches(60, by_write, ticking);
    let by_access = |size, clock| timed(size, clock).expire_after_access(100 * SECOND);
    assert_matches_real_caches(60, by_access, ticking);
}

#[test]
fn more_room_does_not_save_what_is_invalidated_or_never_stored() {
    let cache = recording(50);
    for key in uniform(200, 1_500) {
        cache.get_or_insert_with(&key, || 0);
        cache.get(&(key + 1_000));
        cache.invalidate(&((key + 100) % 200));
    }
    // Half of the lookups cannot hit, and half of the rest come after an invalidation.
    assert_near(cache.hit_ratio_at(400), 0.24, 0.04);
}

#[test]
fn it_follows_new_traffic_and_a_new_capacity() {
    let cache = recording(20);
    replay(&cache, 1, uniform(160, 2_500));
    assert_near(cache.hit_ratio_at(40), 0.25, 0.04);

    replay(&cache, 1, uniform(4, 22_000));
    assert_near(cache.hit_ratio_at(5), 1.0, 0.01);

    cache.set_capacity(40).unwrap();
    assert_eq!(cache.hit_ratio_at(40), None);
    replay(&cache, 1, uniform(160, 3_500));
    assert_near(cache.hit_ratio_at(80), 0.5, 0.06);
    assert!(cache.hit_ratio_at(320).is_some() && cache.hit_ratio_at(5).is_none());
}

#[test]
fn a_loading_cache_records_it_from_several_threads() {
    let builder = builder().max_entries(50).record_curve().record_stats();
    let cache = builder.loader(|key: &u64| Ok::<_, ()>(Some(*key))).build().unwrap();
    let keys = Vec::from_iter(uniform(200, 6_000));
    thread::scope(|scope| {
        for keys in keys.chunks(1_000).take(2) {
            scope.spawn(|| keys.iter().for_each(|key| _ = cache.load(key)));
        }
    });
    // The threads may have dropped any number of each other's samples.
    keys[2_000..].iter().for_each(|key| _ = cache.load(key));

    let stats = cache.stats().unwrap();
    assert_eq!(stats.hits + stats.misses, 6_000);
    assert_near(cache.hit_ratio_at(50), stats.hits as f64 / 6_000.0, 0.001);
    assert!(cache.hit_ratio_at(400).unwrap() > 0.6);
}

#[test]
fn a_cache_of_bytes_records_it_by_its_budget() {
    let cache = BytesCache::builder().max_bytes(1 << 20).record_curve().build().unwrap();
    for key in uniform(400, 3_000).map(u64::to_le_bytes) {
        if cache.read(&key, |_| ()).is_none() {
            cache.insert(&key, &[0; 8_000]).unwrap();
        }
    }
    assert_near(cache.hit_ratio_at(1 << 19), 0.14, 0.05);
    assert_near(cache.hit_ratio_at(8 << 20), 1.0 - 400.0 / 3_000.0, 0.04);
}
