//! All that write-behind keeps under its lock: the queue, and who waits for it.
//!
//! Blocked writers and flushes each stand in a line, and wait on a channel of their own. After a
//! change, [`State::take_ready`] takes from the front of each line those that can go on, so a waiter is
//! woken once, and in its turn.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Written;
use super::pending::{Change, Pending, Row, Serial, scatter};
use crate::error::WriteError;
use crate::runtime::{Receiver, Sender, oneshot};

/// A flush reports the store's failure after this many retries that got nowhere.
const FLUSH_RETRIES: u64 = 5;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Open,
    Closed,
    /// The last handle has gone. The times are by the system's clock, and no earlier than the drop.
    Dropped {
        last_success: Duration,
        last_call: Duration,
    },
    /// What is left is given up, and the store is called no more.
    Abandoned,
}

impl Phase {
    pub(super) fn is_ending(self) -> bool {
        matches!(self, Self::Dropped { .. } | Self::Abandoned)
    }
}

/// A waiter's number, in order of arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Waiter(u64);

struct Blocked<K, V> {
    hash: u64,
    change: Change<K, V>,
    wake: Sender<()>,
}

struct Flush {
    until: Serial,
    /// [`State::stalls`] as it began.
    stalls: u64,
    wake: Sender<()>,
}

pub(super) struct State<K, V, E> {
    pub(super) pending: Pending<K, V>,
    capacity: usize,
    pub(super) phase: Phase,
    /// The write that started the flusher. There is one until all writes are settled.
    pub(super) flusher: Option<Serial>,
    /// The flusher has been polled since the drop, so it does not need the dropping thread.
    pub(super) ran_since_drop: bool,
    /// The writes up to this one are due, whatever their age.
    pub(super) due: Serial,
    /// The oldest write, while some that have left the queue have yet to leave the cache or reach
    /// the user's handler.
    pub(super) leaving: Option<Serial>,
    /// Those changes themselves, for as long as the cache may still have them.
    pub(super) still_cached: Vec<Change<K, V>>,
    pub(super) lost: Failures<E>,
    /// Retries that got nowhere. Those before the last sign of recovery count as reported.
    stalls: Failures<E>,

    arrivals: u64,
    flushes: BTreeMap<Waiter, Flush>,
    blocked: BTreeMap<Waiter, Blocked<K, V>>,
    blocked_by_hash: BTreeSet<(u64, Waiter)>,
    /// Room that is kept for writers that were released and have yet to take it.
    reserved: usize,
    /// A blocked writer whose change is at the store as a witness, or was stored as one.
    pub(super) witness: Option<Waiter>,
}

/// Failures in the background, for flushes to report.
pub(super) struct Failures<E> {
    count: u64,
    pub(super) reported: u64,
    last: Option<WriteError<E>>,
}

impl<E> Failures<E> {
    const NONE: Self = Self { count: 0, reported: 0, last: None };

    /// Counts failures, and returns the error that this one takes the place of.
    pub(super) fn add(&mut self, count: usize, error: WriteError<E>) -> Option<WriteError<E>> {
        self.count += count as u64;
        self.last.replace(error)
    }

    /// Takes the failures that had not been `reported` when a flush began. Flushes that overlap
    /// therefore all tell of them.
    fn report(&mut self, reported: u64) -> Option<(u64, WriteError<E>)> {
        self.reported = self.count;
        Some((self.count - reported, self.last.clone().filter(|_| self.count > reported)?))
    }
}

