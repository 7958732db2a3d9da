//! One shard's records of the loads in flight.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::borrow::Borrow;
use core::sync::atomic::{AtomicUsize, Ordering};

use hashbrown::HashTable;
use lock_api::RawMutex;

use super::absences::Absences;
use super::flight::{Boarding, Waiters};
use crate::engine::tags::{Stamp, Tag, TagLog, Tags};
use crate::hash::ShortHash;
use crate::platform::LoadId;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Queued,
    Running,
    /// Not a load: a `compute` that only needs to learn of writes.
    Watching,
    Revoked,
}

struct Record<K, V, R: RawMutex> {
    id: LoadId,
    hash: ShortHash,
    /// Shared with the ticket, which outlives the record, so no key is dropped under the lock.
    key: Arc<K>,
    stage: Stage,
    stamp: Stamp,
    /// Made by the first caller to join. Most loads have none.
    waiters: Option<Waiters<V, R>>,
}

impl<K, V, R: RawMutex> Record<K, V, R> {
    fn is_valid_for<Q: Eq + ?Sized>(&self, hash: ShortHash, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.stage != Stage::Revoked && self.hash == hash && K::borrow(&self.key) == key
    }

    fn is_load_of(&self, hash: ShortHash, key: &K) -> bool
    where
        K: Eq,
    {
        self.stage != Stage::Watching && self.is_valid_for(hash, key)
    }
}

/// What an invalidation of many entries removes.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    All,
    Tagged(Tag),
}

pub(crate) struct Claims<K, V, R: RawMutex> {
    records: HashTable<Record<K, V, R>>,
    pub(crate) absences: Absences<K>,
    log: TagLog,
    /// The invalidations in progress: how many of everything, and which tags.
    clearing: usize,
    sweeping: Vec<Tag>,
    last: LoadId,
}

impl<K, V, R: RawMutex> Default for Claims<K, V, R> {
    fn default() -> Self {
        static SHARDS: AtomicUsize = AtomicUsize::new(0);
        let last = LoadId { shard: SHARDS.fetch_add(1, Ordering::Relaxed), serial: 0 };
        Self {
            records: HashTable::new(),
            absences: Absences::default(),
            log: TagLog::default(),
            clearing: 0,
            sweeping: Vec::new(),
            last,
        }
    }
}

impl<K, V, R: RawMutex> Drop for Claims<K, V, R> {
    fn drop(&mut self) {
        // Unlike the table's own destructor, a drain goes on after a waker panics.
        self.records.drain().for_each(drop);
    }
}

impl<K, V, R: RawMutex> Claims<K, V, R> {
    pub(crate) fn len(&self) -> usize {
        self.records.len()
    }

    pub(super) fn register(&mut self, hash: ShortHash, key: &Arc<K>, stage: Stage) -> LoadId {
        self.last.serial += 1;
        let id = self.last;
        let record =
            Record { id, hash, key: Arc::clone(key), stage, stamp: self.log.now(), waiters: None };
        self.records.insert_unique(hash.widen(), record, |record| record.hash.widen());
        id
    }

    pub(super) fn is_loading(&self, hash: ShortHash, key: &K) -> bool
    where
        K: Eq,
    {
        self.records.find(hash.widen(), |record| record.is_load_of(hash, key)).is_some()
    }

    /// Joins the running load of `key`. One that is only queued is revoked instead: it may be
    /// queued behind the very loader that is asking.
    pub(super) fn join(&mut self, hash: ShortHash, key: &K) -> Option<Boarding<V, R>>
    where
        K: Eq,
    {
        let record = self.records.find_mut(hash.widen(), |record| record.is_load_of(hash, key))?;
        if record.stage == Stage::Queued {
            record.stage = Stage::Revoked;
            return None;
        }
        Some(record.waiters.get_or_insert_with(Waiters::new).board(record.id, self.log.now()))
    }

    #[inline]
    pub(crate) fn revoke<Q: Eq + ?Sized>(&mut self, hash: ShortHash, key: &Q)
    where
        K: Borrow<Q>,
    {
        if self.records.len() + self.absences.len() > 0 {
            self.revoke_among_some(hash, key);
        }
    }

