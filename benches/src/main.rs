//! Measures the cache beside its peers.
//!
//! Each command is a module with an `Args` and a `run` that returns a report, which [`output`]
//! prints as a table or as JSON. [`contender`] puts every cache behind one trait.

mod child;
mod compare;
mod contender;
mod curve_cost;
mod instructions;
mod lab;
mod output;
mod replay;
mod snapshot;
mod soak;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::output::Format;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print JSON instead of a table
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Hit ratios on access traces: get, and insert on a miss, from a cold start on one thread
    Replay(replay::Args),
    /// Replay every cell of a reference table, and show the gaps to its best peer
    Score(replay::score::Args),
    /// How far `hit_ratio_at` is from caches that are really built at half, twice and four times the size
    CurveError(replay::curve::Args),
    /// What `record_curve` takes from the rate of reads
    CurveCost(curve_cost::Args),
    /// Throughput, latency and memory beside quick_cache, moka and other peers
    Compare(compare::Args),
    /// Count the instructions that each call takes, with valgrind, and fail over their limits
    Instructions(instructions::Args),
    /// Put a simulated origin or a memory budget under a harmful load, and judge the outcome
    Lab(lab::Args),
    /// Time how long a cache takes to save to a file, and to restore from it
    Snapshot(snapshot::Args),
    /// Check every answer under a long, mixed load from many threads, and watch resident memory
    Soak(soak::Args),
    /// One of `compare`'s memory measurements, in a process of its own
    #[command(name = compare::memory::PROBE_COMMAND, hide = true)]
    MemoryProbe(compare::memory::Probe),
    /// One round of `compare`'s latency measurements, in a process of its own
    #[command(name = compare::latency::PROBE_COMMAND, hide = true)]
    LatencyProbe(compare::latency::Probe),
    /// The calls of one row of `instructions`, for valgrind to run
    #[command(name = instructions::PROBE_COMMAND, hide = true)]
    InstructionsProbe(instructions::Probe),
    /// One cache's part in `lab fragmentation`, in a process of its own
    #[command(name = lab::fragmentation::probe::PROBE_COMMAND, hide = true)]
    FragmentationProbe(lab::fragmentation::probe::Probe),
    /// One run of `lab oversubscribed`, in a process of its own
    #[command(name = lab::oversubscribed::probe::PROBE_COMMAND, hide = true)]
    OversubscribedProbe(lab::oversubscribed::probe::Probe),
    /// One process of `lab restart`
    #[command(name = lab::restart::process::COMMAND, hide = true)]
    RestartProcess(lab::restart::process::Process),
    /// One process of `lab fleet`
    #[cfg(all(unix, feature = "redis"))]
    #[command(name = lab::fleet::instance::COMMAND, hide = true)]
    FleetInstance(lab::fleet::caches::Args),
}

fn run(cli: Cli) -> Result<()> {
    let format = if cli.json { Format::Json } else { Format::Text };
    match cli.command {
        Command::Replay(args) => format.print(&replay::run(&args)?),
        Command::Score(args) => format.print(&replay::score::run(&args)?),
        Command::CurveError(args) => format.print(&replay::curve::run(&args)?),
        Command::CurveCost(args) => format.print(&curve_cost::run(&args)?),
        Command::Compare(args) => format.print(&compare::run(&args)?),
        Command::Instructions(args) => {
            let report = instructions::run(&args)?;
            format.print(&report)?;
            report.verdict()
        }
        Command::Lab(args) => {
            let report = lab::run(&args)?;
            format.print(&report)?;
            report.verdict()
        }
        Command::Snapshot(args) => format.print(&snapshot::run(&args)?),
        Command::Soak(args) => format.print(&soak::run(&args)?),
        Command::MemoryProbe(probe) => output::print_json(&probe.run_here()?),
        Command::LatencyProbe(probe) => output::print_json(&probe.run_here()?),
        Command::InstructionsProbe(probe) => probe.run_here(),
        Command::FragmentationProbe(probe) => output::print_json(&probe.run_here()?),
        Command::OversubscribedProbe(probe) => output::print_json(&probe.run_here()?),
        Command::RestartProcess(process) => output::print_json(&process.run_here()?),
        #[cfg(all(unix, feature = "redis"))]
        Command::FleetInstance(args) => lab::fleet::caches::serve(&args),
    }
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
