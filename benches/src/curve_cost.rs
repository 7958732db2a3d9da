//! `curve-cost`: what `record_curve` takes from the rate of reads.
//!
//! A cache with the curve and one without take short turns, and each is timed over all of them, since the curve
//! rests in some. Which keys are sampled depends on the hash seed, so a hot key is chosen that is known to be.
//!
//! Two caches with equal settings can differ by 8% for as long as they live, so a row is the median of several pairs.

use std::hint::black_box;
use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Instant;
use std::{fmt, thread};

use anyhow::Result;
use cache_std::{Cache, DefaultHashBuilder};
use serde::Serialize;

use crate::compare::throughput::median;
use crate::output;

/// Each thread goes round its own list of this many keys.
const KEYS_PER_THREAD: usize = 1 << 18;

#[derive(clap::Args)]
pub struct Args {
    /// Sizes of the cache, separated by commas
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "5000,100000,1000000")]
    capacity: Vec<NonZeroU64>,

    /// Threads that read at once
    #[arg(long, default_value = "1")]
    threads: NonZeroUsize,

    /// Reads of each thread in a round
    #[arg(long, default_value = "250000")]
    reads: NonZeroUsize,

    /// Rounds of each cache
    #[arg(long, default_value = "200")]
    rounds: NonZeroUsize,

    /// Pairs of caches for each row
    #[arg(long, default_value = "5")]
    pairs: NonZeroUsize,
}

#[derive(Clone, Copy, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
enum Workload {
    /// Every resident key is as likely.
    Uniform,
    /// Half of those reads go to one sampled key instead.
    HotKey,
    /// A skew of about 1 over eight capacities, with an insert after each miss.
    Skewed,
}

#[derive(Serialize)]
pub struct Report {
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    workload: Workload,
    capacity: u64,
    /// Million reads a second.
    without: f64,
    with: f64,
    cost_percent: f64,
    /// That of each pair, from the least.
    costs_percent: Vec<f64>,
}

impl Workload {
    fn draw(self, rng: &mut fastrand::Rng, capacity: u64, hot: u64) -> u64 {
        match self {
            Self::HotKey if rng.bool() => hot,
            Self::Uniform | Self::HotKey => rng.u64(..capacity),
            Self::Skewed => (8.0 * capacity as f64).powf(rng.f64()) as u64,
        }
    }
}

/// Returns the seconds that the `nth` round took.
#[inline(never)]
fn round(cache: &Cache<u64, u64>, keys: &[Vec<u64>], reads: usize, nth: usize) -> f64 {
    let started = Instant::now();
    thread::scope(|scope| {
        for keys in keys {
            scope.spawn(move || {
                let (done, next) = keys.split_at(nth * reads % keys.len());
                for &key in next.iter().chain(done).cycle().take(reads) {
                    if black_box(cache.get(&key)).is_none() {
                        cache.insert(key, key);
                    }
                }
            });
        }
    });
    started.elapsed().as_secs_f64()
}

/// Which of a pair of caches goes first, and which second, in its `nth` turn.
fn order(nth: usize) -> [usize; 2] {
    [nth % 2, (nth + 1) % 2]
}

/// Million reads a second of the `nth` pair of new caches, without the curve and with it.
fn measure_pair(args: &Args, workload: Workload, capacity: u64, nth: usize) -> Result<[f64; 2]> {
    let hasher = DefaultHashBuilder::with_seed(fastrand::u128(..));
    let builder = || Cache::builder().max_entries(capacity).hasher(hasher.clone());
    let caches = [builder().build()?, builder().record_curve().build()?];
    for cache in order(nth) {
        (0..capacity).for_each(|key| _ = caches[cache].insert(key, key));
    }
    let hot = (0..capacity).min_by_key(|key| caches[1].__place_in_sample(key)).unwrap_or(0);
    let mut rng = fastrand::Rng::with_seed(1);
    let len = KEYS_PER_THREAD.max(4 * capacity as usize);
    let mut list = || Vec::from_iter((0..len).map(|_| workload.draw(&mut rng, capacity, hot)));
    let keys = Vec::from_iter((0..args.threads.get()).map(|_| list()));
    let mut seconds = [0.0; 2];
    for nth in 0..args.rounds.get() {
        for cache in order(nth) {
            seconds[cache] += round(&caches[cache], &keys, args.reads.get(), nth);
        }
    }
    let reads = (args.threads.get() * args.rounds.get()) as f64 * args.reads.get() as f64;
    Ok(seconds.map(|seconds| reads / seconds / 1e6))
}

fn measure(args: &Args, workload: Workload, capacity: u64) -> Result<Row> {
    let pairs = (0..args.pairs.get()).map(|nth| measure_pair(args, workload, capacity, nth));
    let pairs = pairs.collect::<Result<Vec<_>>>()?;
    let [without, with] = [0, 1].map(|nth| median(pairs.iter().map(|pair| pair[nth]).collect()));
    let cost = |[without, with]: [f64; 2]| 100.0 * (1.0 - with / without);
    let mut costs_percent = Vec::from_iter(pairs.into_iter().map(cost));
    costs_percent.sort_by(f64::total_cmp);
    let cost_percent = median(costs_percent.clone());
    Ok(Row { workload, capacity, without, with, cost_percent, costs_percent })
}

pub fn run(args: &Args) -> Result<Report> {
    let workloads = [Workload::Uniform, Workload::HotKey, Workload::Skewed];
    let (mut rows, progress) =
        (Vec::new(), output::progress(args.capacity.len() * workloads.len()));
    for capacity in &args.capacity {
        for workload in workloads {
            rows.push(measure(args, workload, capacity.get())?);
            progress.inc(1);
        }
    }
    Ok(Report { rows })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header =
            ["workload", "capacity", "without", "with the curve", "cost in percent", "each pair"];
        let mut table = output::table(header.map(String::from));
        for row in &self.rows {
            let labels = [output::name(&row.workload), row.capacity.to_string()];
            let figures = [row.without, row.with, row.cost_percent];
            let pairs = Vec::from_iter(row.costs_percent.iter().map(|it| format!("{it:.0}")));
            let figures = figures.map(|it| format!("{it:.1}"));
            table.add_row(labels.into_iter().chain(figures).chain([pairs.join(" ")]));
        }
        write!(f, "Million reads a second, as medians of the pairs\n\n{table}")
    }
}
