//! Counts, measures and checks the whole cache.

use alloc::vec::Vec;

use equivalent::Equivalent;

use super::Engine;
use crate::hash::KeyHash;
use crate::platform::Platform;
use crate::report::{EntryInfo, Memory, WriteCounts};
use crate::sync::Ordering;
use crate::time::Tick;

impl<K, V, P: Platform> Engine<K, V, P> {
    pub(crate) fn len(&self) -> usize {
        if self.is_weighted() {
            self.shards.iter().map(|shard| shard.gauges.len.load(Ordering::Relaxed) as usize).sum()
        } else {
            // Unlike a sum of shards, this is a figure from one moment.
            self.budget.used() as usize
        }
    }

    pub(crate) fn entry_info<Q>(&self, hash: KeyHash, key: &Q) -> Option<EntryInfo>
    where
        Q: Equivalent<K> + ?Sized,
    {
        let now = self.now();
        let state = self.shards.get(hash)?.lock();
        let slot = state.slot(state.find(hash.short(), key)?.handle);
        // First, since a reader may mark the deadline dead at any moment.
        let age = state.age(slot, &self.config, now);
        let expiry = slot.expiry(now)?;
        Some(EntryInfo {
            weight: slot.weight(),
            cost: slot.cost().copied(),
            age,
            expires_in: (expiry != Tick::NEVER).then(|| expiry.since(now)),
            pinned: slot.is_pinned(),
        })
    }

    pub(crate) fn write_counts(&self) -> Option<WriteCounts> {
        let (now, mut counts) =
            (self.config.counts_writes.then(|| self.load_time())?, WriteCounts::default());
        for shard in self.shards.iter() {
            let mut state = shard.lock();
            state.counters.add_to(&mut counts);
            counts.overdue_loads += state.claims.count_overdue(now);
        }
        Some(counts)
    }

    pub(crate) fn memory(&self) -> Memory {
        let other_bytes = size_of::<Self>() + self.shards.bytes();
        let mut memory = Memory { other_bytes, ..Memory::default() };
        for shard in self.shards.iter() {
            let state = shard.lock();
            state.slab.report(&mut memory.classes);
            memory.table_bytes += state.table.bytes() + state.outgrown.bytes();
            memory.policy_bytes += state.policy.bytes() + state.counters.bytes();
            memory.other_bytes += state.slab.overhead() + state.timers.bytes();
        }
        if let Some(heap) = self.heap() {
            let listed = memory.total_bytes() - other_bytes;
            memory.other_bytes += heap.arena.resident().saturating_sub(listed);
        }
        memory
    }

    /// Has every structure recount itself, and checks that they agree. Returns the number of loads
    /// in flight. No other call may be in progress.
    pub(crate) fn validate(&self) -> usize {
        self.finish_tidying();
        let (mut weight, mut pinned, mut loads) = (0, 0, 0);
        for shard in self.shards.iter() {
            let state = &mut *shard.lock();
            let slots = state.slab.slots();
            let sorted = |mut handles: Vec<_>| {
                handles.sort_unstable();
                handles
            };

            state.table.validate(|handle| slots.get(handle).header().hash);
            let resident = sorted(state.table.handles().collect());
            assert_eq!(resident.len(), state.len as usize, "the shard's length");

            let mut queued = Vec::new();
            state.policy.validate(slots, |handle| queued.push(handle));
            assert_eq!(sorted(queued), resident, "the policy and the table agree");

            state.timers.validate();
            for position in
                (0..state.table.bucket_count()).flat_map(|at| state.table.positions_in(at))
            {
                let (timer, slot) =
                    (state.timers.get(position.bucket()), slots.get(position.handle));
                let is_dead = slot.earlier_deadline() == Tick::ZERO && timer != Tick::NEVER;
                assert!(timer <= slot.removal_time() || is_dead, "a timer is late");
            }
            assert!(state.retimed.keys().all(|handle| resident.binary_search(handle).is_ok()));
            assert!(state.tags.validate().all(|handle| resident.binary_search(&handle).is_ok()));
            assert!(state.claims.absences.len() <= self.absences_per_shard(), "too many absences");

            let padding = resident.iter().map(|&handle| state.padding(handle));
            assert_eq!(padding.sum::<usize>(), state.slab.padding(), "the padding of slots");

            let mut owned = resident;
            for chain in state.removed().into_iter().chain([state.spare()]) {
                chain.validate(slots);
                owned.extend(chain.iter(slots));
            }
            assert_eq!(sorted(owned), state.slab.validate(), "each slot in use has one owner");

            let gauges = &shard.gauges;
            assert_eq!(gauges.len.load(Ordering::Relaxed), state.len);
            assert_eq!(gauges.evictable.load(Ordering::Relaxed), state.policy.evictable());
            assert_eq!(gauges.due.load(Ordering::Relaxed), state.timers.earliest().0);
            assert!(
                self.next_expiry.load(Ordering::Relaxed) <= state.timers.earliest().0,
                "the next expiry is late"
            );
            weight += state.policy.weight();
            pinned += state.policy.weight() - state.policy.evictable();
            loads += state.claims.len();
        }
        assert_eq!(weight, self.budget.used(), "the budget counts what is resident");
        assert_eq!(pinned, self.budget.pinned(), "the budget counts what is pinned");
        match self.heap() {
            Some(heap) => heap.arena.validate(),
            None => assert!(weight <= self.budget.max(), "{weight} is over the budget"),
        }
        loads
    }
}
