//! The settings that come with a blocking loader.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use cache_core::ConfigError;

use super::{Builder, NoLoader, at_least_one};
use crate::loading::loader::{Batching, FromFn};
use crate::loading::pool::{Pool, PoolSize};
use crate::{Loader, LoadingCache};

/// Few enough to leave an origin's connections to callers, and the queue holds a burst.
const DEFAULT_POOL: PoolSize = PoolSize { threads: 4, queue: 1024 };

/// The state of a [`Builder`] that will make a [`LoadingCache`].
pub struct WithLoader<K, V, E> {
    loader: Arc<dyn Loader<K, V, Error = E>>,
    batching: Batching,
    pool: PoolSize,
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
        let mut builder = self.load_with(FromFn(loader));
        builder.loading.batching = Batching::KeyByKey;
        builder
    }

    /// Makes the cache a [`LoadingCache`] with a [`Loader`], which can do more than a closure.
    pub fn load_with<T: Loader<K, V>>(
        self,
        loader: T,
    ) -> Builder<K, V, S, WithLoader<K, V, T::Error>> {
        self.replace_loading(WithLoader {
            loader: Arc::new(loader),
            batching: Batching::Together,
            pool: DEFAULT_POOL,
        })
        .0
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
        let (plain, WithLoader { loader, batching, pool }) = self.replace_loading(NoLoader(()));
        at_least_one("refresh_threads", pool.threads)?;
        at_least_one("refresh_queue", pool.queue)?;
        Ok(LoadingCache::new(plain.build()?, loader, batching, Pool::new(pool)))
    }
}

impl<K, V, E> fmt::Debug for WithLoader<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithLoader").field("pool", &self.pool).finish_non_exhaustive()
    }
}
