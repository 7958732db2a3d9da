//! Dropping a cache that has pending writes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cache_std::{Cache, LoadingCache, Store, WriteBehind, WriteError};
use futures_executor::block_on;
use test_support::origin::{Call, Down, Origin, Unbatched};
use test_support::{YEAR, eventually, watchdog};

fn cache(db: &Arc<Origin>, drop_timeout: Duration) -> LoadingCache<u64, u64, Down, WriteBehind> {
    let builder = Cache::builder().max_entries(10).load_with(db.clone());
    let builder = builder.write_behind(db.clone(), db.on_lost()).flush_size(2).flush_after(YEAR);
    builder.drop_timeout(drop_timeout).build().unwrap()
}

#[test]
fn the_last_handle_waits_for_the_flush() {
    let db = Origin::empty();
    let cache = cache(&db, YEAR);
    cache.write(1, 10).unwrap();
    drop(cache.clone());
    assert_eq!(cache.pending_writes(), 1);
    watchdog(move || drop(cache));
    assert_eq!(db.row(1), Some(10));
}

#[test]
fn a_store_that_hangs_does_not_hold_the_drop_and_each_write_is_handed_over_once() {
    let db = Origin::empty();
    let alive = Arc::new(());
    let (token, on_lost) = (Arc::clone(&alive), db.on_lost());
    let on_lost = move |key, value, error| _ = (&token, on_lost(key, value, error));
    let builder = Cache::builder().max_entries(10).load_with(db.clone());
    let builder = builder.write_behind(db.clone(), on_lost).flush_size(1).write_retries(0);
    let cache = builder.drop_timeout(Duration::from_millis(10)).build().unwrap();
    let gate = db.gate_write();
    (1..=3).for_each(|key| cache.write(key, 0).unwrap());
    let gate = gate.reached();

    watchdog(move || drop(cache));
    let all = [1, 2, 3].map(|key| (key, Some(0), WriteError::Abandoned));
    assert_eq!(db.losses(), all);
    gate.open(Err(Down));
    eventually(|| Arc::strong_count(&alive) == 1);
    assert_eq!((db.losses(), db.calls().len()), (all.to_vec(), 1));
}

#[test]
fn the_store_may_drop_the_last_handle() {
    let db = Origin::empty();
    let cache = cache(&db, YEAR);
    let last = Arc::new(Mutex::new(None));
    let (own, mut held) = (Arc::clone(&last), last.lock().unwrap());
    db.hook(move |_| {
        drop(own.lock().unwrap().take());
        Ok(())
    });
    (1..=5).for_each(|key| cache.write(key, 0).unwrap());
    *held = Some(cache);
    drop(held);
    eventually(|| db.rows().len() == 5);
    assert_eq!(db.losses(), []);
}

#[test]
fn a_hang_within_a_default_batch_loses_only_the_unconfirmed_rows_and_none_follows() {
    let (db, alive) = (Origin::empty(), Arc::new(()));
    let (token, on_lost) = (Arc::clone(&alive), db.on_lost());
    let on_lost = move |key, value, error| _ = (&token, on_lost(key, value, error));
    let store: Arc<dyn Store<u64, u64, Error = Down>> = Arc::new(Unbatched(db.clone()));
    let builder = Cache::builder().max_entries(10).load_with(db.clone());
    let builder = builder.write_behind(store, on_lost).flush_size(5).flush_after(YEAR);
    let cache = builder.drop_timeout(Duration::from_millis(10)).build().unwrap();
    let gate = db.gate(|call| *call == Call::Write((3, Some(0))));
    (1..=5).for_each(|key| cache.write(key, 0).unwrap());
    let gate = gate.reached();

    watchdog(move || drop(cache));
    assert_eq!(db.losses(), [3, 4, 5].map(|key| (key, Some(0), WriteError::Abandoned)));
    gate.open(Ok(()));
    eventually(|| Arc::strong_count(&alive) == 1);
    assert_eq!((db.losses().len(), db.calls().len()), (3, 3));
}

