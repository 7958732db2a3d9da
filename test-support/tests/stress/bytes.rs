//! Many threads on values whose sizes shift. `scripts/sanitize` runs it too.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use cache_std::{BytesCache, ManualClock, RemovalCause};
use test_support::Rng;
use test_support::bytes::*;

const SECOND: Duration = Duration::from_secs(1);
const THREADS: u64 = 4;
const KEYS: usize = 3000;
const CALLS_PER_PHASE: usize = 1500;
const PHASES: [usize; 5] = [200, 20_000, 1200, 100_000, 5000];

/// A value follows from its key and its length, so any other bytes show.
fn check(key: &[u8], bytes: &[u8]) {
    assert!(bytes == value(number(key), bytes.len()), "a value is corrupt");
}

/// Returns how many values it stored, and how many it read.
fn work(cache: &BytesCache, clock: &ManualClock, start: &Barrier, thread: u64) -> [u64; 2] {
    let (mut rng, mut stored, mut hits) = (Rng::new(thread), 0, 0);
    let budget = cache.capacity();
    start.wait();
    for most in PHASES {
        for _ in 0..CALLS_PER_PHASE {
            let number = rng.index(KEYS) as u64;
            match rng.index(1000) {
                0 => cache.set_capacity(budget >> rng.index(2)).unwrap(),
                1..4 => cache.run_maintenance(),
                4 => cache.iter().take(50).for_each(|(key, bytes)| check(&key, &bytes)),
                5..10 => clock.advance(SECOND),
                10..100 => _ = cache.invalidate(&key(number)),
                100..550 => {
                    let check_twice = |bytes: &[u8]| {
                        check(&key(number), bytes);
                        if number.is_multiple_of(64) {
                            thread::yield_now();
                            check(&key(number), bytes);
                        }
                    };
                    hits += u64::from(cache.read(&key(number), check_twice).is_some());
                }
                _ => {
                    cache
                        .insert(&key(number), value(number, most / 2 + rng.index(most / 2)))
                        .unwrap();
                    stored += 1;
                }
            }
        }
    }
    [stored, hits]
}

#[test]
fn values_stay_whole_and_each_is_reported_once() {
    for (budget, idle) in [(2 * MIB, None), (16 * MIB, Some(20 * SECOND))] {
        let (clock, counts) = (ManualClock::new(), Arc::new([0, 0].map(AtomicU64::new)));
        let heard = Arc::clone(&counts);
        let mut builder =
            builder(budget).clock(clock.clone()).on_removal(move |key, bytes, cause| {
                check(key, bytes);
                heard[usize::from(cause == RemovalCause::Evicted)].fetch_add(1, Relaxed);
            });
        if let Some(idle) = idle {
            builder = builder.expire_after_access(idle);
        }
        let (cache, start) = (&builder.build().unwrap(), &Barrier::new(THREADS as usize));
        let clock = &clock;
        let tallies = thread::scope(|scope| {
            let spawn = |thread| scope.spawn(move || work(cache, clock, start, thread));
            let threads: Vec<_> = (0..THREADS).map(spawn).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
        });
        let [stored, hits] = [0, 1].map(|i| tallies.iter().map(|tally| tally[i]).sum::<u64>());
        let [others, evicted] = [0, 1].map(|i| counts[i].load(Relaxed));
        assert_eq!(stored, others + evicted + cache.len() as u64);
        assert!(hits > 0 && evicted > 0, "{hits} hits, {stored} stored");
        cache.run_maintenance();
        audit(cache);
    }
}

/// The cache is never more than half full, so a miss can only come from a move.
#[test]
fn a_read_never_misses_an_entry_that_only_moves() {
    let builder = builder(2 * MIB).clock(ManualClock::new()).expire_after_access(SECOND);
    let cache = builder.build().unwrap();
    let churn = |passes: Receiver<()>| {
        for round in 1..30 {
            // A reader that stalled for many rounds would use up the memory, and fail the inserts.
            passes.try_iter().for_each(drop);
            passes.recv().expect("the reader failed");
            // Each old entry gets a page with new ones, which then leave.
            for number in 0..400 {
                let number = if number % 4 == 0 { number } else { round * 400 + number };
                let stored = cache.insert(&key(number), value(number, 300));
                assert!(stored.is_ok() || number >= 400, "{stored:?}");
            }
            thin(&cache, round * 400..round * 400 + 400);
            cache.run_maintenance();
        }
    };
    fill(&cache, 0..400, 300);
    let kept = thin(&cache, 0..400);
    thread::scope(|scope| {
        let (passed, passes) = channel();
        scope.spawn(move || churn(passes));
        while passed.send(()).is_ok() {
            assert!(
                kept.iter().all(|&number| has(&cache, number) && cache.contains_key(&key(number)))
            );
        }
    });
    audit(&cache);
}
