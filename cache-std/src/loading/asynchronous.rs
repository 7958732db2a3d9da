//! A cache with an async loader of its own.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::fmt;
use std::future::poll_fn;
use std::hash::{BuildHasher, Hash};
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::Poll;

use cache_core::Reload;

use super::async_loader::BoxedLoader;
use super::loader::Batching;
use super::spawner::Tasks;
use crate::load::{self, Batch, Bulk, Lead, Loaded, Ticket};
use crate::monitor::{Monitor, Purpose};
use crate::{Cache, DefaultHashBuilder, LoadError, WeakCache};

/// A [`LoadingCache`](crate::LoadingCache) for tasks, whose loads and refreshes run on a
/// [`Spawner`](crate::Spawner). It has all of [`Cache`]'s methods, which stay plain calls. Make one
/// with [`Builder::async_loader`](crate::Builder::async_loader).
///
/// A load is a task of its own, so it goes on and is stored even if every caller gives up on it.
///
/// ```
/// use std::time::Duration;
/// use cache_std::Cache;
/// # async fn find(id: u64) -> Result<Option<String>, String> { Ok(Some(format!("#{id}"))) }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let products = Cache::<u64, String>::builder()
///     .max_entries(10_000)
///     .async_loader(|task| _ = tokio::spawn(task), |id| find(id))
///     .refresh_after_write(Duration::from_secs(60))
///     .build()?;
///
/// assert_eq!(products.load(&42).await?.as_deref(), Some("#42"));
/// assert!(products.contains_key(&42));
/// # Ok(()) }
/// ```
pub struct AsyncLoadingCache<K, V, E, S = DefaultHashBuilder> {
    cache: Cache<K, V, S>,
    origin: Arc<Origin<K, V, E>>,
}

struct Origin<K, V, E> {
    source: Source<K, V, E>,
    batching: Batching,
    tasks: Tasks,
}

/// What a task needs, which is not the cache.
struct Source<K, V, E> {
    loader: Arc<dyn BoxedLoader<K, V, E>>,
    monitor: Arc<Monitor>,
}

impl<K, V, E> Clone for Source<K, V, E> {
    fn clone(&self) -> Self {
        Self { loader: Arc::clone(&self.loader), monitor: Arc::clone(&self.monitor) }
    }
}

impl<K, V, E> Source<K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    async fn load(&self, ticket: Ticket<'_, K, V>, purpose: Purpose) -> Loaded<V, E> {
        let old = (purpose == Purpose::Refresh).then(|| ticket.current()).flatten();
        let key = ticket.key().clone();
        let lead = Lead { monitor: &self.monitor, purpose, ticket };
        let loaded = lead.run_async(async { self.loader.load(&key, old.as_ref()).await }).await;
        loaded.unwrap_or(Err(LoadError::Panicked))
    }

    async fn load_many(
        &self,
        tickets: Vec<Ticket<'_, K, V>>,
    ) -> Result<Vec<Option<V>>, LoadError<E>> {
        let load = |keys: Vec<K>| async move {
            self.loader.load_many(&keys).await.map(HashMap::from_iter)
        };
        let answers = Batch { monitor: &self.monitor, tickets }.run_async(load).await;
        answers.unwrap_or(Err(LoadError::Panicked))
    }
}

impl<K, V, E, S> AsyncLoadingCache<K, V, E, S> {
    pub(crate) fn new(
        cache: Cache<K, V, S>,
        loader: Arc<dyn BoxedLoader<K, V, E>>,
        batching: Batching,
        tasks: Tasks,
    ) -> Self {
        let source = Source { loader, monitor: Arc::clone(&cache.core.platform().monitor) };
        Self { cache, origin: Arc::new(Origin { source, batching, tasks }) }
    }

    /// A handle that does not keep the cache alive, for its own listener and loader to hold.
    pub fn downgrade(&self) -> WeakAsyncLoadingCache<K, V, E, S> {
        WeakAsyncLoadingCache {
            cache: self.cache.downgrade(),
            origin: Arc::downgrade(&self.origin),
        }
    }
}

