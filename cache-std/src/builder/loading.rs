//! The settings that come with any loader, most of which shield its origin.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use cache_core::ConfigError;

use super::writing::{MakeWriter, WriterContext};
use super::{Builder, NoLoader};
use crate::front::cache::Cache;
use crate::front::loading::Backend;
use crate::load::PendingWrites;
use crate::load::closure::Closures;
use crate::load::driver::Driver;
use crate::load::erased::{AnyLoader, not_stored};
use crate::load::filter::ExistenceFilter;
use crate::load::loader::Batching;
use crate::load::local::LocalCache;
use crate::load::origin::Origin;
use crate::load::runner::Runner;
use crate::load::settings::LoadSettings;
use crate::load::tier::{NoFleet, Tier};
use crate::runtime::spawner::Spawner;
use crate::store::settings::Settings;
use crate::store::{NoStore, Writer};

/// The state of a [`Builder`] that has a loader, of a kind that blocks or one that is async.
pub struct WithLoader<K, Kind, W = NoStore, T = NoFleet> {
    pub(super) kind: Kind,
    pub(super) batching: Batching,
    pub(super) settings: LoadSettings<K>,
    /// Set with a time-out, for a blocking loader to take its key to another thread.
    pub(super) clone_key: Option<fn(&K) -> K>,
    pub(super) behind: Settings,
    /// The cache's `expire_after_write`, once that is final.
    ttl: Option<Duration>,
    markers: PhantomData<fn() -> (W, T)>,
}

pub(super) type Loading<K, V, S, Kind, W = NoStore, T = NoFleet> =
    Builder<K, V, S, WithLoader<K, Kind, W, T>>;

/// What the markers of a [`WithLoader`] stand for. Its kind holds them, since that knows their types.
pub(super) struct Extras<K, V, E> {
    pub(super) writer: Option<MakeWriter<K, V, E>>,
    pub(super) tier: Option<MakeTier<K, V, E>>,
}

/// It is given the cache's entries, and its `expire_after_write`.
pub(super) type MakeTier<K, V, E> = Box<
    dyn FnOnce(
            Arc<LocalCache<K, V>>,
            Option<Duration>,
        ) -> Result<Arc<dyn Tier<K, V, E>>, ConfigError>
        + Send
        + Sync,
>;

impl<K, V, E> Default for Extras<K, V, E> {
    fn default() -> Self {
        Self { writer: None, tier: None }
    }
}

/// What differs between a driver for threads and one for tasks.
pub(super) struct Parts<K, V, E> {
    pub(super) loader: AnyLoader<K, V, E>,
    pub(super) runner: Runner,
    pub(super) spawner: Option<Arc<dyn Spawner>>,
    pub(super) extras: Extras<K, V, E>,
}

impl<K, V, S> Builder<K, V, S> {
    pub(super) fn with_loader<Kind>(self, kind: Kind) -> Loading<K, V, S, Kind> {
        let (batching, settings) = (Batching::Together, LoadSettings::default());
        let (behind, markers) = (Settings::default(), PhantomData);
        self.replace_loading(WithLoader {
            kind,
            batching,
            settings,
            clone_key: None,
            behind,
            ttl: None,
            markers,
        })
        .0
    }
}

impl<K, V, S, Kind, W, T> Builder<K, V, S, WithLoader<K, Kind, W, T>> {
    /// The same settings under other markers.
    pub(super) fn marked<X, U>(self) -> Loading<K, V, S, Kind, X, U> {
        let (plain, WithLoader { kind, batching, settings, clone_key, behind, ttl, .. }) =
            self.replace_loading(());
        let markers = PhantomData;
        plain
            .replace_loading(WithLoader {
                kind,
                batching,
                settings,
                clone_key,
                behind,
                ttl,
                markers,
            })
            .0
    }

    /// Reloads an entry in the background when `load` finds it this old.
    /// Callers keep getting the old value meanwhile.
    ///
    /// If the reload finds no value, the entry is removed. If it fails, the entry stays until it
    /// expires, and the next attempt is put off: by [`backoff`](Self::backoff), or else by
    /// a second at first (or by `age`, if that is
    /// less), and twice as long each time, up to a minute.
    pub fn refresh_after_write(self, age: Duration) -> Self {
        Self { config: self.config.refresh_after_write(age), ..self }
    }

