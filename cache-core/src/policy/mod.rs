//! Adaptive W-TinyLFU for one shard, without read buffers.
//!
//! ```text
//! new key -> window --duel--> probation <-> protected
//!              |                  |
//!           rejected           evicted
//! ```
//!
//! A hit only raises a small counter in its entry. The counter is settled when the entry reaches
//! the head of its queue: it goes into the sketch, and buys the entry another round or a promotion.
//! To make room, the window's head (the candidate) duels probation's head (the victim) on estimated
//! frequency. A key that comes back soon after it was rejected shows that the window is too small,
//! and one that comes back soon after it was evicted, that the window is too large.

mod ghosts;
mod history;
mod sketch;

use rand_xoshiro::Xoshiro128PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

pub(crate) use self::ghosts::Ghosts;
use self::history::{Exit, History};
use crate::hash::ShortHash;
use crate::list::Queue;
use crate::raw::directory::{Handle, Slots};
use crate::raw::memory::{OutOfMemory, Source};
use crate::raw::slot::{Fate, Slot};
use crate::sync::Ordering;

/// An entry's counter stops here, so that a hot entry is no longer written.
const MAX_HITS: u8 = 3;
/// Entries passed over in one search, which bounds the time under the lock.
const MAX_HOPS: u32 = 128;
/// Entries that leave the window for each that joins it, so that it can shrink, but not at once.
const MAX_SPILLS: u32 = 2;
/// Entries by which a returning key moves the window's target. With one, a large cache adapts too
/// slowly; with four, a loop can push the window past its best size.
const WINDOW_STEP: u64 = 2;
/// A candidate this frequent wins one lost duel in [`LUCKY_ODDS`], so that keys that collide with
/// a victim cannot hold it in place for ever.
const LUCKY_FREQUENCY: u8 = 6;
const LUCKY_ODDS: u32 = 128;

/// Which queue an entry is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Segment {
    Window,
    /// In the window again soon after it was rejected, and so sure to win its duel.
    Returning,
    Probation,
    Protected,
    /// Not to be evicted.
    Pinned,
}

impl Slot<'_> {
    /// Notes a hit. Racing hits may count as one.
    #[inline]
    pub(crate) fn hit(self) {
        let hits = self.header().hits.load(Ordering::Relaxed);
        if hits < MAX_HITS {
            self.header().hits.store(hits + 1, Ordering::Relaxed);
        }
    }

    /// Only for the holder of the shard's lock.
    #[inline]
    pub(crate) fn is_pinned(self) -> bool {
        self.header().segment.get() == Segment::Pinned
    }

    /// Whether it was neither read nor updated. Only for the holder of the shard's lock.
    pub(crate) fn is_unread(self) -> bool {
        self.header().fate.get() == Fate::Unread && self.header().hits.load(Ordering::Relaxed) == 0
    }

    #[inline]
    fn take_hits(self) -> u8 {
        let hits = self.header().hits.load(Ordering::Relaxed);
        if hits > 0 {
            self.header().hits.store(0, Ordering::Relaxed);
            self.header().fate.set(Fate::Read);
        }
        hits
    }
}

/// Who must leave.
struct Verdict<'a> {
    loser: Slot<'a>,
    exit: Exit,
    /// The candidate, if it beat the loser.
    admitted: Option<Slot<'a>>,
}

/// The fields that an insert writes come first, to fill one cache line.
#[repr(C)]
pub(crate) struct Policy {
    window: Queue,
    probation: Queue,
    protected: Queue,
    window_target: u64,
    history: History,
    /// This shard's part of the budget.
    share: u64,
    pinned: Queue,
    rng: Xoshiro128PlusPlus,
}

impl Policy {
    pub(crate) fn new(share: u64, seed: u64) -> Self {
        let mut policy = Self {
            window: Queue::default(),
            probation: Queue::default(),
            protected: Queue::default(),
            window_target: 0,
            history: History::default(),
            share,
            pinned: Queue::default(),
            rng: Xoshiro128PlusPlus::seed_from_u64(seed),
        };
        policy.aim_window(0);
        policy
    }

    #[inline]
    pub(crate) fn share(&self) -> u64 {
        self.share
    }

    pub(crate) fn set_share(&mut self, share: u64) {
        let target =
            u128::from(self.window_target) * u128::from(share) / u128::from(self.share.max(1));
        self.share = share;
        self.aim_window(u64::try_from(target).unwrap_or(u64::MAX));
        self.history.forget_size();
    }

