//! Chooses the shard that gives way when the cache is full.
//!
//! A shard that has its share makes room for a small entry by itself, in the same hold of the lock.
//! Otherwise the entry goes in on debt, which the writer pays one shard at a time: from expired
//! entries anywhere, and then by eviction. Where entries are alike, the fullest shard pays. Where
//! they are few or their weights differ, a shard's size says little of their worth, so shards bid
//! the frequency of their next victim, and the lowest bid pays.

use core::cmp::Reverse;
use core::ptr;

use super::cleanup::{Cleanup, Cleanups};
use super::{Engine, Shard, Writer};
use crate::hash::{KeyHash, ShortHash};
use crate::outcome::RemovalCause;
use crate::platform::Platform;
use crate::raw::directory::Handle;
use crate::raw::slot::Segment;
use crate::sync::Ordering;
use crate::time::Tick;

const EVICTIONS_PER_HOLD: u32 = 32;
/// Holds that find nothing expired, after which a write stops looking for expired entries.
const EXPIRY_HOLDS_PER_WRITE: u32 = 64;
/// A shard with fewer entries has too little choice to pick a victim alone.
const FEWEST_TO_CHOOSE: u32 = 32;
/// An entry is small if this many fit in a shard's share.
const SMALL_ENTRIES_PER_SHARE: u64 = 4;
/// Weighted shards hover around their share, so one that lacks only this fraction has it.
const SHARE_TOLERANCE: u64 = 8;

/// Weight over the budget, and the entry that brought it, which its own write must not evict.
#[derive(Clone, Copy)]
pub(super) struct Debt {
    pub(super) owed: u64,
    pub(super) hash: ShortHash,
    pub(super) handle: Handle,
}

/// Where room for an entry should come from, as its own shard sees it.
#[derive(PartialEq)]
enum Payer {
    Home,
    Fullest,
    LowestOfFew,
    LowestOfAll,
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Judges by a home shard of `len` entries and `weight`.
    #[inline(always)]
    fn payer(&self, weighted: bool, len: u32, weight: u64, share: u64, incoming: u64) -> Payer {
        let tolerance = if weighted { share / SHARE_TOLERANCE } else { 0 };
        // Entries that weigh the same are spread evenly, so even a few are a fair sample.
        let few = weighted && len < FEWEST_TO_CHOOSE;
        if self.shards.len() == 1 {
            Payer::Home
        } else if few || incoming > share / SMALL_ENTRIES_PER_SHARE {
            Payer::LowestOfAll
        } else if weight >= share - tolerance {
            Payer::Home
        } else if weighted {
            Payer::LowestOfFew
        } else {
            Payer::Fullest
        }
    }

    #[inline]
    pub(super) fn has_timers_due(&self, now: Tick) -> bool {
        self.next_expiry.load(Ordering::Relaxed) <= now.0
    }

