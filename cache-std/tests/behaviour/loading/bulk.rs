//! Loads of many keys in one call.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use cache_std::{Cache, LoadError, LoadingCache, ManualClock, WeakCache};
use futures_executor::block_on;
use test_support::origin::{ABSENT, Call, Down, FAILING, Origin, PANICKING, down};
use test_support::tasks::{Tasks, at_once, start};
use test_support::{Rng, SECOND, WRITES, eventually, in_parallel, spawn, watchdog};

type Found = Result<Vec<Option<u64>>, LoadError<Down>>;

async fn load(cache: &Cache<u64, u64>, origin: &Origin, keys: &[u64]) -> Found {
    cache.get_or_load_many_async(keys, |missing| origin.fetch_many(missing)).await
}

fn all(values: &[u64]) -> Found {
    Ok(values.iter().copied().map(Some).collect())
}

fn loading(origin: &Arc<Origin>, capacity: u64) -> LoadingCache<u64, u64, Down> {
    Cache::builder().max_entries(capacity).load_with(Arc::clone(origin)).build().unwrap()
}

/// Gives `test` each of the four ways to load in bulk, on a new cache.
fn on_each_front(test: impl Fn(&Cache<u64, u64>, &Origin, &dyn Fn(&[u64]) -> Found)) {
    let origin = &Origin::new();
    let cache = loading(origin, 10);
    test(&cache, origin, &|keys| cache.load_many(keys));

    let builder = Cache::builder().max_entries(10).async_load_with(at_once, Arc::clone(origin));
    let cache = builder.build().unwrap();
    test(&cache, origin, &|keys| at_once(cache.load_many(keys)));

    let cache = Cache::new(10);
    let fetch = |missing| at_once(origin.fetch_many(missing));
    test(&cache, origin, &|keys| cache.get_or_load_many(keys, fetch));

    let cache = Cache::new(10);
    test(&cache, origin, &|keys| at_once(load(&cache, origin, keys)));
}

#[test]
fn one_call_loads_each_missing_key_once_and_results_keep_their_order() {
    on_each_front(|cache, origin, load_many| {
        cache.insert(2, 77);
        let found = load_many(&[3, 2, ABSENT, 1, 3, ABSENT]);
        assert_eq!(found, Ok(vec![Some(3), Some(77), None, Some(1), Some(3), None]));
        assert_eq!(origin.calls(), [Call::LoadMany(vec![3, ABSENT, 1])]);
        assert_eq!((load_many(&[1, 3]), load_many(&[])), (all(&[1, 3]), all(&[])));
        assert_eq!((origin.calls(), cache.len(), cache.__validate()), (vec![], 3, 0));
    });
}

#[test]
fn a_batch_larger_than_the_cache_is_returned_whole_from_one_call() {
    on_each_front(|cache, origin, load_many| {
        let keys: Vec<_> = (0..500).collect();
        assert_eq!(load_many(&keys), all(&keys));
        assert_eq!((origin.calls().len(), cache.len(), cache.__validate()), (1, 10, 0));
    });
}

#[test]
fn a_failed_batch_stores_nothing_and_frees_its_keys() {
    on_each_front(|cache, _, load_many| {
        assert_eq!(load_many(&[1, FAILING]), down());
        let panicked = catch_unwind(AssertUnwindSafe(|| load_many(&[1, PANICKING])));
        assert_eq!(panicked.unwrap_or(Err(LoadError::Panicked)), Err(LoadError::Panicked));
        assert_eq!((cache.len(), cache.__validate()), (0, 0));
        assert_eq!(load_many(&[1]), all(&[1]));
    });
}

#[test]
fn pairs_that_were_not_asked_for_are_ignored() {
    let cache = Cache::<u64, u64>::new(10);
    cache.insert(2, 77);
    assert_eq!(cache.get_or_load_many(&[1, 2], |_| Ok([(1, 1), (2, 2), (3, 3)])), all(&[1, 77]));
    assert_eq!((cache.get(&2), cache.get(&3)), (Some(77), None));
}

#[test]
fn batches_and_single_loads_wait_for_each_other() {
    let (cache, origin) = (Cache::new(10), Origin::held());
    let before = start(cache.get_or_load_async(&1, || origin.fetch(1)));
    let batch = start(load(&cache, &origin, &[1, 2]));
    let after = start(cache.get_or_load_async(&2, || origin.fetch(2)));
    origin.release();
    let batch = batch.waits();
    assert_eq!(after.finish(), Ok(2), "a batch publishes before it waits");
    assert_eq!((before.finish(), batch.finish()), (Ok(1), all(&[1, 2])));
    assert_eq!(origin.calls(), [Call::Load(1), Call::LoadMany(vec![2])]);
}

#[test]
fn a_caller_that_needs_a_value_loads_what_a_batch_left_out() {
    let (cache, origin) = (Cache::new(10), Origin::held());
    let [leader, waiter] = [(); 2].map(|()| start(load(&cache, &origin, &[ABSENT])));
    let single = start(cache.get_or_load_async(&ABSENT, || origin.fetch(5)));
    origin.release();
    assert_eq!([leader.finish(), waiter.finish()], [Ok(vec![None]), Ok(vec![None])]);
    assert_eq!(single.finish(), Ok(5));
}

