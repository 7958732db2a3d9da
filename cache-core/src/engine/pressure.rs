//! Keeps a byte cache's contents at what its arena has room for.
//!
//! The policy evicts by weight, which counts slots but not tables, sparse pages or retired entries.
//! So each write first looks at the arena. With less than the headroom free, it empties one sparse
//! page or, if there is none, lowers the weight budget by one step. With plenty free, it raises the
//! budget. If the write then still gets no memory, as a large entry or a growing table may not, it
//! makes way by the same means until it does.

use super::chores::Goal;
use super::shard::{State, Vacant};
use super::{Engine, Shard, Writer};
use crate::bytes::Store;
use crate::config::ConfigError;
use crate::outcome::Refusal;
use crate::platform::Platform;
use crate::raw::arena::{Request, Tenancy};
use crate::raw::memory::OutOfMemory;
use crate::raw::slot::Draft;
use crate::sync::{AtomicU32, Ordering};
use crate::time::Tick;

/// The most by which one write lowers the budget, and so the most that it evicts for others.
const MAX_STEP: usize = 64 << 10;
/// Free slots of less than this fraction of a shard's share are left for the next writes.
const LOOSE_FRACTION: u64 = 100;
/// The weight budget never falls under this fraction of the limit, which is twice the largest entry.
const FLOOR_FRACTION: usize = 4;
/// Times that a write makes way, before it takes it that others will always get there first.
const MAX_ATTEMPTS: u32 = 64;
/// Shards learn of their new share when it has moved by this fraction.
const SHARE_DRIFT: u64 = 32;

/// While there is one of these, free memory is meant for its holder, and the budget does not rise.
struct Clearing<'a>(&'a AtomicU32);

impl<'a> Clearing<'a> {
    fn begin<R>(store: &'a Store<R>) -> Self {
        store.clearing.fetch_add(1, Ordering::Relaxed);
        Self(&store.clearing)
    }
}

