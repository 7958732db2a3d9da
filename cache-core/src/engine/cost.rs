//! Works out what a miss of an entry would cost.

use core::sync::atomic::Ordering;

use super::Engine;
use crate::config::Cost;
use crate::hash::KeyHash;
use crate::platform::Platform;
use crate::raw::slot::{Draft, Shape};
use crate::time::Tick;

/// Each load moves the typical time towards its own by this fraction, so that it follows the median.
const STEP_FRACTION: u64 = 16;

impl<K: Eq, V, P: Platform> Engine<K, V, P> {
    /// The cost of a value, as far as that is known without a load.
    pub(super) fn estimate_cost(
        &self,
        cost: &Cost<K, V>,
        hash: KeyHash,
        key: &K,
        value: &V,
    ) -> u64 {
        match cost {
            Cost::Rule(rule) => rule(key, value),
            Cost::LoadTime { typical } => {
                let state = self.shard(hash).lock();
                let old =
                    state.find(hash.short(), key).and_then(|old| state.slot(old.handle).cost());
                old.copied().unwrap_or_else(|| typical.load(Ordering::Relaxed))
            }
        }
    }

    /// Gives `draft` the time of the load that was `started`, if costs are measured.
    #[inline(always)]
    pub(super) fn measure_cost(&self, draft: &mut Draft, started: Tick) {
        if draft.shape.has(Shape::COST) {
            self.measure_cost_slow(draft, started);
        }
    }

    #[inline(never)]
    fn measure_cost_slow(&self, draft: &mut Draft, started: Tick) {
        let Some(Cost::LoadTime { typical }) = &self.config.cost else { return };
        draft.cost = self.read_clock().0.saturating_sub(started.0);
        let next = match typical.load(Ordering::Relaxed) {
            0 => draft.cost,
            old => {
                let step = old.div_ceil(STEP_FRACTION);
                draft.cost.clamp(old - step, old.saturating_add(step))
            }
        };
        // Racing loads may count as one.
        typical.store(next, Ordering::Relaxed);
    }
}
