//! Time as the engine sees it: saturating nanoseconds from a [`Clock`].

use core::time::Duration;

/// A reading of a [`Clock`]: nanoseconds since an origin that the clock chooses.
///
/// Arithmetic saturates after 584 years, and a deadline that far away never comes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tick(pub(crate) u64);

impl Tick {
    pub(crate) const ZERO: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX);
    /// The last reading that the engine accepts, so that [`Self::NEVER`] stays ahead.
    pub(crate) const LATEST: Self = Self(u64::MAX - 1);

    /// The moment `nanos` after the clock's origin.
    #[inline]
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// The nanoseconds since the clock's origin.
    #[inline]
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The time from `earlier` to this, or zero if it is not earlier.
    #[inline]
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    #[inline]
    pub(crate) fn after(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl From<Duration> for Tick {
    /// The moment `elapsed` after the clock's origin.
    #[inline]
    fn from(elapsed: Duration) -> Self {
        Self(Span::from(elapsed).0)
    }
}

/// A length of time in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span(pub(crate) u64);

impl Span {
    pub(crate) const FOREVER: Self = Self(u64::MAX);

    /// Takes off up to `fraction` of it, by `random`, and leaves something. Never stays never.
    #[inline]
    pub(crate) fn jitter(self, fraction: f64, random: u32) -> Self {
        if self == Self::FOREVER {
            return self;
        }
        let cut = self.0 as f64 * fraction * f64::from(random) / f64::from(u32::MAX);
        Self(self.0.saturating_sub(cut as u64).max(self.0.min(1)))
    }
}

impl From<Duration> for Span {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_nanos(span.0)
    }
}

/// The source of time for expiry and refresh. Any `Fn() -> Tick` is one.
///
/// A clock should not run backwards. If it does, entries live longer by that much, but none that
/// the cache has seen expired comes back. It is read with no lock held.
pub trait Clock: Send + Sync + 'static {
    /// The current time.
    fn now(&self) -> Tick;
}

impl<F: Fn() -> Tick + Send + Sync + 'static> Clock for F {
    #[inline]
    fn now(&self) -> Tick {
        self()
    }
}
