//! The engine's platform on `std`: parking_lot locks and thread-local epoch handles.

mod epochs;

use std::sync::LazyLock;

use cache_core::{Platform, Tick};
use crossbeam_epoch::Guard;

use self::epochs::Epochs;
use crate::clock::TimeSource;

/// Asking reads files on Linux, which is too slow for each new cache.
static PARALLELISM: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

pub(crate) struct StdPlatform {
    epochs: Epochs,
    time: TimeSource,
}

impl StdPlatform {
    pub(crate) fn new(time: TimeSource) -> Self {
        Self { epochs: Epochs::new(), time }
    }
}

#[allow(unsafe_code)]
// SAFETY: `Epochs` returns plain guards, and only from handles of its own collector.
unsafe impl Platform for StdPlatform {
    type Lock = parking_lot::RawMutex;
    type Pin<'a> = Guard;

    #[inline]
    fn pin(&self) -> Guard {
        self.epochs.pin()
    }

    #[inline]
    fn now(&self) -> Tick {
        self.time.now()
    }

    /// At least two: on one core, a thread can be preempted while it holds a shard.
    fn parallelism(&self) -> usize {
        PARALLELISM.max(2)
    }
}
