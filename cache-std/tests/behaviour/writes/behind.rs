//! Write-behind, with a store that works.

use std::sync::Arc;
use std::time::Duration;

use cache_std::{Cache, ExistenceFilter, ManualClock, WarmUp, WriteBehind, WriteError};
use test_support::origin::{Call, Origin};
use test_support::{
    Flavour, Front, NANO, SECOND, Settings, YEAR, eventually, for_each_flavour, in_parallel, spawn,
};

/// Its clock stands still, so nothing is flushed for its age.
pub fn builder(flavour: Flavour, db: &Arc<Origin>) -> Settings {
    flavour.attach(
        Cache::builder().max_entries(100).record_stats().clock(ManualClock::new()),
        db.clone(),
    )
}

pub fn cache(flavour: Flavour, db: &Arc<Origin>) -> Front<WriteBehind> {
    builder(flavour, db).write_behind(db.clone(), db.on_lost()).build().unwrap()
}

fn writes_are_acknowledged_at_once_and_merged_by_key(flavour: Flavour) {
    let db = Origin::with_rows([(2, 20)]);
    let cache = cache(flavour, &db);
    (0..100).for_each(|value| cache.write(1, value).unwrap());
    cache.write(2, 21).unwrap();
    cache.delete(&2).unwrap();
    assert_eq!((cache.get(&1), cache.pending_writes(), db.calls()), (Some(99), 2, vec![]));

    assert_eq!(cache.flush(), Ok(()));
    assert_eq!(db.calls(), [Call::WriteMany(vec![(1, Some(99)), (2, None)])]);
    assert_eq!((cache.get(&1), cache.pending_writes()), (Some(99), 0));
    assert_eq!((cache.flush(), db.calls()), (Ok(()), vec![]));
}

fn a_full_batch_is_sent_and_the_rest_waits(flavour: Flavour) {
    let db = Origin::empty();
    let cache =
        builder(flavour, &db).write_behind(db.clone(), db.on_lost()).flush_size(3).build().unwrap();
    (0..7).for_each(|key| cache.write(key, key).unwrap());
    eventually(|| cache.pending_writes() == 1);
    assert_eq!(db.calls().iter().map(|call| call.changes().len()).collect::<Vec<_>>(), [3, 3]);
}

fn age_counts_from_a_keys_oldest_pending_write(flavour: Flavour) {
    let (db, clock) = (Origin::empty(), ManualClock::new());
    let builder = builder(flavour, &db).clock(clock.clone()).write_behind(db.clone(), db.on_lost());
    let cache = builder.flush_after(10 * SECOND).build().unwrap();
    cache.write(1, 10).unwrap();
    clock.advance(10 * SECOND - NANO);
    cache.write(1, 11).unwrap();
    clock.advance(NANO);
    eventually(|| cache.pending_writes() == 0);
    assert_eq!(db.calls(), [Call::WriteMany(vec![(1, Some(11))])]);
}

fn pending_changes_outlive_their_entries_and_beat_the_store(flavour: Flavour) {
    let (db, clock) = (Origin::with_rows([(1, 10), (2, 20), (3, 30)]), ManualClock::new());
    let builder =
        builder(flavour, &db).clock(clock.clone()).expire_after_write(SECOND).tags(|_, _| ["all"]);
    let cache = builder.write_behind(db.clone(), db.on_lost()).flush_after(YEAR).build().unwrap();
    cache.write(1, 11).unwrap();
    cache.delete(&2).unwrap();

    let removals: [&dyn Fn(); 5] = [
        &|| clock.advance(SECOND),
        &|| _ = cache.invalidate(&1),
        &|| _ = cache.invalidate_tag("all"),
        &|| cache.invalidate_all(),
        &|| [0, 100].into_iter().for_each(|entries| cache.set_capacity(entries).unwrap()),
    ];
    for remove in removals {
        remove();
        assert_eq!(cache.get(&1), None);
        assert_eq!(cache.load_bypassing(&1), Ok(Some(11)));
        assert_eq!((cache.load(&1), cache.load(&2)), (Ok(Some(11)), Ok(None)));
    }
    assert_eq!(db.calls(), []);

    cache.invalidate_all();
    assert_eq!(cache.load_many(&[1, 3, 2]), Ok(vec![Some(11), Some(30), None]));
    assert_eq!(db.calls(), [Call::LoadMany(vec![3])]);

    cache.invalidate_all();
    let report = cache.warm_up([1, 2], WarmUp::new()).unwrap();
    assert_eq!((report.loaded, report.absent, cache.get(&1)), (1, 1, Some(11)));

    cache.invalidate_all();
    assert!(cache.refresh(&1));
    eventually(|| cache.contains_key(&1));
    assert_eq!((cache.get(&1), db.calls()), (Some(11), vec![]));
}

