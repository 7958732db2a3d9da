//! Stores saved entries, by the usual commit, where nothing newer is known of their keys.

use alloc::vec::Vec;
use core::time::Duration;

use super::times::Remaining;
use super::{Saved, SavedClock, SavedTimes};
use crate::config::Cost;
use crate::engine::claims::RestoreClaim;
use crate::engine::commit::{Own, Precondition, Timing, Write};
use crate::engine::tags::Tag;
use crate::engine::{Engine, Needs, Writer};
use crate::hash::KeyHash;
use crate::outcome::Refusal;
use crate::platform::Platform;
use crate::policy::Standing;
use crate::raw::blob::is_bytes;
use crate::raw::prefetch::CAN_PREFETCH;
use crate::raw::slot::Shape;
use crate::raw::table::Position;
use crate::time::{Lifetime, Span, Tick};

/// About what an entry of bytes takes of the table, the timers and the sketch, which its weight leaves out.
const INDEX_BYTES: u64 = 24;

/// Enough entries for their page walks to overlap, and few enough for their pages to stay in the TLB.
pub const PREFETCH_BATCH: usize = 16;

/// A restore in progress. Every write and invalidation since it began beats it.
pub struct Restore<'e, K, V, P: Platform> {
    engine: &'e Engine<K, V, P>,
    claim: RestoreClaim<'e, K, V, P>,
}

/// A saved entry that has been weighed, timed and tagged for this cache.
pub struct Prepared<K, V> {
    key: K,
    value: V,
    write: Write,
    standing: Standing,
    remaining: Remaining,
    now: Tick,
}

/// Why a saved entry was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotRestored {
    /// Its time has passed.
    Expired,
    /// Something newer is known of its key.
    Superseded,
    /// The cache has no room for it.
    NoRoom,
}

impl<K, V> Prepared<K, V> {
    /// How much [room](Restore::room) it takes.
    pub fn weight(&self) -> u64 {
        self.write.draft.weight.saturating_add(if is_bytes::<K, V>() { INDEX_BYTES } else { 0 })
    }

    /// Whether it has expired, and is of use only as a fallback.
    pub fn is_stale(&self) -> bool {
        self.remaining == Remaining::Stale
    }

    /// Whether it is to be pinned.
    pub fn is_pinned(&self) -> bool {
        self.standing.is_pinned() && !self.is_stale()
    }
}

impl<'e, K: Eq, V, P: Platform> Restore<'e, K, V, P> {
    pub(crate) fn begin(engine: &'e Engine<K, V, P>) -> Self {
        let (claim, now) = (RestoreClaim::new(engine), engine.now());
        if engine.has_timers_due(now) {
            engine.expire_all(now);
        }
        Self { engine, claim }
    }

    /// Reads the cache's clock.
    pub fn now(&self) -> Tick {
        self.engine.read_clock()
    }

    /// The weight that the cache can take without evicting.
    pub fn room(&self) -> u64 {
        match self.engine.heap() {
            Some(heap) => {
                heap.arena.limit().saturating_sub(heap.arena.used() + heap.headroom()) as u64
            }
            None => self.engine.budget.room(),
        }
    }

    pub(crate) fn prepare(
        &self,
        hash: KeyHash,
        (key, value): (K, V),
        saved: &Saved,
        clock: SavedClock,
    ) -> Result<Prepared<K, V>, NotRestored> {
        let (engine, config, times) = (self.engine, &self.engine.config, saved.times.as_ref());
        let life = times.and_then(|times| times.life(config));
        let lifetime = Lifetime { expire: life, refresh: times.and_then(SavedTimes::refresh_age) };
        let (mut write, own) = (engine.new_write(hash), Own::lifetime(lifetime));
        engine.prepare_for_later(&mut write, &key, &value, own.as_ref(), Timing::Exact);
        if write.draft.is_turned_away {
            return Err(NotRestored::NoRoom);
        }

        let (draft, tags) = (&mut write.draft, &mut write.tags);
        let now = draft.written;
        let remaining = match draft.shape.has(Shape::DEADLINE) {
            true => clock.backdate(draft, times, life, config),
            false if times.and_then(|it| it.idle).is_some_and(|at| clock.has_passed(at)) => None,
            false => Some(Remaining::Live(None)),
        };
        let remaining = remaining.ok_or(NotRestored::Expired)?;
        if let (Some(Cost::LoadTime { .. }), Some(cost)) = (&config.cost, saved.cost) {
            draft.cost = cost;
        }
        if !saved.derived_tags.is_empty() {
            let mut known: Vec<_> = tags.iter().collect();
            known.sort_unstable();
            let saved = saved.derived_tags.iter().copied().map(Tag);
            saved.filter(|tag| known.binary_search(tag).is_err()).for_each(|tag| tags.derive(tag));
        }
        saved.given_tags.iter().for_each(|&tag| tags.give(&[Tag(tag)]));
        Ok(Prepared { key, value, write, standing: saved.standing, remaining, now })
    }

