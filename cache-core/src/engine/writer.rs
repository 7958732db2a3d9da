//! Changes to one shard under its lock, which keep its table, policy, timers and budget in step.

use core::borrow::Borrow;

use lock_api::RawMutex;

use super::Engine;
use super::cleanup::{Cleanup, Cleanups};
use super::evict::Debt;
use super::shard::{Shard, State, Vacant};
use crate::engine::budget::Overflow;
use crate::engine::tags::Tags;
use crate::hash::{KeyHash, ShortHash};
use crate::outcome::{Refusal, Refused, RemovalCause, Stored};
use crate::platform::Platform;
use crate::raw::blob::is_bytes;
use crate::raw::directory::Handle;
use crate::raw::list::Chain;
use crate::raw::lock::Locked;
use crate::raw::memory::OutOfMemory;
use crate::raw::slot::Segment;
use crate::raw::slot::{Draft, Fate, Slot};
use crate::raw::table::Position;
use crate::sync::Ordering;
use crate::time::Tick;

/// Timers looked at in one hold of the lock. An entry needs a handful of visits in its life, so
/// expiry keeps ahead of any rate of writes.
const VISITS_PER_HOLD: u32 = 32;

/// One hold of a shard's lock. It must end in [`Self::finish`] or [`Self::unlock`] once anything
/// has changed, so no user code may run after [`Self::begin_write`].
pub(crate) struct Writer<'e, K, V, P: Platform> {
    pub(crate) engine: &'e Engine<K, V, P>,
    pub(super) shard: &'e Shard<K, V, P::Lock>,
    pub(crate) state: Locked<'e, P::Lock, State<K, V, P::Lock>>,
    pub(super) now: Tick,
    /// Weight removed and not yet refunded. Spending it leaves the shared counter alone.
    pub(super) credit: u64,
    debt: Option<Debt>,
    /// The entry that this hold stored.
    written: Option<Handle>,
    unreported: Chain,
    /// In a cache of bytes, the slot for the entry to be stored, or why there is none.
    reserved: Option<Result<Vacant, Refusal>>,
}

impl<K, V, P: Platform> Engine<K, V, P> {
    #[inline]
    pub(crate) fn writer<'e>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        now: Tick,
    ) -> Writer<'e, K, V, P> {
        self.writer_with(shard, shard.lock(), now)
    }

    /// A writer that can [store](Writer::store) `draft`. The listener may run first.
    #[inline]
    pub(crate) fn writer_for(
        &self,
        hash: KeyHash,
        draft: &Draft,
        now: Tick,
    ) -> Writer<'_, K, V, P> {
        match self.heap() {
            Some(heap) => self.writer_with_room(heap, self.shard(hash), draft, now),
            None => self.writer(self.shard(hash), now),
        }
    }

    #[inline]
    pub(super) fn writer_with<'e>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        state: Locked<'e, P::Lock, State<K, V, P::Lock>>,
        now: Tick,
    ) -> Writer<'e, K, V, P> {
        Writer {
            engine: self,
            shard,
            state,
            now,
            credit: 0,
            debt: None,
            written: None,
            unreported: Chain::default(),
            reserved: None,
        }
    }
}

impl<K, V, R: RawMutex> State<K, V, R> {
    #[inline]
    pub(crate) fn slot(&self, handle: Handle) -> Slot<'_> {
        self.slab.slots().get(handle)
    }

    /// Where the entry is, if `handle` still names a resident one with this hash.
    #[inline]
    pub(crate) fn locate(&self, hash: ShortHash, handle: Handle) -> Option<Position> {
        self.table.locate(hash, handle)
    }
}

impl<'e, K, V, P: Platform> Writer<'e, K, V, P> {
    #[inline]
    pub(super) fn holding(self, reserved: Result<Vacant, Refusal>) -> Self {
        Self { reserved: Some(reserved), ..self }
    }

