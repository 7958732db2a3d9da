//! The engine's platform on `std`.

use std::any::Any;
use std::cell::Cell;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use cache_core::internal::{LoadId, Waited};
use cache_core::{Platform, Tick};
use crossbeam_epoch::Guard;

use super::maintenance::MaintenanceThread;
use super::rejoin::Rejoin;
use super::timer::Timer;
use super::{Running, block_on, end_load, is_inside, wait_on};
use crate::monitor::Monitor;
use crate::platform::clock::TimeSource;
use crate::platform::locals::Locals;
use crate::platform::tally::Tallies;
use crate::platform::{PARALLELISM, lock, random};

std::thread_local! {
    /// How many listeners and destructors of any cache this thread is inside.
    static CALLBACKS: Cell<u32> = const { Cell::new(0) };
}

/// A wait for a reader yields this often, and then naps, for longer in all than a busy scheduler
/// keeps a thread off its core.
const YIELDS: u32 = 16;
const NAPS: u32 = 200;
const NAP: Duration = Duration::from_millis(1);

pub(crate) struct StdPlatform {
    pub(crate) locals: Locals,
    pub(crate) time: TimeSource,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) maintainer: Option<MaintenanceThread>,
    /// Only in a fleet.
    pub(crate) rejoin: Option<Rejoin>,
    /// The time is the system's, and there is no fleet. One test tells a hit both.
    has_plain_clock: bool,
    /// The write-behind queue, for the closure loads of every handle. Its type names `K` and `V`.
    pub(crate) pending_writes: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl StdPlatform {
    pub(crate) fn new(
        time: TimeSource,
        monitor: Arc<Monitor>,
        maintainer: Option<MaintenanceThread>,
        rejoin: Option<Rejoin>,
    ) -> Self {
        let tallies = monitor.keeps_stats().then(Tallies::default);
        Self {
            locals: Locals::new(tallies),
            has_plain_clock: matches!(time, TimeSource::System) && rejoin.is_none(),
            time,
            monitor,
            maintainer,
            rejoin,
            pending_writes: OnceLock::new(),
        }
    }

    /// A new timer on the cache's clock.
    pub(crate) fn timer(&self) -> Timer {
        Timer::new(self.time.clone(), Arc::clone(&self.monitor))
    }

    /// Reads the engine's clock with `read`.
    #[inline(always)]
    fn read_clock(&self, read: impl FnOnce(&TimeSource) -> Option<Tick>) -> Option<Tick> {
        if self.has_plain_clock { read(&TimeSource::System) } else { self.read_other_clock(read) }
    }

    #[cold]
    #[inline(never)]
    fn read_other_clock(&self, read: impl FnOnce(&TimeSource) -> Option<Tick>) -> Option<Tick> {
        match &self.rejoin {
            Some(rejoin) => rejoin.read_clock(|| read(&self.time)),
            None => read(&self.time),
        }
    }
}

#[allow(unsafe_code)]
// SAFETY: `Locals` returns plain guards, and only from handles of its own collector. A read
// without one is in a lane, which `Lanes::clear` sees to.
unsafe impl Platform for StdPlatform {
    type Lock = lock::ShardLock;
    type Pin<'a> = Guard;

    #[inline]
    fn pin(&self) -> Guard {
        self.locals.pin()
    }

    #[inline(always)]
    fn begin_hit(&self) -> Option<impl Sized> {
        core::cfg_select! {
            all(target_os = "linux", not(any(loom, miri))) => self.locals.enter_lane(),
            // No lane ever opens here. Naming the way in keeps it from being dead code.
            _ => {
                _ = Locals::enter_lane;
                Some(self.locals.pin())
            }
        }
    }

    fn unpinned_hits_ended(&self) -> bool {
        self.locals.clear_lanes()
    }

    #[inline]
    fn now(&self) -> Tick {
        self.read_clock(|time| Some(time.now())).unwrap_or_default()
    }

    #[inline(always)]
    fn recent(&self) -> Option<Tick> {
        self.read_clock(TimeSource::recent)
    }

    #[inline]
    fn renew(&self) -> Tick {
        self.read_clock(|time| Some(time.renew())).unwrap_or_default()
    }

    #[inline]
    fn enter_callback(&self) -> u32 {
        CALLBACKS.replace(CALLBACKS.get() + 1)
    }

    #[inline]
    fn leave_callback(&self) {
        CALLBACKS.set(CALLBACKS.get() - 1);
    }

    fn hold(&self, id: LoadId) -> impl Sized {
        Running::with(&[id])
    }

    fn holds(&self, id: LoadId) -> bool {
        is_inside(id)
    }

    fn wait_for(&self, id: LoadId, end: impl Future) -> Waited {
        block_on(wait_on(id, end)).map_or(Waited::Cycle, |_| Waited::Done)
    }

    #[inline]
    fn before_store(&self) {
        if let Some(maintainer) = &self.maintainer {
            maintainer.start();
        }
    }

    fn random(&self) -> u32 {
        random::draw()
    }

    #[inline]
    fn after_load(&self, load: LoadId) {
        end_load(load);
    }

    fn pause(&self, count: u32) -> bool {
        // A writer inside its own `read` would be waiting for itself.
        if cfg!(loom) || count >= YIELDS + NAPS || self.locals.is_reading() {
            return false;
        }
        if count < YIELDS {
            thread::yield_now()
        } else {
            thread::sleep(NAP)
        }
        true
    }

    /// The cores, but at least two: on one core, a thread can be preempted while it holds a shard.
    fn parallelism(&self) -> usize {
        // A loom model must take the same steps on every machine, and each shard adds some.
        if cfg!(loom) { 1 } else { PARALLELISM.max(2) }
    }
}
