//! The memory of `record_curve`, with the widest sample and the largest entries.

use std::hash::{BuildHasherDefault, Hasher};
use std::time::Duration;

use cache_std::{Builder, Cache, ManualClock};
use test_support::{Rng, SECOND, alone};

use crate::allocator::growth;

const HOUR: Duration = Duration::from_secs(3_600);

/// Puts a key at its own number in the sample, so that a few keys stand for those of a vast cache.
#[derive(Default)]
struct Placing(u64);

impl Hasher for Placing {
    fn write(&mut self, _: &[u8]) {}

    fn write_u32(&mut self, key: u32) {
        self.0 = key.into();
    }

    /// Undoes the cache's own mixing.
    fn finish(&self) -> u64 {
        (self.0 << 24).wrapping_mul(0xF1DE_83E1_9937_733D)
    }
}

type Placed = Builder<u32, (), BuildHasherDefault<Placing>>;

/// The bytes that the curve adds to a cache of `capacity`, when all of its miniatures are full.
fn curve_bytes(capacity: u64, keys: u32, tags: &[&str]) -> usize {
    let bytes = |extra: fn(Placed) -> Placed| {
        let (clock, mut rng) = (ManualClock::new(), Rng::new(1));
        let builder = Cache::builder().hasher(Default::default()).clock(clock.clone());
        let builder = builder.max_weight(capacity, |_, _| 1).cost(|_, _| 1).stale_if_error(HOUR);
        let builder = builder.expire_after_write(HOUR).expire_after_access(HOUR);
        let step = u32::MAX / (8 * capacity as u32);
        let mut cache = None;
        growth(|| {
            let cache = cache.insert(extra(builder).build().unwrap());
            assert_eq!(cache.__place_in_sample(&step), step);
            for nth in (0..keys).rev() {
                let key = nth * step + rng.below(step.into()) as u32;
                cache.get(&key);
                cache.insert_tagged(key, (), tags);
                clock.advance(SECOND / 1_000);
            }
        })
    };
    bytes(Builder::record_curve) - bytes(|same| same)
}

#[test]
fn the_curve_takes_under_2_mb() {
    alone(|| {
        let plain = curve_bytes(640_000, 4_000, &[]);
        let tagged = curve_bytes(640_000, 4_000, &["a", "b", "c", "d", "e", "f"]);
        for bytes in [plain, tagged] {
            // Far less would mean that the miniatures were not full.
            assert!((500_000..2_000_000).contains(&bytes), "{plain}, and {tagged} with tags");
        }
    });
}
