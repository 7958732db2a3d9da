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
            Self::Moka => count_hits(&Moka::build(peer_capacity, None), requests),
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
    requests.iter().filter(|&&key| hits(cache, key)).count() as u64
}

/// Makes one request. Left alone, moka evicts in batches and holds more than its capacity in
/// between, so each insert is made to finish its evictions.
fn hits(cache: &impl Contender, key: u32) -> bool {
    let hit = cache.request(key.into()).is_some();
    if !hit {
        cache.finish_evictions();
    }
    hit
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::test_traces::{letters, random};

    #[test]
    fn with_room_for_everything_only_first_uses_miss() {
        let trace = random(1, 3_000, 500);
        let repeats = (trace.requests().len() - trace.distinct_keys()) as u64;
        for policy in Policy::value_variants() {
            assert_eq!(policy.hits(&trace, u64::MAX), repeats, "{policy:?}");
        }
    }

    /// Tiny capacities and short loops gain the most from a few entries too many.
    fn cells() -> impl Iterator<Item = (Trace, u64)> {
        let traces = || [random(2, 1_000, 200), random(3, 1_000, 8), letters(&"abcde".repeat(100))];
        [1, 2, 3, 64].into_iter().flat_map(move |capacity| traces().map(|one| (one, capacity)))
    }

    #[test]
    fn no_policy_beats_the_optimum() {
        for (trace, capacity) in cells() {
            let limit = Policy::Optimal.hits(&trace, capacity);
            for policy in Policy::value_variants() {
                let hits = policy.hits(&trace, capacity);
                assert!(hits <= limit, "{policy:?} at {capacity}: {hits} of {limit}");
            }
        }
    }

    #[test]
    fn no_cache_holds_more_than_its_capacity() {
        fn check<C: Contender>(held: impl Fn(&C) -> usize) {
            for (trace, capacity) in cells() {
                let cache = C::build(capacity, None);
                for &key in trace.requests() {
                    hits(&cache, key);
                    let (held, name) = (held(&cache) as u64, std::any::type_name::<C>());
                    assert!(held <= capacity, "{name} holds {held} of {capacity}");
                }
            }
        }
        check::<Ours>(|cache| cache.iter().count());
        check::<Moka>(|cache| cache.iter().count());
        check::<QuickCache>(|cache| cache.iter().count());
    }
}
