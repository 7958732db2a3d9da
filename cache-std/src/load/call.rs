//! Calls a loader on behalf of tickets, and ends them with whatever comes of it.

use std::any::Any;
use std::collections::HashMap;
use std::future::poll_fn;
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use cache_core::{Failure, LoadId};

use super::{Loaded, Mishap, Ticket};
use crate::LoadError;
use crate::monitor::{Ending, LoadWatch, Monitor, Purpose};
use crate::runtime::{Running, Scope};

/// The payload of a loader's panic.
pub(crate) type Panic = Box<dyn Any + Send>;

/// One call of a loader, which may be a future.
pub(crate) struct Call<'a> {
    watch: LoadWatch<'a>,
    scope: Scope<'a>,
}

/// A call that gave no answer: what its waiters get, and what its leader gets.
pub(crate) type Fault<E> = (Failure, Result<LoadError<E>, Panic>);

impl<'a> Call<'a> {
    pub(crate) fn new(monitor: &'a Monitor, purpose: Purpose, loads: &'a [LoadId]) -> Self {
        Self { watch: monitor.begin_load(purpose, loads.len()), scope: Scope::new(loads) }
    }

    fn guard<R>(&mut self, act: impl FnOnce() -> R) -> Result<R, Panic> {
        self.scope.run(|| catch_unwind(AssertUnwindSafe(|| self.watch.in_scope(act))))
    }

    fn run<T, E>(mut self, loader: impl FnOnce() -> Result<T, E>) -> Result<T, Fault<E>>
    where
        E: Send + Sync + 'static,
    {
        let result = self.guard(|| loader().map_err(LoadError::failed));
        self.end(result)
    }

    pub(crate) async fn run_async<T, E>(
        mut self,
        loader: impl Future<Output = Result<T, LoadError<E>>>,
    ) -> Result<T, Fault<E>>
    where
        E: Send + Sync + 'static,
    {
        let mut loader = pin!(loader);
        let result = poll_fn(|context| match self.guard(|| loader.as_mut().poll(context)) {
            Ok(poll) => poll.map(Ok),
            Err(panic) => Poll::Ready(Err(panic)),
        })
        .await;
        self.end(result)
    }

    fn end<T, E>(self, result: Result<Result<T, LoadError<E>>, Panic>) -> Result<T, Fault<E>>
    where
        E: Send + Sync + 'static,
    {
        let (ending, result): (_, Result<T, Fault<E>>) = match result {
            Ok(Ok(answer)) => (Ending::Answered, Ok(answer)),
            Ok(Err(error)) => {
                let failure: Failure = match &error {
                    LoadError::Failed(error) => error.clone(),
                    LoadError::TimedOut => Arc::new(Mishap::TimedOut),
                    _ => Arc::new(Mishap::Overloaded),
                };
                (Ending::Failed, Err((failure, Ok(error))))
            }
            Err(panic) => (Ending::Panicked, Err((Arc::new(Mishap::Panicked), Err(panic)))),
        };
        self.watch.end(ending);
        result
    }
}

/// What becomes of a loaded value, beside going to its callers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keep {
    Store,
    Bypass,
}

/// Ends `ticket` with a value or an absence.
pub(crate) fn answer<K: Eq, V: Clone>(
    ticket: Ticket<'_, K, V>,
    value: Option<V>,
    keep: Keep,
) -> Option<V> {
    let Some(value) = value else {
        ticket.absent();
        return None;
    };
    Some(match keep {
        Keep::Store => ticket.fill(value),
        Keep::Bypass => ticket.share(value),
    })
}

/// Whose loader a load runs.
#[derive(Clone, Copy)]
pub(crate) enum Whose {
    Cache,
    /// A closure's failure says nothing about the cache's own origin, and brings no back-off.
    Caller,
}

impl Whose {
    fn fail<K: Eq, V>(self, ticket: Ticket<'_, K, V>, failure: Failure) {
        match self {
            Self::Cache => ticket.fail(failure),
            Self::Caller => ticket.reject(failure),
        }
    }
}

