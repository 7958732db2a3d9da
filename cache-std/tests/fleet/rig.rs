//! Instances of one cache.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cache_std::{Cache, Fleet, FleetError, NoStore, RedisTier};
use serde::Serialize;
use serde::de::DeserializeOwned;
use test_support::origin::{Call, Origin};
use test_support::{Flavour, Front, Settings, either, eventually};

use crate::server::{AGES, Server};

pub type Instance<W = NoStore> = Front<W, Fleet>;

/// The builder's `fleet`, which only the `redis` feature has.
pub trait JoinFleet<W> {
    fn fleet(self, tier: RedisTier) -> Settings<W, Fleet>;
}

impl<W> JoinFleet<W> for Settings<W> {
    fn fleet(self, tier: RedisTier) -> Settings<W, Fleet> {
        match self {
            Self::Blocking(builder) => Settings::Blocking(builder.fleet(tier)),
            Self::Async(builder) => Settings::Async(builder.fleet(tier)),
        }
    }
}

/// The calls that wait for Redis. Out of scope, their names would mean the plain cache's.
pub trait InFleet {
    fn invalidate(&self, key: &u64) -> Result<bool, FleetError>;
    fn remove(&self, key: &u64) -> Result<Option<u64>, FleetError>;
    fn invalidate_tag(&self, tag: &str) -> Result<usize, FleetError>;
    fn invalidate_all(&self) -> Result<(), FleetError>;
    fn check_fleet(&self) -> Result<(), FleetError>;
}

impl<W> InFleet for Instance<W> {
    fn invalidate(&self, key: &u64) -> Result<bool, FleetError> {
        either!(self.invalidate(key))
    }

    fn remove(&self, key: &u64) -> Result<Option<u64>, FleetError> {
        either!(self.remove(key))
    }

    fn invalidate_tag(&self, tag: &str) -> Result<usize, FleetError> {
        either!(self.invalidate_tag(tag))
    }

    fn invalidate_all(&self) -> Result<(), FleetError> {
        either!(self.invalidate_all())
    }

    fn check_fleet(&self) -> Result<(), FleetError> {
        either!(self.check_fleet())
    }
}

/// A value's tag is its tens.
pub fn builder(flavour: Flavour, db: &Arc<Origin>) -> Settings {
    let plain = Cache::builder().max_entries(1000).record_stats().expire_after_write(AGES);
    flavour.attach(plain.tags(|_, value| [format!("tens:{}", value / 10)]), db.clone())
}

pub fn join(builder: Settings, tier: RedisTier) -> Instance {
    let cache = builder.fleet(tier).build().unwrap();
    eventually(|| cache.check_fleet().is_ok());
    cache
}

pub fn instances<const N: usize>(
    flavour: Flavour,
    server: &Server,
    db: &Arc<Origin>,
) -> [Instance; N] {
    [(); N].map(|()| join(builder(flavour, db), server.tier()))
}

/// The origin's queries since the last time.
pub fn queries(db: &Origin) -> usize {
    db.calls().into_iter().filter(Call::is_load).count()
}

/// Tries until a value that `one` loads comes to `other` through Redis.
pub fn assert_sharing(db: &Arc<Origin>, one: &Instance, other: &Instance) {
    static NEXT_KEY: AtomicU64 = AtomicU64::new(10_000);
    eventually(|| {
        let key = NEXT_KEY.fetch_add(1, Relaxed);
        db.set(&[(key, Some(key))]);
        queries(db);
        assert_eq!([one.load(&key), other.load(&key)], [Ok(Some(key)), Ok(Some(key))]);
        queries(db) == 1
    });
}

/// An instance with no loader.
pub fn plain<K, V>(tier: RedisTier) -> Cache<K, V>
where
    K: Serialize + DeserializeOwned + Hash + Eq + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
{
    let cache =
        Cache::builder().max_entries(1000).expire_after_write(AGES).fleet(tier).build().unwrap();
    eventually(|| cache.check_fleet().wait().is_ok());
    cache
}

/// Ends the local copy alone, as an eviction would.
pub fn forget<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static>(
    cache: &Cache<K, V>,
    key: &K,
) {
    assert_eq!(cache.set_lifetime(key, Duration::ZERO), Ok(true));
}

/// Returns once `hearer` has applied all that was published before, which may include one
/// invalidation of everything.
pub fn catch_up<W, X>(speaker: &Instance<W>, hearer: &Instance<X>) {
    // A cluster announces that one twice. Each sweep may remove the marker once, before it is over.
    const MOST_SWEEPS: usize = 2;
    // No earlier call's notice can remove a new key.
    static NEXT_MARKER: AtomicU64 = AtomicU64::new(u64::MAX);
    let marker = NEXT_MARKER.fetch_sub(1, Relaxed);
    for _ in 0..=MOST_SWEEPS {
        hearer.insert(marker, marker);
        speaker.invalidate(&marker).unwrap();
        eventually(|| !hearer.contains_key(&marker));
    }
}
