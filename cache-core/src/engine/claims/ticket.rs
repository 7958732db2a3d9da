//! The right, and the duty, to load one key.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Deref;
use core::{fmt, ptr};

use super::flight::Flight;
use super::records::{Ended, Role};
use crate::engine::tags::Tag;
use crate::engine::{Engine, Writer};
use crate::hash::KeyHash;
use crate::platform::{LoadId, Platform};
use crate::raw::directory::Handle;
use crate::sync;
use crate::time::Tick;

/// What a load keeps of the entry that it is to replace, which may be gone when it ends.
#[derive(Default)]
pub(super) struct Predecessor {
    /// Those that it was inserted with.
    pub(super) tags: Vec<Tag>,
    /// The entry whose refresh time a reload holds in suspense, and what that time was.
    pub(super) suspended: Option<(Handle, Tick)>,
    /// For a reload, its idle deadline: nobody has read the key, so that must not move.
    pub(super) idle: Option<Tick>,
    /// For a reload, how many before it have failed in a row.
    pub(super) failures: u8,
}

/// A ticket that leaves its caller must not keep the cache alive while a loader runs.
enum Home<'c, K, V, P: Platform> {
    Borrowed(&'c Engine<K, V, P>),
    Weak(sync::Weak<Engine<K, V, P>>),
}

/// A ticket's engine, kept alive.
pub(crate) enum EngineRef<'c, K, V, P: Platform> {
    Borrowed(&'c Engine<K, V, P>),
    Upgraded(sync::Arc<Engine<K, V, P>>),
}

impl<K, V, P: Platform> Deref for EngineRef<'_, K, V, P> {
    type Target = Engine<K, V, P>;

    #[inline]
    fn deref(&self) -> &Engine<K, V, P> {
        match self {
            Self::Borrowed(engine) => engine,
            Self::Upgraded(engine) => engine,
        }
    }
}

/// The right to load one key. Others who want the key wait until it is used or dropped.
///
/// Any write to the key revokes it. Its result then still reaches those who were waiting, but is
/// not stored. If it is dropped, they claim the key again.
#[must_use = "dropping a ticket abandons its load"]
pub struct Ticket<'c, K, V, P: Platform> {
    home: Home<'c, K, V, P>,
    pub(crate) id: LoadId,
    hash: KeyHash,
    /// Taken when the record is removed.
    key: Option<Arc<K>>,
    pub(super) started: Tick,
    pub(super) predecessor: Option<Box<Predecessor>>,
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// A ticket for a write that goes to the origin first. Nobody can join it.
    pub(crate) fn begin_write(&self, hash: KeyHash, key: K) -> Ticket<'_, K, V, P> {
        let (key, role) = (Arc::new(key), Role::Writing);
        let id = self.shard(hash).lock().claims.register(hash.short(), &key, role, Tick::NEVER);
        Ticket::new(self, id, hash, key)
    }
}

impl<'c, K, V, P: Platform> Ticket<'c, K, V, P> {
    #[inline]
    pub(super) fn new(engine: &'c Engine<K, V, P>, id: LoadId, hash: KeyHash, key: Arc<K>) -> Self {
        let home = Home::Borrowed(engine);
        Self { home, id, hash, key: Some(key), started: Tick::ZERO, predecessor: None }
    }

