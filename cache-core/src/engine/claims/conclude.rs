//! The ways in which a ticket ends: with a value, an absence or a failure.
//!
//! Each wakes the waiters once the lock is released, and only then runs the listener.

use alloc::sync::Arc;
use core::time::Duration;

use super::absences::{Finding, Recalled};
use super::flight::{Failure, Outcome};
use super::records::{Ended, Revoker};
use super::ticket::{Loaded, Ticket};
use crate::engine::commit::{Precondition, Timing, Write};
use crate::engine::tags::{Stamp, Tags};
use crate::engine::{Engine, Writer};
use crate::hash::KeyHash;
use crate::outcome::RemovalCause;
use crate::platform::{LoadId, Platform};
use crate::raw::slot::{Shape, Slot};
use crate::raw::table::Position;
use crate::time::{Backoff, Lifetime, Provenance, Span, Tick};

/// What is left of a load that has ended.
struct Landing<'a, K, V, P: Platform> {
    engine: &'a Engine<K, V, P>,
    id: LoadId,
    ended: Option<Ended<V, P::Lock>>,
    /// Waiters stamped later than this came after an invalidation of the value's tags.
    valid_to: Option<Stamp>,
}

impl<K, V, P: Platform> Landing<'_, K, V, P> {
    /// Wakes the waiters. No lock is held.
    #[inline(always)]
    fn land(self, outcome: impl FnOnce() -> Outcome<V>) {
        if let Some(waiters) = self.ended.and_then(|ended| ended.waiters) {
            waiters.wake(outcome(), self.valid_to.unwrap_or(Stamp::MAX));
        }
        self.engine.platform.after_load(self.id);
    }
}

/// Reports a value as not stored once the waiters have theirs, even if copying it for them panics.
struct Unstored<'a, K, V, P: Platform> {
    engine: &'a Engine<K, V, P>,
    hash: KeyHash,
    key: &'a K,
    value: &'a V,
}

impl<K, V, P: Platform> Drop for Unstored<'_, K, V, P> {
    fn drop(&mut self) {
        self.engine.report_not_stored(self.hash, self.key, self.value);
    }
}

/// Stores a loaded value unless a write came since its claim.
struct Fill<'a, 'c, K, V, P: Platform> {
    engine: &'a Engine<K, V, P>,
    ticket: &'a mut Ticket<'c, K, V, P>,
    value: &'a V,
    ended_at: Tick,
    valid_to: Option<Stamp>,
}

impl<'a, K: Eq, V: Clone, P: Platform> Precondition<K, V, P> for Fill<'a, '_, K, V, P> {
    type Rest = (Landing<'a, K, V, P>, &'a V);

    #[inline(always)]
    fn key(&self) -> &K {
        self.ticket.key()
    }

    #[inline(always)]
    fn is_key_lent(&self) -> bool {
        self.ticket.is_key_lent()
    }

    fn unshare_key(&mut self) {
        self.ticket.unshare_key();
    }

    #[inline(always)]
    fn holds(
        &mut self,
        writer: &mut Writer<'_, K, V, P>,
        old: Option<Position>,
        write: &mut Write,
    ) -> bool {
        let (ticket, hash, state) = (&*self.ticket, write.draft.hash, &mut *writer.state);
        let status = state.claims.status(hash, ticket.id, &write.tags);
        let mut stores = status.is_valid() && state.claims.turns.last(hash, ticket.key()).is_none();
        if let Some(idle) = ticket.predecessor.as_ref().and_then(|old| old.idle)
            && !status.has_waiters
        {
            let extended = old.and_then(|old| state.slot(old.handle).idle());
            let idle = extended.map_or(idle, |extended| extended.get().max(idle));
            write.draft.idle = idle.since(write.draft.written).into();
            stores &= idle > write.draft.written;
        }
        if stores {
            write.tags.descend_from(old.and_then(|old| state.tags.lineage(old.handle)));
            state.claims.revoke_others(hash, ticket.key(), Revoker::Load);
        }
        self.valid_to = status.overtaken;
        stores
    }

    #[inline(always)]
    fn end(self, writer: &mut Writer<'_, K, V, P>) -> (K, Self::Rest) {
        let Self { engine, ticket, value, ended_at, valid_to } = self;
        let (key, ended) = ticket.end(writer, ended_at);
        (key, (Landing { engine, id: ticket.id, ended, valid_to }, value))
    }

    #[inline(always)]
    fn unlocked((landing, value): Self::Rest, hash: KeyHash, refused: Option<&(K, V)>) {
        let engine = landing.engine;
        let _unstored = refused.map(|(key, _)| Unstored { engine, hash, key, value });
        landing.land(|| Outcome::Loaded(value.clone()));
    }
}

