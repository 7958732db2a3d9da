//! Drives the engine's claims: runs a loader under its tickets, or waits for another caller's.
//! Threads and tasks take the same steps, and differ only in how they call and how they wait.
//!
//! ```text
//! access    the steps of any call for a key      bulk   which keys of many to load next
//!   |
//!   +-- closure   one given at the call, run in its caller
//!   +-- driver    the cache's own, run wherever it may be: reload, origin
//!   |
//! shield    the limit, time-outs, pending writes and the tier, which both share
//! call      runs user code, and ends tickets with what comes of it
//! ```

pub(crate) mod access;
pub(crate) mod async_loader;
pub(crate) mod batch_offer;
pub(crate) mod bulk;
pub(crate) mod call;
pub(crate) mod closure;
mod closure_bulk;
mod closure_tier;
pub(crate) mod driver;
pub(crate) mod erased;
pub(crate) mod filter;
pub(crate) mod limit;
pub(crate) mod listener;
pub(crate) mod loader;
pub(crate) mod local;
pub(crate) mod origin;
pub(crate) mod reload;
pub(crate) mod rounds;
pub(crate) mod runner;
pub(crate) mod settings;
pub(crate) mod shield;
mod split;
pub(crate) mod tier;
pub(crate) mod warm_up;

use std::hash::Hash;
use std::sync::Arc;

use cache_core::{Failure, Outcome};

use crate::error::LoadError;
use crate::runtime::End;
use crate::runtime::platform::StdPlatform;

pub(crate) type Core<K, V, S> = cache_core::Cache<K, V, StdPlatform, S>;
pub(crate) type Claim<'c, K, V> = cache_core::Claim<'c, K, V, StdPlatform>;
pub(crate) type Ticket<'c, K, V> = cache_core::Ticket<'c, K, V, StdPlatform>;
pub(crate) type Flight<V> = cache_core::Flight<V, StdPlatform>;

/// What a load comes to, for its leader and its waiters alike.
pub(crate) type Loaded<V, E> = Result<Option<V>, LoadError<E>>;

/// A key as the loading calls borrow it.
pub(crate) trait Borrowed<K>: Hash + Eq + ToOwned<Owned: Into<K>> {}

impl<K, Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized> Borrowed<K> for Q {}

/// The changes that write-behind has yet to store, which are newer than the origin's rows.
pub(crate) trait PendingWrites<K, V>: Send + Sync {
    /// The pending change of `key`: its value, or `None` for a delete.
    fn change_of(&self, key: &K) -> Option<Option<V>>
    where
        V: Clone;

    /// Whether a value that is cached for `key` may be one that the store does not have.
    #[cfg(feature = "snapshot")]
    fn may_be_unstored(&self, key: &K) -> bool;
}

/// What one key learns from a load. Where there is no answer, it is claimed again.
pub(crate) enum Answer<V, E> {
    Own(Loaded<V, E>),
    /// A call for several keys failed, for the sake of any of them. That says nothing of this one.
    BatchFailed(LoadError<E>),
    /// The load's closure kept its value to itself.
    Private,
    /// The listener has yet to finish with the key, but is waiting for this caller.
    ListenerWaits,
}

/// A [`Failure`] that is not one key's error from its loader.
enum OtherFailure {
    Panicked,
    TimedOut,
    Overloaded,
    Cycle,
    OfBatch(Failure),
    Private,
}

impl<V, E: Send + Sync + 'static> Answer<V, E> {
    pub(crate) fn own(self) -> Option<Loaded<V, E>> {
        if let Self::Own(loaded) = self { Some(loaded) } else { None }
    }

    fn of_outcome(outcome: Outcome<V>) -> Option<Self> {
        match outcome {
            Outcome::Loaded(value) => Some(Self::Own(Ok(Some(value)))),
            Outcome::Absent => Some(Self::Own(Ok(None))),
            Outcome::Failed(failure) => Self::of_failure(failure),
            _ => None,
        }
    }

    /// Reads a shared failure. `None` if it is the error of a loader of another type.
    fn of_failure(failure: Failure) -> Option<Self> {
        Some(Self::Own(Err(match failure.downcast_ref() {
            Some(OtherFailure::Panicked) => LoadError::Panicked,
            Some(OtherFailure::TimedOut) => LoadError::TimedOut,
            Some(OtherFailure::Overloaded) => LoadError::Overloaded,
            Some(OtherFailure::Cycle) => LoadError::Cycle,
            Some(OtherFailure::OfBatch(failure)) => {
                return Self::of_failure(Arc::clone(failure))?.own()?.err().map(Self::BatchFailed);
            }
            Some(OtherFailure::Private) => return Some(Self::Private),
            None => LoadError::Failed(Arc::downcast(failure).ok()?),
        })))
    }

    /// Waits for a load that the caller gave to a task. After a failure it waits for the task's `end`
    /// too, so that a sole caller is left with the only copy of its error.
    async fn of_own_task(flight: Flight<V>, end: &End) -> Option<Self>
    where
        V: Clone,
    {
        let outcome = flight.await;
        if let Outcome::Failed(_) = outcome {
            end.wait().await;
        }
        Self::of_outcome(outcome)
    }
}

/// `error` in the form that the engine gives to waiters.
fn failure_of<E: Send + Sync + 'static>(error: &LoadError<E>) -> Failure {
    Arc::new(match error {
        LoadError::Failed(error) => return error.clone(),
        LoadError::Panicked => OtherFailure::Panicked,
        LoadError::TimedOut => OtherFailure::TimedOut,
        LoadError::Overloaded => OtherFailure::Overloaded,
        LoadError::Cycle => OtherFailure::Cycle,
    })
}
