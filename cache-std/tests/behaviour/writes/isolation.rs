//! Write-behind with its default retries, which must tell a bad row from an outage.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cache_std::{ManualClock, WriteBehind, WriteError};
use test_support::origin::{Down, Origin, Unbatched, failed};
use test_support::{Flavour, Front, NANO, Rng, SECOND, YEAR, eventually, for_each_flavour, spawn};

use super::behind::builder;

const SEEDS: u64 = 30;

type Behind = Front<WriteBehind>;

/// Runs `case` on a store with its own `write_many`, and on one without. Only a flush sends rows,
/// and ends a back-off.
fn with_both_stores(flavour: Flavour, case: impl Fn(&Arc<Origin>, &Behind)) {
    for own_batches in [true, false] {
        let db = Origin::empty();
        let builder = match own_batches {
            true => builder(flavour, &db).write_behind(db.clone(), db.on_lost()),
            false => builder(flavour, &db).write_behind(Unbatched(db.clone()), db.on_lost()),
        };
        let builder =
            builder.flush_size(10_000).flush_after(YEAR).write_backoff(2 * NANO, 2 * NANO);
        let cache = builder.build().unwrap();
        case(&db, &cache);
        db.hook(|_| Ok(()));
    }
}

fn write(cache: &Behind, keys: Range<u64>) {
    keys.for_each(|key| cache.write(key, 1).unwrap());
}

fn lost(db: &Arc<Origin>) -> BTreeSet<u64> {
    db.losses().into_iter().map(|(key, ..)| key).collect()
}

fn a_bad_row_is_given_up_by_one_flush_wherever_it_lies(flavour: Flavour) {
    for (rows, bad) in [(20, 0), (20, 7), (500, 0), (500, 250), (5000, 1), (5000, 4000)] {
        with_both_stores(flavour, |db, cache| {
            db.refuse(move |key| key == bad);
            write(cache, 0..rows);
            assert!(matches!(cache.flush(), Err(WriteError::Lost { writes: 1, .. })));
            assert_eq!(
                (db.losses(), db.rows().len() as u64),
                (vec![(bad, Some(1), failed())], rows - 1)
            );
            assert_eq!(cache.load(&bad), Ok(None));
            assert!(cache.stats().unwrap().store_failures <= 35);
        });
    }
}

fn good_rows_behind_thousands_of_bad_ones_are_soon_tried(flavour: Flavour) {
    with_both_stores(flavour, |db, cache| {
        db.refuse(|key| key < 2000);
        write(cache, 0..2000);
        (0..3).for_each(|_| assert!(cache.flush().is_err()));
        write(cache, 2000..2004);
        db.calls();
        let mut calls = 0;
        while db.rows().is_empty() {
            calls += db.calls().len();
            assert!(calls < 50, "the good rows are never tried");
            _ = cache.flush();
        }
    });
}

fn many_bad_rows_cost_no_good_one_and_few_calls_each(flavour: Flavour) {
    let patterns: [fn(u64) -> bool; 4] =
        [|key| key % 10 == 0, |key| key % 2 == 0, |key| key < 300, |key| (300..600).contains(&key)];
    for (rows, is_bad) in
        [1000, 10_000].into_iter().flat_map(|rows| patterns.map(|bad| (rows - 1, bad)))
    {
        with_both_stores(flavour, |db, cache| {
            db.refuse(is_bad);
            write(cache, 0..rows);
            assert!(cache.flush().is_err());
            let (bad, good): (BTreeSet<_>, _) = (0..rows).partition(|&key| is_bad(key));
            assert!(db.rows().into_keys().eq(good) && lost(db).is_subset(&bad));
            assert!(lost(db).len() * 2 > bad.len(), "{} of {}", lost(db).len(), bad.len());
            assert!(cache.stats().unwrap().store_failures < 20 * bad.len() as u64);
        });
    }
}

fn a_bad_row_that_is_alone_waits_for_witnesses_and_holds_none_up(flavour: Flavour) {
    with_both_stores(flavour, |db, cache| {
        db.refuse(|key| key == 0);
        write(cache, 0..1);
        assert_eq!(
            (cache.flush(), cache.pending_writes(), db.losses()),
            (Err(failed()), 1, vec![])
        );
        write(cache, 1..3);
        assert!(matches!(cache.flush(), Err(WriteError::Lost { writes: 1, .. })));
        assert_eq!((db.rows().len(), lost(db)), (2, [0].into()));
    });
}

fn a_bad_key_that_is_always_rewritten_holds_up_neither_others_nor_a_flush(flavour: Flavour) {
    with_both_stores(flavour, |db, cache| {
        let weak = cache.downgrade();
        db.hook(move |call| {
            let Some(&(_, value)) = call.changes().iter().find(|change| change.0 == 0) else {
                return Ok(());
            };
            weak.upgrade().unwrap().write(0, value.unwrap() + 1).unwrap();
            Err(Down)
        });
        write(cache, 0..100);
        assert_eq!((cache.flush(), db.rows().len(), db.losses()), (Err(failed()), 99, vec![]));
        db.hook(|_| Ok(()));
        assert_eq!(cache.flush(), Ok(()));
        assert!(db.row(0) > Some(1));
    });
}

