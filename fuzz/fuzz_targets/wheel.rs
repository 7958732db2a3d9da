#![no_main]

use cache_fuzz::wheel::{Input, run};

libfuzzer_sys::fuzz_target!(|input: Input| run(input));
