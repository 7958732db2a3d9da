//! Drives the engine's claims: runs a loader under its tickets, or waits for another caller's.
//! Threads and tasks take the same steps, and differ only in how they call and how they wait.

pub(crate) mod async_loader;
mod bulk;
mod call;
pub(crate) mod driver;
pub(crate) mod erased;
pub(crate) mod filter;
pub(crate) mod limit;
pub(crate) mod loader;
pub(crate) mod local;
pub(crate) mod origin;
pub(crate) mod runner;
pub(crate) mod shield;
pub(crate) mod tier;
pub(crate) mod warm_up;

use std::sync::Arc;

use cache_core::{Failure, Outcome};

pub(crate) use self::bulk::Bulk;
pub(crate) use self::call::{Batch, Call, Fault, Keep, Lead, Panic, Whose, answer};
use self::limit::Refusal;
use crate::LoadError;
use crate::runtime::platform::StdPlatform;
use crate::runtime::wait_on;

pub(crate) type Claim<'c, K, V> = cache_core::Claim<'c, K, V, StdPlatform>;
pub(crate) type Ticket<'c, K, V> = cache_core::Ticket<'c, K, V, StdPlatform>;
pub(crate) type Flight<V> = cache_core::Flight<V, StdPlatform>;

/// What a load comes to, for its leader and its waiters alike.
pub(crate) type Loaded<V, E> = Result<Option<V>, LoadError<E>>;

/// What a batch of `count` keys comes to, for each of them.
pub(crate) fn each<V, E>(
    answers: Result<Vec<Option<V>>, LoadError<E>>,
    count: usize,
) -> Vec<Loaded<V, E>> {
    match answers {
        Ok(values) => values.into_iter().map(Ok).collect(),
        Err(error) => (0..count).map(|_| Err(error.clone())).collect(),
    }
}

/// A failure that is not the loader's own error, as waiters get it.
pub(crate) enum Mishap {
    Panicked,
    TimedOut,
    Overloaded,
    Cycle,
}

/// Ends `ticket` for want of a permit, and returns its leader's error.
pub(crate) fn refuse<K: Eq, V, E>(ticket: Ticket<'_, K, V>, why: Refusal) -> LoadError<E> {
    let (mishap, error) = match why {
        Refusal::Overloaded => (Mishap::Overloaded, LoadError::Overloaded),
        Refusal::Cycle => (Mishap::Cycle, LoadError::Cycle),
    };
    ticket.reject(Arc::new(mishap));
    error
}

/// `None` if it is the error of a loader of another type.
pub(crate) fn error_of<E: Send + Sync + 'static>(failure: Failure) -> Option<LoadError<E>> {
    match failure.downcast_ref() {
        Some(Mishap::Panicked) => Some(LoadError::Panicked),
        Some(Mishap::TimedOut) => Some(LoadError::TimedOut),
        Some(Mishap::Overloaded) => Some(LoadError::Overloaded),
        Some(Mishap::Cycle) => Some(LoadError::Cycle),
        None => Arc::downcast(failure).ok().map(LoadError::Failed),
    }
}

/// Waits until `flight` lands. `None` if it has nothing for this caller, who must claim again.
pub(crate) async fn wait<V: Clone, E: Send + Sync + 'static>(
    flight: Flight<V>,
) -> Option<Loaded<V, E>> {
    let Some(outcome) = wait_on(flight.id(), flight).await else {
        return Some(Err(LoadError::Cycle));
    };
    loaded(outcome)
}

/// What a flight's outcome means to its waiter. `None` if it must claim again.
pub(crate) fn loaded<V, E: Send + Sync + 'static>(outcome: Outcome<V>) -> Option<Loaded<V, E>> {
    match outcome {
        Outcome::Loaded(value) => Some(Ok(Some(value))),
        Outcome::Absent => Some(Ok(None)),
        Outcome::Failed(failure) => error_of(failure).map(Err),
        _ => None,
    }
}
