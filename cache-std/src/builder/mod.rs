//! Collects a cache's settings.

mod asynchronous;
mod blocking;
mod bytes;
mod defences;
#[cfg(feature = "redis")]
mod fleet;
mod listeners;
mod loading;
mod policy;
mod writing;

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use cache_core::{Clock, Config, ConfigError, DefaultHashBuilder, Lifetime};

pub use self::asynchronous::OnTasks;
pub use self::blocking::OnThreads;
pub use self::bytes::BytesBuilder;
use self::listeners::Listeners;
pub use self::loading::WithLoader;
use crate::error::not_zero;
use crate::front::cache::Cache;
use crate::load::local::LocalCache;
use crate::load::settings::LoadSettings;
use crate::load::shield::Shield;
use crate::load::tier::{Tier, TierContext};
use crate::monitor::Monitor;
use crate::platform::clock::TimeSource;
use crate::platform::random;
use crate::runtime::maintenance::MaintenanceThread;
use crate::runtime::platform::StdPlatform;
use crate::runtime::rejoin::Rejoin;
use crate::runtime::timer::NEVER;

/// The settings of a cache. Start with [`Cache::builder`].
///
/// One of [`max_entries`](Self::max_entries) and [`max_weight`](Self::max_weight) is required.
/// Durations must be longer than zero, but for `expire_after_write` and `write_queue_timeout`. Those of
/// 584 years or more mean never.
///
/// Settings come in any order, and the origin's defences cover closures as they do a loader. Only those
/// of a loader's own threads, tasks and store need to follow it:
///
/// ```compile_fail
/// cache_std::Cache::<u64, u64>::builder().refresh_threads(2);
/// ```
#[must_use]
pub struct Builder<K, V, S = DefaultHashBuilder, L = NoLoader> {
    config: Config<K, V>,
    common: CommonSettings<K, V>,
    hasher: S,
    loading: L,
}

/// The settings that this layer acts on itself.
struct CommonSettings<K, V> {
    name: Arc<str>,
    time: TimeSource,
    listeners: Listeners<K, V>,
    stats: bool,
    curve: bool,
    maintenance: Option<Duration>,
    /// A copy of `expire_after_write`, for a tier.
    ttl: Option<Duration>,
    /// What makes the tier, if it has one, of a cache that was given a `fleet`.
    tier: Option<Option<MakeTier<K, V>>>,
    loads: LoadSettings<K>,
}

type MakeTier<K, V> =
    Box<dyn FnOnce(TierContext<K, V>) -> Result<Arc<dyn Tier<K, V>>, ConfigError> + Send + Sync>;

/// The state of a [`Builder`] that will make a [`Cache`].
#[derive(Debug)]
pub struct NoLoader(());

impl<K, V> Cache<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// A cache of at most `max_entries`, which never expire.
    pub fn new(max_entries: u64) -> Self {
        Self::builder().max_entries(max_entries).build().expect("any number of entries is valid")
    }

    /// Starts on a cache with more settings.
    pub fn builder() -> Builder<K, V> {
        Builder {
            config: Config::new(),
            common: CommonSettings {
                name: "cache".into(),
                time: TimeSource::default(),
                listeners: Listeners::default(),
                stats: false,
                curve: false,
                maintenance: None,
                ttl: None,
                tier: None,
                loads: LoadSettings::default(),
            },
            hasher: DefaultHashBuilder::with_seed(random::seed()),
            loading: NoLoader(()),
        }
    }
}

impl<K, V, S, L> Builder<K, V, S, L> {
    /// For this project's tests. Changes the engine's settings, such as the number of shards.
    #[doc(hidden)]
    pub fn __engine(self, change: impl FnOnce(Config<K, V>) -> Config<K, V>) -> Self {
        Self { config: change(self.config), ..self }
    }

