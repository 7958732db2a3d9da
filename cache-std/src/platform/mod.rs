//! The parts of the engine's platform on `std`: the shards' lock, the threads and their fences, and the clock.

mod barrier;
pub(crate) mod clock;
mod counter;
pub(crate) mod lock;
pub(crate) mod random;
pub(crate) mod tally;
pub(crate) mod threads;
#[cfg(feature = "tokio")]
pub(crate) mod tokio_time;

use std::sync::LazyLock;
use std::thread;

/// Whether to do without what only Linux has. A debug build is told so by `CACHE_STD_PORTABLE`, so that the
/// tests can run what other systems get.
pub(crate) fn is_portable() -> bool {
    cfg!(not(target_os = "linux"))
        || cfg!(debug_assertions) && std::env::var_os("CACHE_STD_PORTABLE").is_some()
}

/// Asking reads files on Linux, which is too slow for each new cache.
pub(crate) static PARALLELISM: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
