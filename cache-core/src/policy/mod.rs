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
//! A new key's own use goes in when it leaves the window, so until then its record is its past.
//! To make room, a [`duel`] compares that past with a resident's.
//!
//! A key that comes back soon after it was rejected shows that the window is too small, and one
//! that comes back soon after it was evicted, that the window is too large.

mod duel;
mod ghosts;
mod history;
mod sketch;
mod window;

use rand_xoshiro::Xoshiro128PlusPlus;
use rand_xoshiro::rand_core::SeedableRng;

pub(crate) use self::ghosts::Ghosts;
use self::history::{Exit, History};
use self::window::{Vote, WindowTarget};
use crate::hash::ShortHash;
use crate::raw::directory::{Handle, Slots};
use crate::raw::list::Queue;
use crate::raw::memory::{OutOfMemory, Source};
use crate::raw::slot::Segment::{Pinned, Probation, Protected, Returning, Window};
use crate::raw::slot::{Segment, Slot};
use crate::sync::Ordering;

/// An entry's counter stops here, so that a hot entry is no longer written.
const MAX_HITS: u8 = 3;
/// Entries that leave the window for each that joins it, so that it can shrink, but not at once.
const MAX_SPILLS: u32 = 2;
/// The fraction of a weighted shard that strangers cannot enter without a duel.
const SLACK_FRACTION: u64 = 16;

impl Slot<'_> {
    /// Records a hit. Racing hits may count as one.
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
        self.header().segment.get() == Pinned
    }

    /// Whether it was neither read nor updated. Only for the holder of the shard's lock.
    #[inline]
    pub(crate) fn is_unread(self) -> bool {
        self.header().fate.is_unread() && self.header().hits.load(Ordering::Relaxed) == 0
    }

    #[inline]
    fn take_hits(self) -> u8 {
        let hits = self.header().hits.load(Ordering::Relaxed);
        if hits > 0 {
            self.header().hits.store(0, Ordering::Relaxed);
            self.header().fate.set_read();
        }
        hits
    }
}

/// The fields that an insert writes, from the window's queue on, fill one cache line.
#[repr(C)]
pub(crate) struct Policy {
    /// This shard's part of the budget.
    share: u64,
    /// By [`Segment`].
    queues: [Queue; 4],
    history: History,
    window_target: WindowTarget,
    rng: Xoshiro128PlusPlus,
}

impl Policy {
    pub(crate) fn new(share: u64, seed: u64) -> Self {
        let mut policy = Self {
            queues: Default::default(),
            history: History::default(),
            window_target: WindowTarget::default(),
            share,
            rng: Xoshiro128PlusPlus::seed_from_u64(seed),
        };
        policy.set_share(share);
        policy
    }

    #[inline]
    pub(crate) fn share(&self) -> u64 {
        self.share
    }

    pub(crate) fn set_share(&mut self, share: u64) {
        self.window_target.rescale(self.share, share);
        self.share = share;
        self.history.forget_size();
    }

    /// How often an entry was wanted lately, with the hits that are not settled yet.
    pub(crate) fn heat(&self, slot: Slot<'_>) -> u8 {
        let header = slot.header();
        let insert = matches!(header.segment.get(), Window | Returning);
        self.history.record(header.hash).uses
            + u8::from(insert)
            + header.hits.load(Ordering::Relaxed)
    }

    /// The weight of the entries that may be evicted.
    #[inline]
    pub(crate) fn evictable(&self) -> u64 {
        self.queue(Window).weight()
            + self.queue(Probation).weight()
            + self.queue(Protected).weight()
    }

