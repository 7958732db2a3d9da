//! What each workload asks of a cache.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::thread;
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

use super::entrant::Entrant;
use super::keys::{Zipf, scramble};
use crate::contender::{Contender, strings};

/// Long enough that nothing expires: the cost measured is that of keeping and checking deadlines.
pub const TTL: Duration = Duration::from_secs(3600);

/// Operations between two looks at the stop flag.
pub const BATCH: usize = 256;

/// The most keys in all of a row's streams, 1 GiB. Past 32 threads that shortens each stream, but
/// not the time until a key's turn comes again, counted in the cache's operations.
const MAX_STREAMED_KEYS: u64 = 1 << 27;

const _: () = assert!(Scale::STANDARD.requested_keys <= strings::NAMES);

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
    /// As reads, with 32-byte String keys and Arc values
    StringReads,
    /// As get-or-insert, with 32-byte String keys and Arc values
    StringGetOrInsert,
    /// Reads of a full cache of --large-entries
    LargeReads,
    /// Inserts of new keys into a full cache of --large-entries
    LargeInserts,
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
    pub fn title(self) -> &'static str {
        match self {
            Self::Reads => "Reads",
            Self::ReadsTtl => "Reads with a TTL",
            Self::OneKey => "Reads of one key",
            Self::GetOrInsert => "Get, and insert on a miss",
            Self::Inserts => "Inserts of new keys",
            Self::Mixed => "75% reads, 25% updates",
            Self::StringReads => "Strings: reads",
            Self::StringGetOrInsert => "Strings: get, insert on a miss",
            Self::LargeReads => "A large cache: reads",
            Self::LargeInserts => "A large cache: inserts",
        }
    }

    pub fn has_strings(self) -> bool {
        matches!(self, Self::StringReads | Self::StringGetOrInsert)
    }

    pub fn is_large(self) -> bool {
        matches!(self, Self::LargeReads | Self::LargeInserts)
    }

    /// Those of `chosen` that can take part.
    pub fn entrants(self, chosen: &BTreeSet<Entrant>) -> Vec<Entrant> {
        chosen.iter().copied().filter(|entrant| entrant.is_bounded() || !self.evicts()).collect()
    }

    /// The caches of strings look a name up by its rank.
    fn key(self, rank: u64) -> u64 {
        if self.has_strings() { rank } else { scramble(rank) }
    }

    /// Whether the keys outnumber the capacity, so that a map would only grow.
    fn evicts(self) -> bool {
        matches!(
            self,
            Self::GetOrInsert | Self::StringGetOrInsert | Self::Inserts | Self::LargeInserts
        )
    }

    /// A new cache, holding the keys that this workload expects to find.
    pub fn prepare<C: Contender>(self, scale: Scale) -> C {
        let cache = C::build(scale.capacity, (self == Self::ReadsTtl).then_some(TTL));
        if !self.evicts() {
            for key in (0..scale.resident_keys).map(|rank| self.key(rank)) {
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
            Self::GetOrInsert | Self::StringGetOrInsert => 8 * scale.capacity,
            _ => 2 * scale.capacity,
        }
    }

    /// A stream for each thread, in whole batches, which the thread goes through repeatedly.
    pub fn streams(self, scale: Scale, threads: usize) -> Vec<Vec<u64>> {
        let zipf = |keys, length: u64| {
            let zipf = &Zipf::new(keys);
            let length = length.min(MAX_STREAMED_KEYS / threads as u64);
            let length = (length as usize).next_multiple_of(BATCH);
            thread::scope(|scope| {
                let draw =
                    |seed| scope.spawn(move || zipf.stream(seed, length, |rank| self.key(rank)));
                let draws: Vec<_> = (0..threads as u64).map(draw).collect();
                draws.into_iter().map(|draw| draw.join().expect("a draw panicked")).collect()
            })
        };
        match self {
            Self::Reads | Self::ReadsTtl | Self::Mixed | Self::StringReads => {
                zipf(scale.resident_keys, 16 * scale.capacity)
            }
            // Long enough that no cache remembers a rare key from the pass before.
            Self::GetOrInsert | Self::StringGetOrInsert => {
                zipf(scale.requested_keys, 64 * scale.capacity)
            }
            // Long enough that the processor's caches do not either.
            Self::LargeReads => zipf(scale.resident_keys, 64 * scale.capacity),
            Self::OneKey => vec![vec![scramble(1); BATCH]; threads],
            Self::Inserts | Self::LargeInserts => {
                (0..threads as u64).map(|thread| new_keys(thread << 48)).collect()
            }
        }
    }

    /// Runs one operation a key. `batch` counts this thread's batches.
    // Out of line, so that each cache's loops are compiled alike, apart from the harness.
    #[inline(never)]
    pub fn run_batch(self, cache: &impl Contender, keys: &[u64], batch: u64) -> Tally {
        let mut tally = Tally { operations: keys.len() as u64, ..Tally::default() };
        match self {
            Self::Reads | Self::ReadsTtl | Self::OneKey | Self::StringReads | Self::LargeReads => {
                for &key in keys {
                    tally.read(cache.get(key));
                }
            }
            Self::GetOrInsert | Self::StringGetOrInsert => {
                for &key in keys {
                    tally.read(cache.request(key));
                }
            }
            Self::Inserts | Self::LargeInserts => {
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

/// A stream for inserts. `run_batch` moves it along on each pass, so that no key comes twice.
pub fn new_keys(first_rank: u64) -> Vec<u64> {
    (first_rank..).take(BATCH).collect()
}
