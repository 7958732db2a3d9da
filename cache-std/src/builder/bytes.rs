//! The settings of a cache of bytes: those of [`Builder`], with slices in their callbacks.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cache_core::{Blob, Clock, ConfigError, DefaultHashBuilder, Lifetime, RemovalCause};

use super::{Builder, NoLoader, OnTasks, OnThreads, WithLoader};
use crate::error::{AnyError, LoadError};
use crate::front::bytes::{AsyncLoadingBytesCache, BytesCache, LoadingBytesCache, Mapping};
use crate::front::cache::Cache;
use crate::load::filter::ExistenceFilter;
use crate::runtime::spawner::Spawner;

type Typed<L> = Builder<Blob, Blob, DefaultHashBuilder, L>;
type Blocking<E> = WithLoader<Blob, OnThreads<Blob, Blob, E>>;
type Async<E> = WithLoader<Blob, OnTasks<Blob, Blob, E>>;

/// The settings of a [`BytesCache`], of which [`max_bytes`](Self::max_bytes) is required. Start with
/// [`BytesCache::builder`].
///
/// ```
/// use std::time::Duration;
///
/// let files = cache_std::BytesCache::builder()
///     .max_bytes(64 << 20)
///     .expire_after_write(Duration::from_secs(300))
///     .ttl_jitter(0.2)
///     .loader(|name| Ok::<_, std::io::Error>(Some(name.to_ascii_uppercase())))
///     .refresh_after_write(Duration::from_secs(60))
///     .build()?;
/// assert_eq!(files.load(b"logo")?, Some(b"LOGO".to_vec()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct BytesBuilder<L = NoLoader> {
    typed: Typed<L>,
    max_bytes: Option<u64>,
}

macro_rules! as_typed {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("As [`Builder::", stringify!($name), "`].")]
        pub fn $name(self, $($argument: $type),*) -> Self {
            self.map(|typed| typed.$name($($argument),*))
        }
    )*};
}