    #[inline]
    pub(crate) fn weight(&self) -> u64 {
        self.evictable() + self.queue(Pinned).weight()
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

    /// Follows the weights of new keys, in a cache where they differ.
    #[inline]
    pub(crate) fn record_weight(&mut self, weight: u64) {
        self.history.note_weight(weight);
    }

    /// Adapts the window to a new key, and says where the key is to be added.
    #[inline(always)]
    pub(crate) fn record_arrival(&mut self, hash: ShortHash, weight: u64) -> Segment {
        let (vote, segment) = match self.history.recall(hash) {
            Some(Exit::Rejected) => (Vote::Grow, Returning),
            Some(Exit::Evicted) => (Vote::Shrink, Window),
            None => return Window,
        };
        self.window_target.vote(vote, weight, self.share);
        segment
    }

    #[inline(always)]
    fn count(&mut self, slot: Slot<'_>, uses: u8) {
        self.history.count(slot.header().hash, uses, slot.weight(), self.share);
    }

    #[inline(always)]
    fn queue(&self, segment: Segment) -> &Queue {
        &self.queues[segment as usize % 4]
    }

    #[inline(always)]
    fn queue_mut(&mut self, segment: Segment) -> &mut Queue {
        &mut self.queues[segment as usize % 4]
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, slot: Slot<'_>, segment: Segment, slots: Slots<'_>) {
        slot.header().segment.set(segment);
        self.queue_mut(segment).push(slot, slots);
    }

    /// Takes an entry out, and says where it was.
    #[inline(always)]
    pub(crate) fn remove(&mut self, slot: Slot<'_>, slots: Slots<'_>) -> Segment {
        let segment = slot.header().segment.get();
        self.queue_mut(segment).remove(slot, slots);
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
        new.header().hits.store(hits + u8::from(hits < MAX_HITS), Ordering::Relaxed);
        new.header().segment.set(segment);
        self.queue_mut(segment).replace(old, new, slots);
    }

    /// Prepares for `old` to be replaced by an entry of another `weight`.
    pub(crate) fn reweigh(&mut self, old: Slot<'_>, weight: u64) {
        self.queue_mut(old.header().segment.get()).reweigh(old.weight(), weight);
    }

    /// While the cache has room, the window's excess goes to probation without a duel.
    #[inline(always)]
    pub(crate) fn spill(&mut self, incoming: u64, slots: Slots<'_>) {
        for _ in 0..MAX_SPILLS {
            let Some(head) = self.window_excess(incoming) else { return };
            let head = slots.get(head);
            if self.must_wait(head) {
                return;
            }
            self.admit(head, slots);
        }
    }

    /// Weighted entries do not trade places one for one, so a full cache is always gaining a little
    /// room and losing it again. If that let strangers into the main space, they would push out
    /// keys that had won their place. So the last of the room stays with the window.
    #[inline]
    fn must_wait(&self, head: Slot<'_>) -> bool {
        let main = (self.queue(Probation).weight() + self.queue(Protected).weight())
            .saturating_add(head.weight());
        let reserved = self.window_target.weight().saturating_add(self.share / SLACK_FRACTION);
        head.weight() > 1
            && main > self.share.saturating_sub(reserved)
            && self.history.record(head.header().hash).uses == 0
    }

    #[inline(never)]
    fn admit(&mut self, candidate: Slot<'_>, slots: Slots<'_>) {
        self.count(candidate, 1);
        self.move_to(candidate, Probation, slots);
    }

    #[inline]
    fn window_excess(&self, incoming: u64) -> Option<Handle> {
        let weight = self.queue(Window).weight().checked_add(incoming);
        if weight.is_some_and(|weight| weight <= self.window_target.weight()) {
            return None;
        }
        self.queue(Window).head()
    }

    /// Starts on the cache misses of a new key and of the eviction that it brings.
    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: ShortHash, slots: Slots<'_>) {
        self.queue(Window).prefetch(slots);
        self.history.prefetch(hash);
    }

    /// Starts on the cache misses of the next eviction, and returns the hash of its likely loser.
    /// That entry's own line was asked for by the call before.
    #[inline(always)]
    pub(crate) fn prefetch_next(&self, slots: Slots<'_>) -> Option<ShortHash> {
        let candidate = slots.get(self.queue(Window).head()?).header();
        slots.prefetch(candidate.next.get());
        slots.prefetch(self.queue(Probation).head());
        self.history.prefetch(candidate.hash);
        Some(candidate.hash)
    }

    /// Checks every queue, and shows `queued` each entry.
    pub(crate) fn validate(&self, slots: Slots<'_>, mut queued: impl FnMut(Handle)) {
        for segment in [Window, Probation, Protected, Pinned] {
            self.queue(segment).validate(slots);
            for handle in self.queue(segment).iter(slots) {
                let marked = slots.get(handle).header().segment.get();
                let returning = (marked, segment) == (Returning, Window);
                assert!(marked == segment || returning, "{marked:?} entry in {segment:?}");
                queued(handle);
            }
        }
    }
}
