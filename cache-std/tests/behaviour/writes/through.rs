//! Write-through.

use std::sync::{Arc, Mutex, OnceLock};

use cache_std::{Cache, ExistenceFilter, ManualClock, WriteError, WriteThrough};
use test_support::origin::{Call, Down, Origin, failed};
use test_support::{
    Flavour, Front, SECOND, Settings, YEAR, eventually, explode, for_each_flavour, in_parallel,
    spawn, watchdog,
};

type Through = Front<WriteThrough>;

fn builder(flavour: Flavour, db: &Arc<Origin>) -> Settings {
    flavour.attach(Cache::builder().max_entries(100).record_stats(), db.clone())
}

fn cache(flavour: Flavour, db: &Arc<Origin>) -> Through {
    builder(flavour, db).write_through(db.clone()).build().unwrap()
}

fn the_store_has_a_change_before_the_cache_does(flavour: Flavour) {
    let db = Origin::with_rows([(1, 10)]);
    let cache = cache(flavour, &db);
    cache.load(&1).unwrap();

    let (gate, writer) = (db.gate_write(), cache.clone());
    let write = spawn(move || writer.write(1, 11));
    let gate = gate.reached();
    assert_eq!(cache.get(&1), Some(10));
    assert_eq!(cache.write(2, 20), Ok(()), "other keys do not wait");
    gate.open(Ok(()));

    assert_eq!((write.join(), db.row(1), cache.get(&1)), (Ok(()), Some(11), Some(11)));
    assert_eq!((cache.delete(&1), db.row(1), cache.get(&1)), (Ok(()), None, None));
    assert_eq!(cache.stats().unwrap().store_writes, 3);
}

fn an_invalidation_of_any_kind_beats_a_write_that_is_at_the_store(flavour: Flavour) {
    let invalidations: [fn(&Through); 5] = [
        |cache| _ = cache.invalidate(&1),
        |cache| _ = cache.invalidate_tag("all"),
        |cache| _ = cache.invalidate_if(|&key, _| key == 1),
        |cache| cache.invalidate_all(),
        |cache| _ = cache.insert(1, 12),
    ];
    for invalidate in invalidations {
        let db = Origin::empty();
        let cache =
            builder(flavour, &db).tags(|_, _| ["all"]).write_through(db.clone()).build().unwrap();
        let (gate, writer) = (db.gate_write(), cache.clone());
        let write = spawn(move || writer.write(1, 11));
        let gate = gate.reached();
        invalidate(&cache);
        gate.open(Ok(()));
        assert_eq!((write.join(), cache.get(&1), cache.__validate()), (Ok(()), None, 0));
        assert_eq!((cache.write(1, 13), cache.get(&1)), (Ok(()), Some(13)));
    }
}

fn racing_writers_reach_both_in_one_order(flavour: Flavour) {
    let (db, cached) = (Origin::empty(), Arc::new(Mutex::new(Vec::new())));
    let seen = Arc::clone(&cached);
    let cache = builder(flavour, &db)
        .on_removal(move |_, value, _| seen.lock().unwrap().push(*value))
        .write_through(db.clone())
        .build()
        .unwrap();

    let writer = cache.clone();
    in_parallel(4, move |thread| {
        (0..100).for_each(|n| writer.write(1, thread * 100 + n).unwrap());
    });

    cache.invalidate(&1);
    let stored: Vec<_> = db.calls().iter().filter_map(|call| call.changes()[0].1).collect();
    assert_eq!((stored.len(), &stored), (400, &*cached.lock().unwrap()));
}

fn a_write_that_fails_but_was_made_leaves_no_old_value(flavour: Flavour) {
    let db = Origin::with_rows([(1, 10)]);
    let cache = cache(flavour, &db);
    let own = db.clone();
    db.hook(move |call| {
        own.set(call.changes());
        if call.is_load() { Ok(()) } else { Err(Down) }
    });

    assert_eq!(cache.load(&1), Ok(Some(10)));
    assert_eq!((cache.write(1, 11), cache.get(&1)), (Err(failed()), None));
    assert_eq!(cache.load(&1), Ok(Some(11)));
    assert_eq!((cache.delete(&1), cache.load(&1)), (Err(failed()), Ok(None)));
    assert_eq!(cache.stats().unwrap().store_failures, 2);
}

fn a_panic_in_the_store_is_an_error_and_frees_the_key(flavour: Flavour) {
    let db = Origin::empty();
    let cache = cache(flavour, &db);
    cache.write(1, 10).unwrap();
    db.hook(|_| explode());
    assert_eq!((cache.write(1, 11), cache.get(&1)), (Err(WriteError::Panicked), None));
    db.hook(|_| Ok(()));
    assert_eq!(watchdog(move || cache.write(1, 12)), Ok(()));
}

fn a_panic_in_the_weigher_leaves_no_old_value(flavour: Flavour) {
    let db = Origin::empty();
    let weighted =
        Cache::builder().max_weight(9, |_, &value| if value == 11 { explode() } else { 1 });
    let cache = flavour.attach(weighted, db.clone()).write_through(db.clone()).build().unwrap();
    cache.write(1, 10).unwrap();
    assert_eq!((cache.write(1, 11), cache.get(&1), db.row(1)), (Ok(()), None, Some(11)));
}

