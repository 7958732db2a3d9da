//! What a write owes once it has unlocked: notices to the listener, and the drop of old values.
//! Both run user code.

use alloc::vec::Vec;

use super::Engine;
use super::shard::{Shard, State, Unlinked};
use crate::engine::reclaim::Quota;
use crate::platform::Platform;
use crate::raw::list::Chain;

/// Values that await their drop stay under this percentage of the budget.
const WAITING_PERCENT: u64 = 3;
/// They may always be this many, so that a small cache does not pay a grace period a write.
const WAITING_FLOOR: u64 = 64;
/// A larger batch saves nothing more, and its slots go cold before they are used again.
const MAX_BATCH: u64 = 128;
/// In a cache of bytes, what waits comes out of the budget, so its batches are smaller.
const BYTES_BATCH_DIVISOR: u64 = 3;
/// A turn hands over the sealed batch and seals the open one, and each may have to be awaited.
const MAX_TURNS: u32 = 3;

/// How much of a shard's retired memory to get back.
#[derive(Clone, Copy)]
pub(super) enum Goal {
    WithinQuota,
    Everything,
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Never waits: a pinned reader leaves the rest to a later call, and then this returns `false`.
    #[inline(never)]
    pub(super) fn reclaim(&self, shard: &Shard<K, V, P::Lock>, goal: Goal) -> bool {
        // Two rounds can end a period, but a pin now and then advances the epoch itself and spoils
        // one, as does a reader that is only passing through. A later write tries again.
        let rounds = match goal {
            _ if cfg!(loom) => 2,
            Goal::WithinQuota => 3,
            Goal::Everything => 64,
        };
        for turn in 1..=MAX_TURNS {
            let awaited = shard.reclaim(&self.grace, |state| match goal {
                Goal::WithinQuota => self.quota(state),
                Goal::Everything => Quota::NONE,
            });
            let Some(period) = awaited else { break };
            if turn < MAX_TURNS && !self.grace.advance(period, rounds, &self.platform) {
                return false;
            }
        }
        true
    }

    /// The size of a batch, of which fewer than three wait in each shard.
    fn quota(&self, state: &State<K, V, P::Lock>) -> Quota {
        let batches = 3 * self.shards.len() as u64;
        let part = |whole: u64| whole / 100 * WAITING_PERCENT;
        let (entries, weight) = if self.is_weighted() {
            let weight = part(self.budget.max()) / batches;
            let weight = if self.heap().is_some() { weight / BYTES_BATCH_DIVISOR } else { weight };
            (u64::from(state.len) * self.shards.len() as u64, weight)
        } else {
            (self.budget.max(), u64::MAX)
        };
        Quota { len: (part(entries).max(WAITING_FLOOR) / batches).min(MAX_BATCH) as u32, weight }
    }
}

/// What is owed to one shard. If it is dropped by a panic, its notices are still delivered.
#[must_use]
pub(super) struct Cleanup<'e, K, V, P: Platform> {
    engine: &'e Engine<K, V, P>,
    unlinked: Unlinked<'e, K, V, P::Lock>,
}

impl<'e, K, V, P: Platform> Cleanup<'e, K, V, P> {
    #[inline]
    pub(super) fn new(
        engine: &'e Engine<K, V, P>,
        shard: &'e Shard<K, V, P::Lock>,
        unreported: Chain,
    ) -> Self {
        Self { engine, unlinked: Unlinked::new(shard, unreported) }
    }

    #[inline(never)]
    pub(super) fn run(mut self) {
        self.report();
        self.reclaim();
    }

    fn report(&mut self) {
        if let Some(listener) = &self.engine.config.listener {
            self.unlinked.report(listener);
        }
    }

    fn reclaim(&self) {
        if self.unlinked.needs_collect {
            self.engine.reclaim(self.unlinked.shard, Goal::WithinQuota);
        }
    }
}

impl<K, V, P: Platform> Drop for Cleanup<'_, K, V, P> {
    fn drop(&mut self) {
        self.report();
    }
}

/// The cleanups of a write that may have touched several shards. They are put off until the cache is
/// back within its budget, so that a panic or a slow listener cannot leave it over.
#[must_use]
pub(crate) struct Cleanups<'e, K, V, P: Platform> {
    first: [Option<Cleanup<'e, K, V, P>>; 2],
    rest: Vec<Cleanup<'e, K, V, P>>,
}

impl<K, V, P: Platform> Default for Cleanups<'_, K, V, P> {
    fn default() -> Self {
        Self { first: [None, None], rest: Vec::new() }
    }
}

impl<'e, K, V, P: Platform> Cleanups<'e, K, V, P> {
    pub(super) fn push(&mut self, cleanup: Option<Cleanup<'e, K, V, P>>) {
        let Some(cleanup) = cleanup else { return };
        if let Some(place) = self.first.iter_mut().find(|place| place.is_none()) {
            *place = Some(cleanup);
        } else if self.rest.try_reserve(1).is_ok() {
            self.rest.push(cleanup);
        } else {
            cleanup.run();
        }
    }

    pub(crate) fn run(mut self) {
        self.first.iter_mut().flatten().chain(&mut self.rest).for_each(Cleanup::report);
        self.first.iter().flatten().chain(&self.rest).for_each(Cleanup::reclaim);
    }
}
