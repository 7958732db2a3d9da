//! A cache that is only read lets go of what has expired or was removed.

use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};

use cache_std::{Cache, ManualClock, RemovalCause};
use test_support::{Census, Counted, SECOND, Site, hooked, receive, spawn, watchdog};

const ABSENT: u64 = u64::MAX;

fn expiring(len: u64) -> (Cache<u64, Counted>, Census, Arc<Mutex<Vec<RemovalCause>>>) {
    let (clock, census, causes) =
        (ManualClock::new(), Census::default(), Arc::<Mutex<Vec<_>>>::default());
    let heard = Arc::clone(&causes);
    let builder =
        Cache::builder().max_entries(10_000).expire_after_write(SECOND).clock(clock.clone());
    let cache =
        builder.on_removal(move |_, _, cause| heard.lock().unwrap().push(cause)).build().unwrap();
    (0..len).for_each(|key| _ = cache.insert(key, census.value(key)));
    clock.advance(SECOND);
    (cache, census, causes)
}

#[test]
fn one_read_of_each_expired_key_drops_them_all() {
    for len in [1, 10, 5_000] {
        let (cache, census, causes) = expiring(len);
        (0..len).for_each(|key| assert!(cache.get(&key).is_none()));
        assert_eq!((cache.len(), census.live(), cache.__validate()), (0, 0, 0));
        assert_eq!(*causes.lock().unwrap(), vec![RemovalCause::Expired; len as usize]);
    }
}

#[test]
fn misses_of_one_other_key_drop_what_has_expired() {
    let (cache, census, _) = expiring(5_000);
    (0..5_000).for_each(|_| assert!(cache.get(&ABSENT).is_none()));
    assert_eq!((cache.len(), census.live()), (0, 0));
}

#[test]
fn writes_of_one_key_drop_what_has_expired_in_every_shard() {
    let (cache, census, _) = expiring(5_000);
    (0..5_000).for_each(|_| _ = cache.insert(0, census.value(0)));
    assert_eq!((cache.len(), census.live()), (1, 1));
}

#[test]
fn loads_that_store_nothing_drop_what_has_expired() {
    let (cache, census, _) = expiring(2_000);
    (2_000..6_000).for_each(|key| assert!(cache.get_or_load(&key, || Err(())).is_err()));
    assert_eq!((cache.len(), census.live()), (0, 0));
}

#[test]
fn misses_drop_a_value_once_its_reader_has_left() {
    let (cache, census) = (Cache::new(10), Census::default());
    cache.insert(0, census.value(0));
    cache.read(&0, |_| cache.invalidate(&0));
    assert_eq!(census.live(), 1);
    (0..8).for_each(|_| _ = cache.get(&ABSENT));
    assert_eq!(census.live(), 0);
}

#[test]
fn misses_drop_even_what_could_wait_once_the_writes_have_stopped() {
    let (census, builder) = (Census::default(), Cache::builder().max_entries(10_000));
    let cache = builder.__engine(|config| config.shards(4)).build().unwrap();
    (0..10_000).for_each(|key| _ = cache.insert(key, census.value(key)));
    (0..20).for_each(|key| _ = cache.invalidate(&key));
    assert!(census.live() > 9_980);
    (0..4_000).for_each(|_| _ = cache.get(&ABSENT));
    assert_eq!(census.live(), 9_980);
}

#[test]
fn misses_remove_no_more_while_another_miss_is_stalled_in_a_destructor() {
    let (cache, census, _) = expiring(5_000);
    let (shared, (report, reports), is_first) =
        (cache.clone(), channel(), std::cell::Cell::new(true));
    let hook = move |site| {
        if site == Site::ValueDrop && is_first.replace(false) {
            let (cache, census) = (shared.clone(), census.clone());
            let miss = move || {
                (0..5_000).for_each(|key| assert!(cache.get(&key).is_none()));
                census.live() - cache.len() as u64
            };
            report.send(watchdog(miss)).unwrap();
        }
    };
    hooked(hook, || (0..100).for_each(|key| _ = cache.get(&key)));
    let waiting = receive(&reports);
    assert!(waiting <= 5_000 / 32, "{waiting} values await their drop");
}

/// A key whose comparison tells of itself, and then waits to be told to go on.
#[derive(Clone)]
struct Key(u64, Option<Arc<dyn Fn() + Send + Sync>>);

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.1.iter().chain(&other.1).for_each(|stop| stop());
        self.0 == other.0
    }
}

impl Eq for Key {}

impl std::hash::Hash for Key {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

#[test]
fn a_miss_waits_for_no_lock_to_remove_or_to_give_slots_back() {
    let (clock, census) = (ManualClock::new(), Census::default());
    let builder = Cache::builder().max_entries(100).clock(clock.clone());
    let cache = builder.build().unwrap();
    cache.insert(Key(0, None), census.value(0));
    cache.insert_for(Key(1, None), census.value(1), SECOND);
    cache.insert_for(Key(2, None), census.value(2), 2 * SECOND);

    // The first value's destructor has another thread take the only shard's lock, and keep it.
    let ((lock, to_lock), (locked, has_locked), (unlock, to_unlock)) =
        (channel(), channel(), channel());
    let (shared, to_unlock) = (cache.clone(), Mutex::new(to_unlock));
    let locker = spawn(move || {
        receive(&to_lock);
        let stop = move || (locked.send(()).unwrap(), receive(&to_unlock.lock().unwrap())).1;
        shared.entry_info(&Key(0, Some(Arc::new(stop))));
    });
    let shared = cache.clone();
    watchdog(move || {
        let hook = move |site| {
            if site == Site::ValueDrop {
                lock.send(()).unwrap();
                receive(&has_locked)
            }
        };
        clock.advance(SECOND);
        hooked(hook, || shared.get(&Key(1, None)));
        clock.advance(SECOND);
        (0..100).for_each(|_| assert!(shared.get(&Key(2, None)).is_none()));
    });
    assert_eq!(census.live(), 2);
    unlock.send(()).unwrap();
    locker.join();

    (0..16).for_each(|_| _ = cache.get(&Key(2, None)));
    assert_eq!((census.live(), cache.__validate()), (1, 0));
}
