//! Async writes whose caller or task goes away, on an executor that the test turns by hand.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_std::{
    AsyncLoadingCache, AsyncStore, Cache, Store, WriteBehind, WriteError, WriteThrough,
};
use test_support::eventually;
use test_support::origin::{Down, Origin, Unbatched};
use test_support::tasks::{Tasks, at_once, start};
use tokio::sync::Semaphore;

/// Makes a change at once, and confirms it when it is given a permit.
struct Slow(Arc<Origin>, Arc<Semaphore>);

impl AsyncStore<u64, u64> for Slow {
    type Error = Down;

    async fn write(&self, key: &u64, value: &u64) -> Result<(), Down> {
        Store::write(&self.0, key, value)?;
        self.1.acquire().await.unwrap().forget();
        Ok(())
    }

    async fn delete(&self, key: &u64) -> Result<(), Down> {
        Store::delete(&self.0, key)
    }
}

struct Rig {
    db: Arc<Origin>,
    tasks: Tasks,
    confirmations: Arc<Semaphore>,
}

impl Rig {
    fn new() -> Self {
        Self {
            db: Origin::empty(),
            tasks: Tasks::default(),
            confirmations: Semaphore::new(0).into(),
        }
    }

    fn store(&self) -> Slow {
        Slow(self.db.clone(), Arc::clone(&self.confirmations))
    }

    fn through(&self) -> AsyncLoadingCache<u64, u64, Down, WriteThrough> {
        let builder =
            Cache::builder().max_entries(10).async_load_with(self.tasks.clone(), self.db.clone());
        builder.write_through(self.store()).build().unwrap()
    }

    fn behind(&self) -> AsyncLoadingCache<u64, u64, Down, WriteBehind> {
        let builder =
            Cache::builder().max_entries(10).async_load_with(self.tasks.clone(), self.db.clone());
        builder.write_behind(self.store(), self.db.on_lost()).write_queue(1).build().unwrap()
    }

    fn confirm(&self) {
        self.confirmations.add_permits(1);
        self.tasks.run();
    }
}

#[test]
fn a_cancelled_write_goes_on_and_keeps_its_turn() {
    let rig = Rig::new();
    let cache = rig.through();
    drop(start(cache.write(1, 10)));
    let (never, last) = (start(cache.write(1, 11)), start(cache.write(1, 12)));
    rig.tasks.run();
    drop(never);
    let last = last.waits();
    assert_eq!((rig.tasks.len(), rig.db.row(1), cache.get(&1)), (1, Some(10), None));

    rig.confirm();
    assert_eq!(cache.get(&1), Some(10));
    let last = last.waits();
    rig.confirm();
    assert_eq!((last.finish(), cache.get(&1), rig.db.calls().len()), (Ok(()), Some(12), 2));
}

#[test]
fn a_write_whose_task_is_dropped_leaves_no_old_value() {
    let rig = Rig::new();
    let cache = rig.through();
    cache.insert(1, 10);
    let write = start(cache.write(1, 11));
    rig.tasks.run();
    rig.tasks.discard();
    assert_eq!((write.finish(), cache.get(&1)), (Err(WriteError::Abandoned), None));

    let delete = start(cache.delete(&1));
    rig.tasks.run();
    assert_eq!(delete.finish(), Ok(()));
}

#[test]
fn a_write_that_is_cancelled_while_it_waits_for_room_changes_nothing() {
    let rig = Rig::new();
    let cache = rig.behind();
    at_once(cache.write(1, 10)).unwrap();
    drop(start(cache.write(2, 20)));
    let (held, close) = (start(cache.write(3, 30)), start(cache.close()));
    assert_eq!(held.finish(), Err(WriteError::Closed));
    rig.confirm();
    assert_eq!((close.finish(), rig.db.rows(), cache.len()), (Ok(()), [(1, 10)].into(), 1));
    assert_eq!(rig.tasks.len(), 0, "an idle queue has no task");
}

#[test]
fn an_executor_that_drops_the_flusher_loses_nothing_in_silence() {
    for polled in [false, true] {
        let rig = Rig::new();
        let cache = rig.behind();
        at_once(cache.write(1, 10)).unwrap();
        let flush = start(cache.flush());
        if polled {
            rig.tasks.run();
        }
        rig.tasks.discard();
        assert!(matches!(flush.finish(), Err(WriteError::Lost { writes: 1, .. })));
        assert_eq!(rig.db.losses(), [(1, Some(10), WriteError::Abandoned)]);
        assert_eq!((cache.get(&1), at_once(cache.write(1, 11))), (None, Err(WriteError::Closed)));
    }
}

#[test]
fn a_drop_leaves_the_last_flush_to_the_task() {
    let rig = Rig::new();
    at_once(rig.behind().write(1, 10)).unwrap();
    assert_eq!(rig.db.row(1), None);
    rig.confirm();
    assert_eq!((rig.db.row(1), rig.tasks.len(), rig.db.losses()), (Some(10), 0, vec![]));
}

#[test]
fn the_last_flush_outlasts_its_timeout_while_the_store_makes_progress() {
    let (rig, limit) = (Rig::new(), Duration::from_millis(2));
    let builder =
        Cache::builder().max_entries(10).async_load_with(rig.tasks.clone(), rig.db.clone());
    let builder = builder.write_behind(Unbatched(rig.db.clone()), rig.db.on_lost());
    let cache = builder.drop_timeout(limit).build().unwrap();
    rig.db.hook(move |_| {
        let start = Instant::now();
        eventually(|| start.elapsed() > limit);
        Ok(())
    });
    (0..5).for_each(|key| at_once(cache.write(key, 0)).unwrap());
    drop(cache);
    rig.tasks.run();
    assert_eq!((rig.db.rows().len(), rig.tasks.len(), rig.db.losses()), (5, 0, vec![]));
}

#[test]
fn a_last_flush_that_hangs_is_cancelled_and_loses_only_the_unconfirmed_rows() {
    let rig = Rig::new();
    let builder =
        Cache::builder().max_entries(10).async_load_with(rig.tasks.clone(), rig.db.clone());
    let builder = builder.write_behind(rig.store(), rig.db.on_lost());
    let cache = builder.drop_timeout(Duration::from_millis(2)).build().unwrap();
    (1..=3).for_each(|key| at_once(cache.write(key, 0)).unwrap());
    drop(cache);
    rig.confirm();
    eventually(|| {
        rig.tasks.run();
        rig.tasks.is_empty()
    });
    assert_eq!(rig.db.losses(), [2, 3].map(|key| (key, Some(0), WriteError::Abandoned)));
    assert_eq!(rig.db.calls().len(), 2);
}

#[test]
fn the_futures_are_send() {
    let rig = Rig::new();
    let (through, behind) = (rig.through(), rig.behind());
    let all = async {
        _ = (through.write(1, 1).await, through.delete(&1).await, behind.write(1, 1).await);
        _ = (behind.delete(&1).await, behind.flush().await, behind.close().await);
    };
    drop(Box::new(all) as Box<dyn Future<Output = ()> + Send>);
}
