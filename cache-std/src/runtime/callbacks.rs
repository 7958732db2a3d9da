//! Whether a thread is in user code that a write has called, and so may still owe the listener notices.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::sync::thread_local;

thread_local! {
    /// How many listeners, destructors and predicates of any cache this thread is inside.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

thread_local! {
    static NUMBER: Cell<Option<NonZeroU32>> = const { Cell::new(None) };
}

/// Returns how many callbacks the thread was inside already.
#[inline]
pub(crate) fn enter() -> u32 {
    DEPTH.try_with(|depth| depth.replace(depth.get() + 1)).unwrap_or_default()
}

#[inline]
pub(crate) fn leave() {
    _ = DEPTH.try_with(|depth| depth.set(depth.get() - 1));
}

pub(crate) fn is_inside() -> bool {
    DEPTH.try_with(|depth| depth.get() > 0).unwrap_or_default()
}

/// Runs `sweep`, whose predicate is called between a removal and its notice.
pub(crate) fn around<R>(sweep: impl FnOnce() -> R) -> R {
    enter();
    scopeguard::defer!(leave());
    sweep()
}

/// A number for this thread. If two share one, a load on either does not wait for the other's notices.
#[inline]
pub(crate) fn thread() -> NonZeroU32 {
    #[cold]
    fn assign(own: &Cell<Option<NonZeroU32>>) -> NonZeroU32 {
        static THREADS: AtomicU32 = AtomicU32::new(0);
        let number = NonZeroU32::MIN.saturating_add(THREADS.fetch_add(1, Ordering::Relaxed));
        own.set(Some(number));
        number
    }

    NUMBER.try_with(|own| own.get().unwrap_or_else(|| assign(own))).unwrap_or(NonZeroU32::MAX)
}
