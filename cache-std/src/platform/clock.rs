//! The clocks that a cache can run on.

use std::sync::Arc;
use std::time::Duration;

use cache_core::{Clock, Tick};

use super::counter;
use crate::sync::atomic::{AtomicU64, Ordering};

/// The system's monotonic clock. It is the one behind `Instant`, whose arithmetic costs as much again.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
#[inline]
fn system_time() -> Tick {
    let mut time = libc::timespec::default();
    // SAFETY: the call writes only to `time`, and every Linux has this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Tick::from_nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

#[cfg(not(target_os = "linux"))]
fn system_time() -> Tick {
    use std::{sync::LazyLock, time::Instant};

    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed().into()
}

#[derive(Clone, Default)]
pub(crate) enum TimeSource {
    #[default]
    System,
    Custom(Arc<dyn Clock>),
    #[cfg(feature = "tokio")]
    Tokio(Arc<super::tokio_time::TokioTime>),
}

impl TimeSource {
    #[inline]
    pub(crate) fn now(&self) -> Tick {
        match self {
            // loom replays a model many times, and real time would differ in each.
            Self::System if cfg!(loom) => Tick::default(),
            Self::System => system_time(),
            Self::Custom(clock) => clock.now(),
            #[cfg(feature = "tokio")]
            Self::Tokio(time) => time.now(),
        }
    }

    /// The system's time of a moment ago, which is cheaper than that of now. A user's clock has none.
    #[inline(always)]
    pub(crate) fn recent(&self) -> Option<Tick> {
        if self.is_real() { counter::recent() } else { None }
    }

    /// [`Self::now`], which also keeps the reading for [`Self::recent`].
    pub(crate) fn renew(&self) -> Tick {
        if self.is_real() { counter::renew(system_time) } else { self.now() }
    }

    #[inline(always)]
    fn is_real(&self) -> bool {
        matches!(self, Self::System) && cfg!(not(loom))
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
