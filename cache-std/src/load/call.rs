//! The steps that every load shares, whoever's loader it runs: call the loader, and end the tickets
//! with what comes of it. They must run [inside](crate::runtime::inside) those tickets, since
//! storing runs user code too.

use std::any::Any;
use std::collections::HashMap;
use std::future::poll_fn;
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use cache_core::Failure;
use cache_core::internal::LoadId;

use super::shield::Shield;
use super::{Answer, OtherFailure, PendingWrites, Ticket, failure_of};
use crate::error::LoadError;
use crate::monitor::{Ending, LoadWatch};

/// A call of a loader that gave no answer.
pub(crate) struct LoaderFailure<E> {
    pub(super) error: LoadError<E>,
    panic: Option<Box<dyn Any + Send>>,
}

impl<E> LoaderFailure<E> {
    /// The error, for a caller whose own closure failed. Its panic goes on from here.
    pub(super) fn resume(self) -> LoadError<E> {
        self.panic.map_or(self.error, |panic| resume_unwind(panic))
    }
}

/// Calls a loader under `watch`.
#[inline]
pub(super) fn run<T, E>(
    watch: &mut LoadWatch<'_>,
    loader: impl FnOnce() -> Result<T, E>,
) -> Result<T, LoaderFailure<E>> {
    let result = catch_unwind(AssertUnwindSafe(|| watch.in_scope(loader)));
    end(watch, result.map(|result| result.map_err(LoadError::failed)))
}

/// [`run`] for a future, which must do nothing until it is polled. It is given up at the load
/// time-out of `shield`.
pub(super) async fn run_async<K, V, T, E>(
    watch: &mut LoadWatch<'_>,
    shield: Option<&Shield<K, V>>,
    loader: Pin<&mut impl Future<Output = Result<T, LoadError<E>>>>,
) -> Result<T, LoaderFailure<E>> {
    let mut loader = pin!(async {
        let limit = shield.and_then(|shield| shield.settings.load_timeout);
        match shield.filter(|_| limit.is_some()) {
            Some(shield) => shield.before(shield.deadline(limit), loader).await.flatten(),
            None => loader.await,
        }
    });
    let result = poll_fn(|context| {
        match catch_unwind(AssertUnwindSafe(|| watch.in_scope(|| loader.as_mut().poll(context)))) {
            Ok(poll) => poll.map(Ok),
            Err(panic) => Poll::Ready(Err(panic)),
        }
    })
    .await;
    end(watch, result)
}

#[inline]
fn end<T, E>(
    watch: &mut LoadWatch<'_>,
    result: std::thread::Result<Result<T, LoadError<E>>>,
) -> Result<T, LoaderFailure<E>> {
    let (ending, result) = match result {
        Ok(Ok(answer)) => (Ending::Answered, Ok(answer)),
        Ok(Err(error)) => (Ending::Failed, Err(LoaderFailure { error, panic: None })),
        Err(panic) => (
            Ending::Panicked,
            Err(LoaderFailure { error: LoadError::Panicked, panic: Some(panic) }),
        ),
    };
    watch.set_ending(ending);
    result
}

/// What becomes of a loaded value, beside going to its own caller.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keep {
    Insert,
    /// It goes to the waiters, and is not stored.
    Bypass,
    /// It goes nowhere.
    Private,
}

/// What follows if a load's whole batch fails.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AfterBatch {
    /// The key has failed, and `on_load_error` hears of it.
    Report,
    /// Its caller tries the key again, or else makes the report.
    Retry,
    /// Its ticket stays open for a [smaller batch](super::split), unless the call timed out.
    Split,
}

/// One key's load, as its leader holds it. Between the call and the conclusion it has both a
/// ticket and an answer. Dropping the ticket abandons it.
pub(crate) struct Load<'c, K, V, E> {
    pub(crate) ticket: Option<Ticket<'c, K, V>>,
    pub(crate) answer: Option<Answer<V, E>>,
    pub(crate) after_batch: AfterBatch,
}

impl<'c, K: Eq, V: Clone, E> Load<'c, K, V, E> {
    #[inline]
    pub(crate) fn new(ticket: Ticket<'c, K, V>) -> Self {
        Self { ticket: Some(ticket), answer: None, after_batch: AfterBatch::Report }
    }

    /// Takes the ticket and the value or absence that was found for it, if it has both.
    #[inline]
    pub(crate) fn take_found(&mut self) -> Option<(Ticket<'c, K, V>, Option<V>)> {
        let Some(Answer::Own(Ok(value))) = &mut self.answer else { return None };
        Some((self.ticket.take()?, value.take()))
    }
}

/// Ends `ticket` with a value or an absence.
#[inline(always)]
pub(crate) fn end_with<K: Eq, V: Clone>(
    ticket: Ticket<'_, K, V>,
    value: Option<V>,
    keep: Keep,
) -> Option<V> {
    match (value, keep) {
        (Some(value), Keep::Insert) => Some(ticket.fill(value)),
        (Some(value), Keep::Bypass) => Some(ticket.share(value)),
        (Some(value), Keep::Private) => {
            ticket.withhold(&value, Arc::new(OtherFailure::Private));
            Some(value)
        }
        (None, _) => {
            ticket.absent();
            None
        }
    }
}

