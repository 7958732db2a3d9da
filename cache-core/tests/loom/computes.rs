//! `compute`, `insert_if_absent` and `remove` against other writes to their key.

use std::time::Duration;

use cache_core::{Change, Claim, RemovalCause};
use test_support::models::explore::{Value, model, race, reach};
use test_support::models::fixtures::{Cache, Notices, build, get, put, roomy};

/// Adds one to key 1, which starts from zero, and keeps its deadline.
fn increment(cache: &Cache) -> Option<u32> {
    let add = |old: Option<&Value>| Change::Update(Value::new(old.map_or(0, Value::get) + 1));
    cache.compute(&1, add).map(|value| value.get())
}

#[test]
fn an_increment_comes_before_or_after_an_insert() {
    model(&["before", "after"], || {
        let cache = build(roomy());
        put(&cache, 1, 10);

        let (sum, ()) = race(|| increment(&cache), || put(&cache, 1, 20));

        reach(match (sum, get(&cache, 1)) {
            (Some(11), Some(20)) => "before",
            (Some(21), Some(21)) => "after",
            other => panic!("no order of the two gives {other:?}"),
        });
    });
}

#[test]
fn an_increment_in_its_turn_never_comes_before_the_insert_that_it_saw() {
    model(&["before", "after"], || {
        let cache = build(roomy());
        let mut runs = 0;
        let add = |old: Option<&Value>| {
            runs += 1;
            if runs <= 2 {
                put(&cache, 1, 10);
            }
            Change::Put(Value::new(old.map_or(0, Value::get) + 1))
        };
        let increment = || cache.compute(&1, add).map(|value| value.get());

        let (sum, ()) = race(increment, || put(&cache, 1, 20));

        reach(match (sum, get(&cache, 1)) {
            (Some(11), Some(20)) => "before",
            (Some(11), Some(11)) | (Some(21), Some(21)) => "after",
            other => panic!("no order of the two gives {other:?}"),
        });
    });
}

#[test]
fn an_increment_builds_on_a_load_or_beats_it() {
    model(&["built on", "beaten"], || {
        let cache = build(roomy());
        let Claim::Load(ticket) = cache.claim(&1) else { panic!("the cache is empty") };

        let (sum, _) = race(|| increment(&cache), || ticket.fill(Value::new(10)).get());

        assert_eq!((get(&cache, 1), cache.__validate()), (sum, 0));
        reach(if sum == Some(11) { "built on" } else { "beaten" });
    });
}

#[test]
fn an_increment_comes_before_or_after_a_removal() {
    model(&["before", "after"], || {
        let cache = build(roomy());
        put(&cache, 1, 10);

        let (sum, removed) = race(|| increment(&cache), || cache.remove(&1).map(|old| old.get()));

        reach(match (sum, removed, get(&cache, 1)) {
            (Some(11), Some(11), None) => "before",
            (Some(1), Some(10), Some(1)) => "after",
            other => panic!("no order of the two gives {other:?}"),
        });
    });
}

#[test]
fn an_increment_at_the_deadline_counts_in_one_window_or_the_next() {
    model(&["old window", "new window"], || {
        let cache = build(roomy().expire_after_write(Duration::from_nanos(10)));
        put(&cache, 1, 10);

        let read_late = || {
            cache.platform().set_time(10);
            get(&cache, 1)
        };
        let (sum, seen) = race(|| increment(&cache), read_late);

        assert!(matches!(seen, None | Some(1)), "{seen:?} outlived its window");
        reach(match (sum, get(&cache, 1)) {
            (Some(11), None) => "old window",
            (Some(1), _) => "new window",
            other => panic!("no order of the two gives {other:?}"),
        });
    });
}

#[test]
fn one_of_two_removals_gets_the_value() {
    model(&["first", "second"], || {
        let notices = Notices::default();
        let cache = build(roomy().on_removal(notices.listener()));
        put(&cache, 1, 10);

        let remove = || cache.remove(&1).map(|value| value.get());
        reach(match race(remove, remove) {
            (Some(10), None) => "first",
            (None, Some(10)) => "second",
            other => panic!("the removals gave {other:?}"),
        });
        assert_eq!(notices.sorted(), [(10, RemovalCause::Explicit)]);
    });
}

#[test]
fn one_of_two_inserts_finds_the_key_absent() {
    model(&["first", "second"], || {
        let cache = build(roomy());

        let add = |number| cache.insert_if_absent(1, Value::new(number)).is_ok();
        reach(match (race(|| add(10), || add(20)), get(&cache, 1)) {
            ((true, false), Some(10)) => "first",
            ((false, true), Some(20)) => "second",
            other => panic!("the inserts gave {other:?}"),
        });
    });
}
