//! Turns recent counts into a curve.
//!
//! A very hot key, in the sample or out of it, skews the miniatures' hits but not their misses. So only
//! misses are counted, against the lookups that the sample stands for. What error is left is much the same
//! in every miniature, and goes when the curve is scaled to pass through the cache's own hit ratio.

use crate::platform::Lookups;

/// The capacities that are simulated, as multiples of the cache's. Each is twice the last.
pub const SCALES: [f64; 6] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0];
/// The index of the cache's own.
pub(super) const OWN: usize = 2;
/// Old counts are forgotten in this many steps.
const PERIODS: usize = 16;

impl Lookups {
    pub(super) fn since(self, earlier: Self) -> Self {
        Self {
            hits: self.hits.saturating_sub(earlier.hits),
            misses: self.misses.saturating_sub(earlier.misses),
        }
    }

    pub(super) fn total(self) -> f64 {
        self.hits as f64 + self.misses as f64
    }
}

/// Lookups, and how many of them each of `N` caches missed.
#[derive(Clone, Copy)]
struct Period<const N: usize> {
    lookups: f64,
    misses: [f64; N],
}

impl<const N: usize> Period<N> {
    const EMPTY: Self = Self { lookups: 0.0, misses: [0.0; N] };

    /// Adds the `part` of `other`.
    fn add(&mut self, other: &Self, part: f64) {
        self.lookups += other.lookups * part;
        self.misses.iter_mut().zip(other.misses).for_each(|(sum, misses)| *sum += misses * part);
    }
}

/// The counts of the latest lookups, in periods from the newest on.
pub(super) struct Recent<const N: usize>([Period<N>; PERIODS]);

impl<const N: usize> Default for Recent<N> {
    fn default() -> Self {
        Self([Period::EMPTY; PERIODS])
    }
}

impl<const N: usize> Recent<N> {
    /// Adds `misses` that were spread over `lookups`, and forgets what is more than `span` lookups old.
    pub(super) fn add(&mut self, lookups: f64, misses: [f64; N], span: f64) {
        let (new, length) = (Period { lookups, misses }, span / PERIODS as f64);
        let mut left = lookups.min(span);
        while left > 0.0 {
            if self.0[0].lookups + 1.0 > length {
                self.0.rotate_right(1);
                self.0[0] = Period::EMPTY;
            }
            let taken = left.min(length - self.0[0].lookups);
            self.0[0].add(&new, taken / lookups);
            left -= taken;
        }
    }

    fn miss_ratios(&self) -> Option<[f64; N]> {
        let mut all = Period::EMPTY;
        self.0.iter().for_each(|period| all.add(period, 1.0));
        (all.lookups > 0.0).then(|| all.misses.map(|misses| misses / all.lookups))
    }
}

#[derive(Default)]
pub(super) struct Estimate {
    pub(super) real: Recent<1>,
    pub(super) simulated: Recent<{ SCALES.len() }>,
}

impl Estimate {
    /// The hit ratio at `scale` times the capacity, if that is within [`SCALES`].
    pub(super) fn hit_ratio_at(&self, scale: f64) -> Option<f64> {
        let (points, last) = (self.points()?, SCALES.len() - 1);
        let at = libm::log2(scale / SCALES[0]);
        (0.0..=last as f64).contains(&at).then(|| {
            let below = (at as usize).min(last - 1);
            points[below] + (points[below + 1] - points[below]) * (at - below as f64)
        })
    }

    /// A smaller cache keeps a part of the hits, and a larger one a part of the misses.
    fn points(&self) -> Option<[f64; SCALES.len()]> {
        let ([real], simulated) = (self.real.miss_ratios()?, self.simulated.miss_ratios()?);
        let part = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 1.0 };
        // A sample can have more than its share of misses, and even more than there were lookups.
        let excess = part(simulated[OWN], real).max(1.0).min(part(simulated[0], 1.0).max(1.0));
        let mut points = [1.0 - real; SCALES.len()];
        for nth in (0..OWN).rev() {
            let kept = part(excess - simulated[nth], excess - simulated[OWN]);
            points[nth] = (points[OWN] * kept).clamp(0.0, points[nth + 1]);
        }
        for nth in OWN + 1..SCALES.len() {
            points[nth] = (1.0 - real * part(simulated[nth], simulated[OWN])).max(points[nth - 1]);
        }
        Some(points)
    }
}
