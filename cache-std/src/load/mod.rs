//! Drives the engine's claims: runs a loader under a ticket, or waits for another caller's.

mod cycle;
mod park;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cache_core::{Flight, Outcome, Platform, Ticket};

use crate::LoadError;

/// What a load comes to, for its leader and its waiters alike.
pub(crate) type Loaded<V, E> = Result<Option<V>, LoadError<E>>;

/// The payload of a loader's panic.
pub(crate) type Panic = Box<dyn Any + Send>;

/// The failure that waiters get when the loader panics.
struct Panicked;

/// Runs `loader`, and ends `ticket` with whatever comes of it.
pub(crate) fn lead<K: Eq, V: Clone, E: Send + Sync + 'static, P: Platform>(
    ticket: Ticket<'_, K, V, P>,
    loader: impl FnOnce(&K) -> Result<Option<V>, E>,
) -> Result<Loaded<V, E>, Panic> {
    let run = || cycle::running(&[ticket.id()], || loader(ticket.key()));
    match catch_unwind(AssertUnwindSafe(run)) {
        Ok(Ok(Some(value))) => Ok(Ok(Some(ticket.fill(value)))),
        Ok(Ok(None)) => {
            ticket.absent();
            Ok(Ok(None))
        }
        Ok(Err(error)) => {
            let error = Arc::new(error);
            ticket.fail(error.clone());
            Ok(Err(LoadError::Failed(error)))
        }
        Err(panic) => {
            ticket.fail(Arc::new(Panicked));
            Err(panic)
        }
    }
}

/// Blocks until `flight` lands. `None` if it has nothing for this caller, who must claim again.
pub(crate) fn wait<V: Clone, E: Send + Sync + 'static, P: Platform>(
    flight: Flight<V, P>,
) -> Option<Loaded<V, E>> {
    let Some(_waiting) = cycle::wait_for(flight.id()) else { return Some(Err(LoadError::Cycle)) };
    match park::block_on(flight) {
        Outcome::Loaded(value) => Some(Ok(Some(value))),
        Outcome::Absent => Some(Ok(None)),
        Outcome::Failed(failure) if failure.is::<Panicked>() => Some(Err(LoadError::Panicked)),
        Outcome::Failed(failure) => failure.downcast().ok().map(LoadError::Failed).map(Err),
        _ => None,
    }
}