    /// Bounds the number of entries. Memory follows the contents, so a generous bound is free.
    ///
    /// ```
    /// let cache = cache_std::Cache::builder().max_entries(10).build()?;
    /// (0..100).for_each(|key| _ = cache.insert(key, ()));
    /// assert_eq!(cache.len(), 10);
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn max_entries(self, entries: u64) -> Self {
        Self { config: self.config.max_entries(entries), ..self }
    }

    /// Bounds the sum of the entries' weights, in any unit. An entry is weighed once, as it is
    /// written, and a weight of zero counts as one.
    ///
    /// ```
    /// let builder = cache_std::Cache::<u64, String>::builder();
    /// let pages = builder.max_weight(1 << 20, |_, page| page.len() as u64).build()?;
    /// pages.insert(1, "<html>".to_owned());
    /// assert_eq!(pages.weight(), 6);
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn max_weight(
        self,
        weight: u64,
        weigher: impl Fn(&K, &V) -> u64 + Send + Sync + 'static,
    ) -> Self {
        Self { config: self.config.max_weight(weight, weigher), ..self }
    }

    /// Expires an entry this long after its value was written.
    ///
    /// Zero turns caching off: calls still share loads, but no absence is kept, and no value unless it has
    /// a lifetime of its own.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let clock = cache_std::ManualClock::new();
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100).clock(clock.clone());
    /// let rates = builder.expire_after_write(Duration::from_secs(60)).build()?;
    /// rates.insert(1, 90);
    /// clock.advance(Duration::from_secs(60));
    /// assert_eq!(rates.get(&1), None);
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn expire_after_write(mut self, lifetime: Duration) -> Self {
        self.common.ttl = Some(lifetime);
        Self { config: self.config.expire_after_write(lifetime), ..self }
    }

    /// Expires an entry this long after it was last written or read, or up to 1% later.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let clock = cache_std::ManualClock::new();
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100).clock(clock.clone());
    /// let sessions = builder.expire_after_access(Duration::from_secs(60)).build()?;
    /// sessions.insert(1, 7);
    /// for (idle, found) in [(50, Some(7)), (50, Some(7)), (70, None)] {
    ///     clock.advance(Duration::from_secs(idle));
    ///     assert_eq!(sessions.get(&1), found);
    /// }
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn expire_after_access(self, idle: Duration) -> Self {
        Self { config: self.config.expire_after_access(idle), ..self }
    }

    /// Shortens each time to expiry, time to refresh and absence by a random part, up to `fraction`,
    /// so that keys written together do not all miss together. With 0.2, a value lives from 80% to
    /// 100% of its lifetime, which therefore still bounds how old it can be.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let lifetime = Duration::from_secs(100);
    /// let cache = cache_std::Cache::builder()
    ///     .max_entries(100)
    ///     .expire_after_write(lifetime)
    ///     .ttl_jitter(0.2)
    ///     .clock(cache_std::ManualClock::new())
    ///     .build()?;
    /// cache.insert(1, ());
    /// let drawn = cache.entry_info(&1).unwrap().expires_in.unwrap();
    /// assert!((lifetime * 4 / 5..=lifetime).contains(&drawn));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn ttl_jitter(self, fraction: f64) -> Self {
        Self { config: self.config.ttl_jitter(fraction), ..self }
    }

    /// Works out each value's tags as it is written, inserted or loaded, for
    /// [`Cache::invalidate_tag`]. A loader that learns of a tag puts it in the value.
    ///
    /// ```
    /// let listings = cache_std::Cache::<u32, Vec<u32>>::builder()
    ///     .max_entries(100)
    ///     .tags(|_, shown| shown.iter().map(|id| format!("product:{id}")).collect::<Vec<_>>())
    ///     .loader(|page| Ok::<_, String>(Some(vec![page * 10, page * 10 + 1])))
    ///     .build()?;
    /// listings.load(&4)?;
    /// assert_eq!(listings.invalidate_tag("product:41"), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn tags<I>(self, rule: impl Fn(&K, &V) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item: AsRef<str>>,
    {
        Self { config: self.config.tags(rule), ..self }
    }

    /// Works out each value's own times as it is written, inserted or loaded: a `Duration` to expiry,
    /// or a [`Lifetime`]. [`Cache::insert_for`] overrides it.
    ///
    /// ```
    /// use std::time::Duration;
    /// use cache_std::{Cache, ManualClock};
    ///
    /// struct Token { valid_for: Duration }
    ///
    /// let clock = ManualClock::new();
    /// let tokens = Cache::<u32, Token>::builder()
    ///     .max_entries(100)
    ///     .lifetime(|_, token| token.valid_for)
    ///     .clock(clock.clone())
    ///     .build()?;
    /// tokens.insert(1, Token { valid_for: Duration::from_secs(5) });
    /// clock.advance(Duration::from_secs(5));
    /// assert!(!tokens.contains_key(&1));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn lifetime<T: Into<Lifetime>>(
        self,
        rule: impl Fn(&K, &V) -> T + Send + Sync + 'static,
    ) -> Self {
        Self { config: self.config.lifetime(rule), ..self }
    }

    /// Replaces the system's clock, such as with a [`ManualClock`](crate::ManualClock).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let clock = cache_std::ManualClock::new();
    /// let cache = builder.clock(clock.clone()).build()?;
    /// cache.insert_for(1, 90, Duration::from_secs(60));
    /// clock.advance(Duration::from_secs(60));
    /// assert_eq!(cache.get(&1), None);
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.common.time = TimeSource::Custom(Arc::new(clock));
        self
    }

    /// Runs the cache by the time of a tokio `runtime`, so that lifetimes and time-outs follow
    /// `tokio::time::pause` and `advance`. The runtime must have its timer enabled. It is meant for
    /// tests, since each reading of the time costs more than the rest of a hit.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), cache_std::ConfigError> {
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let rates = builder.tokio_clock(tokio::runtime::Handle::current()).build()?;
    /// rates.insert_for(1, 90, Duration::from_secs(3600));
    /// tokio::time::advance(Duration::from_secs(3600)).await;
    /// assert_eq!(rates.get(&1), None);
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "tokio")]
    pub fn tokio_clock(mut self, runtime: tokio::runtime::Handle) -> Self {
        let time = crate::platform::tokio_time::TokioTime::new(runtime);
        self.common.time = TimeSource::Tokio(Arc::new(time));
        self
    }

    /// Keeps the statistics that [`Cache::stats`] returns. Loads are then timed by the cache's clock.
    ///
    /// ```
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let cache = builder.record_stats().build()?;
    /// cache.get(&1);
    /// assert_eq!(cache.stats().unwrap().misses, 1);
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn record_stats(mut self) -> Self {
        self.common.stats = true;
        self
    }

    /// Names the cache in metrics and traces, where it is otherwise `cache`. Two caches that report
    /// metrics need different names.
    ///
    /// ```
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let rates = builder.name("rates").record_stats().build()?;
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn name(mut self, name: &str) -> Self {
        self.common.name = name.into();
        self
    }

    /// Calls [`Cache::run_maintenance`] this often by the system's time, so that entries are removed,
    /// reported and dropped while nobody writes.
    ///
    /// The thread starts with the first value stored, and ends with the cache. If the last handle
    /// is dropped during a round, the values are dropped as that round ends.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let (removed, removals) = std::sync::mpsc::channel();
    /// let cache = cache_std::Cache::<i32, ()>::builder()
    ///     .max_entries(100)
    ///     .expire_after_write(Duration::from_millis(1))
    ///     .maintenance_interval(Duration::from_millis(5))
    ///     .on_removal(move |key, _, _| _ = removed.send(*key))
    ///     .build()?;
    /// cache.insert(1, ());
    /// assert_eq!(removals.recv(), Ok(1));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn maintenance_interval(mut self, interval: Duration) -> Self {
        self.common.maintenance = Some(interval);
        self
    }

    /// Replaces the hasher, which by default has a random seed for each cache.
    ///
    /// ```
    /// use std::hash::RandomState;
    ///
    /// let cache = cache_std::Cache::builder().max_entries(10).hasher(RandomState::new()).build()?;
    /// cache.insert(1, 2);
    /// assert_eq!(cache.get(&1), Some(2));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn hasher<T: BuildHasher>(self, hasher: T) -> Builder<K, V, T, L> {
        Builder { config: self.config, common: self.common, hasher, loading: self.loading }
    }

    fn replace_loading<M>(self, loading: M) -> (Builder<K, V, S, M>, L) {
        (
            Builder { config: self.config, common: self.common, hasher: self.hasher, loading },
            self.loading,
        )
    }
}