impl Drop for Clearing<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// A writer that holds a slot for `draft`, or the reason why there is none.
    pub(super) fn writer_with_room<'e>(
        &'e self,
        store: &Store<P::Lock>,
        shard: &'e Shard<K, V, P::Lock>,
        draft: &Draft,
        now: Tick,
    ) -> Writer<'e, K, V, P> {
        if draft.is_oversized() {
            return self.writer(shard, now).holding(Err(Refusal::TooLarge));
        }
        self.regulate(store, shard, now);
        let mut writer = self.writer(shard, now);
        match writer.reserve(store, draft) {
            Ok(vacant) => writer.holding(Ok(vacant)),
            Err(OutOfMemory) => self.insist(store, writer, draft),
        }
    }

    #[inline]
    fn regulate(&self, store: &Store<P::Lock>, home: &Shard<K, V, P::Lock>, now: Tick) {
        let (headroom, free) =
            (store.headroom(), store.arena.limit().saturating_sub(store.arena.used()));
        if free < headroom {
            self.relieve(store, home, now);
        } else if let Some(spare) = free.checked_sub(headroom + headroom / 2)
            && self.budget.room() < spare as u64 / 2
            && store.clearing.load(Ordering::Relaxed) == 0
        {
            self.set_weight_budget(store, self.budget.used() + spare as u64);
        }
    }

    #[cold]
    fn relieve(&self, store: &Store<P::Lock>, home: &Shard<K, V, P::Lock>, now: Tick) {
        // Behind a stalled reader, moving or evicting would free nothing.
        if self.grace.probe(&self.platform).is_err() {
            return;
        }
        let tolerance = (self.share() / LOOSE_FRACTION) as usize;
        let mut shards = [home].into_iter().chain(&self.shards);
        if !shards.any(|shard| self.compact(shard, tolerance, now)) {
            self.shed(store, store.lack(store.headroom()).min(MAX_STEP), now);
        }
    }

    /// Evicts `bytes`, and lowers the budget so that they do not come back. Says whether there was
    /// anything to evict.
    fn shed(&self, store: &Store<P::Lock>, bytes: usize, now: Tick) -> bool {
        let before = self.budget.used();
        let target = before.saturating_sub(bytes as u64);
        self.set_weight_budget(store, target.min(self.budget.max()));
        let evictable = before > self.budget.pinned();
        self.evict_while(|| self.budget.used().saturating_sub(target), now);
        evictable
    }

    #[cold]
    fn set_weight_budget(&self, store: &Store<P::Lock>, weight: u64) {
        let limit = store.arena.limit();
        let weight = weight.clamp((limit / FLOOR_FRACTION) as u64, limit as u64);
        // It fails only if more was pinned this moment, and then the next write tries again.
        _ = self.budget.set_max(weight.max(self.budget.pinned()));
        let (told, share) = (self.shards[0].lock().policy.share(), self.share());
        if told.abs_diff(share) > share / SHARE_DRIFT {
            self.shards.iter().for_each(|shard| shard.lock().policy.set_share(share));
        }
    }

    /// Goes on from a `writer` that got no memory.
    #[cold]
    fn insist<'e>(
        &'e self,
        store: &Store<P::Lock>,
        mut writer: Writer<'e, K, V, P>,
        draft: &Draft,
    ) -> Writer<'e, K, V, P> {
        let (shard, now, _clearing) = (writer.shard, writer.now, Clearing::begin(store));
        let mut reason = Refusal::OutOfMemory;
        for attempt in 0..MAX_ATTEMPTS {
            let mut request = store.arena.refused();
            if request.tenancy == Tenancy::Fixed && attempt > 0 {
                // Some tables come in pairs, and the first is given up if there is no second.
                request.bytes *= 2;
            }
            writer.finish();
            let made = self.make_way(store, request, now);
            // What was evicted for the entry must not be evicted again when it is charged.
            let needed = self.budget.used().saturating_add(draft.weight());
            if made.is_ok() && request.tenancy == Tenancy::Movable && self.budget.max() < needed {
                self.set_weight_budget(store, needed);
            }
            writer = self.writer(shard, now);
            let mut reserved = writer.reserve(store, draft);
            if reserved.is_err() && made == Err(Refusal::OutOfMemory) {
                reserved = writer.reserve_without_growth(store, draft);
            }
            match (reserved, made) {
                (Ok(vacant), _) => return writer.holding(Ok(vacant)),
                (_, Ok(())) => {}
                // The tables could not grow, and there may still be a way for the slot.
                (_, Err(Refusal::OutOfMemory)) if request.tenancy == Tenancy::Fixed => {}
                (_, Err(refusal)) => {
                    reason = refusal;
                    break;
                }
            }
        }
        writer.holding(Err(reason))
    }

    /// Frees enough frames in a row for `request`.
    fn make_way(&self, store: &Store<P::Lock>, request: Request, now: Tick) -> Result<(), Refusal> {
        if request.tenancy == Tenancy::Fixed && request.bytes > store.arena.limit() / FLOOR_FRACTION
        {
            return Err(Refusal::OutOfMemory);
        }
        self.free_up(store, request.bytes, now)?;
        if !store.arena.has_run_for(request) {
            let fence = store.arena.fence(request).ok_or(Refusal::OutOfMemory)?;
            self.clear_addresses(&fence.addresses, now);
            self.await_retired()?;
        }
        Ok(())
    }

    /// Compacts and evicts until `bytes` are free.
    fn free_up(&self, store: &Store<P::Lock>, bytes: usize, now: Tick) -> Result<(), Refusal> {
        loop {
            self.await_retired()?;
            if store.lack(bytes) == 0 {
                return Ok(());
            }
            let compact = |shard| store.lack(bytes) > 0 && self.compact(shard, 0, now);
            let compacted = self.shards.iter().filter(|&shard| compact(shard)).count();
            let step = store.lack(bytes).max(store.headroom().min(MAX_STEP) / 4);
            if compacted == 0 && store.lack(bytes) > 0 && !self.shed(store, step, now) {
                return Err(Refusal::OutOfMemory);
            }
        }
    }

    /// Gets back every slot that is retired now, waiting a little for the readers in the way.
    fn await_retired(&self) -> Result<(), Refusal> {
        let mut pauses = 0..;
        loop {
            let Err(stall) = self.grace.probe(&self.platform) else {
                if self.shards.iter().all(|shard| self.reclaim(shard, Goal::Everything)) {
                    return Ok(());
                }
                continue;
            };
            // One wait is enough to show that this reader is not coming back soon.
            let pause = pauses.next().unwrap_or(u32::MAX);
            if self.grace.was_given_up(stall) || !self.platform.pause(pause) {
                if pause > 0 {
                    self.grace.give_up(stall);
                }
                return Err(Refusal::StalledReader);
            }
        }
    }

    pub(super) fn set_memory_limit(
        &self,
        store: &Store<P::Lock>,
        bytes: u64,
    ) -> Result<(), ConfigError> {
        let (limit, now) = (store.check_limit(bytes, self.shards.len())?, self.now());
        self.expire_all(now);
        if self.budget.pinned() > bytes / 2 {
            let problem = "cannot go below twice the size of the pinned entries";
            return Err(ConfigError::new("set_capacity", problem));
        }
        // By halves, so that there is always room for the smaller tables beside the old ones.
        loop {
            let step = limit.max(store.arena.limit() / 2);
            store.arena.set_limit(step);
            self.set_weight_budget(store, self.budget.max());
            self.evict_while(|| self.budget.excess(), now);
            // Behind a stalled reader the excess stays, and later writes see to it.
            _ = self.free_up(store, store.headroom(), now);
            self.release_memory();
            if step == limit {
                return Ok(());
            }
        }
    }

    /// Gives back all that the entries do not need.
    pub(super) fn tighten(&self, store: &Store<P::Lock>) {
        let now = self.now();
        for shard in &self.shards {
            // Bounded, since writers may make pages sparse as fast as this empties them.
            let pages = shard.lock().slab.page_count();
            let passing = || self.grace.probe(&self.platform).is_ok();
            _ = (0..pages).all(|_| passing() && self.compact(shard, 0, now));
            self.trim_tables(shard, &mut shard.lock());
            self.reclaim(shard, Goal::Everything);
        }
        store.arena.trim();
    }

    #[cold]
    fn trim_tables(&self, shard: &Shard<K, V, P::Lock>, state: &mut State<K, V, P::Lock>) {
        let (len, source) = (state.len as usize, &self.config.source);
        if state.table.is_oversized_for(len) {
            // Without memory for a smaller one, the old one will do.
            _ = shard.resize_table(state, len + len / 4 + 1, &self.grace, source);
        }
        state.policy.trim(len, source);
        state.ledger.trim(len);
    }
}

