//! `AsyncLoadingCache`, on an executor that the test turns by hand.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use cache_std::{
    AsyncLoadingCache, Builder, Cache, DefaultHashBuilder, LoadError, ManualClock, OnTasks,
    Spawner, WeakAsyncLoadingCache, WithLoader,
};
use test_support::origin::{ABSENT, Call, Down, FAILING, Origin, PANICKING, down};
use test_support::tasks::{Tasks, at_once, start};
use test_support::{Census, SECOND, WRITES, explode};

type Numbers = AsyncLoadingCache<u64, u64, Down>;

type Loading = WithLoader<u64, OnTasks<u64, u64, Down>>;

fn builder(
    spawner: impl Spawner,
    origin: &Arc<Origin>,
) -> Builder<u64, u64, DefaultHashBuilder, Loading> {
    Cache::builder().max_entries(100).async_load_with(spawner, Arc::clone(origin))
}

fn plain(origin: &Arc<Origin>) -> (Numbers, Tasks) {
    let tasks = Tasks::default();
    (builder(tasks.clone(), origin).build().unwrap(), tasks)
}

/// A cache in which each of `keys` has the value 7, and is due. Two reloads may run at once.
fn due(origin: &Arc<Origin>, keys: &[u64]) -> (Numbers, Tasks, ManualClock) {
    let (tasks, clock) = (Tasks::default(), ManualClock::new());
    let builder = builder(tasks.clone(), origin).clock(clock.clone()).refresh_tasks(2);
    let builder = builder.refresh_after_write(10 * SECOND).expire_after_write(60 * SECOND);
    let cache = builder.build().unwrap();
    keys.iter().for_each(|&key| _ = cache.insert(key, 7));
    clock.advance(10 * SECOND);
    (cache, tasks, clock)
}

#[test]
fn callers_share_one_task_whatever_comes_of_it() {
    let panicked = Err(LoadError::Panicked);
    let cases = [(1, Ok(Some(1))), (ABSENT, Ok(None)), (FAILING, down()), (PANICKING, panicked)];
    for (key, expected) in cases {
        let origin = Origin::new();
        let (cache, tasks) = plain(&origin);
        let callers = [(); 3].map(|()| start(cache.load(&key)));
        tasks.run();
        callers.into_iter().for_each(|caller| assert_eq!(caller.finish(), expected));
        assert_eq!(origin.calls(), [Call::Load(key)]);
        assert_eq!((cache.get(&key), cache.__validate()), (expected.ok().flatten(), 0));
    }
}

#[test]
fn a_load_is_stored_though_its_caller_left_before_it_began() {
    let (cache, tasks) = plain(&Origin::new());
    drop(start(cache.load(&1)));
    drop(start(cache.load_many(&[2, 3])));
    tasks.run();
    assert_eq!(at_once(cache.load_many(&[1, 2, 3])), Ok(vec![Some(1), Some(2), Some(3)]));
    assert_eq!(tasks.len(), 0);
}

#[test]
fn every_write_beats_a_task_that_has_read_the_origin() {
    for (name, write, left) in WRITES {
        let origin = Origin::held();
        let (cache, tasks) = plain(&origin);
        let caller = start(cache.load(&1));
        tasks.run();
        write(&cache);
        origin.release();
        tasks.run();
        assert_eq!((caller.finish(), cache.get(&1)), (Ok(Some(1)), left), "{name}");
    }
}

#[test]
fn a_caller_that_comes_after_an_invalidation_gets_a_load_of_its_own() {
    let origin = Origin::held();
    let (cache, tasks) = plain(&origin);
    let early = start(cache.load(&1));
    tasks.run();
    origin.change();
    cache.invalidate(&1);
    let late = start(cache.load(&1));
    origin.release();
    tasks.run();
    assert_eq!([early.finish(), late.finish()], [Ok(Some(1)), Ok(Some(1_001))]);
    assert_eq!(cache.get(&1), Some(1_001));
}

#[test]
fn a_miss_is_never_loaded_as_a_reload() {
    let origin = Origin::new();
    let (cache, tasks) = plain(&origin);
    let caller = start(cache.load(&1));
    cache.insert(1, 7);
    tasks.run();
    assert!(caller.finish().is_ok());
    assert!(!origin.calls().contains(&Call::Reload { key: 1, old: 7 }));
}