/// The tickets of `loads` that have not ended.
#[inline]
pub(crate) fn tickets<'a, 'c, K, V, E>(
    loads: &'a [Load<'c, K, V, E>],
) -> impl Iterator<Item = &'a Ticket<'c, K, V>> {
    loads.iter().filter_map(|load| load.ticket.as_ref())
}

pub(super) fn ids<K, V, E>(loads: &[Load<'_, K, V, E>]) -> Vec<LoadId> {
    tickets(loads).map(Ticket::id).collect()
}

/// Ends the loads whose keys have a pending write, which answers in the origin's place.
pub(super) fn answer_pending<K: Eq, V: Clone, E>(
    loads: &mut [Load<'_, K, V, E>],
    pending: &dyn PendingWrites<K, V>,
    keep: Keep,
) {
    for load in loads.iter_mut().filter(|load| load.ticket.is_some()) {
        let change = load.ticket.as_ref().and_then(|ticket| pending.change_of(ticket.key()));
        load.answer = change.map(|value| Answer::Own(Ok(value)));
    }
    conclude(loads, keep);
}

/// Gives each open load its value among a bulk loader's `pairs`, or else an absence. A pair that
/// was not asked for, or whose key comes again, goes to `not_stored`.
pub(super) fn distribute<K: Hash + Eq, V, E>(
    loads: &mut [Load<'_, K, V, E>],
    pairs: Vec<(K, V)>,
    not_stored: impl Fn(&K, &V),
) {
    let mut open = HashMap::with_capacity(loads.len());
    for Load { ticket, answer, .. } in loads {
        if let Some(ticket) = ticket {
            *answer = Some(Answer::Own(Ok(None)));
            open.insert(ticket.key(), answer);
        }
    }
    for (key, value) in pairs.into_iter().rev() {
        match open.remove(&key) {
            Some(answer) => *answer = Some(Answer::Own(Ok(Some(value)))),
            None => not_stored(&key, &value),
        }
    }
}

/// Ends each load that something was found for.
pub(super) fn conclude<K: Eq, V: Clone, E>(loads: &mut [Load<'_, K, V, E>], keep: Keep) {
    each(loads, |load| {
        if let Some((ticket, value)) = load.take_found() {
            load.answer = Some(Answer::Own(Ok(end_with(ticket, value, keep))));
        }
    });
}

/// Runs `store` on all of `items` before any panic goes on, so that a weigher or a rule that panics
/// for one key costs no other its value.
pub(crate) fn each<T>(items: impl IntoIterator<Item = T>, mut store: impl FnMut(T)) {
    let attempt = |item| catch_unwind(AssertUnwindSafe(|| store(item)));
    if let Err(panic) = items.into_iter().map(attempt).fold(Ok(()), Result::and) {
        resume_unwind(panic);
    }
}

/// Ends a load whose loader failed.
#[cold]
pub(super) fn fail_one<K: Eq, V, E: Send + Sync + 'static>(
    shield: Option<&Shield<K, V>>,
    ticket: Ticket<'_, K, V>,
    error: &LoadError<E>,
) {
    shield.inspect(|shield| shield.report(ticket.key(), error));
    ticket.fail(failure_of(error));
}

/// Ends the open loads with the `error` of their one call, through [`Ticket::fail`] or
/// [`Ticket::reject`]. It is a key's own only if the call was for no other.
#[cold]
pub(super) fn fail<'c, K, V, E: Send + Sync + 'static>(
    shield: Option<&Shield<K, V>>,
    loads: &mut [Load<'c, K, V, E>],
    error: &LoadError<E>,
    end: fn(Ticket<'c, K, V>, Failure),
) {
    let is_of_batch = tickets(loads).count() > 1 && !matches!(error, LoadError::Overloaded);
    let splits = loads.iter().all(|load| load.after_batch == AfterBatch::Split);
    if is_of_batch && splits && !matches!(error, LoadError::TimedOut) {
        let open = loads.iter_mut().filter(|load| load.ticket.is_some());
        return open.for_each(|load| load.answer = Some(Answer::BatchFailed(error.clone())));
    }
    if let Some(shield) = shield {
        let last = loads.iter().filter(|it| !is_of_batch || it.after_batch != AfterBatch::Retry);
        last.flat_map(|load| &load.ticket).for_each(|ticket| shield.report(ticket.key(), error));
    }
    let mut failure = failure_of(error);
    if is_of_batch {
        failure = Arc::new(OtherFailure::OfBatch(failure));
    }
    for load in loads {
        if let Some(ticket) = load.ticket.take() {
            load.answer = Answer::of_failure(Arc::clone(&failure));
            end(ticket, Arc::clone(&failure));
        }
    }
}
