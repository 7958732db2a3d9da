//! One call invalidates a group, and beats every older load of its members.

use std::sync::{Arc, OnceLock};

use cache_std::{Cache, Change, RemovalCause, WarmUp, WeakCache};
use test_support::origin::CHANGE;
use test_support::rig::{Rig, TTL};
use test_support::{Flavour, Harness, Notices, for_each_flavour};

/// More invalidations than the cache keeps a log of.
const FLOOD: u32 = 5_000;

fn parity(_: &u64, value: &u64) -> [&'static str; 1] {
    [if value % 2 == 1 { "odd" } else { "even" }]
}

fn held(flavour: Flavour) -> Rig {
    let rig = flavour.rig(|cache| cache.tags(parity));
    rig.db.hold([1, 2]);
    rig
}

#[test]
fn a_tag_removes_its_entries_and_no_others_and_reports_each_once() {
    let notices = Notices::new();
    let builder = Cache::builder().max_entries(10_000).tags(parity);
    let cache = builder.on_removal(notices.listener()).build().unwrap();
    (0..3_000).for_each(|key| _ = cache.insert(key, key));
    cache.insert_tagged(3_000, 3_000, ["odd", "odd", "other"]);
    assert_eq!(
        ["unknown", "odd", "odd", "other"].map(|tag| cache.invalidate_tag(tag)),
        [0, 1_501, 0, 0]
    );
    let mut removed = notices.take();
    removed.sort_by_key(|notice| notice.0);
    let expected = (1..3_000).step_by(2).chain([3_000]);
    assert!(removed.into_iter().eq(expected.map(|key| (key, key, RemovalCause::Explicit))));
    assert_eq!((cache.len(), cache.__validate()), (1_500, 0));
}

#[test]
fn a_new_value_has_its_own_tags_and_only_an_update_keeps_the_given_ones() {
    let cache = Cache::<u64, u64>::new(10);
    (1..=4).for_each(|key| _ = cache.insert_tagged(key, 0, ["old"]));
    cache.insert(1, 1);
    cache.insert_tagged(2, 1, ["new"]);
    cache.compute(&3, |_| Change::Put(1));
    cache.compute(&4, |_| Change::Update(1));
    assert_eq!((cache.invalidate_tag("old"), cache.get(&4)), (1, None));
    assert_eq!((cache.invalidate_tag("new"), cache.get(&2), cache.len()), (1, None, 2));
}

#[test]
fn an_evicted_entry_leaves_no_tag_for_the_next_in_its_slot() {
    let cache = Cache::<u64, u64>::new(50);
    for key in 0..5_000 {
        match key % 2 {
            0 => cache.insert(key, key),
            _ => cache.insert_tagged(key, key, ["odd"]),
        };
    }
    let odd = cache.iter().filter(|(key, _)| key % 2 == 1).count();
    assert_eq!((cache.invalidate_tag("odd"), cache.len(), cache.__validate()), (odd, 50 - odd, 0));
    assert!(cache.iter().all(|(key, _)| key % 2 == 0));
}

#[test]
fn a_compute_runs_again_if_a_tag_of_either_value_is_invalidated_under_it() {
    for tag in ["even", "odd"] {
        let cache = Cache::builder().max_entries(10).tags(parity).build().unwrap();
        cache.insert(1, 10);
        let mut seen = Vec::new();
        cache.compute(&1, |old| {
            if seen.is_empty() {
                cache.invalidate_tag(tag);
            }
            seen.push(old.copied());
            Change::Put(11)
        });
        assert_eq!(seen, [Some(10), (tag == "odd").then_some(10)]);
    }
}

#[test]
fn a_closure_is_beaten_too() {
    let cache = Cache::builder().max_entries(10).tags(parity).build().unwrap();
    let value = cache.get_or_load(&1, || Ok::<_, ()>(cache.invalidate_tag("odd") as u64 + 1));
    assert_eq!((value, cache.get(&1)), (Ok(1), None));
}

#[test]
fn an_update_during_the_sweep_does_not_escape_it() {
    let own = Arc::new(OnceLock::<WeakCache<u64, u64>>::new());
    let weak = Arc::clone(&own);
    let listener = move |&key: &u64, _: &u64, cause| {
        if (key, cause) == (100, RemovalCause::Explicit) {
            let cache = weak.get().unwrap().upgrade().unwrap();
            cache.compute(&299, |old| old.map_or(Change::Keep, |old| Change::Update(old + 1)));
        }
    };
    let cache = Cache::builder().max_entries(400).on_removal(listener).build().unwrap();
    own.set(cache.downgrade()).unwrap();
    (0..100).for_each(|key| _ = cache.insert(key, 0));
    (100..300).for_each(|key| _ = cache.insert_tagged(key, 0, ["group"]));
    // Frees slots that the sweep has passed by the time of the update.
    cache.invalidate_if(|&key, _| key < 100 && key % 2 == 0);
    cache.run_maintenance();
    cache.invalidate_tag("group");
    assert_eq!(cache.get(&299), None);
}

