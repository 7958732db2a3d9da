//! Follows changes of capacity, pins and lifetimes.

use super::times::Deadlines;
use super::values::Known;
use super::{Model, ValueId};
use crate::cache::input::Times;

/// The times of a key's values before they were widened to allow for a change.
pub struct Before(Vec<(ValueId, Deadlines)>);

impl Model {
    pub fn may_resize(&mut self, capacity: u64) {
        self.least_capacity = self.least_capacity.min(capacity);
        self.weigh();
    }

    pub fn resized(&mut self, capacity: u64, accepted: bool) {
        if self.is_alone() {
            let pinned = self.most_weight(|record| record.pinned != Known::No);
            assert!(accepted || pinned > capacity.into(), "a capacity was refused for no reason");
        }
    }

    pub fn set_capacity(&mut self, capacity: u64) {
        self.capacity = capacity;
    }

    pub fn may_retime(&mut self, times: Times) -> Before {
        self.call_mut().adjusts = true;
        let (now, moved) = (self.now(), self.clock_has_moved());
        let candidates = self.candidates(self.key());
        let widen = |id: ValueId| {
            let before = self.values[id.0].times;
            self.values[id.0].times = before.or(before.retimed(now, times));
            if moved {
                self.values[id.0].times.blur();
            }
            (id, before)
        };
        Before(candidates.into_iter().map(widen).collect())
    }

    /// `result` is `None` if a live entry had no place for such a time.
    pub fn retimed(&mut self, Before(before): Before, times: Times, result: Option<bool>) {
        self.found(result != Some(false));
        if self.is_alone() {
            // Only one of them is there, and what becomes of the others does not matter.
            for (id, before) in before {
                let after = before.retimed(self.now(), times);
                self.values[id.0].times = if result == Some(true) { after } else { before };
            }
        }
    }

    fn set_pins(&mut self, pinned: Known) {
        for id in self.candidates(self.key()) {
            self.values[id.0].pinned = pinned;
        }
    }

    pub fn may_repin(&mut self) {
        self.call_mut().adjusts = true;
        self.set_pins(Known::Maybe);
        self.weigh();
    }

    pub fn pinned(&mut self, found: bool) {
        // Inside a change of capacity, there may be no room to pin an entry that is there.
        if self.is_alone() {
            self.found(found);
            self.set_pins(if found { Known::Yes } else { Known::No });
        }
    }

    pub fn unpinned(&mut self, was_pinned: bool) {
        if self.is_alone() {
            assert!(self.call().pinned.allows(was_pinned), "was pinned: {was_pinned}");
            self.set_pins(Known::No);
        }
    }
}
