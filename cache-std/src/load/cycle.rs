//! Finds loads that would wait for themselves.
//!
//! A thread lists the loads whose loaders it is inside. When it is about to wait, each of them
//! waits too, which adds edges to one graph for all caches, since loaders cross between them. The
//! check and the addition are one step, so of the waits that would close a cycle the last is
//! refused. A wait outside any loader cannot be in a cycle, and leaves the graph alone.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use cache_core::LoadId;
use smallvec::SmallVec;

use crate::sync::{global, thread_local};

#[derive(Clone, Copy, PartialEq)]
struct Edge {
    waiter: LoadId,
    awaited: LoadId,
}

global! {
    static EDGES: Vec<Edge> = Vec::new();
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

    pub(super) fn add(&mut self, load: LoadId) {
        change(|running| running.push(load));
    }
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

/// The edges of one wait, which go when it ends.
pub(super) struct Waiting(Vec<Edge>);

/// Records that the caller will wait for `awaited`. `None` if that would close a cycle.
pub(super) fn wait_for(awaited: LoadId) -> Option<Waiting> {
    let waiters = running();
    if waiters.is_empty() {
        return Some(Waiting(Vec::new()));
    }
    EDGES.with(|edges| {
        if leads_to(edges, awaited, &waiters) {
            return None;
        }
        let own: Vec<_> = waiters.into_iter().map(|waiter| Edge { waiter, awaited }).collect();
        edges.extend(&own);
        Some(Waiting(own))
    })
}

/// Whether `start` is one of `loads`, or waits for one, however indirectly.
fn leads_to(edges: &[Edge], start: LoadId, loads: &[LoadId]) -> bool {
    let (mut reached, mut next) = (vec![start], 0);
    while let Some(&load) = reached.get(next) {
        if loads.contains(&load) {
            return true;
        }
        for edge in edges.iter().filter(|edge| edge.waiter == load) {
            if !reached.contains(&edge.awaited) {
                reached.push(edge.awaited);
            }
        }
        next += 1;
    }
    false
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if self.0.is_empty() {
            return;
        }
        EDGES.with(|edges| {
            for own in &self.0 {
                if let Some(index) = edges.iter().position(|edge| edge == own) {
                    edges.swap_remove(index);
                }
            }
        });
    }
}