fn an_older_load_is_not_stored_if_its_value_has_the_tag(flavour: Flavour) {
    let rig = held(flavour);
    let callers = [1, 2].map(|key| rig.lead(move |rig| rig.load(key)));
    assert_eq!(rig.invalidate_tag("odd"), 0);
    rig.db.release();
    assert_eq!(callers.map(|caller| caller.join()), [Ok(Some(1)), Ok(Some(2))]);
    assert_eq!((rig.get(&1), rig.get(&2)), (None, Some(2)));
    assert_eq!((rig.load(1), rig.get(&1)), (Ok(Some(1)), Some(1)));
}

fn nor_is_that_part_of_a_batch_a_warm_up_or_a_refresh(flavour: Flavour) {
    let loads: [fn(&Rig); 3] = [
        |rig| assert_eq!(rig.load_many(&[1, 2]), Ok(vec![Some(1), Some(2)])),
        |rig| assert!(rig.warm_up([1, 2], WarmUp::new().concurrency(1)).unwrap().failed.is_empty()),
        |rig| assert!(rig.refresh(1) && rig.load(2).is_ok()),
    ];
    for (load, queries) in loads.into_iter().zip([1, 1, 2]) {
        let rig = held(flavour);
        let caller = rig.spawn(load);
        rig.db.await_queries(queries);
        rig.invalidate_tag("odd");
        rig.db.release();
        caller.join();
        rig.settle();
        assert_eq!((rig.get(&1), rig.get(&2)), (None, Some(2)));
    }
}

fn a_caller_that_comes_after_the_invalidation_loads_again(flavour: Flavour) {
    for leader in [Rig::load, Rig::load_bypassing] {
        let rig = held(flavour);
        let early = [rig.lead(move |rig| leader(rig, 1)), rig.follow(|rig| rig.load(1))];
        rig.db.change();
        rig.invalidate_tag("odd");
        let late = rig.follow(|rig| rig.load(1));
        let late_batch = rig.follow(|rig| rig.load_many(&[1]));
        // The first invalidation is the one that counts.
        rig.invalidate_tag("odd");
        rig.db.release();
        assert_eq!(early.map(|caller| caller.join()), [Ok(Some(1)), Ok(Some(1))]);
        assert_eq!(late.join(), Ok(Some(1 + CHANGE)));
        assert_eq!((late_batch.join(), rig.db.queries()), (Ok(vec![Some(1 + CHANGE)]), 2));
    }
}

fn another_tag_disturbs_no_caller(flavour: Flavour) {
    let rig = held(flavour);
    let leader = rig.lead(|rig| rig.load(1));
    rig.invalidate_tag("even");
    let late = rig.follow(|rig| rig.load(1));
    rig.db.release();
    assert_eq!((leader.join(), late.join(), rig.db.queries()), (Ok(Some(1)), Ok(Some(1)), 1));
}

fn an_invalidation_that_has_left_the_log_still_wins(flavour: Flavour) {
    let rig = held(flavour);
    let leader = rig.lead(|rig| rig.load(1));
    rig.db.change();
    rig.invalidate_tag("odd");
    let late = rig.follow(|rig| rig.load(1));
    (0..FLOOD).for_each(|_| _ = rig.invalidate_tag("other"));
    rig.db.release();
    assert_eq!((leader.join(), late.join()), (Ok(Some(1)), Ok(Some(1 + CHANGE))));
    assert_eq!(rig.get(&1), Some(1 + CHANGE));
}

fn a_value_without_tags_is_stored_through_any_flood(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache);
    rig.db.hold([1]);
    let leader = rig.lead(|rig| rig.load(1));
    (0..FLOOD).for_each(|_| _ = rig.invalidate_tag("other"));
    rig.db.release();
    assert_eq!((leader.join(), rig.get(&1)), (Ok(Some(1)), Some(1)));
}

fn a_reload_keeps_the_given_tags_and_derives_the_rest_again(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.tags(parity));
    rig.insert_tagged(1, 50, ["given"]);
    assert!(rig.refresh(1));
    rig.settle();
    assert_eq!((rig.invalidate_tag("even"), rig.get(&1)), (0, Some(1)));
    assert_eq!((rig.invalidate_tag("given"), rig.get(&1)), (1, None));
}

fn a_reload_whose_tagged_entry_has_left_is_still_beaten(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.expire_after_write(TTL));
    rig.insert_tagged(1, 55, ["given"]);
    rig.db.hold([1]);
    assert!(rig.lead(|rig| rig.refresh(1)).join());
    rig.clock.advance(TTL * 2);
    rig.run_maintenance();
    rig.db.change();
    rig.invalidate_tag("given");
    rig.db.release();
    rig.settle();
    assert_eq!(rig.load(1), Ok(Some(1 + CHANGE)));
}

for_each_flavour!(
    an_older_load_is_not_stored_if_its_value_has_the_tag,
    nor_is_that_part_of_a_batch_a_warm_up_or_a_refresh,
    a_caller_that_comes_after_the_invalidation_loads_again,
    another_tag_disturbs_no_caller,
    an_invalidation_that_has_left_the_log_still_wins,
    a_value_without_tags_is_stored_through_any_flood,
    a_reload_keeps_the_given_tags_and_derives_the_rest_again,
    a_reload_whose_tagged_entry_has_left_is_still_beaten,
);