    pub(crate) fn find_live<Q>(&self, hash: ShortHash, key: &Q) -> Option<Position>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.state.find(hash, key).filter(|spot| self.state.slot(spot.handle).is_live(self.now))
    }

    /// Opens a write to `key`: revokes its loads, and finds its entry.
    #[inline]
    pub(crate) fn begin_write<Q>(&mut self, hash: ShortHash, key: &Q) -> Option<Position>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let old = self.state.find(hash, key);
        self.state.claims.revoke(hash, key);
        old
    }

    /// Stores an entry in place of `old`, which goes even if the entry is refused.
    #[inline]
    pub(crate) fn store(
        &mut self,
        old: Option<Position>,
        draft: &Draft,
        key: K,
        value: V,
    ) -> Result<Stored, Refused<K, V>> {
        let stored = match old {
            Some(old) if self.can_succeed(old) => self.update(old, draft, key, value),
            old => {
                if let Some(old) = old {
                    self.remove(old, RemovalCause::Expired);
                }
                self.add(draft, key, value)
            }
        };
        if let Err(refused) = &stored {
            self.note_refusal(refused.reason);
        }
        stored
    }

    /// Tags the entry that was just stored, if it was, and then removes some expired entries. That
    /// comes last, since a reader with a later clock may have found the new entry expired already.
    #[inline]
    pub(crate) fn tag(&mut self, tags: Tags) {
        if let Some(handle) = self.written.take().filter(|_| !tags.is_empty()) {
            self.state.tags.insert(handle, tags);
        }
        self.expire();
    }

    #[cold]
    fn note_refusal(&mut self, reason: Refusal) {
        self.state.counters.counts.refused += 1;
        if reason == Refusal::OutOfMemory {
            // So that the next attempt finds the slots of what has been removed.
            self.state.retired.hurry();
        }
    }

    /// A new value takes its place in the policy from the old, but no pin from one that expired.
    #[inline]
    fn can_succeed(&self, old: Position) -> bool {
        let slot = self.state.slot(old.handle);
        !slot.is_pinned() || slot.is_live(self.now)
    }

    #[inline]
    fn add(&mut self, draft: &Draft, key: K, value: V) -> Result<Stored, Refused<K, V>> {
        let weight = draft.weight();
        self.expire();
        let vacant = match self.allocate_new(draft) {
            Ok(vacant) => vacant,
            Err(reason) => return Err(Refused { key, value, reason }),
        };
        self.state.policy.prefetch(draft.hash, self.state.slab.slots());
        let segment = self.state.policy.record_arrival(draft.hash, weight);
        self.make_room(weight);
        let Ok(owed) = self.charge(weight) else {
            self.state.give_back(vacant);
            return Err(Refused { key, value, reason: Refusal::TooHeavy });
        };

        let state = &mut *self.state;
        let handle = state.fill(vacant, draft, key, value);
        let slots = state.slab.slots();
        if owed == 0 {
            state.policy.spill(weight, slots);
        }
        state.policy.add(slots.get(handle), segment, slots);
        if draft.times.is_some() {
            state.wheel.schedule(handle, slots);
        }
        state.table.insert(draft.hash, handle);
        state.len += 1;
        if self.engine.config.counts_writes {
            state.counters.added(draft.hash);
        }
        self.debt = Debt::new(owed, draft.hash, handle);
        self.written = Some(handle);
        Ok(Stored::Added)
    }

    #[inline]
    fn update(
        &mut self,
        old: Position,
        draft: &Draft,
        key: K,
        value: V,
    ) -> Result<Stored, Refused<K, V>> {
        let (vacant, owed) = match self.allocate_in_place_of(old, draft) {
            Ok(paid) => paid,
            Err(reason) => {
                self.remove(old, RemovalCause::Replaced);
                return Err(Refused { key, value, reason });
            }
        };

        let state = &mut *self.state;
        let handle = state.fill(vacant, draft, key, value);
        let slots = state.slab.slots();
        state.policy.replace(slots.get(old.handle), slots.get(handle), slots);
        state.wheel.cancel(old.handle, slots);
        if draft.times.is_some() {
            state.wheel.schedule(handle, slots);
        }
        state.table.replace(old, handle);
        self.debt = Debt::new(owed, draft.hash, handle);
        self.written = Some(handle);
        let cause = self.dispose(old.handle, RemovalCause::Replaced);
        Ok(if cause == RemovalCause::Replaced { Stored::Replaced } else { Stored::Added })
    }

    /// Finds a slot and pays for an entry in place of `old`. Returns the debt as well.
    #[inline]
    fn allocate_in_place_of(
        &mut self,
        old: Position,
        draft: &Draft,
    ) -> Result<(Vacant, u64), Refusal> {
        let slot = self.state.slot(old.handle);
        let (old_weight, pinned, weight) = (slot.weight(), slot.is_pinned(), draft.weight());
        let vacant = self.allocate(draft, if pinned { old_weight } else { 0 })?;
        let growth = weight.saturating_sub(old_weight);
        let reason = match self.charge(growth) {
            Ok(owed) if !pinned || self.engine.budget.repin(old_weight, weight).is_ok() => {
                self.credit += old_weight.saturating_sub(weight);
                return Ok((vacant, owed));
            }
            Ok(_) => {
                self.credit += growth;
                Refusal::Pinned
            }
            Err(Overflow) => Refusal::TooHeavy,
        };
        self.state.give_back(vacant);
        Err(reason)
    }

    /// Finds a slot for an entry that can be stored, once `unpinned` weight has left.
    #[inline]
    fn allocate(&mut self, draft: &Draft, unpinned: u64) -> Result<Vacant, Refusal> {
        let (budget, source) = (&self.engine.budget, &self.engine.config.source);
        match budget.max().checked_sub(draft.weight()) {
            None if is_bytes::<K, V>() => return Err(Refusal::TooLarge),
            None => return Err(Refusal::TooHeavy),
            Some(rest) if rest < budget.pinned() - unpinned => return Err(Refusal::Pinned),
            Some(_) => {}
        }
        if draft.is_expired() {
            return Err(Refusal::Expired);
        }
        if is_bytes::<K, V>() {
            return self.reserved.take().expect("a writer that stores bytes has seen to a slot");
        }
        if draft.times.is_some() {
            self.state.wheel.reserve(source)?;
        }
        Ok(self.shard.allocate(&mut self.state, draft.shape())?)
    }

    #[inline]
    fn allocate_new(&mut self, draft: &Draft) -> Result<Vacant, Refusal> {
        let vacant = self.allocate(draft, 0)?;
        if is_bytes::<K, V>() {
            return Ok(vacant);
        }
        let (state, source) = (&mut *self.state, &self.engine.config.source);
        let reserved = (self.shard.reserve(state, &self.engine.grace, source))
            .and_then(|()| state.policy.reserve(state.len as usize + 1, draft.weight(), source));
        match reserved {
            Ok(()) => Ok(vacant),
            Err(OutOfMemory) => {
                state.give_back(vacant);
                Err(Refusal::OutOfMemory)
            }
        }
    }

    /// Returns the part of `weight` that passes the budget.
    #[inline]
    fn charge(&mut self, weight: u64) -> Result<u64, Overflow> {
        let covered = weight.min(self.credit);
        let owed = if covered < weight { self.engine.budget.charge(weight - covered)? } else { 0 };
        self.credit -= covered;
        Ok(owed)
    }

    /// Removes an entry for `cause`, unless it has expired. Returns the true cause.
    #[inline]
    pub(crate) fn remove(&mut self, spot: Position, cause: RemovalCause) -> RemovalCause {
        let state = &mut *self.state;
        let slots = state.slab.slots();
        let slot = slots.get(spot.handle);
        state.table.remove(slot.header().hash, spot);
        if state.policy.remove(slot, slots) == Segment::Pinned {
            self.engine.budget.unpin(slot.weight());
        }
        state.wheel.cancel(spot.handle, slots);
        state.len -= 1;
        self.credit += slot.weight();
        self.dispose(spot.handle, cause)
    }

    #[inline]
    pub(super) fn remove_resident(&mut self, handle: Handle, cause: RemovalCause) -> RemovalCause {
        let spot = self.state.locate(self.state.slot(handle).header().hash, handle);
        self.remove(spot.expect("the table has every resident entry"), cause)
    }

    /// Sends an unlinked entry on to the listener, or straight to retirement.
    #[inline]
    fn dispose(&mut self, handle: Handle, cause: RemovalCause) -> RemovalCause {
        let state = &mut *self.state;
        state.forget_padding(handle);
        let slot = state.slab.slots().get(handle);
        let cause = if slot.is_live(self.now) { cause } else { RemovalCause::Expired };
        if self.engine.config.counts_writes {
            state.counters.removed(slot, cause, state.len, &self.engine.config.source);
        }
        if !state.tags.is_empty() {
            state.tags.remove(handle);
        }
        if self.engine.config.listener.is_some() {
            slot.header().fate.set(Fate::Removed(cause));
            self.unreported.push(slot);
        } else {
            state.retired.push(slot);
        }
        cause
    }

    #[inline]
    pub(super) fn has_timers_due(&self) -> bool {
        self.state.wheel.due() <= self.now
    }

    /// Removes a bounded number of expired entries.
    #[inline]
    pub(crate) fn expire(&mut self) {
        if self.has_timers_due() {
            self.expire_due();
        }
    }

    #[inline(never)]
    fn expire_due(&mut self) {
        let mut visits = VISITS_PER_HOLD;
        loop {
            let state = &mut *self.state;
            match state.wheel.next_expired(self.now, &mut visits, state.slab.slots()) {
                Some(handle) => _ = self.remove_resident(handle, RemovalCause::Expired),
                None => return,
            }
        }
    }

    /// Unlocks, pays any debt, and does the cleanups.
    #[inline]
    pub(crate) fn finish(self) {
        if self.debt.is_some() {
            self.unlock().run();
        } else if let Some(cleanup) = self.release() {
            cleanup.run();
        }
    }

    /// Unlocks and pays any debt, with no user code run yet.
    #[inline(never)]
    pub(crate) fn unlock(self) -> Cleanups<'e, K, V, P> {
        let Self { engine, shard, now, debt, .. } = self;
        let mut cleanups = Cleanups::default();
        cleanups.push(self.release());
        if let Some(debt) = debt {
            engine.pay(debt, shard, now, &mut cleanups);
        }
        cleanups
    }

    /// Tells the rest of the cache what changed, and unlocks.
    #[inline]
    pub(super) fn release(self) -> Option<Cleanup<'e, K, V, P>> {
        let Self { engine, shard, mut state, credit, unreported, reserved, .. } = self;
        if let Some(Ok(unused)) = reserved.filter(|_| is_bytes::<K, V>()) {
            state.give_back(unused);
        }
        if credit > 0 {
            engine.budget.refund(credit);
        }
        // Each store is skipped if it can be, to leave the line shared.
        let gauges = &*shard.gauges;
        if gauges.len.load(Ordering::Relaxed) != state.len {
            gauges.len.store(state.len, Ordering::Relaxed);
        }
        if gauges.evictable.load(Ordering::Relaxed) != state.policy.evictable() {
            gauges.evictable.store(state.policy.evictable(), Ordering::Relaxed);
        }
        let (published, due) = (gauges.due.load(Ordering::Relaxed), state.wheel.due().0);
        if published != due {
            gauges.due.store(due, Ordering::Relaxed);
            if due < published {
                engine.next_expiry.fetch_min(due, Ordering::Release);
            }
        }
        let needed = !unreported.is_empty() || state.retired.needs_collect();
        drop(state);
        needed.then(|| Cleanup::new(engine, shard, unreported))
    }
}

impl From<OutOfMemory> for Refusal {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}
