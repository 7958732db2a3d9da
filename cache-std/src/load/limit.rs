//! Bounds the loads at the origin, for threads and tasks alike.
//!
//! Loads wait in one line, callers' ahead of refreshes, and a place that comes free goes to its head.
//! A load that a permit's holder waits for, however indirectly, may borrow the holder's place instead,
//! which is idle meanwhile. Otherwise nested loads could each hold a place and wait for another. A
//! holder lends to one load at a time, so each place has a chain of permits, of which only the last
//! is at work. The place is free again when its chain is empty.
//!
//! A hung call is still at the origin, so it keeps its place, though a limit may have spare places to
//! make up for some. Once every permit is overdue and no place is left, the line is turned away.
//!
//! While nobody is in line, a limit takes only its own lock. The line changes under the lock of the
//! [wait graph](wait_graph) too, which tells who may borrow, and when limits wait for each other.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem::swap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::monitor::Purpose;
use crate::runtime::running::{nearest_permit, record_permit, waiter};
use crate::runtime::timer::Timer;
use crate::runtime::wait_graph::{self, Graph, Limit, LimitId, PermitId, Vertex};
use crate::sync::{Mutex, MutexGuard, unpoisoned};

/// Why a load got no permit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Denial {
    /// The callers' part of the line is full, or hung calls hold every place.
    Overloaded,
    /// Every place is held by a call that waits, through another limit, for this line.
    Cycle,
}

/// What a load does that finds the callers' part of the line full.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenFull {
    Refuse,
    /// It is a refresh, which has a bound of its own, or its caller can report no error.
    Wait,
}

#[derive(Clone, Copy)]
pub(crate) struct LimitSize {
    pub(crate) places: usize,
    /// The most places that are added, one for each overdue permit.
    pub(crate) spare: usize,
    /// The most callers' loads in line.
    pub(crate) queue: usize,
    pub(crate) overdue_after: Duration,
}

pub(crate) struct Limiter {
    id: LimitId,
    size: LimitSize,
    state: Mutex<State>,
}

/// A permit's key in [`State::permits`]. Older ones sort first.
type Serial = u64;

#[derive(Default)]
struct State {
    places_used: usize,
    permits: BTreeMap<Serial, Grant>,
    next_serial: Serial,
    /// The permits before this one are overdue, and `overdue` counts them.
    first_in_time: Serial,
    overdue: usize,
    callers: BTreeMap<Vertex, Waker>,
    refreshes: BTreeMap<Vertex, Waker>,
    /// For turns that have left the line, until their loads come for them.
    answers: BTreeMap<Vertex, Result<Serial, Denial>>,
}

struct Grant {
    /// Unknown at first for a permit from the line, since no clock is read under a lock.
    since: Option<Duration>,
    lender: Option<Serial>,
    borrower: Option<Serial>,
}

impl State {
    fn head(&self) -> Option<Vertex> {
        self.callers.keys().chain(self.refreshes.keys()).next().copied()
    }

    fn has_place(&self, size: &LimitSize) -> bool {
        self.places_used < size.places.saturating_add(self.overdue.min(size.spare))
    }

    fn can_lend(&self, permit: Serial) -> bool {
        self.permits.get(&permit).is_some_and(|entry| entry.borrower.is_none())
    }

    fn entry(&mut self, permit: Serial) -> &mut Grant {
        self.permits.get_mut(&permit).expect("a chain holds only live permits")
    }

    fn grant(&mut self, lender: Option<Serial>, since: Option<Duration>) -> Serial {
        let serial = self.next_serial;
        self.next_serial += 1;
        self.permits.insert(serial, Grant { since, lender, borrower: None });
        match lender {
            Some(lender) => self.entry(lender).borrower = Some(serial),
            None => self.places_used += 1,
        }
        serial
    }

    /// Takes a permit out of its chain, and returns its lender.
    fn take_back(&mut self, permit: Serial) -> Option<Serial> {
        let Grant { lender, borrower, .. } = self.permits.remove(&permit)?;
        self.overdue -= usize::from(permit < self.first_in_time);
        if let Some(borrower) = borrower {
            self.entry(borrower).lender = lender;
        }
        match lender {
            Some(lender) => self.entry(lender).borrower = borrower,
            None => self.places_used -= usize::from(borrower.is_none()),
        }
        lender
    }

