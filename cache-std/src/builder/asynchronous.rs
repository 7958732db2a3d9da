//! The settings that come with an async loader.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use cache_core::ConfigError;

use super::{Builder, NoLoader, at_least_one};
use crate::loading::async_loader::BoxedLoader;
use crate::loading::loader::{Batching, FromFn};
use crate::loading::spawner::Tasks;
use crate::{AsyncLoader, AsyncLoadingCache, Spawner};

/// Entries that fall due together must not all reach the origin at once.
const DEFAULT_REFRESH_TASKS: usize = 64;

/// The state of a [`Builder`] that will make an [`AsyncLoadingCache`].
pub struct WithAsyncLoader<K, V, E> {
    loader: Arc<dyn BoxedLoader<K, V, E>>,
    batching: Batching,
    spawner: Box<dyn Spawner>,
    refresh_tasks: usize,
}

impl<K, V, S> Builder<K, V, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// Makes the cache an [`AsyncLoadingCache`], whose loads run on `spawner`. `loader` returns
    /// `None` for a key that does not exist.
    pub fn async_loader<E, F>(
        self,
        spawner: impl Spawner,
        loader: impl Fn(K) -> F + Send + Sync + 'static,
    ) -> Builder<K, V, S, WithAsyncLoader<K, V, E>>
    where
        E: Send + Sync + 'static,
        F: Future<Output = Result<Option<V>, E>> + Send,
    {
        let mut builder = self.async_load_with(spawner, FromFn(loader));
        builder.loading.batching = Batching::KeyByKey;
        builder
    }

    /// Makes the cache an [`AsyncLoadingCache`] with an [`AsyncLoader`], which can do more than a
    /// closure.
    pub fn async_load_with<T: AsyncLoader<K, V>>(
        self,
        spawner: impl Spawner,
        loader: T,
    ) -> Builder<K, V, S, WithAsyncLoader<K, V, T::Error>> {
        let loading = WithAsyncLoader {
            loader: Arc::new(loader),
            batching: Batching::Together,
            spawner: Box::new(spawner),
            refresh_tasks: DEFAULT_REFRESH_TASKS,
        };
        self.replace_loading(loading).0
    }
}

impl<K, V, S, E> Builder<K, V, S, WithAsyncLoader<K, V, E>>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// Reloads an entry in a task of its own when [`load`](AsyncLoadingCache::load) finds it this
    /// old. It works as it does with a blocking loader.
    pub fn refresh_after_write(self, age: Duration) -> Self {
        Self { config: self.config.refresh_after_write(age), ..self }
    }

    /// The most reloads at one time, 64 by default. An entry that finds no place stays due, and a
    /// later `load` tries again.
    pub fn refresh_tasks(mut self, tasks: usize) -> Self {
        self.loading.refresh_tasks = tasks;
        self
    }

    /// Makes the cache.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense. The error names it.
    pub fn build(self) -> Result<AsyncLoadingCache<K, V, E, S>, ConfigError> {
        let (plain, loading) = self.replace_loading(NoLoader(()));
        at_least_one("refresh_tasks", loading.refresh_tasks)?;
        let tasks = Tasks::new(loading.spawner, loading.refresh_tasks);
        Ok(AsyncLoadingCache::new(plain.build()?, loading.loader, loading.batching, tasks))
    }
}

impl<K, V, E> fmt::Debug for WithAsyncLoader<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithAsyncLoader")
            .field("refresh_tasks", &self.refresh_tasks)
            .finish_non_exhaustive()
    }
}
