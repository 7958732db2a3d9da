//! Reads, modifies and writes one key, with no lock held while the closure runs.
//!
//! A run takes a ticket, reads the value and calls the closure. A write in between revokes the
//! ticket, and the closure runs again. These rules end that, whatever else writes:
//!
//! 1. After [`FREE_RUNS`], it takes the key's [turn](super::turns), which holds off loads and
//!    other computes.
//! 2. From then on, it commits if the key is as it was seen, whatever came and went in between. If an
//!    insert or an invalidation came, its value counts as stored just before that write.
//! 3. The last run treats the key's entry as evicted, and so cannot be wrong about it.
//!
//! Other computes never bring it to that. One that its own closure makes is overwritten. One that
//! could not wait for the turn has made progress, and sends it back to the queue.
//!
//! A closure that must run only once takes the turn from the start ([`Computing`]), and loses to any
//! other write that comes meanwhile.

use alloc::borrow::ToOwned;
use alloc::sync::Arc;
use core::borrow::Borrow;
use core::time::Duration;

use super::flight::Flight;
use super::records::{Ended, Revoker, Role};
use super::ticket::Ticket;
use super::turns::Turn;
use crate::engine::commit::{Precondition, Write};
use crate::engine::tags::Tags;
use crate::engine::{Engine, Writer};
use crate::hash::KeyHash;
use crate::outcome::RemovalCause;
use crate::platform::{Platform, Waited};
use crate::raw::payload::Entry;
use crate::raw::slot::Shape;
use crate::raw::table::Position;
use crate::time::{Deadline, Lifetime, Tick};

/// Runs, or waits for others' turns, before a turn is taken. Few conflicts outlast these, and to
/// queue for each would have the threads of a hot counter wake one another for every call.
const FREE_RUNS: u32 = 2;
/// Runs after those, of which the last cannot fail.
const RUNS_IN_TURN: u32 = 6;

/// What a `compute` closure wants done with its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change<V> {
    /// Leave it as it is, with a value or without.
    Keep,
    /// Store this value, as an insert would.
    Put(V),
    /// Store this value, with times of its own.
    PutFor(V, Lifetime),
    /// Store this value, to expire when the old one would have, and with the tags it was
    /// inserted with. With no old one, it is a `Put`.
    Update(V),
    /// Remove its value.
    Remove,
}

/// Which of the module's rules apply to a run.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Free,
    InTurn,
    /// As in turn, and a removal also counts as made before an insert that overtook it, which then
    /// was wrong to say that it replaced a value. That beats the last run's eviction.
    Late,
    Last,
    /// The only run, which began at this mark [between sweeps](super::Claims::between_sweeps).
    Once(Option<u32>),
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Commit,
    /// A write that took no notice of the value came after it.
    Overwritten,
    Conflict(Option<Revoker>),
}

/// The value that a run starts from.
struct Seen<V> {
    value: V,
    has_deadline: bool,
}

impl<V: Clone> Seen<V> {
    fn of<K>(entry: &Entry<'_, K, V>) -> Self {
        Self { has_deadline: entry.slot.deadline().is_some(), value: V::clone(&entry.value()) }
    }
}

/// One run, from the closure's return to its commit.
struct Run<'a, 'e, K, V, P: Platform> {
    ticket: Ticket<'e, K, V, P>,
    stage: Stage,
    saw_value: bool,
    /// For [`Change::Update`].
    inherits: bool,
    /// The listener has no room for its value, which is then refused with no notice, as an insert's is.
    is_turned_away: bool,
    verdict: &'a mut Verdict,
    turn: &'a mut Option<Turn<'e, K, V, P>>,
}

impl<K: Eq, V: Clone, P: Platform> Engine<K, V, P> {
    pub(crate) fn compute<Q>(
        &self,
        hash: KeyHash,
        key: &Q,
        mut decide: impl FnMut(Option<&V>) -> Change<V>,
    ) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let owned = || Arc::new(key.to_owned().into());
        let mut is_nested = false;
        for _ in 0..FREE_RUNS {
            let key = owned();
            let mut state = self.shard(hash).lock();
            let Some(last) = state.claims.turns.last(hash.short(), &key) else {
                let id = state.claims.register(hash.short(), &key, Role::Computing, Tick::NEVER);
                drop(state);
                let ticket = Ticket::new(self, id, hash, key);
                let seen = self.hit::<false, K, _>(hash, ticket.key(), |entry, _| Seen::of(entry));
                match self.run(ticket, seen, Stage::Free, &mut None, &mut decide) {
                    Ok(value) => return value,
                    Err(_) => continue,
                }
            };
            drop(state);
            if self.wait_for(Flight::new(last)) == Waited::Cycle {
                is_nested = true;
                break;
            }
        }

