//! `replay`: hit ratios on access traces.

mod capacities;
mod lru;
mod optimal;
mod plot;
mod policy;
pub mod score;
#[cfg(test)]
mod test_traces;
mod trace;

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU64;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::Serialize;

use self::policy::{HitRatios, Policy};
use self::trace::Trace;
use crate::output::{self, PlotFile};

#[derive(clap::Args)]
pub struct Args {
    /// Files of one key a line, plain or zstd; `-` is standard input
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,

    /// Cache sizes in entries, separated by commas [default: up to ten, the last with room for every key]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    capacity: Vec<NonZeroU64>,

    /// The caches to run, separated by commas
    #[arg(long, value_name = "CACHE", value_delimiter = ',')]
    #[arg(default_values_t = Policy::value_variants().to_vec(), value_enum)]
    only: Vec<Policy>,

    /// Draw hit ratio against capacity
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct Report {
    caches: BTreeSet<Policy>,
    cells: Vec<Cell>,
}

/// One trace at one capacity.
#[derive(Serialize)]
struct Cell {
    trace: String,
    requests: usize,
    distinct_keys: usize,
    capacity: NonZeroU64,
    hit_percent: HitRatios,
}

pub fn run(args: &Args) -> Result<Report> {
    let from_stdin = args.traces.iter().filter(|path| *path == trace::STDIN);
    ensure!(from_stdin.count() <= 1, "standard input (`-`) can be read only once");
    let plot_file = args.plot.as_deref().map(PlotFile::open).transpose()?;

    let caches: BTreeSet<_> = args.only.iter().copied().collect();
    let mut cells = Vec::new();
    for path in &args.traces {
        let progress = output::progress(0);
        progress.set_message(format!("reading {}", path.display()));
        let trace = Trace::open(path)?;
        let capacities = match args.capacity[..] {
            [] => capacities::spread(trace.distinct_keys()),
            _ => args.capacity.clone(),
        };
        progress.set_length((capacities.len() * caches.len()) as u64);
        cells.extend(capacities.into_iter().map(|capacity| Cell {
            trace: path.display().to_string(),
            requests: trace.requests().len(),
            distinct_keys: trace.distinct_keys(),
            capacity,
            hit_percent: policy::hit_ratios(&caches, &trace, capacity, &progress),
        }));
    }
    let report = Report { caches, cells };
    if let Some(file) = plot_file {
        file.write(&plot::svg(&report)?)?;
    }
    Ok(report)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = ["trace", "requests", "keys", "capacity"].map(String::from);
        let caches = self.caches.iter().map(output::name);
        let mut table = output::table(labels.into_iter().chain(caches));
        for cell in &self.cells {
            let mut row = vec![
                cell.trace.clone(),
                cell.requests.to_string(),
                cell.distinct_keys.to_string(),
                cell.capacity.to_string(),
            ];
            row.extend(cell.hit_percent.values().map(|hits| format!("{hits:.2}")));
            table.add_row(row);
        }
        write!(f, "Hit ratio, in percent\n\n{table}")
    }
}
