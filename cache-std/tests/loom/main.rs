//! loom models of what this crate adds to the engine: thread-local epoch handles, parked waiters,
//! the cycle check and the refresh pool. Run them with `scripts/loom`.

#![cfg(loom)]

mod epochs;
#[allow(dead_code, reason = "the engine's models use the rest")]
#[path = "../../../cache-core/tests/loom/explore.rs"]
mod explore;
mod loads;
mod refresh;
