//! What a builder keeps for a loader of either kind, and how that is put together.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use cache_core::ConfigError;

use super::writing::{MakeWriter, WriterContext};
use super::{Builder, NoLoader};
use crate::front::cache::Cache;
use crate::front::loading::Backend;
use crate::load::PendingWrites;
use crate::load::driver::Driver;
use crate::load::erased::{AnyLoader, not_stored};
use crate::load::loader::Batching;
use crate::load::local::LocalCache;
use crate::load::origin::Origin;
use crate::load::runner::Runner;
use crate::load::shield::Shield;
use crate::load::tier::NoFleet;
use crate::runtime::spawner::Spawner;
use crate::store::settings::Settings;
use crate::store::{NoStore, Writer};

/// The state of a [`Builder`] that has a loader, of a kind that blocks or one that is async.
pub struct WithLoader<K, Kind, W = NoStore, T = NoFleet> {
    pub(super) kind: Kind,
    pub(super) batching: Batching,
    pub(super) behind: Settings,
    markers: Markers<K, W, T>,
}

type Markers<K, W, T> = PhantomData<fn() -> (K, W, T)>;

pub(super) type Loading<K, V, S, Kind, W = NoStore, T = NoFleet> =
    Builder<K, V, S, WithLoader<K, Kind, W, T>>;

/// What differs between a driver for threads and one for tasks.
pub(super) struct Parts<K, V, E> {
    pub(super) loader: AnyLoader<K, V, E>,
    pub(super) runner: Runner,
    pub(super) spawner: Option<Arc<dyn Spawner>>,
    pub(super) writer: Option<MakeWriter<K, V, E>>,
}

impl<K, V, S> Builder<K, V, S> {
    pub(super) fn with_loader<Kind>(mut self, kind: Kind) -> Loading<K, V, S, Kind> {
        self.common.loads.has_loader = true;
        let (batching, behind) = (Batching::Together, Settings::default());
        self.replace_loading(WithLoader { kind, batching, behind, markers: PhantomData }).0
    }
}

impl<K, V, S, Kind, W, T> Builder<K, V, S, WithLoader<K, Kind, W, T>> {
    /// The same settings under other markers.
    pub(super) fn marked<X, U>(self) -> Loading<K, V, S, Kind, X, U> {
        let (plain, WithLoader { kind, batching, behind, .. }) = self.replace_loading(());
        plain.replace_loading(WithLoader { kind, batching, behind, markers: PhantomData }).0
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
        let (plain, loading) = self.replace_loading(NoLoader(()));
        loading.behind.check()?;
        Ok((plain.build()?, loading))
    }
}

/// The shield of a cache that was built under a loader.
pub(super) fn shield_of<K, V, S>(cache: &Cache<K, V, S>) -> &Arc<Shield<K, V>> {
    cache.shield.as_ref().expect("a cache with a loader has a shield")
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
        let Parts { loader, runner, spawner, writer } = parts(self.kind);
        let (platform, shield) = (cache.core.platform(), shield_of(cache));
        let writer = writer.map(|make| {
            make(WriterContext {
                local: Arc::new(LocalCache::new(&cache.core, shield.settings.filter.clone())),
                tier: shield.tier.get().cloned(),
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
            shield: Arc::clone(shield),
            pending: pending.inspect(|pending| shield.watch_writes(pending)),
            not_stored: not_stored(&cache.core),
            declines_batches: AtomicBool::new(false),
            dropped_reloads: AtomicUsize::new(0),
        });
        let driver = Driver { origin, runner, batching: self.batching };
        Ok(Backend { driver, writer })
    }
}

impl<K, Kind: fmt::Debug, W, T> fmt::Debug for WithLoader<K, Kind, W, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithLoader").field("kind", &self.kind).finish_non_exhaustive()
    }
}
