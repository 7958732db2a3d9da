//! Keeps the curve's work to a few percent of the cache's own.
//!
//! Work is counted in *steps*: an event, or an insert into a miniature. One takes about as long as two inserts
//! into the real cache. Lookups earn steps, and so does time, so a large cache or a calm one earns
//! more than its sample spends. A small, busy one runs out, and rests until the allowance is whole again, or
//! until its hit ratio shows that the traffic has changed. Then it borrows.

use core::mem::{replace, take};

use crate::platform::Lookups;
use crate::time::Tick;

/// The steps that can be saved up. Twice as many can be borrowed.
const WHOLE: f64 = 16_384.0;
const STEPS_PER_LOOKUP: f64 = 1.0 / 2048.0;
/// For a miss that is followed by a store.
const STEPS_PER_FILL: f64 = 1.0 / 48.0;
/// Under a hundredth of a core.
const STEPS_PER_SECOND: f64 = 20_000.0;
/// While there is no estimate worth keeping. Lookups bring one, so this soon ends. Writes alone would not.
const STEPS_PER_FIRST_LOOKUP: f64 = 16.0;
/// Traffic has changed when the hit ratio of this many lookups is this far from that of the estimate.
const LOOKUPS_PER_CHECK: f64 = 4096.0;
const CHANGE: f64 = 0.05;

enum State {
    /// Until the steps are down to this.
    Working { floor: f64 },
    Resting {
        /// The cache's, when the rest began.
        hit_ratio: Option<f64>,
        unchecked: Lookups,
    },
}

pub(super) struct Allowance {
    steps: f64,
    /// The part of the sampled misses that was filled, when last there were any.
    filled: f64,
    settled: Tick,
    state: State,
}

impl Default for Allowance {
    fn default() -> Self {
        Self {
            steps: WHOLE,
            filled: 1.0,
            settled: Tick::ZERO,
            state: State::Working { floor: 0.0 },
        }
    }
}

impl Allowance {
    pub(super) fn is_resting(&self) -> bool {
        matches!(self.state, State::Resting { .. })
    }

    pub(super) fn note_fills(&mut self, fills: u32, misses: u32) {
        if misses > 0 {
            self.filled = (f64::from(fills) / f64::from(misses)).min(1.0);
        }
    }

    /// Adds what `lookups` and the time until `now` have earned, and takes what has been `spent`. Then starts or
    /// ends a rest. The `estimate` is of the cache's own hit ratio, if its curve is worth keeping.
    pub(super) fn settle(
        &mut self,
        lookups: Lookups,
        now: Tick,
        spent: u32,
        estimate: Option<f64>,
    ) {
        let per_lookup = if estimate.is_some() { STEPS_PER_LOOKUP } else { STEPS_PER_FIRST_LOOKUP };
        let earned = lookups.total() * per_lookup
            + lookups.misses as f64 * self.filled * STEPS_PER_FILL
            + now.since(replace(&mut self.settled, now)).as_secs_f64() * STEPS_PER_SECOND;
        self.steps = (self.steps + earned - f64::from(spent)).min(WHOLE);

        match &mut self.state {
            State::Working { floor } if self.steps <= *floor => {
                self.state = State::Resting { hit_ratio: estimate, unchecked: Lookups::default() };
            }
            State::Working { .. } => {}
            // With no estimate there is no shape to keep, and so no reason to wait for a whole burst.
            State::Resting { .. }
                if self.steps > 0.0 && estimate.is_none() || self.steps >= WHOLE =>
            {
                self.state = State::Working { floor: 0.0 };
            }
            State::Resting { hit_ratio, unchecked } => {
                unchecked.hits += lookups.hits;
                unchecked.misses += lookups.misses;
                if unchecked.total() < LOOKUPS_PER_CHECK {
                    return;
                }
                let checked = take(unchecked);
                let differs =
                    |old: f64| (checked.hits as f64 / checked.total() - old).abs() > CHANGE;
                if hit_ratio.is_some_and(differs) && self.steps > -WHOLE {
                    self.state = State::Working { floor: self.steps.min(0.0) - WHOLE };
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The steps that are spent in 10,000 reviews, of which each wants 1,000.
    fn spent_on(review: impl Fn(u64) -> (Lookups, Tick, Option<f64>)) -> f64 {
        let (mut allowance, mut spent) = (Allowance::default(), 0);
        for (lookups, now, estimate) in (0..10_000).map(review) {
            let steps = if allowance.is_resting() { 0 } else { 1_000 };
            allowance.note_fills(0, 1);
            allowance.settle(lookups, now, steps, estimate);
            spent += steps;
        }
        spent.into()
    }

    /// The same for ten million lookups that take no time.
    fn spent(hit_ratio_at: impl Fn(u64) -> f64) -> f64 {
        spent_on(|nth| {
            let hits = (1_000.0 * hit_ratio_at(nth)) as u64;
            (Lookups { hits, misses: 1_000 - hits }, Tick::ZERO, Some(hit_ratio_at(nth)))
        })
    }

    #[test]
    fn steady_traffic_spends_no_more_than_it_earns() {
        assert!(spent(|_| 1.0) <= WHOLE + 1e7 * STEPS_PER_LOOKUP + 1_000.0);
    }

    #[test]
    fn a_change_ends_a_rest_but_the_debt_is_bounded() {
        assert!(spent(|nth| if nth < 100 { 1.0 } else { 0.5 }) >= spent(|_| 1.0) + WHOLE);
        let restless = spent(|nth| (nth / 50 % 2) as f64);
        assert!(restless <= 3.0 * WHOLE + 1e7 * STEPS_PER_LOOKUP + 1_000.0, "{restless}");
    }

    #[test]
    fn calm_traffic_never_rests() {
        let lookups = Lookups { hits: 1_000, misses: 0 };
        assert_eq!(spent_on(|nth| (lookups, Tick(nth * 50_000_000), Some(1.0))), 1e7);
    }

    #[test]
    fn with_no_estimate_only_writes_are_held_back() {
        assert!(spent_on(|_| (Lookups::default(), Tick::ZERO, None)) <= WHOLE + 1_000.0);
        assert_eq!(spent_on(|_| (Lookups { hits: 100, misses: 0 }, Tick::ZERO, None)), 1e7);
    }
}
