//! The cache that users hold.

mod bulk;
mod control;
mod equivalent;
mod inspect;
mod load;
mod update;
mod weak;

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use cache_core::{DefaultHashBuilder, Equivalent, Lifetime, Refusal, Refused, Stored};

pub use self::equivalent::ByEquivalent;
pub use self::weak::WeakCache;
use crate::load::Core;
use crate::load::access::Loads;
use crate::load::shield::Shield;
use crate::load::tier::{Invalidation, Query, Tier};

/// What became of an [`insert`](Cache::insert).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inserted {
    /// The key had no live value.
    Added,
    /// The value took the place of a live one.
    Replaced,
    /// The value was not stored. Unless the reason is [`Refusal::Occupied`], the key's older value
    /// is gone all the same.
    Refused(Refusal),
}

impl Inserted {
    #[inline]
    fn from_core<K, V>(stored: Result<Stored, Refused<K, V>>) -> Self {
        match stored {
            Ok(Stored::Added) => Self::Added,
            Ok(Stored::Replaced) => Self::Replaced,
            Err(refused) => Self::Refused(refused.reason),
        }
    }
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
    pub(crate) shield: Option<Arc<Shield<K, V>>>,
}

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// A copy of `key`'s value, unless it is missing or has expired. Never loads or refreshes.
    ///
    /// A miss may remove a few expired entries, and so run the listener and destructors, as a write does.
    #[inline(always)]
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
    /// `with` may use the cache. If the value is removed meanwhile, it is dropped after `with` returns.
    #[inline(always)]
    pub fn read<Q, R>(&self, key: &Q, with: impl FnOnce(&V) -> R) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.core.read_counting(key, with)
    }

    /// Stores `value`, evicting other entries if need be. No load of `key` that began earlier will
    /// be stored.
    #[inline]
    pub fn insert(&self, key: K, value: V) -> Inserted {
        self.insert_for(key, value, Lifetime::new())
    }

    /// [`insert`](Self::insert) with times of the value's own, in any cache: a `Duration` to expiry,
    /// or a [`Lifetime`]. They do not pass to the value that replaces or refreshes it; for a rule
    /// that holds for every value, see [`Builder::lifetime`](crate::Builder::lifetime).
    ///
    /// ```
    /// use std::time::Duration;
    /// use cache_std::{Cache, ManualClock};
    ///
    /// let clock = ManualClock::new();
    /// let codes = Cache::builder().max_entries(100).clock(clock.clone()).build()?;
    /// codes.insert_for("once", 123, Duration::from_secs(30));
    /// codes.insert("always", 456);
    /// clock.advance(Duration::from_secs(30));
    /// assert_eq!((codes.get("once"), codes.get("always")), (None, Some(456)));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    #[inline]
    pub fn insert_for(&self, key: K, value: V, lifetime: impl Into<Lifetime>) -> Inserted {
        Inserted::from_core(self.core.insert_for(key, value, lifetime))
    }

    /// [`insert`](Self::insert) with tags, for [`invalidate_tag`](Self::invalidate_tag).
    ///
    /// They pass to a value that refreshes this one, but not to one that is inserted, or loaded after
    /// this one has gone. For tags that every value has, see [`Builder::tags`](crate::Builder::tags).
    ///
    /// ```
    /// let pages = cache_std::Cache::new(100);
    /// pages.insert_tagged("/kettle", "..", ["product:7"]);
    /// pages.insert_tagged("/kitchen", "..", ["product:7", "product:8"]);
    /// pages.insert_tagged("/toaster", "..", ["product:8"]);
    /// assert_eq!(pages.invalidate_tag("product:7"), 2);
    /// assert!(pages.contains_key("/toaster"));
    /// ```
    pub fn insert_tagged(
        &self,
        key: K,
        value: V,
        tags: impl IntoIterator<Item: AsRef<str>>,
    ) -> Inserted {
        self.insert_tagged_for(key, value, Lifetime::new(), tags)
    }

    /// [`insert_tagged`](Self::insert_tagged) and [`insert_for`](Self::insert_for) in one.
    ///
    /// ```
    /// let pages = cache_std::Cache::new(100);
    /// pages.insert_tagged_for("/sale", "..", std::time::Duration::from_secs(60), ["product:7"]);
    /// assert!(pages.entry_info("/sale").unwrap().expires_in.is_some());
    /// assert_eq!(pages.invalidate_tag("product:7"), 1);
    /// ```
    pub fn insert_tagged_for(
        &self,
        key: K,
        value: V,
        lifetime: impl Into<Lifetime>,
        tags: impl IntoIterator<Item: AsRef<str>>,
    ) -> Inserted {
        Inserted::from_core(self.core.insert_tagged_for(key, value, lifetime, tags))
    }

    /// Removes the entries with `tag`, stale ones too, and returns how many were live. It visits no
    /// other entry. No load that began earlier will store a value with that tag, or give one to a
    /// later caller. Remembered absences have no tags, and stay.
    pub fn invalidate_tag(&self, tag: &str) -> usize {
        self.announce(Invalidation::Tag(tag));
        self.core.invalidate_tag(tag)
    }

    /// Removes `key`, and says whether it had a live value. No load of it that began earlier will
    /// be stored, so change the origin first and invalidate second.
    ///
    /// In a fleet, this and every other invalidation goes on to Redis and the other instances. It waits
    /// for them only if thousands are queued, and no later load here finds the old value in Redis.
    pub fn invalidate<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.announce_key(key);
        self.core.invalidate(key)
    }

    /// Removes every entry. No load that began earlier will be stored. Entries that are written
    /// meanwhile may stay.
    pub fn invalidate_all(&self) {
        self.announce(Invalidation::All);
        self.core.invalidate_all();
    }

    /// For this project's tests and benchmarks. The curve samples the keys for which this is lowest.
    #[doc(hidden)]
    pub fn __place_in_sample(&self, key: &K) -> u32 {
        self.core.place_in_sample(key)
    }
}

impl<K, V, S> Cache<K, V, S> {
    #[inline(always)]
    fn loads(&self) -> Loads<'_, K, V, S> {
        Loads { core: &self.core, shield: self.shield.as_deref() }
    }

    #[inline]
    pub(crate) fn tier(&self) -> Option<&dyn Tier<K, V>> {
        self.loads().tier()
    }

    /// Tells any fleet of an invalidation that is about to be made here.
    #[inline]
    pub(crate) fn announce(&self, invalidation: Invalidation<'_, K>) {
        if let Some(tier) = self.tier() {
            tier.announce(invalidation);
        }
    }

    #[inline]
    fn announce_key(&self, key: &(impl Hash + Equivalent<K> + ?Sized)) {
        self.announce(Invalidation::Query(Query {
            hash: &|mut hasher| key.hash(&mut hasher),
            matches: &|other| key.equivalent(other),
        }));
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
        Self { core: self.core.clone(), shield: self.shield.clone() }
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
