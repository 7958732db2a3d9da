//! Async and bulk loads, lifetimes, atomic updates, inspection, controls and statistics, checked
//! through the public API. One module a topic.

#![cfg(not(loom))]

mod async_closures;
mod async_loading;
mod bulk;
mod compute;
mod executors;
mod footprint;
mod inspect;
mod lifetimes;
mod maintenance;
mod origin;
mod pins;
mod resize;
mod send;
mod stats;
#[allow(dead_code, unused_imports, reason = "the behaviour tests use the rest")]
#[path = "../behaviour/support/mod.rs"]
mod support;
mod tasks;
