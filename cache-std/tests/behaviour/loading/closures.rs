//! One load a key at a time, and no load that outlives a write.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Barrier, OnceLock};

use cache_std::{Cache, LoadError, ManualClock, WeakLoadingCache};
use test_support::{
    Colliding, Explosion, Key, NANO, SECOND, Task, explode, in_parallel, receive, spawn,
    spawn_waiter, watchdog,
};

type Words = Cache<Key, &'static str>;
type Write = fn(&Words);
type Answer = Result<&'static str, u8>;
type Loaded = Result<&'static str, LoadError<u8>>;

const KEY: &Key = &Key(1);

/// A call whose loader has started, and ends when told to. It panics if the sender is dropped.
struct Held(Sender<Answer>, Task<Loaded>);

impl Held {
    fn start(cache: &Words) -> Self {
        let ((enter, entered), (release, released)) = (channel(), channel());
        let loader = move || {
            enter.send(()).unwrap();
            released.recv().unwrap_or_else(|_| explode())
        };
        let cache = cache.clone();
        let call = spawn(move || cache.get_or_load(KEY, loader));
        receive(&entered);
        Self(release, call)
    }

    fn finish(self, answer: Answer) -> Loaded {
        self.0.send(answer).unwrap();
        self.1.join()
    }
}

fn waiter(cache: &Words) -> Task<Loaded> {
    let cache = cache.clone();
    spawn_waiter(move || cache.get_or_load(KEY, || Ok("the waiter's own")))
}

/// Each kind of write, and what it leaves.
const WRITES: [(Write, Option<&str>); 5] = [
    (|cache| _ = cache.invalidate(KEY), None),
    (Words::invalidate_all, None),
    (|cache| _ = cache.insert(Key(1), "new"), Some("new")),
    (|cache| _ = cache.insert(Key(1), "a value so long that it is refused"), None),
    (|cache| _ = (cache.insert(Key(1), "evicted"), cache.insert(Key(2), "0123456789")), None),
];

fn words() -> Words {
    Words::builder().max_weight(10, |_, word| word.len() as u64).build().unwrap()
}

#[test]
fn waiters_share_one_load() {
    let cache = words();
    let leader = Held::start(&cache);
    let waiters: Vec<_> = (0..8).map(|_| waiter(&cache)).collect();
    assert_eq!((cache.get(KEY), cache.len()), (None, 0));
    assert_eq!(leader.finish(Ok("shared")), Ok("shared"));
    waiters.into_iter().for_each(|waiter| assert_eq!(waiter.join(), Ok("shared")));
    assert_eq!((cache.get(KEY), cache.__validate()), (Some("shared"), 0));
}

#[test]
fn a_load_that_began_before_a_write_is_not_stored_but_reaches_its_waiters() {
    for (write, left) in WRITES {
        let cache = words();
        let (leader, waiters) = (Held::start(&cache), [waiter(&cache), waiter(&cache)]);
        write(&cache);
        assert_eq!(leader.finish(Ok("old")), Ok("old"));
        assert_eq!(waiters.map(Task::join), [Ok("old"), Ok("old")]);
        assert_eq!((cache.get(KEY), cache.__validate()), (left, 0));
    }
}

#[test]
fn a_write_frees_the_key_of_a_hung_loader_for_later_callers() {
    for (write, left) in WRITES {
        let cache = words();
        let hung = Held::start(&cache);
        write(&cache);
        let (later, expected) = (cache.clone(), left.unwrap_or("fresh"));
        assert_eq!(watchdog(move || later.get_or_insert_with(KEY, || "fresh")), expected);
        assert_eq!(hung.finish(Ok("old")), Ok("old"));
        assert_eq!(cache.get(KEY), Some(expected));
    }
}

#[test]
fn the_end_of_a_revoked_load_does_not_disturb_its_successor() {
    for answer in [Ok("old"), Err(1)] {
        let cache = words();
        let revoked = Held::start(&cache);
        cache.invalidate(KEY);
        let (successor, early) = (Held::start(&cache), waiter(&cache));
        assert_eq!(revoked.finish(answer).ok(), answer.ok());
        let late = waiter(&cache);
        assert_eq!(successor.finish(Ok("new")), Ok("new"));
        assert_eq!([early.join(), late.join()], [Ok("new"), Ok("new")]);
        assert_eq!(cache.get(KEY), Some("new"));
    }
}

