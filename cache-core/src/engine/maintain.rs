//! Upkeep: removes what has expired, and gets back the memory of what was removed.

use core::sync::atomic::Ordering;

use super::reclaim::Quota;
use super::shard::{Reports, Shard, State};
use super::{Engine, Writer};
use crate::outcome::RemovalCause;
use crate::platform::Platform;
use crate::time::Tick;

/// Buckets visited in one hold of the lock. A write brings at most one visit, so expiry keeps ahead
/// of any rate of writes.
const VISITS_PER_HOLD: u32 = 8;

/// Values that await their drop stay under this percentage of the budget.
const WAITING_PERCENT: u64 = 3;
/// They may always be this many, so that a small cache does not pay a grace period a write.
const WAITING_FLOOR: u64 = 64;
/// A larger batch saves nothing more, and its slots go cold before they are used again.
const MAX_BATCH: u64 = 128;
/// In a cache of bytes, what waits comes out of the budget, so its batches are smaller.
const BYTES_BATCH_DIVISOR: u64 = 3;
/// A collection hands over the sealed batch and seals the open one, and each may have to be awaited.
const MAX_COLLECTIONS: u32 = 3;

/// How much of a shard's retired memory to get back.
#[derive(Clone, Copy)]
pub(super) enum Goal {
    WithinQuota,
    Everything,
}

impl<K, V, P: Platform> Engine<K, V, P> {
    pub(crate) fn run_maintenance(&self) {
        let now = self.now();
        self.expire_all(now);
        for shard in self.shards.iter().filter(|_| self.config.remembers_absences()) {
            let absences = shard.lock().claims.absences.len();
            for _ in 0..absences {
                // In its own statement, to be dropped with no lock held.
                let _gone = shard.lock().claims.absences.sweep_one(now);
            }
        }
        self.release_memory();
    }

    pub(super) fn expire_all(&self, now: Tick) {
        for shard in &self.shards {
            let mut due = true;
            while due {
                let mut writer = self.writer(shard, now);
                writer.expire();
                due = writer.has_timers_due();
                writer.finish();
            }
        }
    }

    pub(super) fn release_memory(&self) {
        for shard in &self.shards {
            self.reclaim(shard, Goal::Everything);
            shard.release_spare();
        }
        if let Some(heap) = self.heap() {
            self.shrink_to_fit(heap);
        }
    }

    /// Drops retired entries, and says whether it reached `goal`. It never waits: what a reader
    /// holds up is left to a later call.
    #[inline(never)]
    pub(super) fn reclaim(&self, shard: &Shard<K, V, P::Lock>, goal: Goal) -> bool {
        // Two rounds can end a period, but a pin now and then advances the epoch itself and spoils
        // one, as does a reader that is only passing through. A later write tries again.
        let rounds = match goal {
            _ if cfg!(loom) => 2,
            Goal::WithinQuota => 3,
            Goal::Everything => 64,
        };
        let is_backlogged =
            self.config.listener.is_some() && self.has_backlog.load(Ordering::Relaxed);
        let reports = if is_backlogged { Reports::Backlogged } else { Reports::Prompt };
        for collection in 1..=MAX_COLLECTIONS {
            let awaited = shard.reclaim(&self.grace, &self.config, reports, |state| match goal {
                Goal::WithinQuota => self.quota(state),
                Goal::Everything => Quota::NONE,
            });
            let Some(period) = awaited else { break };
            if collection < MAX_COLLECTIONS && !self.grace.advance(period, rounds, &self.platform) {
                return false;
            }
        }
        true
    }

    /// The size of a batch, of which fewer than three wait in each shard.
    fn quota(&self, state: &State<K, V, P::Lock>) -> Quota {
        let batches = 3 * self.shards.len() as u64;
        let part = |whole: u64| whole / 100 * WAITING_PERCENT;
        let (entries, weight) = if self.is_weighted() {
            let weight = part(self.budget.max()) / batches;
            let weight = if self.heap().is_some() { weight / BYTES_BATCH_DIVISOR } else { weight };
            (u64::from(state.len) * self.shards.len() as u64, weight)
        } else {
            (self.budget.max(), u64::MAX)
        };
        Quota { len: (part(entries).max(WAITING_FLOOR) / batches).min(MAX_BATCH) as u32, weight }
    }
}

impl<K, V, P: Platform> Writer<'_, K, V, P> {
    #[inline]
    pub(super) fn has_timers_due(&self) -> bool {
        self.state.timers.earliest() <= self.now
    }

    /// Removes a bounded number of expired entries. A reader with a later clock may have found any
    /// entry expired, so no handle or position may be kept across this.
    #[inline]
    pub(super) fn expire(&mut self) {
        if self.has_timers_due() {
            self.expire_due();
        }
    }

    #[inline(never)]
    fn expire_due(&mut self) {
        self.preemption_point();
        self.uneven = true;
        for _ in 0..VISITS_PER_HOLD {
            let Some(bucket) = self.state.timers.due(self.now) else { return };
            let mut earliest = Tick::NEVER;
            for position in self.state.table.positions_in(bucket) {
                let slot = self.state.slot(position.handle);
                if slot.is_kept(self.now) {
                    earliest = earliest.min(slot.removal_time());
                } else {
                    self.remove(position, RemovalCause::Expired);
                }
            }
            self.state.timers.set(bucket, earliest);
        }
    }
}
