//! Loads that loaders start or wait for, at a load limit of one.

use std::sync::{Arc, Barrier, OnceLock};

use cache_std::LoadError::Cycle;
use cache_std::{AsyncLoadingCache, Cache, LoadingCache, WeakAsyncLoadingCache, WeakLoadingCache};
use test_support::origin::{Down, Origin};
use test_support::tasks::{Tasks, start};
use test_support::{YEAR, eventually, in_parallel, spawn, watchdog};

type Nested = LoadingCache<u64, u64, Down>;
type AsyncNested = AsyncLoadingCache<u64, u64, Down>;

/// Caches with a limit of one whose loader is given the cache: one that loads in its caller, and
/// one that does not.
fn nesting(loader: impl Fn(&Nested, u64) -> u64 + Clone + Send + Sync + 'static) -> [Nested; 2] {
    [false, true].map(|offloaded| {
        let own = Arc::new(OnceLock::<WeakLoadingCache<_, _, _>>::new());
        let (weak, loader) = (Arc::clone(&own), loader.clone());
        let builder = Cache::builder().max_entries(100).record_stats();
        let builder = builder
            .loader(move |&key| Ok(Some(loader(&weak.get().unwrap().upgrade().unwrap(), key))))
            .max_concurrent_loads(1);
        let cache = if offloaded { builder.wait_timeout(YEAR) } else { builder }.build().unwrap();
        own.set(cache.downgrade()).unwrap();
        cache
    })
}

#[test]
fn loads_nest_at_a_limit_of_one() {
    let sum = |cache: &Nested, key: u64| match key {
        0 => 0,
        _ => key + cache.load(&(key - 1)).unwrap().unwrap(),
    };
    for cache in nesting(sum) {
        assert_eq!(watchdog(move || cache.load(&10)), Ok(Some(55)));
    }
}

#[test]
fn a_cycle_is_still_an_error_at_a_limit_of_one() {
    for cache in nesting(|cache, key| u64::from(cache.load(&(1 - key)) == Err(Cycle))) {
        assert_eq!(watchdog(move || (cache.load(&0), cache.get(&1))), (Ok(Some(0)), Some(1)));
    }
}

#[test]
fn a_loader_that_waits_for_a_queued_load_lends_it_its_place() {
    let loader = |cache: &Nested, key| {
        if key == 0 {
            let other = cache.clone();
            let queued = spawn(move || other.load(&1));
            eventually(|| cache.__validate() == 2);
            assert_eq!((cache.load(&1), queued.join()), (Ok(Some(1)), Ok(Some(1))));
        }
        key
    };
    for cache in nesting(loader) {
        assert_eq!(watchdog(move || cache.load(&0)), Ok(Some(0)));
    }
}

/// On tasks that the test turns by hand. Key 0 runs `parent`, and other keys go to the origin.
struct Family {
    cache: AsyncNested,
    tasks: Tasks,
    db: Arc<Origin>,
}

fn family<F: Future<Output = ()> + Send + 'static>(
    queue: usize,
    parent: fn(AsyncNested) -> F,
) -> Family {
    let (tasks, db) = (Tasks::default(), Origin::new());
    let own = Arc::new(OnceLock::<WeakAsyncLoadingCache<_, _, _>>::new());
    let (weak, origin) = (Arc::clone(&own), Arc::clone(&db));
    let loader = move |key| {
        let (cache, db) = (weak.get().unwrap().upgrade().unwrap(), Arc::clone(&origin));
        async move {
            if key > 0 {
                return db.find(key).await;
            }
            parent(cache).await;
            Ok(Some(0))
        }
    };
    let builder = Cache::builder().max_entries(100).async_loader(tasks.clone(), loader);
    let cache = builder.max_concurrent_loads(1).load_queue(queue).build().unwrap();
    own.set(cache.downgrade()).unwrap();
    Family { cache, tasks, db }
}

#[test]
fn a_nested_load_is_not_turned_away_by_a_full_queue() {
    let Family { cache, tasks, db } = family(0, |cache| async move {
        _ = cache.load(&1).await;
        _ = cache.load_many(&[2, 3]).await;
    });
    let caller = start(cache.load(&0));
    tasks.run();
    assert_eq!((caller.finish(), db.log().concat()), (Ok(Some(0)), vec![1, 2, 3]));
}

#[test]
fn nested_loads_side_by_side_share_one_place() {
    let Family { cache, tasks, db } = family(10, |cache| async move {
        _ = tokio::join!(cache.load(&1), cache.load(&2), cache.load(&3));
    });
    db.hold(1..=3);
    let caller = start(cache.load(&0));
    tasks.run();
    db.release();
    tasks.run();
    assert_eq!((caller.finish(), db.queries(), db.peak()), (Ok(Some(0)), 3, 1));
}

