//! Decides when an unlinked entry is out of every reader's reach.
//!
//! The epoch collector is never given an entry: its garbage waits in bags that only one thread can
//! reach, and runs under whatever locks a thread holds. It serves only as a clock of grace periods.
//!
//! A shard gathers retired entries in an open batch. To seal the batch, it takes the next number
//! from [`Grace`]. When some shard needs its batch back, it reads the highest number taken and
//! defers a closure that publishes it as over, so one deferral serves every shard. Taking a number
//! is a `Release` after the unlinks and reading it an `Acquire` before the deferral, so a reader
//! that could still reach a sealed entry pinned before that deferral, and has unpinned by the time
//! the closure runs. Readers that do not pin are seen out between the reading and the deferral.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::borrow::Borrow;
use core::mem::{replace, take};

use crate::platform::Platform;
use crate::raw::list::Chain;
use crate::raw::memory::OutOfMemory;
use crate::raw::slot::Slot;
use crate::raw::table::Array;
use crate::sync::{AtomicU64, Ordering};

/// Enough to outlast a reader that is only passing through.
const PROBE_ROUNDS: u32 = if cfg!(loom) { 3 } else { 8 };

/// How often a shard tries again behind a stalled reader, while it retires one more quota.
const TRIES_PER_QUOTA: u32 = 4;

/// A grace period, by number. Later ones include earlier ones.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Period(u64);

#[derive(Default)]
pub(crate) struct Grace {
    taken: AtomicU64,
    deferred: AtomicU64,
    /// Shared with the closures, which may outlive the cache.
    over: Arc<AtomicU64>,
    /// The period of the last probe, and of the last one that a writer gave up waiting for.
    probed: AtomicU64,
    given_up: AtomicU64,
}

impl Grace {
    /// A period that covers all that the caller has unlinked.
    fn begin(&self) -> Period {
        Period(self.taken.fetch_add(1, Ordering::Release) + 1)
    }

    fn is_over(&self, period: Period) -> bool {
        period.0 <= self.over.load(Ordering::Acquire)
    }

    /// Whether readers let a period end, and if not, which. Probes share that period until it
    /// ends, so that a stalled reader does not make them pile up closures.
    pub(crate) fn probe(&self, platform: &impl Platform) -> Result<(), Period> {
        let mut period = Period(self.probed.load(Ordering::Relaxed));
        if self.is_over(period) {
            period = self.begin();
            self.probed.store(period.0, Ordering::Relaxed);
        }
        if self.advance(period, PROBE_ROUNDS, platform) { Ok(()) } else { Err(period) }
    }

    pub(crate) fn give_up(&self, period: Period) {
        self.given_up.store(period.0, Ordering::Relaxed);
    }

    pub(crate) fn was_given_up(&self, period: Period) -> bool {
        self.given_up.load(Ordering::Relaxed) == period.0
    }

    /// Pushes the collector on without waiting, and says whether `period` is over. With no reader
    /// in the way, that takes two rounds.
    pub(crate) fn advance(&self, period: Period, rounds: u32, platform: &impl Platform) -> bool {
        (0..rounds).any(|_| {
            let undeferred = self.deferred.load(Ordering::Relaxed) < period.0;
            let taken = undeferred.then(|| self.taken.load(Ordering::Acquire));
            let taken = taken.filter(|_| platform.unpinned_hits_ended());
            let pin = platform.pin();
            let guard: &crossbeam_epoch::Guard = pin.borrow();
            if let Some(taken) = taken {
                self.deferred.fetch_max(taken, Ordering::Relaxed);
                let over = Arc::clone(&self.over);
                // Not `fetch_max`, whose ordering ThreadSanitizer cannot see.
                let raise = move |period: u64| Some(period.max(taken));
                guard.defer(move || over.fetch_update(Ordering::Release, Ordering::Relaxed, raise));
            }
            guard.flush();
            self.is_over(period)
        })
    }
}

/// An amount of retired entries, by either measure.
#[derive(Clone, Copy)]
pub(crate) struct Quota {
    pub(crate) len: u32,
    pub(crate) weight: u64,
}

impl Quota {
    /// Nothing may wait.
    pub(crate) const NONE: Self = Self { len: 0, weight: 0 };
}

#[derive(Default)]
struct Batch {
    entries: Chain,
    /// Zero in a cache that counts entries.
    weight: u64,
}

