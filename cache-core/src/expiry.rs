//! An entry's deadlines and refresh time, which readers consult and change without a lock.
//!
//! A deadline moves only by compare-and-swap, and whoever finds it passed swaps in zero. After
//! that no extension can succeed, so a reader that stalled with an old clock reading cannot revive
//! the entry, and neither can a clock that runs backwards. Each word stands alone, so `Relaxed` is
//! enough.

use crate::raw::slot::Slot;
use crate::sync::{AtomicU64, Cell, Ordering};
use crate::time::{Span, Tick};

/// An idle deadline is pushed this fraction too far, so that a hot entry is seldom written.
const IDLE_SLACK: u64 = 128;
/// A failed reload is retried after this, or after the entry's age if that is less.
const FIRST_BACKOFF: Span = Span(1_000_000_000);
/// The back-off doubles up to this, which bounds how late a recovered origin is noticed.
const MAX_BACKOFF: Span = Span(60_000_000_000);

/// The times that a new entry starts with.
#[derive(Clone, Copy)]
pub(crate) struct Stamps {
    pub(crate) written: Tick,
    pub(crate) deadline: Tick,
    pub(crate) idle: Option<Tick>,
    pub(crate) refresh: Option<Tick>,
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
    at: AtomicU64,
    failures: Cell<u8>,
}

impl Refresh {
    /// Stands in for the time while a reload runs, so that hits do not try to start another.
    const RUNNING: u64 = Tick::NEVER.0;

    #[inline]
    pub(crate) fn new(at: Tick) -> Self {
        Self { at: AtomicU64::new(at.min(Tick::LATEST).0), failures: Cell::new(0) }
    }

    #[inline]
    pub(crate) fn is_due(&self, now: Tick) -> bool {
        self.at.load(Ordering::Relaxed) <= now.0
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

    /// Counts a failed reload of an entry from `written`, and puts the next attempt off.
    pub(crate) fn back_off(&self, written: Tick, now: Tick) {
        let failures = self.failures.get();
        self.failures.set(failures.saturating_add(1));
        let first = now.0.saturating_sub(written.0).clamp(1, FIRST_BACKOFF.0);
        let delay = first.saturating_mul(2u64.saturating_pow(failures.into()));
        self.set(now.after(Span(delay).min(MAX_BACKOFF)));
    }
}

impl Slot<'_> {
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

    /// The earlier deadline, passed or not.
    #[inline]
    pub(crate) fn deadline(self) -> Tick {
        let deadline = self.timer().map_or(Tick::NEVER, |timer| timer.deadline.get());
        self.idle().map_or(deadline, |idle| idle.get().min(deadline))
    }
}
