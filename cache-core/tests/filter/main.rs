//! The existence filter. Hashes differ between builds, so tests search for the collisions that they
//! need, and bound rates with a wide margin.

#![cfg(not(loom))]

mod accuracy;
mod counting;
mod memory;
mod model;
mod rebuilds;
mod support;
mod threads;
