//! Load claims: one load a key, and no load that outlives a write.
//!
//! Claiming a key never waits. It gives a hit, a [`Ticket`] to load, or a [`Flight`] to wait on.
//! Each ticket has a record in its shard, from the claim until the ticket ends:
//!
//! ```text
//! queued --start--> loading --time--> overdue
//! ```
//!
//! Any write to the key revokes a ticket, as does a claim that overtakes a queued one. Records change
//! only under the shard's lock, and a ticket stores its value in the same hold in which it finds that
//! it is not revoked. Callers join only a valid load that is not overdue, so none that comes after a
//! write gets an older value. However a ticket ends, those who joined it are woken.

mod absences;
mod compute;
mod conclude;
mod fallbacks;
mod flight;
mod key_sweep;
mod notices;
mod records;
mod restores;
mod ticket;
mod turns;

use alloc::borrow::ToOwned;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::borrow::Borrow;
use core::fmt;
use core::time::Duration;

use equivalent::Equivalent;

pub use self::absences::Recalled;
pub use self::compute::{Change, Computing};
pub use self::flight::{Failure, Flight, Outcome};
pub(crate) use self::notices::Board;
pub use self::notices::OwedNotice;
use self::records::Role;
pub(crate) use self::records::{Claims, Revoker, Scope};
pub(super) use self::restores::RestoreClaim;
use self::ticket::Predecessor;
pub use self::ticket::Ticket;
pub use self::turns::Turn;
use crate::engine::Engine;
use crate::hash::KeyHash;
use crate::outcome::RemovalCause;
use crate::platform::{LoadId, Platform};
use crate::time::{Deadline, Refresh, Tick};

/// What [`Cache::claim`](crate::Cache::claim) found.
#[must_use]
pub enum Claim<'c, K, V, P: Platform> {
    /// A live value.
    Hit(V),
    /// A live value whose refresh time has come. See
    /// [`Cache::claim_refresh`](crate::Cache::claim_refresh).
    Due(V),
    /// The caller is to load the value.
    Load(Ticket<'c, K, V, P>),
    /// Another caller is loading it.
    Wait(Flight<V, P>),
}

/// A live value. See [`Cache::lookup`](crate::Cache::lookup).
#[derive(Clone, Debug)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Hit<V> {
    /// A copy of it.
    pub value: V,
    /// Whether a reload should start.
    pub due: bool,
}

/// A value that has expired. See [`Cache::get_stale`](crate::Cache::get_stale).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stale<V> {
    /// A copy of it.
    pub value: V,
    /// How long ago it expired.
    pub since_expiry: Duration,
    /// Whether a reload may start: none is running, and none failed lately.
    pub due: bool,
}

/// When [`Cache::claim_refresh`](crate::Cache::claim_refresh) gives a ticket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reload {
    /// Only for an entry that was reported as due.
    IfDue,
    /// For any key, with an entry or without.
    Now,
}

/// What the claim of a missing key may be told to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Joining {
    /// The key's load, or a [notice](notices) of it.
    Usual,
    /// Only a notice, and no other claim waits for this one.
    Apart,
    /// Only the load, since the listener is waiting for this caller.
    PastNotices,
}

impl<K, V, P: Platform> fmt::Debug for Claim<'_, K, V, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hit(_) => "Hit(..)",
            Self::Due(_) => "Due(..)",
            Self::Load(_) => "Load(..)",
            Self::Wait(_) => "Wait(..)",
        })
    }
}

impl<K: Eq, V, P: Platform> Engine<K, V, P> {
    #[inline(always)]
    pub(crate) fn lookup<const COUNTED: bool, Q>(&self, hash: KeyHash, key: &Q) -> Option<Hit<V>>
    where
        Q: Equivalent<K> + ?Sized,
        V: Clone,
    {
        self.hit::<COUNTED, Q, _>(hash, key, |entry, now| Hit {
            due: self.is_due(entry.slot, now),
            value: V::clone(&entry.value()),
        })
    }

    /// The value of a hit that is not due, which is then counted.
    #[inline]
    pub(crate) fn get_fresh<Q>(&self, hash: KeyHash, key: &Q) -> Option<V>
    where
        Q: Equivalent<K> + ?Sized,
        V: Clone,
    {
        self.hit::<false, Q, _>(hash, key, |entry, now| {
            (!self.is_due(entry.slot, now)).then(|| {
                self.platform.count_hit();
                self.sample_hit(entry.slot);
                V::clone(&entry.value())
            })
        })?
    }

    pub(crate) fn recall<Q>(&self, hash: KeyHash, key: &Q) -> Option<Recalled>
    where
        Q: Equivalent<K> + ?Sized,
    {
        let now = self.config.remembers_absences().then(|| self.now())?;
        self.shard(hash).lock().claims.absences.recall(hash.short(), key, now)
    }

    #[inline]
    pub(crate) fn claim<Q>(&self, hash: KeyHash, key: &Q) -> Claim<'_, K, V, P>
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
        V: Clone,
    {
        self.claim_live(hash, key).unwrap_or_else(|| self.claim_missing(hash, key, Joining::Usual))
    }

    #[inline(always)]
    fn claim_live<Q>(&self, hash: KeyHash, key: &Q) -> Option<Claim<'_, K, V, P>>
    where
        Q: Equivalent<K> + ?Sized,
        V: Clone,
    {
        let Hit { value, due } = self.lookup::<false, Q>(hash, key)?;
        Some(if due { Claim::Due(value) } else { Claim::Hit(value) })
    }

