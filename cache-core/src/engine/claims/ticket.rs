//! The right, and the duty, to load one key.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Deref;
use core::time::Duration;
use core::{fmt, ptr};

use super::absences::{Finding, Recalled};
use super::flight::{Failure, Flight, Outcome, Waiters};
use super::records::Stage;
use crate::engine::tags::{Stamp, Tag};
use crate::engine::{Engine, Writer};
use crate::hash::KeyHash;
use crate::outcome::RemovalCause;
use crate::platform::LoadId;
use crate::platform::Platform;
use crate::raw::directory::Handle;
use crate::sync;
use crate::time::Backoff;
use crate::time::Lifetime;
use crate::time::Tick;

/// The most that is taken off a back-off at random, so that failed keys do not retry together.
const BACKOFF_JITTER: f64 = 0.5;

pub(crate) struct Load<K> {
    pub(super) id: LoadId,
    pub(super) hash: KeyHash,
    pub(super) key: Arc<K>,
    pub(super) suspended: Option<Suspended>,
    pub(super) started: Tick,
    /// Those that the entry to be replaced was inserted with. It may be gone when the load ends.
    pub(super) tags: Vec<Tag>,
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

    pub(super) fn engine(&self) -> Option<impl Deref<Target = Engine<K, V, P>>> {
        self.home.visit()
    }

    /// The key to load.
    pub fn key(&self) -> &K {
        &self.load().key
    }

    /// Names this load, for a caller that tracks who waits for whom.
    #[doc(hidden)]
    pub fn id(&self) -> LoadId {
        self.load().id
    }

    /// Whether the cache has been dropped, so that the load is of no use to anyone.
    #[doc(hidden)]
    pub fn is_orphaned(&self) -> bool {
        self.home.visit().is_none()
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
        let boarding = engine.shard(load.hash).lock().claims.join_own(load.hash.short(), load.id);
        (Ticket::detached(sync::Arc::downgrade(engine), load), Flight::new(boarding))
    }

    /// Takes a ticket from [`claim_refresh`](crate::Cache::claim_refresh) out of the queue, so that
    /// callers who miss will wait for it. `None` if it was revoked, or the cache is gone.
    pub fn start(mut self) -> Option<Self> {
        let (engine, load) = (self.home.visit()?, self.load());
        let mut state = engine.shard(load.hash).lock();
        let stage = state.claims.stage(load.hash.short(), load.id);
        if *stage == Stage::Revoked {
            return None;
        }
        *stage = Stage::Running;
        drop(state);
        self.restart_timing();
        Some(self)
    }

    /// Measures the load's time from now, and not from the claim, as after a wait for a connection.
    #[doc(hidden)]
    pub fn restart_timing(&mut self) {
        if let Some((load, engine)) = self.load.as_mut().zip(self.home.visit()) {
            load.started = engine.now();
        }
    }

    /// Stores `value` unless the ticket was revoked, gives it to the waiters, and returns it.
    pub fn fill(self, value: V) -> V
    where
        K: Eq,
        V: Clone,
    {
        self.fill_until(value, Tick::NEVER, None)
    }

    /// [`fill`](Self::fill) for a copy of a value that has times of its own. The entry expires at
    /// `expiry` at the latest. If it is to be refreshed, that is due at `refresh`, if given.
    #[doc(hidden)]
    pub fn fill_until(mut self, value: V, expiry: Tick, refresh: Option<Tick>) -> V
    where
        K: Eq,
        V: Clone,
    {
        let Some(engine) = self.home.visit() else { return value };
        let (id, hash, copy) = (self.id(), self.load().hash, value.clone());
        let (mut draft, mut now) = engine.draft(hash, self.key(), &copy, Lifetime::new());
        if draft.times.is_none() && expiry != Tick::NEVER {
            (draft, now) = engine.draft(hash, self.key(), &copy, Duration::MAX.into());
        }
        if let Some(times) = &mut draft.times {
            times.deadline = times.deadline.min(expiry);
            times.refresh = times.refresh.map(|own| refresh.unwrap_or(own));
        }
        if let Some((times, beta)) = draft.times.as_mut().zip(engine.config.beta) {
            times.lead = (now.0.saturating_sub(self.load().started.0) as f64 * beta) as f32;
        }
        let mut tags = engine.derive_tags(self.key(), &copy);
        tags.given.clone_from(&self.load().tags);
        let mut writer = engine.writer_for(hash, &draft, now);
        let overtaken = writer.state.claims.overtaken(draft.hash, id, &tags);
        let valid = overtaken.is_none() && self.is_valid(&mut writer);
        let old = valid.then(|| writer.begin_write(draft.hash, self.key()));
        let (key, waiters) = self.end(&mut writer);
        let unused = match old {
            Some(old) => {
                let key = Arc::into_inner(key).expect("only the record shared the key");
                tags.lineage = old.and_then(|old| writer.state.tags.lineage(old.handle));
                let stored = writer.store(old, &draft, key, copy);
                writer.tag(tags);
                (stored.err(), None)
            }
            None => (None, Some((key, copy))),
        };
        land(writer, id, waiters, || Outcome::Loaded(value.clone()), overtaken);
        drop(unused);
        value
    }

    /// Gives `value` to the waiters and returns it, but does not store it.
    #[doc(hidden)]
    pub fn share(mut self, value: V) -> V
    where
        K: Eq,
        V: Clone,
    {
        let Some(engine) = self.home.visit() else { return value };
        let (id, hash) = (self.id(), self.load().hash);
        let mut tags = engine.derive_tags(self.key(), &value);
        tags.given.clone_from(&self.load().tags);
        let mut writer = engine.writer(engine.shard(hash), Tick::ZERO);
        if self.is_valid(&mut writer) {
            writer.state.claims.absences.void(hash.short(), self.key());
        }
        let overtaken = writer.state.claims.overtaken(hash.short(), id, &tags);
        let (_key, waiters) = self.end(&mut writer);
        land(writer, id, waiters, || Outcome::Loaded(value.clone()), overtaken);
        value
    }

