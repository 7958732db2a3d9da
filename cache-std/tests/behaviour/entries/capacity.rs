//! The bound belongs to the whole cache, whatever its shards hold.

use cache_std::{Cache, Inserted, Refusal};
use test_support::{Colliding, Rng, in_parallel, watchdog, weighted};

#[test]
fn n_keys_fit_a_cache_of_n() {
    for capacity in (0..70).chain([255, 256, 511, 512, 513, 1_000, 1_025, 4_097, 20_000]) {
        let cache = Cache::new(capacity);
        (0..capacity).for_each(|key| _ = cache.insert(key, key));
        assert!((0..capacity).all(|key| cache.get(&key) == Some(key)), "capacity {capacity}");
        cache.insert(capacity, 0);
        assert_eq!(cache.len() as u64, capacity);
        cache.__validate();
    }
}

#[test]
fn n_keys_fit_when_threads_insert_and_overwrite_them_at_once() {
    let cache = Cache::new(4_096);
    let shared = cache.clone();
    in_parallel(4, move |thread| {
        (0..4_096).for_each(|step| _ = shared.insert((step + thread * 1_000) % 4_096, thread));
    });
    assert!((0..4_096).all(|key| cache.get(&key).is_some()));
}

#[test]
fn n_keys_fit_when_all_fall_in_one_shard() {
    let cache =
        Cache::<u64, u64>::builder().max_entries(1_024).hasher(Colliding(1)).build().unwrap();
    (0..1_024).for_each(|key| _ = cache.insert(key, key));
    assert!((0..1_024).all(|key| cache.get(&key) == Some(key)));
}

#[test]
fn weights_that_sum_to_the_budget_all_fit() {
    let cache = weighted((1..=500).sum());
    (1..=500).for_each(|key| _ = cache.insert(key, key));
    assert_eq!((cache.len(), cache.weight()), (500, cache.capacity()));
}

#[test]
fn a_cache_of_zero_stores_nothing_but_still_loads() {
    let cache = Cache::<u64, u64>::new(0);
    assert_eq!(cache.insert(1, 1), Inserted::Refused(Refusal::TooHeavy));
    assert_eq!(cache.get_or_insert_with(&1, || 2), 2);
    assert_eq!((cache.get(&1), cache.len(), cache.__validate()), (None, 0, 0));
}

#[test]
fn a_thread_reads_its_own_insert_in_a_cache_full_of_hot_entries() {
    for capacity in [1, 2, 3, 100, 4_096] {
        let cache = Cache::new(capacity);
        for key in (0..capacity).cycle().take(4 * capacity as usize) {
            cache.get_or_insert_with(&key, || key);
        }
        for key in capacity..capacity + 2_000 {
            assert_eq!(cache.insert(key, key), Inserted::Added);
            assert_eq!((cache.get(&key), cache.len() as u64), (Some(key), capacity));
        }
    }
}

#[test]
fn any_entry_within_the_budget_gets_in_once_it_is_wanted_more_than_the_rest() {
    const BUDGET: u64 = 100_000;
    for heavy in [BUDGET * 6 / 10, BUDGET - 1, BUDGET] {
        for (residents, key) in [(0, 0), (1_000, 5_000), (1_000, 7)] {
            let cache = weighted(BUDGET);
            for small in (0..residents).cycle().take(4_000) {
                cache.get_or_insert_with(&small, || 100);
            }
            let is_kept = |_| {
                assert!(!matches!(cache.insert(key, heavy), Inserted::Refused(_)));
                cache.get(&key) == Some(heavy)
            };
            assert!((0..if residents == 0 { 1 } else { 16 }).any(is_kept), "{heavy} is kept out");
            if residents > 0 {
                assert!(cache.weight() > BUDGET - 100, "more was evicted than was needed");
            }
            cache.__validate();
        }
    }
}

#[test]
fn an_entry_over_the_budget_is_refused_and_removes_only_its_older_value() {
    let cache = weighted(100);
    cache.insert(1, 50);
    cache.insert(2, 50);
    assert_eq!(cache.insert(3, 101), Inserted::Refused(Refusal::TooHeavy));
    assert_eq!(cache.insert(1, 101), Inserted::Refused(Refusal::TooHeavy));
    assert_eq!([1, 2, 3].map(|key| cache.get(&key)), [None, Some(50), None]);
    assert_eq!(cache.get_or_insert_with(&4, || 101), 101);
    assert_eq!((cache.weight(), cache.__validate()), (50, 0));
}

