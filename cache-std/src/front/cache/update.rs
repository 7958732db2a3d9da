//! Writes that depend on what is there.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};

use cache_core::Change;

use super::{Cache, Inserted};

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// Stores `value` unless `key` has a live one.
    ///
    /// ```
    /// use cache_std::{Cache, Inserted, Refusal};
    ///
    /// let owners = Cache::new(100);
    /// assert_eq!(owners.insert_if_absent("job", 1), Inserted::Added);
    /// assert_eq!(owners.insert_if_absent("job", 2), Inserted::Refused(Refusal::Occupied));
    /// assert_eq!(owners.remove("job"), Some(1));
    /// ```
    pub fn insert_if_absent(&self, key: K, value: V) -> Inserted {
        let stored = self.core.insert_if_absent(key, value);
        stored.map_or_else(|refused| Inserted::Refused(refused.reason), |()| Inserted::Added)
    }

    /// [`invalidate`](Self::invalidate), returning a copy of the live value. Of several callers
    /// that race for it, one gets it.
    pub fn remove<Q>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        self.core.remove(key)
    }

    /// Changes `key` in one atomic step, and returns the value that it then has: `None` if it has
    /// none, or the new one was refused. No load of `key` that began earlier will be stored.
    ///
    /// `decide` runs with no lock held, and runs again if the key was written or invalidated
    /// meanwhile, so it should have no side effects. It runs at most eight times:
    ///
    /// - From the third run, other computes of the key wait for this one. Nothing else ever waits.
    /// - If an insert or an invalidation then comes first, the new value counts as stored just before
    ///   it. It is returned, and the listener hears of it as [`NotStored`](crate::RemovalCause::NotStored).
    /// - If other calls keep removing the value, the entry counts as evicted, and the last run gets `None`.
    ///
    /// A `compute` of the key inside `decide` is overwritten from the third run on. One inside another
    /// closure or loader, which this one is waiting for, goes first and may cause more runs.
    ///
    /// ```
    /// use std::time::Duration;
    /// use cache_std::{Cache, Change};
    ///
    /// // Requests by client, in a window that starts with the first.
    /// let requests: Cache<String, u64> = Cache::new(100);
    /// let add_one = |count: Option<&u64>| match count {
    ///     None => Change::PutFor(1, Duration::from_secs(60).into()),
    ///     Some(count) => Change::Update(count + 1),
    /// };
    /// requests.compute("client", add_one);
    /// assert_eq!(requests.compute("client", add_one), Some(2));
    /// assert!(requests.entry_info("client").unwrap().expires_in.is_some());
    /// ```
    pub fn compute<Q>(&self, key: &Q, decide: impl FnMut(Option<&V>) -> Change<V>) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        V: Clone,
    {
        self.core.compute(key, decide)
    }

    /// Invalidates each key whose entry `matches`, and returns how many. It visits every entry.
    ///
    /// No load that began before it returns is stored, for any key, since it has no value to judge yet.
    /// A value that replaces a matching one during the call may be removed in its place.
    ///
    /// ```
    /// let sessions = cache_std::Cache::new(100);
    /// sessions.insert(1, "admin");
    /// sessions.insert(2, "guest");
    /// assert_eq!(sessions.invalidate_if(|_, role| *role == "guest"), 1);
    /// assert_eq!(sessions.len(), 1);
    /// ```
    pub fn invalidate_if(&self, matches: impl FnMut(&K, &V) -> bool) -> usize {
        self.core.invalidate_if(matches)
    }
}
