//! The handle that users hold.

mod bytes;
mod inspect;
mod load;

use alloc::borrow::ToOwned;
use alloc::vec::Vec;
use core::borrow::Borrow;
use core::fmt;
use core::hash::{BuildHasher, Hash};

pub use self::bytes::BytesCache;
use crate::config::{Config, ConfigError};
use crate::engine::claims::Change;
use crate::engine::{Engine, Own, Tag};
use crate::hash::KeyHash;
use crate::hasher::DefaultHashBuilder;
use crate::outcome::{Refused, Stored};
use crate::platform::Platform;
use crate::sync::{Arc, Weak};
use crate::time::Lifetime;

/// A handle to a bounded concurrent cache. Clones share it, and the last one drops its entries.
///
/// A handle is invariant in its key and value, since it can both store and return them:
///
/// ```compile_fail
/// use cache_core::{Cache, Platform};
///
/// fn shorten<'a, P: Platform>(cache: Cache<u8, &'static str, P>) -> Cache<u8, &'a str, P> {
///     cache
/// }
/// ```
pub struct Cache<K, V, P: Platform, S = DefaultHashBuilder> {
    pub(crate) engine: Arc<Engine<K, V, P>>,
    hasher: alloc::sync::Arc<S>,
}

impl<K, V, P: Platform, S> Cache<K, V, P, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// An empty cache. Its memory follows its contents, not its bound.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense.
    pub fn new(config: Config<K, V>, platform: P, hasher: S) -> Result<Self, ConfigError> {
        let seed = KeyHash::of(&0u8, &hasher).bits();
        Ok(Self { engine: Arc::new(Engine::new(config, platform, seed)?), hasher: hasher.into() })
    }

    #[inline]
    pub(crate) fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> KeyHash {
        KeyHash::of(key, &*self.hasher)
    }

    /// A copy of `key`'s value, unless it is missing or has expired.
    #[inline]
    pub fn get<Q>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        self.read(key, V::clone)
    }

    /// Lends `key`'s value to `with`, which may use the cache. If that value is removed meanwhile,
    /// it is dropped after `with` returns.
    #[inline(always)]
    pub fn read<Q, R>(&self, key: &Q, with: impl FnOnce(&V) -> R) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let hash = self.hash(key);
        let found = self.engine.hit::<false, Q, R>(hash, key, |entry, _| with(&entry.value()));
        if found.is_none() {
            self.engine.after_miss(hash);
        }
        found
    }

    /// Stores `value`, evicting other entries if need be, and revokes any load of `key`.
    ///
    /// # Errors
    ///
    /// If the budget has no room for the entry, or memory ran out. The key's older value is removed.
    #[inline]
    pub fn insert(&self, key: K, value: V) -> Result<Stored, Refused<K, V>> {
        self.insert_for(key, value, Lifetime::new())
    }

    /// [`insert`](Self::insert) with times of the value's own.
    ///
    /// # Errors
    ///
    /// As for `insert`, or if the time to expiry is zero.
    #[inline]
    pub fn insert_for(
        &self,
        key: K,
        value: V,
        lifetime: impl Into<Lifetime>,
    ) -> Result<Stored, Refused<K, V>> {
        self.engine.insert(self.hash(&key), key, value, Own::lifetime(lifetime.into()).as_ref())
    }

    /// [`insert_for`](Self::insert_for) with tags beside those of [`Config::tags`]. They pass to a
    /// reloaded value, but not to an inserted one.
    ///
    /// # Errors
    ///
    /// As for `insert_for`.
    pub fn insert_tagged_for(
        &self,
        key: K,
        value: V,
        lifetime: impl Into<Lifetime>,
        tags: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Stored, Refused<K, V>> {
        let tags: Vec<_> = tags.into_iter().map(|tag| Tag::of(tag.as_ref())).collect();
        self.engine.insert(
            self.hash(&key),
            key,
            value,
            Some(&Own { lifetime: lifetime.into(), tags: &tags }),
        )
    }

    /// Removes the entries with `tag`, and returns how many. No load that began earlier will store
    /// a value with it.
    pub fn invalidate_tag(&self, tag: &str) -> usize {
        self.engine.invalidate_tag(Tag::of(tag))
    }

    /// Stores `value` unless `key` has a live one.
    ///
    /// # Errors
    ///
    /// If it has, or as for [`insert`](Self::insert).
    pub fn insert_if_absent(&self, key: K, value: V) -> Result<(), Refused<K, V>> {
        self.engine.insert_if_absent(self.hash(&key), key, value).map(drop)
    }

    /// Changes `key` in one atomic step, and returns the value that it then has.
    ///
    /// `decide` runs with no lock held, and runs again if the key changed meanwhile. After two such
    /// runs, other computes of the key [pause](Platform::pause) for this one. It loses at most eight
    /// runs to other writes: if need be, the entry counts as evicted, and the last run is shown `None`.
    pub fn compute<Q>(&self, key: &Q, decide: impl FnMut(Option<&V>) -> Change<V>) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        V: Clone,
    {
        self.engine.compute(self.hash(key), key, decide)
    }

    /// [`invalidate`](Self::invalidate), returning a copy of the live value.
    pub fn remove<Q>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        self.engine.remove(self.hash(key), key, V::clone)
    }

    /// Invalidates each key whose entry `matches`, and revokes every load. Returns how many.
    pub fn invalidate_if(&self, matches: impl FnMut(&K, &V) -> bool) -> usize {
        self.engine.invalidate_if(matches)
    }

    /// Invalidates each key that `matches`, with its loads and absences, and leaves those of other
    /// keys alone. Returns how many live entries were removed.
    pub fn invalidate_keys_if(&self, matches: impl FnMut(&K) -> bool) -> usize
    where
        K: Clone,
    {
        self.engine.invalidate_keys_if(matches)
    }

    /// Removes `key`, and revokes any load of it. Says whether it had a live value.
    pub fn invalidate<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.engine.invalidate(self.hash(key), key)
    }

    /// Removes every entry, and revokes every load. Entries written meanwhile may stay.
    pub fn invalidate_all(&self) {
        self.engine.invalidate_all();
    }

    /// Removes all expired entries, drops the removed values that no reader can still see, and
    /// gives back all the memory that it can. It waits for no reader. Writes do the same in small steps,
    /// so only a cache that is seldom written needs it.
    ///
    /// It moves entries out of sparse pages, as [`set_capacity`](Self::set_capacity) and
    /// [`invalidate_all`](Self::invalidate_all) do. If a read meets an entry in mid-move, it is evicted.
    pub fn run_maintenance(&self) {
        self.engine.run_maintenance();
    }

    /// Changes the bound, and evicts down to it. The number of shards stays.
    ///
    /// # Errors
    ///
    /// If the pinned entries alone weigh more.
    pub fn set_capacity(&self, capacity: u64) -> Result<(), ConfigError> {
        self.engine.set_capacity(capacity)
    }

    /// Gives `key`'s value new times, counted from now. Says whether there was a live value.
    ///
    /// # Errors
    ///
    /// If the entry was stored without a time of that kind, and so has no place for one.
    pub fn set_lifetime<Q>(
        &self,
        key: &Q,
        lifetime: impl Into<Lifetime>,
    ) -> Result<bool, ConfigError>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.engine.set_lifetime(self.hash(key), key, lifetime.into())
    }

    /// Exempts `key` from eviction until it is unpinned, invalidated or expires. Says whether there
    /// was an entry to pin.
    pub fn pin<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.engine.pin(self.hash(key), key)
    }

    /// Undoes [`pin`](Self::pin). Says whether `key` was pinned.
    pub fn unpin<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.engine.unpin(self.hash(key), key)
    }
}

