//! An async loading cache with any combination of the origin's defences, on one thread. The script
//! is its callers, its executor, its origin and its clock. Callers use the cache's loader, or closures.
//!
//! Jitter and XFetch draw real random numbers, so an input that uses them may need several replays.

mod build;
mod history;
mod input;
mod job;
mod origin;
mod verdict;

use std::sync::mpsc::{Receiver, channel};
use std::task::Poll;
use std::time::Duration;

use cache_std::{Change, ManualClock, Task};

use self::build::{Filter, Shielded};
use self::history::{Barrier, Cause, History};
pub use self::input::Input;
use self::input::{Answer, Decision, KEYS, Op, Request, Settings, Signature, TAGS, Under};
use self::job::{Caller, Job, Reply};
use self::origin::Origin;

/// Far more polls than any script gives cause for.
const MAX_POLLS: usize = 100_000;

pub fn run(input: Input) {
    let mut rig = Rig::new(input.settings.sensible());
    for op in input.ops.0 {
        rig.play(op);
    }
    rig.settle();
    while !rig.jobs.is_empty() {
        let answers = [Answer::Value(Under(0)), Answer::Absent];
        rig.origin.history().calls.iter_mut().for_each(|call| call.answer(answers));
        rig.settle();
    }
    assert_eq!(rig.cache.__validate(), 0, "no load is left");
}

struct Rig {
    settings: Settings,
    cache: Shielded,
    clock: ManualClock,
    filter: Option<Filter>,
    origin: Origin,
    spawned: Receiver<Task>,
    jobs: Vec<Job>,
}

impl Rig {
    fn new(settings: Settings) -> Self {
        let (clock, (spawn, spawned)) = (ManualClock::new(), channel());
        let (origin, filter) =
            (Origin::new(History::new(settings)), settings.filter.map(build::filter));
        let spawner = move |task| _ = spawn.send(task);
        let cache = build::cache(&settings, clock.clone(), spawner, origin.clone(), filter.clone());
        Self { settings, cache, clock, filter, origin, spawned, jobs: Vec::new() }
    }

    fn play(&mut self, op: Op) {
        let (cache, origin) = (&self.cache, &self.origin);
        origin.history().now.step += 1;
        match op {
            Op::Start(request) => self.start(request),
            Op::Complete(request, answer) => {
                self.start(request);
                self.settle();
                if let Some(call) = self.origin.history().calls.last_mut() {
                    call.answer([answer; 2]);
                }
                self.settle();
            }
            Op::Poll(pick) => pick.index(&self.jobs).into_iter().for_each(|job| self.poll(job)),
            Op::Cancel(pick) => drop(pick.take(&mut self.jobs)),
            Op::Settle => self.settle(),
            Op::Answer(pick, answers) => {
                let calls = &mut origin.history().calls;
                pick.index(calls).into_iter().for_each(|call| calls[call].answer(answers));
            }
            Op::Insert { key, group, given } => {
                let value = origin.history().write(key.0, group.0, given.map(|tag| tag.0));
                match given {
                    Some(tag) => cache.insert_tagged(key.0, value, [TAGS[usize::from(tag.0)]]),
                    None => cache.insert(key.0, value),
                };
            }
            Op::Compute(key, decision) => self.compute(key.0, decision),
            Op::Invalidate(key) => {
                origin.history().invalidate(Barrier::Key(key.0));
                cache.invalidate(&key.0);
            }
            Op::InvalidateAll => {
                origin.history().invalidate(Barrier::All);
                cache.invalidate_all();
            }
            Op::InvalidateTag(tag) => {
                origin.history().invalidate_tag(tag.0);
                cache.invalidate_tag(TAGS[usize::from(tag.0)]);
            }
            Op::InvalidateIf(group) => {
                origin.history().invalidate(Barrier::Group(group.0));
                cache.invalidate_if(|_, value| value.group == group.0);
            }
            Op::InvalidateKeysIf(keys) => {
                let matches = |key: &u8| keys >> key & 1 == 1;
                let doomed = (0..KEYS).filter(matches);
                doomed.for_each(|key| origin.history().invalidate(Barrier::Key(key)));
                cache.invalidate_keys_if(matches);
            }
            Op::Refresh(key) => _ = cache.refresh(&key.0),
            Op::Advance(span) => self.advance(span.get()),
            Op::Tick => self.advance(Duration::from_millis(1)),
            Op::Maintain => {
                cache.run_maintenance();
                cache.__validate();
            }
        }
        self.end_step(Cause { forced: matches!(op, Op::Refresh(_)), ..Cause::default() });
    }

    fn advance(&self, by: Duration) {
        self.clock.advance(by);
        self.origin.history().now.time += by;
        // In place of the timer's thread, which takes real time to notice.
        if self.settings.wait_timeout.or(self.settings.load_timeout).is_some() {
            self.jobs.iter().for_each(Job::wake);
        }
    }

