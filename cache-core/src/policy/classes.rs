//! The main space of a shard whose entries differ in weight or cost.
//!
//! Each power of two of [`Density`] is a class, with a probation and a protected queue of its own.
//! The classes take turns to offer a victim, as in GreedyDual but with no heap and nothing stored in
//! an entry: each has a due point, the one that is due first offers, and each entry that leaves the
//! head of its probation puts the class off by its density times its part of the class. So an
//! entry that is twice as dense has twice as long to be hit. With one class, this is plain W-TinyLFU.
//!
//! GreedyDual keeps dense entries for long after their workload has ended. So a class that is out
//! of use is *abandoned*, and its idle entries give way whatever their density.

use super::worth::{Density, Rank};
use crate::raw::directory::Slots;
use crate::raw::list::Queue;
use crate::raw::memory::{List, OutOfMemory, Source};
use crate::raw::slot::{Place, Segment, Slot};

/// New keys between two looks for an abandoned class.
const ARRIVALS_PER_REVIEW: u8 = 16;
/// A class that nothing has joined or been hit in for this many ticks, or 16 shardfuls, is abandoned.
const IDLE_TICKS: u32 = 32;
/// Due points start again from zero before they are this many times a step, and would absorb it.
const MOST_STEPS: f64 = (1u64 << 36) as f64;

/// A class's number, from one. Zero is the main space of a shard that has no classes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ClassId(pub(super) u8);

impl ClassId {
    pub(super) const NONE: Self = Self(0);

    #[inline(always)]
    fn index(self) -> usize {
        usize::from(self.0).wrapping_sub(1)
    }
}

#[derive(Default)]
struct Class {
    /// Probation and protected.
    queues: [Queue; 2],
    due: f64,
    /// The tick at which an entry last joined it or was found to be hit.
    used_at: u32,
    /// Reviews since a new key of its rank came.
    quiet: u16,
    rank: Rank,
}

impl Class {
    #[inline]
    fn weight(&self) -> u64 {
        self.queues[0].weight() + self.queues[1].weight()
    }
}

pub(super) struct Classes {
    /// Those with no weight are free.
    list: List<Class>,
    weight: u64,
    /// Weight that has been evicted, and that no entry has taken since.
    vacated: u64,
    /// The due point of the last class to have had its turn.
    floor: f64,
    /// A bit for each rank, modulo 32, of which a key has come since the last review.
    arrived: u32,
    arrivals: u8,
    /// The class that is due first.
    next: ClassId,
    abandoned: ClassId,
    /// Whether the list may need to grow.
    is_short: bool,
    has_costs: bool,
}

impl Classes {
    pub(super) fn new(source: &Source) -> Self {
        Self {
            list: List::new_in(source.clone()),
            weight: 0,
            vacated: 0,
            floor: 0.0,
            arrived: 0,
            arrivals: 0,
            next: ClassId::NONE,
            abandoned: ClassId::NONE,
            is_short: true,
            has_costs: false,
        }
    }

    #[inline]
    pub(super) fn weight(&self) -> u64 {
        self.weight
    }

    #[inline]
    pub(super) fn vacated(&self) -> u64 {
        self.vacated
    }

    #[inline]
    pub(super) fn note_eviction(&mut self, weight: u64) {
        self.vacated = self.vacated.saturating_add(weight);
    }

    pub(super) fn bytes(&self) -> usize {
        self.list.capacity() * size_of::<Class>()
    }

    #[inline]
    pub(super) fn is_short(&self) -> bool {
        self.is_short
    }

    /// Makes room for more classes. Only the first is needed: without the rest, ranks share a class.
    #[cold]
    pub(super) fn grow(&mut self) -> Result<(), OutOfMemory> {
        let len = self.list.len();
        let more = len.max(2).min(usize::from(Place::MAX_MARK) - len);
        if self.list.try_reserve_exact(more).is_ok() {
            self.list.resize_with(len + more, Class::default);
        } else if len == 0 {
            return Err(OutOfMemory);
        }
        self.is_short = false;
        Ok(())
    }

    /// Gives up the free classes at the end of the list, if they are most of it.
    pub(super) fn trim(&mut self) {
        let len = self.in_use().last().map_or(0, |(id, _)| usize::from(id.0)) + 2;
        let mut list = List::new_in(self.list.allocator().clone());
        if 2 * len <= self.list.len() && list.try_reserve_exact(len).is_ok() {
            list.extend(self.list.drain(..len));
            (self.list, self.abandoned) = (list, ClassId::NONE);
        }
    }

