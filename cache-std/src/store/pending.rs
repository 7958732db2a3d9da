//! The writes that the store does not have yet: one entry a key, in the order of each key's oldest.
//!
//! Every write has a serial number, and an entry is filed under the oldest that it stands for. So
//! once the first entry's number is past `n`, all writes up to `n` are settled. An entry stays while
//! it is at the store, so that loads still find it. If it is written again meanwhile, it is filed
//! anew as it settles.
//!
//! Only the key's `Eq` and `Borrow` run here. Whatever leaves is returned, to be dropped unlocked.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashTable;

/// A key, and its new value or `None` for a delete.
pub(super) type Change<K, V> = Arc<(K, Option<V>)>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Serial(u64);

/// An entry's change, on its way to the store.
pub(super) struct Row<K, V> {
    /// Where the entry is filed.
    pub(super) serial: Serial,
    /// The write that made the change.
    pub(super) version: Serial,
    pub(super) change: Change<K, V>,
}

struct Entry<K, V> {
    hash: u64,
    latest: Change<K, V>,
    version: Serial,
    since: Duration,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Waiting,
    /// Its latest change has gone to the store.
    Sent,
    /// The store has confirmed its latest change.
    Stored,
    /// It was sent, and this write was the first to come after.
    Overtaken(Serial, Duration),
}

pub(super) struct Pending<K, V> {
    entries: BTreeMap<Serial, Entry<K, V>>,
    index: HashTable<(u64, Serial)>,
    /// The entries that the store has not refused on their own.
    ready: BTreeSet<Serial>,
    newest: Serial,
}

impl<K, V> Default for Pending<K, V> {
    fn default() -> Self {
        let (entries, ready) = Default::default();
        Self { entries, index: HashTable::new(), ready, newest: Serial::default() }
    }
}

impl<K, V> Pending<K, V> {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn newest(&self) -> Serial {
        self.newest
    }

    /// The oldest write that is not settled.
    pub(super) fn oldest(&self) -> Option<Serial> {
        self.entries.keys().next().copied()
    }

    /// The entries that are not [set aside](Self::set_aside), oldest first.
    pub(super) fn ready(&self) -> impl ExactSizeIterator<Item = Serial> {
        self.ready.iter().copied()
    }

    /// The oldest of those, and its time.
    pub(super) fn oldest_ready(&self) -> Option<(Serial, Duration)> {
        self.ready.first().map(|serial| (*serial, self.entries[serial].since))
    }

    /// The one of those that the `nth` of a run of probes should try. Every other is the newest, which
    /// may have come since the run began.
    pub(super) fn probe(&self, nth: u32) -> Option<Serial> {
        let nth = if nth.is_multiple_of(2) { 0 } else { nth.div_ceil(2) };
        let from = scatter(self.ready.first()?.0, self.ready.last()?.0, nth);
        self.ready.range(Serial(from)..).next().copied()
    }

    fn find<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<Serial>
    where
        K: Borrow<Q>,
    {
        let matches = |&(filed, serial): &(u64, Serial)| {
            filed == hash && self.entries[&serial].latest.0.borrow() == key
        };
        self.index.find(hash, matches).map(|&(_, serial)| serial)
    }

    pub(super) fn get<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<&Change<K, V>>
    where
        K: Borrow<Q>,
    {
        self.find(hash, key).map(|serial| &self.entries[&serial].latest)
    }

    /// Queues `change`, and returns the one that it takes the place of.
    pub(super) fn put(
        &mut self,
        hash: u64,
        change: &Change<K, V>,
        now: Duration,
    ) -> Option<Change<K, V>>
    where
        K: Eq,
    {
        let (found, latest) = (self.find(hash, &change.0), Arc::clone(change));
        self.newest.0 += 1;
        let Some(entry) = found.and_then(|serial| self.entries.get_mut(&serial)) else {
            let version = self.newest;
            self.file(version, Entry { hash, latest, version, since: now, stage: Stage::Waiting });
            return None;
        };
        entry.version = self.newest;
        if let Stage::Sent | Stage::Stored = entry.stage {
            entry.stage = Stage::Overtaken(self.newest, now);
        }
        Some(replace(&mut entry.latest, latest))
    }

    fn file(&mut self, serial: Serial, entry: Entry<K, V>) {
        self.index.insert_unique(entry.hash, (entry.hash, serial), |&(hash, _)| hash);
        self.entries.insert(serial, entry);
        self.ready.insert(serial);
    }

    /// The latest write of an entry.
    pub(super) fn version(&self, serial: Serial) -> Option<Serial> {
        self.entries.get(&serial).map(|entry| entry.version)
    }

    /// The latest changes of these entries, for the store.
    pub(super) fn send(&mut self, serials: &[Serial]) -> Vec<Row<K, V>> {
        let send = |&serial: &Serial| {
            let entry = self.entries.get_mut(&serial)?;
            entry.stage = Stage::Sent;
            Some(Row { serial, version: entry.version, change: Arc::clone(&entry.latest) })
        };
        serials.iter().filter_map(send).collect()
    }

    /// Notes that the store has `rows`, so that they are not reported lost before they are settled.
    pub(super) fn confirm(&mut self, rows: &[Row<K, V>]) {
        for row in rows {
            if let Some(Entry { stage: stage @ Stage::Sent, .. }) =
                self.entries.get_mut(&row.serial)
            {
                *stage = Stage::Stored;
            }
        }
    }

    /// Keeps an entry out of batches.
    pub(super) fn set_aside(&mut self, serial: Serial) {
        self.ready.remove(&serial);
    }

    /// Removes `rows`, and files anew those that were written again. The rows still hold their
    /// changes, so none is dropped here.
    pub(super) fn settle(&mut self, rows: &[Row<K, V>]) {
        for &Row { serial, .. } in rows {
            let Some(entry) = self.entries.remove(&serial) else { continue };
            self.ready.remove(&serial);
            if let Ok(filed) = self.index.find_entry(entry.hash, |filed| filed.1 == serial) {
                filed.remove();
            }
            if let Stage::Overtaken(serial, since) = entry.stage {
                self.file(serial, Entry { since, stage: Stage::Waiting, ..entry });
            }
        }
    }

    /// Empties the queue. Returns the changes that the store has confirmed, and the others.
    pub(super) fn take_all(&mut self) -> [Vec<Change<K, V>>; 2] {
        self.index.clear();
        self.ready.clear();
        let (stored, others): (Vec<_>, _) = take(&mut self.entries)
            .into_values()
            .partition(|entry| matches!(entry.stage, Stage::Stored));
        [stored, others].map(|entries| entries.into_iter().map(|entry| entry.latest).collect())
    }
}

/// A point from `first` to `last`: the last, the middle, then the quarters and so on as `nth` grows.
/// Bad rows tend to come in runs, so probes must lie far apart.
pub(super) fn scatter(first: u64, last: u64, nth: u32) -> u64 {
    last - ((u128::from(last - first) * u128::from(nth.reverse_bits())) >> u32::BITS) as u64
}
