//! A handle that does not own its cache.

use std::fmt;
use std::sync::{Arc, Weak};

use cache_core::DefaultHashBuilder;

use super::Cache;
use crate::load::shield::Shield;
use crate::runtime::platform::StdPlatform;

/// A handle that does not keep its [`Cache`] alive. A listener that held a plain handle to its own
/// cache would keep it alive for ever.
///
/// ```
/// use std::sync::{Arc, OnceLock};
/// use cache_std::{Cache, WeakCache};
///
/// let weak: Arc<OnceLock<WeakCache<u32, u32>>> = Arc::default();
/// let own = Arc::clone(&weak);
/// let cache = Cache::<u32, u32>::builder()
///     .max_entries(100)
///     .on_removal(move |_, child, _| {
///         if let Some(cache) = own.get().and_then(WeakCache::upgrade) {
///             cache.invalidate(child);
///         }
///     })
///     .build()?;
/// weak.get_or_init(|| cache.downgrade());
///
/// cache.insert(1, 2);
/// cache.insert(2, 3);
/// cache.invalidate(&1);
/// assert!(cache.is_empty());
/// # Ok::<(), cache_std::ConfigError>(())
/// ```
pub struct WeakCache<K, V, S = DefaultHashBuilder> {
    core: cache_core::WeakCache<K, V, StdPlatform, S>,
    shield: Option<Weak<Shield<K, V>>>,
}

impl<K, V, S> WeakCache<K, V, S> {
    /// The cache, unless its last handle has been dropped.
    pub fn upgrade(&self) -> Option<Cache<K, V, S>> {
        let shield = match &self.shield {
            Some(shield) => Some(shield.upgrade()?),
            None => None,
        };
        Some(Cache { core: self.core.upgrade()?, shield })
    }
}

impl<K, V, S> Clone for WeakCache<K, V, S> {
    fn clone(&self) -> Self {
        Self { core: self.core.clone(), shield: self.shield.clone() }
    }
}

impl<K, V, S> fmt::Debug for WeakCache<K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.core.fmt(f)
    }
}

impl<K, V, S> Cache<K, V, S> {
    /// A handle that does not keep the cache alive, for its own listener and loaders to hold.
    pub fn downgrade(&self) -> WeakCache<K, V, S> {
        WeakCache { core: self.core.downgrade(), shield: self.shield.as_ref().map(Arc::downgrade) }
    }
}
