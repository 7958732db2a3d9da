//! Follows each write from its intention to its verdict.

use cache_core::Refusal;

use super::times::Deadlines;
use super::values::{Known, Record};
use super::{Effect, Model, NOT_YET, Step, ValueId};
use crate::cache::input::{Item, Order, Times};

/// A `compute` takes its key's turn after this many runs.
const FREE_RUNS: u32 = 2;

impl Model {
    /// A `compute` closure starts to run. If it ran before, that attempt did nothing.
    ///
    /// Returns whether the call may be in its key's turn. It may then count as made before a write
    /// that overtook it, or treat the entry as evicted, so its effect stays in doubt.
    pub fn run_closure(&mut self) -> bool {
        self.withdraw();
        self.call_mut().runs += 1;
        self.call().runs > FREE_RUNS || self.may_meet_a_turn()
    }

    /// Whether an outer `compute` may hold a turn, which keeps loads from being stored.
    pub(super) fn may_meet_a_turn(&self) -> bool {
        self.calls.iter().rev().skip(1).any(|call| call.runs >= FREE_RUNS)
    }

    pub fn intend(&mut self, effect: Effect) {
        self.call_mut().effect = Some(effect);
        self.get_ready();
    }

    /// Makes the record of a new value, and intends to store it.
    pub fn offer(&mut self, item: Item, given: Times) -> ValueId {
        let (key, settings) = (self.key(), self.settings);
        let by_rule = if settings.has_rule { item.times } else { Times::default() };
        let lifetime = given.or(by_rule).or(settings.times);
        let mut times = Deadlines::new(self.now(), lifetime, settings.idle);
        let adjusted = self.calls.iter().any(|call| call.adjusts && call.key == Some(key));
        if adjusted || self.clock_has_moved() {
            times.blur();
        }
        if self.inherits_idle_deadline() {
            times.blur_idle();
        }
        let range = self.range(key);
        let inherits = |id: &ValueId| self.values[id.0].pinned != Known::No;
        let may_be_pinned = adjusted || self.open[range.clone()].iter().any(inherits);

        let id = ValueId(self.values.len());
        self.values.push(Record {
            key,
            weight: if settings.weighted { item.weight.0.max(1) } else { 1 },
            tag: item.tag.filter(|_| settings.has_tags),
            times,
            has_no_life: lifetime.expire.is_some_and(|span| span.0 == 0),
            is_inserted: self.call().ticket.is_none() && self.call().runs == 0,
            stored: Known::Maybe,
            pinned: if may_be_pinned { Known::Maybe } else { Known::No },
            written: NOT_YET,
            hidden: NOT_YET,
            doubtful: false,
            removed: false,
            reported: false,
            copies: 0,
        });
        self.open.insert(range.end, id);
        self.weigh();
        self.intend(Effect::Put(key, id));
        id
    }

    /// The value on offer is to expire when `old` would have.
    pub fn keep_deadline_of(&mut self, old: ValueId) {
        let (id, old) = (self.own_value(), self.values[old.0].times);
        self.values[id.0].times.keep_deadline_of(old);
        self.values[id.0].has_no_life = false;
    }

    /// A callback has just answered for the value, which therefore is not stored yet.
    pub fn prepared(&mut self, id: ValueId) {
        assert_eq!(self.call().effect, Some(Effect::Put(self.key(), id)));
        self.get_ready();
    }

    /// The most that the values which `count` can weigh in the table, where a key has only one.
    pub(super) fn most_weight(&self, count: impl Fn(&Record) -> bool) -> u128 {
        let heaviest = |of_key: &[ValueId]| {
            let records = of_key.iter().map(|id| &self.values[id.0]);
            records.filter(|record| count(record)).map(|record| record.weight).max()
        };
        let keys = self.open.chunk_by(|a, b| self.values[a.0].key == self.values[b.0].key);
        keys.filter_map(heaviest).map(u128::from).sum()
    }

    /// Looks for a reason to evict or to refuse.
    pub(super) fn weigh(&mut self) {
        let (mut all, mut pinned) = (0, 0);
        for record in self.open.iter().map(|id| &self.values[id.0]) {
            all += u128::from(record.weight);
            if record.pinned != Known::No && record.written != NOT_YET {
                pinned += u128::from(record.weight);
            }
        }
        let capacity = u128::from(self.least_capacity);
        // A write also makes room first if its weight, beside the one it replaces, passes 64 bits.
        self.pressure = self.pressure
            || all > capacity && (all > u64::MAX.into() || self.most_weight(|_| true) > capacity);
        self.least_room = self.least_room.min(capacity.saturating_sub(pinned) as u64);
    }

