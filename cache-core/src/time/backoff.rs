//! Exponential back-off, for loads, reloads, writes and connections alike.

use core::time::Duration;

use super::Span;

/// The most that is taken off a delay at random, so that those who failed together retry apart.
const JITTER: f64 = 0.5;
/// Without a setting, a failed reload is retried after this, or after the entry's age if less.
const FIRST_RELOAD_DELAY: Span = Span(1_000_000_000);
/// That delay doubles up to this, which bounds how late a recovered origin is noticed.
const MAX_RELOAD_DELAY: Span = Span(60_000_000_000);

/// How long to wait after failures: twice as long after each in a row, up to a maximum.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Backoff {
    pub(crate) first: Span,
    pub(crate) max: Span,
}

impl Backoff {
    /// Starts at `first`, and doubles up to `max`.
    pub fn new(first: Duration, max: Duration) -> Self {
        Self { first: first.into(), max: max.into() }
    }

    /// For the reloads of an entry of this `age`, in a cache that sets no back-off.
    pub(crate) fn for_reloads(age: Span) -> Self {
        Self { first: age.clamp(Span(1), FIRST_RELOAD_DELAY), max: MAX_RELOAD_DELAY }
    }

    /// The delay after a failure that follows `failures` others, less up to half by `random`.
    pub fn delay(self, failures: u32, random: u32) -> Duration {
        let doubled = Span(self.first.0.saturating_mul(2u64.saturating_pow(failures)));
        Duration::from_nanos(doubled.min(self.max).jitter(JITTER, random).0)
    }
}
