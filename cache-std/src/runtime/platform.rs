//! The engine's platform on `std`.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cache_core::internal::{LoadId, Lookups, Threads, Waited};
use cache_core::{Platform, Tick};
use crossbeam_epoch::Guard;

use super::maintenance::MaintenanceThread;
use super::rejoin::Rejoin;
use super::timer::Timer;
use super::{Running, block_on, callbacks, end_load, is_inside, wait_on};
use crate::monitor::Monitor;
use crate::platform::clock::TimeSource;
use crate::platform::tally::{Lookup, Tallies};
use crate::platform::threads::StdThreads;
use crate::platform::{PARALLELISM, lock, random};

/// A wait for another writer yields this often, and then naps, for longer in all than a busy scheduler
/// keeps a thread off its core.
const YIELDS: u32 = 16;
const NAPS: u32 = 200;
const NAP: Duration = Duration::from_millis(1);

pub(crate) struct StdPlatform {
    threads: StdThreads,
    tallies: Tallies,
    keeps_stats: bool,
    /// For the statistics, or for the curve.
    counts_lookups: bool,
    pub(crate) time: TimeSource,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) maintainer: Option<MaintenanceThread>,
    /// Only in a fleet.
    pub(crate) rejoin: Option<Rejoin>,
    /// The time is the system's, and there is no fleet. One test tells a hit both.
    has_plain_clock: bool,
}

impl StdPlatform {
    pub(crate) fn new(
        time: TimeSource,
        monitor: Arc<Monitor>,
        maintainer: Option<MaintenanceThread>,
        rejoin: Option<Rejoin>,
    ) -> Self {
        Self {
            threads: StdThreads::new(),
            tallies: Tallies::default(),
            keeps_stats: monitor.keeps_stats(),
            counts_lookups: monitor.keeps_stats(),
            has_plain_clock: matches!(time, TimeSource::System) && rejoin.is_none(),
            time,
            monitor,
            maintainer,
            rejoin,
        }
    }

    /// Has lookups counted also without statistics.
    pub(crate) fn count_lookups(&mut self) {
        self.counts_lookups = true;
    }

    /// `None` without statistics.
    pub(crate) fn tallies(&self) -> Option<&Tallies> {
        self.keeps_stats.then_some(&self.tallies)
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
// SAFETY: the pins are plain guards, and all of one collector in each process.
unsafe impl Platform for StdPlatform {
    type Lock = lock::ShardLock;
    type Pin<'a> = Guard;

    const COUNTS_LOOKUPS: bool = true;

    #[inline]
    fn pin(&self) -> Guard {
        self.threads.pin()
    }

    #[inline(always)]
    fn threads(&self) -> &impl Threads {
        &self.threads
    }

    #[inline]
    fn now(&self) -> Tick {
        self.read_clock(|time| Some(time.now())).unwrap_or_default()
    }

    #[inline(always)]
    fn recent(&self) -> Option<Tick> {
        // Not `read_clock`, whose two results would meet in one register, to be tested again.
        let time = match self.has_plain_clock {
            true => TimeSource::System.recent()?,
            false => self.read_other_clock(TimeSource::recent)?,
        };
        Some(time)
    }

    #[inline]
    fn renew(&self) -> Tick {
        self.read_clock(|time| Some(time.renew())).unwrap_or_default()
    }

    #[inline]
    fn enter_callback(&self) -> u32 {
        callbacks::enter()
    }

    #[inline]
    fn leave_callback(&self) {
        callbacks::leave();
    }

    #[inline(always)]
    fn thread(&self) -> Option<NonZeroU32> {
        Some(callbacks::thread())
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

    #[inline(always)]
    fn count_hit(&self) {
        if self.counts_lookups {
            self.tallies.count(Lookup::Hit, &self.threads);
        }
    }

    #[inline(always)]
    fn count_miss(&self) -> Option<u64> {
        self.counts_lookups.then(|| self.tallies.count(Lookup::Miss, &self.threads))
    }

    fn lookups(&self) -> Lookups {
        Lookups { hits: self.tallies.total(Lookup::Hit), misses: self.tallies.total(Lookup::Miss) }
    }

    #[inline]
    fn count_saved(&self, cost: u64) {
        if self.keeps_stats {
            self.tallies.count_saved(cost, &self.threads);
        }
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
        if cfg!(loom) || count >= YIELDS + NAPS {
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
