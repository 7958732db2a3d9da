//! Carries an entry's times from one cache's clock to another's.
//!
//! A saved time may lie before the new clock's origin, so the sums are made in signed nanoseconds. No
//! deadline ever moves later.

use core::time::Duration;

use crate::config::Config;
use crate::raw::slot::{Draft, Shape, Slot};
use crate::time::{Deadline, Refresh, Span, Tick};

/// An entry's times, in nanoseconds on the clock of the cache that it was in. `None` is never.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SavedTimes {
    /// When its value was written.
    pub written: u64,
    /// When it expires, or when it did.
    pub deadline: Option<u64>,
    /// When it expires unless it is read.
    pub idle: Option<u64>,
    /// When it is due for a reload. `u64::MAX` exempts it from the cache's `refresh_after_write`.
    pub refresh: Option<u64>,
    /// How far ahead of its deadline XFetch tends to reload it, or zero.
    pub lead: f32,
    /// Whether it was given a longer life than the cache's `expire_after_write`.
    pub outlives_cache: bool,
}

/// Relates the clock of the cache that was saved to that of the one that is restored.
#[derive(Clone, Copy, Debug)]
pub struct SavedClock {
    /// The old clock's nanoseconds when the save began.
    pub at_save: u64,
    /// The time from then until `now`. If it is unknown, every saved time is taken to have passed.
    pub age: Option<Duration>,
    /// A reading of the new clock.
    pub now: Tick,
}

impl SavedTimes {
    /// Those of an entry with a deadline, or `None` if it has expired and is not kept. `written` was
    /// read before this call.
    pub(super) fn of<K, V>(
        slot: Slot<'_>,
        written: Option<Tick>,
        config: &Config<K, V>,
        now: Tick,
    ) -> Option<Self> {
        let finite = |at: Option<Tick>| at.filter(|&at| at != Tick::NEVER).map(|at| at.0);
        // Read before the entry is found live, since a reader may mark it dead at any moment.
        let [mut deadline, mut idle] =
            [slot.deadline(), slot.idle()].map(|it| finite(it.map(Deadline::get)));
        if !slot.is_live(now) {
            let gone = slot.stale_until()?.get();
            (deadline, idle) = (Some(gone.0.saturating_sub(config.stale_window?.0)), None);
        }
        let written = written.unwrap_or(now);
        let usual = config.current_lifetime().expire.map(|span| written.after(span));
        let refreshes = config.current_lifetime().refresh.is_some_and(|age| age != Span::FOREVER);
        let refresh = slot.refresh().map(Refresh::idle_time);
        Some(Self {
            written: written.0,
            deadline,
            idle,
            refresh: if refreshes { refresh.map(|at| at.0) } else { finite(refresh) },
            lead: slot.refresh().map_or(0.0, Refresh::lead),
            outlives_cache: usual.is_some_and(|usual| deadline.unwrap_or(u64::MAX) > usual.0),
        })
    }

    /// The time from its write to its expiry in a cache with `config`. `None` leaves that to the
    /// cache's own settings.
    pub(super) fn life<K, V>(&self, config: &Config<K, V>) -> Option<Span> {
        let usual = config.current_lifetime().expire.filter(|_| !self.outlives_cache);
        match self.deadline.map(|at| Span(at.saturating_sub(self.written))) {
            Some(life) => Some(life.min(usual.unwrap_or(Span::FOREVER))),
            None if self.outlives_cache => Some(Span::FOREVER),
            None => (usual.is_none() && config.rule.is_none()).then_some(Span::FOREVER),
        }
    }

    /// The time from its write to its reload. One that was being reloaded is due from the start.
    pub(super) fn refresh_age(&self) -> Option<Span> {
        self.refresh.map(|at| match at {
            u64::MAX => Span::FOREVER,
            _ => Span(at.saturating_sub(self.written)),
        })
    }
}

