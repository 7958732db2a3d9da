//! `lab`: each way in which a cache harms its origin, with the defence off and on.
//!
//! A scenario runs its variants side by side, each with an [`origin`] of its own, and returns a
//! [`report`] of figures, curves and checks. Checks compare counts, not latencies, so that a busy
//! machine does not fail them. Each scenario also checks that the harm shows with the defence off.

mod callers;
mod origin;
mod plot;
mod report;
mod scenarios;
mod trial;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::report::Report;
use self::scenarios::Scenario;

#[derive(clap::Args)]
pub struct Args {
    /// What to run. The exit status is 1 if its outcome is not met
    scenario: Scenario,

    /// Draw each variant's queries and queue over time
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<Report> {
    let cannot_write = |path: &Path| format!("cannot write the plot to {}", path.display());
    if let Some(path) = &args.plot {
        check_plot_path(path).with_context(|| cannot_write(path))?;
    }
    let report = args.scenario.run()?;
    if let Some(path) = &args.plot {
        fs::write(path, plot::svg(&report)?).with_context(|| cannot_write(path))?;
    }
    Ok(report)
}

/// Fails before the run rather than after it, and keeps an older plot until there is a new one.
fn check_plot_path(path: &Path) -> Result<()> {
    let is_svg = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, "plots are SVG, so the name must end in .svg");
    File::options().create(true).append(true).open(path)?;
    Ok(())
}
