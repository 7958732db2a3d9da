//! Changing the capacity of a running cache.

use std::panic::catch_unwind;

use cache_std::RemovalCause::{Evicted, Expired};
use cache_std::{Cache, DefaultHashBuilder, Inserted, ManualClock, Refusal};
use test_support::{Census, Notices, Rng, SECOND, Site, explode, hooked, in_parallel, weighted};

#[test]
fn exactly_n_keys_fit_after_any_change_to_n() {
    for built in [0, 10, 8_192] {
        let (cache, mut fresh) = (Cache::new(built), 0u64..);
        for capacity in [3_000, 1, 0, 17, 600, 599] {
            let before = cache.len() as u64;
            cache.set_capacity(capacity).unwrap();
            assert_eq!((cache.capacity(), cache.len() as u64), (capacity, before.min(capacity)));
            for key in fresh.by_ref().take(capacity as usize + 20) {
                let len = cache.len() as u64;
                cache.insert(key, ());
                assert_eq!(cache.len() as u64, capacity.min(len + 1));
            }
            assert_eq!(cache.__validate(), 0);
        }
    }
}

#[test]
fn the_largest_capacity_costs_no_memory() {
    let cache = Cache::<u64, ()>::new(10);
    cache.set_capacity(u64::MAX).unwrap();
    (0..100).for_each(|key| _ = cache.insert(key, ()));
    assert!(cache.len() == 100 && cache.memory().total_bytes() < 1 << 20);
}

#[test]
fn shrinking_takes_the_expired_first_then_the_cold_and_reports_each() {
    let (clock, notices) = (ManualClock::new(), Notices::new());
    let builder =
        Cache::<u64, ()>::builder().max_entries(4_000).hasher(DefaultHashBuilder::with_seed(1));
    let cache = builder.clock(clock.clone()).on_removal(notices.listener()).build().unwrap();
    (0..3_000).for_each(|key| _ = cache.insert(key, ()));
    (3_000..4_000).for_each(|key| _ = cache.insert_for(key, (), SECOND));
    (0..600).for_each(|read| _ = cache.get(&(read % 200 * 15)));
    clock.advance(SECOND);

    cache.set_capacity(500).unwrap();
    let notices = notices.take();
    let count = |cause| notices.iter().filter(|notice| notice.2 == cause).count();
    assert_eq!((count(Expired), count(Evicted), cache.len()), (1_000, 2_500, 500));
    let hot = (0..200).filter(|key| cache.contains_key(&(key * 15))).count();
    assert!(hot >= 190, "{hot} of the 200 keys that were read stayed");
}

#[test]
fn a_resized_cache_hits_nearly_as_often_as_one_built_at_that_size() {
    let hits = |built, capacity| {
        let builder = Cache::builder().max_entries(built).hasher(DefaultHashBuilder::with_seed(1));
        let (cache, mut rng) = (builder.build().unwrap(), Rng::new(1));
        let mut run = |requests| {
            let mut hit = |_: &u32| {
                let scale = rng.below(17);
                let key = rng.below(1 << scale);
                cache.get(&key).ok_or_else(|| cache.insert(key, ())).is_ok()
            };
            (0..requests).filter(&mut hit).count()
        };
        run(10_000);
        cache.set_capacity(capacity).unwrap();
        run(20_000);
        run(20_000)
    };
    for (built, capacity) in [(20, 1_000), (100_000, 200)] {
        let (resized, native) = (hits(built, capacity), hits(capacity, capacity));
        assert!(resized + 600 > native, "{built} to {capacity}: {resized} hits against {native}");
    }
}

#[test]
fn the_weight_that_is_too_heavy_follows_the_capacity() {
    let cache = weighted(100);
    cache.set_capacity(1_000).unwrap();
    assert_eq!(cache.insert(1, 1_000), Inserted::Added);
    cache.set_capacity(999).unwrap();
    assert_eq!((cache.weight(), cache.insert(1, 1_000)), (0, Inserted::Refused(Refusal::TooHeavy)));
}

#[test]
fn shrinking_drops_the_values_and_gives_their_pages_back() {
    let (cache, census) = (Cache::new(10_000), Census::default());
    (0..10_000).for_each(|key| _ = cache.insert(key, census.value(key)));
    cache.set_capacity(0).unwrap();
    let pages: usize = cache.memory().classes.iter().map(|class| class.pages).sum();
    assert_eq!((census.live(), pages), (0, 0));
}

#[test]
fn a_destructor_that_panics_while_the_cache_shrinks_leaves_it_within_its_bound() {
    let (cache, census) = (Cache::new(2_000), Census::default());
    (0..2_000).for_each(|key| _ = cache.insert(key, census.value(key)));
    let mut armed = true;
    let hook = move |site| {
        if site == Site::ValueDrop && std::mem::take(&mut armed) {
            explode();
        }
    };
    assert!(hooked(hook, || catch_unwind(|| cache.set_capacity(10))).is_err());
    assert!(cache.len() as u64 <= cache.capacity(), "{cache:?}");
}

#[test]
fn racing_resizes_and_inserts_end_within_the_last_bound() {
    for seed in 0..20 {
        let cache = Cache::new(2_048);
        let handle = cache.clone();
        in_parallel(4, move |thread| {
            let mut rng = Rng::new(seed * 4 + thread);
            for _ in 0..300 {
                handle.insert(rng.below(5_000), ());
                if rng.below(40) == 0 {
                    handle.set_capacity(rng.below(200)).unwrap();
                }
            }
        });
        assert!(cache.len() as u64 <= cache.capacity(), "{cache:?}");
        assert_eq!(cache.__validate(), 0);
    }
}
