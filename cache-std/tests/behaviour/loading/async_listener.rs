//! A removal listener that is async.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use cache_std::{Builder, Cache, Change, ManualClock, RemovalCause, Spawner, WeakCache};
use test_support::origin::{Origin, PANICKING};
use test_support::tasks::{Tasks, at_once, block_on, start, yield_now};
use test_support::{Notices, SECOND, watchdog};

/// A listener that waits while the origin holds its key, and then saves the value there.
fn saving(spawner: impl Spawner, db: &Arc<Origin>) -> Builder<u64, u64> {
    let db = Arc::clone(db);
    Cache::builder().max_entries(100_000).async_on_removal(spawner, move |key, value, _| {
        let db = Arc::clone(&db);
        async move {
            _ = db.find(key).await;
            db.set(&[(key, Some(value))]);
        }
    })
}

#[test]
fn a_compute_of_an_expired_key_waits_for_its_notice() {
    let (tasks, db, clock) = (Tasks::default(), Origin::new(), ManualClock::new());
    let cache = saving(tasks.clone(), &db).expire_after_write(SECOND).clock(clock.clone());
    let cache = cache.build().unwrap();
    cache.insert(1, 77);
    clock.advance(SECOND);
    let add_one = async |old: Option<u64>| Change::Put(old.or(db.row(1)).unwrap() + 1);
    let compute = start(cache.compute_once_async(&1, add_one));
    tasks.run();
    assert_eq!((compute.finish(), cache.get(&1)), (Some(78), Some(78)));
}

#[test]
fn a_load_waits_for_all_of_its_keys_notices_which_come_in_order() {
    let (tasks, db) = (Tasks::default(), Origin::held());
    let cache = saving(tasks.clone(), &db).build().unwrap();
    (5..=7).for_each(|value| _ = cache.insert(1, value));
    cache.invalidate(&1);
    let row = async |key| db.row(key).unwrap();
    let load = start(cache.get_or_insert_with_async(&1, || row(1)));
    tasks.run();
    assert_eq!((db.connections(), at_once(cache.get_or_insert_with_async(&2, || row(2)))), (1, 2));
    let load = load.waits();
    db.release();
    tasks.run();
    assert_eq!((load.finish(), db.queries(), tasks.len()), (7, 3, 0));
}

#[test]
fn a_shutdown_waits_for_every_notice_a_few_at_a_time_even_after_a_panic() {
    let (tasks, db, blocking) = (Tasks::default(), Origin::held(), Notices::new());
    let cache = saving(tasks.clone(), &db).on_removal(blocking.listener()).listener_tasks(3);
    let cache = cache.build().unwrap();
    (0..5000).chain([PANICKING]).for_each(|key| _ = cache.insert(key, 0));
    let shutdown = start(cache.shutdown_async());
    tasks.run();
    let shutdown = shutdown.waits();
    db.release();
    tasks.run();
    shutdown.finish();
    assert_eq!((db.rows().len(), blocking.take().len(), db.peak()), (5000, 5001, 3));
}

#[test]
fn a_load_waits_for_room_among_the_notices() {
    let (tasks, db) = (Tasks::default(), Origin::new());
    let cache = saving(tasks.clone(), &db).build().unwrap();
    (0..1000).for_each(|key| _ = cache.insert(key, 0));
    cache.invalidate_all();
    let load = start(cache.get_or_insert_with_async(&1000, async || 1));
    tasks.run();
    assert_eq!(load.finish(), 1);
}

#[test]
fn a_writer_on_another_thread_cannot_outrun_the_listener() {
    let (heard, spawner) =
        (Arc::new(AtomicUsize::new(0)), |task| _ = std::thread::spawn(|| block_on(task)));
    let counter = Arc::clone(&heard);
    let cache = Cache::<u64, u64>::builder().max_entries(9).listener_tasks(1);
    let cache = cache.async_on_removal(spawner, move |_, _, _| {
        let counter = Arc::clone(&counter);
        async move {
            for _ in 0..20 {
                yield_now().await;
            }
            counter.fetch_add(1, SeqCst);
        }
    });
    let cache = cache.build().unwrap();
    (0..2).for_each(|value| _ = cache.insert(1, value));
    test_support::eventually(|| heard.load(SeqCst) == 1);
    for written in 2..5000 {
        cache.insert(1, 0);
        assert!(written - heard.load(SeqCst) <= 1025);
    }
    watchdog(move || cache.shutdown());
    assert_eq!(heard.load(SeqCst), 5000);
}

