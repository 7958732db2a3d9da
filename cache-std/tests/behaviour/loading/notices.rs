//! A load waits until the listener is done with its key, unless that would be waiting for itself.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Barrier, Mutex, OnceLock};

use cache_std::{
    Builder, BytesCache, Cache, Change, Inserted, LoadError, ManualClock, Refusal, RemovalCause,
    WeakCache,
};
use test_support::origin::{Down, Origin};
use test_support::tasks::{Tasks, at_once, block_on, start};
use test_support::{Notices, SECOND, in_parallel, receive, spawn, watchdog};

/// A listener that saves each value to the origin, once it is let go.
struct Saver {
    db: Arc<Origin>,
    entered: Receiver<()>,
    go: Sender<()>,
}

fn saving(builder: Builder<u64, u64>) -> (Builder<u64, u64>, Saver) {
    let ((enter, entered), (go, gone), db) = (channel(), channel(), Origin::new());
    let (gone, rows) = (Mutex::new(gone), Arc::clone(&db));
    let builder = builder.on_removal(move |&key, &value, cause| {
        if cause == RemovalCause::NotStored {
            return;
        }
        _ = enter.send(());
        _ = gone.lock().unwrap().recv();
        rows.set(&[(key, Some(value))]);
    });
    (builder, Saver { db, entered, go })
}

#[test]
fn a_shutdown_waits_for_another_threads_notice() {
    let (builder, Saver { db, entered, go }) = saving(Cache::builder().max_entries(9));
    let cache = builder.build().unwrap();
    cache.insert(1, 77);
    let shared = cache.clone();
    let remover = spawn(move || shared.invalidate(&1));
    receive(&entered);
    let shutdown = start(cache.shutdown_async());
    drop(go);
    block_on(shutdown.into_inner());
    assert_eq!(db.row(1), Some(77));
    remover.join();
}

#[test]
fn listeners_on_two_threads_both_shut_their_cache_down() {
    let meeting = Barrier::new(2);
    let cache = reentrant(move |cache, _| {
        meeting.wait();
        cache.shutdown();
    });
    assert_eq!(in_parallel(2, move |key| cache.invalidate(&key)), [true; 2]);
}

#[test]
fn a_load_stops_waiting_for_a_listener_that_joins_it() {
    let ((enter, entered), (go, gone), heard) = (channel(), channel::<()>(), Notices::new());
    let (gone, log) = (Mutex::new(gone), heard.clone());
    let cache = reentrant(move |cache, _| {
        enter.send(()).unwrap();
        _ = gone.lock().unwrap().recv();
        log.push(((), load(cache, 2), RemovalCause::Explicit));
    });
    let shared = cache.clone();
    let remover = spawn(move || shared.invalidate(&1));
    receive(&entered);
    let inner = || cache.get_or_insert_with_async(&1, async || 22);
    let outer = start(cache.get_or_insert_with_async(&2, inner));
    drop(go);
    assert_eq!(block_on(outer.into_inner()), 22);
    remover.join();
    assert_eq!(heard.take(), [((), Ok(22), RemovalCause::Explicit)]);
}

#[test]
fn a_compute_of_an_expired_key_reads_what_the_listener_saved() {
    let clock = ManualClock::new();
    let builder = Cache::builder().max_entries(9).expire_after_write(SECOND);
    let (builder, Saver { db, go, .. }) = saving(builder.clock(clock.clone()));
    let cache = builder.build().unwrap();
    drop(go);
    cache.insert(1, 77);
    clock.advance(SECOND);
    let add_one = |old: Option<&u64>| Change::Put(old.copied().or(db.row(1)).unwrap() + 1);
    assert_eq!((cache.compute_once(&1, add_one), cache.get(&1)), (Some(78), Some(78)));
}

#[test]
fn every_kind_of_load_reads_what_the_listener_saved() {
    type Removal = fn(&Cache<u64, u64>, &ManualClock);
    let removals: [Removal; 4] = [
        |cache, _| cache.set_capacity(0).unwrap(),
        |cache, _| _ = cache.invalidate(&1),
        |cache, _| cache.invalidate_all(),
        |cache, clock| (clock.advance(SECOND), cache.run_maintenance()).1,
    ];
    for remove in removals {
        let (clock, tasks) = (ManualClock::new(), Tasks::default());
        let builder = Cache::builder().max_entries(9).expire_after_write(SECOND);
        let (builder, Saver { db, entered, go }) = saving(builder.clock(clock.clone()));
        let cache = builder.async_load_with(tasks.clone(), Arc::clone(&db)).build().unwrap();
        cache.insert(1, 77);
        let shared = cache.clone();
        let remover = spawn(move || remove(&shared, &clock));
        receive(&entered);

        assert!(cache.refresh(&1));
        let closure = start(cache.get_or_load_async(&1, || db.fetch(1)));
        let many = start(cache.get_or_load_many_async(&[1], |keys| db.fetch_many(keys)));
        let own = start(cache.load(&1));
        let keep = async |_| (assert_eq!(db.row(1), Some(77)), Change::Keep).1;
        let compute = start(cache.compute_once_async(&1, keep));
        tasks.run();
        assert_eq!(db.queries(), 0);
        drop(go);
        remover.join();
        compute.finish();
        cache.set_capacity(9).unwrap();
        assert_eq!((closure.finish(), many.finish()), (Ok(77), Ok(vec![Some(77)])));
        assert_eq!(own.finish(), Ok(Some(77)));
    }
}

