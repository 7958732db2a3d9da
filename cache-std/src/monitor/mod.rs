//! Watches a cache's loads, for its statistics and its traces.

#[cfg(feature = "metrics")]
pub(crate) mod export;
mod histogram;
mod stats;
mod trace;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

use cache_core::{Cache, Platform, Tick};

pub use self::histogram::Histogram;
use self::histogram::Recorder;
pub use self::stats::Stats;
pub(crate) use self::trace::CallerSpan;
use self::trace::LoadSpan;
use crate::platform::clock::TimeSource;
use crate::platform::tally::Tallies;
use crate::sync::poll_with;

/// Something that is only counted.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    Coalesced,
    StaleServed,
    AbsenceServed,
    Filtered,
    BackedOff,
    Overload,
    Timeout,
    StoreWrite,
    StoreFailure,
    WriteLost,
    SharedHit,
    SharedMiss,
    SharedUndecodable,
    SharedError,
    SubscriptionLost,
}

const EVENTS: usize = Event::SubscriptionLost as usize + 1;

/// Why a loader is called, in order of priority.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    Miss,
    Refresh,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Answered,
    Failed,
    Panicked,
    Cancelled,
    /// The loader takes no batches, and was not called after all.
    Declined,
}

/// Shared with background work, which must not keep the cache itself alive.
pub(crate) struct Monitor {
    pub(crate) name: Arc<str>,
    /// `None` without statistics.
    counts: Option<LoadCounts>,
}

#[derive(Default)]
struct LoadCounts {
    time: TimeSource,
    /// By [`Purpose`].
    ended: [AtomicU64; 2],
    failed: [AtomicU64; 2],
    events: [AtomicU64; EVENTS],
    load_time: Recorder,
    wait_time: Recorder,
}

impl Monitor {
    /// Makes a monitor, which keeps statistics if it has a clock to time loads by.
    pub(crate) fn new(name: Arc<str>, time: Option<TimeSource>) -> Self {
        Self { name, counts: time.map(|time| LoadCounts { time, ..LoadCounts::default() }) }
    }

    pub(crate) fn keeps_stats(&self) -> bool {
        self.counts.is_some()
    }

    #[inline]
    fn stopwatch(&self) -> Option<(&LoadCounts, Tick)> {
        self.counts.as_ref().map(|counts| (counts, counts.time.now()))
    }

    #[inline]
    pub(crate) fn begin_load(&self, purpose: Purpose, keys: usize) -> LoadWatch<'_> {
        let span = LoadSpan::new(&self.name, purpose, keys);
        LoadWatch {
            monitor: self,
            purpose,
            span,
            ending: Ending::Cancelled,
            started: self.stopwatch(),
        }
    }

    #[inline]
    pub(crate) fn begin_wait(&self) -> WaitWatch<'_> {
        WaitWatch { _monitor: self, started: self.stopwatch() }
    }

    pub(crate) fn count(&self, event: Event) {
        self.count_many(event, 1);
    }

    pub(crate) fn count_many(&self, event: Event, times: usize) {
        if let Some(counts) = &self.counts {
            counts.events[event as usize].fetch_add(times as u64, Ordering::Relaxed);
        }
    }

    #[cfg(feature = "redis")]
    pub(crate) fn disconnected(&self, connection: &'static str, error: &crate::error::FleetError) {
        trace::disconnected(&self.name, connection, error);
    }

    /// Runs user code whose panic has no caller to go to. The panic hook reports it.
    pub(crate) fn catch_panic<R>(
        &self,
        callback: &'static str,
        act: impl FnOnce() -> R,
    ) -> Option<R> {
        catch_unwind(AssertUnwindSafe(act)).map_err(|_| trace::panicked(&self.name, callback)).ok()
    }

    /// [`catch_panic`](Self::catch_panic) for each poll of `future`.
    pub(crate) fn catch_panic_async<F: Future>(
        &self,
        callback: &'static str,
        future: F,
    ) -> impl Future<Output = Option<F::Output>> {
        poll_with(future, move |future, context| {
            let poll = self.catch_panic(callback, || future.poll(context));
            poll.map_or(Poll::Ready(None), |poll| poll.map(Some))
        })
    }
}

