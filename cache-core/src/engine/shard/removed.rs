//! Entries that have left the table, on their way to the listener and to their drop.

use core::mem::take;

use lock_api::RawMutex;

use super::{Shard, State};
use crate::engine::reclaim::{Amount, Epoch};
use crate::hash::ShortHash;
use crate::outcome::RemovalCause;
use crate::raw::directory::Handle;
use crate::raw::list::{Chain, Notices};
use crate::raw::payload::needs_drop;
use crate::raw::slot::Slot;

/// Slots given back to their pages in one hold of the lock.
const FREES_PER_HOLD: u32 = 160;

impl<K, V, R: RawMutex> Shard<K, V, R> {
    /// Shows `listener` each of this shard's `notices`, and tells `done` of each. After a panic, a
    /// second call goes on.
    #[inline(always)]
    pub(in crate::engine) fn report(
        &self,
        notices: &mut Notices,
        listener: impl Fn(Slot<'_>, &K, &V, RemovalCause),
        done: impl Fn(ShortHash),
    ) {
        /// Lets go of an entry even if the listener panics.
        struct Reporting<'a, F: Fn(ShortHash)>(Slot<'a>, &'a F);

        impl<F: Fn(ShortHash)> Drop for Reporting<'_, F> {
            #[inline]
            fn drop(&mut self) {
                let hash = self.0.header().hash;
                self.0.header().fate.set_reported();
                self.1(hash);
            }
        }

        // SAFETY: an entry is not reclaimed while its removal is unreported.
        while let Some((slot, cause)) = notices.pop(unsafe { self.owned_slots() }) {
            let _reporting = Reporting(slot, &done);
            // SAFETY: as above.
            let entry = unsafe { slot.entry::<K, V>() };
            listener(slot, &entry.key(), &entry.value(), cause);
        }
    }
}

/// How soon removals are being reported.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Reports {
    Prompt,
    Backlogged,
}

/// Entries that were due to be dropped while a reader or the listener still had them.
#[derive(Default)]
pub(super) struct Lingering {
    pub(super) entries: Chain,
    /// The latest of their epochs.
    epoch: Epoch,
    collected_since: u32,
}

impl Lingering {
    /// Those whose notices are in a backlog can be very many, so while that lasts they are looked at
    /// again only after half as many others.
    #[inline]
    fn take_if_due(&mut self, collected: u32, reports: Reports) -> Option<Self> {
        if self.entries.is_empty() {
            return None;
        }
        self.collected_since = self.collected_since.saturating_add(collected);
        let is_due = reports == Reports::Prompt || self.collected_since >= self.entries.len() / 2;
        is_due.then(|| take(self))
    }
}

/// Entries that one call has taken from a shard to drop, until it gives their slots back.
#[derive(Default)]
pub(in crate::engine) struct Collected {
    whole: Chain,
    lingering: Chain,
    emptied: Chain,
    /// The latest of their epochs.
    pub(in crate::engine) epoch: Epoch,
    /// What they count for in the shard's quota.
    amount: Amount,
}

impl Collected {
    #[inline]
    pub(in crate::engine) fn has_whole(&self) -> bool {
        !self.whole.is_empty()
    }

    #[inline]
    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.whole.is_empty() && self.lingering.is_empty() && self.emptied.is_empty()
    }

    /// For entries that have nothing to drop, and that nobody can reach.
    #[inline]
    pub(in crate::engine) fn count_as_emptied(&mut self) {
        debug_assert!(self.emptied.is_empty());
        self.emptied = take(&mut self.whole);
    }
}

impl<K, V, R: RawMutex> State<K, V, R> {
    /// Takes retired `entries` for a call to drop, and with them any that linger.
    #[inline]
    pub(in crate::engine) fn lend(
        &mut self,
        (mut whole, amount, mut epoch): (Chain, Amount, Epoch),
        reports: Reports,
    ) -> Collected {
        if let Some(again) = self.lingering.take_if_due(whole.len(), reports) {
            whole.append(again.entries, self.slab.slots());
            epoch = epoch.max(again.epoch);
        }
        Collected { whole, epoch, amount, ..Collected::default() }
    }

    /// Takes back what came from [`Self::lend`]. The emptied slots become spare.
    #[inline]
    pub(in crate::engine) fn take_back(&mut self, collected: &mut Collected) {
        let Collected { whole, lingering, emptied, epoch, amount } = take(collected);
        let slots = self.slab.slots();
        // Some are still whole if their epoch could not be passed, or a destructor panicked.
        for entries in [whole, lingering].into_iter().filter(|entries| !entries.is_empty()) {
            self.lingering.entries.append(entries, slots);
            self.lingering.epoch = self.lingering.epoch.max(epoch);
        }
        self.spare.append(emptied, slots);
        self.retired.dropped(amount);
    }

    /// Whether entries or tables were left to a reader or the listener.
    #[inline]
    pub(in crate::engine) fn is_held_up(&self) -> bool {
        !self.lingering.entries.is_empty() || self.outgrown.oldest().is_some()
    }

    /// Gives spare slots back to their pages until `kept` are left, but only as many as suit one hold of
    /// the lock. Says whether it got there.
    #[inline]
    pub(in crate::engine) fn release_spare(&mut self, kept: u32) -> bool {
        for _ in kept..self.spare.len().min(kept + FREES_PER_HOLD) {
            let handle = self.spare.pop(self.slab.slots()).expect("it was counted").handle();
            // SAFETY: the chain owned the slot, and no reader can reach it.
            unsafe { self.slab.free(handle) };
        }
        self.spare.len() <= kept
    }
}

impl<K, V, R: RawMutex> Shard<K, V, R> {
    /// Drops the keys and values of this shard's `collected` entries, whose epoch has been passed. Those
    /// linger that are `held` by a reader, or that the listener is not done with.
    #[inline]
    pub(in crate::engine) fn empty(
        &self,
        collected: &mut Collected,
        held: impl Fn(Handle) -> bool,
    ) {
        // SAFETY: the entries are ours until they are taken back.
        let slots = unsafe { self.owned_slots() };
        let is_free =
            |handle| slots.get(handle).header().fate.unreported().is_none() && !held(handle);
        if !needs_drop::<K, V>() && collected.whole.iter(slots).all(is_free) {
            return collected.count_as_emptied();
        }
        while let Some(slot) = collected.whole.pop(slots) {
            if is_free(slot.handle()) {
                collected.emptied.push(slot);
                // SAFETY: no reader or listener can reach the entry, and it has left `whole` for good.
                unsafe { slot.drop_payload::<K, V>() };
            } else {
                collected.lingering.push(slot);
            }
        }
    }
}
