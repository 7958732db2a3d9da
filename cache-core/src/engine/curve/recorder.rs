//! Replays the [`Sample`] on the miniatures, and counts their misses.
//!
//! While its [`Allowance`] of work is spent the recorder *rests*: it samples nothing, and the curve keeps its
//! shape. Miniatures that have missed traffic, in a rest or in a narrower sample, *warm up* before they count.

use alloc::vec::Vec;

use super::allowance::Allowance;
use super::estimate::{Estimate, OWN, SCALES};
use super::miniature::{Caller, Description, Miniature, Read, ReplayClock, Settings};
use super::sample::{Sample, USUAL_KEYS, Width};
use super::{Original, QuietKeys};
use crate::engine::tags::Tag;
use crate::hash::ShortHash;
use crate::platform::Lookups;
use crate::time::{Clock, Lifetime, Tick};

/// The miniatures together may hold this many cachefuls. Their scales add up to a little less.
const MOST_CACHEFULS: usize = 18;

/// The estimate is of this many of the latest lookups for each entry of the cache.
const SPAN_PER_ENTRY: f64 = 128.0;
/// There is an estimate after this many sampled lookups, and at least so many for each sampled entry.
const FEWEST_SAMPLES: f64 = 1024.0;
const FEWEST_LOOKUPS_PER_ENTRY: f64 = 4.0;
/// An estimate is young until it has moved on by this many spans, and so has left the cold start behind.
const SPANS_OF_YOUTH: f64 = 1.5;
/// After this many misses in a row that nobody fills, a miniature's own misses are not filled either.
const MOST_UNFILLED: u32 = 32;
/// Miniatures that have missed some traffic are given this many calls for each entry to catch up.
const WARM_UP_PER_ENTRY: f64 = 4.0;

/// After a rest, each lookup stands for this many more until the rest is made up for.
const CATCHING_UP: f64 = 7.0;

const EVENTS_PER_REVIEW: u32 = 256;
/// Inserts settle hits, so after this many changes the quiet keys must be heard again.
const CHANGES_PER_QUIET: u32 = 16;
/// Places for keys that have been missed, and not yet stored.
const AWAITED_KEYS: usize = 256;
/// The miniatures follow a budget that has moved by more than itself over this.
const BUDGET_DRIFT: u64 = 64;
/// Counts are of no use once the capacity has moved by more than itself over this.
const CAPACITY_DRIFT: u64 = 8;

/// What has happened in the real cache.
#[derive(Clone, Copy)]
pub(super) enum Event<'a> {
    /// A live value was found and used.
    Hit(ShortHash, Description),
    /// Any other lookup.
    Miss(ShortHash, Caller),
    Store(ShortHash, Description, &'a [Tag]),
    Retiming(ShortHash, Lifetime),
    Invalidation(ShortHash),
    TagInvalidation(Tag),
    /// Many lookups have passed, sampled or not, or a setting has changed.
    Pulse,
}

/// What has been counted since the last review.
#[derive(Default)]
struct Interval {
    events: u32,
    dropped: u32,
    hits: u32,
    /// Changes to a miniature.
    changes: u32,
    misses: [u32; SCALES.len()],
    real_misses: u32,
    fills: u32,
    /// Stores that fill no miss.
    writes: u32,
}

pub(super) struct Recorder {
    /// By [`SCALES`], and none before the first event.
    miniatures: Vec<Miniature>,
    clock: ReplayClock,
    /// Those that the miniatures have, but for the capacity, which is that of the counts.
    settings: Option<Settings>,
    sample: Sample,
    /// That of the latest miss. A hit does not tell what its caller would have done.
    caller: Caller,
    /// Misses since the last that was loaded or filled.
    unfilled: u32,
    /// A store of one of these is a miss being filled, which a cache that hit would not have done.
    awaited: [u32; AWAITED_KEYS],
    changes_since_quiet: u32,
    /// The first keys to be hit after the last two reviews, when none is quiet. A very hot key is both.
    first_hits: [Option<ShortHash>; 2],
    interval: Interval,
    /// The cache's lookups at the last review.
    reviewed: Lookups,
    estimate: Estimate,
    /// Sampled lookups and writes that are still to go uncounted.
    warm_up: f64,
    /// Counted lookups of the keys that are still sampled.
    samples: f64,
    /// Whether those have once been enough.
    is_known: bool,
    /// Lookups of the last rest that the estimate has not moved on by.
    rested: f64,
    allowance: Allowance,
}