#[test]
fn callers_load_for_themselves_if_the_spawner_drops_every_task() {
    let origin = Origin::held();
    let cache = builder(drop, &origin).build().unwrap();
    let [leader, waiter] = [(); 2].map(|()| start(cache.load(&1)));
    origin.release();
    assert_eq!([leader.finish(), waiter.finish()], [Ok(Some(1)), Ok(Some(1))]);
    assert_eq!(at_once(cache.load_many(&[3, 1, 2])), Ok(vec![Some(3), Some(1), Some(2)]));
    assert_eq!(origin.calls(), [Call::Load(1), Call::LoadMany(vec![3, 2])]);
    assert_eq!(cache.__validate(), 0);
}

#[test]
fn a_task_that_is_dropped_midway_strands_nobody() {
    let origin = Origin::held();
    let (cache, tasks) = plain(&origin);
    let [first, second] = [(); 2].map(|()| start(cache.load(&1)));
    let many = start(cache.load_many(&[1, 2]));
    tasks.run();
    tasks.discard();
    origin.release();
    assert_eq!([first.finish(), second.finish()], [Ok(Some(1)), Ok(Some(1))]);
    assert_eq!((many.finish(), cache.__validate()), (Ok(vec![Some(1), Some(2)]), 0));
}

#[test]
fn a_spawner_may_run_its_task_on_the_spot() {
    let origin = Origin::new();
    let cache = builder(at_once, &origin).build().unwrap();
    assert_eq!(at_once(cache.load(&1)), Ok(Some(1)));
    origin.change();
    assert!(cache.refresh(&1));
    assert_eq!(at_once(cache.load_many(&[1, 2])), Ok(vec![Some(1_001), Some(1_002)]));
}

#[test]
fn a_spawner_that_panics_leaves_no_claim_behind() {
    let cache = builder(|_| explode(), &Origin::new()).refresh_tasks(1).build().unwrap();
    assert!(catch_unwind(|| at_once(cache.load(&1))).is_err());
    assert!(catch_unwind(|| at_once(cache.load_many(&[1, 2]))).is_err());
    // Twice, to see that the one place for a refresh came back.
    (0..2).for_each(|_| assert!(catch_unwind(|| cache.refresh(&1)).is_err()));
    assert_eq!(cache.__validate(), 0);
}

#[test]
fn a_weigher_that_panics_in_a_task_does_not_reach_the_executor() {
    let tasks = Tasks::default();
    let builder = Cache::builder().max_weight(100, |_, _| explode());
    let cache: Numbers = builder.async_load_with(tasks.clone(), Origin::new()).build().unwrap();
    assert!(cache.refresh(&1));
    drop(start(cache.load(&2)));
    assert!(catch_unwind(AssertUnwindSafe(|| tasks.run())).is_ok());
    assert_eq!(cache.__validate(), 0);
}

/// Key `n` needs the key `needed(n)`, if any, and its value is the length of that chain.
fn chained(needed: fn(u64) -> Option<u64>) -> (AsyncLoadingCache<u64, u64, bool>, Tasks) {
    let (tasks, own) =
        (Tasks::default(), Arc::<OnceLock<WeakAsyncLoadingCache<_, _, _>>>::default());
    let weak = Arc::clone(&own);
    let loader = move |key| {
        let cache = weak.get().unwrap().upgrade().unwrap();
        async move {
            let Some(needed) = needed(key) else { return Ok(Some(0)) };
            let is_cycle = |error| error == LoadError::Cycle || error == met_cycle();
            Ok(cache.load(&needed).await.map_err(is_cycle)?.map(|length: u64| length + 1))
        }
    };
    let cache = Cache::builder().max_entries(1_000).async_loader(tasks.clone(), loader);
    let cache = cache.build().unwrap();
    own.get_or_init(|| cache.downgrade());
    (cache, tasks)
}

fn met_cycle() -> LoadError<bool> {
    LoadError::Failed(Arc::new(true))
}

