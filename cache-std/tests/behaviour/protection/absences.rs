//! Keys that do not exist: remembered absences, and the existence filter.

use std::sync::Arc;

use cache_std::{Change, ExistenceFilter, WarmUp};
use test_support::origin::{ABSENT, Health};
use test_support::rig::{Rig, TTL};
use test_support::{Flavour, Harness, NANO, SECOND, WRITES, for_each_flavour};

/// Key 1 is remembered as absent, though it now exists.
fn absent(flavour: Flavour) -> Rig {
    let rig = flavour.rig(|cache| cache.expire_after_write(TTL).negative_ttl(SECOND));
    rig.db.set_health(Health::Empty);
    assert_eq!(rig.load(1), Ok(None));
    rig.db.set_health(Health::Up);
    rig
}

fn an_absence_answers_every_kind_of_load_until_it_ends(flavour: Flavour) {
    let rig = absent(flavour);
    rig.clock.advance(SECOND - NANO);
    rig.run_maintenance();
    assert_eq!((rig.load(1), rig.load_bypassing(1)), (Ok(None), Ok(None)));
    assert_eq!(rig.load_many(&[1]), Ok(vec![None]));
    assert_eq!((rig.db.queries(), rig.counts().absences_served, rig.len()), (1, 3, 0));
    rig.clock.advance(NANO);
    assert_eq!(rig.load(1), Ok(Some(1)));
}

fn a_write_to_the_key_ends_an_absence(flavour: Flavour) {
    for (name, write, _) in WRITES {
        let rig = absent(flavour);
        write(&rig);
        // Evicts what was written, which must not uncover the absence.
        rig.set_capacity(0).unwrap();
        assert_eq!(rig.load(1), Ok(Some(1)), "{name}");
    }
}

fn a_value_that_replaces_an_absence_gets_the_full_lifetime(flavour: Flavour) {
    let stores: [fn(&Rig); 4] = [
        |rig| _ = rig.insert(1, 1),
        |rig| _ = rig.insert_tagged(1, 1, ["one"]),
        |rig| _ = rig.get_or_insert_with(&1, || 1),
        |rig| assert!(rig.refresh(1)),
    ];
    for store in stores {
        let rig = absent(flavour);
        store(&rig);
        rig.settle();
        assert_eq!((rig.load(1), rig.entry_info(&1).unwrap().expires_in), (Ok(Some(1)), Some(TTL)));
    }
}

fn an_absence_from_before_a_write_is_not_remembered(flavour: Flavour) {
    for (name, write, left) in WRITES {
        let rig = flavour.rig(|cache| cache.negative_ttl(TTL));
        rig.db.set_health(Health::Empty);
        rig.db.hold([1]);
        let caller = rig.lead(|rig| rig.load(1));
        rig.db.set_health(Health::Up);
        write(&rig);
        rig.db.release();
        assert_eq!((caller.join(), rig.load(1)), (Ok(None), Ok(left.or(Some(1)))), "{name}");
    }
}

fn a_refresh_that_finds_nothing_leaves_an_absence(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.negative_ttl(TTL));
    rig.insert(ABSENT, 1);
    assert!(rig.refresh(ABSENT));
    rig.settle();
    assert_eq!((rig.load(ABSENT), rig.db.queries()), (Ok(None), 1));
}

fn absent_keys_push_out_no_entry(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_entries(100).negative_ttl(TTL).max_absences(10));
    for key in 0..100 {
        assert_eq!(rig.load(key), Ok(Some(key)));
        (0..10).for_each(|index| assert_eq!(rig.load(ABSENT + key * 10 + index), Ok(None)));
    }
    rig.settle();
    assert_eq!(rig.iter().count(), 100);
    rig.load_many(&Vec::from_iter(ABSENT..ABSENT + 1_000)).unwrap();
    assert_eq!(rig.counts().absences_served, 10);
}

fn an_absence_in_demand_outlasts_a_flood_of_others(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_entries(100).negative_ttl(TTL).max_absences(10));
    for key in 1..200 {
        assert_eq!((rig.load(ABSENT), rig.load(ABSENT + key)), (Ok(None), Ok(None)));
    }
    assert_eq!(rig.db.queries(), 200);
}

