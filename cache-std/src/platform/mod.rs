//! The parts of the engine's platform on `std`: the shards' lock, each thread's records, and the clock.

#[cfg(not(all(test, loom)))]
mod barrier;
pub(crate) mod clock;
mod counter;
#[cfg(all(test, loom))]
mod lane_models;
mod lanes;
pub(crate) mod locals;
pub(crate) mod lock;
pub(crate) mod random;
pub(crate) mod tally;
#[cfg(feature = "tokio")]
pub(crate) mod tokio_time;

#[cfg(all(test, loom))]
use self::lane_models::barrier;

use std::sync::LazyLock;
use std::thread;

/// Asking reads files on Linux, which is too slow for each new cache.
pub(crate) static PARALLELISM: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