#[test]
fn loaders_in_separate_tasks_may_form_a_long_chain() {
    let (cache, tasks) = chained(|key| key.checked_sub(1));
    let [far, near] = [&200, &100].map(|key| start(cache.load(key)));
    tasks.run();
    assert_eq!([far.finish(), near.finish()], [Ok(Some(200)), Ok(Some(100))]);
}

#[test]
fn a_cycle_across_tasks_is_an_error_for_all_who_are_in_it() {
    let rings: [fn(u64) -> Option<u64>; 3] = [Some, |key| Some(key ^ 1), |key| Some((key + 1) % 9)];
    for ring in rings {
        let (cache, tasks) = chained(ring);
        let callers = [&0, &1].map(|key| start(cache.load(key)));
        tasks.run();
        callers.into_iter().for_each(|caller| assert_eq!(caller.finish(), Err(met_cycle())));
        assert_eq!((tasks.len(), cache.__validate()), (0, 0));
    }
}

#[test]
fn a_closure_loader_that_needs_another_key_of_its_batch_is_in_no_cycle() {
    let (cache, tasks) = chained(|key| key.checked_sub(1));
    let caller = start(cache.load_many(&[2, 1]));
    tasks.run();
    assert_eq!(caller.finish(), Ok(vec![Some(2), Some(1)]));
}

#[test]
fn a_due_entry_is_served_while_one_reload_runs() {
    let origin = Origin::held();
    let (cache, tasks, clock) = due(&origin, &[1]);
    assert_eq!((cache.get(&1), tasks.len()), (Some(7), 0));
    for _ in 0..3 {
        assert_eq!(at_once(cache.load(&1)), Ok(Some(7)));
        assert_eq!(at_once(cache.load_many(&[1])), Ok(vec![Some(7)]));
        tasks.run();
        clock.advance(10 * SECOND);
    }
    origin.release();
    tasks.run();
    assert_eq!((at_once(cache.load(&1)), tasks.len()), (Ok(Some(1)), 0));
    assert_eq!(origin.calls(), [Call::Reload { key: 1, old: 7 }]);
}

#[test]
fn refreshes_keep_within_their_bound_and_the_rest_stay_due() {
    let (cache, tasks, _) = due(&Origin::new(), &[1, 2, 3]);
    for (spawned, values) in [(2, [7, 7, 7]), (1, [1, 2, 7]), (0, [1, 2, 3])] {
        assert_eq!([1, 2, 3].map(|key| at_once(cache.load(&key))), values.map(|it| Ok(Some(it))));
        assert_eq!(tasks.len(), spawned);
        tasks.run();
    }
    let error = builder(tasks, &Origin::new()).refresh_tasks(0).build().unwrap_err();
    assert_eq!(error.setting(), "refresh_tasks");
}

#[test]
fn a_refresh_whose_task_is_dropped_is_tried_again() {
    let (cache, tasks, _) = due(&Origin::held(), &[1]);
    for round in 0..6 {
        assert_eq!((at_once(cache.load(&1)), tasks.len()), (Ok(Some(7)), 1));
        if round % 2 == 0 {
            tasks.run();
        }
        tasks.discard();
    }
    assert_eq!(cache.__validate(), 0);
}

#[test]
fn failing_refreshes_back_off_and_the_old_value_dies_on_time() {
    for key in [FAILING, PANICKING] {
        let origin = Origin::new();
        let (cache, tasks, clock) = due(&origin, &[key]);
        let mut attempts = Vec::new();
        for second in 10..60 {
            assert_eq!(at_once(cache.load(&key)), Ok(Some(7)));
            tasks.run();
            attempts.extend(origin.calls().iter().map(|_| second));
            clock.advance(SECOND);
        }
        assert_eq!((attempts, cache.get(&key)), (vec![10, 11, 13, 17, 25, 41], None));
    }
}

#[test]
fn every_write_beats_a_refresh_queued_or_running() {
    let writes = WRITES.into_iter().filter(|(name, ..)| *name != "insert_if_absent");
    for ((name, write, left), running) in writes.flat_map(|write| [(write, false), (write, true)]) {
        let origin = Origin::held();
        let (cache, tasks, _) = due(&origin, &[1]);
        assert_eq!(at_once(cache.load(&1)), Ok(Some(7)));
        if running {
            tasks.run();
        }
        write(&cache);
        origin.release();
        tasks.run();
        assert_eq!((cache.get(&1), origin.calls().len()), (left, running.into()), "{name}");
    }
}