impl<L> BytesBuilder<L> {
    /// Bounds the memory that the cache takes, except for a little on the heap. Memory follows the contents.
    ///
    /// It must be at least 64 of the system's pages, which is usually 256 KiB, and the system must be
    /// willing to reserve twice as much address space.
    ///
    /// ```
    /// let pages = cache_std::BytesCache::builder().max_bytes(1 << 20).build()?;
    /// assert_eq!(pages.capacity(), 1 << 20);
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn max_bytes(self, bytes: u64) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }

    /// The most by which a slot size exceeds the one before, from 0.01 to 0.125, and 0.0625 by
    /// default. A finer step loses less inside slots, and more in partly used pages.
    ///
    /// ```
    /// let pages = cache_std::BytesCache::builder().max_bytes(1 << 20).class_step(0.125).build()?;
    /// pages.insert(b"/", &[0; 1000])?;
    /// assert!((1000..1200).contains(&pages.weight()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn class_step(self, fraction: f64) -> Self {
        self.map(|typed| Builder { config: typed.config.class_step(fraction), ..typed })
    }

    /// As [`Builder::lifetime`].
    ///
    /// ```
    /// # let builder = cache_std::BytesCache::builder().max_bytes(1 << 20);
    /// use std::time::Duration;
    /// let lifetime = |_: &[u8], page: &[u8]| Duration::from_secs(if page.is_empty() { 0 } else { 60 });
    /// let pages = builder.lifetime(lifetime).build()?;
    /// assert!(pages.insert(b"/", b"home").is_ok() && pages.insert(b"/blank", b"").is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn lifetime<T: Into<Lifetime>>(
        self,
        rule: impl Fn(&[u8], &[u8]) -> T + Send + Sync + 'static,
    ) -> Self {
        self.map(|typed| typed.lifetime(move |key, value| rule(key, value)))
    }

    /// As [`Builder::cost`]. An entry's weight is the size of its slot.
    ///
    /// ```
    /// # let builder = cache_std::BytesCache::builder().max_bytes(1 << 20);
    /// let pages = builder.cost(|_, page| page.len() as u64).record_stats().build()?;
    /// pages.insert(b"/", b"home")?;
    /// pages.get(b"/");
    /// assert_eq!(pages.stats().map(|stats| stats.cost_saved), Some(4));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn cost(self, rule: impl Fn(&[u8], &[u8]) -> u64 + Send + Sync + 'static) -> Self {
        self.map(|typed| typed.cost(move |key, value| rule(key, value)))
    }

    /// As [`Builder::on_removal`]. An entry that only moves to another page is not reported.
    ///
    /// ```
    /// # let builder = cache_std::BytesCache::builder().max_bytes(1 << 20);
    /// let (save, saved) = std::sync::mpsc::channel();
    /// let drafts = builder.on_removal(move |_, draft, _| _ = save.send(draft.to_vec())).build()?;
    /// drafts.insert(b"letter", b"Dear")?;
    /// drafts.invalidate(b"letter");
    /// assert_eq!(saved.recv()?, b"Dear");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_removal(
        self,
        listener: impl Fn(&[u8], &[u8], RemovalCause) + Send + Sync + 'static,
    ) -> Self {
        self.map(|typed| typed.on_removal(move |key, value, cause| listener(key, value, cause)))
    }

    /// As [`Builder::async_on_removal`]. The copies that wait for it are outside the budget.
    ///
    /// ```
    /// # let builder = cache_std::BytesCache::builder().max_bytes(1 << 20);
    /// # let spawner = |task| _ = std::thread::spawn(|| futures_executor::block_on(task));
    /// let (save, saved) = std::sync::mpsc::channel();
    /// let listener = move |_, draft, _| std::future::ready(_ = save.send(draft));
    /// let drafts = builder.async_on_removal(spawner, listener).build()?;
    /// drafts.insert(b"letter", b"Dear")?;
    /// drafts.shutdown();
    /// assert_eq!(saved.try_recv()?, b"Dear");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn async_on_removal<F: Future<Output = ()> + Send + 'static>(
        self,
        spawner: impl Spawner,
        listener: impl Fn(Vec<u8>, Vec<u8>, RemovalCause) -> F + Send + Sync + 'static,
    ) -> Self {
        let listener =
            move |key: Blob, value: Blob, cause| listener(key.into(), value.into(), cause);
        self.map(|typed| typed.async_on_removal(spawner, listener))
    }

    /// As [`Builder::tokio_clock`].
    #[cfg(feature = "tokio")]
    pub fn tokio_clock(self, runtime: tokio::runtime::Handle) -> Self {
        self.map(|typed| typed.tokio_clock(runtime))
    }

    /// As [`Builder::existence_filter`].
    ///
    /// ```
    /// # let builder = cache_std::BytesCache::builder().max_bytes(1 << 20);
    /// let known = std::sync::Arc::new(cache_std::ExistenceFilter::new(10_000)?);
    /// let pages = builder.existence_filter(known).loader(|_| Err("not asked")).build()?;
    /// assert_eq!(pages.load(b"/nowhere")?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn existence_filter(self, filter: Arc<ExistenceFilter<Vec<u8>>>) -> Self {
        self.map(|typed| typed.existence_filter(Arc::new(filter.for_blobs())))
    }

    /// As [`Builder::on_load_error`].
    ///
    /// ```
    /// # let builder = cache_std::BytesCache::builder().max_bytes(1 << 20);
    /// let (log, logged) = std::sync::mpsc::channel();
    /// let pages = builder.on_load_error(move |path, _| _ = log.send(path.to_vec())).build()?;
    /// assert!(pages.get_or_load(b"/", || Err::<Vec<u8>, _>("down")).is_err());
    /// assert_eq!(logged.recv()?, b"/");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_load_error(
        self,
        hook: impl Fn(&[u8], &LoadError<AnyError>) + Send + Sync + 'static,
    ) -> Self {
        self.map(|typed| typed.on_load_error(move |key, error| hook(key, error)))
    }

    as_typed! {
        expire_after_write(lifetime: Duration);
        expire_after_access(idle: Duration);
        ttl_jitter(fraction: f64);
        clock(clock: impl Clock);
        cost_by_load_time();
        evict_by_recency();
        record_stats();
        record_curve();
        listener_tasks(tasks: usize);
        name(name: &str);
        maintenance_interval(interval: Duration);
        refresh_after_write(age: Duration);
        xfetch();
        xfetch_beta(beta: f64);
        stale_while_revalidate(window: Duration);
        stale_if_error(window: Duration);
        negative_ttl(lifetime: Duration);
        max_absences(keys: u64);
        backoff(first: Duration, max: Duration);
        wait_timeout(limit: Duration);
        load_timeout(limit: Duration);
        max_concurrent_loads(loads: usize);
        load_queue(loads: usize);
    }

    fn map<M>(self, change: impl FnOnce(Typed<L>) -> Typed<M>) -> BytesBuilder<M> {
        BytesBuilder { typed: change(self.typed), max_bytes: self.max_bytes }
    }

    fn with_memory(self) -> Result<Typed<L>, ConfigError> {
        let bytes = self.max_bytes.ok_or(ConfigError::new("max_bytes", "is required"))?;
        let config = self.typed.config.region(Mapping::for_budget(bytes)?).max_bytes(bytes);
        Ok(Builder { config, ..self.typed })
    }
}