        let mut runs_left = RUNS_IN_TURN;
        loop {
            let mut turn = (!is_nested).then(|| Turn::take(self, hash, owned()));
            let _holding = turn.as_ref().map(|turn| self.platform.hold(turn.id));
            let mut waited = Waited::Done;
            while waited == Waited::Done
                && let Some(before) = turn.as_ref().and_then(Turn::before)
            {
                waited = self.wait_for(before);
            }
            is_nested |= waited == Waited::Cycle;
            loop {
                let stage = match runs_left {
                    1 => Stage::Last,
                    2 => Stage::Late,
                    _ => Stage::InTurn,
                };
                let (ticket, seen) = self.claim_and_read(hash, owned(), stage);
                match self.run(ticket, seen, stage, &mut turn, &mut decide) {
                    Ok(value) => return value,
                    Err(Some(Revoker::Compute)) => break,
                    Err(_) => runs_left -= 1,
                }
            }
        }
    }

    /// Takes a ticket and finds the value in one hold, so that any write which revokes the ticket
    /// is later than that value.
    fn claim_and_read(
        &self,
        hash: KeyHash,
        key: Arc<K>,
        stage: Stage,
    ) -> (Ticket<'_, K, V, P>, Option<Seen<V>>) {
        let shard = self.shard(hash);
        let mut state = shard.lock();
        let found = state.find::<K>(hash.short(), &key).filter(|_| stage != Stage::Last);
        let found = found.map(|position| self.hold(shard, &state, position));
        let id = state.claims.register(hash.short(), &key, Role::Computing, Tick::NEVER);
        drop(state);
        let ticket = Ticket::new(self, id, hash, key);
        (
            ticket,
            found
                .filter(|held| self.touch(held.slot()).is_some())
                .map(|held| Seen::of(held.entry())),
        )
    }

    fn wait_for(&self, turn: Flight<V, P>) -> Waited {
        self.platform.wait_for(turn.id, turn)
    }

    /// Returns the key's value, or else what revoked the ticket, if anything did.
    fn run<'e>(
        &'e self,
        ticket: Ticket<'e, K, V, P>,
        seen: Option<Seen<V>>,
        stage: Stage,
        turn: &mut Option<Turn<'e, K, V, P>>,
        decide: &mut dyn FnMut(Option<&V>) -> Change<V>,
    ) -> Result<Option<V>, Option<Revoker>> {
        let holding = (stage != Stage::Free).then(|| self.platform.hold(ticket.id));
        let change = decide(seen.as_ref().map(|seen| &seen.value));
        drop(holding);
        self.apply(ticket, seen, stage, turn, change)
    }

    /// The rest of a [run](Self::run), once its closure has returned.
    fn apply<'e>(
        &'e self,
        ticket: Ticket<'e, K, V, P>,
        seen: Option<Seen<V>>,
        stage: Stage,
        turn: &mut Option<Turn<'e, K, V, P>>,
        change: Change<V>,
    ) -> Result<Option<V>, Option<Revoker>> {
        let (hash, mut verdict, saw_value) = (ticket.hash(), Verdict::Commit, seen.is_some());
        let timed = seen.as_ref().is_some_and(|seen| seen.has_deadline);
        let seen = seen.map(|seen| seen.value);
        let inherits = saw_value && matches!(change, Change::Update(_));
        let run = Run {
            ticket,
            stage,
            saw_value,
            inherits,
            is_turned_away: false,
            verdict: &mut verdict,
            turn,
        };
        let (value, lifetime) = match change {
            Change::Keep if stage != Stage::Last => {
                self.shard(hash).lock().claims.revoke_loads(hash.short(), run.ticket.key());
                // Rust leaks a return value if a local's destructor then panics.
                drop(run);
                return Ok(seen);
            }
            Change::Keep | Change::Remove => {
                run.remove(self);
                return if let Verdict::Conflict(by) = verdict { Err(by) } else { Ok(None) };
            }
            // Only makes room for the deadline, which is copied under the lock.
            Change::Update(value) if timed => (value, Duration::MAX.into()),
            Change::Put(value) | Change::Update(value) => (value, Lifetime::new()),
            Change::PutFor(value, lifetime) => (value, lifetime),
        };
        let copy = value.clone();
        let mut write = self.prepared(hash, run.ticket.key(), &copy, lifetime);
        let committed = self.commit(self.shard(hash), &mut write, run, copy);
        let stands = committed.is_ok() || verdict == Verdict::Overwritten;
        drop((committed, seen));
        if let Verdict::Conflict(by) = verdict { Err(by) } else { Ok(stands.then_some(value)) }
    }
}

