//! Loads with a closure given at the call, which runs in its caller and is cancelled with it.

use std::borrow::Borrow;
use std::future::ready;
use std::hash::{BuildHasher, Hash};

use super::Cache;
use crate::error::LoadError;
use crate::load::closure::{Closures, is_value_or_cycle, is_value_or_error};
use crate::runtime::block_on;

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    /// The value of `key`, from `loader` if it is missing. Callers that want the same key meanwhile
    /// wait for this load, and get its value or its error.
    ///
    /// A pending [write-behind](crate::Builder::write_behind) value is returned in `loader`'s place.
    /// While a delete is pending, `loader` runs and its value is not stored.
    ///
    /// ```
    /// let ports: cache_std::Cache<String, u16> = cache_std::Cache::new(100);
    /// assert_eq!(ports.get_or_load("http", || "80".parse()), Ok(80));
    /// assert!(ports.get_or_load("none", || "eighty".parse()).is_err());
    /// ```
    ///
    /// # Errors
    ///
    /// The error of this load or of the one it waited for, which is not stored.
    ///
    /// # Panics
    ///
    /// If `loader` does. Those who waited for it get [`LoadError::Panicked`].
    #[inline]
    pub fn get_or_load<Q, E>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> Result<V, E>,
    ) -> Result<V, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        E: Send + Sync + 'static,
    {
        let closures = Closures(&self.core);
        closures.claim(key).or_else(|claim| closures.miss(key, claim, is_value_or_error, loader))
    }

    /// [`get_or_load`](Self::get_or_load) for work that cannot fail.
    ///
    /// If the load that it waits for fails, it tries `init` itself. Where it would wait for itself
    /// in a cycle, it returns the result of `init` and stores nothing.
    #[inline]
    pub fn get_or_insert_with<Q>(&self, key: &Q, init: impl FnOnce() -> V) -> V
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let closures = Closures(&self.core);
        closures.claim(key).unwrap_or_else(|claim| {
            let mut init = Some(init);
            let mut init = || init.take().expect("`init` runs once, and cannot fail")();
            let loaded = closures.miss(key, claim, is_value_or_cycle, || Ok(init()));
            loaded.unwrap_or_else(|_cycle| closures.unstored(key, init()))
        })
    }

    /// [`get_or_load`](Self::get_or_load) for tasks, on any executor. Threads and tasks share loads.
    ///
    /// It is safe to cancel. If it was leading a load, the load is cancelled with it and one of the
    /// waiters starts its own. While it is kept but not polled, they wait. So a thread that runs
    /// tasks must not call `get_or_load`, which could block it on a task of its own.
    ///
    /// ```
    /// # futures_executor::block_on(async {
    /// # async fn fetch(_: &str) -> Result<u32, String> { Ok(200) }
    /// let statuses: cache_std::Cache<String, u32> = cache_std::Cache::new(100);
    /// assert_eq!(statuses.get_or_load_async("/", || fetch("/")).await, Ok(200));
    /// assert_eq!(statuses.get("/"), Some(200));
    /// # });
    /// ```
    ///
    /// # Errors
    ///
    /// As for `get_or_load`.
    pub async fn get_or_load_async<Q, E, F>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> F,
    ) -> Result<V, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        E: Send + Sync + 'static,
        F: Future<Output = Result<V, E>>,
    {
        let closures = Closures(&self.core);
        match closures.claim(key) {
            Ok(value) => Ok(value),
            Err(claim) => closures.miss_async(key, claim, is_value_or_error, loader).await,
        }
    }

    /// [`get_or_insert_with`](Self::get_or_insert_with) for tasks. It is safe to cancel.
    ///
    /// ```
    /// # futures_executor::block_on(async {
    /// let cache: cache_std::Cache<u32, u32> = cache_std::Cache::new(100);
    /// assert_eq!(cache.get_or_insert_with_async(&1, || async { 2 }).await, 2);
    /// # });
    /// ```
    pub async fn get_or_insert_with_async<Q, F>(&self, key: &Q, init: impl FnOnce() -> F) -> V
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        F: Future<Output = V>,
    {
        let closures = Closures(&self.core);
        let claim = match closures.claim(key) {
            Ok(value) => return value,
            Err(claim) => claim,
        };
        let mut init = Some(init);
        let mut init = move || init.take().expect("`init` runs once, and cannot fail")();
        let loader = || {
            let value = init();
            async { Ok(value.await) }
        };
        match closures.miss_async(key, claim, is_value_or_cycle, loader).await {
            Ok(value) => value,
            Err(_cycle) => closures.unstored(key, init().await),
        }
    }

    /// The values of `keys`, in their order, with one call of `loader` for all that are missing.
    ///
    /// `loader` is given each missing key once, except those that others are already loading, and
    /// returns the pairs that exist, in any order. A key that it leaves out gives `None`, and a pair
    /// that it was not asked for is not stored. It is called again only for keys whose other loader
    /// gave up, or whose other batch failed as a whole.
    ///
    /// ```
    /// let squares: cache_std::Cache<u32, u32> = cache_std::Cache::new(100);
    /// squares.insert(2, 4);
    /// let values = squares.get_or_load_many(&[3, 2, 3, 99], |missing| {
    ///     assert_eq!(missing, [3, 99]);
    ///     Ok::<_, String>([(3, 9)])
    /// });
    /// assert_eq!(values, Ok(vec![Some(9), Some(4), Some(9), None]));
    /// ```
    ///
    /// # Errors
    ///
    /// If any key's load fails. The values that were loaded are stored all the same.
    pub fn get_or_load_many<'q, Q, E, I>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
        mut loader: impl FnMut(Vec<K>) -> Result<I, E>,
    ) -> Result<Vec<Option<V>>, LoadError<E>>
    where
        K: Borrow<Q> + Clone,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized + 'q,
        E: Send + Sync + 'static,
        I: IntoIterator<Item = (K, V)>,
    {
        block_on(Closures(&self.core).many(keys, |keys| ready(loader(keys))))
    }

    /// [`get_or_load_many`](Self::get_or_load_many) for tasks. It is safe to cancel.
    ///
    /// # Errors
    ///
    /// As for `get_or_load_many`.
    pub async fn get_or_load_many_async<'q, Q, E, I, F>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
        loader: impl FnMut(Vec<K>) -> F,
    ) -> Result<Vec<Option<V>>, LoadError<E>>
    where
        K: Borrow<Q> + Clone,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized + 'q,
        E: Send + Sync + 'static,
        I: IntoIterator<Item = (K, V)>,
        F: Future<Output = Result<I, E>>,
    {
        Closures(&self.core).many(keys, loader).await
    }
}