#[test]
fn a_nested_load_that_outlives_its_parent_keeps_the_place() {
    static GIVE_UP: tokio::sync::Notify = tokio::sync::Notify::const_new();
    let Family { cache, tasks, db } = family(10, |cache| async move {
        tokio::select! {
            biased;
            _ = cache.load(&1) => {}
            () = GIVE_UP.notified() => {}
        }
    });
    db.hold([1]);
    let parent = start(cache.load(&0));
    tasks.run();
    GIVE_UP.notify_one();
    let next = start(cache.load(&2));
    tasks.run();
    db.release();
    tasks.run();
    assert_eq!((parent.finish(), next.finish(), db.peak()), (Ok(Some(0)), Ok(Some(2)), 1));
}

#[test]
fn a_loader_that_waits_for_a_closure_lends_its_place_to_that_closures_loads() {
    let Family { cache, tasks, db } = family(10, |cache| async move {
        _ = cache.load(&1).await;
        _ = cache.load(&50).await;
    });
    db.hold([1]);
    let parent = start(cache.load(&0));
    tasks.run();
    let inner = async { cache.load(&2).await.map(Option::unwrap) };
    let closure = start(cache.get_or_load_async(&50, || inner));
    tasks.run();
    db.release();
    tasks.run();
    let closure = closure.waits();
    tasks.run();
    assert_eq!(closure.finish(), Ok(2));
    tasks.run();
    assert_eq!((parent.finish(), db.peak()), (Ok(Some(0)), 1));
}

#[test]
fn a_nested_load_that_waits_for_its_sibling_passes_the_place_on() {
    let own = Arc::new(OnceLock::<WeakAsyncLoadingCache<u64, u64, Down>>::new());
    let (weak, tasks) = (Arc::clone(&own), Tasks::default());
    let loader = move |key| {
        let cache = weak.get().unwrap().upgrade().unwrap();
        async move {
            match key {
                0 => _ = cache.load_many(&[1, 2]).await,
                1 => _ = cache.load(&2).await,
                _ => {}
            }
            Ok(Some(key))
        }
    };
    let builder = Cache::builder().max_entries(100).async_loader(tasks.clone(), loader);
    let cache = builder.max_concurrent_loads(1).build().unwrap();
    own.set(cache.downgrade()).unwrap();
    let caller = start(cache.load(&0));
    tasks.run();
    assert_eq!((caller.finish(), cache.len()), (Ok(Some(0)), 3));
}

#[test]
fn the_place_is_lent_through_another_caches_loader() {
    static OTHER: OnceLock<AsyncNested> = OnceLock::new();
    let Family { cache, tasks, db } = family(10, |_| async {
        _ = OTHER.get().unwrap().load(&7).await;
    });
    let first = cache.downgrade();
    let loader = move |key| {
        let first = first.upgrade().unwrap();
        async move { first.load(&key).await.map_err(|_| Down) }
    };
    let other = Cache::builder().max_entries(100).async_loader(tasks.clone(), loader);
    OTHER.set(other.build().unwrap()).unwrap();
    let caller = start(cache.load(&0));
    tasks.run();
    assert_eq!((caller.finish(), db.log()), (Ok(Some(0)), vec![vec![7]]));
}

#[test]
fn a_wait_in_another_cache_wakes_a_load_that_is_already_queued() {
    static OTHER: OnceLock<AsyncNested> = OnceLock::new();
    let Family { cache, tasks, db } = family(10, |cache| async move {
        _ = cache.load(&1).await;
        _ = OTHER.get().unwrap().load(&7).await;
    });
    let first = cache.downgrade();
    let loader = move |key| {
        let first = first.upgrade().unwrap();
        async move { first.load(&key).await.map_err(|_| Down) }
    };
    let other = Cache::builder().max_entries(100).async_loader(tasks.clone(), loader);
    let other = OTHER.get_or_init(|| other.build().unwrap());
    db.hold([1]);
    let parent = start(cache.load(&0));
    tasks.run();
    let queued = start(other.load(&7));
    tasks.run();
    assert_eq!(db.log(), [[1]]);
    db.release();
    tasks.run();
    assert_eq!((parent.finish(), queued.finish(), db.peak()), (Ok(Some(0)), Ok(Some(7)), 1));
}

