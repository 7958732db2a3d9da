//! Threads start when a feature first needs them, and end when idle or with the cache.

use std::sync::{Arc, RwLock};
use std::time::Duration;

use cache_std::{Cache, LoadingCache, ManualClock, Store};
use test_support::{alone, eventually, threads};

const HOUR: Duration = Duration::from_secs(3_600);

/// A cache in which keys 0 to 49 are due, and whose reloads wait while `gate` is locked.
fn due(gate: &Arc<RwLock<()>>) -> LoadingCache<u8, bool, ()> {
    let (clock, gate) = (ManualClock::new(), Arc::clone(gate));
    let builder = Cache::builder().max_entries(100).clock(clock.clone());
    let builder = builder.loader(move |_| Ok(Some(gate.read().is_ok())));
    let cache = builder.refresh_after_write(HOUR).refresh_threads(3).build().unwrap();
    (0..50).for_each(|key| _ = cache.insert(key, false));
    clock.advance(HOUR);
    cache
}

#[test]
fn nothing_but_a_refresh_starts_a_thread() {
    alone(|| {
        let before = threads();
        let cache = Cache::<u64, u64>::builder()
            .max_weight(1_000, |_, _| 10)
            .expire_after_write(HOUR * 2)
            .expire_after_access(HOUR)
            .on_removal(|_, _, _| {})
            .loader(|&key| Ok::<_, ()>(Some(key)))
            .refresh_after_write(HOUR)
            .build()
            .unwrap();
        let plain = Cache::new(100);
        for key in 0..500 {
            assert_eq!([cache.load(&key), cache.load(&key)], [Ok(Some(key)), Ok(Some(key))]);
            plain.insert(key, key);
        }
        for cache in [&*cache, &plain] {
            cache.run_maintenance();
            cache.invalidate_all();
        }
        assert_eq!(threads(), before);
    });
}

#[test]
fn hung_reloads_take_only_the_threads_allowed_and_those_end_after_the_cache() {
    alone(|| {
        let (before, gate) = (threads(), Arc::default());
        let (cache, closed) = (due(&gate), gate.write().unwrap());
        assert_eq!(threads(), before);
        assert!((0..50).all(|key| cache.load(&key) == Ok(Some(false))));
        // The fourth is the timer, which watches them while others are queued.
        eventually(|| threads() == before + 4);
        drop(cache);
        drop(closed);
        eventually(|| threads() == before);
    });
}

#[test]
fn a_hundred_refreshing_caches_leave_no_thread_behind() {
    alone(|| {
        let (before, gate) = (threads(), Arc::default());
        for round in 0..100 {
            let cache = due(&gate);
            assert!((0..5).all(|key| cache.load(&key) == Ok(Some(false))));
            // Half are dropped at work, and half at rest.
            if round % 2 == 0 {
                eventually(|| (0..5).all(|key| cache.get(&key) == Some(true)));
            }
        }
        eventually(|| threads() == before);
        assert_eq!(Arc::strong_count(&gate), 1, "a loader outlived its cache");
    });
}

pub struct Nowhere;

impl Store<u64, u64> for Nowhere {
    type Error = ();

    fn write(&self, _: &u64, _: &u64) -> Result<(), ()> {
        Ok(())
    }

    fn delete(&self, _: &u64) -> Result<(), ()> {
        Ok(())
    }
}

#[test]
fn the_threads_of_a_hundred_quiet_caches_end_and_start_again() {
    alone(|| {
        let before = threads();
        let build = |_| {
            let builder = Cache::builder().max_entries(100).loader(|&key| Ok(Some(key)));
            let builder = builder.load_timeout(HOUR).wait_timeout(HOUR);
            builder.write_behind(Nowhere, |_, _, _| {}).build().unwrap()
        };
        let caches = Vec::from_iter((0..100).map(build));
        for key in [1, 2] {
            for cache in &caches {
                assert_eq!((cache.load(&key), cache.refresh(&(key + 10))), (Ok(Some(key)), true));
                assert_eq!((cache.write(0, key), cache.flush()), (Ok(()), Ok(())));
                eventually(|| cache.contains_key(&(key + 10)));
            }
            assert!(threads() > before);
            eventually(|| threads() == before);
        }
    });
}
