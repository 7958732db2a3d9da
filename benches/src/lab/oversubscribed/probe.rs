//! Puts one cache under the load of some number of threads.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::lab::resident::Resident;
use crate::{child, output};

/// The hidden command that the child runs.
pub const PROBE_COMMAND: &str = "oversubscribed-probe";

pub const BUDGET: u64 = 64 << 20;
pub const VALUE_BYTES: u64 = 16 << 10;
const HOT_KEYS: u64 = BUDGET / VALUE_BYTES / 2;
const CALLS_PER_MISS: u64 = 10;
const CALLS_PER_LOOK: u64 = 100;

/// The most that the cache promises to keep alive.
pub fn most_live_over_budget(threads: u32) -> f64 {
    1.0 + 1.0 / 32.0 + (2 * u64::from(threads) * VALUE_BYTES) as f64 / BUDGET as f64
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Entrant {
    Ours,
    OursBytes,
    QuickCache,
    Moka,
}

/// One run, and the child's arguments.
#[derive(clap::Args)]
pub struct Probe {
    pub entrant: Entrant,
    pub threads: u32,
    pub millis: u64,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Findings {
    pub live_over_budget: f64,
    pub resident_over_budget: f64,
    pub million_calls_a_second: f64,
    pub refusals: u64,
}

#[derive(Default)]
struct Census {
    live: AtomicU64,
    peak: AtomicU64,
}

struct Value(Box<[u8]>, Arc<Census>);

impl Value {
    fn new(census: &Arc<Census>) -> Arc<Self> {
        census.peak.fetch_max(census.live.fetch_add(1, Relaxed) + 1, Relaxed);
        Arc::new(Self(vec![1; VALUE_BYTES as usize].into(), Arc::clone(census)))
    }

    fn weight(&self) -> u64 {
        self.0.len() as u64
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        self.1.live.fetch_sub(1, Relaxed);
    }
}

#[derive(Clone)]
struct ByWeight;

impl quick_cache::Weighter<u64, Arc<Value>> for ByWeight {
    fn weight(&self, _: &u64, value: &Arc<Value>) -> u64 {
        value.weight()
    }
}

impl Probe {
    pub fn run_in_child(&self) -> Result<Findings> {
        let arguments =
            [output::name(&self.entrant), self.threads.to_string(), self.millis.to_string()];
        child::run(PROBE_COMMAND, &arguments)
    }

    /// Measures in this process. Its growth is the cache's only if it has done nothing else.
    pub fn run_here(&self) -> Result<Findings> {
        let (census, before) = (&Arc::<Census>::default(), Resident::now()?.bytes);
        let new = || Value::new(census);
        let (calls, refusals) = match self.entrant {
            Entrant::Ours => {
                let cache = cache_std::Cache::builder()
                    .max_weight(BUDGET, |_, it: &Arc<Value>| it.weight())
                    .build()?;
                self.load(|key| {
                    cache.get(&key).is_some()
                        || !matches!(cache.insert(key, new()), cache_std::Inserted::Refused(_))
                })
            }
            Entrant::OursBytes => {
                let (cache, value) =
                    (cache_std::BytesCache::new(BUDGET)?, vec![1; VALUE_BYTES as usize]);
                let hit = |key: &[u8]| cache.read(key, |bytes| black_box(bytes[0])).is_some();
                self.load(|key| {
                    hit(&key.to_le_bytes()) || cache.insert(&key.to_le_bytes(), &value).is_ok()
                })
            }
            Entrant::QuickCache => {
                let cache = quick_cache::sync::Cache::with_weighter(
                    2 * HOT_KEYS as usize,
                    BUDGET,
                    ByWeight,
                );
                self.load(|key| cache.get(&key).is_some() || (cache.insert(key, new()), true).1)
            }
            Entrant::Moka => {
                let weigh = |_: &u64, value: &Arc<Value>| value.weight() as u32;
                let cache =
                    moka::sync::Cache::builder().max_capacity(BUDGET).weigher(weigh).build();
                self.load(|key| cache.get(&key).is_some() || (cache.insert(key, new()), true).1)
            }
        };
        Ok(Findings {
            live_over_budget: (census.peak.load(Relaxed) * VALUE_BYTES) as f64 / BUDGET as f64,
            resident_over_budget: (Resident::now()?.peak_bytes - before) / BUDGET as f64,
            million_calls_a_second: calls / 1e6,
            refusals,
        })
    }

    /// Returns the calls a second, and how many of them `call` said were refused.
    fn load(&self, call: impl Fn(u64) -> bool + Sync) -> (f64, u64) {
        let (calls, refusals) = (AtomicU64::new(0), AtomicU64::new(0));
        let (ready, start) = (Barrier::new(self.threads as usize), Instant::now());
        let work = |seed: u32| {
            let mut rng = fastrand::Rng::with_seed(seed.into());
            let mut key =
                || if rng.u64(..CALLS_PER_MISS) == 0 { rng.u64(..) } else { rng.u64(..HOT_KEYS) };
            ready.wait();
            while start.elapsed() < Duration::from_millis(self.millis) {
                refusals.fetch_add(
                    (0..CALLS_PER_LOOK).filter(|_| !call(key())).count() as u64,
                    Relaxed,
                );
                calls.fetch_add(CALLS_PER_LOOK, Relaxed);
            }
        };
        thread::scope(|scope| {
            (0..self.threads).for_each(|seed| _ = scope.spawn(move || work(seed)))
        });
        (calls.into_inner() as f64 / start.elapsed().as_secs_f64(), refusals.into_inner())
    }
}