fn a_change_that_is_at_the_store_is_still_found_and_a_newer_one_follows_it(flavour: Flavour) {
    let db = Origin::with_rows([(1, 10), (2, 20)]);
    let cache = cache(flavour, &db);
    cache.write(1, 11).unwrap();
    cache.write(2, 21).unwrap();
    let (gate, flusher) = (db.gate_write(), cache.clone());
    let flush = spawn(move || flusher.flush());
    let gate = gate.reached();

    cache.write(1, 12).unwrap();
    cache.invalidate_all();
    assert_eq!(cache.load_many(&[1, 2]), Ok(vec![Some(12), Some(21)]));
    gate.open(Ok(()));

    assert_eq!((flush.join(), db.row(1), cache.pending_writes()), (Ok(()), Some(11), 1));
    cache.invalidate_all();
    assert_eq!(cache.load(&1), Ok(Some(12)));
    assert_eq!((cache.flush(), db.row(1)), (Ok(()), Some(12)));
}

fn a_load_that_read_the_old_row_is_not_stored_after_the_flush(flavour: Flavour) {
    let db = Origin::with_rows([(1, 10)]);
    let cache = cache(flavour, &db);
    let (gate, reader) = (db.gate(Call::is_load), cache.clone());
    let load = spawn(move || reader.load(&1));
    let gate = gate.reached();
    cache.write(1, 11).unwrap();
    cache.flush().unwrap();
    gate.open(Ok(()));
    assert_eq!((load.join(), cache.get(&1)), (Ok(Some(10)), Some(11)));
}

fn a_filter_that_is_rebuilt_from_the_store_does_not_hide_a_pending_key(flavour: Flavour) {
    let (db, filter) = (Origin::empty(), Arc::new(ExistenceFilter::new(100).unwrap()));
    let builder = builder(flavour, &db).existence_filter(Arc::clone(&filter));
    let cache = builder.write_behind(db.clone(), db.on_lost()).build().unwrap();
    cache.write(1, 10).unwrap();
    filter.rebuild(100).unwrap().commit();
    cache.invalidate_all();
    assert_eq!(cache.load_bypassing(&1), Ok(Some(10)));
    cache.flush().unwrap();
    assert_eq!(cache.load(&1), Ok(Some(10)));
}

fn a_full_queue_holds_new_keys_back_and_still_merges(flavour: Flavour) {
    let db = Origin::empty();
    let cache = builder(flavour, &db)
        .write_behind(db.clone(), db.on_lost())
        .write_queue(2)
        .build()
        .unwrap();
    let gate = db.gate_write();
    (1..=2).for_each(|key| cache.write(key, 0).unwrap());
    let (gate, writer, rows) = (gate.reached(), cache.clone(), db.clone());

    let held = spawn(move || writer.write(3, 0).map(|()| rows.row(2)));
    assert_eq!((cache.write(1, 1), cache.pending_writes()), (Ok(()), 2));
    gate.open(Ok(()));
    assert_eq!(held.join(), Ok(Some(0)), "it returns only after the batch");
    cache.flush().unwrap();
    assert_eq!(db.rows(), [(1, 1), (2, 0), (3, 0)].into());
}

fn a_write_that_finds_no_room_in_time_changes_nothing(flavour: Flavour) {
    for limit in [Duration::ZERO, SECOND] {
        let (db, clock) = (Origin::with_rows([(2, 20)]), ManualClock::new());
        let builder =
            builder(flavour, &db).clock(clock.clone()).write_behind(db.clone(), db.on_lost());
        let cache = builder.write_queue(1).write_queue_timeout(limit).build().unwrap();
        cache.load(&2).unwrap();
        let gate = db.gate_write();
        cache.write(1, 10).unwrap();

        let (gate, writer) = (gate.reached(), cache.clone());
        let write = std::thread::spawn(move || writer.write(2, 21));
        eventually(|| {
            clock.advance(limit);
            write.is_finished()
        });
        assert_eq!((write.join().unwrap(), cache.get(&2)), (Err(WriteError::Full), Some(20)));
        gate.open(Ok(()));
    }
}

