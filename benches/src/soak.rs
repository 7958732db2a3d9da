//! Runs the stress test's load for as long as asked, and watches resident memory.
//!
//! The load ends the process at the first wrong value, leak, double drop, broken bound or hang.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;
use test_support::workload::{RANDOM, SCENARIOS, Scenario};

use crate::compare::memory::resident_bytes;
use crate::lab::oversubscribed::probe::{Entrant, Probe, most_live_over_budget};
use crate::output;

const SAMPLES_PER_SCENARIO: u32 = 10;
/// Live values are watched at the end, for this part of half the time again.
const PARTS_FOR_LIVE_VALUES: u32 = 4;
const THREADS_PER_CORE: u32 = 16;
const MIB: f64 = (1 << 20) as f64;
/// The largest cache holds a few MiB. The rest is for the allocator's arena in each thread.
const MAX_GROWTH_MIB: f64 = 64.0;

#[derive(clap::Args)]
pub struct Args {
    /// How long to run. Half goes to random settings, and the chosen scenarios share the rest
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,

    /// Chooses the settings and the calls, though not how the threads interleave [default: random]
    #[arg(long)]
    seed: Option<u32>,
}

#[derive(Serialize)]
pub struct Report {
    seed: u32,
    scenarios: Vec<Run>,
    /// The peak of the values not yet dropped, with many threads a core.
    live_over_budget: f64,
}

#[derive(Serialize)]
struct Run {
    name: &'static str,
    operations: u64,
    samples: Vec<Sample>,
}

#[derive(Clone, Copy, Serialize)]
struct Sample {
    /// Since the command started.
    seconds: f64,
    resident_mib: f64,
}

pub fn run(args: &Args) -> Result<Report> {
    let seed = args.seed.unwrap_or_else(|| fastrand::u32(..));
    let (half, start) = (Duration::from_secs(args.seconds.into()) / 2, Instant::now());

    let (mut watch, mut operations) = (Watch::new(RANDOM, half, start), 0);
    for seed in u64::from(seed).. {
        operations += Scenario::run_random(seed).operations;
        if !watch.goes_on() {
            break;
        }
    }
    let mut scenarios = vec![watch.finish(operations)?];

    for scenario in SCENARIOS {
        let mut watch = Watch::new(scenario.name, half / SCENARIOS.len() as u32, start);
        let tally = scenario.run(seed.into(), |_| watch.goes_on());
        scenarios.push(watch.finish(tally.operations)?);
    }
    let live_over_budget = watch_live_values(half / PARTS_FOR_LIVE_VALUES)?;
    Ok(Report { seed, scenarios, live_over_budget })
}

/// Fails if values that await their drop pass their bound, while readers are being preempted.
fn watch_live_values(length: Duration) -> Result<f64> {
    let threads = THREADS_PER_CORE * std::thread::available_parallelism()?.get() as u32;
    let probe = Probe { entrant: Entrant::Ours, threads, millis: length.as_millis() as u64 };
    let (live, bound) = (probe.run_in_child()?.live_over_budget, most_live_over_budget(threads));
    ensure!(
        live <= bound,
        "a broken bound: live values reached {live:.2} times the budget, past {bound:.2}"
    );
    Ok(live)
}

/// Keeps the time of one scenario, and samples memory as it goes.
struct Watch {
    name: &'static str,
    length: Duration,
    /// When the command started.
    start: Instant,
    begun: Instant,
    samples: Vec<Sample>,
    healthy: Result<()>,
}

impl Watch {
    fn new(name: &'static str, length: Duration, start: Instant) -> Self {
        Self { name, length, start, begun: Instant::now(), samples: Vec::new(), healthy: Ok(()) }
    }

    fn goes_on(&mut self) -> bool {
        let elapsed = self.begun.elapsed();
        if elapsed >= self.length * self.samples.len() as u32 / SAMPLES_PER_SCENARIO {
            self.healthy = sample(self.name, self.start, &mut self.samples);
        }
        self.healthy.is_ok() && elapsed < self.length
    }

    fn finish(self, operations: u64) -> Result<Run> {
        self.healthy.map(|()| Run { name: self.name, operations, samples: self.samples })
    }
}

/// This finds the leaks that no count sees, such as of waiters.
fn sample(name: &str, start: Instant, samples: &mut Vec<Sample>) -> Result<()> {
    let (seconds, resident_mib) = (start.elapsed().as_secs_f64(), resident_bytes()? as f64 / MIB);
    eprintln!("{seconds:8.1} s {resident_mib:8.1} MiB  {name}");
    samples.push(Sample { seconds, resident_mib });
    let growth = resident_mib - samples[0].resident_mib;
    ensure!(growth <= MAX_GROWTH_MIB, "a leak: resident memory grew by {growth:.0} MiB ({name})");
    Ok(())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = ["Scenario", "Operations", "First MiB", "Peak MiB", "Last MiB"];
        let mut table = output::table(header.map(String::from));
        for Run { name, operations, samples } in &self.scenarios {
            let resident = || samples.iter().map(|sample| sample.resident_mib);
            let figures = [resident().next(), resident().reduce(f64::max), resident().next_back()];
            let figures = figures.into_iter().flatten().map(|mib| format!("{mib:.1}"));
            table.add_row([name.to_string(), operations.to_string()].into_iter().chain(figures));
        }
        let Self { seed, live_over_budget: live, .. } = self;
        write!(
            f,
            "No fault with seed {seed}. Live values peaked at {live:.2} of a budget. Resident memory:\n\n{table}"
        )
    }
}
