//! More threads than cores, so that some reader is always preempted. Does the budget hold?

pub mod probe;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;

use self::probe::{BUDGET, Entrant, Findings, Probe, VALUE_BYTES, most_live_over_budget};
use super::report::{Check, Report, Run};
use crate::output;

const THREADS: [u32; 7] = [1, 2, 4, 8, 16, 32, 64];
const LENGTH: Duration = Duration::from_secs(1);
const MAX_RESIDENT_OVER_BUDGET: f64 = 1.10;

/// One cache's findings, for each of [`THREADS`].
type Series = [Findings; THREADS.len()];

pub fn run() -> Result<Report> {
    let entrants = Entrant::value_variants();
    let progress = output::progress(entrants.len() * THREADS.len());
    let mut all = vec![Series::default(); entrants.len()];
    // The caches take turns, so that a slow spell of the machine falls on them all.
    for (step, threads) in THREADS.into_iter().enumerate() {
        for (series, &entrant) in all.iter_mut().zip(entrants) {
            let name = output::name(&entrant);
            progress.set_message(format!("{name}, {threads} threads"));
            let probe = Probe { entrant, threads, millis: LENGTH.as_millis() as u64 };
            series[step] =
                probe.run_in_child().with_context(|| format!("cannot measure {name}"))?;
            progress.inc(1);
        }
    }
    let of = |entrant| &all[entrant as usize];
    let setup = format!(
        "A budget of {} MiB, values of {} KiB, and 1 to 64 threads that get, and insert on a miss, of which \
         a tenth do.\nLive is the values not yet dropped, and resident the process's growth, each at its peak \
         and over the budget. The allocator's arenas are part of the growth.",
        BUDGET >> 20,
        VALUE_BYTES >> 10,
    );
    let runs = entrants.iter().map(|&entrant| summary(entrant, of(entrant))).collect();
    let checks = judge(of(Entrant::Ours), of(Entrant::OursBytes)).into();
    Ok(Report { setup, x_axis: "threads", runs, checks })
}

fn most(series: &Series, figure: fn(&Findings) -> f64) -> f64 {
    series.iter().map(figure).fold(0.0, f64::max)
}

fn summary(entrant: Entrant, series: &Series) -> Run {
    let curve = |figure: fn(&Findings) -> f64| {
        THREADS.map(f64::from).into_iter().zip(series.iter().map(figure)).collect()
    };
    let mut run = Run::new(&output::name(&entrant))
        .measure("most_resident", most(series, |it| it.resident_over_budget))
        .measure("million_calls_2_threads", series[1].million_calls_a_second)
        .measure("million_calls_64_threads", series[THREADS.len() - 1].million_calls_a_second)
        .curve("resident_over_budget", curve(|it| it.resident_over_budget))
        .curve("million_calls_a_second", curve(|it| it.million_calls_a_second));
    // A cache of bytes copies its values.
    if entrant != Entrant::OursBytes {
        run = run.measure("most_live", most(series, |it| it.live_over_budget));
        run = run.curve("live_over_budget", curve(|it| it.live_over_budget));
    }
    run
}

fn judge(typed: &Series, bytes: &Series) -> [Check; 3] {
    let within = |(findings, threads): (&Findings, u32)| {
        findings.live_over_budget <= most_live_over_budget(threads)
    };
    let resident = most(bytes, |it| it.resident_over_budget);
    let refusals: u64 = bytes.iter().chain(typed).map(|it| it.refusals).sum();
    [
        Check::new(
            "live values stay within the budget, a 32nd of it, and two values a thread",
            typed.iter().zip(THREADS).all(within),
            format!("{:.3} times the budget at the most", most(typed, |it| it.live_over_budget)),
        ),
        Check::new(
            format!(
                "a cache of bytes grows the process by at most {MAX_RESIDENT_OVER_BUDGET:.2} times its budget"
            ),
            resident <= MAX_RESIDENT_OVER_BUDGET,
            format!("{resident:.3} at its peak"),
        ),
        Check::new("no insert is refused", refusals == 0, format!("{refusals} were")),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::report::tests::unmet;

    #[test]
    fn each_outcome_can_be_missed_alone() {
        let unmet_after = |change: fn(&mut Series, &mut Series)| {
            let fine = Findings {
                live_over_budget: 1.03,
                resident_over_budget: 1.1,
                ..Findings::default()
            };
            let (mut typed, mut bytes) = ([fine; _], [fine; _]);
            change(&mut typed, &mut bytes);
            unmet(judge(&typed, &bytes))
        };
        assert_eq!(unmet_after(|typed, _| typed[0].live_over_budget = 1.05), [0]);
        assert_eq!(unmet_after(|_, bytes| bytes[6].resident_over_budget = 1.11), [1]);
        assert_eq!(unmet_after(|_, bytes| bytes[3].refusals = 1), [2]);
    }
}
