//! Replacing a filter's table while it serves.

use core::error::Error;
use core::hash::{BuildHasher, Hash};
use core::{fmt, mem};

use lock_api::RawMutex;

use super::ExistenceFilter;
use super::table::Table;
use crate::config::ConfigError;
use crate::hash::KeyHash;
use crate::hasher::DefaultHashBuilder;

impl<R: RawMutex, S: BuildHasher> ExistenceFilter<R, S> {
    /// Starts a new table, while the old one serves. List the origin's keys into the [`FilterRebuild`],
    /// and commit it. **Start the listing, and any snapshot that it reads, after this returns.**
    ///
    /// The filter then has the keys listed, and those added or ensured since this call. It forgets
    /// all others, ensured or not. A key removed meanwhile may linger as a false positive.
    ///
    /// A listing knows only what the origin shows, so writers that may run beside one must:
    ///
    /// - [`add`](Self::add) or [`ensure`](Self::ensure) a key *after* the origin shows it.
    ///   Otherwise a rebuild between the two forgets the key.
    /// - [`remove`](Self::remove) a key *while* the origin still shows it, as just before the
    ///   deletion commits, and add it again if that fails. Otherwise a rebuild that ends between
    ///   the two makes this the removal of a key that was never added.
    ///
    /// # Errors
    ///
    /// If another rebuild is in progress, and as for [`new`](Self::new). Nothing changes.
    pub fn rebuild(&self, expected_keys: u64) -> Result<FilterRebuild<'_, R, S>, RebuildError> {
        // Spares the allocation when many callers notice saturation at once.
        if self.tables.lock().next.is_some() {
            return Err(RebuildError::InProgress);
        }
        // Declared first, so that a refused table is freed after the lock is released.
        let table = Table::new(expected_keys).map_err(RebuildError::Size)?;
        let mut tables = self.tables.lock();
        if tables.next.is_some() {
            return Err(RebuildError::InProgress);
        }
        tables.next = Some(table);
        Ok(FilterRebuild { filter: self })
    }
}

/// A new table for an [`ExistenceFilter`], being filled. It holds no lock between calls.
///
/// Dropping it, as a listing that fails or panics does, leaves the old table in place.
#[must_use = "a rebuild is abandoned unless it is committed"]
pub struct FilterRebuild<'a, R: RawMutex, S = DefaultHashBuilder> {
    filter: &'a ExistenceFilter<R, S>,
}

impl<R: RawMutex, S: BuildHasher> FilterRebuild<'_, R, S> {
    /// Adds `key` to the new table. It is counted, so list a key as often as it may be removed.
    pub fn add<Q: Hash + ?Sized>(&self, key: &Q) {
        let hash = KeyHash::of(key, &self.filter.hasher);
        if let Some(next) = &mut self.filter.tables.lock().next {
            next.add(hash);
        }
    }

    /// Puts the new table in service, and frees the old one.
    pub fn commit(self) {
        let mut tables = self.filter.tables.lock();
        let old = tables.next.take().map(|next| mem::replace(&mut tables.serving, next));
        drop(tables);
        // Its `drop` would abandon a rebuild that has begun since the lock was released.
        mem::forget(self);
        drop(old);
    }
}

impl<R: RawMutex, S> Drop for FilterRebuild<'_, R, S> {
    fn drop(&mut self) {
        // Freed after the lock is released.
        let _abandoned = self.filter.tables.lock().next.take();
    }
}

impl<R: RawMutex, S> fmt::Debug for FilterRebuild<'_, R, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FilterRebuild").finish_non_exhaustive()
    }
}

/// Why [`ExistenceFilter::rebuild`] did not start.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RebuildError {
    /// Another [`FilterRebuild`] has been neither committed nor dropped.
    InProgress,
    /// The size makes no sense, or there is no memory for it.
    Size(ConfigError),
}

impl fmt::Display for RebuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InProgress => f.write_str("the filter is already being rebuilt"),
            Self::Size(error) => error.fmt(f),
        }
    }
}

impl Error for RebuildError {}
