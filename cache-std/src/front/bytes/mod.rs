//! The front for keys and values that are bytes: the typed fronts, with slices in their signatures.

mod loading;
mod mapping;

use std::fmt;
use std::time::Duration;

use cache_core::{Blob, ConfigError, EntryInfo, Lifetime, Memory, Refusal, Stored};

pub use self::loading::{
    AsyncLoadingBytesCache, LoadingBytesCache, WeakAsyncLoadingBytesCache, WeakLoadingBytesCache,
};
pub(crate) use self::mapping::Mapping;
use super::cache::{Cache, WeakCache};
use crate::error::LoadError;
use crate::monitor::Stats;

/// A cache of bytes whose budget is real memory: its entries, tables and all that is lost between
/// them. Clones share it.
///
/// ```
/// use cache_std::BytesCache;
///
/// let pages = BytesCache::new(256 << 20)?;
/// pages.insert(b"/", b"<html>")?;
/// assert_eq!(pages.get(b"/"), Some(b"<html>".to_vec()));
/// assert_eq!(pages.read(b"/", <[u8]>::len), Some(6));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A key and its value may take an eighth of the budget, and a key must be under 16 MiB. Either may
/// be empty. Each method does what [`Cache`]'s of the same name does.
#[derive(Clone)]
pub struct BytesCache(pub(crate) Cache<Blob, Blob>);

