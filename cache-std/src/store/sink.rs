//! Both kinds of store behind one erased, async interface.

use super::traits::{AsyncStore, Store};
use crate::load::batch_offer::offer;
use crate::load::tier::Boxed;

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
}

type Applying<'a, E> = Boxed<'a, Result<usize, E>>;

pub(crate) trait Sink<K, V, E>: Send + Sync {
    /// Makes `changes` once it is polled, and counts them. A store that takes no batches makes none
    /// of one.
    fn apply<'a>(&'a self, changes: Changes<'a, K, V>) -> Applying<'a, E>;
}

/// A blocking store, which runs on whichever thread polls it.
pub(crate) struct Blocking<T>(pub(crate) T);

impl<K: Sync, V: Sync, T: Store<K, V>> Sink<K, V, T::Error> for Blocking<T> {
    fn apply<'a>(&'a self, changes: Changes<'a, K, V>) -> Applying<'a, T::Error> {
        Box::pin(async move {
            match changes {
                Changes::Write(key, value) => self.0.write(key, value).map(|()| 1),
                Changes::Delete(key) => self.0.delete(key).map(|()| 1),
                Changes::Batch(batch) => {
                    offer(self.0.__implementor(), batch, || self.0.write_many(batch))
                        .map_or(Ok(0), |applied| applied.map(|()| batch.len()))
                }
            }
        })
    }
}

pub(crate) struct Async<T>(pub(crate) T);

impl<K: Sync, V: Sync, T: AsyncStore<K, V>> Sink<K, V, T::Error> for Async<T> {
    fn apply<'a>(&'a self, changes: Changes<'a, K, V>) -> Applying<'a, T::Error> {
        Box::pin(async move {
            match changes {
                Changes::Write(key, value) => self.0.write(key, value).await.map(|()| 1),
                Changes::Delete(key) => self.0.delete(key).await.map(|()| 1),
                Changes::Batch(batch) => {
                    let applied = offer(self.0.__implementor(), batch, || self.0.write_many(batch));
                    let Some(applied) = applied else { return Ok(0) };
                    applied.await.map(|()| batch.len())
                }
            }
        })
    }
}
