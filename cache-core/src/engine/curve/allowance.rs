//! Keeps the curve's work to a few percent of the cache's own.
//!
//! Work is counted in *steps*: an event, or an insert into a miniature. One takes about as long as an insert
//! into the real cache, or ten hits. The cache's lookups earn steps, and a large cache earns more than its
//! narrow sample spends. A small one runs out, and rests until the allowance is whole again, or until
//! its hit ratio shows that the traffic has changed. Then it borrows.

use crate::platform::Lookups;

/// The steps that can be saved up. Twice as many can be borrowed.
const WHOLE: f64 = 32_768.0;
const STEPS_PER_LOOKUP: f64 = 1.0 / 512.0;
/// For a miss that is followed by a store.
const STEPS_PER_FILL: f64 = 1.0 / 16.0;
/// Traffic has changed when the hit ratio of this many lookups is this far from that of the estimate.
const LOOKUPS_PER_CHECK: f64 = 4096.0;
const CHANGE: f64 = 0.1;

enum State {
    /// Until the steps are down to this.
    Working { floor: f64 },
    Resting {
        /// The cache's, when the rest began.
        hit_ratio: f64,
        unchecked: Lookups,
    },
}

pub(super) struct Allowance {
    steps: f64,
    /// The part of the sampled misses that was filled, when last there were any.
    filled: f64,
    state: State,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { steps: WHOLE, filled: 1.0, state: State::Working { floor: 0.0 } }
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

    /// Adds what `lookups` have earned, and takes what has been `spent`.
    pub(super) fn settle(&mut self, lookups: Lookups, spent: u32) {
        let fills = lookups.misses as f64 * self.filled;
        let earned = lookups.total() * STEPS_PER_LOOKUP + fills * STEPS_PER_FILL;
        self.steps = (self.steps + earned - f64::from(spent)).min(WHOLE);
        if let State::Resting { unchecked, .. } = &mut self.state {
            unchecked.hits += lookups.hits;
            unchecked.misses += lookups.misses;
        }
    }

    /// Starts or ends a rest. There is none without an `estimate` of the cache's own hit ratio.
    pub(super) fn decide(&mut self, estimate: Option<f64>) {
        match (&mut self.state, estimate) {
            (_, None) => (self.steps, self.state) = (WHOLE, State::Working { floor: 0.0 }),
            (State::Working { floor }, Some(hit_ratio)) if self.steps <= *floor => {
                self.state = State::Resting { hit_ratio, unchecked: Lookups::default() };
            }
            (State::Resting { .. }, _) if self.steps >= WHOLE => {
                self.state = State::Working { floor: 0.0 };
            }
            (State::Resting { hit_ratio, unchecked }, _)
                if unchecked.total() >= LOOKUPS_PER_CHECK =>
            {
                let checked = core::mem::take(unchecked);
                let has_changed =
                    (checked.hits as f64 / checked.total() - *hit_ratio).abs() > CHANGE;
                if has_changed && self.steps > -WHOLE {
                    self.state = State::Working { floor: self.steps.min(0.0) - WHOLE };
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The steps that are spent in ten million lookups, of which each wants one.
    fn spent(hit_ratio_at: impl Fn(u64) -> f64) -> f64 {
        let (mut allowance, mut spent) = (Allowance::default(), 0);
        for nth in 0..10_000 {
            let hits = (1_000.0 * hit_ratio_at(nth)) as u64;
            let steps = if allowance.is_resting() { 0 } else { 1_000 };
            allowance.note_fills(0, 1);
            allowance.settle(Lookups { hits, misses: 1_000 - hits }, steps);
            allowance.decide(Some(hit_ratio_at(nth)));
            spent += steps;
        }
        spent.into()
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
}
