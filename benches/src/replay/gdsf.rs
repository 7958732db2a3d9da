//! Greedy-Dual-Size-Frequency, with exact priorities.

use std::collections::BTreeSet;

use super::trace::{Request, Totals, Trace};

#[derive(Clone, Copy)]
struct Entry {
    /// The bits of its priority, which are in the same order, and then the time of its last use.
    place: (u64, usize),
    uses: u64,
    weight: u64,
}

/// An entry's priority is that of the last one evicted, plus its uses times its cost over its
/// weight. A new entry may be the lowest itself.
pub fn hits(trace: &Trace, capacity: u64) -> Totals {
    let mut entries = vec![None::<Entry>; trace.distinct_keys()];
    let (mut by_priority, mut floor, mut cached) = (BTreeSet::new(), 0.0, 0);
    trace.total_of(|now, Request { key, weight, cost }| {
        let old = entries[key as usize];
        let (uses, weight) = match old {
            Some(old) => {
                by_priority.remove(&(old.place, key));
                (old.uses + 1, old.weight)
            }
            None if weight > capacity => return false,
            None => {
                cached += u128::from(weight);
                (1, weight)
            }
        };
        let place = ((floor + uses as f64 * cost / weight as f64).to_bits(), now);
        entries[key as usize] = Some(Entry { place, uses, weight });
        by_priority.insert((place, key));
        while cached > capacity.into()
            && let Some(((priority, _), victim)) = by_priority.pop_first()
        {
            floor = f64::from_bits(priority);
            cached -= entries[victim as usize].take().map_or(0, |entry| u128::from(entry.weight));
        }
        old.is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::test_traces::{letters, sized};

    #[test]
    fn keeps_the_frequent_the_light_and_the_dear() {
        assert_eq!(hits(&letters("aaabcda"), 2).requests, 3);
        assert_eq!(hits(&sized("a 1 1\nb 9 1\nc 9 1\na 1 1"), 10).requests, 1);
        assert_eq!(hits(&sized("a 5 90\nb 5 1\nc 5 1\nd 5 1\na 5 90"), 10).cost, 90.0);
    }

    #[test]
    fn an_entry_that_is_no_longer_used_is_overtaken() {
        assert_eq!(hits(&letters("aaabcdefga"), 2).requests, 2);
    }
}
