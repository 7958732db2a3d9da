//! A platform that needs no operating system: spin locks, and a pool of epoch handles in place of
//! thread-local ones.
//!
//! The pool is a list that only grows, to the most pins ever held at once. A node is borrowed by
//! setting its flag (`Acquire`), and given back by clearing it (`Release`) once its guard is gone.

use alloc::boxed::Box;
use core::borrow::Borrow;
use core::fmt;
use core::ptr;
use core::sync::atomic::AtomicBool as ConstAtomicBool;

use crossbeam_epoch::{Collector, Guard, LocalHandle};
use lock_api::{GuardSend, RawMutex};

use super::Platform;
use crate::sync::{AtomicBool, AtomicPtr, Ordering, RaceCheck, spin_loop};
use crate::time::{Clock, Tick};

/// A [`Platform`] for any target with compare-and-swap.
///
/// Writers spin, so an interrupt handler must not write to a cache that the code it interrupts
/// writes to. On a target with no 64-bit atomics, deadlines have locks too, so there it must not read one
/// with time settings either. Having no thread-local storage, each read borrows an epoch handle from a shared pool.
pub struct SpinPlatform<C> {
    clock: C,
    handles: HandlePool,
}

impl<C: Clock> SpinPlatform<C> {
    /// A cache without time settings never reads `clock`, and `Tick::default` will do.
    pub fn new(clock: C) -> Self {
        let handles = HandlePool { collector: Collector::new(), first: AtomicPtr::default() };
        Self { clock, handles }
    }
}

impl<C> fmt::Debug for SpinPlatform<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpinPlatform").finish_non_exhaustive()
    }
}

// SAFETY: every handle is registered with the pool's collector, and a `PooledPin` owns its guard.
unsafe impl<C: Clock> Platform for SpinPlatform<C> {
    type Lock = SpinLock;
    type Pin<'a> = PooledPin<'a>;

    #[inline]
    fn pin(&self) -> PooledPin<'_> {
        let lease = self.handles.lease();
        PooledPin { guard: lease.0.handle.pin(), _lease: lease }
    }

    #[inline]
    fn now(&self) -> Tick {
        self.clock.now()
    }
}

/// The lock of a [`SpinPlatform`], which also suits an [`ExistenceFilter`](crate::ExistenceFilter).
#[derive(Debug)]
pub struct SpinLock(ConstAtomicBool);

// SAFETY: only the thread that swapped the flag from clear to set holds the lock.
unsafe impl RawMutex for SpinLock {
    const INIT: Self = Self(ConstAtomicBool::new(false));
    type Guard = GuardSend;

    #[inline]
    fn lock(&self) -> GuardSend {
        loop {
            if let Some(guard) = self.try_lock() {
                return guard;
            }
            while self.is_locked() {
                spin_loop();
            }
        }
    }

    #[inline]
    fn try_lock(&self) -> Option<GuardSend> {
        (!self.0.swap(true, Ordering::Acquire)).then(GuardSend::default)
    }

    #[inline]
    unsafe fn unlock(&self, _: GuardSend) {
        self.0.store(false, Ordering::Release);
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// A `LocalHandle` is not `Send`, only because it and its guards share counters that are not
/// atomic. A node's flag lets one thread at a time have the handle and its guard, and orders their
/// turns. crossbeam-epoch keeps nothing else about the thread.
struct Node {
    leased: AtomicBool,
    handle: LocalHandle,
    /// Stands for the handle's counters.
    counters: RaceCheck,
    next: *mut Node,
}

struct HandlePool {
    collector: Collector,
    first: AtomicPtr<Node>,
}

impl HandlePool {
    #[inline]
    fn lease(&self) -> Lease<'_> {
        let mut next = self.first.load(Ordering::Acquire);
        // SAFETY: nodes were published with `Release`, and live as long as the pool.
        while let Some(node) = unsafe { next.as_ref() } {
            if !node.leased.swap(true, Ordering::Acquire) {
                node.counters.write();
                return Lease(node);
            }
            next = node.next;
        }
        self.grow()
    }

    #[cold]
    fn grow(&self) -> Lease<'_> {
        let node = Box::into_raw(Box::new(Node {
            leased: AtomicBool::new(true),
            handle: self.collector.register(),
            counters: RaceCheck::default(),
            next: ptr::null_mut(),
        }));
        let mut first = self.first.load(Ordering::Relaxed);
        loop {
            // SAFETY: the node is not published yet.
            unsafe { (*node).next = first };
            match self.first.compare_exchange(first, node, Ordering::Release, Ordering::Relaxed) {
                // SAFETY: the node now lives as long as the pool.
                Ok(_) => return Lease(unsafe { &*node }),
                Err(newer) => first = newer,
            }
        }
    }
}

impl Drop for HandlePool {
    fn drop(&mut self) {
        let mut next = self.first.load(Ordering::Acquire);
        while !next.is_null() {
            // SAFETY: `grow` boxed the node, and leases borrow the pool, so none is left.
            next = unsafe { Box::from_raw(next) }.next;
        }
    }
}

struct Lease<'a>(&'a Node);

impl Drop for Lease<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.counters.write();
        self.0.leased.store(false, Ordering::Release);
    }
}

/// The pin of a [`SpinPlatform`]. The guard comes first, to be dropped before its handle goes back.
pub struct PooledPin<'a> {
    guard: Guard,
    _lease: Lease<'a>,
}

impl Borrow<Guard> for PooledPin<'_> {
    #[inline]
    fn borrow(&self) -> &Guard {
        &self.guard
    }
}
