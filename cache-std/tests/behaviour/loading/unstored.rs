//! Each loaded value that is not stored reaches the listener once, and a closure never stores a row
//! that is older than a pending write.

use std::mem::take;
use std::sync::{Arc, Mutex};

use cache_std::{Builder, Cache, LoadError, Loader, ManualClock, RemovalCause, Store};
use test_support::origin::{Down, Origin, down};
use test_support::tasks::{at_once, start};
use test_support::{SECOND, YEAR, eventually, explode, spawn};

/// Gives the pairs that were reported as not stored since it was last called.
fn listening() -> (Builder<u64, u64>, impl Fn() -> Vec<(u64, u64)>) {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&heard);
    let builder = Cache::builder().max_entries(10).record_stats();
    let builder = builder.on_removal(move |&key, &value, cause| {
        log.lock().unwrap().extend((cause == RemovalCause::NotStored).then_some((key, value)));
    });
    (builder, move || take(&mut *heard.lock().unwrap()))
}

#[test]
fn the_value_of_a_closure_in_a_cycle_is_reported() {
    let (builder, reported) = listening();
    let cache = builder.build().unwrap();
    assert_eq!(cache.get_or_insert_with(&1, || cache.get_or_insert_with(&1, || 5) + 1), 6);
    let inner = || async { cache.get_or_insert_with_async(&2, || async { 7 }).await + 1 };
    assert_eq!(at_once(cache.get_or_insert_with_async(&2, inner)), 8);
    assert_eq!(reported(), [(1, 5), (2, 7)]);
    assert_eq!(cache.stats().unwrap().removals(RemovalCause::NotStored), 2);
}

#[test]
fn pairs_that_a_bulk_loader_repeats_or_was_not_asked_for_are_reported() {
    const PAIRS: [(u64, u64); 3] = [(1, 10), (9, 90), (1, 11)];
    struct Generous;

    impl Loader<u64, u64> for Generous {
        type Error = Down;

        fn load(&self, _: &u64) -> Result<Option<u64>, Down> {
            Ok(Some(3))
        }

        fn load_many(&self, _: &[u64]) -> Result<Vec<(u64, u64)>, Down> {
            Ok(PAIRS.to_vec())
        }
    }

    let (builder, reported) = listening();
    let cache = builder.load_with(Generous).build().unwrap();
    let expected = (Ok(vec![Some(11), None]), vec![(9, 90), (1, 10)]);
    assert_eq!((cache.load_many(&[1, 2]), reported()), expected);
    cache.invalidate_all();
    assert_eq!((cache.get_or_load_many(&[1, 2], |_| Ok(PAIRS)), reported()), expected);
    assert_eq!((cache.load_bypassing(&3), reported()), (Ok(Some(3)), vec![(3, 3)]));
}

#[test]
fn values_that_come_after_their_time_out_are_reported() {
    let ((builder, reported), clock) = (listening(), ManualClock::new());
    let db = Origin::new();
    let builder = builder.clock(clock.clone()).load_with(Arc::clone(&db));
    let cache = builder.load_timeout(SECOND).build().unwrap();
    db.hold([1, 2]);
    let (first, second) = (cache.clone(), cache.clone());
    let (one, many) = (spawn(move || first.load(&1)), spawn(move || second.load_many(&[2, 3])));
    db.await_queries(2);
    clock.advance(SECOND);
    assert_eq!((one.join(), many.join()), (Err(LoadError::TimedOut), Err(LoadError::TimedOut)));
    db.release();
    let mut late = Vec::new();
    eventually(|| {
        late.extend(reported());
        late.len() >= 3
    });
    late.sort_unstable();
    assert_eq!((late, cache.len()), (vec![(1, 1), (2, 2), (3, 3)], 0));
}

struct Discards;

impl Store<u64, u64> for Discards {
    type Error = Down;

    fn write(&self, _: &u64, _: &u64) -> Result<(), Down> {
        Ok(())
    }

    fn delete(&self, _: &u64) -> Result<(), Down> {
        Ok(())
    }
}

#[test]
fn every_closure_sees_a_pending_write_through_any_handle() {
    const OLD: u64 = 5;
    type Case = fn(&Cache<u64, u64>, u64) -> u64;
    let singles: [Case; 4] = [
        |cache, key| cache.get_or_insert_with(&key, || OLD),
        |cache, key| cache.get_or_load(&key, || Ok::<_, Down>(OLD)).unwrap(),
        |cache, key| at_once(cache.get_or_insert_with_async(&key, || async { OLD })),
        |cache, key| at_once(cache.get_or_load_async(&key, || async { Ok::<_, ()>(OLD) })).unwrap(),
    ];
    let (builder, reported) = listening();
    let builder = builder.loader(|_| Ok(Some(OLD))).write_behind(Discards, |_, _, _| {});
    let writer = builder.flush_after(YEAR).build().unwrap();
    let cache = Cache::downgrade(&writer).upgrade().unwrap();
    assert_eq!((writer.write(1, 77), writer.delete(&2)), (Ok(()), Ok(())));
    for load in singles {
        cache.invalidate_all();
        assert_eq!((load(&cache, 1), load(&cache, 2)), (77, OLD));
        assert_eq!((cache.get(&1), cache.get(&2), reported()), (Some(77), None, vec![(2, OLD)]));
    }

    let rows = |keys: Vec<u64>| {
        assert_eq!(keys, [3]);
        Ok::<_, Down>([(3, OLD)])
    };
    let expected = Ok(vec![Some(77), None, Some(OLD)]);
    cache.invalidate_all();
    assert_eq!(cache.get_or_load_many(&[1, 2, 3], rows), expected);
    cache.invalidate_all();
    let many = cache.get_or_load_many_async(&[1, 2, 3], |keys| async move { rows(keys) });
    assert_eq!(at_once(many), expected);

    // Whoever joins a closure gets neither the deleted row nor its error.
    let (open, gate) = tokio::sync::oneshot::channel::<()>();
    let leader =
        start(cache.get_or_load_async(&2, || async { gate.await.map_or(Err(Down), |()| Ok(OLD)) }));
    let waiter = start(cache.get_or_load_many_async(&[2], |keys| async move { rows(keys) }));
    drop(open);
    assert_eq!((leader.finish(), waiter.finish()), (down(), Ok(vec![None])));
}

#[test]
fn a_value_is_reported_when_a_panic_keeps_it_from_being_stored() {
    type Fault = fn(Builder<u64, u64>) -> Builder<u64, u64>;
    let faults: [Fault; 2] = [
        |builder| builder.lifetime(|_, _| -> std::time::Duration { explode() }),
        |builder| builder.tags(|_, _| -> [&str; 1] { explode() }),
    ];
    for fault in faults {
        let (builder, reported) = listening();
        let cache = fault(builder).build().unwrap();
        let load = std::panic::AssertUnwindSafe(|| cache.get_or_insert_with(&1, || 5));
        assert!(std::panic::catch_unwind(load).is_err());
        assert_eq!((reported(), cache.__validate()), (vec![(1, 5)], 0));
    }
}
