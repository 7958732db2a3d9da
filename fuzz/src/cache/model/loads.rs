//! Follows loads from claim to landing, and those who wait for them.

use cache_core::internal::LoadId;

use super::values::Known;
use super::{Call, Effect, KeyId, Model, NOT_YET, Step, ValueId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Landing {
    Loaded(ValueId),
    Absent,
    Failed,
    Abandoned,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    id: LoadId,
    key: KeyId,
    is_refresh: bool,
    queued: bool,
    claimed: Step,
    revoked: Step,
    may_be_revoked: bool,
    /// Whether a tag was invalidated meanwhile, so that later waiters may be told to try again.
    may_turn_away: bool,
    /// What its ticket's holder is telling the waiters, or has told them.
    landing: Option<Landing>,
    /// Whether a panic may have left them with [`Landing::Abandoned`] instead.
    panicked: bool,
    ended: Step,
}

#[derive(Clone, Copy, Debug)]
pub struct SeatId(pub usize);

/// One waiter.
pub(super) struct Seat {
    load: LoadId,
    asleep: bool,
}

impl Model {
    fn load(&mut self, id: LoadId) -> &mut Load {
        self.loads.iter_mut().rfind(|load| load.id == id).expect("a flight of no known load")
    }

    fn own_load(&mut self) -> &mut Load {
        self.load(self.call().ticket.expect("the call has a ticket"))
    }

    /// Whether nothing, the innermost call aside, can have revoked the load.
    fn is_valid(&self, load: &Load) -> bool {
        let mut outer = self.calls.iter().rev().skip(1).filter_map(|call| call.effect);
        load.revoked == NOT_YET && !load.may_be_revoked && !outer.any(|it| it.revokes(load.key))
    }

    fn unended_loads(&self, key: KeyId) -> impl Iterator<Item = &Load> {
        self.loads.iter().filter(move |load| load.key == key && load.ended == NOT_YET)
    }

    pub(super) fn revoke_loads(&mut self, effect: Effect, before: Step) {
        let step = self.step();
        for load in self.loads.iter_mut().filter(|load| effect.revokes(load.key)) {
            load.may_be_revoked = true;
            if let Effect::RemoveTagged(_) = effect {
                load.may_turn_away = true;
            } else if load.claimed < before {
                load.revoked = load.revoked.min(step);
            }
        }
    }

    pub fn claimed_value(&mut self, id: ValueId, due: bool) {
        self.hit(Some(id));
        let (record, now) = (&self.values[id.0], self.now());
        assert!(!due || record.times.refresh.may_have_come, "due too soon: {record:?}");
        if self.is_alone() && !self.unended_loads(record.key).any(|load| load.is_refresh) {
            assert!(due || now < record.times.refresh.latest, "refreshing stopped: {record:?}");
        }
    }

    pub fn claimed_ticket(&mut self, id: LoadId) {
        self.found(false);
        self.add_load(id, false);
    }

    pub fn claimed_refresh(&mut self, id: Option<LoadId>, only_if_due: bool) {
        let (key, now, alone) = (self.key(), self.now(), self.is_alone());
        let candidates = self.candidates(key);
        let mut refreshes = candidates.iter().map(|id| self.values[id.0].times.refresh);
        let Some(id) = id else {
            let loading = self
                .unended_loads(key)
                .any(|load| load.revoked == NOT_YET || only_if_due && load.is_refresh);
            let due = self.call().present == Known::Yes && refreshes.all(|at| at.latest <= now);
            return assert!(!alone || loading || only_if_due && !due, "a reload was denied");
        };
        assert!(!only_if_due || refreshes.any(|at| at.may_have_come), "a reload came too soon");
        if !only_if_due {
            // If it comes to nothing, the entry may stay due.
            candidates.iter().for_each(|id| self.values[id.0].times.refresh.may_have_come = true);
        }
        self.add_load(id, true);
    }

    fn add_load(&mut self, id: LoadId, is_refresh: bool) {
        let key = self.key();
        assert!(self.loads.iter().all(|load| load.id != id), "a load's id was used again");
        for load in self.unended_loads(key).filter(|load| load.landing.is_none()) {
            let overtaken = load.queued && !is_refresh;
            assert!(overtaken || !self.is_valid(load), "a second load beside {load:?}");
        }
        let claimed = self.step();
        self.revoke_loads(Effect::Revoke(key), claimed);
        self.loads.push(Load {
            id,
            key,
            is_refresh,
            queued: is_refresh,
            claimed,
            revoked: NOT_YET,
            may_be_revoked: false,
            may_turn_away: false,
            landing: None,
            panicked: false,
            ended: NOT_YET,
        });
    }

    pub fn claimed_flight(&mut self, id: LoadId) {
        self.found(false);
        let (load, began) = (*self.load(id), self.call().began);
        assert!(load.key == self.key() && !load.queued, "joined {load:?}");
        assert!(load.revoked.min(load.ended) > began, "joined a load older than a write: {load:?}");
    }

    pub fn take_ticket(&mut self, id: LoadId) {
        self.call_mut().ticket = Some(id);
        self.own_load().landing = Some(Landing::Abandoned);
    }

    pub fn keep_ticket(&mut self) {
        self.own_load().landing = None;
        self.call_mut().ticket = None;
    }

    pub fn started(&mut self, started: bool) {
        let load = *self.own_load();
        if started {
            // Once it has started, it reads the clock, which may call the cache.
            assert!(load.revoked > self.call().began, "a revoked load started");
            self.own_load().queued = false;
            self.keep_ticket();
        } else {
            assert!(!self.is_valid(&load), "a valid load could not start");
        }
    }

    pub fn landing(&mut self, landing: Landing) {
        self.own_load().landing = Some(landing);
        if landing == Landing::Failed {
            self.back_off(false);
        }
    }

    /// Allows for a failed reload, or if it is `certain`, insists on it.
    fn back_off(&mut self, certain: bool) {
        self.call_mut().adjusts = true;
        let (now, moved) = (self.now(), self.clock_has_moved());
        for index in self.range(self.key()) {
            let times = &mut self.values[self.open[index].0].times;
            let was_known = times.refresh.latest != u64::MAX;
            let after = times.backed_off(now);
            *times = if certain && was_known { after } else { times.or(after) };
            if moved {
                times.blur();
            }
        }
    }

    /// Whether the call ends a reload, whose value keeps the old one's idle deadline. If that has
    /// passed, the value is not stored.
    pub(super) fn inherits_idle_deadline(&self) -> bool {
        let is_own = |load: &Load| Some(load.id) == self.call().ticket;
        self.settings.idle.is_some()
            && self.loads.iter().any(|load| is_own(load) && load.is_refresh)
    }

    /// The call that ends a load has returned.
    pub fn landed(&mut self) {
        let load = *self.own_load();
        if let Some(Landing::Loaded(_)) = load.landing
            && self.settings.listens
        {
            let id = self.own_value();
            // It was stored, unless the listener has heard that it was not.
            if !self.values[id.0].reported {
                self.was_stored(id);
            }
        }
        let may_be_dropped = self.inherits_idle_deadline() || self.may_meet_a_turn();
        if load.revoked < self.call().ready {
            self.withdraw();
        } else if self.is_valid(&load) {
            match load.landing {
                Some(Landing::Loaded(_)) if may_be_dropped => {}
                Some(Landing::Loaded(_)) if !self.may_refuse(None) => self.stored(),
                Some(Landing::Failed) => self.back_off(self.is_alone()),
                _ => self.confirm(),
            }
        }
    }

    pub(super) fn end_load(&mut self, panicked: bool) {
        if self.call().ticket.is_some() {
            let ended = self.step();
            let load = self.own_load();
            *load = Load { panicked, ended, ..*load };
        }
    }

    pub(super) fn abandon_loads(&mut self) {
        let ended = self.step();
        for load in self.loads.iter_mut().filter(|load| load.ended == NOT_YET) {
            *load = Load { landing: Some(Landing::Abandoned), ended, ..*load };
        }
    }

    pub fn board(&mut self, load: LoadId) -> SeatId {
        self.seats.push(Seat { load, asleep: false });
        SeatId(self.seats.len() - 1)
    }

    /// The waiter is owed no wake-up until a poll next says `Pending`.
    pub fn wake(&mut self, seat: SeatId) {
        self.seats[seat.0].asleep = false;
    }

    pub fn polled(&mut self, seat: SeatId, landing: Option<Landing>) {
        self.seats[seat.0].asleep = landing.is_none();
        let load = *self.load(self.seats[seat.0].load);
        let cut_short = load.panicked || load.ended == NOT_YET && load.landing.is_some();
        let untagging = |call: &Call| matches!(call.effect, Some(Effect::RemoveTagged(_)));
        let turned_away = load.may_turn_away || self.calls.iter().any(untagging);
        let possible = match landing {
            None => load.ended == NOT_YET,
            Some(Landing::Abandoned) if cut_short || turned_away && load.landing.is_some() => true,
            _ => landing == load.landing,
        };
        assert!(possible, "a waiter got {landing:?} from {load:?}");
    }

    pub fn audit_flights(&self) {
        for seat in self.seats.iter().filter(|seat| seat.asleep) {
            let waiting = |load: &Load| load.id == seat.load && load.ended == NOT_YET;
            assert!(self.loads.iter().any(waiting), "a waiter was never woken");
        }
    }
}
