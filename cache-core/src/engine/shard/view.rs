//! A reader's way into a shard, which takes no lock.

use core::borrow::Borrow;

use lock_api::RawMutex;

use super::Shard;
use crate::engine::Engine;
use crate::hash::ShortHash;
use crate::platform::Platform;
use crate::raw::blob::is_bytes;
use crate::raw::directory::Handle;
use crate::raw::payload::Entry;
use crate::raw::slot::Slot;
use crate::raw::table::{Buckets, FirstProbe};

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

    /// Finds an entry, live or expired, that was resident at some time during the call.
    #[inline(always)]
    pub(in crate::engine) fn find<Q>(&self, hash: ShortHash, key: &Q) -> Option<Entry<'_, K, V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let shard = self.shard;
        let found = self.buckets()?.find(hash, move |spot| {
            // SAFETY: the handle comes from the buckets, and the pin lasts as long as `self`.
            let entry = unsafe { shard.pinned_entry(spot.handle) };
            (K::borrow(&entry.key()) == key).then_some(entry)
        });
        found.map(Entry::whole)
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
        buckets.probe_first(hash, |spot| {
            // SAFETY: the handle comes from the buckets, and the pin lasts as long as `self`.
            let entry = unsafe { self.shard.pinned_entry(spot.handle) };
            (K::borrow(&entry.key()) == key).then_some(entry)
        })
    }

    /// The entry that took over from `dead`, which looks expired. In a cache of bytes it may only
    /// have [moved](crate::engine::bytes), and then the mover holds the lock until the copy is in the table.
    #[inline(always)]
    pub(in crate::engine) fn successor<Q>(
        &self,
        hash: ShortHash,
        key: &Q,
        dead: Slot<'_>,
    ) -> Option<Entry<'_, K, V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        if is_bytes::<K, V>() { self.find_other(hash, key, dead.handle()) } else { None }
    }

    #[cold]
    fn find_other<Q>(&self, hash: ShortHash, key: &Q, than: Handle) -> Option<Entry<'_, K, V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        // The pin keeps the handle from being used again.
        let other = || self.find(hash, key).filter(|entry| entry.slot.handle() != than);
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