impl BytesCache {
    /// A copy of `key`'s value, unless it is missing or has expired.
    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.read(key, <[u8]>::to_vec)
    }

    /// Lends `key`'s value to `with`, and copies nothing.
    ///
    /// If the entry is removed meanwhile, its memory counts against the budget until `with` returns.
    #[inline(always)]
    pub fn read<R>(&self, key: &[u8], with: impl FnOnce(&[u8]) -> R) -> Option<R> {
        self.0.read(key, |value| with(value))
    }

    /// Stores a copy of `value`, evicting other entries if need be. No load of `key` that began
    /// earlier will be stored.
    ///
    /// # Errors
    ///
    /// With the [`Refusal`]: most often the entry is [too large](Refusal::TooLarge), or
    /// [readers](Refusal::StalledReader) hold removed entries that take up the budget. The key's older value is removed all the same.
    pub fn insert(&self, key: &[u8], value: &[u8]) -> Result<Stored, Refusal> {
        self.insert_for(key, value, Lifetime::new())
    }

    /// [`insert`](Self::insert) with times of the value's own.
    ///
    /// # Errors
    ///
    /// As for `insert`, or if the time to expiry is zero.
    pub fn insert_for(
        &self,
        key: &[u8],
        value: &[u8],
        lifetime: impl Into<Lifetime>,
    ) -> Result<Stored, Refusal> {
        self.0.core.insert_bytes(key, value, lifetime.into())
    }

    /// `key`'s value, or else that of one call of `loader` for all who want it. A value that cannot be
    /// stored is still returned.
    ///
    /// # Errors
    ///
    /// As for [`Cache::get_or_load`].
    pub fn get_or_load<E: Send + Sync + 'static>(
        &self,
        key: &[u8],
        loader: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, LoadError<E>> {
        self.0.get_or_load(key, || loader().map(Blob::from)).map(Vec::from)
    }

    /// [`get_or_load`](Self::get_or_load) for work that cannot fail.
    pub fn get_or_insert_with(&self, key: &[u8], init: impl FnOnce() -> Vec<u8>) -> Vec<u8> {
        self.0.get_or_insert_with(key, || init().into()).into()
    }

    /// [`get_or_load`](Self::get_or_load) for a task.
    ///
    /// # Errors
    ///
    /// As for [`Cache::get_or_load_async`].
    pub async fn get_or_load_async<E, F>(
        &self,
        key: &[u8],
        loader: impl FnOnce() -> F,
    ) -> Result<Vec<u8>, LoadError<E>>
    where
        E: Send + Sync + 'static,
        F: Future<Output = Result<Vec<u8>, E>>,
    {
        let loader = || async { loader().await.map(Blob::from) };
        self.0.get_or_load_async(key, loader).await.map(Vec::from)
    }

    /// [`get_or_insert_with`](Self::get_or_insert_with) for a task.
    pub async fn get_or_insert_with_async<F>(&self, key: &[u8], init: impl FnOnce() -> F) -> Vec<u8>
    where
        F: Future<Output = Vec<u8>>,
    {
        self.0.get_or_insert_with_async(key, || async { init().await.into() }).await.into()
    }

    /// [`get_or_load`](Self::get_or_load) for a key that may not exist.
    ///
    /// # Errors
    ///
    /// As for [`Cache::get_or_find`].
    pub fn get_or_find<E: Send + Sync + 'static>(
        &self,
        key: &[u8],
        loader: impl FnOnce() -> Result<Option<Vec<u8>>, E>,
    ) -> Result<Option<Vec<u8>>, LoadError<E>> {
        Ok(self.0.get_or_find(key, || Ok(loader()?.map(Blob::from)))?.map(Vec::from))
    }

    /// [`get_or_find`](Self::get_or_find) for a task.
    ///
    /// # Errors
    ///
    /// As for [`Cache::get_or_find_async`].
    pub async fn get_or_find_async<E, F>(
        &self,
        key: &[u8],
        loader: impl FnOnce() -> F,
    ) -> Result<Option<Vec<u8>>, LoadError<E>>
    where
        E: Send + Sync + 'static,
        F: Future<Output = Result<Option<Vec<u8>>, E>>,
    {
        let loader = || async { Ok(loader().await?.map(Blob::from)) };
        Ok(self.0.get_or_find_async(key, loader).await?.map(Vec::from))
    }

    /// [`get_or_load`](Self::get_or_load) for a value that is for this caller alone unless it `is_shared`.
    ///
    /// # Errors
    ///
    /// As for [`Cache::get_or_load_if`].
    pub fn get_or_load_if<E: Send + Sync + 'static>(
        &self,
        key: &[u8],
        loader: impl FnOnce() -> Result<Vec<u8>, E>,
        is_shared: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Vec<u8>, LoadError<E>> {
        let loader = || loader().map(Blob::from);
        self.0.get_or_load_if(key, loader, |value| is_shared(value)).map(Vec::from)
    }

    /// [`get_or_load_if`](Self::get_or_load_if) for a task.
    ///
    /// # Errors
    ///
    /// As for [`Cache::get_or_load_if_async`].
    pub async fn get_or_load_if_async<E, F>(
        &self,
        key: &[u8],
        loader: impl FnOnce() -> F,
        is_shared: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Vec<u8>, LoadError<E>>
    where
        E: Send + Sync + 'static,
        F: Future<Output = Result<Vec<u8>, E>>,
    {
        let loader = || async { loader().await.map(Blob::from) };
        self.0.get_or_load_if_async(key, loader, |value| is_shared(value)).await.map(Vec::from)
    }

    /// Like [`get`](Self::get), but it does nothing to keep the entry.
    pub fn peek(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.peek(key).map(Vec::from)
    }

    /// [`invalidate`](Self::invalidate), returning a copy of the live value.
    ///
    /// ```
    /// let codes = cache_std::BytesCache::new(1 << 20)?;
    /// codes.insert(b"once", b"123")?;
    /// assert_eq!(codes.peek(b"once"), Some(b"123".to_vec()));
    /// assert_eq!((codes.remove(b"once"), codes.remove(b"once")), (Some(b"123".to_vec()), None));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn remove(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.remove(key).map(Vec::from)
    }

    /// Removes `key`, and says whether it had a live value.
    pub fn invalidate(&self, key: &[u8]) -> bool {
        self.0.invalidate(key)
    }

    /// Removes every entry, and on Linux gives its memory back to the operating system.
    pub fn invalidate_all(&self) {
        self.0.invalidate_all();
    }

    /// Removes each entry whose key and value `matches`, and returns how many.
    pub fn invalidate_if(&self, mut matches: impl FnMut(&[u8], &[u8]) -> bool) -> usize {
        self.0.invalidate_if(|key, value| matches(key, value))
    }

    /// Removes each key that `matches`, and leaves the loads of others alone. Returns how many.
    pub fn invalidate_keys_if(&self, mut matches: impl FnMut(&[u8]) -> bool) -> usize {
        self.0.invalidate_keys_if(|key| matches(key))
    }

    /// Closes the cache, and reports its entries to the listener.
    pub fn shutdown(&self) {
        self.0.shutdown();
    }

    /// [`shutdown`](Self::shutdown) for a task.
    pub async fn shutdown_async(&self) {
        self.0.shutdown_async().await;
    }

    /// Whether `key` has a live value. It counts for nothing with the policy.
    pub fn contains_key(&self, key: &[u8]) -> bool {
        self.0.contains_key(key)
    }

    /// The age and remaining life of `key`'s entry, and as its weight the size of its slot.
    pub fn entry_info(&self, key: &[u8]) -> Option<EntryInfo> {
        self.0.entry_info(key)
    }

    /// Copies of the live entries, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> + Send {
        self.0.iter().map(|(key, value)| (key.into(), value.into()))
    }

    /// Removes what has expired, empties sparse pages, and on Linux gives the free ones back to the operating
    /// system.
    pub fn run_maintenance(&self) {
        self.0.run_maintenance();
    }

    /// Changes the budget, evicts down to it, and on Linux gives the rest back to the operating system.
    ///
    /// # Errors
    ///
    /// If it is more than the budget that the cache was built with, or under a 64th of that, or too
    /// small to work.
    pub fn set_capacity(&self, max_bytes: u64) -> Result<(), ConfigError> {
        self.0.set_capacity(max_bytes)
    }

    /// Changes `expire_after_write`.
    ///
    /// # Errors
    ///
    /// As for [`Cache::set_expire_after_write`].
    pub fn set_expire_after_write(&self, lifetime: Duration) -> Result<(), ConfigError> {
        self.0.set_expire_after_write(lifetime)
    }

    /// Changes `expire_after_access`.
    ///
    /// # Errors
    ///
    /// As for [`Cache::set_expire_after_access`].
    pub fn set_expire_after_access(&self, idle: Duration) -> Result<(), ConfigError> {
        self.0.set_expire_after_access(idle)
    }

    /// Changes `refresh_after_write`.
    ///
    /// # Errors
    ///
    /// As for [`Cache::set_refresh_after_write`].
    pub fn set_refresh_after_write(&self, age: Duration) -> Result<(), ConfigError> {
        self.0.set_refresh_after_write(age)
    }

    /// The budget.
    pub fn capacity(&self) -> u64 {
        self.0.capacity()
    }

    /// The number of entries, counting expired ones that have not been removed yet.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The size of the entries' slots in all.
    pub fn weight(&self) -> u64 {
        self.0.weight()
    }

    /// Where the memory is, by size class. This visits every page.
    pub fn memory(&self) -> Memory {
        self.0.memory()
    }

    /// `None` without [`record_stats`](crate::BytesBuilder::record_stats).
    pub fn stats(&self) -> Option<Stats> {
        self.0.stats()
    }

    /// As [`Cache::hit_ratio_at`], for a budget in bytes.
    pub fn hit_ratio_at(&self, bytes: u64) -> Option<f64> {
        self.0.hit_ratio_at(bytes)
    }

    /// Exports [`stats`](Self::stats) and the [curve](Self::hit_ratio_at) through the `metrics` crate.
    #[cfg(feature = "metrics")]
    pub fn report_metrics(&self) {
        self.0.report_metrics();
    }

    /// A handle that does not keep the cache alive, for its own listener to hold.
    pub fn downgrade(&self) -> WeakBytesCache {
        WeakBytesCache(self.0.downgrade())
    }

    /// As [`Cache::__validate`].
    #[doc(hidden)]
    pub fn __validate(&self) -> usize {
        self.0.__validate()
    }
}

impl fmt::Debug for BytesCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BytesCache")
            .field("len", &self.len())
            .field("weight", &self.weight())
            .field("capacity", &self.capacity())
            .finish_non_exhaustive()
    }
}

/// A handle that does not keep its [`BytesCache`] alive.
#[derive(Clone, Debug)]
pub struct WeakBytesCache(WeakCache<Blob, Blob>);

impl WeakBytesCache {
    /// The cache, unless its last handle has been dropped.
    pub fn upgrade(&self) -> Option<BytesCache> {
        self.0.upgrade().map(BytesCache)
    }
}
