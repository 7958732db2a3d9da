//! `instructions`: what a call costs, counted by callgrind.
//!
//! Unlike a time, the count barely moves from run to run, however busy the machine is. Each row is
//! a child process under valgrind, which counts only inside [`counted_calls`].

use std::convert::Infallible;
use std::hint::black_box;
use std::io::ErrorKind;
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde::Serialize;

use crate::contender::configured::{MEAN_WEIGHT, REFRESH, TTL, weight};
use crate::contender::{Ours, QuickCache};
use crate::output;

/// The hidden command that the child runs.
pub const PROBE_COMMAND: &str = "instructions-probe";

const CALLS: u64 = 200_000;
const CAPACITY: u64 = 65_536;
/// Leaves room enough that a sharded cache holds them all.
const RESIDENT_KEYS: u64 = 50_000;
/// Enough that the cache is full, and its policy has settled.
const CHURNED_KEYS: u64 = 200_000;
/// A prime, so that steps of it visit every resident key, out of order.
const STRIDE: u64 = 7_919;

/// The most instructions that each call may take on x86-64. The peer is there for scale.
const LIMITS: &[(Call, Setup, Option<u64>)] = &[
    (Call::Hit, Setup::QuickCache, None),
    (Call::Hit, Setup::Plain, Some(105)),
    (Call::Hit, Setup::Ttl, Some(125)),
    (Call::Hit, Setup::Loader, Some(160)),
    (Call::Hit, Setup::Closure, Some(125)),
    (Call::Update, Setup::QuickCache, None),
    (Call::Update, Setup::Plain, Some(320)),
    (Call::Update, Setup::Stats, Some(360)),
    (Call::Update, Setup::Weigher, Some(450)),
    (Call::Update, Setup::Ttl, Some(480)),
    (Call::Update, Setup::Configured, Some(650)),
    (Call::Insert, Setup::QuickCache, None),
    (Call::Insert, Setup::Plain, Some(780)),
    (Call::Insert, Setup::Stats, Some(830)),
    (Call::Insert, Setup::Weigher, Some(1_100)),
    (Call::Insert, Setup::Ttl, Some(950)),
    (Call::Insert, Setup::Configured, Some(1_150)),
    (Call::Miss, Setup::QuickCache, None),
    (Call::Miss, Setup::Plain, Some(1_800)),
    (Call::Miss, Setup::Loader, Some(3_000)),
];

#[derive(clap::Args)]
pub struct Args {
    /// The calls to count, separated by commas
    #[arg(long, value_delimiter = ',')]
    #[arg(default_values_t = Call::value_variants().to_vec(), value_enum)]
    call: Vec<Call>,

    /// The caches to count them in, separated by commas
    #[arg(long, value_name = "CACHE", value_delimiter = ',')]
    #[arg(default_values_t = Setup::value_variants().to_vec(), value_enum)]
    only: Vec<Setup>,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
enum Call {
    /// A get, or with a loader a load, of a resident key
    Hit,
    /// An insert over a resident key
    Update,
    /// An insert of a new key into a full cache
    Insert,
    /// A load of a new key into a full cache, by a closure or by the loader
    Miss,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
enum Setup {
    /// The peer, with no settings
    QuickCache,
    /// No settings
    Plain,
    /// Statistics
    Stats,
    /// A weigher
    Weigher,
    /// A TTL
    Ttl,
    /// A TTL, statistics and a listener
    Configured,
    /// A loader, with a TTL, refresh and statistics
    Loader,
    /// No settings, and a hit by a call that brings a closure
    Closure,
}

#[derive(Serialize)]
pub struct Report {
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    call: Call,
    cache: Setup,
    instructions: u64,
    limit: Option<u64>,
}

pub fn run(args: &Args) -> Result<Report> {
    let is_chosen = |(call, cache, _): &&_| args.call.contains(call) && args.only.contains(cache);
    let chosen: Vec<_> = LIMITS.iter().filter(is_chosen).collect();
    ensure!(!chosen.is_empty(), "no row has one of these calls in one of these caches");
    match Command::new("valgrind").arg("--version").output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("valgrind counts the instructions, and is not on the PATH: install it")
        }
        started => _ = started.context("cannot run valgrind")?,
    }
    ensure!(!cfg!(debug_assertions), "the limits are for an optimized build: use --release");

    let progress = output::progress(chosen.len());
    let rows = chosen.into_iter().map(|&(call, cache, limit)| {
        let instructions = Probe { call, cache }.count().with_context(|| {
            format!("cannot count {} in {}", output::name(&call), output::name(&cache))
        })?;
        progress.inc(1);
        Ok(Row { call, cache, instructions, limit: limit.filter(|_| cfg!(target_arch = "x86_64")) })
    });
    Ok(Report { rows: rows.collect::<Result<_>>()? })
}

/// One row, and the child's arguments.
#[derive(clap::Args)]
pub struct Probe {
    call: Call,
    cache: Setup,
}

impl Probe {
    /// Runs the child under callgrind, and returns the instructions a call.
    fn count(&self) -> Result<u64> {
        let child = Command::new("valgrind")
            .args(["--tool=callgrind", "--callgrind-out-file=/dev/null"])
            .arg("--toggle-collect=*counted_calls*")
            .arg(env::current_exe()?)
            .args([PROBE_COMMAND, &output::name(&self.call), &output::name(&self.cache)])
            .output()?;
        let log = String::from_utf8_lossy(&child.stderr);
        ensure!(child.status.success(), "valgrind failed ({}):\n{log}", child.status);
        Ok(collected(&log)? / CALLS)
    }