impl Default for Recorder {
    fn default() -> Self {
        Self {
            miniatures: Vec::new(),
            clock: ReplayClock::default(),
            settings: None,
            sample: Sample::default(),
            caller: Caller::Reading,
            unfilled: 0,
            awaited: [0; AWAITED_KEYS],
            changes_since_quiet: 0,
            first_hits: [None; 2],
            interval: Interval::default(),
            reviewed: Lookups::default(),
            estimate: Estimate::default(),
            warm_up: 0.0,
            samples: 0.0,
            is_known: false,
            rested: 0.0,
            allowance: Allowance::default(),
        }
    }
}

impl Recorder {
    /// Lower hashes are sampled now.
    pub(super) fn threshold(&self) -> u32 {
        if self.allowance.is_resting() { 0 } else { self.sample.threshold() }
    }

    /// The estimate for `scale` times the capacity, if enough has been seen.
    pub(super) fn hit_ratio_at(&self, scale: f64) -> Option<f64> {
        self.estimate.hit_ratio_at(scale).filter(|_| self.is_known)
    }

    /// A key that seems to have most of the sample's hits.
    pub(super) fn hot_key(&self) -> Option<ShortHash> {
        self.first_hits[1].filter(|_| self.first_hits[0] == self.first_hits[1])
    }

    pub(super) fn note_dropped(&mut self, events: u32) {
        self.interval.dropped = self.interval.dropped.saturating_add(events);
    }

    /// Empties the miniatures, as the real cache has been. They are then as warm as it is.
    pub(super) fn clear(&mut self) {
        self.miniatures.iter().for_each(|miniature| miniature.keep_below(0));
        self.warm_up = 0.0;
    }

    pub(super) fn record(
        &mut self,
        original: &dyn Original,
        event: Event<'_>,
        now: Tick,
        quiet: &QuietKeys,
    ) {
        if self.miniatures.is_empty() {
            self.follow(original.settings());
        }
        self.clock.advance_to(now);
        let (threshold, changes) = (self.threshold(), self.interval.changes);
        match event {
            Event::Hit(hash, description) if hash.0 < threshold => {
                self.hit(hash, description, quiet)
            }
            Event::Miss(hash, caller) if hash.0 < threshold => self.miss(hash, caller),
            Event::Store(hash, description, tags) if hash.0 < threshold => {
                self.store(hash, description, tags)
            }
            Event::Retiming(hash, lifetime) if hash.0 < threshold => {
                self.miniatures.iter().for_each(|miniature| miniature.set_lifetime(hash, lifetime));
                self.interval.changes += SCALES.len() as u32;
            }
            Event::Invalidation(hash) if hash.0 < threshold => {
                self.miniatures.iter().for_each(|miniature| miniature.remove(hash));
            }
            Event::TagInvalidation(tag) if threshold > 0 => {
                let removed: usize = self.miniatures.iter().map(|it| it.remove_tagged(tag)).sum();
                self.interval.changes += removed as u32;
            }
            Event::Pulse => return self.review(original, now, quiet),
            _ => return,
        }
        self.changes_since_quiet += self.interval.changes - changes;
        if self.changes_since_quiet >= CHANGES_PER_QUIET {
            self.changes_since_quiet = 0;
            quiet.clear();
        }
        self.interval.events += 1;
        if self.interval.events >= EVENTS_PER_REVIEW || self.sample.is_too_wide(self.width()) {
            self.review(original, now, quiet);
        }
    }

