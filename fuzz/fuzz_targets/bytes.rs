#![no_main]

use cache_fuzz::bytes::{Input, run};

libfuzzer_sys::fuzz_target!(|input: Input| run(input));
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, max_len: usize, seed: u32| {
    cache_fuzz::mutate(data, len, max_len, seed)
});
