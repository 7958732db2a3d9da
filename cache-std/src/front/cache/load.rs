//! Loads with a closure given at the call, which runs in its caller and is cancelled with it.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::{BuildHasher, Hash};
use std::panic::resume_unwind;

use super::Cache;
use crate::LoadError;
use crate::load::{self, Batch, Bulk, Claim, Lead, Loaded, Panic, Ticket, Whose};
use crate::monitor::{Event, Lookup, Purpose};
use crate::runtime::block_on;

/// A closure's panic goes on to its own caller.
fn or_resume<T>(result: Result<T, Panic>) -> T {
    result.unwrap_or_else(|panic| resume_unwind(panic))
}

/// A caller that needs a value has no use for another loader's finding that there is none.
fn is_value_or_error<V, E>(loaded: &Loaded<V, E>) -> bool {
    !matches!(loaded, Ok(None))
}

/// A caller that cannot fail has no use for another's failure either.
fn is_value_or_cycle<V>(loaded: &Loaded<V, Infallible>) -> bool {
    matches!(loaded, Ok(Some(_)) | Err(LoadError::Cycle))
}

fn value_of<V, E>(loaded: Loaded<V, E>) -> Result<V, LoadError<E>> {
    loaded.map(|value| value.expect("an absence is not accepted"))
}

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    /// The value of `key`, from `loader` if it is missing. Callers that want the same key meanwhile
    /// wait for this load, and get its value or its error.
    ///
    /// ```
    /// let ports: cache_std::Cache<String, u16> = cache_std::Cache::new(100);
    /// assert_eq!(ports.get_or_load("http", || "80".parse()), Ok(80));
    /// assert!(ports.get_or_load("none", || "eighty".parse()).is_err());
    /// ```
    ///
    /// # Errors
    ///
    /// The error of this load or of the one it waited for, which is not stored.
    ///
    /// # Panics
    ///
    /// If `loader` does. Those who waited for it get [`LoadError::Panicked`].
    #[inline]
    pub fn get_or_load<Q, E>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> Result<V, E>,
    ) -> Result<V, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        E: Send + Sync + 'static,
    {
        self.first_claim(key).or_else(|claim| {
            let lead = |lead: Lead<'_, K, V>| or_resume(lead.run(|_| loader().map(Some)));
            value_of(self.resolve(key, claim, is_value_or_error, lead))
        })
    }

    /// [`get_or_load`](Self::get_or_load) for work that cannot fail.
    ///
    /// If the load that it waits for fails, it tries `init` itself. Where it would wait for itself
    /// in a cycle, it returns the result of `init` and stores nothing.
    #[inline]
    pub fn get_or_insert_with<Q>(&self, key: &Q, init: impl FnOnce() -> V) -> V
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.first_claim(key).unwrap_or_else(|claim| {
            let mut init = Some(init);
            let mut init = || init.take().expect("`init` runs once, and cannot fail")();
            let lead = |lead: Lead<'_, K, V>| or_resume(lead.run(|_| Ok(Some(init()))));
            value_of(self.resolve(key, claim, is_value_or_cycle, lead))
                .unwrap_or_else(|_cycle| init())
        })
    }

    /// [`get_or_load`](Self::get_or_load) for tasks, on any executor. Threads and tasks share loads.
    ///
    /// It is safe to cancel. If it was leading a load, the load is cancelled with it and one of the
    /// waiters starts its own. While it is kept but not polled, they wait. So a thread that runs
    /// tasks must not call `get_or_load`, which could block it on a task of its own.
    ///
    /// ```
    /// # futures_executor::block_on(async {
    /// # async fn fetch(_: &str) -> Result<u32, String> { Ok(200) }
    /// let statuses: cache_std::Cache<String, u32> = cache_std::Cache::new(100);
    /// assert_eq!(statuses.get_or_load_async("/", || fetch("/")).await, Ok(200));
    /// assert_eq!(statuses.get("/"), Some(200));
    /// # });
    /// ```
    ///
    /// # Errors
    ///
    /// As for `get_or_load`.
    pub async fn get_or_load_async<Q, E, F>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> F,
    ) -> Result<V, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        E: Send + Sync + 'static,
        F: Future<Output = Result<V, E>>,
    {
        let claim = match self.first_claim(key) {
            Ok(value) => return Ok(value),
            Err(claim) => claim,
        };
        let _waiting = self.core.platform().monitor.begin_wait();
        value_of(match self.follow(key, claim, is_value_or_error).await {
            Ok(loaded) => loaded,
            Err(ticket) => {
                or_resume(self.lead(ticket).run_async(async { loader().await.map(Some) }).await)
            }
        })
    }

    /// [`get_or_insert_with`](Self::get_or_insert_with) for tasks. It is safe to cancel.
    ///
    /// ```
    /// # futures_executor::block_on(async {
    /// let cache: cache_std::Cache<u32, u32> = cache_std::Cache::new(100);
    /// assert_eq!(cache.get_or_insert_with_async(&1, || async { 2 }).await, 2);
    /// # });
    /// ```
    pub async fn get_or_insert_with_async<Q, F>(&self, key: &Q, init: impl FnOnce() -> F) -> V
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        F: Future<Output = V>,
    {
        let claim = match self.first_claim(key) {
            Ok(value) => return value,
            Err(claim) => claim,
        };
        let _waiting = self.core.platform().monitor.begin_wait();
        let loaded = match self.follow(key, claim, is_value_or_cycle).await {
            Ok(Err(_cycle)) => return init().await,
            Ok(loaded) => loaded,
            Err(ticket) => {
                or_resume(self.lead(ticket).run_async(async { Ok(Some(init().await)) }).await)
            }
        };
        value_of(loaded).expect("`init` cannot fail")
    }

    /// The values of `keys`, in their order, with one call of `loader` for all that are missing.
    ///
    /// `loader` is given each missing key once, except those that others are already loading, and
    /// returns the pairs that exist, in any order. A key that it leaves out gives `None`, and a pair
    /// that it was not asked for is ignored. It is called again only for keys whose other loader
    /// gave up.
    ///
    /// ```
    /// let squares: cache_std::Cache<u32, u32> = cache_std::Cache::new(100);
    /// squares.insert(2, 4);
    /// let values = squares.get_or_load_many(&[3, 2, 3, 99], |missing| {
    ///     assert_eq!(missing, [3, 99]);
    ///     Ok::<_, String>([(3, 9)])
    /// });
    /// assert_eq!(values, Ok(vec![Some(9), Some(4), Some(9), None]));
    /// ```
    ///
    /// # Errors
    ///
    /// If any key's load fails. The values that were loaded are stored all the same.
    pub fn get_or_load_many<'q, Q, E, I>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
        mut loader: impl FnMut(Vec<K>) -> Result<I, E>,
    ) -> Result<Vec<Option<V>>, LoadError<E>>
    where
        K: Borrow<Q> + Clone,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized + 'q,
        E: Send + Sync + 'static,
        I: IntoIterator<Item = (K, V)>,
    {
        let mut bulk = self.bulk(keys);
        while let Some(tickets) = bulk.claim() {
            if let Some(batch) = self.batch(tickets) {
                bulk.answer(Ok(or_resume(batch.run(|keys| loader(keys).map(HashMap::from_iter)))?));
            }
            block_on(bulk.wait());
        }
        bulk.into_answers().collect()
    }

    /// [`get_or_load_many`](Self::get_or_load_many) for tasks. It is safe to cancel.
    ///
    /// # Errors
    ///
    /// As for `get_or_load_many`.
    pub async fn get_or_load_many_async<'q, Q, E, I, F>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
        mut loader: impl FnMut(Vec<K>) -> F,
    ) -> Result<Vec<Option<V>>, LoadError<E>>
    where
        K: Borrow<Q> + Clone,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized + 'q,
        E: Send + Sync + 'static,
        I: IntoIterator<Item = (K, V)>,
        F: Future<Output = Result<I, E>>,
    {
        let mut bulk = self.bulk(keys);
        while let Some(tickets) = bulk.claim() {
            if let Some(batch) = self.batch(tickets) {
                let load = |keys| {
                    let found = loader(keys);
                    async { found.await.map(HashMap::from_iter).map_err(LoadError::failed) }
                };
                let answers = or_resume(batch.run_async(load).await)?;
                bulk.answer(Ok(answers));
            }
            bulk.wait().await;
        }
        bulk.into_answers().collect()
    }

    /// The step that every loading call starts with: counts the lookup, and returns a hit's value.
    #[inline]
    fn first_claim<Q>(&self, key: &Q) -> Result<V, Claim<'_, K, V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let found = match self.core.claim(key) {
            Claim::Hit(value) | Claim::Due(value) => Ok(value),
            claim => Err(claim),
        };
        self.core.platform().locals.count(if found.is_ok() { Lookup::Hit } else { Lookup::Miss });
        found
    }

    /// Waits for others' loads until one gives what `accept` takes, or the caller must lead.
    pub(crate) async fn follow<'c, Q, E>(
        &'c self,
        key: &Q,
        mut claim: Claim<'c, K, V>,
        accept: fn(&Loaded<V, E>) -> bool,
    ) -> Result<Loaded<V, E>, Ticket<'c, K, V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        E: Send + Sync + 'static,
    {
        loop {
            let flight = match claim {
                Claim::Hit(value) | Claim::Due(value) => return Ok(Ok(Some(value))),
                Claim::Load(ticket) => return Err(ticket),
                Claim::Wait(flight) => flight,
            };
            self.core.platform().monitor.count(Event::Coalesced);
            if let Some(loaded) = load::wait(flight).await.filter(accept) {
                return Ok(loaded);
            }
            claim = self.core.claim(key);
        }
    }

    /// Takes a thread from a miss to its result.
    #[inline(never)]
    fn resolve<'c, Q, E>(
        &'c self,
        key: &Q,
        claim: Claim<'c, K, V>,
        accept: fn(&Loaded<V, E>) -> bool,
        lead: impl FnOnce(Lead<'c, K, V>) -> Loaded<V, E>,
    ) -> Loaded<V, E>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
        E: Send + Sync + 'static,
    {
        let _waiting = self.core.platform().monitor.begin_wait();
        block_on(self.follow(key, claim, accept)).unwrap_or_else(|ticket| lead(self.lead(ticket)))
    }

    /// Starts a bulk load with its hits.
    fn bulk<'q, Q, E>(&self, keys: impl IntoIterator<Item = &'q Q>) -> Bulk<'_, 'q, K, V, E, S, Q>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized + 'q,
        E: Send + Sync + 'static,
    {
        let mut bulk = Bulk::new(self, keys);
        bulk.answer_at_once(|key| self.get(key).map(Some).map(Ok));
        bulk
    }

    fn lead<'c>(&'c self, ticket: Ticket<'c, K, V>) -> Lead<'c, K, V> {
        Lead {
            whose: Whose::Caller,
            monitor: &self.core.platform().monitor,
            purpose: Purpose::Miss,
            ticket,
        }
    }

    fn batch<'c>(&'c self, tickets: Vec<Ticket<'c, K, V>>) -> Option<Batch<'c, K, V>> {
        (!tickets.is_empty()).then(|| Batch {
            whose: Whose::Caller,
            monitor: &self.core.platform().monitor,
            tickets,
        })
    }
}
