//! Writes against what loads leave behind: tagged values and absences.

use std::sync::Arc;
use std::time::Duration;

use cache_std::{Cache, LoadingCache};
use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};
use test_support::models::explore::{model, race, reach, reach_if};

/// Every key has the origin's number, and zero is an absence.
fn cache_of(number: u32) -> (LoadingCache<u32, u32, ()>, Arc<AtomicU32>) {
    let origin = Arc::new(AtomicU32::new(number));
    let source = Arc::clone(&origin);
    let builder = Cache::builder()
        .max_entries(10)
        .tags(|_, _| ["all"])
        .loader(move |_| Ok(Some(source.load(Relaxed)).filter(|&number| number > 0)))
        .negative_ttl(Duration::from_secs(1));
    (builder.build().unwrap(), origin)
}

#[test]
fn a_tag_invalidation_beats_a_load_and_its_late_waiter() {
    model(&["read the old value", "read the new value"], || {
        let (cache, origin) = cache_of(10);

        let change_and_load = || {
            origin.store(11, Relaxed);
            cache.invalidate_tag("all");
            cache.load(&1)
        };
        let (early, late) = race(|| cache.load(&1), change_and_load);

        assert_eq!((late, cache.get(&1), cache.__validate()), (Ok(Some(11)), Some(11), 0));
        reach(if early == Ok(Some(10)) { "read the old value" } else { "read the new value" });
    });
}

#[test]
fn an_insert_beats_an_absence() {
    model(&["absent", "hit"], || {
        let (cache, _origin) = cache_of(0);

        let (found, _) = race(|| cache.load(&1), || cache.insert(1, 20));

        assert_eq!((cache.load(&1), cache.__validate()), (Ok(Some(20)), 0));
        reach(if found == Ok(None) { "absent" } else { "hit" });
    });
}

#[test]
fn an_invalidation_beats_an_absence() {
    model(&["absent"], || {
        let (cache, origin) = cache_of(0);

        let create = || {
            origin.store(11, Relaxed);
            cache.invalidate(&1);
        };
        let (found, ()) = race(|| cache.load(&1), create);

        assert_eq!((cache.load(&1), cache.__validate()), (Ok(Some(11)), 0));
        reach_if(found == Ok(None), "absent");
    });
}
