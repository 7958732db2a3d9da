//! A cache's settings, and the checks on them.

pub(crate) mod bytes;
mod listener;
mod timeouts;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::alloc::GlobalAlloc;
use core::error::Error;
use core::fmt;
use core::time::Duration;

use self::listener::Listener;
pub use self::listener::{NoticeId, NoticeOrder, NoticeQueue};
pub use self::timeouts::Timeout;
use self::timeouts::{Timeouts, check_order};
use crate::outcome::RemovalCause;
use crate::raw::memory::Source;
use crate::raw::slab::PAGE_LIMIT;
use crate::time::Backoff;
use crate::time::Lifetime;
use crate::time::Span;

pub(crate) const MAX_SHARDS: usize = 256;
/// With this many shards for each thread, two writers seldom meet.
const SHARDS_PER_THREAD: usize = 8;
/// A policy that sees fewer entries than this starts to lose hits.
const LEAST_SHARE: u64 = 256;
/// Past this many shards, each needs a larger share. A shard keeps two kilobytes however few its entries.
const MANY_SHARDS: u64 = 32;
const LEAST_SHARE_OF_MANY: u64 = 2048;

pub(crate) type Weigher<K, V> = Box<dyn Fn(&K, &V) -> u64 + Send + Sync>;
pub(crate) type LifetimeRule<K, V> = Box<dyn Fn(&K, &V) -> Lifetime + Send + Sync>;
pub(crate) type TagRule<K, V> = Box<dyn Fn(&K, &V, &mut dyn FnMut(&str)) + Send + Sync>;
pub(crate) type KeyHook<K> = Box<dyn Fn(&K) + Send + Sync>;

/// What a miss of an entry would cost.
pub(crate) enum Cost<K, V> {
    Rule(Weigher<K, V>),
    /// The typical time is a hint, and so not part of any loom model. Each load writes it, so it
    /// lies apart from what hits read.
    LoadTime {
        typical: Box<portable_atomic::AtomicU64>,
    },
}

/// The settings of a [`Cache`](crate::Cache). One of [`max_entries`](Self::max_entries) and
/// [`max_weight`](Self::max_weight) is required, or for a cache of bytes a [`region`](Self::region).
#[must_use]
pub struct Config<K, V> {
    max_entries: Option<u64>,
    max_weight: Option<u64>,
    shards: Option<usize>,
    pub(crate) bytes: bytes::Settings,
    pub(crate) weigher: Option<Weigher<K, V>>,
    pub(crate) cost: Option<Cost<K, V>>,
    pub(crate) by_recency: bool,
    pub(crate) listener: Option<Listener<K, V>>,
    pub(crate) notice_order: NoticeOrder,
    pub(crate) notice_queue: Option<Arc<dyn NoticeQueue>>,
    pub(crate) rule: Option<LifetimeRule<K, V>>,
    pub(crate) lifetime: Lifetime,
    pub(crate) after_access: Option<Span>,
    timeouts: Timeouts,
    pub(crate) counts_writes: bool,
    pub(crate) counts_lookups: bool,
    pub(crate) records_curve: bool,
    pub(crate) source: Source,
    pub(crate) jitter: Option<f64>,
    pub(crate) beta: Option<f64>,
    pub(crate) stale_window: Option<Span>,
    pub(crate) negative_ttl: Option<Span>,
    pub(crate) backoff: Option<Backoff>,
    max_absences: Option<u64>,
    pub(crate) tag_rule: Option<TagRule<K, V>>,
    pub(crate) on_store: Option<KeyHook<K>>,
    pub(crate) overdue_after: Option<Span>,
    pub(crate) page_limit: usize,
}

