//! Rows that set two caches of their own against each other, on the reads of resident keys.

use std::convert::Infallible;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

use super::entrant::Trial;
use super::round::Round;
use super::throughput::{median, median_ratio};
use crate::contender::{Contender, Ours};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Pair {
    /// Hits through get_or_load_async, beside moka::future's try_get_with
    AsyncHits,
    /// Reads with statistics, beside reads without
    Stats,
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
}

pub fn measure(pair: Pair, round: &Round<'_>, rounds: u16) -> Row {
    let (baseline, sides): (_, [&dyn Fn() -> f64; 2]) = match pair {
        Pair::AsyncHits => (
            "moka::future",
            [&|| round.run::<OursAsync>().mops(), &|| round.run::<MokaAsync>().mops()],
        ),
        Pair::Stats => (
            "ours without",
            [&|| round.run::<OursWithStats>().mops(), &|| round.run::<Ours>().mops()],
        ),
    };
    let mut rates = [Vec::new(), Vec::new()];
    for first in 0..usize::from(rounds) {
        for side in [first % 2, 1 - first % 2] {
            rates[side].push(sides[side]());
        }
    }
    let ratio = median_ratio(&rates[0], &rates[1]);
    let [mops, baseline_mops] = rates.map(median);
    Row { workload: pair, threads: round.streams.len(), mops, baseline, baseline_mops, ratio }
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