/// What is left of a restored entry's time.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Remaining {
    /// It is live. Any reload is due after this long, or is overdue.
    Live(Option<Due>),
    /// It has expired, and is kept as a fallback.
    Stale,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Due {
    In(Span),
    /// With the time between two reloads of such an entry.
    Overdue(Span),
}

impl Due {
    /// How long to put off a reload whose turn comes after `turn`: never past its own time, and if that
    /// has passed, by less than the time between two reloads.
    pub(super) fn after(self, turn: Span) -> Span {
        match self {
            Self::In(own) => turn.min(own),
            Self::Overdue(period) => Span(turn.0 % period.0.max(1)),
        }
    }
}

impl SavedClock {
    /// The new clock's time at a reading of the old.
    fn convert(self, saved: u64) -> i128 {
        /// Longer than any span and any stale window together.
        const AGES: i128 = 1 << 66;
        let age = self.age.map_or(AGES, |age| Span::from(age).0.into());
        i128::from(saved) - i128::from(self.at_save) + i128::from(self.now.0) - age
    }

    pub(super) fn has_passed(self, saved: u64) -> bool {
        self.convert(saved) <= self.now.0.into()
    }

    /// Moves a `draft` that was prepared just now back to when its value was written. That is taken to
    /// be the save, if there are no `times`. `life` is any that was saved. `None` if it has expired.
    pub(super) fn backdate<K, V>(
        self,
        draft: &mut Draft,
        times: Option<&SavedTimes>,
        life: Option<Span>,
        config: &Config<K, V>,
    ) -> Option<Remaining> {
        const NEVER: i128 = i128::MAX;
        let tick = |at: i128| Tick(at.clamp(0, u64::MAX.into()) as u64);
        let after = |start: i128, span: Span| match span {
            Span::FOREVER => NEVER,
            _ => start + i128::from(span.0),
        };
        let now = i128::from(draft.written.0);
        let written = self.convert(times.map_or(self.at_save, |times| times.written)).min(now);
        let drawn = match draft.deadline {
            Tick::NEVER => Span::FOREVER,
            deadline => deadline.since(draft.written).into(),
        };
        let life = life.unwrap_or(drawn);
        let saved_idle = times.and_then(|times| times.idle).map_or(NEVER, |at| self.convert(at));
        let idle = saved_idle.min(after(self.convert(self.at_save).min(now), draft.idle));
        let deadline = after(written, life);

        let expiry = deadline.min(idle);
        if expiry <= now {
            let gone = after(expiry, config.stale_window?);
            // A deadline must come after its write, even if both were before this clock's origin.
            let expiry = expiry.max(1);
            if gone <= now || now < expiry || life == Span(0) {
                return None;
            }
            draft.written = tick(written.min(expiry - 1));
            draft.expire_at(tick(expiry));
            draft.idle = draft.deadline.since(draft.written).into();
            (draft.refresh, draft.stale) = (Span(0), Span(tick(gone - expiry).0));
            return Some(Remaining::Stale);
        }

        (draft.written, draft.deadline) = (tick(written), tick(deadline));
        let implied = config.lifetime.expire.map(|usual| draft.written.after(usual));
        if implied != Some(draft.deadline) {
            draft.expire_at(draft.deadline);
        }
        if draft.shape.has(Shape::IDLE) && idle != NEVER {
            draft.idle = tick(idle).since(draft.written).into();
        }
        if let Some(times) = times.filter(|_| config.beta.is_some()) {
            draft.lead = if times.lead.is_finite() { times.lead.max(0.0) } else { 0.0 };
        }
        let age = times.and_then(SavedTimes::refresh_age).unwrap_or(draft.refresh);
        let period = config.current_lifetime().refresh.filter(|&usual| usual != Span::FOREVER);
        let period = period.unwrap_or(age);
        let due = (age != Span::FOREVER).then(|| match after(written, age.min(period)) - now {
            ..=0 => Due::Overdue(period),
            left => Due::In(Span(tick(left).0)),
        });
        Some(Remaining::Live(due))
    }
}
