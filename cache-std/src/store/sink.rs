//! Both kinds of store behind one erased, async interface.

use std::pin::Pin;

use crate::{AsyncStore, Store};

/// What one call of a store is given.
pub(crate) enum Changes<'a, K, V> {
    Write(&'a K, &'a V),
    Delete(&'a K),
    Batch(&'a [(K, Option<V>)]),
}

impl<'a, K, V> Changes<'a, K, V> {
    pub(super) fn one(key: &'a K, value: Option<&'a V>) -> Self {
        value.map_or(Self::Delete(key), |value| Self::Write(key, value))
    }

    pub(super) fn len(&self) -> usize {
        if let Self::Batch(changes) = self { changes.len() } else { 1 }
    }
}

type Made<'a, E> = Pin<Box<dyn Future<Output = Result<(), E>> + Send + 'a>>;

pub(crate) trait Sink<K, V, E>: Send + Sync {
    /// Does nothing until it is polled.
    fn make<'a>(&'a self, changes: Changes<'a, K, V>) -> Made<'a, E>;
}

/// A blocking store, which runs on whichever thread polls it.
pub(crate) struct Blocking<T>(pub(crate) T);

impl<K: Sync, V: Sync, T: Store<K, V>> Sink<K, V, T::Error> for Blocking<T> {
    fn make<'a>(&'a self, changes: Changes<'a, K, V>) -> Made<'a, T::Error> {
        Box::pin(async move {
            match changes {
                Changes::Write(key, value) => self.0.write(key, value),
                Changes::Delete(key) => self.0.delete(key),
                Changes::Batch(changes) => self.0.write_many(changes),
            }
        })
    }
}

pub(crate) struct Async<T>(pub(crate) T);

impl<K: Sync, V: Sync, T: AsyncStore<K, V>> Sink<K, V, T::Error> for Async<T> {
    fn make<'a>(&'a self, changes: Changes<'a, K, V>) -> Made<'a, T::Error> {
        Box::pin(async move {
            match changes {
                Changes::Write(key, value) => self.0.write(key, value).await,
                Changes::Delete(key) => self.0.delete(key).await,
                Changes::Batch(changes) => self.0.write_many(changes).await,
            }
        })
    }
}
