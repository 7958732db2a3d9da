//! Changes to a running cache that write no value.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use cache_core::internal::Timeout;
use cache_core::{ConfigError, Lifetime};

use super::Cache;
use crate::runtime::{block_on, wait_on};

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// Removes all expired entries, drops the removed values that no reader can still see, and
    /// gives back all the memory that it can. It waits for no reader. Writes and misses do the same in small
    /// steps, so only a cache that has neither needs it, or a [thread](crate::Builder::maintenance_interval) to call it.
    pub fn run_maintenance(&self) {
        self.core.run_maintenance();
    }

    /// Closes the cache, through every handle, and reports its entries to the listener as
    /// [`Explicit`](crate::RemovalCause::Explicit) removals, which dropping it would not. It returns
    /// once the listener is done with them and with earlier removals, on any thread or task, unless the
    /// listener is waiting for the caller.
    ///
    /// From then on it refuses every value. Loads still run and are shared. A store is not affected, so
    /// `close` a write-behind cache first.
    ///
    /// ```
    /// let (save, saved) = std::sync::mpsc::channel();
    /// let drafts = cache_std::Cache::<u32, u32>::builder()
    ///     .max_entries(100)
    ///     .on_removal(move |_, draft, _| _ = save.send(*draft))
    ///     .build()?;
    /// drafts.insert(1, 10);
    /// drafts.shutdown();
    /// drafts.insert(2, 20);
    /// assert_eq!((saved.try_recv(), drafts.len()), (Ok(10), 0));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn shutdown(&self) {
        block_on(self.shutdown_async());
    }

    /// [`shutdown`](Self::shutdown) for tasks. Once it has been polled, the notices go on even if it is
    /// cancelled.
    pub async fn shutdown_async(&self) {
        self.core.close();
        // Threads whose listeners are waiting for the caller.
        let mut passed = Vec::new();
        while let Some(notice) = self.core.any_notice(&passed) {
            let id = notice.id();
            passed.extend(wait_on(id, notice.end()).await.is_none().then_some(id));
        }
        if let Some(listener) = self.loads().listener() {
            listener.drain().await;
        }
        if let Some(tier) = self.tier() {
            _ = tier.close().await;
        }
    }

    /// Changes the most entries, or the most weight, and evicts down to it before returning.
    ///
    /// The number of shards follows the bound that the cache was built with, so build one that will
    /// grow a hundredfold with the large bound, and shrink it at once.
    ///
    /// ```
    /// let cache = cache_std::Cache::new(100);
    /// (0..100).for_each(|key| _ = cache.insert(key, ()));
    /// cache.set_capacity(10)?;
    /// assert_eq!(cache.len(), 10);
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the pinned entries alone weigh more. Nothing changes.
    pub fn set_capacity(&self, capacity: u64) -> Result<(), ConfigError> {
        self.core.set_capacity(capacity)
    }

    /// Changes [`expire_after_write`](crate::Builder::expire_after_write), for new values and for those
    /// in the cache, which it visits. Those count from when they were written. One with a lifetime of its
    /// own keeps it if that is longer than the old setting, or shorter than the new.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let hour = Duration::from_secs(3600);
    /// let prices = cache_std::Cache::builder().max_entries(100).expire_after_write(hour).build()?;
    /// prices.insert("kettle", 20);
    /// prices.set_expire_after_write(Duration::ZERO)?;
    /// assert_eq!(prices.get("kettle"), None);
    /// prices.set_expire_after_write(hour / 2)?;
    /// prices.insert("kettle", 25);
    /// assert!(prices.entry_info("kettle").unwrap().expires_in <= Some(hour / 2));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the builder would refuse it, or the cache was built without this setting, so that its entries
    /// have no room for it. To keep the choice open, build it with [`Duration::MAX`].
    pub fn set_expire_after_write(&self, lifetime: Duration) -> Result<(), ConfigError> {
        self.core.retime(Timeout::ExpireAfterWrite, lifetime)
    }

    /// Changes [`expire_after_access`](crate::Builder::expire_after_access). A value in the cache has at
    /// most `idle` left from now, and all of it after its next read.
    ///
    /// # Errors
    ///
    /// As for [`set_expire_after_write`](Self::set_expire_after_write).
    pub fn set_expire_after_access(&self, idle: Duration) -> Result<(), ConfigError> {
        self.core.retime(Timeout::ExpireAfterAccess, idle)
    }

    /// Changes [`refresh_after_write`](crate::Builder::refresh_after_write), as
    /// [`set_expire_after_write`](Self::set_expire_after_write) does its setting.
    ///
    /// # Errors
    ///
    /// As for `set_expire_after_write`.
    pub fn set_refresh_after_write(&self, age: Duration) -> Result<(), ConfigError> {
        self.core.retime(Timeout::RefreshAfterWrite, age)
    }

    /// Gives `key`'s value new times, counted from now. Says whether there was a live value.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let leases = cache_std::Cache::new(100);
    /// leases.insert_for("lock", 7, Duration::from_secs(10));
    /// assert_eq!(leases.set_lifetime("lock", Duration::MAX), Ok(true));
    /// assert_eq!(leases.entry_info("lock").unwrap().expires_in, None);
    /// ```
    ///
    /// # Errors
    ///
    /// An entry has room only for the kinds of time that it was stored with, so that other caches
    /// pay nothing for them. To keep the choice open, store it with [`Duration::MAX`].
    pub fn set_lifetime<Q>(
        &self,
        key: &Q,
        lifetime: impl Into<Lifetime>,
    ) -> Result<bool, ConfigError>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.core.set_lifetime(key, lifetime)
    }

    /// Exempts `key` from eviction, and says whether it had an entry to pin.
    ///
    /// The pin outlasts updates and refreshes, but the entry can still expire or be invalidated,
    /// which ends it. Pinned entries count against the capacity, and once they fill it, inserts are
    /// refused.
    ///
    /// ```
    /// let cache = cache_std::Cache::new(10);
    /// cache.insert(0, "settings");
    /// cache.pin(&0);
    /// (1..1000).for_each(|key| _ = cache.insert(key, "other"));
    /// assert!(cache.contains_key(&0));
    /// ```
    pub fn pin<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.core.pin(key)
    }

    /// Undoes [`pin`](Self::pin), however often that was called. Says whether `key` was pinned.
    pub fn unpin<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.core.unpin(key)
    }
}
