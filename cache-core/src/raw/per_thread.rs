//! One value for each thread that asks, which lives as long as its owner and not as the thread.
//!
//! A thread finds its value by its index in an array. The array grows under a lock, by publishing a
//! larger copy and then its length, and the older copies stay allocated: together they are smaller than
//! the newest. A thread that takes over an index takes over its value.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::ptr;

use lock_api::RawMutex;

use super::lock::Lock;
use crate::platform::ThreadIndex;
use crate::sync::{AtomicPtr, AtomicUsize, Ordering};

/// A value for each thread.
pub struct PerThread<T, R> {
    len: AtomicUsize,
    newest: AtomicPtr<AtomicPtr<T>>,
    /// Every array, oldest first. A `Vec`, unlike a `Box`, may move while others point into it.
    arrays: Lock<R, Vec<Vec<AtomicPtr<T>>>>,
    values: PhantomData<T>,
}

impl<T, R: RawMutex> Default for PerThread<T, R> {
    fn default() -> Self {
        Self {
            len: AtomicUsize::new(0),
            newest: AtomicPtr::default(),
            arrays: Lock::new(Vec::new()),
            values: PhantomData,
        }
    }
}

impl<T, R: RawMutex> PerThread<T, R> {
    /// The value of `thread`, if it has one.
    #[inline(always)]
    pub fn get(&self, thread: ThreadIndex) -> Option<&T> {
        if thread.0 >= self.len.load(Ordering::Acquire) {
            return None;
        }
        // SAFETY: the array is at least as new as the length. Arrays and values live as long as `self`.
        unsafe {
            (*self.newest.load(Ordering::Acquire).add(thread.0)).load(Ordering::Acquire).as_ref()
        }
    }

    /// Gives `thread` a value, unless it has one. `None` for [`ThreadIndex::NONE`].
    #[cold]
    pub fn get_or_insert(&self, thread: ThreadIndex, make: impl FnOnce() -> T) -> Option<&T>
    where
        T: Send,
    {
        let len = thread.0.checked_add(1)?;
        let mut arrays = self.arrays.lock();
        let old = arrays.last().map_or(&[][..], Vec::as_slice);
        if old.len() < len {
            let value = |at| old.get(at).map(|it: &AtomicPtr<T>| it.load(Ordering::Relaxed));
            let values =
                (0..len.next_power_of_two()).map(|at| value(at).unwrap_or(ptr::null_mut()));
            let larger: Vec<_> = values.map(AtomicPtr::new).collect();
            arrays.reserve_exact(1);
            let larger = arrays.push_mut(larger);
            self.newest.store(larger.as_ptr().cast_mut(), Ordering::Release);
            self.len.store(larger.len(), Ordering::Release);
        }
        let place = &arrays.last()?[thread.0];
        if place.load(Ordering::Relaxed).is_null() {
            place.store(Box::into_raw(Box::new(make())), Ordering::Release);
        }
        self.get(thread)
    }

    /// Each value, with its thread.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (ThreadIndex, &T)> + Clone {
        let len = self.len.load(Ordering::Acquire);
        let array = (len > 0).then(|| self.newest.load(Ordering::Acquire));
        // SAFETY: as in `get`.
        let places =
            array.map_or(&[][..], |array| unsafe { core::slice::from_raw_parts(array, len) });
        places.iter().enumerate().filter_map(|(index, place)| {
            // SAFETY: as in `get`.
            Some((ThreadIndex(index), unsafe { place.load(Ordering::Acquire).as_ref() }?))
        })
    }
}

impl<T, R> Drop for PerThread<T, R> {
    fn drop(&mut self) {
        let values = self.arrays.get_mut().last().into_iter().flatten();
        for value in values.map(|place| place.load(Ordering::Relaxed)).filter(|it| !it.is_null()) {
            // SAFETY: it came from a box, and the newest array has each value once.
            drop(unsafe { Box::from_raw(value) });
        }
    }
}