impl<K, V, P: Platform, S> Cache<K, V, P, S> {
    /// The platform that the cache was made with.
    #[inline]
    pub fn platform(&self) -> &P {
        &self.engine.platform
    }

    /// A handle that does not keep the cache alive, for its own listener and loaders to hold.
    pub fn downgrade(&self) -> WeakCache<K, V, P, S> {
        WeakCache { engine: Arc::downgrade(&self.engine), hasher: self.hasher.clone() }
    }
}

impl<K, V, P: Platform, S> Clone for Cache<K, V, P, S> {
    fn clone(&self) -> Self {
        Self { engine: self.engine.clone(), hasher: self.hasher.clone() }
    }
}

impl<K, V, P: Platform, S> fmt::Debug for Cache<K, V, P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("len", &self.len())
            .field("weight", &self.weight())
            .field("capacity", &self.capacity())
            .finish_non_exhaustive()
    }
}

/// A handle that does not keep its [`Cache`] alive.
pub struct WeakCache<K, V, P: Platform, S = DefaultHashBuilder> {
    engine: Weak<Engine<K, V, P>>,
    hasher: alloc::sync::Arc<S>,
}

impl<K, V, P: Platform, S> WeakCache<K, V, P, S> {
    /// The cache, unless its last handle has been dropped.
    pub fn upgrade(&self) -> Option<Cache<K, V, P, S>> {
        self.engine.upgrade().map(|engine| Cache { engine, hasher: self.hasher.clone() })
    }
}

impl<K, V, P: Platform, S> Clone for WeakCache<K, V, P, S> {
    fn clone(&self) -> Self {
        Self { engine: self.engine.clone(), hasher: self.hasher.clone() }
    }
}

impl<K, V, P: Platform, S> fmt::Debug for WeakCache<K, V, P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakCache").finish_non_exhaustive()
    }
}
