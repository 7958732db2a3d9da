//! The entries of this process, as background work reaches them.

#![cfg_attr(not(feature = "redis"), allow(dead_code, reason = "only a tier invalidates groups"))]

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use crate::monitor::Monitor;
use crate::{Cache, ExistenceFilter, WeakCache};

/// Hides the hasher's type.
trait Entries<K, V>: Send + Sync {
    fn insert(&self, key: K, value: V);
    fn invalidate(&self, key: &K);
    fn invalidate_tag(&self, tag: &str);
    fn invalidate_all(&self);
}

impl<K, V, S> Entries<K, V> for WeakCache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher + Send + Sync,
{
    fn insert(&self, key: K, value: V) {
        self.upgrade().map(|cache| cache.insert(key, value));
    }

    fn invalidate(&self, key: &K) {
        self.upgrade().map(|cache| cache.invalidate(key));
    }

    fn invalidate_tag(&self, tag: &str) {
        self.upgrade().map(|cache| cache.invalidate_tag(tag));
    }

    fn invalidate_all(&self) {
        self.upgrade().inspect(Cache::invalidate_all);
    }
}

/// It does not keep the cache alive, and no panic of the user's code comes out of it.
pub(crate) struct Local<K, V> {
    entries: Box<dyn Entries<K, V>>,
    filter: Option<Arc<ExistenceFilter<K>>>,
    pub(crate) monitor: Arc<Monitor>,
}

impl<K, V> Local<K, V> {
    pub(crate) fn new<S>(cache: &Cache<K, V, S>, filter: Option<Arc<ExistenceFilter<K>>>) -> Self
    where
        K: Hash + Eq + Send + Sync + 'static,
        V: Send + Sync + 'static,
        S: BuildHasher + Send + Sync + 'static,
    {
        let monitor = Arc::clone(&cache.core.platform().monitor);
        Self { entries: Box::new(cache.downgrade()), filter, monitor }
    }

    /// Caches `value`, or else leaves the key with none. Either revokes the key's loads.
    pub(crate) fn set(&self, key: &K, value: Option<V>)
    where
        K: Clone,
    {
        let insert =
            |value| self.monitor.contain("insert", || self.entries.insert(key.clone(), value));
        if value.and_then(insert).is_none() {
            self.invalidate(key);
        }
    }

    pub(crate) fn invalidate(&self, key: &K) {
        self.monitor.contain("invalidate", || self.entries.invalidate(key));
    }

    pub(crate) fn invalidate_tag(&self, tag: &str) {
        self.monitor.contain("invalidate", || self.entries.invalidate_tag(tag));
    }

    pub(crate) fn invalidate_all(&self) {
        self.monitor.contain("invalidate", || self.entries.invalidate_all());
    }

    /// Tells the existence filter that the origin may have `key` now.
    pub(crate) fn may_exist(&self, key: &K)
    where
        K: Hash,
    {
        if let Some(filter) = &self.filter {
            self.monitor.contain("hash", || filter.ensure(key));
        }
    }
}
