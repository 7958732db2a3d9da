//! Hits allocate nothing, and nothing grows without a bound.

use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::Duration;

use cache_std::{Cache, ManualClock};
use test_support::alone;

use crate::allocator::{allocations, growth};

const HOUR: Duration = Duration::from_secs(3_600);
/// Room for the collector's bags, which come and go.
const SLACK: usize = 64 << 10;

#[test]
fn hits_and_plain_misses_allocate_nothing() {
    let (keys, clock) =
        ((0..500).map(|key| key.to_string()).collect::<Vec<_>>(), ManualClock::new());
    let plain = || Cache::<String, usize>::builder().max_entries(1_000);
    let weighted = Cache::builder().max_weight(1 << 20, |_, _| 9).on_removal(|_, _, _| {});
    let idle = plain().expire_after_access(HOUR).clock(clock.clone());
    for builder in [plain(), weighted, idle, plain().expire_after_write(HOUR)] {
        let builder = builder.loader(|key| Ok::<_, ()>(Some(key.len())));
        let cache = builder.build().unwrap();
        keys.iter().for_each(|key| _ = cache.load(key));
        // Writes leave the collector some upkeep, which the first reads do.
        (0..5_000).for_each(|_| _ = cache.get("0"));
        let count = allocations(|| {
            for key in keys.iter().map(String::as_str).cycle().take(5_000) {
                clock.advance(Duration::from_secs(1));
                assert_eq!((cache.get(key), cache.get("absent")), (Some(key.len()), None));
                assert_eq!(cache.read(key, |len| *len), Some(key.len()));
                assert_eq!(cache.get_or_insert_with(key, || 0), key.len());
                assert_eq!(cache.get_or_load(key, || Err(())), Ok(key.len()));
                assert_eq!(cache.load(key), Ok(Some(key.len())));
            }
        });
        assert_eq!(count, 0);
    }
}

#[test]
fn hits_allocate_nothing_while_a_reload_runs_or_the_queue_is_full() {
    let (clock, (enter, entered)) = (ManualClock::new(), sync_channel(0));
    let builder = Cache::<String, u8>::builder().max_entries(10).clock(clock.clone());
    // The reload stops at the second message, until the receiver is dropped.
    let builder =
        builder.loader(move |_| enter.send(()).and_then(|()| enter.send(())).map(|()| None));
    let cache = builder.refresh_after_write(HOUR).refresh_threads(1).refresh_queue(1);
    let (cache, keys) = (cache.build().unwrap(), ["running", "queued", "left out"]);
    keys.iter().for_each(|&key| _ = cache.insert(key.to_owned(), 1));
    clock.advance(HOUR);
    let hit = |key: &str| assert_eq!(cache.load(key), Ok(Some(1)));
    hit("running");
    entered.recv().unwrap();
    let hits = || keys.into_iter().cycle().take(3_000).for_each(hit);
    hits();
    assert_eq!(allocations(hits), 0);
}

#[test]
fn a_warm_cache_seldom_allocates_for_an_insert() {
    let cache = Cache::new(20_000);
    (0..40_000u64).for_each(|key| _ = cache.insert(key, key));
    let count = allocations(|| (40_000..60_000).for_each(|key| _ = cache.insert(key, key)));
    // What is left is the collector's bag for each grace period.
    assert!(count < 20_000 / 20, "{count}");
}

#[test]
fn the_greatest_capacity_allocates_little_and_the_cache_knows_its_size() {
    alone(|| {
        for entries in [1, 30_000u64] {
            let mut cache = None;
            let bytes = growth(|| {
                let cache = cache.insert(Cache::new(u64::MAX));
                (0..entries).for_each(|key| _ = cache.insert(key, key));
            });
            assert!(bytes < (1 << 20) + 100 * entries as usize, "{bytes}");
            let reported = cache.unwrap().memory().total_bytes();
            assert!(bytes.abs_diff(reported) < SLACK, "{reported} reported, {bytes} held");
        }
    });
}

#[test]
fn a_flood_of_keys_through_a_tiny_cache_leaves_nothing_behind() {
    const KEYS: u64 = if cfg!(debug_assertions) { 100_000 } else { 1_000_000 };
    alone(|| {
        let clock = ManualClock::new();
        let cache = Cache::<u64, String>::builder()
            .max_entries(8)
            .expire_after_write(HOUR)
            .clock(clock.clone())
            .on_removal(|_, _, _| {})
            .loader(|key| match key % 8 {
                0 => Err(key.to_string()),
                1 => Ok(None),
                _ => Ok(Some(key.to_string())),
            })
            .build()
            .unwrap();
        let load = |key| {
            clock.advance(Duration::from_secs(100));
            drop(cache.load(&key));
        };
        (0..2_000).for_each(load);
        let bytes = growth(|| (2_000..KEYS).for_each(load));
        assert!(bytes < SLACK, "{bytes}");
        assert_eq!(cache.__validate(), 0);
    });
}

#[test]
fn handles_do_not_pile_up_on_a_thread_that_outlives_many_caches() {
    alone(|| {
        let ((send, caches), (done, finished)) =
            (sync_channel::<Cache<u8, u8>>(0), sync_channel(0));
        let visitor = thread::spawn(move || {
            caches
                .into_iter()
                .map(|cache| cache.get(&1))
                .for_each(|found| done.send(found).unwrap());
        });
        let come_and_go = |rounds| {
            for _ in 0..rounds {
                for cache in [(); 3].map(|()| Cache::new(10)) {
                    (0..3).for_each(|value| _ = cache.insert(1, value));
                    send.send(cache.clone()).unwrap();
                    assert_eq!(finished.recv(), Ok(Some(2)));
                }
            }
        };
        come_and_go(5);
        let bytes = growth(|| come_and_go(200));
        assert!(bytes < SLACK, "{bytes}");
        drop(send);
        visitor.join().unwrap();
    });
}

#[test]
fn handles_do_not_pile_up_in_a_cache_that_outlives_many_threads() {
    alone(|| {
        let cache = Cache::new(10);
        cache.insert(1, 1);
        let come_and_go = |threads| {
            for _ in 0..threads {
                let cache = cache.clone();
                assert_eq!(thread::spawn(move || cache.get(&1)).join().unwrap(), Some(1));
            }
        };
        come_and_go(20);
        let bytes = growth(|| come_and_go(500));
        assert!(bytes < SLACK, "{bytes}");
    });
}
