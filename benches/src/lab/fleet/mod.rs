//! `lab fleet`: several processes share a Redis, which the lab starts and then mistreats.

#[cfg(feature = "redis")]
pub mod caches;
pub mod instance;
mod origin;
mod servers;
mod trials;

use std::time::Duration;

use anyhow::{Result, ensure};

use self::instance::{LEASE, READERS, TTL, Tier};
use self::origin::QUERY_TIME;
use self::trials::{INSTANCES, INVALIDATIONS, Lab, RACES, Traffic};
use super::Deployment;
use super::report::{Check, Report, Run};
use super::trial::STEP;

const PROMPT: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
struct Figures {
    /// Without the tier, and with it.
    queries_per_expiry: [f64; 2],
    stale_values: [usize; 2],
    slowest_invalidation: Duration,
    queries_for_dead_holder: usize,
    reads: usize,
    failed_reads: usize,
    races: usize,
    /// After each fault, whether sharing resumed.
    recoveries: Vec<bool>,
    connections: Vec<usize>,
    /// One to each node and a subscription, for each instance.
    most_connections: usize,
    /// The part of the keys that the fullest of a cluster's primaries has.
    largest_share: Option<f64>,
}

pub fn run(deployment: Deployment) -> Result<Report> {
    ensure!(cfg!(feature = "redis"), "this scenario needs a build with `--features redis`");
    let mut lab = Lab::start(deployment)?;
    let (alone, (_, stale_alone)) = (lab.hot_key(Tier::Off)?, lab.races(Tier::Off)?);
    let mut figures = Figures {
        slowest_invalidation: lab.invalidation_delays()?.into_iter().max().unwrap_or(Duration::MAX),
        most_connections: INSTANCES * (lab.servers().nodes() + 1),
        ..Figures::default()
    };
    let holder = lab.kill_holder()?;
    figures.queries_for_dead_holder = holder.queries.len();
    figures.recoveries.push(lab.is_sharing()?);
    figures.largest_share = lab.spread()?;
    let (mut troubles, faults) =
        (vec![reads(Run::new("holder killed"), &holder.reads)], lab.servers().faults());
    for &(name, fault) in faults {
        let traffic = lab.fault(fault)?;
        troubles.push(with_queries(reads(Run::new(name), &traffic.reads), &traffic));
        figures.recoveries.push(lab.is_sharing()?);
    }
    figures.largest_share =
        lab.spread()?.zip(figures.largest_share).map(|(now, before)| now.max(before));
    let (races, stale_shared) = lab.races(Tier::On)?;
    figures.recoveries.push(lab.is_sharing()?);
    let hot = [alone, lab.hot_key(Tier::On)?];
    figures.queries_per_expiry = hot.each_ref().map(|hot| per_expiry(&hot.queries));
    (figures.races, figures.stale_values) = (races, [stale_alone, stale_shared]);
    (figures.reads, figures.failed_reads) = (lab.reads.reads, lab.reads.failed_reads);
    figures.connections.clone_from(&lab.connections);

    let [alone, shared] = [(0, "no tier"), (1, "fleet")].map(|(at, name)| {
        with_queries(Run::new(name), &hot[at])
            .measure("queries_per_expiry", figures.queries_per_expiry[at])
            .count("stale_values", figures.stale_values[at])
    });
    let shared = reads(shared, &lab.reads)
        .measure("invalidation_ms", figures.slowest_invalidation.as_secs_f64() * 1e3)
        .count("connections", lab.connections.iter().copied().max().unwrap_or_default());
    let shared = figures
        .largest_share
        .into_iter()
        .fold(shared, |run, share| run.measure("largest_share", share));
    let setup = format!(
        "{INSTANCES} processes of {READERS} readers share {}, with leases of {LEASE:?}. Hot keys live \
         {TTL:?}, and their queries take {QUERY_TIME:?}.\nThere are {INVALIDATIONS} timed \
         invalidations and {races} races through faults, by key, by tag and for all. The fleet's reads include those \
         of the rows below it.",
        lab.servers().describe()?
    );
    let runs = [alone, shared.headline()].into_iter().chain(troubles).collect();
    Ok(Report { setup, x_axis: "seconds", runs, checks: judge(&figures) })
}

fn reads(run: Run, reads: &instance::Answer) -> Run {
    run.count("reads", reads.reads)
        .count("failed_reads", reads.failed_reads)
        .measure("slowest_read_ms", reads.slowest_read.as_secs_f64() * 1e3)
}