    /// How often an entry was wanted lately, with the hits that are not settled yet.
    pub(crate) fn heat(&self, slot: Slot<'_>) -> u8 {
        self.history.frequency(slot.header().hash) + slot.header().hits.load(Ordering::Relaxed)
    }

    /// The weight of the entries that may be evicted.
    #[inline]
    pub(crate) fn evictable(&self) -> u64 {
        self.window.weight() + self.probation.weight() + self.protected.weight()
    }

    #[inline]
    pub(crate) fn weight(&self) -> u64 {
        self.evictable() + self.pinned.weight()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.history.bytes()
    }

    /// Whether [`Self::reserve`] has nothing to do.
    #[inline]
    pub(crate) fn is_sized_for(&self, len: usize) -> bool {
        self.history.is_sized_for(len)
    }

    /// Prepares for a new entry of `weight`, which will make `len` in all.
    #[inline]
    pub(crate) fn reserve(
        &mut self,
        len: usize,
        weight: u64,
        source: &Source,
    ) -> Result<(), OutOfMemory> {
        self.history.fit(len, self.weight().saturating_add(weight), self.share, source)
    }

    /// Gives back memory that `len` entries no longer need.
    pub(crate) fn trim(&mut self, len: usize, source: &Source) {
        self.history.trim(len + 1, self.weight().saturating_add(1), self.share, source);
    }

    /// Counts a new key, adapts the window, and says where the key is to be added.
    #[inline(always)]
    pub(crate) fn greet(&mut self, hash: ShortHash, weight: u64) -> Segment {
        self.history.count(hash, 1, weight, self.share);
        let step = weight.saturating_mul(WINDOW_STEP);
        match self.history.recall(hash) {
            Some(Exit::Rejected) => {
                self.aim_window(self.window_target.saturating_add(step));
                return Segment::Returning;
            }
            Some(Exit::Evicted) => self.aim_window(self.window_target.saturating_sub(step)),
            None => {}
        }
        Segment::Window
    }

    /// Sets the window's target, within 1% to 80% of the share.
    #[inline]
    fn aim_window(&mut self, target: u64) {
        self.window_target = target.clamp(self.share / 100, self.share - self.share / 5).max(1);
    }

    #[inline]
    fn queue(&mut self, segment: Segment) -> &mut Queue {
        match segment {
            Segment::Window | Segment::Returning => &mut self.window,
            Segment::Probation => &mut self.probation,
            Segment::Protected => &mut self.protected,
            Segment::Pinned => &mut self.pinned,
        }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, slot: Slot<'_>, segment: Segment, slots: Slots<'_>) {
        slot.header().segment.set(segment);
        self.queue(segment).push(slot, slots);
    }

    /// Takes an entry out, and says where it was.
    #[inline(always)]
    pub(crate) fn remove(&mut self, slot: Slot<'_>, slots: Slots<'_>) -> Segment {
        let segment = slot.header().segment.get();
        self.queue(segment).remove(slot, slots);
        segment
    }

    #[inline(always)]
    pub(crate) fn move_to(&mut self, slot: Slot<'_>, segment: Segment, slots: Slots<'_>) {
        self.remove(slot, slots);
        self.add(slot, segment, slots);
    }

    /// Gives `new` the standing of `old`, and counts the update as a hit.
    #[inline(always)]
    pub(crate) fn replace(&mut self, old: Slot<'_>, new: Slot<'_>, slots: Slots<'_>) {
        let (hits, segment) =
            (old.header().hits.load(Ordering::Relaxed), old.header().segment.get());
        new.header().hits.store((hits + 1).min(MAX_HITS), Ordering::Relaxed);
        new.header().segment.set(segment);
        self.queue(segment).replace(old, new, slots);
    }

    /// While the cache has room, the window's excess goes to probation without a duel.
    #[inline(always)]
    pub(crate) fn spill(&mut self, incoming: u64, slots: Slots<'_>) {
        for _ in 0..MAX_SPILLS {
            let Some(head) = self.window_excess(incoming) else { return };
            self.move_to(slots.get(head), Segment::Probation, slots);
        }
    }

    #[inline]
    fn window_excess(&self, incoming: u64) -> Option<Handle> {
        let over = self.window.weight().saturating_add(incoming) > self.window_target;
        self.window.head().filter(|_| over)
    }

