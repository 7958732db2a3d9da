//! Rebuilds, one step at a time.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use cache_core::RebuildError;

use crate::support::{add_all, assert_admits, empty, false_positive_rate, twin};

#[test]
fn a_larger_table_cures_saturation() {
    let filter = empty(100);
    add_all(&filter, 0..2_000);
    let rebuild = filter.rebuild(2_000).unwrap();
    (0..2_000u64).for_each(|key| rebuild.add(&key));
    assert!(filter.is_saturated());
    rebuild.commit();
    assert!(!filter.is_saturated());
    assert_admits(&filter, 0..2_000);
    assert!(false_positive_rate(&filter) < 0.01);
}

#[test]
fn earlier_keys_serve_until_the_commit_and_are_then_forgotten() {
    let filter = empty(100);
    filter.add("added");
    filter.ensure("ensured");
    let rebuild = filter.rebuild(100).unwrap();
    assert!(filter.may_contain("added") && filter.may_contain("ensured"));
    rebuild.commit();
    assert!(!filter.may_contain("added") && !filter.may_contain("ensured"));
}

#[test]
fn a_listed_key_can_be_removed_though_it_was_once_ensured() {
    let filter = empty(100);
    filter.ensure("key");
    let rebuild = filter.rebuild(100).unwrap();
    rebuild.add("key");
    rebuild.commit();
    filter.remove("key");
    assert!(!filter.may_contain("key"));
}

#[test]
fn keys_that_arrive_meanwhile_land_in_both_tables() {
    for commits in [false, true] {
        let filter = empty(100);
        filter.ensure("ensured again");
        let rebuild = filter.rebuild(300).unwrap();
        filter.add("added");
        filter.ensure("ensured");
        filter.ensure("ensured again");
        if commits {
            rebuild.commit()
        } else {
            drop(rebuild)
        }
        assert!(["added", "ensured", "ensured again"].iter().all(|key| filter.may_contain(key)));
    }
}

#[test]
fn removing_an_unlisted_key_meanwhile_spares_its_listed_twin() {
    let (filter, twin) = (empty(100), twin(100, 7));
    filter.add(&7u64);
    filter.add(&twin);
    let rebuild = filter.rebuild(100).unwrap();
    rebuild.add(&twin);
    filter.remove(&7u64);
    rebuild.commit();
    assert!(filter.may_contain(&twin));
}

#[test]
fn a_listing_that_panics_leaves_the_old_table() {
    let filter = empty(100);
    add_all(&filter, 0..100);
    catch_unwind(AssertUnwindSafe(|| {
        let rebuild = filter.rebuild(1_000).unwrap();
        rebuild.add(&0u64);
        resume_unwind(Box::new(()))
    }))
    .unwrap_err();
    assert_admits(&filter, 0..100);
    assert_eq!(filter.memory_bytes(), 200);
    assert!(filter.rebuild(100).is_ok());
}

#[test]
fn a_second_rebuild_is_refused_and_leaves_the_first_alone() {
    let filter = empty(100);
    let first = filter.rebuild(100).unwrap();
    first.add("key");
    assert_eq!(filter.rebuild(100).unwrap_err(), RebuildError::InProgress);
    first.commit();
    assert!(filter.may_contain("key"));
    assert!(filter.rebuild(100).is_ok());
}
