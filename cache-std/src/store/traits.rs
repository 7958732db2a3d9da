//! Where a cache's writes go.

use std::any::TypeId;
use std::sync::Arc;

use crate::load::batch_offer::decline;

/// The database behind a [`LoadingCache`](crate::LoadingCache) that writes. Give it to
/// [`Builder::write_through`](crate::Builder::write_through) or
/// [`Builder::write_behind`](crate::Builder::write_behind).
///
/// The cache's loader must see a change as soon as the store has returned from it. A change may be
/// repeated after a failure, so it must be safe to make twice.
///
/// ```
/// use std::collections::HashMap;
/// use std::sync::{Arc, Mutex};
/// use cache_std::{Cache, Store};
///
/// #[derive(Default)]
/// struct Table(Mutex<HashMap<u64, String>>);
///
/// impl Store<u64, String> for Table {
///     type Error = String;
///
///     fn write(&self, id: &u64, name: &String) -> Result<(), String> {
///         self.0.lock().unwrap().insert(*id, name.clone());
///         Ok(())
///     }
///
///     fn delete(&self, id: &u64) -> Result<(), String> {
///         self.0.lock().unwrap().remove(id);
///         Ok(())
///     }
/// }
///
/// let table = Arc::new(Table::default());
/// let rows = Arc::clone(&table);
/// let names = Cache::<u64, String>::builder()
///     .max_entries(100)
///     .loader(move |id| Ok(rows.0.lock().unwrap().get(id).cloned()))
///     .write_through(Arc::clone(&table))
///     .build()?;
///
/// names.write(7, "kettle".to_owned())?;
/// assert_eq!(table.0.lock().unwrap()[&7], "kettle");
/// assert_eq!(names.get(&7).as_deref(), Some("kettle"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Store<K, V>: Send + Sync + 'static {
    /// How a change fails. It is the loader's error too.
    type Error: Send + Sync + 'static;

    /// Creates or replaces the value of `key`.
    ///
    /// # Errors
    ///
    /// The cache assumes that a failed change may have been made all the same.
    fn write(&self, key: &K, value: &V) -> Result<(), Self::Error>;

    /// Removes `key`. It is no error if it does not exist.
    ///
    /// # Errors
    ///
    /// As for `write`.
    fn delete(&self, key: &K) -> Result<(), Self::Error>;

    /// Makes a batch of write-behind's changes to distinct keys, where `None` is a delete. By default
    /// it makes them one after another. It need not be atomic.
    ///
    /// # Errors
    ///
    /// After an error its changes are tried again, together or apart.
    fn write_many(&self, changes: &[(K, Option<V>)]) -> Result<(), Self::Error> {
        decline::<Self, _>(changes).iter().try_for_each(|(key, value)| match value {
            Some(value) => self.write(key, value),
            None => self.delete(key),
        })
    }

    /// The type that implements the methods, behind any `Arc`.
    #[doc(hidden)]
    fn __implementor(&self) -> TypeId {
        TypeId::of::<Self>()
    }
}

impl<K, V, T: Store<K, V> + ?Sized> Store<K, V> for Arc<T> {
    type Error = T::Error;

    fn write(&self, key: &K, value: &V) -> Result<(), T::Error> {
        T::write(self, key, value)
    }

    fn delete(&self, key: &K) -> Result<(), T::Error> {
        T::delete(self, key)
    }

    fn write_many(&self, changes: &[(K, Option<V>)]) -> Result<(), T::Error> {
        T::write_many(self, changes)
    }

    fn __implementor(&self) -> TypeId {
        T::__implementor(self)
    }
}

/// [`Store`] for an [`AsyncLoadingCache`](crate::AsyncLoadingCache). Implement its methods as
/// `async fn`.
///
/// ```
/// use cache_std::{AsyncStore, Cache};
///
/// struct ReadOnly;
///
/// impl AsyncStore<u32, u32> for ReadOnly {
///     type Error = &'static str;
///
///     async fn write(&self, _: &u32, _: &u32) -> Result<(), &'static str> {
///         Err("read only")
///     }
///
///     async fn delete(&self, _: &u32) -> Result<(), &'static str> {
///         Err("read only")
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let runtime = tokio::runtime::Handle::current();
/// let cache = Cache::<u32, u32>::builder()
///     .max_entries(100)
///     .async_loader(move |task| _ = runtime.spawn(task), |_| async { Ok(Some(1)) })
///     .write_through(ReadOnly)
///     .build()?;
/// assert!(cache.write(7, 2).await.is_err());
/// assert_eq!(cache.load(&7).await?, Some(1));
/// # Ok(()) }
/// ```
pub trait AsyncStore<K, V>: Send + Sync + 'static {
    /// How a change fails. It is the loader's error too.
    type Error: Send + Sync + 'static;

    /// See [`Store::write`].
    fn write(&self, key: &K, value: &V) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// See [`Store::delete`].
    fn delete(&self, key: &K) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// See [`Store::write_many`].
    fn write_many(
        &self,
        changes: &[(K, Option<V>)],
    ) -> impl Future<Output = Result<(), Self::Error>> + Send
    where
        K: Sync,
        V: Sync,
    {
        let changes = decline::<Self, _>(changes);
        async move {
            for (key, value) in changes {
                match value {
                    Some(value) => self.write(key, value).await?,
                    None => self.delete(key).await?,
                }
            }
            Ok(())
        }
    }

    /// The type that implements the methods, behind any `Arc`.
    #[doc(hidden)]
    fn __implementor(&self) -> TypeId {
        TypeId::of::<Self>()
    }
}

impl<K, V, T: AsyncStore<K, V>> AsyncStore<K, V> for Arc<T> {
    type Error = T::Error;

    fn write(&self, key: &K, value: &V) -> impl Future<Output = Result<(), T::Error>> + Send {
        T::write(self, key, value)
    }

    fn delete(&self, key: &K) -> impl Future<Output = Result<(), T::Error>> + Send {
        T::delete(self, key)
    }

    fn write_many(
        &self,
        changes: &[(K, Option<V>)],
    ) -> impl Future<Output = Result<(), T::Error>> + Send
    where
        K: Sync,
        V: Sync,
    {
        T::write_many(self, changes)
    }

    fn __implementor(&self) -> TypeId {
        T::__implementor(self)
    }
}