    /// Starts on the cache misses of a new key and of the eviction that it brings.
    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: ShortHash, slots: Slots<'_>) {
        self.window.prefetch(slots);
        self.history.prefetch(hash);
    }

    /// Picks the entry that must make room for `incoming` weight. The caller removes it.
    #[inline(always)]
    pub(crate) fn evict<'a>(&mut self, incoming: u64, slots: Slots<'a>) -> Option<Slot<'a>> {
        let Verdict { loser, exit, admitted } = self.judge(incoming, slots)?;
        self.history.remember(loser.header().hash, exit);
        if let Some(candidate) = admitted {
            self.move_to(candidate, Segment::Probation, slots);
        }
        Some(loser)
    }

    /// The frequency of the entry that [`Self::evict`] would pick, to compare with other shards'.
    ///
    /// `elapsed` weight ages the sketch, which in a shard of few entries may see no other traffic.
    pub(crate) fn bid(&mut self, incoming: u64, elapsed: u64, slots: Slots<'_>) -> Option<u8> {
        let loser = self.judge(incoming, slots)?.loser;
        if elapsed > 0 {
            self.history.pass_time(1, elapsed, self.share);
        }
        Some(self.history.frequency(loser.header().hash))
    }

    #[inline(always)]
    fn judge<'a>(&mut self, incoming: u64, slots: Slots<'a>) -> Option<Verdict<'a>> {
        let reject = |loser| Verdict { loser, exit: Exit::Rejected, admitted: None };
        let evict = |loser, admitted| Verdict { loser, exit: Exit::Evicted, admitted };
        match (self.candidate(incoming, slots), self.victim(slots)) {
            (Some(candidate), Some(victim)) if self.wins(candidate, victim, slots) => {
                Some(evict(victim, Some(candidate)))
            }
            (Some(candidate), _) => Some(reject(candidate)),
            (None, Some(victim)) => Some(evict(victim, None)),
            (None, None) => match self.probation.head().or(self.protected.head()) {
                Some(head) => Some(evict(slots.get(head), None)),
                None => Some(reject(slots.get(self.window.head()?))),
            },
        }
    }

    #[inline(always)]
    fn candidate<'a>(&mut self, incoming: u64, slots: Slots<'a>) -> Option<Slot<'a>> {
        let mut head = slots.get(self.window_excess(incoming)?);
        for _ in 0..MAX_HOPS {
            if head.take_hits() == 0 {
                break;
            }
            // Hits so soon after the insert are one burst, and say little about the long run.
            self.history.count(head.header().hash, 1, head.weight(), self.share);
            self.window.remove(head, slots);
            self.window.push(head, slots);
            head = slots.get(self.window.head()?);
        }
        Some(head)
    }

    /// `None` if the main space is empty, or all that was looked at is in use.
    #[inline(always)]
    fn victim<'a>(&mut self, slots: Slots<'a>) -> Option<Slot<'a>> {
        for _ in 0..MAX_HOPS {
            // Protected may have 80% of the main space.
            let crowded = self.protected.weight() > self.probation.weight().saturating_mul(4);
            let head =
                slots.get(if crowded { self.protected.head() } else { self.probation.head() }?);
            let next = match head.take_hits() {
                0 if crowded => Segment::Probation,
                0 => return Some(head),
                hits => {
                    self.history.count(head.header().hash, hits, head.weight(), self.share);
                    Segment::Protected
                }
            };
            self.move_to(head, next, slots);
        }
        None
    }

    #[inline(always)]
    fn wins(&mut self, candidate: Slot<'_>, victim: Slot<'_>, slots: Slots<'_>) -> bool {
        if candidate.header().segment.get() == Segment::Returning {
            return true;
        }
        let frequency = self.history.frequency(candidate.header().hash);
        frequency > self.history.frequency(victim.header().hash)
            || frequency >= LUCKY_FREQUENCY && self.is_lucky(slots)
    }

    /// Keys that collide could also keep probation churning while idle entries sit in protected, so
    /// a lucky draw gives protected's head its turn as well.
    fn is_lucky(&mut self, slots: Slots<'_>) -> bool {
        let lucky = self.rng.next_u32().is_multiple_of(LUCKY_ODDS);
        if let Some(head) = self.protected.head().filter(|_| lucky) {
            self.move_to(slots.get(head), Segment::Probation, slots);
        }
        lucky
    }

    /// Checks every queue, and shows `queued` each entry.
    pub(crate) fn validate(&mut self, slots: Slots<'_>, mut queued: impl FnMut(Handle)) {
        for segment in [Segment::Window, Segment::Probation, Segment::Protected, Segment::Pinned] {
            self.queue(segment).validate(slots);
            for handle in self.queue(segment).iter(slots) {
                let marked = slots.get(handle).header().segment.get();
                let returning = (marked, segment) == (Segment::Returning, Segment::Window);
                assert!(marked == segment || returning, "{marked:?} entry in {segment:?}");
                queued(handle);
            }
        }
    }
}
