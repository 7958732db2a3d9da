//! Loads of many keys with a closure given at the call.

use std::borrow::Borrow;
use std::future::ready;
use std::hash::{BuildHasher, Hash};

use super::Cache;
use crate::error::LoadError;
use crate::load::bulk::Goal;
use crate::runtime::block_on;

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    /// The values of `keys`, in their order, with one call of `loader` for all that are missing.
    ///
    /// `loader` is given each missing key once, except those that others are already loading, and
    /// returns the pairs that exist, in any order. A key that it leaves out gives `None`, and a pair
    /// that it was not asked for is not stored. It is called again for keys past the
    /// [largest batch size](crate::Builder::max_batch_size), for those whose other loader gave up or whose
    /// other batch failed as a whole, and for all that are due for a refresh.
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
        let each = block_on(self.loads().many(Goal::AllKeys, keys, |keys| ready(loader(keys))));
        each.into_iter().collect()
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
        self.loads().many(Goal::AllKeys, keys, loader).await.into_iter().collect()
    }

    /// [`get_or_load_many`](Self::get_or_load_many) with a result for each key.
    ///
    /// If a call of `loader` for several keys fails, it is called again for parts of them, to find
    /// the keys that fail alone. That stops after a few calls if none succeeds.
    ///
    /// ```
    /// let rows: cache_std::Cache<u32, u32> = cache_std::Cache::new(100);
    /// let results = rows.get_or_load_each(&[12, 13, 14], |ids| {
    ///     if ids.contains(&13) { Err("corrupt") } else { Ok(ids.into_iter().map(|id| (id, id))) }
    /// });
    /// assert!(matches!(results[..], [Ok(Some(12)), Err(_), Ok(Some(14))]));
    /// ```
    pub fn get_or_load_each<'q, Q, E, I>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
        mut loader: impl FnMut(Vec<K>) -> Result<I, E>,
    ) -> Vec<Result<Option<V>, LoadError<E>>>
    where
        K: Borrow<Q> + Clone,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized + 'q,
        E: Send + Sync + 'static,
        I: IntoIterator<Item = (K, V)>,
    {
        block_on(self.loads().many(Goal::EachKey, keys, |keys| ready(loader(keys))))
    }

    /// [`get_or_load_each`](Self::get_or_load_each) for tasks. It is safe to cancel.
    pub async fn get_or_load_each_async<'q, Q, E, I, F>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
        loader: impl FnMut(Vec<K>) -> F,
    ) -> Vec<Result<Option<V>, LoadError<E>>>
    where
        K: Borrow<Q> + Clone,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized + 'q,
        E: Send + Sync + 'static,
        I: IntoIterator<Item = (K, V)>,
        F: Future<Output = Result<I, E>>,
    {
        self.loads().many(Goal::EachKey, keys, loader).await
    }
}
