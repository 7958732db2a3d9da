//! Walks over a cache that is being saved, beside its writers.
//!
//! The walk goes by ranges of hashes, which a resize does not disturb, so it meets a key that stays
//! throughout exactly once. The ranges come in scattered order. In hash order, a cache with the same
//! hasher would get each part of the walk in one end of its table, and take quadratic time.

use alloc::vec::Vec;
use core::ops::RangeInclusive;

use super::{Saved, SavedTimes};
use crate::engine::shard::{Held, State};
use crate::engine::{Engine, Shard};
use crate::hash::ShortHash;
use crate::platform::Platform;
use crate::policy::Worth;
use crate::raw::slot::Slot;
use crate::sync::Ordering;
use crate::time::Tick;

/// About the most entries in one range of hashes.
const ENTRIES_PER_RANGE: u32 = 32;
const BUCKETS_PER_HOLD: usize = 8;

/// An entry that is live or kept as a fallback, while it is being saved.
pub struct Visited<'a, K, V> {
    /// Its key.
    pub key: &'a K,
    /// Its value.
    pub value: &'a V,
    /// The rest of it.
    pub saved: &'a Saved,
    /// Whether it is still the key's entry, and no write of the key is on its way to the cache.
    pub is_current: &'a dyn Fn() -> bool,
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Shows `each` the worth and weight of every entry, under its shard's lock.
    pub(crate) fn survey(&self, mut each: impl FnMut(Worth, u64)) {
        for shard in self.shards.iter() {
            self.scan_range(shard, 0..=u32::MAX, |state, slot| {
                each(state.policy.standing(slot).1, slot.weight());
            });
        }
    }

    /// Shows `each` every entry with no lock held, until it fails.
    pub(crate) fn visit_all<E>(
        &self,
        mut each: impl FnMut(Visited<'_, K, V>) -> Result<(), E>,
    ) -> Result<(), E> {
        let lengths = self.shards.iter().map(|shard| shard.gauges.len.load(Ordering::Relaxed));
        let ranges = (lengths.max().unwrap_or(0) / ENTRIES_PER_RANGE + 1).next_power_of_two();
        let (mut hashes, mut entries) = (Vec::new(), Vec::new());
        for first in (0..ranges).map(u32::reverse_bits) {
            for shard in self.shards.iter() {
                let range = first..=first | u32::MAX >> ranges.ilog2();
                let now =
                    self.scan_range(shard, range, |_, slot| hashes.push(slot.header().hash.0));
                hashes.sort_unstable();
                hashes.dedup();
                for hash in hashes.drain(..).map(ShortHash) {
                    self.hold_all(shard, hash, now, &mut entries);
                    for (held, saved) in entries.drain(..) {
                        let (entry, handle) = (held.entry(), held.slot().handle());
                        let is_current = &|| {
                            let mut state = shard.lock();
                            state.table.locate(hash, handle).is_some()
                                && !state.claims.is_being_written(hash)
                        };
                        let (key, value) = (&*entry.key(), &*entry.value());
                        each(Visited { key, value, saved: &saved, is_current })?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Shows `each` the entries whose hashes are in `range`, in short holds of the lock. Returns the
    /// time at which it began.
    fn scan_range(
        &self,
        shard: &Shard<K, V, P::Lock>,
        range: RangeInclusive<u32>,
        mut each: impl FnMut(&State<K, V, P::Lock>, Slot<'_>),
    ) -> Tick {
        let (now, mut from) = (self.now(), ShortHash(*range.start()));
        loop {
            let state = shard.lock();
            let Some(buckets) = state.table.buckets() else { return now };
            let (slots, is_in_range) =
                (state.slab.slots(), |hash: &ShortHash| range.contains(&hash.0));
            // Entries lie all over the pages, and this overlaps their cache misses.
            _ = (0..BUCKETS_PER_HOLD).try_fold(from, |from, _| {
                buckets.scan(from, |handle, _| slots.prefetch(Some(handle))).filter(is_in_range)
            });
            for _ in 0..BUCKETS_PER_HOLD {
                let next = buckets.scan(from, |handle, is_at_home| {
                    let slot = slots.get(handle);
                    let hash = slot.header().hash;
                    if is_at_home(hash) && is_in_range(&hash) && slot.is_kept(now) {
                        each(&state, slot);
                    }
                });
                let Some(next) = next.filter(is_in_range) else { return now };
                from = next;
            }
        }
    }

    /// Adds the entries with `hash` to `entries`: nearly always one.
    fn hold_all<'e>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        hash: ShortHash,
        now: Tick,
        entries: &mut Vec<(Held<'e, K, V>, Saved)>,
    ) {
        let state = shard.lock();
        let Some(buckets) = state.table.buckets() else { return };
        buckets.probe(hash, |position| {
            let slot = state.slot(position.handle);
            if slot.header().hash == hash
                && let Some(saved) = self.describe(&state, slot, now)
            {
                entries.push((self.hold(shard, &state, position), saved));
            }
            None::<()>
        });
    }

    /// `None` if the entry has expired, and is not kept as a fallback.
    fn describe(&self, state: &State<K, V, P::Lock>, slot: Slot<'_>, now: Tick) -> Option<Saved> {
        let times = match slot.deadline() {
            Some(_) => {
                Some(SavedTimes::of(slot, state.written(slot, &self.config), &self.config, now)?)
            }
            None => None,
        };
        let (standing, worth) = state.policy.standing(slot);
        let (weight, cost) = (slot.weight(), slot.cost().copied());
        let mut saved = Saved { standing, worth, weight, cost, times, ..Saved::default() };
        if !state.tags.is_empty() {
            saved.derived_tags.extend(state.tags.derived(slot.handle()).iter().map(|tag| tag.0));
            saved.given_tags.extend(state.tags.given(slot.handle()).iter().map(|tag| tag.0));
        }
        Some(saved)
    }
}
