//! The cache's loader, store and listener, and the checks on what they are given.

use std::borrow::Borrow;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use cache_std::{Loader, RemovalCause, Store, WeakCache};

use super::origin::{Origin, Outage};
use super::payload::Payload;
use super::scenario::{Scenario, Writing};
use super::{Tally, fail};

/// What the cache's callbacks need.
pub struct Context<V: Payload> {
    pub origin: Origin,
    pub cache: OnceLock<WeakCache<V::Key, V>>,
    scenario: Scenario,
    loads: AtomicU64,
    reloads: AtomicU64,
    writes: AtomicU64,
    notices: AtomicU64,
    evictions: AtomicU64,
    expiries: AtomicU64,
}

/// The loader and the store.
pub struct Backend<V: Payload>(pub Arc<Context<V>>);

impl<V: Payload> Loader<V::Key, V> for Backend<V> {
    type Error = Outage;

    fn load(&self, key: &V::Key) -> Result<Option<V>, Outage> {
        self.0.loads.fetch_add(1, Relaxed);
        Ok(self.0.origin.query(*key.borrow())?.map(V::new))
    }

    fn reload(&self, key: &V::Key, old: &V) -> Result<Option<V>, Outage> {
        let (key, old) = (*key.borrow(), old.verify());
        check!(old.key == key, "a wrong value: key {key} is reloaded from {old:?}");
        self.0.reloads.fetch_add(1, Relaxed);
        Ok(self.0.origin.query(key)?.map(V::new))
    }
}

// Workers change the origin themselves, so the store has only to check what it is given.
impl<V: Payload> Store<V::Key, V> for Backend<V> {
    type Error = Outage;

    fn write(&self, key: &V::Key, value: &V) -> Result<(), Outage> {
        let (id, record): (u64, _) = (*key.borrow(), value.verify());
        check!(record.key == id, "a wrong value: key {id} is stored with {record:?}");
        self.delete(key)
    }

    fn delete(&self, _: &V::Key) -> Result<(), Outage> {
        let is_unlucky = self.0.writes.fetch_add(1, Relaxed).is_multiple_of(16);
        // Write-behind would retry by a clock that stands still while every worker waits for it.
        if is_unlucky && self.0.scenario.store == Some(Writing::Through) {
            Err(Outage)
        } else {
            Ok(())
        }
    }
}

impl<V: Payload> Context<V> {
    pub fn new(scenario: Scenario, keys: u64) -> Self {
        Self {
            origin: Origin::new(keys),
            cache: OnceLock::new(),
            scenario,
            loads: AtomicU64::new(0),
            reloads: AtomicU64::new(0),
            writes: AtomicU64::new(0),
            notices: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
            expiries: AtomicU64::new(0),
        }
    }

    /// Moves the counts of what the callbacks have seen to `tally`.
    pub fn report(&self, tally: &mut Tally) {
        tally.loads += self.loads.swap(0, Relaxed);
        tally.reloads += self.reloads.swap(0, Relaxed);
        tally.evictions += self.evictions.swap(0, Relaxed);
        tally.expiries += self.expiries.swap(0, Relaxed);
    }

    pub fn on_removal(&self, key: u64, value: &V, cause: RemovalCause) {
        let record = value.verify();
        check!(record.key == key, "a wrong value: key {key} is reported with {record:?}");
        if cause == RemovalCause::Expired {
            check!(self.scenario.can_expire(), "{record:?} expired with no lifetime");
            self.expiries.fetch_add(1, Relaxed);
        } else if cause == RemovalCause::Evicted {
            self.evictions.fetch_add(1, Relaxed);
        }
        value.take_notice();
        // A listener may use the cache, and its value must outlast that.
        if self.notices.fetch_add(1, Relaxed).is_multiple_of(32)
            && let Some(cache) = self.cache.get().and_then(WeakCache::upgrade)
        {
            cache.invalidate(&(key ^ 1));
            check!(value.verify() == record, "{record:?} changed during its notice");
        }
    }
}
