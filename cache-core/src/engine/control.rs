//! Changes to a running cache that write no value: capacity, pins and lifetimes.

use core::borrow::Borrow;

use super::{Engine, Needs};
use crate::config::ConfigError;
use crate::hash::KeyHash;
use crate::platform::Platform;
use crate::raw::slot::Slot;
use crate::time::Lifetime;
use crate::time::Span;

impl<K, V, P: Platform> Engine<K, V, P> {
    pub(crate) fn set_capacity(&self, capacity: u64) -> Result<(), ConfigError> {
        if let Some(heap) = self.heap() {
            return self.set_memory_limit(heap, capacity).inspect(|()| self.pulse());
        }
        let now = self.now();
        // Pins that have expired must not count.
        self.expire_all(now);
        self.budget.set_max(capacity).map_err(|_| {
            ConfigError::new("set_capacity", "cannot go below the weight of the pinned entries")
        })?;
        // Writers that lock a shard after this see the new maximum, and those before are counted.
        self.shards.set_share(|| self.share());
        self.evict_while(|| self.budget.excess(), now);
        self.release_memory();
        self.pulse();
        Ok(())
    }

    /// Refuses every value from now on, and removes all entries.
    pub(crate) fn close(&self) {
        self.shards.build_all();
        self.shards.iter().for_each(|shard| shard.lock().claims.is_closed = true);
        self.invalidate_all();
    }

    /// Says whether the key has a live entry, which is now pinned.
    pub(crate) fn pin<Q>(&self, hash: KeyHash, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.enable(Needs::CHECKS);
        let Some(shard) = self.shards.get(hash) else { return false };
        let mut writer = self.writer(shard, self.now());
        let found = writer.state.find(hash.short(), key);
        let Some(position) = found.filter(|_| writer.live(found).is_some()) else { return false };
        let state = &mut *writer.state;
        let slots = state.slab.slots();
        let slot = slots.get(position.handle);
        if !slot.is_pinned() {
            // Fails only for an entry that a write in progress has put over the budget.
            if self.budget.repin(0, slot.weight()).is_err() {
                return false;
            }
            state.policy.pin(slot, slots);
        }
        writer.finish();
        true
    }

    /// Says whether the key had a live entry that was pinned.
    pub(crate) fn unpin<Q>(&self, hash: KeyHash, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let Some(shard) = self.shards.get(hash) else { return false };
        let mut writer = self.writer(shard, self.now());
        let found = writer.state.find(hash.short(), key);
        let Some(position) = found.filter(|_| writer.live(found).is_some_and(Slot::is_pinned))
        else {
            return false;
        };
        let state = &mut *writer.state;
        self.budget.unpin(state.slot(position.handle).weight());
        let slots = state.slab.slots();
        state.policy.unpin(slots.get(position.handle), slots);
        writer.finish();
        true
    }

    /// Says whether the key had a live entry.
    pub(crate) fn set_lifetime<Q>(
        &self,
        hash: KeyHash,
        key: &Q,
        lifetime: Lifetime,
    ) -> Result<bool, ConfigError>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        /// Pairs a new time with the place for it.
        fn both<T>(span: Option<Span>, place: Option<T>) -> Result<Option<(Span, T)>, ConfigError> {
            let missing = ConfigError::new(
                "set_lifetime",
                "cannot add a time that the entry was stored without: give it one when it is \
                 stored, if need be `Duration::MAX`",
            );
            span.map(|span| Ok((span, place.ok_or(missing)?))).transpose()
        }

        self.enable(Needs::CLOCK);
        let now = self.read_clock();
        self.sample_retiming(hash.short(), lifetime, now);
        let mut writer = self.writer(self.shard(hash), now);
        let state = &mut *writer.state;
        let Some(position) = state.find(hash.short(), key) else { return Ok(false) };
        let slot = state.slab.slots().get(position.handle);
        // First, since a reader may mark the deadline dead at any moment.
        let implied = state.written(slot, &self.config).filter(|_| slot.written().is_none());
        if !slot.is_live(now) {
            return Ok(false);
        }
        let expire = both(lifetime.expire, slot.deadline())?;
        if let Some((span, refresh)) = both(lifetime.refresh, slot.refresh())? {
            refresh.set(now.after(span));
        }
        let mut live = true;
        if let Some((span, deadline)) = expire {
            state.retimed.extend(implied.map(|written| (position.handle, written)));
            // A reader with a later clock reading may have found it expired just now.
            live = deadline.update(now, |_| now.after(span)).is_some();
            let stale = slot.stale_until().zip(self.config.stale_window);
            if let Some((stale_until, window)) = stale.filter(|_| live) {
                stale_until.set(slot.earlier_deadline().after(window));
            }
            state.timers.lower(position.bucket(), slot.removal_time());
        }
        writer.finish();
        Ok(live)
    }
}
