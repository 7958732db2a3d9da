//! The right, and the duty, to load one key.

use alloc::sync::Arc;
use core::ops::Deref;
use core::{fmt, ptr};

use super::flight::{Failure, Flight, Outcome, Waiters};
use super::records::{LoadId, Stage};
use crate::RemovalCause;
use crate::engine::{Engine, Writer};
use crate::hash::KeyHash;
use crate::lifetime::Lifetime;
use crate::platform::Platform;
use crate::raw::directory::Handle;
use crate::raw::table::Spot;
use crate::sync;
use crate::time::Tick;

pub(crate) struct Load<K> {
    pub(super) id: LoadId,
    pub(super) hash: KeyHash,
    pub(super) key: Arc<K>,
    pub(super) suspended: Option<Suspended>,
}

/// The entry whose refresh time a reload holds in suspense, and what that time was.
#[derive(Clone, Copy)]
pub(super) struct Suspended {
    pub(super) handle: Handle,
    pub(super) due: Tick,
}

/// A ticket that leaves its caller must not keep the cache alive while a loader runs.
enum Home<'c, K, V, P: Platform> {
    Borrowed(&'c Engine<K, V, P>),
    Weak(sync::Weak<Engine<K, V, P>>),
}

enum Visit<'c, K, V, P: Platform> {
    Borrowed(&'c Engine<K, V, P>),
    Upgraded(sync::Arc<Engine<K, V, P>>),
}

impl<'c, K, V, P: Platform> Home<'c, K, V, P> {
    fn visit(&self) -> Option<Visit<'c, K, V, P>> {
        match self {
            Self::Borrowed(engine) => Some(Visit::Borrowed(engine)),
            Self::Weak(engine) => engine.upgrade().map(Visit::Upgraded),
        }
    }
}

impl<K, V, P: Platform> Deref for Visit<'_, K, V, P> {
    type Target = Engine<K, V, P>;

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
    /// Taken when the record is removed.
    load: Option<Load<K>>,
}

impl<K: 'static, V: 'static, P: Platform> Ticket<'static, K, V, P> {
    pub(crate) fn detached(engine: sync::Weak<Engine<K, V, P>>, load: Load<K>) -> Self {
        Self { home: Home::Weak(engine), load: Some(load) }
    }
}

impl<'c, K, V, P: Platform> Ticket<'c, K, V, P> {
    pub(super) fn new(engine: &'c Engine<K, V, P>, load: Load<K>) -> Self {
        Self { home: Home::Borrowed(engine), load: Some(load) }
    }

    fn load(&self) -> &Load<K> {
        self.load.as_ref().expect("a ticket ends only as it is consumed")
    }

    /// The key to load.
    pub fn key(&self) -> &K {
        &self.load().key
    }

    /// Names this load, for a caller that tracks who waits for whom.
    pub fn id(&self) -> LoadId {
        self.load().id
    }

    /// A copy of the key's live value, for a reload to start from.
    pub fn current(&self) -> Option<V>
    where
        K: Eq,
        V: Clone,
    {
        self.home.visit()?.peek(self.load().hash, self.key(), V::clone)
    }

