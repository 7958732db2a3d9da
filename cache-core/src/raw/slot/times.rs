//! What an entry's times come to, taken together.

use super::{Draft, Slot};
use crate::time::{Deadline, Provenance, Refresh, Span, StaleUntil, Tick};

impl Slot<'_> {
    /// A draft with the parts of this entry that never change.
    pub(crate) fn to_draft(self) -> Draft {
        Draft {
            hash: self.header().hash,
            shape: self.header().shape,
            weight: self.weight(),
            cost: self.cost().copied().unwrap_or_default(),
            written: self.written().copied().unwrap_or_default(),
            lead: self.refresh().map_or(0.0, Refresh::lead),
            ..Draft::PLAIN
        }
    }

    /// Completes an unpublished copy of `old` with its times, which leaves `old` looking expired.
    pub(crate) fn take_times_of(self, old: Slot<'_>, stale_window: Span) {
        let deadlines = [self.deadline().zip(old.deadline()), self.idle().zip(old.idle())];
        deadlines.into_iter().flatten().for_each(|(new, old)| new.take_from(old));
        if let Some((new, old)) = self.refresh().zip(old.refresh()) {
            new.copy_from(old);
        }
        if let Some((new, old)) = self.stale_until().zip(old.stale_until()) {
            // A reader that extended the idle deadline may not have raised this yet.
            new.set(old.get().max(self.earlier_deadline().after(stale_window)));
        }
    }

    /// When the entry will expire, or `None` if it has.
    #[inline]
    pub(crate) fn expiry(self, now: Tick) -> Option<Tick> {
        let Some(deadline) = self.deadline() else { return Some(Tick::NEVER) };
        let deadline = deadline.check(now)?;
        self.idle().map_or(Some(deadline), |idle| Some(idle.check(now)?.min(deadline)))
    }

    #[inline]
    pub(crate) fn is_live(self, now: Tick) -> bool {
        self.expiry(now).is_some()
    }

    /// Whether it is live, or expired and still kept as a fallback.
    #[inline]
    pub(crate) fn is_kept(self, now: Tick) -> bool {
        self.is_live(now) || self.stale_until().is_some_and(|until| now < until.get())
    }

    /// Whether the listener has heard of its expiry while it was kept.
    #[inline]
    pub(crate) fn is_reported(self) -> bool {
        self.refresh().is_some_and(|it| it.provenance() == Provenance::Reported)
    }

    /// When it is to be removed, passed or not.
    #[inline]
    pub(crate) fn removal_time(self) -> Tick {
        self.stale_until().map_or(Tick::ZERO, StaleUntil::get).max(self.earlier_deadline())
    }

    /// The earlier of its deadlines, passed or not.
    #[inline]
    pub(crate) fn earlier_deadline(self) -> Tick {
        let get = |deadline: Option<&Deadline>| deadline.map_or(Tick::NEVER, Deadline::get);
        get(self.deadline()).min(get(self.idle()))
    }
}
