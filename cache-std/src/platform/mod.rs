//! The engine's platform on `std`: parking_lot locks and thread-local epoch handles.

mod janitor;
mod locals;
pub(crate) mod random;

use std::sync::{Arc, LazyLock};

use cache_core::{LoadId, Platform, Tick};
use crossbeam_epoch::Guard;

pub(crate) use self::janitor::Janitor;
use self::locals::Locals;
use crate::clock::TimeSource;
use crate::monitor::{Monitor, Tallies};

/// Asking reads files on Linux, which is too slow for each new cache.
static PARALLELISM: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

pub(crate) struct StdPlatform {
    pub(crate) locals: Locals,
    pub(crate) time: TimeSource,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) janitor: Option<Janitor>,
}

impl StdPlatform {
    pub(crate) fn new(time: TimeSource, monitor: Arc<Monitor>, janitor: Option<Janitor>) -> Self {
        let tallies = monitor.keeps_stats().then(Tallies::default);
        Self { locals: Locals::new(tallies), time, monitor, janitor }
    }
}

#[allow(unsafe_code)]
// SAFETY: `Locals` returns plain guards, and only from handles of its own collector.
unsafe impl Platform for StdPlatform {
    type Lock = parking_lot::RawMutex;
    type Pin<'a> = Guard;

    #[inline]
    fn pin(&self) -> Guard {
        self.locals.pin()
    }

    #[inline]
    fn now(&self) -> Tick {
        self.time.now()
    }

    #[inline]
    fn before_store(&self) {
        if let Some(janitor) = &self.janitor {
            janitor.start();
        }
    }

    fn random(&self) -> u32 {
        random::draw()
    }

    fn after_load(&self, load: LoadId) {
        crate::load::release(load);
    }

    /// At least two: on one core, a thread can be preempted while it holds a shard.
    fn parallelism(&self) -> usize {
        // A loom model must take the same steps on every machine, and each shard adds some.
        if cfg!(loom) { 1 } else { PARALLELISM.max(2) }
    }
}
