//! Bounds on when a value expires and falls due for a reload.

use crate::cache::input::Times;
use crate::pick::{Amount, LATEST};

const NEVER: u64 = u64::MAX;
/// The longest that a failed reload puts off the next.
const MAX_BACKOFF: u64 = 60_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub earliest: u64,
    pub latest: u64,
    /// Whether the clock has ever shown `earliest`. It may have gone back since.
    pub may_have_come: bool,
}

impl Moment {
    const UNKNOWN: Self = Self { earliest: 0, latest: NEVER, may_have_come: true };

    fn at(time: u64) -> Self {
        Self { earliest: time, latest: time, may_have_come: false }
    }

    fn or(self, other: Self) -> Self {
        Self {
            earliest: self.earliest.min(other.earliest),
            latest: self.latest.max(other.latest),
            may_have_come: self.may_have_come || other.may_have_come,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Deadlines {
    fixed: Moment,
    idle: Moment,
    pub refresh: Moment,
}

fn after(now: u64, span: Option<Amount>) -> u64 {
    span.map_or(NEVER, |span| now.saturating_add(span.0))
}

impl Deadlines {
    pub fn new(now: u64, times: Times, idle: Option<Amount>) -> Self {
        let (never, idle_at) = (Moment::at(NEVER), Moment::at(after(now, idle)));
        let mut new = Self { fixed: never, idle: idle_at, refresh: never };
        new = new.retimed(now, times);
        new.may_touch(now, idle);
        new
    }

    pub fn retimed(mut self, now: u64, times: Times) -> Self {
        if times.expire.is_some() {
            self.fixed = Moment::at(after(now, times.expire));
        }
        if times.refresh.is_some() {
            self.refresh = Moment::at(after(now, times.refresh));
        }
        self.notice(now);
        self
    }

    pub fn keep_deadline_of(&mut self, old: Self) {
        self.fixed = old.fixed;
    }

    /// Bounds that hold whichever is true.
    pub fn or(self, other: Self) -> Self {
        Self {
            fixed: self.fixed.or(other.fixed),
            idle: self.idle.or(other.idle),
            refresh: self.refresh.or(other.refresh),
        }
    }

    /// Gives up on a value whose times came from one of several clock readings.
    pub fn blur(&mut self) {
        *self = Self { fixed: Moment::UNKNOWN, idle: Moment::UNKNOWN, refresh: Moment::UNKNOWN };
    }

    pub fn blur_idle(&mut self) {
        self.idle = Moment::UNKNOWN;
    }

    pub fn notice(&mut self, now: u64) {
        for moment in [&mut self.fixed, &mut self.idle, &mut self.refresh] {
            moment.may_have_come |= moment.earliest <= now;
        }
    }

    /// An idle deadline may be up to 1% late.
    pub fn may_touch(&mut self, now: u64, idle: Option<Amount>) {
        let slack = idle.map_or(0, |idle| idle.0 / 100);
        self.idle.latest = self.idle.latest.max(after(now, idle).saturating_add(slack));
    }

    /// It is never early.
    pub fn touch(&mut self, now: u64, idle: Option<Amount>) {
        self.idle.earliest = self.idle.earliest.max(after(now, idle));
    }

    pub fn backed_off(mut self, now: u64) -> Self {
        let at = |delay| now.saturating_add(delay);
        if self.refresh.earliest != NEVER {
            self.refresh = Moment { latest: at(MAX_BACKOFF), ..Moment::at(at(1).min(LATEST)) };
        }
        self.notice(now);
        self
    }

    pub fn may_have_expired(&self) -> bool {
        self.fixed.may_have_come || self.idle.may_have_come
    }

    pub fn has_expired(&self, now: u64) -> bool {
        self.fixed.latest.min(self.idle.latest) <= now
    }

    pub fn may_expire_at(&self, time: u64) -> bool {
        self.fixed.earliest.min(self.idle.earliest) <= time
            && time <= self.fixed.latest.min(self.idle.latest)
    }
}
