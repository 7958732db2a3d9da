//! The same caches with `String` keys and `Arc` values.
//!
//! A `u64` key is a rank in a table of names, so no lookup pays to format one. A get borrows the
//! name and clones the `Arc`. An insert allocates both.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::Contender;

/// Keys must be below this.
pub const NAMES: u64 = 1_000_000;
const NAME_BYTES: usize = 32;

pub type Record = Arc<[u64; 8]>;

pub type Ours = cache_std::Cache<String, Record>;
pub type QuickCache = quick_cache::sync::Cache<String, Record>;
pub type Moka = moka::sync::Cache<String, Record>;
pub type Papaya = papaya::HashMap<String, Record>;

#[inline]
pub fn name(rank: u64) -> &'static str {
    static TABLE: LazyLock<String> = LazyLock::new(|| {
        (0..NAMES).fold(String::new(), |mut table, rank| {
            write!(table, "customer:{rank:016}:orders").expect("a string takes any text");
            table
        })
    });
    &TABLE[rank as usize * NAME_BYTES..][..NAME_BYTES]
}

#[inline]
pub fn record(value: u64) -> Record {
    Arc::new([value; 8])
}

impl Contender for Ours {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        Self::new(capacity)
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.get(name(key)).map(|record| record[0])
    }

    #[inline]
    fn insert(&self, key: u64, value: u64) {
        self.insert(name(key).to_owned(), record(value));
    }

    fn settle(&self) {
        self.run_maintenance();
    }
}

impl Contender for QuickCache {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        Self::new(capacity as usize)
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.get(name(key)).map(|record| record[0])
    }

    #[inline]
    fn insert(&self, key: u64, value: u64) {
        self.insert(name(key).to_owned(), record(value));
    }
}

impl Contender for Moka {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        Self::new(capacity)
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.get(name(key)).map(|record| record[0])
    }

    #[inline]
    fn insert(&self, key: u64, value: u64) {
        self.insert(name(key).to_owned(), record(value));
    }

    fn settle(&self) {
        self.run_pending_tasks();
    }
}

impl Contender for Papaya {
    fn build(_capacity: u64, _ttl: Option<Duration>) -> Self {
        Self::new()
    }

    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.pin().get(name(key)).cloned().map(|record| record[0])
    }

    #[inline]
    fn insert(&self, key: u64, value: u64) {
        self.pin().insert(name(key).to_owned(), record(value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rank_has_a_whole_name() {
        assert_eq!(name(7), "customer:0000000000000007:orders");
        assert_eq!(name(NAMES - 1), "customer:0000000000999999:orders");
    }
}
