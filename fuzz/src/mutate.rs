//! libFuzzer's mutations favour runs of equal bytes, which here are one operation over and over.
//! A broken promise often takes several different ones, and reaches no new code on the way.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

/// Half the time, keeps some or none of the input and goes on with random bytes.
pub fn mutate(data: &mut [u8], len: usize, max_len: usize, seed: u32) -> usize {
    let mut rng = SplitMix64::seed_from_u64(seed.into());
    let mut up_to = |most: usize| rng.next_u32() as usize % (most + 1);
    let kept = match up_to(3) {
        0 => 0,
        1 => up_to(len.min(max_len)),
        _ => return libfuzzer_sys::fuzzer_mutate(data, len, max_len),
    };
    let len = kept + up_to(max_len - kept);
    rng.fill_bytes(&mut data[kept..len]);
    len.max(1)
}
