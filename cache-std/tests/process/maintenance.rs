//! The maintenance thread's start and end. It counts the process's threads, so it is the only test
//! in its binary.

#![cfg(all(not(loom), target_os = "linux"))]

use std::time::{Duration, Instant};

use cache_std::Cache;

fn threads() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

#[test]
fn the_maintenance_thread_starts_with_the_first_value_and_ends_with_the_last_handle() {
    let before = threads();
    // The longest interval shows that the thread is woken to end.
    for interval in [Duration::from_nanos(1), Duration::from_secs(3_600), Duration::MAX] {
        let builder = Cache::<u8, u8>::builder().max_entries(10).record_stats();
        let cache = builder.maintenance_interval(interval).build().unwrap();
        assert_eq!((cache.get(&1), cache.invalidate(&1), threads()), (None, false, before));

        (0..20).for_each(|key| _ = cache.insert(key, key));
        drop(cache.clone());
        assert_eq!(threads(), before + 1);

        let (weak, dropped) = (cache.downgrade(), Instant::now());
        drop(cache);
        while threads() > before {
            assert!(dropped.elapsed() < Duration::from_secs(30), "the thread did not end");
            std::thread::yield_now();
        }
        assert!(weak.upgrade().is_none());
    }
}
