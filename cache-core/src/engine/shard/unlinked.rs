//! Entries that have left the table, on their way to the listener and to their drop.

use core::mem::take;

use lock_api::RawMutex;

use super::Shard;
use crate::engine::reclaim::Batch;
use crate::outcome::RemovalCause;
use crate::raw::list::Chain;
use crate::raw::slot::Fate;

/// Entries that one call took out of the table, and has yet to report and retire.
pub(in crate::engine) struct Unlinked<'s, K, V, R: RawMutex> {
    pub(in crate::engine) shard: &'s Shard<K, V, R>,
    unreported: Chain,
    reported: Batch,
    /// Whether the shard's retired entries need a turn, as of the last look.
    pub(in crate::engine) needs_collect: bool,
}

impl<'s, K, V, R: RawMutex> Unlinked<'s, K, V, R> {
    /// `entries` have left `shard`'s table, policy and wheel, and carry their cause.
    pub(in crate::engine) fn new(shard: &'s Shard<K, V, R>, entries: Chain) -> Self {
        Self { shard, unreported: entries, reported: Batch::default(), needs_collect: true }
    }

    /// Shows `listener` each entry, then retires them. After a panic, a second call goes on.
    pub(in crate::engine) fn report(&mut self, listener: &dyn Fn(&K, &V, RemovalCause)) {
        // SAFETY: the entries are ours until they are retired below.
        let slots = unsafe { self.shard.owned_slots() };
        while let Some(slot) = self.unreported.pop(slots) {
            self.reported.push(slot);
            // SAFETY: nothing drops an entry before it is retired.
            let entry = unsafe { slot.entry::<K, V>() };
            if let Fate::Removed(cause) = slot.header().fate.get() {
                listener(&entry.key(), &entry.value(), cause);
            }
        }
        if !self.reported.entries.is_empty() {
            let state = &mut *self.shard.lock();
            state.retired.append(take(&mut self.reported), state.slab.slots());
            self.needs_collect = state.retired.needs_collect();
        }
    }
}

/// Entries whose grace period is over.
pub(super) struct Reclaimable<'s, K, V, R: RawMutex> {
    shard: &'s Shard<K, V, R>,
    whole: Chain,
    emptied: Chain,
}

impl<'s, K, V, R: RawMutex> Reclaimable<'s, K, V, R> {
    pub(super) fn new(shard: &'s Shard<K, V, R>, whole: Chain) -> Self {
        Self { shard, whole, emptied: Chain::default() }
    }

    pub(super) fn empty(mut self) {
        // SAFETY: the entries are ours until `self` is dropped.
        let slots = unsafe { self.shard.owned_slots() };
        while let Some(slot) = self.whole.pop(slots) {
            self.emptied.push(slot);
            // SAFETY: no reader can reach the entry, and it has left `whole` for good.
            unsafe { slot.drop_payload::<K, V>() };
        }
    }
}

impl<K, V, R: RawMutex> Drop for Reclaimable<'_, K, V, R> {
    fn drop(&mut self) {
        let mut locked = self.shard.lock();
        let state = &mut *locked;
        // Only after a destructor panicked. The rest wait again, since a second panic would abort.
        while let Some(slot) = self.whole.pop(state.slab.slots()) {
            state.retired.push(slot);
        }
        state.keep_spare(&mut self.emptied);
        drop(locked);
        self.shard.release(take(&mut self.emptied));
    }
}
