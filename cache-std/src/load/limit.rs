//! Bounds the loads at the origin, for threads and tasks alike.
//!
//! Loads wait in one line, callers' ahead of refreshes, and only its head may take a free place. A
//! load that a permit's holder waits for, however indirectly, may borrow the holder's place instead,
//! which is idle meanwhile. Otherwise nested loads could each hold a place and wait for another. A
//! holder lends to one load at a time, so each place has a chain of permits, of which only the last
//! is at work. The place is free again when its chain is empty.
//!
//! Who waits for whom comes from the graph that all caches share, which is locked inside a limiter's
//! lock and never around it. A load that must wait lists its limiter as [`CONGESTED`] and then reads
//! the graph, while a loader adds its wait to the graph and then reads the list, so one of them sees
//! the other.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::future::poll_fn;
use std::mem::{replace, swap, take};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::vec;

use cache_core::LoadId;
use slab::Slab;

use crate::monitor::Purpose;
use crate::runtime::{awaited_by, waiting_for};
use crate::sync::{Mutex, MutexGuard, global, unpoisoned};

global! {
    static CONGESTED: Vec<Arc<Limiter>> = Vec::new();
}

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
    line: BTreeMap<Turn, Waiter>,
    /// How many in the line are callers' loads.
    callers: usize,
    serial: u64,
    /// Whether it is in [`CONGESTED`], as it is from when a load must wait until the line is empty.
    listed: bool,
}

struct Link {
    loads: Vec<LoadId>,
    lender: Option<LinkId>,
    borrower: Option<LinkId>,
}

struct Waiter {
    /// Its own loads, and those whose loaders started it.
    family: Vec<LoadId>,
    waker: Waker,
}

impl State {
    fn idle_permit<'a>(&self, loads: impl IntoIterator<Item = &'a LoadId>) -> Option<LinkId> {
        let links = loads.into_iter().filter_map(|load| self.holders.get(load).copied());
        // Any would do. The least does not depend on the order of a hash set.
        links.filter(|&link| self.chains[link].borrower.is_none()).min()
    }

    fn has_patron(&self, family: &[LoadId]) -> bool {
        waiting_for(family).iter().any(|load| self.holders.contains_key(load))
    }

    fn head(&self) -> Option<Turn> {
        self.line.keys().next().copied().filter(|_| self.free > 0)
    }
}

impl Waiter {
    fn take_waker(&mut self) -> Waker {
        replace(&mut self.waker, Waker::noop().clone())
    }
}

/// Wakes the rest even if one waker panics.
struct Wakers(vec::IntoIter<Waker>);

impl Wakers {
    fn wake(&mut self) {
        self.0.by_ref().for_each(Waker::wake);
    }
}

impl Drop for Wakers {
    fn drop(&mut self) {
        self.wake();
    }
}

/// Who may be able to go on after a change, beside the head of the line.
enum Wake<'a> {
    Head,
    HeadAndFamiliesOf(&'a HashSet<LoadId>),
}

/// For when a loader has begun to wait for `load`, which may be held up by a limit of any cache.
pub(crate) fn offer_places_to(load: LoadId) {
    let congested = CONGESTED.with(|limiters| limiters.clone());
    if congested.is_empty() {
        return;
    }
    let awaited = awaited_by(&[load]);
    for limiter in congested {
        Limiter::unlock_and_wake(limiter.lock(), Wake::HeadAndFamiliesOf(&awaited));
    }
}

impl Limiter {
    pub(crate) fn new(limit: usize, queue: usize) -> Self {
        Self { queue, state: Mutex::new(State { free: limit, ..State::default() }) }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    fn unlock_and_wake(mut state: MutexGuard<'_, State>, whom: Wake<'_>) {
        let head = state.head().and_then(|turn| state.line.get_mut(&turn));
        let mut wakers = Vec::from_iter(head.map(Waiter::take_waker));
        if let Wake::HeadAndFamiliesOf(loads) = whom {
            let related = |waiter: &&mut Waiter| waiter.family.iter().any(|it| loads.contains(it));
            wakers.extend(state.line.values_mut().filter(related).map(Waiter::take_waker));
        }
        drop(state);
        Wakers(wakers.into_iter()).wake();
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
                if full && !state.has_patron(&family) {
                    return Err(Overloaded);
                }
                state.callers += 1;
            }
            state.serial += 1;
            let turn = (purpose, state.serial);
            state.line.insert(turn, Waiter { family, waker: Waker::noop().clone() });
            InLine { limiter: self, turn }
        };
        Ok(poll_fn(|context| in_line.poll(loads, context.waker().clone())).await)
    }
}