#[test]
fn a_caller_that_finds_the_entry_expired_joins_its_reload() {
    let origin = Origin::held();
    let (cache, tasks, clock) = due(&origin, &[1]);
    clock.advance(49 * SECOND);
    assert!(cache.refresh(&1));
    tasks.run();
    clock.advance(SECOND);
    let caller = start(cache.load(&1));
    origin.release();
    tasks.run();
    assert_eq!((caller.finish(), origin.calls().len()), (Ok(Some(1)), 1));
}

#[test]
fn an_explicit_refresh_loads_reloads_or_removes() {
    let origin = Origin::new();
    let (cache, tasks) = plain(&origin);
    [2, ABSENT, FAILING].into_iter().for_each(|key| _ = cache.insert(key, 7));
    let keys = [1, 2, ABSENT, FAILING];
    assert_eq!(keys.map(|key| [cache.refresh(&key), cache.refresh(&key)]), [[true, false]; 4]);
    tasks.run();
    assert_eq!(keys.map(|key| cache.get(&key)), [Some(1), Some(2), None, Some(7)]);
    assert_eq!(origin.calls()[..2], [Call::Load(1), Call::Reload { key: 2, old: 7 }]);
}

#[test]
fn tasks_keep_neither_the_cache_nor_its_values_alive() {
    let (census, origin, tasks) = (Census::default(), Origin::held(), Tasks::default());
    let (source, held) = (census.clone(), Arc::clone(&origin));
    let loader = move |key| {
        let (census, origin) = (source.clone(), Arc::clone(&held));
        async move { origin.fetch(key).await.map(|id| Some(census.value(id))) }
    };
    let cache = Cache::builder().max_entries(10).async_loader(tasks.clone(), loader);
    let cache = cache.build().unwrap();
    cache.insert(1, census.value(1));
    drop(start(cache.load(&2)));
    tasks.run();
    assert!(cache.refresh(&1));

    let weak = cache.downgrade();
    drop(cache);
    assert!(weak.upgrade().is_none() && census.live() == 0);
    origin.release();
    tasks.run();
    assert_eq!((census.live(), tasks.len(), origin.calls()), (0, 0, vec![Call::Load(2)]));
}

#[test]
fn callers_reload_for_themselves_while_the_executor_drops_every_task() {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    let (origin, clock, tasks) = (Origin::new(), ManualClock::new(), Tasks::default());
    let gone = Arc::new(AtomicBool::new(true));
    let (executor, is_gone) = (tasks.clone(), Arc::clone(&gone));
    let spawner = move |task| {
        if !is_gone.load(SeqCst) {
            cache_std::Spawner::spawn(&executor, task);
        }
    };
    let builder = builder(spawner, &origin).clock(clock.clone()).refresh_after_write(SECOND);
    let builder = builder.expire_after_write(10 * SECOND).stale_while_revalidate(10 * SECOND);
    let cache = builder.build().unwrap();
    for age in [SECOND, 10 * SECOND] {
        (1..=3).for_each(|key| _ = cache.insert(key, 7));
        clock.advance(age);
        assert_eq!(at_once(cache.load(&1)), Ok(Some(7)));
        assert_eq!(at_once(cache.load_many(&[2, 3])), Ok(vec![Some(7), Some(7)]));
        assert_eq!([1, 2, 3].map(|key| cache.get(&key)), [1, 2, 3].map(Some));
    }
    assert!(!cache.refresh(&1));

    // One more caller finds out that the executor is back.
    gone.store(false, SeqCst);
    clock.advance(SECOND);
    _ = at_once(cache.load(&1));
    tasks.run();
    origin.calls();
    _ = at_once(cache.load(&2));
    assert_eq!((origin.calls(), tasks.len()), (vec![], 1));
}

#[test]
fn a_caller_reloads_once_the_executor_keeps_dropping_queued_tasks() {
    let (cache, tasks, _) = due(&Origin::new(), &[1]);
    for _ in 0..3 {
        assert_eq!(at_once(cache.load(&1)), Ok(Some(7)));
        tasks.discard();
    }
    assert_eq!(cache.get(&1), Some(1));
}