    /// [`Self::claim`] for a key that is thought to have no live value.
    #[inline(always)]
    pub(crate) fn claim_missing<Q>(
        &self,
        hash: KeyHash,
        key: &Q,
        joining: Joining,
    ) -> Claim<'_, K, V, P>
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
        V: Clone,
    {
        match self.try_claim(hash, key, joining) {
            Some(claim) => claim,
            None => self.claim_again(hash, key, joining),
        }
    }

    #[cold]
    fn claim_again<Q>(&self, hash: KeyHash, key: &Q, joining: Joining) -> Claim<'_, K, V, P>
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
        V: Clone,
    {
        loop {
            let hit = self.claim_live(hash, key);
            if let Some(claim) = hit.or_else(|| self.try_claim(hash, key, joining)) {
                return claim;
            }
        }
    }

    /// Has the load `id` count as overdue, if it is still running.
    pub(crate) fn give_up_on(&self, hash: KeyHash, id: LoadId) {
        self.shard(hash).lock().claims.give_up_on(hash.short(), id);
    }

    /// `None` if the key turns out to have an entry, and is worth another look.
    #[inline(never)]
    fn try_claim<Q>(
        &self,
        hash: KeyHash,
        wanted: &Q,
        joining: Joining,
    ) -> Option<Claim<'_, K, V, P>>
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let (key, now) = (wanted.to_owned().into(), self.load_time());
        let mut state = self.shard(hash).lock();
        let mut predecessor = None;
        if let Some(old) = state.find(hash.short(), wanted) {
            let slot = state.slot(old.handle);
            // A lookup marks an expired entry as such, so the time need not be exact.
            if slot.is_live(now) {
                return None;
            }
            // Its notice goes out before there is a ticket, or a listener that loads the key would
            // wait for its own caller.
            if !slot.is_kept(now) {
                let mut writer = self.writer_from(self.shard(hash), state, now);
                writer.remove(old, RemovalCause::Expired);
                writer.finish();
                return None;
            }
            if self.is_unsaved(slot) {
                self.report_kept(self.shard(hash), state, old);
                return None;
            }
            let tags = state.tags.given(old.handle).to_vec();
            predecessor = Some(Box::new(Predecessor { tags, ..Predecessor::default() }));
        }
        let load = (joining != Joining::Apart).then(|| state.claims.join(hash.short(), &key, now));
        let heeds_notices = joining != Joining::PastNotices;
        let notice = || heeds_notices.then(|| self.await_notice(hash, &mut state.claims)).flatten();
        if let Some(flight) = load.flatten().or_else(notice) {
            // Rust leaks a return value if a local's destructor then panics.
            drop(state);
            drop(key);
            return Some(Claim::Wait(Flight::new(flight)));
        }
        let key = state.claims.spare_key.wrap(key);
        let role = if joining == Joining::Apart { Role::Apart } else { Role::Loading };
        let id = state.claims.register(hash.short(), &key, role, self.overdue_at(now));
        let mut ticket = Ticket::new(self, id, hash, key);
        (ticket.started, ticket.predecessor) = (now, predecessor);
        Some(Claim::Load(ticket))
    }

    /// A queued ticket to reload `key`, unless something is loading it.
    pub(crate) fn claim_refresh(
        &self,
        hash: KeyHash,
        key: K,
        when: Reload,
    ) -> Option<Ticket<'_, K, V, P>> {
        let (key, now) = (Arc::new(key), self.load_end(self.now()));
        let state = &mut *self.shard(hash).lock();
        let loading_until = state.claims.loading_until(hash.short(), &key, now);
        let old = state.find::<K>(hash.short(), &key).map(|old| state.slot(old.handle));
        let refresh = old.and_then(|old| old.refresh());
        if let Some(until) = loading_until {
            // It was queued for a while, so hits must wait longer to see it overdue.
            let running = refresh.filter(|refresh| refresh.is_running());
            running.map(|refresh| refresh.suspend(until.min(self.overdue_at(now))));
            return None;
        }
        let is_live = old.is_some_and(|old| old.is_live(now));
        let is_due = old.zip(refresh).is_some_and(|(old, refresh)| {
            let deadline = old.deadline().map_or(Tick::NEVER, Deadline::get);
            if is_live {
                refresh.is_due(now) || refresh.early_odds(now, deadline).is_some()
            } else {
                old.is_kept(now) && refresh.is_open(now)
            }
        });
        if !is_due && when == Reload::IfDue {
            return None;
        }
        let predecessor = old.map(|old| Predecessor {
            tags: state.tags.given(old.handle()).to_vec(),
            suspended: refresh.map(|refresh| (old.handle(), refresh.suspend(self.overdue_at(now)))),
            failures: refresh.map_or(0, Refresh::failures),
            idle: old.idle().filter(|_| is_live).map(Deadline::get),
        });
        let id = state.claims.register(hash.short(), &key, Role::Queued, Tick::NEVER);
        let mut ticket = Ticket::new(self, id, hash, key);
        (ticket.started, ticket.predecessor) = (now, predecessor.map(Box::new));
        Some(ticket)
    }
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// About the time, for a load. It stands still in a cache where nothing depends on it.
    #[inline]
    pub(super) fn load_time(&self) -> Tick {
        match self.config.overdue_after {
            _ if self.config.measures_loads() => self.read_clock(),
            Some(_) => self.recent_time(),
            None => self.now(),
        }
    }

    /// The time for a load, given a write's, which may stand still.
    #[inline]
    fn load_end(&self, now: Tick) -> Tick {
        if now == Tick::ZERO && self.config.overdue_after.is_some() {
            self.load_time()
        } else {
            now
        }
    }

    #[inline]
    fn overdue_at(&self, started: Tick) -> Tick {
        self.config.overdue_after.map_or(Tick::NEVER, |limit| started.after(limit))
    }
}
