//! Seeds for hashers, and draws for jitter that write no shared line.

use std::cell::RefCell;

use rand_xoshiro::Xoshiro128PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use crate::sync::fork;

thread_local! {
    /// With the generation of the process that seeded it. Has no destructor, so it works in those of others.
    static GENERATOR: RefCell<(u32, Xoshiro128PlusPlus)> = RefCell::new(generator());
}

fn generator() -> (u32, Xoshiro128PlusPlus) {
    fork::watch();
    (fork::generation(), Xoshiro128PlusPlus::seed_from_u64(seed() as u64))
}

pub(crate) fn seed() -> u128 {
    // loom replays a model many times, and keys must land in the same places each time.
    if cfg!(loom) {
        return 0;
    }
    // Not `RandomState`: the children of one process all inherit the keys that it counts on from.
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    u128::from_ne_bytes(bytes)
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
