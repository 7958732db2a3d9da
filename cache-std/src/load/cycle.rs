//! Finds loads that would wait for themselves.
//!
//! A thread lists the loads whose loaders it is inside. When it is about to wait, each of them
//! waits too, which adds edges to one graph for all caches, since loaders cross between them. The
//! check and the addition are one step, so of the waits that would close a cycle the last is
//! refused. A wait outside any loader cannot be in a cycle, and leaves the graph alone.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Mutex;

use cache_core::LoadId;

use crate::sync::{thread_local, unpoisoned};

#[derive(Clone, Copy, PartialEq)]
struct Edge {
    waiter: LoadId,
    awaited: LoadId,
}

static EDGES: Mutex<Vec<Edge>> = Mutex::new(Vec::new());

thread_local! {
    static RUNNING: RefCell<Vec<LoadId>> = const { RefCell::new(Vec::new()) };
}

/// Lists loads as this thread's until it is dropped, so it must not be held across an `await`.
///
/// In a thread-local destructor the list may be gone. Loads still work there, unwatched.
pub(super) struct Running {
    outer: usize,
    _not_send: PhantomData<*const ()>,
}

fn change<R: Default>(change: impl FnOnce(&mut Vec<LoadId>) -> R) -> R {
    RUNNING.try_with(|running| change(&mut running.borrow_mut())).unwrap_or_default()
}

impl Running {
    pub(super) fn with<'a>(loads: impl IntoIterator<Item = &'a LoadId>) -> Self {
        let outer = change(|running| {
            let outer = running.len();
            running.extend(loads);
            outer
        });
        Self { outer, _not_send: PhantomData }
    }

    pub(super) fn add(&mut self, load: LoadId) {
        change(|running| running.push(load));
    }

    pub(super) fn release_last(&mut self) {
        change(Vec::pop);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        change(|running| running.truncate(self.outer));
    }
}

/// The edges of one wait, which go when it ends.
pub(super) struct Waiting(Vec<Edge>);

/// Records that the caller will wait for `awaited`. `None` if that would close a cycle.
pub(super) fn wait_for(awaited: LoadId) -> Option<Waiting> {
    let waiters = change(|running| running.clone());
    if waiters.is_empty() {
        return Some(Waiting(Vec::new()));
    }
    let mut edges = unpoisoned(EDGES.lock());
    let (mut reached, mut next) = (vec![awaited], 0);
    while let Some(&load) = reached.get(next) {
        if waiters.contains(&load) {
            return None;
        }
        for edge in edges.iter().filter(|edge| edge.waiter == load) {
            if !reached.contains(&edge.awaited) {
                reached.push(edge.awaited);
            }
        }
        next += 1;
    }
    let own: Vec<_> = waiters.into_iter().map(|waiter| Edge { waiter, awaited }).collect();
    edges.extend(&own);
    Some(Waiting(own))
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if self.0.is_empty() {
            return;
        }
        let mut edges = unpoisoned(EDGES.lock());
        for own in &self.0 {
            if let Some(index) = edges.iter().position(|edge| edge == own) {
                edges.swap_remove(index);
            }
        }
    }
}
