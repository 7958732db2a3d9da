//! The cache that users hold.

use std::borrow::Borrow;
use std::convert::Infallible;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::panic::{RefUnwindSafe, UnwindSafe, resume_unwind};

use cache_core::{Claim, Memory, Refusal, Stored};

use crate::platform::StdPlatform;
use crate::{Builder, DefaultHashBuilder, LoadError, load};

pub(crate) type Core<K, V, S> = cache_core::Cache<K, V, StdPlatform, S>;

/// What became of an [`insert`](Cache::insert).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inserted {
    /// The key had no live value.
    Added,
    /// The value took the place of a live one.
    Replaced,
    /// The value was not stored. The key's older value is gone all the same.
    Refused(Refusal),
}

/// A handle to a bounded concurrent cache. Clones share it, and the last one drops its entries.
///
/// ```
/// use cache_std::Cache;
///
/// let cache: Cache<String, Vec<u8>> = Cache::new(10_000);
/// cache.insert("a".to_owned(), vec![1, 2]);
/// assert_eq!(cache.get("a"), Some(vec![1, 2]));
/// assert_eq!(cache.read("a", Vec::len), Some(2));
/// cache.invalidate("a");
/// assert!(cache.is_empty());
/// ```
///
/// Values are cloned on the way out, so wrap a large one in an `Arc`. Several threads read a value
/// at once, so it must be `Sync`:
///
/// ```compile_fail
/// cache_std::Cache::<u8, std::cell::Cell<u8>>::new(10);
/// ```
///
/// A handle is invariant in its key and value, since it can both store and return them:
///
/// ```compile_fail
/// fn shorten<'a>(cache: cache_std::Cache<u8, &'static str>) -> cache_std::Cache<u8, &'a str> {
///     cache
/// }
/// ```
pub struct Cache<K, V, S = DefaultHashBuilder> {
    pub(crate) core: Core<K, V, S>,
}

impl<K, V> Cache<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// A cache of at most `max_entries`, which never expire.
    pub fn new(max_entries: u64) -> Self {
        Self::builder().max_entries(max_entries).build().expect("any number of entries is valid")
    }

    /// Starts on a cache with more settings.
    pub fn builder() -> Builder<K, V> {
        Builder::new()
    }
}

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// A copy of `key`'s value, unless it is missing or has expired. Never loads or refreshes.
    #[inline]
    pub fn get<Q>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        self.read(key, V::clone)
    }

    /// Like [`get`](Self::get), but lends the value to `with` and copies nothing.
    ///
    /// `with` may use the cache. Keep it short: until it returns, the cache can drop none of the
    /// values that are removed.
    #[inline]
    pub fn read<Q, R>(&self, key: &Q, with: impl FnOnce(&V) -> R) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.core.read(key, with)
    }

    /// Stores `value`, evicting other entries if need be. No load of `key` that began earlier will
    /// be stored.
    #[inline]
    pub fn insert(&self, key: K, value: V) -> Inserted {
        match self.core.insert(key, value) {
            Ok(Stored::Added) => Inserted::Added,
            Ok(Stored::Replaced) => Inserted::Replaced,
            Err(refused) => Inserted::Refused(refused.reason),
        }
    }

    /// Removes `key`, and says whether it had a live value. No load of it that began earlier will
    /// be stored, so change the origin first and invalidate second.
    pub fn invalidate<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.core.invalidate(key)
    }

    /// Removes every entry. No load that began earlier will be stored. Entries that are written
    /// meanwhile may stay.
    pub fn invalidate_all(&self) {
        self.core.invalidate_all();
    }

    /// Removes all expired entries, drops the removed values that no reader can still see, and
    /// frees empty pages. It never waits. Writes do the same in small steps, so only a cache that
    /// is seldom written needs it.
    pub fn run_maintenance(&self) {
        self.core.run_maintenance();
    }

    /// The value of `key`, from `loader` if it is missing. Callers that want the same key meanwhile
    /// wait for this load, and get its value or its error.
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
        V: Clone,
        E: Send + Sync + 'static,
    {
        self.get_or_lead(key, loader).map_err(|(error, _)| error)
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
        V: Clone,
    {
        let mut loader = || Ok::<V, Infallible>(init());
        loop {
            loader = match self.get_or_lead(key, loader) {
                Ok(value) => return value,
                Err((LoadError::Cycle, Some(loader))) => {
                    let Ok(value) = loader();
                    return value;
                }
                Err((_, unused)) => unused.expect("a loader that cannot fail did not run"),
            };
        }
    }

    /// With an error that is not its own, `loader` comes back unused.
    #[inline]
    fn get_or_lead<Q, E, F>(&self, key: &Q, loader: F) -> Result<V, (LoadError<E>, Option<F>)>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        V: Clone,
        E: Send + Sync + 'static,
        F: FnOnce() -> Result<V, E>,
    {
        loop {
            match self.core.claim(key) {
                Claim::Hit(value) | Claim::Due(value) => return Ok(value),
                Claim::Load(ticket) => {
                    let loaded = load::lead(ticket, |_| loader().map(Some));
                    return match loaded.unwrap_or_else(|panic| resume_unwind(panic)) {
                        Ok(value) => Ok(value.expect("the loader gave a value")),
                        Err(error) => Err((error, None)),
                    };
                }
                Claim::Wait(flight) => match load::wait(flight) {
                    Some(Ok(Some(value))) => return Ok(value),
                    Some(Err(error)) => return Err((error, Some(loader))),
                    Some(Ok(None)) | None => {}
                },
            }
        }
    }
}

