//! One shard's counts of writes, for a cache that keeps them.

use crate::hash::ShortHash;
use crate::outcome::RemovalCause;
use crate::policy::{Ghost, Ghosts};
use crate::raw::memory::Source;
use crate::raw::slot::Slot;
use crate::report::WriteCounts;

/// The counts of every write come first, to share a cache line.
#[derive(Default)]
#[repr(C)]
pub(super) struct Counters {
    removals: [u64; RemovalCause::ALL.len()],
    added: u64,
    returned: u64,
    evicted_unread: u64,
    pub(super) refused: u64,
    /// About as many as the shard holds. The policy's own remember too few to judge the size by.
    evicted: Ghosts,
    /// The numbers of entries that those suit.
    sized_for: core::ops::Range<u32>,
}

impl Counters {
    #[inline]
    pub(super) fn count(&mut self, cause: RemovalCause) {
        self.removals[cause as usize] += 1;
    }

    #[inline]
    pub(super) fn added(&mut self, hash: ShortHash) {
        self.added += 1;
        if self.evicted.len() > 0 && self.evicted.place(hash).take(Ghost::of(hash)) {
            self.returned += 1;
        }
    }

    /// `len` is the number of entries that stay.
    #[inline(always)]
    pub(super) fn removed(
        &mut self,
        slot: Slot<'_>,
        cause: RemovalCause,
        len: u32,
        source: &Source,
    ) {
        self.count(cause);
        if cause != RemovalCause::Evicted {
            return;
        }
        self.evicted_unread += u64::from(slot.is_unread());
        if self.sized_for.contains(&len) || self.resize(len, source) {
            *self.evicted.place(slot.header().hash) = Ghost::of(slot.header().hash);
        }
    }

    /// Says whether there was the memory. Without it, returning keys just go uncounted.
    #[cold]
    fn resize(&mut self, len: u32, source: &Source) -> bool {
        self.evicted = Ghosts::new(len as usize + 1, source).unwrap_or_default();
        self.sized_for = len / 2..2 * self.evicted.len() as u32;
        self.evicted.len() > 0
    }

    /// Gives up ghosts that are far too many for `len` entries. The next eviction makes new ones.
    pub(super) fn trim(&mut self, len: usize) {
        if self.evicted.len() > 2 * (len + 1) {
            (self.evicted, self.sized_for) = Default::default();
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.evicted.bytes()
    }

    pub(super) fn add_to(&self, total: &mut WriteCounts) {
        let [explicit, replaced, expired, evicted, not_stored] = self.removals;
        total.explicit += explicit;
        total.replaced += replaced;
        total.expired += expired;
        total.evicted += evicted;
        total.not_stored += not_stored;
        total.refused += self.refused;
        total.added += self.added;
        total.returned += self.returned;
        total.evicted_unread += self.evicted_unread;
    }
}
