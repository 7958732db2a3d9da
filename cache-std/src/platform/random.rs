//! Seeds for hashers, and draws for jitter that write no shared line.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::process;
use std::time::SystemTime;

use rand_xoshiro::Xoshiro128PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use crate::sync::fork;

thread_local! {
    /// With the generation of the process that seeded it. Has no destructor, so it works in those of others.
    static GENERATOR: RefCell<(u32, Xoshiro128PlusPlus)> = RefCell::new(generator());
}

fn generator() -> (u32, Xoshiro128PlusPlus) {
    (fork::generation(), Xoshiro128PlusPlus::seed_from_u64(seed() as u64))
}

pub(crate) fn seed() -> u128 {
    // loom replays a model many times, and keys must land in the same places each time.
    if cfg!(loom) {
        return 0;
    }
    // The children of one process all inherit the keys that `RandomState` counts on from.
    fork::watch();
    let child = (fork::generation() > 0).then(|| (process::id(), SystemTime::now()));
    let random = RandomState::new();
    u128::from(random.hash_one((0u8, child))) << 64 | u128::from(random.hash_one((1u8, child)))
}

pub(crate) fn draw() -> u32 {
    if cfg!(loom) {
        return u32::MAX / 2;
    }
    GENERATOR.with_borrow_mut(|seeded| {
        if seeded.0 != fork::generation() {
            *seeded = generator();
        }
        seeded.1.next_u32()
    })
}
