//! Writes that go to a store, at once or from a queue.
//!
//! A writer holds its key's [turn](turns) from before the store or the queue has the change until
//! the cache has it too, so both get a key's changes in one order. The cache comes last, and that
//! step revokes every load that could have read the older row. The writer holds a ticket meanwhile,
//! so it loses to any invalidation, which may be for a later change of the row.
//!
//! In a fleet no turn orders the instances' writes, so none can know that its value is the store's
//! last. Once the store has a change, the key is invalidated everywhere, the writer included.

pub(crate) mod behind;
mod flusher;
mod isolation;
mod pending;
mod sending;
pub(crate) mod settings;
pub(crate) mod sink;
mod state;
pub(crate) mod through;
pub(crate) mod traits;
mod turns;

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use cache_core::DefaultHashBuilder;

use self::behind::Behind;
use self::sink::{Changes, Sink};
use self::through::Through;
use self::turns::{Turn, Turns};
use crate::error::WriteError;
use crate::load::PendingWrites;
use crate::load::local::LocalCache;
use crate::load::tier::{Invalidation, Tier};
use crate::monitor::Event;
use crate::platform::random;

/// Marks a loading cache that has no [`Store`](crate::Store).
#[derive(Debug)]
pub enum NoStore {}

/// Marks a loading cache that was built with [`write_through`](crate::Builder::write_through), as
/// in `LoadingCache<u64, Product, DbError, WriteThrough>`.
#[derive(Debug)]
pub enum WriteThrough {}

/// Marks a loading cache that was built with [`write_behind`](crate::Builder::write_behind), as in
/// `LoadingCache<u64, Product, DbError, WriteBehind>`.
#[derive(Debug)]
pub enum WriteBehind {}

pub(crate) type Written<E> = Result<(), WriteError<E>>;

/// What the markers stand for.
pub(crate) enum Writer<K, V, E> {
    Through(Through<K, V, E>),
    Behind(Behind<K, V, E>),
}

impl<K, V, E> PendingWrites<K, V> for behind::Queue<K, V, E>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    fn change_of(&self, key: &K) -> Option<Option<V>>
    where
        V: Clone,
    {
        self.get(key)
    }

    #[cfg(feature = "snapshot")]
    fn may_be_unstored(&self, key: &K) -> bool {
        let hash = self.target.hash(key);
        self.state.with(|state| {
            state.pending.get(hash, key).is_some()
                || state.still_cached.iter().any(|change| change.0 == *key)
        })
    }
}

/// All that a write touches.
pub(crate) struct Target<K, V, E> {
    sink: Box<dyn Sink<K, V, E>>,
    local: Arc<LocalCache<K, V>>,
    tier: Option<Arc<dyn Tier<K, V>>>,
    hasher: DefaultHashBuilder,
    turns: Arc<Turns>,
}

impl<K, V, E> Target<K, V, E> {
    pub(crate) fn new(
        sink: Box<dyn Sink<K, V, E>>,
        local: Arc<LocalCache<K, V>>,
        tier: Option<Arc<dyn Tier<K, V>>>,
    ) -> Self {
        let hasher = DefaultHashBuilder::with_seed(random::seed());
        Self { sink, local, tier, hasher, turns: Arc::default() }
    }

    fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> u64 {
        self.hasher.hash_one(key)
    }

    /// Tells the fleet that the store may have changed `key`, which must then be invalidated here.
    fn announce(&self, key: &K) {
        if let Some(tier) = &self.tier {
            self.local.monitor.catch_panic("hash", || tier.announce(Invalidation::Key(key)));
        }
    }

    /// Waits until the fleet has been told, or cannot be for now. It is then told later, and the change
    /// is stored all the same, so that is no failure of the write.
    async fn announced(&self) {
        if let Some(tier) = &self.tier {
            _ = tier.confirmed().await;
        }
    }

    async fn turn(&self, hash: u64) -> Result<Turn, WriteError<E>> {
        self.turns.take(hash).await
    }

    /// Calls the store once, and says how many changes it [applied](Sink::apply).
    async fn apply(&self, changes: Changes<'_, K, V>) -> Result<usize, WriteError<E>> {
        let monitor = &self.local.monitor;
        let applied = match monitor.catch_panic_async("store", self.sink.apply(changes)).await {
            Some(applied) => applied.map_err(|error| WriteError::Failed(Arc::new(error))),
            None => Err(WriteError::Panicked),
        };
        match applied {
            Ok(count) => monitor.count_many(Event::StoreWrite, count),
            Err(_) => monitor.count(Event::StoreFailure),
        }
        applied
    }
}
