//! What a shard remembers of keys, resident or not, sized to follow its contents.

use super::ghosts::Ghosts;
use super::sketch::{Ageing, FRESH, Record, Sketch};
use crate::hash::ShortHash;
use crate::raw::memory::{OutOfMemory, Source};

/// The sketch ticks this often for each shardful of uses that it counts. So it can tell which of
/// two keys was wanted later for three and a half shardfuls, about as many keys as it holds.
const TICKS_PER_SHARE: u64 = 2;
const TICKS_PER_HALVING: u32 = 32;
/// However heavy an entry, it ages the sketch as if the shard held this many.
const FEWEST_ENTRIES: u64 = 8;
/// Each table of ghosts has a place for one entry in this many. Larger ones remember for so long
/// that the window no longer adapts to the margin.
const ENTRIES_PER_GHOST: usize = 20;
const FEWEST_GHOSTS: usize = 8;
/// One rejected key in this many is filed with the evicted, to speak for the keys that a larger
/// main space would hold. Under a loop nothing is evicted, and a large window would never shrink.
const REJECTIONS_PER_PROBE: u32 = 32;
/// The sketch starts with up to this many entries, since each growth inherits the noise so far.
const FIRST_ENTRIES: usize = 512;
/// For the same reason it goes to its final size once the shard is this near to full.
const FINAL_LEAP: usize = 8;

/// About how many new keys say what a usual weight is.
const WEIGHTS_AVERAGED: u32 = 256;
const FAR_LIGHTER: u64 = 8;

/// How a key left, if it did lately.
pub(super) enum Exit {
    /// It lost its duel on leaving the window.
    Rejected,
    /// It was evicted from the main space.
    Evicted,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct History {
    /// Weight counted since the last tick. First, to share a line with the queues.
    counted: u64,
    sketch: Sketch,
    rejected: Ghosts,
    evicted: Ghosts,
    ticks: u32,
    /// A running mean of the logarithms of new keys' weights, times [`WEIGHTS_AVERAGED`].
    log_weight: u32,
    /// The numbers of entries for which the sizes need no second look.
    sized_for: core::ops::Range<usize>,
}

fn entries_to_plan_for(len: usize, weight: u64, share: u64) -> usize {
    let when_full = len as u128 * u128::from(share) / u128::from(weight);
    let when_full = usize::try_from(when_full).unwrap_or(usize::MAX).max(len);
    if when_full <= FIRST_ENTRIES.max(FINAL_LEAP * len) {
        when_full
    } else {
        FIRST_ENTRIES.max(2 * len)
    }
}

impl History {
    /// Sizes the tables for a shard with `len` entries of `weight` in all, out of its `share`.
    #[inline]
    pub(super) fn fit(
        &mut self,
        len: usize,
        weight: u64,
        share: u64,
        source: &Source,
    ) -> Result<(), OutOfMemory> {
        if self.is_sized_for(len) { Ok(()) } else { self.resize(len, weight, share, source) }
    }

    #[inline]
    pub(super) fn is_sized_for(&self, len: usize) -> bool {
        self.sized_for.contains(&len)
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, hash: ShortHash) {
        self.sketch.prefetch(hash);
    }

    #[cold]
    fn resize(
        &mut self,
        len: usize,
        weight: u64,
        share: u64,
        source: &Source,
    ) -> Result<(), OutOfMemory> {
        let entries = entries_to_plan_for(len, weight, share);
        let outgrown = |size: usize, wanted: usize| wanted > size + size / 4;
        if outgrown(self.sketch.entries(), entries) {
            self.sketch.grow(entries.max(FEWEST_ENTRIES as usize), source)?;
        }
        let ghosts = (entries / ENTRIES_PER_GHOST).max(FEWEST_GHOSTS);
        if outgrown(self.rejected.len(), ghosts) || outgrown(ghosts, self.rejected.len()) {
            (self.rejected, self.evicted) =
                (Ghosts::new(ghosts, source)?, Ghosts::new(ghosts, source)?);
        }
        self.sized_for = len / 2..len + len / 4 + 2;
        Ok(())
    }

    /// Gives up tables that are far too large. Without memory for smaller ones, it keeps them.
    #[cold]
    pub(super) fn trim(&mut self, len: usize, weight: u64, share: u64, source: &Source) {
        let entries = entries_to_plan_for(len, weight, share).max(FIRST_ENTRIES);
        if self.sketch.entries() > 2 * entries && self.sketch.shrink(entries, source).is_ok() {
            _ = self.resize(len, weight, share, source);
        }
    }

