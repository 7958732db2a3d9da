//! The patterns of use that defeat simple policies. The floors are well under what the policy
//! reaches, and well over what LRU or FIFO would.

use std::iter;

use cache_std::{Cache, DefaultHashBuilder};
use test_support::{Rng, weighted};

/// One shard, and several.
pub const CAPACITIES: [u64; 2] = [200, 2_048];

pub fn counted(capacity: u64) -> Cache<u64, u64> {
    Cache::builder().max_entries(capacity).hasher(DefaultHashBuilder::with_seed(1)).build().unwrap()
}

/// The hit ratio of `keys`. A miss stores `weight`.
pub fn replay(cache: &Cache<u64, u64>, weight: u64, keys: impl Iterator<Item = u64>) -> f64 {
    let (mut hits, mut requests) = (0, 0);
    for key in keys {
        requests += 1;
        match cache.get(&key) {
            Some(_) => hits += 1,
            None => _ = cache.insert(key, weight),
        }
    }
    f64::from(hits) / f64::from(requests)
}

pub fn laps(first: u64, keys: u64, laps: u64) -> impl Iterator<Item = u64> {
    (0..keys * laps).map(move |step| first + step % keys)
}

/// Each key once, and once more `gap` keys later.
fn twice(gap: u64) -> impl Iterator<Item = u64> {
    (gap..).flat_map(move |key| [key, key - gap])
}

#[test]
fn a_loop_longer_than_the_cache_still_hits() {
    for capacity in CAPACITIES {
        for keys in [capacity * 11 / 10, capacity * 3 / 2, capacity * 3, capacity * 6] {
            let cache = counted(capacity);
            replay(&cache, 1, laps(0, keys, 3));
            let (ratio, best) =
                (replay(&cache, 1, laps(0, keys, 10)), capacity as f64 / keys as f64);
            assert!(ratio > 0.8 * best, "{ratio} at {capacity}, where the optimum is {best}");
        }
    }
}

#[test]
fn a_loop_wins_back_the_room_that_recency_took() {
    for capacity in CAPACITIES {
        let cache = counted(capacity);
        replay(&cache, 1, twice(capacity / 3).take(30 * capacity as usize));
        replay(&cache, 1, laps(1 << 32, 2 * capacity, 20));
        let ratio = replay(&cache, 1, laps(1 << 32, 2 * capacity, 3));
        assert!(ratio > 0.4, "{ratio} at {capacity}, where the optimum is 0.5");
    }
}

#[test]
fn a_zipf_stream_comes_near_to_keeping_its_most_popular_keys() {
    for capacity in CAPACITIES {
        for skew in [0.7, 0.9, 1.1] {
            let sums: Vec<_> = (1..=20 * capacity)
                .scan(0.0, |sum, rank| {
                    *sum += (rank as f64).powf(-skew);
                    Some(*sum)
                })
                .collect();
            let (cache, mut rng, total) = (counted(capacity), Rng::new(1), sums[sums.len() - 1]);
            let mut draws = (0..).map(|_| {
                let point = rng.below(1 << 32) as f64 / (1u64 << 32) as f64 * total;
                sums.partition_point(|&sum| sum < point) as u64
            });
            replay(&cache, 1, draws.by_ref().take(20 * capacity as usize));
            let ratio = replay(&cache, 1, draws.take(20_000));
            let best = sums[capacity as usize - 1] / total;
            assert!(ratio > best - 0.06, "{ratio} of {best} at {capacity} and a skew of {skew}");
        }
    }
}

#[test]
fn a_scan_does_not_flush_the_hot_keys() {
    for capacity in CAPACITIES {
        let cache = counted(capacity);
        replay(&cache, 1, laps(0, capacity / 2, 6));
        replay(&cache, 1, laps(1 << 32, capacity * 5, 1));
        let ratio = replay(&cache, 1, laps(0, capacity / 2, 1));
        assert!(ratio > 0.9, "{ratio} at {capacity}");
    }
}

#[test]
fn the_cache_follows_a_working_set_that_shifts() {
    for capacity in CAPACITIES {
        let (cache, mut rng, keys) = (counted(capacity), Rng::new(1), capacity * 3 / 4);
        for phase in 0..3 {
            let mut draws = (0..).map(|_| (phase << 32) + rng.below(keys));
            replay(&cache, 1, draws.by_ref().take(15 * keys as usize));
            let ratio = replay(&cache, 1, draws.take(2 * keys as usize));
            assert!(ratio > 0.9, "{ratio} in phase {phase} at {capacity}");
        }
    }
}

#[test]
fn keys_that_are_used_twice_in_quick_succession_hit() {
    for capacity in CAPACITIES {
        for gap in [capacity / 8, capacity / 4, capacity / 3] {
            let (cache, mut keys) = (counted(capacity), twice(gap));
            replay(&cache, 1, keys.by_ref().take(20 * capacity as usize));
            let ratio = replay(&cache, 1, keys.take(4 * capacity as usize));
            assert!(ratio > 0.4, "{ratio} at {capacity} and {gap} apart, where the optimum is 0.5");
        }
    }
}

