//! The primitives that the engine synchronises with. Under `--cfg loom` they are loom's, so that
//! models check the code that ships.

pub(crate) use core::sync::atomic::Ordering;

#[cfg(loom)]
pub(crate) use model::*;
#[cfg(not(loom))]
pub(crate) use real::*;

#[cfg(not(loom))]
mod real {
    pub(crate) use alloc::sync::{Arc, Weak};
    pub(crate) use core::cell::Cell;
    pub(crate) use core::hint::spin_loop;
    pub(crate) use core::sync::atomic::{
        AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize, fence,
    };

    pub(crate) use portable_atomic::AtomicU64;

    /// Stands for plain memory, so that loom can report a race on it. Empty outside loom.
    #[derive(Default)]
    pub(crate) struct RaceCheck {}

    impl RaceCheck {
        #[inline]
        pub(crate) fn read(&self) {}

        #[inline]
        pub(crate) fn write(&self) {}
    }
}

#[cfg(loom)]
mod model {
    pub(crate) use loom::cell::Cell;
    pub(crate) use loom::hint::spin_loop;
    pub(crate) use loom::sync::atomic::{
        AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence,
    };

    use super::Ordering;

    #[derive(Default)]
    pub(crate) struct RaceCheck(loom::cell::UnsafeCell<()>);

    impl RaceCheck {
        pub(crate) fn read(&self) {
            self.0.with(|_| ());
        }

        pub(crate) fn write(&self) {
            self.0.with_mut(|_| ());
        }
    }

    /// loom's `Arc` has no `Weak`. This is the real one, plus an atomic that tells loom where
    /// the count is contended and what a drop orders.
    pub(crate) struct Arc<T>(alloc::sync::Arc<T>, alloc::sync::Arc<AtomicUsize>);

    pub(crate) struct Weak<T>(alloc::sync::Weak<T>, alloc::sync::Arc<AtomicUsize>);

    impl<T> Arc<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(value.into(), AtomicUsize::new(0).into())
        }

        pub(crate) fn downgrade(this: &Self) -> Weak<T> {
            Weak(alloc::sync::Arc::downgrade(&this.0), this.1.clone())
        }
    }

    impl<T> Weak<T> {
        pub(crate) fn upgrade(&self) -> Option<Arc<T>> {
            self.1.fetch_add(1, Ordering::Relaxed);
            Some(Arc(self.0.upgrade()?, self.1.clone()))
        }
    }

    impl<T> Drop for Arc<T> {
        fn drop(&mut self) {
            // As in the real one, only the last drop acquires. More could hide a user's race.
            self.1.fetch_add(1, Ordering::Release);
            if alloc::sync::Arc::strong_count(&self.0) == 1 {
                fence(Ordering::Acquire);
            }
        }
    }

    impl<T> core::ops::Deref for Arc<T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.0
        }
    }

    impl<T> Clone for Arc<T> {
        fn clone(&self) -> Self {
            Self(self.0.clone(), self.1.clone())
        }
    }

    impl<T> Clone for Weak<T> {
        fn clone(&self) -> Self {
            Self(self.0.clone(), self.1.clone())
        }
    }
}
