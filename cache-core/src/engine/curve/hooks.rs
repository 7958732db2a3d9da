//! Where the engine tells its [`Curve`](super::Curve) of what happens, and asks it.

use super::Original;
use super::miniature::{Description, Settings};
use super::recorder::{Event, Recorder};
use crate::engine::Engine;
use crate::hash::{KeyHash, ShortHash};
use crate::platform::{Lookups, Platform};
use crate::raw::slot::{Draft, Slot};
use crate::time::Tick;

/// A thread has the recorder review on one miss in this many, whether or not any key is sampled.
const MISSES_PER_PULSE: u64 = 1024;
const HITS_PER_PULSE: u64 = 1 << 16;

/// Whether a thread's `nth` hit is to [pulse](Engine::pulse).
#[inline(always)]
pub(in crate::engine) fn is_pulse(nth: u64) -> bool {
    nth.is_multiple_of(HITS_PER_PULSE)
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// The hits and misses that have been counted.
    pub(crate) fn lookups(&self) -> Lookups {
        let counted = self.platform.lookups();
        Lookups { hits: counted.hits + self.readers.hits(), ..counted }
    }

    /// Counts a caller's miss, if the platform counts lookups, and samples it.
    #[inline(always)]
    pub(crate) fn count_miss(&self, hash: impl FnOnce() -> KeyHash) {
        if let Some(nth) = self.platform.count_miss().filter(|_| self.curve.is_recording()) {
            self.sample_miss(hash(), nth);
        }
    }

    #[inline(always)]
    pub(in crate::engine) fn sample_hit(&self, slot: Slot<'_>) {
        if P::COUNTS_LOOKUPS && self.curve.samples_hit(slot.header().hash) {
            self.record_hit(slot);
        }
    }

    #[cold]
    #[inline(never)]
    fn record_hit(&self, slot: Slot<'_>) {
        let mut description = self.description(slot.weight(), slot.cost().copied().unwrap_or(0));
        // An entry that does not say when it was written has the cache's own lifetime.
        match (slot.deadline(), slot.written()) {
            (Some(deadline), Some(&written)) => description.expire_at(deadline.get(), written),
            (Some(_), None) => {}
            (None, _) => description.lifetime.expire = None,
        }
        self.record_event(Event::Hit(slot.header().hash, description), self.now());
    }

    /// `nth` counts the calling thread's misses.
    #[inline(never)]
    fn sample_miss(&self, hash: KeyHash, nth: u64) {
        if self.samples(hash.short()) {
            self.record_event(Event::Miss(hash.short()), self.now());
        } else if nth.is_multiple_of(MISSES_PER_PULSE) {
            self.pulse();
        }
    }

    /// Tells the curve that many lookups have passed.
    #[inline]
    pub(in crate::engine) fn pulse(&self) {
        if P::COUNTS_LOOKUPS && self.curve.is_recording() {
            self.record_event(Event::Pulse, Tick::ZERO);
        }
    }

    /// May be called under a shard's lock.
    #[inline(always)]
    pub(in crate::engine) fn sample_store(&self, draft: &Draft) {
        if self.samples(draft.hash) {
            self.record_store(draft);
        }
    }

    #[cold]
    #[inline(never)]
    fn record_store(&self, draft: &Draft) {
        let mut description = self.description(draft.weight, draft.cost);
        description.expire_at(draft.deadline, draft.written);
        self.record_event(Event::Store(draft.hash, description), draft.written);
    }

    /// May be called under a shard's lock.
    #[inline]
    pub(in crate::engine) fn sample_invalidation(&self, hash: ShortHash) {
        if self.samples(hash) {
            self.record_event(Event::Invalidation(hash), Tick::ZERO);
        }
    }

    /// Tells the curve that every key has been invalidated, also those that only a larger cache would have.
    pub(in crate::engine) fn clear_curve(&self) {
        if P::COUNTS_LOOKUPS {
            self.curve.consult(self, &|| _ = self.platform.pause(0), Recorder::clear);
        }
    }

    pub(crate) fn hit_ratio_at(&self, capacity: u64) -> Option<f64> {
        // A quarter may have been rounded down.
        let is_quarter = capacity == self.capacity() / 4;
        let scale = capacity as f64 / self.capacity() as f64;
        let scale = if is_quarter { scale.max(0.25) } else { scale };
        let pause = || _ = self.platform.pause(0);
        self.curve.consult(self, &pause, |recorder| recorder.hit_ratio_at(scale))?
    }

    #[inline(always)]
    fn samples(&self, hash: ShortHash) -> bool {
        P::COUNTS_LOOKUPS && self.curve.samples(hash)
    }

    #[inline(never)]
    fn record_event(&self, event: Event, now: Tick) {
        self.curve.record(self, event, now);
    }

    /// That of an entry with the cache's own lifetime.
    fn description(&self, weight: u64, cost: u64) -> Description {
        Description { weight, cost, lifetime: self.config.current_lifetime() }
    }
}

impl<K, V, P: Platform> Original for Engine<K, V, P> {
    fn settings(&self) -> Settings {
        Settings {
            capacity: self.capacity(),
            budget: self.budget.max(),
            is_weighted: self.is_weighted(),
            has_costs: self.config.cost.is_some(),
            by_recency: self.config.by_recency,
            idle: self.config.after_access.map(|_| self.config.idle()),
            stale_window: self.config.stale_window,
        }
    }

    fn lookups(&self) -> Lookups {
        Engine::lookups(self)
    }
}
