//! One shard's memory of loads that gave no value: absences, and failures to back off from.
//!
//! Both kinds are called absences here. They are kept apart from entries, under a bound of their own, so no number of them can push an
//! entry out. A write to the key only marks its absence void, since keys and errors may not be dropped
//! under the lock. Absences leave in the order they came, and one that was recalled gets another round.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::mem::{replace, take};

use equivalent::Equivalent;
use hashbrown::HashTable;

use super::flight::Failure;
use crate::hash::ShortHash;
use crate::time::{Span, Tick};

/// Recalled absences that one search for room passes over.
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
    what: Recalled,
    until: Tick,
    /// A failure still counts towards the next back-off until this time.
    forget_at: Tick,
    failures: u8,
}

impl Finding {
    pub(super) fn absent(until: Tick) -> Self {
        Self { what: Recalled::Absent, until, forget_at: until, failures: 0 }
    }

    /// A failure that follows `earlier` ones, and counts for `memory` after its back-off.
    pub(super) fn failed(failure: Failure, until: Tick, memory: Span, earlier: u8) -> Self {
        let (forget_at, failures) = (until.after(memory), earlier.saturating_add(1));
        Self { what: Recalled::Failed(failure), until, forget_at, failures }
    }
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

    fn find<Q: Equivalent<K> + ?Sized>(
        &mut self,
        hash: ShortHash,
        key: &Q,
    ) -> Option<&mut Absence<K>> {
        self.table
            .find_mut(hash.widen(), |absence| absence.hash == hash && key.equivalent(&absence.key))
    }

    pub(crate) fn recall<Q: Equivalent<K> + ?Sized>(
        &mut self,
        hash: ShortHash,
        key: &Q,
        now: Tick,
    ) -> Option<Recalled> {
        let generation = self.generation;
        let absence = self.find(hash, key).filter(|absence| absence.generation == generation)?;
        if absence.finding.until <= now {
            // So that a clock that runs backwards cannot bring it back.
            absence.finding.until = Tick::ZERO;
            return None;
        }
        absence.recalled = true;
        Some(absence.finding.what.clone())
    }

    pub(super) fn void<Q: Equivalent<K> + ?Sized>(&mut self, hash: ShortHash, key: &Q) {
        if let Some(absence) = self.find(hash, key) {
            absence.generation = VOID;
        }
    }

    /// The keys of those that are not void.
    pub(super) fn keys(&self) -> impl Iterator<Item = (ShortHash, &Arc<K>)> {
        let valid = self.table.iter().filter(|absence| absence.generation == self.generation);
        valid.map(|absence| (absence.hash, &absence.key))
    }

    pub(crate) fn void_all(&mut self) {
        self.generation += 1;
    }

    /// How many loads of `key` have failed in a row lately.
    pub(super) fn failures(&mut self, hash: ShortHash, key: &K, now: Tick) -> u8
    where
        K: Eq,
    {
        let generation = self.generation;
        let absence = self.find(hash, key).filter(|absence| absence.generation == generation);
        absence.filter(|it| now < it.finding.forget_at).map_or(0, |it| it.finding.failures)
    }

    /// Remembers `finding`, among at most `limit`. What it returns is to be dropped after the lock is
    /// released.
    pub(super) fn put(
        &mut self,
        hash: ShortHash,
        key: &Arc<K>,
        now: Tick,
        limit: usize,
        finding: Finding,
    ) -> (Option<Finding>, Option<Absence<K>>)
    where
        K: Eq,
    {
        let generation = self.generation;
        if let Some(absence) = self.find::<K>(hash, key) {
            absence.generation = generation;
            return (Some(replace(&mut absence.finding, finding)), None);
        }
        let gone = if self.len() < limit {
            self.take_oldest(now, |_| false)
        } else {
            (0..=MAX_HOPS).find_map(|hop| {
                self.rotate(now, |absence| !take(&mut absence.recalled) || hop == MAX_HOPS)
            })
        };
        self.serial += 1;
        let (serial, key) = (self.serial, Arc::clone(key));
        let absence = Absence { hash, serial, key, finding, generation, recalled: false };
        self.table.insert_unique(hash.widen(), absence, |absence| absence.hash.widen());
        self.order.push_back((hash, serial));
        (None, gone)
    }

    /// Takes the oldest absence if it is of no more use, or else sends it round.
    pub(crate) fn sweep_one(&mut self, now: Tick) -> Option<Absence<K>> {
        self.rotate(now, |_| false)
    }

    fn rotate(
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
        let entry = self.table.find_entry(hash.widen(), |absence| absence.serial == serial);
        let mut entry = entry.ok().expect("the order lists only what is in the table");
        let absence = entry.get_mut();
        if absence.generation != self.generation
            || absence.finding.forget_at <= now
            || evict(absence)
        {
            self.order.pop_front();
            let gone = entry.remove().0;
            if 8 * self.order.len() < self.order.capacity() {
                self.table.shrink_to(2 * self.order.len(), |absence| absence.hash.widen());
                self.order.shrink_to(2 * self.order.len());
            }
            return Some(gone);
        }
        None
    }
}