fn with_queries(run: Run, Traffic { queries, .. }: &Traffic) -> Run {
    let end = queries.last().copied().unwrap_or_default() + STEP;
    let times = (0..).map(|step| STEP * step).take_while(|&time| time <= end);
    let so_far = |time: Duration| queries.partition_point(|&query| query < time) as f64;
    run.curve("queries_so_far", times.map(|time| (time.as_secs_f64(), so_far(time))).collect())
}

/// An expiry begins with a query, and has all that come in the lifetime from then. The last is left
/// out, since the trial cut it short. Zero if the key never expired.
fn per_expiry(queries: &[Duration]) -> f64 {
    let (mut counted, mut expiries) = (0, 0);
    while let Some(next) = queries.iter().position(|&query| query >= queries[counted] + TTL) {
        (counted, expiries) = (next, expiries + 1);
    }
    counted as f64 / f64::from(expiries.max(1))
}

fn judge(figures: &Figures) -> Vec<Check> {
    let Figures { queries_per_expiry: [alone, shared], stale_values: [before, after], .. } =
        *figures;
    let Figures { slowest_invalidation, reads, failed_reads, races, most_connections, .. } =
        *figures;
    let (fewest, most) = (figures.connections.iter().min(), figures.connections.iter().max());
    let recoveries = figures.recoveries.iter().filter(|&&resumed| resumed).count();
    let mut checks = vec![
        Check::new(
            "no tier: instances query for themselves, and races leave old values",
            alone >= 2.0 && before >= RACES / 2,
            format!("{alone:.2} queries an expiry, {before} races"),
        ),
        Check::new(
            "a hot key costs one query an expiry, once settled",
            shared == 1.0,
            format!("{shared:.2}"),
        ),
        Check::new(
            format!("an invalidation is seen everywhere within {PROMPT:?}"),
            slowest_invalidation <= PROMPT,
            format!("at most {slowest_invalidation:.1?}"),
        ),
        Check::new(
            "no race leaves an old value",
            after == 0 && races >= RACES,
            format!("{after} of {races}"),
        ),
        Check::new(
            "one instance takes over from a dead holder",
            figures.queries_for_dead_holder == 2,
            format!("{} queries, with its own", figures.queries_for_dead_holder),
        ),
        Check::new(
            "no read fails",
            reads > 0 && failed_reads == 0,
            format!("{failed_reads} of {reads}"),
        ),
        Check::new(
            "sharing resumes after each fault",
            recoveries > 0 && recoveries == figures.recoveries.len(),
            format!("{recoveries} times of {}", figures.recoveries.len()),
        ),
        Check::new(
            "an instance has at most one connection to each node, and a subscription",
            most.is_some_and(|&most| most <= most_connections),
            format!("from {} to {}", fewest.unwrap_or(&0), most.unwrap_or(&0)),
        ),
    ];
    checks.extend(figures.largest_share.map(|share| {
        Check::new(
            "no primary holds over half of the keys",
            share <= 0.5,
            format!("{:.0}%", share * 100.0),
        )
    }));
    checks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::report::tests::unmet;

    #[test]
    fn queries_are_counted_by_lifetimes() {
        let count = |times: &[u64]| {
            per_expiry(&Vec::from_iter(times.iter().copied().map(Duration::from_millis)))
        };
        assert_eq!(count(&[0, 520, 1040, 1560]), 1.0);
        assert_eq!(count(&[0, 260, 520, 780, 1040, 1300]), 2.0);
        assert_eq!(count(&[0, 1, 2, 3, 520, 521, 522, 523, 1040]), 4.0);
        assert!(count(&[0, 520, 521, 1040, 1560]) > 1.0);
        assert_eq!((count(&[]), count(&[0])), (0.0, 0.0));
    }

    #[test]
    fn each_figure_can_fail_the_outcome() {
        let good = Figures {
            queries_per_expiry: [4.0, 1.0],
            stale_values: [1000, 0],
            slowest_invalidation: PROMPT,
            queries_for_dead_holder: 2,
            reads: 10,
            failed_reads: 0,
            races: RACES,
            recoveries: vec![true],
            most_connections: 8,
            largest_share: Some(0.5),
            connections: vec![8, 8],
        };
        assert!(unmet(judge(&good)).is_empty());
        let bad = Figures {
            stale_values: [0, 1],
            slowest_invalidation: 2 * PROMPT,
            failed_reads: 1,
            recoveries: vec![true, false],
            connections: vec![8, 9],
            most_connections: 8,
            largest_share: Some(0.51),
            ..Figures::default()
        };
        assert_eq!(unmet(judge(&bad)), Vec::from_iter(0..9));
    }
}
