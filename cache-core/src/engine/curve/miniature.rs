//! A tiny cache with the policy and the lifetimes of a real one. It is the same engine, with a hash for a key.

use alloc::sync::Arc;
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use portable_atomic::AtomicU64;

use crate::config::Config;
use crate::engine::evict::HEAVY_FRACTION;
use crate::engine::tags::Tag;
use crate::engine::{Engine, Own};
use crate::hash::{KeyHash, ShortHash};
use crate::outcome::RemovalCause;
use crate::platform::SpinPlatform;
use crate::raw::slot::Slot;
use crate::time::{Clock, Lifetime, Span, Tick};

/// Sampled hashes are all low. Multiplying by this spreads them, and by the next undoes that.
const SPREAD: u32 = 0x9E37_79B1;
const GATHER: u32 = 0x0E8B_2F51;
const _: () = assert!(SPREAD.wrapping_mul(GATHER) == 1);

/// What a miniature must share with the real cache.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    /// As the user set it.
    pub(super) capacity: u64,
    /// The bound on the weights. In a cache of bytes, it is what is left for entries.
    pub(super) budget: u64,
    pub(super) is_weighted: bool,
    pub(super) has_costs: bool,
    pub(super) by_recency: bool,
    pub(super) ttl: Option<Span>,
    pub(super) idle: Option<Span>,
    pub(super) stale_window: Option<Span>,
}

/// All that a miniature needs to know of an entry.
#[derive(Clone, Copy)]
pub(super) struct Description {
    pub(super) weight: u64,
    pub(super) cost: u64,
    pub(super) lifetime: Lifetime,
}

impl Description {
    /// Gives it the lifetime from `start` to any `deadline`.
    pub(super) fn expire_at(&mut self, deadline: Option<Tick>, start: Tick) {
        let span =
            |at: Tick| if at == Tick::NEVER { Span::FOREVER } else { at.since(start).into() };
        self.lifetime.expire = deadline.map(span);
    }
}

/// The latest time of an event.
#[derive(Clone, Default)]
pub(super) struct ReplayClock(Arc<AtomicU64>);

impl ReplayClock {
    pub(super) fn advance_to(&self, now: Tick) {
        self.0.store(self.0.load(Relaxed).max(now.0), Relaxed);
    }
}

impl Clock for ReplayClock {
    fn now(&self) -> Tick {
        Tick(self.0.load(Relaxed))
    }
}

