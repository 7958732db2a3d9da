//! An older save never overwrites a newer, whichever threads and calls remove the key.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, OnceLock};

use cache_std::{Builder, Cache, RemovalCause, WeakCache};
use test_support::tasks::{Tasks, block_on, start};
use test_support::{Notices, SECOND, eventually, explode, in_parallel, receive, spawn, watchdog};

fn values<V: Clone + Send + 'static>(heard: &Notices<u64, V>) -> Vec<V> {
    Vec::from_iter(heard.take().into_iter().map(|(_, value, _)| value))
}

fn on_tasks<V: Clone + Send + 'static>(
    builder: Builder<u64, V>,
    tasks: &Tasks,
    heard: &Notices<u64, V>,
) -> Builder<u64, V> {
    let heard = heard.clone();
    builder.async_on_removal(tasks.clone(), move |key, value, cause| {
        heard.push((key, value, cause));
        async {}
    })
}

/// A value whose first copy waits to be let go, and then panics unless it was sent a message.
#[derive(Default)]
struct Slow(u64, Mutex<Option<(Sender<()>, Receiver<()>)>>);

impl Clone for Slow {
    fn clone(&self) -> Self {
        if let Some((enter, gone)) = { self.1.lock().unwrap().take() } {
            enter.send(()).unwrap();
            gone.recv().unwrap_or_else(|_| explode());
        }
        Self(self.0, Mutex::default())
    }
}

#[test]
fn an_async_listener_hears_a_later_removal_after_one_whose_thread_is_slow() {
    for copy_panics in [false, true] {
        let (tasks, heard) = (Tasks::default(), Notices::new());
        let cache = on_tasks(Cache::builder().max_entries(9), &tasks, &heard).build().unwrap();
        let ((enter, entered), (go, gone)) = (channel(), channel());
        cache.insert(1, Slow(5, Mutex::new(Some((enter, gone)))));
        let shared = cache.clone();
        let replacer = spawn(move || _ = shared.insert(1, Slow(6, Mutex::default())));
        receive(&entered);
        cache.insert(1, Slow(7, Mutex::default()));
        cache.invalidate(&1);
        let load = start(cache.get_or_insert_with_async(&1, async || Slow::default()));
        tasks.run();
        if !copy_panics {
            go.send(()).unwrap();
        }
        drop(go);
        replacer.join();
        let load = load.waits();
        tasks.run();
        load.finish();
        let heard = Vec::from_iter(values(&heard).iter().map(|value| value.0));
        assert_eq!(heard, [5, 6, 7][usize::from(copy_panics)..]);
    }
}

#[test]
fn an_async_listener_hears_each_value_of_a_contended_key_in_the_order_of_the_writes() {
    let (tasks, heard) = (Tasks::default(), Notices::new());
    let cache = on_tasks(Cache::builder().max_entries(9), &tasks, &heard).build().unwrap();
    let shared = cache.clone();
    let add_one = |old: Option<&u64>| cache_std::Change::Put(old.map_or(0, |old| old + 1));
    in_parallel(4, move |_| (0..500).for_each(|_| _ = shared.compute(&1, add_one)));
    cache.invalidate(&1);
    tasks.run();
    assert_eq!(values(&heard), Vec::from_iter(0..2000));
}

#[test]
fn one_call_reports_its_removals_in_their_order() {
    let (heard, clock) = (Notices::new(), cache_std::ManualClock::new());
    let cache = Cache::<u64, u64>::builder()
        .max_entries(9)
        .hasher(test_support::Colliding(1))
        .expire_after_write(SECOND * 2);
    let cache = cache.clock(clock.clone()).on_removal(heard.listener()).build().unwrap();
    cache.insert(1, 5);
    clock.advance(SECOND);
    cache.insert(2, 6);
    clock.advance(SECOND);
    // It replaces its own entry, and then removes what has expired.
    cache.insert(2, 7);
    assert_eq!(heard.take(), [(2, 6, RemovalCause::Replaced), (1, 5, RemovalCause::Expired)]);
}

