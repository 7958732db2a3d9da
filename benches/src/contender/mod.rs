//! The caches under test, behind one statically dispatched trait.
//!
//! Each is built as its own documentation first shows, with its default hasher and shard count,
//! unless its `build` says why not. Each operation is one call of its public API.

pub mod bytes;
pub mod configured;
#[cfg(feature = "more-peers")]
pub mod more_peers;
pub mod strings;

use std::time::Duration;

/// A concurrent cache of `u64` pairs, or of keys and values that it makes from them.
pub trait Contender: Sync + 'static {
    /// A cache that has no expiry ignores `ttl`, and a plain map ignores `capacity` as well.
    fn build(capacity: u64, ttl: Option<Duration>) -> Self;

    fn get(&self, key: u64) -> Option<u64>;

    fn insert(&self, key: u64, value: u64);

    /// Finishes any work that the cache has put off.
    fn settle(&self) {}

    /// How many it holds, if it can say.
    fn entries(&self) -> Option<u64> {
        None
    }

    /// Gets `key`, and inserts it on a miss. Returns what the get found.
    #[inline]
    fn request(&self, key: u64) -> Option<u64> {
        let found = self.get(key);
        if found.is_none() {
            self.insert(key, key);
        }
        found
    }
}

pub type Ours = cache_std::Cache<u64, u64>;
pub type QuickCache = quick_cache::sync::Cache<u64, u64>;
pub type Moka = moka::sync::Cache<u64, u64>;
pub type Papaya = papaya::HashMap<u64, u64>;

impl Contender for Ours {
    fn build(capacity: u64, ttl: Option<Duration>) -> Self {
        let Some(ttl) = ttl else {
            return Self::new(capacity);
        };
        let builder = Self::builder().max_entries(capacity).expire_after_write(ttl);
        builder.build().expect("the settings are valid")
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.get(&key)
    }

    #[inline]
    fn insert(&self, key: u64, value: u64) {
        self.insert(key, value);
    }

    fn settle(&self) {
        self.run_maintenance();
    }

    fn entries(&self) -> Option<u64> {
        Some(self.len() as u64)
    }
}

impl Contender for QuickCache {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        Self::new(usize::try_from(capacity).unwrap_or(usize::MAX))
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.get(&key)
    }

    #[inline]
    fn insert(&self, key: u64, value: u64) {
        self.insert(key, value);
    }

    fn entries(&self) -> Option<u64> {
        Some(self.len() as u64)
    }
}

impl Contender for Moka {
    fn build(capacity: u64, ttl: Option<Duration>) -> Self {
        let builder = Self::builder().max_capacity(capacity);
        match ttl {
            Some(ttl) => builder.time_to_live(ttl).build(),
            None => builder.build(),
        }
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.get(&key)
    }

    #[inline]
    fn insert(&self, key: u64, value: u64) {
        self.insert(key, value);
    }

    fn settle(&self) {
        self.run_pending_tasks();
    }

    fn entries(&self) -> Option<u64> {
        Some(self.entry_count())
    }
}

// One pin an operation, as a cache built on this map would need.
impl Contender for Papaya {
    fn build(_capacity: u64, _ttl: Option<Duration>) -> Self {
        Self::new()
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.pin().get(&key).copied()
    }

    #[inline]
    fn insert(&self, key: u64, value: u64) {
        self.pin().insert(key, value);
    }

    fn entries(&self) -> Option<u64> {
        Some(self.len() as u64)
    }
}
