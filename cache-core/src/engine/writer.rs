//! Changes to one shard under its lock, which keep its table, policy, timers and budget in step.

use core::mem::take;

use super::Engine;
use super::budget::Overflow;
use super::cleanup::Cleanup;
use super::commit::Write;
use super::evict::Debt;
use super::reclaim::Goal;
use super::shard::{Shard, State, Vacant};
use crate::outcome::{Refusal, RemovalCause, Stored};
use crate::platform::Platform;
use crate::raw::blob::is_bytes;
use crate::raw::directory::Handle;
use crate::raw::list::Notices;
use crate::raw::lock::Locked;
use crate::raw::memory::OutOfMemory;
use crate::raw::slot::{Draft, Segment, Shape, Slot};
use crate::raw::table::Position;
use crate::sync::Ordering;
use crate::time::Tick;

/// Smaller shards stay in the CPU's caches, where looking ahead only takes lines from other cores.
const FEWEST_TO_PREFETCH: u32 = 16_384;

/// One hold of a shard's lock. Once an entry has changed it must end in [`Self::finish`] or
/// [`Self::release`], so keys are compared before that.
pub(super) struct Writer<'e, K, V, P: Platform> {
    pub(super) engine: &'e Engine<K, V, P>,
    pub(super) shard: &'e Shard<K, V, P::Lock>,
    pub(super) state: Locked<'e, P::Lock, State<K, V, P::Lock>>,
    pub(super) now: Tick,
    /// Weight removed and not yet refunded. Spending it leaves the shared counter alone.
    pub(super) credit: u64,
    /// Whether the shard's totals or timers may have changed. Replacing one entry with a like one
    /// leaves them alone, and then there is nothing to tell the rest of the cache.
    pub(super) uneven: bool,
    debt: Option<Debt>,
    notices: Notices,
    /// In a cache of bytes, the slot for the entry to be stored, or why there is none.
    reserved: Option<Result<Vacant, Refusal>>,
}

impl<K, V, P: Platform> Engine<K, V, P> {
    #[inline(always)]
    pub(super) fn writer<'e>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        now: Tick,
    ) -> Writer<'e, K, V, P> {
        self.writer_from(shard, shard.lock(), now)
    }

    /// A writer for a hold that has begun already.
    #[inline(always)]
    pub(super) fn writer_from<'e>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        state: Locked<'e, P::Lock, State<K, V, P::Lock>>,
        now: Tick,
    ) -> Writer<'e, K, V, P> {
        let notices = Notices::default();
        Writer {
            engine: self,
            shard,
            state,
            now,
            credit: 0,
            uneven: true,
            debt: None,
            notices,
            reserved: None,
        }
    }

    /// A writer that can [store](Writer::store) `draft`. The listener may run first.
    #[inline(always)]
    pub(super) fn writer_for<'e>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        draft: &Draft,
    ) -> Writer<'e, K, V, P> {
        match self.heap() {
            Some(heap) => self.writer_with_room(heap, shard, draft, draft.written),
            None => Writer { uneven: false, ..self.writer(shard, draft.written) },
        }
    }
}

impl<'e, K, V, P: Platform> Writer<'e, K, V, P> {
    #[inline]
    pub(super) fn holding(self, reserved: Result<Vacant, Refusal>) -> Self {
        Self { reserved: Some(reserved), ..self }
    }

