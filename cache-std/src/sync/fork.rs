//! Keeps caches working in the child of a `fork`, which has the parent's memory and none of its threads.
//!
//! State that describes threads is [`PerProcess`], so the child starts its own. State that the child
//! must inherit, and that is locked even while a cache is idle, is changed under [`delay`].

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::forget;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::thread;

static GENERATION: AtomicU32 = AtomicU32::new(0);
/// How many threads are about to fork, and how many are under a [`Delay`].
static FORKING: AtomicUsize = AtomicUsize::new(0);
static DELAYING: AtomicUsize = AtomicUsize::new(0);

std::thread_local! {
    /// How many [`Delay`]s this thread is under. Its own fork counts as one.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// How many forks lie between this process and the one that first called [`watch`].
#[inline]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Has the system tell of every fork from now on.
pub(crate) fn watch() {
    #[cfg(all(unix, not(any(loom, miri))))]
    handlers::register();
}

#[cfg(all(unix, not(any(loom, miri))))]
mod handlers {
    use std::sync::atomic::AtomicBool;
    use std::time::{Duration, Instant};

    use super::*;

    /// A listener can run under a delay, and may be waiting for the thread that forks.
    const LONGEST_DELAY: Duration = Duration::from_secs(1);

    #[allow(unsafe_code)]
    pub(super) fn register() {
        // Not a `Once`, which a fork could leave running for ever.
        static REGISTERED: AtomicBool = AtomicBool::new(false);
        if !REGISTERED.load(Relaxed) && !REGISTERED.swap(true, Relaxed) {
            // SAFETY: the handlers do not unwind, and the child's only stores to plain memory.
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        }
    }

    extern "C" fn before() {
        let (own, start) = (usize::from(DEPTH.replace(DEPTH.get() + 1) > 0), Instant::now());
        FORKING.fetch_add(1, SeqCst);
        while DELAYING.load(SeqCst) > own && start.elapsed() < LONGEST_DELAY {
            thread::yield_now();
        }
    }

    extern "C" fn in_parent() {
        DEPTH.set(DEPTH.get() - 1);
        FORKING.fetch_sub(1, SeqCst);
    }

    extern "C" fn in_child() {
        DEPTH.set(DEPTH.get() - 1);
        FORKING.store(0, Relaxed);
        DELAYING.store(usize::from(DEPTH.get() > 0), Relaxed);
        GENERATION.fetch_add(1, Relaxed);
    }
}

/// Makes other threads' forks wait while it lives, so that no child inherits a lock taken meanwhile.
pub(crate) struct Delay(PhantomData<*const ()>);

pub(crate) fn delay() -> Delay {
    // Each side announces itself and then looks for the other, so one of them sees the other.
    while cfg!(not(loom)) && DEPTH.get() == 0 {
        DELAYING.fetch_add(1, SeqCst);
        if FORKING.load(SeqCst) == 0 {
            break;
        }
        DELAYING.fetch_sub(1, SeqCst);
        thread::yield_now();
    }
    DEPTH.set(DEPTH.get() + 1);
    Delay(PhantomData)
}

impl Drop for Delay {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 && cfg!(not(loom)) {
            DELAYING.fetch_sub(1, SeqCst);
        }
    }
}

/// A value that each process makes for itself, on first use. Those of its ancestors are leaked, since
/// their locks may be held, and their condition variables would spend notifications on dead threads.
pub(crate) struct PerProcess<T> {
    generation: u32,
    value: OnceLock<T>,
    child: OnceLock<Box<Self>>,
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        watch();
        Self { generation: generation(), value: OnceLock::new(), child: OnceLock::new() }
    }
}

impl<T> PerProcess<T> {
    /// For a value with loom's primitives, which must be made before a model's threads race for it.
    pub(crate) fn new(value: T) -> Self {
        let this = Self::default();
        this.value.get_or_init(|| value);
        this
    }

    #[inline]
    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let mut own = self;
        while own.generation != generation() {
            own = own.child.get_or_init(Box::default);
        }
        own.value.get_or_init(make)
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.generation != generation() {
            forget(self.value.take());
        }
    }
}