    /// Frees the ticket from its borrow of `engine`, and joins its load.
    pub(crate) fn hand_off(
        mut self,
        engine: &sync::Arc<Engine<K, V, P>>,
    ) -> (Ticket<'static, K, V, P>, Flight<V, P>)
    where
        K: 'static,
        V: 'static,
    {
        let own = self.home.visit().is_some_and(|home| ptr::eq(&*home, &**engine));
        assert!(own, "the ticket belongs to another cache");
        let load = self.load.take().expect("a ticket ends only as it is consumed");
        let boarding = engine.shard(load.hash).lock().flights.join_own(load.hash.short(), load.id);
        (Ticket::detached(sync::Arc::downgrade(engine), load), Flight::new(boarding))
    }

    /// Takes a ticket from [`claim_refresh`](crate::Cache::claim_refresh) out of the queue, so that
    /// callers who miss will wait for it. `None` if it was revoked, or the cache is gone.
    pub fn start(self) -> Option<Self> {
        let (engine, load) = (self.home.visit()?, self.load());
        let mut state = engine.shard(load.hash).lock();
        let stage = state.flights.stage(load.hash.short(), load.id);
        if *stage == Stage::Revoked {
            return None;
        }
        *stage = Stage::Running;
        drop(state);
        Some(self)
    }

    /// Stores `value` unless the ticket was revoked, gives it to the waiters, and returns it.
    pub fn fill(mut self, value: V) -> V
    where
        K: Eq,
        V: Clone,
    {
        let Some(engine) = self.home.visit() else { return value };
        let (id, hash, copy) = (self.id(), self.load().hash, value.clone());
        let (draft, now) = engine.draft(hash, self.key(), &copy, Lifetime::new());
        let mut writer = engine.writer(engine.shard(hash), now);
        let old = self.is_valid(&mut writer).then(|| writer.supersede(draft.hash, self.key()));
        let (key, waiters) = self.end(&mut writer);
        let unused = match old {
            Some(old) => {
                let key = Arc::into_inner(key).expect("only the record shared the key");
                (writer.store(old, &draft, key, copy).err(), None)
            }
            None => (None, Some((key, copy))),
        };
        let chores = writer.unlock();
        if let Some(waiters) = waiters {
            waiters.wake(Outcome::Loaded(value.clone()));
        }
        engine.platform.after_load(id);
        chores.run();
        drop(unused);
        value
    }

    /// Tells the waiters that the key does not exist. A reload removes the entry.
    pub fn absent(self)
    where
        K: Eq,
    {
        self.conclude(Outcome::Absent, |writer, spot, _| {
            writer.remove(spot, RemovalCause::Explicit);
        });
    }

    /// Shares a failure with the waiters. A reload keeps the entry, and the next one is put off:
    /// by a second at first, and twice as long each time, up to a minute.
    pub fn fail(self, failure: Failure)
    where
        K: Eq,
    {
        self.conclude(Outcome::Failed(failure), |writer, spot, now| {
            let slot = writer.state.slot(spot.handle);
            if let Some((refresh, timer)) = slot.refresh().zip(slot.timer()) {
                refresh.back_off(timer.written, now);
            }
        });
    }

    /// Ends with no value. Unless the ticket was revoked, `reloaded` is given the key's entry.
    fn conclude(
        mut self,
        outcome: Outcome<V>,
        reloaded: impl FnOnce(&mut Writer<'_, K, V, P>, Spot, Tick),
    ) where
        K: Eq,
    {
        let Some(engine) = self.home.visit() else { return };
        let (id, hash, now) = (self.id(), self.load().hash, engine.now());
        let mut writer = engine.writer(engine.shard(hash), now);
        if self.is_valid(&mut writer)
            && let Some(spot) = writer.state.find(hash.short(), self.key())
        {
            reloaded(&mut writer, spot, now);
        }
        let (_key, waiters) = self.end(&mut writer);
        let chores = writer.unlock();
        if let Some(waiters) = waiters {
            waiters.wake(outcome);
        }
        engine.platform.after_load(id);
        chores.run();
    }

    pub(super) fn is_valid(&self, writer: &mut Writer<'_, K, V, P>) -> bool {
        let load = self.load();
        *writer.state.flights.stage(load.hash.short(), load.id) != Stage::Revoked
    }

    /// Removes the record. What it returns is to be dropped after the lock is released.
    pub(super) fn end(
        &mut self,
        writer: &mut Writer<'_, K, V, P>,
    ) -> (Arc<K>, Option<Waiters<V, P::Lock>>) {
        let Load { id, hash, key, suspended } = self.load.take().expect("a ticket ends once");
        let state = &mut *writer.state;
        // If the slot has since gone to another entry, at worst that one's next hit takes the lock.
        if let Some(Suspended { handle, due }) = suspended
            && state.locate(hash.short(), handle).is_some()
            && let Some(refresh) = state.slot(handle).refresh()
        {
            refresh.resume(due);
        }
        (key, state.flights.remove(hash.short(), id))
    }
}

impl<K, V, P: Platform> Drop for Ticket<'_, K, V, P> {
    fn drop(&mut self) {
        if let Some(load) = &self.load
            && let Some(engine) = self.home.visit()
        {
            let mut writer = engine.writer(engine.shard(load.hash), Tick::ZERO);
            let (_key, waiters) = self.end(&mut writer);
            drop(writer);
            drop(waiters);
        }
    }
}

impl<K, V, P: Platform> fmt::Debug for Ticket<'_, K, V, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("id", &self.id()).finish_non_exhaustive()
    }
}
