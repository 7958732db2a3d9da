//! What fits, and how memory flows between sizes.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use cache_std::{BytesCache, Refusal};
use test_support::Rng;
use test_support::bytes::*;

/// Fills `cache` past its budget with values of many sizes, and leaves holes.
fn fragment(cache: &BytesCache, rng: &mut Rng) {
    let (mut written, budget) = (0, cache.capacity() as usize);
    while written < 2 * budget {
        let len = rng.size(budget / 64);
        put(cache, 1000 + rng.below(20_000), len);
        cache.invalidate(&key(1000 + rng.below(20_000)));
        written += len;
    }
}

fn filled(cache: &BytesCache) -> f64 {
    cache.weight() as f64 / cache.capacity() as f64
}

#[test]
fn an_eighth_fits_a_full_and_fragmented_cache_without_emptying_it() {
    for budget in [MIB, MIB + 12_345, 8 * MIB] {
        let (cache, mut rng) = (cache(budget), Rng::new(budget as u64));
        for round in 0..12 {
            if round % 6 == 0 {
                fragment(&cache, &mut rng);
            }
            put(&cache, round, budget / 8 - KEY_BYTES);
            assert!(has(&cache, round));
            assert!(filled(&cache) > 0.45, "{} of {budget} in round {round}", filled(&cache));
            audit(&cache);
        }
    }
}

#[test]
fn an_eighth_fits_for_each_of_many_threads_at_once() {
    const THREADS: u64 = 10;
    for budget in [MIB, 16 * MIB] {
        let (cache, start) = (cache(budget), Barrier::new(THREADS as usize));
        fill(&cache, 1000..1000 + budget as u64 / 2000, 2000);
        let write = |thread| {
            start.wait();
            for round in 0..24 {
                let number = thread * 24 + round;
                let len = if thread < 8 { budget / 8 - KEY_BYTES } else { 2000 };
                // On a busy machine, a thread can lose its core for long while it is pinned.
                let stored = cache.insert(&key(number), value(number, len));
                assert!(stored.is_ok(), "{stored:?}");
            }
        };
        thread::scope(|scope| {
            (0..THREADS).for_each(|thread| _ = scope.spawn(move || write(thread)))
        });
        assert!((0..THREADS * 24).filter(|&number| has(&cache, number)).count() > 0);
        audit(&cache);
        fill(&cache, 50_000..50_000 + budget as u64 / 2000, 4000);
        assert!(filled(&cache) > 0.7, "the budget stuck at {}", filled(&cache));
    }
}

#[test]
fn no_size_is_starved_by_one_that_came_first() {
    for (first, second) in [(100, 16 * KIB), (16 * KIB, 100), (600, 4096), (4096, 600)] {
        let (cache, fitting) = (cache(MIB), |len: usize| (MIB / (len + 50)) as u64);
        fill(&cache, 100_000..100_000 + fitting(first), first);
        assert!(cache.len() < fitting(first) as usize, "the first size has every page");
        let (wanted, mut hits) = (fitting(second) / 2, 0);
        // How soon the policy lets go of the first size is not at issue here.
        for _ in 0..16 {
            hits = 0;
            for number in 0..wanted {
                if has(&cache, number) { hits += 1 } else { put(&cache, number, second) }
            }
        }
        assert!(hits * 100 >= wanted * 85, "{hits} of {wanted} hits at {second} after {first}");
        audit(&cache);
    }
}

#[test]
fn sparse_pages_are_emptied_before_anything_is_evicted() {
    let cache = cache(2 * MIB);
    fill(&cache, 0..3000, 500);
    let kept = thin(&cache, 0..3000);
    fill(&cache, 3000..3120, 9000);
    let gone: Vec<_> = kept.into_iter().chain(3000..3120).filter(|&it| !has(&cache, it)).collect();
    assert!(gone.is_empty(), "{gone:?} were evicted");
    audit(&cache);
}

#[test]
fn keys_and_values_fill_four_fifths_of_the_budget() {
    let (cache, mut rng) = (cache(8 * MIB), Rng::new(1));
    fragment(&cache, &mut rng);
    cache.invalidate_if(|_, value| value.len() < 450);
    for number in 100_000..130_000 {
        put(&cache, number, 450 + rng.index(300));
    }
    let stored: usize = cache.iter().map(|(key, value)| key.len() + value.len()).sum();
    assert!(stored * 5 >= 8 * MIB * 4, "{stored} bytes: {:?}", cache.memory());
}

#[test]
fn an_entry_that_is_refused_anyway_evicts_nothing() {
    let cache = cache(MIB);
    fill(&cache, 0..2000, 1000);
    let len = cache.len();
    let refused = cache.insert_for(b"", value(0, MIB / 8), Duration::ZERO);
    assert_eq!((refused, cache.len()), (Err(Refusal::Expired), len));
}

#[test]
fn the_budget_can_fall_and_rise_again() {
    let cache = cache(8 * MIB);
    fill(&cache, 0..30_000, 250);
    for (round, budget) in (1..).zip([MIB, 3 * MIB, 2 * MIB]) {
        let before = cache.weight().min(budget as u64);
        cache.set_capacity(budget as u64).unwrap();
        assert_eq!(cache.capacity(), budget as u64);
        assert!(cache.weight() > before / 2, "{} of {before} bytes stayed", cache.weight());
        audit(&cache);

        assert_eq!(cache.insert(b"", value(0, budget / 8 + 1)), Err(Refusal::TooLarge));
        cache.insert(b"", value(0, budget / 8)).unwrap();
        fill(&cache, round * 100_000..round * 100_000 + budget as u64 / 1000, 2000);
        assert!(filled(&cache) > 0.6, "{} of {budget} is filled", filled(&cache));
        audit(&cache);
    }
    for budget in [0, 8 * MIB / 64 - 1, 8 * MIB + 1] {
        assert_eq!(cache.set_capacity(budget as u64).unwrap_err().setting(), "set_capacity");
    }
    assert_eq!(cache.capacity(), 2 * MIB as u64);
}