/// Stores a value that the origin has taken, or if a write came since, leaves the key with none.
struct WriteThrough<'a, 'c, K, V, P: Platform>(&'a mut Ticket<'c, K, V, P>);

impl<K: Eq, V, P: Platform> Precondition<K, V, P> for WriteThrough<'_, '_, K, V, P> {
    type Rest = Option<Ended<V, P::Lock>>;

    fn key(&self) -> &K {
        self.0.key()
    }

    #[inline(always)]
    fn is_key_lent(&self) -> bool {
        self.0.is_key_lent()
    }

    fn unshare_key(&mut self) {
        self.0.unshare_key();
    }

    fn holds(
        &mut self,
        writer: &mut Writer<'_, K, V, P>,
        old: Option<Position>,
        write: &mut Write,
    ) -> bool {
        let (Self(ticket), claims) = (self, &mut writer.state.claims);
        let is_valid = claims.status(write.draft.hash, ticket.id, &write.tags).is_valid();
        claims.revoke_others(write.draft.hash, ticket.key(), Revoker::Blind);
        if let Some(old) = old.filter(|_| !is_valid) {
            writer.remove(old, RemovalCause::Replaced);
            writer.leave_empty(old, write);
        }
        is_valid
    }

    fn end(self, writer: &mut Writer<'_, K, V, P>) -> (K, Self::Rest) {
        self.0.end(writer, Tick::ZERO)
    }
}

