//! loom models of atomic updates, controls, and bulk and async loads. Run them with `scripts/loom`.
//!
//! Those that need two shards or a ticket run on the engine, with the fixtures of its own models.

#![cfg(loom)]

mod bulk;
mod controls;
#[allow(dead_code, reason = "the engine's models use the rest")]
#[path = "../../../cache-core/tests/loom/explore.rs"]
mod explore;
#[allow(dead_code, reason = "the engine's models use the rest")]
#[path = "../../../cache-core/tests/loom/fixtures.rs"]
mod fixtures;
mod tasks;
mod updates;
