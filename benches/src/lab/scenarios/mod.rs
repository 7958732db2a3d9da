//! Each scenario has its variants, the load that it puts on one, and a `judge` of the figures.

mod avalanche;
mod costly;
mod outage;
mod penetration;
mod scan;
mod stale_set;
mod stampede;
mod write_behind;

use anyhow::Result;

use super::callers::side_by_side;
use super::report::Report;
use super::{Args, fragmentation};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Scenario {
    /// Value sizes shift under a budget in bytes, with each cache in a process of its own
    Fragmentation,
    /// 1 to 64 threads share a budget, with each cache in a process of its own
    Oversubscribed,
    /// One hot key expires under 100 callers
    Stampede,
    /// 300 keys that were written together expire together
    Avalanche,
    /// 10,000 lookups of keys that do not exist
    Penetration,
    /// The origin fails, then hangs, then returns
    Outage,
    /// A hot set beside a scan of ten times the capacity
    Scan,
    /// Loads race "write the database, then invalidate", by key and by tag
    StaleSet,
    /// 100,000 writes to 100 keys in SQLite, with evictions and failures
    WriteBehind,
    /// One query in 50 takes a thousand times as long as the rest
    Costly,
    /// A process is killed under load, and starts again cold and from a snapshot
    Restart,
    /// 4 processes share a Redis, which fails in every way that it can (needs the `redis` feature)
    Fleet,
}

impl Scenario {
    pub fn run(self, args: &Args) -> Result<Report> {
        let calls = args.calls;
        match self {
            Self::Fragmentation => fragmentation::run(&args.fragmentation),
            Self::Oversubscribed => super::oversubscribed::run(),
            Self::Stampede => stampede::run(calls),
            Self::Avalanche => avalanche::run(calls),
            Self::Penetration => penetration::run(calls),
            Self::Outage => outage::run(calls),
            Self::Scan => scan::run(calls),
            Self::StaleSet => stale_set::run(calls),
            Self::WriteBehind => write_behind::run(),
            Self::Costly => costly::run(),
            Self::Restart => super::restart::run(),
            #[cfg(unix)]
            Self::Fleet => super::fleet::run(args.deployment),
            #[cfg(not(unix))]
            Self::Fleet => anyhow::bail!("this scenario needs Unix"),
        }
    }
}

/// Variants mostly sleep, so they can share the machine.
fn run_all<V: Send, R: Send, const N: usize>(
    variants: [V; N],
    run: impl Fn(V) -> Result<R> + Sync,
) -> Result<[R; N]> {
    let results: Vec<R> = side_by_side(variants, run).into_iter().collect::<Result<_>>()?;
    Ok(results.try_into().ok().expect("each variant has one result"))
}
