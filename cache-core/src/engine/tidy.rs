//! Upkeep that no write is there to do: what a reader held up, and the expiry of a cache that is only read.
//!
//! A shard that has such work left is listed. After its own collection a write visits one listed shard,
//! and so does a miss now and then. Both only try the shards' locks, and leave the work if one is held.

use core::sync::atomic::{AtomicU32, Ordering};

use super::Engine;
use super::reclaim::Goal;
use super::shard::{Collected, Shard, State};
use crate::config::MAX_SHARDS;
use crate::hash::KeyHash;
use crate::platform::{Platform, SpinLock, Threads};
use crate::raw::lock::{Lock, Locked};
use crate::raw::payload::needs_drop;
use crate::sync;
use crate::time::Tick;

/// A thread looks for upkeep on one miss in this many, since that takes a look at the clock.
const MISSES_PER_LOOK: u32 = 8;
/// On one in this many, it takes a shard's turn to drop even what could wait, if no write has lately.
const MISSES_PER_FLUSH: u32 = 256;

const WORD_BITS: usize = u32::BITS as usize;

pub(super) struct Tidier {
    /// A bit for each untidy shard, which changes under that shard's lock. It is only a hint, and so not
    /// part of any loom model.
    untidy: [AtomicU32; MAX_SHARDS / WORD_BITS],
    untidy_len: AtomicU32,
    /// Only ever tried, so user code may run under it.
    visit: Lock<SpinLock, Visit>,
}

/// The last visit to a shard.
#[derive(Default)]
struct Visit {
    shard: usize,
    /// What it could not give back, since the shard was locked.
    collected: Collected,
}

impl Default for Tidier {
    fn default() -> Self {
        Self {
            untidy: Default::default(),
            untidy_len: AtomicU32::new(0),
            visit: Lock::new(Visit::default()),
        }
    }
}

impl Tidier {
    fn place(&self, shard: usize) -> (&AtomicU32, u32) {
        (&self.untidy[shard / WORD_BITS], 1 << (shard % WORD_BITS))
    }

    #[inline]
    fn is_listed(&self, shard: usize) -> bool {
        let (word, bit) = self.place(shard);
        word.load(Ordering::Relaxed) & bit != 0
    }

    #[cold]
    fn flip(&self, shard: usize) {
        let (word, bit) = self.place(shard);
        let was_listed = word.fetch_xor(bit, Ordering::Relaxed) & bit != 0;
        self.untidy_len.fetch_add(if was_listed { u32::MAX } else { 1 }, Ordering::Relaxed);
    }

    fn list(&self, shard: usize) {
        if !self.is_listed(shard) {
            self.flip(shard);
        }
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.untidy_len.load(Ordering::Relaxed) > 0
    }
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Lists a shard or takes it off the list, by its locked `state`.
    #[inline]
    pub(super) fn note_tidiness(&self, shard: &Shard<K, V, P::Lock>, state: &State<K, V, P::Lock>) {
        if (state.is_held_up() || self.is_oversized(state)) != self.tidier.is_listed(shard.index) {
            self.tidier.flip(shard.index);
        }
    }

    /// Visits the next listed shard, but for one that the caller has just `seen_to`.
    #[cold]
    pub(super) fn tidy(&self, seen_to: Option<usize>) {
        let Some(mut visit) = self.begin_visit() else { return };
        let mut next = (1..=self.shards.len()).map(|step| (visit.shard + step) % self.shards.len());
        if let Some(index) =
            next.find(|&shard| self.tidier.is_listed(shard) && Some(shard) != seen_to)
        {
            self.visit(&mut visit, &self.shards[index], Goal::WithinQuota);
        }
    }

