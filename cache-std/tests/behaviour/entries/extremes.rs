//! No capacity, weight, duration or type causes a panic, a wrap or a huge allocation.

use std::time::Duration;

use cache_std::{Cache, Inserted, ManualClock, Refusal};
use test_support::{NANO, Rng, SECOND, YEAR, eventually, in_parallel, weighted};

const HUGE: [u64; 6] = [u32::MAX as u64, 1 << 32, (1 << 32) + 1, 1 << 63, u64::MAX - 1, u64::MAX];

#[test]
fn a_huge_bound_costs_little_memory() {
    for capacity in HUGE {
        for cache in [Cache::new(capacity), weighted(capacity)] {
            cache.insert(1, 1);
            assert_eq!((cache.get(&1), cache.capacity()), (Some(1), capacity));
            // Empty shards are a fixed cost, which follows the number of cores.
            let memory = cache.memory();
            assert!(memory.total_bytes() - memory.other_bytes < 64 << 10, "{memory:?}");
            assert!(memory.total_bytes() < 1 << 20, "{memory:?}");
            cache.__validate();
        }
    }
}

#[test]
fn an_entry_may_weigh_all_of_any_budget() {
    for budget in HUGE {
        let cache = weighted(budget);
        for key in [1, 2, 2, 3] {
            for _ in 0..4 {
                assert!(!matches!(cache.insert(key, budget), Inserted::Refused(_)));
            }
            assert_eq!((cache.get(&key), cache.len(), cache.weight()), (Some(budget), 1, budget));
        }
        assert_eq!(cache.insert(4, 1), Inserted::Added);
        assert_eq!((cache.len(), cache.weight()), (1, 1));
        cache.__validate();
    }
}

#[test]
fn the_greatest_weight_is_refused_by_any_lesser_budget() {
    for budget in [0, 1, 1 << 32, u64::MAX - 1] {
        assert_eq!(weighted(budget).insert(1, u64::MAX), Inserted::Refused(Refusal::TooHeavy));
    }
}

#[test]
fn overwriting_a_huge_entry_with_one_as_heavy_evicts_nothing() {
    let cache = weighted(u64::MAX);
    (0..10).for_each(|key| _ = cache.insert(key, 1));
    cache.insert(10, 1 << 63);
    assert_eq!(cache.insert(10, 1 << 63), Inserted::Replaced);
    assert_eq!(cache.len(), 11);
}

#[test]
fn weights_of_every_magnitude_never_wrap() {
    for budget in HUGE {
        let (cache, mut rng) = (weighted(budget), Rng::new(budget));
        for _ in 0..600 {
            let (key, weight) = (rng.below(40), (budget >> rng.pick(&[0, 1, 2, 5, 30, 63])).max(1));
            cache.insert(key, weight);
            let found = cache.get(&key);
            assert!(found == Some(weight) || found.is_none() && weight > budget / 8);
            let sum: u128 = (0..40).filter_map(|key| cache.get(&key)).map(u128::from).sum();
            assert_eq!(sum, cache.weight().into());
            assert!(cache.weight() <= budget);
        }
        cache.__validate();
    }
}

#[test]
fn racing_writers_of_huge_weights_are_never_refused() {
    let cache = weighted(u64::MAX);
    let shared = cache.clone();
    let refusals = in_parallel(4, move |thread| {
        let insert = |key: u64| shared.insert(key * 4 + thread, u64::MAX / 3 * 2);
        (0..2_000).map(insert).filter(|inserted| *inserted != Inserted::Added).count()
    });
    cache.__validate();
    assert_eq!(refusals, [0; 4]);
}

#[test]
fn every_mix_of_extreme_durations_expires_on_time_or_never() {
    let spans = [NANO, SECOND, YEAR * 500, Duration::from_nanos(u64::MAX), Duration::MAX];
    for (write, access) in spans.into_iter().flat_map(|write| spans.map(|access| (write, access))) {
        for start in [Duration::ZERO, YEAR * 80] {
            let clock = ManualClock::new();
            clock.advance(start);
            let builder = Cache::<u64, u64>::builder().max_entries(10).clock(clock.clone());
            let cache = builder.expire_after_write(write).expire_after_access(access);
            let cache = cache.build().unwrap();
            cache.insert(1, 1);
            cache.insert(2, 2);

            let lifetime = write.min(access);
            clock.advance(lifetime - NANO);
            cache.run_maintenance();
            assert_eq!(cache.get(&1), Some(1), "{write:?} {access:?} {start:?}");
            clock.advance(NANO + lifetime / 100);
            cache.run_maintenance();
            assert_eq!(cache.get(&2).is_some(), lifetime > YEAR * 584, "{write:?} {access:?}");
            cache.__validate();
        }
    }
}

