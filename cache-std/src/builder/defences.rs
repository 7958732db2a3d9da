//! The settings that shield an origin. They cover a cache's own loader and every closure given at a call.

use std::sync::Arc;
use std::time::Duration;

use super::Builder;
use crate::error::{AnyError, LoadError};
use crate::load::filter::ExistenceFilter;

impl<K, V, S, L> Builder<K, V, S, L> {
    /// Reloads an entry when a loading call finds it this old. Other callers keep getting the old
    /// value meanwhile. A cache's own loader runs in the background. A closure runs in the one caller
    /// that found the entry due, which gets the new value, or the old one if the closure fails.
    ///
    /// If the reload finds no value, the entry is removed. If it fails, the entry stays until it
    /// expires, and the next attempt is put off: by [`backoff`](Self::backoff), or else by a second at
    /// first (or by `age`, if that is less), and twice as long each time, up to a minute.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let clock = cache_std::ManualClock::new();
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100).clock(clock.clone());
    /// let rates = builder.refresh_after_write(Duration::from_secs(60)).build()?;
    /// rates.insert(1, 90);
    /// clock.advance(Duration::from_secs(60));
    /// assert_eq!(rates.get_or_load(&1, || Err("down")), Ok(90));
    /// clock.advance(Duration::from_secs(1));
    /// assert_eq!(rates.get_or_insert_with(&1, || 91), 91);
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn refresh_after_write(self, age: Duration) -> Self {
        Self { config: self.config.refresh_after_write(age), ..self }
    }

    /// [Reloads](Self::refresh_after_write) a value at a random moment shortly before it expires,
    /// sooner the longer it took to load and the more it is wanted. This is XFetch with a beta of 1.
    ///
    /// A loading call starts the reload when `now - load time * beta * ln(U) >= expiry`, with U uniform
    /// in (0, 1]. An inserted value has no load time, and is not reloaded early.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let clock = cache_std::ManualClock::new();
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100).clock(clock.clone());
    /// let reports = builder.expire_after_write(Duration::from_secs(60)).xfetch().build()?;
    /// reports.get_or_insert_with(&1, || {
    ///     clock.advance(Duration::from_secs(10));
    ///     1
    /// });
    /// clock.advance(Duration::from_secs(59));
    /// assert!((0..1000).any(|_| reports.get_or_insert_with(&1, || 2) == 2));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn xfetch(self) -> Self {
        self.xfetch_beta(1.0)
    }

    /// [`xfetch`](Self::xfetch) with another beta. Above 1 it reloads sooner.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let builder = || cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// builder().expire_after_write(Duration::from_secs(60)).xfetch_beta(2.0).build()?;
    /// assert_eq!(builder().xfetch_beta(2.0).build().unwrap_err().setting(), "xfetch");
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn xfetch_beta(mut self, beta: f64) -> Self {
        self.common.loads.xfetch = true;
        Self { config: self.config.xfetch_beta(beta), ..self }
    }

    /// For this long after a value expires, loading calls still return it at once, while one of them
    /// [reloads](Self::refresh_after_write) it. An expired entry keeps its place in the cache until
    /// its window ends.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let clock = cache_std::ManualClock::new();
    /// # let builder = cache_std::Cache::<i32, &str>::builder().max_entries(100).clock(clock.clone());
    /// let minute = Duration::from_secs(60);
    /// let pages = builder.expire_after_write(minute).stale_while_revalidate(minute).build()?;
    /// pages.insert(1, "old");
    /// clock.advance(minute);
    /// pages.get_or_insert_with(&1, || {
    ///     assert_eq!(pages.get_or_insert_with(&1, || "another's"), "old");
    ///     "new"
    /// });
    /// assert_eq!(pages.get(&1), Some("new"));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn stale_while_revalidate(mut self, window: Duration) -> Self {
        self.common.loads.stale_while_revalidate = Some(window);
        self
    }

    /// For this long after a value expires, loading calls return it in place of an error of any kind.
    /// A value that was invalidated, or that a load found absent, is never served.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let clock = cache_std::ManualClock::new();
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100).clock(clock.clone());
    /// let minute = Duration::from_secs(60);
    /// let rates = builder.expire_after_write(minute).stale_if_error(minute * 10).build()?;
    /// rates.insert(1, 90);
    /// clock.advance(minute * 5);
    /// assert_eq!(rates.get_or_load(&1, || Err("down")), Ok(90));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn stale_if_error(mut self, window: Duration) -> Self {
        self.common.loads.stale_if_error = Some(window);
        self
    }

    /// Remembers for this long that a load found no value for a key. Any write to the key ends that
    /// at once, as do `invalidate_all` and `invalidate_if`. An absence has no tags, and a call that
    /// must return a value loads all the same.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let builder = cache_std::Cache::<i32, &str>::builder().max_entries(100);
    /// let users = builder.negative_ttl(Duration::from_secs(45)).build()?;
    /// assert_eq!(users.get_or_find(&1, || Ok::<_, String>(None)), Ok(None));
    /// assert_eq!(users.get_or_find(&1, || Err("not asked")), Ok(None));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn negative_ttl(mut self, lifetime: Duration) -> Self {
        self.common.loads.remembers = true;
        Self { config: self.config.negative_ttl(lifetime), ..self }
    }

    /// Bounds the keys whose absence or failure is remembered, rounded up to a multiple of the
    /// shards. They have this share to themselves, beside the entries, so they push none out. By
    /// default it is a quarter of `max_entries` but at least 1,024, or 16,384 with `max_weight`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let builder = cache_std::Cache::<i32, &str>::builder().max_entries(100);
    /// let users = builder.negative_ttl(Duration::from_secs(45)).max_absences(1).build()?;
    /// (1..=2).for_each(|id| _ = users.get_or_find(&id, || Ok::<_, String>(None)));
    /// assert_eq!(users.get_or_find(&1, || Ok::<_, String>(Some("new"))), Ok(Some("new")));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn max_absences(self, keys: u64) -> Self {
        Self { config: self.config.max_absences(keys), ..self }
    }

    /// After a key's load fails, answers with the same error for `first` without asking the origin,
    /// and twice as long after each failure in a row, up to `max`. A random part of up to half is
    /// taken off each. Reloads back off the same way, and any write to the key starts it afresh.
    ///
    /// A call that cannot return that error, since its own is of another type or it has none, loads.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let clock = cache_std::ManualClock::new();
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100).clock(clock.clone());
    /// let rates = builder.backoff(Duration::from_secs(1), Duration::from_secs(30)).build()?;
    /// let failed = rates.get_or_load(&1, || Err("down"));
    /// assert_eq!(rates.get_or_load(&1, || Ok(90)), failed);
    /// clock.advance(Duration::from_secs(1));
    /// assert_eq!(rates.get_or_load(&1, || Ok::<_, &str>(90)), Ok(90));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn backoff(mut self, first: Duration, max: Duration) -> Self {
        self.common.loads.remembers = true;
        Self { config: self.config.backoff(first, max), ..self }
    }

    /// A caller that has waited this long gets a [stale value](Self::stale_if_error) or
    /// [`TimedOut`](LoadError::TimedOut), while the load goes on and is stored.
    ///
    /// For a closure, that covers the waits for another caller's load and for the load limit, but not
    /// the closure's own run. A call that cannot fail, and has no stale value, starts another load.
    ///
    /// With either time-out, a cache's own blocking loader runs on threads of the cache, and in a
    /// cache with a loader [`max_concurrent_loads`](Self::max_concurrent_loads) is 256 unless it is set.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use cache_std::LoadError;
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let rates = builder.wait_timeout(Duration::from_millis(1)).build()?;
    /// rates.get_or_insert_with(&1, || {
    ///     let waiter = || rates.get_or_load(&1, || Ok::<_, String>(0));
    ///     let waited = std::thread::scope(|scope| scope.spawn(waiter).join().unwrap());
    ///     assert_eq!(waited, Err(LoadError::TimedOut));
    ///     90
    /// });
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn wait_timeout(mut self, limit: Duration) -> Self
    where
        K: Clone,
    {
        self.common.loads.wait_timeout = Some(limit);
        self.common.loads.clone_key = Some(K::clone);
        self
    }

    /// A load that has been at the origin this long fails with [`TimedOut`](LoadError::TimedOut), and
    /// frees its key.
    ///
    /// An async loader is cancelled, as is an async closure whose call can fail. A blocking closure runs
    /// to its end. A cache's own blocking loader keeps its thread and its place under the load limit until
    /// it returns, and its value is not stored. If such loaders take every place, callers queue, and get
    /// [`Overloaded`](LoadError::Overloaded) once all have run for 30 s, or this limit if it is longer.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let rates = builder.load_timeout(Duration::from_millis(1)).build()?;
    /// let hung = rates.get_or_load_async(&1, std::future::pending::<Result<u32, String>>);
    /// assert_eq!(futures_executor::block_on(hung), Err(cache_std::LoadError::TimedOut));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn load_timeout(mut self, limit: Duration) -> Self
    where
        K: Clone,
    {
        self.common.loads.load_timeout = Some(limit);
        self.common.loads.clone_key = Some(K::clone);
        self
    }

    /// The most calls of loaders and closures at one time, such as the size of the origin's connection
    /// pool.
    ///
    /// Others queue, callers ahead of refreshes. A closure that would only reload does not: its caller
    /// gets the old value. A batch is one call, and a load that a loader starts or waits for borrows
    /// that loader's place, one at a time, even through the loaders of other caches. If two caches'
    /// limits fill up with loads that wait for each other, one of those gets [`Cycle`](LoadError::Cycle).
    ///
    /// ```
    /// # use std::sync::Mutex;
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let (rows, connection) = (builder.max_concurrent_loads(1).build()?, Mutex::new(7));
    /// let query = || *connection.try_lock().expect("no other load has it");
    /// std::thread::scope(|scope| {
    ///     for id in &[1, 2, 3] {
    ///         scope.spawn(|| rows.get_or_insert_with(id, query));
    ///     }
    /// });
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn max_concurrent_loads(mut self, loads: usize) -> Self {
        self.common.loads.max_concurrent_loads = Some(loads);
        self
    }

    /// The most callers' loads that wait behind the limit, 1,024 by default. The next fails at once
    /// with [`Overloaded`](LoadError::Overloaded), or if its call cannot fail, waits all the same.
    ///
    /// ```
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let rates = builder.max_concurrent_loads(1).load_queue(0).build()?;
    /// rates.get_or_insert_with(&1, || {
    ///     let second = || rates.get_or_load(&2, || Ok::<_, String>(0));
    ///     let second = std::thread::scope(|scope| scope.spawn(second).join().unwrap());
    ///     assert_eq!(second, Err(cache_std::LoadError::Overloaded));
    ///     90
    /// });
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn load_queue(mut self, loads: usize) -> Self {
        self.common.loads.load_queue = Some(loads);
        self
    }

    /// The most keys in one call of a bulk loader or closure. More go in several calls, one after
    /// another. By default there is no bound.
    ///
    /// ```
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100);
    /// let (rows, mut sizes) = (builder.max_batch_size(2).build()?, Vec::new());
    /// rows.get_or_load_many(&[1, 2, 3], |ids| {
    ///     sizes.push(ids.len());
    ///     Ok::<_, String>(ids.into_iter().map(|id| (id, id)))
    /// })?;
    /// assert_eq!(sizes, [2, 1]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn max_batch_size(mut self, keys: usize) -> Self {
        self.common.loads.max_batch_size = Some(keys);
        self
    }

    /// Asks `filter` before the origin, and answers `None` for a key that it denies. A call that must
    /// return a value loads all the same. Every key that the cache stores a value for is added to it.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # let builder = cache_std::Cache::<i32, &str>::builder().max_entries(100);
    /// let known = Arc::new(cache_std::ExistenceFilter::new(10_000)?);
    /// let users = builder.existence_filter(Arc::clone(&known)).build()?;
    /// assert_eq!(users.get_or_find(&7, || Err("not asked")), Ok(None));
    /// known.add(&7);
    /// assert_eq!(users.get_or_find(&7, || Ok::<_, String>(Some("Ada"))), Ok(Some("Ada")));
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn existence_filter(mut self, filter: Arc<ExistenceFilter<K>>) -> Self {
        self.common.loads.filter = Some(filter);
        self
    }

    /// Tells `hook` of each load that fails, with its key, even if a stale or an old value hides that
    /// from the callers. That includes panics, time-outs and overloads. It hears of a failure once,
    /// however many callers share it or back off from it, and of a batch's once for each key. A call
    /// or a refresh that splits a failed batch to find its bad rows reports only the keys that fail in the end.
    ///
    /// It runs before the load's callers get their answer, so keep it short. If it panics, the panic
    /// hook reports that and the cache goes on.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let clock = cache_std::ManualClock::new();
    /// # let builder = cache_std::Cache::<u32, u32>::builder().max_entries(100).clock(clock.clone());
    /// let (log, logged) = std::sync::mpsc::channel();
    /// let rates = builder
    ///     .refresh_after_write(Duration::from_secs(60))
    ///     .on_load_error(move |key, error| _ = log.send(format!("{key}: {error}")))
    ///     .build()?;
    /// rates.insert(1, 90);
    /// clock.advance(Duration::from_secs(60));
    /// assert_eq!(rates.get_or_load(&1, || Err("wrong password")), Ok(90));
    /// assert_eq!(logged.recv()?, "1: the loader failed: wrong password");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_load_error(
        mut self,
        hook: impl Fn(&K, &LoadError<AnyError>) + Send + Sync + 'static,
    ) -> Self {
        self.common.loads.on_error = Some(Box::new(hook));
        self
    }
}