/// A key whose [`Turn`] has come, from the read of its value until its one change.
#[doc(hidden)]
pub struct Computing<'e, K, V, P: Platform> {
    ticket: Ticket<'e, K, V, P>,
    seen: Option<Seen<V>>,
    stage: Stage,
    turn: Turn<'e, K, V, P>,
}

impl<'e, K: Eq, V: Clone, P: Platform> Computing<'e, K, V, P> {
    /// Reads the value of `key`, which is that of `turn`.
    pub fn begin(turn: Turn<'e, K, V, P>, key: K) -> Self {
        let (engine, hash) = (turn.engine, turn.hash);
        let mark = engine.shard(hash).lock().claims.between_sweeps();
        let stage = Stage::Once(mark);
        let (ticket, seen) = engine.claim_and_read(hash, Arc::new(key), stage);
        Self { ticket, seen, stage, turn }
    }

    /// The value that was read.
    pub fn value(&self) -> Option<&V> {
        self.seen.as_ref().map(|seen| &seen.value)
    }

    /// With no value, reports the key's expired entry, as a load would. If it says that
    /// it did, the key is worth another read, since the listener may have written it.
    pub fn report_expired(&self) -> bool {
        if self.seen.is_some() {
            return false;
        }
        let (engine, hash) = (self.turn.engine, self.turn.hash);
        let (shard, now) = (engine.shard(hash), engine.now());
        let state = shard.lock();
        let old = state.find::<K>(hash.short(), self.ticket.key()).filter(|old| {
            let slot = state.slot(old.handle);
            !slot.is_live(now) && !slot.is_kept(now)
        });
        let Some(old) = old else {
            drop(state);
            return engine.report_if_kept(hash, self.ticket.key());
        };
        let mut writer = engine.writer_from(shard, state, now);
        writer.remove(old, RemovalCause::Expired);
        writer.finish();
        true
    }

    /// With no value, a notice of the key to wait for, as a load would.
    pub fn notice(&self) -> Option<Flight<V, P>> {
        self.seen.is_none().then(|| self.turn.engine.notice_of(self.turn.hash))?
    }

    /// Forgets the read, to begin again.
    pub fn into_turn(self) -> Turn<'e, K, V, P> {
        self.turn
    }

    /// Makes `change`, ends the turn, and returns the key's value.
    pub fn commit(self, change: Change<V>) -> Option<V> {
        let Self { ticket, seen, stage, turn } = self;
        let (engine, mut turn) = (turn.engine, Some(turn));
        engine.apply(ticket, seen, stage, &mut turn, change).ok().flatten()
    }
}