    /// Tells the waiters that the key does not exist. Any entry for it is removed, and with
    /// [`negative_ttl`](crate::Config::negative_ttl) the absence is remembered.
    pub fn absent(self)
    where
        K: Eq,
    {
        self.absent_until(Tick::NEVER);
    }

    /// [`absent`](Self::absent), remembered at most until `expiry`.
    #[doc(hidden)]
    pub fn absent_until(self, expiry: Tick)
    where
        K: Eq,
    {
        self.conclude(Recalled::Absent, expiry);
    }

    /// Shares the origin's failure with the waiters. Any entry is kept, and its next reload is put
    /// off: by [`backoff`](crate::Config::backoff), or else by a second, doubling up to a minute.
    pub fn fail(self, failure: Failure)
    where
        K: Eq,
    {
        self.conclude(Recalled::Failed(failure), Tick::NEVER);
    }

    /// Shares a failure that says nothing about the origin, and so brings no back-off.
    #[doc(hidden)]
    pub fn reject(mut self, failure: Failure) {
        let Some(engine) = self.home.visit() else { return };
        let (id, hash) = (self.id(), self.load().hash);
        let mut writer = engine.writer(engine.shard(hash), Tick::ZERO);
        let (_key, waiters) = self.end(&mut writer);
        land(writer, id, waiters, || Outcome::Failed(Arc::clone(&failure)), None);
    }

    fn conclude(mut self, what: Recalled, expiry: Tick)
    where
        K: Eq,
    {
        let Some(engine) = self.home.visit() else { return };
        let (id, hash, now) = (self.id(), self.load().hash, engine.now());
        let absence = engine.config.negative_ttl.map(engine.jitter());
        let backoff = engine.config.backoff.map(|backoff| (backoff, engine.platform.random()));
        let delay = |(backoff, random): (Backoff, u32), failures| {
            backoff.delay(failures).jitter(BACKOFF_JITTER, random)
        };

        let mut _displaced = None;
        let mut writer = engine.writer(engine.shard(hash), now);
        if self.is_valid(&mut writer) {
            let spot = writer.state.find(hash.short(), self.key());
            let mut note = |finding: &dyn Fn(u8) -> Finding| {
                let (notes, limit) =
                    (&mut writer.state.claims.absences, engine.absences_per_shard());
                _displaced = Some(notes.put(hash.short(), &self.load().key, now, limit, finding));
            };
            match (&what, absence, backoff) {
                (Recalled::Absent, Some(span), _) => note(&|_| {
                    let until = now.after(span).min(expiry);
                    Finding { what: Recalled::Absent, until, forget_at: until, failures: 0 }
                }),
                (Recalled::Failed(_), _, Some(backoff)) => note(&|failures| {
                    let until = now.after(delay(backoff, failures));
                    let forget_at = until.after(backoff.0.max);
                    Finding {
                        what: what.clone(),
                        until,
                        forget_at,
                        failures: failures.saturating_add(1),
                    }
                }),
                _ => writer.state.claims.absences.void(hash.short(), self.key()),
            }
            match (&what, spot) {
                (_, None) => {}
                (Recalled::Absent, Some(spot)) => _ = writer.remove(spot, RemovalCause::Explicit),
                (Recalled::Failed(_), Some(spot)) => {
                    let slot = writer.state.slot(spot.handle);
                    if let Some((refresh, timer)) = slot.refresh().zip(slot.timer()) {
                        let default = Backoff::default_for(now.since(timer.written).into());
                        refresh.back_off(now, |failures| {
                            backoff.map_or(default.delay(failures), |set| delay(set, failures))
                        });
                    }
                }
            }
        }
        let (_key, waiters) = self.end(&mut writer);
        let outcome = || match &what {
            Recalled::Absent => Outcome::Absent,
            Recalled::Failed(failure) => Outcome::Failed(Arc::clone(failure)),
        };
        land(writer, id, waiters, outcome, None);
    }

    pub(super) fn is_valid(&self, writer: &mut Writer<'_, K, V, P>) -> bool {
        let load = self.load();
        *writer.state.claims.stage(load.hash.short(), load.id) != Stage::Revoked
    }

    /// Removes the record. What it returns is to be dropped after the lock is released.
    pub(super) fn end(
        &mut self,
        writer: &mut Writer<'_, K, V, P>,
    ) -> (Arc<K>, Option<Waiters<V, P::Lock>>) {
        let Load { id, hash, key, suspended, .. } = self.load.take().expect("a ticket ends once");
        let state = &mut *writer.state;
        // If the slot has since gone to another entry, at worst that one's next hit takes the lock.
        if let Some(Suspended { handle, due }) = suspended
            && state.locate(hash.short(), handle).is_some()
            && let Some(refresh) = state.slot(handle).refresh()
        {
            refresh.resume(due);
        }
        (key, state.claims.remove(hash.short(), id))
    }
}

/// Unlocks, wakes the waiters with `outcome`, and only then runs the listener, which may be slow.
fn land<K, V, P: Platform>(
    writer: Writer<'_, K, V, P>,
    id: LoadId,
    waiters: Option<Waiters<V, P::Lock>>,
    outcome: impl FnOnce() -> Outcome<V>,
    overtaken: Option<Stamp>,
) {
    let engine = writer.engine;
    let cleanups = writer.unlock();
    if let Some(waiters) = waiters {
        waiters.wake(outcome(), overtaken.unwrap_or(Stamp::MAX));
    }
    engine.platform.after_load(id);
    cleanups.run();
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