#[test]
fn a_write_to_another_key_with_the_same_hash_revokes_nothing() {
    let cache = Cache::<u64, u64>::builder().max_entries(9).hasher(Colliding(1)).build().unwrap();
    cache.get_or_insert_with(&1, || {
        cache.insert(2, 2);
        cache.invalidate(&3);
        cache.run_maintenance();
        1
    });
    assert_eq!(cache.get(&1), Some(1));
}

#[test]
fn callers_that_arrive_as_the_leader_publishes_cause_no_second_load() {
    let (cache, loads) = (Cache::<u64, u64>::new(u64::MAX), Arc::new(AtomicU64::new(0)));
    let counter = Arc::clone(&loads);
    // A thread that is behind only hits, so it catches up with the one that is loading.
    let seen = in_parallel(4, move |_| {
        let load = |key| cache.get_or_insert_with(&key, || counter.fetch_add(1, SeqCst));
        (0..10_000).map(load).collect::<Vec<_>>()
    });
    assert_eq!(loads.load(SeqCst), 10_000);
    assert!(seen.iter().all(|values| *values == seen[0]));
}

#[test]
fn one_failure_is_shared_by_a_hundred_waiters_and_not_stored() {
    let cache = words();
    let leader = Held::start(&cache);
    let waiters: Vec<_> = (0..100).map(|_| waiter(&cache)).collect();
    let Err(LoadError::Failed(error)) = leader.finish(Err(7)) else { panic!("the load failed") };
    for waiter in waiters {
        assert!(matches!(waiter.join(), Err(LoadError::Failed(own)) if Arc::ptr_eq(&own, &error)));
    }
    assert_eq!((*error, cache.len(), cache.__validate()), (7, 0, 0));
    assert_eq!(cache.get_or_insert_with(KEY, || "next"), "next");
}

#[test]
fn a_waiter_that_cannot_take_the_error_loads_for_itself() {
    let calls: [fn(Words) -> &'static str; 2] = [
        |cache| cache.get_or_load(KEY, || Ok::<_, String>("own")).unwrap(),
        |cache| cache.get_or_insert_with(KEY, || "own"),
    ];
    for call in calls {
        let cache = words();
        let (leader, shared) = (Held::start(&cache), cache.clone());
        let waiter = spawn_waiter(move || call(shared));
        assert!(leader.finish(Err(1)).is_err());
        assert_eq!((waiter.join(), cache.get(KEY)), ("own", Some("own")));
    }
}

#[test]
fn a_loader_that_panics_wakes_its_waiters_and_stores_nothing() {
    let cache = words();
    let (Held(release, leader), waiters) = (Held::start(&cache), [waiter(&cache), waiter(&cache)]);
    drop(release);
    assert!(leader.outcome().unwrap_err().is::<Explosion>());
    assert_eq!(waiters.map(Task::join), [Err(LoadError::Panicked), Err(LoadError::Panicked)]);
    assert_eq!((cache.len(), cache.__validate()), (0, 0));
    assert_eq!(cache.get_or_insert_with(KEY, || "next"), "next");
}

#[test]
fn a_weigher_that_panics_on_a_loaded_value_strands_nobody() {
    let weigher = |_: &Key, word: &&str| if *word == "bad" { explode() } else { 1 };
    let cache = Words::builder().max_weight(10, weigher).build().unwrap();
    let (Held(release, leader), waiter) = (Held::start(&cache), waiter(&cache));
    release.send(Ok("bad")).unwrap();
    assert!(leader.outcome().is_err());
    assert_eq!((waiter.join(), cache.__validate()), (Ok("the waiter's own"), 0));
}

#[test]
fn a_panic_in_the_caches_own_loader_is_an_error() {
    let loader = |key: &u64| if *key == 0 { explode() } else { Ok::<_, ()>(Some(*key)) };
    let cache = Cache::builder().max_entries(10).loader(loader).build().unwrap();
    assert_eq!(cache.load(&0), Err(LoadError::Panicked));
    assert_eq!((cache.load(&1), cache.len(), cache.__validate()), (Ok(Some(1)), 1, 0));
}

#[test]
fn an_absence_is_shared_with_waiters_who_can_take_it() {
    let ((enter, entered), meeting) = (channel(), Arc::new(Barrier::new(2)));
    let loader_meeting = Arc::clone(&meeting);
    let loader = move |_: &Key| {
        enter.send(()).unwrap();
        loader_meeting.wait();
        Ok::<Option<u64>, ()>(None)
    };
    let cache = Cache::builder().max_entries(10).loader(loader).build().unwrap();
    let [first, second, third] = [(); 3].map(|()| cache.clone());
    let leader = spawn(move || first.load(KEY));
    receive(&entered);
    let content = spawn_waiter(move || second.load(KEY));
    let demanding = spawn_waiter(move || third.get_or_insert_with(KEY, || 5));
    meeting.wait();
    assert_eq!((leader.join(), content.join(), demanding.join()), (Ok(None), Ok(None), 5));
}

