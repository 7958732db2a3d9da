//! Durations, counted in buckets that widen with their size.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use once_cell::race::OnceBox;

/// Each doubling is split into 2^3 buckets, so a bucket is at most 12.5% wide.
const PRECISION: u32 = 3;
const BUCKETS: usize = bucket(u64::MAX) + 1;

const fn bucket(nanos: u64) -> usize {
    let shift = (nanos | 1).ilog2().saturating_sub(PRECISION);
    ((shift << PRECISION) as u64 + (nanos >> shift)) as usize
}

/// The longest duration that falls in a bucket.
fn ceiling(bucket: usize) -> u64 {
    let shift = (bucket as u32 >> PRECISION).saturating_sub(1);
    let leading = bucket as u64 - u64::from(shift << PRECISION);
    leading << shift | ((1 << shift) - 1)
}

/// Buckets are allocated this many at a time. Most durations fall in one or two such groups.
const GROUP: usize = 64;

#[derive(Default)]
pub(super) struct Recorder {
    groups: [OnceBox<[AtomicU64; GROUP]>; BUCKETS.div_ceil(GROUP)],
    /// Wraps after 584 years, which the difference of two snapshots survives.
    total: AtomicU64,
    max: AtomicU64,
}

impl Recorder {
    pub(super) fn record(&self, duration: Duration) {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        self.total.fetch_add(nanos, Ordering::Relaxed);
        // A new maximum is rare, and reading the line is cheaper than taking it.
        if nanos > self.max.load(Ordering::Relaxed) {
            self.max.fetch_max(nanos, Ordering::Relaxed);
        }
        let group = self.groups[bucket(nanos) / GROUP]
            .get_or_init(|| Box::new([const { AtomicU64::new(0) }; GROUP]));
        // Last, so that a snapshot's maximum covers all that it counts.
        group[bucket(nanos) % GROUP].fetch_add(1, Ordering::Release);
    }

    pub(super) fn snapshot(&self) -> Histogram {
        let count = |bucket: usize| {
            Some(self.groups[bucket / GROUP].get()?[bucket % GROUP].load(Ordering::Acquire))
        };
        Histogram {
            counts: (0..BUCKETS).map(|bucket| count(bucket).unwrap_or(0)).collect(),
            total: self.total.load(Ordering::Relaxed),
            max: self.max.load(Ordering::Relaxed),
        }
    }
}

/// A distribution of durations. With none in it, every figure is zero.
#[derive(Clone, PartialEq, Eq)]
pub struct Histogram {
    counts: Box<[u64]>,
    total: u64,
    max: u64,
}

impl Histogram {
    /// How many durations there are.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their sum.
    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.total)
    }

    /// Their mean.
    pub fn mean(&self) -> Duration {
        Duration::from_nanos(self.total.checked_div(self.count()).unwrap_or(0))
    }

    /// The longest, exactly. In a difference of snapshots it may be up to 12.5% high, unless it is
    /// also the longest ever.
    pub fn max(&self) -> Duration {
        Duration::from_nanos(self.max)
    }

    /// The duration that this `fraction` of them did not exceed, up to 12.5% high: 0.99 gives p99.
    /// A fraction outside 0 to 1 counts as the nearer end.
    pub fn quantile(&self, fraction: f64) -> Duration {
        let count = self.count();
        let rank = ((fraction * count as f64).ceil() as u64).min(count).max(1);
        let mut seen = 0;
        let bucket = self.counts.iter().position(|count| {
            seen += count;
            seen >= rank
        });
        Duration::from_nanos(bucket.map_or(0, ceiling).min(self.max))
    }

    pub(super) fn since(&self, earlier: &Self) -> Self {
        let pairs = self.counts.iter().zip(&earlier.counts);
        let counts: Box<[u64]> = pairs.map(|(now, then)| now.saturating_sub(*then)).collect();
        let Some(highest) = counts.iter().rposition(|&count| count > 0) else {
            return Self { counts, total: 0, max: 0 };
        };
        let max = ceiling(highest).min(self.max);
        Self { counts, total: self.total.wrapping_sub(earlier.total), max }
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Histogram")
            .field("count", &self.count())
            .field("p50", &self.quantile(0.5))
            .field("p99", &self.quantile(0.99))
            .field("max", &self.max())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_tile_all_durations_and_are_narrow() {
        let mut floor = 0u64;
        for index in 0..BUCKETS {
            assert_eq!((bucket(floor), bucket(ceiling(index))), (index, index));
            assert!(ceiling(index) - floor <= floor / 8);
            floor = ceiling(index).wrapping_add(1);
        }
        assert_eq!(floor, 0);
    }
}
