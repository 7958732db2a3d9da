//! Which misses the policy learns from, and how they reach it with no lock.
//!
//! Only some keys are *watched*, so that few misses go near a lock. A reader that may not even try the
//! lock leaves a note, which the shard's next insert takes. All of this is a hint: racing notes may
//! overwrite each other, and none is part of any loom model.

use core::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

use crate::hash::ShortHash;

pub(super) const MOST_KEYS_PER_WATCHED: u32 = 8;
/// Misses that a shard can keep between two inserts.
const NOTES: usize = 4;

/// One key in a power of two, as a mask of the hash.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Watched(u8);

impl Default for Watched {
    fn default() -> Self {
        Self::one_in(MOST_KEYS_PER_WATCHED)
    }
}

impl Watched {
    /// One key in about `keys`, within the limits.
    pub(super) fn one_in(keys: u32) -> Self {
        Self((1 << keys.clamp(1, MOST_KEYS_PER_WATCHED).ilog2()) - 1)
    }

    #[inline(always)]
    pub(crate) fn contains(self, hash: ShortHash) -> bool {
        hash.0 as u8 & self.0 == 0
    }

    /// How many keys a watched one stands for.
    pub(super) fn keys_each(self) -> u64 {
        u64::from(self.0) + 1
    }
}

/// What a shard's policy shares with readers.
pub(crate) struct Watch {
    watched: AtomicU8,
    /// Hashes, or zero.
    notes: [AtomicU32; NOTES],
}

impl Default for Watch {
    fn default() -> Self {
        Self { watched: Watched::default().0.into(), notes: Default::default() }
    }
}

impl Watch {
    #[inline(always)]
    pub(crate) fn watched(&self) -> Watched {
        Watched(self.watched.load(Relaxed))
    }

    pub(super) fn publish(&self, watched: Watched) {
        if self.watched() != watched {
            self.watched.store(watched.0, Relaxed);
        }
    }

    pub(crate) fn note(&self, hash: ShortHash) {
        self.notes[(hash.0 / MOST_KEYS_PER_WATCHED) as usize % NOTES].store(hash.0, Relaxed);
    }

    #[inline]
    pub(crate) fn take_notes(&self) -> impl Iterator<Item = ShortHash> {
        let noted = self.notes.iter().filter(|note| note.load(Relaxed) != 0);
        noted.map(|note| ShortHash(note.swap(0, Relaxed)))
    }
}