fn a_write_beats_a_load_and_a_refresh_that_read_the_old_row(flavour: Flavour) {
    let db = Origin::with_rows([(1, 10)]);
    let cache = cache(flavour, &db);

    let (gate, reader) = (db.gate(Call::is_load), cache.clone());
    let load = spawn(move || reader.load(&1));
    let gate = gate.reached();
    cache.write(1, 11).unwrap();
    gate.open(Ok(()));
    assert_eq!((load.join(), cache.get(&1)), (Ok(Some(10)), Some(11)));

    let gate = db.gate(Call::is_load);
    assert!(cache.refresh(&1));
    let gate = gate.reached();
    cache.delete(&1).unwrap();
    gate.open(Ok(()));
    eventually(|| cache.stats().unwrap().refreshes == 1);
    assert_eq!(cache.load(&1), Ok(None));
}

fn a_write_ends_an_absence_a_denial_and_a_stale_value(flavour: Flavour) {
    let (db, clock) = (Origin::empty(), ManualClock::new());
    let filter = Arc::new(ExistenceFilter::new(100).unwrap());
    filter.add(&1);
    let cache = builder(flavour, &db)
        .clock(clock.clone())
        .expire_after_write(SECOND)
        .negative_ttl(YEAR)
        .stale_if_error(YEAR)
        .existence_filter(filter)
        .write_through(db.clone())
        .build()
        .unwrap();
    assert_eq!(cache.load_many(&[1, 2]), Ok(vec![None, None]));

    cache.write(1, 10).unwrap();
    cache.write(2, 20).unwrap();
    clock.advance(SECOND);
    assert_eq!(cache.load_many(&[1, 2]), Ok(vec![Some(10), Some(20)]));

    clock.advance(SECOND);
    db.hook(|_| Err(Down));
    assert!(cache.write(1, 11).is_err());
    assert!(cache.load(&1).is_err(), "the store may hold 11, so 10 is no fallback");
    assert_eq!(cache.load(&2), Ok(Some(20)));
}

fn a_store_may_use_the_cache_except_to_write_its_own_key(flavour: Flavour) {
    let db = Origin::with_rows([(1, 10)]);
    let (cache, nested) = (cache(flavour, &db), Arc::new(OnceLock::new()));
    let (weak, results) = (cache.downgrade(), Arc::clone(&nested));
    db.hook(move |call| {
        if *call == Call::Write((1, Some(11))) {
            let cache = weak.upgrade().unwrap();
            let all = (cache.load(&1), cache.write(2, 20), cache.write(1, 0));
            results.set(all).unwrap();
        }
        Ok(())
    });

    let cached = watchdog(move || cache.write(1, 11).map(|()| cache.get(&1)));
    assert_eq!(nested.get(), Some(&(Ok(Some(10)), Ok(()), Err(WriteError::Cycle))));
    assert_eq!(cached, Ok(Some(11)));
}

fn of_two_stores_that_write_each_others_key_one_is_refused(flavour: Flavour) {
    let db = Origin::empty();
    let (cache, both) = (cache(flavour, &db), std::sync::Barrier::new(2));
    let weak = cache.downgrade();
    db.hook(move |call| match *call {
        Call::Write((key, Some(0))) => {
            both.wait();
            weak.upgrade().unwrap().write(1 - key, 1).map_err(|_| Down)
        }
        _ => Ok(()),
    });
    let results = in_parallel(2, move |key| cache.write(key, 0));
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
}

fn a_loader_that_writes_lends_its_place_to_the_stores_load(flavour: Flavour) {
    let db = Origin::empty();
    let cache =
        builder(flavour, &db).max_concurrent_loads(1).write_through(db.clone()).build().unwrap();
    let weak = cache.downgrade();
    db.hook(move |call| {
        let cache = weak.upgrade().unwrap();
        match call {
            Call::Load(1) => cache.write(2, 20).unwrap(),
            Call::Write(_) => _ = cache.load(&3).unwrap(),
            _ => {}
        }
        Ok(())
    });
    assert_eq!((watchdog(move || cache.load(&1)), db.row(2)), (Ok(None), Some(20)));
}

for_each_flavour!(
    [blocking, tasks],
    the_store_has_a_change_before_the_cache_does,
    an_invalidation_of_any_kind_beats_a_write_that_is_at_the_store,
    racing_writers_reach_both_in_one_order,
    a_write_that_fails_but_was_made_leaves_no_old_value,
    a_panic_in_the_store_is_an_error_and_frees_the_key,
    a_panic_in_the_weigher_leaves_no_old_value,
    a_write_beats_a_load_and_a_refresh_that_read_the_old_row,
    a_write_ends_an_absence_a_denial_and_a_stale_value,
    a_store_may_use_the_cache_except_to_write_its_own_key,
    of_two_stores_that_write_each_others_key_one_is_refused,
    a_loader_that_writes_lends_its_place_to_the_stores_load,
);
