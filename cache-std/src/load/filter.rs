//! The engine's existence filter, tied to a key type so that a key always hashes the same way.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use cache_core::{Blob, ConfigError, DefaultHashBuilder, RebuildError};
use parking_lot::RawMutex;

use crate::platform::random;

/// Knows which keys exist, so that lookups of others never reach the origin. Give it to
/// [`Builder::existence_filter`](crate::Builder::existence_filter), and keep it told of every key
/// that the origin has.
///
/// It never denies a key that was added, even when full. At its stated size it lets under 1% of
/// other keys through, in at most 2 bytes a key.
///
/// ```
/// use std::sync::Arc;
/// use cache_std::{Cache, ExistenceFilter};
///
/// let known = Arc::new(ExistenceFilter::new(10_000)?);
/// let users = Cache::<u64, String>::builder()
///     .max_entries(100)
///     .loader(|id| Ok::<_, String>(Some(format!("user {id}"))))
///     .existence_filter(Arc::clone(&known))
///     .build()?;
///
/// assert_eq!(users.load(&7), Ok(None));
/// known.add(&7);
/// assert_eq!(users.load(&7), Ok(Some("user 7".to_owned())));
///
/// let rebuild = known.rebuild(20_000)?;
/// (1..=5).for_each(|id| rebuild.add(&id));
/// rebuild.commit();
/// assert!(known.may_contain(&5));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct ExistenceFilter<K> {
    core: Arc<cache_core::ExistenceFilter<RawMutex>>,
    key: PhantomData<fn(&K)>,
}

impl<K> ExistenceFilter<K> {
    /// An empty filter, which denies every key. It takes all its memory now.
    ///
    /// # Errors
    ///
    /// If `expected_keys` is zero or over four billion, or there is no memory for it.
    pub fn new(expected_keys: u64) -> Result<Self, ConfigError> {
        let hasher = DefaultHashBuilder::with_seed(random::seed());
        Ok(Self {
            core: Arc::new(cache_core::ExistenceFilter::new(expected_keys, hasher)?),
            key: PhantomData,
        })
    }

    /// Whether `key` may exist. `false` is certain.
    pub fn may_contain<Q: Hash + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.core.may_contain(key)
    }

    /// Adds `key`, once the origin shows it. A key that is added twice needs two removals.
    pub fn add<Q: Hash + ?Sized>(&self, key: &Q)
    where
        K: Borrow<Q>,
    {
        self.core.add(key);
    }

    /// Undoes one [`add`](Self::add), while the origin still shows the key. A key that the cache has
    /// stored a value for stays until the next [`rebuild`](Self::rebuild), which costs only a query.
    ///
    /// **Remove only what was added.** Removing another key does nothing if the filter denies it.
    /// But if it is a false positive, it can take the mark of a key that exists, and that key is then
    /// denied until it is added again.
    pub fn remove<Q: Hash + ?Sized>(&self, key: &Q)
    where
        K: Borrow<Q>,
    {
        self.core.remove(key);
    }

    /// Starts a new table while the old one serves. List the origin's keys into it, beginning only
    /// after this returns, and commit it. Keys that are added meanwhile are kept too.
    ///
    /// # Errors
    ///
    /// If another rebuild is in progress, and as for [`new`](Self::new). Nothing changes.
    pub fn rebuild(&self, expected_keys: u64) -> Result<FilterRebuild<'_, K>, RebuildError> {
        Ok(FilterRebuild { core: self.core.rebuild(expected_keys)?, key: PhantomData })
    }

    /// Whether a key has found no room, so that it is time to rebuild, perhaps larger.
    pub fn is_saturated(&self) -> bool {
        self.core.is_saturated()
    }

    /// The memory that it holds.
    pub fn memory_bytes(&self) -> usize {
        self.core.memory_bytes()
    }

    pub(crate) fn ensure(&self, key: &(impl Hash + ?Sized)) {
        self.core.ensure(key);
    }
}

impl ExistenceFilter<Vec<u8>> {
    /// The same filter for a cache of bytes, whose keys hash as their slices do.
    pub(crate) fn for_blobs(&self) -> ExistenceFilter<Blob> {
        ExistenceFilter { core: Arc::clone(&self.core), key: PhantomData }
    }
}

impl<K> fmt::Debug for ExistenceFilter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.core.fmt(f)
    }
}

/// An [`ExistenceFilter`]'s next table. Dropping it keeps the old one.
#[must_use = "a rebuild has no effect until it is committed"]
pub struct FilterRebuild<'f, K> {
    core: cache_core::FilterRebuild<'f, RawMutex>,
    key: PhantomData<fn(&K)>,
}

impl<K> FilterRebuild<'_, K> {
    /// Lists a key that exists.
    pub fn add<Q: Hash + ?Sized>(&self, key: &Q)
    where
        K: Borrow<Q>,
    {
        self.core.add(key);
    }

    /// Puts the new table in service.
    pub fn commit(self) {
        self.core.commit();
    }
}

impl<K> fmt::Debug for FilterRebuild<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.core.fmt(f)
    }
}
