//! Computes that take turns by key, and run their closure once.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cache_std::Change::{Keep, Put, Remove, Update};
use cache_std::{Cache, Change, ManualClock, RemovalCause};
use test_support::origin::Origin;
use test_support::tasks::{at_once, block_on, start, yield_now};
use test_support::{Notices, SECOND, WRITES, explode, in_parallel, watchdog};

fn add_one(count: Option<&u64>) -> Change<u64> {
    Put(count.unwrap_or(&0) + 1)
}

#[test]
fn each_change_takes_effect_and_is_reported() {
    let notices = Notices::new();
    let cache =
        Cache::<u64, u64>::builder().max_entries(9).on_removal(notices.listener()).build().unwrap();
    let steps = [
        (None, Keep, None),
        (None, Remove, None),
        (None, Put(1), Some(1)),
        (Some(1), Keep, Some(1)),
        (Some(1), Update(2), Some(2)),
        (Some(2), Remove, None),
    ];
    for (before, change, after) in steps {
        let decide = |seen: Option<&u64>| {
            assert_eq!(seen.copied(), before);
            change
        };
        assert_eq!((cache.compute_once(&1, decide), cache.get(&1)), (after, after));
    }
    assert_eq!(notices.take(), [(1, 1, RemovalCause::Replaced), (1, 2, RemovalCause::Explicit)]);
}

#[test]
fn threads_tasks_and_plain_computes_lose_no_update_and_rerun_no_closure() {
    let (cache, runs) = (Cache::<u64, u64>::new(9), Arc::new(AtomicU64::new(0)));
    let (shared, counter) = (cache.clone(), Arc::clone(&runs));
    in_parallel(6, move |thread| {
        let once = |count: Option<&u64>| (counter.fetch_add(1, SeqCst), add_one(count)).1;
        for _ in 0..500 {
            match thread % 3 {
                0 => shared.compute_once(&1, once),
                1 => block_on(shared.compute_once_async(&1, async |count| {
                    yield_now().await;
                    once(count.as_ref())
                })),
                _ => shared.compute(&1, add_one),
            };
        }
    });
    assert_eq!((cache.get(&1), runs.load(SeqCst), cache.__validate()), (Some(3000), 2000, 0));
}

#[test]
fn turns_come_in_order_whoever_is_cancelled_and_other_keys_do_not_wait() {
    let (cache, db) = (Cache::<u64, u64>::new(9), Origin::held());
    let append = |digit| {
        start(
            cache.compute_once_async(&1, move |old| async move { Put(old.unwrap() * 10 + digit) }),
        )
    };
    let first = start(cache.compute_once_async(&1, async |_| Put(db.fetch(1).await.unwrap())));
    let (second, third, fourth) = (append(2), append(3), append(4));
    drop((second, fourth));
    let (third, fifth) = (third.waits(), append(5));
    assert_eq!((cache.compute_once(&2, add_one), cache.get(&1)), (Some(1), None));
    db.release();
    let fifth = fifth.waits();
    assert_eq!([first.finish(), third.finish(), fifth.finish()], [1, 13, 135].map(Some));
}

#[test]
fn a_closure_that_is_cancelled_or_panics_changes_nothing_and_passes_its_turn_on() {
    let cache = Cache::<u64, u64>::new(9);
    cache.insert(1, 1);
    let hung = start(cache.compute_once_async(&1, |_| pending()));
    let next = start(cache.compute_once_async(&1, async |count| add_one(count.as_ref())));
    drop(hung);
    assert_eq!(next.finish(), Some(2));
    assert!(catch_unwind(AssertUnwindSafe(|| cache.compute_once(&1, |_| explode()))).is_err());
    assert_eq!((cache.compute_once(&1, add_one), cache.__validate()), (Some(3), 0));
}

#[test]
fn a_write_that_comes_meanwhile_wins() {
    for (name, write, left) in WRITES {
        watchdog(move || {
            let notices = Notices::new();
            let cache = Cache::builder().max_entries(9).on_removal(notices.listener());
            let cache = cache.build().unwrap();
            if name != "insert_if_absent" {
                cache.insert(1, 1);
            }
            assert_eq!(cache.compute_once(&1, |_| (write(&cache), Put(5)).1), Some(5));
            assert_eq!(cache.get(&1), left, "{name}");
            assert_eq!(notices.take().pop(), Some((1, 5, RemovalCause::NotStored)), "{name}");
        });
    }
}

#[test]
fn a_put_outlives_the_value_that_it_saw_unless_a_sweep_might_have_taken_that() {
    for (change, sweeps, left) in
        [(Put(2), false, Some(2)), (Put(2), true, None), (Update(2), false, None)]
    {
        let clock = ManualClock::new();
        let cache =
            Cache::<u64, u64>::builder().max_entries(9).clock(clock.clone()).build().unwrap();
        cache.insert_tagged_for(1, 1, SECOND, ["old"]);
        cache.compute_once(&1, |_| {
            clock.advance(SECOND);
            cache.run_maintenance();
            sweeps.then(|| cache.invalidate_tag("old"));
            change
        });
        assert_eq!(cache.get(&1), left);
    }
}

#[test]
fn a_compute_of_its_own_key_inside_a_closure_does_not_wait_for_itself() {
    let cache = Cache::<u64, u64>::new(9);
    let inner = async |_| Put(7);
    let outer = async |_| Put(cache.compute_once_async(&1, inner).await.unwrap() + 1);
    assert_eq!((at_once(cache.compute_once_async(&1, outer)), cache.get(&1)), (Some(8), Some(7)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ten_thousand_tasks_queue_for_one_key() {
    let cache = Cache::<String, u64>::new(9);
    let spawn = |_| {
        let cache = cache.clone();
        tokio::spawn(async move {
            let decide = async |count: Option<u64>| (yield_now().await, add_one(count.as_ref())).1;
            cache.compute_once_async("key", decide).await
        })
    };
    for task in Vec::from_iter((0..10_000).map(spawn)) {
        task.await.unwrap();
    }
    assert_eq!(cache.get("key"), Some(10_000));
}
