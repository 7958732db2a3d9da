//! The clocks that a cache can run on.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cache_core::{Clock, Tick};

use crate::sync::atomic::{AtomicU64, Ordering};

/// The CPU's time-stamp counter where it is steady, and the monotonic clock elsewhere. It is
/// calibrated once a process, when first needed.
static SYSTEM: LazyLock<SystemClock> = LazyLock::new(|| {
    let counter = quanta::Clock::new();
    SystemClock { scale: counter.delta_as_nanos(0, 1 << SCALE_BITS), counter }
});

const SCALE_BITS: u32 = 32;

struct SystemClock {
    counter: quanta::Clock,
    /// Nanoseconds a count, in fixed point: cheaper on a hit than quanta's own scaling.
    scale: u64,
}

impl SystemClock {
    #[inline]
    fn now(&self) -> Tick {
        let scaled = u128::from(self.counter.raw()) * u128::from(self.scale);
        Tick::from_nanos((scaled >> SCALE_BITS) as u64)
    }
}

#[derive(Clone, Default)]
pub(crate) enum TimeSource {
    #[default]
    System,
    Custom(Arc<dyn Clock>),
}

impl TimeSource {
    #[inline]
    pub(crate) fn now(&self) -> Tick {
        match self {
            // loom replays a model many times, and real time would differ in each.
            Self::System if cfg!(loom) => Tick::default(),
            Self::System => SYSTEM.now(),
            Self::Custom(clock) => clock.now(),
        }
    }
}

/// A clock for tests, which moves only when told to. Clones share their time.
///
/// ```
/// use std::time::Duration;
/// use cache_std::{Cache, ManualClock};
///
/// let clock = ManualClock::new();
/// let cache = Cache::builder()
///     .max_entries(10)
///     .expire_after_write(Duration::from_secs(60))
///     .clock(clock.clone())
///     .build()?;
/// cache.insert("token", 1);
/// clock.advance(Duration::from_secs(60));
/// assert_eq!(cache.get("token"), None);
/// # Ok::<(), cache_std::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ManualClock {
    nanos: Arc<AtomicU64>,
}

impl ManualClock {
    /// A clock at time zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves the clock forward. It stops at 584 years.
    pub fn advance(&self, by: Duration) {
        let by = u64::try_from(by.as_nanos()).unwrap_or(u64::MAX);
        let add = |nanos: u64| Some(nanos.saturating_add(by));
        let _always_ok = self.nanos.fetch_update(Ordering::AcqRel, Ordering::Acquire, add);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Tick {
        Tick::from_nanos(self.nanos.load(Ordering::Acquire))
    }
}