    /// Starts on the cache misses of the commits of the first [`PREFETCH_BATCH`] `entries`. In a large
    /// cache they are most of a restore's time.
    pub fn prefetch<'a>(&self, entries: impl Iterator<Item = &'a Prepared<K, V>>)
    where
        Prepared<K, V>: 'a,
    {
        if !CAN_PREFETCH {
            return;
        }
        // Taking a lock waits for the page walks of earlier prefetches, so they all come last.
        let mut batch = [None; PREFETCH_BATCH];
        for (lines, Prepared { write, .. }) in batch.iter_mut().zip(entries) {
            *lines = Some(self.engine.shard(write.hash).lock().lines(write.draft.hash));
        }
        batch.iter().flatten().flatten().for_each(|line| line.prefetch());
    }

    /// Stores an entry, and evicts for it if need be. If it has a refresh time, it is due once `turn`
    /// has passed, or sooner if it would have been.
    ///
    /// # Errors
    ///
    /// If it was not stored.
    pub fn commit(&self, entry: Prepared<K, V>, turn: Duration) -> Result<(), NotRestored> {
        let (engine, pins) = (self.engine, entry.is_pinned());
        let Prepared { key, value, mut write, standing, remaining, now } = entry;
        if let Remaining::Live(Some(due)) = remaining {
            let due = now.after(due.after(Span::from(turn)));
            write.draft.refresh = due.since(write.draft.written).into();
        }
        if pins {
            engine.enable(Needs::CHECKS);
        }
        let condition = IfUnchanged { claim: &self.claim, key, now, rest: Rest { standing, pins } };
        match engine.commit(engine.shard(write.hash), &mut write, condition, value) {
            Ok(_) => Ok(()),
            Err(refused) => Err(match refused.reason {
                Refusal::Occupied | Refusal::Closed => NotRestored::Superseded,
                Refusal::Expired => NotRestored::Expired,
                _ => NotRestored::NoRoom,
            }),
        }
    }
}

/// Stores a saved value if its key has no entry, and has not changed since the restore began.
struct IfUnchanged<'a, 'e, K, V, P: Platform> {
    claim: &'a RestoreClaim<'e, K, V, P>,
    key: K,
    now: Tick,
    rest: Rest,
}

struct Rest {
    standing: Standing,
    pins: bool,
}

impl<K: Eq, V, P: Platform> Precondition<K, V, P> for IfUnchanged<'_, '_, K, V, P> {
    type Rest = Rest;

    fn key(&self) -> &K {
        &self.key
    }

    fn holds(
        &mut self,
        writer: &mut Writer<'_, K, V, P>,
        old: Option<Position>,
        write: &mut Write,
    ) -> bool {
        // A writer takes its time from the draft, which has been backdated.
        writer.now = self.now;
        let (claims, key) = (&mut writer.state.claims, (write.draft.hash, &self.key));
        old.is_none() && self.claim.allows(claims, key, &write.tags, self.now)
    }

    fn end(self, _: &mut Writer<'_, K, V, P>) -> (K, Rest) {
        (self.key, self.rest)
    }

    fn stored(rest: &Rest, writer: &mut Writer<'_, K, V, P>, write: &Write) {
        let state = &mut *writer.state;
        let slots = state.slab.slots();
        let newest = state.policy.newest(slots);
        let Some(slot) = newest.filter(|slot| slot.header().hash == write.draft.hash) else {
            return;
        };
        state.policy.reinstate(slot, rest.standing, slots);
        if rest.pins && writer.engine.budget.repin(0, slot.weight()).is_ok() {
            state.policy.pin(slot, slots);
            writer.uneven = true;
        }
    }
}
