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
    /// What the places of threads with no value point to. It may be null.
    vacant: *mut T,
    values: PhantomData<T>,
}

// SAFETY: it owns its values, and lends them to any thread.
unsafe impl<T: Send, R: Send> Send for PerThread<T, R> {}
// SAFETY: as for `Send`.
unsafe impl<T: Send + Sync, R: Sync> Sync for PerThread<T, R> {}

impl<T, R: RawMutex> Default for PerThread<T, R> {
    fn default() -> Self {
        Self {
            len: AtomicUsize::new(0),
            newest: AtomicPtr::default(),
            arrays: Lock::new(Vec::new()),
            vacant: ptr::null_mut(),
            values: PhantomData,
        }
    }
}

impl<T, R: RawMutex> PerThread<T, R> {
    /// With a value that stands in for the missing ones, for [`Self::get_or_vacant`].
    pub(crate) fn with_vacant(vacant: T) -> Self {
        let mut this = Self::default();
        this.vacant = Box::into_raw(Box::new(vacant));
        this
    }

    #[inline(always)]
    fn pointer(&self, thread: ThreadIndex) -> Option<*mut T> {
        // SAFETY: the array is at least as new as the length, and lives as long as `self`.
        (thread.0 < self.len.load(Ordering::Acquire)).then(|| unsafe {
            (*self.newest.load(Ordering::Acquire).add(thread.0)).load(Ordering::Acquire)
        })
    }

    #[inline(always)]
    fn value(&self, pointer: *mut T) -> Option<&T> {
        // SAFETY: any other pointer in an array is to a value, which lives as long as `self`.
        (pointer != self.vacant).then(|| unsafe { &*pointer })
    }

    /// The value of `thread`, if it has one.
    #[inline(always)]
    pub fn get(&self, thread: ThreadIndex) -> Option<&T> {
        self.value(self.pointer(thread)?)
    }

    /// [`Self::get`] with one test fewer. If the thread has no value, it may give the vacant one.
    ///
    /// # Safety
    ///
    /// `self` was made [with one](Self::with_vacant).
    #[inline(always)]
    pub(crate) unsafe fn get_or_vacant(&self, thread: ThreadIndex) -> Option<&T> {
        // SAFETY: no pointer in an array is null then, and each lives as long as `self`.
        self.pointer(thread).map(|pointer| unsafe { &*pointer })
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
            let values = (0..len.next_power_of_two()).map(|at| value(at).unwrap_or(self.vacant));
            let larger: Vec<_> = values.map(AtomicPtr::new).collect();
            arrays.reserve_exact(1);
            let larger = arrays.push_mut(larger);
            self.newest.store(larger.as_ptr().cast_mut(), Ordering::Release);
            self.len.store(larger.len(), Ordering::Release);
        }
        let place = &arrays.last()?[thread.0];
        if place.load(Ordering::Relaxed) == self.vacant {
            place.store(Box::into_raw(Box::new(make())), Ordering::Release);
        }
        self.get(thread)
    }

    /// Each value, with its thread.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (ThreadIndex, &T)> + Clone {
        let len = self.len.load(Ordering::Acquire);
        let array = (len > 0).then(|| self.newest.load(Ordering::Acquire));
        // SAFETY: as in `pointer`.
        let places =
            array.map_or(&[][..], |array| unsafe { core::slice::from_raw_parts(array, len) });
        places.iter().enumerate().filter_map(|(index, place)| {
            Some((ThreadIndex(index), self.value(place.load(Ordering::Acquire))?))
        })
    }
}

impl<T, R> Drop for PerThread<T, R> {
    fn drop(&mut self) {
        let values = self.arrays.get_mut().last().into_iter().flatten();
        let values =
            values.map(|place| place.load(Ordering::Relaxed)).filter(|&it| it != self.vacant);
        for value in values.chain([self.vacant]).filter(|it| !it.is_null()) {
            // SAFETY: it came from a box, and the newest array has each value once.
            drop(unsafe { Box::from_raw(value) });
        }
    }
}
