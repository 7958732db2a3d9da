//! Finds the bad rows of a batch of reloads that has failed, so that only they back off and are reported.
//!
//! The tickets stay open meanwhile. Keys are tried alone until one loads, and then each part that fails is
//! halved. It stops early if the origin is down, by the same rule as a [bulk load](super::bulk).

use std::ops::Range;

use super::bulk::{PROBES, SCATTER};
use super::call::{self, AfterBatch, Load, tickets};
use super::shield::Shield;
use super::{Answer, Ticket};
use crate::error::LoadError;

pub(super) struct Split<E> {
    /// The parts that are left to try, the next one last.
    parts: Vec<Range<usize>>,
    /// The part that was tried last, from its first open load, and how many of its loads were open.
    last: Option<(Range<usize>, usize)>,
    /// That of the last part to fail as a whole.
    error: Option<LoadError<E>>,
    /// Keys that loaded, and that failed for themselves.
    loaded: usize,
    failed: usize,
    probes: usize,
}

impl<E: Send + Sync + 'static> Split<E> {
    pub(super) fn of<K, V>(loads: &mut [Load<'_, K, V, E>]) -> Self {
        loads.iter_mut().for_each(|load| load.after_batch = AfterBatch::Split);
        // Keys that failed before need less proof, which an origin that is still down is spared.
        let probes = if tickets(loads).any(|ticket| ticket.failures() > 0) { 1 } else { PROBES };
        let parts = Vec::from_iter(Some(0..loads.len()));
        Self { parts, last: None, error: None, loaded: 0, failed: 0, probes }
    }

    /// The loads to give the loader next, which are all of them at first.
    pub(super) fn next<'a, 'c, K, V>(
        &mut self,
        loads: &'a mut [Load<'c, K, V, E>],
    ) -> Option<&'a mut [Load<'c, K, V, E>]> {
        if let Some((part, count)) = self.last.take() {
            // A tier may have answered for the first, though the call for the rest failed.
            let telling =
                &loads[part.clone().find(|&it| loads[it].ticket.is_some()).unwrap_or(part.start)];
            match (&telling.ticket, &telling.answer) {
                (None, Some(Answer::Own(Ok(_)))) => self.loaded += count,
                (None, _) => self.failed += count,
                (Some(_), Some(Answer::BatchFailed(error))) => {
                    let middle = part.start.midpoint(part.end);
                    self.parts.extend([middle..part.end, part.start..middle]);
                    self.error = Some(error.clone());
                }
                // The loader takes no batches, or the cache is gone.
                (Some(_), _) => return None,
            }
        }
        if self.is_down() {
            return None;
        }
        let first_open = |mut part: Range<usize>| part.find(|&it| loads[it].ticket.is_some());
        let part = if self.error.is_some() && self.loaded == 0 {
            let from = self.failed.wrapping_mul(SCATTER) % loads.len();
            let probe = first_open(from..loads.len()).or_else(|| first_open(0..from))?;
            probe..probe + 1
        } else {
            let mut parts = std::iter::from_fn(|| self.parts.pop());
            parts.find_map(|part| Some(first_open(part.clone())?..part.end))?
        };
        let loads = &mut loads[part.clone()];
        loads.iter_mut().filter(|it| it.ticket.is_some()).for_each(|load| load.answer = None);
        self.last = Some((part, tickets(loads).count()));
        Some(loads)
    }

    fn is_down(&self) -> bool {
        self.failed >= self.probes * (self.loaded + 1)
    }

    /// Fails the loads that are left of a failed batch. Says whether any key loaded.
    pub(super) fn finish<K: Eq, V>(
        self,
        shield: Option<&Shield<K, V>>,
        loads: &mut [Load<'_, K, V, E>],
    ) -> bool {
        loads.iter_mut().for_each(|load| load.after_batch = AfterBatch::Report);
        if let Some(error) = &self.error {
            call::fail(shield, loads, error, Ticket::fail);
        }
        self.loaded > 0
    }
}
