//! All that the origin said and the script wrote, and the rules for calls of the origin.
//!
//! Jitter and eviction cannot be predicted, so this keeps bounds. A load counts as valid only if
//! nothing that could revoke it came after the earliest step at which its key may have been claimed.

use std::task::Waker;
use std::time::Duration;

use super::input::{Answer, KEYS, Settings, Signature, Span, Under};

/// An idle deadline may be late by this fraction.
const IDLE_SLACK: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value {
    /// Its place among the findings.
    pub id: usize,
    /// What the tag rule and predicates go by.
    pub group: u8,
}

/// The call that failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault(usize);

/// Steps order what happens at one reading of the clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub step: u64,
    pub time: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Found {
    Value(Value),
    Absent,
    Failed(Fault),
}

/// One answer for one key, from the origin or from a write.
#[derive(Debug)]
pub struct Finding {
    pub key: u8,
    pub what: Found,
    /// Barriers after this step apply to it.
    pub began: u64,
    pub landed: Moment,
    pub given_tag: Option<u8>,
    pub bypassed: bool,
    /// The start of the one caller that may be given it, if it is private.
    pub private_to: Option<u64>,
    pub earliest_expiry: Duration,
    pub latest_expiry: Duration,
}

/// What a later caller may no longer be given.
#[derive(Clone, Copy, Debug)]
pub enum Barrier {
    Key(u8),
    ValuesOf(u8),
    All,
    Tag(u8),
    Group(u8),
}

/// Where a caller or a task came from, which its loads inherit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cause {
    pub step: u64,
    pub bypassing: bool,
    /// `refresh` asks the origin whatever is remembered.
    pub forced: bool,
    /// A task or a closure can be a reload.
    pub may_reload: bool,
    pub signature: Signature,
}

pub struct Call {
    id: usize,
    keys: Vec<u8>,
    pub cause: Cause,
    pub began: Moment,
    answers: Option<[Answer; 2]>,
    waker: Waker,
}

impl Call {
    /// The keys take turns at `answers`. A first answer that is an error fails the whole call.
    pub fn answer(&mut self, answers: [Answer; 2]) {
        self.answers = Some(answers);
        self.waker.wake_by_ref();
    }
}

#[derive(Clone, Copy, Default)]
pub struct KeyState {
    /// The last step that may have revoked its loads.
    disturbed: u64,
    /// Until when the origin is to be left alone.
    quiet_until: Duration,
    /// Whether that is for an absence, and not a failure.
    is_absent: bool,
    /// Whether a waiter may have begun a load beside another, which can then revoke it.
    pub may_overlap: bool,
    /// Its live value after the last step.
    pub resident: Option<Value>,
    /// What this step must have left it with.
    pub expected: Option<Option<Value>>,
}

pub struct History {
    pub settings: Settings,
    pub now: Moment,
    /// Of whatever is being polled.
    pub cause: Cause,
    pub calls: Vec<Call>,
    pub findings: Vec<Finding>,
    pub barriers: Vec<(u64, Barrier)>,
    pub keys: [KeyState; KEYS as usize],
    serial: usize,
}

