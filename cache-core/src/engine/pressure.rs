//! Keeps a byte cache's contents at what its arena has room for.
//!
//! The policy evicts by weight, which counts slots but not tables, sparse pages or retired entries.
//! So each write first looks at the arena. With less than the headroom free, it empties one sparse
//! page or, if there is none, lowers the weight budget by one step. With plenty free, it raises the
//! budget, and in between it now and then empties a page, so that it may. If the write then still gets no memory, as a large entry or a growing table may not, it
//! makes way by the same means until it does.

use core::cell::Cell;

use super::chores::Goal;
use super::shard::{State, Vacant};
use super::{Engine, Shard, Writer};
use crate::bytes::{Store, Turn};
use crate::config::ConfigError;
use crate::outcome::Refusal;
use crate::platform::Platform;
use crate::raw::arena::{Fence, Request, Site, Tenancy};
use crate::raw::memory::OutOfMemory;
use crate::raw::payload::BYTES_OFFSET;
use crate::raw::slot::Draft;
use crate::time::Tick;

/// The most by which one write lowers the budget, and so the most that it evicts for others.
const MAX_STEP: usize = 64 << 10;
/// Free slots of less than this fraction of a shard's share are left for the next writes.
const LOOSE_FRACTION: u64 = 200;
/// A full cache looks for a sparse page about once in this many bytes written.
const BYTES_PER_LOOK: u32 = 16 << 10;
/// The weight budget never falls under this fraction of the limit, which is twice the largest entry.
const FLOOR_FRACTION: usize = 4;
/// Nothing is evicted for a list of pages that takes more than this fraction of the limit.
const LIST_FRACTION: usize = 8;
/// Times that a write makes way, before it takes it that others will always get there first.
const MAX_ATTEMPTS: usize = 128;
/// After this many, something may be stuck in the emptiest run, and each of the others is tried.
const ATTEMPTS_AT_EMPTIEST: usize = 8;
/// Times that a shard's retired slots are asked for, while readers come and go.
const RECLAIM_TRIES: u32 = 4;
/// Rounds of the collector after each pause, of which two end a period that no reader holds up.
const PROBE_ROUNDS: u32 = 3;
/// Shards learn of their new share when it has moved by this fraction.
const SHARE_DRIFT: u64 = 32;

/// What a write found no memory for.
#[derive(Clone, Copy, PartialEq)]
enum Lack {
    /// A larger table or sketch, which a shard that has entries can do without.
    Growth,
    /// Longer lists of pages. A page can be emptied instead.
    Listing,
    /// The slot, or a timer wheel or the like, which cannot be done without.
    Slot,
}

