//! Belady's offline policy, allowed to bypass: no cache of the same size can hit more often.

use std::collections::BinaryHeap;

use super::trace::{Totals, Trace};

/// Treats each cached entry as a reservation for its key's next request. With one too many, the
/// furthest is cancelled, and when that is the newcomer's own, it has bypassed the cache.
pub fn hits(trace: &Trace, capacity: u64) -> Totals {
    let mut reserved = vec![false; trace.requests().len()];
    // Used reservations stay in the heap: they lie in the past, so they never come to the top.
    let mut furthest = BinaryHeap::new();
    let mut cached = 0;
    for (now, next) in next_requests(trace).into_iter().enumerate() {
        if reserved[now] {
            cached -= 1;
        }
        let Some(next) = next else { continue };
        reserved[next] = true;
        furthest.push(next);
        if cached < capacity {
            cached += 1;
        } else if let Some(cancelled) = furthest.pop() {
            reserved[cancelled] = false;
        }
    }
    trace.total_of(|now, _| reserved[now])
}

/// For each request, the position of the next one for the same key.
fn next_requests(trace: &Trace) -> Vec<Option<usize>> {
    let mut upcoming = vec![None; trace.distinct_keys()];
    let mut next = vec![None; trace.requests().len()];
    for (now, &key) in trace.requests().iter().enumerate().rev() {
        next[now] = upcoming[key as usize].replace(now);
    }
    next
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::test_traces::{letters, random};

    fn hits(trace: &Trace, capacity: u64) -> u64 {
        super::hits(trace, capacity).requests
    }

    /// Tries every choice at every miss. `cached` has a bit for each key.
    fn hits_by_search(requests: &[u32], cached: u32, capacity: u32) -> u64 {
        let Some((&key, rest)) = requests.split_first() else {
            return 0;
        };
        let admitted = cached | 1 << key;
        if admitted.count_ones() <= capacity {
            return u64::from(admitted == cached) + hits_by_search(rest, admitted, capacity);
        }
        (0..u32::BITS)
            .filter(|victim| admitted & 1 << victim != 0)
            .map(|victim| hits_by_search(rest, admitted ^ 1 << victim, capacity))
            .max()
            .unwrap()
    }

    #[test]
    fn bypasses_a_key_that_would_displace_a_better_one() {
        assert_eq!(hits(&letters("abacada"), 1), 3);
    }

    #[test]
    fn keeps_part_of_a_loop() {
        assert_eq!(hits(&letters("abcabcabc"), 2), 4);
    }

    #[test]
    fn agrees_with_an_exhaustive_search() {
        for seed in 0..50 {
            let trace = random(seed, 12, 5);
            for capacity in 1..=4 {
                let expected = hits_by_search(trace.requests(), 0, capacity);
                assert_eq!(hits(&trace, capacity.into()), expected, "seed {seed}");
            }
        }
    }
}