impl<K, V, S> Cache<K, V, S> {
    pub(crate) fn from_core(core: Core<K, V, S>) -> Self {
        Self { core }
    }

    /// The number of entries, counting expired ones that have not been removed yet.
    pub fn len(&self) -> usize {
        self.core.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.core.is_empty()
    }

    /// The sum of the entries' weights. Without a weigher, each weighs one.
    pub fn weight(&self) -> u64 {
        self.core.weight()
    }

    /// The most entries, or the most weight, that the cache may hold.
    pub fn capacity(&self) -> u64 {
        self.core.capacity()
    }

    /// The bytes that the cache holds. This visits every page.
    pub fn memory(&self) -> Memory {
        self.core.memory()
    }

    /// A handle that does not keep the cache alive, for its own listener and loaders to hold.
    pub fn downgrade(&self) -> WeakCache<K, V, S> {
        WeakCache { core: self.core.downgrade() }
    }

    /// For this project's tests, and no part of the API. Panics if the structures disagree, and
    /// returns the number of loads in flight. No other call may be in progress.
    #[doc(hidden)]
    pub fn __validate(&self) -> usize {
        self.core.__validate()
    }
}

impl<K, V, S> Clone for Cache<K, V, S> {
    fn clone(&self) -> Self {
        Self { core: self.core.clone() }
    }
}

impl<K, V, S> fmt::Debug for Cache<K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.core.fmt(f)
    }
}

// A panic in user code leaves the cache whole.
impl<K, V, S> UnwindSafe for Cache<K, V, S> {}
impl<K, V, S> RefUnwindSafe for Cache<K, V, S> {}

/// A handle that does not keep its [`Cache`] alive. A listener that held a plain handle to its own
/// cache would keep it alive for ever.
///
/// ```
/// use std::sync::{Arc, OnceLock};
/// use cache_std::{Cache, WeakCache};
///
/// let weak: Arc<OnceLock<WeakCache<u32, u32>>> = Arc::default();
/// let own = Arc::clone(&weak);
/// let cache = Cache::<u32, u32>::builder()
///     .max_entries(100)
///     .on_removal(move |_, child, _| {
///         if let Some(cache) = own.get().and_then(WeakCache::upgrade) {
///             cache.invalidate(child);
///         }
///     })
///     .build()?;
/// weak.get_or_init(|| cache.downgrade());
///
/// cache.insert(1, 2);
/// cache.insert(2, 3);
/// cache.invalidate(&1);
/// assert!(cache.is_empty());
/// # Ok::<(), cache_std::ConfigError>(())
/// ```
pub struct WeakCache<K, V, S = DefaultHashBuilder> {
    core: cache_core::WeakCache<K, V, StdPlatform, S>,
}

impl<K, V, S> WeakCache<K, V, S> {
    /// The cache, unless its last handle has been dropped.
    pub fn upgrade(&self) -> Option<Cache<K, V, S>> {
        self.core.upgrade().map(|core| Cache { core })
    }
}

impl<K, V, S> Clone for WeakCache<K, V, S> {
    fn clone(&self) -> Self {
        Self { core: self.core.clone() }
    }
}

impl<K, V, S> fmt::Debug for WeakCache<K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.core.fmt(f)
    }
}
