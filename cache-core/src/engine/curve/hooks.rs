//! Where the engine tells its [`Curve`](super::Curve) of what happens, and asks it.

use super::Original;
use super::miniature::{Caller, Description, Settings};
use super::recorder::{Event, Recorder};
use crate::engine::Engine;
use crate::engine::commit::Write;
use crate::engine::tags::Tag;
use crate::hash::{KeyHash, ShortHash};
use crate::platform::{Lookups, Platform};
use crate::raw::slot::{Shape, Slot};
use crate::time::{Lifetime, Tick};

/// A thread has the recorder review on one miss in this many, whether or not any key is sampled.
const MISSES_PER_PULSE: u64 = 1024;
/// And during a rest, on one hit in this many.
const HITS_PER_PULSE: u64 = 1 << 14;
/// The miniatures know this many of an entry's tags, which bounds their memory.
const MOST_TAGS: usize = 4;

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
    pub(crate) fn count_miss(&self, hash: impl FnOnce() -> KeyHash, caller: Caller) {
        if let Some(nth) = self.platform.count_miss().filter(|_| self.curve.is_recording()) {
            self.sample_miss(hash(), caller);
            if nth.is_multiple_of(MISSES_PER_PULSE) {
                self.pulse();
            }
        }
    }

    /// Counts a hit of a value that was peeked at, or that is stale. To the curve that is like a miss: it
    /// stores nothing by itself, and each miniature has its own answer.
    pub(crate) fn count_passing_hit(&self, hash: impl FnOnce() -> KeyHash, caller: Caller) {
        self.platform.count_hit();
        if self.curve.is_recording() {
            self.sample_miss(hash(), caller);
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
            (Some(at), Some(&written)) => description.expire_at(Some(at.get()), written),
            (Some(_), None) => {}
            (None, _) => description.lifetime.expire = None,
        }
        self.record_event(Event::Hit(slot.header().hash, description), self.read_clock());
    }

    #[inline(always)]
    fn sample_miss(&self, hash: KeyHash, caller: Caller) {
        if self.samples(hash.short()) {
            self.replay_miss(hash.short(), caller);
        }
    }

    #[cold]
    #[inline(never)]
    fn replay_miss(&self, hash: ShortHash, caller: Caller) {
        self.record_event(Event::Miss(hash, caller), self.read_clock());
    }

    /// Has the curve catch up with the lookups that have passed, and with any new setting.
    #[inline]
    pub(in crate::engine) fn pulse(&self) {
        if P::COUNTS_LOOKUPS && self.curve.is_recording() {
            self.record_event(Event::Pulse, self.read_clock());
        }
    }

    /// Samples a write, stored or refused. May be called under a shard's lock.
    #[inline(always)]
    pub(in crate::engine) fn sample_store(&self, write: &Write, now: Tick) {
        if self.samples(write.draft.hash) {
            self.record_store(write, now);
        }
    }

    #[cold]
    #[inline(never)]
    fn record_store(&self, Write { draft, tags, .. }: &Write, now: Tick) {
        let mut description = self.description(draft.weight, draft.cost);
        description.expire_at(draft.shape.has(Shape::DEADLINE).then_some(draft.deadline), now);
        let mut first = [Tag(0); MOST_TAGS];
        let len = first.iter_mut().zip(tags.iter()).map(|(place, tag)| *place = tag).count();
        self.record_event(Event::Store(draft.hash, description, &first[..len]), now);
    }

    pub(in crate::engine) fn sample_retiming(
        &self,
        hash: ShortHash,
        lifetime: Lifetime,
        now: Tick,
    ) {
        if self.samples(hash) {
            self.record_event(Event::Retiming(hash, lifetime), now);
        }
    }

    pub(in crate::engine) fn sample_tag_invalidation(&self, tag: Tag) {
        if P::COUNTS_LOOKUPS && self.curve.is_sampling() {
            self.record_event(Event::TagInvalidation(tag), self.read_clock());
        }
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
        self.consult_curve(Recorder::clear);
    }

    pub(crate) fn hit_ratio_at(&self, capacity: u64) -> Option<f64> {
        // A quarter may have been rounded down.
        let is_quarter = capacity == self.capacity() / 4;
        let scale = capacity as f64 / self.capacity() as f64;
        let scale = if is_quarter { scale.max(0.25) } else { scale };
        self.consult_curve(|recorder| recorder.hit_ratio_at(scale))?
    }

    fn consult_curve<R>(&self, with: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
        let now = (P::COUNTS_LOOKUPS && self.curve.is_recording()).then(|| self.read_clock())?;
        self.curve.consult(self, now, &|| _ = self.platform.pause(0), with)
    }

    #[inline(always)]
    fn samples(&self, hash: ShortHash) -> bool {
        P::COUNTS_LOOKUPS && self.curve.samples(hash)
    }

    #[inline(never)]
    fn record_event(&self, event: Event<'_>, now: Tick) {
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
            ttl: self.config.current_lifetime().expire,
            idle: self.config.after_access.map(|_| self.config.idle()),
            stale_window: self.config.stale_window,
        }
    }

    fn lookups(&self) -> Lookups {
        Engine::lookups(self)
    }
}
