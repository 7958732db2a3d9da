//! Replays the sample on the miniatures, and decides how large it is and when it is taken.
//!
//! The sample starts as all keys, and narrows as the cache fills. While its [`Allowance`] of work is spent the
//! recorder *rests*: it samples nothing, and the curve keeps its shape.

use alloc::vec::Vec;

use super::allowance::Allowance;
use super::estimate::{Estimate, OWN, Recent, SCALES};
use super::miniature::{Description, Miniature, Read, ReplayClock, Settings};
use super::{Original, QuietKeys};
use crate::hash::ShortHash;
use crate::platform::Lookups;
use crate::time::Tick;

/// The sample narrows when the miniature of the cache's own size has more entries than this.
const MOST_ENTRIES: usize = 200;
/// A sample of less than [`CHEAP_RATE`] costs next to nothing, and may have as many as memory allows.
const MOST_CHEAP_ENTRIES: usize = 512;
const CHEAP_RATE: f64 = 1.0 / 1024.0;
/// It also narrows when the largest miniature has this many times as many.
const LARGEST_PER_OWN: usize = 10;
const NARROWING: f64 = 0.8;
/// It starts again this many times as wide, when it would still not be too wide then.
const WIDENING: usize = 8;

/// The estimate is of this many of the latest lookups for each entry of the cache.
const SPAN_PER_ENTRY: f64 = 128.0;
/// There is an estimate after this many sampled lookups, and at least so many for each sampled entry.
const FEWEST_SAMPLES: f64 = 2048.0;
const FEWEST_LOOKUPS_PER_ENTRY: f64 = 4.0;
/// Miniatures that have missed some traffic are given this many lookups for each entry to catch up.
const WARM_UP_PER_ENTRY: f64 = 4.0;

/// After a rest, each lookup stands for this many more until the rest is made up for.
const CATCHING_UP: f64 = 7.0;

const EVENTS_PER_REVIEW: u32 = 256;
/// Inserts settle hits, so after this many the quiet keys must be heard again.
const INSERTS_PER_QUIET: u32 = 16;
/// Places for keys that have been missed, and not yet stored.
const AWAITED_KEYS: usize = 256;
/// The miniatures follow a budget that has moved by more than itself over this.
const BUDGET_DRIFT: u64 = 64;
/// Counts are of no use once the capacity has moved by more than itself over this.
const CAPACITY_DRIFT: u64 = 8;

/// What has happened in the real cache.
#[derive(Clone, Copy)]
pub(super) enum Event {
    Hit(ShortHash, Description),
    Miss(ShortHash),
    Store(ShortHash, Description),
    Invalidation(ShortHash),
    /// Many lookups have passed, sampled or not.
    Pulse,
}

/// What has been counted since the last review.
#[derive(Default)]
struct Interval {
    events: u32,
    dropped: u32,
    inserts: u32,
    misses: [u32; SCALES.len()],
    real_misses: u32,
    fills: u32,
}

pub(super) struct Recorder {
    /// By [`SCALES`], and none before the first event.
    miniatures: Vec<Miniature>,
    clock: ReplayClock,
    /// Those that the miniatures have, but for the capacity, which is that of the counts.
    settings: Option<Settings>,
    /// The part of all keys that is sampled.
    rate: f64,
    /// A store of one of these is a miss being filled, which a cache that hit would not have done.
    awaited: [u32; AWAITED_KEYS],
    inserts_since_quiet: u32,
    interval: Interval,
    /// The cache's lookups at the last review.
    reviewed: Lookups,
    estimate: Estimate,
    /// Sampled lookups that are still to go uncounted.
    warm_up: f64,
    /// Sampled lookups in the estimate.
    samples: f64,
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
            rate: 1.0,
            awaited: [0; AWAITED_KEYS],
            inserts_since_quiet: 0,
            interval: Interval::default(),
            reviewed: Lookups::default(),
            estimate: Estimate::default(),
            warm_up: 0.0,
            samples: 0.0,
            rested: 0.0,
            allowance: Allowance::default(),
        }
    }
}

