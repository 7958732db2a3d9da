//! One shard's records of the claims on its keys.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering};

use equivalent::Equivalent;
use hashbrown::HashTable;
use lock_api::RawMutex;

use super::absences::Absences;
use super::flight::{Boarding, Waiters};
use super::key_sweep::KeySweeps;
use super::notices::Notices;
use super::restores::RestoreLogs;
use super::turns::Turns;
use crate::engine::tags::{Stamp, Tag, TagLog, Tags};
use crate::hash::ShortHash;
use crate::platform::LoadId;
use crate::raw::spare_arc::SpareArc;
use crate::time::Tick;

/// Room for this many is kept, so that ordinary loads allocate none.
const FEW_RECORDS: usize = 32;

/// What a ticket's holder is doing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// A reload that has not started.
    Queued,
    Loading,
    /// A load that has run for too long. It may still store its value, but nobody joins it.
    Overdue,
    /// A load that nobody joins, since its value may be for its own caller alone.
    Apart,
    /// Running a `compute` closure.
    Computing,
    /// Writing to the origin, before the cache.
    Writing,
}

/// What kind of write revoked a ticket.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Revoker {
    /// It replaced or removed the key's value without a look at it.
    Blind,
    /// Its outcome may depend on the value.
    Observer,
    /// Another `compute`.
    Compute,
    /// A load. It may have read the origin before a write in progress, and so spares those.
    Load,
}

struct Record<K, V, R: RawMutex> {
    serial: u64,
    hash: ShortHash,
    /// Shared with the ticket, which outlives the record, so no key is dropped under the lock.
    key: Arc<K>,
    role: Role,
    /// The first write that came since the claim.
    revoker: Option<Revoker>,
    overdue_at: Tick,
    stamp: Stamp,
    /// Made by the first caller to join. Most loads have none.
    waiters: Option<Waiters<V, R>>,
}

impl<K, V, R: RawMutex> Record<K, V, R> {
    fn is_valid_for<Q: Equivalent<K> + ?Sized>(&self, hash: ShortHash, key: &Q) -> bool {
        self.revoker.is_none() && self.hash == hash && key.equivalent(&self.key)
    }

    /// Marks a load as overdue if its time has come, and then returns one, to be counted.
    #[inline]
    fn age(&mut self, now: Tick) -> u64 {
        let is_late = self.overdue_at <= now && self.role == Role::Loading;
        if is_late {
            self.role = Role::Overdue;
        }
        is_late.into()
    }
}

/// What has happened to a ticket's key since its claim.
pub(super) struct Status {
    pub(super) revoker: Option<Revoker>,
    /// If its value's tags were invalidated, the stamp of the last waiter from before.
    pub(super) overtaken: Option<Stamp>,
    pub(super) has_waiters: bool,
}

impl Status {
    #[inline]
    pub(super) fn is_valid(&self) -> bool {
        self.revoker.is_none() && self.overtaken.is_none()
    }
}

/// Those who wait when a ticket ends. They must be woken, or dropped, after the lock is released.
pub(super) struct Ended<V, R: RawMutex> {
    pub(super) waiters: Option<Waiters<V, R>>,
    /// Those of older, overdue loads of the key, who are better off claiming it again.
    _stranded: Vec<Waiters<V, R>>,
}

/// What an invalidation of many entries removes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    All,
    /// Those that a predicate picks.
    Matching,
    Tagged(Tag),
}

pub(crate) struct Claims<K, V, R: RawMutex> {
    records: HashTable<Record<K, V, R>>,
    pub(crate) absences: Absences<K>,
    pub(super) restores: RestoreLogs,
    pub(super) turns: Turns<K, V, R>,
    pub(super) spare_key: SpareArc<K>,
    pub(super) notices: Notices<V, R>,
    pub(super) key_sweeps: Option<Box<KeySweeps<K>>>,
    /// Set once the cache stores nothing more.
    pub(crate) is_closed: bool,
    log: TagLog,
    /// The invalidations in progress. Those that cover every value are only counted, so that a cache
    /// can be emptied with no memory.
    wide_sweeps: u32,
    swept_tags: Vec<Tag>,
    /// How many have begun or ended.
    sweep_events: u32,
    last: LoadId,
    overdue: u64,
}

