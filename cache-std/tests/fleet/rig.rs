//! Instances of one cache.

use std::sync::Arc;

use cache_std::{Cache, Fleet, FleetError, NoStore, RedisTier};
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

/// The calls that reach the whole fleet. Out of scope, their names would mean the local cache's.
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

/// Returns once `hearer` has applied all that was published before.
pub fn catch_up<W, X>(speaker: &Instance<W>, hearer: &Instance<X>) {
    hearer.insert(u64::MAX, u64::MAX);
    speaker.invalidate(&u64::MAX).unwrap();
    eventually(|| !hearer.contains_key(&u64::MAX));
}
