//! No part of the example: checks the engine's fingerprint matching on processors where its unit tests do
//! not run. AArch64 has the NEON version and Cortex-M the portable one. Both get the same input.

#![no_std]
#![no_main]

mod board;
// The file is private to the engine, and these processors have no test harness.
#[path = "../../../src/raw/fingerprints.rs"]
mod fingerprints;

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

#[cfg(all(target_arch = "aarch64", not(target_feature = "neon")))]
compile_error!("this target would check the portable version again");

const BUCKETS: usize = 100_000;

fn main() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for fingerprint in (0..=u8::MAX).cycle().take(BUCKETS) {
        let near =
            [fingerprint, fingerprint ^ 1, fingerprint ^ 0x80, 0, 0xFF, rng.next_u32() as u8];
        let bytes: [u8; 16] = core::array::from_fn(|_| near[rng.next_u32() as usize % near.len()]);
        let expected = (0..fingerprints::WAYS).filter(|&way| bytes[way] == fingerprint);
        assert!(
            fingerprints::matching(u128::from_le_bytes(bytes), fingerprint).eq(expected),
            "{fingerprint} in {bytes:?}"
        );
    }
    let version = if cfg!(target_arch = "aarch64") { "NEON" } else { "portable" };
    semihosting::println!("{version} fingerprint matching agrees with a loop on {BUCKETS} buckets");
}
