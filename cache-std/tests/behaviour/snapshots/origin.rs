//! Snapshots of caches with a loader, a store and defences.

use std::sync::Arc;
use std::sync::mpsc::channel;

use cache_std::ExistenceFilter;
use test_support::origin::{Call, Health, Origin};
use test_support::rig::{TTL, fresh, stale};
use test_support::{Flavour, Harness, SECOND, eventually, for_each_flavour, receive};

use super::*;

fn restored_values_are_served_at_once_and_then_reloaded(flavour: Flavour) {
    let [old, new] = [(); 2].map(|()| flavour.rig(|it| it.refresh_after_write(TTL)));
    assert_eq!(old.load(1), Ok(Some(1)));
    old.insert_tagged(2, 20, ["given"]);
    old.settle();
    restore(&new, &save(&old), after(SECOND));
    new.db.set(&[(1, Some(11)), (2, Some(22))]);
    assert_eq!((new.db.queries(), new.load(1), new.load(2)), (0, Ok(Some(1)), Ok(Some(20))));
    eventually(|| contents(&new) == [(1, 11), (2, 22)]);
    assert_eq!((new.db.queries(), new.invalidate_tag("given")), (2, 1));
}

fn a_stale_value_is_as_old_as_it_was_though_the_clock_is_younger(flavour: Flavour) {
    let windows = || {
        flavour
            .rig(|it| it.expire_after_write(TTL).stale_while_revalidate(TTL).stale_if_error(YEAR))
    };
    let old = windows();
    old.insert(1, 10);
    for (downtime, answer) in [(2 * TTL - SECOND, stale(10)), (2 * TTL, fresh(1))] {
        let new = windows();
        new.clock.advance(SECOND / 2);
        assert_eq!(restore(&new, &save(&old), after(downtime)).restored, 1);
        assert_eq!(new.load_with_freshness(1), answer);
    }
}

fn a_load_in_flight_is_no_obstacle_and_has_the_last_word(flavour: Flavour) {
    let new = flavour.rig(|it| it);
    new.db.set(&[(1, Some(11))]);
    new.db.hold([1]);
    let load = new.lead(|rig| rig.load(1));
    assert_eq!(new.restore_from(&save(&filled(2))[..], &at_once()).unwrap().restored, 2);
    new.db.release();
    assert_eq!(load.join(), Ok(Some(11)));
    eventually(|| new.peek(&1) == Some(11));
}

fn an_absence_beats_a_saved_value_and_a_failure_does_not(flavour: Flavour) {
    let defended = || flavour.rig(|it| it.negative_ttl(TTL).backoff(TTL, TTL));
    let (old, new) = (defended(), defended());
    (1..=2).for_each(|key| _ = old.load(key));
    old.db.set(&[(3, None)]);
    assert_eq!(old.load(3), Ok(None));
    new.db.set(&[(1, None)]);
    assert_eq!(new.load(1), Ok(None));
    new.db.set_health(Health::Down);
    assert!(new.load(2).is_err());
    new.db.set_health(Health::Up);
    new.settle();

    assert_eq!(counts(restore(&new, &save(&old), at_once())), [1, 0, 1, 0]);
    assert_eq!([1, 2, 3].map(|key| new.load(key)), [Ok(None), Ok(Some(2)), Ok(Some(3))]);
    assert_eq!(new.db.queries(), 3);
}

fn the_existence_filter_learns_of_restored_keys(flavour: Flavour) {
    let filter = Arc::new(ExistenceFilter::new(100).unwrap());
    let new = flavour.rig(|it| it.existence_filter(Arc::clone(&filter)));
    restore(&new, &save(&filled(2)), at_once());
    new.invalidate(&1);
    assert_eq!((new.load(1), new.db.queries()), (Ok(Some(1)), 1));
}

fn a_restore_writes_nothing_through_and_loses_to_writes(flavour: Flavour) {
    let db = Origin::empty();
    let new = flavour.attach(seeded(2).max_entries(10), db.clone()).write_through(db.clone());
    let new = new.build().unwrap();
    restore_around(&new, &save(&filled(3)), 0, || new.write(0, 7).and(new.delete(&1)).unwrap());
    assert_eq!(db.calls(), [Call::Write((0, Some(7))), Call::Write((1, None))]);
    assert_eq!(contents(&new), [(0, 7), (2, 2)]);
}

fn pending_writes_are_neither_saved_nor_undone(flavour: Flavour) {
    let db = Origin::new();
    let builder = flavour.attach(seeded(2).max_entries(10), db.clone());
    let cache = builder.write_behind(db.clone(), db.on_lost()).build().unwrap();
    cache.write(0, 7).and(cache.delete(&1)).unwrap();
    assert_eq!(counts(restore(&cache, &save(&filled(3)), at_once())), [1, 0, 2, 0]);
    assert_eq!((contents(&cache), cache.pending_writes()), (vec![(0, 7), (2, 2)], 2));

    // Through a plain handle too.
    let plain: Numbers = Numbers::clone(&cache);
    let saved = || {
        let (mut bytes, new) = (Vec::new(), empty(10));
        let pending = plain.save_to(&mut bytes, &at_once()).unwrap().pending;
        restore(&new, &bytes, at_once());
        (pending, contents(&new))
    };
    assert_eq!(saved(), (1, vec![(2, 2)]));
    cache.flush().unwrap();
    assert_eq!(saved(), (0, vec![(0, 7), (2, 2)]));
    assert_eq!(db.calls(), [Call::WriteMany(vec![(0, Some(7)), (1, None)])]);
}

for_each_flavour!(
    [blocking, pooled],
    restored_values_are_served_at_once_and_then_reloaded,
    a_stale_value_is_as_old_as_it_was_though_the_clock_is_younger,
    a_load_in_flight_is_no_obstacle_and_has_the_last_word,
    an_absence_beats_a_saved_value_and_a_failure_does_not,
    the_existence_filter_learns_of_restored_keys,
    a_restore_writes_nothing_through_and_loses_to_writes,
    pending_writes_are_neither_saved_nor_undone,
);

#[test]
fn writes_that_are_being_given_up_are_not_saved() {
    let (db, (left, has_left), (resume, resumed)) = (Origin::new(), channel(), channel::<()>());
    let resumed = std::sync::Mutex::new(resumed);
    // Holds the drop up once the first of the two has left the cache, and both the queue.
    let listener = move |_: &u64, _: &u64, _| {
        _ = left.send(());
        _ = resumed.lock().unwrap().recv();
    };
    let builder = Flavour::Blocking.attach(seeded(2).max_entries(10), db.clone());
    let builder = builder.on_removal(listener).write_behind(db.clone(), db.on_lost());
    let cache = builder.drop_timeout(Duration::from_millis(1)).build().unwrap();
    db.fail_writes();
    cache.write(0, 7).and(cache.write(1, 7)).unwrap();
    cache.insert(2, 2);
    let plain = Numbers::clone(&cache);
    let dropping = test_support::spawn(move || drop(cache));
    receive(&has_left);
    let report = plain.save_to(io::sink(), &at_once()).unwrap();
    drop(resume);
    dropping.join();
    assert_eq!(report.saved, 1);
}
