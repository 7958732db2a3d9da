//! Peeks, iteration, the hottest keys, and invalidation by predicate.

use std::collections::BTreeSet;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use cache_std::RemovalCause::Explicit;
use cache_std::{Builder, Cache, DefaultHashBuilder, ManualClock};
use test_support::{Census, Colliding, Notices, Rng, SECOND, explode, in_parallel};

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort_unstable();
    items
}

fn seeded(capacity: u64) -> Builder<u64, u64> {
    Cache::builder().max_entries(capacity).hasher(DefaultHashBuilder::with_seed(1))
}

fn filled(builder: Builder<u64, u64>, keys: u64) -> Cache<u64, u64> {
    let cache = builder.build().unwrap();
    (0..keys).for_each(|key| _ = cache.insert(key, key));
    cache
}

fn look_in_every_way(cache: &Cache<u64, u64>, key: u64) {
    let found = cache.contains_key(&key);
    assert_eq!((cache.peek(&key).is_some(), cache.entry_info(&key).is_some()), (found, found));
    assert_eq!(cache.iter().any(|(other, _)| other == key), found);
    assert_eq!(cache.hottest(usize::MAX).contains(&key), found);
    assert_eq!(cache.invalidate_if(|_, _| false), 0);
}

#[test]
fn looking_changes_nothing_about_what_is_kept() {
    let [watched, alone] = [true, false].map(|looking| {
        let (cache, mut rng) = (filled(seeded(20), 0), Rng::new(1));
        for round in 0..1_000 {
            cache.get_or_insert_with(&rng.below(60), || 0);
            if looking {
                look_in_every_way(&cache, round % 5);
            }
        }
        sorted(cache.iter())
    });
    assert_eq!(watched, alone);
}

#[test]
fn looking_is_no_access_and_no_lookup() {
    let clock = ManualClock::new();
    let builder = seeded(10).expire_after_access(2 * SECOND).record_stats();
    let cache = filled(builder.clock(clock.clone()), 1);
    for live in [true, false] {
        clock.advance(SECOND);
        look_in_every_way(&cache, 0);
        assert_eq!(cache.contains_key(&0), live);
    }
    assert_eq!(cache.stats().unwrap().hit_ratio(), None);
}

#[test]
fn entry_info_describes_the_latest_value() {
    let clock = ManualClock::new();
    let builder =
        Cache::<u64, u64>::builder().max_weight(100, |_, weight| *weight).clock(clock.clone());
    let cache = builder.build().unwrap();
    let describe = || {
        let info = cache.entry_info(&1).unwrap();
        (info.weight, info.age, info.expires_in, info.pinned)
    };
    cache.insert(1, 0);
    assert_eq!(describe(), (1, None, None, false));
    clock.advance(SECOND);
    cache.insert_for(1, 40, 5 * SECOND);
    cache.pin(&1);
    clock.advance(2 * SECOND);
    assert_eq!(describe(), (40, Some(2 * SECOND), Some(3 * SECOND), true));
}

#[test]
fn iteration_meets_each_key_once_at_any_size_and_with_any_hasher() {
    for keys in [0, 1, 12, 13, 100, 5_000] {
        let cache = filled(seeded(10_000), keys);
        assert!(sorted(cache.iter()).into_iter().eq((0..keys).map(|key| (key, key))));
    }
    for hashes in [1, 2, 7] {
        let cache = seeded(10_000).hasher(Colliding(hashes)).build().unwrap();
        (0..300).for_each(|key| _ = cache.insert(key, key));
        (0..300).step_by(2).for_each(|key| _ = cache.invalidate(&key));
        assert!(sorted(cache.iter().map(|(key, _)| key)).into_iter().eq((1..300).step_by(2)));
    }
}

#[test]
fn the_iterating_thread_may_grow_the_table_and_rewrite_what_it_meets() {
    let (cache, mut seen, mut fresh) = (filled(seeded(100_000), 200), BTreeSet::new(), 200..);
    for (key, _) in cache.iter() {
        assert!(seen.insert(key), "{key} came twice");
        cache.invalidate(&key);
        cache.insert(key, 0);
        if key < 200 {
            fresh.by_ref().take(40).for_each(|key| _ = cache.insert(key, 0));
        }
    }
    assert_eq!(seen.range(..200).count(), 200);
}

#[test]
fn iteration_beside_writers_meets_each_lasting_key_once() {
    let (cache, done) = (filled(seeded(100_000), 300), Arc::new(AtomicBool::new(false)));
    in_parallel(3, move |thread| {
        let mut rng = Rng::new(thread);
        if thread == 0 {
            for fresh in 1_000..20_000 {
                let (lasting, fleeting) = (rng.below(300), 300 + rng.below(50));
                [fresh, lasting, fleeting].into_iter().for_each(|key| _ = cache.insert(key, key));
                cache.invalidate(&(300 + rng.below(50)));
            }
            return done.store(true, SeqCst);
        }
        let mut last = false;
        while !last {
            last = done.load(SeqCst);
            let mut seen = BTreeSet::new();
            assert!(cache.iter().all(|(key, value)| key == value && seen.insert(key)));
            assert_eq!(seen.range(..300).count(), 300);
        }
    });
}