#[test]
fn a_listener_may_load_its_own_key_and_shut_its_cache_down() {
    let (tasks, own) = (Tasks::default(), Arc::new(OnceLock::<WeakCache<u64, u64>>::new()));
    let (weak, loaded) = (Arc::clone(&own), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&loaded);
    let cache = Cache::builder().max_entries(9).listener_tasks(1);
    let cache = cache.async_on_removal(tasks.clone(), move |_, value, cause| {
        let (cache, counter) = (weak.get().unwrap().upgrade().unwrap(), Arc::clone(&counter));
        async move {
            if (value, cause) == (77, RemovalCause::Explicit) {
                let rows = async |keys: Vec<u64>| Ok::<_, ()>(keys.into_iter().map(|key| (key, 0)));
                cache.get_or_insert_with_async(&0, async || 0).await;
                cache.get_or_load_many_async(&[0, 1], rows).await.unwrap();
                cache.shutdown_async().await;
                counter.fetch_add(1, SeqCst);
            }
        }
    });
    let cache = cache.build().unwrap();
    own.get_or_init(|| cache.downgrade());
    (0..2).for_each(|key| _ = cache.insert(key, 77));
    cache.invalidate_all();
    tasks.run();
    assert_eq!((loaded.load(SeqCst), tasks.len()), (2, 0));
}

#[test]
fn a_load_or_a_compute_stops_waiting_for_a_listener_that_comes_to_wait_for_it() {
    let (tasks, own) = (Tasks::default(), Arc::new(OnceLock::<WeakCache<u64, u64>>::new()));
    let weak = Arc::clone(&own);
    let add_one = async |old: Option<u64>| Change::Put(old.unwrap_or(0) + 1);
    let cache = Cache::builder().max_entries(9);
    let cache = cache.async_on_removal(tasks.clone(), move |key, value, _| {
        let cache = weak.get().unwrap().upgrade().unwrap();
        async move {
            if (key, value) == (1, 77) {
                let joined = cache.get_or_load_async(&2, async || Err(())).await;
                cache.insert(3, joined.unwrap_or_default());
            } else if value == 77 {
                cache.compute_once_async(&key, add_one).await;
            }
        }
    });
    let cache = cache.build().unwrap();
    own.get_or_init(|| cache.downgrade());
    let remove = |key| (cache.insert(key, 77), cache.invalidate(&key));

    remove(1);
    let inner = || cache.get_or_insert_with_async(&1, async || 22);
    let outer = start(cache.get_or_insert_with_async(&2, inner));
    tasks.run();
    assert_eq!(outer.finish(), 22);
    tasks.run();
    assert_eq!(cache.get(&3), Some(22));

    remove(4);
    let compute = start(cache.compute_once_async(&4, add_one));
    tasks.run();
    assert_eq!(compute.finish(), Some(1));
    tasks.run();
    assert_eq!(cache.get(&4), Some(2));
}

#[test]
fn notices_outlive_the_cache_but_an_executor_that_is_gone_strands_nobody() {
    let (tasks, db) = (Tasks::default(), Origin::new());
    let cache = saving(tasks.clone(), &db).listener_tasks(1).build().unwrap();
    (0..3).for_each(|key| _ = cache.insert(key, 77));
    cache.invalidate_all();
    let load = start(cache.get_or_insert_with_async(&2, async || 5));
    tasks.discard();
    assert_eq!(load.finish(), 5);
    cache.invalidate(&2);
    drop(cache);
    tasks.run();
    assert_eq!(db.rows(), [(2, 5)].into());
}

#[test]
fn a_destructor_that_panics_as_the_executor_goes_strands_nobody() {
    #[derive(Clone, Default)]
    struct Bomb(Arc<AtomicBool>);

    impl Drop for Bomb {
        fn drop(&mut self) {
            assert!(!self.0.swap(false, SeqCst), "it was armed");
        }
    }

    let ((spawn, spawned), bomb) = (std::sync::mpsc::channel(), Bomb::default());
    let cache = Cache::<u64, Bomb>::builder().max_entries(99).listener_tasks(1);
    let cache = cache.async_on_removal(move |task| _ = spawn.send(task), async |_, _, _| ());
    let cache = cache.build().unwrap();
    (0..9).for_each(|key| _ = cache.insert(key, bomb.clone()));
    cache.invalidate_all();
    bomb.0.store(true, SeqCst);
    assert!(catch_unwind(AssertUnwindSafe(|| drop(spawned.recv()))).is_err());
    for key in 0..9 {
        at_once(cache.get_or_insert_with_async(&key, async || Bomb::default()));
    }
}

#[test]
fn the_bound_needs_a_listener_and_room_for_one() {
    let fault = |cache: Builder<u64, u64>| cache.build().unwrap_err().setting();
    assert_eq!(fault(Cache::builder().max_entries(9).listener_tasks(1)), "listener_tasks");
    assert_eq!(fault(saving(Tasks::default(), &Origin::new()).listener_tasks(0)), "listener_tasks");
}

#[tokio::test]
async fn a_burst_on_a_runtime_of_one_thread_is_delivered_whole() {
    let db = Origin::new();
    let cache = saving(|task| _ = tokio::spawn(task), &db).build().unwrap();
    for round in 0..2 {
        (0..3000).for_each(|key| _ = cache.insert(key, round));
        cache.invalidate_all();
        tokio::task::yield_now().await;
    }
    cache.shutdown_async().await;
    assert!(db.rows().into_values().eq([1; 3000]));
}