    /// Counts the permits that have become overdue, and says when the next will. `None` if all are.
    fn count_overdue(&mut self, size: &LimitSize, now: Duration) -> Option<Duration> {
        for (&serial, entry) in self.permits.range_mut(self.first_in_time..) {
            let due = entry.since.get_or_insert(now).saturating_add(size.overdue_after);
            if due > now {
                return Some(due);
            }
            (self.first_in_time, self.overdue) = (serial + 1, self.overdue + 1);
        }
        None
    }
}

impl Limiter {
    pub(crate) fn new(size: LimitSize) -> Self {
        static LIMITS: AtomicU64 = AtomicU64::new(0);
        Self { id: LIMITS.fetch_add(1, Ordering::Relaxed), size, state: Mutex::default() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    /// Waits for a permit for the innermost [call](crate::runtime::running), which must go on to run
    /// the loader. A load that a holder waits for has a bound of its own, so a full line does not turn
    /// it away.
    pub(crate) async fn acquire(
        self: &Arc<Self>,
        timer: &Timer,
        purpose: Purpose,
        when_full: WhenFull,
    ) -> Result<Permit, Denial> {
        let now = timer.now();
        let permit = match self.try_acquire(now) {
            Some(permit) => permit,
            None => Box::pin(self.wait(timer, purpose, when_full, now)).await?,
        };
        Ok(permit.recorded())
    }

    /// [`acquire`](Self::acquire) for a call that will not wait.
    pub(crate) fn acquire_now(self: &Arc<Self>, timer: &Timer) -> Option<Permit> {
        self.try_acquire(timer.now()).map(Permit::recorded)
    }

    fn try_acquire(self: &Arc<Self>, now: Duration) -> Option<Permit> {
        let nearest = nearest_permit(self.id);
        let mut state = self.lock();
        let lender = nearest.map(|permit| permit.serial).filter(|&permit| state.can_lend(permit));
        (lender.is_some() || state.has_place(&self.size) && state.head().is_none())
            .then(|| Permit { limiter: Arc::clone(self), serial: state.grant(lender, Some(now)) })
    }

    async fn wait(
        self: &Arc<Self>,
        timer: &Timer,
        purpose: Purpose,
        when_full: WhenFull,
        now: Duration,
    ) -> Result<Permit, Denial> {
        let (caller, mut in_line) = (waiter(), InLine { limiter: self, turn: None });
        let mut check_at = wait_graph::change(|graph| {
            let (call, mut state) = (caller.vertex(graph), self.lock());
            self.serve(&mut state, graph, Some(now));
            let full = state.callers.len() >= self.size.queue && !state.has_place(&self.size);
            let nested = || call.is_some_and(|call| graph.is_awaited_by_holder(call, self.id));
            if when_full == WhenFull::Refuse && full && !nested() {
                return Err(Denial::Overloaded);
            }
            let turn = graph.join_line(call, self.id, Arc::clone(self) as _);
            in_line.turn = Some(turn);
            match purpose {
                Purpose::Miss => state.callers.insert(turn, Waker::noop().clone()),
                Purpose::Refresh => state.refreshes.insert(turn, Waker::noop().clone()),
            };
            Ok(self.serve(&mut state, graph, Some(now)).unwrap_or(now))
        })?;
        loop {
            let answer = poll_fn(|context| in_line.poll(context.waker().clone()));
            // Time-outs never fire in a model, which is spared the timer's thread.
            let deadline = if cfg!(loom) { Duration::MAX } else { check_at };
            let answer = timer.before(deadline, answer).await;
            let now = timer.now();
            match answer {
                Some(answer) => {
                    return answer.inspect(|it| self.lock().entry(it.serial).since = Some(now));
                }
                None => check_at = wait_graph::change(|graph| self.refuse_if_hung(graph, now)),
            }
        }
    }

    /// Gives the free places to the head of the line. Given the time, it makes up for overdue permits
    /// first, and says when the next will be overdue.
    fn serve(
        &self,
        state: &mut State,
        graph: &mut Graph,
        now: Option<Duration>,
    ) -> Option<Duration> {
        loop {
            let next_due = now.and_then(|now| state.count_overdue(&self.size, now));
            let Some(turn) = state.head().filter(|_| state.has_place(&self.size)) else {
                return next_due;
            };
            let permit = state.grant(None, None);
            self.answer(state, graph, turn, Ok(permit));
        }
    }

    /// Turns the line away if overdue permits hold every place. Says when to look again.
    fn refuse_if_hung(&self, graph: &mut Graph, now: Duration) -> Duration {
        let mut state = self.lock();
        self.serve(&mut state, graph, Some(now)).unwrap_or_else(|| {
            while let Some(turn) = state.head() {
                self.answer(&mut state, graph, turn, Err(Denial::Overloaded));
            }
            now
        })
    }

    fn answer(
        &self,
        state: &mut State,
        graph: &mut Graph,
        turn: Vertex,
        answer: Result<Serial, Denial>,
    ) {
        let waker = state.callers.remove(&turn).or_else(|| state.refreshes.remove(&turn));
        let Some(waker) = waker else { return };
        state.answers.insert(turn, answer);
        graph.leave_line(turn, self.id, waker);
        if state.head().is_none() {
            graph.end_congestion(self.id);
        }
    }

    fn give_back(&self, graph: &mut Graph, permit: Serial) {
        let mut state = self.lock();
        if let Some(serial) = state.take_back(permit) {
            graph.review(PermitId { limit: self.id, serial });
        }
        self.serve(&mut state, graph, None);
    }
}

impl Limit for Limiter {
    fn review(&self, graph: &mut Graph, permit: PermitId) {
        let mut state = self.lock();
        if !state.can_lend(permit.serial) {
            return;
        }
        if let Some(turn) = graph.awaited_turn(permit, self.id) {
            let borrowed = state.grant(Some(permit.serial), None);
            self.answer(&mut state, graph, turn, Ok(borrowed));
        } else {
            drop(state);
            graph.break_deadlock(permit);
        }
    }

    fn refuse(&self, graph: &mut Graph, turn: Vertex) {
        self.answer(&mut self.lock(), graph, turn, Err(Denial::Cycle));
    }

    fn blockers(&self, graph: &Graph) -> Option<Vec<Vec<LimitId>>> {
        let state = self.lock();
        let at_work = state.permits.iter().rev().filter(|(_, entry)| entry.borrower.is_none());
        let blockers = at_work.map(|(&serial, _)| {
            let limits = graph.blockers_of(PermitId { limit: self.id, serial });
            // A holder that waits for this very line is about to lend its place.
            (!limits.is_empty() && !limits.contains(&self.id)).then_some(limits)
        });
        blockers.collect()
    }
}

/// A turn in the line, until its answer has been taken.
struct InLine<'l> {
    limiter: &'l Arc<Limiter>,
    turn: Option<Vertex>,
}

impl InLine<'_> {
    fn poll(&mut self, mut waker: Waker) -> Poll<Result<Permit, Denial>> {
        let turn = self.turn.expect("a turn is answered once");
        let state = &mut *self.limiter.lock();
        if let Some(known) = state.callers.get_mut(&turn).or(state.refreshes.get_mut(&turn)) {
            swap(known, &mut waker);
        }
        let Some(answer) = state.answers.remove(&turn) else { return Poll::Pending };
        self.turn = None;
        Poll::Ready(answer.map(|serial| Permit { limiter: Arc::clone(self.limiter), serial }))
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        let Some(turn) = self.turn else { return };
        wait_graph::change(|graph| {
            self.limiter.refuse(graph, turn);
            let answer = self.limiter.lock().answers.remove(&turn);
            if let Some(Ok(permit)) = answer {
                self.limiter.give_back(graph, permit);
            }
        });
    }
}

/// The right to be at the origin.
pub(crate) struct Permit {
    limiter: Arc<Limiter>,
    serial: Serial,
}

impl Permit {
    /// Notes that the innermost call holds it.
    fn recorded(self) -> Self {
        record_permit(PermitId { limit: self.limiter.id, serial: self.serial });
        self
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.limiter.lock();
        if state.head().is_none() {
            state.take_back(self.serial);
        } else {
            drop(state);
            wait_graph::change(|graph| self.limiter.give_back(graph, self.serial));
        }
    }
}
