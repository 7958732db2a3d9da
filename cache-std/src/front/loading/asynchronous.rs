//! A cache with an async loader of its own.

use std::borrow::Borrow;
use std::fmt;
use std::future::poll_fn;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};
use std::task::Poll;

use cache_core::{ConfigError, DefaultHashBuilder, Equivalent};

use super::Backend;
use crate::error::LoadError;
use crate::front::cache::{Cache, WeakCache};
use crate::load::access::{Freshness, without_freshness};
use crate::load::bulk::Goal;
use crate::load::call::Keep;
use crate::load::reload::Reloader;
use crate::load::tier::NoFleet;
use crate::load::warm_up::{WarmUp, WarmUpReport, WarmUpRun};
use crate::store::NoStore;

/// A [`LoadingCache`](crate::LoadingCache) for tasks, whose loads and refreshes run on a
/// [`Spawner`](crate::Spawner). It has all of [`Cache`]'s methods, which stay plain calls. Make one
/// with [`Builder::async_loader`](crate::Builder::async_loader).
///
/// A load is a task of its own, so it goes on and is stored even if every caller gives up on it.
/// Once the executor drops tasks, callers make the loads and reloads themselves.
///
/// ```
/// use std::time::Duration;
/// use cache_std::Cache;
/// # async fn find(id: u64) -> Result<Option<String>, String> { Ok(Some(format!("#{id}"))) }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let runtime = tokio::runtime::Handle::current();
/// let products = Cache::<u64, String>::builder()
///     .max_entries(10_000)
///     .async_loader(move |task| _ = runtime.spawn(task), |id| find(id))
///     .refresh_after_write(Duration::from_secs(60))
///     .build()?;
///
/// assert_eq!(products.load(&42).await?.as_deref(), Some("#42"));
/// assert!(products.contains_key(&42));
/// # Ok(()) }
/// ```
pub struct AsyncLoadingCache<K, V, E, W = NoStore, T = NoFleet, S = DefaultHashBuilder> {
    cache: Cache<K, V, S>,
    pub(crate) backend: Arc<Backend<K, V, E>>,
    markers: PhantomData<fn() -> (W, T)>,
}

impl<K, V, E, W, T, S> AsyncLoadingCache<K, V, E, W, T, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
    S: BuildHasher,
{
    /// [`LoadingCache::load`](crate::LoadingCache::load) for tasks. It is safe to cancel.
    ///
    /// # Errors
    ///
    /// As for a `LoadingCache`.
    pub async fn load<Q>(&self, key: &Q) -> Result<Option<V>, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        without_freshness(self.load_with_freshness(key).await)
    }

    /// [`load`](Self::load) for a key that is named by something [equivalent](Cache::equivalent) to it.
    ///
    /// # Errors
    ///
    /// As for `load`.
    pub async fn load_equivalent<'a, Q>(&'a self, query: &'a Q) -> Result<Option<V>, LoadError<E>>
    where
        K: From<&'a Q>,
        Q: Hash + Equivalent<K> + ?Sized,
    {
        match self.cache.equivalent(query).hit() {
            Ok(value) => Ok(Some(value)),
            Err(key) => self.load::<K>(&key).await,
        }
    }

    /// [`LoadingCache::load_with_freshness`](crate::LoadingCache::load_with_freshness) for tasks.
    ///
    /// # Errors
    ///
    /// As for `load`.
    pub async fn load_with_freshness<Q>(
        &self,
        key: &Q,
    ) -> Result<Option<(V, Freshness)>, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let (driver, core) = (&self.backend.driver, &self.cache.core);
        match driver.hit(core, key) {
            Some((value, reloader)) => {
                if reloader == Reloader::Caller {
                    Box::pin(driver.reload_here(core, &[key])).await;
                }
                Ok(Some((value, Freshness::Fresh)))
            }
            // Boxed, so that the future of a hit stays small.
            None => Box::pin(driver.miss(core, key, Keep::Insert)).await,
        }
    }

    /// [`LoadingCache::load_bypassing`](crate::LoadingCache::load_bypassing) for tasks.
    ///
    /// # Errors
    ///
    /// As for `load`.
    pub async fn load_bypassing<Q>(&self, key: &Q) -> Result<Option<V>, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let (driver, core) = (&self.backend.driver, &self.cache.core);
        match driver.peek(core, key) {
            Some(value) => Ok(Some(value)),
            None => without_freshness(driver.miss(core, key, Keep::Bypass).await),
        }
    }

    /// [`LoadingCache::load_many`](crate::LoadingCache::load_many) for tasks. It is safe to cancel.
    /// A loader that is a closure gets a task for each key, as many at a time as the load limit.
    ///
    /// # Errors
    ///
    /// If any key's load fails. The values that were loaded are stored all the same.
    pub async fn load_many<'q, Q>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
    ) -> Result<Vec<Option<V>>, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized + 'q,
    {
        self.backend.driver.many(&self.cache.core, Goal::AllKeys, keys).await.into_iter().collect()
    }

    /// [`LoadingCache::load_each`](crate::LoadingCache::load_each) for tasks. It is safe to cancel.
    pub async fn load_each<'q, Q>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
    ) -> Vec<Result<Option<V>, LoadError<E>>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized + 'q,
    {
        self.backend.driver.many(&self.cache.core, Goal::EachKey, keys).await
    }

    /// [`LoadingCache::warm_up`](crate::LoadingCache::warm_up) for tasks. If it is cancelled, the
    /// batches in progress go on.
    ///
    /// # Errors
    ///
    /// If `plan` makes no sense.
    pub async fn warm_up(
        &self,
        keys: impl IntoIterator<Item = K>,
        plan: WarmUp<'_>,
    ) -> Result<WarmUpReport<K, E>, ConfigError> {
        let run = WarmUpRun::new(keys.into_iter().fuse(), plan, self.backend.driver.settings())?;
        let mut workers = Vec::new();
        workers.resize_with(run.workers, || {
            Box::pin(run.work(&self.backend.driver, &self.cache.core))
        });
        poll_fn(move |context| {
            workers.retain_mut(|worker| worker.as_mut().poll(context).is_pending());
            if workers.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        Ok(run.into_report())
    }

    /// As [`LoadingCache::refresh`](crate::LoadingCache::refresh).
    pub fn refresh<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.backend.driver.refresh(&self.cache.core, key)
    }
}

loading_handle!(AsyncLoadingCache, WeakAsyncLoadingCache);
