//! A reader's way into a shard, which takes no lock.

use core::ptr;

use equivalent::Equivalent;
use lock_api::RawMutex;

use super::{Shard, State};
use crate::engine::Engine;
use crate::engine::reclaim::{Announcement, ShardId};
use crate::hash::ShortHash;
use crate::platform::{Platform, Threads};
use crate::raw::blob::is_bytes;
use crate::raw::directory::Handle;
use crate::raw::lock::Locked;
use crate::raw::payload::Entry;
use crate::raw::slot::Slot;
use crate::raw::table::{FirstProbe, Position};
use crate::sync::{Ordering, fence};

/// Entries with the key's fingerprint that a search in a lane can compare. More are very rare.
const MAX_CANDIDATES: usize = 2;

/// An entry that is announced, and so is neither dropped nor moved in place while this lasts.
pub(in crate::engine) struct Held<'e, K, V> {
    entry: Entry<'e, K, V>,
    announcement: Announcement<'e>,
}

impl<K, V> Held<'_, K, V> {
    #[inline(always)]
    pub(in crate::engine) fn entry(&self) -> &Entry<'_, K, V> {
        &self.entry
    }

    #[inline(always)]
    pub(in crate::engine) fn slot(&self) -> Slot<'_> {
        self.entry.slot
    }

    #[inline(always)]
    pub(in crate::engine) fn announcement(&self) -> &Announcement<'_> {
        &self.announcement
    }
}

/// Why a search with no lock stopped.
enum Stop<'e, K, V> {
    Found(Held<'e, K, V>),
    Changed,
    Moving,
}

impl<K, V, R: RawMutex> Shard<K, V, R> {
    #[inline(always)]
    pub(in crate::engine) fn id(&self) -> ShardId {
        ShardId(ptr::from_ref(self).addr())
    }

    /// # Safety
    ///
    /// `announcement` is of `handle` in this shard, and came in time to protect it.
    #[inline(always)]
    unsafe fn held<'e>(&'e self, handle: Handle, announcement: Announcement<'e>) -> Held<'e, K, V> {
        // SAFETY: the entry is not reclaimed while it is announced, and `Held` lends it for no longer.
        let entry = unsafe { self.shared.directory.slots().get(handle).entry() };
        Held { entry, announcement }
    }
}

