//! Loads and refreshes, on threads and tasks.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread;

use cache_std::{Freshness, ManualClock, Task};
use futures_executor::block_on;
use test_support::SECOND;
use test_support::bytes::*;

#[test]
fn threads_share_one_load() {
    let (cache, loads, start) = (cache(MIB), AtomicU64::new(0), Barrier::new(4));
    let ask = || {
        start.wait();
        let load = || value(loads.fetch_add(1, SeqCst), 3000).to_vec();
        assert!(cache.get_or_insert_with(&key(0), load) == value(0, 3000));
    };
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(ask)));
    assert_eq!(loads.into_inner(), 1);
}

#[test]
fn a_task_waits_for_the_load_of_another() {
    let (cache, context) = (cache(MIB), &mut Context::from_waker(Waker::noop()));
    let mut polls = [Poll::Pending, Poll::Ready(b"first".to_vec())].into_iter();
    let origin = || poll_fn(move |_| polls.next().unwrap());
    let mut leader = pin!(cache.get_or_insert_with_async(b"k", origin));
    let mut waiter = pin!(cache.get_or_load_async(b"k", || async { Err("loaded twice") }));
    assert!(
        leader.as_mut().poll(context).is_pending() && waiter.as_mut().poll(context).is_pending()
    );
    assert_eq!(block_on(leader), b"first");
    assert_eq!(block_on(waiter).unwrap(), b"first");
    assert_eq!(cache.get(b"k").unwrap(), b"first");
}

#[test]
fn a_load_that_fails_is_overtaken_or_is_too_large_stores_nothing() {
    let cache = cache(MIB);
    let failed = cache.get_or_load(b"k", || Err("down")).unwrap_err();
    assert!(failed.to_string().contains("down"));
    assert!(cache.get_or_insert_with(b"k", || value(0, MIB).to_vec()) == value(0, MIB));
    assert!(cache.is_empty());

    let overtaken = cache.get_or_insert_with(b"k", || {
        cache.insert(b"k", b"newer").unwrap();
        b"older".to_vec()
    });
    assert_eq!((overtaken, cache.get(b"k").unwrap()), (b"older".to_vec(), b"newer".to_vec()));
    audit(&cache);
}

#[test]
fn a_blocking_loader_refreshes_behind_a_hit_and_remembers_absences() {
    let (clock, loads) = (ManualClock::new(), Arc::new(AtomicU64::new(0)));
    let (counter, (replaced, was_replaced)) = (Arc::clone(&loads), mpsc::channel());
    let cache = builder(MIB)
        .clock(clock.clone())
        .on_removal(move |_, value, _| replaced.send(value.to_vec()).unwrap())
        .loader(move |key| {
            let version = counter.fetch_add(1, SeqCst) as u8;
            Ok::<_, Infallible>((key != b"none").then(|| vec![version]))
        })
        .refresh_after_write(SECOND)
        .negative_ttl(SECOND)
        .build()
        .unwrap();
    assert_eq!(cache.load(b"k").unwrap(), Some(vec![0]));
    clock.advance(SECOND);
    assert_eq!(cache.load(b"k").unwrap(), Some(vec![0]));
    assert_eq!(was_replaced.recv_timeout(30 * SECOND).unwrap(), [0]);
    assert_eq!(cache.get(b"k"), Some(vec![1]));

    assert_eq!([b"none"; 2].map(|key| cache.load(key).unwrap()), [None, None]);
    assert_eq!(loads.load(SeqCst), 3);
}

#[test]
fn a_refresh_outlives_a_move_whether_it_lands_or_is_dropped() {
    let (clock, tasks) = (ManualClock::new(), Arc::new(Mutex::new(Vec::<Task>::new())));
    let spawned = Arc::clone(&tasks);
    let cache = builder(MIB)
        .clock(clock.clone())
        .async_loader(
            move |task| spawned.lock().unwrap().push(task),
            |key| async move { Ok::<_, Infallible>(Some(value(number(&key), 7).to_vec())) },
        )
        .refresh_after_write(SECOND)
        .refresh_tasks(100)
        .build()
        .unwrap();
    fill(&cache, 0..400, 500);
    let kept = thin(&cache, 0..400);
    let lengths = || kept.iter().map(|&n| block_on(cache.load(&key(n))).unwrap().unwrap().len());
    let take_tasks = || std::mem::take(&mut *tasks.lock().unwrap());

    clock.advance(SECOND);
    assert!(lengths().eq([500; 100]));
    compact(&cache, &kept);
    assert!(lengths().eq([500; 100]));
    let mut first = take_tasks();
    assert_eq!(first.len(), 100, "one reload for each key");
    first.drain(..).step_by(2).for_each(block_on);

    assert_eq!(lengths().filter(|&len| len == 7).count(), 50);
    take_tasks().into_iter().for_each(block_on);
    assert!(lengths().eq([7; 100]));
    audit(&cache);
}

#[test]
fn a_stale_value_outlives_a_move() {
    let clock = ManualClock::new();
    let builder = builder(MIB).clock(clock.clone()).expire_after_write(SECOND);
    let cache = builder.loader(|_| Err("down")).stale_if_error(10 * SECOND).build().unwrap();
    fill(&cache, 0..400, 500);
    let kept = thin(&cache, 0..400);
    clock.advance(10 * SECOND);
    let sparse = cache.memory().classes[0].bytes;
    cache.run_maintenance();
    assert!(cache.memory().classes[0].bytes < sparse / 2);

    for &number in &kept {
        let (bytes, freshness) = cache.load_with_freshness(&key(number)).unwrap().unwrap();
        assert!(bytes == value(number, 500) && freshness != Freshness::Fresh);
        assert!(!has(&cache, number));
    }
    clock.advance(SECOND);
    assert!(kept.iter().all(|&number| cache.load(&key(number)).is_err()));
}
