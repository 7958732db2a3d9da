//! The writes that the store does not have yet: one entry a key, in the order of each key's oldest.
//!
//! Every write has a serial number, and an entry is filed under the oldest that it stands for. So
//! once the first entry's number is past `n`, all writes up to `n` are settled. An entry stays while
//! it is at the store, so that loads still find it. If it is written again meanwhile, it is filed
//! anew as it settles.
//!
//! Only the key's `Eq` and `Borrow` run here. Whatever leaves is returned, to be dropped unlocked.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashTable;

/// A key, and its new value or `None` for a delete.
pub(super) type Change<K, V> = Arc<(K, Option<V>)>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Serial(u64);

struct Entry<K, V> {
    hash: u64,
    latest: Change<K, V>,
    since: Duration,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Waiting,
    /// Its latest change has gone to the store.
    Sent,
    /// It was sent, and this write was the first to come after.
    Overtaken(Serial, Duration),
}

pub(super) struct Pending<K, V> {
    entries: BTreeMap<Serial, Entry<K, V>>,
    index: HashTable<(u64, Serial)>,
    newest: Serial,
}

impl<K, V> Default for Pending<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), index: HashTable::new(), newest: Serial::default() }
    }
}

impl<K, V> Pending<K, V> {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn newest(&self) -> Serial {
        self.newest
    }

    /// The oldest write that is not settled, and its time.
    pub(super) fn oldest(&self) -> Option<(Serial, Duration)> {
        self.entries.first_key_value().map(|(&serial, entry)| (serial, entry.since))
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

    /// Returns the change that this one takes the place of.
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
            self.file(self.newest, Entry { hash, latest, since: now, stage: Stage::Waiting });
            return None;
        };
        if let Stage::Sent = entry.stage {
            entry.stage = Stage::Overtaken(self.newest, now);
        }
        Some(replace(&mut entry.latest, latest))
    }

    fn file(&mut self, serial: Serial, entry: Entry<K, V>) {
        self.index.insert_unique(entry.hash, (entry.hash, serial), |&(hash, _)| hash);
        self.entries.insert(serial, entry);
    }

    /// The latest changes of the first `count` entries, for the store.
    pub(super) fn send(&mut self, count: usize) -> Vec<Change<K, V>> {
        let send = |entry: &mut Entry<K, V>| {
            entry.stage = Stage::Sent;
            Arc::clone(&entry.latest)
        };
        self.entries.values_mut().take(count).map(send).collect()
    }

    /// Is done with what was last sent of the first `count` entries. The sender still holds those
    /// changes, so none is dropped here.
    pub(super) fn settle(&mut self, count: usize) {
        let settled: Vec<_> = (0..count).map_while(|_| self.entries.pop_first()).collect();
        for (serial, entry) in settled {
            if let Ok(filed) = self.index.find_entry(entry.hash, |filed| filed.1 == serial) {
                filed.remove();
            }
            if let Stage::Overtaken(serial, since) = entry.stage {
                self.file(serial, Entry { since, stage: Stage::Waiting, ..entry });
            }
        }
    }

    pub(super) fn take_all(&mut self) -> Vec<Change<K, V>> {
        self.index.clear();
        take(&mut self.entries).into_values().map(|entry| entry.latest).collect()
    }
}
