//! The settings that come with an async loader.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use cache_core::ConfigError;

use super::loading::{Loading, Parts, shield_of};
use super::writing::MakeWriter;
use super::{Builder, WithLoader};
use crate::error::at_least_one;
use crate::front::loading::asynchronous::AsyncLoadingCache;
use crate::load::async_loader::AsyncLoader;
use crate::load::erased::{AnyLoader, Awaited};
use crate::load::loader::{Batching, FromFn};
use crate::load::runner::{LoadsOn, Runner};
use crate::runtime::refreshes::Refreshes;
use crate::runtime::spawner::Spawner;

/// Entries that fall due together must not all reach the origin at once.
const DEFAULT_REFRESH_TASKS: usize = 64;

/// The kind of a [`WithLoader`] that will make an [`AsyncLoadingCache`].
pub struct OnTasks<K, V, E> {
    loader: AnyLoader<K, V, E>,
    spawner: Arc<dyn Spawner>,
    refresh_tasks: usize,
    pub(super) writer: Option<MakeWriter<K, V, E>>,
}

impl<K, V, S> Builder<K, V, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// Makes the cache an [`AsyncLoadingCache`], whose loads run on `spawner`. `loader` returns
    /// `None` for a key that does not exist.
    ///
    /// ```
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// # let spawner = |task| _ = std::thread::spawn(|| futures_executor::block_on(task));
    /// let double = async |key: u32| Ok::<_, String>(key.checked_mul(2));
    /// let doubles = builder.async_loader(spawner, double).build()?;
    /// assert_eq!(futures_executor::block_on(doubles.load(&2)), Ok(Some(4)));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn async_loader<E, F>(
        self,
        spawner: impl Spawner,
        loader: impl Fn(K) -> F + Send + Sync + 'static,
    ) -> Loading<K, V, S, OnTasks<K, V, E>>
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
    ///
    /// ```
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// # let spawner = |task| _ = std::thread::spawn(|| futures_executor::block_on(task));
    /// struct Doubles;
    ///
    /// impl cache_std::AsyncLoader<u32, u32> for Doubles {
    ///     type Error = String;
    ///
    ///     async fn load(&self, key: &u32) -> Result<Option<u32>, String> {
    ///         Ok(key.checked_mul(2))
    ///     }
    /// }
    ///
    /// let doubles = builder.async_load_with(spawner, Doubles).build()?;
    /// assert_eq!(futures_executor::block_on(doubles.load(&2)), Ok(Some(4)));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn async_load_with<T: AsyncLoader<K, V>>(
        self,
        spawner: impl Spawner,
        loader: T,
    ) -> Loading<K, V, S, OnTasks<K, V, T::Error>> {
        self.with_loader(OnTasks {
            loader: AnyLoader::Boxed(Box::new(Awaited(loader))),
            spawner: Arc::new(spawner),
            refresh_tasks: DEFAULT_REFRESH_TASKS,
            writer: None,
        })
    }
}

impl<K, V, S, E, W, T> Builder<K, V, S, WithLoader<K, OnTasks<K, V, E>, W, T>>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// The most reloads at one time, 64 by default. An entry that finds no place stays due, and a
    /// later `load` tries again. A reload that has run for 30 s goes on, but no longer counts: at most
    /// 16 such for each of `tasks`.
    ///
    /// ```
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// # let spawner = |task| _ = std::thread::spawn(|| futures_executor::block_on(task));
    /// let hang = |_| std::future::pending::<Result<Option<u32>, String>>();
    /// let cache = builder.async_loader(spawner, hang).refresh_tasks(1).build()?;
    /// assert_eq!((cache.refresh(&1), cache.refresh(&2)), (true, false));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn refresh_tasks(mut self, tasks: usize) -> Self {
        self.loading.kind.refresh_tasks = tasks;
        self
    }

    /// Makes the cache.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense. The error names it.
    pub fn build(self) -> Result<AsyncLoadingCache<K, V, E, W, T, S>, ConfigError> {
        let (cache, loading) = self.build_plain()?;
        at_least_one("refresh_tasks", loading.kind.refresh_tasks)?;
        let OnTasks { spawner, refresh_tasks, .. } = &loading.kind;
        let settings = &shield_of(&cache).settings;
        let (timer, overdue_after) = (cache.core.platform().timer(), settings.overdue_after());
        let refreshes =
            Refreshes::on_tasks(Arc::clone(spawner), *refresh_tasks, timer, overdue_after);
        let runner = Runner { loads: LoadsOn::Tasks(Arc::clone(spawner)), refreshes };
        let backend = loading.into_backend(&cache, |kind| Parts {
            loader: kind.loader,
            runner,
            spawner: Some(kind.spawner),
            writer: kind.writer,
        })?;
        Ok(AsyncLoadingCache::new(cache, backend))
    }
}

impl<K, V, E> fmt::Debug for OnTasks<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnTasks")
            .field("refresh_tasks", &self.refresh_tasks)
            .finish_non_exhaustive()
    }
}
