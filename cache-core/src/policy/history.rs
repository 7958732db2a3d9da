//! What a shard remembers of keys, resident or not, sized to follow its contents.

use super::ghosts::{Ghost, Ghosts};
use super::sketch::{Ageing, FRESH, Record, Sketch};
use super::watch::{MOST_KEYS_PER_WATCHED, Watched};
use crate::hash::ShortHash;
use crate::raw::memory::{OutOfMemory, Source};
use crate::raw::prefetch::Line;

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
/// A shard watches at least this many keys of a shardful, or all. So a small one learns from misses in
/// as few shardfuls as a large one.
const FEWEST_WATCHED: usize = 2 * FEWEST_GHOSTS;
/// A full shard of fewer entries has the sketch for this many, since they come and go quickly.
const FEWEST_WHEN_FULL: usize = 32;
/// A shard with this many entries counts them, whether or not its sketch has its final size.
const ENTRIES_TO_COUNT: usize = 256;
/// Each growth of the sketch inherits the noise so far, so it goes to its final size once the shard
/// is this near to full.
const FINAL_LEAP: usize = 8;

/// How a key left, if it did lately.
pub(super) enum Exit {
    /// It lost its duel on leaving the window.
    Rejected,
    /// It was evicted from the main space.
    Evicted,
}

/// One place of each table of ghosts.
#[derive(Default)]
struct Exits {
    rejected: Ghost,
    evicted: Ghost,
    /// Rejected keys that are [`Watched`]. So few are that they last for most of a shardful.
    watched: [Ghost; 2],
}

impl Exits {
    #[inline]
    fn watched(&mut self, hash: ShortHash) -> &mut Ghost {
        &mut self.watched[(hash.0 / MOST_KEYS_PER_WATCHED) as usize % 2]
    }
}

#[derive(Default)]
#[repr(C)]
pub(super) struct History {
    /// Weight counted since the last tick. First, to share a line with the queues.
    counted: u64,
    sketch: Sketch,
    ghosts: Ghosts<Exits>,
    /// The share over the number of entries that the ghosts are sized for.
    weight_per_entry: u64,
    ticks: u32,
    /// The numbers of entries for which the sizes need no second look.
    sized_for: core::ops::Range<u32>,
    /// Watched keys that were stored again after a miss, less the misses that were excused.
    refills: i16,
    /// Whether the sketch is large enough to count entries while the cache still has room.
    is_ready: bool,
    watched: Watched,
}

/// What a shard holds, and may hold.
#[derive(Clone, Copy)]
pub(super) struct Contents {
    pub(super) len: usize,
    pub(super) weight: u64,
    pub(super) share: u64,
}

impl Contents {
    /// How many entries the shard will have when it is full, if it is near enough to tell.
    fn when_full(self) -> Option<usize> {
        let entries = self.len as u128 * u128::from(self.share) / u128::from(self.weight.max(1));
        (entries <= (FINAL_LEAP * self.len) as u128)
            .then(|| self.len.max(entries as usize).max(FEWEST_WHEN_FULL))
    }

    fn entries_to_plan_for(self) -> usize {
        self.when_full().unwrap_or(2 * self.len).max(FEWEST_ENTRIES as usize)
    }
}