impl History {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            now: Moment::default(),
            cause: Cause::default(),
            calls: Vec::new(),
            findings: Vec::new(),
            barriers: Vec::new(),
            keys: Default::default(),
            serial: 0,
        }
    }

    pub fn key(&mut self, key: u8) -> &mut KeyState {
        &mut self.keys[usize::from(key)]
    }

    /// Notes that `key`'s loads may have been revoked, and what was remembered of it forgotten.
    pub fn disturb(&mut self, key: u8) {
        (self.key(key).disturbed, self.key(key).quiet_until) = (self.now.step, Duration::ZERO);
    }

    pub fn invalidate(&mut self, barrier: Barrier) {
        self.barriers.push((self.now.step, barrier));
        match barrier {
            Barrier::Key(key) | Barrier::ValuesOf(key) => self.disturb(key),
            _ => (0..KEYS).for_each(|key| self.disturb(key)),
        }
    }

    /// A reload of a tagged entry is beaten too, whatever value it finds.
    pub fn invalidate_tag(&mut self, tag: u8) {
        for key in 0..KEYS {
            if self.given_tag(key) == Some(tag) {
                self.invalidate(Barrier::ValuesOf(key));
            }
        }
        self.invalidate(Barrier::Tag(tag));
    }

    pub fn given_tag(&self, key: u8) -> Option<u8> {
        self.findings[self.keys[usize::from(key)].resident?.id].given_tag
    }

    /// A value that the script is about to store.
    pub fn write(&mut self, key: u8, group: u8, given_tag: Option<u8>) -> Value {
        let value = Value { id: self.findings.len(), group };
        self.invalidate(Barrier::Key(key));
        self.record(key, Found::Value(value), self.now.step).given_tag = given_tag;
        self.key(key).expected = Some(Some(value));
        value
    }

    fn record(&mut self, key: u8, what: Found, began: u64) -> &mut Finding {
        let (set, now) = (self.settings, self.now.time);
        let life = set.after_write.into_iter().chain(set.after_access).map(Span::get).min();
        let mut finding = Finding {
            key,
            what,
            began,
            landed: self.now,
            given_tag: None,
            bypassed: false,
            private_to: None,
            earliest_expiry: life.map_or(Duration::MAX, |life| now + set.shortest(life)),
            latest_expiry: Duration::MAX,
        };
        finding.touch(&set, now);
        self.findings.push(finding);
        self.findings.last_mut().expect("it was just pushed")
    }

    /// Notes that `key` may have been read.
    pub fn touch(&mut self, key: u8) {
        if let Some(value) = self.key(key).resident {
            self.findings[value.id].touch(&self.settings, self.now.time);
        }
    }

    fn is_valid(&self, key: u8, cause: Cause) -> bool {
        self.keys[usize::from(key)].disturbed < cause.step
    }

    pub fn begin_call(&mut self, keys: &[u8]) -> usize {
        let cause = self.cause;
        if let Some((limit, _)) = self.settings.limit {
            assert!(self.calls.len() < limit.get().into(), "the load limit was passed");
        }
        let most = self.settings.max_batch.map_or(KEYS, |few| few.get());
        assert!(keys.len() <= most.into(), "the largest batch size was passed");
        for &key in keys.iter().filter(|&&key| self.is_valid(key, cause)) {
            let rival = |call: &Call| call.keys.contains(&key) && self.is_valid(key, call.cause);
            let state = self.keys[usize::from(key)];
            let has_rival = self.calls.iter().any(rival) && !state.may_overlap;
            assert!(!has_rival, "key {key} has two valid loads");
            let can_report = match cause.signature {
                Signature::Anything => true,
                Signature::Value => false,
                _ => !state.is_absent,
            };
            let quiet = self.now.time < state.quiet_until && can_report;
            assert!(cause.forced || !quiet, "key {key} was loaded inside its absence or back-off");
        }
        self.serial += 1;
        let (id, keys, waker) = (self.serial, keys.to_vec(), Waker::noop().clone());
        self.calls.push(Call { id, keys, cause, began: self.now, answers: None, waker });
        id
    }

    /// Ends a call, unless it has ended. A time-out replaces what was remembered of its keys.
    pub fn hang_up(&mut self, id: usize) -> Option<Call> {
        let call = self.calls.remove(self.calls.iter().position(|call| call.id == id)?);
        for &key in &call.keys {
            self.key(key).quiet_until = Duration::ZERO;
        }
        Some(call)
    }

    pub fn poll_call(
        &mut self,
        id: usize,
        waker: &Waker,
    ) -> Option<Result<Vec<(u8, Value)>, Fault>> {
        let call = self.calls.iter_mut().find(|call| call.id == id).expect("the call is open");
        call.waker.clone_from(waker);
        let (answers, call) = (call.answers?, self.hang_up(id)?);
        let answers = answers.map(|answer| match (answer, call.cause.signature) {
            (_, Signature::Anything) => answer,
            (Answer::Absent, _) | (Answer::Error, Signature::Value) => Answer::Value(Under(0)),
            _ => answer,
        });
        let failed = matches!(answers[0], Answer::Error);
        let mut values = Vec::new();
        for (&key, answer) in call.keys.iter().zip(answers.into_iter().cycle()) {
            let what = match answer {
                _ if failed => Found::Failed(Fault(id)),
                Answer::Value(group) => {
                    let value = Value { id: self.findings.len(), group: group.0 };
                    values.push((key, value));
                    Found::Value(value)
                }
                Answer::Absent | Answer::Error => Found::Absent,
            };
            self.land(&call, key, what);
        }
        Some(if failed { Err(Fault(id)) } else { Ok(values) })
    }

    fn land(&mut self, call: &Call, key: u8, what: Found) {
        let (set, valid) = (self.settings, self.is_valid(key, call.cause));
        if self.key(key).may_overlap {
            self.disturb(key);
        }
        let outcome = match what {
            Found::Value(value) if valid && !call.cause.bypassing => Some(Some(value)),
            Found::Absent if valid => Some(None),
            _ => None,
        };
        let given_tag = outcome.flatten().and(self.given_tag(key));
        let began = if outcome.is_some() { self.now.step } else { call.began.step };
        let finding = self.record(key, what, began);
        (finding.given_tag, finding.bypassed) = (given_tag, call.cause.bypassing);
        if call.cause.signature == Signature::PrivateValueOrError {
            finding.private_to = Some(call.cause.step);
        }
        // A reload keeps the old value's idle deadline, and is not stored if that has passed.
        if call.cause.may_reload && set.after_access.is_some() && matches!(what, Found::Value(_)) {
            finding.earliest_expiry = Duration::ZERO;
        } else if outcome.is_some() {
            self.barriers.push((began, Barrier::Key(key)));
            self.key(key).expected = outcome;
        }
        let quiet = match what {
            Found::Value(_) => None,
            Found::Absent => set.negative_ttl.map(|span| set.shortest(span.get())),
            // A batch's failure is held against none of its keys.
            Found::Failed(_) if call.keys.len() > 1 => None,
            Found::Failed(_) => set.backoff.map(|(first, _)| first.get() / 2),
        };
        if let Some(quiet) = quiet.filter(|_| valid && set.max_absences.is_none()) {
            self.key(key).quiet_until = self.now.time + quiet;
            self.key(key).is_absent = what == Found::Absent;
        }
    }
}

impl Finding {
    fn touch(&mut self, settings: &Settings, now: Duration) {
        let written = settings.after_write.map(|span| self.landed.time + span.get());
        let idle = settings.after_access.map(|span| now + span.get() + span.get() / IDLE_SLACK);
        self.latest_expiry = written.into_iter().chain(idle).min().unwrap_or(Duration::MAX);
    }
}
