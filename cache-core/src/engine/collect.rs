//! Gets a shard's memory back: drops what it has retired, and shrinks what its entries have left.
//!
//! A write does this for its own shard when a batch is full. Whatever a reader holds up is left, and the
//! shard is listed as [untidy](super::tidy).

use core::sync::atomic::Ordering;

use super::Engine;
use super::reclaim::{Amount, Announced, Collection, Goal};
use super::shard::{Collected, Reports, Shard, State};
use super::shrink::Thoroughness;
use crate::platform::{Platform, Threads};
use crate::raw::blob::is_bytes;
use crate::raw::lock::Locked;
use crate::raw::payload::needs_drop;

/// Values that await their drop stay under a 32nd of the contents. The quota is a smaller part, since the
/// contents may fall by as much before it is worked out again.
const CONTENTS_PER_WAITING: u32 = 34;
/// Where only slots wait, more of them may.
const CONTENTS_PER_WAITING_SLOT: u32 = 8;
/// They may always be this many, if they take no more than [`FEW_BYTES`].
const FEW_SLOTS: usize = 48;
const FEW_BYTES: usize = 2048;
/// In a cache of bytes, what waits comes out of the budget.
const BUDGET_PER_WAITING_BYTE: u64 = 100;

/// What a collection could not get back.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Leftover {
    Nothing,
    /// Entries or tables that a reader or the listener still has.
    Held,
    /// More pages than a shard may keep, which only eviction can mend.
    Pages,
}

/// One hold of a shard's lock.
pub(super) type Hold<'e, K, V, R> = Locked<'e, R, State<K, V, R>>;

/// A shard's lock, which a caller either waits for or only tries.
pub(super) trait Locker<'e, K: 'e, V: 'e, P: Platform>:
    Fn() -> Option<Hold<'e, K, V, P::Lock>>
{
}

