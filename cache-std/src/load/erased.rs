//! Every kind of loader behind one erased, async interface, so that one driver serves them all.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;

use crate::load::limit::Permit;
use crate::runtime::executor::Executor;
use crate::runtime::running;
use crate::{AsyncLoader, LoadError, Loader};

type Answer<'a, T, E> = Pin<Box<dyn Future<Output = Result<T, LoadError<E>>> + Send + 'a>>;

/// A call holds its `permit` for as long as it is at the origin.
pub(crate) trait BoxedLoader<K, V, E>: Send + Sync {
    /// A reload, if there is an `old` value.
    fn load<'a>(
        &'a self,
        key: &'a K,
        old: Option<V>,
        permit: Option<Permit>,
    ) -> Answer<'a, Option<V>, E>;

    fn load_many(&self, keys: Vec<K>, permit: Option<Permit>) -> Answer<'_, Vec<(K, V)>, E>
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
    ) -> Answer<'a, Option<V>, L::Error> {
        Box::pin(async move {
            let _permit = permit;
            let loaded = match &old {
                Some(old) => self.0.reload(key, old).await,
                None => self.0.load(key).await,
            };
            loaded.map_err(LoadError::failed)
        })
    }

    fn load_many(&self, keys: Vec<K>, permit: Option<Permit>) -> Answer<'_, Vec<(K, V)>, L::Error>
    where
        K: Clone,
    {
        Box::pin(async move {
            let _permit = permit;
            self.0.load_many(&keys).await.map_err(LoadError::failed)
        })
    }
}

pub(crate) type SharedLoader<K, V, E> = Arc<dyn Loader<K, V, Error = E>>;

fn load_or_reload<K: 'static, V: 'static, E: Send + Sync + 'static>(
    loader: &SharedLoader<K, V, E>,
    key: &K,
    old: Option<V>,
) -> Result<Option<V>, E> {
    old.map_or_else(|| loader.load(key), |old| loader.reload(key, &old))
}

/// A blocking loader that runs on whichever thread polls it.
pub(crate) struct Inline<K, V, E>(pub(crate) SharedLoader<K, V, E>);

impl<K, V, E> BoxedLoader<K, V, E> for Inline<K, V, E>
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
    ) -> Answer<'a, Option<V>, E> {
        Box::pin(async move {
            let _permit = permit;
            load_or_reload(&self.0, key, old).map_err(LoadError::failed)
        })
    }

    fn load_many(&self, keys: Vec<K>, permit: Option<Permit>) -> Answer<'_, Vec<(K, V)>, E>
    where
        K: Clone,
    {
        Box::pin(async move {
            let _permit = permit;
            self.0.load_many(&keys).map_err(LoadError::failed)
        })
    }
}

/// A blocking loader on threads of its own, so that a call can be given up on while it hangs.
pub(crate) struct Offloaded<K, V, E> {
    pub(crate) loader: SharedLoader<K, V, E>,
    pub(crate) threads: Executor,
    pub(crate) clone_key: fn(&K) -> K,
}

impl<K, V, E: Send + Sync + 'static> Offloaded<K, V, E> {
    async fn run<T: Send + 'static>(
        &self,
        permit: Option<Permit>,
        call: impl FnOnce() -> Result<T, E> + Send + 'static,
    ) -> Result<T, LoadError<E>> {
        let caller = running();
        let job = self.threads.spawn(async move {
            let (_permit, _running) = (permit, caller.enter());
            catch_unwind(AssertUnwindSafe(call))
        });
        // A job is dropped only if the system has no thread to give.
        let result = job.fallible().await.ok_or(LoadError::Overloaded)?;
        result.unwrap_or_else(|panic| resume_unwind(panic)).map_err(LoadError::failed)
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
    ) -> Answer<'a, Option<V>, E> {
        let (loader, key) = (Arc::clone(&self.loader), (self.clone_key)(key));
        Box::pin(self.run(permit, move || load_or_reload(&loader, &key, old)))
    }

    fn load_many(&self, keys: Vec<K>, permit: Option<Permit>) -> Answer<'_, Vec<(K, V)>, E>
    where
        K: Clone,
    {
        let loader = Arc::clone(&self.loader);
        Box::pin(self.run(permit, move || loader.load_many(&keys)))
    }
}