impl<K, V, S> Builder<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// Makes the cache.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense. The error names it.
    pub fn build(self) -> Result<Cache<K, V, S>, ConfigError> {
        let CommonSettings { name, time, listeners, stats, curve, maintenance, ttl, tier, loads } =
            self.common;
        loads.check()?;
        // Also with no Redis, so that what builds on a laptop builds in production.
        let ttl = ttl.filter(|&ttl| ttl < NEVER);
        if tier.is_some() && ttl.is_none() {
            let problem =
                "needs an `expire_after_write` that ends, so that nothing stays in Redis for ever";
            return Err(ConfigError::new("fleet", problem));
        }
        let tier = tier.flatten().zip(ttl);
        not_zero("maintenance_interval", maintenance)?;
        let monitor = Arc::new(Monitor::new(name, stats.then(|| time.clone())));
        let mut config = self.config.overdue_after(loads.overdue_after());
        if stats {
            config = config.count_writes().count_lookups();
        }
        if curve {
            config = config.record_curve();
        }
        if let Some(window) = loads.stale_window() {
            config = config.keep_stale(window);
        }
        if let Some(filter) = loads.filter.clone() {
            config = config.on_store(move |key| filter.ensure(key));
        }
        let (config, listener) = listeners.install(config, &monitor)?;
        let mut platform = StdPlatform::new(
            time,
            Arc::clone(&monitor),
            maintenance.map(MaintenanceThread::new),
            tier.as_ref().map(|_| Rejoin::default()),
        );
        if curve {
            platform.count_lookups();
        }
        let shield = (loads.any() || listener.is_some() || tier.is_some()).then(|| {
            Arc::new(Shield::new(loads, listener.clone(), monitor.clone(), platform.timer()))
        });
        let cache = Cache { core: cache_core::Cache::new(config, platform, self.hasher)?, shield };
        listener.inspect(|listener| listener.attach(&cache.core));
        if let Some(((make, ttl), shield)) = tier.zip(cache.shield.as_ref()) {
            let (platform, settings) = (cache.core.platform(), &shield.settings);
            let local = LocalCache::new(&cache.core, settings.filter.clone());
            let (time, stale_if_error) = (platform.time.clone(), settings.stale_if_error);
            let tier = make(TierContext { local, time, ttl, stale_if_error })?;
            let weak = Arc::downgrade(shield.tier.get_or_init(|| tier));
            let join = Box::new(move || _ = weak.upgrade().map(|tier| tier.join()));
            platform.rejoin.as_ref().map(|rejoin| rejoin.join.get_or_init(|| join));
        }
        if let Some(maintainer) = &cache.core.platform().maintainer {
            let cache = cache.downgrade();
            maintainer.assign(move || {
                monitor.catch_panic("maintenance", || {
                    if let Some(cache) = cache.upgrade() {
                        cache.run_maintenance();
                        #[cfg(feature = "metrics")]
                        cache.report_metrics();
                    }
                });
            });
        }
        Ok(cache)
    }
}

impl<K, V, S, L> fmt::Debug for Builder<K, V, S, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("config", &self.config).finish_non_exhaustive()
    }
}
