//! `save` and `restore`, for typed caches and for those of bytes.

use std::hash::{BuildHasher, Hash};
use std::io::{Read, Write};
use std::path::Path;

use cache_core::{Blob, DefaultHashBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::bytes::BytesCache;
use super::cache::Cache;
use crate::snapshot::{
    RawBytes, RestoreReport, SaveReport, Serde, SnapshotError, SnapshotOptions, Snapshots,
};

impl<K, V, S> Cache<K, V, S>
where
    K: Serialize + DeserializeOwned + Hash + Eq + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
    S: BuildHasher,
{
    /// Writes the entries to a file, with their tags, pins, costs, times and standing with the policy,
    /// for [`restore`](Self::restore). Other threads go on using the cache, and this one blocks.
    ///
    /// The file is replaced atomically, is on the disk when this returns, and on Unix is readable only by
    /// its owner. A value that write-behind has yet to store is left out.
    ///
    /// ```
    /// use cache_std::{Cache, SnapshotError};
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("users.snapshot");
    ///
    /// let start = || {
    ///     let users = Cache::<u64, String>::new(10_000);
    ///     match users.restore(&path) {
    ///         Ok(_) | Err(SnapshotError::Missing(_)) => {}
    ///         Err(error) => eprintln!("starting cold: {error}"),
    ///     }
    ///     users
    /// };
    ///
    /// let users = start();
    /// users.insert(7, "Ada".to_owned());
    /// assert_eq!(users.save(&path)?.saved, 1);
    /// assert_eq!(start().get(&7).as_deref(), Some("Ada"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the file cannot be written, or a key or value [would not come back the
    /// same](SnapshotError::Unencodable). Any older file is then as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<SaveReport, SnapshotError> {
        self.save_with(path, &SnapshotOptions::new())
    }

    /// Fills the cache from a file of [`save`](Self::save). Other threads go on using the cache, and this
    /// one blocks.
    ///
    /// - The time since the save counts against each entry, so none that has expired is live again.
    /// - No entry is replaced, and a write or an invalidation since this call began beats the saved value.
    /// - If not all fit, the cache gets those that are worth most. Only a pinned one evicts another.
    /// - Entries with a refresh time become due at a [bounded pace](SnapshotOptions::reloads_per_second).
    ///
    /// Nothing is known of changes between the save and this call: see [`SnapshotOptions::max_age`].
    ///
    /// # Errors
    ///
    /// If the file is [missing](SnapshotError::Missing), damaged, or not for this cache. The entries
    /// before a fault stay restored.
    pub fn restore(&self, path: impl AsRef<Path>) -> Result<RestoreReport, SnapshotError> {
        self.restore_with(path, &SnapshotOptions::new())
    }

    /// [`save`](Self::save) with `options`.
    ///
    /// # Errors
    ///
    /// As for `save`.
    pub fn save_with(
        &self,
        path: impl AsRef<Path>,
        options: &SnapshotOptions,
    ) -> Result<SaveReport, SnapshotError> {
        self.snapshots(options).save(path.as_ref())
    }

    /// [`restore`](Self::restore) with `options`.
    ///
    /// # Errors
    ///
    /// As for `restore`, or if the file is too old or of another version.
    pub fn restore_with(
        &self,
        path: impl AsRef<Path>,
        options: &SnapshotOptions,
    ) -> Result<RestoreReport, SnapshotError> {
        self.snapshots(options).restore(path.as_ref())
    }

    /// [`save_with`](Self::save_with) to any writer, which needs no buffer, and is flushed at the end.
    ///
    /// ```
    /// use cache_std::{Cache, SnapshotOptions};
    ///
    /// let (old, new) = (Cache::<u32, u32>::new(100), Cache::<u32, u32>::new(100));
    /// old.insert_tagged(1, 10, ["odd"]);
    /// let (mut bytes, options) = (Vec::new(), SnapshotOptions::new());
    /// old.save_to(&mut bytes, &options)?;
    ///
    /// assert_eq!(new.restore_from(&bytes[..], &options)?.restored, 1);
    /// assert_eq!(new.invalidate_tag("odd"), 1);
    /// # Ok::<(), cache_std::SnapshotError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for `save`. A restore takes what was written until then for a truncated snapshot.
    pub fn save_to(
        &self,
        mut writer: impl Write,
        options: &SnapshotOptions,
    ) -> Result<SaveReport, SnapshotError> {
        self.snapshots(options).save_to(&mut writer)
    }

    /// [`restore_with`](Self::restore_with) from any reader, which needs no buffer. Nothing past the
    /// snapshot's end is read, so one stream can carry several.
    ///
    /// # Errors
    ///
    /// As for `restore_with`.
    pub fn restore_from(
        &self,
        mut reader: impl Read,
        options: &SnapshotOptions,
    ) -> Result<RestoreReport, SnapshotError> {
        self.snapshots(options).restore_from(&mut reader)
    }

    fn snapshots<'a>(&'a self, options: &'a SnapshotOptions) -> Snapshots<'a, K, V, S, Serde> {
        Snapshots::new(&self.core, self.shield.as_deref(), options)
    }
}

