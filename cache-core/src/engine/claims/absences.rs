//! One shard's memory of loads that gave no value: absences, and failures to back off from.
//!
//! Absences are kept apart from entries, under a bound of their own, so no number of them can push an
//! entry out. A write to the key only marks its note void, since keys and errors may not be dropped
//! under the lock. Absences leave in the order they came, and one that was recalled gets another round.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::borrow::Borrow;
use core::mem::{replace, take};

use hashbrown::HashTable;

use super::flight::Failure;
use crate::hash::ShortHash;
use crate::time::Tick;

/// Recalled notes that one search for room passes over.
const MAX_HOPS: usize = 16;

/// What a load found instead of a value.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Recalled {
    /// The key does not exist.
    Absent,
    /// The load failed, and its back-off has not ended.
    Failed(Failure),
}

pub(crate) struct Finding {
    pub(super) what: Recalled,
    pub(super) until: Tick,
    /// A failure still counts towards the next back-off until this time.
    pub(super) forget_at: Tick,
    pub(super) failures: u8,
}

pub(crate) struct Absence<K> {
    hash: ShortHash,
    serial: u64,
    key: Arc<K>,
    finding: Finding,
    /// Void unless it is the list's.
    generation: u64,
    recalled: bool,
}

pub(crate) struct Absences<K> {
    table: HashTable<Absence<K>>,
    order: VecDeque<(ShortHash, u64)>,
    serial: u64,
    generation: u64,
}

const VOID: u64 = 0;

impl<K> Default for Absences<K> {
    fn default() -> Self {
        Self { table: HashTable::new(), order: VecDeque::new(), serial: 0, generation: VOID + 1 }
    }
}

impl<K> Absences<K> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    fn find<Q: Eq + ?Sized>(&mut self, hash: ShortHash, key: &Q) -> Option<&mut Absence<K>>
    where
        K: Borrow<Q>,
    {
        self.table.find_mut(hash.widen(), |note| note.hash == hash && K::borrow(&note.key) == key)
    }

    pub(crate) fn recall<Q: Eq + ?Sized>(
        &mut self,
        hash: ShortHash,
        key: &Q,
        now: Tick,
    ) -> Option<Recalled>
    where
        K: Borrow<Q>,
    {
        let generation = self.generation;
        let note = self.find(hash, key).filter(|note| note.generation == generation)?;
        if note.finding.until <= now {
            // So that a clock that runs backwards cannot bring it back.
            note.finding.until = Tick::ZERO;
            return None;
        }
        note.recalled = true;
        Some(note.finding.what.clone())
    }

    pub(super) fn void<Q: Eq + ?Sized>(&mut self, hash: ShortHash, key: &Q)
    where
        K: Borrow<Q>,
    {
        if let Some(note) = self.find(hash, key) {
            note.generation = VOID;
        }
    }

    pub(crate) fn void_all(&mut self) {
        self.generation += 1;
    }

    /// Absences what `finding` makes of the number of failures in a row so far, keeping at most `limit`
    /// notes. What it returns is to be dropped after the lock is released.
    pub(super) fn put(
        &mut self,
        hash: ShortHash,
        key: &Arc<K>,
        now: Tick,
        limit: usize,
        finding: impl FnOnce(u8) -> Finding,
    ) -> (Option<Finding>, Option<Absence<K>>)
    where
        K: Eq,
    {
        let generation = self.generation;
        if let Some(note) = self.find::<K>(hash, key) {
            let counts = replace(&mut note.generation, generation) == generation
                && now < note.finding.forget_at;
            let failures = if counts { note.finding.failures } else { 0 };
            return (Some(replace(&mut note.finding, finding(failures))), None);
        }
        let gone = if self.len() < limit {
            self.take_oldest(now, |_| false)
        } else {
            (0..=MAX_HOPS)
                .find_map(|hop| self.turn(now, |note| !take(&mut note.recalled) || hop == MAX_HOPS))
        };
        self.serial += 1;
        let (serial, key) = (self.serial, Arc::clone(key));
        let note = Absence { hash, serial, key, finding: finding(0), generation, recalled: false };
        self.table.insert_unique(hash.widen(), note, |note| note.hash.widen());
        self.order.push_back((hash, serial));
        (None, gone)
    }

    /// Takes the oldest note if it is of no more use, or else sends it round.
    pub(crate) fn sweep_one(&mut self, now: Tick) -> Option<Absence<K>> {
        self.turn(now, |_| false)
    }

    fn turn(
        &mut self,
        now: Tick,
        evict: impl FnOnce(&mut Absence<K>) -> bool,
    ) -> Option<Absence<K>> {
        let gone = self.take_oldest(now, evict);
        if gone.is_none() && !self.order.is_empty() {
            self.order.rotate_left(1);
        }
        gone
    }

    fn take_oldest(
        &mut self,
        now: Tick,
        evict: impl FnOnce(&mut Absence<K>) -> bool,
    ) -> Option<Absence<K>> {
        let &(hash, serial) = self.order.front()?;
        let entry = self.table.find_entry(hash.widen(), |note| note.serial == serial);
        let mut entry = entry.ok().expect("the order lists only what is noted");
        let note = entry.get_mut();
        if note.generation != self.generation || note.finding.forget_at <= now || evict(note) {
            self.order.pop_front();
            return Some(entry.remove().0);
        }
        None
    }
}
