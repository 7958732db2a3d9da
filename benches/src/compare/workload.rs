//! What each workload asks of a cache.

use std::hint::black_box;
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

use super::keys::{Zipf, scramble};
use crate::contender::Contender;

/// Long enough that nothing expires: the cost measured is that of keeping and checking deadlines.
pub const TTL: Duration = Duration::from_secs(3600);

/// Operations between two looks at the stop flag.
pub const BATCH: usize = 256;

/// The sizes that all workloads share.
#[derive(Clone, Copy, Serialize)]
pub struct Scale {
    pub capacity: u64,
    /// Leaves room enough that a sharded cache holds them all.
    pub resident_keys: u64,
    pub requested_keys: u64,
}

impl Scale {
    pub const STANDARD: Self =
        Self { capacity: 65_536, resident_keys: 50_000, requested_keys: 1_000_000 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Reads of 50,000 resident keys
    Reads,
    /// The same with a TTL, in the caches that have one
    ReadsTtl,
    /// Reads of one key
    OneKey,
    /// Get, and insert on a miss, over 1,000,000 keys
    GetOrInsert,
    /// Inserts of new keys into a full cache
    Inserts,
    /// 75% reads and 25% updates of 50,000 resident keys
    Mixed,
}

/// What a thread has done.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub operations: u64,
    pub reads: u64,
    pub hits: u64,
}

impl Tally {
    #[inline]
    fn read(&mut self, found: Option<u64>) {
        self.reads += 1;
        self.hits += u64::from(black_box(found).is_some());
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            operations: self.operations + other.operations,
            reads: self.reads + other.reads,
            hits: self.hits + other.hits,
        }
    }
}

impl Workload {
    /// Whether the keys outnumber the capacity, so that a map would only grow.
    pub fn evicts(self) -> bool {
        matches!(self, Self::GetOrInsert | Self::Inserts)
    }

    /// A new cache, holding the keys that this workload expects to find.
    pub fn prepare<C: Contender>(self, scale: Scale) -> C {
        let cache = C::build(scale.capacity, (self == Self::ReadsTtl).then_some(TTL));
        if !self.evicts() {
            for key in (0..scale.resident_keys).map(scramble) {
                cache.insert(key, key);
            }
            cache.settle();
        }
        cache
    }

    /// Untimed operations, over all threads. A count and not a time, so that slow and fast caches
    /// start from the same state.
    pub fn warm_up_operations(self, scale: Scale) -> u64 {
        match self {
            // Most requests hit, so it takes longer to fill the cache and start evicting.
            Self::GetOrInsert => 8 * scale.capacity,
            _ => 2 * scale.capacity,
        }
    }

    /// A stream for each thread, in whole batches, which the thread goes through repeatedly.
    pub fn streams(self, scale: Scale, threads: usize) -> Vec<Vec<u64>> {
        let zipf = |keys, length: u64| {
            let zipf = Zipf::new(keys);
            let length = (length as usize).next_multiple_of(BATCH);
            (0..threads as u64).map(|thread| zipf.stream(thread, length)).collect()
        };
        match self {
            Self::Reads | Self::ReadsTtl | Self::Mixed => {
                zipf(scale.resident_keys, 16 * scale.capacity)
            }
            // Long enough that no cache remembers a rare key from the pass before.
            Self::GetOrInsert => zipf(scale.requested_keys, 64 * scale.capacity),
            Self::OneKey => vec![vec![scramble(1); BATCH]; threads],
            // `run_batch` moves these along on each pass, so that none comes twice.
            Self::Inserts => (0..threads as u64)
                .map(|thread| (0..BATCH as u64).map(|n| (thread << 48) + n).collect())
                .collect(),
        }
    }

    /// Runs one operation a key. `batch` counts this thread's batches.
    // Out of line, so that each cache's loops are compiled alike, apart from the harness.
    #[inline(never)]
    pub fn run_batch(self, cache: &impl Contender, keys: &[u64], batch: u64) -> Tally {
        let mut tally = Tally { operations: keys.len() as u64, ..Tally::default() };
        match self {
            Self::Reads | Self::ReadsTtl | Self::OneKey => {
                for &key in keys {
                    tally.read(cache.get(key));
                }
            }
            Self::GetOrInsert => {
                for &key in keys {
                    tally.read(cache.request(key));
                }
            }
            Self::Inserts => {
                for &key in keys {
                    cache.insert(scramble(key + batch * BATCH as u64), batch);
                }
            }
            Self::Mixed => {
                for (index, &key) in keys.iter().enumerate() {
                    if index % 4 == 3 {
                        cache.insert(key, batch);
                    } else {
                        tally.read(cache.get(key));
                    }
                }
            }
        }
        tally
    }
}