#[test]
fn weightless_entries_are_bounded_too() {
    let cache = weighted(100);
    (0..1_000).for_each(|key| _ = cache.insert(key, 0));
    assert_eq!((cache.len(), cache.weight()), (100, 100));
}

#[test]
fn writers_that_reuse_keys_leave_a_full_cache_whole() {
    for (budget, heaviest) in [(64, 1), (4_096, 1), (50_000, 100), (50_000, 50_000)] {
        let cache = weighted(budget);
        let shared = cache.clone();
        in_parallel(6, move |thread| {
            let mut rng = Rng::new(thread);
            for _ in 0..3_000 {
                let key = rng.below(4 * budget / heaviest + 20);
                match rng.below(10) {
                    0 => _ = shared.invalidate(&key),
                    1 => _ = shared.get_or_insert_with(&key, || heaviest),
                    _ => _ = shared.insert(key, 1 + rng.below(heaviest)),
                }
            }
        });
        assert!(cache.weight() <= budget);
        assert_eq!(cache.__validate(), 0);
    }
}

#[test]
fn the_bound_is_passed_only_by_the_entries_being_written() {
    for (capacity, threads) in [(100, 2), (2_048, 4)] {
        let cache = Cache::new(capacity);
        let shared = cache.clone();
        let peaks = in_parallel(threads, move |thread| {
            let lengths = (0..15_000).map(|key| {
                shared.insert(thread << 32 | key, ());
                shared.len() as u64
            });
            lengths.max().unwrap()
        });
        // The thread that looks is not writing.
        assert!(peaks.iter().all(|&peak| peak < capacity + threads), "{peaks:?}");
        assert!(cache.len() as u64 <= capacity);
        cache.__validate();
    }
}

#[test]
fn keys_with_one_hash_keep_their_own_values_and_new_ones_get_in() {
    let cache = Cache::<u64, u64>::builder().max_entries(50).hasher(Colliding(1)).build().unwrap();
    for first in [0, 1_000, 2_000] {
        let mut misses = 0;
        for _ in 0..60 {
            misses = 0;
            for key in first..first + 25 {
                let load = || {
                    misses += 1;
                    key
                };
                assert_eq!(cache.get_or_insert_with(&key, load), key);
            }
        }
        assert!(misses <= 5, "{misses} of 25 keys from {first} are still kept out");
        (first + 100..first + 200).for_each(|key| _ = cache.insert(key, key));
    }
    cache.__validate();
}

#[test]
fn an_insert_returns_while_every_entry_is_being_read() {
    fn hold_from(key: u64, cache: &Cache<u64, String>) {
        if key == 8 {
            return (100..1_000).for_each(|key| _ = cache.insert(key, key.to_string()));
        }
        let held = cache.read(&key, |value| {
            hold_from(key + 1, cache);
            value.clone()
        });
        assert_eq!(held, Some(key.to_string()));
    }

    watchdog(|| {
        let cache = Cache::new(8);
        (0..8).for_each(|key| _ = cache.insert(key, key.to_string()));
        hold_from(0, &cache);
        assert_eq!((cache.len(), cache.__validate()), (8, 0));
    });
}

#[test]
fn a_resident_key_never_misses_while_it_is_overwritten_and_the_table_grows() {
    let cache = Cache::<u64, u64>::new(u64::MAX);
    (0..16).for_each(|key| _ = cache.insert(key, 0));
    in_parallel(4, move |thread| {
        let mut latest = [0; 16];
        for step in 1..20_000 {
            let key = step % 16;
            match thread {
                0 => _ = cache.insert(key, step),
                1 => _ = cache.insert(16 + step, step),
                _ => {
                    let value = cache.get(&key).expect("nothing removed the key");
                    assert!(value >= latest[key as usize], "an older value came back");
                    latest[key as usize] = value;
                }
            }
        }
    });
}