impl<K, V> Config<K, V> {
    /// No settings yet.
    pub fn new() -> Self {
        Self {
            max_entries: None,
            max_weight: None,
            shards: None,
            bytes: bytes::Settings::default(),
            weigher: None,
            cost: None,
            by_recency: false,
            listener: None,
            notice_order: NoticeOrder::RemovalLast,
            notice_queue: None,
            rule: None,
            lifetime: Lifetime::new(),
            after_access: None,
            timeouts: Timeouts::default(),
            counts_writes: false,
            counts_lookups: false,
            records_curve: false,
            source: Source::Global,
            jitter: None,
            beta: None,
            stale_window: None,
            negative_ttl: None,
            backoff: None,
            max_absences: None,
            tag_rule: None,
            on_store: None,
            overdue_after: None,
            page_limit: PAGE_LIMIT,
        }
    }

    /// Bounds the number of entries.
    pub fn max_entries(self, entries: u64) -> Self {
        Self { max_entries: Some(entries), ..self }
    }

    /// Bounds the sum of the entries' weights. A weight of zero counts as one.
    pub fn max_weight(
        self,
        weight: u64,
        weigher: impl Fn(&K, &V) -> u64 + Send + Sync + 'static,
    ) -> Self {
        Self { max_weight: Some(weight), weigher: Some(Box::new(weigher)), ..self }
    }

    /// Keeps the entries that save the most cost for their weight. `rule` says what a miss of an
    /// entry would cost, in any unit.
    pub fn cost(self, rule: impl Fn(&K, &V) -> u64 + Send + Sync + 'static) -> Self {
        Self { cost: Some(Cost::Rule(Box::new(rule))), ..self }
    }

    /// [`cost`](Self::cost), with the nanoseconds from each load's [claim](crate::Cache::claim) to
    /// its end. A value that was not loaded takes the cost of the one it replaces, or a typical one.
    pub fn cost_by_load_time(self) -> Self {
        Self { cost: Some(Cost::LoadTime { typical: Box::default() }), ..self }
    }

    /// Admits every new key, and evicts about the least recently used, whatever its frequency or
    /// weight.
    pub fn evict_by_recency(self) -> Self {
        Self { by_recency: true, ..self }
    }

    /// Expires an entry this long after its value was written. Zero turns caching off.
    pub fn expire_after_write(self, lifetime: Duration) -> Self {
        self.timeouts.set(Timeout::ExpireAfterWrite, lifetime.into());
        Self { lifetime: self.lifetime.expire_after(lifetime), ..self }
    }

    /// Expires an entry this long after it was last written or read, or up to 1% later.
    pub fn expire_after_access(self, idle: Duration) -> Self {
        self.timeouts.set(Timeout::ExpireAfterAccess, idle.into());
        Self { after_access: Some(idle.into()), ..self }
    }

    /// Makes [`claim`](crate::Cache::claim) report an entry as due for a reload this long after
    /// its value was written.
    pub fn refresh_after_write(self, age: Duration) -> Self {
        self.timeouts.set(Timeout::RefreshAfterWrite, age.into());
        Self { lifetime: self.lifetime.refresh_after(age), ..self }
    }

    /// Works out each value's [`Lifetime`] as it is written.
    pub fn lifetime<L: Into<Lifetime>>(
        self,
        rule: impl Fn(&K, &V) -> L + Send + Sync + 'static,
    ) -> Self {
        Self { rule: Some(Box::new(move |key, value| rule(key, value).into())), ..self }
    }

    /// Shortens each time to expiry, time to refresh and absence by a random part, up to `fraction`.
    pub fn ttl_jitter(self, fraction: f64) -> Self {
        Self { jitter: Some(fraction), ..self }
    }

    /// Reports a loaded value as due for a reload at random before it expires: when
    /// `now - load time * beta * ln(U) >= expiry`, with U uniform in (0, 1].
    pub fn xfetch_beta(self, beta: f64) -> Self {
        Self { beta: Some(beta), ..self }
    }

    /// Keeps an entry this long after it expires, for [`get_stale`](crate::Cache::get_stale) alone.
    pub fn keep_stale(self, window: Duration) -> Self {
        // Capped at 146 years, so that an entry's expiry can be worked out from the window's end.
        Self { stale_window: Some(Span::from(window).min(Span(1 << 62))), ..self }
    }