#[test]
fn a_store_that_wraps_a_default_batch_confirms_it_as_a_whole() {
    /// It rolls every batch back.
    struct Transaction(Unbatched);

    impl Store<u64, u64> for Transaction {
        type Error = Down;

        fn write(&self, _: &u64, _: &u64) -> Result<(), Down> {
            Err(Down)
        }

        fn delete(&self, _: &u64) -> Result<(), Down> {
            Err(Down)
        }

        fn write_many(&self, changes: &[(u64, Option<u64>)]) -> Result<(), Down> {
            self.0.write_many(changes).and(Err(Down))
        }
    }

    let db = Origin::empty();
    let builder = Cache::builder().max_entries(10).load_with(db.clone());
    let builder = builder.write_behind(Transaction(Unbatched(db.clone())), db.on_lost());
    let cache = builder.flush_after(YEAR).write_retries(0).build().unwrap();
    (1..=3).for_each(|key| cache.write(key, 0).unwrap());
    assert!(matches!(cache.close(), Err(WriteError::Lost { writes: 3, .. })));
    assert_eq!(db.calls().len(), 3);
}

#[test]
fn a_bad_row_costs_no_good_one() {
    let db = Origin::empty();
    db.refuse(|key| key == 0);
    let cache = cache(&db, YEAR);
    (0..100).for_each(|key| cache.write(key, 0).unwrap());
    watchdog(move || drop(cache));
    assert_eq!((db.rows().len(), db.losses().len()), (99, 1));
}

#[test]
fn an_async_drop_waits_for_a_flush_that_runs_on_other_threads() {
    let db = Origin::empty();
    let spawner = |task| _ = std::thread::spawn(|| block_on(task));
    let builder = Cache::builder().max_entries(10).async_load_with(spawner, db.clone());
    let builder = builder.write_behind(Unbatched(db.clone()), db.on_lost()).flush_after(YEAR);
    let cache = builder.drop_timeout(YEAR).build().unwrap();
    (0..1000).for_each(|key| block_on(cache.write(key, 0)).unwrap());
    drop(cache);
    assert_eq!((db.rows().len(), db.losses()), (1000, vec![]));
}

#[test]
fn an_async_drop_loses_nothing_to_a_store_that_needs_the_dropping_thread() {
    let db = Origin::empty();
    let spawner = |task| _ = std::thread::spawn(|| block_on(task));
    let builder = Cache::builder().max_entries(10).async_load_with(spawner, db.clone());
    let builder = builder.write_behind(db.clone(), db.on_lost()).flush_after(YEAR);
    let (cache, gate) = (builder.drop_timeout(YEAR).build().unwrap(), db.gate_write());
    block_on(cache.write(1, 10)).unwrap();
    watchdog(move || drop(cache));
    gate.reached().open(Ok(()));
    eventually(|| db.row(1) == Some(10));
    assert_eq!(db.losses(), []);
}

#[test]
fn an_async_drop_does_not_wait_for_an_on_lost_that_waits_for_it() {
    let (db, (sender, lost)) = (Origin::empty(), std::sync::mpsc::channel());
    db.fail_writes();
    let held = Arc::new(Mutex::new(()));
    let needed = Arc::clone(&held);
    let on_lost = move |key, _, _| {
        drop(needed.lock());
        sender.send(key).unwrap();
    };
    let spawner = |task| _ = std::thread::spawn(|| block_on(task));
    let builder = Cache::builder().max_entries(10).async_load_with(spawner, db.clone());
    let builder = builder.write_behind(db, on_lost).flush_after(YEAR);
    let cache = builder.drop_timeout(Duration::from_millis(400)).build().unwrap();
    block_on(cache.write(1, 10)).unwrap();
    watchdog(move || {
        let _held = held.lock();
        drop(cache);
    });
    assert_eq!(test_support::receive(&lost), 1);
}

#[test]
fn a_drop_in_a_tokio_task_waits_for_the_other_workers() {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build();
    let (runtime, db) = (runtime.unwrap(), Origin::empty());
    let spawner = {
        let handle = runtime.handle().clone();
        move |task| drop(handle.spawn(task))
    };
    let builder = Cache::builder().max_entries(10).async_load_with(spawner, db.clone());
    let builder = builder.write_behind(db.clone(), db.on_lost()).flush_after(YEAR);
    let cache = builder.drop_timeout(YEAR).build().unwrap();
    let task = runtime.spawn(async move {
        cache.write(1, 10).await.unwrap();
        // The flusher begins, and goes to sleep.
        tokio::time::sleep(Duration::from_millis(10)).await;
        drop(cache);
        db.row(1)
    });
    assert_eq!(runtime.block_on(task).unwrap(), Some(10));
}