    /// Evicts until `debt` is paid, or others have brought the cache within its budget. Returns
    /// what is left to do for these holds, and for the debtor's `own`.
    #[inline(never)]
    pub(super) fn pay<'e>(
        &'e self,
        mut debt: Debt,
        home: &'e Shard<K, V, P::Lock>,
        now: Tick,
        own: Option<Cleanup<'e, K, V, P>>,
    ) -> Cleanups<'e, K, V, P> {
        let mut cleanups = Cleanups::default();
        cleanups.push(own);
        if self.has_timers_due(now) {
            self.pay_with_expired(&mut debt, now, &mut cleanups);
        }
        let share = self.share();
        let evictable = |shard: &Shard<_, _, _>| shard.gauges.evictable.load(Ordering::Relaxed);
        let fullest = || self.shards.iter().max_by_key(|shard| evictable(shard)).unwrap_or(home);
        let mut last_paid = true;
        loop {
            let owed = debt.owed.min(self.budget.excess());
            if owed == 0 {
                return cleanups;
            }
            let spared = |shard| ptr::eq(shard, home).then_some(debt);
            let lowest = |shards: &mut dyn Iterator<Item = &'e Shard<K, V, P::Lock>>| {
                let elapsed = owed / self.shards.len() as u64;
                let bid = |shard| Some((self.bid(shard, spared(shard), elapsed, now)?, shard));
                shards.filter_map(bid).min_by_key(|&(bid, _)| bid).map(|(_, shard)| shard)
            };
            let len = home.gauges.len.load(Ordering::Relaxed);
            let before = evictable(home).saturating_sub(owed);
            let payer = match self.payer(self.is_weighted(), len, before, share, owed) {
                Payer::Home if last_paid => Some(home),
                Payer::Fullest if last_paid => Some(fullest()),
                Payer::LowestOfFew if last_paid => {
                    let any = &self.shards[debt.hash.position(self.shards.len())];
                    lowest(&mut [home, fullest(), any].into_iter())
                }
                // Gauges can lag, so only a look under every lock may conclude that none can pay.
                _ => lowest(&mut self.shards.iter()),
            };

            let mut writer = self.writer(payer.unwrap_or(home), now);
            match payer {
                Some(shard) => writer.evict_weight(owed, spared(shard)),
                // The looks under the locks have shown us every refund, so this is not stale.
                None if self.budget.excess() == 0 => {}
                None => writer.evict_debtor(debt),
            }
            last_paid = writer.credit > 0;
            debt.owed = debt.owed.saturating_sub(writer.credit);
            cleanups.push(writer.release());
        }
    }

    fn pay_with_expired<'e>(
        &'e self,
        debt: &mut Debt,
        now: Tick,
        cleanups: &mut Cleanups<'e, K, V, P>,
    ) {
        let mut holds = 0;
        self.renew_next_expiry(|shard| {
            let due = || shard.gauges.due.load(Ordering::Relaxed);
            while holds < EXPIRY_HOLDS_PER_WRITE && debt.owed > 0 && due() <= now.0 {
                let mut writer = self.writer(shard, now);
                writer.expire();
                holds += u32::from(writer.credit == 0);
                debt.owed = debt.owed.saturating_sub(writer.credit);
                cleanups.push(writer.release());
            }
        });
    }

    /// Brings the next expiry up to date, after a `visit` to each shard. It is cleared first, so that a writer
    /// that lowers it meanwhile is not overwritten, and with `Acquire`, to see the gauge of one that did before.
    pub(super) fn renew_next_expiry<'e>(&'e self, mut visit: impl FnMut(&'e Shard<K, V, P::Lock>)) {
        self.next_expiry.swap(Tick::NEVER.0, Ordering::Acquire);
        let mut earliest = Tick::NEVER.0;
        for shard in self.shards.iter() {
            visit(shard);
            earliest = earliest.min(shard.gauges.due.load(Ordering::Relaxed));
        }
        self.next_expiry.fetch_min(earliest, Ordering::Release);
    }

    /// The frequency of a shard's next victim. Between equals, the heavier shard bids lower.
    fn bid(
        &self,
        shard: &Shard<K, V, P::Lock>,
        spared: Option<Debt>,
        elapsed: u64,
        now: Tick,
    ) -> Option<(u8, Reverse<u64>)> {
        self.writer(shard, now).sparing(spared, |writer, incoming| {
            let state = &mut *writer.state;
            let elapsed = if state.len < FEWEST_TO_CHOOSE { elapsed } else { 0 };
            let frequency = state.policy.bid(incoming, elapsed, state.slab.slots())?;
            Some((frequency, Reverse(state.policy.evictable())))
        })
    }

    /// Removes what would wrongly stand in the way of an entry of `weight`: expired pins, and
    /// enough weight for its debt to fit in the counter, which only weights near 2^64 can fill.
    #[inline(never)]
    pub(super) fn evict_blockers(&self, hash: KeyHash, key: &K, weight: u64, now: Tick)
    where
        K: Eq,
    {
        let Some(rest) = self.budget.max().checked_sub(weight) else { return };
        if rest < self.budget.pinned() && self.has_timers_due(now) {
            self.expire_all(now);
        }
        if self.is_weighted() && self.budget.used().checked_add(weight).is_none() {
            let growth =
                || weight.saturating_sub(self.entry_info(hash, key).map_or(0, |old| old.weight));
            let excess = || growth().saturating_sub(u64::MAX - self.budget.used());
            // The listener may fill the counter again.
            while excess() > 0 && self.budget.used() > self.budget.pinned() {
                self.evict_while(excess, now);
            }
        }
    }

    /// Removes expired entries, then the least frequent, while there is `excess` weight that is not
    /// pinned.
    #[cold]
    pub(super) fn evict_while(&self, excess: impl Fn() -> u64, now: Tick) {
        let mut cleanups = Cleanups::default();
        while excess() > 0 && self.budget.used() > self.budget.pinned() {
            let due =
                self.shards.iter().find(|shard| shard.gauges.due.load(Ordering::Relaxed) <= now.0);
            let bid = |shard| Some((self.bid(shard, None, 0, now)?, shard));
            let lowest = || self.shards.iter().filter_map(bid).min_by_key(|&(bid, _)| bid);
            let Some(shard) = due.or_else(|| Some(lowest()?.1)) else { continue };
            let (needed, mut writer) = (excess(), self.writer(shard, now));
            match due {
                Some(_) => writer.expire(),
                None if needed == 0 => {}
                None => writer.evict_weight(needed, None),
            }
            cleanups.push(writer.release());
        }
        cleanups.run();
    }
}

