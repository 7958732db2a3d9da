//! loom models of the order of writes.
//!
//! Time-outs do not fire under loom, so batches leave by size or by a flush.

use std::sync::Arc;
use std::time::Duration;

use cache_std::{Cache, LoadingCache, Store, WriteBehind, WriteError, WriteThrough};
use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};
use test_support::models::explore::{model, race, reach, reach_if};

/// The store refuses to write this.
const BAD: u32 = 13;

/// The one row that every key has. Zero is an absence.
#[derive(Clone)]
struct Row(Arc<AtomicU32>);

impl Row {
    fn new() -> Self {
        Self(Arc::new(AtomicU32::new(10)))
    }

    fn get(&self) -> Option<u32> {
        Some(self.0.load(Relaxed)).filter(|&number| number > 0)
    }

    fn through(&self) -> LoadingCache<u32, u32, (), WriteThrough> {
        let row = self.clone();
        let builder = Cache::builder().max_entries(10).loader(move |_| Ok(row.get()));
        builder.write_through(self.clone()).build().unwrap()
    }

    fn behind(&self) -> LoadingCache<u32, u32, (), WriteBehind> {
        let row = self.clone();
        let builder = Cache::builder().max_entries(10).loader(move |_| Ok(row.get()));
        let builder =
            builder.write_behind(self.clone(), |_, _, _| ()).flush_size(1).write_retries(0);
        builder.flush_after(Duration::MAX).drop_timeout(Duration::MAX).build().unwrap()
    }
}

impl Store<u32, u32> for Row {
    type Error = ();

    fn write(&self, _: &u32, &number: &u32) -> Result<(), ()> {
        (number != BAD).then(|| self.0.store(number, Relaxed)).ok_or(())
    }

    fn delete(&self, key: &u32) -> Result<(), ()> {
        self.write(key, &0)
    }
}

#[test]
fn two_writes_through_leave_store_and_cache_alike() {
    model(&["first last", "second last"], || {
        let row = Row::new();
        let cache = row.through();

        assert_eq!(race(|| cache.write(1, 11), || cache.write(1, 12)), (Ok(()), Ok(())));

        assert_eq!(cache.get(&1), row.get());
        reach(if row.get() == Some(11) { "first last" } else { "second last" });
    });
}

#[test]
fn a_delete_through_beats_a_load() {
    model(&["read the old row"], || {
        let cache = Row::new().through();

        let (early, _) = race(|| cache.load(&1), || cache.delete(&1));

        assert_eq!((cache.get(&1), cache.__validate()), (None, 0));
        reach_if(early == Ok(Some(10)), "read the old row");
    });
}

#[test]
fn a_load_finds_a_change_in_the_queue_or_in_the_store() {
    model(&[], || {
        let cache = Row::new().behind();

        cache.delete(&1).unwrap();

        assert_eq!(cache.load(&1), Ok(None));
        cache.close().unwrap();
    });
}

#[test]
fn a_write_during_a_flush_follows_it() {
    model(&[], || {
        let row = Row::new();
        let cache = row.behind();

        cache.write(1, 11).unwrap();
        cache.write(1, 12).unwrap();

        assert_eq!((cache.close(), row.get(), cache.get(&1)), (Ok(()), Some(12), Some(12)));
    });
}

#[test]
fn a_write_that_is_given_up_does_not_stay_cached() {
    model(&[], || {
        let cache = Row::new().behind();

        cache.write(1, BAD).unwrap();

        assert!(matches!(cache.close(), Err(WriteError::Lost { writes: 1, .. })));
        assert_eq!(cache.get(&1), None);
    });
}

#[test]
fn a_write_that_races_close_is_stored_or_refused() {
    model(&["stored", "refused"], || {
        let row = Row::new();
        let cache = row.behind();

        let (written, at_close) = race(|| cache.write(1, 11), || cache.close().map(|()| row.get()));

        assert_eq!(at_close, Ok(Some(if written.is_ok() { 11 } else { 10 })));
        reach(if written.is_ok() { "stored" } else { "refused" });
    });
}
