//! Reports go to standard output, and progress to standard error.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use comfy_table::{CellAlignment, Table};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// How a report is printed.
#[derive(Clone, Copy)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    pub fn print(self, report: &(impl Serialize + Display)) -> Result<()> {
        match self {
            Self::Text => print_line(report),
            Self::Json => print_json(report),
        }
    }
}

pub fn print_json(report: &impl Serialize) -> Result<()> {
    print_line(&serde_json::to_string_pretty(report)?)
}

fn print_line(text: &impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the report"),
    }
}

/// Where a plot will go.
pub struct PlotFile<'a>(&'a Path);

impl<'a> PlotFile<'a> {
    /// Fails before a run rather than after it, and keeps an older plot until there is a new one.
    pub fn open(path: &'a Path) -> Result<Self> {
        let file = Self(path);
        let is_svg = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("svg"));
        ensure!(is_svg, "{}: plots are SVG, so the name must end in .svg", file.cannot_write());
        File::options()
            .create(true)
            .append(true)
            .open(path)
            .with_context(|| file.cannot_write())?;
        Ok(file)
    }

    pub fn write(self, svg: &str) -> Result<()> {
        fs::write(self.0, svg).with_context(|| self.cannot_write())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write the plot to {}", self.0.display())
    }
}

/// A Markdown table whose first column is a label and whose others are figures.
pub fn table(header: impl IntoIterator<Item = String>) -> Table {
    let mut table = Table::new();
    table
        .load_style(comfy_table::presets::ASCII_MARKDOWN)
        .set_header(header.into_iter().collect::<Vec<_>>());
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}

/// The name by which the command line knows `value`.
pub fn name(value: &impl ValueEnum) -> String {
    let value = value.to_possible_value().expect("no variant is skipped");
    value.get_name().to_owned()
}

/// A bar that is drawn only on a terminal, and is erased when dropped.
pub fn progress(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")
        .expect("the template is valid");
    ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}
