//! What a trace can be replayed through.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use clap::ValueEnum;
use indicatif::ProgressBar;
use serde::Serialize;

use super::trace::Trace;
use super::{lru, optimal};
use crate::contender::{Contender, Moka, Ours, QuickCache};
use crate::output;

/// Left alone, moka evicts in batches and holds more than its capacity in between.
const MOKA_REQUESTS_PER_SETTLE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Policy {
    Ours,
    Moka,
    QuickCache,
    Lru,
    #[value(alias = "optimum")]
    Optimal,
}

/// Hits over requests, in percent.
pub type HitRatios = BTreeMap<Policy, f64>;

/// Replays `trace` through each policy, which is one step of `progress`.
pub fn hit_ratios(
    policies: &BTreeSet<Policy>,
    trace: &Trace,
    capacity: NonZeroU64,
    progress: &ProgressBar,
) -> HitRatios {
    let replay = |&policy: &Policy| {
        progress.set_message(format!("{} at {capacity}", output::name(&policy)));
        let hits = policy.hits(trace, capacity.get());
        progress.inc(1);
        (policy, 100.0 * hits as f64 / trace.requests().len() as f64)
    };
    policies.iter().map(replay).collect()
}

impl Policy {
    fn hits(self, trace: &Trace, capacity: u64) -> u64 {
        let requests = trace.requests();
        let peer_capacity = capacity.min(ample_capacity(trace));
        match self {
            Self::Ours => count_hits(&Ours::build(capacity, None), requests),
            Self::Moka => {
                let cache = Moka::build(peer_capacity, None);
                let settled = |batch| {
                    let hits = count_hits(&cache, batch);
                    cache.settle();
                    hits
                };
                requests.chunks(MOKA_REQUESTS_PER_SETTLE).map(settled).sum()
            }
            Self::QuickCache => count_hits(&QuickCache::build(peer_capacity, None), requests),
            Self::Lru => lru::hits(trace, capacity),
            Self::Optimal => optimal::hits(trace, capacity),
        }
    }
}

/// A size at which a peer evicts nothing, however unevenly the keys fall into its shards. More
/// cannot change its hit ratio, and a peer may allocate by capacity.
fn ample_capacity(trace: &Trace) -> u64 {
    (4 * trace.distinct_keys() as u64).max(1 << 16)
}

fn count_hits(cache: &impl Contender, requests: &[u32]) -> u64 {
    let hit = |&key: &u32| u64::from(cache.request(key.into()).is_some());
    requests.iter().map(hit).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::test_traces::random;

    #[test]
    fn with_room_for_everything_only_first_uses_miss() {
        let trace = random(1, 3_000, 500);
        let repeats = (trace.requests().len() - trace.distinct_keys()) as u64;
        for policy in Policy::value_variants() {
            assert_eq!(policy.hits(&trace, u64::MAX), repeats, "{policy:?}");
        }
    }

    #[test]
    fn no_policy_beats_the_optimum() {
        let trace = random(2, 3_000, 500);
        let limit = Policy::Optimal.hits(&trace, 64);
        for policy in Policy::value_variants() {
            let hits = policy.hits(&trace, 64);
            assert!((1..=limit).contains(&hits), "{policy:?}: {hits} of {limit}");
        }
    }
}
