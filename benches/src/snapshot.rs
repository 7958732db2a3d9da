//! `snapshot`: how long a cache of `u64` pairs takes to save to a file, and to restore from it.

use std::fmt;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cache_std::Cache;
use clap::ValueEnum;
use serde::Serialize;

use crate::compare::keys::scramble;
use crate::compare::throughput::median;
use crate::output;

const ROUNDS: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The sizes to measure
    #[arg(long, value_delimiter = ',', default_value = "1000000,10000000")]
    entries: Vec<NonZeroU64>,

    /// Where the file goes, which by default is the folder for temporary files
    #[arg(long)]
    folder: Option<PathBuf>,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
enum Settings {
    Plain,
    /// A TTL with jitter, a weigher, statistics and a listener
    Configured,
}

#[derive(Serialize)]
struct Row {
    settings: Settings,
    entries: u64,
    save_seconds: f64,
    restore_seconds: f64,
    bytes_per_entry: f64,
}

#[derive(Serialize)]
pub struct Report {
    rows: Vec<Row>,
}

pub fn run(args: &Args) -> Result<Report> {
    let parent = args.folder.clone().unwrap_or_else(std::env::temp_dir);
    let folder = tempfile::tempdir_in(&parent);
    let folder = folder.with_context(|| format!("cannot write to {}", parent.display()))?;
    let mut rows = Vec::new();
    for &settings in Settings::value_variants() {
        for entries in &args.entries {
            rows.push(measure(settings, entries.get(), &folder.path().join("snapshot"))?);
        }
    }
    Ok(Report { rows })
}

fn build(settings: Settings, entries: u64) -> Result<Cache<u64, u64>> {
    let builder = match settings {
        Settings::Plain => Cache::builder().max_entries(entries),
        Settings::Configured => Cache::builder()
            .max_weight(entries.saturating_mul(16), |_, _| 16)
            .expire_after_write(Duration::from_secs(3600))
            .ttl_jitter(0.1)
            .record_stats()
            .on_removal(|_, _, _| {}),
    };
    Ok(builder.build()?)
}

fn measure(settings: Settings, entries: u64, file: &Path) -> Result<Row> {
    let old = build(settings, entries)?;
    (0..entries).map(scramble).for_each(|key| _ = old.insert(key, !key));
    let (mut saves, mut restores, mut bytes) = ([0.0; ROUNDS], [0.0; ROUNDS], 0);
    for (save, restore) in saves.iter_mut().zip(&mut restores) {
        let began = Instant::now();
        bytes = old.save(file)?.bytes;
        *save = began.elapsed().as_secs_f64();

        let (new, began) = (build(settings, entries)?, Instant::now());
        new.restore(file)?;
        *restore = began.elapsed().as_secs_f64();
        let is_whole = (0..entries).map(scramble).all(|key| new.peek(&key) == Some(!key));
        ensure!(is_whole, "the restored cache differs from the saved one");
    }
    let [save_seconds, restore_seconds] = [saves, restores].map(|times| median(times.into()));
    let bytes_per_entry = bytes as f64 / entries as f64;
    Ok(Row { settings, entries, save_seconds, restore_seconds, bytes_per_entry })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = ["settings", "entries", "save, s", "restore, s", "bytes an entry"];
        let mut table = output::table(header.map(str::to_owned));
        for row in &self.rows {
            table.add_row([
                output::name(&row.settings),
                row.entries.to_string(),
                format!("{:.3}", row.save_seconds),
                format!("{:.3}", row.restore_seconds),
                format!("{:.1}", row.bytes_per_entry),
            ]);
        }
        write!(f, "Medians of {ROUNDS} rounds. A save includes its sync to the disk.\n\n{table}")
    }
}