impl<K, V, E, S> AsyncLoadingCache<K, V, E, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
    S: BuildHasher,
{
    /// [`LoadingCache::load`](crate::LoadingCache::load) for tasks. It is safe to cancel.
    ///
    /// # Errors
    ///
    /// If the loader fails or panics, or would wait for itself.
    pub async fn load<Q>(&self, key: &Q) -> Result<Option<V>, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let claim = match self.cache.first_claim(key, || _ = self.reload(key, Reload::IfDue)) {
            Ok(value) => return Ok(Some(value)),
            Err(claim) => claim,
        };
        let _waiting = self.origin.source.monitor.begin_wait();
        let (ticket, flight) = match self.cache.follow(key, claim, |_| true).await {
            Ok(loaded) => return loaded,
            Err(ticket) => self.cache.core.hand_off(ticket),
        };
        self.spawn_load(ticket);
        if let Some(loaded) = load::wait(flight).await {
            return loaded;
        }
        // The executor dropped the task, as it does while shutting down, so load here.
        match self.cache.follow(key, self.cache.core.claim(key), |_| true).await {
            Ok(loaded) => loaded,
            Err(ticket) => self.origin.source.load(ticket, Purpose::Miss).await,
        }
    }

    /// [`LoadingCache::load_many`](crate::LoadingCache::load_many) for tasks. It is safe to cancel.
    /// A loader that is a closure gets a task for each key.
    ///
    /// # Errors
    ///
    /// If any key's load fails. The values that were loaded are stored all the same.
    pub async fn load_many<'q, Q>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
    ) -> Result<Vec<Option<V>>, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized + 'q,
    {
        let (mut bulk, mut spawned) = (Bulk::new(&self.cache, keys), false);
        while let Some(tickets) = bulk.claim(|key| _ = self.reload(key, Reload::IfDue)) {
            if !tickets.is_empty() && !spawned {
                let handed = tickets.into_iter().map(|ticket| self.cache.core.hand_off(ticket));
                let (tickets, flights): (Vec<_>, _) = handed.unzip();
                match self.origin.batching {
                    Batching::KeyByKey => {
                        tickets.into_iter().for_each(|ticket| self.spawn_load(ticket))
                    }
                    Batching::Together => {
                        self.spawn(|source| async move { _ = source.load_many(tickets).await })
                    }
                }
                bulk.follow(flights);
                spawned = true;
            } else if !tickets.is_empty() {
                // The executor may be dropping tasks, so later rounds load here.
                let answers = self.origin.source.load_many(tickets).await?;
                bulk.answer(answers);
            }
            bulk.wait().await?;
        }
        Ok(bulk.into_values())
    }

    /// As [`LoadingCache::refresh`](crate::LoadingCache::refresh).
    pub fn refresh<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.reload(key, Reload::Now)
    }

    #[cold]
    fn reload<Q: ToOwned<Owned: Into<K>> + ?Sized>(&self, key: &Q, when: Reload) -> bool {
        let Some(place) = self.origin.tasks.reserve_refresh() else { return false };
        let Some(ticket) = self.cache.core.claim_refresh(key.to_owned().into(), when) else {
            return false;
        };
        self.spawn(|source| async move {
            if let Some(ticket) = ticket.start() {
                _ = source.load(ticket, Purpose::Refresh).await;
            }
            drop(place);
        });
        true
    }

    fn spawn_load(&self, ticket: Ticket<'static, K, V>) {
        self.spawn(|source| async move { _ = source.load(ticket, Purpose::Miss).await });
    }

    /// A panic stays in the task, since some executors would lose a thread to it.
    fn spawn<F>(&self, task: impl FnOnce(Source<K, V, E>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let monitor = Arc::clone(&self.origin.source.monitor);
        let task = task(self.origin.source.clone());
        self.origin.tasks.spawn(async move {
            let mut task = pin!(task);
            poll_fn(|context| {
                monitor.contain("task", || task.as_mut().poll(context)).unwrap_or(Poll::Ready(()))
            })
            .await;
        });
    }
}

loading_handle!(AsyncLoadingCache, WeakAsyncLoadingCache);
