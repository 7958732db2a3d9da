//! Invalidation by a test of the key alone.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cache_std::{BytesCache, Cache, Change};
use test_support::closures::with_closures;
use test_support::origin::{ABSENT, Health, Origin, down};
use test_support::rig::TTL;
use test_support::tasks::start;
use test_support::{Harness, Task, explode, in_parallel};

fn is_even(key: &u64) -> bool {
    key.is_multiple_of(2)
}

#[test]
fn it_takes_the_entries_stale_values_absences_and_loads_of_matching_keys_alone() {
    with_closures(
        |cache| cache.expire_after_write(TTL).stale_if_error(TTL).negative_ttl(TTL),
        |rig| {
            rig.many(&[0, 1]).unwrap();
            rig.clock.advance(TTL);
            rig.many(&Vec::from_iter((10..5010).chain([ABSENT, ABSENT + 1]))).unwrap();
            rig.db.hold([2, 3]);
            let loads = [2, 3].map(|key| rig.lead(move |rig| rig.load(key)));
            let removed = Vec::from_iter((0..3).map(|_| rig.invalidate_keys_if(is_even)));
            rig.db.release();
            assert_eq!((removed, loads.map(Task::join)), (vec![2500, 0, 0], [Ok(2), Ok(3)]));
            rig.db.set_health(Health::Down);
            for (even, odd) in [(0, Some(1)), (2, Some(3)), (10, Some(11)), (ABSENT, None)] {
                assert_eq!((rig.find(even), rig.find(even + 1)), (down(), Ok(odd)));
            }
        },
    );
}

#[test]
fn a_load_that_ends_at_any_point_of_the_sweep_is_judged_by_its_key() {
    // Three entries and two tickets are judged.
    for point in 0..5 {
        let (cache, db) = (Cache::<u64, u64>::new(10_000), Origin::held());
        [11, 13, 15].into_iter().for_each(|key| _ = cache.insert(key, key));
        let (cache, db) = (&cache, &db);
        let load = |key| start(cache.get_or_load_async(key, move || db.fetch(*key)));
        let (mut loads, mut calls) = (Some([load(&0), load(&1)]), 0..);
        db.release();
        cache.invalidate_keys_if(|key| {
            if let Some(loads) = loads.take_if(|_| calls.next() == Some(point)) {
                assert_eq!(loads.map(|load| load.finish()), [Ok(0), Ok(1)]);
            }
            is_even(key)
        });
        assert!(loads.is_none());
        assert_eq!((cache.get(&0), cache.get(&1), cache.__validate()), (None, Some(1), 0));
    }
}

#[test]
fn a_compute_whose_key_is_being_judged_commits() {
    let (cache, db) = (Cache::<u64, u64>::new(9), Origin::held());
    let put = async |_| Change::Put(db.fetch(1).await.unwrap());
    let mut compute = Some(start(cache.compute_once_async(&1, put)));
    db.release();
    cache.invalidate_keys_if(|key| (compute.take().map(|it| it.finish()), is_even(key)).1);
    assert_eq!(cache.get(&1), Some(1));
}

#[test]
fn a_test_that_panics_leaves_the_cache_whole() {
    let cache = BytesCache::new(1 << 20).unwrap();
    cache.insert(b"a:1", b"").unwrap();
    let sweep = || cache.invalidate_keys_if(|_| explode());
    assert!(catch_unwind(AssertUnwindSafe(sweep)).is_err());
    cache.get_or_insert_with(b"b:1", || {
        assert_eq!(cache.invalidate_keys_if(|key| key.starts_with(b"a:")), 1);
        Vec::new()
    });
    assert_eq!((cache.peek(b"b:1"), cache.len(), cache.__validate()), (Some(Vec::new()), 1, 0));
}

#[test]
fn under_constant_sweeps_no_old_value_is_served_and_no_other_key_loads_twice() {
    let cache = Cache::<u64, u64>::new(100_000);
    let [origin, announced, loads] = [0; 3].map(AtomicU64::new);
    let most = in_parallel(4, move |thread| {
        for round in 1..400 {
            if thread == 0 {
                origin.store(round, SeqCst);
                cache.invalidate_keys_if(is_even);
                announced.store(round, SeqCst);
                continue;
            }
            let floor = announced.load(SeqCst);
            let load = || (origin.load(SeqCst), std::thread::yield_now()).0;
            assert!(cache.get_or_insert_with(&(round % 4 * 2), load) >= floor);
            cache.get_or_insert_with(&(round * 2 + 1), || (loads.fetch_add(1, SeqCst), load()).1);
        }
        loads.load(SeqCst)
    });
    assert_eq!(most.into_iter().max(), Some(399));
}
