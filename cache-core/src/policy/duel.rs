//! Picks the entry that must leave.
//!
//! The window's head (the candidate) duels probation's head (the victim). The
//! candidate wins if its past has more uses than the victim's, or a later one: it was then wanted
//! twice while the victim lay idle. The first rule keeps what is popular, the second follows a
//! change at once, and by neither does one key of a loop displace another.

use rand_xoshiro::rand_core::Rng;

use super::Policy;
use super::history::Exit;
use super::sketch::{FRESH, Record};
use crate::raw::directory::Slots;
use crate::raw::slot::Segment::{Probation, Protected, Returning, Window};
use crate::raw::slot::Slot;

/// Entries passed over in one search, which bounds the time under the lock.
const MAX_HOPS: u32 = 128;
/// Protected may weigh this many times as much as probation.
const PROTECTED_PER_PROBATION: u64 = 3;
/// A candidate this frequent wins one lost duel in [`LUCKY_ODDS`], so that keys that collide with
/// a victim cannot hold it in place for ever.
const LUCKY_USES: u8 = 5;
const LUCKY_ODDS: u32 = 128;

/// An entry is idle after more ticks than this, which make one and a half shardfuls.
const LEFTOVER_TICKS: u8 = 3;
/// A heavier stranger than the share over this would push out more than idle entries.
const GAMBLES_PER_SHARE: u64 = 256;

