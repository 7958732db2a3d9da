//! Walks over the entries beside writers, a bucket's worth in each pin.
//!
//! A walk goes in hash order, which a resize does not disturb, so it meets a key that stays in the
//! cache throughout exactly once.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::fmt;
use core::iter::FusedIterator;

use super::cleanup::Cleanups;
use super::invalidate::Sweep;
use super::{Engine, Shard};
use crate::engine::claims::{Revoker, Scope};
use crate::hash::{KeyHash, ShortHash};
use crate::platform::Platform;
use crate::raw::payload::Entry;

/// The first hash that a walk has not covered yet.
#[derive(Clone, Copy)]
struct Cursor {
    shard: usize,
    hash: ShortHash,
}

impl Cursor {
    const START: Self = Self { shard: 0, hash: ShortHash(0) };
}

/// Some entries of one shard, live or kept as fallbacks, which stay readable while the step lasts.
struct Step<'v, 'e, K, V, P: Platform> {
    shard: &'e Shard<K, V, P::Lock>,
    entries: Vec<Entry<'v, K, V>>,
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Shows `visit` the next few entries. `None` once the walk is over.
    fn step<'e, R>(
        &'e self,
        cursor: &mut Cursor,
        visit: impl FnOnce(Step<'_, 'e, K, V, P>) -> R,
    ) -> Option<R>
    where
        K: Eq,
    {
        let shard = self.shards.get(cursor.shard)?;
        let (now, view) = (self.now(), self.view(shard));
        let mut entries = Vec::new();
        *cursor = match view.scan(cursor.hash, |entry| entries.push(entry)) {
            Some(hash) => Cursor { hash, ..*cursor },
            None => Cursor { shard: cursor.shard + 1, ..Cursor::START },
        };
        let kept = |entry| match view.follow(entry, |slot| slot.expiry(now)) {
            Ok((live, _)) => Some(live),
            Err(expired) => expired.slot.is_kept(now).then_some(expired),
        };
        let entries = entries.into_iter().filter_map(kept).collect();
        Some(visit(Step { shard, entries }))
    }

    pub(crate) fn iter(&self) -> Iter<'_, K, V, P> {
        Iter { engine: self, cursor: Cursor::START, keys: Vec::new() }
    }

    /// Returns how many entries were removed.
    pub(crate) fn invalidate_if(&self, mut matches: impl FnMut(&K, &V) -> bool) -> usize
    where
        K: Eq,
    {
        // A load has no value to judge yet, so none of them may land.
        let _sweep = Sweep::begin(self, Scope::Matching);
        let (mut cursor, mut removed) = (Cursor::START, 0);
        loop {
            // Outlives the step, so that the listener runs unpinned.
            let mut cleanups = Cleanups::default();
            let more = self.step(&mut cursor, |Step { shard, entries }| {
                for entry in entries.iter().filter(|entry| matches(&entry.key(), &entry.value())) {
                    // By key, since a `compute` may have built on the value meanwhile.
                    let mut writer = self.writer(shard, self.now());
                    let (hash, key) = (entry.slot.header().hash, &*entry.key());
                    removed += usize::from(writer.invalidate(hash, key, Revoker::Observer));
                    cleanups.push(writer.release());
                }
            });
            cleanups.run();
            if more.is_none() {
                return removed;
            }
        }
    }

    pub(crate) fn hottest(&self, count: usize) -> Vec<K>
    where
        K: Clone + Eq,
    {
        let (mut best, mut serial) = (BTreeMap::new(), 0usize);
        let mut rank = |Step { shard, mut entries }: Step<'_, '_, K, V, P>| {
            let now = self.now();
            entries.retain(|entry| entry.slot.is_live(now));
            let state = shard.lock();
            let heats: Vec<_> = entries.iter().map(|entry| state.policy.heat(entry.slot)).collect();
            drop(state);
            for (entry, heat) in entries.iter().zip(heats) {
                let coldest = best.first_key_value().map(|(&(heat, _), _)| heat);
                if best.len() < count || coldest.is_some_and(|coldest| heat > coldest) {
                    serial += 1;
                    best.insert((heat, serial), K::clone(&entry.key()));
                }
                if best.len() > count {
                    best.pop_first();
                }
            }
        };
        let mut cursor = Cursor::START;
        while self.step(&mut cursor, &mut rank).is_some() {}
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
            let shard = self.cursor.shard;
            self.engine.step(&mut self.cursor, |step| {
                for entry in step.entries {
                    // A key that was removed and stored again during the step can be in it twice.
                    if self.keys.iter().all(|(_, key)| *key != *entry.key()) {
                        let hash = KeyHash::from_parts(shard, entry.slot.header().hash);
                        self.keys.push((hash, K::clone(&entry.key())));
                    }
                }
            })?;
        }
    }
}

impl<K: Clone + Eq, V: Clone, P: Platform> FusedIterator for Iter<'_, K, V, P> {}

impl<K, V, P: Platform> fmt::Debug for Iter<'_, K, V, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}
