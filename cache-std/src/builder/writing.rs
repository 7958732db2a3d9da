//! The settings that come with a store.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use super::loading::Loading;
use super::{Builder, OnTasks, OnThreads, WithLoader};
use crate::error::WriteError;
use crate::load::local::LocalCache;
use crate::load::tier::Tier;
use crate::platform::clock::TimeSource;
use crate::runtime::spawner::Spawner;
use crate::store::behind::{Behind, OnLost};
use crate::store::settings::Settings;
use crate::store::sink::{Async, Blocking, Sink};
use crate::store::through::Through;
use crate::store::traits::{AsyncStore, Store};
use crate::store::{NoStore, Target, WriteBehind, WriteThrough, Writer};

/// What a writer needs of the cache that it is built for.
pub(super) struct WriterContext<K, V> {
    pub(super) local: Arc<LocalCache<K, V>>,
    pub(super) tier: Option<Arc<dyn Tier<K, V>>>,
    pub(super) time: TimeSource,
    pub(super) settings: Settings,
    pub(super) spawner: Option<Arc<dyn Spawner>>,
}

/// Keeps a store's bounds on keys and values out of `build`.
pub(super) type MakeWriter<K, V, E> =
    Box<dyn FnOnce(WriterContext<K, V>) -> Writer<K, V, E> + Send + Sync>;

fn through<K: 'static, V: 'static, E: 'static>(
    sink: Box<dyn Sink<K, V, E>>,
) -> MakeWriter<K, V, E> {
    Box::new(|WriterContext { local, tier, spawner, .. }| {
        Writer::Through(Through { target: Arc::new(Target::new(sink, local, tier)), spawner })
    })
}

fn behind<K, V, E>(sink: Box<dyn Sink<K, V, E>>, on_lost: OnLost<K, V, E>) -> MakeWriter<K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    Box::new(|WriterContext { local, tier, time, settings, spawner }| {
        let target = Target::new(sink, local, tier);
        Writer::Behind(Behind::new(target, settings, on_lost, time, spawner))
    })
}

impl<K, V, S, E, T> Builder<K, V, S, WithLoader<K, OnThreads<K, V, E>, NoStore, T>>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Gives the cache `write` and `delete`, which change `store` and then the cache. [`Store`] has
    /// an example.
    ///
    /// Without a store, there are no such methods:
    ///
    /// ```compile_fail
    /// let builder = cache_std::Cache::<u8, u8>::builder().max_entries(10);
    /// builder.loader(|_| Ok::<_, ()>(None)).build().unwrap().write(1, 2);
    /// ```
    ///
    /// ```
    #[doc = include_str!("example_store.txt")]
    /// let rows = blocking.write_through(Table).build()?;
    /// rows.write(1, 2)?;
    /// assert_eq!(rows.get(&1), Some(2));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn write_through(
        mut self,
        store: impl Store<K, V, Error = E>,
    ) -> Loading<K, V, S, OnThreads<K, V, E>, WriteThrough, T> {
        self.loading.kind.writer = Some(through(Box::new(Blocking(store))));
        self.marked()
    }

    /// Gives the cache `write` and `delete`, which change the cache at once and `store` later, in
    /// batches, from a thread of their own. **A crash loses the writes that are pending.**
    ///
    /// `on_lost` gets each change that is given up, with `None` for a delete. The cache has forgotten
    /// it by then, and the key may have been written again since.
    ///
    /// ```
    /// # use std::collections::HashMap;
    /// # use std::sync::{Arc, Mutex};
    /// # #[derive(Default)]
    /// # struct Table(Mutex<HashMap<u32, u32>>);
    /// # impl Table { fn find(&self, id: &u32) -> Result<Option<u32>, String> { Ok(self.0.lock().unwrap().get(id).copied()) } }
    /// # impl cache_std::Store<u32, u32> for Table {
    /// #     type Error = String;
    /// #     fn write(&self, id: &u32, n: &u32) -> Result<(), String> { self.0.lock().unwrap().insert(*id, *n); Ok(()) }
    /// #     fn delete(&self, id: &u32) -> Result<(), String> { self.0.lock().unwrap().remove(id); Ok(()) }
    /// # }
    /// # let table = Arc::new(Table::default());
    /// let rows = Arc::clone(&table);
    /// let scores = cache_std::Cache::<u32, u32>::builder()
    ///     .max_entries(100)
    ///     .loader(move |id| rows.find(id))
    ///     .write_behind(Arc::clone(&table), |id, _, error| eprintln!("lost {id}: {error}"))
    ///     .build()?;
    ///
    /// for score in 1..=1000 {
    ///     scores.write(7, score)?;
    /// }
    /// scores.invalidate(&7);
    /// assert_eq!(scores.load(&7)?, Some(1000));
    /// scores.close()?;
    /// assert_eq!(table.find(&7)?, Some(1000));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn write_behind(
        mut self,
        store: impl Store<K, V, Error = E>,
        on_lost: impl Fn(K, Option<V>, WriteError<E>) + Send + Sync + 'static,
    ) -> Loading<K, V, S, OnThreads<K, V, E>, WriteBehind, T> {
        self.loading.kind.writer = Some(behind(Box::new(Blocking(store)), Box::new(on_lost)));
        self.marked()
    }
}

