//! Counts, measures and checks the whole cache.

use alloc::vec::Vec;

use super::Engine;
use crate::platform::Platform;
use crate::report::Memory;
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

    pub(crate) fn memory(&self) -> Memory {
        let other_bytes = size_of::<Self>() + size_of_val(&*self.shards);
        let mut memory = Memory { other_bytes, ..Memory::default() };
        for shard in &self.shards {
            let state = shard.lock();
            state.slab.report(&mut memory.classes);
            memory.table_bytes += state.table.bytes() + state.retired.array_bytes();
            memory.policy_bytes += state.policy.bytes();
            memory.other_bytes += state.slab.overhead() + state.wheel.bytes();
        }
        memory
    }

    /// Has every structure recount itself, and checks that they agree. Returns the number of loads
    /// in flight. No other call may be in progress.
    pub(crate) fn validate(&self) -> usize {
        let (mut weight, mut loads) = (0, 0);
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
            let mut mortal = resident.iter().filter(|&&h| slots.get(h).deadline() != Tick::NEVER);
            assert!(mortal.all(|handle| filed.binary_search(handle).is_ok()), "a timer is lost");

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
            assert!(self.alarm.load(Ordering::Relaxed) <= state.wheel.due().0, "a late alarm");
            weight += state.policy.weight();
            loads += state.flights.len();
        }
        assert_eq!(weight, self.budget.used(), "the budget counts what is resident");
        assert!(weight <= self.budget.max(), "{weight} is over the budget");
        loads
    }
}