    /// Lets [`recall`](crate::Cache::recall) report for this long that a load found no value.
    pub fn negative_ttl(self, lifetime: Duration) -> Self {
        Self { negative_ttl: Some(lifetime.into()), ..self }
    }

    /// Lets [`recall`](crate::Cache::recall) report a failed load, and puts reloads off: for `first`,
    /// and twice as long after each failure in a row, up to `max`, less a random part of up to half.
    pub fn backoff(self, first: Duration, max: Duration) -> Self {
        Self { backoff: Some(Backoff::new(first, max)), ..self }
    }

    /// Bounds the absences and failures that are remembered, apart from the entries. By default it
    /// is a quarter of `max_entries`, but at least 1,024, or 16,384 with `max_weight`.
    pub fn max_absences(self, keys: u64) -> Self {
        Self { max_absences: Some(keys), ..self }
    }

    /// Works out each value's tags as it is written, for
    /// [`invalidate_tag`](crate::Cache::invalidate_tag).
    pub fn tags<I>(self, rule: impl Fn(&K, &V) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item: AsRef<str>>,
    {
        let rule = move |key: &K, value: &V, add: &mut dyn FnMut(&str)| {
            rule(key, value).into_iter().for_each(|tag| add(tag.as_ref()));
        };
        Self { tag_rule: Some(Box::new(rule)), ..self }
    }

    /// Keeps the counts that [`Cache::write_counts`](crate::Cache::write_counts) returns.
    pub fn count_writes(self) -> Self {
        Self { counts_writes: true, ..self }
    }

    /// Calls `listener` once for each entry that leaves, from the call that removed it.
    ///
    /// It may use the cache. If it panics, the call's other notices are delivered while the panic
    /// unwinds, so a second panic aborts, as with the destructors of a `Vec`.
    pub fn on_removal(
        self,
        listener: impl Fn(&K, &V, RemovalCause) + Send + Sync + 'static,
    ) -> Self {
        let listener = move |key: &K, value: &V, cause, _| listener(key, value, cause);
        Self { listener: Some(Box::new(listener)), ..self }
    }

    /// Takes pages, tables, sketches and timers from `source`, not the global allocator.
    ///
    /// It is called under a shard's lock, and must not use the cache. When it returns null, the
    /// insert is refused.
    pub fn page_source(self, source: impl GlobalAlloc + Send + Sync + 'static) -> Self {
        Self { source: Source::custom(source), ..self }
    }

    /// Sets the number of shards, a power of two up to 256. By default it follows
    /// [`Platform::parallelism`](crate::Platform::parallelism), and small caches get fewer.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards: Some(shards), ..self }
    }

    pub(crate) fn is_timed(&self) -> bool {
        self.lifetime.is_set()
            || self.after_access.is_some()
            || self.remembers_absences()
            || self.beta.is_some()
    }

    #[inline]
    pub(crate) fn measures_loads(&self) -> bool {
        matches!(self.cost, Some(Cost::LoadTime { .. }))
    }

    pub(crate) fn remembers_absences(&self) -> bool {
        self.negative_ttl.is_some() || self.backoff.is_some()
    }

    pub(crate) fn absence_limit(&self) -> u64 {
        let default = self.max_entries.map_or(16_384, |entries| (entries / 4).max(1024));
        self.max_absences.unwrap_or(default)
    }

    /// Whether entries can differ in their times, tags or costs, or a hook wants to see them.
    pub(crate) fn has_rules(&self) -> bool {
        let times = self.rule.is_some() || self.jitter.is_some();
        let hooks = self.on_store.is_some() || self.notice_queue.is_some();
        times || hooks || self.tag_rule.is_some() || self.cost.is_some()
    }

