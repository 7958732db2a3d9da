//! One shard's removed entries, and the bound on how many of them await their drop.
//!
//! ```text
//! open batch --full--> sealed batch --next one full--> taken by a call, which drops it
//! ```
//!
//! The three together stay within a quota that follows the shard's contents, and each gets a third. A
//! call that is preempted with its batch leaves the others less, until each write drops its own.

use core::mem::take;

use super::readers::Epoch;
use crate::raw::directory::Slots;
use crate::raw::list::Chain;
use crate::raw::slot::Slot;

/// A larger batch saves nothing more, and its slots go cold before they are used again.
const MAX_BATCH: u32 = 128;
/// A smaller batch is wanted back too soon for readers to be asked ahead.
const FEWEST_TO_ASK_AHEAD: u32 = 4;

/// How much of a shard's retired memory to get back.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    WithinQuota,
    Everything,
}

/// A number of entries and their weight, which is zero in a cache that counts entries.
#[derive(Clone, Copy, Default)]
pub(crate) struct Amount {
    pub(crate) len: u32,
    pub(crate) weight: u64,
}

impl Amount {
    #[inline]
    fn plus(self, other: Self) -> Self {
        Self { len: self.len + other.len, weight: self.weight.saturating_add(other.weight) }
    }

    #[inline]
    fn minus(self, other: Self) -> Self {
        Self {
            len: self.len.saturating_sub(other.len),
            weight: self.weight.saturating_sub(other.weight),
        }
    }

    #[inline]
    fn is_within(self, limit: Self) -> bool {
        self.len <= limit.len && self.weight <= limit.weight
    }
}

#[derive(Default)]
struct Batch {
    entries: Chain,
    weight: u64,
}

impl Batch {
    #[inline]
    fn amount(&self) -> Amount {
        Amount { len: self.entries.len(), weight: self.weight }
    }
}

/// What a shard's retired entries need next.
pub(crate) enum Collection {
    /// Readers should report this epoch, which will be wanted soon.
    Ask(Epoch),
    /// These entries, if any, are to be dropped, and then [accounted for](Retired::dropped).
    Drop { entries: Chain, amount: Amount, epoch: Epoch },
}

/// The fields of every write come first.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Retired {
    open: Batch,
    /// When the open batch reaches this, a collection is due. Reaching the weight zeroes the length,
    /// so that every write need only check that.
    trigger: Amount,
    sealed: Batch,
    epoch: Epoch,
    /// What calls have taken, and not dropped yet.
    taken: Amount,
    quota: Amount,
    next: Step,
}

/// What the next collection is for.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Ask,
    #[default]
    Drop,
    /// Memory is short, so nothing may wait.
    DropAll,
}

impl Retired {
    pub(crate) fn new() -> Self {
        Self { trigger: Amount { len: 1, weight: 1 }, ..Self::default() }
    }

    #[inline]
    pub(crate) fn push(&mut self, slot: Slot<'_>) {
        self.open.entries.push(slot);
        if let Some(&weight) = slot.stored_weight() {
            self.open.weight = self.open.weight.saturating_add(weight);
            if self.open.weight >= self.trigger.weight {
                self.trigger.len = 0;
            }
        }
    }

    #[inline]
    pub(crate) fn needs_collect(&self) -> bool {
        self.open.entries.len() >= self.trigger.len
    }

    /// Has the write in progress collect.
    pub(crate) fn collect_soon(&mut self) {
        (self.next, self.trigger) = (self.next.max(Step::Drop), Amount::default());
    }

    /// Has the write in progress take everything.
    pub(crate) fn hurry(&mut self) {
        (self.next, self.trigger) = (Step::DropAll, Amount::default());
    }

    /// The size of a batch.
    #[inline]
    pub(crate) fn batch(&self) -> Amount {
        Amount { len: (self.quota.len / 3).min(MAX_BATCH), weight: self.quota.weight / 3 }
    }

    /// What the open batch may hold.
    #[inline]
    fn allowance(&self) -> Amount {
        let (room, batch) =
            (self.quota.minus(self.taken).minus(self.sealed.amount()), self.batch());
        Amount { len: room.len.min(batch.len), weight: room.weight.min(batch.weight) }
    }

    #[inline]
    fn set_trigger(&mut self) {
        let Amount { len, weight } = self.allowance();
        let halvings = u32::from(self.next == Step::Ask);
        self.trigger = Amount { len: (len >> halvings) + 1, weight: (weight >> halvings) + 1 };
        if self.next == Step::DropAll || self.open.weight >= self.trigger.weight {
            self.trigger.len = 0;
        }
    }

    /// Takes the sealed batch if the open one is full, and that as well if it may not wait. `stamp`
    /// gives the epoch of all that is retired.
    #[inline]
    pub(crate) fn collect(
        &mut self,
        goal: Goal,
        quota: Amount,
        has_open_lanes: bool,
        stamp: impl FnOnce() -> Epoch,
        slots: Slots<'_>,
    ) -> Collection {
        self.quota = quota;
        let step = take(&mut self.next);
        let is_hurried = goal == Goal::Everything || step == Step::DropAll;
        let all = self.taken.plus(self.sealed.amount()).plus(self.open.amount());
        let may_wait = !is_hurried && all.is_within(quota);
        if may_wait && self.open.amount().is_within(self.allowance()) {
            self.set_trigger();
            return match step {
                Step::Ask => Collection::Ask(self.epoch),
                _ => Collection::Drop {
                    entries: Chain::default(),
                    amount: Amount::default(),
                    epoch: Epoch::default(),
                },
            };
        }
        let (mut due, mut epoch) = (take(&mut self.sealed), self.epoch);
        if !self.open.entries.is_empty() {
            self.epoch = stamp();
            let open = take(&mut self.open);
            if may_wait {
                self.sealed = open;
                if has_open_lanes && self.batch().len >= FEWEST_TO_ASK_AHEAD {
                    self.next = Step::Ask;
                }
            } else {
                (due.weight, epoch) = (due.weight.saturating_add(open.weight), self.epoch);
                due.entries.append(open.entries, slots);
            }
        }
        let amount = due.amount();
        self.taken = self.taken.plus(amount);
        self.set_trigger();
        Collection::Drop { entries: due.entries, amount, epoch }
    }

    /// Accounts for what [`Self::collect`] gave out.
    #[inline]
    pub(crate) fn dropped(&mut self, amount: Amount) {
        self.taken = self.taken.minus(amount);
        self.set_trigger();
    }

    pub(crate) fn chains(&self) -> [&Chain; 2] {
        [&self.open.entries, &self.sealed.entries]
    }
}