impl<K, V, E> State<K, V, E> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            pending: Pending::default(),
            capacity,
            phase: Phase::Open,
            flusher: None,
            ran_since_drop: false,
            due: Serial::default(),
            leaving: None,
            still_cached: Vec::new(),
            lost: Failures::NONE,
            stalls: Failures::NONE,
            arrivals: 0,
            flushes: BTreeMap::new(),
            blocked: BTreeMap::new(),
            blocked_by_hash: BTreeSet::new(),
            reserved: 0,
            witness: None,
        }
    }

    pub(super) fn is_settled(&self, until: Serial) -> bool {
        self.leaving.or(self.pending.oldest()).is_none_or(|oldest| oldest > until)
    }

    /// Takes out the waiters that can go on. Dropping the result, unlocked, wakes them.
    pub(super) fn take_ready(&mut self) -> Vec<Sender<()>> {
        // In the same hold as wakes the last flush, so that a fork right after it finds no flusher.
        if self.is_settled(self.pending.newest()) {
            self.flusher = None;
        }
        let mut woken = Vec::new();
        while let Some(flush) = self.flushes.values().next()
            && (self.is_settled(flush.until)
                || self.stalls.count >= flush.stalls.max(self.stalls.reported) + FLUSH_RETRIES)
        {
            woken.extend(self.flushes.pop_first().map(|(_, flush)| flush.wake));
        }
        while let Some(&waiter) = self.blocked.keys().next()
            && (self.phase != Phase::Open || self.has_room(None))
        {
            woken.extend(self.unblock(waiter));
        }
        woken
    }

    fn arrive(&mut self) -> (Waiter, Sender<()>, Receiver<()>) {
        self.arrivals += 1;
        let (wake, woken) = oneshot();
        (Waiter(self.arrivals), wake, woken)
    }

    /// Makes every write so far due, and lines up a flush of them.
    pub(super) fn begin_flush(&mut self) -> (Waiter, Receiver<()>) {
        let (waiter, wake, woken) = self.arrive();
        self.due = self.pending.newest();
        self.flushes.insert(waiter, Flush { until: self.due, stalls: self.stalls.count, wake });
        (waiter, woken)
    }

    pub(super) fn end_flush(&mut self, waiter: Waiter) -> Option<Sender<()>> {
        self.flushes.remove(&waiter).map(|flush| flush.wake)
    }

    /// The newest write that the first flush in line waits for.
    pub(super) fn awaited(&self) -> Option<Serial> {
        self.flushes.values().next().map(|flush| flush.until)
    }

    /// The result of a flush that was released, given how many losses had been `reported` as it began.
    pub(super) fn flushed(&mut self, until: Serial, reported: u64) -> Written<E> {
        if let Some(error) = self.stalls.last.as_ref().filter(|_| !self.is_settled(until)) {
            return Err(error.clone());
        }
        let lost = self.lost.report(reported);
        lost.map_or(Ok(()), |(writes, last)| Err(WriteError::Lost { writes, last: Box::new(last) }))
    }

    /// Counts a retry that got nowhere. Returns the error that this one takes the place of.
    pub(super) fn stall(&mut self, error: WriteError<E>) -> Option<WriteError<E>> {
        self.stalls.add(1, error)
    }

    /// Notes that a call of the store begins. `None` if it must not.
    pub(super) fn begin_call(&mut self, now: Duration) -> Option<()> {
        if let Phase::Dropped { last_call, .. } = &mut self.phase {
            (*last_call, self.ran_since_drop) = (now, true);
        }
        (self.phase != Phase::Abandoned).then_some(())
    }

    /// Notes that the store has `rows`. If a flush waits for them, its count of stalls starts again.
    pub(super) fn confirm(&mut self, rows: &[Row<K, V>]) {
        self.pending.confirm(rows);
        if rows.first().zip(self.awaited()).is_some_and(|(row, until)| row.serial <= until) {
            self.stalls.reported = self.stalls.count;
        }
    }

    /// Whether a new key fits, for a newcomer or for a writer that has waited.
    pub(super) fn has_room(&self, waiter: Option<Waiter>) -> bool {
        let released = waiter.is_some_and(|waiter| !self.blocked.contains_key(&waiter));
        self.pending.len() + if released { 0 } else { self.reserved } < self.capacity
    }

    pub(super) fn block(&mut self, hash: u64, change: Change<K, V>) -> (Waiter, Receiver<()>) {
        let (waiter, wake, woken) = self.arrive();
        self.blocked.insert(waiter, Blocked { hash, change, wake });
        self.blocked_by_hash.insert((hash, waiter));
        (waiter, woken)
    }

    /// Takes a writer out of the line, and reserves room for it. It holds its change too, so none is
    /// dropped here.
    fn unblock(&mut self, waiter: Waiter) -> Option<Sender<()>> {
        let blocked = self.blocked.remove(&waiter)?;
        self.blocked_by_hash.remove(&(blocked.hash, waiter));
        self.reserved += 1;
        Some(blocked.wake)
    }

    /// Releases the blocked writers of a key that has joined the queue, since they need no room now.
    pub(super) fn unblock_key(&mut self, hash: u64) -> Vec<Sender<()>> {
        let of_key = self.blocked_by_hash.range((hash, Waiter(0))..=(hash, Waiter(u64::MAX)));
        let waiters: Vec<_> = of_key.map(|&(_, waiter)| waiter).collect();
        waiters.into_iter().filter_map(|waiter| self.unblock(waiter)).collect()
    }

    /// Ends a writer's wait, and frees the room that was reserved for it.
    pub(super) fn end_block(&mut self, waiter: Waiter) -> Option<Sender<()>> {
        let wake = self.unblock(waiter);
        self.reserved -= 1;
        wake
    }

    /// How many blocked writers could serve as a witness. A witness must be let in whatever comes,
    /// so there is none while the queue is over its bound for the last.
    pub(super) fn candidates(&self) -> usize {
        if self.pending.len() > self.capacity { 0 } else { self.blocked.len() }
    }

    /// Whether the writer whose change was last stored as a witness is still blocked.
    pub(super) fn has_witness(&self) -> bool {
        self.witness.is_some_and(|waiter| self.blocked.contains_key(&waiter))
    }

    /// Picks a blocked writer for the `nth` try at a witness, and lends its change.
    pub(super) fn call_witness(&mut self, nth: u32) -> Option<Change<K, V>> {
        if !self.has_witness() {
            let (first, last) = (self.blocked.keys().next()?, self.blocked.keys().next_back()?);
            let from = Waiter(scatter(first.0, last.0, nth));
            self.witness = self.blocked.range(from..).next().map(|(&waiter, _)| waiter);
        }
        Some(Change::clone(&self.blocked[&self.witness?].change))
    }
}
