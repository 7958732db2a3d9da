//! A clock that can move with each reading, so that deadlines race alike in any build.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use cache_std::Tick;

/// One reading in this many is held up, and so is old by the time that the cache uses it.
const READINGS_PER_STALL: u64 = 61;

/// Clones share their time.
#[derive(Clone, Default)]
pub struct Clock(Arc<Nanos>);

#[derive(Default)]
struct Nanos {
    now: AtomicU64,
    per_reading: AtomicU64,
}

impl Clock {
    pub fn advance(&self, by: Duration) {
        self.0.now.fetch_add(by.as_nanos() as u64, Relaxed);
    }

    /// Has each reading move the clock by `step`.
    pub fn set_step(&self, step: Duration) {
        self.0.per_reading.store(step.as_nanos() as u64, Relaxed);
    }
}

impl cache_std::Clock for Clock {
    fn now(&self) -> Tick {
        let step = self.0.per_reading.load(Relaxed);
        let now = self.0.now.fetch_add(step, Relaxed);
        if step > 0 && (now / step).is_multiple_of(READINGS_PER_STALL) {
            thread::yield_now();
        }
        Tick::from_nanos(now)
    }
}
