//! The two ways in which a scenario's cache reaches its origin.

use std::hash::Hash;
use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use cache_std::{Builder, Cache, LoadError, LoadingCache};

use super::origin::Down;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Calls {
    /// The cache has a loader of its own
    #[default]
    Loader,
    /// It has none, and each call brings a closure
    Closures,
}

type Query<K, V> = Arc<dyn Fn(&K) -> Result<Option<V>, Down> + Send + Sync>;

pub enum Subject<K, V> {
    Loader(LoadingCache<K, V, Down>),
    Closures(Cache<K, V>, Query<K, V>),
}

impl Calls {
    pub fn build<K, V>(
        self,
        builder: Builder<K, V>,
        query: impl Fn(&K) -> Result<Option<V>, Down> + Send + Sync + 'static,
    ) -> Result<Subject<K, V>>
    where
        K: Hash + Eq + Send + Sync + 'static,
        V: Send + Sync + 'static,
    {
        Ok(match self {
            Self::Loader => Subject::Loader(builder.loader(query).build()?),
            Self::Closures => Subject::Closures(builder.build()?, Arc::new(query)),
        })
    }
}

impl<K, V> Subject<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    pub fn load(&self, key: &K) -> Result<Option<V>, LoadError<Down>> {
        match self {
            Self::Loader(cache) => cache.load(key),
            Self::Closures(cache, query) => cache.get_or_find(key, || query(key)),
        }
    }

    /// Loads a key that exists, and does not store its value.
    pub fn load_bypassing(&self, key: &K) -> Result<Option<V>, LoadError<Down>> {
        match self {
            Self::Loader(cache) => cache.load_bypassing(key),
            Self::Closures(cache, query) => {
                cache.get_or_load_if(key, || query(key)?.ok_or(Down), |_| false).map(Some)
            }
        }
    }
}

impl<K, V> Deref for Subject<K, V> {
    type Target = Cache<K, V>;

    fn deref(&self) -> &Cache<K, V> {
        match self {
            Self::Loader(cache) => cache,
            Self::Closures(cache, _) => cache,
        }
    }
}