impl<K, V, P: Platform> Writer<'_, K, V, P> {
    /// Evicts for a new entry of `weight`, if the cache is full and this shard is the one to pay.
    #[inline(always)]
    pub(super) fn make_room<const WEIGHTED: bool>(&mut self, weight: u64) {
        let (engine, state) = (self.engine, &*self.state);
        let needed = match WEIGHTED {
            true => weight.saturating_sub(engine.budget.room()),
            false => (engine.budget.used() >= engine.budget.max()).into(),
        };
        let held = if WEIGHTED { state.policy.weight() } else { state.len.into() };
        if self.credit < needed
            && engine.payer(WEIGHTED, state.len, held, state.policy.share(), weight) == Payer::Home
            && !engine.has_timers_due(self.now)
        {
            if WEIGHTED {
                self.evict(needed, weight, EVICTIONS_PER_HOLD);
            } else {
                self.evict_one::<false>(weight);
            }
        }
    }

    /// Evicts until there is the `needed` credit that it lacks, but at most `limit` entries.
    #[inline(always)]
    fn evict(&mut self, needed: u64, incoming: u64, limit: u32) {
        for _ in 0..limit {
            if self.evict_one::<true>(incoming).is_none() || self.credit >= needed {
                return;
            }
        }
    }

    /// `None` if there is nothing to evict.
    #[inline(always)]
    fn evict_one<const WEIGHTED: bool>(&mut self, incoming: u64) -> Option<RemovalCause> {
        let state = &mut *self.state;
        let loser = state.policy.evict(incoming, state.slab.slots().weighted(WEIGHTED))?;
        let position = state.table.locate(loser.header().hash, loser.handle());
        Some(
            self.unlink::<WEIGHTED>(
                position.expect("the loser is resident"),
                RemovalCause::Evicted,
            ),
        )
    }

    pub(super) fn evict_weight(&mut self, weight: u64, spared: Option<Debt>) {
        // A bid speaks for the next victim only, and in a shard of few the rest may be far hotter.
        let limit = (self.state.len / FEWEST_TO_CHOOSE).clamp(1, EVICTIONS_PER_HOLD);
        self.sparing(spared, |writer, incoming| writer.evict(weight, incoming, limit));
    }

    /// The last resort, when nothing else may be evicted.
    fn evict_debtor(&mut self, debt: Debt) {
        if let Some(position) = self.state.table.locate(debt.hash, debt.handle)
            && !self.state.slot(position.handle).is_pinned()
        {
            self.remove(position, RemovalCause::Evicted);
        }
    }

    /// Hides a debt's entry from the policy during `act`, which is given the entry's weight.
    fn sparing<R>(&mut self, debt: Option<Debt>, act: impl FnOnce(&mut Self, u64) -> R) -> R {
        let Some(position) = debt.and_then(|debt| self.state.table.locate(debt.hash, debt.handle))
        else {
            return act(self, 0);
        };
        let state = &mut *self.state;
        let slots = state.slab.slots();
        let segment = state.policy.remove(slots.get(position.handle), slots);
        let in_window = matches!(segment, Segment::Window | Segment::Returning);
        let incoming = if in_window { state.slot(position.handle).weight() } else { 0 };
        let result = act(self, incoming);
        let state = &mut *self.state;
        let slots = state.slab.slots();
        state.policy.add(slots.get(position.handle), segment, slots);
        result
    }
}