#[test]
fn each_of_many_notices_holds_up_its_own_key_alone_and_for_at_most_the_time_out() {
    let clock = ManualClock::new();
    let builder = Cache::builder().max_entries(100).wait_timeout(SECOND).clock(clock.clone());
    let (builder, Saver { db, entered, go }) = saving(builder);
    let cache = builder.build().unwrap();
    (0..50).for_each(|key| _ = cache.insert(key, 77));
    let shared = cache.clone();
    let remover = spawn(move || shared.invalidate_all());
    receive(&entered);
    let (gone, db) = (Vec::from_iter((0..50).filter(|key| !cache.contains_key(key))), &db);
    assert!(gone.len() > 20, "one hold removes many");
    let load = |key| start(cache.get_or_load_async(key, move || db.fetch(*key)));
    let late = load(&gone[0]);
    assert_eq!(at_once(cache.get_or_load_async(&99, || db.fetch(99))), Ok(99));
    clock.advance(SECOND);
    assert_eq!(block_on(late.into_inner()), Err(LoadError::TimedOut));
    let loads = Vec::from_iter(gone.iter().map(load));
    drop(go);
    remover.join();
    assert!(loads.into_iter().all(|load| load.finish() == Ok(77)));
}

/// A cache of keys 0 and 1, whose listener is given it for their first values.
fn reentrant(listener: impl Fn(&Cache<u64, u64>, u64) + Send + Sync + 'static) -> Cache<u64, u64> {
    let own = Arc::new(OnceLock::<WeakCache<u64, u64>>::new());
    let weak = Arc::clone(&own);
    let cache = Cache::builder().max_entries(9).on_removal(move |&key, &value, _| {
        if value == 77 {
            listener(&weak.get().unwrap().upgrade().unwrap(), key);
        }
    });
    let cache = cache.build().unwrap();
    own.get_or_init(|| cache.downgrade());
    (0..2).for_each(|key| _ = cache.insert(key, 77));
    cache
}

fn load(cache: &Cache<u64, u64>, key: u64) -> Result<u64, LoadError<Down>> {
    cache.get_or_load(&key, || Ok(key))
}

#[test]
fn a_listener_loads_the_keys_whose_notices_its_thread_owes() {
    let heard = Notices::new();
    let log = heard.clone();
    let cache = reentrant(move |cache, key| {
        let sum = load(cache, 0).unwrap() + load(cache, 1).unwrap();
        log.push((key, sum, RemovalCause::Explicit));
    });
    watchdog(move || cache.invalidate_all());
    assert_eq!(heard.take().len(), 2);
}

#[test]
fn listeners_on_two_threads_load_each_others_keys() {
    let meeting = Barrier::new(2);
    let cache = reentrant(move |cache, key| {
        meeting.wait();
        _ = load(cache, 1 - key);
    });
    let shared = cache.clone();
    in_parallel(2, move |key| shared.invalidate(&key));
    assert_eq!((cache.get(&0), cache.get(&1)), (Some(0), Some(1)));
}

#[test]
fn a_listener_waits_for_its_own_loader_on_another_thread_which_loads_the_key() {
    let own = Arc::new(OnceLock::<cache_std::WeakLoadingCache<u64, u64, Down>>::new());
    let [listening, loading] = [(); 2].map(|()| Arc::clone(&own));
    let cache = Cache::<u64, u64>::builder().max_entries(9).wait_timeout(SECOND * 999);
    let cache =
        cache.on_removal(move |_, _, _| _ = listening.get().unwrap().upgrade().unwrap().load(&2));
    let cache = cache.loader(move |&key| match key {
        2 => Ok(loading.get().unwrap().upgrade().unwrap().load(&1).unwrap()),
        _ => Ok(Some(key)),
    });
    let cache = cache.build().unwrap();
    own.get_or_init(|| cache.downgrade());
    cache.insert(1, 77);
    assert_eq!(watchdog(move || (cache.invalidate(&1), cache.get(&2))), (true, Some(1)));
}

