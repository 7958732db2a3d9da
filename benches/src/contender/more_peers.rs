//! foyer-memory and TinyUFO, which are behind a feature because they bring many crates to build.

use std::num::NonZero;
use std::thread;
use std::time::Duration;

use foyer_memory::{CacheBuilder, S3FifoConfig};

use super::Contender;
use super::strings::{Record, name, record};

pub type Foyer = foyer_memory::Cache<u64, u64>;
pub type FoyerOfStrings = foyer_memory::Cache<String, Record>;
pub type TinyUfo = tinyufo::TinyUfo<u64, u64>;
/// It keeps only a key's hash, so it need not be given a `String` of its own.
pub type TinyUfoOfStrings = tinyufo::TinyUfo<&'static str, Record>;

/// Its defaults would hold it back: LRU locks a shard for each hit, and 8 shards suit few cores.
fn foyer<K, V>(capacity: u64) -> foyer_memory::Cache<K, V>
where
    K: std::hash::Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let shards = (4 * cores).max(8).min(capacity as usize);
    let builder = CacheBuilder::new(capacity as usize).with_shards(shards);
    builder.with_eviction_config(S3FifoConfig::default()).build()
}

impl Contender for Foyer {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        foyer(capacity)
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.get(&key).map(|entry| *entry.value())
    }

    #[inline]
    fn insert(&self, key: u64, value: u64) {
        self.insert(key, value);
    }

    fn entries(&self) -> Option<u64> {
        Some(self.entries() as u64)
    }
}

// Its entry is already a counted reference, so the `Arc` inside is not cloned as well.
impl Contender for FoyerOfStrings {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        foyer(capacity)
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.get(name(key)).map(|entry| entry.value()[0])
    }

    #[inline]
    fn insert(&self, key: u64, value: u64) {
        self.insert(name(key).to_owned(), record(value));
    }
}

impl Contender for TinyUfo {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        Self::new(capacity as usize, capacity as usize)
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.get(&key)
    }

    #[inline]
    fn insert(&self, key: u64, value: u64) {
        self.put(key, value, 1);
    }
}

impl Contender for TinyUfoOfStrings {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        Self::new(capacity as usize, capacity as usize)
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.get(&name(key)).map(|record| record[0])
    }

    #[inline]
    fn insert(&self, key: u64, value: u64) {
        self.put(name(key), record(value), 1);
    }
}