fn close_stores_exactly_the_writes_that_were_acknowledged(flavour: Flavour) {
    let db = Origin::empty();
    let cache = builder(flavour, &db)
        .write_behind(db.clone(), db.on_lost())
        .write_queue(3)
        .build()
        .unwrap();
    let writer = cache.clone();
    let writers = spawn(move || {
        in_parallel(3, move |thread| {
            let keys = (thread..).step_by(3);
            keys.take_while(|&key| writer.write(key, key).is_ok()).collect::<Vec<_>>()
        })
    });
    eventually(|| db.rows().len() > 30);

    assert_eq!(cache.close(), Ok(()));
    let at_close = db.rows();
    assert_eq!(at_close, writers.join().concat().into_iter().map(|key| (key, key)).collect());
    assert_eq!(cache.delete(&0), Err(WriteError::Closed));
    assert_eq!((cache.close(), cache.load(&0)), (Ok(()), Ok(db.row(0))));
}

fn a_store_may_use_the_cache_except_to_wait_for_the_queue(flavour: Flavour) {
    let db = Origin::empty();
    let cache = builder(flavour, &db)
        .write_behind(db.clone(), db.on_lost())
        .write_queue(1)
        .build()
        .unwrap();
    let (weak, (sender, results)) = (cache.downgrade(), std::sync::mpsc::channel());
    db.hook(move |call| {
        if call.changes() == [(1, Some(10))] {
            let cache = weak.upgrade().unwrap();
            let waits = [cache.flush(), cache.write(2, 20)];
            sender.send((waits, cache.write(1, 11), cache.load(&1))).unwrap();
        }
        Ok(())
    });
    cache.write(1, 10).unwrap();
    let refused = [Err(WriteError::Cycle), Err(WriteError::Cycle)];
    assert_eq!(test_support::receive(&results), (refused, Ok(()), Ok(Some(11))));
    assert_eq!((cache.flush(), db.rows()), (Ok(()), [(1, 11)].into()));
}

fn settings_that_make_no_sense_are_named(flavour: Flavour) {
    let db = Origin::empty();
    let behind = || builder(flavour, &db).write_behind(db.clone(), db.on_lost());
    for (setting, builder) in [
        ("flush_size", behind().flush_size(0)),
        ("flush_after", behind().flush_after(Duration::ZERO)),
        ("write_queue", behind().write_queue(0)),
        ("write_backoff", behind().write_backoff(Duration::ZERO, SECOND)),
        ("write_backoff", behind().write_backoff(YEAR, SECOND)),
        ("drop_timeout", behind().drop_timeout(Duration::ZERO)),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
    let never = Duration::MAX;
    let extreme = behind().flush_size(usize::MAX).write_queue(usize::MAX).flush_after(never);
    let cache = extreme.write_backoff(never, never).drop_timeout(never).build().unwrap();
    assert_eq!((cache.write(1, 1), cache.flush()), (Ok(()), Ok(())));
}

for_each_flavour!(
    [blocking, tasks],
    writes_are_acknowledged_at_once_and_merged_by_key,
    a_full_batch_is_sent_and_the_rest_waits,
    age_counts_from_a_keys_oldest_pending_write,
    pending_changes_outlive_their_entries_and_beat_the_store,
    a_change_that_is_at_the_store_is_still_found_and_a_newer_one_follows_it,
    a_load_that_read_the_old_row_is_not_stored_after_the_flush,
    a_filter_that_is_rebuilt_from_the_store_does_not_hide_a_pending_key,
    a_full_queue_holds_new_keys_back_and_still_merges,
    a_write_that_finds_no_room_in_time_changes_nothing,
    close_stores_exactly_the_writes_that_were_acknowledged,
    a_store_may_use_the_cache_except_to_wait_for_the_queue,
    settings_that_make_no_sense_are_named,
);
