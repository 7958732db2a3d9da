//! Looks at a cache without changing what it keeps.

use alloc::vec::Vec;
use core::borrow::Borrow;
use core::hash::{BuildHasher, Hash};

use super::Cache;
use crate::engine::Iter;
use crate::platform::Platform;
use crate::report::{EntryInfo, Memory, WriteCounts};

impl<K, V, P: Platform, S> Cache<K, V, P, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// Like [`read`](Self::read), but no hit is counted and no idle deadline extended.
    pub fn peek_with<Q, R>(&self, key: &Q, with: impl FnOnce(&V) -> R) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.engine.peek(self.hash(key), key, with)
    }

    /// The age, weight and remaining life of `key`'s live entry.
    pub fn entry_info<Q>(&self, key: &Q) -> Option<EntryInfo>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.engine.entry_info(self.hash(key), key)
    }

    /// Copies of the live entries, in no order. A key that is there throughout comes exactly once,
    /// and no key comes twice. The iterator holds nothing up between items.
    pub fn iter(&self) -> Iter<'_, K, V, P> {
        self.engine.iter()
    }

    /// Up to `count` keys, the most often wanted first, by the policy's estimate.
    pub fn hottest(&self, count: usize) -> Vec<K>
    where
        K: Clone,
    {
        self.engine.hottest(count)
    }
}

impl<K, V, P: Platform, S> Cache<K, V, P, S> {
    /// The number of entries, counting expired ones that have not been removed yet.
    pub fn len(&self) -> usize {
        self.engine.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The sum of the entries' weights. Without a weigher, each weighs one, or in a cache of bytes
    /// the size of its slot.
    pub fn weight(&self) -> u64 {
        self.engine.budget.used()
    }

    /// The most entries, weight or bytes that the cache may hold.
    pub fn capacity(&self) -> u64 {
        self.engine.capacity()
    }

    /// The bytes that the cache holds. This visits every page.
    pub fn memory(&self) -> Memory {
        self.engine.memory()
    }

    /// `None` without [`Config::count_writes`](crate::Config::count_writes).
    pub fn write_counts(&self) -> Option<WriteCounts> {
        self.engine.write_counts()
    }
}
