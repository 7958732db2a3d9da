//! Writes that depend on what is there, against other writes to their key.

use cache_core::Change;
use test_support::models::explore::{Value, model, race, reach, reach_if};
use test_support::models::fixtures::{Cache, build, get, put, roomy};

/// Adds one to key 1, which starts from zero. Returns how often the closure ran.
fn increment(cache: &Cache) -> u32 {
    let mut runs = 0;
    cache.compute(&1, |old| {
        runs += 1;
        Change::Put(Value::new(old.map_or(0, Value::get) + 1))
    });
    runs
}

#[test]
fn two_increments_both_count() {
    for start in [None, Some(10)] {
        model(&["retried"], move || {
            let cache = build(roomy());
            start.inspect(|&number| put(&cache, 1, number));
            let runs = race(|| increment(&cache), || increment(&cache));
            assert_eq!((get(&cache, 1), cache.__validate()), (Some(start.unwrap_or(0) + 2), 0));
            reach_if(runs != (1, 1), "retried");
        });
    }
}

#[test]
fn an_increment_never_builds_on_a_cleared_value() {
    model(&["before", "after"], || {
        let cache = build(roomy());
        put(&cache, 1, 10);
        race(|| increment(&cache), || cache.invalidate_all());
        reach(match get(&cache, 1) {
            None => "before",
            Some(1) => "after",
            Some(number) => panic!("{number} outlived the clear"),
        });
    });
}

#[test]
fn a_removed_value_outlives_its_copy() {
    model(&["old", "new", "dropped by the other thread"], || {
        let cache = build(roomy());
        put(&cache, 1, 10);

        let remove = || cache.remove(&1).expect("the key always has a value").get();
        let replace_and_reclaim = || {
            put(&cache, 1, 11);
            cache.run_maintenance();
        };
        let (removed, ()) = race(remove, replace_and_reclaim);

        reach_if(Value::alive() == cache.len() as isize, "dropped by the other thread");
        reach(match (removed, get(&cache, 1)) {
            (10, Some(11)) => "old",
            (11, None) => "new",
            other => panic!("no order of the two gives {other:?}"),
        });
    });
}
