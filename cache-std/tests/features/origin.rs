//! An origin for both kinds of loading cache, which a test can change, hold up and break.

use std::mem::take;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use cache_std::{AsyncLoader, LoadError, Loader};
use futures_executor::block_on;
use tokio::sync::watch;

use crate::support::explode;

/// A key that does not exist.
pub const ABSENT: u64 = 900;
/// A key that fails any call that asks for it.
pub const FAILING: u64 = 901;
/// A key that makes the loader panic.
pub const PANICKING: u64 = 902;

#[derive(Debug, PartialEq, Eq)]
pub struct Down;

pub fn down<T>() -> Result<T, LoadError<Down>> {
    Err(LoadError::Failed(Arc::new(Down)))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    Load(u64),
    Reload { key: u64, old: u64 },
    Many(Vec<u64>),
}

/// A key's value is the key, plus 1,000 for each [`change`](Self::change).
#[derive(Default)]
pub struct Origin {
    offset: AtomicU64,
    calls: Mutex<Vec<Call>>,
    held: watch::Sender<bool>,
}

impl Origin {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// One whose calls read their values, and then wait for [`release`](Self::release).
    pub fn held() -> Arc<Self> {
        let origin = Self::new();
        origin.held.send_replace(true);
        origin
    }

    pub fn release(&self) {
        self.held.send_replace(false);
    }

    pub fn change(&self) {
        self.offset.fetch_add(1_000, SeqCst);
    }

    /// The calls begun since the last look.
    pub fn calls(&self) -> Vec<Call> {
        take(&mut self.calls.lock().unwrap())
    }

    async fn answer(&self, call: Call, keys: &[u64]) -> Result<Vec<(u64, u64)>, Down> {
        let offset = self.offset.load(SeqCst);
        self.calls.lock().unwrap().push(call);
        drop(self.held.subscribe().wait_for(|held| !held).await);
        let pair = |&key: &u64| match key {
            ABSENT => None,
            FAILING => Some(Err(Down)),
            PANICKING => explode(),
            _ => Some(Ok((key, key + offset))),
        };
        // Backwards, since no order is promised.
        keys.iter().rev().filter_map(pair).collect()
    }

    async fn answer_one(&self, call: Call, key: u64) -> Result<Option<u64>, Down> {
        Ok(self.answer(call, &[key]).await?.pop().map(|(_, value)| value))
    }

    pub async fn find(&self, key: u64) -> Result<Option<u64>, Down> {
        self.answer_one(Call::Load(key), key).await
    }

    /// For a key that is not [`ABSENT`].
    pub async fn fetch(&self, key: u64) -> Result<u64, Down> {
        self.find(key).await.map(Option::unwrap)
    }

    pub async fn fetch_many(&self, keys: Vec<u64>) -> Result<Vec<(u64, u64)>, Down> {
        self.answer(Call::Many(keys.clone()), &keys).await
    }
}

impl AsyncLoader<u64, u64> for Origin {
    type Error = Down;

    async fn load(&self, &key: &u64) -> Result<Option<u64>, Down> {
        self.find(key).await
    }

    async fn reload(&self, &key: &u64, &old: &u64) -> Result<Option<u64>, Down> {
        self.answer_one(Call::Reload { key, old }, key).await
    }

    async fn load_many(&self, keys: &[u64]) -> Result<Vec<(u64, u64)>, Down> {
        self.fetch_many(keys.to_vec()).await
    }
}

impl Loader<u64, u64> for Origin {
    type Error = Down;

    fn load(&self, key: &u64) -> Result<Option<u64>, Down> {
        block_on(AsyncLoader::load(self, key))
    }

    fn reload(&self, key: &u64, old: &u64) -> Result<Option<u64>, Down> {
        block_on(AsyncLoader::reload(self, key, old))
    }

    fn load_many(&self, keys: &[u64]) -> Result<Vec<(u64, u64)>, Down> {
        block_on(AsyncLoader::load_many(self, keys))
    }
}

/// A way to write to key 1, and the value that it leaves.
pub type Write = (&'static str, fn(&cache_std::Cache<u64, u64>), Option<u64>);

/// Every call that must beat an older load of key 1, if that has no entry.
pub const WRITES: [Write; 8] = {
    use cache_std::Change::{Put, Remove};
    [
        ("insert", |cache| _ = cache.insert(1, 77), Some(77)),
        ("insert_if_absent", |cache| _ = cache.insert_if_absent(1, 77), Some(77)),
        ("compute a value", |cache| _ = cache.compute(&1, |_| Put(77)), Some(77)),
        ("compute a removal", |cache| _ = cache.compute(&1, |_| Remove), None),
        ("remove", |cache| _ = cache.remove(&1), None),
        ("invalidate", |cache| _ = cache.invalidate(&1), None),
        ("invalidate_if", |cache| _ = cache.invalidate_if(|key, _| *key == 1), None),
        ("invalidate_all", |cache| cache.invalidate_all(), None),
    ]
};
