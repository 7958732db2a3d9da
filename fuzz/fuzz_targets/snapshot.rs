#![no_main]

use cache_fuzz::snapshot::{Input, run};

libfuzzer_sys::fuzz_target!(|input: Input| run(input));
