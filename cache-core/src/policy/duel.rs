//! Picks the entry that must leave.
//!
//! The window's head (the candidate) duels probation's head (the victim). The
//! candidate wins if its past has more uses than the victim's, or a later one: it was then wanted
//! twice while the victim lay idle. The first rule keeps what is popular, the second follows a
//! change at once, and by neither does one key of a loop displace another.
//!
//! Where entries are unequal, the victim comes from the [class](super::classes) that is due, and
//! each side's uses count times its [`Density`].

use rand_xoshiro::rand_core::Rng;

use super::bidding::FEWEST_TO_CHOOSE;
use super::classes::ClassId;
use super::history::Exit;
use super::sketch::{FRESH, Record};
use super::worth::Density;
use super::{Order, Policy};
use crate::raw::directory::{Handle, Slots};
use crate::raw::slot::Segment::{Probation, Protected, Returning, Window};
use crate::raw::slot::Slot;

/// Entries passed over in one search, which bounds the time under the lock.
pub(super) const MAX_HOPS: u32 = 128;
/// Protected may weigh this many times as much as probation.
const PROTECTED_PER_PROBATION: u64 = 3;
/// A candidate this frequent wins one lost duel in [`LUCKY_ODDS`], so that keys that collide with
/// a victim cannot hold it in place for ever.
const LUCKY_USES: u8 = 5;
const LUCKY_ODDS: u32 = 128;
/// An entry is idle after more ticks than this, which make one and a half shardfuls.
pub(super) const LEFTOVER_TICKS: u8 = 3;

/// Who must leave.
enum Verdict<'a> {
    Reject {
        candidate: Slot<'a>,
    },
    /// A candidate of which the sketch has just been found to know nothing.
    RejectStranger {
        candidate: Slot<'a>,
        /// If the shard has classes.
        density: Option<Density>,
    },
    Admit {
        candidate: Slot<'a>,
        victim: Slot<'a>,
    },
    Evict {
        victim: Slot<'a>,
    },
}

