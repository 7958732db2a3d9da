//! loom models of what this crate adds to the engine. Run them with `scripts/loom`.
//!
//! Those that need two shards or a ticket run on the engine, with the fixtures of its own models.
//! Time-outs do not fire under loom, and are left to the fuzzer and the ordinary tests.

#![cfg(loom)]

mod bulk;
mod closures;
mod controls;
mod epochs;
mod invalidation;
mod limit;
mod loads;
mod refresh;
mod stale;
mod tasks;
mod updates;
mod user;
mod writes;
