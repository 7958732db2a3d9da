//! A filter that knows which keys cannot exist.
//!
//! One lock guards the table that serves and, during a rebuild, the next one. Additions go to both.
//! Removals go only to the first: the next may not have been given that key yet, and would lose
//! another key's fingerprint. Keys are hashed, and tables allocated and freed, outside the lock.

mod bucket;
mod rebuild;
mod table;

use core::fmt;
use core::hash::{BuildHasher, Hash};

use lock_api::RawMutex;

pub use self::rebuild::{FilterRebuild, RebuildError};
use self::table::Table;
use crate::config::ConfigError;
use crate::hash::KeyHash;
use crate::hasher::DefaultHashBuilder;
use crate::raw::lock::Lock;

/// A compact set of the keys that an origin has, to ask before querying it. It answers "no" or
/// "maybe", and never "no" for a key that was added and not removed.
///
/// It is a cuckoo filter of 2 bytes a key. At its stated size, it says "maybe" to about 0.4% of
/// other keys. From about a fifth over that size it [is saturated](Self::is_saturated), and that
/// share climbs towards all of them. Each call holds a lock of type `R` for a bounded time.
///
/// A key must hash alike in every call: `String` and `str` do, but `u32` and `u64` need not.
///
/// ```
/// use cache_core::{DefaultHashBuilder, ExistenceFilter, Platform, SpinPlatform, Tick};
/// # let seed = 1;
///
/// type Lock = <SpinPlatform<fn() -> Tick> as Platform>::Lock;
/// let users = ExistenceFilter::<Lock>::new(10_000, DefaultHashBuilder::with_seed(seed))?;
/// assert_eq!(users.memory_bytes(), 20_000);
///
/// users.add("ada");
/// assert!(users.may_contain("ada"));
/// users.remove("ada");
/// assert!(!users.may_contain("ada"));
///
/// let rebuild = users.rebuild(50_000)?;
/// for name in ["grace", "edsger"] {
///     rebuild.add(name);
/// }
/// users.add("barbara"); // Too late for the listing, but not lost.
/// rebuild.commit();
/// assert!(users.may_contain("grace") && users.may_contain("barbara"));
/// # Ok::<(), Box<dyn core::error::Error>>(())
/// ```
pub struct ExistenceFilter<R, S = DefaultHashBuilder> {
    tables: Lock<R, Tables>,
    hasher: S,
}

struct Tables {
    serving: Table,
    /// Present for as long as a [`FilterRebuild`] is.
    next: Option<Table>,
}

impl Tables {
    fn each(&mut self) -> impl Iterator<Item = &mut Table> {
        core::iter::once(&mut self.serving).chain(&mut self.next)
    }
}

impl<R: RawMutex, S: BuildHasher> ExistenceFilter<R, S> {
    /// An empty filter, which denies every key. It takes all its memory now. A size under 100
    /// counts as 100.
    ///
    /// # Errors
    ///
    /// If `expected_keys` is zero or over four billion, or the memory cannot be allocated.
    pub fn new(expected_keys: u64, hasher: S) -> Result<Self, ConfigError> {
        let tables = Tables { serving: Table::new(expected_keys)?, next: None };
        Ok(Self { tables: Lock::new(tables), hasher })
    }

    /// Whether `key` may exist. `false` is certain.
    #[must_use]
    pub fn may_contain<Q: Hash + ?Sized>(&self, key: &Q) -> bool {
        let hash = KeyHash::of(key, &self.hasher);
        self.tables.lock().serving.may_contain(hash)
    }

    /// Adds `key` once more: added twice, it takes the room of two keys and needs two removals.
    ///
    /// A key whose additions find no room, as with more than ten of them, stays as if
    /// [ensured](Self::ensure). For when to call this, see [`rebuild`](Self::rebuild).
    pub fn add<Q: Hash + ?Sized>(&self, key: &Q) {
        let hash = KeyHash::of(key, &self.hasher);
        self.tables.lock().each().for_each(|table| table.add(hash));
    }

    /// Keeps `key` until a later [rebuild](Self::rebuild), whatever is removed. However often it
    /// is called, it takes the room of one key at most.
    pub fn ensure<Q: Hash + ?Sized>(&self, key: &Q) {
        let hash = KeyHash::of(key, &self.hasher);
        self.tables.lock().each().for_each(|table| table.ensure(hash));
    }

    /// Undoes one [`add`](Self::add) of `key`. An [ensured](Self::ensure) key stays, and removing
    /// it harms no other.
    ///
    /// **Remove only what was added.** Removing any other key does nothing if the filter denies
    /// it. But if it is a false positive, as about 0.4% are, it can take the fingerprint of a key
    /// that was added, and that key is then denied until it is added again, ensured or listed by a
    /// rebuild. If in doubt, do not remove: a key left behind costs only a query. For when to call
    /// this, see [`rebuild`](Self::rebuild).
    pub fn remove<Q: Hash + ?Sized>(&self, key: &Q) {
        let hash = KeyHash::of(key, &self.hasher);
        self.tables.lock().serving.remove(hash);
    }
}

impl<R: RawMutex, S> ExistenceFilter<R, S> {
    /// Whether a key has found no room, so that it is time to [rebuild](Self::rebuild), perhaps
    /// larger. False positives are still under 1% when this turns true. Removals do not clear it.
    #[must_use]
    pub fn is_saturated(&self) -> bool {
        self.tables.lock().serving.has_spilled()
    }

    /// The heap memory held, with the new table's during a rebuild.
    #[must_use]
    pub fn memory_bytes(&self) -> usize {
        self.tables.lock().each().map(|table| table.bytes()).sum()
    }
}

impl<R: RawMutex, S> fmt::Debug for ExistenceFilter<R, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExistenceFilter")
            .field("memory_bytes", &self.memory_bytes())
            .field("is_saturated", &self.is_saturated())
            .finish_non_exhaustive()
    }
}
