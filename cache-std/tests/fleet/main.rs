//! The shared tier, against a real server that each test starts. Run them with `scripts/fleet`, or with
//! `--features redis` and `redis-server` on the PATH. `REDIS_SERVER` names another program.
//!
//! Each instance of a fleet is a cache of its own in this process.

#![cfg(all(feature = "redis", unix, not(loom)))]

mod closing;
mod closures;
mod derived;
mod failover;
mod fallbacks;
mod fork;
mod format;
mod handles;
mod invalidation;
mod loads;
mod outage;
mod proxy;
mod rig;
mod server;
mod settings;
#[cfg(feature = "snapshot")]
mod snapshots;
mod unfit;
mod versions;
mod writes;
