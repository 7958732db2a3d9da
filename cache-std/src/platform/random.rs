//! Seeds for hashers, and draws for jitter that write no shared line.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};

use rand_xoshiro::Xoshiro128PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

thread_local! {
    /// Has no destructor, so it works in those of others.
    static GENERATOR: RefCell<Xoshiro128PlusPlus> = RefCell::new(Xoshiro128PlusPlus::seed_from_u64(seed() as u64));
}

pub(crate) fn seed() -> u128 {
    // loom replays a model many times, and keys must land in the same places each time.
    if cfg!(loom) {
        return 0;
    }
    let random = RandomState::new();
    u128::from(random.hash_one(0u8)) << 64 | u128::from(random.hash_one(1u8))
}

pub(crate) fn draw() -> u32 {
    if cfg!(loom) { u32::MAX / 2 } else { GENERATOR.with_borrow_mut(Rng::next_u32) }
}
