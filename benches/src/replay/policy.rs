//! What a trace can be replayed through.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use indicatif::ProgressBar;
use serde::Serialize;

use super::fields::Fields;
use super::trace::{Request, Totals, Trace};
use super::{gdsf, lru, optimal};
use crate::output;

/// Fractions of a cost are kept by scaling the dearest to this.
const DEAREST_COST: f64 = (1u64 << 40) as f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Policy {
    Ours,
    /// This cache, not told the costs
    OursNoCost,
    Moka,
    QuickCache,
    Lru,
    Gdsf,
    #[value(alias = "optimum")]
    Optimal,
}

/// A percentage for each policy.
pub type Percents = BTreeMap<Policy, f64>;

/// What each policy hit, out of all that was requested.
#[derive(Serialize)]
pub struct Ratios {
    pub hit_percent: Percents,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub byte_hit_percent: Option<Percents>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_saved_percent: Option<Percents>,
}

impl Ratios {
    /// Those that the trace has, each with its title.
    pub fn measures(&self) -> impl Iterator<Item = (&'static str, &Percents)> {
        let titles = ["Hit ratio", "Bytes hit", "Cost saved"];
        let others = [&self.byte_hit_percent, &self.cost_saved_percent].map(Option::as_ref);
        let all = [Some(&self.hit_percent)].into_iter().chain(others);
        titles.into_iter().zip(all).filter_map(|(title, percents)| Some((title, percents?)))
    }
}

/// The policies that the user chose, or else all that say something about a trace with `fields`.
pub fn select(chosen: &[Policy], fields: &Fields) -> Result<BTreeSet<Policy>> {
    let (has_weights, has_costs) = (fields.weight.is_some(), fields.cost.is_some());
    ensure!(
        !(has_weights && chosen.contains(&Policy::Optimal)),
        "the optimum is known only for a trace with no weights"
    );
    let is_selected = |policy: &Policy| match policy {
        _ if !chosen.is_empty() => chosen.contains(policy),
        Policy::OursNoCost => has_costs,
        Policy::Gdsf => has_weights || has_costs,
        Policy::Optimal => !(has_weights || has_costs),
        Policy::Ours | Policy::Moka | Policy::QuickCache | Policy::Lru => true,
    };
    Ok(Policy::value_variants().iter().copied().filter(is_selected).collect())
}

/// Replays `trace` through each policy, which is one step of `progress`.
pub fn ratios(
    policies: &BTreeSet<Policy>,
    trace: &Trace,
    capacity: NonZeroU64,
    progress: &ProgressBar,
) -> Ratios {
    let replay = |&policy: &Policy| {
        progress.set_message(format!("{} at {capacity}", output::name(&policy)));
        let hits = policy.hits(trace, capacity.get());
        progress.inc(1);
        (policy, hits)
    };
    let (hits, all) = (Vec::from_iter(policies.iter().map(replay)), trace.total_of(|_, _| true));
    let percents = |measure: fn(&Totals) -> f64| {
        let whole = measure(&all).max(f64::MIN_POSITIVE);
        hits.iter().map(|(policy, hits)| (*policy, 100.0 * measure(hits) / whole)).collect()
    };
    Ratios {
        hit_percent: percents(|totals| totals.requests as f64),
        byte_hit_percent: trace.has_weights().then(|| percents(|totals| totals.weight)),
        cost_saved_percent: trace.has_costs().then(|| percents(|totals| totals.cost)),
    }
}

impl Policy {
    fn hits(self, trace: &Trace, capacity: u64) -> Totals {
        let peer_capacity = capacity.min(ample_capacity(trace));
        match self {
            Self::Ours => count_hits(&ours(trace, capacity, trace.has_costs()), trace),
            Self::OursNoCost => count_hits(&ours(trace, capacity, false), trace),
            Self::Moka => count_hits(&moka(trace, peer_capacity), trace),
            Self::QuickCache => count_hits(&quick_cache(trace, peer_capacity), trace),
            Self::Lru => lru::hits(trace, capacity),
            Self::Gdsf => gdsf::hits(trace, capacity),
            Self::Optimal => optimal::hits(trace, capacity),
        }
    }
}

