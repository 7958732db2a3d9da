//! Counts, measures and checks the whole cache.

use alloc::vec::Vec;
use core::borrow::Borrow;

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
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let now = self.now();
        let state = self.shard(hash).lock();
        let slot = state.slot(state.find(hash.short(), key)?.handle);
        let expiry = slot.expiry(now)?;
        Some(EntryInfo {
            weight: slot.weight(),
            age: slot.timer().map(|timer| now.since(timer.written)),
            expires_in: (expiry != Tick::NEVER).then(|| expiry.since(now)),
            pinned: slot.is_pinned(),
        })
    }

    pub(crate) fn write_counts(&self) -> Option<WriteCounts> {
        let counts = self.shards.iter().map(|shard| shard.lock().counters.counts);
        self.config.counts_writes.then(|| counts.fold(WriteCounts::default(), WriteCounts::plus))
    }

    pub(crate) fn memory(&self) -> Memory {
        let other_bytes = size_of::<Self>() + size_of_val(&*self.shards);
        let mut memory = Memory { other_bytes, ..Memory::default() };
        for shard in &self.shards {
            let state = shard.lock();
            state.slab.report(&mut memory.classes);
            memory.table_bytes += state.table.bytes() + state.retired.array_bytes();
            memory.policy_bytes += state.policy.bytes() + state.counters.bytes();
            memory.other_bytes += state.slab.overhead() + state.wheel.bytes();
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
        let (mut weight, mut pinned, mut loads) = (0, 0, 0);
        for shard in &self.shards {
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

            let mut filed = Vec::new();
            state.wheel.validate(slots, |handle| filed.push(handle));
            let filed = sorted(filed);
            assert!(filed.iter().all(|handle| resident.binary_search(handle).is_ok()));
            let mut mortal =
                resident.iter().filter(|&&h| slots.get(h).removal_time() != Tick::NEVER);
            assert!(mortal.all(|handle| filed.binary_search(handle).is_ok()), "a timer is lost");

            assert!(state.tags.validate().all(|handle| resident.binary_search(&handle).is_ok()));
            assert!(state.claims.absences.len() <= self.absences_per_shard(), "too many notes");

            let padding = resident.iter().map(|&handle| state.padding(handle));
            assert_eq!(padding.sum::<usize>(), state.slab.padding(), "the padding of slots");

            let mut owned = resident;
            for chain in state.retired.chains().into_iter().chain([state.spare()]) {
                chain.validate(slots);
                owned.extend(chain.iter(slots));
            }
            assert_eq!(sorted(owned), state.slab.validate(), "each slot in use has one owner");

            let gauges = &*shard.gauges;
            assert_eq!(gauges.len.load(Ordering::Relaxed), state.len);
            assert_eq!(gauges.evictable.load(Ordering::Relaxed), state.policy.evictable());
            assert_eq!(gauges.due.load(Ordering::Relaxed), state.wheel.due().0);
            assert!(
                self.next_expiry.load(Ordering::Relaxed) <= state.wheel.due().0,
                "a late next_expiry"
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
