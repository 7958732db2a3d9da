//! The source of values, which knows what the cache may return for each key.
//!
//! A key has a version, which only grows. To change a key, a worker raises its version, writes to
//! the cache, and then raises its floor to match. A call that starts after that must not get a value
//! below the floor, whatever loads were in flight. That holds only if one worker makes all of a
//! key's inserts, so the keys that all workers insert keep a floor of zero.

use std::panic::resume_unwind;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};
use std::thread;

use super::fail;
use super::payload::Record;

#[derive(Default)]
struct Row {
    version: AtomicU64,
    floor: AtomicU64,
}

pub struct Origin {
    rows: Box<[Row]>,
    queries: AtomicU64,
}

/// The error of a query.
pub struct Outage;

/// The payload of a loader's panic.
pub struct Crash;

/// What a call may return, as of its start.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    key: u64,
    floor: u64,
    version: &'a AtomicU64,
}

impl Origin {
    pub fn new(keys: u64) -> Self {
        Self { rows: (0..keys).map(|_| Row::default()).collect(), queries: AtomicU64::new(0) }
    }

    pub fn current(&self, key: u64) -> Record {
        Record { key, version: self.rows[key as usize].version.load(Relaxed) }
    }

    /// Like a real one, a query is sometimes slow, and sometimes fails, panics or finds nothing.
    pub fn query(&self, key: u64) -> Result<Option<Record>, Outage> {
        let record = self.current(key);
        match self.queries.fetch_add(1, Relaxed) % 128 {
            // This skips the panic hook, so nothing is printed.
            0 => resume_unwind(Box::new(Crash)),
            1..4 => return Err(Outage),
            4..8 => return Ok(None),
            turn if turn % 8 == 0 => thread::yield_now(),
            _ => {}
        }
        Ok(Some(record))
    }

    pub fn change(&self, key: u64) -> Record {
        Record { key, version: self.rows[key as usize].version.fetch_add(1, Relaxed) + 1 }
    }

    /// Call this once the cache has been told of `record`, and only from the key's one writer.
    pub fn raise_floor(&self, record: Record) {
        fence(Release);
        self.rows[record.key as usize].floor.store(record.version, Relaxed);
    }

    pub fn expect(&self, key: u64) -> Expected<'_> {
        let Row { version, floor } = &self.rows[key as usize];
        let floor = floor.load(Relaxed);
        fence(Acquire);
        Expected { key, floor, version }
    }
}

impl Expected<'_> {
    pub fn check(self, got: Record) {
        let Self { key, floor, version } = self;
        check!(got.key == key, "a wrong value: key {key} gave {got:?}");
        check!(got.version >= floor, "a stale value: {got:?}, after version {floor} was written");
        check!(got.version <= version.load(Relaxed), "a wrong value: {got:?} was never written");
    }
}
