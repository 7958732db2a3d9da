//! A read against each way in which a writer publishes something.
//!
//! To loom, a fence orders all that came before any earlier fence. These writers either do not
//! fence, or can be preempted before they do, so that only the publication itself orders the read.

use std::hash::{BuildHasherDefault, Hasher};
use std::mem::MaybeUninit;

use cache_core::Config;
use test_support::models::explore::{
    Value, long_model, model, on_large_stack, race, reach, reach_if,
};
use test_support::models::fixtures::{Cache, build, build_with, get, pages, put, roomy};

/// Notes whether a read of a key that was being set to `number` came before or after.
fn before_or_after(seen: Option<u32>, before: Option<u32>, number: u32) {
    if seen == before {
        reach("before");
    } else {
        assert_eq!(seen, Some(number));
        reach("after");
    }
}

#[test]
fn a_read_sees_the_first_insert_whole_or_not_at_all() {
    model(&["before", "after"], || {
        let cache = build(roomy());
        let ((), seen) = race(|| put(&cache, 1, 10), || get(&cache, 1));
        before_or_after(seen, None, 10);
    });
}

#[test]
fn a_read_sees_a_later_insert_whole_or_not_at_all() {
    model(&["before", "after"], || {
        let cache = build(roomy());
        put(&cache, 1, 10);
        let ((), seen) = race(|| put(&cache, 2, 20), || get(&cache, 2));
        before_or_after(seen, None, 20);
    });
}

#[test]
fn reads_during_an_update_never_miss_or_go_back() {
    model(&["before", "between", "after"], || {
        let cache = build(roomy());
        put(&cache, 1, 10);
        let ((), seen) = race(|| put(&cache, 1, 11), || [get(&cache, 1), get(&cache, 1)]);
        reach(match seen {
            [Some(10), Some(10)] => "before",
            [Some(10), Some(11)] => "between",
            [Some(11), Some(11)] => "after",
            _ => panic!("the reads gave {seen:?}"),
        });
        cache.__validate();
    });
}

fn slots_used(cache: &Cache) -> usize {
    cache.memory().classes.iter().map(|class| class.slots_used).sum()
}

/// Races `write` with `read` in a full cache whose key 1 holds 10, and which has a reclaimed slot to
/// spare. Such writes take a short way of their own.
fn trade<R: Send>(write: fn(&Cache), read: fn(&Cache) -> R) -> R {
    let cache = build(Config::new().max_entries(1));
    while slots_used(&cache) as isize == Value::alive() {
        put(&cache, 1, 10);
    }
    let before = slots_used(&cache);

    let ((), seen) = race(|| write(&cache), || read(&cache));

    assert_eq!((slots_used(&cache), cache.len()), (before, 1), "a spare slot was used");
    cache.__validate();
    seen
}

#[test]
fn a_read_sees_an_update_in_a_spare_slot_whole() {
    model(&["before", "after"], || {
        before_or_after(trade(|cache| put(cache, 1, 11), |cache| get(cache, 1)), Some(10), 11);
    });
}

#[test]
fn a_read_of_an_evicted_key_never_gets_its_successor() {
    model(&["before", "after"], || {
        let (new, old) = trade(|cache| put(cache, 2, 20), |cache| (get(cache, 2), get(cache, 1)));
        before_or_after(new, None, 20);
        assert!(matches!((new, old), (None, Some(10)) | (_, None)));
    });
}

/// As many entries as the first table holds.
const FULL: u32 = 9;

#[test]
fn a_read_finds_its_key_while_the_table_grows() {
    model(&["old table freed", "old table kept"], || {
        let cache = build(roomy());
        (0..FULL).for_each(|key| put(&cache, key, key));
        let small = cache.memory().table_bytes;

        let ((), seen) = race(|| put(&cache, FULL, FULL), || get(&cache, 0));

        assert_eq!(seen, Some(0));
        reach(match cache.memory().table_bytes / small {
            2 => "old table freed",
            3 => "old table kept",
            _ => panic!("the table did not double"),
        });
    });
}

#[test]
fn a_walk_meets_each_key_once_while_the_table_grows() {
    long_model(&["before", "after"], || {
        let cache = build(roomy());
        (0..FULL).for_each(|key| put(&cache, key, key));
        let small = cache.memory().table_bytes;

        let walk = || cache.iter().map(|(_, value)| value.get()).collect::<Vec<_>>();
        let ((), mut seen) = race(|| put(&cache, FULL, FULL), walk);

        assert!(cache.memory().table_bytes > small, "the table grew");
        seen.sort_unstable();
        before_or_after(seen.pop_if(|last| *last == FULL), None, FULL);
        assert_eq!(seen, Vec::from_iter(0..FULL));
    });
}

#[test]
fn reads_find_old_and_new_pages_while_the_directory_grows() {
    /// As many pages as the first directory holds.
    const PAGES: u32 = 3;
    type PageOfItsOwn = (Value, MaybeUninit<[u8; 17 << 10]>);
    model(&["before", "after"], || {
        on_large_stack(|| {
            let cache = build::<PageOfItsOwn>(roomy());
            let put = |key| cache.insert(key, (Value::new(key), MaybeUninit::uninit())).unwrap();
            let get = |key| cache.read(&key, |(value, _)| value.get());
            (0..PAGES).for_each(|key| _ = put(key));
            let small = cache.memory().other_bytes;

            let (_, (old, new)) = race(|| put(PAGES), || (get(0), get(PAGES)));

            assert_eq!(old, Some(0));
            before_or_after(new, None, PAGES);
            assert_eq!(pages(&cache), PAGES as usize + 1);
            assert!(cache.memory().other_bytes > small, "the directory grew");
        });
    });
}

#[derive(Default)]
struct Colliding;

impl Hasher for Colliding {
    fn write(&mut self, _: &[u8]) {}

    fn finish(&self) -> u64 {
        0
    }
}

#[test]
fn a_read_follows_an_overflow_while_its_neighbours_change() {
    /// A bucket holds twelve, so two keys are in the next one.
    const KEYS: u32 = 14;
    let body = || {
        let cache = build_with(roomy(), BuildHasherDefault::<Colliding>::default(), 2);
        (0..KEYS).for_each(|key| put(&cache, key, key));
        let (moved, still) = (KEYS - 2, KEYS - 1);
        cache.invalidate(&0);

        let move_home = || {
            cache.invalidate(&moved);
            put(&cache, moved, 99);
        };
        let ((), seen) = race(move_home, || (get(&cache, still), get(&cache, moved)));

        assert_eq!(seen.0, Some(still));
        assert!([Some(moved), None, Some(99)].contains(&seen.1));
        reach_if(seen.1.is_none(), "moved key missed");
    };
    model(&["moved key missed"], move || on_large_stack(body));
}
