//! Every kind of loader with its type erased, so that one driver serves them all.

use std::hash::{BuildHasher, Hash};
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::async_loader::AsyncLoader;
use super::batch_offer::offer;
use super::limit::Permit;
use super::loader::Loader;
use super::tier::Boxed;
use super::{Core, Loaded};
use crate::error::LoadError;
use crate::monitor::CallerSpan;
use crate::runtime::executor::Executor;
use crate::runtime::running;

/// What a bulk loader found, or `None` if it declined the batch.
pub(crate) type Pairs<K, V, E> = Result<Option<Vec<(K, V)>>, LoadError<E>>;

pub(crate) type SharedLoader<K, V, E> = Arc<dyn Loader<K, V, Error = E>>;

/// Tells a cache's listener of a loaded value that no ticket will be filled with.
pub(crate) type ReportNotStored<K, V> = Arc<dyn Fn(&K, &V) + Send + Sync>;

/// Makes the reporter for `core`, which does not keep it alive.
pub(crate) fn not_stored<K, V, S>(core: &Core<K, V, S>) -> ReportNotStored<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    let core = core.downgrade();
    Arc::new(move |key, value| _ = core.upgrade().map(|core| core.report_not_stored(key, value)))
}

pub(crate) enum AnyLoader<K, V, E> {
    /// A blocking loader that runs on whichever thread asks.
    Inline(SharedLoader<K, V, E>),
    Boxed(Box<dyn BoxedLoader<K, V, E>>),
}

impl<K, V, E> AnyLoader<K, V, E>
where
    K: Clone + Send + Sync + 'static,
    V: Send + 'static,
    E: Send + Sync + 'static,
{
    pub(super) fn load_many<'a>(
        &'a self,
        keys: Vec<&K>,
        permit: Option<Permit>,
    ) -> Boxed<'a, Pairs<K, V, E>> {
        let keys = Vec::from_iter(keys.into_iter().cloned());
        match self {
            Self::Inline(loader) => Box::pin(async move {
                let _permit = permit;
                loader.load_batch(&keys).map_err(LoadError::failed)
            }),
            Self::Boxed(loader) => loader.load_many(keys, permit),
        }
    }
}

impl<K: 'static, V: 'static, E: Send + Sync + 'static> dyn Loader<K, V, Error = E> {
    #[inline]
    pub(super) fn load_or_reload(&self, key: &K, old: Option<V>) -> Result<Option<V>, E> {
        old.map_or_else(|| self.load(key), |old| self.reload(key, &old))
    }

    fn load_batch(&self, keys: &[K]) -> Result<Option<Vec<(K, V)>>, E>
    where
        K: Clone,
    {
        offer(self.__implementor(), keys, || self.load_many(keys)).transpose()
    }
}

/// A loader whose calls are futures. Each holds its `permit` for as long as it is at the origin.
pub(crate) trait BoxedLoader<K, V, E>: Send + Sync {
    /// Loads `key`, or reloads it if there is an `old` value.
    fn load<'a>(
        &'a self,
        key: &'a K,
        old: Option<V>,
        permit: Option<Permit>,
    ) -> Boxed<'a, Loaded<V, E>>;

    fn load_many(&self, keys: Vec<K>, permit: Option<Permit>) -> Boxed<'_, Pairs<K, V, E>>
    where
        K: Clone;
}

pub(crate) struct Awaited<L>(pub(crate) L);

impl<K, V, L> BoxedLoader<K, V, L::Error> for Awaited<L>
where
    K: Send + Sync + 'static,
    V: Send + Sync + 'static,
    L: AsyncLoader<K, V>,
{
    fn load<'a>(
        &'a self,
        key: &'a K,
        old: Option<V>,
        permit: Option<Permit>,
    ) -> Boxed<'a, Loaded<V, L::Error>> {
        Box::pin(async move {
            let _permit = permit;
            let loaded = match &old {
                Some(old) => self.0.reload(key, old).await,
                None => self.0.load(key).await,
            };
            loaded.map_err(LoadError::failed)
        })
    }

    fn load_many(&self, keys: Vec<K>, permit: Option<Permit>) -> Boxed<'_, Pairs<K, V, L::Error>>
    where
        K: Clone,
    {
        Box::pin(async move {
            let _permit = permit;
            let Some(pairs) = offer(self.0.__implementor(), &keys, || self.0.load_many(&keys))
            else {
                return Ok(None);
            };
            pairs.await.map(Some).map_err(LoadError::failed)
        })
    }
}

/// A blocking loader on threads of its own, so that a call can be given up on while it hangs.
pub(crate) struct Offloaded<K, V, E> {
    pub(crate) loader: SharedLoader<K, V, E>,
    pub(crate) threads: Executor,
    pub(crate) clone_key: fn(&K) -> K,
    pub(crate) not_stored: ReportNotStored<K, V>,
}

/// Values on their way from a loader's thread, which are reported if they come too late.
struct InTransit<K, V>(Vec<(K, V)>, ReportNotStored<K, V>);

impl<K, V> Drop for InTransit<K, V> {
    fn drop(&mut self) {
        self.0.iter().for_each(|(key, value)| self.1(key, value));
    }
}

impl<K: Send + 'static, V: Send + 'static, E: Send + Sync + 'static> Offloaded<K, V, E> {
    async fn run(
        &self,
        permit: Option<Permit>,
        call: impl FnOnce() -> Result<Option<Vec<(K, V)>>, E> + Send + 'static,
    ) -> Pairs<K, V, E> {
        let (caller, not_stored) = (running(), Arc::clone(&self.not_stored));
        let span = CallerSpan::current();
        let job = self.threads.spawn(async move {
            let (_permit, _running) = (permit, caller.enter());
            let call = || call().map(|pairs| pairs.map(|pairs| InTransit(pairs, not_stored)));
            catch_unwind(AssertUnwindSafe(|| span.in_scope(call)))
        });
        // A job is dropped only if the system has no thread to give.
        let result = job.fallible().await.ok_or(LoadError::Overloaded)?;
        let pairs = result.unwrap_or_else(|panic| resume_unwind(panic));
        Ok(pairs.map_err(LoadError::failed)?.map(|mut pairs| take(&mut pairs.0)))
    }
}

impl<K, V, E> BoxedLoader<K, V, E> for Offloaded<K, V, E>
where
    K: Send + Sync + 'static,
    V: Send + 'static,
    E: Send + Sync + 'static,
{
    fn load<'a>(
        &'a self,
        key: &'a K,
        old: Option<V>,
        permit: Option<Permit>,
    ) -> Boxed<'a, Loaded<V, E>> {
        let (loader, key) = (Arc::clone(&self.loader), (self.clone_key)(key));
        let call = move || Ok(loader.load_or_reload(&key, old)?.map(|value| vec![(key, value)]));
        Box::pin(async { Ok(self.run(permit, call).await?.and_then(|mut one| Some(one.pop()?.1))) })
    }

    fn load_many(&self, keys: Vec<K>, permit: Option<Permit>) -> Boxed<'_, Pairs<K, V, E>>
    where
        K: Clone,
    {
        let loader = Arc::clone(&self.loader);
        Box::pin(self.run(permit, move || loader.load_batch(&keys)))
    }
}
