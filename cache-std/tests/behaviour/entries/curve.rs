//! `record_curve` and `hit_ratio_at`. Most caches here are so small that every key is sampled.

use std::thread;

use cache_std::{Builder, BytesCache, Cache, Change, DefaultHashBuilder, ManualClock};
use test_support::{Rng, SECOND};

use super::hit_ratio::{laps, replay};

/// Its clock stands still, since time would let the recorder work more.
fn builder() -> Builder<u64, u64> {
    Cache::builder().hasher(DefaultHashBuilder::with_seed(1)).clock(ManualClock::new())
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
fn a_large_cache_says_nothing_until_it_has_had_a_few_lookups_an_entry() {
    let cache = recording(3_000);
    replay(&cache, 1, uniform(6_000, 6_000));
    assert_eq!(cache.hit_ratio_at(6_000), None);
    replay(&cache, 1, uniform(6_000, 18_000));
    assert!(cache.hit_ratio_at(6_000).is_some());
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
fn entries_that_are_heavy_only_in_the_sample_count_in_full() {
    let weigh = |key: &u64, _: &u64| if *key < 400 { 2_000 } else { 1 };
    let cache =
        builder().max_weight(24_000, weigh).evict_by_recency().record_curve().build().unwrap();
    // Many light entries narrow the sample.
    (400..5_000).for_each(|key| _ = cache.insert(key, 0));
    replay(&cache, 1, uniform(400, 12_000));
    // There is room for 96 of the 400.
    assert_near(cache.hit_ratio_at(192_000), 0.24, 0.06);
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
    let invalidate = |cache: &Cache<u64, u64>, key| _ = cache.invalidate(&key);
    let compute = |cache: &Cache<u64, u64>, key| _ = cache.compute(&key, |_| Change::Remove);
    for remove in [invalidate, compute] {
        let cache = recording(25);
        for key in uniform(200, 1_500) {
            cache.get_or_insert_with(&key, || 0);
            cache.get(&(key + 1_000));
            remove(&cache, (key + 100) % 200);
        }
        // Half of the lookups cannot hit, and half of the rest come after a removal.
        assert_near(cache.hit_ratio_at(200), 0.24, 0.04);
    }
}

/// The hit ratio of 200 keys, with `step` after each lookup. It is told the key, and whether that missed.
fn replay_with(cache: &Cache<u64, u64>, mut step: impl FnMut(u64, bool)) -> f64 {
    let hits = uniform(200, 3_000).filter(|key| {
        let is_hit = cache.get(key).is_some();
        step(*key, !is_hit);
        is_hit
    });
    hits.count() as f64 / 3_000.0
}

/// The hit ratio of a load a second, by the statistics.
fn load_slowly(cache: &Cache<u64, u64>, clock: &ManualClock) -> f64 {
    for key in uniform(200, 3_000) {
        cache.get_or_insert_with(&key, || 0);
        clock.advance(SECOND);
    }
    cache.stats().unwrap().hits as f64 / 3_000.0
}

#[test]
fn more_room_saves_what_is_served_stale() {
    let build = |size, clock| {
        let builder = builder().max_entries(size).clock(clock).expire_after_write(10 * SECOND);
        builder.stale_while_revalidate(200 * SECOND).stale_if_error(9_000 * SECOND).record_stats()
    };
    assert_matches_real_caches(80, build, load_slowly);
}

#[test]
fn it_sees_a_cache_that_is_emptied_again_and_again() {
    for period in [300, 1_000] {
        let build = |size, _| builder().max_entries(size);
        assert_matches_real_caches(80, build, |cache, _| {
            let mut lookups = 0;
            replay_with(cache, |key, is_miss| {
                is_miss.then(|| cache.insert(key, 0));
                lookups += 1;
                (lookups % period == 0).then(|| cache.invalidate_all());
            })
        });
    }
}

#[test]
fn a_tag_invalidates_what_only_a_larger_cache_has() {
    let cache = recording(25);
    let mut groups = (0..20).cycle().flat_map(|group| [Some(group), None, None, None, None]);
    replay_with(&cache, |key, is_miss| {
        is_miss.then(|| cache.insert_tagged(key, 0, [(key % 20).to_string()]));
        groups.next().flatten().map(|group| cache.invalidate_tag(&group.to_string()));
    });
    // A key is invalidated every 100 lookups, and looked up every 200.
    assert_near(cache.hit_ratio_at(200), 0.21, 0.04);
}

#[test]
fn it_sees_lifetimes_that_are_changed() {
    let build =
        |size, clock| builder().max_entries(size).clock(clock).expire_after_write(10_000 * SECOND);
    assert_matches_real_caches(80, build, |cache, clock| {
        replay_with(cache, |key, is_miss| {
            is_miss.then(|| (cache.insert(key, 0), cache.set_lifetime(&key, 100 * SECOND)));
            clock.advance(SECOND);
        })
    });
    assert_matches_real_caches(80, build, |cache, clock| {
        replay(cache, 1, uniform(200, 500));
        cache.set_expire_after_write(100 * SECOND).unwrap();
        replay(cache, 1, uniform(200, 3_000).inspect(|_| clock.advance(SECOND)))
    });
}

#[test]
fn less_room_loses_for_good_what_is_never_loaded() {
    let build = |size, _| builder().max_entries(size).evict_by_recency();
    assert_matches_real_caches(80, build, |cache, _| {
        // Sessions begin, and each is read in bursts for a while.
        let (mut rng, mut hits) = (Rng::new(1), 0);
        for newest in 120..720 {
            cache.insert(newest, 0);
            let session = newest - rng.below(120);
            hits += (0..4).filter(|_| cache.get(&session).is_some()).count();
        }
        hits as f64 / 2_400.0
    });
}

#[test]
fn a_larger_cache_refreshes_at_its_own_times() {
    let build = |size, clock| {
        let builder = builder().max_entries(size).evict_by_recency().clock(clock);
        builder.expire_after_write(30 * SECOND).refresh_after_write(20 * SECOND).record_stats()
    };
    assert_matches_real_caches(4, build, |cache, clock| {
        for _ in 0..150 {
            // With room for 8, key 0 is due at 25 s. With 4 it is evicted, loaded at 15 s, and so not due.
            for (pause, keys) in [(60, 0..5), (15, 0..1), (10, 0..1), (10, 0..1)] {
                clock.advance(pause * SECOND);
                keys.for_each(|key| _ = cache.get_or_insert_with(&key, || 0));
            }
        }
        cache.stats().unwrap().hit_ratio().unwrap()
    });
}

#[test]
fn a_cache_that_is_shut_down_would_hit_nothing_at_any_size() {
    let cache = recording(50);
    cache.shutdown();
    replay(&cache, 1, uniform(200, 1_500));
    assert_eq!(cache.hit_ratio_at(400), Some(0.0));
}

#[test]
fn a_rest_does_not_keep_the_shape_of_the_cold_start() {
    let cache = recording(25);
    replay(&cache, 1, uniform(190, 50_000));
    assert_near(cache.hit_ratio_at(200), 1.0, 0.002);
}

#[test]
fn more_room_saves_what_is_too_heavy_now() {
    let cache = builder().max_weight(100, |_, weight| *weight).record_curve().build().unwrap();
    replay(&cache, 150, uniform(4, 2_000));
    assert_near(cache.hit_ratio_at(100), 0.0, 0.01);
    assert_near(cache.hit_ratio_at(800), 1.0, 0.01);
}

#[test]
fn the_sample_widens_when_the_cache_shrinks() {
    let (cache, keys) = (recording(1_200), || uniform(480, 4_000));
    (0..1_200).for_each(|key| _ = cache.insert(key + 1_000, 0));
    cache.set_capacity(240).unwrap();
    // The old sample would have had 600 of these, and no estimate.
    replay(&cache, 1, keys());
    assert_near(cache.hit_ratio_at(120), 0.25, 0.05);
    assert_near(cache.hit_ratio_at(960), 1.0, 0.05);
}

#[test]
fn the_sample_widens_when_the_entries_grow_heavier() {
    let cache = builder().max_weight(1_200, |_, weight| *weight).record_curve().build().unwrap();
    (0..1_200).for_each(|key| _ = cache.insert(key, 1));
    cache.invalidate_all();
    // Not one of these is in the sample of the light entries.
    let unsampled = |key: &u64| cache.__place_in_sample(key) > u32::MAX / 3;
    let keys = Vec::from_iter((0..).filter(unsampled).take(24));
    replay(&cache, 100, uniform(24, 40_000).map(|nth| keys[nth as usize]));
    assert!(cache.hit_ratio_at(4_800).unwrap() > cache.hit_ratio_at(1_200).unwrap() + 0.3);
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
fn hits_of_one_key_bring_an_estimate_after_a_change_of_capacity() {
    let cache = recording(20);
    replay(&cache, 1, uniform(1, 100));
    cache.set_capacity(40).unwrap();
    replay(&cache, 1, uniform(1, 5_000));
    assert_eq!(cache.hit_ratio_at(80), Some(1.0));
}

#[test]
fn loads_that_bypass_the_cache_do_not_stop_a_smaller_one_from_loading() {
    let builder = builder().max_entries(80).evict_by_recency().record_curve();
    let cache = builder.loader(|key: &u64| Ok::<_, ()>(Some(*key))).build().unwrap();
    (0..60).for_each(|key| _ = cache.load(&key));
    for key in uniform(60, 40) {
        (0..40).for_each(|_| _ = cache.load_bypassing(&59));
        (0..20).for_each(|_| _ = cache.load(&key));
        _ = cache.load(&59);
    }
    assert!(cache.hit_ratio_at(20).unwrap() > 0.95);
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
    let cache = BytesCache::builder().max_bytes(1 << 20).clock(ManualClock::new());
    let cache = cache.record_curve().build().unwrap();
    for key in uniform(400, 3_000).map(u64::to_le_bytes) {
        if cache.read(&key, |_| ()).is_none() {
            cache.insert(&key, &[0; 8_000]).unwrap();
        }
    }
    assert_near(cache.hit_ratio_at(1 << 19), 0.14, 0.05);
    assert_near(cache.hit_ratio_at(8 << 20), 1.0 - 400.0 / 3_000.0, 0.04);
}