    /// Reloads a value in the background at a random moment shortly before it expires, sooner the
    /// longer it took to load and the more it is wanted. This is XFetch with a beta of 1.
    ///
    /// A `load` starts the reload when `now - load time * beta * ln(U) >= expiry`, with U uniform in
    /// (0, 1]. An inserted value has no load time, and is not reloaded early.
    pub fn xfetch(self) -> Self {
        self.xfetch_beta(1.0)
    }

    /// [`xfetch`](Self::xfetch) with another beta. Above 1 it reloads sooner.
    pub fn xfetch_beta(mut self, beta: f64) -> Self {
        self.loading.settings.xfetch = true;
        Self { config: self.config.xfetch_beta(beta), ..self }
    }

    /// For this long after a value expires, `load` still returns it at once, and starts one reload
    /// behind it. An expired entry keeps its place in the cache until its window ends.
    pub fn stale_while_revalidate(mut self, window: Duration) -> Self {
        self.loading.settings.stale_while_revalidate = Some(window);
        self
    }

    /// For this long after a value expires, `load` returns it in place of an error of any kind. A
    /// value that was invalidated, or that a load found absent, is never served.
    pub fn stale_if_error(mut self, window: Duration) -> Self {
        self.loading.settings.stale_if_error = Some(window);
        self
    }

    /// Remembers for this long that the loader found no value for a key. Any write to the key ends
    /// that at once, as do `invalidate_all` and `invalidate_if`. An absence has no tags.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let users = cache_std::Cache::<u32, String>::builder()
    ///     .max_entries(100)
    ///     .record_stats()
    ///     .loader(|_| Ok::<_, String>(None))
    ///     .negative_ttl(Duration::from_secs(45))
    ///     .build()?;
    /// assert_eq!((users.load(&1), users.load(&1)), (Ok(None), Ok(None)));
    /// assert_eq!(users.stats().unwrap().loads, 1);
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn negative_ttl(self, lifetime: Duration) -> Self {
        Self { config: self.config.negative_ttl(lifetime), ..self }
    }

    /// Bounds the keys whose absence or failure is remembered, rounded up to a multiple of the
    /// shards. They have this share to themselves, beside the entries, so they push none out. By
    /// default it is a quarter of `max_entries` but at least 1,024, or 16,384 with `max_weight`.
    pub fn max_absences(self, keys: u64) -> Self {
        Self { config: self.config.max_absences(keys), ..self }
    }

    /// After a key's load fails, answers with the same error for `first` without asking the origin,
    /// and twice as long after each failure in a row, up to `max`. A random part of up to half is
    /// taken off each. Reloads back off the same way, and any write to the key starts it afresh.
    pub fn backoff(self, first: Duration, max: Duration) -> Self {
        Self { config: self.config.backoff(first, max), ..self }
    }

    /// A caller that has waited this long gets a [stale value](Self::stale_if_error) or
    /// [`TimedOut`](crate::LoadError::TimedOut), while the load goes on and is stored.
    ///
    /// With either time-out, a blocking loader runs on threads of the cache, and
    /// [`max_concurrent_loads`](Self::max_concurrent_loads) is 256 unless it is set.
    pub fn wait_timeout(mut self, limit: Duration) -> Self
    where
        K: Clone,
    {
        self.loading.settings.wait_timeout = Some(limit);
        self.loading.clone_key = Some(K::clone);
        self
    }

    /// A load that has been at the origin this long fails with
    /// [`TimedOut`](crate::LoadError::TimedOut), and frees its key.
    ///
    /// An async loader is cancelled. A blocking one cannot be: it keeps its thread and its place
    /// under the load limit until it returns, and its value is not stored. If such loaders take every
    /// place, callers queue, and get [`Overloaded`](crate::LoadError::Overloaded) once all have run for
    /// 30 s, or this limit if it is longer.
    pub fn load_timeout(mut self, limit: Duration) -> Self
    where
        K: Clone,
    {
        self.loading.settings.load_timeout = Some(limit);
        self.loading.clone_key = Some(K::clone);
        self
    }

