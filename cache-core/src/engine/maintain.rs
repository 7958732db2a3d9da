//! Removes what has expired, and gives back all the memory that can be.

use super::reclaim::Goal;
use super::shrink::Thoroughness;
use super::{Engine, Writer};
use crate::outcome::RemovalCause;
use crate::platform::Platform;
use crate::time::Tick;

/// Buckets visited in one hold of the lock. A write brings at most one visit, so expiry keeps ahead
/// of any rate of writes.
const VISITS_PER_HOLD: u32 = 8;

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
        for shard in self.shards.iter() {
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
        self.finish_tidying();
        for shard in self.shards.iter() {
            self.reclaim(shard, Goal::Everything);
            if self.heap().is_some() {
                self.compact_fully(shard);
            }
            let state = self.shrink(shard, Thoroughness::Fully, || Some(shard.lock()));
            state.inspect(|state| self.note_tidiness(shard, state));
        }
        if let Some(heap) = self.heap() {
            heap.arena.trim();
        }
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
