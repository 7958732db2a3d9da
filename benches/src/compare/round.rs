//! One timed round of one cache.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::entrant::Trial;
use super::workload::{BATCH, Scale, Tally, Workload};
use crate::contender::Contender;

/// All that decides a round, but for the cache.
pub struct Round<'a> {
    pub workload: Workload,
    pub scale: Scale,
    /// One for each thread, and at least one.
    pub streams: &'a [Vec<u64>],
    pub duration: Duration,
}

/// The work done between two moments.
#[derive(Clone, Copy)]
pub struct Sample {
    pub tally: Tally,
    start: Instant,
    end: Instant,
}

impl Sample {
    /// Millions of operations a second.
    pub fn mops(&self) -> f64 {
        self.tally.operations as f64 / (self.end - self.start).as_secs_f64() / 1e6
    }

    /// Spans both, because adding up rates would overcount threads that take turns on a core.
    fn merge(self, other: Self) -> Self {
        Self {
            tally: self.tally.plus(other.tally),
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }
}

/// Starts and stops the threads. It has its cache lines to itself, since they all poll it.
#[repr(align(128))]
struct Signals {
    warm: Barrier,
    stop: AtomicBool,
}

impl Trial for Round<'_> {
    type Outcome = Sample;

    /// Builds a new cache each time, so that a lucky hash seed or heap layout decides only one round.
    fn run<C: Contender>(&self) -> Sample {
        self.run_on(&self.workload.prepare::<C>(self.scale))
    }
}

impl Round<'_> {
    pub fn run_on(&self, cache: &impl Contender) -> Sample {
        let signals =
            &Signals { warm: Barrier::new(self.streams.len() + 1), stop: AtomicBool::new(false) };
        thread::scope(|scope| {
            let spawn = |stream| scope.spawn(move || self.work(cache, stream, signals));
            let workers: Vec<_> = self.streams.iter().map(Vec::as_slice).map(spawn).collect();
            signals.warm.wait();
            thread::sleep(self.duration);
            signals.stop.store(true, Relaxed);
            workers
                .into_iter()
                .map(|worker| worker.join().expect("a worker panicked"))
                .reduce(Sample::merge)
                .expect("a round has a thread")
        })
    }

    fn work(&self, cache: &impl Contender, stream: &[u64], signals: &Signals) -> Sample {
        let mut batches = (stream.chunks(BATCH).cycle().zip(0..))
            .map(|(keys, batch)| self.workload.run_batch(cache, keys, batch));

        let warm_up = self.workload.warm_up_operations(self.scale) as usize;
        let warm_up_batches = warm_up.div_ceil(BATCH * self.streams.len());
        // A worker that panics must still reach the barrier, or the run would hang.
        let warmed = panic::catch_unwind(AssertUnwindSafe(|| {
            batches.by_ref().take(warm_up_batches).for_each(drop);
        }));
        signals.warm.wait();
        warmed.unwrap_or_else(|payload| panic::resume_unwind(payload));

        let start = Instant::now();
        let mut tally = Tally::default();
        for batch in batches {
            tally = tally.plus(batch);
            if signals.stop.load(Relaxed) {
                break;
            }
        }
        let end = Instant::now();
        Sample { tally, start, end }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contender::{Ours, Papaya, strings};

    const SCALE: Scale = Scale { capacity: 1_024, resident_keys: 200, requested_keys: 20_000 };

    /// Runs two threads, and returns their tally with the number of entries left.
    fn run<C: Contender>(workload: Workload) -> (Tally, Option<u64>) {
        let cache: C = workload.prepare(SCALE);
        let round = Round {
            workload,
            scale: SCALE,
            streams: &workload.streams(SCALE, 2),
            duration: Duration::from_millis(2),
        };
        (round.run_on(&cache).tally, cache.entries())
    }

    #[test]
    fn reads_always_hit() {
        for workload in [Workload::Reads, Workload::ReadsTtl, Workload::OneKey] {
            let (tally, _) = run::<Ours>(workload);
            assert!(tally.operations > 0);
            assert_eq!(tally.hits, tally.operations, "{workload:?}");
        }
    }

    #[test]
    fn strings_hit_and_miss_as_integers_do() {
        let (reads, _) = run::<strings::Ours>(Workload::StringReads);
        assert_eq!(reads.hits, reads.operations);
        let (requests, _) = run::<strings::Ours>(Workload::StringGetOrInsert);
        assert!((1..requests.reads).contains(&requests.hits));
    }

    #[test]
    fn a_quarter_of_the_mix_updates_resident_keys() {
        let (tally, entries) = run::<Papaya>(Workload::Mixed);
        assert_eq!(4 * tally.hits, 3 * tally.operations);
        assert_eq!(entries, Some(SCALE.resident_keys));
    }

    #[test]
    fn inserts_never_repeat_a_key() {
        let (tally, entries) = run::<Papaya>(Workload::Inserts);
        let warm_up = Workload::Inserts.warm_up_operations(SCALE);
        assert_eq!(entries, Some(warm_up + tally.operations));
    }

    #[test]
    fn get_or_insert_both_hits_and_misses() {
        let (tally, _) = run::<Ours>(Workload::GetOrInsert);
        assert!((1..tally.reads).contains(&tally.hits));
    }
}
