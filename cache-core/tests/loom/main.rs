//! loom models of the engine, on the code that ships and the real crossbeam-epoch. Run them with
//! `scripts/loom`.

#![cfg(loom)]

mod budget;
mod computes;
mod controls;
mod expiry;
mod filter;
mod loads;
mod moves;
mod reads;
mod reclaim;
mod refresh;
mod stale;
mod updates;
