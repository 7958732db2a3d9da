//! A bounded, concurrent, in-process cache that loads, expires and refreshes its entries.
//!
//! ```
//! use std::time::Duration;
//! use cache_std::Cache;
//! # struct Db;
//! # impl Db { fn find(&self, id: u64) -> std::io::Result<Option<String>> { Ok(Some(format!("#{id}"))) } }
//! # let db = Db;
//!
//! let products = Cache::<u64, String>::builder()
//!     .max_entries(10_000)
//!     .expire_after_write(Duration::from_secs(300))
//!     .loader(move |id| db.find(*id))
//!     .refresh_after_write(Duration::from_secs(60))
//!     .build()?;
//!
//! assert_eq!(products.load(&42)?.as_deref(), Some("#42"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Cache`] stores what you give it, and loads with a closure at the call, under all of the origin's
//! defences. [`LoadingCache`] has a loader of its own, which lets it reload entries in the background.
//! [`AsyncLoadingCache`] is the same for tasks. With a [`Store`], these two also write. [`Builder`] makes
//! all three. [`BytesCache`] keeps bytes, under a budget of real memory.
//!
//! # What you can rely on
//!
//! - Operations on one key are linearizable, except that an entry may be evicted or expire at any
//!   time. An expired value is never returned, unless you ask for stale ones.
//! - A hit takes no lock and allocates nothing. The exceptions are an entry that is being moved out of a sparse
//!   page, and the few keys that [`record_curve`](Builder::record_curve) samples.
//! - The bound belongs to the whole cache: N keys fit a cache of N.
//! - A key has one load at a time, unless that hangs, and a failure is shared with its waiters but not stored.
//! - A write beats every older load: after `insert` or `invalidate` returns, no load that began
//!   earlier is stored, or given to a caller that comes later.
//! - Your code runs with no lock held, so it may use the cache or panic. Only the key's `Eq`,
//!   `Borrow` and `Equivalent` run under a lock, and must not use the cache.
//! - Each value is dropped once, and each removal is reported once, by the call that removed it.
//!   So is each loaded value that is not stored.
//! - No thread is started until a feature needs it, and all end with the cache.
//!
//! # Cargo features
//!
//! Only `anyhow` is on by default.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `anyhow` | [`Builder::on_load_error`] prints the message and the causes of an `anyhow::Error` |
//! | `tokio` | [`Spawner`] for `tokio::runtime::Handle`, and `Builder::tokio_clock` for tests that pause time |
//! | `metrics` | `Cache::report_metrics`, which exports [`Stats`] through the `metrics` crate |
//! | `tracing` | A span for each load, and events for failed refreshes and panicking callbacks |
//! | `snapshot` | `Cache::save` and `Cache::restore`, which carry the entries over a restart, through serde |
//! | `redis` | `Builder::fleet`, which shares values and invalidations between processes |
//! | `redis-tls` | The same with `rediss://` URLs, through rustls |

mod builder;
#[cfg(any(feature = "redis", feature = "snapshot"))]
mod digest;
mod error;
#[cfg(feature = "redis")]
mod fleet;
mod front;
mod load;
mod monitor;
mod platform;
mod runtime;
#[cfg(feature = "snapshot")]
mod snapshot;
mod store;
mod sync;

pub use cache_core::{
    Change, ClassMemory, Clock, ConfigError, DefaultHashBuilder, EntryInfo, Equivalent, Lifetime,
    Memory, RebuildError, Refusal, RemovalCause, Stored, Tick,
};

pub use self::builder::{Builder, BytesBuilder, NoLoader, OnTasks, OnThreads, WithLoader};
#[cfg(feature = "redis")]
pub use self::error::FleetError;
pub use self::error::{AnyError, LoadError, WriteError};
#[cfg(feature = "redis")]
pub use self::fleet::{Confirmation, Fleet, Invalidator, RedisTier};
pub use self::front::bytes::{
    AsyncLoadingBytesCache, BytesCache, LoadingBytesCache, WeakAsyncLoadingBytesCache,
    WeakBytesCache, WeakLoadingBytesCache,
};
pub use self::front::cache::{ByEquivalent, Cache, Inserted, WeakCache};
pub use self::front::loading::asynchronous::{AsyncLoadingCache, WeakAsyncLoadingCache};
pub use self::front::loading::blocking::{LoadingCache, WeakLoadingCache};
pub use self::load::access::Freshness;
pub use self::load::async_loader::AsyncLoader;
pub use self::load::filter::{ExistenceFilter, FilterRebuild};
pub use self::load::loader::Loader;
pub use self::load::tier::NoFleet;
pub use self::load::warm_up::{WarmUp, WarmUpProgress, WarmUpReport};
pub use self::monitor::{Histogram, Stats};
pub use self::platform::clock::ManualClock;
pub use self::runtime::spawner::{Spawner, Task};
#[cfg(feature = "snapshot")]
pub use self::snapshot::{RestoreReport, SaveReport, SnapshotError, SnapshotOptions};
pub use self::store::traits::{AsyncStore, Store};
pub use self::store::{NoStore, WriteBehind, WriteThrough};