#[test]
fn a_resting_iterator_holds_up_no_drops() {
    let (cache, census) = (Cache::new(1_000), Census::default());
    (0..1_000).for_each(|key| _ = cache.insert(key, census.value(key)));
    let mut iterator = cache.iter();
    iterator.next().unwrap();
    cache.invalidate_all();
    cache.run_maintenance();
    assert!(census.live() < 50, "{} values are alive", census.live());
}

/// How many of nine entries, which share a bucket, an iterator yields if `meanwhile` follows the
/// first.
fn yielded(
    builder: Builder<u64, u64>,
    meanwhile: impl Fn(&Cache<u64, u64>, &ManualClock),
) -> usize {
    let clock = ManualClock::new();
    let cache = filled(builder.clock(clock.clone()), 9);
    let mut iterator = cache.iter();
    iterator.next().unwrap();
    meanwhile(&cache, &clock);
    1 + iterator.count()
}

#[test]
fn a_slow_iterator_yields_nothing_that_has_expired() {
    let expiring = || seeded(10).expire_after_write(SECOND);
    assert_eq!(yielded(expiring(), |_, clock| clock.advance(SECOND)), 1);
    let end_all = |cache: &Cache<u64, u64>, _: &ManualClock| {
        (0..9).for_each(|key| assert_eq!(cache.set_lifetime(&key, Duration::ZERO), Ok(true)));
    };
    assert_eq!(yielded(expiring(), end_all), 1);
}

#[test]
fn a_slow_iterator_yields_the_entries_that_were_kept_alive() {
    type Touch = fn(&Cache<u64, u64>, u64);
    let touches: [Touch; 2] =
        [|cache, key| _ = cache.get(&key).unwrap(), |cache, key| _ = cache.insert(key, key)];
    for touch in touches {
        let count = yielded(seeded(10).expire_after_access(3 * SECOND), |cache, clock| {
            clock.advance(2 * SECOND);
            (0..9).for_each(|key| touch(cache, key));
            clock.advance(2 * SECOND);
        });
        assert_eq!(count, 9);
    }
}

#[test]
fn the_hottest_keys_are_those_that_a_skewed_load_wants() {
    let (cache, mut rng) = (filled(seeded(2_000), 0), Rng::new(1));
    for _ in 0..30_000 {
        let key = if rng.below(2) == 0 { rng.below(20) } else { rng.below(1_000_000) };
        cache.get_or_insert_with(&key, || key);
    }
    let hot = cache.hottest(20).into_iter().filter(|key| *key < 20).count();
    assert!(hot >= 18, "{hot} of 20");
    assert_eq!(cache.hottest(0), []);
    assert_eq!(sorted(cache.hottest(usize::MAX)), sorted(cache.iter().map(|(key, _)| key)));
}

#[test]
fn a_predicate_removes_and_reports_exactly_the_live_entries_that_match() {
    let (clock, notices) = (ManualClock::new(), Notices::new());
    let cache = filled(seeded(5_000).clock(clock.clone()).on_removal(notices.listener()), 3_000);
    cache.insert_for(3_000, 3_000, SECOND);
    cache.pin(&0);
    clock.advance(SECOND);

    assert_eq!(cache.invalidate_if(|_, value| value % 3 == 0), 1_000);
    let explicit = notices.take().into_iter().filter(|notice| notice.2 == Explicit);
    assert!(sorted(explicit.map(|notice| notice.0)).into_iter().eq((0..3_000).step_by(3)));
    assert_eq!((cache.iter().count(), cache.__validate()), (2_000, 0));
}

#[test]
fn a_predicate_may_grow_the_cache_as_it_goes() {
    let (cache, mut fresh) = (filled(seeded(100_000), 200), 200..);
    let removed = cache.invalidate_if(|&key, _| {
        if key < 200 {
            fresh.by_ref().take(20).for_each(|key| _ = cache.insert(key, key));
        }
        key < 200
    });
    assert_eq!((removed, cache.len(), cache.__validate()), (200, 4_000, 0));
}

#[test]
fn a_predicate_that_panics_loses_no_notice() {
    let notices = Notices::new();
    let cache = filled(seeded(100).on_removal(notices.listener()), 9);
    let outcome = catch_unwind(|| {
        let mut allowed = 0..4;
        cache.invalidate_if(|_, _| allowed.next().is_some() || explode())
    });
    assert!(outcome.is_err());
    assert_eq!((notices.take().len() + cache.len(), cache.__validate()), (9, 0));
}
