//! loom models of what this crate adds to the engine. Run them with `scripts/loom`.
//!
//! Time-outs do not fire under loom, and are left to the fuzzer and the ordinary tests.

#![cfg(loom)]

mod bulk;
mod closures;
mod epochs;
mod invalidation;
mod limit;
mod loads;
mod refresh;
mod stale;
mod tasks;
mod user;
mod writes;
