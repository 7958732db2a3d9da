//! `compare`: throughput and memory beside the peers.

mod entrant;
mod keys;
pub mod memory;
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
    Memory,
}

impl ValueEnum for Measurement {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Measurement>> = LazyLock::new(|| {
            let workloads = Workload::value_variants().iter().copied();
            let throughput = workloads.map(Measurement::Throughput);
            throughput.chain([Measurement::Memory]).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Throughput(workload) => workload.to_possible_value(),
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
        memory: Vec::new(),
    };

    let progress = output::progress(measurements.len());
    for measurement in measurements {
        progress.set_message(output::name(&measurement));
        match measurement {
            Measurement::Throughput(workload) => {
                add_throughput(&mut report, workload, &args.threads)
            }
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

fn add_throughput(report: &mut Report, workload: Workload, threads: &[u16]) {
    let counts: BTreeSet<_> = threads.iter().map(|&n| usize::from(n)).chain([1]).collect();
    let streams = workload.streams(report.scale, counts.last().copied().unwrap_or(1));
    for count in counts {
        let round = Round {
            workload,
            scale: report.scale,
            streams: &streams[..count],
            duration: Duration::from_millis(report.round_ms.into()),
        };
        let row = throughput::measure(&round, report.rounds, &report.caches);
        report.throughput.push(row);
    }
}