/// Each phase has a new working set of half the budget, read in passes beside keys that are used
/// once. A twentieth of every earlier set stays in use. Weights vary by a quarter either way.
#[test]
fn a_new_working_set_hits_by_its_sixth_pass_whatever_came_before() {
    const BUDGET: u64 = 4 << 20;
    const SIZES: [u64; 6] = [256, 2_048, 512, 4_096, 256, 1_024];
    let keys = |phase: usize| BUDGET / 2 / SIZES[phase];
    for strangers in [1, 2] {
        let (cache, mut once) = (weighted(BUDGET), 1 << 31..);
        let request = |phase: usize, key: u64| {
            let weight = SIZES[phase] * (96 + key * 37 % 64) / 128;
            replay(&cache, weight, iter::once((phase as u64) << 32 | key))
        };
        for phase in 0..SIZES.len() {
            for pass in 1..=8 {
                let (mut new, mut old) = (Vec::new(), Vec::new());
                for key in 0..keys(phase) {
                    new.push(request(phase, key));
                    once.by_ref().take(strangers).for_each(|key| _ = request(phase, key));
                    for earlier in 0..phase {
                        let reached = |key| key * (keys(earlier) / 20) / keys(phase);
                        old.extend(
                            (reached(key)..reached(key + 1)).map(|key| request(earlier, key)),
                        );
                    }
                }
                let holds = |hits: &[f64]| hits.iter().sum::<f64>() >= 0.85 * hits.len() as f64;
                let when =
                    format!("in pass {pass} of phase {phase}, with {strangers} strangers a key");
                assert!(pass < 6 || holds(&new), "the new set misses {when}");
                assert!(pass < 6 || holds(&old), "the older sets miss {when}");
            }
        }
    }
}

#[test]
fn the_hit_ratio_recovers_when_use_moves_to_larger_entries() {
    const BUDGET: u64 = 1 << 20;
    for large in [1 << 10, 8 << 10, 64 << 10, 256 << 10] {
        let (cache, keys) = (weighted(BUDGET), BUDGET / large * 3 / 4);
        replay(&cache, 256, laps(0, BUDGET / 256, 6));
        replay(&cache, large, laps(1 << 32, keys, 30));
        let ratio = replay(&cache, large, laps(1 << 32, keys, 5));
        assert!(ratio > 0.9, "{ratio} with entries of {large}");
    }
}

#[test]
fn the_hit_ratio_recovers_when_use_moves_to_smaller_entries() {
    let cache = weighted(1 << 20);
    replay(&cache, 64 << 10, laps(0, 16, 50));
    replay(&cache, 512, laps(1 << 32, 1_500, 20));
    let ratio = replay(&cache, 512, laps(1 << 32, 1_500, 2));
    assert!(ratio > 0.9, "{ratio}");
}

#[test]
fn light_entries_are_kept_before_heavy_ones_that_are_used_as_often() {
    let (cache, mut rng) = (weighted(1 << 20), Rng::new(1));
    // The light ones would fill half the budget, and the heavy ones 32 times all of it.
    let mut request = |light: bool| {
        let key = iter::once(2 * rng.below(2_048) + u64::from(light));
        replay(&cache, if light { 256 } else { 16 << 10 }, key)
    };
    let mut round = || (0..10_000).map(|_| [true, false].map(&mut request)[0]).sum::<f64>() / 1e4;
    let [.., ratio] = [(); 3].map(|()| round());
    assert!(ratio > 0.2, "{ratio}, where treating them alike gives 0.03");
    cache.__validate();
}

#[test]
fn a_loop_of_unequal_entries_still_hits() {
    let (cache, keys) = (weighted(2_000_000), 4_000);
    let request = |key| replay(&cache, 750 + key * 37 % 500, iter::once(key));
    let [.., ratio] = [(); 8].map(|()| (0..keys).map(request).sum::<f64>() / keys as f64);
    assert!(ratio > 0.37, "{ratio}, where the optimum is about 0.5");
}

#[test]
fn a_few_large_entries_are_evicted_by_frequency() {
    // The budget is also the seed, so the entries fall in different shards each time.
    for budget in (0..8).map(|seed| (10 << 20) + seed) {
        let (cache, mut ratio) = (weighted(budget), 0.0);
        replay(&cache, 1 << 20, laps(0, 6, 5));
        for round in 1..=100 {
            // Enough newcomers between two uses of a hot key to flush an LRU.
            replay(&cache, 1 << 20, laps(round * 100, 8, 1));
            ratio += replay(&cache, 1 << 20, laps(0, 6, 1)) / 100.0;
        }
        assert!(ratio > 0.85, "{ratio} with a budget of {budget}");
    }
}

#[test]
fn lookups_of_absent_keys_do_not_push_out_real_entries() {
    let builder = Cache::builder().max_entries(100);
    let cache = builder.loader(|&key: &u64| Ok::<_, ()>((key < 100).then_some(key)));
    let cache = cache.build().unwrap();
    for real in 0..100 {
        assert_eq!(cache.load(&real), Ok(Some(real)));
        assert!((0..10).all(|nth| cache.load(&(100 + real * 10 + nth)) == Ok(None)));
    }
    assert!((0..100).all(|real| cache.get(&real) == Some(real)));
}

#[test]
fn light_entries_that_are_out_of_use_make_way_for_heavy_strangers() {
    const LIGHT: u64 = 10_000;
    // The engine alone has one shard, whatever the machine.
    let config = cache_core::Config::<u64, u64>::new().max_weight(100 * LIGHT, |_, weight| *weight);
    let platform = cache_core::SpinPlatform::new(cache_core::Tick::default);
    let hasher = cache_core::DefaultHashBuilder::with_seed(1);
    let cache = cache_core::Cache::new(config, platform, hasher).unwrap();
    (0..LIGHT).for_each(|key| _ = cache.insert(key, 100));
    (0..LIGHT).for_each(|key| _ = cache.get(&key));
    // Eight cachefuls.
    (LIGHT..LIGHT + 2_700).for_each(|key| _ = cache.insert(key, 3_000));
    let left = (0..LIGHT).filter(|key| cache.get(key).is_some()).count();
    assert!(left < LIGHT as usize / 4, "{left} stayed");
}
