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
//! that comes back soon after it was evicted, that the window is too large. A key that
//! is only [missed](Policy::record_miss), and never stored again, votes as well. A window that has
//! grown to nearly the whole shard is kept in order by a [`sweep`].
//!
//! Where entries differ in weight or cost, the main space has [`classes`] of like [`worth`]. Shards
//! then compare victims by [`bidding`], and a heavy entry must pass an [`appraisal`]. A cache may
//! also go by [`recency`] alone.

mod appraisal;
mod bidding;
mod classes;
mod duel;
mod ghosts;
mod history;
mod recency;
mod sketch;
mod standing;
mod sweep;
mod watch;
mod window;
mod worth;

use rand_xoshiro::Xoshiro128PlusPlus;
use rand_xoshiro::rand_core::SeedableRng;

pub(crate) use self::bidding::{Arrival, Bid, FEWEST_TO_CHOOSE};
use self::classes::{ClassId, Classes};
pub(crate) use self::ghosts::{Ghost, Ghosts};
use self::history::{Contents, Exit, History};
pub(crate) use self::recency::Turn;
pub use self::standing::{Standing, Worth};
pub(crate) use self::watch::Watch;
use self::window::{Vote, WindowTarget};
pub(crate) use self::worth::Density;
use crate::hash::ShortHash;
use crate::raw::directory::{Handle, Slots};
use crate::raw::list::Queue;
use crate::raw::memory::{OutOfMemory, Source};
use crate::raw::slot::Segment::{Pinned, Probation, Protected, Returning, Window};
use crate::raw::slot::{Place, Segment, Slot};
use crate::sync::Ordering;

/// An entry's counter stops here, so that a hot entry is no longer written.
const MAX_HITS: u8 = 3;
/// Entries that leave the window for each that joins it, so that it can shrink, but not at once.
const MAX_SPILLS: u32 = 2;
/// At most this fraction of a weighted shard is kept from strangers that have won no duel.
const SLACK_FRACTION: u64 = 4;

impl Slot<'_> {
    /// Records a hit. Racing hits may count as one.
    #[inline]
    pub(crate) fn hit(self) {
        let hits = self.header().hits.load(Ordering::Relaxed);
        if hits < MAX_HITS {
            self.header().hits.store(hits + 1, Ordering::Relaxed);
        }
    }

    /// Whether another hit would change nothing.
    pub(crate) fn is_saturated(self) -> bool {
        self.hits() >= MAX_HITS
    }

    /// Only for the holder of the shard's lock.
    #[inline]
    pub(crate) fn is_pinned(self) -> bool {
        self.header().place.get() == Pinned.into()
    }

    /// Whether it was neither read nor updated. Only for the holder of the shard's lock.
    #[inline]
    pub(crate) fn is_unread(self) -> bool {
        self.header().fate.is_unread() && self.hits() == 0
    }

    /// Those that are not settled yet.
    #[inline]
    fn hits(self) -> u8 {
        self.header().hits.load(Ordering::Relaxed)
    }

    /// Its class, unless the order is that of recency.
    #[inline(always)]
    fn class(self) -> ClassId {
        ClassId(self.mark())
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

/// What decides which entries stay.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    /// Entries are alike, and the most used stay.
    Frequency,
    /// Uses count for more in a lighter or a costlier entry.
    Worth,
    /// The most recently used stay. The turn is the latest that the shard was told of.
    Recency(Turn),
}

/// The fields that an insert writes, from the window's queue on, fill one cache line.
#[repr(C)]
pub(crate) struct Policy {
    /// This shard's part of the budget.
    share: u64,
    /// By [`Segment`]. In the order of worth, the classes have probation and protected instead.
    queues: [Queue; 4],
    history: History,
    window_target: WindowTarget,
    order: Order,
    /// The last bucket of the table that a [`sweep`] has looked at.
    hand: u32,
    classes: Classes,
    rng: Xoshiro128PlusPlus,
}