    /// The most calls of the loader at one time, such as the size of the origin's connection pool.
    ///
    /// Others queue, callers ahead of refreshes. A batch is one call, and a load that a loader
    /// starts or waits for borrows that loader's place, one at a time, even through the loaders of
    /// other caches. If two caches' limits fill up with loads that wait for each other, one of those
    /// gets [`Cycle`](crate::LoadError::Cycle).
    ///
    /// Closures given to `get_or_load` do not count.
    pub fn max_concurrent_loads(mut self, loads: usize) -> Self {
        self.loading.settings.max_concurrent_loads = Some(loads);
        self
    }

    /// The most callers' loads that wait behind the limit, 1,024 by default. The next fails at once
    /// with [`Overloaded`](crate::LoadError::Overloaded).
    pub fn load_queue(mut self, loads: usize) -> Self {
        self.loading.settings.load_queue = Some(loads);
        self
    }

    /// Asks `filter` before the origin, and answers `None` for a key that it denies. Every key that
    /// the cache stores a value for is added to it.
    pub fn existence_filter(mut self, filter: Arc<ExistenceFilter<K>>) -> Self {
        self.loading.settings.filter = Some(filter);
        self
    }

    /// Makes the cache under the loader.
    #[expect(clippy::type_complexity, reason = "a pair of the builder's own parts")]
    pub(super) fn build_plain(
        self,
    ) -> Result<(Cache<K, V, S>, WithLoader<K, Kind, W, T>), ConfigError>
    where
        K: Hash + Eq + Send + Sync + 'static,
        V: Send + Sync + 'static,
        S: BuildHasher + Send + Sync + 'static,
    {
        let (mut plain, mut loading) = self.replace_loading(NoLoader(()));
        loading.settings.check()?;
        loading.behind.check()?;
        loading.ttl = plain.common.ttl;
        plain.config = plain.config.overdue_after(loading.settings.overdue_after());
        if let Some(window) = loading.settings.stale_window() {
            plain.config = plain.config.keep_stale(window);
        }
        if let Some(filter) = loading.settings.filter.clone() {
            plain.config = plain.config.on_store(move |key| filter.ensure(key));
        }
        Ok((plain.build()?, loading))
    }
}

impl<K, Kind, W, T> WithLoader<K, Kind, W, T> {
    pub(super) fn into_backend<V, E, S>(
        self,
        cache: &Cache<K, V, S>,
        parts: impl FnOnce(Kind) -> Parts<K, V, E>,
    ) -> Result<Backend<K, V, E>, ConfigError>
    where
        E: Send + Sync + 'static,
        K: Hash + Eq + Send + Sync + 'static,
        V: Send + Sync + 'static,
        S: BuildHasher + Send + Sync + 'static,
    {
        let Parts { loader, runner, spawner, extras } = parts(self.kind);
        let platform = cache.core.platform();
        let local = Arc::new(LocalCache::new(&cache.core, self.settings.filter.clone()));
        let tier = extras.tier.map(|make| make(Arc::clone(&local), self.ttl)).transpose()?;
        if let Some((tier, rejoin)) =
            tier.as_ref().map(Arc::downgrade).zip(platform.rejoin.as_ref())
        {
            rejoin.join.get_or_init(|| Box::new(move || _ = tier.upgrade().map(|it| it.join())));
        }
        let writer = extras.writer.map(|make| {
            make(WriterContext {
                local,
                tier: tier.clone(),
                time: platform.time.clone(),
                settings: self.behind,
                spawner,
            })
        });
        let pending = match &writer {
            Some(Writer::Behind(behind)) => {
                Some(behind.queue.clone() as Arc<dyn PendingWrites<K, V>>)
            }
            _ => None,
        };
        let origin = Arc::new(Origin {
            loader,
            monitor: Arc::clone(&platform.monitor),
            limiter: self.settings.limiter(),
            timer: platform.timer(),
            load_timeout: self.settings.load_timeout,
            pending: pending.inspect(|pending| Closures(&cache.core).watch_writes(pending)),
            tier,
            not_stored: not_stored(&cache.core),
            declines_batches: AtomicBool::new(false),
            dropped_reloads: AtomicUsize::new(0),
        });
        let driver = Driver { origin, runner, batching: self.batching, settings: self.settings };
        Ok(Backend { driver, writer })
    }
}

impl<K, Kind: fmt::Debug, W, T> fmt::Debug for WithLoader<K, Kind, W, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithLoader").field("kind", &self.kind).finish_non_exhaustive()
    }
}