impl<K, V, S, E, T> Builder<K, V, S, WithLoader<K, OnTasks<K, V, E>, NoStore, T>>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Gives the cache async `write` and `delete`, which change `store` and then the cache.
    /// [`AsyncStore`] has an example.
    ///
    /// ```
    #[doc = include_str!("example_store.txt")]
    /// let rows = on_tasks.write_through(Table).build()?;
    /// futures_executor::block_on(rows.write(1, 2))?;
    /// assert_eq!(rows.get(&1), Some(2));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn write_through(
        mut self,
        store: impl AsyncStore<K, V, Error = E>,
    ) -> Loading<K, V, S, OnTasks<K, V, E>, WriteThrough, T> {
        self.loading.kind.writer = Some(through(Box::new(Async(store))));
        self.marked()
    }

    /// Gives the cache async `write` and `delete`, which change the cache at once and `store` later,
    /// in batches, from a task. **A crash loses the writes that are pending.**
    ///
    /// `on_lost` gets each change that is given up, with `None` for a delete. If the executor drops
    /// the task, that is all of them, and the cache is closed to writes.
    ///
    /// ```
    #[doc = include_str!("example_store.txt")]
    /// let rows = on_tasks.write_behind(Table, |id, _, _| eprintln!("lost {id}")).build()?;
    /// futures_executor::block_on(async { rows.write(1, 2).await.and(rows.close().await) })?;
    /// assert_eq!(rows.pending_writes(), 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn write_behind(
        mut self,
        store: impl AsyncStore<K, V, Error = E>,
        on_lost: impl Fn(K, Option<V>, WriteError<E>) + Send + Sync + 'static,
    ) -> Loading<K, V, S, OnTasks<K, V, E>, WriteBehind, T> {
        self.loading.kind.writer = Some(behind(Box::new(Async(store)), Box::new(on_lost)));
        self.marked()
    }
}

impl<K, V, S, Kind, T> Builder<K, V, S, WithLoader<K, Kind, WriteBehind, T>> {
    /// The most keys in one batch, 500 by default. As soon as this many are pending, they are sent.
    ///
    /// ```
    #[doc = include_str!("example_store.txt")]
    /// let rows = behind.flush_size(100).build()?;
    /// (100..=255).try_for_each(|id| rows.write(id, 0))?;
    /// rows.flush()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn flush_size(mut self, keys: usize) -> Self {
        self.loading.behind.flush_size = keys;
        self
    }

    /// Sends a batch once the oldest pending write is this old, a second by default. Writing a key
    /// again does not put that off.
    ///
    /// ```
    #[doc = include_str!("example_store.txt")]
    /// let rows = behind.flush_after(Duration::from_secs(3600)).build()?;
    /// rows.write(1, 2)?;
    /// assert_eq!(rows.pending_writes(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn flush_after(mut self, age: Duration) -> Self {
        self.loading.behind.flush_after = age;
        self
    }

    /// The most keys with a pending write, 10,000 by default. A write to one more waits for room.
    ///
    /// ```
    #[doc = include_str!("example_store.txt")]
    /// let rows = behind.write_queue(2).build()?;
    /// (1..10).try_for_each(|id| rows.write(id, 0))?;
    /// assert!(rows.pending_writes() <= 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn write_queue(mut self, keys: usize) -> Self {
        self.loading.behind.queue = keys;
        self
    }

    /// A write that has waited this long for room fails with [`WriteError::Full`]. With zero it
    /// never waits, and by default it waits as long as it takes.
    ///
    /// ```
    #[doc = include_str!("example_store.txt")]
    /// let rows = behind.write_queue(1).write_queue_timeout(Duration::ZERO);
    /// # let rows = rows.drop_timeout(Duration::from_millis(1));
    /// let rows = rows.build()?;
    /// rows.write(13, 0)?; // The store keeps refusing this one.
    /// assert_eq!(rows.write(14, 0), Err(WriteError::Full));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn write_queue_timeout(mut self, limit: Duration) -> Self {
        self.loading.behind.queue_timeout = Some(limit);
        self
    }

    /// Sends a failed batch again this often, while the queue stands still. After that its changes
    /// are tried once each on their own, and those that still fail are given up, even in an outage.
    ///
    /// By default there is no count: a write is given up only if the store keeps refusing it while
    /// it takes others.
    ///
    /// ```
    #[doc = include_str!("example_store.txt")]
    /// let rows = behind.write_retries(0).build()?;
    /// rows.write(13, 0)?; // The store refuses this one.
    /// assert!(matches!(rows.flush(), Err(WriteError::Lost { writes: 1, .. })));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn write_retries(mut self, retries: u32) -> Self {
        self.loading.behind.retries = Some(retries);
        self
    }

    /// Waits `first` before a batch's first retry, and twice as long before each next, up to `max`.
    /// A random part of up to half is taken off each. By default it goes from 100 ms to 5 s.
    ///
    /// ```
    #[doc = include_str!("example_store.txt")]
    /// let pause = Duration::from_millis(1);
    /// let rows = behind.write_backoff(pause, pause * 4).write_retries(3).build()?;
    /// rows.write(13, 0)?; // The store refuses this one.
    /// assert!(rows.flush().is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn write_backoff(mut self, first: Duration, max: Duration) -> Self {
        (self.loading.behind.first_backoff, self.loading.behind.max_backoff) = (first, max);
        self
    }

    /// After the last handle is dropped, the flush goes on until the store has confirmed nothing for
    /// this long: 5 s by default, by the system's clock. The rest are given up.
    ///
    /// The drop blocks until then. An async cache's returns early, and leaves the rest to its task, if
    /// that has not run within a 50th of this time (at most 1 s), or pauses for half of it (at most 3 s).
    ///
    /// ```
    #[doc = include_str!("example_store.txt")]
    /// let rows = behind.drop_timeout(Duration::from_millis(10)).build()?;
    /// rows.write(13, 0)?; // The store keeps refusing this one.
    /// drop(rows);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn drop_timeout(mut self, limit: Duration) -> Self {
        self.loading.behind.drop_timeout = limit;
        self
    }
}