    #[inline(never)]
    fn revoke_among_some<Q: Eq + ?Sized>(&mut self, hash: ShortHash, key: &Q)
    where
        K: Borrow<Q>,
    {
        self.absences.void(hash, key);
        for record in self.records.iter_hash_mut(hash.widen()) {
            if record.is_valid_for(hash, key) {
                record.stage = Stage::Revoked;
            }
        }
    }

    /// Revokes without comparing keys, and so now and then another key's load as well.
    pub(crate) fn revoke_hash(&mut self, hash: ShortHash) {
        let records = self.records.iter_hash_mut(hash.widen()).filter(|record| record.hash == hash);
        records.for_each(|record| record.stage = Stage::Revoked);
    }

    /// Like [`Self::revoke_hash`], but only for `compute`.
    pub(crate) fn revoke_watchers(&mut self, hash: ShortHash) {
        let records = self.records.iter_hash_mut(hash.widen());
        let watchers =
            records.filter(|record| record.hash == hash && record.stage == Stage::Watching);
        watchers.for_each(|record| record.stage = Stage::Revoked);
    }

    pub(crate) fn revoke_all(&mut self) {
        self.records.iter_mut().for_each(|record| record.stage = Stage::Revoked);
    }

    /// Until [`Self::end_sweep`], no load stores a value in `scope`: it may have been built from an
    /// entry that the sweep had not reached.
    pub(crate) fn begin_sweep(&mut self, scope: Scope) {
        match scope {
            Scope::All => self.clearing += 1,
            Scope::Tagged(tag) => {
                self.sweeping.push(tag);
                self.log_invalidation(tag);
            }
        }
    }

    pub(crate) fn end_sweep(&mut self, scope: Scope) {
        match scope {
            Scope::All => {
                self.clearing -= 1;
                self.revoke_all();
                self.absences.void_all();
            }
            Scope::Tagged(tag) => {
                let index = self.sweeping.iter().position(|&swept| swept == tag);
                self.sweeping.swap_remove(index.expect("a sweep ends once"));
                self.log_invalidation(tag);
            }
        }
    }

    fn log_invalidation(&mut self, tag: Tag) {
        if !self.records.is_empty() {
            self.log.push(tag);
        }
    }

    /// If one of `tags` was invalidated during a load, the stamp of the last waiter from before.
    pub(super) fn overtaken(&mut self, hash: ShortHash, id: LoadId, tags: &Tags) -> Option<Stamp> {
        let Record { stamp, stage, .. } = *self.record(hash, id);
        let swept = self.clearing > 0 || tags.iter().any(|tag| self.sweeping.contains(&tag));
        // A `compute` in a listener would otherwise retry for as long as its own caller sweeps.
        let swept = (swept && stage != Stage::Watching).then(|| self.log.now());
        self.log.overtaken(stamp, tags).or(swept)
    }

    fn record(&mut self, hash: ShortHash, id: LoadId) -> &mut Record<K, V, R> {
        let record = self.records.find_mut(hash.widen(), |record| record.id == id);
        record.expect("a ticket has its record")
    }

    pub(super) fn stage(&mut self, hash: ShortHash, id: LoadId) -> &mut Stage {
        &mut self.record(hash, id).stage
    }

    /// Joins the load of a ticket's own holder, revoked or not.
    pub(super) fn join_own(&mut self, hash: ShortHash, id: LoadId) -> Boarding<V, R> {
        let record = self.record(hash, id);
        record.waiters.get_or_insert_with(Waiters::new).board(id, record.stamp)
    }

    /// Ends a record. Its waiters must be woken, or dropped, after the lock is released.
    pub(super) fn remove(&mut self, hash: ShortHash, id: LoadId) -> Option<Waiters<V, R>> {
        let entry = self.records.find_entry(hash.widen(), |record| record.id == id);
        let waiters = entry.ok().expect("a ticket has its record").remove().0.waiters;
        if self.records.is_empty() {
            self.log.clear();
        }
        waiters
    }
}
