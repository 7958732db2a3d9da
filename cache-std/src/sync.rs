//! The primitives that this layer blocks and spawns with. Under `--cfg loom` they are loom's.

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

/// No user code runs under these locks, so poison carries no news.
pub(crate) fn unpoisoned<T>(result: std::sync::LockResult<T>) -> T {
    result.unwrap_or_else(std::sync::PoisonError::into_inner)
}
