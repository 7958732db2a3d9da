//! The engine as a `no_std` user has it: on `SpinPlatform`, with loads driven by hand.

#![cfg(not(loom))]

mod claims;
mod interleaved;
mod model;
mod platform;
mod storage;
mod support;
mod upkeep;
mod wakers;