    /// Makes the calls in this process.
    pub fn run_here(&self) -> Result<()> {
        let Self { call, cache } = *self;
        let keys = 0..if call.finds_its_key() { RESIDENT_KEYS } else { CHURNED_KEYS };
        let bounded = || Ours::builder().max_entries(CAPACITY);
        let builder = match cache {
            Setup::QuickCache => {
                let cache = QuickCache::new(CAPACITY as usize);
                keys.for_each(|key| cache.insert(key, key));
                let load = |key| cache.get_or_insert_with(&key, || Ok::<_, Infallible>(key));
                match call {
                    Call::Hit => counted_calls(call, |key| cache.get(&key)),
                    Call::Update | Call::Insert => {
                        counted_calls(call, |key| cache.insert(key, key))
                    }
                    Call::Miss => counted_calls(call, load),
                }
                return Ok(());
            }
            Setup::Loader => {
                let builder = bounded().expire_after_write(TTL).record_stats();
                let builder = builder.loader(|key: &u64| Ok::<_, Infallible>(Some(*key)));
                let cache = builder.refresh_after_write(REFRESH).build()?;
                keys.for_each(|key| _ = cache.load(&key));
                counted_calls(call, |key| cache.load(&key));
                return Ok(());
            }
            Setup::Plain | Setup::Closure => bounded(),
            Setup::Stats => bounded().record_stats(),
            Setup::Weigher => {
                Ours::builder().max_weight(CAPACITY * MEAN_WEIGHT, |_, value| weight(*value))
            }
            Setup::Ttl => bounded().expire_after_write(TTL),
            Setup::Configured => (bounded().expire_after_write(TTL).record_stats())
                .on_removal(|key, _, _| _ = black_box(key)),
        };
        let brings_closure = cache == Setup::Closure;
        let cache = builder.build()?;
        keys.for_each(|key| _ = cache.insert(key, key));
        match call {
            Call::Hit if !brings_closure => counted_calls(call, |key| cache.get(&key)),
            Call::Update | Call::Insert => counted_calls(call, |key| _ = cache.insert(key, key)),
            Call::Hit | Call::Miss => {
                counted_calls(call, |key| cache.get_or_insert_with(&key, || key))
            }
        }
        Ok(())
    }
}

impl Call {
    fn finds_its_key(self) -> bool {
        matches!(self, Self::Hit | Self::Update)
    }
}

/// Calls `make` with each key. Callgrind finds this function by its name, and counts its loop too.
#[inline(never)]
fn counted_calls<T>(call: Call, make: impl Fn(u64) -> T) {
    let mut new_keys = fastrand::Rng::with_seed(0);
    for index in 0..CALLS {
        let key =
            if call.finds_its_key() { index * STRIDE % RESIDENT_KEYS } else { new_keys.u64(..) };
        black_box(make(key));
    }
}

/// Reads the total from callgrind's log.
fn collected(log: &str) -> Result<u64> {
    let total = log.lines().find_map(|line| line.split_once("Collected :")?.1.trim().parse().ok());
    let total = total.with_context(|| format!("callgrind gave no total:\n{log}"))?;
    ensure!(total > 0, "callgrind counted nothing: the program must keep its symbols");
    Ok(total)
}

impl Row {
    fn is_over(&self) -> bool {
        self.limit.is_some_and(|limit| self.instructions > limit)
    }
}

impl Report {
    /// Fails if any row is over its limit.
    pub fn verdict(&self) -> Result<()> {
        let name =
            |row: &Row| format!("{} in {}", output::name(&row.call), output::name(&row.cache));
        let over: Vec<_> = self.rows.iter().filter(|row| row.is_over()).map(name).collect();
        ensure!(over.is_empty(), "over the limit: {}", over.join(", "));
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = output::table(["call", "cache", "instructions", "limit"].map(String::from));
        for row in &self.rows {
            let mark = if row.is_over() { "OVER " } else { "" };
            table.add_row([
                output::name(&row.call),
                output::name(&row.cache),
                row.instructions.to_string(),
                row.limit.map_or_else(|| "-".to_owned(), |limit| format!("{mark}{limit}")),
            ]);
        }
        write!(f, "Instructions a call, the mean of {CALLS}\n\n{table}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_count_over_its_limit_fails() {
        let verdict = |instructions, limit| {
            let row = Row { call: Call::Hit, cache: Setup::Ttl, instructions, limit };
            Report { rows: vec![row] }.verdict().map_err(|error| error.to_string())
        };
        assert_eq!(verdict(100, Some(100)), Ok(()));
        assert_eq!(verdict(101, None), Ok(()));
        assert_eq!(verdict(101, Some(100)), Err("over the limit: hit in ttl".to_owned()));
    }

    #[test]
    fn a_log_with_no_count_does_not_pass_for_a_fast_call() {
        assert_eq!(collected("==7== Events    : Ir\n==7== Collected : 1234\n").unwrap(), 1234);
        assert!(collected("==7== Collected : 0\n").is_err());
        assert!(collected("").is_err());
    }
}
