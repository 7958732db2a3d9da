//! Judges what reads return.

use cache_core::EntryInfo;

use super::{KeyId, Model, ValueId};

impl Model {
    /// The call says whether its key had a live value.
    pub fn found(&mut self, found: bool) {
        let (call, key) = (self.call(), self.key());
        assert!(
            call.interrupted || call.present.allows(found),
            "found a value: {found}, but key {key} has {:?}",
            self.open[self.range(key)].iter().map(|id| &self.values[id.0]).collect::<Vec<_>>(),
        );
        if !found {
            // An entry may vanish, but never returns.
            for index in self.range(key) {
                if self.values[self.open[index].0].written < call.began {
                    self.hide(self.open[index]);
                }
            }
        }
    }

    /// The call returned this for its key.
    pub fn saw(&mut self, value: Option<ValueId>) {
        self.found(value.is_some());
        if let Some(id) = value {
            self.met(self.key(), id);
        }
    }

    /// The call may count as a use of its key, even if it goes on to panic.
    pub fn may_touch(&mut self) {
        let (now, moved) = (self.now(), self.clock_has_moved());
        for id in self.candidates(self.key()) {
            let times = &mut self.values[id.0].times;
            times.may_touch(now, self.settings.idle);
            if moved {
                times.blur();
            }
        }
    }

    /// As [`Self::saw`], after [`Self::may_touch`].
    pub fn hit(&mut self, value: Option<ValueId>) {
        self.saw(value);
        if let Some(id) = value {
            let now = *self.readings.start();
            self.values[id.0].times.touch(now, self.settings.idle);
        }
    }

    /// The last attempt of a `compute` was given `seen`, which must have held until its effect.
    pub fn built_on(&mut self, seen: Option<ValueId>) {
        let call = self.call();
        assert!(call.interrupted || call.present.allows(seen.is_some()), "a lost update");
        assert!(seen.is_none_or(|id| self.values[id.0].hidden > call.ready), "a lost update");
    }

    /// The call came upon this entry.
    pub fn met(&mut self, key: KeyId, id: ValueId) {
        self.was_stored(id);
        let record = &self.values[id.0];
        assert_eq!(record.key, key, "another key's value");
        assert!(record.hidden > self.call().began, "a value came back: {record:?}");
        assert!(!record.times.has_expired(*self.readings.start()), "expired: {record:?}");
    }

    pub fn walked(&self, at_start: &[ValueId], met: &[KeyId]) {
        for record in
            at_start.iter().filter(|&&id| self.is_certain(id)).map(|id| &self.values[id.0])
        {
            assert!(met.contains(&record.key), "a walk missed {record:?}");
        }
    }

    pub fn described(&mut self, info: Option<EntryInfo>) {
        self.found(info.is_some());
        let Some(info) = info.filter(|_| self.is_alone()) else { return };
        let expiry = info.expires_in.map_or(u64::MAX, |rest| self.now() + rest.as_nanos() as u64);
        let fits = |id: &ValueId| {
            let record = &self.values[id.0];
            record.weight == info.weight
                && record.pinned.allows(info.pinned)
                && record.times.may_expire_at(expiry)
        };
        assert!(self.candidates(self.key()).iter().any(fits), "{info:?} fits no value");
    }
}
