//! What must hold between calls.

use cache_core::WriteCounts;

use super::Model;
use super::values::{Known, Record};

/// Removed values may await their drop up to this percentage of the capacity, or this many.
const WAITING_PERCENT: u128 = 3;
const WAITING_FLOOR: u128 = 64;
/// Beside those, each thread may leave this many, whatever they weigh.
const WAITING_PER_THREAD: usize = 2;

impl Model {
    pub fn maintained(&mut self) {
        if !self.is_alone() {
            return;
        }
        (self.lagging, self.tidy) = (false, true);
        for &id in &self.open {
            let now = self.now();
            let record = &mut self.values[id.0];
            record.removed |= record.times.has_expired(now);
        }
    }

    pub fn audit_contents(&self, len: usize, weight: u64, capacity: u64, counts: WriteCounts) {
        let is_resident = |record: &&Record| {
            let unseen_removal = record.doubtful || record.times.may_have_expired();
            record.stored == Known::Yes && (self.settings.listens || !unseen_removal)
        };
        let resident = self.open.iter().map(|id| &self.values[id.0]).filter(is_resident);
        let lens = resident.clone().count()..=self.open_keys().len();
        assert!(lens.contains(&len), "{len} entries, not {lens:?}");
        let least = resident.map(|record| u128::from(record.weight)).sum();
        let weights = least..=self.most_weight(|_| true).min(capacity.into());
        assert!(weights.contains(&weight.into()), "a weight of {weight}, not {weights:?}");
        if self.settings.listens {
            let causes =
                |it: WriteCounts| [it.explicit, it.replaced, it.expired, it.evicted, it.not_stored];
            assert_eq!(causes(counts), causes(self.notices), "the statistics count the notices");
        }
        // A value that was replaced or had expired may have left its place to the next.
        let surely_added = len as u64 + counts.explicit + counts.evicted;
        let additions = surely_added..=surely_added + counts.replaced + counts.expired;
        assert!(additions.contains(&counts.added), "{counts:?} cannot leave {len} entries");
        assert!(counts.returned.max(counts.evicted_unread) <= counts.evicted, "{counts:?}");
    }

    /// For when only the cache holds values.
    pub fn audit_drops(&self, len: usize) {
        let waiting = self.copies.checked_sub(len).expect("a resident value was dropped") as u128;
        assert!(waiting == 0 || !self.tidy, "maintenance left {waiting} values undropped");
        if self.lagging {
            return;
        }
        let allowed = u128::from(self.capacity) * WAITING_PERCENT / 100;
        if self.settings.weighted {
            let undropped = self.values.iter().filter(|it| it.reported && it.copies > 0);
            let mut weights = Vec::from_iter(undropped.map(|record| u128::from(record.weight)));
            weights.sort_unstable();
            let weight: u128 = weights.iter().rev().skip(WAITING_PER_THREAD).sum();
            assert!(weight <= allowed, "a weight of {weight} awaits its drop");
        } else {
            assert!(waiting <= allowed.max(WAITING_FLOOR), "{waiting} values await their drop");
        }
    }
}
