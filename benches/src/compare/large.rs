//! Throughput in caches far larger than the processor's own.
//!
//! They take too long to fill for each round to have a new one, so each is filled once, for the
//! reads and then the inserts, and all are held while they take turns.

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

type Filled = Box<dyn Fn(&Round<'_>) -> Sample>;

pub struct Large {
    scale: Scale,
    /// Each is filled when a workload first needs it.
    caches: BTreeMap<Entrant, Filled>,
    /// The keys that filled the caches are in range zero.
    last_range: u64,
}

/// Makes a full cache of this many entries.
struct Fill(u64);

impl Trial for Fill {
    type Outcome = Filled;

    fn run<C: Contender>(&self) -> Filled {
        let cache = C::build(self.0, None);
        // In order of rank, the hot entries would lie side by side in memory.
        let mut keys: Vec<_> = (0..self.0).map(scramble).collect();
        fastrand::Rng::with_seed(0).shuffle(&mut keys);
        for key in keys {
            cache.insert(key, key);
        }
        cache.settle();
        Box::new(move |round| round.run_on(&cache))
    }
}

impl Large {
    pub fn new(entries: u32) -> Self {
        let scale = Scale { resident_keys: entries.into(), ..Scale::STANDARD };
        Self { scale, caches: BTreeMap::new(), last_range: 0 }
    }

    pub fn measure(
        &mut self,
        workload: Workload,
        threads: usize,
        duration: Duration,
        rounds: u16,
        entrants: &BTreeSet<Entrant>,
    ) -> Row {
        let (scale, entrants) = (self.scale, workload.entrants(entrants));
        for &entrant in &entrants {
            self.caches.entry(entrant).or_insert_with(|| entrant.enter(&Fill(scale.resident_keys)));
        }
        let mut streams = workload.streams(scale, threads);
        throughput::alternate(workload, threads, rounds, &entrants, |entrant| {
            if workload == Workload::LargeInserts {
                for stream in &mut streams {
                    self.last_range += 1;
                    *stream = workload::new_keys(self.last_range << RUN_BITS);
                }
            }
            Some(self.caches[&entrant](&Round { workload, scale, streams: &streams, duration }))
        })
    }
}
