//! The handle that users hold.

use alloc::borrow::ToOwned;
use core::borrow::Borrow;
use core::fmt;
use core::hash::{BuildHasher, Hash};

use crate::config::{Config, ConfigError};
use crate::engine::Engine;
use crate::hash::KeyHash;
use crate::hasher::DefaultHashBuilder;
use crate::load::{Claim, Ticket};
use crate::outcome::{Refused, Stored};
use crate::platform::Platform;
use crate::report::Memory;
use crate::sync::{Arc, Weak};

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
    engine: Arc<Engine<K, V, P>>,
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
    fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> KeyHash {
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

    /// Lends `key`'s value to `with`, which may use the cache. No removed value is dropped while it
    /// runs, so keep it short.
    #[inline]
    pub fn read<Q, R>(&self, key: &Q, with: impl FnOnce(&V) -> R) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.engine.hit(self.hash(key), key, |entry, _| with(entry.value()))
    }

    /// Stores `value`, evicting other entries if need be, and revokes any load of `key`.
    ///
    /// # Errors
    ///
    /// If the entry outweighs the budget, or memory ran out. The key's older value is removed.
    #[inline]
    pub fn insert(&self, key: K, value: V) -> Result<Stored, Refused<K, V>> {
        self.engine.insert(self.hash(&key), key, value)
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
    /// gives back empty pages. It never waits. Writes do the same in small steps, so only a cache
    /// that is seldom written needs it.
    pub fn run_maintenance(&self) {
        self.engine.run_maintenance();
    }

    /// The one step of a coalesced load: gives a hit, a ticket to load, or a flight to wait on.
    ///
    /// ```
    /// use cache_core::{Cache, Claim, Config, DefaultHashBuilder, SpinPlatform, Tick};
    ///
    /// let (config, platform) = (Config::new().max_entries(10), SpinPlatform::new(Tick::default));
    /// let squares = Cache::<u32, u32, _>::new(config, platform, DefaultHashBuilder::with_seed(1))?;
    ///
    /// let Claim::Load(ticket) = squares.claim(&7) else { unreachable!() };
    /// assert!(matches!(squares.claim(&7), Claim::Wait(_)));
    /// ticket.fill(49);
    /// assert!(matches!(squares.claim(&7), Claim::Hit(49)));
    /// # Ok::<(), cache_core::ConfigError>(())
    /// ```
    #[inline]
    pub fn claim<Q>(&self, key: &Q) -> Claim<'_, K, V, P>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        V: Clone,
    {
        self.engine.claim(self.hash(key), key)
    }

    /// After [`Claim::Due`]: a ticket to reload `key`, unless another caller got there first.
    ///
    /// The ticket does not keep the cache alive. It counts as queued until it is
    /// [started](Ticket::start), and a caller that misses meanwhile loads the key itself.
    pub fn claim_refresh(&self, key: K) -> Option<Ticket<'static, K, V, P>> {
        let load = self.engine.claim_refresh(self.hash(&key), key)?;
        Some(Ticket::detached(Arc::downgrade(&self.engine), load))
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

    /// The sum of the entries' weights. Without a weigher, each weighs one.
    pub fn weight(&self) -> u64 {
        self.engine.budget.used()
    }

    /// The most entries, or the most weight, that the cache may hold.
    pub fn capacity(&self) -> u64 {
        self.engine.budget.max()
    }

    /// The bytes that the cache holds. This visits every page.
    pub fn memory(&self) -> Memory {
        self.engine.memory()
    }

    /// The platform that the cache was made with.
    #[inline]
    pub fn platform(&self) -> &P {
        &self.engine.platform
    }

    /// A handle that does not keep the cache alive, for its own listener and loaders to hold.
    pub fn downgrade(&self) -> WeakCache<K, V, P, S> {
        WeakCache { engine: Arc::downgrade(&self.engine), hasher: self.hasher.clone() }
    }

    /// For this project's tests, and no part of the API. Panics if the structures disagree, and
    /// returns the number of loads in flight. No other call may be in progress.
    #[doc(hidden)]
    pub fn __validate(&self) -> usize {
        self.engine.validate()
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
