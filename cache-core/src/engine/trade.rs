//! The short way for a write that takes exactly one entry's place.
//!
//! In a cache that counts entries and has neither times nor a listener, an update, or an insert
//! into a full shard, changes no total. It then needs no budget, no gauge and no timer, which are
//! over half of a [`Writer`](super::Writer)'s work. Any other case goes on to a `Writer` in the same
//! hold of the lock.

use super::Engine;
use super::cleanup::Goal;
use super::shard::{Shard, State};
use crate::hash::{KeyHash, ShortHash};
use crate::outcome::{Refused, Stored};
use crate::platform::Platform;
use crate::raw::lock::Locked;
use crate::raw::slot::{Draft, Shape};
use crate::raw::table::Position;
use crate::time::Tick;

/// Smaller shards stay in the CPU's caches, where looking ahead only takes lines from other cores.
const FEWEST_TO_PREFETCH: u32 = 16_384;

impl<K: Eq, V, P: Platform> Engine<K, V, P> {
    /// Only while the cache [is plain](Self::is_plain).
    #[inline]
    pub(super) fn insert_plain(
        &self,
        hash: KeyHash,
        key: K,
        value: V,
    ) -> Result<Stored, Refused<K, V>> {
        let (shard, hash) = (self.shard(hash), hash.short());
        shard.prefetch(hash);
        self.platform.before_store();
        let mut locked = shard.lock();
        let state = &mut *locked;
        let old = state.find(hash, &key);
        state.claims.revoke(hash, &key);
        let even = !state.wheel.is_reserved()
            && state.tags.is_empty()
            && (old.is_some() || self.can_trade(state));
        let Some(vacant) = even.then(|| state.take_spare(Shape::PLAIN)).flatten() else {
            return self.insert_unevenly(shard, locked, old, hash, key, value);
        };

        let new = state.fill(vacant, &Draft::plain(hash), key, value);
        let slots = state.slab.slots().plain();
        let new = slots.get(new);
        let (gone, stored) = match old {
            Some(spot) => {
                let old = slots.get(spot.handle);
                state.policy.replace(old, new, slots);
                state.table.replace(spot, new.handle());
                (old, Stored::Replaced)
            }
            None => {
                state.policy.prefetch(hash, slots);
                let segment = state.policy.record_arrival(hash, 1);
                let loser = state.policy.evict(1, slots).expect("the shard has an entry to evict");
                let spot = state.table.locate(loser.header().hash, loser.handle());
                state.table.remove(loser.header().hash, spot.expect("the loser is resident"));
                state.policy.remove(loser, slots);
                state.policy.spill(1, slots);
                state.policy.add(new, segment, slots);
                state.table.insert(hash, new.handle());
                if state.len > FEWEST_TO_PREFETCH
                    && let Some(next) = state.policy.prefetch_next(slots)
                {
                    shard.prefetch(next);
                }
                (loser, Stored::Added)
            }
        };
        state.retired.push(gone);
        let needs_collect = state.retired.needs_collect();
        drop(locked);
        if needs_collect {
            self.reclaim(shard, Goal::WithinQuota);
        }
        Ok(stored)
    }

    /// Whether a new key must displace one of this shard's.
    #[inline]
    fn can_trade(&self, state: &State<K, V, P::Lock>) -> bool {
        self.budget.room() == 0
            && state.policy.evictable() > 0
            && state.policy.is_sized_for(state.len as usize)
            && self.pays_for_itself(state, 1)
    }

    #[inline(never)]
    fn insert_unevenly<'e>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        locked: Locked<'e, P::Lock, State<K, V, P::Lock>>,
        old: Option<Position>,
        hash: ShortHash,
        key: K,
        value: V,
    ) -> Result<Stored, Refused<K, V>> {
        let mut writer = self.writer_with(shard, locked, Tick::ZERO);
        let stored = writer.store(old, &Draft::plain(hash), key, value);
        writer.finish();
        stored
    }
}
