//! Caches of bytes, under a budget in bytes.
//!
//! The peers hold `Arc<[u8]>`, weigh each key and value by its length, and keep their keys as plain
//! `u64`s. Every insert starts from a borrowed slice.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::Contender;

pub const KEY_BYTES: u64 = size_of::<u64>() as u64;
const KIB: usize = 1 << 10;

pub trait ByteCache: Sized + Sync + 'static {
    fn build(budget: u64) -> Result<Self>;

    fn read<R>(&self, key: u64, look: impl FnOnce(&[u8]) -> R) -> Option<R>;

    fn insert(&self, key: u64, value: &[u8]) -> Result<()>;

    /// Does not count as a use.
    fn contains(&self, key: u64) -> bool;

    /// Finishes any evictions that the cache has put off.
    fn settle(&self) {}
}

pub type Ours = cache_std::BytesCache;
pub type QuickCache = quick_cache::sync::Cache<u64, Arc<[u8]>, ByLength>;
pub type Moka = moka::sync::Cache<u64, Arc<[u8]>>;

#[derive(Clone)]
pub struct ByLength;

impl quick_cache::Weighter<u64, Arc<[u8]>> for ByLength {
    #[inline]
    fn weight(&self, _key: &u64, value: &Arc<[u8]>) -> u64 {
        KEY_BYTES + value.len() as u64
    }
}

impl ByteCache for Ours {
    fn build(budget: u64) -> Result<Self> {
        Ok(Self::new(budget)?)
    }

    #[inline]
    fn read<R>(&self, key: u64, look: impl FnOnce(&[u8]) -> R) -> Option<R> {
        self.read(&key.to_le_bytes(), look)
    }

    #[inline]
    fn insert(&self, key: u64, value: &[u8]) -> Result<()> {
        self.insert(&key.to_le_bytes(), value)?;
        Ok(())
    }

    fn contains(&self, key: u64) -> bool {
        self.contains_key(&key.to_le_bytes())
    }
}

impl ByteCache for QuickCache {
    fn build(budget: u64) -> Result<Self> {
        let expected_entries = usize::try_from(budget)? / KIB;
        Ok(Self::with_weighter(expected_entries, budget, ByLength))
    }

    #[inline]
    fn read<R>(&self, key: u64, look: impl FnOnce(&[u8]) -> R) -> Option<R> {
        self.get(&key).map(|value| look(&value))
    }

    #[inline]
    fn insert(&self, key: u64, value: &[u8]) -> Result<()> {
        self.insert(key, value.into());
        Ok(())
    }

    fn contains(&self, key: u64) -> bool {
        self.contains_key(&key)
    }
}

impl ByteCache for Moka {
    fn build(budget: u64) -> Result<Self> {
        let weigh = |_: &u64, value: &Arc<[u8]>| KEY_BYTES as u32 + value.len() as u32;
        Ok(Self::builder().max_capacity(budget).weigher(weigh).build())
    }

    fn read<R>(&self, key: u64, look: impl FnOnce(&[u8]) -> R) -> Option<R> {
        self.get(&key).map(|value| look(&value))
    }

    fn insert(&self, key: u64, value: &[u8]) -> Result<()> {
        self.insert(key, value.into());
        Ok(())
    }

    fn contains(&self, key: u64) -> bool {
        self.contains_key(&key)
    }

    fn settle(&self) {
        self.run_pending_tasks();
    }
}

/// A cache of 1 KiB values, with a budget of 1 KiB for each entry of its capacity.
pub struct Kibibytes<C>(C);

impl<C: ByteCache> Contender for Kibibytes<C> {
    fn build(capacity: u64, _ttl: Option<Duration>) -> Self {
        Self(C::build(capacity * KIB as u64).expect("the budget is ample"))
    }

    /// Looks at both ends of the value.
    #[inline]
    fn get(&self, key: u64) -> Option<u64> {
        self.0.read(key, |value| u64::from(value[0] ^ value[KIB - 1]))
    }

    /// A refusal must not pass for a quick insert.
    #[inline]
    fn insert(&self, key: u64, _value: u64) {
        self.0.insert(key, black_box(&[1; KIB])).expect("an insert was refused");
    }

    fn settle(&self) {
        self.0.settle();
    }
}
