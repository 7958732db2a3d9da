//! The default hasher.

use core::hash::{BuildHasher, Hasher};

use crate::hash::SPREAD;

/// A fast keyed hasher, at present ahash.
#[derive(Clone, Debug)]
pub struct DefaultHashBuilder(ahash::RandomState);

impl DefaultHashBuilder {
    /// If keys come from outside, make `seed` random, so that nobody can choose ones that collide.
    /// Hashes differ between builds even with the same seed.
    pub fn with_seed(seed: u128) -> Self {
        let (low, high) = (seed as u64, (seed >> 64) as u64);
        let spread = |word: u64| word.wrapping_mul(SPREAD);
        Self(ahash::RandomState::with_seeds(low, high, spread(high), spread(low)))
    }
}

impl BuildHasher for DefaultHashBuilder {
    type Hasher = DefaultHasher;

    #[inline]
    fn build_hasher(&self) -> DefaultHasher {
        DefaultHasher(self.0.build_hasher())
    }
}

/// Keeps ahash out of the public API, so that the default can change.
#[derive(Clone, Debug)]
pub struct DefaultHasher(ahash::AHasher);

macro_rules! forward {
    ($($write:ident: $type:ty),*) => {$(
        #[inline]
        fn $write(&mut self, input: $type) {
            self.0.$write(input);
        }
    )*};
}

impl Hasher for DefaultHasher {
    forward!(
        write: &[u8], write_u8: u8, write_u16: u16, write_u32: u32, write_u64: u64,
        write_u128: u128, write_usize: usize
    );

    #[inline]
    fn finish(&self) -> u64 {
        self.0.finish()
    }
}
