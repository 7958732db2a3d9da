//! `compare`: throughput and memory beside the peers.

mod entrant;
mod keys;
pub mod memory;
mod pair;
mod report;
mod round;
mod throughput;
mod workload;

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use clap::builder::PossibleValue;
use clap::{ValueEnum, value_parser};

use self::entrant::Entrant;
use self::memory::Expiry;
use self::pair::Pair;
use self::report::Report;
use self::round::Round;
use self::workload::{Scale, Workload};
use crate::output;

/// Each thread has a key stream of up to 32 MiB, so a slip of the finger must not ask for millions.
const MAX_THREADS: i64 = 512;

#[derive(clap::Args)]
pub struct Args {
    /// Thread counts, separated by commas; each workload also runs on one thread
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "2")]
    #[arg(value_parser = value_parser!(u16).range(1..=MAX_THREADS))]
    threads: Vec<u16>,

    /// Timed runs of each cache on each row
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,

    /// The length of a timed run, in milliseconds
    #[arg(long, value_name = "MS", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    round_ms: u32,

    /// What to measure, separated by commas
    #[arg(long, value_delimiter = ',')]
    #[arg(default_values_t = Measurement::value_variants().to_vec(), value_enum)]
    workload: Vec<Measurement>,

    /// The caches to run, separated by commas; ratios need quick_cache
    #[arg(long, value_name = "CACHE", value_delimiter = ',')]
    #[arg(default_values_t = Entrant::value_variants().to_vec(), value_enum)]
    only: Vec<Entrant>,

    /// The capacity at which memory is measured, after three times as many inserts
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..))]
    memory_entries: u32,
}

/// A value of `--workload`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Measurement {
    Throughput(Workload),
    Pair(Pair),
    Memory,
}

impl ValueEnum for Measurement {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Measurement>> = LazyLock::new(|| {
            let workloads = Workload::value_variants().iter().copied();
            let throughput = workloads.map(Measurement::Throughput);
            throughput
                .chain(Pair::value_variants().iter().copied().map(Measurement::Pair))
                .chain([Measurement::Memory])
                .collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Throughput(workload) => workload.to_possible_value(),
            Self::Pair(pair) => pair.to_possible_value(),
            Self::Memory => Some(
                PossibleValue::new("memory")
                    .help("Resident bytes an entry, without and with a TTL"),
            ),
        }
    }
}

pub fn run(args: &Args) -> Result<Report> {
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, whose speeds mean nothing: use --release");
    }
    let measurements: BTreeSet<_> = args.workload.iter().copied().collect();
    let mut report = Report {
        caches: args.only.iter().copied().collect(),
        rounds: args.rounds,
        round_ms: args.round_ms,
        scale: Scale::STANDARD,
        throughput: Vec::new(),
        pairs: Vec::new(),
        memory: Vec::new(),
    };

    let progress = output::progress(measurements.len());
    for measurement in measurements {
        progress.set_message(output::name(&measurement));
        match measurement {
            Measurement::Throughput(workload) => for_each_count(workload, args, |round| {
                report.throughput.push(throughput::measure(round, args.rounds, &report.caches));
            }),
            Measurement::Pair(pair) => for_each_count(Workload::Reads, args, |round| {
                report.pairs.push(pair::measure(pair, round, args.rounds));
            }),
            Measurement::Memory => {
                for &expiry in Expiry::value_variants() {
                    let row = memory::measure(expiry, args.memory_entries, &report.caches)?;
                    report.memory.push(row);
                }
            }
        }
        progress.inc(1);
    }
    Ok(report)
}

/// Shows `measure` the round of `workload` at each thread count.
fn for_each_count(workload: Workload, args: &Args, mut measure: impl FnMut(&Round<'_>)) {
    let counts: BTreeSet<_> = args.threads.iter().map(|&n| usize::from(n)).chain([1]).collect();
    let (scale, duration) = (Scale::STANDARD, Duration::from_millis(args.round_ms.into()));
    let streams = workload.streams(scale, counts.last().copied().unwrap_or(1));
    for count in counts {
        measure(&Round { workload, scale, streams: &streams[..count], duration });
    }
}
