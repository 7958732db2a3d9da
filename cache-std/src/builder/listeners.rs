//! The settings of those who hear of removals.

use std::hash::Hash;
use std::sync::Arc;

use cache_core::internal::NoticeOrder;
use cache_core::{Config, ConfigError, RemovalCause};

use super::Builder;
use crate::error::at_least_one;
use crate::load::listener::{AsyncListener, ListenerSettings};
use crate::monitor::Monitor;
use crate::runtime::spawner::Spawner;

/// Enough to keep up with slow saves, and few enough for a pool of connections.
const DEFAULT_TASKS: usize = 64;

type Listener<K, V> = Box<dyn Fn(&K, &V, RemovalCause) + Send + Sync>;

pub(super) struct Listeners<K, V> {
    blocking: Option<Listener<K, V>>,
    on_tasks: Option<ListenerSettings<K, V>>,
    tasks: Option<usize>,
}

impl<K, V> Default for Listeners<K, V> {
    fn default() -> Self {
        Self { blocking: None, on_tasks: None, tasks: None }
    }
}

impl<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static> Listeners<K, V> {
    /// Gives `config` one listener for both kinds. The async one must yet be attached to the cache.
    #[expect(clippy::type_complexity, reason = "a pair of the builder's own parts")]
    pub(super) fn install(
        self,
        config: Config<K, V>,
        monitor: &Arc<Monitor>,
    ) -> Result<(Config<K, V>, Option<Arc<AsyncListener<K, V>>>), ConfigError> {
        let (Self { blocking, on_tasks, tasks }, monitor) = (self, Arc::clone(monitor));
        if tasks.is_some() && on_tasks.is_none() {
            return Err(ConfigError::new("listener_tasks", "needs `async_on_removal`"));
        }
        let tasks = tasks.unwrap_or(DEFAULT_TASKS);
        at_least_one("listener_tasks", tasks)?;
        let on_tasks = on_tasks.map(|it| Arc::new(AsyncListener::new(it, tasks, monitor.clone())));
        // The caller wrote some other key, and should not fail for a panic over this one.
        let config = match (blocking, on_tasks.clone()) {
            (None, None) => config,
            (Some(listener), None) => config.on_removal(move |key, value, cause| {
                monitor.catch_panic("listener", || listener(key, value, cause));
            }),
            (blocking, Some(on_tasks)) => {
                let order =
                    blocking.as_ref().map_or(NoticeOrder::Any, |_| NoticeOrder::RemovalLast);
                config.queue_notices(on_tasks.clone(), order, move |key, value, cause, id| {
                    if let Some(listener) = &blocking {
                        monitor.catch_panic("listener", || listener(key, value, cause));
                    }
                    monitor.catch_panic("listener", || on_tasks.notify(key, value, cause, id));
                })
            }
        };
        Ok((config, on_tasks))
    }
}

impl<K, V, S, L> Builder<K, V, S, L> {
    /// Calls `listener` once for each entry that leaves, from the call that removed it, but not
    /// when the cache itself is dropped. A value that is loaded and never stored is reported once
    /// too, as [`NotStored`](RemovalCause::NotStored).
    ///
    /// A load of a key waits until the listener is done with that key, so it reads what the listener saved.
    /// So does a call that leaves the key with no entry, before it reports that, so the last value is saved
    /// last. Neither waits if that would be waiting for itself, as when the listener makes the call.
    ///
    /// An expired entry that is kept for a stale window is reported as it leaves. If it was inserted or
    /// computed, and its key is loaded sooner, it is reported before that load, and may still be served.
    ///
    /// It may use the cache, through a [`WeakCache`](crate::WeakCache). If it panics, the panic
    /// hook reports that and the cache goes on.
    ///
    /// ```
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let (removed, removals) = std::sync::mpsc::channel();
    /// let cache = builder.on_removal(move |_, old, cause| _ = removed.send((*old, cause))).build()?;
    /// cache.insert(1, 10);
    /// cache.insert(1, 11);
    /// assert_eq!(removals.recv(), Ok((10, cache_std::RemovalCause::Replaced)));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn on_removal(
        mut self,
        listener: impl Fn(&K, &V, RemovalCause) + Send + Sync + 'static,
    ) -> Self {
        self.common.listeners.blocking = Some(Box::new(listener));
        self
    }

    /// [`on_removal`](Self::on_removal) for a listener that is async. It gets copies, in tasks of
    /// `spawner`, and hears of each key's removals one at a time, in the order in which they happened. A
    /// load of a key waits until its earlier notices are done, unless the listener makes that load or waits
    /// for it.
    ///
    /// [Some](Self::listener_tasks) notices run at a time, and 1,024 more can wait. Past half of that,
    /// async loads wait for room. Past all of it, a call that removes an entry blocks. Since the listener
    /// might need that caller, it does not block on the thread that last ran the listener, nor once no
    /// notice has ended for a second. Then 65,536 more values may come. From half of those on every load
    /// waits, and after the last, writes are [refused](crate::Refusal::Backlogged). No notice is lost.
    ///
    /// Notices go on after the cache is dropped, but not after the executor drops its tasks. So await
    /// [`shutdown_async`](crate::Cache::shutdown_async) before that.
    ///
    /// Any thread may remove an entry, and `tokio::spawn` panics outside its runtime, so use a `Handle`.
    /// After a panic of `spawner`, the notice waits for the next removal, load of its key or `shutdown`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), cache_std::ConfigError> {
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let (save, mut saved) = tokio::sync::mpsc::channel(8);
    /// let runtime = tokio::runtime::Handle::current();
    /// let drafts = builder
    ///     .async_on_removal(move |task| _ = runtime.spawn(task), move |id, draft, _cause| {
    ///         let save = save.clone();
    ///         async move { _ = save.send((id, draft)).await }
    ///     })
    ///     .build()?;
    /// drafts.insert(1, 10);
    /// drafts.shutdown_async().await;
    /// assert_eq!(saved.try_recv(), Ok((1, 10)));
    /// # Ok(()) }
    /// ```
    pub fn async_on_removal<F>(
        mut self,
        spawner: impl Spawner,
        listener: impl Fn(K, V, RemovalCause) -> F + Send + Sync + 'static,
    ) -> Self
    where
        K: Clone,
        V: Clone,
        F: Future<Output = ()> + Send + 'static,
    {
        self.common.listeners.on_tasks = Some(ListenerSettings {
            listen: Box::new(move |key, value, cause| Box::pin(listener(key, value, cause))),
            spawner: Box::new(spawner),
            copy: |key, value| (key.clone(), value.clone()),
        });
        self
    }

    /// The most notices that the [async listener](Self::async_on_removal) has at one time, 64 by default.
    ///
    /// ```
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let (spawn, spawned) = std::sync::mpsc::channel();
    /// let builder = builder.async_on_removal(move |task| _ = spawn.send(task), async |_, _, _| ());
    /// let cache = builder.listener_tasks(2).build()?;
    /// (0..10).for_each(|key| _ = cache.insert(key, 0));
    /// cache.invalidate_all();
    /// assert_eq!(spawned.try_iter().count(), 2);
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn listener_tasks(mut self, tasks: usize) -> Self {
        self.common.listeners.tasks = Some(tasks);
        self
    }
}