impl BytesCache {
    /// A cache that takes at most `max_bytes` of memory, whose entries never expire.
    ///
    /// # Errors
    ///
    /// As for [`BytesBuilder::max_bytes`].
    pub fn new(max_bytes: u64) -> Result<Self, ConfigError> {
        Self::builder().max_bytes(max_bytes).build()
    }

    /// Starts on a cache with more settings.
    pub fn builder() -> BytesBuilder {
        BytesBuilder { typed: Cache::builder(), max_bytes: None }
    }
}

impl BytesBuilder {
    /// Makes the cache a [`LoadingBytesCache`]. `loader` returns `None` for a key that does not exist.
    ///
    /// ```
    /// # let builder = cache_std::BytesCache::builder().max_bytes(1 << 20);
    /// let pages = builder.loader(|path| Ok::<_, String>(Some(path.repeat(2)))).build()?;
    /// assert_eq!(pages.load(b"ab")?, Some(b"abab".to_vec()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn loader<E: Send + Sync + 'static>(
        self,
        loader: impl Fn(&[u8]) -> Result<Option<Vec<u8>>, E> + Send + Sync + 'static,
    ) -> BytesBuilder<Blocking<E>> {
        self.map(|typed| typed.loader(move |key| Ok(loader(key)?.map(Blob::from))))
    }

    /// Makes the cache an [`AsyncLoadingBytesCache`], whose loads are tasks of `spawner`.
    ///
    /// ```
    /// # let builder = cache_std::BytesCache::builder().max_bytes(1 << 20);
    /// # let spawner = |task| _ = std::thread::spawn(|| futures_executor::block_on(task));
    /// let render = async |path: Vec<u8>| Ok::<_, String>(Some(path.repeat(2)));
    /// let pages = builder.async_loader(spawner, render).build()?;
    /// assert_eq!(futures_executor::block_on(pages.load(b"ab"))?, Some(b"abab".to_vec()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn async_loader<E, F>(
        self,
        spawner: impl Spawner,
        loader: impl Fn(Vec<u8>) -> F + Send + Sync + 'static,
    ) -> BytesBuilder<Async<E>>
    where
        E: Send + Sync + 'static,
        F: Future<Output = Result<Option<Vec<u8>>, E>> + Send,
    {
        let loader = move |key: Blob| {
            let loaded = loader(key.into());
            async { Ok(loaded.await?.map(Blob::from)) }
        };
        self.map(|typed| typed.async_loader(spawner, loader))
    }

    /// Makes the cache.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense. The error names it.
    pub fn build(self) -> Result<BytesCache, ConfigError> {
        self.with_memory()?.build().map(BytesCache)
    }
}

impl<E: Send + Sync + 'static> BytesBuilder<Blocking<E>> {
    as_typed! {
        refresh_threads(threads: usize);
        refresh_queue(reloads: usize);
    }

    /// Makes the cache.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense. The error names it.
    pub fn build(self) -> Result<LoadingBytesCache<E>, ConfigError> {
        self.with_memory()?.build().map(LoadingBytesCache::new)
    }
}

impl<E: Send + Sync + 'static> BytesBuilder<Async<E>> {
    as_typed! {
        refresh_tasks(tasks: usize);
    }

    /// Makes the cache.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense. The error names it.
    pub fn build(self) -> Result<AsyncLoadingBytesCache<E>, ConfigError> {
        self.with_memory()?.build().map(AsyncLoadingBytesCache::new)
    }
}

impl<L> fmt::Debug for BytesBuilder<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BytesBuilder").field("max_bytes", &self.max_bytes).finish_non_exhaustive()
    }
}