fn filtered(flavour: Flavour) -> (Rig, Arc<ExistenceFilter<u64>>) {
    // So roomy that a false positive is out of the question.
    let filter = Arc::new(ExistenceFilter::new(1_000_000).unwrap());
    (flavour.rig(|cache| cache.existence_filter(Arc::clone(&filter))), filter)
}

fn the_filter_is_asked_before_the_origin_by_every_kind_of_load(flavour: Flavour) {
    let (rig, filter) = filtered(flavour);
    filter.add(&2);
    assert_eq!((rig.load(1), rig.load_bypassing(1)), (Ok(None), Ok(None)));
    assert_eq!(rig.load_many(&[1, 2]), Ok(vec![None, Some(2)]));
    assert_eq!(rig.warm_up([1], WarmUp::new()).unwrap().absent, 1);
    assert_eq!((rig.db.log(), rig.counts().filtered), (vec![vec![2]], 4));
}

fn the_filter_follows_additions_removals_and_rebuilds(flavour: Flavour) {
    let (rig, filter) = filtered(flavour);
    [1, 2, 3].iter().for_each(|key| filter.add(key));
    filter.remove(&1);
    assert_eq!((rig.load_bypassing(1), rig.load_bypassing(2)), (Ok(None), Ok(Some(2))));
    let rebuild = filter.rebuild(1_000_000).unwrap();
    rebuild.add(&2);
    rig.insert(4, 4);
    rig.invalidate(&4);
    assert_eq!(rig.load_bypassing(3), Ok(Some(3)));
    rebuild.commit();
    assert_eq!(rig.load_many(&[2, 3, 4]), Ok(vec![Some(2), None, Some(4)]));
}

fn every_kind_of_store_feeds_the_filter(flavour: Flavour) {
    let (rig, filter) = filtered(flavour);
    rig.insert(0, 0);
    rig.insert_for(1, 0, TTL);
    rig.insert_tagged(2, 0, ["tag"]);
    rig.insert_if_absent(3, 0);
    rig.compute(&4, |_| Change::Put(0));
    _ = rig.get_or_insert_with(&5, || 0);
    rig.invalidate_all();
    (0..6).for_each(|key| assert_eq!(rig.load(key), Ok(Some(key))));
    (0..10_000).for_each(|_| _ = rig.insert(0, 0));
    assert!(!filter.is_saturated());
}

fn few_absent_keys_pass_the_filter_and_those_only_once(flavour: Flavour) {
    let filter = Arc::new(ExistenceFilter::new(10_000).unwrap());
    (0..10_000).for_each(|key| filter.add(&key));
    let rig = flavour.rig(|cache| cache.existence_filter(filter).negative_ttl(TTL));
    let queries = [(); 2].map(|()| {
        (ABSENT..ABSENT + 20_000).for_each(|key| assert_eq!(rig.load(key), Ok(None)));
        rig.db.queries()
    });
    assert!(queries[0] <= 200 && queries[0] == queries[1], "{queries:?}");
}

fn an_overfull_filter_denies_no_stored_key(flavour: Flavour) {
    let filter = Arc::new(ExistenceFilter::new(10).unwrap());
    let rig = flavour.rig(|cache| cache.existence_filter(filter));
    let keys = Vec::from_iter(0..800);
    keys.iter().for_each(|&key| _ = rig.insert(key, 0));
    rig.invalidate_all();
    assert_eq!(rig.load_many(&keys), Ok(keys.iter().copied().map(Some).collect()));
}

for_each_flavour!(
    an_absence_answers_every_kind_of_load_until_it_ends,
    a_write_to_the_key_ends_an_absence,
    a_value_that_replaces_an_absence_gets_the_full_lifetime,
    an_absence_from_before_a_write_is_not_remembered,
    a_refresh_that_finds_nothing_leaves_an_absence,
    absent_keys_push_out_no_entry,
    an_absence_in_demand_outlasts_a_flood_of_others,
    the_filter_is_asked_before_the_origin_by_every_kind_of_load,
    the_filter_follows_additions_removals_and_rebuilds,
    every_kind_of_store_feeds_the_filter,
    few_absent_keys_pass_the_filter_and_those_only_once,
    an_overfull_filter_denies_no_stored_key,
);
