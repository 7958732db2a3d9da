//! The methods that reach a whole fleet. They take the place of [`Cache`](crate::Cache)'s own.

use std::any::Any;
use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::loading::Backend;
use super::loading::asynchronous::AsyncLoadingCache;
use super::loading::blocking::LoadingCache;
use crate::error::FleetError;
use crate::fleet::{Fleet, Member, Portable};
use crate::runtime::block_on;

impl<K: Portable + Hash + Eq, V: Portable, E: 'static> Backend<K, V, E> {
    fn member(&self) -> &Member<K, V> {
        let tier = self.driver.origin.tier.as_deref();
        let member = tier.and_then(|tier| (tier as &dyn Any).downcast_ref());
        member.expect("the builder sets the marker and the tier together")
    }
}

impl<K, V, E, W, S> LoadingCache<K, V, E, W, Fleet, S>
where
    K: Serialize + DeserializeOwned + Hash + Eq + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
    E: 'static,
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
        block_on(self.backend.member().key(key, |key| (**self).invalidate::<K>(key)))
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
        block_on(self.backend.member().key(key, |key| (**self).remove::<K>(key)))
    }

    /// [`invalidate`](Self::invalidate) for the values with `tag`. Returns how many live ones this
    /// instance had. Redis knows only the tags that come from [`tags`](crate::Builder::tags).
    ///
    /// # Errors
    ///
    /// As for `invalidate`.
    pub fn invalidate_tag(&self, tag: &str) -> Result<usize, FleetError> {
        block_on(self.backend.member().tag(tag, || (**self).invalidate_tag(tag)))
    }

    /// [`invalidate`](Self::invalidate) for every key of the namespace.
    ///
    /// # Errors
    ///
    /// As for `invalidate`.
    pub fn invalidate_all(&self) -> Result<(), FleetError> {
        block_on(self.backend.member().all(|| (**self).invalidate_all()))
    }

    /// Whether this instance is using Redis and hears invalidations. Loads hide an outage or a wrong
    /// password, so call this at the start and in a health check. It waits only for the first
    /// attempt to connect, which gets eight time-outs.
    ///
    /// # Errors
    ///
    /// Why the last attempt to connect, or the last call, failed.
    pub fn check_fleet(&self) -> Result<(), FleetError> {
        block_on(self.backend.member().check())
    }
}

impl<K, V, E, W, S> AsyncLoadingCache<K, V, E, W, Fleet, S>
where
    K: Serialize + DeserializeOwned + Hash + Eq + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
    E: 'static,
    S: BuildHasher,
{
    /// [`LoadingCache::invalidate`] for tasks. If it is cancelled after its first poll, it goes on.
    ///
    /// # Errors
    ///
    /// If Redis did not confirm it.
    pub async fn invalidate<Q>(&self, key: &Q) -> Result<bool, FleetError>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned: Into<K>> + ?Sized,
    {
        let key = key.to_owned().into();
        self.backend.member().key(key, |key| (**self).invalidate::<K>(key)).await
    }

    /// [`LoadingCache::remove`] for tasks.
    ///
    /// # Errors
    ///
    /// As for `invalidate`.
    pub async fn remove<Q>(&self, key: &Q) -> Result<Option<V>, FleetError>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned: Into<K>> + ?Sized,
    {
        let key = key.to_owned().into();
        self.backend.member().key(key, |key| (**self).remove::<K>(key)).await
    }

    /// [`LoadingCache::invalidate_tag`] for tasks.
    ///
    /// # Errors
    ///
    /// As for `invalidate`.
    pub async fn invalidate_tag(&self, tag: &str) -> Result<usize, FleetError> {
        self.backend.member().tag(tag, || (**self).invalidate_tag(tag)).await
    }

    /// [`LoadingCache::invalidate_all`] for tasks.
    ///
    /// # Errors
    ///
    /// As for `invalidate`.
    pub async fn invalidate_all(&self) -> Result<(), FleetError> {
        self.backend.member().all(|| (**self).invalidate_all()).await
    }

    /// [`LoadingCache::check_fleet`] for tasks.
    ///
    /// # Errors
    ///
    /// Why the last attempt to connect, or the last call, failed.
    pub async fn check_fleet(&self) -> Result<(), FleetError> {
        self.backend.member().check().await
    }
}