impl Recorder {
    /// Lower hashes are sampled now.
    pub(super) fn threshold(&self) -> u32 {
        if self.allowance.is_resting() { 0 } else { self.widest_hash() }
    }

    fn widest_hash(&self) -> u32 {
        (self.rate * f64::from(u32::MAX)) as u32
    }

    /// The estimate for `scale` times the capacity, if enough has been seen.
    pub(super) fn hit_ratio_at(&self, scale: f64) -> Option<f64> {
        let enough = FEWEST_SAMPLES.max(FEWEST_LOOKUPS_PER_ENTRY * self.entries());
        self.estimate.hit_ratio_at(scale).filter(|_| self.samples >= enough)
    }

    pub(super) fn note_dropped(&mut self, events: u32) {
        self.interval.dropped = self.interval.dropped.saturating_add(events);
    }

    /// Empties the miniatures, as the real cache has been.
    pub(super) fn clear(&mut self) {
        self.miniatures.iter().for_each(|miniature| miniature.keep_below(0));
        self.warm_up = WARM_UP_PER_ENTRY * MOST_ENTRIES as f64;
    }

    pub(super) fn record(
        &mut self,
        original: &dyn Original,
        event: Event,
        now: Tick,
        quiet: &QuietKeys,
    ) {
        if self.miniatures.is_empty() {
            self.follow(original.settings());
        }
        self.clock.advance_to(now);
        let (threshold, inserts) = (self.threshold(), self.interval.inserts);
        match event {
            Event::Hit(hash, description) if hash.0 < threshold => {
                self.hit(hash, description, quiet)
            }
            Event::Miss(hash) if hash.0 < threshold => self.miss(hash),
            Event::Store(hash, description) if hash.0 < threshold => self.store(hash, description),
            Event::Invalidation(hash) if hash.0 < threshold => {
                self.miniatures.iter().for_each(|miniature| miniature.remove(hash));
            }
            Event::Pulse => return self.review(original, quiet),
            _ => return,
        }
        self.inserts_since_quiet += self.interval.inserts - inserts;
        if self.inserts_since_quiet >= INSERTS_PER_QUIET {
            self.inserts_since_quiet = 0;
            quiet.clear();
        }
        self.interval.events += 1;
        if self.interval.events >= EVENTS_PER_REVIEW || self.is_too_wide() {
            self.review(original, quiet);
        }
    }

    /// A smaller cache that missed would have loaded the entry that the real one has.
    fn hit(&mut self, hash: ShortHash, description: Description, quiet: &QuietKeys) {
        let reads = self.read(hash);
        if reads.iter().all(|&read| read == Read::Saturated) {
            quiet.insert(hash);
        }
        for (miniature, _) in self.miniatures.iter().zip(reads).filter(|it| it.1 == Read::Miss) {
            miniature.insert(hash, description);
            self.interval.inserts += 1;
        }
    }

    fn miss(&mut self, hash: ShortHash) {
        self.read(hash);
        self.awaited[hash.0 as usize % AWAITED_KEYS] = hash.0;
        self.interval.real_misses += 1;
    }

    fn read(&mut self, hash: ShortHash) -> [Read; SCALES.len()] {
        core::array::from_fn(|nth| {
            let read = self.miniatures[nth].read(hash);
            self.interval.misses[nth] += u32::from(read == Read::Miss);
            read
        })
    }

    fn store(&mut self, hash: ShortHash, description: Description) {
        let awaited = &mut self.awaited[hash.0 as usize % AWAITED_KEYS];
        let is_fill = *awaited == hash.0;
        if is_fill {
            *awaited = 0;
            self.interval.fills += 1;
        }
        for miniature in self.miniatures.iter().filter(|it| !is_fill || it.would_load(hash)) {
            miniature.insert(hash, description);
            self.interval.inserts += 1;
        }
    }

    /// The sampled entries of a cache of the real one's size.
    fn entries(&self) -> f64 {
        self.miniatures.get(OWN).map_or(0, Miniature::len) as f64
    }

    /// What the miniatures hold, in entries of the one of the cache's own size.
    fn width(&self) -> usize {
        let largest = self.miniatures[SCALES.len() - 1].len() / LARGEST_PER_OWN;
        self.miniatures[OWN].len().max(largest)
    }

