//! A snapshot of a cache's statistics.

use std::ops::Sub;

use cache_core::{RemovalCause, WriteCounts};

use super::Histogram;

/// What a cache has done since it was built, and how large it is. See
/// [`Cache::stats`](crate::Cache::stats).
///
/// Subtract an earlier snapshot to get the counts between the two. The sizes are the later one's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Keys that a read or a load found in the cache.
    pub hits: u64,
    /// Keys that a read or a load did not find.
    pub misses: u64,
    /// The sum of the [costs](crate::Builder::cost) of the live entries that were hit. With
    /// `cost_by_load_time` it is in nanoseconds, and with no costs it is zero.
    pub cost_saved: u64,
    /// Loader calls for missing keys that ended, well or badly. A bulk load is one.
    pub loads: u64,
    /// Those of the `loads` that returned an error, panicked or were cancelled.
    pub load_failures: u64,
    /// Times that a caller waited for another's load instead of starting one.
    pub coalesced_waits: u64,
    /// Background reloads that ended, well or badly.
    pub refreshes: u64,
    /// Those of the `refreshes` that returned an error, panicked or were cancelled.
    pub refresh_failures: u64,
    /// Values that were refused, from inserts and loads alike. Finding the key occupied is not
    /// counted.
    pub refused: u64,
    /// Expired values that were served, while revalidating (a hit) or after an error (a miss).
    pub stale_served: u64,
    /// Misses that a remembered absence answered.
    pub absences_served: u64,
    /// Misses that the existence filter answered.
    pub filtered: u64,
    /// Misses that a remembered failure answered.
    pub backed_off: u64,
    /// Loads that were turned away by the load limit.
    pub overloads: u64,
    /// Waits and loads that ran out of time.
    pub timeouts: u64,
    /// Loads and reloads that ran for 30 s, or `load_timeout` if longer, and were taken to hang.
    pub overdue_loads: u64,
    /// Writes and deletes that the store confirmed. Those that write-behind merged count as one.
    pub store_writes: u64,
    /// Calls of the store that returned an error or panicked. A batch is one.
    pub store_failures: u64,
    /// Changes that write-behind gave up.
    pub lost_writes: u64,
    /// Keys whose value or absence came from Redis.
    pub shared_hits: u64,
    /// Keys that Redis had nothing for, and this instance loaded.
    pub shared_misses: u64,
    /// Values in Redis that could not be decoded, and were taken for misses.
    pub shared_undecodable: u64,
    /// Calls of Redis that failed or were skipped, and keys or values that could not be encoded.
    pub shared_errors: u64,
    /// Times that this instance stopped hearing invalidations, and dropped its entries.
    pub lost_subscriptions: u64,
    /// Values stored for a key that had no entry.
    pub added: u64,
    /// Those of the `added` whose key was among about the last cacheful to be evicted.
    pub returned: u64,
    /// Evicted entries that were never read or updated.
    pub evicted_unread: u64,
    /// How long loads and refreshes took.
    pub load_time: Histogram,
    /// How long each loading call that missed was held up, whoever ran the load.
    pub wait_time: Histogram,
    /// [`Cache::len`](crate::Cache::len).
    pub entries: usize,
    /// [`Cache::weight`](crate::Cache::weight).
    pub weight: u64,
    /// [`Cache::capacity`](crate::Cache::capacity).
    pub capacity: u64,
    /// The total of [`Cache::memory`](crate::Cache::memory).
    pub memory_bytes: usize,
    pub(super) removals: [u64; CAUSES.len()],
}

pub(super) const CAUSES: [RemovalCause; 5] = [
    RemovalCause::Explicit,
    RemovalCause::Replaced,
    RemovalCause::Expired,
    RemovalCause::Evicted,
    RemovalCause::NotStored,
];

pub(super) fn removals(counts: WriteCounts) -> [u64; CAUSES.len()] {
    [counts.explicit, counts.replaced, counts.expired, counts.evicted, counts.not_stored]
}

impl Stats {
    /// Entries that left for `cause`, or loaded values that were not stored.
    pub fn removals(&self, cause: RemovalCause) -> u64 {
        CAUSES.iter().position(|&known| known == cause).map_or(0, |index| self.removals[index])
    }

    /// Hits as a fraction of lookups, or `None` if there were none.
    pub fn hit_ratio(&self) -> Option<f64> {
        ratio(self.hits, self.hits + self.misses)
    }

    /// The share of evicted entries that were never read. Near one, with few keys
    /// [returning](Self::returning_ratio), the keys do not repeat: look for a timestamp in them.
    pub fn unread_eviction_ratio(&self) -> Option<f64> {
        ratio(self.evicted_unread, self.removals(RemovalCause::Evicted))
    }

    /// The share of filled misses whose key was evicted lately. If it is high, the cache is too small.
    pub fn returning_ratio(&self) -> Option<f64> {
        ratio(self.returned, self.added)
    }
}

fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

impl Sub for &Stats {
    type Output = Stats;

    fn sub(self, earlier: Self) -> Stats {
        let mut between = Stats {
            load_time: self.load_time.since(&earlier.load_time),
            wait_time: self.wait_time.since(&earlier.wait_time),
            removals: CAUSES
                .map(|cause| self.removals(cause).saturating_sub(earlier.removals(cause))),
            ..*self
        };
        macro_rules! subtract {
            ($($count:ident)*) => { $(between.$count = self.$count.saturating_sub(earlier.$count);)* };
        }
        subtract! {
            hits misses cost_saved loads load_failures coalesced_waits refreshes refresh_failures refused
            stale_served absences_served filtered backed_off overloads timeouts overdue_loads
            store_writes store_failures lost_writes shared_hits shared_misses shared_undecodable
            shared_errors lost_subscriptions added returned evicted_unread
        }
        between
    }
}

impl Sub for Stats {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        &self - &earlier
    }
}
