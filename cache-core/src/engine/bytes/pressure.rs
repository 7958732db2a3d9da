//! Keeps a byte cache's contents at what its arena has room for.
//!
//! The policy evicts by weight, which counts slots but not tables, sparse pages or retired entries.
//! So each write first looks at the arena. With less than the headroom free, it empties one sparse
//! page or, if there is none, lowers the weight budget by one step. With plenty free, it raises the
//! budget, and in between it now and then empties a page, so that it may. A write that still gets
//! no memory [makes way](super::allocate).

use core::cell::Cell;

use super::allocate::Tables;
use super::{ByteHeap, Evictor};
use crate::config::ConfigError;
use crate::engine::{Engine, Shard, Writer};
use crate::outcome::Refusal;
use crate::platform::Platform;
use crate::raw::payload::BYTES_OFFSET;
use crate::raw::slot::Draft;
use crate::time::Tick;

/// The most by which one write lowers the budget, and so the most that it evicts for others.
pub(super) const MAX_STEP: usize = 64 << 10;
/// Free slots of less than this fraction of a shard's share are left for the next writes.
const LOOSE_FRACTION: u64 = 200;
/// A full cache looks for a sparse page about once in this many bytes written.
const BYTES_PER_LOOK: u32 = 16 << 10;
/// The weight budget never falls under this fraction of the limit, which is twice the largest entry.
pub(super) const FLOOR_FRACTION: usize = 4;
/// Shards learn of their new share when it has moved by this fraction.
const SHARE_DRIFT: u64 = 32;

