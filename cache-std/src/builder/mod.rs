//! Collects a cache's settings.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use cache_core::{Clock, Config, ConfigError, RemovalCause};

use crate::clock::TimeSource;
use crate::loader::FromFn;
use crate::platform::StdPlatform;
use crate::pool::{Pool, PoolSize};
use crate::{Cache, DefaultHashBuilder, Loader, LoadingCache};

/// Few enough to leave an origin's connections to callers, and the queue holds a burst.
const DEFAULT_POOL: PoolSize = PoolSize { threads: 4, queue: 1024 };

/// The settings of a cache. Start with [`Cache::builder`].
///
/// One of [`max_entries`](Self::max_entries) and [`max_weight`](Self::max_weight) is required.
/// Durations must be longer than zero, and those of 584 years or more mean never.
///
/// Settings that need a loader exist only once there is one:
///
/// ```compile_fail
/// cache_std::Cache::<u64, u64>::builder().refresh_after_write(std::time::Duration::MAX);
/// ```
#[must_use]
pub struct Builder<K, V, S = DefaultHashBuilder, L = NoLoader> {
    config: Config<K, V>,
    time: TimeSource,
    hasher: S,
    loading: L,
}

/// The state of a [`Builder`] that will make a [`Cache`].
#[derive(Debug)]
pub struct NoLoader(());

/// The state of a [`Builder`] that will make a [`LoadingCache`].
pub struct WithLoader<K, V, E> {
    loader: Arc<dyn Loader<K, V, Error = E>>,
    pool: PoolSize,
}

fn random_seed() -> u128 {
    // loom replays a model many times, and keys must land in the same places each time.
    if cfg!(loom) {
        return 0;
    }
    let random = RandomState::new();
    u128::from(random.hash_one(0u8)) << 64 | u128::from(random.hash_one(1u8))
}

impl<K, V> Builder<K, V> {
    pub(crate) fn new() -> Self {
        Self {
            config: Config::new(),
            time: TimeSource::default(),
            hasher: DefaultHashBuilder::with_seed(random_seed()),
            loading: NoLoader(()),
        }
    }
}

impl<K, V, S, L> Builder<K, V, S, L> {
    /// Bounds the number of entries. Memory follows the contents, so a generous bound is free.
    pub fn max_entries(self, entries: u64) -> Self {
        Self { config: self.config.max_entries(entries), ..self }
    }

    /// Bounds the sum of the entries' weights, in any unit. An entry is weighed once, as it is
    /// written, and a weight of zero counts as one.
    pub fn max_weight(
        self,
        weight: u64,
        weigher: impl Fn(&K, &V) -> u64 + Send + Sync + 'static,
    ) -> Self {
        Self { config: self.config.max_weight(weight, weigher), ..self }
    }

    /// Expires an entry this long after its value was written.
    pub fn expire_after_write(self, lifetime: Duration) -> Self {
        Self { config: self.config.expire_after_write(lifetime), ..self }
    }

    /// Expires an entry this long after it was last written or read, or up to 1% later.
    pub fn expire_after_access(self, idle: Duration) -> Self {
        Self { config: self.config.expire_after_access(idle), ..self }
    }

    /// Calls `listener` once for each entry that leaves, from the call that removed it, but not
    /// when the cache itself is dropped.
    ///
    /// It may use the cache, through a [`WeakCache`](crate::WeakCache). If it panics, the panic
    /// hook reports that and the cache goes on.
    pub fn on_removal(
        self,
        listener: impl Fn(&K, &V, RemovalCause) + Send + Sync + 'static,
    ) -> Self {
        // The caller wrote some other key, and should not fail for this one.
        let contained = move |key: &K, value: &V, cause| {
            let _ = catch_unwind(AssertUnwindSafe(|| listener(key, value, cause)));
        };
        Self { config: self.config.on_removal(contained), ..self }
    }

    /// Replaces the system's clock, such as with a [`ManualClock`](crate::ManualClock).
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { time: TimeSource::Custom(Box::new(clock)), ..self }
    }

    /// Replaces the hasher, which by default has a random seed for each cache.
    pub fn hasher<T: BuildHasher>(self, hasher: T) -> Builder<K, V, T, L> {
        Builder { config: self.config, time: self.time, hasher, loading: self.loading }
    }

    fn replace_loading<M>(self, loading: M) -> (Builder<K, V, S, M>, L) {
        (
            Builder { config: self.config, time: self.time, hasher: self.hasher, loading },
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
    /// Makes the cache a [`LoadingCache`]. `loader` returns `None` for a key that does not exist.
    pub fn loader<E: Send + Sync + 'static>(
        self,
        loader: impl Fn(&K) -> Result<Option<V>, E> + Send + Sync + 'static,
    ) -> Builder<K, V, S, WithLoader<K, V, E>> {
        self.load_with(FromFn(loader))
    }

    /// Makes the cache a [`LoadingCache`] with a [`Loader`], which can do more than a closure.
    pub fn load_with<T: Loader<K, V>>(
        self,
        loader: T,
    ) -> Builder<K, V, S, WithLoader<K, V, T::Error>> {
        self.replace_loading(WithLoader { loader: Arc::new(loader), pool: DEFAULT_POOL }).0
    }

    /// Makes the cache.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense. The error names it.
    pub fn build(self) -> Result<Cache<K, V, S>, ConfigError> {
        let platform = StdPlatform::new(self.time);
        cache_core::Cache::new(self.config, platform, self.hasher).map(Cache::from_core)
    }
}

impl<K, V, S, E> Builder<K, V, S, WithLoader<K, V, E>>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// Reloads an entry in the background when [`load`](LoadingCache::load) finds it this old.
    /// Callers keep getting the old value meanwhile.
    ///
    /// If the reload finds no value, the entry is removed. If it fails, the entry stays until it
    /// expires, and the next attempt is put off: by a second at first (or by `age`, if that is
    /// less), and twice as long each time, up to a minute.
    pub fn refresh_after_write(self, age: Duration) -> Self {
        Self { config: self.config.refresh_after_write(age), ..self }
    }

    /// The most threads that reload entries, 4 by default. They start when first needed.
    pub fn refresh_threads(mut self, threads: usize) -> Self {
        self.loading.pool.threads = threads;
        self
    }

    /// The most reloads that wait for a thread, 1,024 by default. An entry that finds no place
    /// stays due, and a later `load` tries again.
    pub fn refresh_queue(mut self, reloads: usize) -> Self {
        self.loading.pool.queue = reloads;
        self
    }

    /// Makes the cache.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense. The error names it.
    pub fn build(self) -> Result<LoadingCache<K, V, E, S>, ConfigError> {
        let (plain, WithLoader { loader, pool }) = self.replace_loading(NoLoader(()));
        for (setting, size) in [("refresh_threads", pool.threads), ("refresh_queue", pool.queue)] {
            if size == 0 {
                return Err(ConfigError::new(setting, "must be at least one"));
            }
        }
        Ok(LoadingCache::new(plain.build()?, loader, Pool::new(pool)))
    }
}

impl<K, V, S, L> fmt::Debug for Builder<K, V, S, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("config", &self.config).finish_non_exhaustive()
    }
}

impl<K, V, E> fmt::Debug for WithLoader<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithLoader").field("pool", &self.pool).finish_non_exhaustive()
    }
}
