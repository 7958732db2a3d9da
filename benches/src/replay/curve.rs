//! `curve-error`: how far `hit_ratio_at` is from caches that are really built at those sizes.

use std::fmt;
use std::num::NonZeroU64;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::capacities;
use super::fields::Fields;
use super::policy::{Replayed, our_builder};
use super::trace::Trace;
use crate::output;

const SCALES: [f64; 3] = [0.5, 2.0, 4.0];
/// The estimate is read at the end of each of this many parts of the trace.
const PARTS: usize = 100;
/// It is of this many of the latest requests for each entry.
const SPAN_PER_ENTRY: usize = 128;

#[derive(clap::Args)]
pub struct Args {
    /// Files of one request a line, as for `replay`
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,

    /// Sizes of the cache that records its curve, separated by commas
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = capacities::parse)]
    #[arg(required = true)]
    capacity: Vec<NonZeroU64>,

    #[command(flatten)]
    fields: Fields,
}

#[derive(Serialize)]
pub struct Report {
    cells: Vec<Cell>,
    mean_error_throughout: f64,
    mean_error_at_end: f64,
}

/// One scale of one cache, in percent.
#[derive(Serialize)]
struct Cell {
    trace: String,
    capacity: u64,
    scale: f64,
    /// The last estimate, and the real cache's hits in the span that it is of, and in all.
    estimate: f64,
    recent: f64,
    whole: f64,
    /// The mean distance of each estimate from the hits in its span.
    error_throughout: f64,
}

/// What a cache hit in one part of the trace, and its estimates for [`SCALES`] after that.
struct Part {
    hit_percent: f64,
    /// How many parts, up to this one, the estimates are of.
    span: usize,
    estimates: [Option<f64>; SCALES.len()],
}

fn scaled(capacity: u64, scale: f64) -> u64 {
    (capacity as f64 * scale) as u64
}

fn replay(trace: &Trace, capacity: u64, records_curve: bool) -> Result<Vec<Part>> {
    let builder = our_builder(trace, capacity, trace.has_costs());
    let cache = if records_curve { builder.record_curve() } else { builder }.build()?;
    let (mut requests, len) = (trace.iter(), trace.requests().len() / PARTS);
    let parts = (0..PARTS).map(|_| {
        let hits = requests.by_ref().take(len).filter(|&request| cache.hits(request)).count();
        let estimate = |scale| Some(100.0 * cache.hit_ratio_at(scaled(capacity, scale))?);
        Part {
            hit_percent: 100.0 * hits as f64 / len as f64,
            span: (SPAN_PER_ENTRY * cache.len()).div_ceil(len.max(1)).max(1),
            estimates: SCALES.map(estimate),
        }
    });
    Ok(parts.collect())
}

fn mean(numbers: impl Iterator<Item = f64>) -> f64 {
    let numbers = Vec::from_iter(numbers);
    numbers.iter().sum::<f64>() / numbers.len() as f64
}

pub fn run(args: &Args) -> Result<Report> {
    let mut cells = Vec::new();
    let progress = output::progress(args.traces.len() * args.capacity.len());
    for path in &args.traces {
        let (trace, name) = (Trace::open(path, &args.fields)?, path.display().to_string());
        for capacity in args.capacity.iter().map(|capacity| capacity.get()) {
            let recorded = replay(&trace, capacity, true)?;
            for (nth, scale) in SCALES.into_iter().enumerate() {
                let Some(estimate) = recorded[PARTS - 1].estimates[nth] else {
                    progress.suspend(|| eprintln!("warning: {name} is too short for {capacity}"));
                    break;
                };
                let real = replay(&trace, scaled(capacity, scale), false)?;
                let recent = |last: usize| {
                    let span = real[..=last].iter().rev().take(recorded[last].span);
                    mean(span.map(|part| part.hit_percent))
                };
                let error =
                    |last: usize| Some((recorded[last].estimates[nth]? - recent(last)).abs());
                cells.push(Cell {
                    trace: name.clone(),
                    capacity,
                    scale,
                    estimate,
                    recent: recent(PARTS - 1),
                    whole: mean(real.iter().map(|part| part.hit_percent)),
                    error_throughout: mean((0..PARTS).filter_map(error)),
                });
            }
            progress.inc(1);
        }
    }
    ensure!(!cells.is_empty(), "no estimate: a trace needs about 6 requests for each entry");
    Ok(Report {
        mean_error_throughout: mean(cells.iter().map(|cell| cell.error_throughout)),
        mean_error_at_end: mean(cells.iter().map(|cell| (cell.estimate - cell.whole).abs())),
        cells,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = ["trace", "capacity", "scale", "estimate", "recent", "whole", "mean error"];
        let mut table = output::table(header.map(String::from));
        for cell in &self.cells {
            let labels = [cell.trace.clone(), cell.capacity.to_string(), cell.scale.to_string()];
            let percents = [cell.estimate, cell.recent, cell.whole, cell.error_throughout];
            table.add_row(labels.into_iter().chain(percents.map(|it| format!("{it:.2}"))));
        }
        write!(
            f,
            "Hits in percent\n\n{table}\n\n\
             Mean error throughout, against the same recent requests: {:.2} points\n\
             Mean error at the end, against the whole trace: {:.2} points",
            self.mean_error_throughout, self.mean_error_at_end
        )
    }
}
