//! Write-behind, with a store that fails.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock};

use cache_std::{Clock, ManualClock, Tick, WriteBehind, WriteError};
use test_support::origin::{Call, Down, Origin, failed};
use test_support::{
    Flavour, Front, NANO, SECOND, YEAR, eventually, explode, for_each_flavour, receive, spawn,
    watchdog,
};

use super::behind::builder;

/// It retries twice, with no delay to speak of.
fn impatient(flavour: Flavour, db: &Arc<Origin>) -> Front<WriteBehind> {
    // Each reading is later than the last by more than a back-off.
    let nanos = AtomicU64::new(0);
    let builder = builder(flavour, db).clock(move || Tick::from_nanos(nanos.fetch_add(10, SeqCst)));
    let builder = builder.write_behind(db.clone(), db.on_lost()).flush_after(YEAR);
    builder.write_retries(2).write_backoff(NANO, NANO).build().unwrap()
}

#[track_caller]
fn assert_lost(flushed: Result<(), WriteError<Down>>, count: u64, why: WriteError<Down>) {
    let Err(WriteError::Lost { writes, last, .. }) = flushed else { panic!("{flushed:?}") };
    assert_eq!((writes, *last), (count, why));
}

fn retries_wait_twice_as_long_each_time(flavour: Flavour) {
    let (db, clock) = (Origin::empty(), ManualClock::new());
    let builder = builder(flavour, &db).clock(clock.clone()).write_behind(db.clone(), db.on_lost());
    let builder = builder.flush_size(1).write_retries(4).write_backoff(8 * SECOND, YEAR);
    let cache = builder.build().unwrap();
    let ((sender, attempts), time) = (channel(), clock.clone());
    db.hook(move |_| sender.send(time.now()).map_or(Ok(()), |()| Err(Down)));

    cache.write(1, 10).unwrap();
    eventually(|| {
        clock.advance(SECOND / 20);
        cache.pending_writes() == 0
    });
    let times: Vec<_> = attempts.try_iter().collect();
    assert_eq!(times.len(), 5);
    for (pair, least) in times.windows(2).zip([4, 8, 16, 32]) {
        assert!(pair[1].since(pair[0]) >= least * SECOND, "{times:?}");
    }
}

fn a_retry_sends_the_newest_value(flavour: Flavour) {
    let db = Origin::empty();
    let cache = impatient(flavour, &db);
    cache.write(1, 10).unwrap();
    let (gate, flusher) = (db.gate_write(), cache.clone());
    let flush = spawn(move || flusher.flush());
    let gate = gate.reached();
    cache.write(1, 11).unwrap();
    gate.open(Err(Down));

    assert_eq!((flush.join(), cache.pending_writes(), db.losses()), (Ok(()), 0, vec![]));
    assert_eq!(db.calls(), [10, 11].map(|value| Call::WriteMany(vec![(1, Some(value))])));
}

fn one_bad_row_is_handed_over_and_the_others_are_stored(flavour: Flavour) {
    let db = Origin::with_rows([(2, 20)]);
    let cache = impatient(flavour, &db);
    db.hook(
        |call| if call.changes().iter().any(|change| change.0 == 2) { Err(Down) } else { Ok(()) },
    );
    (1..=3).for_each(|key| cache.write(key, 0).unwrap());

    assert_lost(cache.flush(), 1, failed());
    assert_eq!(db.losses(), [(2, Some(0), failed())]);
    assert_eq!(db.rows(), [(1, 0), (2, 20), (3, 0)].into());
    assert_eq!(cache.load(&2), Ok(Some(20)), "the cache forgets what the store lacks");
    let stats = cache.stats().unwrap();
    assert_eq!((stats.store_writes, stats.store_failures, stats.lost_writes), (2, 4, 1));
}

fn a_loss_in_the_background_is_reported_by_the_next_flush_only(flavour: Flavour) {
    let db = Origin::empty();
    let builder = builder(flavour, &db).write_behind(db.clone(), db.on_lost());
    let cache = builder.flush_size(1).write_retries(0).build().unwrap();
    db.hook(|_| explode());
    cache.delete(&1).unwrap();
    eventually(|| db.losses() == [(1, None, WriteError::Panicked)]);

    assert_lost(cache.flush(), 1, WriteError::Panicked);
    assert_eq!(cache.close(), Ok(()));
}

fn a_newer_write_survives_the_loss_of_an_older_one(flavour: Flavour) {
    let db = Origin::empty();
    let cache = builder(flavour, &db)
        .write_behind(db.clone(), db.on_lost())
        .write_retries(0)
        .build()
        .unwrap();
    cache.write(1, 10).unwrap();
    let (gate, flusher) = (db.gate_write(), cache.clone());
    let flush = spawn(move || flusher.flush());
    let gate = gate.reached();
    cache.write(1, 11).unwrap();
    gate.open(Err(Down));

    assert_lost(flush.join(), 1, failed());
    assert_eq!((db.losses(), cache.load(&1)), (vec![(1, Some(10), failed())], Ok(Some(11))));
    assert_eq!((cache.close(), db.row(1)), (Ok(()), Some(11)));
}

fn the_handler_may_write_again_or_panic(flavour: Flavour) {
    let (db, (sender, handed)) = (Origin::empty(), channel());
    let again = Arc::new(OnceLock::<Box<dyn Fn(u64) + Send + Sync>>::new());
    let own = Arc::clone(&again);
    let on_lost = move |key, _, _| {
        sender.send(key).unwrap();
        if key == 1 { explode() } else { own.get().unwrap()(key + 100) }
    };
    let cache =
        builder(flavour, &db).write_behind(db.clone(), on_lost).write_retries(0).build().unwrap();
    let weak = cache.downgrade();
    again.get_or_init(|| Box::new(move |key| weak.upgrade().unwrap().write(key, 0).unwrap()));
    db.hook(|call| if call.changes()[0].0 < 100 { Err(Down) } else { Ok(()) });

    watchdog(move || {
        (1..=2).for_each(|key| cache.write(key, 0).unwrap());
        assert_lost(cache.flush(), 2, failed());
        assert_eq!(cache.flush(), Ok(()));
    });
    assert_eq!(([(); 2].map(|()| receive(&handed)), db.rows()), ([1, 2], [(102, 0)].into()));
}

fn a_drop_flushes_or_hands_over_though_the_clock_stands_still(flavour: Flavour) {
    let db = Origin::empty();
    let build = |limit| {
        let builder = builder(flavour, &db).write_behind(db.clone(), db.on_lost());
        builder.write_retries(u32::MAX).drop_timeout(limit).build().unwrap()
    };
    build(YEAR).write(1, 10).unwrap();
    eventually(|| db.row(1) == Some(10));

    db.fail_writes();
    build(SECOND / 100).write(2, 20).unwrap();
    eventually(|| db.losses() == [(2, Some(20), WriteError::Abandoned)]);
}

for_each_flavour!(
    [blocking, tasks],
    retries_wait_twice_as_long_each_time,
    a_retry_sends_the_newest_value,
    one_bad_row_is_handed_over_and_the_others_are_stored,
    a_loss_in_the_background_is_reported_by_the_next_flush_only,
    a_newer_write_survives_the_loss_of_an_older_one,
    the_handler_may_write_again_or_panic,
    a_drop_flushes_or_hands_over_though_the_clock_stands_still,
);