    /// Checks the settings, and returns the budget and the number of shards. A cache of bytes
    /// comes with its budget, and the most shards that it can afford.
    pub(crate) fn check(
        &self,
        bytes: Option<(u64, usize)>,
        parallelism: usize,
    ) -> Result<(u64, usize), ConfigError> {
        let fault = |setting, problem| Err(ConfigError::new(setting, problem));
        let (budget, most_shards) = match (bytes, self.max_entries, self.max_weight) {
            (Some(bytes), None, None) if matches!(self.source, Source::Global) => bytes,
            (Some(_), ..) => {
                return fault(
                    "region",
                    "cannot be set with `max_entries`, `max_weight` or `page_source`",
                );
            }
            (_, Some(budget), None) | (_, None, Some(budget)) => (budget, MAX_SHARDS),
            (_, None, None) => {
                return fault("max_entries", "is required, unless `max_weight` is set");
            }
            (_, Some(_), Some(_)) => {
                return fault("max_weight", "cannot be set with `max_entries`");
            }
        };
        for (setting, span) in [
            ("expire_after_access", self.after_access),
            ("refresh_after_write", self.lifetime.refresh),
            ("keep_stale", self.stale_window),
            ("negative_ttl", self.negative_ttl),
            ("backoff", self.backoff.map(|backoff| backoff.first)),
        ] {
            if span == Some(Span(0)) {
                return fault(setting, "must be longer than zero");
            }
        }
        check_order(self.lifetime)?;
        if self.by_recency && self.cost.is_some() {
            return fault("evict_by_recency", "cannot be set with `cost` or `cost_by_load_time`");
        }
        if self.jitter.is_some_and(|fraction| !(0.0..=1.0).contains(&fraction)) {
            return fault("ttl_jitter", "must be a fraction from 0 to 1");
        }
        if self.beta.is_some_and(|beta| !(beta > 0.0 && beta.is_finite())) {
            return fault("xfetch_beta", "must be a finite number above zero");
        }
        if self.beta.is_some() && self.lifetime.expire.is_none() && self.rule.is_none() {
            return fault("xfetch", "needs `expire_after_write` or `lifetime`, to reload ahead of");
        }
        if self.backoff.is_some_and(|backoff| backoff.first > backoff.max) {
            return fault("backoff", "must not start above its maximum");
        }
        match self.max_absences {
            Some(0) => return fault("max_absences", "must be at least one"),
            Some(_) if !self.remembers_absences() => {
                return fault("max_absences", "needs `negative_ttl` or `backoff`");
            }
            _ => {}
        }
        let shards =
            self.shards.unwrap_or_else(|| default_shards(budget, parallelism).min(most_shards));
        if !shards.is_power_of_two() || shards > MAX_SHARDS {
            return fault("shards", "must be a power of two, up to 256");
        }
        if shards > most_shards && cfg!(not(any(loom, fuzzing))) {
            return fault("shards", "must be at most one for each 8 MiB of a cache of bytes");
        }
        Ok((budget, shards))
    }
}

fn default_shards(budget: u64, parallelism: usize) -> usize {
    if parallelism <= 1 {
        return 1;
    }
    let wanted = parallelism.saturating_mul(SHARDS_PER_THREAD).min(MAX_SHARDS).next_power_of_two();
    let afforded = (budget / LEAST_SHARE).min(MANY_SHARDS).max(budget / LEAST_SHARE_OF_MANY);
    1 << afforded.clamp(1, wanted as u64).ilog2()
}

impl<K, V> Default for Config<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V> fmt::Debug for Config<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let duration = |span: Option<Span>| span.map(Duration::from);
        f.debug_struct("Config")
            .field("max_entries", &self.max_entries)
            .field("max_weight", &self.max_weight)
            .field("expire_after_write", &duration(self.lifetime.expire))
            .field("expire_after_access", &duration(self.after_access))
            .field("refresh_after_write", &duration(self.lifetime.refresh))
            .finish_non_exhaustive()
    }
}

/// A setting that makes no sense, alone or with another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    pub(crate) setting: &'static str,
    pub(crate) problem: &'static str,
}

impl ConfigError {
    /// The name of the method whose setting is at fault.
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.setting, self.problem)
    }
}

impl Error for ConfigError {}
