//! The setting that makes a cache one instance of many.

use std::hash::Hash;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::loading::Loading;
use super::{Builder, MakeTier, WithLoader};
use crate::fleet::{Fleet, Member, Portable, RedisTier};
use crate::load::tier::NoFleet;

fn joining<K: Portable + Hash + Eq, V: Portable>(redis: RedisTier) -> MakeTier<K, V> {
    Box::new(move |context| Ok(Arc::new(Member::new(&redis, context)?)))
}

impl<K, V, S> Builder<K, V, S>
where
    K: Serialize + DeserializeOwned + Hash + Eq + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
{
    /// Shares values with the cache's other instances, through Redis. A miss asks Redis before it runs
    /// its closure, one instance loads for all, and every invalidation reaches them all. While Redis is
    /// away, loads go to the origin. With `None`, the cache is alone, and has the same type.
    ///
    /// It needs [`expire_after_write`](Self::expire_after_write). `build` starts two threads, and does
    /// not wait for a connection. What is inserted or computed stays in this instance.
    ///
    /// ```
    /// use std::time::Duration;
    /// use cache_std::{Cache, RedisTier};
    ///
    /// let url = std::env::var("NAMES_REDIS").ok();
    /// let names: Cache<u64, String> = Cache::builder()
    ///     .max_entries(10_000)
    ///     .expire_after_write(Duration::from_secs(300))
    ///     .fleet(url.map(|url| RedisTier::new(url, "names")))
    ///     .build()?;
    /// assert_eq!(names.get_or_insert_with(&42, || "#42".to_owned()), "#42");
    /// # Ok::<(), cache_std::ConfigError>(())
    /// ```
    pub fn fleet(mut self, redis: impl Into<Option<RedisTier>>) -> Self {
        self.common.tier = Some(redis.into().map(joining));
        self
    }
}

impl<K, V, S, Kind, W> Builder<K, V, S, WithLoader<K, Kind, W, NoFleet>>
where
    K: Serialize + DeserializeOwned + Hash + Eq + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
{
    /// Joins a fleet as a cache with no loader does. Here the invalidations also wait for Redis, and
    /// return a `Result`. The connections have a thread of their own, so any executor will do.
    ///
    /// ```
    /// use std::time::Duration;
    /// use cache_std::{Cache, RedisTier};
    ///
    /// # let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    /// # let url = format!("redis://{}", silent.local_addr()?);
    /// let names = Cache::<u64, String>::builder()
    ///     .max_entries(10_000)
    ///     .expire_after_write(Duration::from_secs(300))
    ///     .loader(|id| Ok::<_, String>(Some(format!("#{id}"))))
    ///     .max_concurrent_loads(8)
    ///     .fleet(RedisTier::new(&url, "names"))
    ///     .build()?;
    /// assert_eq!(names.load(&42)?.as_deref(), Some("#42")); // whether or not Redis is there
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn fleet(
        mut self,
        redis: impl Into<Option<RedisTier>>,
    ) -> Loading<K, V, S, Kind, W, Fleet> {
        self.common.tier = Some(redis.into().map(joining));
        self.marked()
    }
}