impl<K: Eq, V, P: Platform> Run<'_, '_, K, V, P> {
    /// Decides the run of a change with `tags`, and revokes the key's claims if it commits.
    fn judge(&mut self, writer: &mut Writer<'_, K, V, P>, present: bool, tags: &Tags) {
        let (hash, key) = (self.ticket.hash().short(), self.ticket.key());
        let claims = &mut writer.state.claims;
        let status = claims.status(hash, self.ticket.id, tags);
        // Eviction and expiry revoke nothing, yet a value built on a vanished one must not appear.
        let as_seen = present == self.saw_value;
        let commits = match self.stage {
            Stage::Free => as_seen && status.is_valid() && claims.turns.last(hash, key).is_none(),
            Stage::InTurn | Stage::Late => as_seen && (!present || status.revoker.is_none()),
            Stage::Last => true,
            // It cannot run again, so it outlives the expiry or eviction of the value that it saw:
            // unless it was to expire with that, or a sweep might have taken that.
            Stage::Once(mark) => {
                let is_unswept = mark.is_some() && mark == claims.between_sweeps();
                let stands_alone = is_unswept && !self.inherits;
                status.is_valid() && (as_seen || stands_alone)
            }
        };
        *self.verdict = match status.revoker {
            _ if commits => Verdict::Commit,
            _ if matches!(self.stage, Stage::Once(_)) => Verdict::Overwritten,
            Some(Revoker::Blind) if self.saw_value && self.stage != Stage::Free => {
                Verdict::Overwritten
            }
            by => Verdict::Conflict(by),
        };
        if commits {
            claims.revoke_for_compute(hash, key, |id| writer.engine.platform.holds(id));
        }
    }

    fn remove(mut self, engine: &Engine<K, V, P>) {
        let hash = self.ticket.hash();
        let mut writer = engine.writer(engine.shard(hash), engine.now());
        let old = writer.state.find(hash.short(), self.ticket.key());
        let present = writer.live(old).is_some();
        self.judge(&mut writer, present, &Tags::default());
        if *self.verdict == Verdict::Overwritten && self.stage == Stage::InTurn {
            *self.verdict = Verdict::Conflict(Some(Revoker::Blind));
        }
        let ended = self.ticket.end_shared(&mut writer, Tick::ZERO);
        match old {
            _ if *self.verdict != Verdict::Commit => {}
            Some(old) => _ = writer.remove(old, RemovalCause::Explicit),
            // A larger cache might have had it.
            None => engine.sample_invalidation(hash.short()),
        }
        writer.finish_with(|| drop((self.turn_to_end(), ended)));
    }
}

impl<'e, K, V, P: Platform> Run<'_, 'e, K, V, P> {
    /// The key's turn, if this was the last run. It ends before the listener, which may be slow.
    fn turn_to_end(&mut self) -> Option<Turn<'e, K, V, P>> {
        self.turn.take_if(|_| !matches!(self.verdict, Verdict::Conflict(_)))
    }
}

impl<K: Eq, V, P: Platform> Precondition<K, V, P> for Run<'_, '_, K, V, P> {
    type Rest = (Self, Option<Ended<V, P::Lock>>);

    fn key(&self) -> &K {
        self.ticket.key()
    }

    #[inline(always)]
    fn is_key_lent(&self) -> bool {
        self.ticket.is_key_lent()
    }

    fn unshare_key(&mut self) {
        self.ticket.unshare_key();
    }

    fn holds(
        &mut self,
        writer: &mut Writer<'_, K, V, P>,
        old: Option<Position>,
        write: &mut Write,
    ) -> bool {
        // Read before the entry is found live, since a reader may mark it dead at any moment.
        let slot = old.map(|old| writer.state.slot(old.handle));
        let deadline = slot.and_then(|slot| slot.deadline()).map_or(Tick::NEVER, Deadline::get);
        let live = writer.live(old).map(|slot| slot.handle());
        self.is_turned_away = write.draft.is_turned_away;
        if let Some(old) = live.filter(|_| !self.is_turned_away) {
            if self.inherits {
                write.tags.give(writer.state.tags.given(old));
            }
            if self.inherits && write.draft.shape.has(Shape::DEADLINE) {
                write.draft.deadline = deadline;
            }
            write.tags.descend_from(writer.state.tags.lineage(old));
        }
        self.judge(writer, live.is_some(), &write.tags);
        *self.verdict == Verdict::Commit
    }

    fn end(mut self, writer: &mut Writer<'_, K, V, P>) -> (K, Self::Rest) {
        let (key, ended) = self.ticket.end(writer, Tick::ZERO);
        (key, (self, ended))
    }

    fn unlocked((mut run, ended): Self::Rest, hash: KeyHash, refused: Option<&(K, V)>) {
        drop((run.turn_to_end(), ended));
        if let (Some((key, value)), Some(engine)) = (refused, run.ticket.engine())
            && !matches!(run.verdict, Verdict::Conflict(_))
            && !run.is_turned_away
        {
            engine.report_not_stored(hash, key, value);
        }
    }
}