impl<K, V, R: RawMutex> Default for Claims<K, V, R> {
    fn default() -> Self {
        static SHARDS: AtomicUsize = AtomicUsize::new(0);
        Self {
            records: HashTable::new(),
            absences: Absences::default(),
            restores: RestoreLogs::default(),
            turns: Turns::default(),
            spare_key: SpareArc::NONE,
            notices: Notices::default(),
            key_sweeps: None,
            is_closed: false,
            log: TagLog::default(),
            wide_sweeps: 0,
            swept_tags: Vec::new(),
            sweep_events: 0,
            last: LoadId { shard: SHARDS.fetch_add(1, Ordering::Relaxed), serial: 0 },
            overdue: 0,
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

    /// The keys of the tickets that have not been revoked.
    pub(super) fn keys(&self) -> impl Iterator<Item = (ShortHash, &Arc<K>)> {
        self.records.iter().filter(|it| it.revoker.is_none()).map(|it| (it.hash, &it.key))
    }

    /// Gives a record another copy of its key. The old one must have another owner.
    pub(super) fn set_key(&mut self, hash: ShortHash, id: LoadId, key: &Arc<K>) {
        self.record(hash, id).key = Arc::clone(key);
    }

    /// How many loads have ever been overdue.
    pub(crate) fn count_overdue(&mut self, now: Tick) -> u64 {
        self.overdue += self.records.iter_mut().map(|record| record.age(now)).sum::<u64>();
        self.overdue
    }

    #[inline]
    pub(super) fn next_id(&mut self) -> LoadId {
        self.last.serial += 1;
        self.last
    }

    #[inline(always)]
    pub(super) fn register(
        &mut self,
        hash: ShortHash,
        key: &Arc<K>,
        role: Role,
        overdue_at: Tick,
    ) -> LoadId {
        let (id, key, stamp) = (self.next_id(), Arc::clone(key), self.log.now());
        let (serial, revoker, waiters) = (id.serial, None, None);
        let record = Record { serial, hash, key, role, revoker, overdue_at, stamp, waiters };
        self.records.insert_unique(hash.widen(), record, |record| record.hash.widen());
        id
    }

    /// The load of `key` that is queued, or running and not overdue.
    fn current(&mut self, hash: ShortHash, key: &K, now: Tick) -> Option<&mut Record<K, V, R>>
    where
        K: Eq,
    {
        self.overdue += self.with_hash(hash).map(|record| record.age(now)).sum::<u64>();
        self.records.find_mut(hash.widen(), |record| {
            matches!(record.role, Role::Queued | Role::Loading) && record.is_valid_for(hash, key)
        })
    }

    /// If `key` is being loaded, when that load will be overdue: never, while it is queued.
    pub(super) fn loading_until(&mut self, hash: ShortHash, key: &K, now: Tick) -> Option<Tick>
    where
        K: Eq,
    {
        self.current(hash, key, now).map(|record| record.overdue_at)
    }

    /// Joins the running load of `key`. One that is only queued is revoked instead: it may be
    /// queued behind the very loader that is asking.
    #[inline]
    pub(super) fn join(&mut self, hash: ShortHash, key: &K, now: Tick) -> Option<Boarding<V, R>>
    where
        K: Eq,
    {
        if self.records.is_empty() {
            return None;
        }
        let (last, stamp) = (self.last, self.log.now());
        let record = self.current(hash, key, now)?;
        if record.role == Role::Queued {
            record.revoker = Some(Revoker::Load);
            return None;
        }
        let id = LoadId { serial: record.serial, ..last };
        Some(record.waiters.get_or_insert_with(Waiters::new).board(id, stamp))
    }

    pub(super) fn give_up_on(&mut self, hash: ShortHash, id: LoadId) {
        let last = self.last;
        let mut records = self.with_hash(hash);
        let record = records.find(|record| LoadId { serial: record.serial, ..last } == id);
        let aged = record.map_or(0, |record| record.age(Tick::NEVER));
        drop(records);
        self.overdue += aged;
    }

    /// Joins the load of a ticket's own holder, revoked or not.
    pub(super) fn join_own(&mut self, hash: ShortHash, id: LoadId) -> Boarding<V, R> {
        let record = self.record(hash, id);
        record.waiters.get_or_insert_with(Waiters::new).board(id, record.stamp)
    }

    /// Sets a load running, and says whether it is still valid.
    pub(super) fn start(&mut self, hash: ShortHash, id: LoadId, overdue_at: Tick) -> bool {
        let record = self.record(hash, id);
        record.overdue_at = overdue_at;
        if record.role == Role::Queued {
            record.role = Role::Loading;
        }
        record.revoker.is_none()
    }

    /// How many tickets, absences and restores a write may have to tell.
    #[inline(always)]
    fn revocable(&self) -> usize {
        self.records.len() + self.absences.len() + self.restores.len()
    }

    /// Whether a write or a `compute` of a key with `hash` is on its way to the cache.
    pub(crate) fn is_being_written(&mut self, hash: ShortHash) -> bool {
        self.with_hash(hash).any(|record| matches!(record.role, Role::Writing | Role::Computing))
    }

    /// Revokes the tickets of `key`, and forgets its absence.
    #[inline(always)]
    pub(crate) fn revoke<Q: Equivalent<K> + ?Sized>(
        &mut self,
        hash: ShortHash,
        key: &Q,
        by: Revoker,
    ) {
        if self.revocable() > 0 {
            self.revoke_if(hash, key, by, move |role, _| {
                by != Revoker::Load || role != Role::Writing
            });
        }
    }

    /// [`Self::revoke`] for the holder of one of those tickets, which is about to end.
    #[inline(always)]
    pub(super) fn revoke_others(&mut self, hash: ShortHash, key: &K, by: Revoker)
    where
        K: Eq,
    {
        if self.revocable() > 1 {
            self.revoke(hash, key, by);
        }
    }

    /// [`Self::revoke_others`] for a compute, which spares those that it runs `inside`.
    pub(super) fn revoke_for_compute(
        &mut self,
        hash: ShortHash,
        key: &K,
        inside: impl Fn(LoadId) -> bool,
    ) where
        K: Eq,
    {
        if self.revocable() > 1 {
            self.revoke_if(hash, key, Revoker::Compute, |role, id| {
                role != Role::Computing || !inside(id)
            });
        }
    }

    /// [`Self::revoke`] for loads alone, by a call that leaves the key's value as it is.
    pub(super) fn revoke_loads(&mut self, hash: ShortHash, key: &K)
    where
        K: Eq,
    {
        self.revoke_if(hash, key, Revoker::Load, |role, _| {
            !matches!(role, Role::Computing | Role::Writing)
        });
    }

    #[inline(never)]
    fn revoke_if<Q>(
        &mut self,
        hash: ShortHash,
        key: &Q,
        by: Revoker,
        picks: impl Fn(Role, LoadId) -> bool,
    ) where
        Q: Equivalent<K> + ?Sized,
    {
        self.absences.void(hash, key);
        self.restores.log_key(hash);
        let last = self.last;
        for record in self.with_hash(hash) {
            let id = LoadId { serial: record.serial, ..last };
            if record.is_valid_for(hash, key) && picks(record.role, id) {
                record.revoker = Some(by);
            }
        }
    }

    /// Revokes without comparing keys, and so now and then another key's ticket as well.
    pub(crate) fn revoke_hash(&mut self, hash: ShortHash) {
        self.restores.log_key(hash);
        self.with_hash(hash).for_each(|record| _ = record.revoker.get_or_insert(Revoker::Observer));
    }

    /// Until [`Self::end_sweep`], no load stores a value in `scope`: it may have been built from an
    /// entry that the sweep had not reached.
    pub(crate) fn begin_sweep(&mut self, scope: Scope) {
        self.restores.log_sweep(scope);
        self.sweep_events = self.sweep_events.wrapping_add(1);
        let Scope::Tagged(tag) = scope else { return self.wide_sweeps += 1 };
        self.swept_tags.push(tag);
        self.log_invalidation(tag);
    }

    pub(crate) fn end_sweep(&mut self, scope: Scope) {
        self.sweep_events = self.sweep_events.wrapping_add(1);
        if let Scope::Tagged(tag) = scope {
            let index = self.swept_tags.iter().position(|&swept| swept == tag);
            self.swept_tags.swap_remove(index.expect("a sweep ends once"));
            return self.log_invalidation(tag);
        }
        self.wide_sweeps -= 1;
        self.absences.void_all();
        // A predicate has judged what a `compute` builds on, but not the values that are on their way.
        for record in &mut self.records {
            if scope == Scope::All || record.role != Role::Computing {
                record.revoker.get_or_insert(Revoker::Observer);
            }
        }
    }

    /// The scopes of the invalidations in progress.
    pub(super) fn running_sweeps(&self) -> impl Iterator<Item = Scope> {
        let by_key = self.key_sweeps.as_ref().is_some_and(|sweeps| sweeps.is_running());
        let wide = (self.wide_sweeps > 0 || by_key).then_some(Scope::Matching);
        self.swept_tags.iter().copied().map(Scope::Tagged).chain(wide)
    }

    /// A mark that is the same at two times only if no sweep ran in between. `None` during one.
    pub(super) fn between_sweeps(&self) -> Option<u32> {
        (self.wide_sweeps == 0 && self.swept_tags.is_empty()).then_some(self.sweep_events)
    }

    fn log_invalidation(&mut self, tag: Tag) {
        if !self.records.is_empty() {
            self.log.push(tag);
        }
    }

    /// The status of a ticket whose value has `tags`.
    #[inline(always)]
    pub(super) fn status(&mut self, hash: ShortHash, id: LoadId, tags: &Tags) -> Status {
        let record = self.record(hash, id);
        let (Record { stamp, role, revoker, .. }, has_waiters) =
            (&*record, record.waiters.is_some());
        let (stamp, role, revoker) = (*stamp, *role, *revoker);
        let covers = |&swept: &Tag| tags.iter().any(|tag| tag == swept);
        // A `compute` cannot slip behind a sweep, which removes by key or by lineage.
        let swept =
            role != Role::Computing && (self.wide_sweeps > 0 || self.swept_tags.iter().any(covers));
        let overtaken = self.log.overtaken(stamp, tags).or(swept.then(|| self.log.now()));
        Status { revoker, overtaken, has_waiters }
    }

    /// Ends a record. `None` if nobody waits.
    #[inline(always)]
    pub(super) fn end(&mut self, hash: ShortHash, id: LoadId, now: Tick) -> Option<Ended<V, R>> {
        let entry = self.records.find_entry(hash.widen(), |record| record.serial == id.serial);
        let mut record = entry.ok().expect("a ticket has its record").remove().0;
        self.overdue += record.age(now);
        if let Some(sweeps) = &mut self.key_sweeps {
            sweeps.log_end(hash);
        }
        if self.records.num_buckets() > FEW_RECORDS {
            self.shrink();
        }
        if !self.records.is_empty() {
            let _stranded = self.take_stranded(hash, id);
            return Some(Ended { waiters: record.waiters, _stranded });
        }
        self.log.clear();
        record.waiters.map(|waiters| Ended { waiters: Some(waiters), _stranded: Vec::new() })
    }

    /// Gives back the room that a bulk load has left.
    #[inline(never)]
    fn shrink(&mut self) {
        if 8 * self.records.len() < self.records.num_buckets() {
            self.records.shrink_to(2 * self.records.len(), |record| record.hash.widen());
        }
    }

    /// The waiters of the overdue loads before `id`. Keys are not compared: those of another key only
    /// claim theirs again.
    #[inline(never)]
    fn take_stranded(&mut self, hash: ShortHash, id: LoadId) -> Vec<Waiters<V, R>> {
        let older = self.with_hash(hash).filter(|record| record.serial < id.serial);
        let overdue = older.filter(|record| record.role == Role::Overdue);
        overdue.filter_map(|record| record.waiters.take()).collect()
    }

    fn with_hash(&mut self, hash: ShortHash) -> impl Iterator<Item = &mut Record<K, V, R>> {
        self.records.iter_hash_mut(hash.widen()).filter(move |record| record.hash == hash)
    }

    #[inline]
    fn record(&mut self, hash: ShortHash, id: LoadId) -> &mut Record<K, V, R> {
        let record = self.records.find_mut(hash.widen(), |record| record.serial == id.serial);
        record.expect("a ticket has its record")
    }
}
