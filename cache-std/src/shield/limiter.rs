//! Bounds the loads at the origin, for threads and tasks alike.
//!
//! Loads wait in one line, callers' ahead of refreshes, and only its head may take a free place. A
//! load that a permit's holder waits for, however indirectly, may borrow the holder's place instead,
//! which is idle meanwhile. Otherwise nested loads could each hold a place and wait for another. A
//! holder lends to one load at a time, so each place has a chain of permits, of which only the last
//! is at work. The place is free again when its chain is empty.

use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::mem::{replace, swap};
use std::sync::Arc;
use std::task::{Poll, Waker};

use cache_core::LoadId;
use slab::Slab;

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
type Turn = (Purpose, u64);

/// A permit's key in [`State::chains`].
type LinkId = usize;

#[derive(Default)]
struct State {
    free: usize,
    chains: Slab<Link>,
    holders: HashMap<LoadId, LinkId>,
    /// Pairs of a load and one that its loader waits for.
    waits: Vec<(LoadId, LoadId)>,
    line: BTreeMap<Turn, Waiter>,
    /// How many in the line are callers' loads.
    callers: usize,
    serial: u64,
}

struct Link {
    lender: Option<LinkId>,
    borrower: Option<LinkId>,
}

struct Waiter {
    /// Its own loads, and those whose loaders started it.
    family: Vec<LoadId>,
    waker: Waker,
}

impl State {
    /// The permits of those that wait for any of `family`.
    fn patrons(&self, family: &[LoadId]) -> impl Iterator<Item = LinkId> {
        let (mut reached, mut next) = (family.to_vec(), 0);
        while let Some(&load) = reached.get(next).filter(|_| !self.waits.is_empty()) {
            for &(waiter, _) in self.waits.iter().filter(|&&(_, awaited)| awaited == load) {
                if !reached.contains(&waiter) {
                    reached.push(waiter);
                }
            }
            next += 1;
        }
        reached.into_iter().filter_map(|load| self.holders.get(&load).copied())
    }

    fn lender_for(&self, family: &[LoadId]) -> Option<LinkId> {
        self.patrons(family).find(|&link| self.chains[link].borrower.is_none())
    }

    fn head(&self) -> Option<Turn> {
        self.line.keys().next().copied().filter(|_| self.free > 0)
    }
}

/// Who may be able to go on after a change.
#[derive(Clone, Copy)]
enum Wake {
    Head,
    HeadAndBorrowers,
}

impl Limiter {
    pub(super) fn new(limit: usize, queue: usize) -> Self {
        Self { queue, state: Mutex::new(State { free: limit, ..State::default() }) }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    fn unlock_and_wake(mut state: MutexGuard<'_, State>, whom: Wake) {
        let mut turns = Vec::from_iter(state.head());
        if let Wake::HeadAndBorrowers = whom {
            let able =
                state.line.iter().filter(|(_, waiter)| state.lender_for(&waiter.family).is_some());
            turns.extend(able.map(|(&turn, _)| turn));
        }
        let take =
            |turn| Some(replace(&mut state.line.get_mut(&turn)?.waker, Waker::noop().clone()));
        let wakers: Vec<_> = turns.into_iter().filter_map(take).collect();
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Waits for a permit for one call of a loader, which the loaders of `parents` started. Refreshes
    /// and nested loads have bounds of their own, and are never turned away.
    pub(crate) async fn acquire(
        self: &Arc<Self>,
        loads: &[LoadId],
        parents: &[LoadId],
        purpose: Purpose,
    ) -> Result<Permit, Overloaded> {
        let family = [loads, parents].concat();
        let in_line = {
            let mut state = self.lock();
            if purpose == Purpose::Miss {
                let full = state.callers >= self.queue.saturating_add(state.free);
                if full && state.patrons(&family).next().is_none() {
                    return Err(Overloaded);
                }
                state.callers += 1;
            }
            state.serial += 1;
            let turn = (purpose, state.serial);
            state.line.insert(turn, Waiter { family, waker: Waker::noop().clone() });
            InLine { limiter: self, turn }
        };
        let link = poll_fn(|context| in_line.poll(loads, context.waker().clone())).await;
        Ok(Permit { limiter: Arc::clone(self), loads: loads.to_vec(), link })
    }

    /// Notes that the loaders that the caller is inside wait for `load`, until the result is dropped.
    pub(crate) fn note_wait(&self, load: LoadId) -> Option<Wait<'_>> {
        let pairs: Vec<_> = running().into_iter().map(|waiter| (waiter, load)).collect();
        let mut state = (!pairs.is_empty()).then(|| self.lock())?;
        state.waits.extend(&pairs);
        let wait = Wait { limiter: self, pairs };
        Self::unlock_and_wake(state, Wake::HeadAndBorrowers);
        Some(wait)
    }
}

struct InLine<'l> {
    limiter: &'l Limiter,
    turn: Turn,
}

impl InLine<'_> {
    fn poll(&self, loads: &[LoadId], mut waker: Waker) -> Poll<LinkId> {
        let mut state = self.limiter.lock();
        let waiter = state.line.get_mut(&self.turn).expect("a waiter keeps its turn");
        swap(&mut waiter.waker, &mut waker);
        let lender = state.lender_for(&state.line[&self.turn].family);
        if lender.is_none() && state.head() != Some(self.turn) {
            return Poll::Pending;
        }
        let link = state.chains.insert(Link { lender, borrower: None });
        match lender {
            Some(lender) => state.chains[lender].borrower = Some(link),
            None => state.free -= 1,
        }
        state.holders.extend(loads.iter().map(|&load| (load, link)));
        // In this hold, or for a moment it would count both as waiting and as holding.
        let waiter = self.leave(&mut state);
        Limiter::unlock_and_wake(state, Wake::Head);
        drop(waiter);
        Poll::Ready(link)
    }

    fn leave(&self, state: &mut State) -> Option<Waiter> {
        let waiter = state.line.remove(&self.turn)?;
        state.callers -= usize::from(self.turn.0 == Purpose::Miss);
        Some(waiter)
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        let mut state = self.limiter.lock();
        if let Some(_cancelled) = self.leave(&mut state) {
            Limiter::unlock_and_wake(state, Wake::Head);
        }
    }
}

/// The right to be at the origin.
pub(crate) struct Permit {
    limiter: Arc<Limiter>,
    loads: Vec<LoadId>,
    link: LinkId,
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.limiter.lock();
        self.loads.iter().for_each(|load| _ = state.holders.remove(load));
        let Link { lender, borrower } = state.chains.remove(self.link);
        if let Some(borrower) = borrower {
            state.chains[borrower].lender = lender;
        }
        match lender {
            Some(lender) => state.chains[lender].borrower = borrower,
            None => state.free += usize::from(borrower.is_none()),
        }
        let whom = if lender.is_some() { Wake::HeadAndBorrowers } else { Wake::Head };
        Limiter::unlock_and_wake(state, whom);
    }
}

pub(crate) struct Wait<'l> {
    limiter: &'l Limiter,
    pairs: Vec<(LoadId, LoadId)>,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let mut state = self.limiter.lock();
        for pair in &self.pairs {
            if let Some(index) = state.waits.iter().position(|wait| wait == pair) {
                state.waits.swap_remove(index);
            }
        }
    }
}