    fn in_use(&self) -> impl Iterator<Item = (ClassId, &Class)> {
        (1..).map(ClassId).zip(self.list.iter()).filter(|(_, class)| class.weight() > 0)
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = ClassId> + use<> {
        (1..=self.list.len() as u8).map(ClassId)
    }

    /// The class whose turn it is to offer a victim.
    #[inline(always)]
    pub(super) fn next(&self) -> ClassId {
        self.next
    }

    #[inline(always)]
    pub(super) fn abandoned(&self) -> Option<ClassId> {
        Some(self.abandoned).filter(|&id| id != ClassId::NONE)
    }

    #[inline(always)]
    pub(super) fn rank(&self, id: ClassId) -> Rank {
        self.list[id.index()].rank
    }

    #[inline(always)]
    pub(super) fn queue(&self, id: ClassId, segment: Segment) -> &Queue {
        &self.list[id.index()].queues[segment as usize % 2]
    }

    #[inline(always)]
    pub(super) fn queue_mut(&mut self, id: ClassId, segment: Segment) -> &mut Queue {
        &mut self.list[id.index()].queues[segment as usize % 2]
    }

    /// Adds an entry to the class of its density, and says which that is.
    pub(super) fn join(
        &mut self,
        slot: Slot<'_>,
        segment: Segment,
        tick: u32,
        slots: Slots<'_>,
    ) -> ClassId {
        let density = Density::of(slot);
        self.has_costs = slot.cost().is_some();
        let own = self.in_use().find(|(_, class)| class.rank == density.rank()).map(|(id, _)| id);
        let id = own.unwrap_or_else(|| self.open(density));
        self.note_use(id, tick);
        self.vacated = self.vacated.saturating_sub(slot.weight());
        let was_free = self.list[id.index()].weight() == 0;
        self.queue_mut(id, segment).push(slot, slots);
        self.weight += slot.weight();
        if was_free {
            self.schedule();
        }
        self.note_arrival(density, tick);
        id
    }

    /// A free class for `density`, or failing that the nearest.
    #[cold]
    fn open(&mut self, density: Density) -> ClassId {
        let rank = density.rank();
        let mut free = self.ids().filter(|id| self.list[id.index()].weight() == 0);
        let (first, second) = (free.next(), free.next());
        self.is_short = second.is_none() && self.list.len() < Place::MAX_MARK.into();
        let Some(id) = first else {
            let nearest = self.in_use().min_by_key(|(_, class)| class.rank.0.abs_diff(rank.0));
            return nearest.expect("a shard that has entries has a class").0;
        };
        if self.abandoned == id {
            self.abandoned = ClassId::NONE;
        }
        let due = self.floor + f64::from(density.0);
        self.list[id.index()] = Class { due, rank, ..Class::default() };
        id
    }

    #[inline]
    pub(super) fn leave(&mut self, id: ClassId, slot: Slot<'_>, from: Segment, slots: Slots<'_>) {
        self.queue_mut(id, from).remove(slot, slots);
        self.weight -= slot.weight();
        if self.list[id.index()].weight() == 0 {
            self.schedule();
        }
    }

    #[inline]
    pub(super) fn reweigh(&mut self, id: ClassId, segment: Segment, old: u64, new: u64) {
        self.queue_mut(id, segment).reweigh(old, new);
        self.weight = self.weight - old + new;
    }

    #[inline]
    pub(super) fn note_use(&mut self, id: ClassId, tick: u32) {
        self.list[id.index()].used_at = tick;
    }

    /// Ends a class's turn, in which it offered `victim`. That is still in its queue.
    #[inline(never)]
    pub(super) fn advance(&mut self, victim: Slot<'_>) {
        let id = victim.class();
        if id != self.next {
            return;
        }
        let class = &mut self.list[id.index()];
        let step =
            f64::from(Density::of(victim).0 * (victim.weight() as f32 / class.weight() as f32));
        self.floor = class.due;
        class.due += step;
        if self.floor > step * MOST_STEPS {
            let floor = core::mem::take(&mut self.floor);
            self.list.iter_mut().for_each(|class| class.due -= floor);
        }
        self.schedule();
    }

    fn schedule(&mut self) {
        let (mut next, mut due) = (ClassId::NONE, f64::INFINITY);
        for (id, class) in self.in_use() {
            if class.due < due {
                (next, due) = (id, class.due);
            }
        }
        self.next = next;
    }

    /// Notes a key that has left the window, either way, and now and then [reviews](Self::review) the classes.
    #[inline(always)]
    pub(super) fn note_arrival(&mut self, density: Density, tick: u32) {
        self.arrived |= 1u32.wrapping_shl(density.rank().0.into());
        self.arrivals = self.arrivals.wrapping_add(1);
        if self.arrivals.is_multiple_of(ARRIVALS_PER_REVIEW) {
            self.review(tick);
        }
    }

    /// Finds an abandoned class.
    ///
    /// Where density goes only by size, a class is abandoned as soon as new keys have other
    /// sizes: once it would have had a review's worth of them, going by its part of the weight.
    #[cold]
    fn review(&mut self, tick: u32) {
        let arrived = core::mem::take(&mut self.arrived);
        for class in self.list.iter_mut() {
            let has_arrivals = arrived.wrapping_shr(class.rank.0.into()) & 1 != 0;
            class.quiet = if has_arrivals { 0 } else { class.quiet.saturating_add(1) };
        }
        let is_abandoned = |class: &Class| {
            let is_passed_by = class.weight().saturating_mul(class.quiet.into()) >= self.weight;
            !self.has_costs && is_passed_by || tick.wrapping_sub(class.used_at) > IDLE_TICKS
        };
        let abandoned = self.in_use().filter(|(_, class)| is_abandoned(class));
        // In turn, so that one whose entries are all in use does not shield the others.
        let after = |&(id, _): &(ClassId, _)| id.0.wrapping_sub(self.abandoned.0 + 1);
        self.abandoned = abandoned.min_by_key(after).map_or(ClassId::NONE, |(id, _)| id);
    }

    pub(super) fn validate(&self) {
        assert_eq!(self.list.iter().map(Class::weight).sum::<u64>(), self.weight);
        let first = self.in_use().min_by(|(_, a), (_, b)| a.due.total_cmp(&b.due));
        assert_eq!(first.map_or(ClassId::NONE, |(id, _)| id), self.next, "the class that is due");
    }
}
