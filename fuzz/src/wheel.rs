//! The timer wheel against a list of deadlines, under a clock that jumps either way and readers
//! that extend deadlines behind the wheel's back.

use arbitrary::Arbitrary;
use cache_core::fuzzing::{TimerId, WheelRig};

use crate::pick::{Amount, Jump, LATEST, Pick, Script};

const MAX_TIMERS: usize = 200;
/// To catch up, a timer is visited at most once on each of the wheel's levels, and once more if a
/// reader had extended it.
const VISITS_PER_TIMER: u32 = 12;
const NEVER: u64 = u64::MAX;

pub type Input = Script<Op>;

#[derive(Arbitrary, Debug)]
pub enum Op {
    /// A deadline may be in the past, as is that of a writer with an old clock reading.
    Add {
        deadline: Jump,
        idle: Option<Jump>,
    },
    AddMany {
        first: Jump,
        step: Amount,
        count: u8,
    },
    Cancel(Pick),
    Touch {
        timer: Pick,
        idle: Amount,
    },
    Clock(Jump),
    /// Sets the clock to just before, at or just after a deadline.
    ClockNear {
        timer: Pick,
        offset: i8,
    },
    Expire {
        visits: u8,
    },
    ExpireAll,
}

struct Timer {
    id: TimerId,
    fixed: u64,
    /// The earlier deadline, or zero once it has been seen to pass.
    deadline: u64,
    idles: bool,
    /// A timer that never expires is not filed, but one that is extended that far may still be.
    must_be_filed: bool,
}

#[derive(Default)]
struct Run {
    wheel: WheelRig,
    timers: Vec<Timer>,
    now: u64,
}

pub fn run(input: Input) {
    let mut run = Run::default();
    for op in input.0.into_iter().chain([Op::Clock(Jump::To(Amount(LATEST))), Op::ExpireAll]) {
        run.apply(op);
        run.validate();
    }
}

impl Run {
    fn apply(&mut self, op: Op) {
        let now = self.now;
        match op {
            Op::Add { deadline, idle } => self.add(deadline.from(now), idle.map(|at| at.from(now))),
            Op::AddMany { first, step, count } => {
                for index in 0..u64::from(count % 32) {
                    self.add(first.from(now).saturating_add(step.0.saturating_mul(index)), None);
                }
            }
            Op::Cancel(pick) => {
                if let Some(timer) = pick.take(&mut self.timers) {
                    self.wheel.remove(timer.id);
                }
            }
            Op::Touch { timer, idle } => self.touch(timer, idle.0.max(1)),
            Op::Clock(jump) => self.now = jump.from(now).min(LATEST),
            Op::ClockNear { timer, offset } => {
                let Some(timer) = timer.of(&self.timers) else { return };
                self.now = timer.deadline.saturating_add_signed((offset % 2).into()).min(LATEST);
            }
            Op::Expire { visits } => self.expire(visits.into()),
            Op::ExpireAll => {
                self.expire(VISITS_PER_TIMER * self.timers.len() as u32);
                assert!(self.wheel.due() > now, "catching up takes too many visits");
            }
        }
    }

    fn add(&mut self, fixed: u64, idle: Option<u64>) {
        if self.timers.len() < MAX_TIMERS {
            let (id, deadline) = (self.wheel.add(fixed, idle), fixed.min(idle.unwrap_or(NEVER)));
            let (idles, must_be_filed) = (idle.is_some(), deadline != NEVER);
            self.timers.push(Timer { id, fixed, deadline, idles, must_be_filed });
        }
    }

    fn touch(&mut self, pick: Pick, idle: u64) {
        let Some(index) = pick.index(&self.timers) else { return };
        let timer = &mut self.timers[index];
        let live = self.wheel.touch(timer.id, self.now, idle);
        assert_eq!(live, self.now < timer.deadline, "a reader goes by the deadline");
        let extended = |span: u64| match (live, timer.idles) {
            (false, _) => 0,
            (true, false) => timer.deadline,
            (true, true) => self.now.saturating_add(span).clamp(timer.deadline, timer.fixed),
        };
        let allowed = extended(idle)..=extended(idle.saturating_add(idle / 100));
        timer.deadline = self.wheel.deadline(timer.id);
        assert!(allowed.contains(&timer.deadline), "an extension is never early, nor over 1% late");
        timer.must_be_filed &= timer.deadline != NEVER;
    }

    fn expire(&mut self, mut visits: u32) {
        while let Some(id) = self.wheel.next_expired(self.now, &mut visits) {
            let index = self.timers.iter().position(|timer| timer.id == id);
            let timer = self.timers.swap_remove(index.expect("a cancelled timer fired"));
            assert!(timer.deadline <= self.now, "a timer fired early");
            self.wheel.remove(id);
        }
        assert!(visits == 0 || self.wheel.due() > self.now, "the wheel gave up with visits left");
    }

    fn validate(&self) {
        let filed = self.wheel.validate();
        let mut known = 0;
        for timer in &self.timers {
            let is_filed = filed.binary_search(&timer.id).is_ok();
            assert!(is_filed || !timer.must_be_filed, "a timer is lost");
            // A timer that a reader marked dead stays where its old deadline put it.
            assert!(self.wheel.due() <= timer.deadline || timer.deadline == 0, "a timer is late");
            known += usize::from(is_filed);
        }
        assert_eq!(known, filed.len(), "a cancelled timer is still filed");
    }
}
