//! Batches against each other and against writes. One that waits while it holds a ticket deadlocks.

use cache_std::Cache;
use test_support::models::explore::{long_model, model, race, reach, reach_if};

/// Loads `keys`, giving `number` to those that are missing.
fn load(cache: &Cache<u32, u32>, keys: [u32; 2], number: u32) -> Vec<u32> {
    let loader = |missing: Vec<u32>| Ok::<_, ()>(missing.into_iter().map(|key| (key, number)));
    cache.get_or_load_many(&keys, loader).unwrap().into_iter().map(Option::unwrap).collect()
}

#[test]
fn batches_in_opposite_orders_load_each_key_once() {
    long_model(&["one led both", "each led one"], || {
        let cache = &Cache::new(10);

        let (forward, backward) = race(|| load(cache, [1, 2], 10), || load(cache, [2, 1], 20));

        assert_eq!(forward, [backward[1], backward[0]]);
        assert_eq!(cache.__validate(), 0);
        reach(if forward[0] == forward[1] { "one led both" } else { "each led one" });
    });
}

#[test]
fn a_batch_that_fails_strands_no_other() {
    model(&["loaded its own"], || {
        let cache = &Cache::<u32, u32>::new(10);

        let fail = || cache.get_or_load_many(&[1, 2], |_| Err::<[_; 0], _>(()));
        let (_, other) = race(fail, || cache.get_or_load_many(&[2], |_| Ok([(2, 20)])));

        assert_eq!((cache.get(&1), cache.__validate()), (None, 0));
        assert_eq!(other, Ok::<_, cache_std::LoadError<()>>(vec![Some(20)]));
        reach("loaded its own");
    });
}

#[test]
fn an_invalidation_beats_a_batch_that_read_the_origin_before_it() {
    use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};

    model(&["read the old value", "stored the new value"], || {
        let (cache, origin) = (&Cache::<u32, u32>::new(10), &AtomicU32::new(10));

        let read = |_| Ok::<_, ()>([1, 2].map(|key| (key, origin.load(Relaxed))));
        let change = || {
            origin.store(11, Relaxed);
            cache.invalidate(&2);
        };
        let (found, ()) = race(|| cache.get_or_load_many(&[1, 2], read).unwrap(), change);

        assert!(cache.contains_key(&1) && cache.get(&2) != Some(10));
        reach_if(found[1] == Some(10), "read the old value");
        reach_if(cache.get(&2) == Some(11), "stored the new value");
    });
}