    fn is_too_wide(&self) -> bool {
        self.width() > if self.rate > CHEAP_RATE { MOST_ENTRIES } else { MOST_CHEAP_ENTRIES }
    }

    /// Adds the interval to the estimate, and adapts to the cache as it is now.
    pub(super) fn review(&mut self, original: &dyn Original, quiet: &QuietKeys) {
        let lookups = original.lookups();
        let new = lookups.since(core::mem::replace(&mut self.reviewed, lookups));
        let interval = core::mem::take(&mut self.interval);
        self.count(new, &interval);
        self.follow(original.settings());
        if self.is_too_wide() {
            self.narrow();
        } else if self.is_too_narrow() {
            self.rate = (self.rate * WIDENING as f64).min(1.0);
            self.rebuild(original.settings());
        }
        self.spend(new, &interval);
        quiet.clear();
    }

    /// Whether the cache has come to hold far fewer entries, and not just been emptied a moment ago.
    fn is_too_narrow(&self) -> bool {
        let is_settled = self.warm_up == 0.0 && !self.allowance.is_resting();
        self.rate < 1.0 && is_settled && self.width() * WIDENING < MOST_ENTRIES
    }

    fn count(&mut self, new: Lookups, interval: &Interval) {
        let entries = self.entries().max(MOST_ENTRIES as f64 * NARROWING);
        let span = SPAN_PER_ENTRY * entries / self.rate;
        self.estimate.real.add(new.total(), [new.misses as f64], span);
        if self.allowance.is_resting() {
            self.rested = (self.rested + new.total()).min(span);
            return;
        }
        let (taken, dropped) = (f64::from(interval.events.max(1)), f64::from(interval.dropped));
        let rate = self.rate * taken / (taken + dropped);
        if self.warm_up > 0.0 {
            self.warm_up = (self.warm_up - new.total() * rate).max(0.0);
        } else {
            let made_up = self.rested.min(CATCHING_UP * new.total());
            let stretch = 1.0 + made_up / new.total().max(1.0);
            let misses = interval.misses.map(|misses| f64::from(misses) / rate * stretch);
            self.estimate.simulated.add(new.total() + made_up, misses, span);
            self.rested -= made_up;
            self.samples += new.total() * rate;
        }
    }

    /// Pays for the interval, and starts or ends a rest.
    fn spend(&mut self, new: Lookups, interval: &Interval) {
        let was_resting = self.allowance.is_resting();
        self.allowance.note_fills(interval.fills, interval.real_misses);
        self.allowance.settle(new, interval.events + interval.inserts);
        // There must be a shape to keep.
        self.allowance.decide(self.hit_ratio_at(1.0));
        if was_resting && !self.allowance.is_resting() {
            self.warm_up = self.warm_up.max(WARM_UP_PER_ENTRY * self.entries());
        }
    }

    fn narrow(&mut self) {
        self.rate *= NARROWING;
        self.miniatures.iter().for_each(|miniature| miniature.keep_below(self.widest_hash()));
        self.resize();
    }

    fn resize(&mut self) {
        let budget = self.settings.map_or(0, |settings| settings.budget) as f64;
        for (miniature, scale) in self.miniatures.iter_mut().zip(SCALES) {
            miniature.resize(budget * scale, self.rate);
        }
    }

    /// Keeps up with changes to the cache's settings.
    fn follow(&mut self, new: Settings) {
        let Some(old) = self.settings.filter(|old| old.idle == new.idle) else {
            return self.rebuild(new);
        };
        if old.capacity.abs_diff(new.capacity) > old.capacity / CAPACITY_DRIFT {
            self.settings = Some(new);
            self.resize();
            self.estimate.real = Recent::default();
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
        let new = |scale| Miniature::new(settings, scale, self.rate, self.clock.clone());
        self.miniatures.extend(SCALES.map(new));
    }

    fn restart_counts(&mut self) {
        (self.estimate.simulated, self.samples, self.rested) = Default::default();
        self.warm_up = WARM_UP_PER_ENTRY * MOST_ENTRIES as f64;
    }
}