    /// The entry at `position`, unless it has expired.
    #[inline]
    pub(super) fn live(&self, position: Option<Position>) -> Option<Slot<'_>> {
        Some(self.state.slot(position?.handle)).filter(|slot| slot.is_live(self.now))
    }

    /// Where a test or a fuzzer lets a reader run.
    #[inline(always)]
    pub(super) fn preemption_point(&self) {
        self.engine.platform.inside_hold();
    }

    /// Takes `entry` and stores it in place of `old`, which goes even if the entry is refused. So the
    /// result fits in a register: reading a wider one back waits for every store before it.
    #[inline(always)]
    pub(super) fn store(
        &mut self,
        old: Option<Position>,
        write: &mut Write,
        entry: &mut Option<(K, V)>,
    ) -> Result<Stored, Refusal> {
        self.preemption_point();
        let Some(old) = old else { return self.add(write, entry) };
        match self.state.take_spare_like(old.handle, &write.draft) {
            Some(vacant) if write.draft.shape == Shape::PLAIN => {
                Ok(self.update::<false>(old, vacant, write, entry))
            }
            Some(vacant) => Ok(self.update::<true>(old, vacant, write, entry)),
            None => self.replace_unevenly(old, write, entry),
        }
    }

    #[inline(never)]
    fn replace_unevenly(
        &mut self,
        old: Position,
        write: &mut Write,
        entry: &mut Option<(K, V)>,
    ) -> Result<Stored, Refusal> {
        match self.allocate_in_place_of(old, &write.draft) {
            Ok(vacant) => Ok(self.update::<true>(old, vacant, write, entry)),
            Err(refusal) => {
                let stored = Stored::over(self.remove(old, RemovalCause::Replaced));
                let added = match refusal {
                    Some(reason) => Err(reason).inspect_err(|&it| self.refuse(write, it)),
                    None => self.add(write, entry),
                };
                added.inspect_err(|_| self.leave_empty(old, write)).map(|_| stored)
            }
        }
    }

    /// Sees to the notice of `old`, which was removed for a `write` that stores nothing.
    #[cold]
    pub(super) fn leave_empty(&mut self, old: Position, write: &Write) {
        self.engine.make_notice_last(
            self.shard,
            &mut self.state.claims,
            write.draft.hash,
            old.handle,
        );
    }

    /// Publishes an entry that has been paid for, and takes over the standing of `old`.
    #[inline(always)]
    fn update<const HAS_PARTS: bool>(
        &mut self,
        old: Position,
        vacant: Vacant,
        write: &mut Write,
        entry: &mut Option<(K, V)>,
    ) -> Stored {
        let state = &mut *self.state;
        let is_timed = HAS_PARTS && write.draft.shape.has(Shape::DEADLINE);
        let new = state.fill(vacant, &write.draft, entry);
        let slots = state.slab.slots().weighted(HAS_PARTS);
        state.policy.replace(slots.get(old.handle), slots.get(new), slots);
        if HAS_PARTS && (self.uneven || write.draft.shape.has(Shape::COST)) {
            state.policy.reclassify(new, slots);
        }
        state.table.replace(old, new);
        self.preemption_point();
        // The bucket's timer is no later than the old entry's removal, and seldom need be looked at.
        // That time is read before the entry is found live, since a reader may mark it dead.
        let covered =
            !is_timed || self.state.slot(old.handle).removal_time() <= write.draft.removal_time();
        let cause = self.retire::<HAS_PARTS>(old.handle, RemovalCause::Replaced, Some(write));
        if is_timed && !(covered && cause == RemovalCause::Replaced) {
            self.set_timer(old.bucket(), &write.draft);
        }
        self.tag(new, write);
        self.expire();
        Stored::over(cause)
    }

    /// Stores an entry for a key that has none.
    #[inline(always)]
    fn add(&mut self, write: &mut Write, entry: &mut Option<(K, V)>) -> Result<Stored, Refusal> {
        if !is_bytes::<K, V>() && self.engine.has_plain_policy {
            self.add_as::<false>(write, entry)
        } else {
            self.add_as::<true>(write, entry)
        }
    }

    /// With the plain policy, every entry weighs one, and much of the policy and the budget compiles away.
    #[inline(never)]
    fn add_as<const WEIGHTED: bool>(
        &mut self,
        write: &mut Write,
        entry: &mut Option<(K, V)>,
    ) -> Result<Stored, Refusal> {
        self.uneven |= WEIGHTED;
        self.expire();
        let vacant = match self.allocate_new(&write.draft) {
            Ok(vacant) => vacant,
            Err(reason) => {
                self.refuse(write, reason);
                return Err(reason);
            }
        };
        let (hash, weight) = (write.draft.hash, if WEIGHTED { write.draft.weight } else { 1 });
        self.record_noted_misses();
        let state = &mut *self.state;
        let new = state.fill(vacant, &write.draft, entry);
        state.policy.prefetch(hash, state.slab.slots());
        if self.engine.is_observed {
            if self.engine.config.counts_writes {
                state.counters.added(hash);
            }
            self.engine.sample_store(write, self.now);
        }
        let place = match WEIGHTED && self.engine.config.by_recency {
            true => state.policy.set_turn(self.engine.next_turn(weight)),
            false => state.policy.record_arrival(hash, weight),
        };
        if state.policy.is_sweep_due(hash) {
            state.policy.sweep(&state.table, state.len, state.slab.slots());
        }
        self.make_room::<WEIGHTED>(weight);
        let Ok(owed) = self.charge(weight) else {
            self.evict_unpublished(new);
            return Ok(Stored::Added);
        };
        let state = &mut *self.state;
        let slots = state.slab.slots().weighted(WEIGHTED);
        if owed == 0 {
            state.policy.spill(weight, slots);
        }
        state.policy.add(slots.get(new), place, slots);
        let bucket = state.table.insert(hash, new);
        state.len += 1;
        if state.len > FEWEST_TO_PREFETCH
            && let Some(next) = state.policy.prefetch_next(slots)
        {
            self.shard.prefetch(next);
        }
        self.preemption_point();
        self.owe(owed, &write.draft, new);
        if write.draft.shape.has(Shape::DEADLINE) {
            self.set_timer(bucket, &write.draft);
        }
        self.tag(new, write);
        Ok(Stored::Added)
    }

    #[inline(always)]
    fn set_timer(&mut self, bucket: usize, draft: &Draft) {
        if self.state.timers.lower(bucket, draft.removal_time()) {
            self.uneven = true;
        }
    }

    /// Indexes an entry that has just been published.
    #[inline(always)]
    fn tag(&mut self, new: Handle, write: &mut Write) {
        if !write.tags.is_empty() {
            self.state.tags.insert(new, take(&mut write.tags));
        }
    }

    #[inline(always)]
    fn owe(&mut self, owed: u64, draft: &Draft, handle: Handle) {
        if owed > 0 {
            self.debt = Some(Debt { owed, hash: draft.hash, handle });
        }
    }

    /// For an entry whose weight others have left no room for in the counter.
    #[cold]
    fn evict_unpublished(&mut self, handle: Handle) {
        self.retire::<true>(handle, RemovalCause::Evicted, None);
    }

    #[cold]
    fn refuse(&mut self, write: &Write, reason: Refusal) {
        // A cache of another size may take it, or lose the value that it replaces.
        if reason != Refusal::Closed {
            self.engine.sample_store(write, self.now);
        }
        self.state.counters.refused += 1;
        if reason == Refusal::OutOfMemory {
            // So that the next attempt finds the slots of what has been removed.
            self.state.retired.hurry();
        }
    }

    /// Finds a slot and pays for an entry in place of `old`. If that fails with no refusal, the entry
    /// must come in as a new one, which also finds the reason for any.
    #[inline]
    fn allocate_in_place_of(
        &mut self,
        old: Position,
        draft: &Draft,
    ) -> Result<Vacant, Option<Refusal>> {
        self.uneven = true;
        let slot = self.state.slot(old.handle);
        let (old_weight, pinned) = (slot.weight(), slot.is_pinned());
        // A pin ends when its entry expires.
        if pinned && !slot.is_live(self.now) {
            return Err(None);
        }
        // As a new entry it would lose its pin, if memory came free meanwhile.
        let is_final = |reason| (pinned && reason == Refusal::OutOfMemory).then_some(reason);
        let vacant = self.allocate(draft, if pinned { old_weight } else { 0 }).map_err(is_final)?;
        if draft.weight == old_weight {
            return Ok(vacant);
        }
        let growth = draft.weight.saturating_sub(old_weight);
        match self.charge(growth) {
            Ok(owed) if !pinned || self.engine.budget.repin(old_weight, draft.weight).is_ok() => {
                self.credit += old_weight.saturating_sub(draft.weight);
                let state = &mut *self.state;
                state.policy.reweigh(state.slab.slots().get(old.handle), draft.weight);
                self.owe(owed, draft, vacant.handle());
                return Ok(vacant);
            }
            Ok(_) => self.credit += growth,
            Err(Overflow) => {}
        }
        self.put_back(vacant);
        Err(None)
    }

    /// Finds a slot for an entry that can be stored, once `unpinned` weight has left.
    #[inline(always)]
    fn allocate(&mut self, draft: &Draft, unpinned: u64) -> Result<Vacant, Refusal> {
        let budget = &self.engine.budget;
        if self.state.claims.is_closed {
            return Err(Refusal::Closed);
        }
        match budget.max().checked_sub(draft.weight) {
            None if is_bytes::<K, V>() => return Err(Refusal::TooLarge),
            None => return Err(Refusal::TooHeavy),
            Some(rest) if rest < budget.pinned() - unpinned => return Err(Refusal::Pinned),
            Some(_) => {}
        }
        if draft.shape.has(Shape::DEADLINE) {
            if draft.is_expired() {
                return Err(Refusal::Expired);
            }
            self.state.reserve_timers(&self.engine.config.source)?;
        }
        match &self.reserved {
            _ if !is_bytes::<K, V>() => Ok(self.shard.allocate(&mut self.state, draft.shape)?),
            Some(Err(refusal)) => Err(*refusal),
            _ => self.reserved.take().expect("a writer that stores bytes has seen to a slot"),
        }
    }

    #[inline(always)]
    fn allocate_new(&mut self, draft: &Draft) -> Result<Vacant, Refusal> {
        let vacant = self.allocate(draft, 0)?;
        if !is_bytes::<K, V>() && self.reserve_tables(draft).is_err() {
            self.put_back(vacant);
            return Err(Refusal::OutOfMemory);
        }
        Ok(vacant)
    }

    /// Makes the table and the sketch large enough for one more entry.
    #[inline(always)]
    pub(super) fn reserve_tables(&mut self, draft: &Draft) -> Result<(), OutOfMemory> {
        let (engine, state) = (self.engine, &mut *self.state);
        let len = state.len as usize;
        if len == state.table.capacity() {
            self.uneven = true;
            self.shard.resize_table(state, len + 1, &engine.readers, &engine.config.source)?;
        }
        state.policy.reserve(len + 1, draft.weight, &engine.config.source)
    }

    #[cold]
    fn put_back(&mut self, vacant: Vacant) {
        if is_bytes::<K, V>() {
            self.reserved = Some(Ok(vacant));
        } else {
            self.state.give_back(vacant);
        }
    }

    /// Pays for `weight`, and returns the part that passes the budget.
    #[inline(always)]
    fn charge(&mut self, weight: u64) -> Result<u64, Overflow> {
        if let Some(rest) = self.credit.checked_sub(weight) {
            self.credit = rest;
            return Ok(0);
        }
        self.uneven = true;
        let owed = self.engine.budget.charge(weight - self.credit)?;
        self.credit = 0;
        Ok(owed)
    }

    /// Removes an entry for `cause`, unless it has expired. Returns the true cause.
    #[inline(never)]
    pub(super) fn remove(&mut self, position: Position, cause: RemovalCause) -> RemovalCause {
        self.uneven = true;
        if self.engine.is_observed && cause == RemovalCause::Explicit {
            self.engine.sample_invalidation(self.state.slot(position.handle).header().hash);
        }
        self.unlink::<true>(position, cause)
    }

    /// [`Self::remove`] for the path of every insert into a full cache.
    #[inline(always)]
    pub(super) fn unlink<const WEIGHTED: bool>(
        &mut self,
        position: Position,
        cause: RemovalCause,
    ) -> RemovalCause {
        let state = &mut *self.state;
        let slots = state.slab.slots().weighted(WEIGHTED);
        let slot = slots.get(position.handle);
        let (hash, weight) = (slot.header().hash, slot.weight());
        let place = state.policy.remove(slot, slots);
        state.table.remove(hash, position);
        if place == Segment::Pinned.into() {
            self.engine.budget.unpin(weight);
        }
        state.len -= 1;
        self.credit += weight;
        self.preemption_point();
        self.retire::<WEIGHTED>(position.handle, cause, None)
    }

    /// Counts an entry that has left the table, notes it for the listener, and has it await its drop.
    /// The curve hears of a `successor` here, behind the same test.
    #[inline(always)]
    fn retire<const WEIGHTED: bool>(
        &mut self,
        handle: Handle,
        cause: RemovalCause,
        successor: Option<&Write>,
    ) -> RemovalCause {
        let (config, state) = (&self.engine.config, &mut *self.state);
        state.forget(handle);
        let slot = state.slab.slots().weighted(WEIGHTED).get(handle);
        let cause = if slot.is_live(self.now) { cause } else { RemovalCause::Expired };
        if self.engine.is_observed {
            successor.inspect(|write| self.engine.sample_store(write, self.now));
            if config.counts_writes {
                state.counters.removed(slot, cause, state.len, &config.source);
            }
            if config.listener.is_some() {
                state.retired.push(slot);
                if WEIGHTED && cause != RemovalCause::Replaced {
                    self.note_out_of_line(handle, cause);
                } else {
                    self.note(handle, cause);
                }
                return cause;
            }
        }
        state.retired.push(slot);
        cause
    }

    /// Notes a retired entry for the listener, unless that has heard of it.
    #[inline(always)]
    fn note(&mut self, handle: Handle, cause: RemovalCause) {
        let state = &mut *self.state;
        let slot = state.slab.slots().get(handle);
        if cause == RemovalCause::Replaced || !slot.is_reported() {
            self.notices.push(slot, cause, state.slab.slots());
            self.engine.owe_notice(self.shard, &mut state.claims, slot, cause);
        }
    }

    /// Inlined, it would cost a weighted eviction some registers even where there is no listener.
    #[inline(never)]
    fn note_out_of_line(&mut self, handle: Handle, cause: RemovalCause) {
        self.note(handle, cause);
    }

    /// Unlocks, pays any debt, and cleans up.
    #[inline(never)]
    pub(super) fn finish(self) {
        self.finish_with(|| ());
    }

    /// [`Self::finish`], with `first` as the first user code to run.
    #[inline(always)]
    pub(super) fn finish_with(mut self, first: impl FnOnce()) {
        let debt = self.settle();
        self.finish_settled(debt, first);
    }

    /// Publishes any change, and returns any debt.
    #[inline(always)]
    pub(super) fn settle(&mut self) -> Option<Debt> {
        self.uneven.then(|| self.publish())?;
        self.debt
    }

    /// The part that takes the writer apart. Inlined alone, it does not copy the writer first.
    #[inline(always)]
    pub(super) fn finish_settled(self, debt: Option<Debt>, first: impl FnOnce()) {
        if let Some(debt) = debt {
            let Self { engine, shard, now, .. } = self;
            let debtor = Self::debtor(&self.state, debt);
            let own = self.needs_cleanup().then(|| self.unlock());
            let cleanups = engine.pay(debt, debtor, shard, now, own);
            first();
            cleanups.run();
        } else if self.needs_cleanup() {
            let cleanup = self.unlock();
            first();
            cleanup.run();
        } else {
            drop(self);
            first();
        }
    }

    /// Unlocks, for a caller that has no debt and cleans up later.
    #[inline]
    pub(super) fn release(mut self) -> Option<Cleanup<'e, K, V, P>> {
        self.publish();
        self.needs_cleanup().then(|| self.unlock())
    }

    /// Unlocks and delivers the notices, for a caller that has no debt and collects for itself.
    pub(super) fn finish_without_collecting(self) {
        self.release().iter_mut().for_each(Cleanup::run_notices);
    }

    /// Goes on with the bare hold, for a caller that has removed nothing.
    pub(super) fn into_state(mut self) -> Locked<'e, P::Lock, State<K, V, P::Lock>> {
        self.publish();
        self.state
    }

    #[inline(always)]
    fn needs_cleanup(&self) -> bool {
        !self.notices.is_empty() || self.state.retired.needs_collect()
    }

    #[inline(always)]
    fn unlock(self) -> Cleanup<'e, K, V, P> {
        let Self { engine, shard, state, notices, .. } = self;
        let reclaim = state.retired.needs_collect().then_some(Goal::WithinQuota);
        Cleanup { engine, shard, notices, reclaim }
    }

    /// Tells the rest of the cache what has changed.
    #[inline(never)]
    fn publish(&mut self) {
        let Self { engine, shard, state, .. } = self;
        if let Some(Ok(unused)) = self.reserved.take().filter(|_| is_bytes::<K, V>()) {
            state.give_back(unused);
        }
        if self.credit > 0 {
            engine.budget.refund(take(&mut self.credit));
        }
        // Each store is skipped if it can be, to leave the line shared.
        let gauges = &shard.gauges;
        if gauges.len.load(Ordering::Relaxed) != state.len {
            gauges.len.store(state.len, Ordering::Relaxed);
        }
        if gauges.evictable.load(Ordering::Relaxed) != state.policy.evictable() {
            gauges.evictable.store(state.policy.evictable(), Ordering::Relaxed);
        }
        let (published, due) = (gauges.due.load(Ordering::Relaxed), state.timers.earliest().0);
        if published != due {
            gauges.due.store(due, Ordering::Relaxed);
            if due < published {
                engine.next_expiry.fetch_min(due, Ordering::Release);
            }
        }
    }
}

impl From<OutOfMemory> for Refusal {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}
