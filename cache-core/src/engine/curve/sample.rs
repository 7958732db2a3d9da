//! The part of all keys that is sampled. It starts as all of them, and follows the number of entries.

/// The sample narrows when a cacheful of it is more keys than this.
const MOST_KEYS: usize = 200;
/// It has as many as memory allows if entries differ in worth, since a few of them can then sway it, or if it
/// is under [`CHEAP_RATE`], and so costs next to nothing.
const MOST_KEYS_IF_WIDE: usize = 512;
const CHEAP_RATE: f64 = 1.0 / 1024.0;
const NARROWING: f64 = 0.8;
/// What a sample has after it has narrowed or widened.
pub(super) const USUAL_KEYS: f64 = MOST_KEYS as f64 * NARROWING;
/// It widens when it has had fewer than this for a while. The gap to [`MOST_KEYS`] keeps it steady.
const FEWEST_KEYS: usize = 80;
/// That while is this many lookups for each key, so that a cache which was just emptied can fill again.
const PATIENCE_PER_KEY: f64 = 16.0;

/// What the miniatures hold.
#[derive(Clone, Copy)]
pub(super) struct Width {
    /// The sampled keys in a cacheful.
    pub(super) keys: usize,
    /// Tags take several times the memory of an entry.
    pub(super) has_tags: bool,
    pub(super) has_unequal_entries: bool,
}

pub(super) struct Sample {
    rate: f64,
    /// The most keys, and the sampled lookups, since it was last asked whether to widen.
    peak: usize,
    lookups: f64,
}

impl Default for Sample {
    fn default() -> Self {
        Self { rate: 1.0, peak: 0, lookups: 0.0 }
    }
}

impl Sample {
    pub(super) fn rate(&self) -> f64 {
        self.rate
    }

    /// Lower hashes are in it.
    pub(super) fn threshold(&self) -> u32 {
        (self.rate * f64::from(u32::MAX)) as u32
    }

    pub(super) fn is_too_wide(&self, width: Width) -> bool {
        let is_wide = (width.has_unequal_entries || self.rate <= CHEAP_RATE) && !width.has_tags;
        width.keys > if is_wide { MOST_KEYS_IF_WIDE } else { MOST_KEYS }
    }

    /// Returns the part that is left.
    pub(super) fn narrow(&mut self) -> f64 {
        self.rate *= NARROWING;
        NARROWING
    }

    /// Notes the `width` after more `lookups` of the cache. Widens if that has long been small, and says so.
    pub(super) fn widen_if_sparse(&mut self, width: Width, lookups: f64) -> bool {
        self.peak = self.peak.max(width.keys).max(1);
        self.lookups += lookups * self.rate;
        if self.lookups < PATIENCE_PER_KEY * self.peak as f64 {
            return false;
        }
        let peak = self.peak;
        self.widen(peak, USUAL_KEYS / peak as f64)
    }

    /// Widens by `factor` if it has too few `keys`, and says so. Too much is soon narrowed again.
    pub(super) fn widen(&mut self, keys: usize, factor: f64) -> bool {
        (self.peak, self.lookups) = (0, 0.0);
        let is_sparse = keys < FEWEST_KEYS && self.rate < 1.0 && factor > 1.0;
        if is_sparse {
            self.rate = (self.rate * factor).min(1.0);
        }
        is_sparse
    }
}
