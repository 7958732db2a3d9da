//! Walks over the entries beside writers, holding those of one hash at a time.
//!
//! A walk goes in hash order, which a resize does not disturb, so it meets a key that stays in the
//! cache throughout exactly once.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::fmt;
use core::iter::FusedIterator;

use super::cleanup::Cleanups;
use super::invalidate::Sweep;
use super::shard::Held;
use super::{Engine, Shard, Writer};
use crate::engine::claims::{Revoker, Scope};
use crate::hash::{KeyHash, ShortHash};
use crate::platform::Platform;
use crate::raw::table::Position;
use crate::time::Tick;

const BUCKETS_PER_HOLD: usize = 8;
/// Writers that keep a table shrinking and growing could restart a walk of its buckets for ever. So after this
/// many starts it takes one hold, as each of those resizes did.
const MAX_STARTS: u32 = 8;

/// The first hash that a walk has not covered yet.
#[derive(Clone, Copy)]
struct Cursor {
    shard: usize,
    hash: ShortHash,
}

impl Cursor {
    const START: Self = Self { shard: 0, hash: ShortHash(0) };
}

/// The entries of one hash, live or kept as fallbacks: nearly always one.
struct Step<'e, K, V, P: Platform> {
    shard: &'e Shard<K, V, P::Lock>,
    entries: Vec<Held<'e, K, V>>,
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// The entries of the next hash, if it is near the cursor. `None` once the walk is over.
    fn step(&self, cursor: &mut Cursor) -> Option<Step<'_, K, V, P>> {
        let shard = self.shards.next_from(cursor.shard)?;
        let now = self.now();
        let state = shard.lock();
        let (mut lowest, from) = (None, cursor.hash);
        let next_home = state.table.buckets().and_then(|buckets| {
            buckets.scan(from, |handle, in_range| {
                let hash = state.slot(handle).header().hash;
                if in_range(hash) {
                    lowest = Some(hash.0.min(lowest.unwrap_or(u32::MAX)));
                }
            })
        });
        *cursor = match lowest.map_or(next_home, |hash| hash.checked_add(1).map(ShortHash)) {
            Some(hash) => Cursor { shard: shard.index, hash },
            None => Cursor { shard: shard.index + 1, ..Cursor::START },
        };
        let mut entries = Vec::new();
        if let Some((hash, buckets)) = lowest.map(ShortHash).zip(state.table.buckets()) {
            buckets.probe(hash, |position| {
                let slot = state.slot(position.handle);
                if slot.header().hash == hash && slot.is_kept(now) {
                    entries.push(self.hold(shard, &state, position));
                }
                None::<()>
            });
        }
        Some(Step { shard, entries })
    }

    /// Shows `visit` every entry that stays throughout, at least once, in short holds of the locks. Each hold
    /// is at the time `now`, and starts with `begin`.
    pub(super) fn for_each_position(
        &self,
        now: impl Fn() -> Tick,
        begin: impl Fn(&mut Writer<'_, K, V, P>),
        visit: impl Fn(&mut Writer<'_, K, V, P>, Position),
    ) {
        for shard in self.shards.iter() {
            let (mut next, mut generation, mut starts) = (0, None, 0);
            loop {
                let mut writer = self.writer(shard, now());
                begin(&mut writer);
                let (table, buckets) = (&writer.state.table, writer.state.table.bucket_count());
                if generation.replace(table.generation()) != Some(table.generation()) {
                    // A resize moved every entry.
                    (next, starts) = (0, starts + 1);
                }
                let end = if starts > MAX_STARTS {
                    buckets
                } else {
                    buckets.min(next + BUCKETS_PER_HOLD)
                };
                for index in next..end {
                    writer
                        .state
                        .table
                        .positions_in(index)
                        .for_each(|position| visit(&mut writer, position));
                }
                writer.finish();
                next = end;
                if next == buckets {
                    break;
                }
            }
        }
    }

    pub(crate) fn iter(&self) -> Iter<'_, K, V, P> {
        Iter { engine: self, cursor: Cursor::START, keys: Vec::new() }
    }

    /// Returns how many entries were removed.
    pub(crate) fn invalidate_if(&self, matches: impl FnMut(&K, &V) -> bool) -> usize
    where
        K: Eq,
    {
        // A load has no value to judge yet, so none of them may land.
        let _sweep = Sweep::begin(self, Scope::Matching);
        self.remove_matching(matches)
    }

    /// Shows `each` the keys of the entries with `hash` in the shard at `index`.
    pub(super) fn keys_with_hash(&self, index: usize, hash: ShortHash, mut each: impl FnMut(&K)) {
        let step = self.step(&mut Cursor { shard: index, hash });
        for held in step.iter().flat_map(|step| &step.entries) {
            if held.slot().header().hash == hash {
                each(&held.entry().key());
            }
        }
    }

    /// Invalidates each key whose entry `matches`, and returns how many were live.
    pub(super) fn remove_matching(&self, mut matches: impl FnMut(&K, &V) -> bool) -> usize
    where
        K: Eq,
    {
        let (mut cursor, mut removed) = (Cursor::START, 0);
        while let Some(Step { shard, entries }) = self.step(&mut cursor) {
            let mut cleanups = Cleanups::default();
            for entry in entries
                .iter()
                .map(Held::entry)
                .filter(|entry| matches(&entry.key(), &entry.value()))
            {
                // By key, since a `compute` may have built on the value meanwhile.
                let mut writer = self.writer(shard, self.now());
                let (hash, key) = (entry.slot.header().hash, &*entry.key());
                removed += usize::from(writer.invalidate(hash, key, Revoker::Observer));
                cleanups.push(writer.release());
            }
            // First, so that the cleanups can drop them.
            drop(entries);
            cleanups.run();
        }
        removed
    }

    pub(crate) fn hottest(&self, count: usize) -> Vec<K>
    where
        K: Clone + Eq,
    {
        let (mut best, mut serial) = (BTreeMap::new(), 0usize);
        let mut cursor = Cursor::START;
        while let Some(Step { shard, entries }) = self.step(&mut cursor) {
            let now = self.now();
            let live = entries
                .into_iter()
                .filter_map(|held| self.follow(shard, held, |slot| slot.expiry(now)).ok());
            for (held, _) in live {
                let (entry, heat) = (held.entry(), shard.lock().policy.heat(held.slot()));
                let coldest = best.first_key_value().map(|(&(heat, _), _)| heat);
                if best.len() < count || coldest.is_some_and(|coldest| heat > coldest) {
                    serial += 1;
                    best.insert((heat, serial), K::clone(&entry.key()));
                }
                if best.len() > count {
                    best.pop_first();
                }
            }
        }
        best.into_values().rev().collect()
    }
}

/// Copies of a cache's entries. See [`Cache::iter`](crate::Cache::iter).
pub struct Iter<'c, K, V, P: Platform> {
    engine: &'c Engine<K, V, P>,
    cursor: Cursor,
    /// The rest of the last step. Values are read as their turn comes, to be live and current.
    keys: Vec<(KeyHash, K)>,
}

impl<K: Clone + Eq, V: Clone, P: Platform> Iterator for Iter<'_, K, V, P> {
    type Item = (K, V);

    fn next(&mut self) -> Option<(K, V)> {
        loop {
            while let Some((hash, key)) = self.keys.pop() {
                if let Some(value) = self.engine.peek(hash, &key, V::clone) {
                    return Some((key, value));
                }
            }
            let Step { shard, entries } = self.engine.step(&mut self.cursor)?;
            for entry in entries.iter().map(Held::entry) {
                let hash = KeyHash::from_parts(shard.index, entry.slot.header().hash);
                self.keys.push((hash, K::clone(&entry.key())));
            }
        }
    }
}

impl<K: Clone + Eq, V: Clone, P: Platform> FusedIterator for Iter<'_, K, V, P> {}

impl<K, V, P: Platform> fmt::Debug for Iter<'_, K, V, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}
