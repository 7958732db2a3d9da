//! Key streams, drawn before the clock starts.

/// YCSB's skew, which most published cache benchmarks use.
const ZIPF_EXPONENT: f64 = 0.99;

/// Gives each rank a key of its own that looks random, so that no hasher profits from small or
/// adjacent integers. This is SplitMix64's finalizer, every step of which is reversible.
#[inline]
pub fn scramble(rank: u64) -> u64 {
    let key = (rank ^ (rank >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let key = (key ^ (key >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    key ^ (key >> 31)
}

/// The exact Zipf distribution over the ranks `0..keys`.
pub struct Zipf {
    cumulative_weights: Vec<f64>,
    total_weight: f64,
}

impl Zipf {
    pub fn new(keys: u64) -> Self {
        let mut total_weight = 0.0;
        let accumulate = |rank| {
            total_weight += (rank as f64).powf(-ZIPF_EXPONENT);
            total_weight
        };
        Self { cumulative_weights: (1..=keys).map(accumulate).collect(), total_weight }
    }

    /// Draws ranks, and gives the `key` of each.
    pub fn stream(&self, seed: u64, length: usize, key: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut rng = fastrand::Rng::with_seed(scramble(seed));
        let draw = |_| {
            let point = rng.f64() * self.total_weight;
            key(self.cumulative_weights.partition_point(|&sum| sum < point) as u64)
        };
        (0..length).map(draw).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frequencies_follow_the_power_law() {
        let stream = Zipf::new(100).stream(0, 100_000, scramble);
        let count = |rank| stream.iter().filter(|&&key| key == scramble(rank)).count();
        assert_eq!((0..100).map(count).sum::<usize>(), stream.len());

        let first_over_tenth = count(0) as f64 / count(9) as f64;
        assert!((first_over_tenth / 10_f64.powf(0.99) - 1.0).abs() < 0.1);
    }

    #[test]
    fn the_seed_decides_the_stream() {
        let zipf = Zipf::new(100);
        assert_eq!(zipf.stream(0, 50, scramble), zipf.stream(0, 50, scramble));
        assert_ne!(zipf.stream(0, 50, scramble), zipf.stream(1, 50, scramble));
    }
}
