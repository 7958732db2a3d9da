//! Writes to one key, from the user code before the lock to the chores after it.

use core::borrow::Borrow;

use super::Engine;
use crate::expiry::Stamps;
use crate::hash::KeyHash;
use crate::outcome::{Refused, RemovalCause, Stored};
use crate::platform::Platform;
use crate::raw::slot::Draft;
use crate::time::Tick;

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Weighs and times an entry. Returns the time as well.
    #[inline]
    pub(crate) fn draft(&self, hash: KeyHash, key: &K, value: &V) -> (Draft, Tick) {
        let config = &self.config;
        let weight = config.weigher.as_ref().map(|weigher| weigher(key, value).max(1));
        let now = self.now();
        if let Some(weight) = weight {
            self.avoid_overflow(weight, now);
        }
        let stamps = config.is_timed().then(|| Stamps {
            written: now,
            deadline: config.after_write.map_or(Tick::NEVER, |span| now.after(span)),
            idle: config.after_access.map(|span| now.after(span)),
            refresh: config.refresh.map(|span| now.after(span)),
        });
        (Draft { hash: hash.short(), weight, stamps }, now)
    }

    #[inline]
    pub(crate) fn insert(&self, hash: KeyHash, key: K, value: V) -> Result<Stored, Refused<K, V>>
    where
        K: Eq,
    {
        let (draft, now) = self.draft(hash, &key, &value);
        let mut writer = self.writer(self.shard(hash), now);
        let old = writer.supersede(draft.hash, &key);
        let stored = writer.store(old, &draft, key, value);
        writer.finish();
        stored
    }

    /// Says whether there was a live entry.
    pub(crate) fn invalidate<Q>(&self, hash: KeyHash, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let mut writer = self.writer(self.shard(hash), self.now());
        let old = writer.supersede(hash.short(), key);
        let cause = old.map(|spot| writer.remove(spot, RemovalCause::Explicit));
        writer.expire();
        writer.finish();
        cause == Some(RemovalCause::Explicit)
    }
}