    /// Makes the next [`Self::fit`] look again.
    pub(super) fn forget_size(&mut self) {
        self.sized_for = 0..0;
    }

    pub(super) fn bytes(&self) -> usize {
        self.sketch.bytes() + self.rejected.bytes() + self.evicted.bytes()
    }

    #[inline(always)]
    pub(super) fn record(&self, hash: ShortHash) -> Record {
        self.sketch.get(hash)
    }

    /// Counts `uses` of an entry of `weight`, as of now.
    #[inline(always)]
    pub(super) fn count(&mut self, hash: ShortHash, uses: u8, weight: u64, share: u64) {
        self.sketch.add(hash, Record { uses, freshness: FRESH });
        self.pass_time(uses, weight, share);
    }

    /// [`Self::count`] for one use of a key that has no record.
    #[inline(always)]
    pub(super) fn count_first(&mut self, hash: ShortHash, weight: u64, share: u64) {
        self.sketch.insert(hash, Record { uses: 1, freshness: FRESH });
        self.pass_time(1, weight, share);
    }

    /// Counts the hits that follow an insert as one use, and leaves the key's freshness alone: a
    /// burst says little about how soon the key will be back.
    #[inline]
    pub(super) fn count_burst(&mut self, hash: ShortHash, weight: u64, share: u64) {
        self.sketch.add(hash, Record { uses: 1, freshness: 0 });
        self.pass_time(1, weight, share);
    }

    /// Ages by weight, so that a few large entries replace many small ones as soon as their bytes
    /// would.
    #[inline(always)]
    pub(super) fn pass_time(&mut self, uses: u8, weight: u64, share: u64) {
        let weight = weight.min(share / FEWEST_ENTRIES).max(1);
        self.counted = self.counted.wrapping_add(weight * u64::from(uses));
        if self.counted >= share.max(FEWEST_ENTRIES) / TICKS_PER_SHARE {
            self.tick();
        }
    }

    #[cold]
    fn tick(&mut self) {
        if self.sketch.is_ageing() {
            return self.sketch.age_some();
        }
        (self.counted, self.ticks) = (0, self.ticks.wrapping_add(1));
        let halves = self.ticks.is_multiple_of(TICKS_PER_HALVING);
        self.sketch.start_ageing(if halves { Ageing::FadeAndHalve } else { Ageing::Fade });
    }

    #[inline]
    pub(super) fn remember(&mut self, hash: ShortHash, exit: Exit, weight: u64, share: u64) {
        let is_probe = (hash.0 ^ self.ticks).is_multiple_of(REJECTIONS_PER_PROBE);
        let ghosts = match exit {
            Exit::Rejected if !is_probe => &mut self.rejected,
            Exit::Rejected | Exit::Evicted => &mut self.evicted,
        };
        // The places are counted in entries, but stand for a part of the share. Among many light
        // entries, heavy ghosts would otherwise last for shardfuls, and all vote to grow.
        let entries = (ghosts.len() * ENTRIES_PER_GHOST) as u64;
        if weight > 1 && (weight / 2 + 1).saturating_mul(entries) > share {
            let each = share / entries;
            ghosts.forget_from(hash, usize::try_from(weight / each.max(1)).unwrap_or(usize::MAX));
        }
        ghosts.remember(hash);
    }

    #[inline]
    pub(super) fn note_weight(&mut self, weight: u64) {
        self.log_weight += (weight | 1).ilog2();
        self.log_weight -= (self.log_weight + WEIGHTS_AVERAGED - 1) >> WEIGHTS_AVERAGED.ilog2();
    }

    /// Whether new keys weigh, in the geometric mean, many times as much.
    #[inline]
    pub(super) fn is_far_lighter(&self, weight: u64) -> bool {
        ((weight | 1).ilog2() + FAR_LIGHTER.ilog2()) * WEIGHTS_AVERAGED <= self.log_weight
    }

    /// Says how a key left, and forgets it.
    #[inline]
    pub(super) fn recall(&mut self, hash: ShortHash) -> Option<Exit> {
        if self.rejected.take(hash) {
            Some(Exit::Rejected)
        } else {
            self.evicted.take(hash).then_some(Exit::Evicted)
        }
    }
}
