//! Seeded random choices.

use std::time::Duration;

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.0.next_u64() % limit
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