impl<K: Eq, V, P: Platform> Ticket<'_, K, V, P> {
    /// Stores `value` unless the ticket was revoked, gives it to the waiters, and returns it. If it
    /// is not stored, the listener hears of it as [`RemovalCause::NotStored`].
    #[inline]
    pub fn fill(self, value: V) -> V
    where
        V: Clone,
    {
        self.fill_within(value, Tick::NEVER, None)
    }

    /// Tells the waiters that the key does not exist. Any entry for it is removed, and with
    /// [`negative_ttl`](crate::Config::negative_ttl) the absence is remembered.
    pub fn absent(self) {
        self.conclude(Recalled::Absent, Tick::NEVER);
    }

    /// Shares the origin's failure with the waiters. Any entry is kept, and its next reload is put
    /// off: by [`backoff`](crate::Config::backoff), or else by a second, doubling up to a minute.
    pub fn fail(self, failure: Failure) {
        self.conclude(Recalled::Failed(failure), Tick::NEVER);
    }

    /// [`Self::fill`] with the latest `expiry`, and with a `refresh` time in place of any of its own.
    #[inline(never)]
    pub(crate) fn fill_within(mut self, value: V, expiry: Tick, refresh: Option<Tick>) -> V
    where
        V: Clone,
    {
        let Some(engine) = self.engine() else { return value };
        let loaded = Loaded { ticket: &mut self, value: Some(&value) };
        let ticket = &mut *loaded.ticket;
        let copy = value.clone();
        let (shard, mut write) = (engine.shard(ticket.hash()), engine.new_write(ticket.hash()));
        engine.prepare(shard, &mut write, ticket.key(), &copy, None, Timing::Recent);
        if expiry != Tick::NEVER && !write.draft.shape.has(Shape::DEADLINE) {
            write = engine.prepared(ticket.hash(), ticket.key(), &copy, Duration::MAX.into());
        }
        let draft = &mut write.draft;
        draft.provenance = Provenance::Origin;
        if expiry < draft.deadline {
            draft.expire_at(expiry);
        }
        if let Some(refresh) = refresh {
            draft.refresh = refresh.since(draft.written).into();
        }
        if let Some(beta) = engine.config.beta {
            draft.lead = (draft.written.0.saturating_sub(ticket.started.0) as f64 * beta) as f32;
        }
        engine.measure_cost(draft, ticket.started);
        let ended_at = engine.load_end(draft.written);
        ticket.inherit_tags(&mut write.tags);
        drop(engine.commit(
            shard,
            &mut write,
            Fill { engine: &engine, ticket, value: &value, ended_at, valid_to: None },
            copy,
        ));
        drop(loaded);
        // Rust leaks a return value if a local's destructor then panics.
        drop(engine);
        value
    }

    /// Ends a ticket from [`Engine::begin_write`].
    pub(crate) fn write_through(mut self, value: V) {
        if let Some(engine) = self.engine() {
            let mut write = engine.prepared(self.hash(), self.key(), &value, Lifetime::new());
            write.draft.provenance = Provenance::Origin;
            _ = engine.commit(engine.shard(write.hash), &mut write, WriteThrough(&mut self), value);
        }
    }

    /// Ends with `outcome` for the waiters, and leaves the key's entry as it is. Any `value` is
    /// reported as not stored.
    pub(crate) fn pass_on(mut self, value: Option<&V>, outcome: impl FnOnce() -> Outcome<V>) {
        let Some(engine) = self.engine() else { return };
        let loaded = Loaded { ticket: &mut self, value };
        let ticket = &mut *loaded.ticket;
        let (hash, mut tags) = (ticket.hash(), Tags::default());
        if let Some(value) = value {
            tags = engine.derive_tags(ticket.key(), value);
            ticket.inherit_tags(&mut tags);
        }
        let now = engine.load_end(Tick::ZERO);
        let mut writer = engine.writer(engine.shard(hash), Tick::ZERO);
        let status = writer.state.claims.status(hash.short(), ticket.id, &tags);
        if status.revoker.is_none() && value.is_some() {
            writer.state.claims.absences.void(hash.short(), ticket.key());
        }
        let (key, ended) = ticket.end_shared(&mut writer, now);
        drop(writer);
        let valid_to = status.overtaken.filter(|_| value.is_some());
        let _unstored = value.map(|value| Unstored { engine: &engine, hash, key: &key, value });
        Landing { engine: &engine, id: ticket.id, ended, valid_to }.land(outcome);
    }

    /// Ends with no value. An absence is remembered at most until `expiry`.
    pub(crate) fn conclude(mut self, what: Recalled, expiry: Tick) {
        let Some(engine) = self.engine() else { return };
        let (hash, now, config) = (self.hash(), engine.now(), &engine.config);
        let ended_at = engine.load_end(now);
        let absence = config.negative_ttl.filter(|_| !config.is_off()).map(engine.jitter());
        let backoff = config.backoff.map(|backoff| (backoff, engine.platform.random()));
        let finding = |failures: u8| match (&what, absence, backoff) {
            (Recalled::Absent, Some(span), _) => Some(Finding::absent(now.after(span).min(expiry))),
            (Recalled::Failed(failure), _, Some((backoff, random))) => {
                let until = now.after(backoff.delay(failures.into(), random).into());
                Some(Finding::failed(Arc::clone(failure), until, backoff.max, failures))
            }
            _ => None,
        };
        let mut _displaced = None;
        let mut writer = engine.writer(engine.shard(hash), now);
        let (hash, state) = (hash.short(), &mut *writer.state);
        if state.claims.status(hash, self.id, &Tags::default()).revoker.is_none() {
            let old = state.find(hash, self.key());
            let failures = state.claims.absences.failures(hash, self.key(), now);
            match what {
                // Also so that an older, overdue load cannot bring a value back.
                Recalled::Absent => state.claims.revoke_loads(hash, self.key()),
                Recalled::Failed(_) => state.claims.absences.void(hash, self.key()),
            }
            if let Some(finding) = finding(failures) {
                let (absences, limit) = (&mut state.claims.absences, engine.absences_per_shard());
                _displaced = Some(absences.put(hash, self.shared_key(), now, limit, finding));
            }
            match (&what, old) {
                (_, None) => {}
                (Recalled::Absent, Some(old)) => _ = writer.remove(old, RemovalCause::Explicit),
                (Recalled::Failed(_), Some(old)) => {
                    let slot = state.slot(old.handle);
                    put_off_reload(
                        slot,
                        state.age(slot, config, now).map(Span::from),
                        backoff,
                        now,
                    );
                }
            }
        }
        let (_key, ended) = self.end_shared(&mut writer, ended_at);
        // Or a cache whose loads all fail would keep what has expired.
        writer.expire();
        let landing = Landing { engine: &engine, id: self.id, ended, valid_to: None };
        writer.finish_with(|| {
            landing.land(|| match &what {
                Recalled::Absent => Outcome::Absent,
                Recalled::Failed(failure) => Outcome::Failed(Arc::clone(failure)),
            });
        });
    }

    #[inline]
    fn inherit_tags(&self, tags: &mut Tags) {
        if let Some(old) = &self.predecessor {
            tags.give(&old.tags);
        }
    }
}

/// Backs off the reloads of an entry of this `age`, by the cache's `backoff` and its draw, if any.
fn put_off_reload(slot: Slot<'_>, age: Option<Span>, backoff: Option<(Backoff, u32)>, now: Tick) {
    if let Some(refresh) = slot.refresh() {
        let usual = || (Backoff::for_reloads(age.unwrap_or(Span::FOREVER)), 0);
        let (backoff, random) = backoff.unwrap_or_else(usual);
        refresh.back_off(now, |failures| backoff.delay(failures.into(), random).into());
    }
}