fn a_queue_that_is_full_of_bad_rows_makes_room_for_good_ones(flavour: Flavour) {
    for room in [1, 4, 40] {
        let (db, clock) = (Origin::empty(), ManualClock::new());
        let builder =
            builder(flavour, &db).clock(clock.clone()).write_behind(db.clone(), db.on_lost());
        let cache = builder.write_queue(room).build().unwrap();
        db.refuse(|key| key < 100);
        write(&cache, 0..room as u64);

        let writer = cache.clone();
        let good = spawn(move || write(&writer, 100..200));
        eventually(|| {
            clock.advance(SECOND);
            assert!(cache.pending_writes() <= room);
            db.rows().len() == 100
        });
        good.join();
        assert!(!lost(&db).is_empty() && lost(&db).iter().all(|&key| key < 100));
        db.hook(|_| Ok(()));
    }
}

fn flush_and_close_report_an_outage_and_the_writes_stay_pending(flavour: Flavour) {
    for rows in [1, 3, 1000] {
        with_both_stores(flavour, |db, cache| {
            db.fail_writes();
            write(cache, 0..rows);
            assert_eq!((cache.flush(), cache.close()), (Err(failed()), Err(failed())));
            assert_eq!((cache.pending_writes() as u64, cache.load(&0)), (rows, Ok(Some(1))));
            db.hook(|_| Ok(()));
            assert_eq!(
                (cache.close(), db.rows().len() as u64, db.losses()),
                (Ok(()), rows, vec![])
            );
        });
    }
}

fn a_long_outage_holds_writers_back_and_gets_one_call_a_backoff(flavour: Flavour) {
    let (db, clock) = (Origin::empty(), ManualClock::new());
    let builder = builder(flavour, &db).clock(clock.clone()).write_behind(db.clone(), db.on_lost());
    let cache = builder.write_queue(100).write_queue_timeout(Duration::ZERO).build().unwrap();
    db.fail_writes();
    write(&cache, 0..100);
    let (mut seconds, failures) = (0, || cache.stats().unwrap().store_failures);
    while failures() < 200 {
        let before = failures();
        eventually(|| {
            clock.advance(SECOND);
            seconds += 1;
            failures() > before
        });
    }
    // Sixteen calls find the outage, and six back-offs lead up to those of 2.5 s or more.
    assert!(seconds * 2 >= (200 - 22) * 5, "{seconds}");
    assert_eq!((cache.write(100, 1), db.losses()), (Err(WriteError::Full), vec![]));
    db.hook(|_| Ok(()));
    assert_eq!((cache.flush(), db.rows().len()), (Ok(()), 100));
}

/// Fails the calls that `is_down` picks by their number, and row 30 always. That alone may be lost.
fn flap(flavour: Flavour, is_down: impl Fn(u64) -> bool + Clone + Send + Sync + 'static) {
    with_both_stores(flavour, |db, cache| {
        let (calls, is_down) = (AtomicU64::new(0), is_down.clone());
        db.hook(move |call| {
            let has_bad_row = call.changes().iter().any(|change| change.0 == 30);
            if is_down(calls.fetch_add(1, SeqCst)) || has_bad_row { Err(Down) } else { Ok(()) }
        });
        write(cache, 0..100);
        let good: BTreeMap<_, _> = (0..100).filter(|&key| key != 30).map(|key| (key, 1)).collect();
        eventually(|| {
            _ = cache.flush();
            assert!(lost(db).is_subset(&[30].into()), "{:?}", lost(db));
            db.rows() == good
        });
    });
}

fn an_outage_that_begins_or_ends_at_any_call_loses_no_good_row(flavour: Flavour) {
    for start in 0..45 {
        for length in [1, 2, 10, 40] {
            flap(flavour, move |call| (start..start + length).contains(&call));
        }
    }
}

fn a_store_that_fails_in_a_cycle_loses_no_good_row(flavour: Flavour) {
    for down in 1..=20 {
        for up in [1, 2, 5] {
            flap(flavour, move |call| call % (down + up) < down);
        }
    }
}

fn a_store_that_fails_at_random_loses_no_good_row(flavour: Flavour) {
    for seed in 0..SEEDS {
        let rng = Arc::new(Mutex::new(Rng::new(seed)));
        flap(flavour, move |_| rng.lock().unwrap().below(10) < [3, 5, 8][seed as usize % 3]);
    }
}

for_each_flavour!(
    [blocking, tasks],
    a_bad_row_is_given_up_by_one_flush_wherever_it_lies,
    good_rows_behind_thousands_of_bad_ones_are_soon_tried,
    many_bad_rows_cost_no_good_one_and_few_calls_each,
    a_bad_row_that_is_alone_waits_for_witnesses_and_holds_none_up,
    a_bad_key_that_is_always_rewritten_holds_up_neither_others_nor_a_flush,
    a_queue_that_is_full_of_bad_rows_makes_room_for_good_ones,
    flush_and_close_report_an_outage_and_the_writes_stay_pending,
    a_long_outage_holds_writers_back_and_gets_one_call_a_backoff,
    an_outage_that_begins_or_ends_at_any_call_loses_no_good_row,
    a_store_that_fails_in_a_cycle_loses_no_good_row,
    a_store_that_fails_at_random_loses_no_good_row,
);
