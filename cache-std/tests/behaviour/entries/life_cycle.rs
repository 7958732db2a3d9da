//! Caches that come and go, on threads that come and go.

use std::cell::RefCell;
use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier};
use std::thread;

use cache_std::Cache;
use test_support::{Census, Counted, Key, Site, YEAR, hooked, receive, spawn, watchdog};

#[test]
fn a_loaded_key_and_value_are_dropped_with_the_cache() {
    let (key, value) = (Arc::new(1), Arc::new(2));
    let cache = Cache::<Arc<u8>, Arc<u8>>::new(10);
    cache.get_or_insert_with(&key, || Arc::clone(&value));
    drop(cache);
    assert_eq!((Arc::strong_count(&key), Arc::strong_count(&value)), (1, 1));
}

#[test]
fn the_last_handle_drops_resident_and_removed_values_without_notices() {
    let (census, (notify, notices)) = (Census::default(), channel());
    let builder = Cache::builder().max_entries(5_000);
    let cache = builder.on_removal(move |_, _, _| notify.send(()).unwrap()).build().unwrap();
    (0..6_000).for_each(|key| _ = cache.insert(key, census.value(key)));
    assert_eq!(notices.try_iter().count(), 1_000);

    let (last, weak) = (cache.clone(), cache.downgrade());
    drop(cache);
    assert_eq!(weak.upgrade().map(|cache| cache.len()), Some(5_000));
    watchdog(move || drop(last));
    assert_eq!((census.live(), notices.try_iter().count()), (0, 0));
    assert!(weak.upgrade().is_none());
}

#[test]
fn a_weak_handle_keeps_no_callback_alive() {
    let census = Census::default();
    let [weigher, listener, loader] = [1, 2, 3].map(|id| census.value(id));
    let cache = Cache::<u64, u64>::builder()
        .max_weight(10, move |_, _| weigher.clone().id)
        .on_removal(move |_, _, _| drop(listener.clone()))
        .loader(move |_| Ok::<_, ()>(Some(loader.clone().id)))
        .build()
        .unwrap();
    let weak = cache.downgrade();
    assert_eq!(weak.upgrade().unwrap().load(&1), Ok(Some(3)));
    drop(cache);
    assert_eq!(census.live(), 0);
    assert!(weak.upgrade().is_none());
}

#[test]
fn a_cache_may_hold_caches() {
    let census = Census::default();
    let outer = Cache::<u64, Cache<u64, Counted>>::new(4);
    for key in 0..200 {
        outer.get_or_insert_with(&key, || Cache::new(4)).insert(key, census.value(key));
        assert_eq!(outer.read(&key, |inner| inner.read(&key, |value| value.id)), Some(Some(key)));
    }
    outer.run_maintenance();
    assert_eq!(census.live(), 4);
}

#[test]
fn a_reader_is_protected_in_a_cache_that_follows_one_it_used_before() {
    let (send_cache, caches) = channel::<Cache<u64, Counted>>();
    let (send_done, done) = channel();
    let meeting = Arc::new(Barrier::new(2));
    let reader_meeting = Arc::clone(&meeting);
    let reader = spawn(move || {
        for cache in caches {
            cache.read(&0, |_| [(); 2].map(|()| reader_meeting.wait()));
            drop(cache);
            send_done.send(()).unwrap();
        }
    });
    watchdog(move || {
        for _ in 0..10 {
            let (cache, census) = (Cache::new(10), Census::default());
            cache.insert(0, census.value(0));
            send_cache.send(cache.clone()).unwrap();
            meeting.wait();
            cache.invalidate(&0);
            cache.run_maintenance();
            assert_eq!(census.live(), 1, "the value was dropped under its reader");
            meeting.wait();
            receive(&done);
        }
    });
    reader.join();
}

#[test]
fn a_hit_does_not_wait_for_a_writer_that_holds_the_lock() {
    let cache = Cache::<Key, u64>::builder().max_entries(10).expire_after_access(YEAR);
    let cache = cache.loader(|_| Err(())).build().unwrap();
    cache.insert(Key(1), 1);
    let reader = cache.clone();
    let (send_seen, seen) = channel();
    // A writer compares keys under the lock.
    let hook = move |site| {
        if site == Site::Eq {
            let cache = reader.clone();
            let hits = move || {
                [cache.get(&Key(1)), cache.get_or_load(&Key(1), || Err(())).ok()]
                    .into_iter()
                    .chain(cache.load(&Key(1)))
                    .collect::<Vec<_>>()
            };
            send_seen.send(watchdog(hits)).unwrap();
        }
    };
    hooked(hook, || cache.insert(Key(1), 2));
    assert_eq!(receive(&seen), [Some(1); 3]);
}

struct AtExit(Option<Box<dyn FnOnce()>>);

impl Drop for AtExit {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

thread_local! {
    static EARLY: RefCell<Option<AtExit>> = const { RefCell::new(None) };
    static LATE: RefCell<Option<AtExit>> = const { RefCell::new(None) };
}

/// Runs `work` in two destructors of one thread. Whichever way those are ordered, one runs before
/// the cache's own thread-locals are destroyed, and one after.
fn at_thread_exit<T: Send + 'static>(work: impl Fn() -> T + Clone + Send + 'static) -> [T; 2] {
    let (sender, results) = channel();
    thread::spawn(move || {
        let at_exit = || {
            let (sender, work) = (sender.clone(), work.clone());
            Some(AtExit(Some(Box::new(move || sender.send(work()).unwrap()))))
        };
        EARLY.set(at_exit());
        Cache::<u64, u64>::new(1).get_or_insert_with(&1, || 1);
        LATE.set(at_exit());
    });
    [(); 2].map(|()| receive(&results))
}

#[test]
fn a_cache_works_in_thread_local_destructors() {
    let (cache, census) = (Cache::<u64, Counted>::new(10), Census::default());
    let results = at_thread_exit(move || {
        (0..300).for_each(|key| _ = cache.insert(key, census.value(key)));
        let nested = cache.read(&299, |outer| {
            cache.invalidate_all();
            cache.get_or_insert_with(&7, || census.value(7)).id + outer.id
        });
        cache.run_maintenance();
        (nested, census.live(), cache.__validate())
    });
    assert_eq!(results, [(Some(306), 1, 0); 2]);
}

#[test]
fn a_cache_can_be_built_and_dropped_in_thread_local_destructors() {
    let results = at_thread_exit(|| {
        let (cache, census) = (Cache::<u64, Counted>::new(10), Census::default());
        let id = cache.get_or_insert_with(&1, || census.value(5)).id;
        drop(cache);
        (id, census.live())
    });
    assert_eq!(results, [(5, 0); 2]);
}

#[test]
fn a_cycle_of_loads_is_found_in_thread_local_destructors() {
    let results = at_thread_exit(|| {
        let cache = Cache::<u64, u64>::new(10);
        cache.get_or_load(&1, || cache.get_or_load(&1, || Ok::<_, ()>(1))).is_err()
    });
    assert_eq!(results, [true; 2]);
}