/// Caches in a ring, each with `limit` places. A key under 100 meets `gate`, and then loads that key
/// plus 100 from the next cache: its value is 1 if that was a cycle. Key 99 only meets `hold`, twice.
fn ring(size: usize, limit: usize, gate: usize, hold: &Arc<Barrier>) -> Vec<Nested> {
    let all = Arc::new(OnceLock::<Vec<WeakLoadingCache<u64, u64, Down>>>::new());
    let gate = Arc::new(Barrier::new(gate));
    let build = |index: usize| {
        let (all, gate, hold) = (Arc::clone(&all), Arc::clone(&gate), Arc::clone(hold));
        let loader = move |&key: &u64| {
            let next = all.get().unwrap()[(index + 1) % size].upgrade().unwrap();
            Ok(Some(match key {
                100.. => 0,
                99 => [hold.wait(), hold.wait()].len() as u64,
                _ => (gate.wait(), next.load(&(key + 100)))
                    .1
                    .map_or_else(|error| u64::from(error == Cycle), Option::unwrap),
            }))
        };
        let builder = Cache::builder().max_entries(100).record_stats().loader(loader);
        builder.max_concurrent_loads(limit).build().unwrap()
    };
    let caches = Vec::from_iter((0..size).map(build));
    all.set(caches.iter().map(Nested::downgrade).collect()).unwrap();
    caches
}

#[test]
fn limits_that_fill_up_waiting_for_each_other_refuse_one_load() {
    for (size, limit) in [(2, 1), (3, 1), (2, 4)] {
        let caches = ring(size, limit, size * limit, &Arc::new(Barrier::new(1)));
        let load = move |key| caches[key as usize % size].load(&key).unwrap().unwrap();
        let cycles = in_parallel((size * limit) as u64, load);
        assert_eq!(cycles.iter().sum::<u64>(), 1);
    }
}

#[test]
fn limits_that_wait_for_each_other_refuse_nothing_while_one_place_is_at_work() {
    let hold = Arc::new(Barrier::new(2));
    let caches = ring(2, 2, 3, &hold);
    let load = |index: usize, key| {
        let cache = caches[index].clone();
        spawn(move || cache.load(&key))
    };
    let at_work = load(0, 99);
    hold.wait();
    let callers = [load(0, 1), load(1, 2), load(1, 3)];
    eventually(|| caches[0].__validate() + caches[1].__validate() == 7);
    hold.wait();
    assert_eq!(at_work.join(), Ok(Some(2)));
    assert!(callers.into_iter().all(|caller| caller.join() == Ok(Some(0))));
}

#[test]
fn async_limits_that_fill_up_waiting_for_each_other_refuse_one_load() {
    let all = Arc::new(OnceLock::<[WeakAsyncLoadingCache<u64, u64, Down>; 2]>::new());
    let (tasks, db) = (Tasks::default(), Origin::new());
    let caches = [1, 0].map(|other| {
        let (all, db) = (Arc::clone(&all), Arc::clone(&db));
        let loader = move |key| {
            let (other, db) = (all.get().unwrap()[other].upgrade().unwrap(), Arc::clone(&db));
            async move {
                db.find(key).await?;
                Ok(Some(u64::from(key == 0 && other.load(&1).await == Err(Cycle))))
            }
        };
        let builder = Cache::builder().max_entries(100).async_loader(tasks.clone(), loader);
        builder.max_concurrent_loads(1).build().unwrap()
    });
    all.set(caches.each_ref().map(AsyncNested::downgrade)).unwrap();
    db.hold([0]);
    let callers = caches.each_ref().map(|cache| start(cache.load(&0)));
    tasks.run();
    db.release();
    tasks.run();
    assert_eq!(callers.map(|caller| caller.finish().unwrap().unwrap()).iter().sum::<u64>(), 1);
}

#[test]
fn a_load_that_its_parent_has_given_up_on_may_wait_for_the_parent() {
    let own = Arc::new(OnceLock::<WeakAsyncLoadingCache<u64, u64, Down>>::new());
    let (tasks, db) = (Tasks::default(), Origin::new());
    let (weak, origin) = (Arc::clone(&own), Arc::clone(&db));
    let loader = move |key| {
        let (cache, db) = (weak.get().unwrap().upgrade().unwrap(), Arc::clone(&origin));
        async move {
            if key == 1 {
                return cache.load(&0).await.map_err(|_| Down);
            }
            drop(start(cache.load(&1)));
            db.find(7).await
        }
    };
    let cache = Cache::builder().max_entries(100).async_loader(tasks.clone(), loader);
    let cache = cache.build().unwrap();
    own.set(cache.downgrade()).unwrap();
    db.hold([7]);
    let parent = start(cache.load(&0));
    tasks.run();
    db.release();
    tasks.run();
    assert_eq!((parent.finish(), cache.get(&1)), (Ok(Some(7)), Some(7)));
}
