//! An entry's deadlines and refresh time, which readers consult and change without a lock.
//!
//! A deadline moves only by compare-and-swap, and whoever finds it passed swaps in zero. After
//! that no extension can succeed, so a reader that stalled with an old clock reading cannot revive
//! the entry, and neither can a clock that runs backwards. Each word stands alone, so `Relaxed` is
//! enough.

use crate::sync::{AtomicU8, AtomicU64, Cell, Ordering};
use crate::time::{Span, Tick};

/// An idle deadline is pushed this fraction too far, so that a hot entry is seldom written.
const IDLE_SLACK: u64 = 128;
/// Just over -ln(2^-32), the most that a 32-bit draw can bring a reload forward.
const MAX_LEADS: f64 = 22.2;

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

    /// Takes over the deadline of the entry that this is a copy of, so that no reader can change that.
    pub(crate) fn take_from(&self, old: &Self) {
        self.0.store(old.0.swap(Self::DEAD, Ordering::Relaxed), Ordering::Relaxed);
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

/// Whether the origin may lack an entry's value, which a listener that saves values must then hear of
/// before the key is reloaded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Provenance {
    /// It was inserted or computed.
    Written,
    /// It was loaded, or written through.
    Origin,
    /// It was written, and the listener has heard of it.
    Reported,
}

/// When an entry is next to be reloaded. Written only under the shard's lock.
pub(crate) struct Refresh {
    at: AtomicU64,
    lead: f32,
    /// The failures in a row, and [`Self::RUNNING`].
    state: AtomicU8,
    /// Also read only under the lock.
    provenance: Cell<Provenance>,
}

impl Refresh {
    /// Set while a reload runs. The time is then when that reload will be overdue.
    const RUNNING: u8 = 1 << 7;

    #[inline]
    pub(crate) fn new(at: Tick, lead: f32, provenance: Provenance) -> Self {
        let provenance = Cell::new(provenance);
        Self { lead, at: AtomicU64::new(at.0), state: AtomicU8::new(0), provenance }
    }

    #[inline]
    pub(crate) fn provenance(&self) -> Provenance {
        self.provenance.get()
    }

    pub(crate) fn set_provenance(&self, provenance: Provenance) {
        self.provenance.set(provenance);
    }

    #[inline]
    pub(crate) fn lead(&self) -> f32 {
        self.lead
    }

    #[inline]
    pub(crate) fn has_lead(&self) -> bool {
        self.lead.to_bits() != 0
    }

    #[inline]
    pub(crate) fn is_due(&self, now: Tick) -> bool {
        self.at.load(Ordering::Relaxed) <= now.0
    }

    /// Whether a reload may start before its time: none is running, and none failed lately.
    #[inline]
    pub(crate) fn is_open(&self, now: Tick) -> bool {
        self.is_due(now) || self.state.load(Ordering::Relaxed) == 0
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

    pub(crate) fn is_running(&self) -> bool {
        self.state.load(Ordering::Relaxed) & Self::RUNNING != 0
    }

    pub(crate) fn failures(&self) -> u8 {
        self.state.load(Ordering::Relaxed) & !Self::RUNNING
    }

    fn store(&self, at: Tick, state: u8) {
        self.at.store(at.0, Ordering::Relaxed);
        self.state.store(state, Ordering::Relaxed);
    }

    pub(crate) fn set(&self, at: Tick) {
        self.store(at, self.failures());
    }

    /// Moves the time, unless a reload is running or has put it off.
    pub(crate) fn retime(&self, change: impl FnOnce(Tick) -> Tick) {
        if self.state.load(Ordering::Relaxed) == 0 {
            self.set(change(self.idle_time()));
        }
    }

    /// When it is due if no reload comes to anything.
    pub(crate) fn idle_time(&self) -> Tick {
        // A reload that is running holds the true time.
        if self.is_running() { Tick::ZERO } else { Tick(self.at.load(Ordering::Relaxed)) }
    }

    /// Marks a reload as running, so that no hit starts another before `until`. Returns the time to
    /// restore if it comes to nothing.
    pub(crate) fn suspend(&self, until: Tick) -> Tick {
        let at = self.idle_time();
        self.store(until, self.failures() | Self::RUNNING);
        at
    }

    pub(crate) fn resume(&self, at: Tick) {
        if self.is_running() {
            self.set(at);
        }
    }

    /// Copies the state of an entry that is moving. A running reload will not find the copy, which
    /// therefore must not wait for it.
    pub(crate) fn copy_from(&self, old: &Self) {
        self.set_provenance(old.provenance());
        self.store(old.idle_time(), old.failures());
    }

    /// Counts a failed reload, and puts the next off by `delay` of the failures before it.
    pub(crate) fn back_off(&self, now: Tick, delay: impl FnOnce(u8) -> Span) {
        let failures = self.failures();
        self.store(now.after(delay(failures)), (failures + 1).min(!Self::RUNNING));
    }
}