impl Policy {
    pub(crate) fn new(order: Order, share: u64, seed: u64, source: &Source) -> Self {
        let mut policy = Self {
            queues: Default::default(),
            history: History::default(),
            window_target: WindowTarget::default(),
            share,
            order,
            hand: 0,
            classes: Classes::new(source),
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

    /// Tells a shard in the order of recency what time it is. Returns the place for a new entry.
    #[inline]
    pub(crate) fn set_turn(&mut self, turn: Turn) -> Place {
        self.order = Order::Recency(turn);
        turn.place()
    }

    /// How often an entry was wanted lately, with the hits that are not settled yet.
    pub(crate) fn heat(&self, slot: Slot<'_>) -> u8 {
        let insert = slot.header().place.get().is_in_window();
        self.history.record(slot.header().hash).uses + u8::from(insert) + slot.hits()
    }

    #[inline]
    fn main_weight(&self) -> u64 {
        self.queue(Probation).weight() + self.queue(Protected).weight() + self.classes.weight()
    }

    /// The weight of the entries that may be evicted.
    #[inline]
    pub(crate) fn evictable(&self) -> u64 {
        self.queue(Window).weight() + self.main_weight()
    }

    #[inline]
    pub(crate) fn weight(&self) -> u64 {
        self.evictable() + self.queue(Pinned).weight()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.history.bytes() + self.classes.bytes()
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
        if self.is_sized_for(len) { Ok(()) } else { self.grow(len, weight, source) }
    }

    #[cold]
    fn grow(&mut self, len: usize, weight: u64, source: &Source) -> Result<(), OutOfMemory> {
        if matches!(self.order, Order::Worth) && self.classes.is_short() {
            self.classes.grow()?;
        }
        self.history.fit(self.contents(len, self.weight().saturating_add(weight)), source)?;
        if let Order::Recency(_) = self.order {
            self.history.ignore_size();
        }
        Ok(())
    }

    /// Gives back memory that `len` entries no longer need.
    pub(crate) fn trim(&mut self, len: usize, source: &Source) {
        self.history.trim(self.contents(len, self.weight()), source);
        self.classes.trim();
    }

    /// What the history is to be sized for. Recency has no use for one.
    fn contents(&self, len: usize, weight: u64) -> Contents {
        match self.order {
            Order::Recency(_) => Contents { len: 1, weight: 1, share: u64::MAX },
            _ => Contents { len, weight, share: self.share },
        }
    }

    /// Adapts the window to a new key, and says where the key is to be added.
    #[inline(always)]
    pub(crate) fn record_arrival(&mut self, hash: ShortHash, weight: u64) -> Place {
        let (vote, segment) = match self.history.recall(hash) {
            Some(Exit::Rejected) => (Vote::Grow, Returning),
            Some(Exit::Evicted) => (Vote::Shrink, Window),
            None => return Window.into(),
        };
        self.window_target.vote(vote, weight, self.share);
        segment.into()
    }

    /// Adapts the window to a miss of a key that `watch` picked, in a shard of `len` entries. Says
    /// whether the other shards should [hear of it](Self::hear_of_loss).
    pub(crate) fn record_miss(&mut self, hash: ShortHash, len: u32, watch: &Watch) -> bool {
        let watched = self.history.watched();
        watch.publish(watched);
        let is_lost = self.history.is_lost(hash);
        if is_lost {
            self.window_target.note_loss(self.mean_weight(len), watched, self.share);
        }
        is_lost && self.evicts_cheapest(len)
    }

    fn mean_weight(&self, len: u32) -> u64 {
        self.weight() / u64::from(len.max(1))
    }

    #[inline(always)]
    fn count(&mut self, slot: Slot<'_>, uses: u8) {
        self.history.count(slot.header().hash, uses, slot.weight(), self.share);
    }

    /// The class of any entry. In the order of recency, marks are not classes.
    #[inline(always)]
    fn class_of(&self, slot: Slot<'_>) -> ClassId {
        if matches!(self.order, Order::Worth) { slot.class() } else { ClassId::NONE }
    }

    /// A queue that belongs to no class.
    #[inline(always)]
    fn queue(&self, segment: Segment) -> &Queue {
        &self.queues[segment as usize % 4]
    }

    #[inline(always)]
    fn queue_mut(&mut self, segment: Segment) -> &mut Queue {
        &mut self.queues[segment as usize % 4]
    }

    /// A queue of `class`, or one that belongs to none.
    #[inline(always)]
    fn main(&self, class: ClassId, segment: Segment) -> &Queue {
        match class {
            ClassId::NONE => self.queue(segment),
            _ => self.classes.queue(class, segment),
        }
    }

    #[inline(always)]
    fn main_mut(&mut self, class: ClassId, segment: Segment) -> &mut Queue {
        match class {
            ClassId::NONE => self.queue_mut(segment),
            _ => self.classes.queue_mut(class, segment),
        }
    }

    /// Whether `slot` is in the queue of `place`.
    fn is_in(&self, slot: Slot<'_>, place: Place) -> bool {
        Place::new(slot.header().place.get().queue(), self.class_of(slot).0) == place
    }

    fn queue_at(&self, place: Place) -> &Queue {
        self.main(ClassId(place.mark()), place.queue())
    }

    /// One place for each queue but that of the pinned.
    fn evictable_places(&self) -> impl Iterator<Item = Place> + use<> {
        let classes = [ClassId::NONE].into_iter().chain(self.classes.ids());
        let main = classes.flat_map(|id| [Probation, Protected].map(|it| Place::new(it, id.0)));
        main.chain([Window.into()])
    }

    /// Adds an entry where [`Self::record_arrival`] said.
    #[inline(always)]
    pub(crate) fn add(&mut self, slot: Slot<'_>, place: Place, slots: Slots<'_>) {
        slot.header().place.set(place);
        self.queue_mut(Window).push(slot, slots);
    }

    /// Takes an entry out, and says where it was.
    #[inline(always)]
    pub(crate) fn remove(&mut self, slot: Slot<'_>, slots: Slots<'_>) -> Place {
        let place = slot.header().place.get();
        match self.class_of(slot) {
            ClassId::NONE => self.queue_mut(place.queue()).remove(slot, slots),
            class => self.classes.leave(class, slot, place.queue(), slots),
        }
        place
    }

    /// Undoes [`Self::remove`], but puts the entry at the back of its queue.
    pub(crate) fn restore(&mut self, slot: Slot<'_>, slots: Slots<'_>) {
        let place = slot.header().place.get();
        match self.class_of(slot) {
            ClassId::NONE => self.queue_mut(place.queue()).push(slot, slots),
            _ => self.join_main(slot, place.queue(), slots),
        }
    }

    pub(crate) fn pin(&mut self, slot: Slot<'_>, slots: Slots<'_>) {
        self.remove(slot, slots);
        slot.header().place.set(Pinned.into());
        self.queue_mut(Pinned).push(slot, slots);
    }

    pub(crate) fn unpin(&mut self, slot: Slot<'_>, slots: Slots<'_>) {
        self.remove(slot, slots);
        match self.order {
            Order::Recency(turn) => self.add(slot, turn.place(), slots),
            _ => self.join_main(slot, Probation, slots),
        }
    }

    /// Adds an entry that is in no queue to probation or protected.
    #[inline(always)]
    fn join_main(&mut self, slot: Slot<'_>, segment: Segment, slots: Slots<'_>) {
        if slots.is_weighted()
            && let Order::Worth = self.order
        {
            let class = self.classes.join(slot, segment, self.history.ticks(), slots);
            slot.header().place.set(Place::new(segment, class.0));
            if self.classes.is_short() {
                self.history.forget_size();
            }
        } else {
            slot.header().place.set(segment.into());
            self.queue_mut(segment).push(slot, slots);
        }
    }

    /// Moves an entry of the main space to the back of a queue of its class.
    #[inline(always)]
    fn requeue(&mut self, slot: Slot<'_>, segment: Segment, slots: Slots<'_>) {
        let (class, place) = (slot.class(), &slot.header().place);
        self.main_mut(class, place.get().queue()).remove(slot, slots);
        place.set(Place::new(segment, class.0));
        self.main_mut(class, segment).push(slot, slots);
    }

    /// Gives `new` the standing of `old`, and counts the update as a hit.
    #[inline(always)]
    pub(crate) fn replace(&mut self, old: Slot<'_>, new: Slot<'_>, slots: Slots<'_>) {
        let (hits, place) = (old.hits(), old.header().place.get());
        new.header().hits.store(hits + u8::from(hits < MAX_HITS), Ordering::Relaxed);
        new.header().place.set(place);
        self.main_mut(self.class_of(old), place.queue()).replace(old, new, slots);
    }

    /// Moves an entry that has replaced one of another weight or cost to the class that suits it.
    #[inline(never)]
    pub(crate) fn reclassify(&mut self, handle: Handle, slots: Slots<'_>) {
        let slot = slots.get(handle);
        let (class, segment) = (self.class_of(slot), slot.header().place.get().queue());
        if class != ClassId::NONE && Density::of(slot).rank() != self.classes.rank(class) {
            self.classes.leave(class, slot, segment, slots);
            self.join_main(slot, segment, slots);
        }
    }

    /// Prepares for `old` to be replaced by an entry of another `weight`.
    pub(crate) fn reweigh(&mut self, old: Slot<'_>, weight: u64) {
        match (self.class_of(old), old.header().place.get().queue()) {
            (ClassId::NONE, segment) => {
                self.queue_mut(segment).reweigh(old.weight(), weight);
            }
            (class, segment) => self.classes.reweigh(class, segment, old.weight(), weight),
        }
    }

    /// Once a new entry has its room, the window's excess goes to probation without a duel.
    #[inline(always)]
    pub(crate) fn spill(&mut self, incoming: u64, slots: Slots<'_>) {
        for _ in 0..MAX_SPILLS {
            let Some(head) = self.window_excess(incoming) else { return };
            if slots.is_weighted()
                && let Order::Recency(now) = self.order
            {
                return self.balance_stages(now, slots);
            }
            let head = slots.get(head);
            if !self.history.is_ready() || self.must_wait(head) {
                return;
            }
            self.admit(head, slots);
        }
    }

    /// Weighted entries do not trade places one for one, so a full cache is always gaining a little
    /// room and losing it again. If that let strangers into the main space, they would push out
    /// keys that had won their place. So room that eviction made stays with the window.
    #[inline]
    fn must_wait(&self, head: Slot<'_>) -> bool {
        let vacated = self.classes.vacated().min(self.share / SLACK_FRACTION);
        let main = self.main_weight().saturating_add(head.weight());
        let reserved = self.window_target.weight().saturating_add(vacated);
        vacated > 0
            && main > self.share.saturating_sub(reserved)
            && self.history.record(head.header().hash).uses == 0
    }

    #[inline(never)]
    fn admit(&mut self, candidate: Slot<'_>, slots: Slots<'_>) {
        self.count(candidate, 1);
        self.queue_mut(Window).remove(candidate, slots);
        self.join_main(candidate, Probation, slots);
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
        slots.prefetch(self.main(self.next_class(slots), Probation).head());
        self.history.prefetch(candidate.hash);
        Some(candidate.hash)
    }

    /// Checks every queue, and shows `queued` each entry.
    pub(crate) fn validate(&self, slots: Slots<'_>, mut queued: impl FnMut(Handle)) {
        self.classes.validate();
        for place in self.evictable_places().chain([Pinned.into()]) {
            self.queue_at(place).validate(slots);
            for handle in self.queue_at(place).iter(slots) {
                let slot = slots.get(handle);
                assert!(
                    self.is_in(slot, place),
                    "{:?} entry in {place:?}",
                    slot.header().place.get()
                );
                queued(handle);
            }
        }
    }
}

// Every shard has one, so a cache of few entries is mostly these.
#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Policy>() <= 288);
