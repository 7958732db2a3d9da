//! Calls that name their key by something that it cannot be borrowed as.

use std::fmt;
use std::hash::{BuildHasher, Hash};

use cache_core::{EntryInfo, Equivalent};

use super::Cache;
use crate::error::LoadError;

/// One key of a [`Cache`], named by something [`Equivalent`] to it. Each method does what the cache's
/// of the same name does. See [`Cache::equivalent`].
pub struct ByEquivalent<'a, K, V, S, Q: ?Sized> {
    cache: &'a Cache<K, V, S>,
    query: &'a Q,
}

impl<K, V, S> Cache<K, V, S> {
    /// Names a key by anything that is [`Equivalent`] to it and hashes as it does, such as two `&str` for
    /// a pair of `String`s. A hit then allocates nothing. To load, the key must also be `From` it.
    ///
    /// ```
    /// use cache_std::{Cache, Equivalent};
    ///
    /// #[derive(Hash)]
    /// struct Name<'a>(&'a str, &'a str);
    ///
    /// impl Equivalent<(String, String)> for Name<'_> {
    ///     fn equivalent(&self, (schema, table): &(String, String)) -> bool {
    ///         self.0 == schema && self.1 == table
    ///     }
    /// }
    ///
    /// impl From<&Name<'_>> for (String, String) {
    ///     fn from(name: &Name<'_>) -> Self {
    ///         (name.0.to_owned(), name.1.to_owned())
    ///     }
    /// }
    ///
    /// let tables: Cache<(String, String), u32> = Cache::new(100);
    /// assert_eq!(tables.equivalent(&Name("shop", "orders")).get_or_insert_with(|| 7), 7);
    /// assert_eq!(tables.equivalent(&Name("shop", "orders")).get(), Some(7));
    /// ```
    #[inline]
    pub fn equivalent<'a, Q>(&'a self, query: &'a Q) -> ByEquivalent<'a, K, V, S, Q>
    where
        Q: Hash + Equivalent<K> + ?Sized,
    {
        ByEquivalent { cache: self, query }
    }
}

impl<K, V, S, Q> ByEquivalent<'_, K, V, S, Q>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
    Q: Hash + Equivalent<K> + ?Sized,
{
    /// As [`Cache::get`].
    #[inline]
    pub fn get(self) -> Option<V>
    where
        V: Clone,
    {
        self.read(V::clone)
    }

    /// As [`Cache::read`].
    #[inline]
    pub fn read<R>(self, with: impl FnOnce(&V) -> R) -> Option<R> {
        self.cache.core.read_counting(self.query, with)
    }

    /// As [`Cache::peek`].
    pub fn peek(self) -> Option<V>
    where
        V: Clone,
    {
        self.cache.core.peek_equivalent(self.query, V::clone)
    }

    /// As [`Cache::contains_key`].
    pub fn contains_key(self) -> bool {
        self.cache.core.peek_equivalent(self.query, |_| ()).is_some()
    }

    /// As [`Cache::entry_info`].
    pub fn entry_info(self) -> Option<EntryInfo> {
        self.cache.core.info_of_equivalent(self.query)
    }

    /// As [`Cache::invalidate`].
    pub fn invalidate(self) -> bool {
        self.cache.announce_key(self.query);
        self.cache.core.invalidate_equivalent(self.query)
    }

    /// As [`Cache::remove`].
    pub fn remove(self) -> Option<V>
    where
        V: Clone,
    {
        self.cache.announce_key(self.query);
        self.cache.core.remove_equivalent(self.query)
    }
}

impl<'a, K, V, S, Q> ByEquivalent<'a, K, V, S, Q>
where
    K: From<&'a Q> + Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher,
    Q: Hash + Equivalent<K> + ?Sized,
{
    /// The value of a hit that is not due, or else the key to go on with.
    #[inline]
    pub(crate) fn hit(self) -> Result<V, K> {
        self.cache.core.get_fresh_equivalent(self.query).ok_or_else(|| K::from(self.query))
    }

    /// As [`Cache::get_or_insert_with`].
    pub fn get_or_insert_with(self, init: impl FnOnce() -> V) -> V {
        self.hit().unwrap_or_else(|key| self.cache.get_or_insert_with::<K>(&key, init))
    }

    /// As [`Cache::get_or_load`].
    ///
    /// # Errors
    ///
    /// As for that.
    pub fn get_or_load<E: Send + Sync + 'static>(
        self,
        loader: impl FnOnce() -> Result<V, E>,
    ) -> Result<V, LoadError<E>> {
        self.hit().or_else(|key| self.cache.get_or_load::<K, E>(&key, loader))
    }

    /// As [`Cache::get_or_find`].
    ///
    /// # Errors
    ///
    /// As for that.
    pub fn get_or_find<E: Send + Sync + 'static>(
        self,
        loader: impl FnOnce() -> Result<Option<V>, E>,
    ) -> Result<Option<V>, LoadError<E>> {
        self.hit().map(Some).or_else(|key| self.cache.get_or_find::<K, E>(&key, loader))
    }

    /// As [`Cache::get_or_insert_with_async`].
    pub async fn get_or_insert_with_async<F>(self, init: impl FnOnce() -> F) -> V
    where
        F: Future<Output = V>,
    {
        match self.hit() {
            Ok(value) => value,
            Err(key) => self.cache.get_or_insert_with_async::<K, F>(&key, init).await,
        }
    }

    /// As [`Cache::get_or_load_async`].
    ///
    /// # Errors
    ///
    /// As for that.
    pub async fn get_or_load_async<E, F>(
        self,
        loader: impl FnOnce() -> F,
    ) -> Result<V, LoadError<E>>
    where
        E: Send + Sync + 'static,
        F: Future<Output = Result<V, E>>,
    {
        match self.hit() {
            Ok(value) => Ok(value),
            Err(key) => self.cache.get_or_load_async::<K, E, F>(&key, loader).await,
        }
    }

    /// As [`Cache::get_or_find_async`].
    ///
    /// # Errors
    ///
    /// As for that.
    pub async fn get_or_find_async<E, F>(
        self,
        loader: impl FnOnce() -> F,
    ) -> Result<Option<V>, LoadError<E>>
    where
        E: Send + Sync + 'static,
        F: Future<Output = Result<Option<V>, E>>,
    {
        match self.hit() {
            Ok(value) => Ok(Some(value)),
            Err(key) => self.cache.get_or_find_async::<K, E, F>(&key, loader).await,
        }
    }
}

impl<K, V, S, Q: ?Sized> Clone for ByEquivalent<'_, K, V, S, Q> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V, S, Q: ?Sized> Copy for ByEquivalent<'_, K, V, S, Q> {}

impl<K, V, S, Q: ?Sized> fmt::Debug for ByEquivalent<'_, K, V, S, Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ByEquivalent").finish_non_exhaustive()
    }
}
