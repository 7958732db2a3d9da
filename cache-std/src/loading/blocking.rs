//! A cache with a blocking loader of its own.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};

use cache_core::Reload;

use super::loader::Batching;
use super::pool::Pool;
use crate::load::{Batch, Bulk, Lead, Ticket};
use crate::monitor::{Monitor, Purpose};
use crate::{Cache, DefaultHashBuilder, LoadError, Loader, WeakCache};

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
    batching: Batching,
    pool: Pool,
}

impl<K, V, E, S> LoadingCache<K, V, E, S> {
    pub(crate) fn new(
        cache: Cache<K, V, S>,
        loader: Arc<dyn Loader<K, V, Error = E>>,
        batching: Batching,
        pool: Pool,
    ) -> Self {
        Self { cache, origin: Arc::new(Origin { loader, batching, pool }) }
    }

    /// A handle that does not keep the cache alive, for its own listener and loader to hold.
    pub fn downgrade(&self) -> WeakLoadingCache<K, V, E, S> {
        WeakLoadingCache { cache: self.cache.downgrade(), origin: Arc::downgrade(&self.origin) }
    }
}

impl<K, V, E, S> LoadingCache<K, V, E, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
    S: BuildHasher,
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
    {
        let lead = |lead: Lead<'_, K, V>| {
            lead.run(|key| self.origin.loader.load(key)).unwrap_or(Err(LoadError::Panicked))
        };
        match self.cache.first_claim(key, || _ = self.reload(key, Reload::IfDue)) {
            Ok(value) => Ok(Some(value)),
            Err(claim) => self.cache.resolve(key, claim, |_| true, lead),
        }
    }

    /// The values of `keys`, in their order, with one call of [`Loader::load_many`] for all that
    /// are missing and that nobody else is loading. A loader that is a closure gets them one by one.
    ///
    /// # Errors
    ///
    /// If any key's load fails. The values that were loaded are stored all the same.
    pub fn load_many<'q, Q>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
    ) -> Result<Vec<Option<V>>, LoadError<E>>
    where
        K: Borrow<Q> + Clone,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized + 'q,
    {
        if self.origin.batching == Batching::KeyByKey {
            let mut bulk = Bulk::new(&self.cache, keys);
            return bulk.one_by_one(|key| self.load(key)).map(|()| bulk.into_values());
        }
        let lead = |batch: Batch<'_, K, V>| {
            let load = |keys: Vec<K>| self.origin.loader.load_many(&keys).map(HashMap::from_iter);
            batch.run(load).unwrap_or(Err(LoadError::Panicked))
        };
        self.cache.resolve_many(keys, |key| _ = self.reload(key, Reload::IfDue), lead)
    }

    /// Loads `key` again in the background, due or not, present or not. Callers keep getting the
    /// old value meanwhile.
    ///
    /// Says whether a reload was queued. None is if the key is being loaded already, or if too many
    /// reloads are waiting, and the result is not reported. So after a change to the origin, [`invalidate`](Cache::invalidate).
    ///
    /// ```
    /// let (called, calls) = std::sync::mpsc::channel();
    /// let cache = cache_std::Cache::<u32, u32>::builder()
    ///     .max_entries(100)
    ///     .loader(move |key| called.send(*key).map(|()| Some(2)))
    ///     .build()?;
    /// cache.insert(7, 1);
    /// assert!(cache.refresh(&7));
    /// assert_eq!(calls.recv(), Ok(7));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn refresh<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.reload(key, Reload::Now)
    }

    #[cold]
    fn reload<Q: ToOwned<Owned: Into<K>> + ?Sized>(&self, key: &Q, when: Reload) -> bool {
        if self.origin.pool.is_full() {
            return false;
        }
        let Some(ticket) = self.cache.core.claim_refresh(key.to_owned().into(), when) else {
            return false;
        };
        let loader = Arc::clone(&self.origin.loader);
        let monitor = Arc::clone(&self.cache.core.platform().monitor);
        self.origin.pool.submit(move || {
            _ = monitor.contain("refresh", || run_reload(ticket, &*loader, &monitor))
        })
    }
}

fn run_reload<K: Eq + 'static, V: Clone + 'static, E: Send + Sync + 'static>(
    ticket: Ticket<'_, K, V>,
    loader: &dyn Loader<K, V, Error = E>,
    monitor: &Monitor,
) {
    let Some(ticket) = ticket.start() else { return };
    // Read under the ticket, so that a reload never builds on a value that has been overwritten.
    let old = ticket.current();
    let reload =
        |key: &K| old.as_ref().map_or_else(|| loader.load(key), |old| loader.reload(key, old));
    // The ticket tells all who need to know.
    _ = Lead { monitor, purpose: Purpose::Refresh, ticket }.run(reload);
}

loading_handle!(LoadingCache, WeakLoadingCache);
