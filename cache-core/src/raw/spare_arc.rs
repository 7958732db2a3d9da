//! An `Arc`'s allocation, kept from one use to the next, so that a miss needs no heap for its key.

#![allow(unsafe_code)]

use alloc::sync::Arc;
use core::mem::MaybeUninit;

pub(crate) struct SpareArc<T>(Option<Arc<MaybeUninit<T>>>);

impl<T> SpareArc<T> {
    pub(crate) const NONE: Self = Self(None);

    /// `Arc::new`.
    #[inline]
    pub(crate) fn wrap(&mut self, value: T) -> Arc<T> {
        let mut empty = self.0.take().unwrap_or_else(Arc::new_uninit);
        Arc::get_mut(&mut empty).expect("a spare is not shared").write(value);
        // SAFETY: it has just been written.
        unsafe { empty.assume_init() }
    }

    /// Takes the value out of an `Arc` that is not shared, and keeps the allocation.
    #[inline]
    pub(crate) fn unwrap(&mut self, full: Arc<T>) -> T {
        // SAFETY: the two types are laid out alike. The second never drops the value.
        let mut empty = unsafe { Arc::from_raw(Arc::into_raw(full).cast::<MaybeUninit<T>>()) };
        let place = Arc::get_mut(&mut empty).expect("it is no longer shared");
        // SAFETY: it holds a value, which nothing else can reach, and which is read only here.
        let value = unsafe { place.assume_init_read() };
        self.0 = Some(empty);
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allocation_is_reused_and_each_value_is_dropped_once() {
        let (token, mut spare) = (Arc::new(()), SpareArc::NONE);
        let first = spare.wrap(Arc::clone(&token));
        let address = Arc::as_ptr(&first);
        let second = spare.unwrap(first);
        let second = spare.wrap(second);
        assert_eq!((Arc::as_ptr(&second), Arc::strong_count(&token)), (address, 2));
        drop(spare.unwrap(second));
        drop(spare);
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
