//! Saving a cache and restoring another.

mod bytes;
mod entries;
mod files;
mod format;
mod origin;
mod races;
mod times;

use std::io::{self, Read};
use std::time::{Duration, UNIX_EPOCH};

use cache_std::{Builder, Cache, DefaultHashBuilder, ManualClock, RestoreReport, SnapshotOptions};
use test_support::YEAR;

type Numbers = Cache<u64, u64>;

/// Options under which the time of day is `downtime` after that of every [`save`].
fn after(downtime: Duration) -> SnapshotOptions {
    SnapshotOptions::new().system_time(UNIX_EPOCH + 50 * YEAR + downtime)
}

fn at_once() -> SnapshotOptions {
    after(Duration::ZERO)
}

/// With a fixed hasher, and a clock that stands at zero.
fn seeded(seed: u128) -> Builder<u64, u64> {
    Cache::builder().hasher(DefaultHashBuilder::with_seed(seed)).clock(ManualClock::new())
}

fn empty(capacity: u64) -> Numbers {
    seeded(2).max_entries(capacity).build().unwrap()
}

/// A full cache in which each key is its own value.
fn filled(keys: u64) -> Numbers {
    let cache = seeded(1).max_entries(keys).build().unwrap();
    (0..keys).for_each(|key| _ = cache.insert(key, key));
    cache
}

#[track_caller]
fn save(cache: &Numbers) -> Vec<u8> {
    let mut bytes = Vec::new();
    let report = cache.save_to(&mut bytes, &at_once()).unwrap();
    assert_eq!(report.bytes, bytes.len() as u64);
    bytes
}

/// Restores, and checks that the cache is whole.
#[track_caller]
fn restore(cache: &Numbers, bytes: &[u8], options: SnapshotOptions) -> RestoreReport {
    let report = cache.restore_from(bytes, &options).unwrap();
    cache.__validate();
    report
}

/// The entries that were restored, had expired, were superseded, and had no room.
fn counts(report: RestoreReport) -> [u64; 4] {
    [report.restored, report.expired, report.superseded, report.no_room]
}

fn contents(cache: &Numbers) -> Vec<(u64, u64)> {
    let mut entries: Vec<_> = cache.iter().collect();
    entries.sort_unstable();
    entries
}

/// A reader of nothing, which runs its closure when it is reached.
struct Meanwhile<F>(Option<F>);

impl<F: FnOnce()> Read for Meanwhile<F> {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().into_iter().for_each(|act| act());
        Ok(0)
    }
}

/// Restores, and runs `act` once `offset` bytes have been read.
#[track_caller]
fn restore_around(
    cache: &Numbers,
    bytes: &[u8],
    offset: usize,
    act: impl FnOnce(),
) -> RestoreReport {
    let reader = bytes[..offset].chain(Meanwhile(Some(act))).chain(&bytes[offset..]);
    cache.restore_from(reader, &at_once()).unwrap()
}
