//! `lab`: each way in which a cache harms its origin, with the defence off and on.
//!
//! A scenario runs its variants side by side, each with an [`origin`] of its own, and returns a
//! [`report`] of figures, curves and checks. Checks compare counts, not latencies, so that a busy
//! machine does not fail them. Each scenario also checks that the harm shows with the defence off.

mod callers;
mod calls;
#[cfg(unix)]
pub mod fleet;
pub mod fragmentation;
mod origin;
pub mod oversubscribed;
mod plot;
mod report;
mod resident;
pub mod restart;
mod scenarios;
mod trial;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::calls::Calls;
use self::report::Report;
use self::scenarios::Scenario;
use crate::output::PlotFile;

#[derive(clap::Args)]
pub struct Args {
    /// What to run. The exit status is 1 if its outcome is not met
    scenario: Scenario,

    /// Draw each variant's queries and queue, or its memory, over time
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,

    /// How the cache reaches its origin, in the scenarios from stampede to stale-set
    #[arg(long, value_enum, default_value_t)]
    calls: Calls,

    /// The Redis of the fleet scenario
    #[arg(long, value_enum, default_value_t)]
    deployment: Deployment,

    #[command(flatten)]
    fragmentation: fragmentation::Options,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Deployment {
    /// One node
    #[default]
    Single,
    /// A primary, a replica and three sentinels
    Sentinel,
    /// Three primaries, each with a replica
    Cluster,
}

pub fn run(args: &Args) -> Result<Report> {
    ensure!(
        matches!(args.scenario, Scenario::Fragmentation)
            || args.fragmentation == Default::default(),
        "--budget and --only are options of the fragmentation scenario"
    );
    ensure!(
        args.calls == Calls::Loader
            || !matches!(
                args.scenario,
                Scenario::Fragmentation
                    | Scenario::WriteBehind
                    | Scenario::Restart
                    | Scenario::Fleet
            ),
        "--calls closures is an option of the scenarios from stampede to stale-set"
    );
    ensure!(
        matches!(args.scenario, Scenario::Fleet) || args.deployment == Deployment::Single,
        "--deployment is an option of the fleet scenario"
    );
    let plot_file = args.plot.as_deref().map(PlotFile::open).transpose()?;
    let report = args.scenario.run(args)?;
    if let Some(file) = plot_file {
        file.write(&plot::svg(&report)?)?;
    }
    Ok(report)
}
