//! Where a loading cache gets its values.

use std::any::TypeId;
use std::sync::Arc;

use super::batch_offer::decline;

/// The origin of a [`LoadingCache`](crate::LoadingCache), for when a closure is not enough. Give it
/// to [`Builder::load_with`](crate::Builder::load_with).
///
/// ```
/// use std::convert::Infallible;
/// use cache_std::{Cache, Loader};
///
/// struct Versions;
///
/// impl Loader<String, u32> for Versions {
///     type Error = Infallible;
///
///     fn load(&self, _name: &String) -> Result<Option<u32>, Infallible> {
///         Ok(Some(1))
///     }
///
///     fn reload(&self, _name: &String, old: &u32) -> Result<Option<u32>, Infallible> {
///         Ok(Some(old + 1))
///     }
/// }
///
/// let versions = Cache::builder().max_entries(100).load_with(Versions).build()?;
/// assert_eq!(versions.load("schema"), Ok(Some(1)));
/// # Ok::<(), cache_std::ConfigError>(())
/// ```
pub trait Loader<K, V>: Send + Sync + 'static {
    /// How a load fails.
    type Error: Send + Sync + 'static;

    /// The value of `key`, or `None` if it does not exist.
    ///
    /// # Errors
    ///
    /// An error goes to every caller that waits for this load, and is remembered only under `backoff`.
    fn load(&self, key: &K) -> Result<Option<V>, Self::Error>;

    /// Loads a key whose entry is being refreshed. `None` removes the entry.
    ///
    /// # Errors
    ///
    /// An error keeps the entry, and puts the next refresh off.
    fn reload(&self, key: &K, old: &V) -> Result<Option<V>, Self::Error> {
        let _ = old;
        self.load(key)
    }

    /// Loads distinct `keys` for [`load_many`](crate::LoadingCache::load_many), and returns the pairs
    /// that exist, in any order. If you leave it out, the cache loads them one after another, each
    /// as a load of its own.
    ///
    /// # Errors
    ///
    /// An error goes to the caller that made the batch. It is held against none of several keys:
    /// their other callers load them apart.
    fn load_many(&self, keys: &[K]) -> Result<Vec<(K, V)>, Self::Error>
    where
        K: Clone,
    {
        let keys = decline::<Self, _>(keys);
        let pair = |key: &K| Ok(self.load(key)?.map(|value| (key.clone(), value)));
        keys.iter().map(pair).filter_map(Result::transpose).collect()
    }

    /// The type whose `load_many` this loader has. No part of the API.
    #[doc(hidden)]
    fn __implementor(&self) -> TypeId {
        TypeId::of::<Self>()
    }
}

impl<K, V, L: Loader<K, V> + ?Sized> Loader<K, V> for Arc<L> {
    type Error = L::Error;

    fn load(&self, key: &K) -> Result<Option<V>, L::Error> {
        L::load(self, key)
    }

    fn reload(&self, key: &K, old: &V) -> Result<Option<V>, L::Error> {
        L::reload(self, key, old)
    }

    fn load_many(&self, keys: &[K]) -> Result<Vec<(K, V)>, L::Error>
    where
        K: Clone,
    {
        L::load_many(self, keys)
    }

    fn __implementor(&self) -> TypeId {
        L::__implementor(self)
    }
}

/// How a cache's loader takes many keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Batching {
    /// It is a closure, so a batch would only tie its keys' fates together.
    KeyByKey,
    Together,
}

pub(crate) struct FromFn<F>(pub(crate) F);

impl<K, V, E, F> Loader<K, V> for FromFn<F>
where
    F: Fn(&K) -> Result<Option<V>, E> + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    type Error = E;

    fn load(&self, key: &K) -> Result<Option<V>, E> {
        self.0(key)
    }
}
