//! Seeded random choices.

use std::time::Duration;

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng as _, SeedableRng};

pub struct Rng(Xoshiro256PlusPlus);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.0.next_u64() % limit
    }

    pub fn index(&mut self, len: usize) -> usize {
        self.below(len as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())]
    }

    /// Up to `most`, with each power of two about as likely as another.
    pub fn size(&mut self, most: usize) -> usize {
        let bound = 2 << self.below(u64::from(most.ilog2()) + 1);
        self.index(bound).min(most)
    }

    pub fn one_in(&mut self, times: u64) -> bool {
        self.below(times) == 0
    }

    /// Draws something one time in `times`.
    pub fn maybe<T>(&mut self, times: u64, draw: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.one_in(times).then(|| draw(self))
    }

    /// From 1 to 4,096 microseconds, with each magnitude as likely as another.
    pub fn microseconds(&mut self) -> Duration {
        let most = 2 << self.below(12);
        Duration::from_micros(1 + self.below(most))
    }
}