#[test]
fn a_cache_works_when_its_clock_has_run_out() {
    let clock = ManualClock::new();
    let builder = Cache::<u64, u64>::builder().max_entries(10).clock(clock.clone());
    let cache = builder.expire_after_write(SECOND).expire_after_access(SECOND).build().unwrap();
    cache.insert(0, 0);
    clock.advance(Duration::MAX);
    clock.advance(Duration::MAX);
    assert_eq!(cache.get(&0), None);
    (1..100).for_each(|key| _ = cache.insert(key, key));
    cache.run_maintenance();
    assert_eq!((cache.get(&99), cache.len(), cache.__validate()), (Some(99), 10, 0));
}

#[test]
fn extreme_refresh_settings_reload_at_once_or_never() {
    let build = |age, clock| {
        let builder = Cache::builder().max_entries(10).clock(clock);
        let builder = builder.loader(|_: &u64| Ok::<_, ()>(Some(11_u64))).refresh_after_write(age);
        let cache = builder.refresh_threads(usize::MAX).refresh_queue(usize::MAX).build().unwrap();
        cache.insert(1, 10);
        cache
    };
    let clock = ManualClock::new();
    let (eager, never) = (build(NANO, clock.clone()), build(Duration::MAX, clock.clone()));
    clock.advance(NANO);
    assert_eq!(eager.load(&1), Ok(Some(10)));
    eventually(|| eager.get(&1) == Some(11));

    clock.advance(YEAR * 500);
    assert_eq!(never.load(&1), Ok(Some(10)));
    assert_eq!((never.__validate(), never.get(&1)), (0, Some(10)));
}

/// Churns values through caches with the least and the most metadata in a slot.
fn churn<V: Send + Sync + 'static>(capacity: u64, make: fn(u8) -> V, is: fn(&V, u8) -> bool) {
    let timed = Cache::builder().max_weight(capacity, |_, _| 1).expire_after_write(YEAR);
    for cache in [Cache::new(capacity), timed.expire_after_access(YEAR).build().unwrap()] {
        for key in (0..capacity as u8 * 3).chain(0..capacity as u8) {
            cache.insert(key, make(key));
            let sound = |value: &V| std::ptr::from_ref(value).is_aligned() && is(value, key);
            assert_eq!(cache.read(&key, sound), Some(true));
        }
        assert!((0..=255).all(|key| cache.read(&key, |value| is(value, key)) != Some(false)));
        assert_eq!((cache.len() as u64, cache.__validate()), (capacity, 0));
    }
}

#[test]
fn values_may_have_no_size() {
    #[repr(align(256))]
    struct AlignedNothing;

    churn(80, |_| (), |_, _| true);
    churn(80, |_| AlignedNothing, |_, _| true);

    let cache = Cache::new(5);
    assert_eq!([(); 2].map(|()| cache.insert((), ())), [Inserted::Added, Inserted::Replaced]);
    assert_eq!((cache.get(&()), cache.len()), (Some(()), 1));
}

#[test]
fn values_may_be_over_aligned() {
    #[repr(align(128))]
    struct Line(u8);
    #[repr(align(8192))]
    struct Page(u8);

    churn(80, u128::from, |value, key| *value == key.into());
    churn(80, Line, |value, key| value.0 == key);
    churn(20, Page, |value, key| value.0 == key);
}

#[test]
fn values_may_have_odd_or_very_large_sizes() {
    churn(80, |key| [key; 3], |value, key| *value == [key; 3]);
    churn(80, |key| [key; 4_097], |value, key| *value == [key; 4_097]);
    // A debug build keeps a copy of the value in every frame that it passes through.
    let large = || churn(4, |key| [key; 3 << 20], |value, key| *value == [key; 3 << 20]);
    std::thread::Builder::new().stack_size(256 << 20).spawn(large).unwrap().join().unwrap();
}
