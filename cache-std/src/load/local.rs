//! The entries of this process, as background work reaches them.

#![cfg_attr(not(feature = "redis"), allow(dead_code, reason = "only a tier invalidates groups"))]

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use cache_core::{Cache, WeakCache};

use super::Ticket;
use super::filter::ExistenceFilter;
use super::tier::Query;
use crate::monitor::Monitor;
use crate::runtime::platform::StdPlatform;

/// Hides the hasher's type.
trait Entries<K, V>: Send + Sync {
    fn begin_write(&self, key: K) -> Option<Ticket<'static, K, V>>;
    fn invalidate(&self, key: &K);
    fn invalidate_matches(&self, query: &Query<'_, K>);
    fn invalidate_tag(&self, tag: &str);
    fn invalidate_all(&self);
    fn expire_now(&self);
    fn keys_given(&self, tag: &str, each: &mut dyn FnMut(&K));
}

impl<K, V, S> Entries<K, V> for WeakCache<K, V, StdPlatform, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher + Send + Sync,
{
    fn begin_write(&self, key: K) -> Option<Ticket<'static, K, V>> {
        self.upgrade().map(|cache| cache.begin_write(key))
    }

    fn invalidate(&self, key: &K) {
        self.upgrade().map(|cache| cache.invalidate(key));
    }

    fn invalidate_matches(&self, query: &Query<'_, K>) {
        // Keys that differ may still hash alike.
        while self.upgrade().is_some_and(|cache| cache.invalidate_equivalent(query)) {}
    }

    fn invalidate_tag(&self, tag: &str) {
        self.upgrade().map(|cache| cache.invalidate_tag(tag));
    }

    fn invalidate_all(&self) {
        self.upgrade().inspect(Cache::invalidate_all);
    }

    fn expire_now(&self) {
        self.upgrade().inspect(Cache::expire_now);
    }

    fn keys_given(&self, tag: &str, each: &mut dyn FnMut(&K)) {
        self.upgrade().inspect(|cache| cache.keys_given(tag, each));
    }
}

/// A weak handle on a cache and its filter. No panic of the user's code comes out of it.
pub(crate) struct LocalCache<K, V> {
    entries: Box<dyn Entries<K, V>>,
    filter: Option<Arc<ExistenceFilter<K>>>,
    pub(crate) monitor: Arc<Monitor>,
}

impl<K, V> LocalCache<K, V> {
    pub(crate) fn new<S>(
        cache: &Cache<K, V, StdPlatform, S>,
        filter: Option<Arc<ExistenceFilter<K>>>,
    ) -> Self
    where
        K: Hash + Eq + Send + Sync + 'static,
        V: Send + Sync + 'static,
        S: BuildHasher + Send + Sync + 'static,
    {
        let monitor = Arc::clone(&cache.platform().monitor);
        Self { entries: Box::new(cache.downgrade()), filter, monitor }
    }

    /// A ticket for [`set`](Self::set), to be taken before the store can have the change.
    pub(crate) fn begin_write(&self, key: &K) -> Option<Ticket<'static, K, V>>
    where
        K: Clone,
    {
        self.monitor.catch_panic("insert", || self.entries.begin_write(key.clone())).flatten()
    }

    /// Caches a value, unless `key` was written or invalidated since its ticket was taken. Otherwise
    /// it leaves the key with none. Either revokes the key's loads.
    pub(crate) fn set(&self, key: &K, write: Option<(Ticket<'static, K, V>, V)>)
    where
        K: Eq,
    {
        let insert =
            |(ticket, value)| self.monitor.catch_panic("insert", || Ticket::write(ticket, value));
        if write.and_then(insert).is_none() {
            self.invalidate(key);
        }
    }

    pub(crate) fn invalidate(&self, key: &K) {
        self.monitor.catch_panic("invalidate", || self.entries.invalidate(key));
    }

    pub(crate) fn invalidate_matches(&self, query: &Query<'_, K>) {
        self.monitor.catch_panic("invalidate", || self.entries.invalidate_matches(query));
    }

    pub(crate) fn invalidate_tag(&self, tag: &str) {
        self.monitor.catch_panic("invalidate", || self.entries.invalidate_tag(tag));
    }

    pub(crate) fn invalidate_all(&self) {
        self.monitor.catch_panic("invalidate", || self.entries.invalidate_all());
    }

    /// Invalidates everything, but leaves the entries as fallbacks.
    pub(crate) fn expire_now(&self) {
        self.monitor.catch_panic("invalidate", || self.entries.expire_now());
    }

    /// Shows `each` the keys that were inserted with `tag`.
    pub(crate) fn keys_given(&self, tag: &str, mut each: impl FnMut(&K)) {
        self.monitor.catch_panic("hash", || self.entries.keys_given(tag, &mut each));
    }

    pub(crate) fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    /// Tells the existence filter that the origin may have the key that hashes as `key` does.
    pub(crate) fn may_exist(&self, key: &impl Hash) {
        if let Some(filter) = &self.filter {
            self.monitor.catch_panic("hash", || filter.ensure(key));
        }
    }
}
