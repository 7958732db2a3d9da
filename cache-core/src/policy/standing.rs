//! What the policy knows of one entry, in a form that any cache's policy can take over.

use super::sketch::MAX_USES;
use super::{Density, MAX_HITS, Order, Policy};
use crate::hash::ShortHash;
use crate::raw::directory::Slots;
use crate::raw::prefetch::Line;
use crate::raw::slot::Segment::{Pinned, Probation, Protected, Window};
use crate::raw::slot::{Place, Segment, Slot};
use crate::sync::Ordering;

/// A [`Worth`] keeps three bits of a float's mantissa.
const WORTH_SHIFT: u32 = f32::MANTISSA_DIGITS - 1 - 3;

/// An entry's queue, its counted uses and its unsettled hits.
///
/// ```text
/// | uses: 4 | hits: 2 | queue: 2 |
/// ```
///
/// Snapshots store this byte, so its meaning is fixed. Every value is valid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing(pub u8);

impl Standing {
    const QUEUES: [Segment; 4] = [Pinned, Window, Probation, Protected];

    fn new(queue: Segment, hits: u8, uses: u8) -> Self {
        let queue = Self::QUEUES.iter().position(|&it| it == queue).unwrap_or(1) as u8;
        Self(uses.min(15) << 4 | hits.min(3) << 2 | queue)
    }

    fn queue(self) -> Segment {
        Self::QUEUES[usize::from(self.0 & 3)]
    }

    fn hits(self) -> u8 {
        (self.0 >> 2 & 3).min(MAX_HITS)
    }

    fn uses(self) -> u8 {
        (self.0 >> 4).min(MAX_USES)
    }

    #[inline]
    pub(crate) fn is_pinned(self) -> bool {
        self.queue() == Pinned
    }
}

/// Ranks the entries of one cache by what they save for their weight, in steps of about a tenth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Worth(pub u16);

impl Worth {
    /// Above that of any entry that may be evicted.
    pub const PINNED: Self = Self(u16::MAX);

    fn of(worth: f32) -> Self {
        Self((worth.to_bits() >> WORTH_SHIFT) as u16)
    }
}

/// The stages of recency from the oldest, each with the queue that is as near to eviction by frequency.
const STAGES: [(Segment, Segment); 3] =
    [(Protected, Probation), (Probation, Window), (Window, Protected)];

impl Policy {
    #[inline]
    pub(crate) fn standing(&self, slot: Slot<'_>) -> (Standing, Worth) {
        let (queue, hits) = (slot.header().place.get().queue(), slot.hits());
        if let Order::Recency(_) = self.order {
            let Some(youth) = STAGES.iter().position(|&(stage, _)| stage == queue) else {
                return (Standing::new(Pinned, hits, 0), Worth::PINNED);
            };
            let rank = if hits > 0 { STAGES.len() } else { youth };
            return (Standing::new(STAGES[youth].1, hits, 0), Worth::of(rank as f32 + 1.0));
        }
        let uses = self.history.record(slot.header().hash).uses;
        // An entry's first use is counted only as it leaves the window, and the sketch may forget it.
        let heat = f32::from((uses + u8::from(queue == Window)).max(1) + hits);
        let worth = match (queue, self.order) {
            (Pinned, _) => Worth::PINNED,
            (_, Order::Worth) => Worth::of(heat * Density::of(slot).0),
            _ => Worth::of(heat),
        };
        (Standing::new(queue, hits, uses), worth)
    }

    /// Where a key's history is.
    #[inline]
    pub(crate) fn lines(&self, hash: ShortHash) -> [Line; 2] {
        self.history.lines(hash)
    }

    /// The entry that was added last, unless it has left the window.
    #[inline]
    pub(crate) fn newest<'a>(&self, slots: Slots<'a>) -> Option<Slot<'a>> {
        self.queue(Window).tail().map(|handle| slots.get(handle))
    }

    /// Gives an entry that has just been added its `standing`, except for a pin.
    pub(crate) fn reinstate(&mut self, slot: Slot<'_>, standing: Standing, slots: Slots<'_>) {
        let (header, queue) = (slot.header(), standing.queue());
        header.hits.fetch_max(standing.hits(), Ordering::Relaxed);
        if queue == Protected || standing.uses() > 1 {
            header.fate.set_read();
        }
        if let Order::Recency(_) = self.order {
            if let Some(&(stage, _)) = STAGES.iter().find(|&&(_, like)| like == queue) {
                let mark = self.remove(slot, slots).mark();
                header.place.set(Place::new(stage, mark));
                self.queue_mut(stage).push(slot, slots);
            }
            return;
        }
        let counted = self.history.record(header.hash).uses;
        if standing.uses() > counted {
            self.history.count_in_no_time(header.hash, standing.uses() - counted);
        }
        if matches!(queue, Probation | Protected) {
            self.remove(slot, slots);
            self.join_main(slot, queue, slots);
        }
    }
}