impl<K, V, P: Platform> Engine<K, V, P> {
    /// A writer that holds a slot for `draft`, or the reason why there is none.
    pub(in crate::engine) fn writer_with_room<'e>(
        &'e self,
        heap: &ByteHeap<P::Lock>,
        shard: &'e Shard<K, V, P::Lock>,
        draft: &Draft,
        now: Tick,
    ) -> Writer<'e, K, V, P> {
        // Nothing is evicted for an entry that is refused anyway.
        if let Err(refusal) = self.check_storable(heap, draft) {
            return self.writer(shard, now).holding(Err(refusal));
        }
        self.balance_budget(heap, shard, draft, now);
        let mut writer = self.writer(shard, now);
        match writer.reserve(heap, draft, Tables::Grow) {
            Ok(vacant) => writer.holding(Ok(vacant)),
            Err(shortage) => self.allocate_slow(heap, writer, draft, shortage),
        }
    }

    #[inline]
    fn check_storable(&self, heap: &ByteHeap<P::Lock>, draft: &Draft) -> Result<(), Refusal> {
        if draft.weight == Draft::OVERSIZED {
            Err(Refusal::TooLarge)
        } else if self.budget.pinned() + draft.weight > heap.arena.limit() as u64 {
            Err(Refusal::Pinned)
        } else if draft.is_expired() {
            Err(Refusal::Expired)
        } else {
            Ok(())
        }
    }

    #[inline]
    fn balance_budget(
        &self,
        heap: &ByteHeap<P::Lock>,
        home: &Shard<K, V, P::Lock>,
        draft: &Draft,
        now: Tick,
    ) {
        let (headroom, slot) = (heap.headroom(), draft.weight as usize);
        let free = heap.arena.limit().saturating_sub(heap.arena.used());
        if free < headroom.max(slot + headroom / 2) {
            if let Some(evictor) = heap.evictors.only() {
                self.restore_headroom(heap, &evictor, home, slot, now);
            }
        } else if let Some(spare) = free.checked_sub(headroom + headroom / 4) {
            if self.budget.room() < spare as u64 / 2 && heap.evictors.is_idle() {
                self.set_weight_budget(heap, self.budget.used() + spare as u64);
            }
        } else if ((draft.hash.0 % BYTES_PER_LOOK) as usize) < slot {
            self.compact_if_sparse(heap, home, now);
        }
    }

    /// Without this, a budget that once fell too far would stay there, with the difference in free
    /// slots.
    #[cold]
    fn compact_if_sparse(&self, heap: &ByteHeap<P::Lock>, home: &Shard<K, V, P::Lock>, now: Tick) {
        let state = home.lock();
        let is_sparse = state.slab.loose_bytes() > self.tolerance()
            && state.slab.sparse_page(|_| true).is_some();
        drop(state);
        if is_sparse && let Some(_evictor) = heap.evictors.only() {
            self.compact(home, self.tolerance(), now);
        }
    }

    fn tolerance(&self) -> usize {
        (self.share() / LOOSE_FRACTION) as usize
    }

    #[cold]
    fn restore_headroom(
        &self,
        heap: &ByteHeap<P::Lock>,
        evictor: &Evictor<'_>,
        home: &Shard<K, V, P::Lock>,
        slot: usize,
        now: Tick,
    ) {
        // Half of the headroom stays, for the writes of the listener and of other threads.
        let spared = heap.headroom() / 2;
        if slot > spared {
            if self.free_bytes(heap, evictor, slot + spared, now).is_ok() {
                self.allow_for(heap, slot as u64);
            }
            return;
        }
        let tolerance = self.tolerance();
        let mut shards = [home].into_iter().chain(self.shards.iter());
        if !shards.any(|shard| self.compact(shard, tolerance, now)) {
            self.evict_bytes(heap, heap.lack(heap.headroom()).min(MAX_STEP), now);
        }
    }

    /// Evicts `bytes`, and lowers the budget so that they do not come back. Says whether there was
    /// anything to evict.
    pub(in crate::engine) fn evict_bytes(
        &self,
        heap: &ByteHeap<P::Lock>,
        bytes: usize,
        now: Tick,
    ) -> bool {
        let before = self.budget.used();
        self.set_weight_budget(heap, before.saturating_sub(bytes as u64).min(self.budget.max()));
        let evictable = before > self.budget.pinned();
        // What other writers add meanwhile is theirs to pay for. It can hide an eviction, so each
        // look counts for at least half of the smallest slot.
        let (last, left) = (Cell::new(before), Cell::new(bytes as u64 + BYTES_OFFSET as u64));
        let excess = || {
            let used = self.budget.used();
            let gone = last.replace(used).saturating_sub(used).max(BYTES_OFFSET as u64 / 2);
            left.update(|left| left.saturating_sub(gone));
            left.get()
        };
        self.evict_while(excess, now);
        evictable
    }

    /// What was evicted for an entry must not be evicted again when it is charged.
    pub(in crate::engine) fn allow_for(&self, heap: &ByteHeap<P::Lock>, weight: u64) {
        let needed = self.budget.used() + weight;
        if self.budget.max() < needed {
            self.set_weight_budget(heap, needed);
        }
    }

    #[cold]
    fn set_weight_budget(&self, heap: &ByteHeap<P::Lock>, weight: u64) {
        let limit = heap.arena.limit();
        let weight = weight.clamp((limit / FLOOR_FRACTION) as u64, limit as u64);
        // It fails only if more was pinned this moment, and then the next write tries again.
        _ = self.budget.set_max(weight.max(self.budget.pinned()));
        let (told, share) = (self.shards[0].lock().policy.share(), self.share());
        if told.abs_diff(share) > share / SHARE_DRIFT {
            self.shards.iter().for_each(|shard| shard.lock().policy.set_share(share));
        }
    }

    pub(in crate::engine) fn set_memory_limit(
        &self,
        heap: &ByteHeap<P::Lock>,
        bytes: u64,
    ) -> Result<(), ConfigError> {
        let (limit, now) = (heap.check_limit(bytes, self.shards.len())?, self.now());
        self.expire_all(now);
        if self.budget.pinned() > bytes / 2 {
            let problem = "cannot go below twice the size of the pinned entries";
            return Err(ConfigError::new("set_capacity", problem));
        }
        let records: usize = self.shards.iter().map(|shard| shard.lock().slab.overhead()).sum();
        if records > limit / 2 && limit < heap.arena.limit() {
            let problem = "cannot go below twice the size of the cache's lists of pages";
            return Err(ConfigError::new("set_capacity", problem));
        }
        // By halves, so that there is always room for the smaller tables beside the old ones.
        loop {
            let step = limit.max(heap.arena.limit() / 2);
            heap.arena.set_limit(step);
            self.set_weight_budget(heap, self.budget.max());
            self.evict_while(|| self.budget.excess(), now);
            // What readers hold stays, and later writes see to it.
            if let Some(evictor) = heap.evictors.wait(&self.platform) {
                _ = self.free_bytes(heap, &evictor, heap.headroom(), now);
            }
            self.release_memory();
            if step == limit {
                return Ok(());
            }
        }
    }

    /// Empties every sparse page of a shard.
    pub(in crate::engine) fn compact_fully(&self, shard: &Shard<K, V, P::Lock>) {
        // Bounded, since writers may make pages sparse as fast as this empties them.
        let (now, pages) = (self.now(), shard.lock().slab.page_count());
        _ = (0..pages).all(|_| self.compact(shard, 0, now));
    }
}