impl Batch {
    #[inline]
    fn reaches(&self, quota: Quota) -> bool {
        self.entries.len() >= quota.len || self.weight >= quota.weight
    }
}

/// One shard's retired entries and outgrown tables. The fields of every write come first.
///
/// The open batch is sealed when it reaches its quota, and the sealed one is left to wait unless
/// it is twice that or in the way. So fewer than three quotas wait.
#[repr(C)]
pub(crate) struct Retired {
    open: Batch,
    /// When the open batch reaches this, a collection is due. Reaching the weight zeroes the length,
    /// so that every write need only check that.
    trigger: Quota,
    sealed: Batch,
    period: Period,
    /// What the last collection had to wait for.
    awaited: Option<Period>,
    arrays: Vec<(Period, Array)>,
    /// Memory ran out, so nothing may wait, whatever the quota.
    hurried: bool,
}

impl Default for Retired {
    fn default() -> Self {
        Self {
            open: Batch::default(),
            trigger: Quota { len: 1, weight: 1 },
            sealed: Batch::default(),
            period: Period::default(),
            awaited: None,
            arrays: Vec::new(),
            hurried: false,
        }
    }
}

impl Retired {
    #[inline]
    pub(crate) fn push(&mut self, slot: Slot<'_>) {
        self.open.entries.push(slot);
        if let Some(&weight) = slot.stored_weight() {
            self.open.weight = self.open.weight.saturating_add(weight);
            if self.open.weight >= self.trigger.weight {
                self.trigger.len = 0;
            }
        }
    }

    /// Keeps the array that `resize` unpublishes until its readers have left.
    pub(crate) fn outgrow(
        &mut self,
        grace: &Grace,
        resize: impl FnOnce() -> Result<Array, OutOfMemory>,
    ) -> Result<(), OutOfMemory> {
        self.arrays.try_reserve(1)?;
        let array = resize()?;
        if array.bytes() > 0 {
            self.arrays.push((grace.begin(), array));
            self.trigger = Quota::NONE;
        }
        Ok(())
    }

    pub(crate) fn hurry(&mut self) {
        (self.hurried, self.trigger) = (true, Quota::NONE);
    }

    #[inline]
    pub(crate) fn needs_collect(&self) -> bool {
        self.open.entries.len() >= self.trigger.len
    }

    /// Seals what it can. Returns the entries that no reader can reach, and the period that must
    /// end for the rest to come within `quota`.
    pub(crate) fn collect(&mut self, grace: &Grace, usual: Quota) -> (Chain, Option<Period>) {
        let quota = if self.hurried { Quota::NONE } else { usual };
        self.arrays.retain(|&(period, _)| !grace.is_over(period));
        let mut reclaimable = Chain::default();
        if !self.sealed.entries.is_empty() && grace.is_over(self.period) {
            reclaimable = take(&mut self.sealed).entries;
        }
        let full = |batch: &Batch, quota| !batch.entries.is_empty() && batch.reaches(quota);
        if self.sealed.entries.is_empty() && full(&self.open, quota) {
            self.sealed = take(&mut self.open);
            self.period = grace.begin();
        }
        let double = Quota { len: 2 * quota.len, weight: quota.weight.saturating_mul(2) };
        let pressing = full(&self.open, quota) || full(&self.sealed, double);
        let awaited = pressing.then_some(self.period).max(self.arrays.last().map(|array| array.0));
        self.hurried &= awaited.is_some();
        let stalled = replace(&mut self.awaited, awaited) == awaited && !self.hurried;
        self.trigger = match awaited {
            // With more threads than cores, some reader is nearly always in the way.
            Some(_) if stalled => Quota {
                len: self.open.entries.len().saturating_add(usual.len / TRIES_PER_QUOTA),
                weight: self.open.weight.saturating_add(usual.weight / u64::from(TRIES_PER_QUOTA)),
            },
            Some(_) => Quota::NONE,
            None => Quota { len: usual.len.max(1), weight: usual.weight.max(1) },
        };
        (reclaimable, awaited)
    }

    pub(crate) fn array_bytes(&self) -> usize {
        self.arrays.iter().map(|(_, array)| array.bytes()).sum()
    }

    pub(crate) fn chains(&self) -> [&Chain; 2] {
        [&self.open.entries, &self.sealed.entries]
    }
}
