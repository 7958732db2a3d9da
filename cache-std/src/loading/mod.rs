//! A cache with a loader of its own.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};

use cache_core::Claim;

use crate::pool::Pool;
use crate::{Cache, DefaultHashBuilder, LoadError, Loader, WeakCache, load};

/// A [`Cache`] with a loader, which fills misses and reloads old entries in the background. It has
/// all of `Cache`'s methods. Make one with [`Builder::loader`](crate::Builder::loader).
///
/// Dropping the last handle discards the queued reloads, and does not wait for running ones.
pub struct LoadingCache<K, V, E, S = DefaultHashBuilder> {
    cache: Cache<K, V, S>,
    origin: Arc<Origin<K, V, E>>,
}

struct Origin<K, V, E> {
    loader: Arc<dyn Loader<K, V, Error = E>>,
    pool: Pool,
}

impl<K, V, E, S> LoadingCache<K, V, E, S> {
    pub(crate) fn new(
        cache: Cache<K, V, S>,
        loader: Arc<dyn Loader<K, V, Error = E>>,
        pool: Pool,
    ) -> Self {
        Self { cache, origin: Arc::new(Origin { loader, pool }) }
    }
}

impl<K, V, E, S> LoadingCache<K, V, E, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// The value of `key`, or `None` if the loader finds that it does not exist.
    ///
    /// A miss runs the loader on this thread, or waits for the caller that does. A hit that is due
    /// for a refresh returns at once, and starts one reload in the background.
    ///
    /// # Errors
    ///
    /// If the loader fails or panics, or would wait for itself.
    #[inline]
    pub fn load<Q>(&self, key: &Q) -> Result<Option<V>, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        V: Clone,
    {
        loop {
            match self.cache.core.claim(key) {
                Claim::Hit(value) => return Ok(Some(value)),
                Claim::Due(value) => {
                    if !self.origin.pool.is_full() {
                        self.start_refresh(key.to_owned().into(), &value);
                    }
                    return Ok(Some(value));
                }
                Claim::Load(ticket) => {
                    let loaded = load::lead(ticket, |key| self.origin.loader.load(key));
                    return loaded.unwrap_or(Err(LoadError::Panicked));
                }
                Claim::Wait(flight) => {
                    if let Some(loaded) = load::wait(flight) {
                        return loaded;
                    }
                }
            }
        }
    }

    #[cold]
    fn start_refresh(&self, key: K, old: &V)
    where
        V: Clone,
    {
        let Some(ticket) = self.cache.core.claim_refresh(key) else { return };
        let (loader, old) = (Arc::clone(&self.origin.loader), old.clone());
        self.origin.pool.submit(move || {
            if let Some(ticket) = ticket.start() {
                // The ticket has told all who need to know.
                let _ = load::lead(ticket, |key| loader.reload(key, &old));
            }
        });
    }

    /// A handle that does not keep the cache alive, for its own listener and loader to hold.
    pub fn downgrade(&self) -> WeakLoadingCache<K, V, E, S> {
        WeakLoadingCache { cache: self.cache.downgrade(), origin: Arc::downgrade(&self.origin) }
    }
}

impl<K, V, E, S> Deref for LoadingCache<K, V, E, S> {
    type Target = Cache<K, V, S>;

    #[inline]
    fn deref(&self) -> &Cache<K, V, S> {
        &self.cache
    }
}

impl<K, V, E, S> Clone for LoadingCache<K, V, E, S> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), origin: Arc::clone(&self.origin) }
    }
}

impl<K, V, E, S> fmt::Debug for LoadingCache<K, V, E, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LoadingCache").field(&self.cache).finish()
    }
}

impl<K, V, E, S> UnwindSafe for LoadingCache<K, V, E, S> {}
impl<K, V, E, S> RefUnwindSafe for LoadingCache<K, V, E, S> {}

/// A handle that does not keep its [`LoadingCache`] alive. See [`WeakCache`].
pub struct WeakLoadingCache<K, V, E, S = DefaultHashBuilder> {
    cache: WeakCache<K, V, S>,
    origin: Weak<Origin<K, V, E>>,
}

impl<K, V, E, S> WeakLoadingCache<K, V, E, S> {
    /// The cache, unless its last handle has been dropped.
    pub fn upgrade(&self) -> Option<LoadingCache<K, V, E, S>> {
        Some(LoadingCache { cache: self.cache.upgrade()?, origin: self.origin.upgrade()? })
    }
}

impl<K, V, E, S> Clone for WeakLoadingCache<K, V, E, S> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), origin: self.origin.clone() }
    }
}

impl<K, V, E, S> fmt::Debug for WeakLoadingCache<K, V, E, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakLoadingCache").finish_non_exhaustive()
    }
}
