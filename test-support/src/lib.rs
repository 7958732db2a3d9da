//! What the tests of both crates share, and the workload that `cache-bench soak` shares with them.

#![allow(missing_docs, reason = "it is not published, and most names say all there is")]

#[cfg(not(loom))]
pub mod bytes;
#[cfg(all(feature = "fixtures", not(loom)))]
mod fixtures;
#[cfg(loom)]
pub mod models;
#[cfg(all(unix, not(loom)))]
pub mod redis;
mod rng;
#[cfg(all(feature = "workload", not(loom)))]
pub mod workload;

#[cfg(all(feature = "fixtures", not(loom)))]
pub use self::fixtures::*;
pub use self::rng::Rng;
