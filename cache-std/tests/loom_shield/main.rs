//! loom models of the origin's defences. Run them with `scripts/loom`.
//!
//! Time-outs do not fire under loom, and are left to the fuzzer and the ordinary tests.

#![cfg(loom)]

#[allow(dead_code, reason = "the engine's models use the rest")]
#[path = "../../../cache-core/tests/loom/explore.rs"]
mod explore;
#[allow(dead_code, reason = "the engine's models use the rest")]
#[path = "../../../cache-core/tests/loom/fixtures.rs"]
mod fixtures;
mod limit;
mod stale;
mod writes;
