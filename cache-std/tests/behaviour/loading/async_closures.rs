//! `get_or_load_async`, polled by hand so that each test is one exact interleaving.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cache_std::{Cache, LoadError};
use futures_executor::block_on;
use test_support::origin::{Call, Down, FAILING, Origin, PANICKING, down};
use test_support::tasks::{at_once, start, yield_now};
use test_support::{Explosion, Key, WRITES, spawn_waiter};

type Numbers = Cache<u64, u64>;

async fn load(cache: &Numbers, origin: &Origin, key: u64) -> Result<u64, LoadError<Down>> {
    cache.get_or_load_async(&key, || origin.fetch(key)).await
}

#[test]
fn a_hundred_tasks_share_one_value_or_one_error() {
    for (key, expected) in [(1, Ok(1)), (FAILING, down())] {
        let (cache, origin) = (Cache::new(10), Origin::held());
        let callers: Vec<_> = (0..100).map(|_| start(load(&cache, &origin, key))).collect();
        origin.release();
        callers.into_iter().for_each(|caller| assert_eq!(caller.finish(), expected));
        assert_eq!(origin.calls(), [Call::Load(key)]);
        assert_eq!((cache.get(&key), cache.__validate()), (expected.ok(), 0));
    }
}

#[test]
fn a_future_claims_nothing_until_it_is_polled() {
    let (cache, origin) = (Cache::new(10), Origin::new());
    let idle = cache.get_or_load_async(&1, pending::<Result<u64, Down>>);
    assert_eq!(at_once(load(&cache, &origin, 1)), Ok(1));
    assert_eq!(at_once(idle), Ok(1));
}

#[test]
fn a_waiter_takes_over_from_each_of_hundreds_of_cancelled_leaders() {
    let (cache, origin) = (Cache::new(10), Origin::held());
    let mut leader = start(load(&cache, &origin, 1));
    let mut bystander = start(load(&cache, &origin, 1));
    for _ in 0..500 {
        let heir = start(load(&cache, &origin, 1));
        assert_eq!(origin.calls(), [Call::Load(1)]);
        drop(leader);
        leader = heir.waits();
        bystander = bystander.waits();
    }
    origin.release();
    assert_eq!([leader.finish(), bystander.finish()], [Ok(1), Ok(1)]);
    assert_eq!(cache.__validate(), 0);
}

#[test]
fn an_heir_that_is_cancelled_before_it_runs_strands_nobody() {
    let (cache, origin) = (Cache::new(10), Origin::held());
    let [leader, heir, last] = [(); 3].map(|()| start(load(&cache, &origin, 1)));
    drop((leader, heir));
    origin.release();
    assert_eq!((last.finish(), cache.__validate()), (Ok(1), 0));
}

#[test]
fn a_cancelled_waiter_leaves_the_load_alone() {
    let (cache, origin) = (Cache::new(10), Origin::held());
    let [leader, quitter, waiter] = [(); 3].map(|()| start(load(&cache, &origin, 1)));
    drop(quitter);
    origin.release();
    assert_eq!([leader.finish(), waiter.finish()], [Ok(1), Ok(1)]);
    assert_eq!(origin.calls(), [Call::Load(1)]);
}

#[test]
fn a_panic_goes_to_the_leader_and_an_error_to_its_waiters() {
    let (cache, origin) = (Cache::new(10), Origin::held());
    let [leader, waiter] = [(); 2].map(|()| start(load(&cache, &origin, PANICKING)));
    origin.release();
    assert!(catch_unwind(AssertUnwindSafe(|| leader.finish())).unwrap_err().is::<Explosion>());
    assert_eq!(waiter.finish(), Err(LoadError::Panicked));
    assert_eq!(at_once(cache.get_or_load_async(&PANICKING, || origin.fetch(5))), Ok(5));
}

#[test]
fn a_waiter_with_another_error_type_loads_for_itself() {
    let (cache, origin) = (Cache::new(10), Origin::held());
    let leader = start(load(&cache, &origin, FAILING));
    let waiter = start(cache.get_or_load_async(&FAILING, || async { Ok::<_, String>(5) }));
    origin.release();
    assert_eq!((leader.finish(), waiter.finish()), (down(), Ok(5)));
}