/// A size at which a peer evicts nothing, however unevenly the keys fall into its shards. More
/// cannot change its hit ratio, and a peer may allocate by capacity.
fn ample_capacity(trace: &Trace) -> u64 {
    if trace.has_weights() {
        u64::MAX >> 8
    } else {
        (4 * trace.distinct_keys() as u64).max(1 << 16)
    }
}

fn count_hits(cache: &impl Replayed, trace: &Trace) -> Totals {
    trace.total_of(|_, request| cache.hits(request))
}

/// A cache whose values are the requests that stored them.
pub trait Replayed {
    /// Gets the key, and inserts it on a miss.
    fn hits(&self, request: Request) -> bool;
}

type Ours = cache_std::Cache<u32, Request>;
type Moka = moka::sync::Cache<u32, Request>;
type QuickCache = quick_cache::sync::Cache<u32, Request, ByWeight>;

fn ours(trace: &Trace, capacity: u64, knows_costs: bool) -> Ours {
    our_builder(trace, capacity, knows_costs).build().expect("the settings are valid")
}

pub fn our_builder(
    trace: &Trace,
    capacity: u64,
    knows_costs: bool,
) -> cache_std::Builder<u32, Request> {
    let mut builder = match trace.has_weights() {
        true => Ours::builder().max_weight(capacity, |_, request| request.weight),
        false => Ours::builder().max_entries(capacity),
    };
    if knows_costs {
        let dearest = trace.iter().map(|request| request.cost).fold(f64::MIN_POSITIVE, f64::max);
        builder = builder.cost(move |_, request| (request.cost / dearest * DEAREST_COST) as u64);
    }
    builder
}

impl Replayed for Ours {
    fn hits(&self, request: Request) -> bool {
        self.get(&request.key).ok_or_else(|| self.insert(request.key, request)).is_ok()
    }
}

fn moka(trace: &Trace, capacity: u64) -> Moka {
    let builder = Moka::builder().max_capacity(capacity);
    match trace.has_weights() {
        true => builder.weigher(|_, it| it.weight.try_into().unwrap_or(u32::MAX)).build(),
        false => builder.build(),
    }
}

impl Replayed for Moka {
    /// Left alone, moka evicts in batches and holds more than its capacity in between, so each
    /// insert is made to finish its evictions.
    fn hits(&self, request: Request) -> bool {
        let hit = self.get(&request.key).is_some();
        if !hit {
            self.insert(request.key, request);
            self.run_pending_tasks();
        }
        hit
    }
}

#[derive(Clone)]
struct ByWeight;

impl quick_cache::Weighter<u32, Request> for ByWeight {
    fn weight(&self, _: &u32, request: &Request) -> u64 {
        request.weight
    }
}

fn quick_cache(trace: &Trace, capacity: u64) -> QuickCache {
    let (keys, weight) = (trace.distinct_keys() as u64, trace.distinct_weight());
    let entries = match trace.has_weights() {
        true => (capacity / weight.div_ceil(keys)).clamp(1, keys),
        false => capacity,
    };
    QuickCache::with_weighter(entries as usize, capacity, ByWeight)
}

impl Replayed for QuickCache {
    fn hits(&self, request: Request) -> bool {
        self.get(&request.key).ok_or_else(|| self.insert(request.key, request)).is_ok()
    }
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
            assert_eq!(policy.hits(&trace, u64::MAX).requests, repeats, "{policy:?}");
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
            let limit = Policy::Optimal.hits(&trace, capacity).requests;
            for policy in Policy::value_variants() {
                let hits = policy.hits(&trace, capacity).requests;
                assert!(hits <= limit, "{policy:?} at {capacity}: {hits} of {limit}");
            }
        }
    }

    #[test]
    fn no_cache_holds_more_than_its_capacity() {
        fn check<C: Replayed>(build: fn(&Trace, u64) -> C, held: impl Fn(&C) -> usize) {
            for (trace, capacity) in cells() {
                let cache = build(&trace, capacity);
                for request in trace.iter() {
                    cache.hits(request);
                    let (held, name) = (held(&cache) as u64, std::any::type_name::<C>());
                    assert!(held <= capacity, "{name} holds {held} of {capacity}");
                }
            }
        }
        check(|trace, capacity| ours(trace, capacity, false), |cache| cache.iter().count());
        check(moka, |cache| cache.iter().count());
        check(quick_cache, |cache| cache.iter().count());
    }
}