/// A cache in which key 1 holds 6, while another thread waits in the listener with the 5 that it
/// replaced. The closure lets that thread go, and waits for it.
fn stalled_in_a_replacement(heard: &Notices<u64, u64>) -> (Cache<u64, u64>, impl FnOnce() + use<>) {
    let ((enter, entered), (go, gone)) = (channel(), channel::<()>());
    let (log, gone) = (heard.clone(), Mutex::new(gone));
    let cache =
        Cache::<u64, u64>::builder().max_entries(9).on_removal(move |&key, &value, cause| {
            if value == 5 {
                enter.send(()).unwrap();
                _ = gone.lock().unwrap().recv();
            }
            log.push((key, value, cause));
        });
    let cache = cache.build().unwrap();
    cache.insert(1, 5);
    let first = cache.clone();
    let replacer = spawn(move || _ = first.insert(1, 6));
    receive(&entered);
    let release = move || {
        drop(go);
        replacer.join();
    };
    (cache, release)
}

#[test]
fn a_blocking_listener_hears_of_a_keys_last_value_last() {
    let heard = Notices::new();
    let (cache, release) = stalled_in_a_replacement(&heard);
    cache.insert(1, 7);
    let last = cache.clone();
    let remover = spawn(move || last.invalidate(&1));
    eventually(|| !cache.contains_key(&1));
    // Neither another key nor a replacement waits.
    cache.insert(2, 8);
    cache.invalidate(&2);
    (9..=10).for_each(|value| _ = cache.insert(1, value));
    assert_eq!(values(&heard), [6, 8, 9]);
    release();
    remover.join();
    assert_eq!(values(&heard), [5, 7]);
}

#[test]
fn a_value_whose_successor_is_refused_is_heard_of_last() {
    let heard = Notices::new();
    let (cache, release) = stalled_in_a_replacement(&heard);
    let last = cache.clone();
    let refused = spawn(move || _ = last.insert_for(1, 7, std::time::Duration::ZERO));
    eventually(|| !cache.contains_key(&1));
    // Gives a notice that does not wait the time to get ahead.
    (0..100).for_each(|_| std::thread::yield_now());
    release();
    refused.join();
    assert_eq!(values(&heard), [5, 6]);
}

#[test]
fn a_blocking_listener_saves_no_older_value_over_that_of_a_removal() {
    let heard = Notices::new();
    let log = heard.clone();
    let cache =
        Cache::<u64, u64>::builder().max_entries(9).on_removal(move |&key, &value, cause| {
            std::thread::yield_now();
            log.push((key, value, cause));
        });
    let (cache, next) = (cache.build().unwrap(), Mutex::new(0));
    in_parallel(6, move |_| {
        for _ in 0..100 {
            let mut next = next.lock().unwrap();
            *next += 1;
            cache.insert_if_absent(1, *next);
            drop(next);
            cache.invalidate(&1);
        }
    });
    assert!(values(&heard).is_sorted());
}

#[test]
fn a_removal_does_not_wait_for_a_listener_that_waits_for_it() {
    let own = Arc::new(OnceLock::<WeakCache<u64, u64>>::new());
    let (weak, (enter, entered)) = (Arc::clone(&own), channel());
    let cache = Cache::<u64, u64>::builder().max_entries(9).on_removal(move |_, &value, _| {
        if value == 5 {
            enter.send(()).unwrap();
            let cache = weak.get().unwrap().upgrade().unwrap();
            assert_eq!(cache.get_or_load(&2, || Err(())), Ok(22));
            cache.insert(3, 33);
        }
    });
    let cache = cache.build().unwrap();
    own.get_or_init(|| cache.downgrade());
    cache.insert(1, 5);
    watchdog(move || {
        let (shared, mut remover) = (cache.clone(), None);
        block_on(cache.get_or_insert_with_async(&2, async || {
            remover = Some(spawn(move || shared.invalidate(&1)));
            receive(&entered);
            cache.insert(1, 6);
            cache.invalidate(&1);
            22
        }));
        remover.unwrap().join();
        assert_eq!(cache.get(&3), Some(33));
    });
}
