// A library with no code, so that `cargo test` runs the README's example as a doctest.
#![doc = include_str!("../../README.md")]
