//! Drives the engine's claims: runs a loader under its tickets, or waits for another caller's.
//! Threads and tasks take the same steps, and differ only in how they call and how they wait.

pub(crate) mod async_loader;
mod bulk;
pub(crate) mod driver;
pub(crate) mod filter;
mod lead;
pub(crate) mod limit;
pub(crate) mod loader;
pub(crate) mod local;
pub(crate) mod origin;
pub(crate) mod runner;
pub(crate) mod shield;
pub(crate) mod source;
pub(crate) mod tier;
pub(crate) mod warm_up;

use std::sync::Arc;

use cache_core::{Failure, LoadId, Outcome};

pub(crate) use self::bulk::Bulk;
pub(crate) use self::lead::{Batch, Call, Fault, Keep, Lead, Panic, Whose, answer};
use crate::LoadError;
use crate::platform::StdPlatform;
use crate::runtime::wait_graph;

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
}

/// `None` if it is the error of a loader of another type.
pub(crate) fn error_of<E: Send + Sync + 'static>(failure: Failure) -> Option<LoadError<E>> {
    match failure.downcast_ref() {
        Some(Mishap::Panicked) => Some(LoadError::Panicked),
        Some(Mishap::TimedOut) => Some(LoadError::TimedOut),
        Some(Mishap::Overloaded) => Some(LoadError::Overloaded),
        None => Arc::downcast(failure).ok().map(LoadError::Failed),
    }
}

/// Awaits `end`, which comes from whatever runs under `id`. `None` if that is waiting for the caller.
pub(crate) async fn wait_on<T>(id: LoadId, end: impl Future<Output = T>) -> Option<T> {
    let waiting = wait_graph::wait_for(id)?;
    if waiting.is_in_a_loader() {
        limit::offer_places_to(id);
    }
    Some(end.await)
}

/// Waits until `flight` lands. `None` if it has nothing for this caller, who must claim again.
pub(crate) async fn wait<V: Clone, E: Send + Sync + 'static>(
    flight: Flight<V>,
) -> Option<Loaded<V, E>> {
    let Some(outcome) = wait_on(flight.id(), flight).await else {
        return Some(Err(LoadError::Cycle));
    };
    match outcome {
        Outcome::Loaded(value) => Some(Ok(Some(value))),
        Outcome::Absent => Some(Ok(None)),
        Outcome::Failed(failure) => error_of(failure).map(Err),
        _ => None,
    }
}
