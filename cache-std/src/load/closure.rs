//! Loads with a closure given at the call, which runs in its caller and is cancelled with it.
//!
//! They take the [origin](super::origin)'s steps but for the tier and the permit. A closure's failure
//! says nothing about the cache's own origin, and brings no back-off.

use std::borrow::Borrow;
use std::convert::Infallible;
use std::hash::{BuildHasher, Hash};
use std::pin::pin;
use std::sync::{Arc, Weak};

use super::bulk::{Bulk, Goal, Grouping};
use super::call::{self, Keep, Load, LoaderFailure, tickets};
use super::{
    Answer, Borrowed, Claim, Core, Loaded, PendingWrites, Ticket, failure_of, follow,
    follow_blocking,
};
use crate::error::LoadError;
use crate::monitor::{LoadWatch, Lookup, Purpose};
use crate::runtime::{Running, inside};

/// Whether another's result will do for a caller that needs a value, and so has no use for an absence.
pub(crate) fn is_value_or_error<V, E>(loaded: &Loaded<V, E>) -> bool {
    !matches!(loaded, Ok(None))
}

/// The same for a caller that cannot fail, and so has no use for another's failure either.
pub(crate) fn is_value_or_cycle<V>(loaded: &Loaded<V, Infallible>) -> bool {
    matches!(loaded, Ok(Some(_)) | Err(LoadError::Cycle))
}

fn value_of<V, E>(loaded: Loaded<V, E>) -> Result<V, LoadError<E>> {
    loaded.map(|value| value.expect("an absence is not accepted"))
}

/// The closure loads of a cache.
pub(crate) struct Closures<'c, K, V, S>(pub(crate) &'c Core<K, V, S>);

impl<'c, K, V, S> Closures<'c, K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// Shows `pending` to the closures of every handle, without keeping it alive.
    pub(crate) fn watch_writes(&self, pending: &Arc<dyn PendingWrites<K, V>>) {
        self.0.platform().pending_writes.get_or_init(|| Box::new(Arc::downgrade(pending)));
    }

    #[inline]
    fn pending_writes(&self) -> Option<Arc<dyn PendingWrites<K, V>>> {
        self.0.platform().pending_writes.get()?.downcast_ref().and_then(Weak::upgrade)
    }

    #[inline]
    fn begin_call(&self, keys: usize) -> LoadWatch<'c> {
        self.0.platform().monitor.begin_load(Purpose::Miss, keys)
    }
}

