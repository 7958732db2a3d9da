//! Tells a bad row from an outage, and so chooses what the flusher sends next. It does no I/O.
//!
//! A failed batch is bisected. A row that fails on its own becomes a *suspect*, and is kept out of
//! batches. That proves nothing yet, since the store may be down. The proof is a *witness*: another
//! row that the store takes with little ado. Suspects are retried right after each, and get a
//! *strike* if they fail. One with enough strikes is tried a few last times, and given up.
//!
//! In an outage nothing is taken, so nothing is given up. A run of failures slows the flusher to one
//! row for each back-off. A suspect that goes through after all is a *recovery*. It shows that the
//! store fails by itself, and voids every strike.

use std::collections::VecDeque;

use super::pending::Serial;

/// Witnessed refusals after which a row is given up, the first refusal included.
const STRIKES: u32 = 3;
/// The same, once a row with a witnessed refusal has gone through.
const STRIKES_IF_FLAKY: u32 = 8;
/// The suspects that are retried after a success, and the most failures that a witness may follow.
const RETRIED: usize = 4;
/// Tries in a row before giving up. They outlast any run of failures between two witnesses, so a
/// store that fails in a cycle loses nothing.
const LAST_TRIES: u32 = 2 * RETRIED as u32;
/// The most of those, for a store that may be failing most calls at random.
const MOST_LAST_TRIES: u64 = 64;
/// Steps of the golden ratio reach every suspect, and fall in with no cycle of the store's.
const GOLDEN_STEP: u32 = 0x9e37_79b9;
/// After this many failures in a row, bisecting waits until a probe shows that the store is up.
const PROBE_AFTER: u32 = 3;
/// After this many, the store is taken to be down.
const DOWN_AFTER: u32 = 16;
/// While there are suspects, the other rows are spread over up to this many calls, as witnesses.
const MOST_WITNESSES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Next {
    /// A batch of this many of the oldest rows.
    Batch(usize),
    /// The oldest row.
    Oldest,
    /// The row for the nth probe since the last success.
    Probe(u32),
    /// The change of a writer that waits for room, which may be the only witness to be had.
    Blocked(u32),
    Suspect {
        index: usize,
        serial: Serial,
    },
}

#[derive(Clone, Copy)]
struct Suspect {
    serial: Serial,
    version: Serial,
    strikes: u32,
    /// As of its last refusal.
    seen: Successes,
}

#[derive(Clone, Copy, Default)]
struct Successes {
    all: u64,
    witnesses: u64,
    recoveries: u64,
}

#[derive(Default)]
pub(super) struct Isolation {
    /// The most rows in the next batch. It halves with a failure, and doubles with a success.
    window: Option<usize>,
    /// This many of the oldest rows are left of a batch that failed.
    doubted: usize,
    suspects: VecDeque<Suspect>,
    /// The fraction of the suspects at which the last back-off's try was made.
    cursor: u32,
    successes: Successes,
    flaky: bool,
    /// The rows given up since the last recovery.
    given_up: u32,
    /// These three count from the last success. A suspect's failure is no news, and is left out.
    failures: u32,
    probes: u32,
    backoffs: u32,
}

impl Isolation {
    pub(super) fn is_down(&self) -> bool {
        self.failures >= DOWN_AFTER
    }

    /// How many back-offs have passed since the last success, if anything waits for another.
    pub(super) fn backoffs(&self) -> Option<u32> {
        (self.is_down() || !self.suspects.is_empty()).then_some(self.backoffs)
    }

    fn strikes_needed(&self) -> u32 {
        if self.flaky { STRIKES_IF_FLAKY } else { STRIKES }
    }

    /// How many last tries a row gets. Each refused row hints at a flaky store and adds some, and
    /// each that was given up takes some off.
    fn last_tries(&self) -> u32 {
        let refused = self.suspects.len() as u64 + self.successes.recoveries;
        let wary = (refused * 2 * u64::from(LAST_TRIES)).min(MOST_LAST_TRIES);
        (wary as u32).unbounded_shr(if self.flaky { 0 } else { self.given_up }).max(LAST_TRIES)
    }

    fn strikes(&self, suspect: &Suspect) -> u32 {
        if suspect.seen.recoveries == self.successes.recoveries { suspect.strikes } else { 0 }
    }

    fn suspect(&self, index: usize) -> Next {
        Next::Suspect { index, serial: self.suspects[index].serial }
    }

    /// A suspect to try at once: the store has just taken something, or these are its last tries.
    pub(super) fn retry(&self) -> Option<Next> {
        let is_due = |suspect| {
            self.strikes(suspect) >= self.strikes_needed() || suspect.seen.all < self.successes.all
        };
        let index = self.suspects.iter().take(RETRIED).position(is_due)?;
        (self.backoffs == 0).then(|| self.suspect(index))
    }

