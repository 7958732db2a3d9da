//! Bounds the loads at the origin, for threads and tasks alike.
//!
//! Loads wait in one line, callers' ahead of refreshes, and only its head may take a permit. A load
//! that a permit's holder runs or waits for needs none: it uses the holder's, which is idle
//! meanwhile. Otherwise nested loads could each hold a permit and wait for another.

use std::collections::{BTreeMap, HashSet};
use std::future::poll_fn;
use std::mem::replace;
use std::sync::Arc;
use std::task::{Poll, Waker};

use cache_core::LoadId;

use crate::load::running;
use crate::monitor::Purpose;
use crate::sync::{Mutex, MutexGuard, unpoisoned};

/// The callers' part of the line is full.
pub(crate) struct Overloaded;

pub(crate) struct Limiter {
    queue: usize,
    state: Mutex<State>,
}

/// Sorts in order of service.
type Place = (Purpose, u64);

#[derive(Default)]
struct State {
    free: usize,
    holders: HashSet<LoadId>,
    /// Loads that a holder waits for.
    lent: Vec<LoadId>,
    line: BTreeMap<Place, Waiter>,
    callers: usize,
    serial: u64,
}

struct Waiter {
    loads: Vec<LoadId>,
    waker: Waker,
}

impl State {
    fn is_inside_holder(&self, running: &[LoadId]) -> bool {
        running.iter().any(|load| self.holders.contains(load))
    }

    fn leave(&mut self, place: Place) -> Option<Waiter> {
        let waiter = self.line.remove(&place)?;
        self.callers -= usize::from(place.0 == Purpose::Miss);
        Some(waiter)
    }
}

impl Limiter {
    pub(super) fn new(limit: usize, queue: usize) -> Self {
        Self { queue, state: Mutex::new(State { free: limit, ..State::default() }) }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    /// Wakes the first waiter that `pick` finds, with the lock released.
    fn wake(
        mut state: MutexGuard<'_, State>,
        pick: impl FnOnce(&mut State) -> Option<&mut Waiter>,
    ) {
        let waker =
            pick(&mut state).map(|waiter| replace(&mut waiter.waker, Waker::noop().clone()));
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    fn wake_head(state: MutexGuard<'_, State>) {
        Self::wake(state, |state| state.line.values_mut().next().filter(|_| state.free > 0));
    }

    /// Waits for a permit for one call of a loader. Refreshes have bounds of their own, and are
    /// never turned away.
    pub(crate) async fn acquire(
        self: &Arc<Self>,
        loads: &[LoadId],
        purpose: Purpose,
    ) -> Result<Permit, Overloaded> {
        let running = running();
        let in_line = {
            let mut state = self.lock();
            if state.is_inside_holder(&running) {
                return Ok(self.grant(&mut state, loads.to_vec(), Basis::Borrowed));
            }
            if purpose == Purpose::Miss {
                let lent = loads.iter().any(|load| state.lent.contains(load));
                if !lent && state.callers >= self.queue.saturating_add(state.free) {
                    return Err(Overloaded);
                }
                state.callers += 1;
            }
            state.serial += 1;
            let place = (purpose, state.serial);
            state
                .line
                .insert(place, Waiter { loads: loads.to_vec(), waker: Waker::noop().clone() });
            InLine { limiter: self, place }
        };
        Ok(poll_fn(|context| in_line.poll(context.waker().clone())).await)
    }

    fn grant(self: &Arc<Self>, state: &mut State, loads: Vec<LoadId>, basis: Basis) -> Permit {
        state.free -= usize::from(basis == Basis::Own);
        state.holders.extend(&loads);
        Permit { limiter: Arc::clone(self), loads, basis }
    }

    /// If the caller is inside a holder, lets `load` run on that permit while the caller waits.
    pub(crate) fn lend(&self, load: LoadId) -> Option<Loan<'_>> {
        let running = running();
        let mut state = (!running.is_empty()).then(|| self.lock())?;
        if !state.is_inside_holder(&running) {
            return None;
        }
        state.lent.push(load);
        let loan = Loan { limiter: self, load };
        Self::wake(state, |state| {
            state.line.values_mut().find(|waiter| waiter.loads.contains(&load))
        });
        Some(loan)
    }
}

struct InLine<'l> {
    limiter: &'l Arc<Limiter>,
    place: Place,
}

impl InLine<'_> {
    fn poll(&self, mut waker: Waker) -> Poll<Permit> {
        let mut locked = self.limiter.lock();
        let state = &mut *locked;
        let first = state.line.keys().next() == Some(&self.place);
        let waiter = state.line.get_mut(&self.place).expect("a waiter keeps its place");
        std::mem::swap(&mut waiter.waker, &mut waker);
        let basis = if waiter.loads.iter().any(|load| state.lent.contains(load)) {
            Basis::Borrowed
        } else if first && state.free > 0 {
            Basis::Own
        } else {
            return Poll::Pending;
        };
        let loads = std::mem::take(&mut waiter.loads);
        Poll::Ready(self.limiter.grant(state, loads, basis))
    }
}

impl Drop for InLine<'_> {
    /// Served or cancelled, it makes way for the next.
    fn drop(&mut self) {
        let mut state = self.limiter.lock();
        let _waiter = state.leave(self.place);
        Limiter::wake_head(state);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Basis {
    Own,
    Borrowed,
}

/// The right to be at the origin.
pub(crate) struct Permit {
    limiter: Arc<Limiter>,
    loads: Vec<LoadId>,
    basis: Basis,
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.limiter.lock();
        state.free += usize::from(self.basis == Basis::Own);
        for load in &self.loads {
            state.holders.remove(load);
        }
        Limiter::wake_head(state);
    }
}

pub(crate) struct Loan<'l> {
    limiter: &'l Limiter,
    load: LoadId,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut state = self.limiter.lock();
        if let Some(index) = state.lent.iter().position(|&load| load == self.load) {
            state.lent.swap_remove(index);
        }
    }
}
