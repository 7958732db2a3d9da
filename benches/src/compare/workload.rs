//! What each workload asks of a cache.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::thread;

use clap::ValueEnum;
use serde::Serialize;

use super::entrant::{Entrant, Settings};
use super::keys::{Zipf, scramble};
use crate::contender::configured::TTL;
use crate::contender::{Contender, strings};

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
    /// As reads, with a TTL, statistics and a listener
    ReadsConfigured,
    /// As reads, with a weigher
    ReadsWeighted,
    /// Hits through a loading cache's load, with a TTL, refresh and statistics
    LoadHits,
    /// Reads of one key
    OneKey,
    /// Get, and insert on a miss, over 1,000,000 keys
    GetOrInsert,
    /// As get-or-insert, with a TTL, statistics and a listener
    GetOrInsertConfigured,
    /// As get-or-insert, with a weigher
    GetOrInsertWeighted,
    /// Inserts of new keys into a full cache
    Inserts,
    /// As inserts, with a TTL, statistics and a listener
    InsertsConfigured,
    /// As inserts, with a weigher
    InsertsWeighted,
    /// 75% reads and 25% updates of 50,000 resident keys
    Mixed,
    /// As mixed, with a TTL, statistics and a listener
    MixedConfigured,
    /// As mixed, with a weigher
    MixedWeighted,
    /// As reads, with 32-byte String keys and Arc values
    StringReads,
    /// As get-or-insert, with 32-byte String keys and Arc values
    StringGetOrInsert,
    /// Reads of a full cache of --large-entries
    LargeReads,
    /// Inserts of new keys into a full cache of --large-entries
    LargeInserts,
}

/// What a workload's threads do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Calls {
    Reads,
    OneKey,
    GetOrInsert,
    Inserts,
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
    /// Workloads that differ only in their settings share a title.
    pub fn title(self) -> &'static str {
        match (self, self.calls()) {
            (Self::LoadHits, _) => "Hits through a loader",
            (Self::StringReads, _) => "Strings: reads",
            (Self::StringGetOrInsert, _) => "Strings: get, insert on a miss",
            (Self::LargeReads, _) => "A large cache: reads",
            (Self::LargeInserts, _) => "A large cache: inserts",
            (_, Calls::Reads) => "Reads",
            (_, Calls::OneKey) => "Reads of one key",
            (_, Calls::GetOrInsert) => "Get, and insert on a miss",
            (_, Calls::Inserts) => "Inserts of new keys",
            (_, Calls::Mixed) => "75% reads, 25% updates",
        }
    }

    fn parts(self) -> (Calls, Settings) {
        match self {
            Self::Reads | Self::LargeReads => (Calls::Reads, Settings::Plain),
            Self::ReadsTtl => (Calls::Reads, Settings::Ttl),
            Self::ReadsConfigured => (Calls::Reads, Settings::Configured),
            Self::ReadsWeighted => (Calls::Reads, Settings::Weighted),
            Self::LoadHits => (Calls::Reads, Settings::Loading),
            Self::OneKey => (Calls::OneKey, Settings::Plain),
            Self::GetOrInsert => (Calls::GetOrInsert, Settings::Plain),
            Self::GetOrInsertConfigured => (Calls::GetOrInsert, Settings::Configured),
            Self::GetOrInsertWeighted => (Calls::GetOrInsert, Settings::Weighted),
            Self::Inserts | Self::LargeInserts => (Calls::Inserts, Settings::Plain),
            Self::InsertsConfigured => (Calls::Inserts, Settings::Configured),
            Self::InsertsWeighted => (Calls::Inserts, Settings::Weighted),
            Self::Mixed => (Calls::Mixed, Settings::Plain),
            Self::MixedConfigured => (Calls::Mixed, Settings::Configured),
            Self::MixedWeighted => (Calls::Mixed, Settings::Weighted),
            Self::StringReads => (Calls::Reads, Settings::Strings),
            Self::StringGetOrInsert => (Calls::GetOrInsert, Settings::Strings),
        }
    }

    fn calls(self) -> Calls {
        self.parts().0
    }

    pub fn settings(self) -> Settings {
        self.parts().1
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
        if self.settings() == Settings::Strings { rank } else { scramble(rank) }
    }

    /// Whether the keys outnumber the capacity, so that a map would only grow.
    fn evicts(self) -> bool {
        matches!(self.calls(), Calls::GetOrInsert | Calls::Inserts)
    }

    /// A new cache, holding the keys that this workload expects to find.
    pub fn prepare<C: Contender>(self, scale: Scale) -> C {
        let cache = C::build(scale.capacity, (self.settings() == Settings::Ttl).then_some(TTL));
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
        match self.calls() {
            // Most requests hit, so it takes longer to fill the cache and start evicting.
            Calls::GetOrInsert => 8 * scale.capacity,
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
        match self.calls() {
            // Long enough that no cache remembers a rare key from the pass before.
            Calls::GetOrInsert => zipf(scale.requested_keys, 64 * scale.capacity),
            // Long enough that the processor's caches do not either.
            Calls::Reads if self.is_large() => zipf(scale.resident_keys, 64 * scale.capacity),
            Calls::Reads | Calls::Mixed => zipf(scale.resident_keys, 16 * scale.capacity),
            Calls::OneKey => vec![vec![scramble(1); BATCH]; threads],
            Calls::Inserts => (0..threads as u64).map(|thread| new_keys(thread << 48)).collect(),
        }
    }

    /// Runs one operation a key. `batch` counts this thread's batches.
    // Out of line, so that each cache's loops are compiled alike, apart from the harness.
    #[inline(never)]
    pub fn run_batch(self, cache: &impl Contender, keys: &[u64], batch: u64) -> Tally {
        let mut tally = Tally { operations: keys.len() as u64, ..Tally::default() };
        match self.calls() {
            Calls::Reads | Calls::OneKey => {
                for &key in keys {
                    tally.read(cache.get(key));
                }
            }
            Calls::GetOrInsert => {
                for &key in keys {
                    tally.read(cache.request(key));
                }
            }
            Calls::Inserts => {
                for &key in keys {
                    cache.insert(scramble(key + batch * BATCH as u64), batch);
                }
            }
            Calls::Mixed => {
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