#[test]
fn a_loaded_value_lives_from_the_end_of_its_load() {
    let clock = ManualClock::new();
    let builder = Cache::<u64, ()>::builder().max_entries(10).clock(clock.clone());
    let cache = builder.expire_after_write(SECOND).build().unwrap();
    cache.get_or_insert_with(&1, || clock.advance(SECOND * 5));
    clock.advance(SECOND - NANO);
    assert_eq!(cache.get(&1), Some(()));
}

#[test]
fn loaders_of_keys_with_one_hash_run_at_once() {
    let cache = Cache::<u64, u64>::builder().max_entries(9).hasher(Colliding(1)).build().unwrap();
    let meeting = Barrier::new(4);
    let loaded = in_parallel(4, move |key| {
        cache.get_or_insert_with(&key, || {
            meeting.wait();
            key
        })
    });
    assert_eq!(loaded, [0, 1, 2, 3]);
}

#[test]
fn a_loader_that_asks_for_its_own_key_gets_an_error() {
    watchdog(|| {
        let cache = words();
        let outer = cache.get_or_load(KEY, || {
            assert_eq!(cache.get_or_load(KEY, || Ok::<_, u8>("inner")), Err(LoadError::Cycle));
            assert_eq!(cache.get_or_insert_with(KEY, || "unstored"), "unstored");
            assert_eq!(cache.get(KEY), None);
            Ok::<_, u8>("outer")
        });
        assert_eq!((outer, cache.get(KEY)), (Ok("outer"), Some("outer")));
    });
}

#[test]
fn a_ring_of_loaders_is_broken_by_one_error_even_across_caches() {
    for (threads, caches) in [(2, 1), (2, 2), (5, 1), (5, 3)] {
        let caches: Vec<Cache<u64, u64>> = (0..caches).map(|_| Cache::new(10)).collect();
        let meeting = Barrier::new(threads as usize);
        let met_cycle = in_parallel(threads, move |key| {
            let cache = |key: u64| &caches[key as usize % caches.len()];
            cache(key).get_or_insert_with(&key, || {
                meeting.wait();
                let next = (key + 1) % threads;
                u64::from(cache(next).get_or_load(&next, || Err(())) == Err(LoadError::Cycle))
            })
        });
        assert_eq!(met_cycle.iter().sum::<u64>(), 1);
    }
}

#[test]
fn loaders_that_depend_on_each_other_without_a_cycle_all_succeed() {
    let own = Arc::new(OnceLock::<WeakLoadingCache<u64, u64, String>>::new());
    let (weak, loads) = (Arc::clone(&own), Arc::new(AtomicU64::new(0)));
    let counter = Arc::clone(&loads);
    let fibonacci = move |&n: &u64| {
        counter.fetch_add(1, SeqCst);
        std::thread::yield_now();
        let cache = weak.get().unwrap().upgrade().unwrap();
        let term = |n| cache.load(&n).map(Option::unwrap).map_err(|error| error.to_string());
        Ok(Some(if n < 2 { n } else { term(n - 1)? + term(n - 2)? }))
    };
    let cache = Cache::builder().max_entries(100).loader(fibonacci).build().unwrap();
    own.set(cache.downgrade()).unwrap();
    let results = in_parallel(4, move |thread| cache.load(&(40 - thread * 10)).unwrap());
    assert_eq!(results, [102_334_155, 832_040, 6_765, 55].map(Some));
    assert_eq!(loads.load(SeqCst), 41);
}

#[test]
fn no_caller_gets_a_value_older_than_the_last_invalidation_it_could_know_of() {
    let cache = Cache::<u64, u64>::new(10);
    let (origin, announced) = (AtomicU64::new(0), AtomicU64::new(0));
    in_parallel(4, move |thread| {
        for version in 1..10_000 {
            if thread == 0 {
                origin.store(version, SeqCst);
                match version % 8 {
                    0 => cache.invalidate_all(),
                    _ => _ = cache.invalidate(&0),
                }
                announced.store(version, SeqCst);
            } else {
                let floor = announced.load(SeqCst);
                assert!(cache.get_or_insert_with(&0, || origin.load(SeqCst)) >= floor);
            }
        }
    });
}
