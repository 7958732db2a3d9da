//! Takes a read that missed to its shard's policy, and waits for no lock on the way.

use core::ptr;

use super::shard::State;
use super::{Engine, Shard, Writer};
use crate::hash::{KeyHash, ShortHash};
use crate::platform::{Platform, Threads};

/// A cache with no more room than its budget over this may have been rejecting keys.
const NEARLY_FULL_FRACTION: u64 = 4;

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Lets the policy learn from a read that missed, unless that would mean waiting for a lock.
    #[inline(never)]
    pub(super) fn learn_from_miss(&self, hash: KeyHash) {
        if let Some(shard) = self.shards.get(hash)
            && shard.watch().watched().contains(hash.short())
        {
            self.record_miss(shard, hash.short());
        }
    }

    #[inline(never)]
    fn record_miss(&self, shard: &Shard<K, V, P::Lock>, hash: ShortHash) {
        // An interrupt handler would spin for ever on a lock that the code below it holds. Without 64-bit
        // atomics, even the budget has one.
        if !self.platform.threads().may_block_in_reads() {
            shard.watch().note(hash);
        } else if self.may_be_rejecting()
            && let Some(mut state) = shard.try_lock()
        {
            self.record_miss_in(shard, &mut state, hash);
        }
    }

    /// A cache with room to spare rejects nothing, and its misses need write no shared line.
    fn may_be_rejecting(&self) -> bool {
        self.budget.room() <= self.budget.max() / NEARLY_FULL_FRACTION
    }

    /// `state` is that of `shard`. The locks of other shards are only tried.
    fn record_miss_in(
        &self,
        shard: &Shard<K, V, P::Lock>,
        state: &mut State<K, V, P::Lock>,
        hash: ShortHash,
    ) {
        if state.policy.record_miss(hash, state.len, shard.watch()) {
            let others = self.shards.iter().filter(|other| !ptr::eq(*other, shard));
            for mut other in others.filter_map(Shard::try_lock) {
                let len = other.len;
                other.policy.hear_of_loss(len);
            }
        }
    }
}

impl<K, V, P: Platform> Writer<'_, K, V, P> {
    /// Tells the policy of the misses that could only leave a note.
    #[inline(always)]
    pub(super) fn record_noted_misses(&mut self) {
        if !self.engine.platform.threads().may_block_in_reads() {
            for hash in self.shard.watch().take_notes() {
                if self.engine.may_be_rejecting() {
                    self.engine.record_miss_in(self.shard, &mut self.state, hash);
                }
            }
        }
    }
}
