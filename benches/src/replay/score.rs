//! `score`: replays the cells of a reference table, and measures the gaps to its best peer.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytes;
use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::policy::{self, Percents, Policy, Ratios};
use super::trace::Trace;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Holds each trace that the table names, as NAME.txt.zst, NAME.txt or NAME
    folder: PathBuf,

    /// Tab-separated, with the columns trace, capacity and best_peer [default: FOLDER/reference.tsv]
    #[arg(long, value_name = "FILE")]
    table: Option<PathBuf>,

    /// The caches to run, separated by commas
    #[arg(long, value_name = "CACHE", value_delimiter = ',')]
    #[arg(default_value = "ours")]
    only: Vec<Policy>,

    #[command(flatten)]
    fields: Fields,
}

/// A row of the reference table.
#[derive(Clone, Deserialize, Serialize)]
struct Reference {
    trace: String,
    capacity: NonZeroU64,
    best_peer: f64,
}

#[derive(Serialize)]
pub struct Report {
    cells: Vec<Cell>,
    best_peer_mean: f64,
    summary: BTreeMap<Policy, Summary>,
}

#[derive(Serialize)]
struct Cell {
    #[serde(flatten)]
    reference: Reference,
    #[serde(flatten)]
    ratios: Ratios,
}

#[derive(Serialize)]
struct Summary {
    mean: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    byte_hit_mean: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost_saved_mean: Option<f64>,
    worst_gap: f64,
    worst_cell: Reference,
}

pub fn run(args: &Args) -> Result<Report> {
    let default_table = args.folder.join("reference.tsv");
    let table = args.table.as_ref().unwrap_or(&default_table);
    let references =
        read_table(table).with_context(|| format!("cannot read {}", table.display()))?;

    let caches = policy::select(&args.only, &args.fields)?;
    let progress = output::progress(references.len() * caches.len());
    let mut cells = Vec::new();
    for of_one_trace in references.chunk_by(|a, b| a.trace == b.trace) {
        let trace = Trace::open(&find_trace(&args.folder, &of_one_trace[0].trace)?, &args.fields)?;
        cells.extend(of_one_trace.iter().map(|reference| Cell {
            reference: reference.clone(),
            ratios: policy::ratios(&caches, &trace, reference.capacity, &progress),
        }));
    }
    Ok(Report {
        best_peer_mean: mean(&cells, |cell| cell.reference.best_peer),
        summary: caches
            .into_iter()
            .filter_map(|policy| Some((policy, summarize(&cells, policy)?)))
            .collect(),
        cells,
    })
}

fn read_table(path: &Path) -> Result<Vec<Reference>> {
    let references: Vec<Reference> = csv::ReaderBuilder::new()
        .delimiter(b'\t')
        .trim(csv::Trim::All)
        .from_reader(DecodeReaderBytes::new(File::open(path)?))
        .deserialize()
        .collect::<Result<_, _>>()
        .context("expected the tab-separated columns trace, capacity and best_peer")?;
    ensure!(!references.is_empty(), "the table has no cells");
    for Reference { trace, best_peer, .. } in &references {
        ensure!(
            (0.0..=100.0).contains(best_peer),
            "best_peer of {trace} is {best_peer}, which is not a percentage"
        );
    }
    Ok(references)
}

fn find_trace(folder: &Path, name: &str) -> Result<PathBuf> {
    let files = [".txt.zst", ".txt", ""].map(|ending| format!("{name}{ending}"));
    let mut paths = files.iter().map(|file| folder.join(file));
    paths
        .find(|path| path.exists())
        .with_context(|| format!("{} holds none of {}", folder.display(), files.join(", ")))
}

fn summarize(cells: &[Cell], policy: Policy) -> Option<Summary> {
    let worst = cells.iter().min_by(|a, b| a.gap(policy).total_cmp(&b.gap(policy)))?;
    let mean_of = |measure: fn(&Ratios) -> &Option<Percents>| {
        let percents = cells.iter().map(|cell| Some(measure(&cell.ratios).as_ref()?[&policy]));
        Some(percents.sum::<Option<f64>>()? / cells.len() as f64)
    };
    Some(Summary {
        byte_hit_mean: mean_of(|ratios| &ratios.byte_hit_percent),
        cost_saved_mean: mean_of(|ratios| &ratios.cost_saved_percent),
        mean: mean(cells, |cell| cell.ratios.hit_percent[&policy]),
        worst_gap: worst.gap(policy),
        worst_cell: worst.reference.clone(),
    })
}

fn mean(cells: &[Cell], figure: impl Fn(&Cell) -> f64) -> f64 {
    cells.iter().map(figure).sum::<f64>() / cells.len() as f64
}

impl Cell {
    /// Percentage points over the best peer: negative when behind it.
    fn gap(&self, policy: Policy) -> f64 {
        self.ratios.hit_percent[&policy] - self.reference.best_peer
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = ["trace", "capacity", "best_peer"].map(String::from);
        let caches = self.summary.keys();
        let columns = caches.flat_map(|policy| [output::name(policy), "gap".to_owned()]);
        let mut table = output::table(labels.into_iter().chain(columns));
        for cell in &self.cells {
            let mut row = vec![
                cell.reference.trace.clone(),
                cell.reference.capacity.to_string(),
                format!("{:.2}", cell.reference.best_peer),
            ];
            for (&policy, hits) in &cell.ratios.hit_percent {
                row.extend([format!("{hits:.2}"), format!("{:+.2}", cell.gap(policy))]);
            }
            table.add_row(row);
        }
        writeln!(f, "Hit ratio, in percent\n\n{table}\n")?;
        write!(f, "best_peer: mean {:.2}", self.best_peer_mean)?;
        for (policy, summary) in &self.summary {
            write!(
                f,
                "\n{}: mean {:.2}, worst gap {:+.2} ({} at {})",
                output::name(policy),
                summary.mean,
                summary.worst_gap,
                summary.worst_cell.trace,
                summary.worst_cell.capacity,
            )?;
            for (name, mean) in
                [("bytes hit", summary.byte_hit_mean), ("cost saved", summary.cost_saved_mean)]
            {
                mean.map(|mean| write!(f, ", {name} {mean:.2}")).transpose()?;
            }
        }
        Ok(())
    }
}
