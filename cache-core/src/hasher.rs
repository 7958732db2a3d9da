//! The default hasher.

use core::hash::{BuildHasher, Hasher};

use crate::hash::SPREAD;

/// A fast keyed hasher, at present ahash. It is not cryptographic.
#[derive(Clone, Debug)]
pub struct DefaultHashBuilder {
    ahash: ahash::RandomState,
    keys: [u64; 2],
}

impl DefaultHashBuilder {
    /// If keys come from outside, make `seed` random, so that nobody can choose ones that collide.
    /// Hashes differ between builds even with the same seed.
    pub fn with_seed(seed: u128) -> Self {
        let (low, high) = (seed as u64, (seed >> 64) as u64);
        let spread = |word: u64| word.wrapping_mul(SPREAD);
        let ahash = ahash::RandomState::with_seeds(low, high, spread(high), spread(low));
        Self { keys: [ahash.hash_one(0u8), ahash.hash_one(1u8) | 1 << 63 | 1], ahash }
    }
}

impl BuildHasher for DefaultHashBuilder {
    type Hasher = DefaultHasher;

    #[inline]
    fn build_hasher(&self) -> DefaultHasher {
        DefaultHasher { ahash: self.ahash.build_hasher(), keys: self.keys, input: Input::Nothing }
    }
}

/// ahash, except that a key of one integer gets one keyed multiplication in place of its two. The
/// engine mixes every hash once more anyway, and this is a tenth of a hit. Once inlined, only one
/// of the two ways is left.
#[derive(Clone, Debug)]
pub struct DefaultHasher {
    ahash: ahash::AHasher,
    keys: [u64; 2],
    input: Input,
}

#[derive(Clone, Copy, Debug)]
enum Input {
    Nothing,
    Integer(u64),
    Other,
}

macro_rules! integers {
    ($($write:ident: $type:ty),*) => {$(
        #[inline]
        fn $write(&mut self, integer: $type) {
            self.write_u64(integer as u64);
        }
    )*};
}

impl Hasher for DefaultHasher {
    integers!(write_u8: u8, write_u16: u16, write_u32: u32, write_usize: usize);

    #[inline]
    fn write_u64(&mut self, integer: u64) {
        self.ahash.write_u64(integer);
        self.input = match self.input {
            Input::Nothing => Input::Integer(integer),
            _ => Input::Other,
        };
    }

    #[inline]
    fn write_u128(&mut self, integer: u128) {
        self.ahash.write_u128(integer);
        self.input = Input::Other;
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.ahash.write(bytes);
        self.input = Input::Other;
    }

    #[inline]
    fn finish(&self) -> u64 {
        let Input::Integer(integer) = self.input else { return self.ahash.finish() };
        let product = u128::from(integer ^ self.keys[0]) * u128::from(self.keys[1]);
        product as u64 ^ (product >> 64) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::KeyHash;

    #[test]
    fn patterned_integers_spread_over_shards_buckets_and_tags() {
        const KEYS: usize = 16 * 256;
        let parts: [fn(KeyHash) -> usize; 3] = [
            KeyHash::shard,
            |hash| hash.short().position(256),
            |hash| hash.short().0 as usize % 256,
        ];
        for (seed, shift) in (0..50).flat_map(|seed| [0, 3, 12, 32, 52].map(|shift| (seed, shift)))
        {
            let hasher = DefaultHashBuilder::with_seed(seed);
            for part in parts {
                let mut counts = [0; 256];
                (0..KEYS as u64)
                    .for_each(|key| counts[part(KeyHash::of(&(key << shift), &hasher))] += 1);
                // Random places would put 16 in each, and hardly ever 48.
                assert!(counts.iter().all(|&count| count < 48), "seed {seed}, shift {shift}");
            }
        }
    }
}