    fn compute(&self, key: u8, decision: Decision) {
        self.cache.compute(&key, |seen| {
            let mut history = self.origin.history();
            history.check_seen(key, seen.copied());
            history.touch(key);
            match decision {
                Decision::Keep => {
                    history.disturb(key);
                    Change::Keep
                }
                Decision::Put(group) => Change::Put(history.write(key, group.0, None)),
                Decision::Update(group) => {
                    let given = history.given_tag(key);
                    let value = history.write(key, group.0, given);
                    // It keeps the old value's deadline.
                    history.findings[value.id].earliest_expiry = Duration::ZERO;
                    Change::Update(value)
                }
                Decision::Remove => {
                    history.invalidate(Barrier::Key(key));
                    Change::Remove
                }
            }
        });
    }

    fn denies(&self, key: u8) -> bool {
        self.filter.as_ref().is_some_and(|filter| !filter.may_contain(&key))
    }

    fn start(&mut self, request: Request) {
        let mut start = self.origin.history().now;
        // That of its first poll.
        start.step += 1;
        let can_deny = request.signature() == Signature::Anything;
        let denied = (0..KEYS).filter(|&key| can_deny && self.denies(key)).collect();
        let caller = Caller { request, start, denied };
        self.jobs.push(Job::caller(self.cache.clone(), self.origin.clone(), caller));
        self.poll(self.jobs.len() - 1);
    }

    fn poll(&mut self, index: usize) {
        let mut job = self.jobs.remove(index);
        let cause = job.cause;
        {
            let mut history = self.origin.history();
            (history.now.step, history.cause) = (history.now.step + 1, cause);
            let keys = job.caller.iter().flat_map(|caller| caller.request.keys());
            let has_waited = history.now.step > cause.step;
            let may_overlap = match cause.signature {
                Signature::PrivateValueOrError => has_waited,
                Signature::Value => has_waited && self.settings.wait_timeout.is_some(),
                _ => false,
            };
            for key in keys {
                history.touch(key);
                history.key(key).may_overlap |= may_overlap && job.caller.is_some();
            }
        }
        let poll = job.poll();
        if let Some(caller) = &job.caller {
            self.judge(caller, &poll);
        }
        if poll.is_pending() {
            self.jobs.push(job);
        }
        self.end_step(cause);
    }

    fn judge(&self, caller: &Caller, poll: &Poll<Reply>) {
        let (history, keys) = (self.origin.history(), caller.request.keys());
        match poll {
            Poll::Ready(Ok(answers)) => {
                for (&key, answer) in keys.iter().zip(answers) {
                    let denied = caller.denied.contains(&key);
                    match answer {
                        Ok(given) => history.check_given(key, *given, caller.start, denied),
                        Err(error) => history.check_error(&[key], error, caller.start),
                    }
                }
            }
            Poll::Ready(Err(error)) => history.check_error(&keys, error, caller.start),
            Poll::Pending if matches!(caller.request, Request::WarmUp { .. }) => {}
            Poll::Pending => {
                let late = history.has_outlasted(caller.start, self.settings.wait_timeout);
                // A closure's own run is no wait, and a batch's rounds each have the whole time-out.
                let is_exempt = match caller.request {
                    Request::Closure(Signature::Value, _) => true,
                    Request::Closure(..) => {
                        history.calls.iter().any(|call| call.cause.step == caller.start.step)
                    }
                    request => request.has_closure(),
                };
                assert!(!late || is_exempt, "a caller waits past its time-out");
                let denied = keys.iter().all(|key| caller.denied.contains(key));
                assert!(!denied, "a caller waits for keys that the filter denies");
            }
        }
    }

    /// Polls only what was woken, so a lost wake-up leaves a job behind.
    fn settle(&mut self) {
        let mut polls = 0..MAX_POLLS;
        while let Some(job) = self.jobs.iter().position(Job::is_woken) {
            polls.next().expect("the jobs wake each other for ever");
            self.poll(job);
        }
        let history = self.origin.history();
        assert_eq!(self.jobs.is_empty(), history.calls.is_empty(), "jobs wait for an idle origin");
        for call in history.calls.iter().filter(|call| call.cause.signature != Signature::Value) {
            let late = history.has_outlasted(call.began, self.settings.load_timeout);
            assert!(!late, "a load runs past its time-out");
        }
    }

    /// Takes in the tasks that were spawned, and checks what the cache holds.
    fn end_step(&mut self, cause: Cause) {
        let mut history = self.origin.history();
        let cause = Cause { step: history.now.step, may_reload: true, ..cause };
        self.jobs.extend(self.spawned.try_iter().map(|task| Job::task(task, cause)));
        for key in 0..KEYS {
            let resident = self.cache.peek(&key);
            if let Some(value) = resident {
                history.check_live(key, value);
                assert!(!self.denies(key), "the filter denies a stored key");
            }
            if let Some(expected) = history.key(key).expected.take() {
                let evicted = resident.is_none() && self.settings.capacity.is_some();
                assert!(resident == expected || evicted, "{resident:?} in place of {expected:?}");
            }
            history.key(key).resident = resident;
        }
    }
}
