//! Makes a shard's memory follow its contents down: smaller tables, and fewer pages.
//!
//! Each is done when about two thirds of the room is unused, so the removals that led to it pay for it.

use super::collect::{Hold, Locker};
use super::shard::{Shard, State};
use super::{Engine, Writer};
use crate::platform::{Platform, Threads};
use crate::raw::blob::is_bytes;
use crate::raw::directory::PageId;
use crate::time::Tick;

/// A table that is this small is left as it is, or a few entries that come and go would keep resizing it.
const FEWEST_BUCKETS: usize = 4;
/// Rounds of moves that one write makes, which is more than its batch can have called for.
const MOVES_PER_STEP: usize = 2;
/// What a write evicts from a shard that is past its limit.
const EVICTIONS_PER_WRITE: usize = 32;

/// How far to shrink.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Thoroughness {
    /// A bounded amount of work, if it is well worth it.
    Step,
    /// All that can be had.
    Fully,
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Whether [`Self::shrink`] has a step to take.
    #[inline]
    pub(super) fn is_oversized(&self, state: &State<K, V, P::Lock>) -> bool {
        Self::has_oversized_table(state) || self.wants_compaction(state)
    }

    #[inline]
    fn has_oversized_table(state: &State<K, V, P::Lock>) -> bool {
        state.table.is_oversized_for(state.len as usize)
            && state.table.bucket_count() > FEWEST_BUCKETS
    }

    #[inline]
    pub(super) fn wants_compaction(&self, state: &State<K, V, P::Lock>) -> bool {
        let is_sparse = self.platform.threads().may_block_in_reads() && state.slab.is_sparse();
        !is_bytes::<K, V>()
            && (is_sparse || state.slab.is_past_limit())
            && state.slab.sparse_page(|_| true).is_some()
    }

    /// Whether a typed shard has more pages than it may keep.
    #[inline]
    pub(super) fn is_past_limit(state: &State<K, V, P::Lock>) -> bool {
        !is_bytes::<K, V>() && state.slab.is_past_limit()
    }

    /// Evicts from a shard that is past its limit, until a page's entries fit in the others.
    #[cold]
    pub(super) fn evict_for_page(&self, shard: &Shard<K, V, P::Lock>, now: Tick) {
        let mut writer = self.writer(shard, now);
        if !self.wants_compaction(&writer.state) {
            // The policy would plan for a share that the shard cannot hold.
            let policy = &mut writer.state.policy;
            if policy.share() / 2 > policy.weight() {
                policy.set_share(policy.weight());
            }
            let len = writer.state.len as usize;
            let until = len - writer.state.slab.slots_per_page(len).min(EVICTIONS_PER_WRITE);
            while writer.state.len as usize > until && writer.state.policy.evictable() > 0 {
                writer.evict_weight(writer.credit + 1, None);
            }
        }
        writer.state.retired.hurry();
        writer.finish_without_collecting();
    }

    /// Shrinks the shard, and frees the tables that no search is in. Returns its last hold of the lock.
    #[cold]
    pub(super) fn shrink<'e>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        thoroughness: Thoroughness,
        lock: impl Locker<'e, K, V, P>,
    ) -> Option<Hold<'e, K, V, P::Lock>> {
        let mut state = lock()?;
        if thoroughness == Thoroughness::Fully || Self::has_oversized_table(&state) {
            let mut writer = self.writer_from(shard, state, Tick::ZERO);
            writer.trim_tables();
            state = writer.into_state();
        }
        // Bounded, since writers may make pages sparse as fast as this empties them.
        let rounds = match thoroughness {
            Thoroughness::Step => MOVES_PER_STEP,
            Thoroughness::Fully => state.slab.page_count() + state.len as usize,
        };
        for _ in 0..rounds {
            let is_wanted = self.wants_compaction(&state)
                || thoroughness == Thoroughness::Fully && !is_bytes::<K, V>();
            let Some(page) = is_wanted.then(|| self.page_to_empty(shard, &state)).flatten() else {
                break;
            };
            let mut writer = self.writer_from(shard, state, Tick::ZERO);
            let any_moved = writer.move_out_of(page);
            writer.finish_without_collecting();
            state = lock()?;
            if !any_moved {
                break;
            }
        }
        if !is_bytes::<K, V>() {
            shard.trim_lists(&mut state);
        }
        while let Some(epoch) = state.outgrown.oldest() {
            drop(state);
            let ended = self.pins.searches_ended(epoch, &self.readers, shard.id(), &self.platform);
            state = lock()?;
            if !ended {
                break;
            }
            state.outgrown.release(epoch);
        }
        Some(state)
    }

    /// A sparse page that no reader is likely to hold on to.
    fn page_to_empty(
        &self,
        shard: &Shard<K, V, P::Lock>,
        state: &State<K, V, P::Lock>,
    ) -> Option<PageId> {
        state.slab.sparse_page(|page| {
            self.readers.announced_in(shard.id()).all(|held| held.page() != page)
        })
    }
}

impl<K, V, P: Platform> Writer<'_, K, V, P> {
    /// Makes the table, the sketch and the ghosts suit the entries.
    #[cold]
    pub(super) fn trim_tables(&mut self) {
        let (engine, state) = (self.engine, &mut *self.state);
        let (len, source) = (state.len as usize, &engine.config.source);
        if let Some(entries) = state.table.plan_shrink(len) {
            // Without memory for a smaller one, the old one will do.
            _ = self.shard.resize_table(state, entries, &engine.readers, source);
            self.uneven = true;
        }
        state.policy.trim(len, source);
        state.counters.trim(len);
    }
}
