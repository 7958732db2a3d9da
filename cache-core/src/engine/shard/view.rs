//! A reader's way into a shard, which takes no lock.

use core::borrow::Borrow;

use lock_api::RawMutex;

use super::Shard;
use crate::engine::Engine;
use crate::hash::ShortHash;
use crate::platform::Platform;
use crate::raw::blob::is_bytes;
use crate::raw::payload::Entry;
use crate::raw::slot::Slot;
use crate::raw::table::{Buckets, FirstProbe, Position};

/// A reader's access to one shard, which lasts as long as its pin.
pub(in crate::engine) struct View<'e, K, V, R: RawMutex, Pin> {
    shard: &'e Shard<K, V, R>,
    _pin: Pin,
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// `shard` is one of this engine's.
    #[inline(always)]
    pub(in crate::engine) fn view<'e>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
    ) -> View<'e, K, V, P::Lock, impl Sized> {
        View { shard, _pin: self.platform.pin() }
    }

    /// A view that may be had more cheaply, or not at all.
    #[inline(always)]
    pub(in crate::engine) fn quick_view<'e>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
    ) -> Option<View<'e, K, V, P::Lock, impl Sized>> {
        Some(View { shard, _pin: self.platform.begin_hit()? })
    }
}

impl<K, V, R: RawMutex, Pin> View<'_, K, V, R, Pin> {
    #[inline]
    fn buckets(&self) -> Option<Buckets<'_>> {
        // SAFETY: an outgrown array is dropped only after a grace period, which the pin holds up.
        unsafe { self.shard.shared.0.buckets() }
    }

    /// The entry at `position`, if it has `key`.
    #[inline(always)]
    fn matching<Q: Eq + ?Sized>(&self, position: Position, key: &Q) -> Option<Entry<'_, K, V>>
    where
        K: Borrow<Q>,
    {
        // SAFETY: only the buckets make positions, and the pin lasts as long as `self`.
        let entry = unsafe { self.shard.pinned_entry(position.handle) };
        (K::borrow(&entry.key()) == key).then_some(entry)
    }

    /// Finds an entry, live or expired, that was resident at some time during the call.
    #[inline(always)]
    pub(in crate::engine) fn find<Q>(&self, hash: ShortHash, key: &Q) -> Option<Entry<'_, K, V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.buckets()?.find(hash, |position| self.matching(position, key))
    }

    /// The first step of [`Self::find`], which settles nearly every lookup.
    #[inline(always)]
    pub(in crate::engine) fn probe_first<Q>(
        &self,
        hash: ShortHash,
        key: &Q,
    ) -> FirstProbe<Entry<'_, K, V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let Some(buckets) = self.buckets() else { return FirstProbe::Missing };
        buckets.probe_first(hash, |position| self.matching(position, key))
    }

    /// Returns `entry` with what `if_live` finds in it, or else as an error, since it has expired.
    ///
    /// In a cache of bytes, one that looks expired may only have [moved](crate::engine::bytes), so
    /// this goes on to any that took its place.
    #[inline(always)]
    pub(in crate::engine) fn follow<'v, T>(
        &'v self,
        mut entry: Entry<'v, K, V>,
        if_live: impl Fn(Slot<'_>) -> Option<T>,
    ) -> Result<(Entry<'v, K, V>, T), Entry<'v, K, V>> {
        loop {
            if let Some(found) = if_live(entry.slot) {
                return Ok((entry, found));
            }
            match is_bytes::<K, V>().then(|| self.successor(&entry)).flatten() {
                Some(next) => entry = next,
                None => return Err(entry),
            }
        }
    }

    /// The entry of bytes that took over from `dead`. A mover holds the lock until it is in the table.
    #[cold]
    fn successor(&self, dead: &Entry<'_, K, V>) -> Option<Entry<'_, K, V>> {
        let (key, _) = dead.bytes()?;
        let other = || {
            self.buckets()?.find(dead.slot.header().hash, |position| {
                // SAFETY: the handle comes from the buckets, and the pin lasts as long as `self`.
                let entry = unsafe { self.shard.pinned_entry(position.handle) };
                // The pin also keeps the dead one's handle from being used again.
                (position.handle != dead.slot.handle() && entry.bytes()?.0 == key).then_some(entry)
            })
        };
        other().or_else(|| {
            drop(self.shard.lock());
            other()
        })
    }

    /// Shows `visit` the entries of a few hashes, starting at `from`. Returns the next hash.
    pub(in crate::engine) fn scan<'v>(
        &'v self,
        from: ShortHash,
        mut visit: impl FnMut(Entry<'v, K, V>),
    ) -> Option<ShortHash> {
        self.buckets()?.scan(from, |handle, in_range| {
            // SAFETY: the handle comes from the buckets, and the pin lasts as long as `self`.
            let entry = unsafe { self.shard.pinned_entry(handle) };
            if in_range(entry.slot.header().hash) {
                visit(entry);
            }
        })
    }
}
