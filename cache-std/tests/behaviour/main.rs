//! What a user may rely on, checked through the public API. One module a topic.

#![cfg(not(loom))]

mod bytes;
mod entries;
mod expiry;
mod linearizability;
mod loading;
mod memory;
mod protection;
mod refresh;
#[cfg(feature = "snapshot")]
mod snapshots;
mod statistics;
mod writes;