    /// Whether the last calls leave it open that the store is up.
    pub(super) fn wants_witness(&self, ready: usize) -> bool {
        !self.suspects.is_empty() && (ready == 0 || self.failures > 0)
    }

    /// What to send of `ready` rows that are due, in batches of up to `most`.
    pub(super) fn due(&mut self, ready: usize, most: usize) -> Next {
        // The first probe goes to the newest row. Bisecting would reach it with no witness left.
        if self.failures >= PROBE_AFTER
            || (self.failures == 1 && self.doubted == ready && ready > 1)
        {
            return Next::Probe(self.probe());
        }
        let witnesses = self.suspects.len() * self.strikes_needed() as usize;
        let share = ready.div_ceil(witnesses.clamp(1, MOST_WITNESSES));
        match self.window.map(|window| window.min(share)) {
            Some(..=1) => Next::Oldest,
            window => Next::Batch(window.unwrap_or(most).min(most)),
        }
    }

    fn probe(&mut self) -> u32 {
        self.probes = self.probes.wrapping_add(1);
        self.probes.wrapping_sub(1)
    }

    /// The one row to try after a back-off. Each kind has its turn, since all of another may be bad.
    pub(super) fn after_backoff(&mut self, ready: usize, blocked: usize) -> Next {
        self.backoffs = self.backoffs.saturating_add(1);
        match self.backoffs % 3 {
            2 if blocked > 0 => Next::Blocked(self.backoffs / 3),
            turn if self.suspects.is_empty() || (turn > 0 && ready > 0 && self.is_down()) => {
                Next::Probe(self.probe())
            }
            _ => {
                self.cursor = self.cursor.wrapping_add(GOLDEN_STEP);
                self.suspect(((u64::from(self.cursor) * self.suspects.len() as u64) >> 32) as usize)
            }
        }
    }

    /// Learns that the store took `count` rows. `version` is that of the first.
    pub(super) fn stored(&mut self, sent: Next, count: usize, version: Option<Serial>) {
        self.successes.all += 1;
        if let Next::Suspect { index, .. } = sent {
            // Those after it are the likeliest to be good too.
            self.suspects.rotate_left(index);
            if let Some(suspect) =
                self.suspects.pop_front().filter(|was| Some(was.version) == version)
            {
                self.flaky |= self.strikes(&suspect) > 1;
                self.given_up = 0;
                self.successes.recoveries += 1;
            }
        } else if self.failures as usize <= RETRIED {
            self.successes.witnesses += 1;
        }
        if let Next::Batch(_) | Next::Oldest = sent {
            self.doubted = self.doubted.saturating_sub(count);
            self.window = self.window.map(|window| match self.doubted {
                0 => window.max(1).saturating_mul(2),
                doubted => doubted / 2,
            });
        }
        (self.failures, self.probes, self.backoffs) = (0, 0, 0);
    }

    /// Learns that a batch of `count` rows failed, or a blocked writer's change.
    pub(super) fn failed(&mut self, sent: Next, count: usize) -> Verdict {
        self.failures = self.failures.saturating_add(1);
        if let Next::Batch(_) = sent {
            (self.doubted, self.window) = (count, Some(count / 2));
        }
        self.undecided()
    }

    /// Learns that the store refused one row of the queue on its own.
    pub(super) fn refused(&mut self, sent: Next, serial: Serial, version: Serial) -> Verdict {
        let new = Suspect { serial, version, strikes: 1, seen: self.successes };
        let Next::Suspect { index, .. } = sent else {
            self.failures = self.failures.saturating_add(1);
            (self.doubted, self.window) = (0, Some(1));
            self.suspects.push_back(new);
            return self.undecided();
        };
        let old = self.suspects[index];
        if old.version != version {
            // To the back, or a few hot keys would use up every witness.
            self.suspects.remove(index);
            self.suspects.push_back(new);
            return Verdict::Stalled;
        }
        let (strikes, needed) = (self.strikes(&old), self.strikes_needed());
        let witnessed = old.seen.witnesses < self.successes.witnesses;
        let struck = self.backoffs == 0 && (witnessed || strikes >= needed);
        self.suspects[index].strikes = (strikes + u32::from(struck)).max(1);
        self.suspects[index].seen = self.successes;
        if self.suspects[index].strikes < needed + self.last_tries() {
            return self.undecided();
        }
        self.suspects.remove(index);
        self.given_up = self.given_up.saturating_add(1);
        Verdict::Bad
    }

    fn undecided(&self) -> Verdict {
        if self.backoffs > 0 { Verdict::Stalled } else { Verdict::Open }
    }
}

/// What a failure comes to.
#[derive(PartialEq)]
pub(super) enum Verdict {
    /// A step of the search.
    Open,
    /// It came after a back-off, or the suspect's value was new, so an answer is no nearer.
    Stalled,
    /// The row is to be given up.
    Bad,
}