struct InLine<'l> {
    limiter: &'l Arc<Limiter>,
    turn: Turn,
}

impl InLine<'_> {
    fn poll(&self, loads: &[LoadId], mut waker: Waker) -> Poll<Permit> {
        let mut state = self.limiter.lock();
        let waiter = state.line.get_mut(&self.turn).expect("a waiter keeps its turn");
        swap(&mut waiter.waker, &mut waker);
        let mut lender = state.idle_permit(&state.line[&self.turn].family);
        // Only a load that would have to wait takes the locks that all caches share.
        if lender.is_none() && state.head() != Some(self.turn) {
            if !replace(&mut state.listed, true) {
                CONGESTED.with(|limiters| limiters.push(Arc::clone(self.limiter)));
            }
            lender = state.idle_permit(&waiting_for(&state.line[&self.turn].family));
            if lender.is_none() {
                return Poll::Pending;
            }
        }
        let link = state.chains.insert(Link { loads: loads.to_vec(), lender, borrower: None });
        match lender {
            Some(lender) => state.chains[lender].borrower = Some(link),
            None => state.free -= 1,
        }
        state.holders.extend(loads.iter().map(|&load| (load, link)));
        // In this hold, or for a moment it would count both as waiting and as holding.
        let waiter = self.leave(&mut state);
        // Before any waker runs, since one that panics must not lose the place.
        let permit = Permit { limiter: Arc::clone(self.limiter), link };
        Limiter::unlock_and_wake(state, Wake::Head);
        drop((waiter, waker));
        Poll::Ready(permit)
    }

    fn leave(&self, state: &mut State) -> Option<Waiter> {
        let waiter = state.line.remove(&self.turn)?;
        state.callers -= usize::from(self.turn.0 == Purpose::Miss);
        if state.line.is_empty() && take(&mut state.listed) {
            CONGESTED.with(|limiters| limiters.retain(|it| !Arc::ptr_eq(it, self.limiter)));
        }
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
    link: LinkId,
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.limiter.lock();
        let Link { loads, lender, borrower } = state.chains.remove(self.link);
        loads.iter().for_each(|load| _ = state.holders.remove(load));
        if let Some(borrower) = borrower {
            state.chains[borrower].lender = lender;
        }
        match lender {
            Some(lender) => state.chains[lender].borrower = borrower,
            None => state.free += usize::from(borrower.is_none()),
        }
        match lender.filter(|_| borrower.is_none() && !state.line.is_empty()) {
            Some(idle) => {
                let awaited = awaited_by(&state.chains[idle].loads);
                Limiter::unlock_and_wake(state, Wake::HeadAndFamiliesOf(&awaited));
            }
            None => Limiter::unlock_and_wake(state, Wake::Head),
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::pin::pin;
    use std::task::Context;

    use super::*;

    struct Panics;

    impl std::task::Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("a waker panics");
        }
    }

    #[test]
    fn a_waker_that_panics_loses_no_place() {
        let limiter = Arc::new(Limiter::new(2, 2));
        let acquire = || limiter.acquire(&[], &[], Purpose::Miss);
        let (quiet, panics) = (Waker::noop(), Waker::from(Arc::new(Panics)));
        let held = [(); 2].map(|()| pin!(acquire()).poll(&mut Context::from_waker(quiet)));
        let (mut first, mut second) = (Box::pin(acquire()), Box::pin(acquire()));
        assert!(first.as_mut().poll(&mut Context::from_waker(quiet)).is_pending());
        assert!(second.as_mut().poll(&mut Context::from_waker(&panics)).is_pending());
        drop(held);

        // The first takes one place, and wakes the second for the other.
        let poll = AssertUnwindSafe(|| first.as_mut().poll(&mut Context::from_waker(quiet)));
        assert!(catch_unwind(poll).is_err());
        drop((first, second));

        let state = limiter.lock();
        assert_eq!((state.free, state.line.len(), state.listed), (2, 0, false));
    }
}
