//! Load claims: one load a key, and no load that outlives a write.
//!
//! Claiming a key never waits. It gives a hit, a [`Ticket`] to load, or a [`Flight`] to wait on.
//! Each ticket has a record in its shard, from the claim until the ticket ends:
//!
//! ```text
//! queued --start--> running
//!    \                 /
//!     `-> revoked <---'      by any write to the key, or by a claim that overtakes a queued load
//! ```
//!
//! Records change only under the shard's lock, and a ticket stores its value in the same hold in
//! which it finds that it is not revoked. Callers join only a running load, so none that comes
//! after a write gets an older value. However a ticket ends, those who joined it are woken.

mod absences;
mod compute;
mod flight;
mod records;
mod terms;
mod ticket;

use alloc::borrow::ToOwned;
use alloc::sync::Arc;
use core::borrow::Borrow;
use core::fmt;
use core::time::Duration;

pub use self::absences::Recalled;
pub use self::compute::Change;
pub use self::flight::{Failure, Flight, Outcome};
use self::records::Stage;
pub(crate) use self::records::{Claims, Scope};
pub use self::ticket::Ticket;
use self::ticket::{Load, Suspended};
use crate::engine::Engine;
use crate::hash::KeyHash;
use crate::outcome::RemovalCause;
use crate::platform::Platform;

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
    pub(crate) fn lookup<Q>(&self, hash: KeyHash, key: &Q) -> Option<Hit<V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
        V: Clone,
    {
        self.hit(hash, key, |entry, now| Hit {
            due: self.is_due(entry.slot, now),
            value: V::clone(&entry.value()),
        })
    }

    pub(crate) fn recall<Q>(&self, hash: KeyHash, key: &Q) -> Option<Recalled>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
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
        loop {
            match self.lookup(hash, key) {
                Some(Hit { value, due: false }) => return Claim::Hit(value),
                Some(Hit { value, due: true }) => return Claim::Due(value),
                None => {}
            }
            if let Some(claim) = self.claim_missing(hash, key) {
                return claim;
            }
        }
    }

    /// `None` if the key turns out to have an entry, and is worth another look.
    #[inline(never)]
    fn claim_missing<Q>(&self, hash: KeyHash, wanted: &Q) -> Option<Claim<'_, K, V, P>>
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let (key, now) = (Arc::new(wanted.to_owned().into()), self.now());
        let mut writer = self.writer(self.shard(hash), now);
        let old = writer.state.find(hash.short(), wanted);
        if let Some(spot) = old {
            let slot = writer.state.slot(spot.handle);
            if slot.is_live(now) {
                return None;
            }
            // Its notice goes out before there is a ticket, or a listener that loads the key would
            // wait for its own caller.
            if !slot.is_kept(now) {
                writer.remove(spot, RemovalCause::Expired);
                writer.finish();
                return None;
            }
        }
        let tags = old.map(|old| writer.state.tags.given(old.handle)).unwrap_or_default();
        let flights = &mut writer.state.claims;
        if let Some(flight) = flights.join(hash.short(), &key) {
            // Rust leaks a return value if a local's destructor then panics.
            drop(writer);
            drop(key);
            return Some(Claim::Wait(Flight::new(flight)));
        }
        let id = flights.register(hash.short(), &key, Stage::Running);
        Some(Claim::Load(Ticket::new(
            self,
            Load { id, hash, key, suspended: None, started: now, tags },
        )))
    }

    /// A queued ticket to reload `key`, unless something is loading it.
    pub(crate) fn claim_refresh(&self, hash: KeyHash, key: K, when: Reload) -> Option<Load<K>> {
        let (key, now) = (Arc::new(key), self.now());
        let mut writer = self.writer(self.shard(hash), now);
        if writer.state.claims.is_loading(hash.short(), &key) {
            return None;
        }
        let old = writer.state.find::<K>(hash.short(), &key);
        let suspended = old.and_then(|spot| {
            let slot = writer.state.slot(spot.handle);
            let (refresh, deadline) = (slot.refresh()?, slot.timer()?.deadline.get());
            let due = if slot.is_live(now) {
                refresh.is_due(now) || refresh.early_odds(now, deadline).is_some()
            } else {
                slot.is_kept(now) && refresh.is_open(now)
            };
            let wanted = due || when == Reload::Now;
            wanted.then(|| Suspended { handle: spot.handle, due: refresh.suspend() })
        });
        if when == Reload::IfDue && suspended.is_none() {
            return None;
        }
        let tags = old.map(|old| writer.state.tags.given(old.handle)).unwrap_or_default();
        let id = writer.state.claims.register(hash.short(), &key, Stage::Queued);
        Some(Load { id, hash, key, suspended, started: now, tags })
    }
}
