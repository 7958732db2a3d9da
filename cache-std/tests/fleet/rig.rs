//! Instances of one cache.

use cache_std::{Cache, Fleet, NoStore, RedisTier};

use super::{Handle, Loading, Wait, loading};
use crate::db::{Call, Db, Down};
use crate::server::{AGES, Server};
use crate::support::eventually;

pub type Instance<W = NoStore> = Handle<u64, u64, Down, W, Fleet>;

/// A value's tag is its tens.
pub fn builder(db: &Db) -> Loading {
    let plain = Cache::builder().max_entries(1000).record_stats().expire_after_write(AGES);
    loading(plain.tags(|_, value| [format!("tens:{}", value / 10)]), db)
}

pub fn join(builder: Loading, tier: RedisTier) -> Instance {
    let cache = builder.fleet(tier).build().unwrap();
    eventually(|| cache.check_fleet().wait().is_ok());
    cache
}

pub fn instances<const N: usize>(server: &Server, db: &Db) -> [Instance; N] {
    [(); N].map(|()| join(builder(db), server.tier()))
}

/// The origin's queries since the last time.
pub fn queries(db: &Db) -> usize {
    db.calls().into_iter().filter(Call::is_load).count()
}

/// Returns once `hearer` has applied all that was published before.
pub fn catch_up<W, X>(speaker: &Instance<W>, hearer: &Instance<X>) {
    hearer.insert(u64::MAX, u64::MAX);
    speaker.invalidate(&u64::MAX).wait().unwrap();
    eventually(|| !hearer.contains_key(&u64::MAX));
}
