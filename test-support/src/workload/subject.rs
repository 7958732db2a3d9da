//! Builds a scenario's cache, and hides which kind of store it has.

use std::borrow::Borrow;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use cache_std::{Cache, ExistenceFilter, LoadError, LoadingCache, WriteBehind, WriteThrough};

use super::clock::Clock;
use super::context::{Backend, Context};
use super::fail;
use super::origin::Outage;
use super::payload::{Payload, Record};
use super::scenario::{Scenario, Tagging, Writing};

pub const REFRESH_THREADS: u64 = 2;
/// The queues are short enough to fill up.
const REFRESH_QUEUE: usize = 32;
const LOAD_QUEUE: usize = 4;
const WRITE_QUEUE: usize = 16;
const FLUSH_SIZE: usize = 4;
/// This many of the heaviest entries fill a weighted cache.
pub const HEAVY_ENTRIES: u64 = 32;
/// A light entry weighs at most this.
pub const LIGHT_WEIGHTS: u64 = 32;
/// Keys share this many tags.
const TAGS: u64 = 8;

pub enum Subject<V: Payload> {
    NoStore(LoadingCache<V::Key, V, Outage>),
    Through(LoadingCache<V::Key, V, Outage, WriteThrough>),
    Behind(LoadingCache<V::Key, V, Outage, WriteBehind>),
}

/// Evaluates `$call` on the loading cache, whatever its type.
macro_rules! with_cache {
    ($subject:expr, |$cache:ident| $call:expr) => {
        match $subject {
            Subject::NoStore($cache) => $call,
            Subject::Through($cache) => $call,
            Subject::Behind($cache) => $call,
        }
    };
}

impl<V: Payload> Subject<V> {
    pub fn build(scenario: Scenario, clock: &Clock, context: &Arc<Context<V>>) -> Self {
        let (defences, backend) = (scenario.defences, || Backend(Arc::clone(context)));
        let mut builder = Cache::<V::Key, V>::builder()
            .clock(clock.clone())
            .load_with(backend())
            .refresh_threads(REFRESH_THREADS as usize)
            .refresh_queue(REFRESH_QUEUE);
        macro_rules! pass_on {
            ($($setting:ident: $value:expr),+ $(,)?) => {
                $(if let Some(value) = $value {
                    builder = builder.$setting(value);
                })+
            };
        }
        pass_on! {
            expire_after_write: scenario.lifetime,
            expire_after_access: scenario.idle,
            refresh_after_write: scenario.refresh,
            ttl_jitter: scenario.jitter.then_some(0.5),
            maintenance_interval: scenario.short_lived.then_some(Duration::from_millis(2)),
            xfetch_beta: defences.xfetch.then_some(2.0),
            stale_while_revalidate: defences.stale_while_revalidate,
            stale_if_error: defences.stale_if_error,
            negative_ttl: defences.negative_ttl,
            max_absences: defences.remember_keys().then_some(scenario.keys / 4),
            wait_timeout: defences.wait_timeout,
            load_timeout: defences.load_timeout,
            max_concurrent_loads: defences.max_concurrent_loads,
            load_queue: defences.max_concurrent_loads.map(|_| LOAD_QUEUE),
            existence_filter: defences.existence_filter.then(|| even_keys::<V>(scenario.keys)),
        }
        builder = if scenario.weighted {
            builder.max_weight(scenario.capacity, move |_, value| weight(&scenario, value.verify()))
        } else {
            builder.max_entries(scenario.capacity)
        };
        if let Some(most) = scenario.lifetime_rule {
            builder =
                builder.lifetime(move |_, value| most / (1 << (value.verify().checksum() % 4)));
        }
        if let Some(first) = defences.backoff {
            builder = builder.backoff(first, 4 * first);
        }
        if scenario.tags == Tagging::Derived {
            builder = builder.tags(|key, _| [tag(*key.borrow())]);
        }
        if scenario.stats {
            builder = builder.record_stats();
        }
        if scenario.listener {
            let context = Arc::clone(context);
            builder = builder.on_removal(move |key, value, cause| {
                context.on_removal(*key.borrow(), value, cause);
            });
        }
        let built = match scenario.store {
            None => builder.build().map(Self::NoStore),
            Some(Writing::Through) => builder.write_through(backend()).build().map(Self::Through),
            Some(Writing::Behind) => {
                let on_lost = |_, _, _| fail(format_args!("a lost write, with the store up"));
                let builder = builder.write_behind(backend(), on_lost);
                builder.write_queue(WRITE_QUEUE).flush_size(FLUSH_SIZE).build().map(Self::Behind)
            }
        };
        built.unwrap_or_else(|error| fail(format_args!("the settings are refused: {error}")))
    }

    pub fn load(&self, key: u64) -> Result<Option<V>, LoadError<Outage>> {
        with_cache!(self, |cache| cache.load(&key))
    }

    pub fn load_bypassing(&self, key: u64) -> Result<Option<V>, LoadError<Outage>> {
        with_cache!(self, |cache| cache.load_bypassing(&key))
    }

    pub fn load_many(&self, keys: &[u64]) -> Result<Vec<Option<V>>, LoadError<Outage>> {
        with_cache!(self, |cache| cache.load_many(keys))
    }

    pub fn refresh(&self, key: u64) {
        with_cache!(self, |cache| cache.refresh(&key));
    }

    /// Writes or deletes by way of the store, if there is one.
    pub fn write(&self, key: u64, value: Option<V>) {
        match (self, value) {
            (Self::NoStore(_), _) => {}
            // After a failure the key is invalidated, which does as well.
            (Self::Through(cache), Some(value)) => _ = cache.write(key.into(), value),
            (Self::Through(cache), None) => _ = cache.delete(&key),
            (Self::Behind(cache), value) => {
                let taken = match value {
                    Some(value) => cache.write(key.into(), value),
                    None => cache.delete(&key),
                };
                check!(taken.is_ok(), "a write of key {key} is not taken");
            }
        }
    }

    pub fn flush(&self) {
        if let Self::Behind(cache) = self {
            check!(cache.flush().is_ok(), "a flush fails, with the store up");
        }
    }
}

impl<V: Payload> Deref for Subject<V> {
    type Target = Cache<V::Key, V>;

    fn deref(&self) -> &Self::Target {
        with_cache!(self, |cache| cache)
    }
}

/// A filter that denies the odd keys until they are written.
fn even_keys<V: Payload>(keys: u64) -> Arc<ExistenceFilter<V::Key>> {
    let filter = ExistenceFilter::new(2 * keys).unwrap();
    (0..keys).step_by(2).for_each(|key| filter.add(&key));
    Arc::new(filter)
}

pub fn tag(key: u64) -> String {
    (key % TAGS).to_string()
}

/// Most entries are light. A few evict dozens of others, and a few do not fit at all.
pub fn weight(scenario: &Scenario, record: Record) -> u64 {
    match record.checksum() >> 8 & 0xFF {
        _ if !scenario.weighted => 1,
        0 => scenario.capacity + 1,
        1 | 2 => scenario.capacity / HEAVY_ENTRIES,
        draw => 1 + draw % LIGHT_WEIGHTS,
    }
}