/// What a caller does about a value that is missing or old.
#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    /// Nothing that the cache knows of.
    Reading,
    /// Nothing: it found a value, and leaves the cache as it is.
    Peeking,
    /// It loads or reloads it.
    Loading {
        /// An expired value is served for this long meanwhile.
        stale_within: Duration,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Read {
    Miss,
    /// A hit on a value that is stale or due, which is then reloaded.
    Old,
    Hit,
    /// A hit after which more would change nothing.
    Saturated,
}

impl Read {
    pub(super) fn loads(self) -> bool {
        matches!(self, Self::Miss | Self::Old)
    }
}

struct Worth {
    weight: u64,
    cost: u64,
}

pub(super) struct Miniature {
    engine: Engine<(), Worth, SpinPlatform<ReplayClock>>,
    /// The budget of the cache that it stands for.
    full_budget: f64,
    /// The part of all keys that it sees.
    rate: f64,
    has_had_tags: Cell<bool>,
}

fn spread(hash: ShortHash) -> KeyHash {
    KeyHash::from_parts(0, ShortHash(hash.0.wrapping_mul(SPREAD)))
}

fn scaled(weight: f64, rate: f64) -> u64 {
    libm::round(weight * rate) as u64
}

impl Miniature {
    /// Stands for a cache of `scale` times the budget, and sees `rate` of its keys.
    pub(super) fn new(settings: Settings, scale: f64, rate: f64, clock: ReplayClock) -> Self {
        let full_budget = settings.budget as f64 * scale;
        let (config, budget) = (Config::<(), Worth>::new().shards(1), scaled(full_budget, rate));
        let mut config = match settings.is_weighted {
            true => config.max_weight(budget, |(), worth| worth.weight),
            false => config.max_entries(budget),
        };
        if settings.has_costs {
            config = config.cost(|(), worth| worth.cost);
        }
        if let Some(idle) = settings.idle {
            config = config.expire_after_access(idle.into());
        }
        (config.by_recency, config.stale_window) = (settings.by_recency, settings.stale_window);
        let engine = Engine::new(config, SpinPlatform::new(clock), 0);
        let engine = engine.expect("the real cache has these settings");
        Self { engine, full_budget, rate, has_had_tags: Cell::new(false) }
    }

    pub(super) fn len(&self) -> usize {
        self.engine.len()
    }

    pub(super) fn has_had_tags(&self) -> bool {
        self.has_had_tags.get()
    }

    /// Stands for a cache of `full_budget` from now on, and sees `rate` of its keys.
    pub(super) fn resize(&mut self, full_budget: f64, rate: f64) {
        (self.full_budget, self.rate) = (full_budget, rate);
        self.engine.set_capacity(scaled(full_budget, rate)).expect("it has no pins");
    }

    /// Forgets the keys with a hash of `threshold` or more.
    pub(super) fn keep_below(&self, threshold: u32) {
        self.engine.for_each_position(
            || self.engine.now(),
            |_| (),
            |writer, position| {
                if writer.state.slot(position.handle).header().hash.0.wrapping_mul(GATHER)
                    >= threshold
                {
                    writer.remove(position, RemovalCause::Explicit);
                }
            },
        );
    }

    /// Reads under the lock, which nobody else wants, and which costs less than a pin.
    pub(super) fn read(&self, hash: ShortHash, caller: Caller) -> Read {
        let hash = spread(hash);
        let state = self.engine.shard(hash).lock();
        let found = state.find(hash.short(), &()).map(|position| state.slot(position.handle));
        match (found.map(|slot| (slot, self.engine.touch(slot))), caller) {
            (Some((slot, Some(now))), Caller::Loading { .. }) if self.engine.is_due(slot, now) => {
                Read::Old
            }
            (Some((slot, Some(_))), _) if slot.is_saturated() => Read::Saturated,
            (Some((_, Some(_))), _) => Read::Hit,
            (Some((slot, None)), Caller::Loading { stale_within })
                if self.has_expired_within(slot, stale_within.into()) =>
            {
                slot.hit();
                Read::Old
            }
            _ => {
                self.engine.learn_from_miss(hash);
                Read::Miss
            }
        }
    }

    fn has_expired_within(&self, slot: Slot<'_>, span: Span) -> bool {
        // Its deadline has been overwritten, but the end of its stale window tells of it.
        let stale = slot.stale_until().zip(self.engine.config.stale_window);
        stale.is_some_and(|(end, window)| self.engine.now().after(window) < end.get().after(span))
    }

    /// Whether a cache that has just been asked for the key would load it.
    pub(super) fn would_load(&self, hash: ShortHash) -> bool {
        let (hash, now) = (spread(hash), self.engine.now());
        let state = self.engine.shard(hash).lock();
        let found = state.find(hash.short(), &()).map(|position| state.slot(position.handle));
        found.is_none_or(|slot| !slot.is_live(now) || self.engine.is_due(slot, now))
    }

    pub(super) fn insert(&self, hash: ShortHash, description: Description, tags: &[Tag]) {
        let Description { weight, cost, lifetime } = description;
        // One that is heavy in the cache that this stands for takes the same part of the budget here.
        let is_heavy = weight as f64 * HEAVY_FRACTION as f64 > self.full_budget;
        let weight = if is_heavy { scaled(weight as f64, self.rate) } else { weight };
        self.has_had_tags.update(|had| had || !tags.is_empty());
        let own = (lifetime.is_set() || !tags.is_empty()).then_some(Own { lifetime, tags });
        _ = self.engine.insert(spread(hash), (), Worth { weight, cost }, own.as_ref());
    }

    pub(super) fn remove(&self, hash: ShortHash) {
        self.engine.invalidate(spread(hash), &());
    }

    /// Returns how many it removed.
    pub(super) fn remove_tagged(&self, tag: Tag) -> usize {
        // A sweep costs several times as much as this test.
        let has_tag = self.engine.shards.iter().any(|shard| {
            let tags = &shard.lock().tags;
            tags.any(tag, tags.newest()).is_some()
        });
        if has_tag { self.engine.invalidate_tag(tag) } else { 0 }
    }

    pub(super) fn remove_expired(&self) {
        let now = self.engine.now();
        if self.engine.has_timers_due(now) {
            self.engine.expire_all(now);
        }
    }

    pub(super) fn set_lifetime(&self, hash: ShortHash, lifetime: Lifetime) {
        _ = self.engine.set_lifetime(spread(hash), &(), lifetime);
    }
}