impl<'c, K, V, S> Closures<'c, K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    /// Counts the lookup, and returns a hit's value or the claim that a miss goes on with.
    #[inline]
    pub(crate) fn claim<Q: Borrowed<K> + ?Sized>(&self, key: &Q) -> Result<V, Claim<'c, K, V>>
    where
        K: Borrow<Q>,
    {
        let found = match self.0.claim(key) {
            Claim::Hit(value) | Claim::Due(value) => Ok(value),
            claim => Err(claim),
        };
        self.0.platform().locals.count(if found.is_ok() { Lookup::Hit } else { Lookup::Miss });
        found
    }

    /// Takes a thread from a miss to its result: another's that `accept` takes, or else `loader`'s.
    #[inline(never)]
    pub(crate) fn miss<Q: Borrowed<K> + ?Sized, E: Send + Sync + 'static>(
        &self,
        key: &Q,
        claim: Claim<'c, K, V>,
        accept: fn(&Loaded<V, E>) -> bool,
        loader: impl FnOnce() -> Result<V, E>,
    ) -> Result<V, LoadError<E>>
    where
        K: Borrow<Q>,
    {
        let _waiting = self.0.platform().monitor.begin_wait();
        let ticket = match follow_blocking(self.0, key, claim, accept) {
            Ok(loaded) => return value_of(loaded),
            Err(ticket) => ticket,
        };
        let _running = Running::with(&[ticket.id()]);
        match self.pending_writes().and_then(|pending| pending.change_of(ticket.key())) {
            Some(Some(value)) => Ok(ticket.fill(value)),
            change => {
                let result = call::run(&mut self.begin_call(1), loader);
                self.conclude(key, ticket, change, result)
            }
        }
    }

    /// [`miss`](Self::miss) for a task.
    pub(crate) async fn miss_async<Q, E, F>(
        &self,
        key: &Q,
        claim: Claim<'c, K, V>,
        accept: fn(&Loaded<V, E>) -> bool,
        loader: impl FnOnce() -> F,
    ) -> Result<V, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Borrowed<K> + ?Sized,
        E: Send + Sync + 'static,
        F: Future<Output = Result<V, E>>,
    {
        let _waiting = self.0.platform().monitor.begin_wait();
        let ticket = match follow(self.0, key, claim, accept).await {
            Ok(loaded) => return value_of(loaded),
            Err(ticket) => ticket,
        };
        // Pinned out here, or `inside` would hold the user's future twice over.
        let loader = pin!(async { loader().await.map_err(LoadError::failed) });
        inside(&[ticket.id()], async {
            match self.pending_writes().and_then(|pending| pending.change_of(ticket.key())) {
                Some(Some(value)) => Ok(ticket.fill(value)),
                change => {
                    let result = call::run_async(&mut self.begin_call(1), loader).await;
                    self.conclude(key, ticket, change, result)
                }
            }
        })
        .await
    }

    /// Ends `ticket` with a closure's result. A closure that must give a value runs even if the
    /// pending `change` is a delete, but what it read is then for its own caller alone.
    #[inline(always)]
    fn conclude<Q: Borrowed<K> + ?Sized, E: Send + Sync + 'static>(
        &self,
        key: &Q,
        ticket: Ticket<'c, K, V>,
        change: Option<Option<V>>,
        result: Result<V, LoaderFailure<E>>,
    ) -> Result<V, LoadError<E>> {
        match (change, result) {
            (None, Ok(value)) => Ok(ticket.fill(value)),
            (None, Err(failed)) => {
                ticket.reject(failure_of(&failed.error));
                Err(failed.resume())
            }
            (Some(_delete), result) => {
                ticket.absent();
                result.map(|value| self.unstored(key, value)).map_err(LoaderFailure::resume)
            }
        }
    }

    /// Reports `value` as loaded and not stored, and returns it.
    #[cold]
    pub(crate) fn unstored<Q: Borrowed<K> + ?Sized>(&self, key: &Q, value: V) -> V {
        self.0.report_not_stored(&key.to_owned().into(), &value);
        value
    }

    /// The values of `keys`, from `loader` for those that are missing.
    pub(crate) async fn many<'q, Q, E, I, F>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
        mut loader: impl FnMut(Vec<K>) -> F,
    ) -> Result<Vec<Option<V>>, LoadError<E>>
    where
        K: Borrow<Q> + Clone,
        Q: Borrowed<K> + ?Sized + 'q,
        E: Send + Sync + 'static,
        I: IntoIterator<Item = (K, V)>,
        F: Future<Output = Result<I, E>>,
    {
        let mut bulk = Bulk::new(self.0, Goal::AllKeys, keys, |key| {
            let value = self.0.get(key);
            self.0.platform().locals.count(value.as_ref().map_or(Lookup::Miss, |_| Lookup::Hit));
            value.map(|value| Answer::Own(Ok(Some(value))))
        });
        while let Some(mut loads) = bulk.next(|| Grouping::Together, |_| None).await {
            inside(&call::ids(&loads), self.batch(&mut loads, &mut loader)).await?;
            bulk.finish(loads);
        }
        bulk.into_answers(|_, loaded| loaded).collect()
    }

    async fn batch<E, I, F>(
        &self,
        loads: &mut [Load<'c, K, V, E>],
        loader: impl FnOnce(Vec<K>) -> F,
    ) -> Result<(), LoadError<E>>
    where
        K: Clone,
        E: Send + Sync + 'static,
        I: IntoIterator<Item = (K, V)>,
        F: Future<Output = Result<I, E>>,
    {
        if let Some(pending) = self.pending_writes() {
            call::answer_pending(loads, &*pending, Keep::Insert);
        }
        let keys = Vec::from_iter(tickets(loads).map(|ticket| ticket.key().clone()));
        let count @ 1.. = keys.len() else { return Ok(()) };
        let pairs = async { loader(keys).await.map(Vec::from_iter).map_err(LoadError::failed) };
        let pairs = call::run_async(&mut self.begin_call(count), pin!(pairs)).await;
        let pairs = pairs.map_err(|failed| {
            call::fail(loads, &failed.error, Ticket::reject);
            failed.resume()
        })?;
        call::distribute(loads, pairs, |key, value| self.0.report_not_stored(key, value));
        call::conclude(loads, Keep::Insert);
        Ok(())
    }
}
