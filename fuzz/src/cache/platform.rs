//! A platform on the model's clock, which counts the locks and pins that are held.

use std::borrow::Borrow;
use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use cache_core::crossbeam_epoch::Guard;
use cache_core::lock_api::{GuardSend, RawMutex};
use cache_core::{Platform, SpinPlatform, Tick};

use super::hooks::{Site, visit};
use super::{model, ops};

thread_local! {
    static LOCKS: Cell<usize> = const { Cell::new(0) };
    static PINS: Cell<usize> = const { Cell::new(0) };
}

pub fn locks() -> usize {
    LOCKS.get()
}

pub fn is_pinned() -> bool {
    PINS.get() > 0
}

type Spin = SpinPlatform<fn() -> Tick>;

pub struct Watched(Spin);

impl Default for Watched {
    fn default() -> Self {
        Self(SpinPlatform::new(Tick::default))
    }
}

// SAFETY: the pins are those of one `SpinPlatform`.
unsafe impl Platform for Watched {
    type Lock = Lock;
    type Pin<'a> = Pin<'a>;

    fn pin(&self) -> Pin<'_> {
        PINS.set(PINS.get() + 1);
        Pin(self.0.pin())
    }

    fn now(&self) -> Tick {
        // Read first, so that a hook which moves the clock leaves its caller with an old reading.
        let now = model(|model| model.clock());
        visit(Site::Clock);
        Tick::from_nanos(now)
    }

    fn inside_hold(&self) {
        ops::race::inside_hold();
    }
}

pub struct Pin<'a>(<Spin as Platform>::Pin<'a>);

impl Borrow<Guard> for Pin<'_> {
    fn borrow(&self) -> &Guard {
        self.0.borrow()
    }
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        PINS.set(PINS.get() - 1);
    }
}

/// Panics where another lock would wait for its own thread.
pub struct Lock(AtomicBool);

// SAFETY: only the caller that swapped the flag from clear to set holds the lock.
unsafe impl RawMutex for Lock {
    const INIT: Self = Self(AtomicBool::new(false));
    type Guard = GuardSend;

    fn lock(&self) -> GuardSend {
        self.try_lock().expect("a deadlock")
    }

    fn try_lock(&self) -> Option<GuardSend> {
        (!self.0.swap(true, Acquire)).then(|| {
            LOCKS.set(LOCKS.get() + 1);
            GuardSend::default()
        })
    }

    unsafe fn unlock(&self, _: GuardSend) {
        LOCKS.set(LOCKS.get() - 1);
        self.0.store(false, Release);
    }

    fn is_locked(&self) -> bool {
        self.0.load(Relaxed)
    }
}
