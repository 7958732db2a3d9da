//! Exact least-recently-used eviction.

use super::trace::{Request, Totals, Trace};

/// Counts hits without a list: the trace is already in order of recency, so the victim is the key
/// of the oldest request that no later one has superseded.
pub fn hits(trace: &Trace, capacity: u64) -> Totals {
    let requests = trace.requests();
    // For each cached key, the position of its latest request, and its weight.
    let mut latest = vec![None; trace.distinct_keys()];
    let (mut cached, mut oldest) = (0, 0);
    trace.total_of(|now, Request { key, weight, .. }| {
        if let Some((position, _)) = &mut latest[key as usize] {
            *position = now;
            return true;
        }
        if weight <= capacity {
            latest[key as usize] = Some((now, weight));
            cached += u128::from(weight);
        }
        while cached > capacity.into() {
            let victim = latest[requests[oldest] as usize].take_if(|(at, _)| *at == oldest);
            cached -= victim.map_or(0, |(_, weight)| u128::from(weight));
            oldest += 1;
        }
        false
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::test_traces::{letters, random, sized};

    fn hits(trace: &Trace, capacity: u64) -> u64 {
        super::hits(trace, capacity).requests
    }

    #[test]
    fn a_heavy_entry_evicts_several_and_one_that_cannot_fit_evicts_none() {
        let after = |weight| hits(&sized(&format!("a 3 1\nb 3 1\nc {weight} 1\nb 3 1\na 3 1")), 9);
        assert_eq!([3, 4, 7, 10].map(after), [2, 1, 0, 2]);
    }

    fn hits_by_list(trace: &Trace, capacity: u64) -> u64 {
        let mut list = Vec::new();
        let mut hits = 0;
        for key in trace.requests() {
            hits += u64::from(list.contains(&key));
            list.retain(|other| *other != key);
            list.insert(0, key);
            list.truncate(capacity as usize);
        }
        hits
    }

    #[test]
    fn a_hit_saves_a_key_from_eviction() {
        assert_eq!(hits(&letters("abaca"), 2), 2);
    }

    #[test]
    fn a_loop_hits_only_when_it_fits() {
        assert_eq!(hits(&letters("abcabcabc"), 2), 0);
        assert_eq!(hits(&letters("abcabcabc"), 3), 6);
    }

    #[test]
    fn agrees_with_a_plain_list() {
        for seed in 0..20 {
            let trace = random(seed, 500, 30);
            for capacity in [1, 2, 7, 29, 30] {
                let expected = hits_by_list(&trace, capacity);
                assert_eq!(hits(&trace, capacity), expected, "seed {seed}");
            }
        }
    }
}
