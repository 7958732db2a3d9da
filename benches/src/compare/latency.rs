//! The slowest inserts, on one thread, while a cache does its rare and heavy work.
//!
//! Each round is a child process, so that no cache pays for what another freed. A maximum is
//! easily the scheduler's doing, so no insert counts for longer than the thread really ran in its
//! group of inserts, and each figure is the median over the rounds.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use cpu_time::ThreadTime;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::entrant::{Entrant, Trial};
use super::keys::scramble;
use super::throughput::{median, turns};
use crate::contender::Contender;
use crate::{child, output};

/// The hidden command that the child runs.
pub const PROBE_COMMAND: &str = "latency-probe";

/// Our sketch and moka's are each halved at least once in this many.
const AGEING_INSERTS_PER_ENTRY: u64 = 25;
/// A lifetime of this for each entry lets the slowest cache fill before any expires.
const LIFETIME_PER_ENTRY: Duration = Duration::from_micros(5);
/// Inserts between two readings of the thread's processor time, which takes a system call.
const GROUP: usize = 32;
const SIGNIFICANT_DIGITS: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// From empty to full
    Growth,
    /// New keys into a full cache, for long enough that its sketch ages
    Ageing,
    /// A cacheful of new keys, into a full cache whose entries have all expired
    MassExpiry,
}

#[derive(Serialize)]
pub struct Row {
    pub phase: Phase,
    pub capacity: u32,
    pub inserts: u64,
    pub caches: BTreeMap<Entrant, Latency>,
}

/// In microseconds, including one reading of the clock.
#[derive(Deserialize, Serialize)]
pub struct Latency {
    pub p50_us: f64,
    pub p99_9_us: f64,
    pub max_us: f64,
}

impl Phase {
    fn admits(self, entrant: Entrant) -> bool {
        match self {
            Self::Growth => true,
            Self::Ageing => entrant.is_bounded(),
            Self::MassExpiry => entrant.has_expiry(),
        }
    }

    fn timed_inserts(self, capacity: u32) -> u64 {
        match self {
            Self::Growth | Self::MassExpiry => capacity.into(),
            Self::Ageing => AGEING_INSERTS_PER_ENTRY * u64::from(capacity),
        }
    }
}

pub fn measure(
    phase: Phase,
    capacity: u32,
    rounds: u16,
    entrants: &BTreeSet<Entrant>,
) -> Result<Row> {
    let entrants: Vec<_> = entrants.iter().copied().filter(|&one| phase.admits(one)).collect();
    let mut samples = BTreeMap::<_, Vec<Latency>>::new();
    for entrant in turns(&entrants, rounds) {
        let name = output::name(&entrant);
        let sample =
            child::run(PROBE_COMMAND, &[name.clone(), output::name(&phase), capacity.to_string()])
                .with_context(|| format!("cannot time the inserts of {name}"))?;
        samples.entry(entrant).or_default().push(sample);
    }
    let caches = samples.iter().map(|(&entrant, own)| (entrant, medians(own))).collect();
    Ok(Row { phase, capacity, inserts: phase.timed_inserts(capacity), caches })
}

fn medians(rounds: &[Latency]) -> Latency {
    let of = |figure: fn(&Latency) -> f64| median(rounds.iter().map(figure).collect());
    Latency {
        p50_us: of(|round| round.p50_us),
        p99_9_us: of(|round| round.p99_9_us),
        max_us: of(|round| round.max_us),
    }
}

/// One round, and the child's arguments.
#[derive(clap::Args)]
pub struct Probe {
    entrant: Entrant,
    phase: Phase,
    capacity: u32,
}

impl Probe {
    /// Measures in this process.
    pub fn run_here(&self) -> Result<Latency> {
        self.entrant.enter(self)
    }
}

impl Trial for Probe {
    type Outcome = Result<Latency>;

    fn run<C: Contender>(&self) -> Result<Latency> {
        let Self { phase, capacity, .. } = *self;
        let ttl = (phase == Phase::MassExpiry).then(|| LIFETIME_PER_ENTRY * capacity);
        let cache = C::build(capacity.into(), ttl);
        let mut keys = (0..).map(scramble);
        if phase != Phase::Growth {
            keys.by_ref().take(capacity as usize).for_each(|key| cache.insert(key, key));
            cache.settle();
        }
        thread::sleep(ttl.unwrap_or_default());

        let mut nanos = Histogram::<u64>::new(SIGNIFICANT_DIGITS)?;
        let mut keys = keys.take(phase.timed_inserts(capacity) as usize).peekable();
        let mut group = Vec::with_capacity(GROUP);
        while keys.peek().is_some() {
            let running = ThreadTime::try_now()?;
            group.extend(keys.by_ref().take(GROUP).map(|key| {
                let start = Instant::now();
                cache.insert(key, key);
                start.elapsed()
            }));
            let ran_for = running.try_elapsed()?;
            for time in group.drain(..) {
                nanos.record(time.min(ran_for).as_nanos() as u64)?;
            }
        }
        let micros = |quantile| nanos.value_at_quantile(quantile) as f64 / 1e3;
        Ok(Latency { p50_us: micros(0.5), p99_9_us: micros(0.999), max_us: micros(1.0) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_stalled_round_does_not_decide_the_maximum() {
        let rounds =
            [40.0, 9_000.0, 30.0].map(|max_us| Latency { p50_us: 1.0, p99_9_us: 2.0, max_us });
        assert_eq!(medians(&rounds).max_us, 40.0);
    }
}
