//! A bounded concurrent cache for `no_std` programs that have an allocator.
//!
//! Reads take no lock, eviction is by W-TinyLFU, entries can expire, and loads of one key are
//! coalesced. The crate never blocks on a load, reads a system clock or starts a thread: it gets
//! its lock, epoch pin and clock from a [`Platform`]. With `std`, use `cache-std`, which is
//! this engine with a platform, blocking loads and background refresh.
//!
//! ```
//! use cache_core::{Cache, Config, DefaultHashBuilder, SpinPlatform, Tick};
//! use core::time::Duration;
//! # fn uptime() -> Duration { Duration::ZERO }
//! # let seed = 1;
//!
//! let platform = SpinPlatform::new(|| Tick::from(uptime()));
//! let config = Config::new().max_entries(100).expire_after_write(Duration::from_secs(5));
//! let readings = Cache::new(config, platform, DefaultHashBuilder::with_seed(seed))?;
//!
//! readings.insert("boiler", 71.5)?;
//! assert_eq!(readings.get("boiler"), Some(71.5));
//! # Ok::<(), Box<dyn core::error::Error>>(())
//! ```
//!
//! Items that this documentation hides are for `cache-std`, and may change in any version. A
//! [`Platform`] is written against the [`crossbeam_epoch`] and [`lock_api`] that are re-exported here.

#![no_std]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod cache;
mod config;
mod engine;
mod filter;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod hash;
mod hasher;
#[doc(hidden)]
pub mod internal;
mod outcome;
mod platform;
mod policy;
mod raw;
mod report;
mod sync;
mod time;

pub use equivalent::Equivalent;
pub use {crossbeam_epoch, lock_api};

pub use self::cache::BytesCache;
pub use self::cache::{Cache, WeakCache};
pub use self::config::{Config, ConfigError};
pub use self::engine::Iter;
pub use self::engine::claims::{
    Change, Claim, Failure, Flight, Outcome, Recalled, Reload, Stale, Ticket,
};
pub use self::filter::{ExistenceFilter, FilterRebuild, RebuildError};
pub use self::hasher::DefaultHashBuilder;
pub use self::outcome::{Refusal, Refused, RemovalCause, Stored};
pub use self::platform::{Platform, SpinLock, SpinPlatform};
pub use self::raw::arena::Region;
pub use self::raw::blob::Blob;
pub use self::report::{ClassMemory, EntryInfo, Memory, WriteCounts};
pub use self::time::Lifetime;
pub use self::time::{Clock, Tick};
