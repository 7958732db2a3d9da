//! Throughput in caches far larger than the processor's own.
//!
//! They take too long to fill for each round to have a new one, so each is filled once, and all are
//! held while they take turns.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::entrant::{Entrant, Trial};
use super::keys::scramble;
use super::round::{Round, Sample};
use super::throughput::{self, Row};
use super::workload::{self, Scale, Workload};
use crate::contender::Contender;

/// Each thread of each run has a range of this many bits to itself, so no key comes twice.
const RUN_BITS: u32 = 34;

pub struct Large {
    pub workload: Workload,
    pub entries: u32,
    pub duration: Duration,
}

/// Fills a cache with these ranks' keys.
struct Fill<'a>(&'a [u32]);

impl Trial for Fill<'_> {
    type Outcome = Box<dyn Fn(&Round<'_>) -> Sample>;

    fn run<C: Contender>(&self) -> Self::Outcome {
        let cache = C::build(self.0.len() as u64, None);
        for key in self.0.iter().map(|&rank| scramble(rank.into())) {
            cache.insert(key, key);
        }
        cache.settle();
        Box::new(move |round| round.run_on(&cache))
    }
}

impl Large {
    pub fn measure(
        &self,
        thread_counts: &BTreeSet<usize>,
        rounds: u16,
        entrants: &BTreeSet<Entrant>,
    ) -> Vec<Row> {
        let Self { workload, entries, duration } = *self;
        // In order of rank, the hot entries would lie side by side in memory.
        let mut ranks: Vec<_> = (0..entries).collect();
        fastrand::Rng::with_seed(0).shuffle(&mut ranks);
        let entrants = workload.entrants(entrants);
        let caches: BTreeMap<_, _> =
            entrants.iter().map(|&entrant| (entrant, entrant.enter(&Fill(&ranks)))).collect();

        let scale = Scale { resident_keys: entries.into(), ..Scale::STANDARD };
        // The ranks above are in the first range.
        let mut next_range = 1;
        let row = |&threads: &usize| {
            let mut streams = workload.streams(scale, threads);
            throughput::alternate(workload, threads, rounds, &entrants, |entrant| {
                if workload == Workload::LargeInserts {
                    for stream in &mut streams {
                        *stream = workload::new_keys(next_range << RUN_BITS);
                        next_range += 1;
                    }
                }
                caches[&entrant](&Round { workload, scale, streams: &streams, duration })
            })
        };
        thread_counts.iter().map(row).collect()
    }
}