    /// `None` once the cache has been dropped.
    #[inline]
    pub(crate) fn engine(&self) -> Option<EngineRef<'c, K, V, P>> {
        match &self.home {
            Home::Borrowed(engine) => Some(EngineRef::Borrowed(engine)),
            Home::Weak(engine) => engine.upgrade().map(EngineRef::Upgraded),
        }
    }

    #[inline]
    pub(crate) fn hash(&self) -> KeyHash {
        self.hash
    }

    #[inline]
    pub(super) fn shared_key(&self) -> &Arc<K> {
        self.key.as_ref().expect("a ticket ends only as it is consumed")
    }

    /// The key to load.
    #[inline]
    pub fn key(&self) -> &K {
        self.shared_key()
    }

    /// A copy of the key's live value, for a reload to start from.
    pub fn current(&self) -> Option<V>
    where
        K: Eq,
        V: Clone,
    {
        self.engine()?.peek(self.hash, self.key(), V::clone)
    }

    pub(crate) fn replaces_entry(&self) -> bool {
        self.predecessor.is_some()
    }

    pub(crate) fn failed_reloads(&self) -> u8 {
        self.predecessor.as_ref().map_or(0, |old| old.failures)
    }

    /// Frees the ticket from its borrow of `engine`, which must be its own.
    pub(crate) fn detach(mut self, engine: &sync::Arc<Engine<K, V, P>>) -> Ticket<'static, K, V, P>
    where
        K: 'static,
        V: 'static,
    {
        let own = self.engine().is_some_and(|home| ptr::eq(&*home, &**engine));
        assert!(own, "the ticket belongs to another cache");
        let Self { id, hash, started, .. } = self;
        let home = Home::Weak(sync::Arc::downgrade(engine));
        Ticket {
            home,
            id,
            hash,
            key: self.key.take(),
            started,
            predecessor: self.predecessor.take(),
        }
    }

    /// Joins this ticket's load, revoked or not. `engine` is its own.
    pub(crate) fn join(&self, engine: &Engine<K, V, P>) -> Flight<V, P> {
        Flight::new(engine.shard(self.hash).lock().claims.join_own(self.hash.short(), self.id))
    }

    /// Takes a ticket from [`claim_refresh`](crate::Cache::claim_refresh) out of the queue, so that
    /// callers who miss will wait for it. `None` if it was revoked, or the cache is gone.
    pub fn start(mut self) -> Option<Self> {
        self.restart().then_some(self)
    }

    /// Times the load from now, and says whether it may still be stored.
    pub(crate) fn restart(&mut self) -> bool {
        let Some(engine) = self.engine() else { return false };
        self.started = engine.load_time();
        let overdue_at = engine.overdue_at(self.started);
        engine.shard(self.hash).lock().claims.start(self.hash.short(), self.id, overdue_at)
    }

    /// Whether a [key sweep](super::key_sweep) shares the key, beside the record. Asked under the lock,
    /// a no holds until that is released.
    #[inline(always)]
    pub(super) fn is_key_lent(&self) -> bool {
        Arc::strong_count(self.shared_key()) > 2
    }

    /// Leaves a lent key to its sweep, and goes on with a copy. No lock is held.
    #[cold]
    pub(super) fn unshare_key(&mut self) {
        let Some(engine) = self.engine() else { return };
        let shard = engine.shard(self.hash);
        let clone = shard.lock().claims.key_sweeps.as_ref().map(|sweeps| sweeps.clone_key);
        let copy = Arc::new(clone.expect("only a sweep borrows a key")(self.key()));
        shard.lock().claims.set_key(self.hash.short(), self.id, &copy);
        self.key = Some(copy);
    }

    /// Removes the record. What it returns is to be dropped after the lock is released.
    #[inline(always)]
    pub(super) fn end_shared(
        &mut self,
        writer: &mut Writer<'_, K, V, P>,
        now: Tick,
    ) -> (Arc<K>, Option<Ended<V, P::Lock>>) {
        let (key, hash) = (self.key.take().expect("a ticket ends once"), self.hash.short());
        let state = &mut *writer.state;
        // If the slot has since gone to another entry, at worst that one's next hit takes the lock.
        if let Some((handle, due)) = self.predecessor.as_ref().and_then(|old| old.suspended)
            && state.table.locate(hash, handle).is_some()
            && let Some(refresh) = state.slot(handle).refresh()
        {
            refresh.resume(due);
        }
        (key, state.claims.end(hash, self.id, now))
    }

    /// [`Self::end_shared`] for a ticket whose key is [not lent](Self::is_key_lent).
    #[inline(always)]
    pub(super) fn end(
        &mut self,
        writer: &mut Writer<'_, K, V, P>,
        now: Tick,
    ) -> (K, Option<Ended<V, P::Lock>>) {
        let (key, ended) = self.end_shared(writer, now);
        (writer.state.claims.spare_key.unwrap(key), ended)
    }

    #[cold]
    pub(crate) fn abandon(&mut self, loaded: Option<&V>) {
        if let Some(engine) = self.engine() {
            // The clock is user code, and this may be a panic.
            let mut writer = engine.writer(engine.shard(self.hash), Tick::ZERO);
            let (key, ended) = self.end_shared(&mut writer, Tick::ZERO);
            drop((writer, ended));
            if let Some(value) = loaded {
                engine.platform.after_load(self.id);
                engine.report_not_stored(self.hash, &key, value);
            }
        }
    }
}

/// A ticket and its loaded value, which is reported as not stored if a panic keeps the ticket from ending.
pub(super) struct Loaded<'a, 'c, K, V, P: Platform> {
    pub(super) ticket: &'a mut Ticket<'c, K, V, P>,
    pub(super) value: Option<&'a V>,
}

impl<K, V, P: Platform> Drop for Loaded<'_, '_, K, V, P> {
    #[inline]
    fn drop(&mut self) {
        if self.ticket.key.is_some() {
            self.ticket.abandon(self.value);
        }
    }
}

impl<K, V, P: Platform> Drop for Ticket<'_, K, V, P> {
    #[inline]
    fn drop(&mut self) {
        if self.key.is_some() {
            self.abandon(None);
        }
    }
}

impl<K, V, P: Platform> fmt::Debug for Ticket<'_, K, V, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("id", &self.id).finish_non_exhaustive()
    }
}
