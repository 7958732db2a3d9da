//! Chooses the shard that gives way when the cache is full.
//!
//! A shard that has its share makes room for a small entry by itself, in the same hold of the lock.
//! Otherwise the entry goes in on debt, which the writer pays one shard at a time: from expired
//! entries anywhere, and then by eviction. Where entries are alike, the fullest shard pays. Where
//! they are few or their weights differ, a shard's size says little of their worth, so shards bid
//! the worth of their next victim, and the lowest bid pays.
//!
//! A heavy entry pays its own debt, by leaving at once, unless it is worth what it would displace.

use core::cmp::Reverse;
use core::ptr;

use super::cleanup::{Cleanup, Cleanups};
use super::shard::State;
use super::{Engine, Shard, Writer};
use crate::hash::{KeyHash, ShortHash};
use crate::outcome::RemovalCause;
use crate::platform::Platform;
use crate::policy::{Arrival, Bid, Density, FEWEST_TO_CHOOSE, Turn};
use crate::raw::blob::is_bytes;
use crate::raw::directory::Handle;
use crate::sync::Ordering;
use crate::time::Tick;

const EVICTIONS_PER_HOLD: u32 = 32;
/// Holds that find nothing expired, after which a write stops looking for expired entries.
const EXPIRY_HOLDS_PER_WRITE: u32 = 64;
/// An entry is small if this many fit in a shard's share.
const SMALL_ENTRIES_PER_SHARE: u64 = 4;
/// The same where entries are unequal, and so a shard's own victims may be far from the cheapest.
const SMALL_UNEQUAL_ENTRIES_PER_SHARE: u64 = 16;
/// Weighted shards hover around their share, so one that lacks only this fraction has it.
const SHARE_TOLERANCE: u64 = 32;
/// An entry of more than the budget over this must be worth what it displaces.
pub(super) const HEAVY_FRACTION: u64 = 8;

/// Weight over the budget, and the entry that brought it, which its own write must not evict.
#[derive(Clone, Copy)]
pub(super) struct Debt {
    pub(super) owed: u64,
    pub(super) hash: ShortHash,
    pub(super) handle: Handle,
}

