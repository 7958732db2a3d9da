//! Workloads in which LRU is the better policy, and `evict_by_recency`.

use std::collections::{BTreeMap, HashMap};

use cache_std::{Builder, BytesCache, Cache, DefaultHashBuilder};
use test_support::{Rng, YEAR};

use super::hit_ratio::{CAPACITIES, counted, laps, replay};

fn by_recency() -> Builder<u64, u64> {
    Cache::builder().hasher(DefaultHashBuilder::with_seed(1)).evict_by_recency()
}

fn lru_hits(capacity: u64, keys: &[u64]) -> usize {
    let (mut used_at, mut by_time, mut hits) = (HashMap::new(), BTreeMap::new(), 0);
    for (now, &key) in keys.iter().enumerate() {
        let earlier = used_at.insert(key, now);
        hits += usize::from(earlier.is_some_and(|earlier| by_time.remove(&earlier).is_some()));
        by_time.insert(now, key);
        if by_time.len() as u64 > capacity {
            by_time.pop_first();
        }
    }
    hits
}

fn assert_near_lru(capacity: u64, keys: &[u64]) {
    let (learning, rest) = keys.split_at(keys.len() / 3);
    let lru = (lru_hits(capacity, keys) - lru_hits(capacity, learning)) as f64 / rest.len() as f64;
    for cache in [counted(capacity), by_recency().max_entries(capacity).build().unwrap()] {
        replay(&cache, 1, learning.iter().copied());
        let ratio = replay(&cache, 1, rest.iter().copied());
        assert!(ratio > lru - 0.025, "{ratio} at {capacity}, where LRU has {lru}");
    }
}

#[test]
fn reads_in_a_window_that_slides_hit_nearly_as_in_lru() {
    for capacity in CAPACITIES {
        let mut rng = Rng::new(1);
        let keys = (0..60 * capacity).map(|step| step / 4 + rng.below(capacity * 3 / 4));
        assert_near_lru(capacity, &Vec::from_iter(keys));
    }
}

#[test]
fn a_window_as_wide_as_the_cache_is_followed_from_a_cold_start() {
    let (capacity, mut rng) = (1_024, Rng::new(1));
    let keys = Vec::from_iter((0..80 * capacity).map(|step| step / 4 + rng.below(capacity)));
    let lru = lru_hits(capacity, &keys) as f64 / keys.len() as f64;
    let ratio = replay(&counted(capacity), 1, keys.into_iter());
    assert!(ratio > lru - 0.025, "{ratio}, where LRU has {lru}");
}

#[test]
fn conversations_that_reread_their_earlier_turns_hit_nearly_as_in_lru() {
    for capacity in CAPACITIES {
        let (mut rng, mut new_keys, mut keys) = (Rng::new(1), 0.., Vec::new());
        let mut conversations = vec![Vec::new(); capacity as usize / 20];
        while (keys.len() as u64) < 60 * capacity {
            let conversation = &mut conversations[rng.below(capacity / 20) as usize];
            if rng.below(3) == 0 {
                conversation.clear();
            }
            conversation.extend(new_keys.by_ref().take(1 + rng.below(8) as usize));
            keys.extend(&*conversation);
        }
        assert_near_lru(capacity, &keys);
    }
}

/// Fills `cache` with hot keys. Then each new key is read `gap` keys later, and is never stored again.
/// Returns the part of them that is lost in the fourth cacheful.
fn lost_logins(cache: &Cache<u64, u64>, capacity: u64, gap: u64) -> f64 {
    replay(cache, 1, laps(0, capacity, 6));
    let is_lost = |key: &u64| {
        cache.insert(*key, 1);
        cache.get(&(key - gap)).is_none()
    };
    let lost =
        [1, 2, 3, 4].map(|nth| (nth * capacity..(nth + 1) * capacity).filter(is_lost).count());
    lost[3] as f64 / capacity as f64
}

#[test]
fn a_full_cache_learns_to_keep_keys_that_are_written_once_and_read_later() {
    for (capacity, gap) in [(100, 5), (1_000, 20), (5_000, 100), (5_000, 1_500)] {
        let lost = lost_logins(&counted(capacity), capacity, gap);
        assert!(lost < 0.05, "{lost} at {capacity}, {gap} keys later");
    }
}

