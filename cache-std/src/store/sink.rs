//! Both kinds of store behind one erased, async interface.
//!
//! The flusher must see each row of a store that has no `write_many` of its own, to tell progress
//! from a hang and to stop between rows. No language feature says whether a method is overridden, so
//! the batch is offered to it, and the default hands it back unmade.

use std::any::TypeId;
use std::cell::Cell;
use std::pin::Pin;

use super::traits::{AsyncStore, Store};
use crate::sync::thread_local;

thread_local! {
    /// The type of the store that is being offered a batch, and the batch's address.
    static OFFER: Cell<Option<(TypeId, usize)>> = const { Cell::new(None) };
}

/// Runs `write_many`, and says how many of `batch` that is to make: all, or none if handed back.
fn offer<T, R>(store: TypeId, batch: &[T], write_many: impl FnOnce() -> R) -> (R, usize) {
    let outer = OFFER.with(|offer| offer.replace(Some((store, batch.as_ptr().addr()))));
    let result = write_many();
    (result, OFFER.with(|offer| offer.replace(outer)).map_or(0, |_| batch.len()))
}

/// Takes the flusher's offer of `batch` to the store `S`, if there is one. Returns what the default
/// `write_many` is left to make.
pub(super) fn hand_back<S: ?Sized + 'static, T>(batch: &[T]) -> &[T] {
    let own = Some((TypeId::of::<S>(), batch.as_ptr().addr()));
    if OFFER.with(|offer| offer.get() == own && offer.take().is_some()) { &[] } else { batch }
}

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

type Made<'a, E> = Pin<Box<dyn Future<Output = Result<usize, E>> + Send + 'a>>;

pub(crate) trait Sink<K, V, E>: Send + Sync {
    /// Makes `changes` once it is polled, and counts them. A store that takes no batches makes none
    /// of one.
    fn make<'a>(&'a self, changes: Changes<'a, K, V>) -> Made<'a, E>;
}

/// A blocking store, which runs on whichever thread polls it.
pub(crate) struct Blocking<T>(pub(crate) T);

impl<K: Sync, V: Sync, T: Store<K, V>> Sink<K, V, T::Error> for Blocking<T> {
    fn make<'a>(&'a self, changes: Changes<'a, K, V>) -> Made<'a, T::Error> {
        Box::pin(async move {
            let (made, count) = match changes {
                Changes::Write(key, value) => (self.0.write(key, value), 1),
                Changes::Delete(key) => (self.0.delete(key), 1),
                Changes::Batch(batch) => {
                    offer(self.0.__implementor(), batch, || self.0.write_many(batch))
                }
            };
            made.map(|()| count)
        })
    }
}

pub(crate) struct Async<T>(pub(crate) T);

impl<K: Sync, V: Sync, T: AsyncStore<K, V>> Sink<K, V, T::Error> for Async<T> {
    fn make<'a>(&'a self, changes: Changes<'a, K, V>) -> Made<'a, T::Error> {
        Box::pin(async move {
            match changes {
                Changes::Write(key, value) => self.0.write(key, value).await.map(|()| 1),
                Changes::Delete(key) => self.0.delete(key).await.map(|()| 1),
                Changes::Batch(batch) => {
                    let (made, count) =
                        offer(self.0.__implementor(), batch, || self.0.write_many(batch));
                    made.await.map(|()| count)
                }
            }
        })
    }
}
