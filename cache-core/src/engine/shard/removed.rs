//! Entries that have left the table, on their way to the listener and to their drop.

use core::mem::take;

use lock_api::RawMutex;

use super::Shard;
use crate::outcome::RemovalCause;
use crate::raw::list::{Chain, Notices};
use crate::raw::payload::needs_drop;
use crate::raw::slot::Slot;

impl<K, V, R: RawMutex> Shard<K, V, R> {
    /// Shows `listener` each of this shard's `notices`. After a panic, a second call goes on.
    #[inline]
    pub(in crate::engine) fn report(
        &self,
        notices: &mut Notices,
        listener: &dyn Fn(&K, &V, RemovalCause),
    ) {
        /// Lets go of an entry even if the listener panics.
        struct Reporting<'a>(Slot<'a>);

        impl Drop for Reporting<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.header().fate.set_reported();
            }
        }

        // SAFETY: an entry is not reclaimed while its removal is unreported.
        while let Some((slot, cause)) = notices.pop(unsafe { self.owned_slots() }) {
            let _reporting = Reporting(slot);
            // SAFETY: as above.
            let entry = unsafe { slot.entry::<K, V>() };
            listener(&entry.key(), &entry.value(), cause);
        }
    }
}

/// How soon removals are being reported.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Reports {
    Prompt,
    Backlogged,
}

/// Entries past their grace period whose notices may be in a backlog. They can be very many, so
/// while that lasts they are looked at again only after half as many others have been reclaimed.
#[derive(Default)]
pub(super) struct Unreported {
    pub(super) entries: Chain,
    reclaimed_since: u32,
}

impl Unreported {
    pub(super) fn take_if_due(&mut self, reclaimed: u32, reports: Reports) -> Chain {
        self.reclaimed_since = self.reclaimed_since.saturating_add(reclaimed);
        let is_due = reports == Reports::Prompt || self.reclaimed_since >= self.entries.len() / 2;
        if is_due { take(self).entries } else { Chain::default() }
    }
}

/// Retired entries whose grace period is over.
pub(super) struct Reclaimable<'s, K, V, R: RawMutex> {
    shard: &'s Shard<K, V, R>,
    whole: Chain,
    /// Those that the listener is not done with, which must wait again.
    unreported: Chain,
    emptied: Chain,
    reports: Reports,
}

impl<'s, K, V, R: RawMutex> Reclaimable<'s, K, V, R> {
    pub(super) fn new(shard: &'s Shard<K, V, R>, whole: Chain, reports: Reports) -> Self {
        Self { shard, whole, reports, unreported: Chain::default(), emptied: Chain::default() }
    }

    /// Drops the keys and values, and frees their slots.
    pub(super) fn empty(mut self) {
        // SAFETY: the entries are ours until `self` is dropped.
        let slots = unsafe { self.shard.owned_slots() };
        let is_reported = |handle| slots.get(handle).header().fate.unreported().is_none();
        if !needs_drop::<K, V>() && self.whole.iter(slots).all(is_reported) {
            self.emptied = take(&mut self.whole);
        }
        while let Some(slot) = self.whole.pop(slots) {
            if is_reported(slot.handle()) {
                self.emptied.push(slot);
                // SAFETY: no reader or listener can reach the entry, and it has left `whole` for good.
                unsafe { slot.drop_payload::<K, V>() };
            } else {
                self.unreported.push(slot);
            }
        }
    }
}

impl<K, V, R: RawMutex> Drop for Reclaimable<'_, K, V, R> {
    fn drop(&mut self) {
        let mut locked = self.shard.lock();
        let state = &mut *locked;
        if self.reports == Reports::Backlogged {
            state.unreported.entries.append(take(&mut self.unreported), state.slab.slots());
        }
        // Some are still whole if a destructor panicked. They wait too, since a second would abort.
        for waiting in [&mut self.whole, &mut self.unreported] {
            while let Some(slot) = waiting.pop(state.slab.slots()) {
                state.retired.push(slot);
            }
        }
        state.keep_spare(&mut self.emptied);
        drop(locked);
        self.shard.release(take(&mut self.emptied));
    }
}
