//! The methods that wait for a fleet. [`Cache`]'s own invalidations reach it too, but do not wait.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};

use super::cache::Cache;
use super::loading::asynchronous::AsyncLoadingCache;
use super::loading::blocking::LoadingCache;
use crate::error::FleetError;
use crate::fleet::{Confirmation, Fleet};
use crate::load::tier::{Invalidation, Tier};
use crate::runtime::block_on;

impl<K, V, S> Cache<K, V, S> {
    /// Tests that Redis would take an invalidation from this instance, and that this instance would
    /// hear one. Loads hide an outage or a wrong password, so call this at the start and in a health
    /// check. It waits for the first attempt to connect, which gets eight time-outs.
    ///
    /// With no [fleet](crate::Builder::fleet), this and the methods like it succeed at once.
    ///
    /// ```
    /// let settings = cache_std::Cache::<u64, String>::builder().max_entries(100);
    /// let names = settings.expire_after_write(std::time::Duration::from_secs(60)).fleet(None).build()?;
    /// names.check_fleet().wait()?;
    /// names.invalidate(&42);
    /// futures_executor::block_on(async { names.flush_fleet().await })?;
    /// names.close().wait()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn check_fleet(&self) -> Confirmation {
        Confirmation::new(self.tier().map(Tier::check))
    }

    /// Confirms that Redis has every invalidation and write that this instance has made so far. If it
    /// fails, they are still sent when Redis is back.
    pub fn flush_fleet(&self) -> Confirmation {
        Confirmation::new(self.tier().map(Tier::confirmed))
    }

    /// [`flush_fleet`](Self::flush_fleet) before the process ends. It gives a Redis that is away two
    /// seconds to come back, and releases this instance's leases. Later loads share nothing.
    pub fn close(&self) -> Confirmation {
        Confirmation::new(self.tier().map(Tier::close))
    }

    /// Makes an invalidation in the fleet and `here`, and gives the result of that once it is confirmed.
    fn everywhere<R, H: FnOnce() -> R>(
        &self,
        invalidation: Invalidation<'_, K>,
        here: H,
    ) -> (R, Confirmation) {
        self.announce(invalidation);
        (here(), self.flush_fleet())
    }
}

async fn once_confirmed<R>((result, confirmation): (R, Confirmation)) -> Result<R, FleetError> {
    confirmation.await.map(|()| result)
}

impl<K, V, E, W, S> LoadingCache<K, V, E, W, Fleet, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    /// Removes `key` from Redis and from every instance, and says whether this one had a live value.
    ///
    /// Once it returns, no load that began earlier, on any instance, is stored in Redis or here. The
    /// other instances drop their copies as they hear of it, a moment later.
    ///
    /// # Errors
    ///
    /// If Redis did not confirm it. The key is invalidated here all the same, and this instance sends
    /// the invalidation again before it next reads from Redis.
    pub fn invalidate<Q>(&self, key: &Q) -> Result<bool, FleetError>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned: Into<K>> + ?Sized,
    {
        let key = key.to_owned().into();
        wait(self.everywhere(Invalidation::Key(&key), || self.core.invalidate::<K>(&key)))
    }

    /// [`invalidate`](Self::invalidate), which returns the value that this instance had.
    ///
    /// # Errors
    ///
    /// As for `invalidate`.
    pub fn remove<Q>(&self, key: &Q) -> Result<Option<V>, FleetError>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned: Into<K>> + ?Sized,
    {
        let key = key.to_owned().into();
        wait(self.everywhere(Invalidation::Key(&key), || self.core.remove::<K>(&key)))
    }

    /// [`invalidate`](Self::invalidate) for the values with `tag`. Returns how many live ones this
    /// instance had. Redis knows only the tags that come from [`tags`](crate::Builder::tags).
    ///
    /// # Errors
    ///
    /// As for `invalidate`.
    pub fn invalidate_tag(&self, tag: &str) -> Result<usize, FleetError> {
        wait(self.everywhere(Invalidation::Tag(tag), || self.core.invalidate_tag(tag)))
    }

    /// [`invalidate`](Self::invalidate) for every key of the namespace.
    ///
    /// # Errors
    ///
    /// As for `invalidate`.
    pub fn invalidate_all(&self) -> Result<(), FleetError> {
        wait(self.everywhere(Invalidation::All, || self.core.invalidate_all()))
    }

    /// Waits for [`Cache::check_fleet`].
    ///
    /// # Errors
    ///
    /// Why the test, or the last attempt to connect, failed.
    pub fn check_fleet(&self) -> Result<(), FleetError> {
        (**self).check_fleet().wait()
    }
}

fn wait<R>(invalidation: (R, Confirmation)) -> Result<R, FleetError> {
    block_on(once_confirmed(invalidation))
}

/// [`LoadingCache`]'s invalidations for tasks. Each is made as it is called, and goes on if its future is
/// dropped. The future only tells whether Redis confirmed it.
impl<K, V, E, W, S> AsyncLoadingCache<K, V, E, W, Fleet, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    /// [`LoadingCache::invalidate`] for tasks.
    pub fn invalidate<Q>(
        &self,
        key: &Q,
    ) -> impl Future<Output = Result<bool, FleetError>> + Send + use<K, V, E, W, S, Q>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned: Into<K>> + ?Sized,
    {
        let key = key.to_owned().into();
        once_confirmed(self.everywhere(Invalidation::Key(&key), || self.core.invalidate::<K>(&key)))
    }

    /// [`LoadingCache::remove`] for tasks.
    pub fn remove<Q>(
        &self,
        key: &Q,
    ) -> impl Future<Output = Result<Option<V>, FleetError>> + Send + use<K, V, E, W, S, Q>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned: Into<K>> + ?Sized,
    {
        let key = key.to_owned().into();
        once_confirmed(self.everywhere(Invalidation::Key(&key), || self.core.remove::<K>(&key)))
    }

    /// [`LoadingCache::invalidate_tag`] for tasks.
    pub fn invalidate_tag(
        &self,
        tag: &str,
    ) -> impl Future<Output = Result<usize, FleetError>> + Send + use<K, V, E, W, S> {
        once_confirmed(self.everywhere(Invalidation::Tag(tag), || self.core.invalidate_tag(tag)))
    }

    /// [`LoadingCache::invalidate_all`] for tasks.
    pub fn invalidate_all(
        &self,
    ) -> impl Future<Output = Result<(), FleetError>> + Send + use<K, V, E, W, S> {
        once_confirmed(self.everywhere(Invalidation::All, || self.core.invalidate_all()))
    }
}
