//! What shards offer when one of them must give way.
//!
//! In a shard of few entries, whose turn it is says little, and so does a duel: both sides may be far
//! dearer than what another shard holds. So such a shard offers whichever of its classes' victims and
//! its candidate is worth least. Such a shard also sees too few keys to learn alone that they are being
//! lost, so it hears of the others' losses.

use super::duel::LEFTOVER_TICKS;
use super::history::Exit;
use super::sketch::{FRESH, Record};
use super::window::Vote;
use super::worth::Density;
use super::{Order, Policy};
use crate::raw::directory::Slots;
use crate::raw::slot::Slot;

/// A shard with fewer entries has too little choice to pick a victim alone.
pub(crate) const FEWEST_TO_CHOOSE: u32 = 32;
/// The uses of a key that has no record, so that its density still counts.
const UNKNOWN_USES: f32 = 0.5;

/// What a shard's next victim is worth, to compare with other shards'.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Bid(u32);

/// A new entry, as the shards that bid to make room for it see it.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    /// Each shard's part of the weight that it brought.
    pub(crate) elapsed: u64,
    pub(crate) density: Density,
}

impl Policy {
    /// Whether a shard of `len` entries gives up its [cheapest](Self::evict_cheapest).
    pub(super) fn evicts_cheapest(&self, len: u32) -> bool {
        len < FEWEST_TO_CHOOSE && matches!(self.order, Order::Worth)
    }

    /// Tells a shard of `len` entries, which are not none, of an entry that is making the shards bid.
    /// Where such entries are most of the traffic, it would otherwise never see its own grow old.
    pub(crate) fn hear_of(&mut self, arrival: Arrival, len: u32) {
        let usual = self.share / u64::from(len);
        if len < FEWEST_TO_CHOOSE || arrival.elapsed > usual {
            self.history.pass_time(1, arrival.elapsed, self.share);
        }
        if len >= FEWEST_TO_CHOOSE && arrival.elapsed > usual {
            self.classes.note_arrival(arrival.density, self.history.ticks());
        }
    }

    /// Tells a shard of `len` entries of a key that another shard of few has lost.
    pub(crate) fn hear_of_loss(&mut self, len: u32) {
        if self.evicts_cheapest(len) {
            self.window_target.vote(Vote::Grow, self.mean_weight(len), self.share);
        }
    }

    /// The worth of the entry that a shard of `len` entries would evict for `incoming` weight.
    pub(crate) fn bid(&mut self, len: u32, incoming: u64, slots: Slots<'_>) -> Option<Bid> {
        if let Order::Recency(now) = self.order {
            self.balance_stages(now, slots);
            return Some(Bid((!now.age_of(self.least_recent(now, slots)?)).into()));
        }
        let loser = match self.evicts_cheapest(len) {
            true => self.cheapest(incoming, slots)?,
            false => self.next_loser(incoming, slots)?,
        };
        // A new key has no record yet, and it is the window's purpose to keep it regardless.
        let is_sheltered =
            loser.header().place.get().is_in_window() && self.window_excess(incoming).is_none();
        Some(if is_sheltered { Bid(u32::MAX) } else { self.worth(loser) })
    }

    /// [`Self::evict`] for a shard of few entries.
    pub(super) fn evict_cheapest<'a>(
        &mut self,
        incoming: u64,
        slots: Slots<'a>,
    ) -> Option<Slot<'a>> {
        let loser = self.cheapest(incoming, slots)?;
        let exit = if loser.header().place.get().is_in_window() {
            self.count(loser, 1);
            self.classes.note_arrival(Density::of(loser), self.history.ticks());
            Exit::Rejected
        } else {
            self.dismiss(loser);
            Exit::Evicted
        };
        self.history.remember(loser.header().hash, exit, loser.weight());
        Some(loser)
    }

    /// Admits each candidate that is worth more than some victim, so that it shields none behind it.
    /// With no victim, that is any candidate that has been read.
    fn cheapest<'a>(&mut self, incoming: u64, slots: Slots<'a>) -> Option<Slot<'a>> {
        let victims = self.classes.ids().filter_map(|class| {
            let victim = self.victim(Some(class), slots)?;
            Some((self.worth(victim), victim))
        });
        let mut cheapest = victims.min_by_key(|&(worth, _)| worth);
        while let Some(candidate) = self.window_excess(incoming).map(|head| slots.get(head)) {
            // In so short a queue, another round would overtake the newest keys.
            self.settle_in_window(candidate);
            if cheapest.map_or(candidate.is_unread(), |(worth, _)| self.worth(candidate) <= worth) {
                return Some(candidate);
            }
            self.admit(candidate, slots);
            cheapest.get_or_insert_with(|| (self.worth(candidate), candidate));
        }
        cheapest.map(|(_, victim)| victim).or_else(|| self.any_head(slots))
    }

    /// Uses times density, over the time since the last use.
    fn worth(&self, slot: Slot<'_>) -> Bid {
        let Record { uses, freshness } = self.history.record(slot.header().hash);
        if freshness < FRESH - LEFTOVER_TICKS && self.classes.abandoned() == Some(slot.class()) {
            return Bid(0);
        }
        let rate = (f32::from(uses) + UNKNOWN_USES) / f32::from(FRESH + 1 - freshness);
        // The bits of positive floats are in their order.
        Bid((rate * Density::of(slot).0).to_bits())
    }
}
