//! The maintenance thread's start and end.

use std::time::Duration;

use cache_std::Cache;
use test_support::{alone, eventually, threads};

#[test]
fn the_maintenance_thread_starts_with_the_first_value_and_ends_with_the_last_handle() {
    alone(|| {
        let before = threads();
        // The longest interval shows that the thread is woken to end.
        for interval in [Duration::from_nanos(1), Duration::from_secs(3_600), Duration::MAX] {
            let builder = Cache::<u8, u8>::builder().max_entries(10).record_stats();
            let cache = builder.maintenance_interval(interval).build().unwrap();
            assert_eq!((cache.get(&1), cache.invalidate(&1), threads()), (None, false, before));

            (0..20).for_each(|key| _ = cache.insert(key, key));
            drop(cache.clone());
            assert_eq!(threads(), before + 1);

            let weak = cache.downgrade();
            drop(cache);
            eventually(|| threads() == before);
            assert!(weak.upgrade().is_none());
        }
    });
}
