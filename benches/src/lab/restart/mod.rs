//! A process is killed under load, and started again. How many queries does its start cost?

pub mod process;

use anyhow::Result;

use self::process::{KEYS, LENGTH, Process, REQUESTS_PER_SECOND, Role};
use super::callers::side_by_side;
use super::report::{Check, Report, Run};
use super::trial::STEP;

const MOST_OF_COLD_QUERIES: f64 = 0.2;

/// Each variant's name, role, and capacity.
const VARIANTS: [(&str, Role, u64); 5] = [
    ("cold", Role::Cold, KEYS),
    ("snapshot", Role::Restored, KEYS),
    ("snapshot and refresh", Role::Refreshing, KEYS),
    ("half the size, cold", Role::Cold, KEYS / 2),
    ("half the size, snapshot", Role::Restored, KEYS / 2),
];

pub fn run() -> Result<Report> {
    let folder = tempfile::tempdir()?;
    let process = |role, capacity| Process { role, capacity, file: folder.path().join("snapshot") };
    process(Role::Doomed, KEYS).run_and_kill()?;
    let starts =
        side_by_side(VARIANTS, |(_, role, capacity)| process(role, capacity).run_in_child());
    let starts: Vec<_> = starts.into_iter().collect::<Result<_>>()?;

    let queries: Vec<usize> = starts.iter().map(|start| start.queries.iter().sum()).collect();
    let runs = VARIANTS.iter().zip(&starts).zip(&queries).map(|(((name, ..), start), &queries)| {
        let times = (0..).map(|step| (STEP * step).as_secs_f64());
        let curve = times.zip(start.queries.iter().map(|&queries| queries as f64)).collect();
        Run::new(name)
            .count("restored", start.restored)
            .measure("restore_ms", start.restore_ms)
            .count("queries", queries)
            .count("most_in_100_ms", start.queries.iter().copied().max().unwrap_or(0))
            .curve("queries_per_100_ms", curve)
    });
    let setup = format!(
        "A process serves {KEYS} keys by Zipf's law from a cache that has room for them all, and saves it \
         over and over until it is killed.\nEach variant then starts from that file, or cold, and serves \
         {REQUESTS_PER_SECOND} requests a second for {LENGTH:?}. A cache of half the size also misses when it is warm."
    );
    let checks = judge(queries[0], queries[1], queries[2]).into();
    Ok(Report { setup, x_axis: "seconds", runs: runs.collect(), checks })
}

fn judge(cold: usize, restored: usize, refreshing: usize) -> [Check; 2] {
    let check = |claim: &str, queries: usize| {
        let is_met = cold > 0 && queries as f64 <= MOST_OF_COLD_QUERIES * cold as f64;
        Check::new(claim, is_met, format!("{queries} against {cold}"))
    };
    [
        check("with a snapshot, a start makes at most a fifth of a cold one's queries", restored),
        check("so it does when restored entries are reloaded", refreshing),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::report::tests::unmet;

    #[test]
    fn each_outcome_can_be_missed_alone() {
        assert_eq!(unmet(judge(100, 21, 20)), [0]);
        assert_eq!(unmet(judge(100, 20, 21)), [1]);
        assert_eq!(unmet(judge(0, 0, 0)), [0, 1]);
    }
}
