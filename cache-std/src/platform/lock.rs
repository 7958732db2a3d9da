//! The lock of a shard: parking_lot's queue of waiters, under a word that is released by a plain store.
//!
//! A write ends with stores to lines that it has not touched before, such as its entry's
//! neighbours. Releasing with an atomic exchange would wait for them all, and a store lets the
//! caller go on. The price is that a release can miss a waiter that is going to sleep at that very
//! moment. A waiter spins and yields first, so that is rare, and it sleeps only briefly.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cache_core::lock_api::{GuardSend, RawMutex};
use parking_lot_core::{DEFAULT_PARK_TOKEN, DEFAULT_UNPARK_TOKEN, ParkResult, SpinWait};

/// About as long as a write holds the lock, and less than a yield would take.
const SPINS: u32 = 24;
/// What a missed wake-up can cost. It doubles for each sleep that runs out, behind a long hold.
const FIRST_SLEEP: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

pub(crate) struct ShardLock {
    held: AtomicBool,
    /// Whether threads may be asleep. It changes only under the lock of their queue.
    awaited: AtomicBool,
}

// SAFETY: `held` is taken by an `Acquire` swap from false, and given up by a `Release` store.
unsafe impl RawMutex for ShardLock {
    const INIT: Self = Self { held: AtomicBool::new(false), awaited: AtomicBool::new(false) };
    type Guard = GuardSend;

    #[inline]
    fn lock(&self) -> GuardSend {
        self.try_lock().unwrap_or_else(|| self.wait())
    }

    #[inline]
    fn try_lock(&self) -> Option<GuardSend> {
        (!self.held.swap(true, Ordering::Acquire)).then(GuardSend::default)
    }

    #[inline]
    unsafe fn unlock(&self, _: GuardSend) {
        // First, since the line is ours now, and may be the next holder's just after.
        let awaited = self.awaited.load(Ordering::Relaxed);
        self.held.store(false, Ordering::Release);
        if awaited {
            self.wake_one();
        }
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.held.load(Ordering::Relaxed)
    }
}

impl ShardLock {
    fn key(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    #[cold]
    fn wait(&self) -> GuardSend {
        let (mut spins, mut yields, mut sleep) = (0..SPINS, SpinWait::new(), FIRST_SLEEP);
        loop {
            if let Some(guard) = (!self.is_locked()).then(|| self.try_lock()).flatten() {
                return guard;
            }
            if spins.next().is_some() {
                std::hint::spin_loop();
            } else if !yields.spin() {
                sleep = match self.sleep(sleep) {
                    ParkResult::TimedOut => LONGEST_SLEEP.min(2 * sleep),
                    _ => FIRST_SLEEP,
                };
                spins = 0..SPINS;
            }
        }
    }

    fn sleep(&self, at_most: Duration) -> ParkResult {
        let still_held = || {
            self.awaited.store(true, Ordering::SeqCst);
            self.held.load(Ordering::SeqCst)
        };
        let until = Some(Instant::now() + at_most);
        // SAFETY: the key is our address, and the closures neither panic nor park.
        unsafe {
            parking_lot_core::park(
                self.key(),
                still_held,
                || (),
                |_, _| (),
                DEFAULT_PARK_TOKEN,
                until,
            )
        }
    }

    #[cold]
    fn wake_one(&self) {
        // SAFETY: as in `sleep`.
        unsafe {
            parking_lot_core::unpark_one(self.key(), |woken| {
                self.awaited.store(woken.have_more_threads, Ordering::Relaxed);
                DEFAULT_UNPARK_TOKEN
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use cache_core::lock_api::Mutex;

    use super::*;

    #[test]
    fn sleepers_all_get_their_turn() {
        let count = Mutex::<ShardLock, u32>::new(0);
        // SAFETY: the lock is only looked at.
        let raw = unsafe { count.raw() };
        thread::scope(|scope| {
            let held = count.lock();
            for _ in 0..8 {
                scope.spawn(|| (0..10_000).for_each(|_| *count.lock() += 1));
            }
            while !raw.awaited.load(Ordering::Relaxed) {
                thread::yield_now();
            }
            drop(held);
        });
        assert_eq!(count.into_inner(), 80_000);
    }
}
