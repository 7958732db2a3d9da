//! What an entry's deadlines come to, taken together.

use super::Slot;
use crate::sync::Ordering;
use crate::time::{Deadline, Refresh, Span, StaleUntil, Tick, Times};

impl Slot<'_> {
    /// The times for a copy of this entry, which is left looking expired.
    pub(crate) fn take_times(self, linger: Option<Span>) -> Option<Times> {
        let (timer, refresh) = (self.timer()?, self.refresh());
        // A reload that comes to nothing will not find the copy, which must not wait for it.
        let resumed = |at| if at == Refresh::RUNNING { Tick::ZERO } else { Tick(at) };
        Some(Times {
            written: timer.written,
            deadline: timer.deadline.take(),
            idle: self.idle().map(Deadline::take),
            refresh: refresh.map(|refresh| resumed(refresh.at.load(Ordering::Relaxed))),
            lead: refresh.map_or(0.0, |refresh| refresh.lead),
            linger: self.stale_until().and(linger),
        })
    }

    /// Completes a copy of `old` with what its times do not carry.
    pub(crate) fn take_past_of(self, old: Slot<'_>) {
        if let Some((new, old)) = self.refresh().zip(old.refresh()) {
            new.failures.store(old.failures.load(Ordering::Relaxed), Ordering::Relaxed);
        }
        if let Some((new, old)) = self.stale_until().zip(old.stale_until()) {
            new.raise(old.get());
        }
    }

    /// When the entry will expire, or `None` if it has.
    #[inline]
    pub(crate) fn expiry(self, now: Tick) -> Option<Tick> {
        let Some(timer) = self.timer() else { return Some(Tick::NEVER) };
        let deadline = timer.deadline.check(now)?;
        self.idle().map_or(Some(deadline), |idle| Some(idle.check(now)?.min(deadline)))
    }

    #[inline]
    pub(crate) fn is_live(self, now: Tick) -> bool {
        self.expiry(now).is_some()
    }

    /// Whether it is live, or expired and still kept as a fallback.
    #[inline]
    pub(crate) fn is_kept(self, now: Tick) -> bool {
        self.is_live(now) || self.stale_until().is_some_and(|linger| now < linger.get())
    }

    /// When it is to be removed, passed or not.
    #[inline]
    pub(crate) fn removal_time(self) -> Tick {
        self.stale_until().map_or(Tick::ZERO, StaleUntil::get).max(self.deadline())
    }

    /// The earlier deadline, passed or not.
    #[inline]
    pub(crate) fn deadline(self) -> Tick {
        let deadline = self.timer().map_or(Tick::NEVER, |timer| timer.deadline.get());
        self.idle().map_or(deadline, |idle| idle.get().min(deadline))
    }
}