    /// The right to visit a shard, if no other call has it and the last visit can be finished now.
    fn begin_visit(&self) -> Option<Locked<'_, SpinLock, Visit>> {
        let mut visit = self.tidier.visit.try_lock()?;
        if !visit.collected.is_empty() {
            let shard = &self.shards[visit.shard];
            let mut state = shard.try_lock()?;
            self.finish_visit(&mut visit, &mut state);
        }
        Some(visit)
    }

    /// Collects in `shard` for as long as its lock is free.
    fn visit(&self, visit: &mut Visit, shard: &Shard<K, V, P::Lock>, goal: Goal) {
        /// Counts as a listed shard while the visit has slots to give back.
        struct Unfinished<'v>(&'v Tidier, &'v mut Collected);

        impl Drop for Unfinished<'_> {
            fn drop(&mut self) {
                if !self.1.is_empty() {
                    self.0.untidy_len.fetch_add(1, Ordering::Relaxed);
                }
            }
        }

        visit.shard = shard.index;
        let collected = Unfinished(&self.tidier, &mut visit.collected);
        self.collect(shard, goal, collected.1, || shard.try_lock());
    }

    fn finish_visit(&self, visit: &mut Visit, state: &mut State<K, V, P::Lock>) {
        self.take_back(&self.shards[visit.shard], state, &mut visit.collected);
        // Its spare slots may be too many now.
        self.tidier.list(visit.shard);
        self.tidier.untidy_len.fetch_sub(1, Ordering::Relaxed);
    }

    /// Gives back what the last visit could not, unless one is in progress.
    pub(super) fn finish_tidying(&self) {
        if let Some(mut visit) =
            self.tidier.visit.try_lock().filter(|visit| !visit.collected.is_empty())
        {
            let mut state = self.shards[visit.shard].lock();
            self.finish_visit(&mut visit, &mut state);
        }
    }

    /// Has a read that missed tell the policy, and do a little upkeep now and then. It may run the
    /// listener and destructors.
    #[inline(always)]
    pub(crate) fn after_miss(&self, hash: KeyHash) {
        self.learn_from_miss(hash);
        if !self.platform.threads().may_block_in_reads() {
            return;
        }
        if let Some(lane) = self.readers.lane(self.platform.threads()) {
            let misses = lane.count_miss();
            if misses.is_multiple_of(MISSES_PER_LOOK) {
                self.look_for_upkeep(misses);
            }
        }
    }

    /// Makes the next miss to end look for upkeep, since entries have expired.
    pub(super) fn expect_upkeep(&self) {
        let lane = self.readers.lane(self.platform.threads());
        lane.inspect(|lane| lane.round_up_misses(MISSES_PER_LOOK));
    }

    #[inline(never)]
    fn look_for_upkeep(&self, misses: u32) {
        let now = if self.is_timed() { self.recent_time() } else { Tick::ZERO };
        let has_expired = self.has_timers_due(now);
        let flushes = needs_drop::<K, V>() && misses.is_multiple_of(MISSES_PER_FLUSH);
        if !(has_expired || flushes || self.tidier.has_work()) {
            return;
        }
        let Some(_nested) = self.enter_upkeep() else { return };
        if has_expired {
            self.expire_some(now);
            self.expect_upkeep();
        }
        if flushes
            && self.readers.is_quiet()
            && let Some(shard) =
                self.shards.next_from((misses / MISSES_PER_FLUSH) as usize % self.shards.len())
            && let Some(mut visit) = self.begin_visit()
        {
            self.visit(&mut visit, shard, Goal::Everything);
        }
        if self.tidier.has_work() {
            self.tidy(None);
        }
    }

    /// Removes a few expired entries from a shard whose lock is free.
    pub(super) fn expire_some(&self, now: Tick) {
        // First, so that nothing is removed that could not be dropped.
        let Some(mut visit) = self.begin_visit() else { return };
        let is_due =
            |shard: &&Shard<_, _, _>| shard.gauges.due.load(sync::Ordering::Relaxed) <= now.0;
        let mut due = self.shards.iter().filter(is_due);
        let Some((shard, state)) = due.find_map(|shard| Some((shard, shard.try_lock()?))) else {
            return self.renew_next_expiry(|_| {});
        };
        let mut writer = self.writer_from(shard, state, now);
        writer.expire();
        let collects = writer.state.retired.needs_collect();
        if collects {
            // In case a writer has the lock by then, or the listener panics.
            self.tidier.list(shard.index);
        }
        writer.finish_without_collecting();
        if collects {
            self.visit(&mut visit, shard, Goal::WithinQuota);
        }
    }
}
