//! Knows which loads wait for which, to refuse cycles and to let the load limit lend places.
//!
//! A thread lists the loads whose loaders it is inside. When it is about to wait, each of them
//! waits too, which adds edges to one graph for all caches, since loaders cross between them. The
//! check and the addition are one step, so of the waits that would close a cycle the last is
//! refused. A wait outside any loader cannot be in a cycle, and leaves the graph alone.

use std::cell::RefCell;
use std::collections::HashSet;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::pin::pin;

use cache_core::LoadId;
use slab::Slab;
use smallvec::SmallVec;

use crate::sync::{global, thread_local};

/// An edge from each of `waiters`.
struct Wait {
    waiters: Loads,
    awaited: LoadId,
}

global! {
    static WAITS: Slab<Wait> = Slab::new();
}

type Loads = SmallVec<[LoadId; 4]>;

thread_local! {
    /// Has no destructor, so that it still works in those of others. It is freed as it empties.
    static RUNNING: RefCell<ManuallyDrop<Loads>> = const { RefCell::new(ManuallyDrop::new(Loads::new_const())) };
}

/// Lists loads as this thread's until it is dropped, so it must not be held across an `await`.
pub(crate) struct Running {
    outer: usize,
    _not_send: PhantomData<*const ()>,
}

fn change<R: Default>(change: impl FnOnce(&mut Loads) -> R) -> R {
    RUNNING.try_with(|running| change(&mut running.borrow_mut())).unwrap_or_default()
}

impl Running {
    pub(crate) fn with<'a>(loads: impl IntoIterator<Item = &'a LoadId>) -> Self {
        let outer = change(|running| {
            let outer = running.len();
            running.extend(loads.into_iter().copied());
            outer
        });
        Self { outer, _not_send: PhantomData }
    }

    pub(crate) fn add(&mut self, load: LoadId) {
        change(|running| running.push(load));
    }
}

/// Lists `loads` as this thread's whenever `future` is polled.
pub(crate) async fn inside<F: Future>(loads: &[LoadId], future: F) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|context| {
        let _running = Running::with(loads);
        future.as_mut().poll(context)
    })
    .await
}

/// The loads whose loaders this thread is inside.
pub(crate) fn running() -> Loads {
    change(|running| running.clone())
}

/// Takes a load off the list as it ends, or waits in the listener could be taken for its own.
pub(crate) fn release(load: LoadId) {
    change(|running| {
        if running.last() == Some(&load) {
            running.pop();
        }
    });
}

impl Drop for Running {
    fn drop(&mut self) {
        change(|running| {
            running.truncate(self.outer);
            if running.is_empty() {
                running.shrink_to_fit();
            }
        });
    }
}

/// The edges of one wait, which go when it ends. A wait outside any loader has none.
pub(crate) struct Waiting(Option<usize>);

impl Waiting {
    pub(crate) fn is_in_a_loader(&self) -> bool {
        self.0.is_some()
    }
}

/// Records that the caller will wait for `awaited`. `None` if that would close a cycle.
pub(crate) fn wait_for(awaited: LoadId) -> Option<Waiting> {
    let waiters = running();
    if waiters.is_empty() {
        return Some(Waiting(None));
    }
    WAITS.with(|waits| {
        let ahead = spread(waits, &[awaited], Wait::forwards);
        let closes_cycle = waiters.iter().any(|waiter| ahead.contains(waiter));
        (!closes_cycle).then(|| Waiting(Some(waits.insert(Wait { waiters, awaited }))))
    })
}

/// `loads`, and all that they wait for, however indirectly.
pub(crate) fn awaited_by(loads: &[LoadId]) -> HashSet<LoadId> {
    WAITS.with(|waits| spread(waits, loads, Wait::forwards))
}

/// `loads`, and all that wait for them, however indirectly.
pub(crate) fn waiting_for(loads: &[LoadId]) -> HashSet<LoadId> {
    WAITS.with(|waits| spread(waits, loads, Wait::backwards))
}

impl Wait {
    fn forwards(&self, reached: &mut HashSet<LoadId>) {
        if self.waiters.iter().any(|waiter| reached.contains(waiter)) {
            reached.insert(self.awaited);
        }
    }

    fn backwards(&self, reached: &mut HashSet<LoadId>) {
        if reached.contains(&self.awaited) {
            reached.extend(&self.waiters);
        }
    }
}

fn spread(
    waits: &Slab<Wait>,
    from: &[LoadId],
    follow: fn(&Wait, &mut HashSet<LoadId>),
) -> HashSet<LoadId> {
    let (mut reached, mut known): (HashSet<_>, _) = (from.iter().copied().collect(), 0);
    while known < reached.len() {
        known = reached.len();
        waits.iter().for_each(|(_, wait)| follow(wait, &mut reached));
    }
    reached
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let Some(key) = self.0 else { return };
        WAITS.with(|waits| {
            waits.remove(key);
            // Or each search would pass over the gaps that the busiest moment left.
            if waits.is_empty() {
                waits.clear();
            }
        });
    }
}
