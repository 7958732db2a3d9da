//! The setting that makes a cache one instance of many.

use std::hash::Hash;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::loading::{Loading, MakeTier};
use super::{Builder, OnTasks, OnThreads, WithLoader};
use crate::fleet::{Fleet, Member, Portable, RedisTier};
use crate::load::tier::NoFleet;
use crate::runtime::rejoin::Rejoin;

fn joining<K, V, E>(redis: RedisTier) -> MakeTier<K, V, E>
where
    K: Portable + Hash + Eq,
    V: Portable,
    E: Send + Sync + 'static,
{
    Box::new(move |local, ttl| Ok(Arc::new(Member::new(&redis, local, ttl)?)))
}

impl<K, V, S, E, W> Builder<K, V, S, WithLoader<K, OnThreads<K, V, E>, W, NoFleet>>
where
    K: Serialize + DeserializeOwned + Hash + Eq + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Shares values with the cache's other instances, through Redis. A miss asks Redis before the
    /// loader, one instance loads for all, and the invalidations reach them all and return a `Result`.
    /// While Redis is away, loads go to the origin.
    ///
    /// It needs [`expire_after_write`](Self::expire_after_write). `build` starts two threads, and
    /// does not wait for a connection. `insert`, `compute`, `invalidate_if` and closures given to
    /// `get_or_load` still concern only this instance.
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
    pub fn fleet(mut self, redis: RedisTier) -> Loading<K, V, S, OnThreads<K, V, E>, W, Fleet> {
        self.loading.kind.extras.tier = Some(joining(redis));
        self.common.rejoin = Some(Rejoin::default());
        self.marked()
    }
}

impl<K, V, S, E, W> Builder<K, V, S, WithLoader<K, OnTasks<K, V, E>, W, NoFleet>>
where
    K: Serialize + DeserializeOwned + Hash + Eq + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Shares values with the cache's other instances through Redis, as for a blocking loader. The
    /// connections have a thread of their own, so any executor will do, and none is blocked.
    ///
    /// ```
    /// # let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    /// # let url = format!("redis://{}", silent.local_addr()?);
    /// # let spawner = |task| _ = std::thread::spawn(|| futures_executor::block_on(task));
    /// let names = cache_std::Cache::<u64, String>::builder()
    ///     .max_entries(10_000)
    ///     .expire_after_write(std::time::Duration::from_secs(300))
    ///     .async_loader(spawner, async |id| Ok::<_, String>(Some(format!("#{id}"))))
    ///     .fleet(cache_std::RedisTier::new(&url, "names"))
    ///     .build()?;
    /// assert_eq!(futures_executor::block_on(names.load(&42))?.as_deref(), Some("#42"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn fleet(mut self, redis: RedisTier) -> Loading<K, V, S, OnTasks<K, V, E>, W, Fleet> {
        self.loading.kind.extras.tier = Some(joining(redis));
        self.common.rejoin = Some(Rejoin::default());
        self.marked()
    }
}
