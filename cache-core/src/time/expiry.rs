//! An entry's deadlines and refresh time, which readers consult and change without a lock.
//!
//! A deadline moves only by compare-and-swap, and whoever finds it passed swaps in zero. After
//! that no extension can succeed, so a reader that stalled with an old clock reading cannot revive
//! the entry, and neither can a clock that runs backwards. Each word stands alone, so `Relaxed` is
//! enough.

use crate::sync::{AtomicU8, AtomicU64, Ordering};
use crate::time::{Span, Tick};

/// An idle deadline is pushed this fraction too far, so that a hot entry is seldom written.
const IDLE_SLACK: u64 = 128;
/// A failed reload is retried after this, or after the entry's age if that is less.
const FIRST_BACKOFF: Span = Span(1_000_000_000);
/// The back-off doubles up to this, which bounds how late a recovered origin is noticed.
const MAX_BACKOFF: Span = Span(60_000_000_000);

/// Just over -ln(2^-32), the most that a 32-bit draw can bring a reload forward.
const MAX_LEADS: f64 = 22.2;

/// The times that a new entry starts with.
#[derive(Clone, Copy)]
pub(crate) struct Times {
    pub(crate) written: Tick,
    pub(crate) deadline: Tick,
    pub(crate) idle: Option<Tick>,
    pub(crate) refresh: Option<Tick>,
    /// The load time times beta, in nanoseconds, or zero for no early refresh.
    pub(crate) lead: f32,
    /// How long it stays after it expires.
    pub(crate) linger: Option<Span>,
}

/// How long to leave the origin alone after failures.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pub(crate) first: Span,
    pub(crate) max: Span,
}

impl Backoff {
    /// For a cache that sets none, and an entry of this `age`.
    pub(crate) fn default_for(age: Span) -> Self {
        Self { first: age.clamp(Span(1), FIRST_BACKOFF), max: MAX_BACKOFF }
    }

    /// The delay after a failure that follows `failures` others.
    pub(crate) fn delay(self, failures: u8) -> Span {
        Span(self.first.0.saturating_mul(2u64.saturating_pow(failures.into()))).min(self.max)
    }
}

/// When an entry that stays after its expiry finally goes. Unlike a deadline it survives being
/// found passed, so it also tells how stale the entry is.
pub(crate) struct StaleUntil(AtomicU64);

impl StaleUntil {
    #[inline]
    pub(crate) fn new(at: Tick) -> Self {
        Self(AtomicU64::new(at.0))
    }

    #[inline]
    pub(crate) fn get(&self) -> Tick {
        Tick(self.0.load(Ordering::Relaxed))
    }

    pub(crate) fn set(&self, at: Tick) {
        self.0.store(at.0, Ordering::Relaxed);
    }

    /// Follows an idle deadline that was extended.
    pub(crate) fn raise(&self, at: Tick) {
        if self.get() < at {
            self.0.fetch_max(at.0, Ordering::Relaxed);
        }
    }
}

pub(crate) struct Deadline(AtomicU64);

impl Deadline {
    const DEAD: u64 = 0;

    #[inline]
    pub(crate) fn new(at: Tick) -> Self {
        Self(AtomicU64::new(at.0))
    }

    #[inline]
    pub(crate) fn get(&self) -> Tick {
        Tick(self.0.load(Ordering::Relaxed))
    }

    /// Takes the deadline for a copy of its entry, so that no reader can change it any more.
    pub(crate) fn take(&self) -> Tick {
        Tick(self.0.swap(Self::DEAD, Ordering::Relaxed))
    }

    /// The deadline, if it is still ahead.
    #[inline]
    pub(crate) fn check(&self, now: Tick) -> Option<Tick> {
        let at = self.get();
        if now < at { Some(at) } else { self.update(now, |at| at) }
    }

    /// Keeps an idle deadline at least `idle` ahead, unless it has passed.
    #[inline]
    pub(crate) fn extend(&self, now: Tick, idle: Span) -> Option<Tick> {
        let (at, wanted) = (self.get(), now.after(idle));
        if wanted <= at {
            return Some(at);
        }
        self.update(now, |at| at.max(wanted.after(Span(idle.0 / IDLE_SLACK))))
    }

    /// Moves a deadline that is still ahead and returns the new one, or else marks it dead.
    #[cold]
    pub(crate) fn update(&self, now: Tick, change: impl Fn(Tick) -> Tick) -> Option<Tick> {
        let next = |at: u64| if now.0 < at { change(Tick(at)).0 } else { Self::DEAD };
        let if_different = |at| Some(next(at)).filter(|&next| next != at);
        let (Ok(at) | Err(at)) =
            self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, if_different);
        (now.0 < at).then(|| change(Tick(at)))
    }
}

/// When an entry is next to be reloaded. Written only under the shard's lock.
pub(crate) struct Refresh {
    pub(crate) at: AtomicU64,
    pub(crate) lead: f32,
    pub(crate) failures: AtomicU8,
}

impl Refresh {
    /// Stands in for the time while a reload runs, so that hits do not try to start another.
    pub(crate) const RUNNING: u64 = Tick::NEVER.0;

    #[inline]
    pub(crate) fn new(at: Tick, lead: f32) -> Self {
        Self { lead, at: AtomicU64::new(at.min(Tick::LATEST).0), failures: AtomicU8::new(0) }
    }

    #[inline]
    pub(crate) fn is_due(&self, now: Tick) -> bool {
        self.at.load(Ordering::Relaxed) <= now.0
    }

    /// Whether a reload may start before its time: none is running, and none failed lately.
    #[inline]
    pub(crate) fn is_open(&self, now: Tick) -> bool {
        let at = self.at.load(Ordering::Relaxed);
        at != Self::RUNNING && (at <= now.0 || self.failures.load(Ordering::Relaxed) == 0)
    }

    /// The time to `deadline` in units of the lead, if a draw could reach that far.
    #[inline]
    pub(crate) fn early_odds(&self, now: Tick, deadline: Tick) -> Option<f64> {
        if self.lead == 0.0 {
            return None;
        }
        let leads = deadline.0.saturating_sub(now.0) as f64 / f64::from(self.lead);
        (leads <= MAX_LEADS && self.is_open(now)).then_some(leads)
    }

    pub(crate) fn set(&self, at: Tick) {
        self.at.store(at.min(Tick::LATEST).0, Ordering::Relaxed);
    }

    /// Marks a reload as running, and returns the time to restore if it comes to nothing.
    pub(crate) fn suspend(&self) -> Tick {
        match self.at.swap(Self::RUNNING, Ordering::Relaxed) {
            // A revoked reload still holds the true time.
            Self::RUNNING => Tick::ZERO,
            at => Tick(at),
        }
    }

    pub(crate) fn resume(&self, at: Tick) {
        if self.at.load(Ordering::Relaxed) == Self::RUNNING {
            self.at.store(at.0, Ordering::Relaxed);
        }
    }

    /// Counts a failed reload, and puts the next off by `delay` of the failures before it.
    pub(crate) fn back_off(&self, now: Tick, delay: impl FnOnce(u8) -> Span) {
        let failures = self.failures.load(Ordering::Relaxed);
        self.failures.store(failures.saturating_add(1), Ordering::Relaxed);
        self.set(now.after(delay(failures)));
    }
}
