//! Alternates the caches over several rounds, and reduces their samples to medians.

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
    /// The median of `round_mops`.
    pub mops: f64,
    /// The median of each round's ratio, which cancels a machine's slow spells. Absent when
    /// quick_cache did not run.
    pub over_quick_cache: Option<f64>,
    /// Shows that the caches did like work. Absent when the workload has no reads.
    pub hit_percent: Option<f64>,
    pub round_mops: Vec<f64>,
}

/// Gives each cache a new start in each round.
pub fn measure(round: &Round<'_>, rounds: u16, entrants: &BTreeSet<Entrant>) -> Row {
    let workload = round.workload;
    alternate(workload, round.streams.len(), rounds, &workload.entrants(entrants), |entrant| {
        if workload.has_strings() {
            entrant.enter_with_strings(round)
        } else {
            entrant.enter(round)
        }
    })
}

/// Each entrant once a round. They take turns to go first.
pub fn turns<T: Copy>(entrants: &[T], rounds: u16) -> impl Iterator<Item = T> {
    let round = |first| entrants.iter().copied().cycle().skip(first).take(entrants.len());
    (0..usize::from(rounds)).flat_map(round)
}

pub fn alternate(
    workload: Workload,
    threads: usize,
    rounds: u16,
    entrants: &[Entrant],
    mut run: impl FnMut(Entrant) -> Sample,
) -> Row {
    let mut samples = BTreeMap::<_, Vec<_>>::new();
    for entrant in turns(entrants, rounds) {
        samples.entry(entrant).or_default().push(run(entrant));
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
    Throughput {
        mops: median(round_mops.clone()),
        over_quick_cache: baseline.map(|baseline| median_ratio(&round_mops, baseline)),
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