impl BytesCache {
    /// Writes the entries to a file, for [`restore`](Self::restore).
    ///
    /// ```
    /// use cache_std::BytesCache;
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("pages.snapshot");
    ///
    /// let (old, new) = (BytesCache::new(16 << 20)?, BytesCache::new(16 << 20)?);
    /// old.insert(b"/", b"<html>")?;
    /// old.save(&path)?;
    /// new.restore(&path)?;
    /// assert_eq!(new.get(b"/"), Some(b"<html>".to_vec()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Cache::save`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<SaveReport, SnapshotError> {
        self.save_with(path, &SnapshotOptions::new())
    }

    /// Fills the cache from a file of [`save`](Self::save).
    ///
    /// # Errors
    ///
    /// As for [`Cache::restore`].
    pub fn restore(&self, path: impl AsRef<Path>) -> Result<RestoreReport, SnapshotError> {
        self.restore_with(path, &SnapshotOptions::new())
    }

    /// [`save`](Self::save) with `options`.
    ///
    /// # Errors
    ///
    /// As for [`Cache::save_with`].
    pub fn save_with(
        &self,
        path: impl AsRef<Path>,
        options: &SnapshotOptions,
    ) -> Result<SaveReport, SnapshotError> {
        self.snapshots(options).save(path.as_ref())
    }

    /// [`restore`](Self::restore) with `options`.
    ///
    /// # Errors
    ///
    /// As for [`Cache::restore_with`].
    pub fn restore_with(
        &self,
        path: impl AsRef<Path>,
        options: &SnapshotOptions,
    ) -> Result<RestoreReport, SnapshotError> {
        self.snapshots(options).restore(path.as_ref())
    }

    /// [`save_with`](Self::save_with) to any writer.
    ///
    /// # Errors
    ///
    /// As for [`Cache::save_to`].
    pub fn save_to(
        &self,
        mut writer: impl Write,
        options: &SnapshotOptions,
    ) -> Result<SaveReport, SnapshotError> {
        self.snapshots(options).save_to(&mut writer)
    }

    /// [`restore_with`](Self::restore_with) from any reader.
    ///
    /// # Errors
    ///
    /// As for [`Cache::restore_from`].
    pub fn restore_from(
        &self,
        mut reader: impl Read,
        options: &SnapshotOptions,
    ) -> Result<RestoreReport, SnapshotError> {
        self.snapshots(options).restore_from(&mut reader)
    }

    fn snapshots<'a>(
        &'a self,
        options: &'a SnapshotOptions,
    ) -> Snapshots<'a, Blob, Blob, DefaultHashBuilder, RawBytes> {
        Snapshots::new(&self.0.core, self.0.shield.as_deref(), options)
    }
}