impl<K, V, P: Platform> Writer<'_, K, V, P> {
    /// Takes all the memory that storing `draft` can need.
    #[inline]
    fn reserve(&mut self, store: &Store<P::Lock>, draft: &Draft) -> Result<Vacant, OutOfMemory> {
        let (engine, state) = (self.engine, &mut *self.state);
        let len = state.len as usize;
        if !state.policy.is_sized_for(len + 1) || state.table.is_oversized_for(len) {
            engine.trim_tables(self.shard, state);
        }
        self.shard.reserve(state, &engine.grace, &engine.config.source)?;
        state.policy.reserve(len + 1, draft.weight(), &engine.config.source)?;
        self.reserve_slot(store, draft)
    }

    /// For a shard whose tables cannot grow: a new entry then takes the place of an old one.
    fn reserve_without_growth(
        &mut self,
        store: &Store<P::Lock>,
        draft: &Draft,
    ) -> Result<Vacant, OutOfMemory> {
        // Its first entry could be stored only with a table and a sketch.
        if self.state.len == 0 {
            return Err(OutOfMemory);
        }
        if self.state.len as usize == self.state.table.capacity() {
            self.evict_weight(self.credit + 1, None);
        }
        if self.state.len as usize == self.state.table.capacity() {
            return Err(OutOfMemory);
        }
        self.reserve_slot(store, draft)
    }

    #[inline]
    fn reserve_slot(
        &mut self,
        store: &Store<P::Lock>,
        draft: &Draft,
    ) -> Result<Vacant, OutOfMemory> {
        if draft.stamps.is_some() {
            self.state.wheel.reserve(&self.engine.config.source)?;
        }
        let class = store.classes.class(draft.shape(), draft.weight() as usize);
        self.shard.allocate_from_pages(&mut self.state, draft.shape(), class)
    }
}
