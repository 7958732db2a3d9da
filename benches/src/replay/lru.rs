//! Exact least-recently-used eviction.

use super::trace::Trace;

/// Counts hits without a list: the trace is already in order of recency, so the victim is the key
/// of the oldest request that no later one has superseded.
pub fn hits(trace: &Trace, capacity: u64) -> u64 {
    let requests = trace.requests();
    // For each cached key, the position of its latest request.
    let mut latest = vec![None; trace.distinct_keys()];
    let (mut hits, mut cached, mut oldest) = (0, 0, 0);
    for (now, &key) in requests.iter().enumerate() {
        match latest[key as usize].replace(now) {
            Some(_) => hits += 1,
            None => cached += 1,
        }
        while cached > capacity {
            let candidate = &mut latest[requests[oldest] as usize];
            if *candidate == Some(oldest) {
                *candidate = None;
                cached -= 1;
            }
            oldest += 1;
        }
    }
    hits
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::test_traces::{letters, random};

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