impl History {
    #[inline]
    pub(super) fn is_sized_for(&self, len: usize) -> bool {
        self.sized_for.contains(&(len as u32))
    }

    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        self.is_ready
    }

    #[inline]
    pub(super) fn ticks(&self) -> u32 {
        self.ticks
    }

    pub(super) fn watched(&self) -> Watched {
        self.watched
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, hash: ShortHash) {
        self.sketch.line(hash).prefetch();
    }

    #[inline]
    pub(super) fn lines(&self, hash: ShortHash) -> [Line; 2] {
        [self.sketch.line(hash), self.ghosts.line(hash)]
    }

    /// Grows the sketch, and sizes the ghosts, for these contents.
    #[cold]
    pub(super) fn fit(&mut self, contents: Contents, source: &Source) -> Result<(), OutOfMemory> {
        let (len, entries) = (contents.len, contents.entries_to_plan_for());
        let outgrown = |size: usize, wanted: usize| wanted > size + size / 4;
        if outgrown(self.sketch.entries(), entries) {
            self.sketch.grow(entries, source)?;
        }
        let ghosts = (entries / ENTRIES_PER_GHOST).max(FEWEST_GHOSTS);
        if outgrown(self.ghosts.len(), ghosts) || outgrown(ghosts, self.ghosts.len()) {
            self.ghosts = Ghosts::new(ghosts, source)?;
        }
        self.weight_per_entry = contents.share / (self.ghosts.len() * ENTRIES_PER_GHOST) as u64;
        self.is_ready = contents.when_full().is_some() || len >= ENTRIES_TO_COUNT;
        self.watched = Watched::one_in((len / FEWEST_WATCHED) as u32);
        self.sized_for = (len / 2) as u32..(len + len / 4 + 2) as u32;
        Ok(())
    }

    /// Gives up tables that are far too large. Without memory for smaller ones, it keeps them.
    #[cold]
    pub(super) fn trim(&mut self, contents: Contents, source: &Source) {
        let entries = contents.entries_to_plan_for();
        if self.sketch.entries() > 2 * entries.max(FEWEST_WHEN_FULL)
            && self.sketch.shrink(entries, source).is_ok()
        {
            _ = self.fit(contents, source);
        }
    }

    /// Has every later number of entries fit.
    pub(super) fn ignore_size(&mut self) {
        self.sized_for = 0..u32::MAX;
    }

    /// Makes the next [`Self::fit`] look again.
    pub(super) fn forget_size(&mut self) {
        self.sized_for = 0..0;
    }

    pub(super) fn bytes(&self) -> usize {
        self.sketch.bytes() + self.ghosts.bytes()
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

    /// Counts `uses` as of now, and ages nothing.
    pub(super) fn count_in_no_time(&mut self, hash: ShortHash, uses: u8) {
        self.sketch.add(hash, Record { uses, freshness: FRESH });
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
        self.elapse(weight * u64::from(uses), share);
    }

    /// Ages by `weight`, but by no more than a tick.
    #[inline(always)]
    pub(super) fn elapse(&mut self, weight: u64, share: u64) {
        self.counted = self.counted.wrapping_add(weight);
        if self.counted >= share.max(FEWEST_ENTRIES) / TICKS_PER_SHARE {
            self.tick();
        }
    }

    /// Goes on with any ageing of the sketch, and says whether more is left.
    pub(super) fn age_some(&mut self) -> bool {
        self.sketch.age_some();
        self.sketch.is_ageing()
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

    #[inline(always)]
    pub(super) fn remember(&mut self, hash: ShortHash, exit: Exit, weight: u64) {
        let is_probe = (hash.0 ^ self.ticks).is_multiple_of(REJECTIONS_PER_PROBE);
        let ghost: fn(&mut Exits) -> &mut Ghost = match exit {
            Exit::Rejected if !is_probe => |exits| &mut exits.rejected,
            Exit::Rejected | Exit::Evicted => |exits| &mut exits.evicted,
        };
        // The places are counted in entries, but stand for a part of the share. Among many light
        // entries, heavy ghosts would otherwise last for shardfuls, and all vote to grow.
        if weight / 2 > self.weight_per_entry {
            let places =
                usize::try_from(weight / self.weight_per_entry.max(1)).unwrap_or(usize::MAX);
            let displaced = self.ghosts.places_from(hash).take(places);
            displaced.for_each(|exits| *ghost(exits) = Ghost::default());
        }
        let exits = self.ghosts.place(hash);
        *ghost(exits) = Ghost::of(hash);
        if self.watched.contains(hash) && matches!(exit, Exit::Rejected) {
            *exits.watched(hash) = Ghost::of(hash);
        }
    }

    /// Says how a key that is being stored left, and forgets it.
    #[inline(always)]
    pub(super) fn recall(&mut self, hash: ShortHash) -> Option<Exit> {
        let (exits, ghost) = (self.ghosts.place(hash), Ghost::of(hash));
        if self.watched.contains(hash) && exits.watched(hash).take(ghost.marked()) {
            self.refills = self.refills.saturating_add(1);
        }
        if exits.rejected.take(ghost) {
            Some(Exit::Rejected)
        } else {
            exits.evicted.take(ghost).then_some(Exit::Evicted)
        }
    }

    /// Notes a miss of a watched key, and says whether it was rejected lately and seems lost for good.
    ///
    /// A key that is stored again speaks for itself then. Whether this one will be is not known yet,
    /// so the first miss is excused, and one more for each key that was.
    pub(super) fn is_lost(&mut self, hash: ShortHash) -> bool {
        if self.ghosts.len() == 0 {
            return false;
        }
        let (watched, ghost) = (self.ghosts.place(hash).watched(hash), Ghost::of(hash));
        if *watched != ghost {
            return false;
        }
        *watched = ghost.marked();
        let is_excused = self.refills >= 0;
        self.refills -= i16::from(is_excused);
        !is_excused
    }
}
