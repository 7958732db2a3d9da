//! Closures given at the call, under the defences and beside a cache's own loader.

use std::time::Duration;

use cache_std::{Builder, Cache, Change, LoadError, ManualClock};
use loom::sync::Mutex;
use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};
use test_support::models::explore::{long_model, model, on_large_stack, race, reach};

const AGE: Duration = Duration::from_secs(1);

fn builder() -> Builder<u32, u32> {
    Cache::builder().max_entries(10)
}

/// Key 1 is due, with the value 10.
fn due() -> Cache<u32, u32> {
    let clock = ManualClock::new();
    let cache = builder().clock(clock.clone()).refresh_after_write(AGE).build().unwrap();
    cache.insert(1, 10);
    clock.advance(AGE);
    cache
}

#[test]
fn one_of_two_callers_reloads_and_neither_waits() {
    long_model(&["the old value", "the new value"], || {
        let (cache, runs) = (due(), AtomicU32::new(0));
        let call = || cache.get_or_insert_with(&1, || 11 + runs.fetch_add(1, Relaxed));

        reach(match race(call, call) {
            (10, 11) | (11, 10) => "the old value",
            (11, 11) => "the new value",
            other => panic!("{other:?}"),
        });

        assert_eq!((runs.load(Relaxed), cache.get(&1), cache.__validate()), (1, Some(11), 0));
    });
}

#[test]
fn an_invalidation_beats_a_closures_reload() {
    long_model(&["stored", "beaten"], || {
        let (cache, row) = (due(), Mutex::new(11));
        let change = || {
            *row.lock().unwrap() = 12;
            cache.invalidate(&1);
        };

        race(|| cache.get_or_insert_with(&1, || *row.lock().unwrap()), change);

        assert!(matches!(cache.get(&1), None | Some(12)));
        reach(if cache.contains_key(&1) { "stored" } else { "beaten" });
    });
}

#[test]
fn a_closure_and_the_loader_take_turns_under_one_limit() {
    long_model(&[], || {
        on_large_stack(|| {
            let connection = std::sync::Arc::new(Mutex::new(false));
            let query = move |&key: &u32| {
                let taken = std::mem::replace(&mut *connection.lock().unwrap(), true);
                *connection.lock().unwrap() = false;
                if taken { Err(()) } else { Ok(Some(key)) }
            };
            let cache = builder().max_concurrent_loads(1).loader(query.clone()).build().unwrap();

            let loaded = race(|| cache.load(&1), || cache.get_or_find(&2, || query(&2)));

            assert_eq!((loaded, cache.__validate()), ((Ok(Some(1)), Ok(Some(2))), 0));
        });
    });
}

#[test]
fn a_closure_and_the_loader_ask_once_for_an_absent_key() {
    long_model(&[], || {
        let runs = std::sync::Arc::new(AtomicU32::new(0));
        let counter = std::sync::Arc::clone(&runs);
        let query = move |_: &u32| Ok::<_, ()>((counter.fetch_add(1, Relaxed) > 0).then_some(0));
        let cache = builder().negative_ttl(AGE).loader(query.clone()).build().unwrap();

        let found = race(|| cache.load(&1), || cache.get_or_find(&1, || query(&1)));

        assert_eq!((found, runs.load(Relaxed)), ((Ok(None), Ok(None)), 1));
    });
}

#[test]
fn a_private_value_reaches_no_other_caller() {
    model(&[], || {
        let cache = builder().build().unwrap();
        let call = |own| cache.get_or_load_if(&1, || Ok(own), |_| false);

        let got: (Result<_, LoadError<()>>, _) = race(|| call(10), || call(20));

        assert_eq!((got, cache.get(&1), cache.__validate()), ((Ok(10), Ok(20)), None, 0));
    });
}

#[test]
fn a_compute_that_runs_once_loses_no_update_to_a_plain_one() {
    long_model(&[], || {
        let cache = builder().build().unwrap();
        let add = |count: Option<&u32>| Change::Put(count.unwrap_or(&0) + 1);

        race(|| cache.compute_once(&1, add), || cache.compute(&1, add));

        assert_eq!((cache.get(&1), cache.__validate()), (Some(2), 0));
    });
}

#[test]
fn a_load_reads_what_the_listener_saved() {
    long_model(&["the entry", "the saved row"], || {
        let row = std::sync::Arc::new(AtomicU32::new(0));
        let saved = std::sync::Arc::clone(&row);
        let save = move |_: &u32, value: &u32, _| saved.store(*value + 1, Relaxed);
        let cache = builder().on_removal(save).build().unwrap();
        cache.insert(1, 10);

        let load = || cache.get_or_insert_with(&1, || row.load(Relaxed));
        reach(match race(load, || cache.invalidate(&1)) {
            (10, true) => "the entry",
            (11, true) => "the saved row",
            other => panic!("{other:?}"),
        });
    });
}

#[test]
fn an_older_save_never_overwrites_a_newer() {
    long_model(&["one removal", "two"], || {
        let row = std::sync::Arc::new(AtomicU32::new(0));
        let saved = std::sync::Arc::clone(&row);
        let save = move |_: &u32, value: &u32, _| saved.store(*value, Relaxed);
        let cache = builder().on_removal(save).build().unwrap();
        cache.insert(1, 10);
        let write_and_remove = || {
            cache.insert(1, 20);
            cache.invalidate(&1)
        };

        let removed = race(write_and_remove, || cache.invalidate(&1));

        assert_eq!(row.load(Relaxed), 20);
        reach(if removed == (true, true) { "two" } else { "one removal" });
    });
}

#[test]
fn a_key_sweep_beats_a_matching_load_and_spares_another() {
    for doomed in [1, 2] {
        long_model(&[], move || {
            let (cache, row) = (builder().build().unwrap(), Mutex::new(10));
            let change = || {
                *row.lock().unwrap() = 11;
                cache.invalidate_keys_if(|key| *key == doomed);
            };

            let (loaded, ()) =
                race(|| cache.get_or_insert_with(&1, || *row.lock().unwrap()), change);

            match doomed {
                1 => assert_ne!(cache.get(&1), Some(10)),
                _ => assert_eq!(cache.get(&1), Some(loaded)),
            }
        });
    }
}