/// The statistics of `core`, if it keeps any.
pub(crate) fn snapshot<K, V, P: Platform, S>(
    core: &Cache<K, V, P, S>,
    monitor: &Monitor,
    tallies: &Tallies,
) -> Option<Stats> {
    let (counts, writes) = (monitor.counts.as_ref()?, core.write_counts()?);
    let read = |counts: &[AtomicU64; 2], purpose| counts[purpose as usize].load(Ordering::Relaxed);
    let events = |event: Event| counts.events[event as usize].load(Ordering::Relaxed);
    let lookups = core.lookups();
    Some(Stats {
        hits: lookups.hits,
        cost_saved: tallies.cost_saved(),
        misses: lookups.misses,
        loads: read(&counts.ended, Purpose::Miss),
        load_failures: read(&counts.failed, Purpose::Miss),
        coalesced_waits: events(Event::Coalesced),
        stale_served: events(Event::StaleServed),
        absences_served: events(Event::AbsenceServed),
        filtered: events(Event::Filtered),
        backed_off: events(Event::BackedOff),
        overloads: events(Event::Overload),
        timeouts: events(Event::Timeout),
        overdue_loads: writes.overdue_loads,
        store_writes: events(Event::StoreWrite),
        store_failures: events(Event::StoreFailure),
        lost_writes: events(Event::WriteLost),
        shared_hits: events(Event::SharedHit),
        shared_misses: events(Event::SharedMiss),
        shared_undecodable: events(Event::SharedUndecodable),
        shared_errors: events(Event::SharedError),
        lost_subscriptions: events(Event::SubscriptionLost),
        added: writes.added,
        returned: writes.returned,
        evicted_unread: writes.evicted_unread,
        refreshes: read(&counts.ended, Purpose::Refresh),
        refresh_failures: read(&counts.failed, Purpose::Refresh),
        refused: writes.refused,
        load_time: counts.load_time.snapshot(),
        wait_time: counts.wait_time.snapshot(),
        entries: core.len(),
        weight: core.weight(),
        capacity: core.capacity(),
        memory_bytes: core.memory().total_bytes(),
        removals: stats::removals(writes),
    })
}

/// The time since `started`. `None` during a panic, since the clock is user code and a second panic
/// would abort.
#[inline]
fn elapsed(started: Option<(&LoadCounts, Tick)>) -> Option<(&LoadCounts, Duration)> {
    let (counts, started) = started.filter(|_| !std::thread::panicking())?;
    Some((counts, counts.time.now().since(started)))
}

/// One call of a loader. It is counted when dropped, so one that is cancelled is counted too.
pub(crate) struct LoadWatch<'m> {
    monitor: &'m Monitor,
    purpose: Purpose,
    span: LoadSpan,
    ending: Ending,
    started: Option<(&'m LoadCounts, Tick)>,
}

impl LoadWatch<'_> {
    pub(crate) fn in_scope<R>(&self, act: impl FnOnce() -> R) -> R {
        self.span.in_scope(act)
    }

    #[inline]
    pub(crate) fn set_ending(&mut self, ending: Ending) {
        self.ending = ending;
    }
}

impl Drop for LoadWatch<'_> {
    #[inline]
    fn drop(&mut self) {
        self.span.end(&self.monitor.name, self.purpose, self.ending);
        let started = self.started.filter(|_| self.ending != Ending::Declined);
        let Some((counts, elapsed)) = elapsed(started) else { return };
        counts.load_time.record(elapsed);
        counts.ended[self.purpose as usize].fetch_add(1, Ordering::Relaxed);
        if self.ending != Ending::Answered {
            counts.failed[self.purpose as usize].fetch_add(1, Ordering::Relaxed);
        }
        #[cfg(feature = "metrics")]
        export::sample(export::LOAD_TIME, &self.monitor.name, elapsed);
    }
}

/// A caller's wait, from its miss until this is dropped, so one that gives up is counted too.
pub(crate) struct WaitWatch<'m> {
    _monitor: &'m Monitor,
    started: Option<(&'m LoadCounts, Tick)>,
}

impl Drop for WaitWatch<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some((counts, elapsed)) = elapsed(self.started) else { return };
        counts.wait_time.record(elapsed);
        #[cfg(feature = "metrics")]
        export::sample(export::WAIT_TIME, &self._monitor.name, elapsed);
    }
}