#[test]
fn every_write_beats_an_older_load_whose_waiters_still_get_its_value() {
    for (name, write, left) in WRITES {
        let (cache, origin) = (Cache::new(10), Origin::held());
        let [leader, waiter] = [(); 2].map(|()| start(load(&cache, &origin, 1)));
        write(&cache);
        origin.release();
        assert_eq!([leader.finish(), waiter.finish()], [Ok(1), Ok(1)], "{name}");
        assert_eq!((cache.get(&1), cache.__validate()), (left, 0), "{name}");
    }
}

#[test]
fn a_thread_waits_for_a_task_and_takes_over_if_that_is_cancelled() {
    for (cancelled, expected) in [(false, 1), (true, 2)] {
        let (cache, origin) = (Cache::<Key, u64>::new(10), Origin::held());
        let key = Key(1);
        let leader = start(cache.get_or_load_async(&key, || origin.fetch(1)));
        let handle = cache.clone();
        let thread = spawn_waiter(move || handle.get_or_insert_with(&Key(1), || 2));
        origin.release();
        if cancelled {
            drop(leader);
        } else {
            assert_eq!(leader.finish(), Ok(1));
        }
        assert_eq!((thread.join(), cache.get(&Key(1))), (expected, Some(expected)));
    }
}

#[test]
fn a_task_waits_for_a_thread() {
    let (cache, origin) = (Cache::new(10), Origin::held());
    std::thread::scope(|scope| {
        let leader = scope.spawn(|| cache.get_or_load(&1, || block_on(origin.fetch(1))));
        test_support::eventually(|| !origin.calls().is_empty());
        let waiter = start(load(&cache, &origin, 1));
        origin.release();
        assert_eq!([leader.join().unwrap(), waiter.finish()], [Ok(1), Ok(1)]);
    });
    assert_eq!(origin.calls(), []);
}

/// Loads `key` with a loader that gives way once, and then needs `needed`. A cycle there gives 0.
async fn load_needing(cache: &Numbers, origin: &Origin, key: u64, needed: u64) -> u64 {
    let loader = || async {
        origin.fetch(key).await?;
        yield_now().await;
        match cache.get_or_load_async(&needed, || async { Ok::<_, Down>(500) }).await {
            Err(LoadError::Cycle) => Ok::<_, Down>(0),
            other => Ok(other.unwrap() + 1),
        }
    };
    cache.get_or_load_async(&key, loader).await.unwrap()
}

#[test]
fn a_loader_that_asks_for_its_own_key_gets_an_error() {
    assert_eq!(at_once(load_needing(&Cache::new(10), &Origin::new(), 1, 1)), 0);
}

#[test]
fn only_the_wait_that_closes_a_cycle_of_three_is_refused() {
    let (cache, origin) = (Cache::new(10), Origin::held());
    let [a, b, c] = [(1, 2), (2, 3), (3, 1)]
        .map(|(key, needed)| start(load_needing(&cache, &origin, key, needed)));
    origin.release();
    let (a, b) = (a.waits(), b.waits());
    assert_eq!([c.finish(), b.finish(), a.finish()], [0, 1, 2]);
}

#[test]
fn a_wait_that_a_loader_gave_up_is_no_part_of_a_cycle() {
    let (cache, first, second) = (Cache::new(10), Origin::held(), Origin::held());
    let needs_one = start(load_needing(&cache, &second, 2, 1));
    let one = start(cache.get_or_load_async(&1, || async {
        drop(start(load(&cache, &first, 2)));
        first.fetch(1).await
    }));
    second.release();
    let needs_one = needs_one.waits();
    first.release();
    assert_eq!((one.finish(), needs_one.finish()), (Ok(1), 2));
}

#[test]
fn work_that_cannot_fail_shares_a_value_but_not_an_error() {
    for (key, expected) in [(1, 1), (FAILING, 5)] {
        let (cache, origin) = (Cache::new(10), Origin::held());
        let leader = start(load(&cache, &origin, key));
        let waiter = start(cache.get_or_insert_with_async(&key, async || 5));
        origin.release();
        assert_eq!(leader.finish().is_ok(), key != FAILING);
        assert_eq!((waiter.finish(), cache.get(&key)), (expected, Some(expected)));
    }
}

#[test]
fn work_that_cannot_fail_runs_by_itself_where_it_would_wait_in_a_cycle() {
    let cache = Numbers::new(10);
    let init = async || cache.get_or_insert_with_async(&1, async || 5).await + 1;
    assert_eq!((at_once(cache.get_or_insert_with_async(&1, init)), cache.get(&1)), (6, Some(6)));
}