/// Whether a write enlarges the shard's tables when they are full.
#[derive(Clone, Copy, PartialEq)]
enum Tables {
    Grow,
    /// A new entry takes the place of an old one.
    Stay,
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
        // Nothing is evicted for an entry that is refused anyway.
        if let Err(refusal) = self.check_storable(store, draft) {
            return self.writer(shard, now).holding(Err(refusal));
        }
        self.regulate(store, shard, draft, now);
        let mut writer = self.writer(shard, now);
        match writer.reserve(store, draft, Tables::Grow) {
            Ok(vacant) => writer.holding(Ok(vacant)),
            Err(lack) => self.insist(store, writer, draft, lack),
        }
    }

    #[inline]
    fn check_storable(&self, store: &Store<P::Lock>, draft: &Draft) -> Result<(), Refusal> {
        if draft.is_oversized() {
            Err(Refusal::TooLarge)
        } else if self.budget.pinned() + draft.weight() > store.arena.limit() as u64 {
            Err(Refusal::Pinned)
        } else if draft.stamps.is_some_and(|stamps| stamps.deadline <= stamps.written) {
            Err(Refusal::Expired)
        } else {
            Ok(())
        }
    }

    #[inline]
    fn regulate(
        &self,
        store: &Store<P::Lock>,
        home: &Shard<K, V, P::Lock>,
        draft: &Draft,
        now: Tick,
    ) {
        let (headroom, slot) = (store.headroom(), draft.weight() as usize);
        let free = store.arena.limit().saturating_sub(store.arena.used());
        if free < headroom.max(slot + headroom / 2) {
            if let Some(turn) = store.turns.only() {
                self.relieve(store, &turn, home, slot, now);
            }
        } else if let Some(spare) = free.checked_sub(headroom + headroom / 4) {
            if self.budget.room() < spare as u64 / 2 && store.turns.is_idle() {
                self.set_weight_budget(store, self.budget.used() + spare as u64);
            }
        } else if ((draft.hash.0 % BYTES_PER_LOOK) as usize) < slot {
            self.tidy(store, home, now);
        }
    }

    /// Without this, a budget that once fell too far would stay there, with the difference in free
    /// slots.
    #[cold]
    fn tidy(&self, store: &Store<P::Lock>, home: &Shard<K, V, P::Lock>, now: Tick) {
        let state = home.lock();
        let is_sparse =
            state.slab.loose_bytes() > self.tolerance() && state.slab.sparse_page().is_some();
        drop(state);
        if is_sparse
            && let Some(_turn) = store.turns.only()
            && self.grace.probe(&self.platform).is_ok()
        {
            self.compact(home, self.tolerance(), now);
        }
    }

    fn tolerance(&self) -> usize {
        (self.share() / LOOSE_FRACTION) as usize
    }

    #[cold]
    fn relieve(
        &self,
        store: &Store<P::Lock>,
        turn: &Turn<'_>,
        home: &Shard<K, V, P::Lock>,
        slot: usize,
        now: Tick,
    ) {
        // Behind a stalled reader, moving or evicting would free nothing.
        if self.grace.probe(&self.platform).is_err() {
            return;
        }
        // Half of the headroom stays, for the writes of the listener and of other threads.
        let spared = store.headroom() / 2;
        if slot > spared {
            if self.free_up(store, turn, slot + spared, now).is_ok() {
                self.allow_for(store, slot as u64);
            }
            return;
        }
        let tolerance = self.tolerance();
        let mut shards = [home].into_iter().chain(&self.shards);
        if !shards.any(|shard| self.compact(shard, tolerance, now)) {
            self.shed(store, store.lack(store.headroom()).min(MAX_STEP), now);
        }
    }

    /// Evicts `bytes`, and lowers the budget so that they do not come back. Says whether there was
    /// anything to evict.
    fn shed(&self, store: &Store<P::Lock>, bytes: usize, now: Tick) -> bool {
        let before = self.budget.used();
        self.set_weight_budget(store, before.saturating_sub(bytes as u64).min(self.budget.max()));
        let evictable = before > self.budget.pinned();
        // What other writers add meanwhile is theirs to pay for. It can hide an eviction, so each
        // look counts for at least half of the smallest slot.
        let (last, left) = (Cell::new(before), Cell::new(bytes as u64 + BYTES_OFFSET as u64));
        let excess = || {
            let used = self.budget.used();
            let gone = last.replace(used).saturating_sub(used).max(BYTES_OFFSET as u64 / 2);
            left.update(|left| left.saturating_sub(gone));
            left.get()
        };
        self.evict_while(excess, now);
        evictable
    }

    /// What was evicted for an entry must not be evicted again when it is charged.
    fn allow_for(&self, store: &Store<P::Lock>, weight: u64) {
        let needed = self.budget.used() + weight;
        if self.budget.max() < needed {
            self.set_weight_budget(store, needed);
        }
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
        mut lack: Lack,
    ) -> Writer<'e, K, V, P> {
        let (shard, now) = (writer.shard, writer.now);
        let (mut turn, mut tables, mut last_growth) = (None, Tables::Grow, None);
        for attempt in 0..MAX_ATTEMPTS {
            let mut request = store.arena.refused();
            if lack == Lack::Growth && last_growth.replace(request) == Some(request) {
                // Some tables come in pairs, and the first is given up if there is no second.
                request.bytes = request.bytes.saturating_mul(2);
            }
            writer.finish();
            turn = turn.or_else(|| store.turns.wait(&self.platform));
            let site = attempt.checked_sub(ATTEMPTS_AT_EMPTIEST).map_or(Site::Emptiest, Site::Nth);
            let way = match &turn {
                None => Err(Refusal::StalledReader),
                _ if lack == Lack::Growth
                    && request.bytes > store.arena.limit() / FLOOR_FRACTION =>
                {
                    Err(Refusal::OutOfMemory)
                }
                Some(turn) if lack == Lack::Listing => {
                    // Lists that are this long already, or fail to grow, may be at their limit.
                    let may_grow = attempt < ATTEMPTS_AT_EMPTIEST
                        && request.bytes <= store.arena.limit() / LIST_FRACTION;
                    match may_grow.then(|| self.make_way(store, turn, request, site, now)) {
                        None | Some(Err(Refusal::OutOfMemory)) => {
                            self.vacate_page(shard, now);
                            self.await_retired().map(|()| None)
                        }
                        Some(way) => way,
                    }
                }
                Some(turn) => self.make_way(store, turn, request, site, now),
            };
            if way.is_ok() && lack == Lack::Slot {
                self.allow_for(store, draft.weight());
            }
            if lack == Lack::Growth && (way.is_err() || attempt > MAX_ATTEMPTS / 2) {
                tables = Tables::Stay;
            }
            writer = self.writer(shard, now);
            match (writer.reserve(store, draft, tables), way) {
                (Ok(vacant), _) => return writer.holding(Ok(vacant)),
                (Err(next), Err(refusal)) if next == lack || lack != Lack::Growth => {
                    return writer.holding(Err(refusal));
                }
                (Err(next), _) => lack = next,
            }
        }
        writer.holding(Err(self.why_full(store)))
    }

    fn why_full(&self, store: &Store<P::Lock>) -> Refusal {
        let pinned = self.budget.pinned() > (store.arena.limit() / FLOOR_FRACTION) as u64;
        if pinned { Refusal::Pinned } else { Refusal::OutOfMemory }
    }

    /// Frees enough frames in a row for `request`. A fence keeps them for it, if they were taken.
    fn make_way<'s>(
        &self,
        store: &'s Store<P::Lock>,
        turn: &Turn<'_>,
        request: Request,
        site: Site,
        now: Tick,
    ) -> Result<Option<Fence<'s, P::Lock>>, Refusal> {
        self.free_up(store, turn, request.bytes, now)?;
        if store.arena.has_run_for(request) {
            return Ok(None);
        }
        let fence = store.arena.fence(request, site).ok_or(Refusal::OutOfMemory)?;
        self.clear_addresses(&fence.addresses, now);
        self.await_retired()?;
        Ok(Some(fence))
    }

    /// Compacts and evicts until `bytes` are free, or other writers have taken a cacheful.
    fn free_up(
        &self,
        store: &Store<P::Lock>,
        _: &Turn<'_>,
        bytes: usize,
        now: Tick,
    ) -> Result<(), Refusal> {
        let least = store.headroom().min(MAX_STEP) / 4;
        let (mut allowance, mut pauses) = (store.arena.limit().max(store.arena.used()), 0);
        while store.lack(bytes) > 0 && allowance > 0 {
            self.await_retired()?;
            let compact = |shard| store.lack(bytes) > 0 && self.compact(shard, 0, now);
            if self.shards.iter().filter(|&shard| compact(shard)).count() > 0 {
                allowance = allowance.saturating_sub(store.arena.frame() / 2);
                continue;
            }
            let step = match store.lack(bytes) {
                0 => break,
                lack => lack.max(least),
            };
            if self.shed(store, step, now) {
                allowance = allowance.saturating_sub(step / 2);
            } else if self.why_full(store) == Refusal::Pinned {
                let pinned = self.budget.pinned();
                self.expire_all(now);
                if self.budget.pinned() >= pinned {
                    return Err(Refusal::Pinned);
                }
            } else if self.platform.pause(pauses) {
                // Other calls have evicted the rest, and will soon let go of it.
                pauses = pauses.saturating_add(1);
            } else {
                return Err(Refusal::OutOfMemory);
            }
        }
        Ok(())
    }

    /// Gets back the slots that are retired now, waiting a little for the readers in the way.
    fn await_retired(&self) -> Result<(), Refusal> {
        self.await_readers()?;
        for shard in &self.shards {
            for _ in 0..RECLAIM_TRIES {
                if self.reclaim(shard, Goal::Everything) {
                    break;
                }
                self.await_readers()?;
            }
        }
        Ok(())
    }

    fn await_readers(&self) -> Result<(), Refusal> {
        let Err(stall) = self.grace.probe(&self.platform) else { return Ok(()) };
        let mut pauses = 0;
        // One wait is enough to show that this reader is not coming back soon.
        while !self.grace.was_given_up(stall) && self.platform.pause(pauses) {
            if self.grace.advance(stall, PROBE_ROUNDS, &self.platform) {
                return Ok(());
            }
            pauses = pauses.saturating_add(1);
        }
        if pauses > 0 {
            self.grace.give_up(stall);
        }
        Err(Refusal::StalledReader)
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
        let records: usize = self.shards.iter().map(|shard| shard.lock().slab.overhead()).sum();
        if records > limit / 2 && limit < store.arena.limit() {
            let problem = "cannot go below twice the size of the cache's lists of pages";
            return Err(ConfigError::new("set_capacity", problem));
        }
        // By halves, so that there is always room for the smaller tables beside the old ones.
        loop {
            let step = limit.max(store.arena.limit() / 2);
            store.arena.set_limit(step);
            self.set_weight_budget(store, self.budget.max());
            self.evict_while(|| self.budget.excess(), now);
            // Behind a stalled reader the excess stays, and later writes see to it.
            if let Some(turn) = store.turns.wait(&self.platform) {
                _ = self.free_up(store, &turn, store.headroom(), now);
            }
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
    fn reserve(
        &mut self,
        store: &Store<P::Lock>,
        draft: &Draft,
        tables: Tables,
    ) -> Result<Vacant, Lack> {
        let is_first = self.state.len == 0;
        if is_first {
            // Later, a small region might have no run left that is long enough.
            self.state.slab.reserve_classes(store.class_ids()).map_err(|OutOfMemory| Lack::Slot)?;
        }
        // A shard's first entry can be stored only with a table and a sketch.
        if tables == Tables::Grow || is_first {
            self.fit_tables(draft).map_err(|OutOfMemory| Lack::Growth)?;
        } else {
            self.vacate_table()?;
        }
        self.reserve_slot(store, draft)
    }

    #[inline]
    fn fit_tables(&mut self, draft: &Draft) -> Result<(), OutOfMemory> {
        let (engine, state) = (self.engine, &mut *self.state);
        let len = state.len as usize;
        if !state.policy.is_sized_for(len + 1) || state.table.is_oversized_for(len) {
            engine.trim_tables(self.shard, state);
        }
        self.shard.reserve(state, &engine.grace, &engine.config.source)?;
        state.policy.reserve(len + 1, draft.weight(), &engine.config.source)
    }

    #[cold]
    fn vacate_table(&mut self) -> Result<(), Lack> {
        let is_full = |state: &State<K, V, P::Lock>| state.len as usize == state.table.capacity();
        if is_full(&self.state) {
            self.evict_weight(self.credit + 1, None);
        }
        if is_full(&self.state) { Err(Lack::Growth) } else { Ok(()) }
    }

    #[inline]
    fn reserve_slot(&mut self, store: &Store<P::Lock>, draft: &Draft) -> Result<Vacant, Lack> {
        if draft.stamps.is_some() && !self.state.wheel.is_reserved() {
            self.state
                .wheel
                .reserve(&store.arena.source(Tenancy::Late))
                .map_err(|OutOfMemory| Lack::Slot)?;
        }
        let class = store.classes.class(draft.shape(), draft.weight() as usize);
        let vacant = self.shard.allocate_from_pages(&mut self.state, draft.shape(), class);
        vacant.map_err(
            |OutOfMemory| if self.state.slab.can_list_page() { Lack::Slot } else { Lack::Listing },
        )
    }
}