/// Makes `remove` take the value of key 1 away. When the listener first hears of it for `cause`, it
/// waits for a loader on another thread, which loads key 1.
fn listener_needs_the_key<V: Clone + Default + Send + Sync + 'static>(
    builder: Builder<u64, V>,
    (value, cause): (V, RemovalCause),
    remove: fn(&Cache<u64, V>),
) {
    let own = Arc::new(OnceLock::<cache_std::WeakLoadingCache<u64, V, Down>>::new());
    let [listening, loading] = [(); 2].map(|()| Arc::clone(&own));
    let cache = builder.wait_timeout(SECOND * 999).on_removal(move |&key, _, heard| {
        if (key, heard) == (1, cause) {
            _ = listening.get().unwrap().upgrade().unwrap().load(&2);
        }
    });
    let cache = cache.loader(move |&key| match key {
        2 => Ok(loading.get().unwrap().upgrade().unwrap().load(&1).unwrap()),
        _ => Ok(Some(V::default())),
    });
    let cache = cache.build().unwrap();
    own.get_or_init(|| cache.downgrade());
    cache.insert(1, value);
    assert!(watchdog(move || (remove(&cache), cache.contains_key(&2)).1));
}

#[test]
fn a_listener_that_hears_of_an_unstored_value_may_need_the_key_that_it_displaced() {
    let builder = Cache::builder().max_weight(9, |_, &weight: &u64| weight);
    listener_needs_the_key(builder, (1, RemovalCause::NotStored), |cache| {
        cache.compute(&1, |_| Change::Put(10));
    });
}

#[test]
fn a_listener_that_runs_during_a_panic_may_need_its_key() {
    #[derive(Default)]
    struct Uncopyable(bool);

    impl Clone for Uncopyable {
        fn clone(&self) -> Self {
            assert!(!self.0, "it cannot be copied");
            Self(false)
        }
    }

    let removed = (Uncopyable(true), RemovalCause::Explicit);
    listener_needs_the_key(Cache::builder().max_entries(9), removed, |cache| {
        assert!(catch_unwind(AssertUnwindSafe(|| cache.remove(&1))).is_err());
    });
}

#[test]
fn a_thread_delivers_its_own_notices_however_deep_another_is_in_the_listener() {
    let is_loaded = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&is_loaded);
    let own = Arc::new(OnceLock::<WeakCache<u64, u64>>::new());
    let weak = Arc::clone(&own);
    let cache = Cache::builder().max_entries(999).on_removal(move |&key, _, _| {
        let cache = weak.get().unwrap().upgrade().unwrap();
        if key != 40 {
            cache.invalidate(&(key + 1));
            return;
        }
        let other = cache.clone();
        spawn(move || other.invalidate(&100)).join();
        // A load that waited for a notice left to this thread would never end.
        let loads = move || (100..=140).all(|key| load(&cache, key) == Ok(key));
        flag.store(spawn(loads).join(), SeqCst);
    });
    let cache = cache.build().unwrap();
    own.get_or_init(|| cache.downgrade());
    (0..=40).chain(100..=140).for_each(|key| _ = cache.insert(key, 77));
    watchdog(move || cache.invalidate(&0));
    assert!(is_loaded.load(SeqCst));
}

#[test]
fn what_expires_as_a_load_fails_is_reported_and_can_be_loaded_again() {
    let (clock, notices) = (ManualClock::new(), Notices::new());
    let builder = Cache::builder().max_entries(9).expire_after_write(SECOND).clock(clock.clone());
    let cache = builder.on_removal(notices.listener()).build().unwrap();
    cache.insert(1, 77);
    // One of these shares the entry's shard. Each is claimed before the entry expires.
    fn fail(cache: &Cache<u64, u64>, clock: &ManualClock, key: u64) -> Result<u64, Down> {
        match key {
            40 => clock.advance(SECOND * 9),
            _ => assert!(cache.get_or_load(&key, || fail(cache, clock, key + 1)).is_err()),
        }
        Err(Down)
    }
    assert!(fail(&cache, &clock, 2).is_err());
    assert_eq!(notices.take(), [(1, 77, RemovalCause::Expired)]);
    assert_eq!(watchdog(move || (load(&cache, 1), cache.__validate())), (Ok(1), 0));
}

#[test]
fn a_shutdown_reports_every_entry_once_and_refuses_the_rest() {
    let notices = Notices::new();
    let cache = Cache::<u64, u64>::builder().max_entries(100_000).on_removal(notices.listener());
    let cache = cache.build().unwrap();
    cache.insert(u64::MAX, 0);
    cache.pin(&u64::MAX);
    let shared = cache.clone();
    let stored = in_parallel(3, move |thread| {
        let insert = |&n: &u64| {
            if (thread, n) == (0, 1000) {
                shared.shutdown();
            }
            shared.insert(n * 3 + thread, 0) == Inserted::Added
        };
        (0..5000).filter(insert).count()
    });
    assert_eq!(notices.take().len(), stored.iter().sum::<usize>() + 1);
    assert_eq!(cache.insert(1, 1), Inserted::Refused(Refusal::Closed));
    assert_eq!((load(&cache, 1), cache.len(), cache.__validate()), (Ok(1), 0, 0));
    assert_eq!(notices.take(), [(1, 1, RemovalCause::NotStored)]);

    let bytes = BytesCache::new(1 << 20).unwrap();
    bytes.insert(b"key", b"").unwrap();
    bytes.shutdown();
    assert_eq!((bytes.insert(b"key", b""), bytes.__validate()), (Err(Refusal::Closed), 0));
    assert!(bytes.is_empty());
}
