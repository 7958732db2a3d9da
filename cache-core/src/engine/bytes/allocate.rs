//! Gets a byte cache's write its memory when the headroom is not enough, as for a large entry or a
//! growing table: by emptying sparse pages, evicting, and clearing a run of frames.

use super::{ByteHeap, Evictor};
use crate::engine::collect::Leftover;
use crate::engine::reclaim::Goal;
use crate::engine::shard::{State, Vacant};
use crate::engine::{Engine, Writer};
use crate::outcome::Refusal;
use crate::platform::Platform;
use crate::raw::arena::{Fence, Request, Site};
use crate::raw::memory::OutOfMemory;
use crate::raw::slot::Draft;
use crate::time::Tick;

use super::pressure::{FLOOR_FRACTION, MAX_STEP};

/// Nothing is evicted for a list of pages that takes more than this fraction of the limit.
const LIST_FRACTION: usize = 8;
/// Times that a write makes way, before it takes it that others will always get there first.
const MAX_ATTEMPTS: usize = 128;
/// After this many, something may be stuck in the emptiest run, and each of the others is tried.
const ATTEMPTS_AT_EMPTIEST: usize = 8;

/// What a write found no memory for.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Shortage {
    /// A larger table or sketch, which a shard that has entries can do without.
    Growth,
    /// Longer lists of pages. A page can be emptied instead.
    Listing,
    /// The slot, or a list of classes, which cannot be done without.
    Slot,
}

/// Whether a write enlarges the shard's tables when they are full.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Tables {
    Grow,
    /// A new entry takes the place of an old one.
    Stay,
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Goes on from a `writer` that got no memory.
    #[cold]
    pub(in crate::engine) fn allocate_slow<'e>(
        &'e self,
        heap: &ByteHeap<P::Lock>,
        mut writer: Writer<'e, K, V, P>,
        draft: &Draft,
        mut shortage: Shortage,
    ) -> Writer<'e, K, V, P> {
        let (shard, now) = (writer.shard, writer.now);
        let (mut evictor, mut tables, mut last_growth) = (None, Tables::Grow, None);
        for attempt in 0..MAX_ATTEMPTS {
            let mut request = heap.arena.refused();
            if shortage == Shortage::Growth && last_growth.replace(request) == Some(request) {
                // Some tables come in pairs, and the first is given up if there is no second.
                request.bytes = request.bytes.saturating_mul(2);
            }
            writer.finish();
            evictor = evictor.or_else(|| heap.evictors.wait(&self.platform));
            let site = attempt.checked_sub(ATTEMPTS_AT_EMPTIEST).map_or(Site::Emptiest, Site::Nth);
            let way = match &evictor {
                None => Err(Refusal::StalledReader),
                _ if shortage == Shortage::Growth
                    && request.bytes > heap.arena.limit() / FLOOR_FRACTION =>
                {
                    Err(Refusal::OutOfMemory)
                }
                Some(evictor) if shortage == Shortage::Listing => {
                    // Lists that are this long already, or fail to grow, may be at their limit.
                    let may_grow = attempt < ATTEMPTS_AT_EMPTIEST
                        && request.bytes <= heap.arena.limit() / LIST_FRACTION;
                    match may_grow.then(|| self.free_frames(heap, evictor, request, site, now)) {
                        None | Some(Err(Refusal::OutOfMemory)) => {
                            self.vacate_page(shard, now);
                            self.reclaim_all();
                            Ok(None)
                        }
                        Some(way) => way,
                    }
                }
                Some(evictor) => self.free_frames(heap, evictor, request, site, now),
            };
            if way.is_ok() && shortage == Shortage::Slot {
                self.allow_for(heap, draft.weight);
            }
            if shortage == Shortage::Growth && (way.is_err() || attempt > MAX_ATTEMPTS / 2) {
                tables = Tables::Stay;
            }
            writer = self.writer(shard, now);
            match (writer.reserve(heap, draft, tables), way) {
                (Ok(vacant), _) => return writer.holding(Ok(vacant)),
                (Err(next), Err(refusal)) if next == shortage || shortage != Shortage::Growth => {
                    return writer.holding(Err(refusal));
                }
                (Err(next), _) => shortage = next,
            }
        }
        let leftover = if self.tidier.has_work() { Leftover::Held } else { Leftover::Nothing };
        writer.holding(Err(self.why_full(heap, leftover)))
    }

    fn why_full(&self, heap: &ByteHeap<P::Lock>, leftover: Leftover) -> Refusal {
        let pinned = self.budget.pinned() > (heap.arena.limit() / FLOOR_FRACTION) as u64;
        match leftover {
            _ if pinned => Refusal::Pinned,
            Leftover::Held => Refusal::StalledReader,
            _ => Refusal::OutOfMemory,
        }
    }

    /// Frees enough frames in a row for `request`. A fence keeps them for it, if they were taken.
    fn free_frames<'s>(
        &self,
        heap: &'s ByteHeap<P::Lock>,
        evictor: &Evictor<'_>,
        request: Request,
        site: Site,
        now: Tick,
    ) -> Result<Option<Fence<'s, P::Lock>>, Refusal> {
        self.free_bytes(heap, evictor, request.bytes, now)?;
        if heap.arena.has_run_for(request) || self.free_run_for_nothing(heap, request, now) {
            return Ok(None);
        }
        let fence = heap.arena.fence(request, site).ok_or(Refusal::OutOfMemory)?;
        self.clear_addresses(&fence.addresses, now);
        self.reclaim_all();
        Ok(Some(fence))
    }

    /// Gives up what has expired and empties sparse pages, until that leaves a run for `request`. Clearing
    /// one by address would evict whatever has nowhere to go.
    fn free_run_for_nothing(&self, heap: &ByteHeap<P::Lock>, request: Request, now: Tick) -> bool {
        if self.has_timers_due(now) {
            self.expire_all(now);
        }
        self.shards.iter().any(|shard| {
            self.reclaim(shard, Goal::Everything);
            let (pages, has_run) =
                (shard.lock().slab.page_count(), || heap.arena.has_run_for(request));
            _ = (0..pages).all(|_| !has_run() && self.compact(shard, 0, now));
            has_run()
        })
    }

    /// Compacts and evicts until `bytes` are free, or other writers have taken a cacheful.
    pub(in crate::engine) fn free_bytes(
        &self,
        heap: &ByteHeap<P::Lock>,
        _: &Evictor<'_>,
        bytes: usize,
        now: Tick,
    ) -> Result<(), Refusal> {
        let least = heap.headroom().min(MAX_STEP) / 4;
        let (mut allowance, mut pauses) = (heap.arena.limit().max(heap.arena.used()), 0);
        while heap.lack(bytes) > 0 && allowance > 0 {
            let leftover = self.reclaim_all();
            let compact = |shard| heap.lack(bytes) > 0 && self.compact(shard, 0, now);
            if self.shards.iter().filter(|&shard| compact(shard)).count() > 0 {
                allowance = allowance.saturating_sub(heap.arena.frame() / 2);
                continue;
            }
            let step = match heap.lack(bytes) {
                0 => break,
                shortage => shortage.max(least),
            };
            if self.evict_bytes(heap, step, now) {
                allowance = allowance.saturating_sub(step / 2);
            } else if self.why_full(heap, leftover) == Refusal::Pinned {
                let pinned = self.budget.pinned();
                self.expire_all(now);
                if self.budget.pinned() >= pinned {
                    return Err(Refusal::Pinned);
                }
            } else if self.platform.pause(pauses) {
                // Other calls have evicted the rest, and will soon let go of it.
                pauses = pauses.saturating_add(1);
            } else {
                return Err(self.why_full(heap, leftover));
            }
        }
        Ok(())
    }

    /// Gets back every retired slot that no reader or listener has.
    fn reclaim_all(&self) -> Leftover {
        self.finish_tidying();
        let held = self
            .shards
            .iter()
            .filter(|shard| self.reclaim(shard, Goal::Everything) == Leftover::Held);
        if held.count() > 0 { Leftover::Held } else { Leftover::Nothing }
    }
}

