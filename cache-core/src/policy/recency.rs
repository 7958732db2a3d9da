//! Eviction by recency alone.
//!
//! ```text
//! new key -> window -> probation -> protected -> evicted
//!              ^______hit_____|________|
//! ```
//!
//! The three queues are only stages here, each a third of the shard. An entry that has been hit when
//! it ends a stage starts again. With one stage this would be CLOCK, which cannot tell a hit of just
//! now from one of a cacheful ago, and so evicts new keys whenever all older ones have been read.
//!
//! Shards of few or unequal entries must compare their oldest. So each entry is marked with the
//! [`Turn`] in which it started.

use super::Policy;
use super::duel::MAX_HOPS;
use crate::raw::directory::Slots;
use crate::raw::slot::Segment::{Probation, Protected, Window};
use crate::raw::slot::{Place, Segment, Slot};

/// An entry waits for about a cacheful at most, and marks tell apart twice as many turns as this.
const TURNS_PER_CACHEFUL: u64 = 16;
/// Entries that may end each stage for one that comes. Few, so that a run of hot ones is no pause.
const MOVES_PER_STAGE: u32 = 16;
/// When this many entries start again at once, their hits are most likely older than the newest key,
/// which they overtake. So that key starts again too.
const LONG_RUN: u32 = MAX_HOPS / 4;

/// A coarse time that all shards share. It wraps.
#[derive(Clone, Copy, Default)]
pub(crate) struct Turn(u8);

impl Turn {
    /// The turn once `inserted` weight has gone into a cache of `budget`.
    pub(crate) fn new(inserted: u64, budget: u64) -> Self {
        Self((inserted / budget.div_ceil(TURNS_PER_CACHEFUL).max(1)) as u8 & Place::MAX_MARK)
    }

    #[inline]
    pub(super) fn place(self) -> Place {
        Place::new(Window, self.0)
    }

    /// How many turns ago `slot` was marked.
    pub(super) fn age_of(self, slot: Slot<'_>) -> u8 {
        self.0.wrapping_sub(slot.header().place.get().mark()) & Place::MAX_MARK
    }
}

impl Policy {
    /// The entry that has gone longest without a hit, as far as is known.
    #[inline(never)]
    pub(super) fn least_recent<'a>(&mut self, now: Turn, slots: Slots<'a>) -> Option<Slot<'a>> {
        let oldest = |policy: &Self| {
            let head = |stage| policy.queue(stage).head();
            head(Protected).or(head(Probation)).or(head(Window)).map(|head| slots.get(head))
        };
        let newest = self.queue(Window).tail();
        for hop in 0..MAX_HOPS {
            let head = oldest(self)?;
            if head.hits() == 0 {
                break;
            }
            self.end_stage(head, Window, now, slots);
            if hop == LONG_RUN {
                newest.inspect(|&newest| slots.get(newest).hit());
            }
        }
        oldest(self)
    }

    /// Moves entries on from stages that have more than their third.
    #[inline(never)]
    pub(super) fn balance_stages(&mut self, now: Turn, slots: Slots<'_>) {
        let third = self.evictable() / 3;
        for (stage, next) in [(Window, Probation), (Probation, Protected)] {
            for _ in 0..MOVES_PER_STAGE {
                let queue = self.queue(stage);
                let Some(head) = queue.head().filter(|_| queue.weight() > third) else { break };
                self.end_stage(slots.get(head), next, now, slots);
            }
        }
    }

    fn end_stage(&mut self, head: Slot<'_>, next: Segment, now: Turn, slots: Slots<'_>) {
        let place = head.header().place.get();
        self.queue_mut(place.queue()).remove(head, slots);
        let place = if head.take_hits() > 0 { now.place() } else { Place::new(next, place.mark()) };
        head.header().place.set(place);
        self.queue_mut(place.queue()).push(head, slots);
    }
}