/// Who must leave.
enum Verdict<'a> {
    Reject {
        candidate: Slot<'a>,
    },
    /// A candidate of which the sketch has just been found to know nothing.
    RejectStranger {
        candidate: Slot<'a>,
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
    /// Picks the entry that must make room for `incoming` weight. The caller removes it.
    #[inline(always)]
    pub(crate) fn evict<'a>(&mut self, incoming: u64, slots: Slots<'a>) -> Option<Slot<'a>> {
        let (loser, exit) = match self.judge(incoming, slots)? {
            Verdict::Reject { candidate } => {
                self.count(candidate, 1);
                (candidate, Exit::Rejected)
            }
            Verdict::RejectStranger { candidate } => {
                self.history.count_first(candidate.header().hash, candidate.weight(), self.share);
                (candidate, Exit::Rejected)
            }
            Verdict::Admit { candidate, victim } => {
                let past = self.history.record(candidate.header().hash);
                if past.uses == 1 && past.freshness >= FRESH - 1 {
                    self.window_target.note_latecomer(candidate.weight(), self.share);
                }
                self.admit(candidate, slots);
                (victim, Exit::Evicted)
            }
            Verdict::Evict { victim } => (victim, Exit::Evicted),
        };
        self.history.remember(loser.header().hash, exit, loser.weight(), self.share);
        Some(loser)
    }

    /// The worth of the entry that [`Self::evict`] would pick, to compare with other shards'.
    ///
    /// `elapsed` weight ages the sketch, which in a shard of few entries may see no other traffic.
    pub(crate) fn bid(&mut self, incoming: u64, elapsed: u64, slots: Slots<'_>) -> Option<u8> {
        let (Verdict::Reject { candidate: loser }
        | Verdict::RejectStranger { candidate: loser }
        | Verdict::Admit { victim: loser, .. }
        | Verdict::Evict { victim: loser }) = self.judge(incoming, slots)?;
        if elapsed > 0 {
            self.history.pass_time(1, elapsed, self.share);
        }
        let Record { uses, freshness } = self.history.record(loser.header().hash);
        Some(uses * (freshness + 1))
    }

    #[inline(always)]
    fn judge<'a>(&mut self, incoming: u64, slots: Slots<'a>) -> Option<Verdict<'a>> {
        Some(match (self.candidate(incoming, slots), self.victim(slots)) {
            (Some(candidate), Some(victim)) => self.duel(candidate, victim, slots),
            (Some(candidate), None) => Verdict::Reject { candidate },
            (None, Some(victim)) => Verdict::Evict { victim: self.unopposed(victim, slots) },
            (None, None) => match self.queue(Probation).head().or(self.queue(Protected).head()) {
                Some(head) => Verdict::Evict { victim: slots.get(head) },
                None => Verdict::Reject { candidate: slots.get(self.queue(Window).head()?) },
            },
        })
    }

    #[inline(always)]
    fn candidate<'a>(&mut self, incoming: u64, slots: Slots<'a>) -> Option<Slot<'a>> {
        let mut head = slots.get(self.window_excess(incoming)?);
        for _ in 0..MAX_HOPS {
            let first_round = head.header().fate.is_unread();
            match head.take_hits() {
                0 => break,
                _ if first_round => {
                    self.history.count_burst(head.header().hash, head.weight(), self.share);
                }
                _ => self.count(head, 1),
            }
            self.queue_mut(Window).remove(head, slots);
            self.queue_mut(Window).push(head, slots);
            head = slots.get(self.queue(Window).head()?);
        }
        Some(head)
    }

    /// `None` if the main space is empty, or all that was looked at is in use.
    #[inline(always)]
    fn victim<'a>(&mut self, slots: Slots<'a>) -> Option<Slot<'a>> {
        for _ in 0..MAX_HOPS {
            let crowded = self.queue(Protected).weight()
                > self.queue(Probation).weight().saturating_mul(PROTECTED_PER_PROBATION);
            let head = slots.get(if crowded {
                self.queue(Protected).head()
            } else {
                self.queue(Probation).head()
            }?);
            let next = match head.take_hits() {
                0 if crowded => Probation,
                0 => return Some(head),
                hits => {
                    self.count(head, hits);
                    if !crowded {
                        self.window_target.note_promotion();
                    }
                    Protected
                }
            };
            self.move_to(head, next, slots);
        }
        None
    }

    /// Who leaves when there is no candidate. It is not a key that has just won its place, while
    /// idle ones remain.
    #[inline(never)]
    fn unopposed<'a>(&mut self, victim: Slot<'a>, slots: Slots<'a>) -> Slot<'a> {
        let record = self.history.record(victim.header().hash);
        if record.uses > 1 { self.idler_than(record, slots).unwrap_or(victim) } else { victim }
    }

    #[inline(always)]
    fn duel<'a>(&mut self, candidate: Slot<'a>, victim: Slot<'a>, slots: Slots<'a>) -> Verdict<'a> {
        let admit = |victim| Verdict::Admit { candidate, victim };
        if candidate.header().segment.get() == Returning {
            return admit(victim);
        }
        let past = self.history.record(candidate.header().hash);
        if past != Record::default() {
            return self
                .beaten_by(past, victim, slots)
                .map_or(Verdict::Reject { candidate }, admit);
        }
        let may_gamble = (2..=self.share / GAMBLES_PER_SHARE).contains(&candidate.weight());
        if may_gamble && self.has_leftovers(victim, slots) {
            return self.leftover(victim, slots).map_or(Verdict::Reject { candidate }, admit);
        }
        Verdict::RejectStranger { candidate }
    }

    /// The entry that a candidate with this `past` beats, if any.
    #[inline(always)]
    fn beaten_by<'a>(
        &mut self,
        past: Record,
        victim: Slot<'a>,
        slots: Slots<'a>,
    ) -> Option<Slot<'a>> {
        let rival = self.history.record(victim.header().hash);
        if past.uses > rival.uses
            || past.freshness > rival.freshness
            || past.uses >= LUCKY_USES && self.is_lucky(slots)
        {
            Some(victim)
        } else if past.freshness > 0 {
            let idler = self.idler_than(past, slots);
            if idler.is_none() {
                // A victim that stayed at the head would shield the idle entries behind it.
                self.move_to(victim, Probation, slots);
            }
            idler
        } else {
            None
        }
    }

    /// Whether [`Self::leftover`] is worth a call.
    #[inline(always)]
    fn has_leftovers(&self, victim: Slot<'_>, slots: Slots<'_>) -> bool {
        let is_light = |slot: Slot<'_>| self.history.is_far_lighter(slot.weight());
        is_light(victim)
            || self.queue(Protected).head().is_some_and(|head| is_light(slots.get(head)))
    }

    /// An idle entry that is far lighter than what comes in now. Strangers win no other duel, so
    /// without this a workload that has ended would keep whatever room the next does not need, and
    /// light entries cost the most beside their weight.
    #[inline(never)]
    fn leftover<'a>(&mut self, victim: Slot<'a>, slots: Slots<'a>) -> Option<Slot<'a>> {
        let idle = Record { uses: 0, freshness: FRESH - LEFTOVER_TICKS };
        if self.history.is_far_lighter(victim.weight())
            && self.history.record(victim.header().hash).freshness < idle.freshness
        {
            return Some(victim);
        }
        let oldest = slots.get(self.queue(Protected).head()?);
        if !self.history.is_far_lighter(oldest.weight()) {
            return None;
        }
        self.idler_than(idle, slots).filter(|idler| self.history.is_far_lighter(idler.weight()))
    }

    /// Protected's oldest entry, if it has been idle for longer than the key of `record`. Without
    /// this look, a set that has gone out of use would leave only as fast as others are promoted.
    #[inline(never)]
    fn idler_than<'a>(&mut self, record: Record, slots: Slots<'a>) -> Option<Slot<'a>> {
        for _ in 0..MAX_HOPS {
            let oldest = slots.get(self.queue(Protected).head()?);
            match oldest.take_hits() {
                0 => {
                    let own = self.history.record(oldest.header().hash);
                    return (own.freshness < record.freshness).then_some(oldest);
                }
                hits => self.count(oldest, hits),
            }
            self.move_to(oldest, Protected, slots);
        }
        None
    }

    /// Keys that collide could also keep probation churning while idle entries sit in protected, so
    /// a lucky draw gives protected's head its turn as well.
    fn is_lucky(&mut self, slots: Slots<'_>) -> bool {
        let lucky = self.rng.next_u32().is_multiple_of(LUCKY_ODDS);
        if let Some(head) = self.queue(Protected).head().filter(|_| lucky) {
            self.move_to(slots.get(head), Probation, slots);
        }
        lucky
    }
}
