//! The cache of bytes, through its public API.

#![cfg(not(loom))]

mod api;
mod budget;
mod loads;
mod model;
mod readers;
#[cfg(target_os = "linux")]
mod resident;
mod stress;
mod support;
mod time;
