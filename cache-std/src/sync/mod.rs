//! The primitives that this layer blocks and spawns with. Under `--cfg loom` they are loom's.

pub(crate) mod fork;
mod poll;

pub(crate) use self::poll::poll_with;

#[cfg(not(loom))]
pub(crate) use std::{
    sync::{Condvar, Mutex, MutexGuard, atomic},
    thread, thread_local,
};

#[cfg(loom)]
pub(crate) use loom::{
    sync::{Condvar, Mutex, MutexGuard, atomic},
    thread,
};

/// loom's macro does not take the `const` form, which is the fast one.
#[cfg(loom)]
macro_rules! model_thread_local {
    ($(#[$doc:meta])* static $name:ident: $type:ty = const $init:block;) => {
        loom::thread_local!($(#[$doc])* static $name: $type = $init);
    };
}
#[cfg(loom)]
pub(crate) use model_thread_local as thread_local;

/// Declares a locked value that all caches share, with a `with` method that lends it.
macro_rules! global {
    (static $name:ident: $type:ty = $init:expr;) => {
        #[cfg(not(loom))]
        static $name: $crate::sync::Global<$type> =
            $crate::sync::Global(std::sync::LazyLock::new(|| std::sync::Mutex::new($init)));
        #[cfg(loom)]
        static $name: $crate::sync::Global<$type> = {
            std::thread_local!(static VALUE: std::cell::RefCell<$type> = std::cell::RefCell::new($init));
            $crate::sync::Global(&VALUE)
        };
    };
}
pub(crate) use global;

#[cfg(not(loom))]
pub(crate) struct Global<T>(pub(crate) std::sync::LazyLock<Mutex<T>>);

#[cfg(not(loom))]
impl<T> Global<T> {
    pub(crate) fn with<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        let _delay = fork::delay();
        let mut value = unpoisoned(self.0.lock());
        act(&mut value)
    }
}

/// A model runs on one real thread, so this keeps those of parallel tests apart. loom's own statics
/// would not do: they end with a model's first thread, which a worker may outlive.
#[cfg(loom)]
pub(crate) struct Global<T: 'static>(
    pub(crate) &'static std::thread::LocalKey<std::cell::RefCell<T>>,
);

#[cfg(loom)]
impl<T> Global<T> {
    pub(crate) fn with<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        use std::cell::{OnceCell, RefCell};
        use std::rc::{Rc, Weak};

        // The lock that loom sees. The threads that have used it own it, so it ends with them, and
        // each execution makes its own.
        std::thread_local!(static CURRENT: RefCell<Weak<Mutex<()>>> = RefCell::default());
        loom::thread_local!(static OWNED: OnceCell<Rc<Mutex<()>>> = OnceCell::new());

        let lock = CURRENT.with_borrow(Weak::upgrade).unwrap_or_default();
        CURRENT.set(Rc::downgrade(&lock));
        _ = OWNED.try_with(|owned| owned.set(Rc::clone(&lock)));
        let _held = lock.lock();
        self.0.with_borrow_mut(act)
    }
}

/// No user code runs under these locks, so poison carries no news.
pub(crate) fn unpoisoned<T>(result: std::sync::LockResult<T>) -> T {
    result.unwrap_or_else(std::sync::PoisonError::into_inner)
}
