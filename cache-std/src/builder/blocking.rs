//! The settings that come with a blocking loader.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use cache_core::ConfigError;

use super::loading::{Loading, Parts, shield_of};
use super::writing::MakeWriter;
use super::{Builder, WithLoader};
use crate::error::at_least_one;
use crate::front::loading::blocking::LoadingCache;
use crate::load::erased::{AnyLoader, Offloaded, SharedLoader, not_stored};
use crate::load::loader::{Batching, FromFn, Loader};
use crate::load::runner::{LoadsOn, Runner};
use crate::runtime::executor::Executor;
use crate::runtime::pool::PoolSize;
use crate::runtime::refreshes::Refreshes;

/// With time-outs, the most threads that watch over loads and store their values. They are busy
/// only briefly, so few ever start.
const WATCHING_THREADS: usize = 64;
/// With time-outs, threads for loaders beyond the load limit, since nested loads borrow a permit.
const NESTED_THREADS: usize = 256;
/// Few enough to leave an origin's connections to callers, and the queue holds a burst.
const DEFAULT_POOL: PoolSize = PoolSize { threads: 4, queue: 1024 };

/// The kind of a [`WithLoader`] that will make a [`LoadingCache`].
pub struct OnThreads<K, V, E> {
    loader: SharedLoader<K, V, E>,
    pool: PoolSize,
    pub(super) writer: Option<MakeWriter<K, V, E>>,
}

impl<K, V, S> Builder<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// Makes the cache a [`LoadingCache`]. `loader` returns `None` for a key that does not exist.
    ///
    /// ```
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let doubles = builder.loader(|key| Ok::<_, String>(key.checked_mul(2))).build()?;
    /// assert_eq!((doubles.load(&2), doubles.load(&u32::MAX)), (Ok(Some(4)), Ok(None)));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn loader<E: Send + Sync + 'static>(
        self,
        loader: impl Fn(&K) -> Result<Option<V>, E> + Send + Sync + 'static,
    ) -> Loading<K, V, S, OnThreads<K, V, E>> {
        let mut builder = self.load_with(FromFn(loader));
        builder.loading.batching = Batching::KeyByKey;
        builder
    }

    /// Makes the cache a [`LoadingCache`] with a [`Loader`], which can do more than a closure.
    ///
    /// ```
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// struct Doubles;
    ///
    /// impl cache_std::Loader<u32, u32> for Doubles {
    ///     type Error = String;
    ///
    ///     fn load(&self, key: &u32) -> Result<Option<u32>, String> {
    ///         Ok(key.checked_mul(2))
    ///     }
    /// }
    ///
    /// assert_eq!(builder.load_with(Doubles).build()?.load(&2), Ok(Some(4)));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn load_with<T: Loader<K, V>>(
        self,
        loader: T,
    ) -> Loading<K, V, S, OnThreads<K, V, T::Error>> {
        self.with_loader(OnThreads { loader: Arc::new(loader), pool: DEFAULT_POOL, writer: None })
    }
}

impl<K, V, S, E, W, T> Builder<K, V, S, WithLoader<K, OnThreads<K, V, E>, W, T>>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// The most threads that reload entries, 4 by default. They start when needed, and end
    /// when idle. A reload that has run for 30 s keeps its thread, and another takes its place: at most
    /// 16 more for each of `threads`.
    ///
    /// ```
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let cache = builder.loader(|key| Ok::<_, String>(Some(*key))).refresh_threads(2).build()?;
    /// assert!(cache.refresh(&1));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn refresh_threads(mut self, threads: usize) -> Self {
        self.loading.kind.pool.threads = threads;
        self
    }

    /// The most reloads that wait for a thread, 1,024 by default. An entry that finds no place
    /// stays due, and a later `load` tries again.
    ///
    /// ```
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let cache = builder.loader(|key| Ok::<_, String>(Some(*key))).refresh_queue(100).build()?;
    /// assert!(cache.refresh(&1));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn refresh_queue(mut self, reloads: usize) -> Self {
        self.loading.kind.pool.queue = reloads;
        self
    }

    /// Makes the cache.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense. The error names it.
    pub fn build(self) -> Result<LoadingCache<K, V, E, W, T, S>, ConfigError> {
        let (cache, loading) = self.build_plain()?;
        let OnThreads { loader, pool, .. } = &loading.kind;
        at_least_one("refresh_threads", pool.threads)?;
        at_least_one("refresh_queue", pool.queue)?;
        let settings = &shield_of(&cache).settings;
        let (timer, overdue_after) = (cache.core.platform().timer(), settings.overdue_after());
        let refreshes = Refreshes::on_threads(*pool, timer, overdue_after);
        let loader = Arc::clone(loader);
        let (loader, loads) = match settings.clone_key {
            Some(clone_key) => {
                let limit = settings.limit_size().map_or(0, |it| it.places + it.spare);
                let threads = Executor::new("cache-load", limit.saturating_add(NESTED_THREADS));
                let not_stored = not_stored(&cache.core);
                let loader = Box::new(Offloaded { loader, threads, clone_key, not_stored });
                let watchers = Executor::new("cache-watch", WATCHING_THREADS);
                (AnyLoader::Boxed(loader), LoadsOn::Threads(watchers))
            }
            None => (AnyLoader::Inline(loader), LoadsOn::Caller),
        };
        let runner = Runner { loads, refreshes };
        let backend = loading.into_backend(&cache, |kind| Parts {
            loader,
            runner,
            spawner: None,
            writer: kind.writer,
        })?;
        Ok(LoadingCache::new(cache, backend))
    }
}

impl<K, V, E> fmt::Debug for OnThreads<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnThreads").field("pool", &self.pool).finish_non_exhaustive()
    }
}
