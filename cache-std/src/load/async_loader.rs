//! Where an async loading cache gets its values.

use std::any::TypeId;
use std::sync::Arc;

use super::batch_offer::decline;
use super::loader::FromFn;

/// [`Loader`](crate::Loader) for an [`AsyncLoadingCache`](crate::AsyncLoadingCache). Implement its
/// methods as `async fn`, and give it to
/// [`Builder::async_load_with`](crate::Builder::async_load_with).
///
/// ```
/// use cache_std::{AsyncLoader, Cache};
///
/// struct Squares;
///
/// impl AsyncLoader<u32, u32> for Squares {
///     type Error = String;
///
///     async fn load(&self, key: &u32) -> Result<Option<u32>, String> {
///         Ok(key.checked_mul(*key))
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let runtime = tokio::runtime::Handle::current();
/// let spawner = move |task| _ = runtime.spawn(task);
/// let squares = Cache::builder().max_entries(100).async_load_with(spawner, Squares).build()?;
/// assert_eq!(squares.load_many(&[3, u32::MAX]).await?, [Some(9), None]);
/// # Ok(()) }
/// ```
pub trait AsyncLoader<K, V>: Send + Sync + 'static {
    /// How a load fails.
    type Error: Send + Sync + 'static;

    /// See [`Loader::load`](crate::Loader::load).
    fn load(&self, key: &K) -> impl Future<Output = Result<Option<V>, Self::Error>> + Send;

    /// See [`Loader::reload`](crate::Loader::reload).
    fn reload(
        &self,
        key: &K,
        old: &V,
    ) -> impl Future<Output = Result<Option<V>, Self::Error>> + Send {
        let _ = old;
        self.load(key)
    }

    /// See [`Loader::load_many`](crate::Loader::load_many).
    fn load_many(&self, keys: &[K]) -> impl Future<Output = Result<Vec<(K, V)>, Self::Error>> + Send
    where
        K: Clone + Send + Sync,
        V: Send,
    {
        let keys = decline::<Self, _>(keys);
        async move {
            let mut found = Vec::new();
            for key in keys {
                found.extend(self.load(key).await?.map(|value| (key.clone(), value)));
            }
            Ok(found)
        }
    }

    /// The type whose `load_many` this loader has. No part of the API.
    #[doc(hidden)]
    fn __implementor(&self) -> TypeId {
        TypeId::of::<Self>()
    }
}

impl<K, V, L: AsyncLoader<K, V>> AsyncLoader<K, V> for Arc<L> {
    type Error = L::Error;

    fn load(&self, key: &K) -> impl Future<Output = Result<Option<V>, L::Error>> + Send {
        L::load(self, key)
    }

    fn reload(&self, key: &K, old: &V) -> impl Future<Output = Result<Option<V>, L::Error>> + Send {
        L::reload(self, key, old)
    }

    fn load_many(&self, keys: &[K]) -> impl Future<Output = Result<Vec<(K, V)>, L::Error>> + Send
    where
        K: Clone + Send + Sync,
        V: Send,
    {
        L::load_many(self, keys)
    }

    fn __implementor(&self) -> TypeId {
        L::__implementor(self)
    }
}

impl<K: Clone, V, E, F, R> AsyncLoader<K, V> for FromFn<F>
where
    F: Fn(K) -> R + Send + Sync + 'static,
    R: Future<Output = Result<Option<V>, E>> + Send,
    E: Send + Sync + 'static,
{
    type Error = E;

    fn load(&self, key: &K) -> impl Future<Output = Result<Option<V>, E>> + Send {
        self.0(key.clone())
    }
}
