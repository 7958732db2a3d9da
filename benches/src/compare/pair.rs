//! Rows that set two caches of their own against each other.

use std::convert::Infallible;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

use super::entrant::Trial;
use super::round::{Round, Sample};
use super::throughput::{median_ratio, summarize, turns};
use super::workload::Workload;
use crate::contender::bytes::{self, Kibibytes};
use crate::contender::{Contender, Ours};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Pair {
    /// Hits through get_or_load_async, beside moka::future's try_get_with
    AsyncHits,
    /// Reads with statistics, beside reads without
    Stats,
    /// BytesCache's read of 1 KiB values, beside quick_cache holding `Arc<[u8]>` in the same 64 MiB
    BytesReads,
    /// Inserts of new keys into the same two, each from a borrowed slice
    BytesInserts,
}

impl Pair {
    pub fn workload(self) -> Workload {
        match self {
            Self::AsyncHits | Self::Stats | Self::BytesReads => Workload::Reads,
            Self::BytesInserts => Workload::Inserts,
        }
    }
}

#[derive(Serialize)]
pub struct Row {
    pub workload: Pair,
    pub threads: usize,
    pub mops: f64,
    pub baseline: &'static str,
    pub baseline_mops: f64,
    /// The median of each round's ratio.
    pub ratio: f64,
    /// These show that the two did like work. Absent when the workload has no reads.
    pub hit_percent: Option<f64>,
    pub baseline_hit_percent: Option<f64>,
}

pub fn measure(pair: Pair, round: &Round<'_>, rounds: u16) -> Row {
    let (baseline, sides): (_, [&dyn Fn() -> Sample; 2]) = match pair {
        Pair::AsyncHits => {
            ("moka::future", [&|| round.run::<OursAsync>(), &|| round.run::<MokaAsync>()])
        }
        Pair::Stats => {
            ("ours without", [&|| round.run::<OursWithStats>(), &|| round.run::<Ours>()])
        }
        Pair::BytesReads | Pair::BytesInserts => (
            "quick_cache",
            [&|| round.run::<Kibibytes<bytes::Ours>>(), &|| {
                round.run::<Kibibytes<bytes::QuickCache>>()
            }],
        ),
    };
    let mut samples = [Vec::new(), Vec::new()];
    for side in turns(&[0, 1], rounds) {
        samples[side].push(sides[side]());
    }
    let [ours, other] = samples.each_ref().map(|own| summarize(own, None));
    Row {
        workload: pair,
        threads: round.streams.len(),
        mops: ours.mops,
        baseline,
        baseline_mops: other.mops,
        ratio: median_ratio(&ours.round_mops, &other.round_mops),
        hit_percent: ours.hit_percent,
        baseline_hit_percent: other.hit_percent,
    }
}

/// Polls on the calling thread, so that no executor's cost hides the caches'.
#[inline]
fn finish<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}

struct OursAsync(Ours);

struct OursWithStats(Ours);

struct MokaAsync(moka::future::Cache<u64, u64>);

impl Contender for OursAsync {
    fn build(capacity: u64, ttl: Option<Duration>) -> Self {
        Self(Ours::build(capacity, ttl))
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        finish(self.0.get_or_load_async(&key, || async { Ok::<_, Infallible>(key) })).ok()
    }

    fn insert(&self, key: u64, value: u64) {
        self.0.insert(key, value);
    }
}

impl Contender for OursWithStats {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        Self(Ours::builder().max_entries(capacity).record_stats().build().expect("a valid bound"))
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.0.get(&key)
    }

    fn insert(&self, key: u64, value: u64) {
        self.0.insert(key, value);
    }
}

impl Contender for MokaAsync {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        Self(moka::future::Cache::new(capacity))
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        finish(self.0.try_get_with(key, async { Ok::<_, Infallible>(key) })).ok()
    }

    fn insert(&self, key: u64, value: u64) {
        finish(self.0.insert(key, value));
    }

    fn settle(&self) {
        finish(self.0.run_pending_tasks());
    }
}
