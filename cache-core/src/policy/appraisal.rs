//! Judges whether a heavy entry is worth the many that it would displace.
//!
//! Each shard shows a few witnesses from each queue, which stand for the whole queue. They are sorted
//! into lots by what their records say they are worth, and the cheapest lots would go.
//!
//! A record that has faded may only mean that each of very many keys is seldom read. So a lot is
//! also credited with the hits that its entries had since the last appraisal.

use super::Policy;
use super::sketch::{FRESH, Record};
use super::worth::Density;
use crate::raw::directory::{Handle, Slots};
use crate::raw::slot::Slot;
use crate::sync::Ordering;

/// A shard's witnesses are the first this many in the order of their hashes, which is fair and stable.
const SAMPLE: usize = 64;
/// A queue that has fewer of them shows this many from its head instead.
const FEWEST_WITNESSES: usize = 8;
/// Each lot is twice as dear as the one before, and the middle one as dear as the heavy entry.
const LOTS: usize = 8;
/// Beside a heavy key with this many uses, entries that have long been idle are worth nothing.
const PROVEN_USES: u8 = 8;
/// A resident of at least the heavy entry's weight over this is its peer. Peers are few and age
/// quickly, so each is sorted by its own hits too.
const PEERS_PER_HEAVY: f32 = 4.0;

#[derive(Clone, Copy, Default)]
struct Lot {
    weight: f32,
    worth: f32,
}

pub(crate) struct Appraisal {
    /// The heavy entry's uses, counting this write.
    uses: f32,
    /// Its uses on record, however long ago.
    past_uses: u8,
    density: Density,
    weight: f32,
    lots: [Lot; LOTS],
}

fn first<'a, const N: usize>(mut slots: impl Iterator<Item = Slot<'a>>) -> [Option<Slot<'a>>; N] {
    core::array::from_fn(|_| slots.next())
}

impl Record {
    /// Uses, halved for each tick since the last, but at most `most_halvings` times.
    fn faded_uses(self, most_halvings: u8) -> f32 {
        let ticks = if self.freshness == 0 { u8::MAX } else { FRESH - self.freshness };
        libm::ldexpf(self.uses.into(), -i32::from(ticks.min(most_halvings)))
    }
}

impl Slot<'_> {
    /// Takes the hits since the last appraisal. One is left, which still buys the entry its round.
    fn take_new_hits(self) -> u8 {
        let header = self.header();
        let hits = self.hits().saturating_sub(header.fate.is_appraised().into());
        if hits > 0 {
            header.hits.store(1, Ordering::Relaxed);
            header.fate.set_appraised();
        }
        hits
    }
}

impl Appraisal {
    /// Whether the entry has been wanted before.
    pub(crate) fn is_known(&self) -> bool {
        self.past_uses > 0
    }

    /// Takes a witness that stands for `scale` times its weight, and has had `hits` lately.
    fn add(&mut self, witness: Slot<'_>, scale: f32, record: Record, hits: u8) {
        // Idleness counts against a resident only so far as the heavy key was wanted meanwhile.
        let is_peer = witness.weight() as f32 * PEERS_PER_HEAVY >= self.weight;
        let most_halvings = match self.past_uses {
            PROVEN_USES.. => u8::MAX,
            uses => 1 + u8::from(is_peer) + uses / 2,
        };
        // It was at least written, though that may be forgotten or not on record yet.
        let uses = Record { uses: record.uses.max(1), ..record }.faded_uses(most_halvings);
        let (density, with_hits) = (Density::of(witness).0, uses + f32::from(hits) * self.uses);
        let rank = |worth| usize::from(Density(worth).rank().0);
        let lot = (rank(density * if is_peer { with_hits } else { uses }) + LOTS / 2)
            .saturating_sub(rank(self.uses * self.density.0));
        let (lot, weight) = (&mut self.lots[lot.min(LOTS - 1)], witness.weight() as f32 * scale);
        lot.weight += weight;
        lot.worth += weight * density * with_hits;
    }

    /// Whether the entry is worth at least the cheapest `weight` of what the shards have shown.
    pub(crate) fn outweighs(&self, weight: u64) -> bool {
        let (mut left, mut displaced) = (weight as f32, 0.0);
        for lot in self.lots.iter().filter(|lot| lot.weight > 0.0) {
            let taken = left.min(lot.weight);
            displaced += lot.worth * (taken / lot.weight);
            left -= taken;
        }
        // A tie goes to the newer entry, however the sums were rounded.
        self.uses * self.density.0 * self.weight >= displaced * 0.999
    }
}

impl Policy {
    /// Starts on the appraisal of `heavy`, an entry of this shard.
    pub(crate) fn appraise(&self, heavy: Slot<'_>) -> Appraisal {
        let record = self.history.record(heavy.header().hash);
        let past = record.faded_uses(u8::MAX);
        Appraisal {
            uses: 1.0 + past + f32::from(heavy.hits()),
            density: Density::of(heavy),
            weight: heavy.weight() as f32,
            past_uses: record.uses,
            lots: Default::default(),
        }
    }

    /// Adds this shard's entries to `appraisal`. `by_hash` lists them in the order of their hashes.
    pub(crate) fn testify(
        &mut self,
        appraisal: &mut Appraisal,
        by_hash: impl Iterator<Item = Handle>,
        slots: Slots<'_>,
    ) {
        let sample = first::<SAMPLE>(by_hash.map(|handle| slots.get(handle)));
        for place in self.evictable_places() {
            let queue = self.queue_at(place);
            if queue.head().is_none() {
                continue;
            }
            let is_queued = |slot: &Slot<'_>| self.is_in(*slot, place);
            let mut witnesses = first::<SAMPLE>(sample.into_iter().flatten().filter(is_queued));
            if witnesses[FEWEST_WITNESSES - 1].is_none() {
                witnesses = first(queue.iter(slots).take(FEWEST_WITNESSES).map(|it| slots.get(it)));
            }
            let witnesses = witnesses.into_iter().flatten();
            let scale =
                queue.weight() as f32 / witnesses.clone().map(Slot::weight).sum::<u64>() as f32;
            for slot in witnesses {
                let (hash, hits) = (slot.header().hash, slot.take_new_hits());
                appraisal.add(slot, scale, self.history.record(hash), hits);
                if hits > 0 {
                    self.history.count_in_no_time(hash, hits);
                }
            }
        }
    }

    /// Ages the sketch by `weight`, for an appraisal may be all the traffic that it sees.
    pub(crate) fn elapse(&mut self, weight: u64) {
        self.history.elapse(weight, self.share);
    }

    /// Goes on with any ageing of the sketch, and says whether more is left.
    pub(crate) fn age_some(&mut self) -> bool {
        self.history.age_some()
    }

    /// Remembers an entry that is about to be evicted for having failed its appraisal.
    pub(crate) fn reject_heavy(&mut self, heavy: Slot<'_>) {
        self.history.count_in_no_time(heavy.header().hash, 1 + heavy.hits());
    }
}
