//! Lets writes and invalidations beat a restore, which learns its keys only as it reads them.
//!
//! A restore cannot hold a ticket for a key that it has not read yet. So from its start to its end,
//! each shard logs the keys that are written, loaded or invalidated, and the tags that are
//! invalidated. The restore stores an entry only if, in the same hold of the lock, the log has neither
//! its key nor a tag of it. An invalidation of all, or by a predicate, covers every entry.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

use hashbrown::HashTable;
use lock_api::RawMutex;

use super::{Claims, Recalled, Scope};
use crate::engine::Engine;
use crate::engine::tags::{Tag, Tags};
use crate::hash::{SPREAD, ShortHash};
use crate::platform::{LoadId, Platform};
use crate::time::Tick;

/// A log's set of hashes is exact up to this many. It then becomes a bitmap of about the same size.
const MOST_EXACT: usize = 14_336;
const BITMAP_BITS: usize = 1 << 20;

/// A set of hashes in bounded memory. It never forgets one, and once it is large it may invent some.
enum Hashes {
    Exact(HashTable<u64>),
    Bitmap(Box<[u64]>),
}

impl Default for Hashes {
    fn default() -> Self {
        Self::Exact(HashTable::new())
    }
}

impl Hashes {
    fn insert(&mut self, hash: u64) {
        match self {
            Self::Exact(table) if table.len() < MOST_EXACT => {
                table.entry(hash, |&it| it == hash, |&it| it).or_insert(hash);
            }
            Self::Exact(table) => {
                let mut bitmap = Self::Bitmap(vec![0; BITMAP_BITS / 64].into());
                table.drain().chain([hash]).for_each(|hash| bitmap.insert(hash));
                *self = bitmap;
            }
            Self::Bitmap(words) => {
                let (word, bit) = Self::place(hash);
                words[word] |= bit;
            }
        }
    }

    #[inline]
    fn contains(&self, hash: u64) -> bool {
        match self {
            Self::Exact(table) => table.find(hash, |&it| it == hash).is_some(),
            Self::Bitmap(words) => {
                let (word, bit) = Self::place(hash);
                words[word] & bit != 0
            }
        }
    }

    fn place(hash: u64) -> (usize, u64) {
        let index = (hash.wrapping_mul(SPREAD) >> (u64::BITS - BITMAP_BITS.ilog2())) as usize;
        (index / 64, 1 << (index % 64))
    }
}

/// What has changed in one shard since one restore began.
struct Log {
    restore: LoadId,
    keys: Hashes,
    tags: Hashes,
    covers_all: bool,
}

/// One shard's logs. They are a boxed slice, since nearly always there is none.
#[derive(Default)]
pub(super) struct RestoreLogs(Box<[Log]>);

impl RestoreLogs {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn log_key(&mut self, hash: ShortHash) {
        self.0.iter_mut().for_each(|log| log.keys.insert(hash.widen()));
    }

    pub(super) fn log_sweep(&mut self, scope: Scope) {
        self.0.iter_mut().for_each(|log| match scope {
            Scope::Tagged(Tag(tag)) => log.tags.insert(tag),
            Scope::All | Scope::Matching => log.covers_all = true,
        });
    }

    fn change(&mut self, change: impl FnOnce(&mut Vec<Log>)) {
        let mut logs = core::mem::take(&mut self.0).into_vec();
        change(&mut logs);
        self.0 = logs.into();
    }
}

/// A restore's log in every shard, which stands in for a ticket for each of its keys.
pub(in crate::engine) struct RestoreClaim<'e, K, V, P: Platform> {
    engine: &'e Engine<K, V, P>,
    id: LoadId,
}

impl<'e, K, V, P: Platform> RestoreClaim<'e, K, V, P> {
    pub(in crate::engine) fn new(engine: &'e Engine<K, V, P>) -> Self {
        // An invalidation passes over a shard that has not been built.
        engine.shards.build_all();
        let id = engine.shards[0].lock().claims.next_id();
        for shard in engine.shards.iter() {
            let claims = &mut shard.lock().claims;
            let (keys, tags) = Default::default();
            let log = Log { restore: id, keys, tags, covers_all: false };
            claims.restores.change(|logs| logs.push(log));
            // Those in progress will return after the restore began.
            let running: Vec<_> = claims.running_sweeps().collect();
            running.into_iter().for_each(|scope| claims.restores.log_sweep(scope));
        }
        Self { engine, id }
    }

    /// Whether a saved value with `tags` may be stored for `key`, which has no entry. `claims` are
    /// those of its shard.
    pub(in crate::engine) fn allows<R: RawMutex>(
        &self,
        claims: &mut Claims<K, V, R>,
        (hash, key): (ShortHash, &K),
        tags: &Tags,
        now: Tick,
    ) -> bool
    where
        K: Eq,
    {
        let log = claims.restores.0.iter().find(|log| log.restore == self.id);
        let log = log.expect("a restore has a log in every shard");
        let is_overtaken = log.covers_all
            || log.keys.contains(hash.widen())
            || !tags.is_empty() && tags.iter().any(|Tag(tag)| log.tags.contains(tag));
        // A load that is running or has failed is no obstacle: the origin may be down.
        !(is_overtaken
            || claims.len() > 0 && claims.is_being_written(hash)
            || claims.turns.last(hash, key).is_some()
            || claims.absences.len() > 0
                && matches!(claims.absences.recall(hash, key, now), Some(Recalled::Absent)))
    }
}

impl<K, V, P: Platform> Drop for RestoreClaim<'_, K, V, P> {
    fn drop(&mut self) {
        for shard in self.engine.shards.iter() {
            shard.lock().claims.restores.change(|logs| logs.retain(|log| log.restore != self.id));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_that_outgrows_its_table_forgets_nothing_and_invents_little() {
        let (mut set, count) = (Hashes::default(), MOST_EXACT as u32 + 100);
        let hash = |number| ShortHash(number).widen();
        (0..count).for_each(|number| set.insert(hash(number)));
        assert!(matches!(set, Hashes::Bitmap(_)));
        assert!((0..count).all(|number| set.contains(hash(number))));
        assert!((count..count + 10_000).filter(|&number| set.contains(hash(number))).count() < 300);
    }
}
