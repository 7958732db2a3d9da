//! One shard's counts of writes, for a cache that keeps them.

use crate::hash::ShortHash;
use crate::outcome::RemovalCause;
use crate::policy::Ghosts;
use crate::raw::memory::Source;
use crate::raw::slot::Slot;
use crate::report::WriteCounts;

#[derive(Default)]
pub(super) struct Counters {
    pub(super) counts: WriteCounts,
    /// About as many as the shard holds. The policy's own remember too few to judge the size by.
    evicted: Ghosts,
}

impl Counters {
    #[inline(never)]
    pub(super) fn added(&mut self, hash: ShortHash) {
        self.counts.added += 1;
        self.counts.returned += u64::from(self.evicted.len() > 0 && self.evicted.take(hash));
    }

    /// `len` is the number of entries that stay.
    #[inline(never)]
    pub(super) fn removed(
        &mut self,
        slot: Slot<'_>,
        cause: RemovalCause,
        len: u32,
        source: &Source,
    ) {
        self.counts.count(cause);
        if cause != RemovalCause::Evicted {
            return;
        }
        self.counts.evicted_unread += u64::from(slot.is_unread());
        let wanted = len as usize + 1;
        if !(wanted / 2 + 1..=2 * wanted).contains(&self.evicted.len()) {
            // Without the memory, returning keys just go uncounted.
            self.evicted = Ghosts::new(wanted, source).unwrap_or_default();
        }
        if self.evicted.len() > 0 {
            self.evicted.remember(slot.header().hash);
        }
    }

    /// Gives up ghosts that are far too many for `len` entries. The next eviction makes new ones.
    pub(super) fn trim(&mut self, len: usize) {
        if self.evicted.len() > 2 * (len + 1) {
            self.evicted = Ghosts::default();
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.evicted.bytes()
    }
}
