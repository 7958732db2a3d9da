//! `compare`: throughput, latency and memory beside the peers.

mod entrant;
pub mod keys;
mod large;
pub mod latency;
pub mod memory;
mod pair;
mod plot;
mod report;
mod round;
pub mod throughput;
mod workload;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValue;
use clap::{ValueEnum, value_parser};

use self::entrant::Entrant;
use self::large::Large;
use self::latency::Phase;
use self::memory::Expiry;
use self::pair::Pair;
use self::plot::Score;
use self::report::Report;
use self::round::Round;
use self::workload::{Scale, Workload};
use crate::output::{self, PlotFile};

/// So that a slip of the finger cannot ask for more threads than the system will start.
const MAX_THREADS: i64 = 512;

#[derive(clap::Args)]
pub struct Args {
    /// Thread counts, separated by commas; each workload also runs on one thread
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "2,16")]
    #[arg(value_parser = value_parser!(u16).range(1..=MAX_THREADS))]
    threads: Vec<u16>,

    /// Timed rounds of each cache on each row, in each run
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,

    /// Times to go through the throughput table, whose figures are then ranges
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    runs: u16,

    /// The length of a round, in milliseconds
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

    /// The capacity of the large workloads, which hold every cache at once: about 500 bytes an entry
    #[arg(long, value_name = "N", default_value_t = 10_000_000, value_parser = value_parser!(u32).range(1..))]
    large_entries: u32,

    /// The capacity at which inserts are timed
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = value_parser!(u32).range(1..))]
    latency_entries: u32,

    /// Draw throughput at the first of --threads, and memory
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,

    /// Add the hit ratios to the plot, from what `score --json` printed
    #[arg(long, value_name = "FILE.json", requires = "plot")]
    score: Option<PathBuf>,
}

/// A value of `--workload`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Measurement {
    Throughput(Workload),
    Pair(Pair),
    Latency,
    Memory,
}

impl ValueEnum for Measurement {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Measurement>> = LazyLock::new(|| {
            let workloads = Workload::value_variants().iter().copied();
            let throughput = workloads.map(Measurement::Throughput);
            throughput
                .chain(Pair::value_variants().iter().copied().map(Measurement::Pair))
                .chain([Measurement::Latency, Measurement::Memory])
                .collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Throughput(workload) => workload.to_possible_value(),
            Self::Pair(pair) => pair.to_possible_value(),
            Self::Latency => Some(PossibleValue::new("latency").help(
                "An insert's p99.9 and maximum through growth, sketch ageing and mass expiry",
            )),
            Self::Memory => Some(
                PossibleValue::new("memory")
                    .help("Resident bytes an entry, without and with a TTL"),
            ),
        }
    }
}

pub fn run(args: &Args) -> Result<Report> {
    let Some(path) = &args.plot else {
        return measure(args);
    };
    let is_drawn = |&one| matches!(one, Measurement::Throughput(_) | Measurement::Memory);
    ensure!(args.workload.iter().any(is_drawn), "--plot draws none of the chosen workloads");
    let read = |path: &PathBuf| {
        Score::read(path).with_context(|| format!("cannot read {}", path.display()))
    };
    let score = args.score.as_ref().map(read).transpose()?;
    let file = PlotFile::open(path)?;
    let report = measure(args)?;
    file.write(&plot::svg(&report, args.threads[0].into(), score.as_ref())?)?;
    Ok(report)
}

fn measure(args: &Args) -> Result<Report> {
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, whose speeds mean nothing: use --release");
    }
    let mut measurements = Vec::from_iter(BTreeSet::from_iter(args.workload.iter().copied()));
    // The large caches come last, since they are held to the end, and would crowd the rest.
    measurements.sort_by_key(|one| matches!(one, Measurement::Throughput(of) if of.is_large()));
    let mut report = Report {
        caches: args.only.iter().copied().collect(),
        runs: args.runs,
        rounds: args.rounds,
        round_ms: args.round_ms,
        scale: Scale::STANDARD,
        large_entries: args.large_entries,
        throughput: Vec::new(),
        pairs: Vec::new(),
        latency: Vec::new(),
        memory: Vec::new(),
    };

    // A row's runs lie far apart, so that they meet the machine in different states.
    let repeats = |one: &&_| matches!(one, Measurement::Throughput(of) if !of.is_large());
    let earlier_runs = (1..args.runs).flat_map(|_| measurements.iter().filter(repeats));
    let measurements: Vec<_> = earlier_runs.chain(&measurements).copied().collect();

    let mut large = Large::new(args.large_entries);
    let progress = output::progress(measurements.len());
    for measurement in measurements {
        progress.set_message(output::name(&measurement));
        match measurement {
            Measurement::Throughput(workload) if workload.is_large() => {
                // These runs follow each other, since the inserts evict what the reads look for.
                for threads in (0..args.runs).flat_map(|_| args.thread_counts()) {
                    let row = large.measure(
                        workload,
                        threads,
                        args.duration(),
                        args.rounds,
                        &report.caches,
                    );
                    throughput::record(&mut report.throughput, row);
                }
            }
            Measurement::Throughput(workload) => args.for_each_count(workload, |round| {
                let row = throughput::measure(round, args.rounds, &report.caches);
                throughput::record(&mut report.throughput, row);
            }),
            Measurement::Pair(pair) => args.for_each_count(pair.workload(), |round| {
                report.pairs.push(pair::measure(pair, round, args.rounds));
            }),
            Measurement::Latency => {
                for &phase in Phase::value_variants() {
                    let row =
                        latency::measure(phase, args.latency_entries, args.rounds, &report.caches)?;
                    report.latency.push(row);
                }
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

impl Args {
    fn thread_counts(&self) -> BTreeSet<usize> {
        self.threads.iter().map(|&count| usize::from(count)).chain([1]).collect()
    }

    fn duration(&self) -> Duration {
        Duration::from_millis(self.round_ms.into())
    }

    /// Shows `measure` the round of `workload` at each thread count.
    fn for_each_count(&self, workload: Workload, mut measure: impl FnMut(&Round<'_>)) {
        let (scale, duration) = (Scale::STANDARD, self.duration());
        for count in self.thread_counts() {
            measure(&Round { workload, scale, streams: &workload.streams(scale, count), duration });
        }
    }
}
