//! Threads that register with a cache's collector, and leave it, while others reclaim.

use cache_std::Cache;
use test_support::models::explore::{Value, model, on_large_stack, race, reach, reach_if};

/// A weight budget so small that each write tries to drop what it removed.
fn eager() -> Cache<u32, Value> {
    let cache = Cache::builder().max_weight(20, |_, _| 1).build().unwrap();
    cache.insert(1, Value::new(10));
    cache
}

/// Replaces key 1 while another thread calls `read`.
fn replace_during(cache: &Cache<u32, Value>, read: impl FnOnce() -> Option<u32> + Send) {
    let (_, seen) = race(|| cache.insert(1, Value::new(11)), read);
    assert!(matches!(seen, Some(10 | 11)));
    reach_if(seen == Some(10) && Value::alive() == 1, "read, then dropped");
    reach_if(Value::alive() == 2, "drop put off");
}

#[test]
fn a_value_outlives_a_threads_first_read() {
    model(&["read, then dropped", "drop put off"], || {
        let cache = eager();
        replace_during(&cache, || cache.read(&1, Value::get));
    });
}

#[test]
fn a_handle_left_by_a_dropped_cache_does_not_pin_its_successor() {
    model(&["read, then dropped", "drop put off"], || {
        // This thread keeps its handle, since the cache is dropped on another.
        let former = Cache::<u32, u32>::new(1);
        former.get(&1);
        on_large_stack(|| drop(former));

        let cache = eager();
        replace_during(&cache, || cache.read(&1, Value::get));
    });
}

/// loom replays each execution's start, and fails if state from another model, or from an earlier
/// execution, changes its steps.
#[test]
fn models_with_several_caches_run_side_by_side() {
    let explore = || {
        model(&["before", "after"], || {
            let [first, second] = [(); 2].map(|()| Cache::<u32, u32>::new(10_000));
            // Lets the other models run while this one has caches.
            std::thread::yield_now();
            let (_, seen) = race(|| second.insert(1, 10), || first.get(&1).or(second.get(&1)));
            reach(if seen.is_some() { "after" } else { "before" });
        });
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(explore)));
}
