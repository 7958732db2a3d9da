//! Alternates the caches over several rounds, and reduces their samples to medians.
//!
//! The rounds of a row make one run. Runs at different times show how far a figure can be trusted.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::entrant::Entrant;
use super::round::{Round, Sample};
use super::workload::{Tally, Workload};

/// One workload at one thread count.
#[derive(Serialize)]
pub struct Row {
    pub workload: Workload,
    pub threads: usize,
    pub caches: BTreeMap<Entrant, Throughput>,
}

#[derive(Serialize)]
pub struct Throughput {
    /// The median of `run_mops`.
    pub mops: f64,
    /// The median of `run_over_quick_cache`. Absent when quick_cache did not run.
    pub over_quick_cache: Option<f64>,
    /// Shows that the caches did like work. Absent when the workload has no reads.
    pub hit_percent: Option<f64>,
    pub round_mops: Vec<f64>,
    /// For each run, the median of its rounds.
    pub run_mops: Vec<f64>,
    /// For each run, the median of each round's ratio, which cancels a machine's slow spells.
    pub run_over_quick_cache: Vec<f64>,
}

impl Throughput {
    fn add_run(&mut self, run: Self) {
        let runs = self.run_mops.len() as f64;
        let hit_percents = self.hit_percent.zip(run.hit_percent);
        self.hit_percent = hit_percents.map(|(mean, new)| (mean * runs + new) / (runs + 1.0));
        self.round_mops.extend(run.round_mops);
        self.run_mops.push(run.mops);
        self.run_over_quick_cache.extend(run.over_quick_cache);
        self.mops = median(self.run_mops.clone());
        self.over_quick_cache =
            run.over_quick_cache.map(|_| median(self.run_over_quick_cache.clone()));
    }
}

/// Adds `run` to its row of `rows`, or starts that row.
pub fn record(rows: &mut Vec<Row>, run: Row) {
    match rows.iter_mut().find(|row| (row.workload, row.threads) == (run.workload, run.threads)) {
        Some(row) => {
            row.caches
                .values_mut()
                .zip(run.caches.into_values())
                .for_each(|(own, run)| own.add_run(run));
        }
        None => rows.push(run),
    }
}

/// The least and the most of some runs' figures.
#[derive(Clone, Copy)]
pub struct Range {
    pub least: f64,
    pub most: f64,
}

impl Range {
    pub fn of(figures: &[f64]) -> Option<Self> {
        let figures = || figures.iter().copied();
        Some(Self { least: figures().reduce(f64::min)?, most: figures().reduce(f64::max)? })
    }

    /// Both ends, or one if they read the same.
    pub fn text(self, decimals: usize) -> String {
        let [least, most] = [self.least, self.most].map(|end| format!("{end:.decimals$}"));
        if least == most { least } else { format!("{least}-{most}") }
    }
}

/// Gives each cache a new start in each round.
pub fn measure(round: &Round<'_>, rounds: u16, entrants: &BTreeSet<Entrant>) -> Row {
    let workload = round.workload;
    alternate(workload, round.streams.len(), rounds, &workload.entrants(entrants), |entrant| {
        entrant.enter_with(workload.settings(), round)
    })
}

/// Each entrant once a round. They take turns to go first.
pub fn turns<T: Copy>(entrants: &[T], rounds: u16) -> impl Iterator<Item = T> {
    let round = |first| entrants.iter().copied().cycle().skip(first).take(entrants.len());
    (0..usize::from(rounds)).flat_map(round)
}

/// Makes one run of a row. `run` gives no sample for a cache that takes no part.
pub fn alternate(
    workload: Workload,
    threads: usize,
    rounds: u16,
    entrants: &[Entrant],
    mut run: impl FnMut(Entrant) -> Option<Sample>,
) -> Row {
    let mut samples = BTreeMap::<_, Vec<_>>::new();
    for entrant in turns(entrants, rounds) {
        if let Some(sample) = run(entrant) {
            samples.entry(entrant).or_default().push(sample);
        }
    }

    let baseline = samples.get(&Entrant::BASELINE).map(|own| rates(own));
    Row {
        workload,
        threads,
        caches: samples
            .iter()
            .map(|(&entrant, own)| (entrant, summarize(own, baseline.as_deref())))
            .collect(),
    }
}

pub fn summarize(samples: &[Sample], baseline: Option<&[f64]>) -> Throughput {
    let round_mops = rates(samples);
    let tallies = samples.iter().map(|sample| sample.tally);
    let Tally { reads, hits, .. } = tallies.fold(Tally::default(), Tally::plus);
    let mops = median(round_mops.clone());
    let over_quick_cache = baseline.map(|baseline| median_ratio(&round_mops, baseline));
    Throughput {
        mops,
        over_quick_cache,
        run_mops: vec![mops],
        run_over_quick_cache: Vec::from_iter(over_quick_cache),
        hit_percent: (reads > 0).then(|| 100.0 * hits as f64 / reads as f64),
        round_mops,
    }
}

fn rates(samples: &[Sample]) -> Vec<f64> {
    samples.iter().map(Sample::mops).collect()
}

pub fn median_ratio(rates: &[f64], baseline: &[f64]) -> f64 {
    median(rates.iter().zip(baseline).map(|(a, b)| a / b).collect())
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_of_odd_and_even_counts() {
        assert_eq!(median(vec![9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(vec![9.0, 1.0, 2.0, 4.0]), 3.0);
    }

    #[test]
    fn ratios_pair_up_by_round() {
        // The ratio of the medians would be 1.
        assert_eq!(median_ratio(&[2.0, 8.0, 4.0], &[1.0, 4.0, 8.0]), 2.0);
    }
}
