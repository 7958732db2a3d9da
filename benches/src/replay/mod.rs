//! `replay`: hit ratios on access traces.

mod capacities;
pub mod curve;
mod fields;
mod gdsf;
mod input;
mod lru;
mod optimal;
mod plot;
mod policy;
mod rows;
pub mod score;
#[cfg(test)]
mod test_traces;
mod trace;

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU64;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use self::fields::Fields;
use self::policy::{Policy, Ratios};
use self::trace::Trace;
use crate::output::{self, PlotFile};

/// A trace in which fewer requests repeat a key has most likely been read with the wrong key.
const FEW_REPEATS_PERCENT: f64 = 5.0;

#[derive(clap::Args)]
pub struct Args {
    /// Files of one request a line, plain, gzip or zstd; `-` is standard input
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,

    /// Cache sizes in entries, or with --weight such as 64MiB, separated by commas [default: up to ten, the last with room for every key]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = capacities::parse)]
    capacity: Vec<NonZeroU64>,

    /// The caches to run, separated by commas [default: all that suit the trace]
    #[arg(long, value_name = "CACHE", value_delimiter = ',')]
    only: Vec<Policy>,

    /// Draw hit ratio against capacity
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,

    #[command(flatten)]
    fields: Fields,
}

#[derive(Serialize)]
pub struct Report {
    caches: BTreeSet<Policy>,
    cells: Vec<Cell>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

/// One trace at one capacity.
#[derive(Serialize)]
struct Cell {
    trace: String,
    requests: usize,
    distinct_keys: usize,
    capacity: NonZeroU64,
    #[serde(flatten)]
    ratios: Ratios,
}

pub fn run(args: &Args) -> Result<Report> {
    let from_stdin = args.traces.iter().filter(|path| *path == trace::STDIN);
    ensure!(from_stdin.count() <= 1, "standard input (`-`) can be read only once");
    let caches = policy::select(&args.only, &args.fields)?;
    let plot_file = args.plot.as_deref().map(PlotFile::open).transpose()?;

    let (mut cells, mut warnings) = (Vec::new(), Vec::new());
    for path in &args.traces {
        let progress = output::progress(0);
        progress.set_message(format!("reading {}", path.display()));
        let trace = Trace::open(path, &args.fields)?;
        if let Some(warning) = warn_of_few_repeats(&trace, &args.fields) {
            let warning = format!("{}: {warning}", path.display());
            progress.suspend(|| eprintln!("warning: {warning}"));
            warnings.push(warning);
        }
        let capacities = match args.capacity[..] {
            [] => capacities::spread(trace.distinct_weight()),
            _ => args.capacity.clone(),
        };
        progress.set_length((capacities.len() * caches.len()) as u64);
        cells.extend(capacities.into_iter().map(|capacity| Cell {
            trace: path.display().to_string(),
            requests: trace.requests().len(),
            distinct_keys: trace.distinct_keys(),
            capacity,
            ratios: policy::ratios(&caches, &trace, capacity, &progress),
        }));
    }
    let report = Report { caches, cells, warnings };
    if let Some(file) = plot_file {
        file.write(&plot::svg(&report)?)?;
    }
    Ok(report)
}

fn warn_of_few_repeats(trace: &Trace, fields: &Fields) -> Option<String> {
    let (requests, keys) = (trace.requests().len(), trace.distinct_keys());
    let advice = match fields.key[..] {
        [] => {
            "Each whole line was taken for a key: pick its field with --key, which is 7 in an access log"
        }
        _ => "Check that --key picks no time or request id",
    };
    (100.0 * ((requests - keys) as f64) < FEW_REPEATS_PERCENT * requests as f64).then(|| {
        format!("almost no key repeats ({keys} keys in {requests} requests), so no cache can help. {advice}")
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = ["trace", "requests", "keys", "capacity"].map(String::from);
        let header = Vec::from_iter(labels.into_iter().chain(self.caches.iter().map(output::name)));
        let mut tables = Vec::new();
        for cell in &self.cells {
            for (nth, (title, percents)) in cell.ratios.measures().enumerate() {
                if nth == tables.len() {
                    tables.push((title, output::table(header.clone())));
                }
                let mut row = vec![
                    cell.trace.clone(),
                    cell.requests.to_string(),
                    cell.distinct_keys.to_string(),
                    cell.capacity.to_string(),
                ];
                row.extend(percents.values().map(|percent| format!("{percent:.2}")));
                tables[nth].1.add_row(row);
            }
        }
        let texts = tables.iter().map(|(title, table)| format!("{title}, in percent\n\n{table}"));
        f.write_str(&Vec::from_iter(texts).join("\n\n"))
    }
}