/// What a [`Debt`]'s entry is like.
#[derive(Clone, Copy)]
pub(super) struct Debtor {
    weight: u64,
    density: Density,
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
        let small =
            if weighted { SMALL_UNEQUAL_ENTRIES_PER_SHARE } else { SMALL_ENTRIES_PER_SHARE };
        if self.shards.len() == 1 {
            Payer::Home
        } else if few || incoming > share / small {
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
        debtor: Debtor,
        home: &'e Shard<K, V, P::Lock>,
        now: Tick,
        own: Option<Cleanup<'e, K, V, P>>,
    ) -> Cleanups<'e, K, V, P> {
        let mut cleanups = Cleanups::default();
        cleanups.push(own);
        if self.has_timers_due(now) {
            self.pay_with_expired(&mut debt, now, &mut cleanups);
        }
        if self.is_heavy(debtor.weight) && !self.is_worth_its_room(debt, home, now) {
            let mut writer = self.writer(home, now);
            writer.reject_debtor(debt);
            debt.owed = debt.owed.saturating_sub(writer.credit);
            cleanups.push(writer.release());
        }
        let share = self.share();
        let evictable = |shard: &Shard<_, _, _>| shard.gauges.evictable.load(Ordering::Relaxed);
        let fullest = || self.shards.iter().max_by_key(|shard| evictable(shard)).unwrap_or(home);
        let mut last_paid = true;
        let mut news = Some(Arrival {
            elapsed: debt.owed / self.shards.len() as u64,
            density: debtor.density,
        });
        loop {
            let owed = debt.owed.min(self.budget.excess());
            if owed == 0 {
                return cleanups;
            }
            let spared = |shard| ptr::eq(shard, home).then_some(debt);
            let lowest = |shards: &mut dyn Iterator<Item = &'e Shard<K, V, P::Lock>>| {
                let bid = |shard| Some((self.bid(shard, spared(shard), news, now)?, shard));
                shards.filter_map(bid).min_by_key(|&(bid, _)| bid).map(|(_, shard)| shard)
            };
            let len = home.gauges.len.load(Ordering::Relaxed);
            let before = evictable(home).saturating_sub(owed);
            let payer = match self.payer(self.has_unequal_entries(), len, before, share, owed) {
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
            (last_paid, news) = (writer.credit > 0, None);
            debt.owed = debt.owed.saturating_sub(writer.credit);
            cleanups.push(writer.release());
        }
    }

    /// Whether an entry of `weight` must be worth what it displaces. One of the least weight displaces
    /// only one other, and a cache of bytes has none so large.
    #[inline]
    fn is_heavy(&self, weight: u64) -> bool {
        weight > self.budget.max() / HEAVY_FRACTION
            && weight > 1
            && self.config.weigher.is_some()
            && !(is_bytes::<K, V>() || self.config.by_recency)
    }

    /// Whether a heavy debtor is worth the entries that would pay its debt.
    #[cold]
    fn is_worth_its_room(&self, debt: Debt, home: &Shard<K, V, P::Lock>, now: Tick) -> bool {
        let owed = debt.owed.min(self.budget.excess());
        let state = home.lock();
        let debtor = state.table.locate(debt.hash, debt.handle).map(|it| state.slot(it.handle));
        let Some(debtor) = debtor.filter(|slot| owed > 0 && !slot.is_pinned()) else { return true };
        let (weight, mut appraisal) = (debtor.weight(), state.policy.appraise(debtor));
        drop(state);
        // A key that keeps coming back ages the residents by its weight, so that it outlasts any that
        // are out of use. A stranger ages them as any entry does, or a run of strangers would too.
        let usual = self.budget.used().saturating_sub(weight) / (self.len() as u64).max(2);
        let elapsed = if appraisal.is_known() { weight } else { usual.min(weight) };
        for shard in self.shards.iter() {
            let spared = ptr::eq(shard, home).then_some(debt);
            self.writer(shard, now).sparing(spared, |writer, _| {
                let state = &mut *writer.state;
                let is_other = |&handle: &Handle| spared.is_none_or(|debt| debt.handle != handle);
                let others = state.table.handles().filter(is_other);
                state.policy.testify(&mut appraisal, others, state.slab.slots());
                state.policy.elapse(elapsed / self.shards.len() as u64);
            });
            while appraisal.is_known() && shard.lock().policy.age_some() {}
        }
        appraisal.outweighs(owed)
    }

    /// The turn of a new entry of `weight`, in a cache that evicts by recency. Where entries are
    /// alike, a shard's size says enough, and time stands still.
    #[inline(never)]
    pub(super) fn next_turn(&self, weight: u64) -> Turn {
        let inserted = self.has_unequal_entries().then(|| self.budget.note_insert(weight));
        Turn::new(inserted.unwrap_or(0), self.budget.max())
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

    /// The worth of a shard's next victim. Between equals, the heavier shard bids lower.
    fn bid(
        &self,
        shard: &Shard<K, V, P::Lock>,
        spared: Option<Debt>,
        news: Option<Arrival>,
        now: Tick,
    ) -> Option<(Bid, Reverse<u64>)> {
        self.writer(shard, now).sparing(spared, |writer, incoming| {
            let state = &mut *writer.state;
            if self.config.by_recency && self.has_unequal_entries() {
                state.policy.set_turn(Turn::new(self.budget.inserted(), self.budget.max()));
            }
            if let Some(arrival) = news.filter(|_| state.len > 0) {
                state.policy.hear_of(arrival, state.len);
            }
            let bid = state.policy.bid(state.len, incoming, state.slab.slots())?;
            Some((bid, Reverse(state.policy.evictable())))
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

    /// Removes expired entries, then those worth least, while there is `excess` weight that is not
    /// pinned.
    #[cold]
    pub(super) fn evict_while(&self, excess: impl Fn() -> u64, now: Tick) {
        let mut cleanups = Cleanups::default();
        while excess() > 0 && self.budget.used() > self.budget.pinned() {
            let due =
                self.shards.iter().find(|shard| shard.gauges.due.load(Ordering::Relaxed) <= now.0);
            let bid = |shard| Some((self.bid(shard, None, None, now)?, shard));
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
            && !(WEIGHTED && engine.is_heavy(weight))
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
        let slots = state.slab.slots().weighted(WEIGHTED);
        let loser = state.policy.evict(state.len, incoming, slots)?;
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

    /// The entry that brought `debt` in this hold. It may have expired since, but is not reclaimed.
    /// Lending the whole writer would make every write copy it.
    #[inline(never)]
    pub(super) fn debtor(state: &State<K, V, P::Lock>, debt: Debt) -> Debtor {
        let slot = state.slot(debt.handle);
        Debtor { weight: slot.weight(), density: Density::of(slot) }
    }

    /// Evicts a heavy debtor that is not worth its room.
    #[cold]
    fn reject_debtor(&mut self, debt: Debt) {
        let state = &mut *self.state;
        if let Some(position) = state.table.locate(debt.hash, debt.handle) {
            state.policy.reject_heavy(state.slab.slots().get(position.handle));
        }
        self.evict_debtor(debt);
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
        let place = state.policy.remove(slots.get(position.handle), slots);
        let incoming = if place.is_in_window() { state.slot(position.handle).weight() } else { 0 };
        let result = act(self, incoming);
        let state = &mut *self.state;
        let slots = state.slab.slots();
        state.policy.restore(slots.get(position.handle), slots);
        result
    }
}
