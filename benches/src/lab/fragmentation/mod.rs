//! Value sizes shift under a budget in bytes. Does the process stay within it, and is it well used?

mod load;
pub mod probe;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::ValueEnum;

use self::load::{MEAN_SIZES, PASSES};
use self::probe::{Entrant, Findings, Probe, Settled};
use super::report::{Check, Report, Run};
use crate::output;

const DEFAULT_BUDGET: ByteSize = ByteSize::mib(256);
/// Below this, the working set of the largest values is only a handful of keys.
const MIN_BUDGET: ByteSize = ByteSize::mib(2);
const MAX_BUDGET: ByteSize = ByteSize::tib(1);

const MAX_PEAK_OVER_BUDGET: f64 = 1.10;
const MIN_FILL_PERCENT: f64 = 80.0;
/// With smaller values, the table and each entry's header take too much for that fill.
const MIN_SIZE_FOR_FILL: u64 = 600;
const MIN_HIT_PERCENT: f64 = 85.0;

/// Each phase's columns.
const FILL: [&str; 4] = ["fill_100", "fill_4k", "fill_600", "fill_64k"];
const HITS: [&str; 4] = ["hits_100", "hits_4k", "hits_600", "hits_64k"];

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Options of fragmentation")]
pub struct Options {
    /// Each cache's budget, such as 16MiB or 2.5GiB. A peer may take five times it [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_budget)]
    budget: Option<ByteSize>,

    /// The caches to run, separated by commas; ours always runs [default: all]
    #[arg(long, value_name = "CACHE", value_delimiter = ',')]
    only: Option<Vec<Entrant>>,
}

fn parse_budget(text: &str) -> Result<ByteSize, String> {
    match text.parse()? {
        budget if (MIN_BUDGET..=MAX_BUDGET).contains(&budget) => Ok(budget),
        _ => Err(format!("must be from {MIN_BUDGET} to {MAX_BUDGET}")),
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let budget = options.budget.unwrap_or(DEFAULT_BUDGET);
    let chosen = options.only.as_deref().unwrap_or(Entrant::value_variants());
    let entrants: BTreeSet<_> = chosen.iter().copied().chain([Entrant::Ours]).collect();

    let progress = output::progress(entrants.len());
    let (mut runs, mut checks) = (Vec::new(), Vec::new());
    for entrant in entrants {
        let name = output::name(&entrant);
        progress.set_message(name.clone());
        let findings = Probe { entrant, budget: budget.as_u64() }.run_in_child();
        let findings = findings.with_context(|| format!("cannot measure {name}"))?;
        if entrant == Entrant::Ours {
            checks.extend(judge(&findings));
        }
        runs.push(summary(&name, findings));
        progress.inc(1);
    }
    let setup = format!(
        "A budget of {budget}, and values of about 100 B, 4 KiB, 600 B and then 64 KiB.\n\
         Each working set is half the budget, and is read in {PASSES} passes beside as many keys used \
         once. 5% of each earlier set stays in use.\n\
         Fill is keys and values at a phase's end, in percent of the budget. Hits are the working \
         set's in the last pass, in percent."
    );
    Ok(Report { setup, x_axis: "passes", runs, checks })
}

fn summary(name: &str, findings: Findings) -> Run {
    let phases = || findings.phases.iter();
    let fill = FILL.into_iter().zip(phases().map(|phase| phase.fill_percent));
    let hits = HITS.into_iter().zip(phases().map(|phase| phase.hit_percent));
    let run = Run::new(name).measure("peak_over_budget", findings.peak_over_budget);
    (fill.chain(hits).fold(run, |run, (column, percent)| run.measure(column, percent)))
        .curve("resident_growth_mib", findings.growth_mib)
        .curve("working_set_hit_percent", findings.hit_percent)
}

fn judge(ours: &Findings) -> [Check; 4] {
    let least = |from_size, figure: fn(&Settled) -> f64| {
        let phases = ours.phases.iter().zip(MEAN_SIZES).filter(|&(_, size)| size >= from_size);
        phases.map(|(phase, _)| figure(phase)).fold(f64::INFINITY, f64::min)
    };
    let peak = ours.peak_over_budget;
    let fill = least(MIN_SIZE_FOR_FILL, |phase| phase.fill_percent);
    let hits = least(0, |phase| phase.hit_percent);
    [
        Check::new(
            format!("the process never grows past {MAX_PEAK_OVER_BUDGET:.2} times the budget"),
            peak <= MAX_PEAK_OVER_BUDGET,
            format!("{peak:.3} at its peak"),
        ),
        Check::new(
            format!(
                "values of {MIN_SIZE_FOR_FILL} B or more fill {MIN_FILL_PERCENT}% of the budget"
            ),
            fill >= MIN_FILL_PERCENT,
            format!("{fill:.1}% at the least"),
        ),
        Check::new(
            format!("each working set hits {MIN_HIT_PERCENT}% by pass {PASSES}"),
            hits >= MIN_HIT_PERCENT,
            format!("{hits:.1}% at the least"),
        ),
        Check::new(
            "every insert succeeds",
            ours.failed_inserts == 0,
            match &ours.first_failure {
                Some(cause) => format!("{} failed, the first because {cause}", ours.failed_inserts),
                None => "none failed".to_owned(),
            },
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::report::tests::unmet;

    fn unmet_after(change: impl FnOnce(&mut Findings)) -> Vec<usize> {
        let phases = [Settled { fill_percent: 80.0, hit_percent: 85.0 }; 4];
        let mut findings = Findings { peak_over_budget: 1.1, phases, ..Findings::default() };
        change(&mut findings);
        unmet(judge(&findings))
    }

    #[test]
    fn each_outcome_can_be_missed_alone() {
        assert_eq!(unmet_after(|ours| ours.peak_over_budget = 1.11), [0]);
        assert_eq!(unmet_after(|ours| ours.failed_inserts = 1), [3]);
        for phase in 1..4 {
            assert_eq!(unmet_after(|ours| ours.phases[phase].fill_percent = 79.9), [1]);
        }
        for phase in 0..4 {
            assert_eq!(unmet_after(|ours| ours.phases[phase].hit_percent = 84.9), [2]);
        }
    }

    #[test]
    fn small_values_need_not_fill_the_budget() {
        assert!(unmet_after(|ours| ours.phases[0].fill_percent = 50.0).is_empty());
    }
}