#[test]
fn it_learns_so_with_a_weigher_a_lifetime_and_statistics_too() {
    let builder = Cache::builder().hasher(DefaultHashBuilder::with_seed(1)).record_stats();
    let builder = builder.max_weight(500_000, |key: &u64, _| 50 + key * 37 % 101);
    let lost = lost_logins(&builder.expire_after_write(YEAR).build().unwrap(), 5_000, 500);
    assert!(lost < 0.05, "{lost}");
}

#[test]
fn it_learns_so_when_each_shard_has_only_a_few_weighted_entries() {
    for (capacity, gap) in [(100, 5), (200, 40), (400, 80)] {
        let builder = Cache::builder().hasher(DefaultHashBuilder::with_seed(1));
        let cache = builder.max_weight(capacity * 1_000, |_, _| 1_000).build().unwrap();
        let lost = lost_logins(&cache, capacity, gap);
        assert!(lost < 0.05, "{lost} at {capacity}, {gap} keys later");
        cache.__validate();
    }
}

#[test]
fn misses_that_are_filled_in_batches_do_not_pass_for_lost_keys() {
    let (cache, keys) = (counted(2_048), Vec::from_iter(0..3_072));
    let lap = || {
        let batches = keys.chunks(512).map(|batch| {
            let missing = Vec::from_iter(batch.iter().filter(|key| cache.get(key).is_none()));
            missing.iter().for_each(|&&key| _ = cache.insert(key, 1));
            missing.len()
        });
        1.0 - batches.sum::<usize>() as f64 / keys.len() as f64
    };
    let [.., ratio] = [(); 15].map(|()| lap());
    assert!(ratio > 0.55, "{ratio}, where the optimum is 0.67");
}

#[test]
fn by_recency_new_keys_are_kept_among_hot_ones_from_the_start() {
    for capacity in CAPACITIES {
        let weighed = by_recency().max_weight(capacity * 100, |key, _| 50 + key * 37 % 101);
        for builder in [by_recency().max_entries(capacity), weighed] {
            let cache = builder.build().unwrap();
            replay(&cache, 1, laps(0, capacity, 6));
            let gap = capacity / 5;
            let is_lost = |&key: &u64| {
                cache.insert(key, 1);
                key >= capacity + gap && cache.get(&(key - gap)).is_none()
            };
            let lost = Vec::from_iter((capacity..4 * capacity).filter(is_lost));
            // The first keys meet hits of which the cache cannot tell how old they are.
            assert!(lost.len() as u64 <= capacity / 100, "{lost:?}");
            assert!(lost.iter().all(|&key| key < 2 * capacity), "{lost:?}");
            cache.__validate();
        }
    }
}

#[test]
fn by_recency_an_entry_stays_for_as_long_as_it_is_read_or_pinned() {
    let cache = by_recency().max_entries(100).build().unwrap();
    (0..2).for_each(|key| _ = cache.insert(key, 0));
    assert!(cache.pin(&1));
    for key in 100..1_000 {
        cache.insert(key, 0);
        assert!(key % 50 != 0 || cache.get(&0).is_some());
    }
    assert!(cache.unpin(&1));
    (1_000..1_200).for_each(|key| _ = cache.insert(key, 0));
    assert!((1_100..1_200).all(|key| cache.contains_key(&key)));
}

#[test]
fn by_recency_a_few_heavy_entries_leave_oldest_first_from_any_shard() {
    let cache = by_recency().max_weight(5 << 20, |_, weight| *weight).build().unwrap();
    for key in 0..200 {
        cache.insert(key, 1 << 20);
        assert!((key.saturating_sub(4)..=key).all(|key| cache.contains_key(&key)), "at {key}");
    }
    cache.insert(200, 5 << 20);
    assert_eq!((cache.get(&200), cache.__validate()), (Some(5 << 20), 0));
}

#[test]
fn by_recency_a_cache_of_bytes_keeps_its_newest_entries() {
    let cache = BytesCache::builder().max_bytes(1 << 20).evict_by_recency().build().unwrap();
    for key in 0..5_000u32 {
        cache.insert(&key.to_le_bytes(), &vec![0; 500 + key as usize % 3 * 500]).unwrap();
    }
    assert!((4_600..5_000u32).all(|key| cache.contains_key(&key.to_le_bytes())));
}
