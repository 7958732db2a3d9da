//! What is known of each value, from the write that offers it to its last drop.

use cache_core::RemovalCause;

use super::times::Deadlines;
use super::{Effect, KeyId, Model, NOT_YET, Step};
use crate::cache::input::Tag;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Known {
    No,
    Maybe,
    Yes,
}

impl Known {
    pub(super) fn allows(self, fact: bool) -> bool {
        self != if fact { Self::No } else { Self::Yes }
    }
}

#[derive(Debug)]
pub(super) struct Record {
    pub key: KeyId,
    pub weight: u64,
    pub tag: Option<Tag>,
    pub times: Deadlines,
    pub has_no_life: bool,
    /// Rather than loaded or computed.
    pub is_inserted: bool,
    /// Whether it ever got into the table.
    pub stored: Known,
    pub pinned: Known,
    /// When its write ended.
    pub written: Step,
    /// No call that begins after this may see it.
    pub hidden: Step,
    /// Whether it may have been removed, with no listener to say so.
    pub doubtful: bool,
    /// Whether it has left the table, if it was ever there.
    pub removed: bool,
    pub reported: bool,
    pub copies: usize,
}

impl Model {
    pub(super) fn is_possible(&self, id: ValueId) -> bool {
        let record = &self.values[id.0];
        record.hidden == NOT_YET && !record.times.has_expired(*self.readings.start())
    }

    /// Whether the value is there and live, before the innermost call has its effect.
    pub(super) fn is_certain(&self, id: ValueId) -> bool {
        let record = &self.values[id.0];
        let mut outer = self.calls.iter().rev().skip(1).filter_map(|call| call.effect);
        record.stored == Known::Yes
            && record.hidden == NOT_YET
            && !record.doubtful
            && !record.times.may_have_expired()
            && (!self.pressure || record.pinned == Known::Yes)
            && !outer.any(|effect| effect.removes(id, record))
    }

    /// The values that a read of `key` might find, other than one that this call is writing.
    pub(super) fn candidates(&self, key: KeyId) -> Vec<ValueId> {
        let own = |id| self.call().effect == Some(Effect::Put(key, id));
        let open = self.open[self.range(key)].iter().copied();
        open.filter(|&id| self.is_possible(id) && !own(id)).collect()
    }

    /// Whether `key` has a live value, and whether it has a pinned one.
    pub(super) fn has(&self, key: KeyId) -> (Known, Known) {
        let candidates = self.candidates(key);
        if let Some(id) = candidates.iter().find(|&&id| self.is_certain(id)) {
            return (Known::Yes, self.values[id.0].pinned);
        }
        let maybe = |possible| if possible { Known::Maybe } else { Known::No };
        let pinned = candidates.iter().any(|id| self.values[id.0].pinned != Known::No);
        (maybe(!candidates.is_empty()), maybe(pinned))
    }

    pub fn certain_values(&self) -> Vec<ValueId> {
        self.open.iter().copied().filter(|&id| self.is_certain(id)).collect()
    }

    pub fn open_keys(&self) -> Vec<KeyId> {
        let mut keys: Vec<_> = self.open.iter().map(|id| self.values[id.0].key).collect();
        keys.dedup();
        keys
    }

    pub(super) fn hide(&mut self, id: ValueId) {
        let step = self.step();
        let record = &mut self.values[id.0];
        record.hidden = record.hidden.min(step);
    }

    /// Nothing more can happen to the value in the cache.
    pub(super) fn close(&mut self, id: ValueId) {
        self.hide(id);
        let range = self.range(self.values[id.0].key);
        self.open.extract_if(range, |open| *open == id).for_each(drop);
    }

    pub(super) fn was_stored(&mut self, id: ValueId) {
        let record = &mut self.values[id.0];
        assert_ne!(record.stored, Known::No, "a refused or revoked value was stored: {record:?}");
        record.stored = Known::Yes;
    }

    pub fn reported(&mut self, key: KeyId, id: ValueId, cause: RemovalCause) {
        if cause == RemovalCause::NotStored {
            self.never_stored(id);
        } else {
            self.was_stored(id);
        }
        let record = &self.values[id.0];
        assert!(!self.closing, "dropping the cache gives no notices");
        assert_eq!(record.key, key, "a notice has another value's key");
        assert!(!record.reported, "a value was reported twice: {record:?}");

        let removed_by = |a_put: bool| {
            let mut effects = self.calls.iter().filter_map(|call| call.effect);
            effects.any(|it| it.removes(id, record) && matches!(it, Effect::Put(..)) == a_put)
        };
        let live = !record.times.has_expired(*self.readings.start());
        let (possible, count) = match cause {
            RemovalCause::Explicit => (live && removed_by(false), &mut self.notices.explicit),
            RemovalCause::Replaced => (live && removed_by(true), &mut self.notices.replaced),
            RemovalCause::Expired => (record.times.may_have_expired(), &mut self.notices.expired),
            RemovalCause::Evicted => {
                (live && self.pressure && record.pinned != Known::Yes, &mut self.notices.evicted)
            }
            RemovalCause::NotStored => (!record.is_inserted, &mut self.notices.not_stored),
            cause => panic!("the model does not know {cause:?}"),
        };
        assert!(possible, "{cause:?} is not a possible cause for {record:?}");
        *count += 1;
        self.values[id.0].reported = true;
        self.close(id);
    }

    pub fn copied(&mut self, id: ValueId) {
        self.values[id.0].copies += 1;
        self.copies += 1;
    }

    pub fn dropped(&mut self, id: ValueId) {
        self.copies -= 1;
        self.values[id.0].copies -= 1;
        let record = &self.values[id.0];
        if record.copies > 0 || self.closing {
            return;
        }
        if self.settings.listens {
            let owed = record.stored == Known::Yes && !record.reported;
            assert!(!owed, "a value was dropped with no notice: {record:?}");
        } else if self.is_certain(id) {
            let removing = self.call().effect.is_some_and(|it| it.removes(id, record));
            assert!(removing, "a resident value was dropped: {record:?}");
        }
        self.close(id);
    }
}