impl<K, V, P: Platform> Writer<'_, K, V, P> {
    /// Takes all the memory that storing `draft` can need.
    #[inline]
    pub(in crate::engine) fn reserve(
        &mut self,
        heap: &ByteHeap<P::Lock>,
        draft: &Draft,
        tables: Tables,
    ) -> Result<Vacant, Shortage> {
        let is_first = self.state.len == 0;
        if is_first {
            // Later, a small region might have no run left that is long enough.
            self.state
                .slab
                .reserve_classes(heap.class_ids())
                .map_err(|OutOfMemory| Shortage::Slot)?;
        }
        // A shard's first entry can be stored only with a table and a sketch.
        if tables == Tables::Grow || is_first {
            self.fit_tables(draft).map_err(|OutOfMemory| Shortage::Growth)?;
        } else {
            self.vacate_table()?;
        }
        self.reserve_slot(heap, draft)
    }

    #[inline]
    fn fit_tables(&mut self, draft: &Draft) -> Result<(), OutOfMemory> {
        let len = self.state.len as usize;
        if !self.state.policy.is_sized_for(len + 1) || self.state.table.is_oversized_for(len) {
            self.trim_tables();
        }
        self.reserve_tables(draft)
    }

    #[cold]
    fn vacate_table(&mut self) -> Result<(), Shortage> {
        let is_full = |state: &State<K, V, P::Lock>| state.len as usize == state.table.capacity();
        if is_full(&self.state) {
            self.evict_weight(self.credit + 1, None);
        }
        if is_full(&self.state) { Err(Shortage::Growth) } else { Ok(()) }
    }

    #[inline]
    fn reserve_slot(
        &mut self,
        heap: &ByteHeap<P::Lock>,
        draft: &Draft,
    ) -> Result<Vacant, Shortage> {
        let class = heap.classes.class(draft.shape, draft.weight as usize);
        let vacant = self.shard.allocate_from_pages(&mut self.state, draft.shape, class);
        vacant.map_err(|OutOfMemory| {
            if self.state.slab.can_list_page() { Shortage::Slot } else { Shortage::Listing }
        })
    }
}