    /// A cache that missed would have loaded the entry that the real one has, if misses are loaded at all.
    fn hit(&mut self, hash: ShortHash, description: Description, quiet: &QuietKeys) {
        if self.interval.hits == 0 {
            self.first_hits = [self.first_hits[1], Some(hash)];
        }
        self.interval.hits += 1;
        let reads = self.read(hash, self.caller);
        if reads.iter().all(|&read| read == Read::Saturated) {
            quiet.insert(hash);
        }
        if self.unfilled >= MOST_UNFILLED {
            return;
        }
        for (miniature, _) in self.miniatures.iter().zip(reads).filter(|it| it.1.loads()) {
            miniature.insert(hash, description, &[]);
            self.interval.changes += 1;
        }
    }

    fn miss(&mut self, hash: ShortHash, caller: Caller) {
        self.read(hash, caller);
        self.unfilled = match caller {
            Caller::Peeking => return,
            Caller::Reading => self.unfilled.saturating_add(1),
            Caller::Loading { .. } => 0,
        };
        self.caller = caller;
        self.awaited[hash.0 as usize % AWAITED_KEYS] = hash.0;
        self.interval.real_misses += 1;
    }

    fn read(&mut self, hash: ShortHash, caller: Caller) -> [Read; SCALES.len()] {
        core::array::from_fn(|nth| {
            let read = self.miniatures[nth].read(hash, caller);
            self.interval.misses[nth] += u32::from(read == Read::Miss);
            read
        })
    }

    fn store(&mut self, hash: ShortHash, description: Description, tags: &[Tag]) {
        let awaited = &mut self.awaited[hash.0 as usize % AWAITED_KEYS];
        let is_fill = *awaited == hash.0;
        if is_fill {
            (*awaited, self.unfilled) = (0, 0);
            self.interval.fills += 1;
        } else {
            self.interval.writes += 1;
        }
        for miniature in self.miniatures.iter().filter(|it| !is_fill || it.would_load(hash)) {
            miniature.insert(hash, description, tags);
            self.interval.changes += 1;
        }
    }

    /// The sampled entries of a cache of the real one's size.
    fn entries(&self) -> f64 {
        self.miniatures.get(OWN).map_or(0, Miniature::len) as f64
    }

    fn width(&self) -> Width {
        let all: usize = self.miniatures.iter().map(Miniature::len).sum();
        Width {
            keys: self.miniatures[OWN].len().max(all / MOST_CACHEFULS),
            has_tags: self.miniatures.iter().any(Miniature::has_had_tags),
            has_unequal_entries: self.settings.is_some_and(|it| it.is_weighted || it.has_costs),
        }
    }

    /// Adds the interval to the estimate, and adapts to the cache as it is `now`.
    pub(super) fn review(&mut self, original: &dyn Original, now: Tick, quiet: &QuietKeys) {
        self.clock.advance_to(now);
        let lookups = original.lookups();
        let new = lookups.since(core::mem::replace(&mut self.reviewed, lookups));
        let interval = core::mem::take(&mut self.interval);
        self.count(new, &interval);
        self.follow(original.settings());
        if !self.allowance.is_resting() {
            self.fit_sample(new);
        }
        self.spend(new, &interval);
        quiet.clear();
    }

    fn samples_per_span(&self) -> f64 {
        SPAN_PER_ENTRY * self.entries().max(USUAL_KEYS)
    }

