//! What only the engine offers: a choice of shards, refused entries handed back, and a listener
//! whose panic is not caught.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use cache_core::{Config, DefaultHashBuilder, Refusal, SpinPlatform};

use crate::support::{Cache, Time, explode, untimed};

#[test]
fn the_number_of_shards_must_be_a_small_power_of_two() {
    for shards in [0, 3, 512, usize::MAX] {
        let (config, platform) = (Config::new().max_entries(9), SpinPlatform::new(Time::default()));
        let built =
            Cache::<u64>::new(config.shards(shards), platform, DefaultHashBuilder::with_seed(1));
        assert_eq!(built.unwrap_err().setting(), "shards");
    }
}

#[test]
fn n_keys_fit_a_cache_of_n_even_with_more_shards_than_keys() {
    for shards in [1, 2, 16, 256] {
        for capacity in [1, 2, 5, 33, 300] {
            let cache = untimed(Config::new().max_entries(capacity).shards(shards));
            (0..capacity).for_each(|key| _ = cache.insert(key, key).unwrap());
            assert!((0..capacity).all(|key| cache.get(&key) == Some(key)));
            for key in capacity..capacity + 100 {
                cache.insert(key, key).unwrap();
                assert_eq!((cache.get(&key), cache.len() as u64), (Some(key), capacity));
            }
            cache.__validate();
        }
    }
}

#[test]
fn few_values_await_their_drop_however_many_shards_there_are() {
    for shards in [1, 4, 16, 32, 256] {
        let (cache, token) =
            (untimed(Config::new().max_entries(2_000).shards(shards)), Arc::new(()));
        for key in 0..5_000 {
            cache.insert(key % 3_000, Arc::clone(&token)).unwrap();
            let waiting = Arc::strong_count(&token) - 1 - cache.len();
            assert!(waiting < 64, "{waiting} wait in {shards} shards");
        }
    }
}

#[test]
fn a_refused_entry_is_handed_back() {
    let cache = untimed(Config::new().max_weight(3, |_, value: &String| value.len() as u64));
    cache.insert(1, "old".to_owned()).unwrap();
    let refused = cache.insert(1, "heavy".to_owned()).unwrap_err();
    assert_eq!((refused.key, &*refused.value, refused.reason), (1, "heavy", Refusal::TooHeavy));
    assert!(cache.is_empty());
}

#[test]
fn a_listener_that_panics_once_misses_no_notice_and_leaks_nothing() {
    for (shards, fuse) in [1, 8].into_iter().flat_map(|n| [0, 1, 20, 39].map(|fuse| (n, fuse))) {
        let (notices, token) = (Arc::new(AtomicU64::new(0)), Arc::new(()));
        let counter = Arc::clone(&notices);
        let config = Config::new().max_weight(40, |&key, _| if key == 99 { 40 } else { 1 });
        let config = config.cost(|&key, _| if key == 99 { 1_000 } else { 1 });
        let cache = untimed(config.shards(shards).on_removal(move |_, _, _| {
            if counter.fetch_add(1, SeqCst) == fuse {
                explode();
            }
        }));
        (0..40).for_each(|key| _ = cache.insert(key, Arc::clone(&token)).unwrap());
        assert!(catch_unwind(AssertUnwindSafe(|| cache.insert(99, Arc::default()))).is_err());
        assert_eq!((notices.load(SeqCst), cache.len(), cache.__validate()), (40, 1, 0));
        cache.run_maintenance();
        assert_eq!(Arc::strong_count(&token), 1);
    }
}

#[test]
fn threads_can_share_the_spin_platform() {
    let (cache, token) = (untimed(Config::new().max_entries(50).shards(2)), Arc::new(()));
    let work = |thread: u64| {
        for key in (0..3_000).map(|step| (step * 7 + thread) % 100) {
            cache.insert(key, (key.to_string(), Arc::clone(&token))).unwrap();
            cache.read(&key, |(outer, _)| {
                cache.read(&(key / 2), |(inner, _)| assert_eq!(inner.parse(), Ok(key / 2)));
                assert_eq!(outer.parse(), Ok(key));
            });
        }
    };
    thread::scope(|scope| (0..3).for_each(|thread| _ = scope.spawn(move || work(thread))));
    cache.run_maintenance();
    assert_eq!((Arc::strong_count(&token) - 1, cache.__validate()), (cache.len(), 0));
}