/// The load of one key.
pub(crate) struct Lead<'a, K, V> {
    pub(crate) whose: Whose,
    pub(crate) monitor: &'a Monitor,
    pub(crate) purpose: Purpose,
    pub(crate) ticket: Ticket<'a, K, V>,
}

impl<K: Eq, V: Clone> Lead<'_, K, V> {
    pub(crate) fn run<E: Send + Sync + 'static>(
        self,
        loader: impl FnOnce(&K) -> Result<Option<V>, E>,
    ) -> Result<Loaded<V, E>, Panic> {
        let result = self.call(&[self.ticket.id()]).run(|| loader(self.ticket.key()));
        self.conclude(result, Keep::Store)
    }

    /// `loader` must do nothing until it is polled.
    pub(crate) async fn run_async<E: Send + Sync + 'static>(
        self,
        loader: impl Future<Output = Result<Option<V>, E>>,
    ) -> Result<Loaded<V, E>, Panic> {
        let loader = async { loader.await.map_err(LoadError::failed) };
        let result = self.call(&[self.ticket.id()]).run_async(loader).await;
        self.conclude(result, Keep::Store)
    }

    fn call<'a>(&'a self, loads: &'a [LoadId]) -> Call<'a> {
        Call::new(self.monitor, self.purpose, loads)
    }

    pub(crate) fn conclude<E>(
        self,
        result: Result<Option<V>, Fault<E>>,
        keep: Keep,
    ) -> Result<Loaded<V, E>, Panic> {
        // Storing runs user code, which must not wait for the ticket that is still held.
        let _held = Running::with(&[self.ticket.id()]);
        match result {
            Ok(value) => Ok(Ok(answer(self.ticket, value, keep))),
            Err((failure, own)) => {
                self.whose.fail(self.ticket, failure);
                own.map(Err)
            }
        }
    }
}

/// The load of several keys in one call.
pub(crate) struct Batch<'a, K, V> {
    pub(crate) whose: Whose,
    pub(crate) monitor: &'a Monitor,
    pub(crate) tickets: Vec<Ticket<'a, K, V>>,
}

/// A value or an absence for each of a batch's tickets, in order.
type Answers<V, E> = Result<Vec<Option<V>>, LoadError<E>>;

impl<K: Hash + Eq + Clone, V: Clone> Batch<'_, K, V> {
    pub(crate) fn run<E: Send + Sync + 'static>(
        self,
        loader: impl FnOnce(Vec<K>) -> Result<HashMap<K, V>, E>,
    ) -> Result<Answers<V, E>, Panic> {
        let result = self.call(&self.ids()).run(|| loader(self.keys()));
        self.conclude(result)
    }

    pub(crate) async fn run_async<E, F>(
        self,
        loader: impl FnOnce(Vec<K>) -> F,
    ) -> Result<Answers<V, E>, Panic>
    where
        E: Send + Sync + 'static,
        F: Future<Output = Result<HashMap<K, V>, LoadError<E>>>,
    {
        let result = self.call(&self.ids()).run_async(async { loader(self.keys()).await }).await;
        self.conclude(result)
    }

    pub(crate) fn ids(&self) -> Vec<LoadId> {
        self.tickets.iter().map(Ticket::id).collect()
    }

    fn keys(&self) -> Vec<K> {
        self.tickets.iter().map(|ticket| ticket.key().clone()).collect()
    }

    fn call<'a>(&'a self, loads: &'a [LoadId]) -> Call<'a> {
        Call::new(self.monitor, Purpose::Miss, loads)
    }

    pub(crate) fn conclude<E>(
        self,
        result: Result<HashMap<K, V>, Fault<E>>,
    ) -> Result<Answers<V, E>, Panic> {
        let _held = Running::with(&self.ids());
        let tickets = self.tickets.into_iter();
        match result {
            Ok(mut found) => Ok(Ok(tickets
                .map(|ticket| {
                    let value = found.remove(ticket.key());
                    answer(ticket, value, Keep::Store)
                })
                .collect())),
            Err((failure, own)) => {
                tickets.for_each(|ticket| self.whose.fail(ticket, Arc::clone(&failure)));
                own.map(Err)
            }
        }
    }
}
