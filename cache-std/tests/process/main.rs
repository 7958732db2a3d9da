//! What a cache costs its process: allocations, memory and threads. These tests have a binary of their
//! own because it counts every allocation.

#![cfg(not(loom))]

mod allocator;
mod curve;
#[cfg(target_os = "linux")]
mod fork;
mod growth;
mod heap;
#[cfg(target_os = "linux")]
mod maintenance;
#[cfg(target_os = "linux")]
mod resident;
#[cfg(feature = "snapshot")]
mod snapshots;
#[cfg(target_os = "linux")]
mod threads;
#[cfg(target_os = "linux")]
mod timeouts;
