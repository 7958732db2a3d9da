//! Threads that wait for each other's loads. A lost wake-up or a missed cycle is a deadlock.

use std::convert::Infallible;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicU32, Ordering};

use cache_std::{Cache, LoadError};
use test_support::models::explore::{Value, model, race, reach, reach_if};

#[test]
fn two_callers_share_one_load() {
    model(&["first led", "second led"], || {
        let cache = Cache::<u32, Value>::new(10);
        let load = |number| cache.get_or_insert_with(&1, || Value::new(number)).get();

        let (first, second) = race(|| load(10), || load(20));

        assert_eq!(first, second);
        assert_eq!(cache.__validate(), 0);
        reach(if first == 10 { "first led" } else { "second led" });
    });
}

#[test]
fn a_waiter_shares_the_leaders_error() {
    model(&["shared", "one after the other"], || {
        let cache = Cache::<u32, u32>::new(10);
        let load = |error: u8| cache.get_or_load(&1, || Err(error)).unwrap_err();

        let errors = race(|| load(1), || load(2));

        assert!(matches!(errors, (LoadError::Failed(_), LoadError::Failed(_))));
        assert_eq!((cache.len(), cache.__validate()), (0, 0));
        reach(if errors.0 == errors.1 { "shared" } else { "one after the other" });
    });
}

#[test]
fn a_loader_that_panics_strands_nobody() {
    model(&["shared", "one after the other"], || {
        let calls = std::sync::Arc::new(AtomicU32::new(0));
        let counted = calls.clone();
        let loader = move |_: &u32| -> Result<Option<u32>, Infallible> {
            counted.fetch_add(1, Ordering::Relaxed);
            // Unlike `panic!`, this prints nothing in each of the executions.
            resume_unwind(Box::new(()))
        };
        let cache = Cache::builder().max_entries(10).loader(loader).build().unwrap();

        let results = race(|| cache.load(&1), || cache.load(&1));

        assert_eq!(results, (Err(LoadError::Panicked), Err(LoadError::Panicked)));
        reach(if calls.load(Ordering::Relaxed) == 1 { "shared" } else { "one after the other" });
    });
}

/// Loads `key`, with a loader that needs `needed` from `other`. Says whether that met a cycle.
fn load_needing(cache: &Cache<u32, u32>, key: u32, other: &Cache<u32, u32>, needed: u32) -> bool {
    let mut met_cycle = false;
    cache.get_or_insert_with(&key, || {
        met_cycle = other.get_or_load(&needed, || Ok::<_, ()>(0)) == Err(LoadError::Cycle);
        0
    });
    met_cycle
}

fn only_the_last_wait_is_refused(refused: (bool, bool)) {
    reach(match refused {
        (false, false) => "no cycle",
        (true, false) => "first refused",
        (false, true) => "second refused",
        (true, true) => panic!("both waits were refused"),
    });
}

#[test]
fn two_loaders_that_need_each_other_get_one_error() {
    model(&["no cycle", "first refused", "second refused"], || {
        let cache = &Cache::new(10);
        let refused =
            race(|| load_needing(cache, 1, cache, 2), || load_needing(cache, 2, cache, 1));
        only_the_last_wait_is_refused(refused);
        assert_eq!(cache.__validate(), 0);
    });
}

#[test]
fn a_cycle_through_two_caches_gets_one_error() {
    model(&["no cycle", "first refused", "second refused"], || {
        let (a, b) = (&Cache::new(10), &Cache::new(10));
        only_the_last_wait_is_refused(race(
            || load_needing(a, 1, b, 1),
            || load_needing(b, 1, a, 1),
        ));
    });
}

#[test]
fn a_chain_of_waits_is_not_taken_for_a_cycle() {
    model(&["the other thread led the inner load"], || {
        let cache = &Cache::new(10);

        // Once its own load has landed, this thread waits for the one that was waiting for it.
        let inner_then_outer = || {
            let mut led = false;
            cache.get_or_insert_with(&2, || {
                led = true;
                0
            });
            (led, load_needing(cache, 3, cache, 1))
        };
        let (outer, (led, later)) = race(|| load_needing(cache, 1, cache, 2), inner_then_outer);

        assert!(!outer && !later);
        reach_if(led, "the other thread led the inner load");
    });
}