impl<'e, K: 'e, V: 'e, P: Platform, F> Locker<'e, K, V, P> for F where
    F: Fn() -> Option<Hold<'e, K, V, P::Lock>>
{
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// A write's share of the upkeep, when its shard has called for some.
    #[inline(never)]
    pub(super) fn reclaim_after_write(&self, shard: &Shard<K, V, P::Lock>, goal: Goal) {
        if self.reclaim(shard, goal) == Leftover::Pages {
            self.evict_for_page(shard, self.now());
            self.reclaim(shard, Goal::Everything);
        }
        // Or writes to a few keys would leave the other shards' expired entries.
        if self.is_timed() && self.platform.threads().may_block_in_reads() {
            let now = self.recent_time();
            if self.has_timers_due(now) {
                self.expire_some(now);
            }
        }
        if self.tidier.has_work() {
            self.tidy(Some(shard.index));
        }
    }

    /// Drops a shard's retired entries, as far as `goal`. It waits for no reader.
    #[inline(never)]
    pub(super) fn reclaim(&self, shard: &Shard<K, V, P::Lock>, goal: Goal) -> Leftover {
        /// Gives the slots back even if a destructor panics.
        struct Borrowed<'e, K, V, P: Platform>(
            &'e Engine<K, V, P>,
            &'e Shard<K, V, P::Lock>,
            Collected,
        );

        impl<K, V, P: Platform> Drop for Borrowed<'_, K, V, P> {
            #[inline]
            fn drop(&mut self) {
                if !self.2.is_empty() {
                    self.0.take_back(self.1, &mut self.1.lock(), &mut self.2);
                }
            }
        }

        let mut borrowed = Borrowed(self, shard, Collected::default());
        self.collect(shard, goal, &mut borrowed.2, || Some(shard.lock()))
            .expect("it waits for the lock")
    }

    /// [`Self::reclaim`], which stops with `None` if `lock` fails. Whatever is then in `collected`, which
    /// starts empty, is still to be [taken back](Self::take_back).
    #[inline(always)]
    pub(super) fn collect<'e>(
        &'e self,
        shard: &'e Shard<K, V, P::Lock>,
        goal: Goal,
        collected: &mut Collected,
        lock: impl Locker<'e, K, V, P>,
    ) -> Option<Leftover> {
        let mut state = lock()?;
        // A page comes back only with the last of its slots.
        let goal = if self.wants_compaction(&state) { Goal::Everything } else { goal };
        let (quota, readers, State { retired, slab, .. }) =
            (self.quota(&state), &self.readers, &mut *state);
        match retired.collect(
            goal,
            quota,
            readers.has_open_lanes(),
            || readers.stamp(),
            slab.slots(),
        ) {
            Collection::Drop { entries, amount, epoch } => {
                *collected = state.lend((entries, amount, epoch), self.reports());
            }
            Collection::Ask(epoch) => {
                drop(state);
                readers.ask(epoch);
                return Some(Leftover::Nothing);
            }
        }
        let has_only_slots = !needs_drop::<K, V>() && self.config.listener.is_none();
        if has_only_slots && readers.is_over(collected.epoch) {
            collected.count_as_emptied();
        } else if collected.has_whole() {
            drop(state);
            self.empty(shard, collected, has_only_slots);
            state = lock()?;
        }
        self.take_back(shard, &mut state, collected);

        let kept =
            if goal == Goal::Everything || is_bytes::<K, V>() { 0 } else { state.most_spare() };
        while !state.release_spare(kept) {
            drop(state);
            state = lock()?;
        }
        if self.is_oversized(&state) || state.outgrown.oldest().is_some() {
            drop(state);
            state = self.shrink(shard, Thoroughness::Step, lock)?;
        }
        self.note_tidiness(shard, &state);
        Some(if Self::is_past_limit(&state) {
            Leftover::Pages
        } else if state.is_held_up() {
            Leftover::Held
        } else {
            Leftover::Nothing
        })
    }

    #[inline(always)]
    fn empty(&self, shard: &Shard<K, V, P::Lock>, collected: &mut Collected, has_only_slots: bool) {
        let announced = match self.readers.is_over(collected.epoch) {
            true => Some(Announced::default()),
            false => self.readers.pass(collected.epoch, shard.id(), self.platform.threads()),
        };
        match announced {
            Some(announced) if has_only_slots && announced.is_empty() => {
                collected.count_as_emptied()
            }
            Some(announced) => {
                shard.empty(collected, |entry| self.readers.holds(announced, shard.id(), entry))
            }
            None => {}
        }
    }

    /// `state` is that of `shard`, from which `collected` came.
    #[inline]
    pub(super) fn take_back(
        &self,
        shard: &Shard<K, V, P::Lock>,
        state: &mut State<K, V, P::Lock>,
        collected: &mut Collected,
    ) {
        state.take_back(collected);
        if state.is_held_up() {
            self.note_tidiness(shard, state);
        }
    }

    #[inline]
    fn reports(&self) -> Reports {
        let is_backlogged =
            self.config.listener.is_some() && self.has_backlog.load(Ordering::Relaxed);
        if is_backlogged { Reports::Backlogged } else { Reports::Prompt }
    }

    /// How much of what a shard has removed may wait.
    #[inline]
    fn quota(&self, state: &State<K, V, P::Lock>) -> Amount {
        if core::mem::needs_drop::<(K, V)>() && !is_bytes::<K, V>() {
            let weight =
                self.is_weighted().then(|| state.policy.weight() / u64::from(CONTENTS_PER_WAITING));
            return Amount {
                len: state.len / CONTENTS_PER_WAITING,
                weight: weight.unwrap_or(u64::MAX),
            };
        }
        let few = if cfg!(loom) {
            0
        } else {
            FEW_SLOTS.min(FEW_BYTES / size_of::<(K, V)>().max(1)) as u32
        };
        let weight =
            if is_bytes::<K, V>() { self.share() / BUDGET_PER_WAITING_BYTE } else { u64::MAX };
        Amount { len: few.max(state.len / CONTENTS_PER_WAITING_SLOT), weight }
    }
}