    fn count(&mut self, new: Lookups, interval: &Interval) {
        let span = self.samples_per_span() / self.sample.rate();
        self.estimate.real.add(new.total(), [new.misses as f64], span);
        if self.allowance.is_resting() {
            self.rested = (self.rested + new.total()).min(span);
            return;
        }
        let (taken, dropped) = (f64::from(interval.events.max(1)), f64::from(interval.dropped));
        let rate = self.sample.rate() * taken / (taken + dropped);
        let samples = new.total() * rate;
        // With few events between reviews, one interval can be far longer than the warm-up.
        let is_warming_up = self.warm_up > samples / 4.0;
        self.warm_up = (self.warm_up - samples - f64::from(interval.writes)).max(0.0);
        if is_warming_up {
            return;
        }
        let made_up = self.rested.min(CATCHING_UP * new.total());
        let stretch = 1.0 + made_up / new.total().max(1.0);
        let misses = interval.misses.map(|misses| f64::from(misses) / rate * stretch);
        self.estimate.simulated.add(new.total() + made_up, misses, span);
        self.rested -= made_up;
        self.samples += samples;
        self.is_known |=
            self.samples >= FEWEST_SAMPLES.max(FEWEST_LOOKUPS_PER_ENTRY * self.entries());
    }

    /// Pays for the interval, and starts or ends a rest.
    fn spend(&mut self, new: Lookups, interval: &Interval) {
        let was_resting = self.allowance.is_resting();
        // A rest would keep the shape of the cold start.
        let is_mature = self.samples >= SPANS_OF_YOUTH * self.samples_per_span();
        let estimate = self.hit_ratio_at(1.0).filter(|_| is_mature);
        self.allowance.note_fills(interval.fills, interval.real_misses);
        self.allowance.settle(new, self.clock.now(), interval.events + interval.changes, estimate);
        if was_resting && !self.allowance.is_resting() {
            self.begin_warm_up();
        }
    }

    fn begin_warm_up(&mut self) {
        self.warm_up = WARM_UP_PER_ENTRY * self.entries().max(USUAL_KEYS);
    }

    /// Narrows or widens the sample, after `new` lookups.
    fn fit_sample(&mut self, new: Lookups) {
        self.miniatures.iter().for_each(Miniature::remove_expired);
        let width = self.width();
        if self.sample.is_too_wide(width) {
            self.samples *= self.sample.narrow();
            self.miniatures.iter().for_each(|it| it.keep_below(self.sample.threshold()));
            self.resize();
        } else if self.sample.widen_if_sparse(width, new.total()) {
            self.resize();
            self.begin_warm_up();
        }
    }

    fn resize(&mut self) {
        let budget = self.settings.map_or(0, |settings| settings.budget) as f64;
        for (miniature, scale) in self.miniatures.iter_mut().zip(SCALES) {
            miniature.resize(budget * scale, self.sample.rate());
        }
    }

    /// Keeps up with changes to the cache's settings.
    fn follow(&mut self, new: Settings) {
        let Some(old) = self.settings.filter(|old| (old.idle, old.ttl) == (new.idle, new.ttl))
        else {
            return self.rebuild(new);
        };
        if old.capacity.abs_diff(new.capacity) > old.capacity / CAPACITY_DRIFT {
            self.settings = Some(new);
            self.resize();
            if self.sample.widen(self.width().keys, old.capacity as f64 / new.capacity as f64) {
                self.resize();
            }
            self.restart_counts();
        } else if old.budget.abs_diff(new.budget) > old.budget / BUDGET_DRIFT {
            self.settings = Some(Settings { budget: new.budget, ..old });
            self.resize();
        }
    }

    fn rebuild(&mut self, settings: Settings) {
        // At first the real cache is as cold as they are.
        if self.settings.replace(settings).is_some() {
            self.restart_counts();
        }
        self.miniatures.clear();
        let new = |scale| Miniature::new(settings, scale, self.sample.rate(), self.clock.clone());
        self.miniatures.extend(SCALES.map(new));
    }

    fn restart_counts(&mut self) {
        (self.estimate, self.samples, self.is_known, self.rested) = Default::default();
        self.begin_warm_up();
    }
}
