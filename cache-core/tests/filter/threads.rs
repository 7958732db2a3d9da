//! Writers and rebuilds side by side.

use std::collections::BTreeSet;
use std::sync::{Barrier, Mutex};
use std::thread;

use cache_core::RebuildError;

use crate::support::{add_all, assert_admits, empty};

#[test]
fn keys_are_not_denied_while_writers_move_them() {
    let filter = empty(400);
    add_all(&filter, 0..400);
    let start = Barrier::new(3);
    thread::scope(|scope| {
        for writer in 1..=2u64 {
            let (filter, start) = (&filter, &start);
            scope.spawn(move || {
                start.wait();
                for first in (writer << 32..).step_by(20).take(500) {
                    add_all(filter, first..first + 20);
                    assert_admits(filter, first..first + 20);
                    (first..first + 20).for_each(|key| filter.remove(&key));
                }
            });
        }
        start.wait();
        (0..100).for_each(|_| assert_admits(&filter, 0..400));
    });
}

/// Writers keep to the documented order: add after the origin has a key, and remove before it goes.
#[test]
fn rebuilds_beside_writers_and_each_other_deny_no_key_of_the_origin() {
    const LIVE: u64 = 100;
    let filter = empty(300);
    let origin = Mutex::new(BTreeSet::new());
    let start = Barrier::new(4);

    let write = |first: u64| {
        start.wait();
        for key in first..first + 2_000 {
            origin.lock().unwrap().insert(key);
            if key % 4 == 0 {
                filter.ensure(&key)
            } else {
                filter.add(&key)
            }
            if key >= first + LIVE {
                let old = key - LIVE;
                assert!(filter.may_contain(&old));
                filter.remove(&old);
                origin.lock().unwrap().remove(&old);
            }
            if key % 50 == 0 {
                thread::yield_now();
            }
        }
    };
    let rebuild = |size: u64| {
        start.wait();
        for _ in 0..100 {
            match filter.rebuild(size) {
                Ok(rebuild) => {
                    let listing = origin.lock().unwrap().clone();
                    thread::yield_now();
                    listing.iter().for_each(|key| rebuild.add(key));
                    rebuild.commit();
                }
                Err(error) => assert_eq!(error, RebuildError::InProgress),
            }
            thread::yield_now();
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| write(0));
        scope.spawn(|| write(1 << 32));
        scope.spawn(|| rebuild(500));
        scope.spawn(|| rebuild(777));
    });

    assert!(origin.into_inner().unwrap().iter().all(|key| filter.may_contain(key)));
}