#[test]
fn a_batch_shares_the_error_of_its_own_key_and_not_of_a_batch_that_it_joined() {
    let (cache, origin) = (Cache::new(10), Origin::held());
    let failing = start(load(&cache, &origin, &[1, FAILING]));
    let joined = start(load(&cache, &origin, &[1, 2]));
    origin.release();
    assert_eq!([failing.finish(), joined.finish()], [down(), all(&[1, 2])]);

    let origin = Origin::held();
    let failing = start(load(&cache, &origin, &[FAILING]));
    let joined = start(load(&cache, &origin, &[FAILING, 3]));
    origin.release();
    assert_eq!([failing.finish(), joined.finish()], [down(), down()]);
    assert_eq!((cache.get(&3), origin.calls().len()), (Some(3), 2));
}

#[test]
fn a_cancelled_batch_hands_its_keys_to_those_who_wait() {
    let (cache, origin) = (Cache::new(10), Origin::held());
    let leader = start(load(&cache, &origin, &[1, 2, 3]));
    let waiter = start(load(&cache, &origin, &[3, 4, 1]));
    drop(leader);
    origin.release();
    assert_eq!(waiter.finish(), all(&[3, 4, 1]));
    assert_eq!(origin.calls()[1..], [Call::LoadMany(vec![4]), Call::LoadMany(vec![3, 1])]);
    assert_eq!((cache.get(&2), cache.__validate()), (None, 0));
}

#[test]
fn every_write_beats_a_batch_that_has_read_the_origin() {
    for (name, write, left) in WRITES {
        let origin = Origin::held();
        let cache = loading(&origin, 10);
        let handle = cache.clone();
        let batch = spawn(move || handle.load_many(&[2, 1]));
        eventually(|| !origin.calls().is_empty());
        write(&cache);
        origin.release();
        assert_eq!((batch.join(), cache.get(&1)), (all(&[2, 1]), left), "{name}");
        let whole_cache = matches!(name, "invalidate_all" | "invalidate_if");
        assert_eq!(cache.contains_key(&2), !whole_cache, "{name}");
    }
}

#[test]
fn overlapping_batches_in_any_order_end_and_load_each_key_once() {
    let origin = Origin::new();
    let cache = loading(&origin, 1_000);
    in_parallel(4, move |thread| {
        let mut rng = Rng::new(thread);
        for base in (0..800).step_by(8) {
            let keys: Vec<_> = (0..12).map(|_| base + rng.below(8)).collect();
            let slowly = |missing| {
                std::thread::yield_now();
                Ok(Vec::into_iter(missing).map(|key| (key, key)))
            };
            assert_eq!(cache.load_many(&keys[..6]), all(&keys[..6]));
            assert_eq!(cache.get_or_load_many(&keys, slowly), all(&keys));
        }
    });
    let mut loaded = std::collections::HashSet::new();
    for call in origin.calls() {
        let Call::LoadMany(keys) = call else { panic!("{call:?}") };
        assert!(keys.into_iter().all(|key| loaded.insert(key)));
    }
}

#[test]
fn a_batch_loader_that_asks_for_one_of_its_keys_gets_an_error() {
    let found = watchdog(|| {
        let cache = Cache::<u64, u64>::new(10);
        cache.get_or_load_many(&[1, 2], |_| {
            assert_eq!(cache.get_or_load(&2, || Err(Down)), Err(LoadError::Cycle));
            assert_eq!(
                cache.get_or_load_many(&[3, 1], |_| Ok::<_, Down>([(3, 3)])),
                Err(LoadError::Cycle)
            );
            Ok([(1, 1), (2, 2)])
        })
    });
    assert_eq!(found, all(&[1, 2]));
}

#[test]
fn a_listener_may_ask_for_the_keys_of_the_batch_that_called_it() {
    let (found, notices) = watchdog(|| {
        let (clock, own) = (ManualClock::new(), Arc::<OnceLock<WeakCache<u64, u64>>>::default());
        let weak = Arc::clone(&own);
        let listener = move |&key: &u64, _: &u64, _| {
            let cache = weak.get().unwrap().upgrade().unwrap();
            if key >= 3 {
                (1..3).for_each(|key| _ = cache.get_or_insert_with(&key, || key));
            }
        };
        let builder = Cache::builder().max_entries(2).clock(clock.clone()).on_removal(listener);
        let cache = builder.record_stats().build().unwrap();
        own.get_or_init(|| cache.downgrade());
        // One expires as the batch claims it, and the other is evicted as the batch stores.
        cache.insert_for(3, 3, SECOND);
        cache.insert(4, 4);
        clock.advance(SECOND);
        let found = block_on(load(&cache, &Origin::new(), &[1, 3, 2]));
        (found, cache.stats().unwrap().removals(cache_std::RemovalCause::Expired))
    });
    assert_eq!((found, notices), (all(&[1, 3, 2]), 1));
}

#[test]
fn a_closure_loader_keeps_the_values_that_it_loaded_before_one_failed() {
    let origin = Origin::new();
    let builder = Cache::builder().max_entries(10).loader(move |key| at_once(origin.find(*key)));
    let cache = builder.build().unwrap();
    assert_eq!(cache.load_many(&[1, ABSENT, 2]), Ok(vec![Some(1), None, Some(2)]));
    assert_eq!(cache.load_many(&[3, FAILING]), down());
    assert_eq!(cache.get(&3), Some(3));
}

#[test]
fn a_closure_loader_does_not_fail_one_key_for_the_sake_of_another() {
    let tasks = Tasks::default();
    let loader = |key| async move { Origin::new().find(key).await };
    let cache = Cache::builder().max_entries(10).async_loader(tasks.clone(), loader);
    let cache = cache.build().unwrap();
    let (batch, single) = (start(cache.load_many(&[1, FAILING])), start(cache.load(&1)));
    tasks.run();
    assert_eq!((batch.finish(), single.finish()), (down(), Ok(Some(1))));
}