/// In each of these, `shard` is one of the engine's own.
impl<K, V, P: Platform> Engine<K, V, P> {
    /// The first step of a search in an open lane, which settles nearly every lookup.
    #[inline(always)]
    pub(in crate::engine) fn find_quickly<'e, Q>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        hash: ShortHash,
        key: &Q,
    ) -> FirstProbe<Held<'e, K, V>>
    where
        Q: Equivalent<K> + ?Sized,
    {
        let Some(search) = self.readers.search(self.platform.threads()) else {
            return FirstProbe::Unsure;
        };
        // SAFETY: no table is freed during a search, and the buckets are not used after it.
        let Some(buckets) = (unsafe { shard.shared.table.buckets() }) else {
            return FirstProbe::Missing;
        };
        let handle =
            match buckets.probe_first(hash, |position| Handle::of_entry(position.handle.bits())) {
                FirstProbe::Found(handle) => handle,
                FirstProbe::Missing => return FirstProbe::Missing,
                FirstProbe::Unsure => return FirstProbe::Unsure,
            };
        if !search.announce(shard.id(), handle) {
            return FirstProbe::Unsure;
        }
        // SAFETY: the search found the handle, and vouches for the announcement.
        let held = unsafe { shard.held(handle, search.into_announcement()) };
        if key.equivalent(&held.entry.key()) { FirstProbe::Found(held) } else { FirstProbe::Unsure }
    }

    /// Finds an entry, live or expired, that was resident at some time during the call. It locks the
    /// shard only if an entry that may be the key's is being moved.
    #[inline(always)]
    pub(in crate::engine) fn find<'e, Q>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        hash: ShortHash,
        key: &Q,
    ) -> Option<Held<'e, K, V>>
    where
        Q: Equivalent<K> + ?Sized,
    {
        match self.find_in_lane(shard, hash, key) {
            FirstProbe::Found(held) => Some(held),
            FirstProbe::Missing => None,
            FirstProbe::Unsure => self.find_pinned(shard, hash, key),
        }
    }

    /// A whole search in an open lane, if few entries may be the key's.
    #[inline(always)]
    fn find_in_lane<'e, Q>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        hash: ShortHash,
        key: &Q,
    ) -> FirstProbe<Held<'e, K, V>>
    where
        Q: Equivalent<K> + ?Sized,
    {
        let Some(search) = self.readers.search(self.platform.threads()) else {
            return FirstProbe::Unsure;
        };
        // SAFETY: no table is freed during a search, and the buckets are not used once it announces.
        let Some(buckets) = (unsafe { shard.shared.table.buckets() }) else {
            return FirstProbe::Missing;
        };
        let mut candidates = [None; MAX_CANDIDATES];
        let mut places = candidates.iter_mut();
        let too_many = buckets.probe_here(hash, |position| match places.next() {
            Some(place) if Handle::of_entry(position.handle.bits()).is_some() => {
                place.replace(position.handle)
            }
            _ => Some(position.handle),
        });
        for handle in candidates.into_iter().map_while(|handle| handle) {
            if !search.announce(shard.id(), handle) {
                return FirstProbe::Unsure;
            }
            // SAFETY: the search found the handle, and vouches for it until its next announcement.
            let entry = unsafe { shard.shared.directory.slots().get(handle).entry::<K, V>() };
            if key.equivalent(&entry.key()) {
                return FirstProbe::Found(Held { entry, announcement: search.into_announcement() });
            }
        }
        if too_many.is_some() { FirstProbe::Unsure } else { FirstProbe::Missing }
    }

    #[inline(never)]
    fn find_pinned<'e, Q>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        hash: ShortHash,
        key: &Q,
    ) -> Option<Held<'e, K, V>>
    where
        Q: Equivalent<K> + ?Sized,
    {
        let (reader, pin) = (self.readers.reader(self.platform.threads()), self.platform.pin());
        loop {
            // SAFETY: no table is freed during a pin that began before it was outgrown.
            let buckets = unsafe { shard.shared.table.buckets() }?;
            let stop = buckets.find(hash, |position| {
                if Handle::of_entry(position.handle.bits()).is_none() {
                    return match self.platform.threads().may_block_in_reads() {
                        true => Some(Stop::Moving),
                        false => (!buckets.abandon(position)).then_some(Stop::Changed),
                    };
                }
                let announcement = reader.announce(shard.id(), position.handle);
                if !shard.shared.table.still_has(buckets, position) {
                    return Some(Stop::Changed);
                }
                // SAFETY: it was resident after it was announced.
                let held = unsafe { shard.held(position.handle, announcement) };
                (key.equivalent(&held.entry.key())).then_some(Stop::Found(held))
            });
            match stop? {
                Stop::Found(held) => return Some(held),
                Stop::Changed => {}
                Stop::Moving => break,
            }
        }
        drop(pin);
        self.find_locked(shard, hash, key)
    }

    #[cold]
    fn find_locked<'e, Q>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        hash: ShortHash,
        key: &Q,
    ) -> Option<Held<'e, K, V>>
    where
        Q: Equivalent<K> + ?Sized,
    {
        let state = shard.lock();
        Some(self.hold(shard, &state, state.find(hash, key)?))
    }

    /// Keeps the entry that is at `position` of the shard's locked `state` readable after the hold.
    pub(in crate::engine) fn hold<'e>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        _state: &Locked<'e, P::Lock, State<K, V, P::Lock>>,
        position: Position,
    ) -> Held<'e, K, V> {
        let reader = self.readers.reader(self.platform.threads());
        // SAFETY: whoever removes the entry takes the lock after this.
        unsafe { shard.held(position.handle, reader.announce_locked(shard.id(), position.handle)) }
    }

    /// Returns `held` with what `if_live` finds in it, or else as an error, since it has expired.
    ///
    /// In a cache of bytes, one that looks expired may only have [moved](crate::engine::bytes), so this
    /// goes on to any that took its place.
    #[inline(always)]
    pub(in crate::engine) fn follow<'e, T>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        mut held: Held<'e, K, V>,
        if_live: impl Fn(Slot<'_>) -> Option<T>,
    ) -> Result<(Held<'e, K, V>, T), Held<'e, K, V>>
    where
        K: Eq,
    {
        loop {
            if let Some(found) = if_live(held.slot()) {
                return Ok((held, found));
            }
            let resident = || self.find_successor(shard, &held);
            // The announcement keeps the dead one's handle from being used again.
            let is_other = |next: &Held<'_, K, V>| next.slot().handle() != held.slot().handle();
            match is_bytes::<K, V>().then(resident).flatten().filter(is_other) {
                Some(next) => held = next,
                None => return Err(held),
            }
        }
    }

    /// The resident entry with the key of `dead`. A mover holds the lock until its copy is in the table.
    #[cold]
    fn find_successor<'e>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        dead: &Held<'e, K, V>,
    ) -> Option<Held<'e, K, V>>
    where
        K: Eq,
    {
        let (hash, key) = (dead.slot().header().hash, dead.entry.key());
        fence(Ordering::Acquire);
        match shard.gauges.is_copying.load(Ordering::Acquire) {
            true => self.find_locked::<K>(shard, hash, &key),
            false => self.find_pinned::<K>(shard, hash, &key),
        }
    }
}
