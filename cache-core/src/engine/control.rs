//! Changes to a running cache that write no value: capacity, pins and lifetimes.

use core::borrow::Borrow;

use super::Engine;
use crate::config::ConfigError;
use crate::hash::KeyHash;
use crate::platform::Platform;
use crate::raw::slot::Segment;
use crate::time::Lifetime;
use crate::time::Span;

impl<K, V, P: Platform> Engine<K, V, P> {
    pub(crate) fn set_capacity(&self, capacity: u64) -> Result<(), ConfigError> {
        if let Some(heap) = self.heap() {
            return self.set_memory_limit(heap, capacity);
        }
        let now = self.now();
        // Pins that have expired must not count.
        self.expire_all(now);
        self.budget.set_max(capacity).map_err(|_| {
            ConfigError::new("set_capacity", "cannot go below the weight of the pinned entries")
        })?;
        // Writers that lock a shard after this see the new maximum, and those before are counted.
        for shard in &self.shards {
            let mut state = shard.lock();
            state.policy.set_share(self.share());
        }
        self.evict_while(|| self.budget.excess(), now);
        self.release_memory();
        Ok(())
    }

    /// Says whether the key has a live entry, which is now pinned.
    pub(crate) fn pin<Q>(&self, hash: KeyHash, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let mut writer = self.writer(self.shard(hash), self.now());
        let Some(spot) = writer.find_live(hash.short(), key) else { return false };
        let state = &mut *writer.state;
        let slots = state.slab.slots();
        let slot = slots.get(spot.handle);
        if !slot.is_pinned() {
            // Fails only for an entry that a write in progress has put over the budget.
            if self.budget.repin(0, slot.weight()).is_err() {
                return false;
            }
            state.policy.move_to(slot, Segment::Pinned, slots);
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
        let mut writer = self.writer(self.shard(hash), self.now());
        let spot = writer.find_live(hash.short(), key);
        let state = &mut *writer.state;
        let Some(spot) = spot.filter(|spot| state.slot(spot.handle).is_pinned()) else {
            return false;
        };
        self.budget.unpin(state.slot(spot.handle).weight());
        let slots = state.slab.slots();
        state.policy.move_to(slots.get(spot.handle), Segment::Probation, slots);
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

        let now = self.start_timing();
        let mut writer = self.writer(self.shard(hash), now);
        let Some(spot) = writer.find_live(hash.short(), key) else { return Ok(false) };
        let state = &mut *writer.state;
        let slots = state.slab.slots();
        let slot = slots.get(spot.handle);
        let expire = both(lifetime.expire, slot.timer())?;
        if let Some((span, refresh)) = both(lifetime.refresh, slot.refresh())? {
            refresh.set(now.after(span));
        }
        let mut live = true;
        if let Some((span, timer)) = expire {
            // A reader with a later clock reading may have found it expired just now.
            live = timer.deadline.update(now, |_| now.after(span)).is_some();
            if let Some((linger, span)) =
                slot.stale_until().zip(self.config.stale_window).filter(|_| live)
            {
                linger.set(slot.deadline().after(span));
            }
            state.wheel.cancel(spot.handle, slots);
            state.wheel.schedule(spot.handle, slots);
        }
        writer.finish();
        Ok(live)
    }
}