    pub(super) fn own_value(&self) -> ValueId {
        let Some(Effect::Put(_, id)) = self.call().effect else { panic!("nothing was offered") };
        id
    }

    /// Whether the value on offer can be refused for `reason`, or with `None` for any.
    pub(super) fn may_refuse(&self, reason: Option<Refusal>) -> bool {
        let record = &self.values[self.own_value().0];
        // A write in progress can hold a pin that `least_room` leaves out.
        let crowded = record.weight > self.least_room || self.calls.len() > 1 && self.has_pins();
        [
            (Refusal::TooHeavy, record.weight > self.least_capacity),
            (Refusal::Pinned, crowded),
            (Refusal::OutOfMemory, self.source.refusals() > self.call().source_refusals),
            (Refusal::Expired, record.has_no_life),
        ]
        .into_iter()
        .any(|(this, possible)| possible && reason.is_none_or(|reason| reason == this))
    }

    fn has_pins(&self) -> bool {
        self.open.iter().any(|id| self.values[id.0].pinned != Known::No)
    }

    /// Whether a value must be worth what it displaces, or be evicted by its own write.
    fn is_heavy(&self, id: ValueId) -> bool {
        let is_judged = self.settings.weighted && self.settings.order != Order::Recency;
        is_judged && self.values[id.0].weight > (self.least_capacity / 8).max(1)
    }

    pub fn stored(&mut self) {
        let (id, call, alone) = (self.own_value(), self.call(), self.is_alone());
        self.was_stored(id);
        let may_be_rejected = self.pressure && self.is_heavy(id);
        let record = &mut self.values[id.0];
        assert!(!record.has_no_life, "a value with no lifetime was stored");
        let gone = record.reported || record.copies == 0;
        assert!(!gone || record.reported || !self.settings.listens, "no notice of {record:?}");
        if alone {
            assert!(!gone || may_be_rejected, "a write removed its own value: {record:?}");
            record.pinned = call.pinned;
            self.newest = Some(id).filter(|_| !may_be_rejected);
        }
        self.confirm();
    }

    /// The value was not stored, and the key's older one went all the same.
    pub fn refused(&mut self, reason: Option<Refusal>) {
        let id = self.own_value();
        assert!(self.may_refuse(reason), "{reason:?} is no reason for {:?}", self.values[id.0]);
        self.never_stored(id);
        self.confirm();
    }

    pub(super) fn never_stored(&mut self, id: ValueId) {
        let record = &mut self.values[id.0];
        assert_ne!(record.stored, Known::Yes, "a refused or revoked value was stored: {record:?}");
        record.stored = Known::No;
        self.close(id);
    }

    /// The call's effect, if it had one in mind, did not happen.
    pub fn withdraw(&mut self) {
        if let Some(effect) = self.call_mut().effect.take() {
            if let Effect::Put(_, id) = effect {
                self.never_stored(id);
            }
            // A retry may read what the attempt evicted to make room.
            self.call_mut().interrupted = true;
        }
    }

    /// The call's effect has happened.
    pub fn confirm(&mut self) {
        self.apply(self.call().ready);
    }

    /// The call's effect, if it has no verdict yet, may have happened.
    pub(super) fn leave_in_doubt(&mut self) {
        self.apply(0);
    }

    /// The effect certainly came after all that ended `before`, and may have come after the rest.
    fn apply(&mut self, before: Step) {
        let Some(effect) = self.call_mut().effect.take() else { return };
        if let Effect::Put(_, id) = effect {
            self.values[id.0].written = self.step();
        }
        let range = self.call().key.map_or(0..self.open.len(), |key| self.range(key));
        for index in range {
            let id = self.open[index];
            let record = &mut self.values[id.0];
            if !effect.removes(id, record) {
                continue;
            }
            if record.written < before {
                // A predicate is not shown expired entries, so they stay until their timers fire.
                let skipped = matches!(effect, Effect::RemoveMatching(_));
                record.removed |= !(skipped && record.times.may_have_expired());
                self.hide(id);
            } else {
                record.doubtful |= !self.settings.listens;
            }
        }
        self.revoke_loads(effect, before);
    }

    /// At the end of the outermost call, when every notice has been given.
    pub(super) fn settle_removals(&mut self) {
        let listens = self.settings.listens;
        self.open.retain(|&id| {
            let record = &mut self.values[id.0];
            let owed = record.removed && listens && record.stored == Known::Yes;
            assert!(!owed, "a removal was not reported: {record:?}");
            let safe = record.pinned == Known::Yes || self.newest == Some(id);
            record.doubtful |= self.pressure && !listens && !safe;
            !record.removed
        });
    }
}
