//! An async listener that does not run, or cannot be spawned, loses no notice and holds only so many.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use cache_std::{
    Builder, BytesCache, Cache, Change, Inserted, LoadError, ManualClock, Refusal, Spawner, Task,
};
use test_support::origin::Down;
use test_support::tasks::{Tasks, at_once, block_on, start};
use test_support::{SECOND, explode, spawn};

/// The default tasks, their queue, and the overdraft.
const MOST_WAITING: u64 = 64 + 1024 + 1 + 65_536;

/// A listener that adds up its values.
fn summing(spawner: impl Spawner) -> (Builder<u64, u64>, Arc<AtomicU64>) {
    let sum = Arc::new(AtomicU64::new(0));
    let shared = Arc::clone(&sum);
    let builder = Cache::builder().max_entries(9).async_on_removal(spawner, move |_, value, _| {
        shared.fetch_add(value, SeqCst);
        async {}
    });
    (builder, sum)
}

#[test]
fn writes_are_refused_and_loads_wait_until_it_catches_up() {
    let (tasks, clock) = (Tasks::default(), ManualClock::new());
    let (builder, sum) = summing(tasks.clone());
    let cache = builder.clock(clock.clone()).wait_timeout(SECOND).build().unwrap();
    let refused = Inserted::Refused(Refusal::Backlogged);
    let stored = (0..2 * MOST_WAITING).take_while(|_| cache.insert(1, 1) != refused).count() as u64;
    assert_eq!((stored, cache.len()), (MOST_WAITING + 1, 0));
    assert_eq!((cache.insert(2, 1), cache.compute(&3, |_| Change::Put(1))), (refused, None));

    #[cfg(feature = "snapshot")]
    {
        let (old, options, mut bytes) =
            (Cache::new(9), cache_std::SnapshotOptions::new(), Vec::new());
        old.insert_for(7u64, 1u64, test_support::YEAR);
        old.save_to(&mut bytes, &options).unwrap();
        assert_eq!(cache.restore_from(&bytes[..], &options).unwrap().no_room, 1);
    }

    let shared = cache.clone();
    let fallible = spawn(move || shared.get_or_load(&4, || Ok::<_, Down>(1)));
    let infallible = start(cache.get_or_insert_with_async(&5, async || 1));
    let compute = start(cache.compute_once_async(&6, async |_| Change::Put(1)));
    let (stop, ticking) = std::sync::mpsc::channel::<()>();
    let ticker = spawn(move || {
        while ticking.recv_timeout(SECOND / 1000).is_err() {
            clock.advance(SECOND);
        }
    });
    assert_eq!(fallible.join(), Err(LoadError::TimedOut));
    stop.send(()).unwrap();
    ticker.join();
    let infallible = infallible.waits();

    tasks.run();
    assert_eq!((infallible.finish(), compute.finish()), (1, Some(1)));
    assert_eq!((sum.load(SeqCst), cache.insert(1, 1), cache.len()), (stored, Inserted::Added, 3));
    cache.__validate();
}

#[test]
fn a_cache_of_bytes_refuses_too() {
    let tasks = Tasks::default();
    let cache = BytesCache::builder().max_bytes(1 << 20);
    let cache = cache.async_on_removal(tasks.clone(), async |_, _, _| ()).build().unwrap();
    let refusal = (0..2 * MOST_WAITING).find_map(|_| cache.insert(b"key", b"").err());
    assert_eq!(refusal, Some(Refusal::Backlogged));
    tasks.discard();
    assert!(cache.insert(b"key", b"").is_ok());
    cache.__validate();
}

/// A spawner that, like `tokio::spawn` on a plain thread, drops its task and panics until it is mended.
fn broken(tasks: &Tasks) -> (impl Spawner, Arc<AtomicBool>) {
    let (tasks, is_mended) = (tasks.clone(), Arc::new(AtomicBool::new(false)));
    let flag = Arc::clone(&is_mended);
    let spawner = move |task: Task| {
        if !flag.load(SeqCst) {
            drop(task);
            explode();
        }
        tasks.spawn(task);
    };
    (spawner, is_mended)
}

#[test]
fn after_a_panic_of_the_spawner_the_next_removal_or_load_of_the_key_spawns() {
    let tasks = Tasks::default();
    let (spawner, is_mended) = broken(&tasks);
    let (builder, sum) = summing(spawner);
    let cache = builder.build().unwrap();
    let remove = |key, value| {
        cache.insert(key, value);
        cache.invalidate(&key);
    };
    remove(1, 70);
    assert_eq!(at_once(cache.compute_once_async(&1, async |_| Change::Keep)), None, "stranded");
    is_mended.store(true, SeqCst);
    let load = start(cache.get_or_insert_with_async(&1, async || sum.load(SeqCst)));
    tasks.run();
    assert_eq!(load.finish(), 70);

    is_mended.store(false, SeqCst);
    remove(2, 5);
    is_mended.store(true, SeqCst);
    remove(3, 2);
    tasks.run();
    assert_eq!(sum.load(SeqCst), 77);
}

#[test]
fn a_shutdown_that_can_spawn_nothing_delivers_the_notices_itself() {
    let (builder, sum) = summing(broken(&Tasks::default()).0);
    let cache = builder.build().unwrap();
    (1..=100).for_each(|value| _ = cache.insert(value % 5, value));
    block_on(cache.shutdown_async());
    assert_eq!(sum.load(SeqCst), 5050);
}

#[tokio::test]
async fn tokio_spawn_loses_no_notice_of_a_plain_thread() {
    let (builder, sum) = summing(|task| _ = tokio::spawn(task));
    let cache = builder.build().unwrap();
    cache.insert(1, 77);
    let shared = cache.clone();
    assert!(spawn(move || shared.invalidate(&1)).join());
    assert_eq!(cache.get_or_insert_with_async(&1, async || sum.load(SeqCst)).await, 77);
}

#[test]
fn a_blocking_call_in_a_task_lets_another_thread_run_the_listener_that_it_waits_for() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let handle = runtime.handle().clone();
    let (builder, sum) = summing(move |task: Task| _ = handle.spawn(task));
    let cache = builder.build().unwrap();
    let task = runtime.spawn(async move {
        cache.insert(1, 5);
        cache.invalidate(&1);
        cache.compute_once(&1, |_| Change::Put(sum.load(SeqCst)))
    });
    // A runtime whose thread hangs could not be dropped.
    let runtime = std::mem::ManuallyDrop::new(runtime);
    assert_eq!(test_support::watchdog(move || block_on(task).unwrap()), Some(5));
    drop(std::mem::ManuallyDrop::into_inner(runtime));
}
