//! Finds out whether a loader or a store has a batch method of its own.
//!
//! The traits' defaults go key by key. The cache does that better itself: it keeps the keys' failures
//! apart, and sees progress. No language feature says whether a method is overridden, so the batch is
//! offered to it, and the default declines.

use std::any::TypeId;
use std::cell::Cell;

use crate::sync::thread_local;

thread_local! {
    /// The type that is being offered a batch, and the batch's address, until it declines.
    static OFFER: Cell<Option<(TypeId, usize)>> = const { Cell::new(None) };
}

/// Runs `call`, which gives `batch` to a method of the type `to`. `None` if that declines it.
pub(crate) fn offer<T, R>(to: TypeId, batch: &[T], call: impl FnOnce() -> R) -> Option<R> {
    let outer = OFFER.with(|offer| offer.replace(Some((to, batch.as_ptr().addr()))));
    scopeguard::defer!(OFFER.with(|offer| offer.set(outer)));
    let result = call();
    OFFER.with(Cell::get).map(|_| result)
}

/// Declines `batch` if a cache is offering it to `S` itself, and not to a type that uses `S`. Returns
/// what the default method is left to do.
pub(crate) fn decline<S: ?Sized + 'static, T>(batch: &[T]) -> &[T] {
    let own = Some((TypeId::of::<S>(), batch.as_ptr().addr()));
    if OFFER.with(|offer| offer.get() == own && offer.take().is_some()) { &[] } else { batch }
}
