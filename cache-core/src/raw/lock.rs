//! A mutex whose lock word shares a cache line with the first fields of its data, which
//! `lock_api::Mutex` does not promise. Under loom it is loom's mutex, whatever the platform.

#[cfg(loom)]
pub(crate) use model::{Lock, Locked};
#[cfg(not(loom))]
pub(crate) use real::{Lock, Locked};

#[cfg(not(loom))]
mod real {
    use core::cell::UnsafeCell;
    use core::marker::PhantomData;
    use core::mem::ManuallyDrop;
    use core::ops::{Deref, DerefMut};

    use lock_api::RawMutex;

    #[repr(C)]
    pub(crate) struct Lock<R, T> {
        raw: R,
        data: UnsafeCell<T>,
    }

    // SAFETY: `raw` lets one thread at a time reach `data`.
    unsafe impl<R: Sync, T: Send> Sync for Lock<R, T> {}

    impl<R: RawMutex, T> Lock<R, T> {
        pub(crate) fn new(data: T) -> Self {
            Self { raw: R::INIT, data: UnsafeCell::new(data) }
        }

        #[inline]
        pub(crate) fn lock(&self) -> Locked<'_, R, T> {
            Locked { held: ManuallyDrop::new(self.raw.lock()), lock: self, data: PhantomData }
        }

        #[inline]
        pub(crate) fn try_lock(&self) -> Option<Locked<'_, R, T>> {
            Some(Locked {
                held: ManuallyDrop::new(self.raw.try_lock()?),
                lock: self,
                data: PhantomData,
            })
        }
    }

    impl<R, T> Lock<R, T> {
        pub(crate) fn get_mut(&mut self) -> &mut T {
            self.data.get_mut()
        }
    }

    pub(crate) struct Locked<'a, R: RawMutex, T> {
        lock: &'a Lock<R, T>,
        held: ManuallyDrop<R::Guard>,
        data: PhantomData<&'a mut T>,
    }

    impl<R: RawMutex, T> Deref for Locked<'_, R, T> {
        type Target = T;

        #[inline]
        fn deref(&self) -> &T {
            // SAFETY: the lock is held.
            unsafe { &*self.lock.data.get() }
        }
    }

    impl<R: RawMutex, T> DerefMut for Locked<'_, R, T> {
        #[inline]
        fn deref_mut(&mut self) -> &mut T {
            // SAFETY: the lock is held, and its only guard is borrowed mutably.
            unsafe { &mut *self.lock.data.get() }
        }
    }

    impl<R: RawMutex, T> Drop for Locked<'_, R, T> {
        #[inline]
        fn drop(&mut self) {
            // SAFETY: `held` came from locking this mutex, and is not used again.
            unsafe { self.lock.raw.unlock(ManuallyDrop::take(&mut self.held)) }
        }
    }
}

#[cfg(loom)]
mod model {
    use core::marker::PhantomData;
    use core::ops::{Deref, DerefMut};

    pub(crate) struct Lock<R, T>(loom::sync::Mutex<T>, PhantomData<R>);

    pub(crate) struct Locked<'a, R, T>(loom::sync::MutexGuard<'a, T>, PhantomData<R>);

    impl<R, T> Lock<R, T> {
        pub(crate) fn new(data: T) -> Self {
            Self(loom::sync::Mutex::new(data), PhantomData)
        }

        pub(crate) fn lock(&self) -> Locked<'_, R, T> {
            Locked(self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner()), PhantomData)
        }

        pub(crate) fn try_lock(&self) -> Option<Locked<'_, R, T>> {
            Some(Locked(self.0.try_lock().ok()?, PhantomData))
        }

        pub(crate) fn get_mut(&mut self) -> &mut T {
            self.0.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner())
        }
    }

    impl<R, T> Deref for Locked<'_, R, T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.0
        }
    }

    impl<R, T> DerefMut for Locked<'_, R, T> {
        fn deref_mut(&mut self) -> &mut T {
            &mut self.0
        }
    }
}