impl Policy {
    /// Picks which of `len` entries must make room for `incoming` weight. The caller removes it.
    #[inline(always)]
    pub(crate) fn evict<'a>(
        &mut self,
        len: u32,
        incoming: u64,
        slots: Slots<'a>,
    ) -> Option<Slot<'a>> {
        let is_usual = || {
            len >= FEWEST_TO_CHOOSE
                && self.classes.next() != ClassId::NONE
                && self.classes.abandoned().is_none()
        };
        if slots.is_weighted() && !is_usual() {
            return self.evict_unusually(len, incoming, slots).map(|handle| slots.get(handle));
        }
        let verdict = self.judge(incoming, slots)?;
        Some(self.carry_out(verdict, slots))
    }

    #[inline(never)]
    fn evict_unusually(&mut self, len: u32, incoming: u64, slots: Slots<'_>) -> Option<Handle> {
        let loser = match self.order {
            Order::Recency(now) => self.least_recent(now, slots)?,
            _ if self.evicts_cheapest(len) => self.evict_cheapest(incoming, slots)?,
            _ => {
                let verdict = self.judge_leftovers_first(incoming, slots)?;
                self.carry_out(verdict, slots)
            }
        };
        Some(loser.handle())
    }

    /// Records a verdict, and returns its loser.
    #[inline(always)]
    fn carry_out<'a>(&mut self, verdict: Verdict<'a>, slots: Slots<'a>) -> Slot<'a> {
        let (loser, exit) = match verdict {
            Verdict::Reject { candidate } => {
                self.count(candidate, 1);
                if self.next_class(slots) != ClassId::NONE {
                    self.classes.note_arrival(Density::of(candidate), self.history.ticks());
                }
                (candidate, Exit::Rejected)
            }
            Verdict::RejectStranger { candidate, density } => {
                let (hash, weight) = (candidate.header().hash, candidate.weight());
                if let Some(density) = density {
                    self.classes.note_arrival(density, self.history.ticks());
                }
                // The usual verdict, so it has a copy of the rest that knows how the key left.
                self.history.count_first(hash, weight, self.share);
                self.history.remember(hash, Exit::Rejected, weight);
                return candidate;
            }
            Verdict::Admit { candidate, victim } => {
                let past = self.history.record(candidate.header().hash);
                if past.uses == 1 && past.freshness >= FRESH - 1 {
                    self.window_target.note_latecomer(candidate.weight(), self.share);
                }
                self.dismiss(victim);
                self.admit(candidate, slots);
                (victim, Exit::Evicted)
            }
            Verdict::Evict { victim } => {
                self.dismiss(victim);
                (victim, Exit::Evicted)
            }
        };
        self.history.remember(loser.header().hash, exit, loser.weight());
        loser
    }

    /// The entry that [`Self::evict`] would pick.
    pub(super) fn next_loser<'a>(&mut self, incoming: u64, slots: Slots<'a>) -> Option<Slot<'a>> {
        let (Verdict::Reject { candidate: loser }
        | Verdict::RejectStranger { candidate: loser, .. }
        | Verdict::Admit { victim: loser, .. }
        | Verdict::Evict { victim: loser }) = self.judge_leftovers_first(incoming, slots)?;
        Some(loser)
    }

    /// The class whose turn it is to offer a victim.
    #[inline(always)]
    pub(super) fn next_class(&self, slots: Slots<'_>) -> ClassId {
        if slots.is_weighted() { self.classes.next() } else { ClassId::NONE }
    }

    /// Notes that `victim` is about to leave the head of its queue.
    #[inline(always)]
    fn end_turn(&mut self, victim: Slot<'_>) {
        if victim.class() != ClassId::NONE {
            self.classes.advance(victim);
        }
    }

    /// Notes that `victim` is about to be evicted from the main space.
    #[inline(always)]
    pub(super) fn dismiss(&mut self, victim: Slot<'_>) {
        if victim.class() != ClassId::NONE {
            self.classes.note_eviction(victim.weight());
        }
        self.end_turn(victim);
    }

    #[inline(never)]
    fn judge_leftovers_first<'a>(
        &mut self,
        incoming: u64,
        slots: Slots<'a>,
    ) -> Option<Verdict<'a>> {
        if let Some(class) = self.classes.abandoned() {
            let candidate = self.candidate(incoming, slots);
            match (candidate, self.leftover(class, candidate, slots)) {
                (Some(candidate), Some(victim)) => {
                    return Some(Verdict::Admit { candidate, victim });
                }
                (None, Some(victim)) => return Some(Verdict::Evict { victim }),
                (_, None) => {}
            }
        }
        self.judge(incoming, slots)
    }

    #[inline(always)]
    fn judge<'a>(&mut self, incoming: u64, slots: Slots<'a>) -> Option<Verdict<'a>> {
        Some(match (self.candidate(incoming, slots), self.victim(None, slots)) {
            (Some(candidate), Some(victim)) => self.duel(candidate, victim, slots),
            (Some(candidate), None) => Verdict::Reject { candidate },
            (None, Some(victim)) => Verdict::Evict { victim: self.unopposed(victim, slots) },
            (None, None) => match self.any_head(slots)? {
                head if head.header().place.get().is_in_window() => {
                    Verdict::Reject { candidate: head }
                }
                head => Verdict::Evict { victim: head },
            },
        })
    }

    /// The last resort, when the window has no excess and the main space no victim.
    #[inline(always)]
    pub(super) fn any_head<'a>(&self, slots: Slots<'a>) -> Option<Slot<'a>> {
        let head = |segment| self.main(self.next_class(slots), segment).head();
        Some(slots.get(head(Probation).or(head(Protected)).or(self.queue(Window).head())?))
    }

    #[inline(always)]
    pub(super) fn candidate<'a>(&mut self, incoming: u64, slots: Slots<'a>) -> Option<Slot<'a>> {
        let mut head = slots.get(self.window_excess(incoming)?);
        for _ in 0..MAX_HOPS {
            if !self.renew_if_hit(head, slots) {
                break;
            }
            head = slots.get(self.queue(Window).head()?);
        }
        Some(head)
    }

    /// Gives an entry of the window another round if it has been hit, and says whether it had.
    #[inline(always)]
    pub(super) fn renew_if_hit(&mut self, slot: Slot<'_>, slots: Slots<'_>) -> bool {
        let was_hit = self.settle_in_window(slot);
        if was_hit {
            self.queue_mut(Window).remove(slot, slots);
            self.queue_mut(Window).push(slot, slots);
        }
        was_hit
    }

    /// Counts any hits of an entry of the window as one use, and says whether it had any.
    #[inline(always)]
    pub(super) fn settle_in_window(&mut self, slot: Slot<'_>) -> bool {
        let first_round = slot.header().fate.is_unread();
        match slot.take_hits() {
            0 => return false,
            _ if first_round => {
                self.history.count_burst(slot.header().hash, slot.weight(), self.share);
            }
            _ => self.count(slot, 1),
        }
        true
    }

    /// The victim `of` one class, or by default of whichever is due. `None` if there are no entries,
    /// or all that were looked at are in use.
    #[inline(always)]
    pub(super) fn victim<'a>(&mut self, of: Option<ClassId>, slots: Slots<'a>) -> Option<Slot<'a>> {
        for _ in 0..MAX_HOPS {
            let class = of.unwrap_or(self.next_class(slots));
            let (probation, protected) = (self.main(class, Probation), self.main(class, Protected));
            let crowded =
                protected.weight() > probation.weight().saturating_mul(PROTECTED_PER_PROBATION);
            let head = slots.get(if crowded { protected.head() } else { probation.head() }?);
            let next = match head.take_hits() {
                0 if crowded => Probation,
                0 => return Some(head),
                hits => {
                    self.settle(head, hits);
                    if !crowded {
                        self.window_target.note_promotion();
                        self.end_turn(head);
                    }
                    Protected
                }
            };
            self.requeue(head, next, slots);
        }
        None
    }

    /// Counts the hits of an entry of the main space.
    #[inline(always)]
    fn settle(&mut self, slot: Slot<'_>, hits: u8) {
        self.count(slot, hits);
        if slot.class() != ClassId::NONE {
            self.classes.note_use(slot.class(), self.history.ticks());
        }
    }

    /// Who leaves when there is no candidate. It is not a key that has just won its place, while
    /// idle ones remain.
    #[inline(never)]
    fn unopposed<'a>(&mut self, victim: Slot<'a>, slots: Slots<'a>) -> Slot<'a> {
        let record = self.history.record(victim.header().hash);
        if record.uses <= 1 {
            return victim;
        }
        self.idler_than(record, victim.class(), slots).unwrap_or(victim)
    }

    #[inline(always)]
    fn duel<'a>(&mut self, candidate: Slot<'a>, victim: Slot<'a>, slots: Slots<'a>) -> Verdict<'a> {
        let admit = |victim| Verdict::Admit { candidate, victim };
        if candidate.header().place.get() == Returning.into() {
            return admit(victim);
        }
        let past = self.history.record(candidate.header().hash);
        if past != Record::default() {
            return self
                .beaten_by(candidate, past, victim, slots)
                .map_or(Verdict::Reject { candidate }, admit);
        }
        // To win, a stranger must belong in a denser class.
        let density = (victim.class() != ClassId::NONE).then(|| Density::of(candidate));
        if density.is_some_and(|density| density.rank() > self.classes.rank(victim.class()))
            && outranks((candidate, past), (victim, self.history.record(victim.header().hash)))
        {
            return admit(victim);
        }
        Verdict::RejectStranger { candidate, density }
    }

    /// The entry that a candidate with this `past` beats, if any.
    #[inline(always)]
    fn beaten_by<'a>(
        &mut self,
        candidate: Slot<'a>,
        past: Record,
        victim: Slot<'a>,
        slots: Slots<'a>,
    ) -> Option<Slot<'a>> {
        let rival = self.history.record(victim.header().hash);
        if outranks((candidate, past), (victim, rival))
            || past.freshness > rival.freshness
            || past.uses >= LUCKY_USES && self.is_lucky(victim.class(), slots)
        {
            Some(victim)
        } else if past.freshness > 0 {
            let idler = self.idler_than(past, victim.class(), slots);
            if idler.is_none() {
                // A victim that stayed at the head would shield the idle entries behind it.
                self.end_turn(victim);
                self.requeue(victim, Probation, slots);
            }
            idler
        } else {
            None
        }
    }

    /// An entry of an abandoned class that has been idle for long, or since before the candidate's
    /// last use. Even a stranger beats it: a workload that has ended would otherwise keep whatever
    /// room the next does not need.
    #[inline(never)]
    fn leftover<'a>(
        &mut self,
        class: ClassId,
        candidate: Option<Slot<'a>>,
        slots: Slots<'a>,
    ) -> Option<Slot<'a>> {
        let past = candidate.map(|it| self.history.record(it.header().hash)).unwrap_or_default();
        let idle = Record { uses: 0, freshness: past.freshness.max(FRESH - LEFTOVER_TICKS) };
        let victim = self.victim(Some(class), slots)?;
        if self.history.record(victim.header().hash).freshness < idle.freshness {
            return Some(victim);
        }
        self.idler_than(idle, class, slots)
    }

    /// Protected's oldest entry, if it has been idle for longer than the key of `record`. Without
    /// this look, a set that has gone out of use would leave only as fast as others are promoted.
    #[inline(never)]
    fn idler_than<'a>(
        &mut self,
        record: Record,
        class: ClassId,
        slots: Slots<'a>,
    ) -> Option<Slot<'a>> {
        for _ in 0..MAX_HOPS {
            let oldest = slots.get(self.main(class, Protected).head()?);
            match oldest.take_hits() {
                0 => {
                    let own = self.history.record(oldest.header().hash);
                    return (own.freshness < record.freshness).then_some(oldest);
                }
                hits => self.settle(oldest, hits),
            }
            self.requeue(oldest, Protected, slots);
        }
        None
    }

    /// Keys that collide could also keep probation churning while idle entries sit in protected, so
    /// a lucky draw gives protected's head its turn as well.
    fn is_lucky(&mut self, class: ClassId, slots: Slots<'_>) -> bool {
        let lucky = self.rng.next_u32().is_multiple_of(LUCKY_ODDS);
        if let Some(head) = self.main(class, Protected).head().filter(|_| lucky) {
            self.requeue(slots.get(head), Probation, slots);
        }
        lucky
    }
}

/// Whether a candidate's uses are worth more than a victim's. Each gets one for free, so that
/// density counts for a key with no record too.
#[inline(always)]
fn outranks(candidate: (Slot<'_>, Record), victim: (Slot<'_>, Record)) -> bool {
    let worth = |(slot, record): (_, Record)| f32::from(record.uses + 1) * Density::of(slot).0;
    match victim.0.class() {
        ClassId::NONE => candidate.1.uses > victim.1.uses,
        _ => worth(candidate) > worth(victim),
    }
}
