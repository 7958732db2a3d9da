//! What an entry keeps, and which entries a smaller cache gets.

use cache_std::{Builder, Cache, ManualClock, RemovalCause};
use test_support::{Colliding, Notices, SECOND};

use super::*;

fn read(cache: &Numbers, keys: impl Iterator<Item = u64>, times: usize) {
    keys.for_each(|key| (0..times).for_each(|_| _ = cache.get(&key)));
}

fn present(cache: &Numbers, keys: impl Iterator<Item = u64>) -> usize {
    keys.filter(|key| cache.contains_key(key)).count()
}

#[test]
fn a_full_cache_comes_back_whole_at_any_size() {
    for keys in [0, 1, 1024, 1025, 3000] {
        let (old, new) = (filled(keys), empty(keys));
        assert_eq!(counts(restore(&new, &save(&old), at_once())), [keys, 0, 0, 0]);
        assert_eq!(contents(&new), contents(&old));
    }
}

#[test]
fn ten_times_as_many_come_back_into_a_cache_with_the_same_hasher() {
    let (old, new) = (filled(20_000), seeded(1).max_entries(20_000).build().unwrap());
    let bytes = save(&old);
    // In hash order, the first part would crowd one end of each table.
    let report = restore_around(&new, &bytes, bytes.len() / 4, || {
        let walk: Vec<_> = old.iter().map(|(key, _)| key).collect();
        for part in walk.chunks(500) {
            assert!((20..300).contains(&present(&new, part.iter().copied())));
        }
    });
    assert_eq!(counts(report), [20_000, 0, 0, 0]);
    assert!((0..20_000).all(|key| new.peek(&key) == Some(key)));
}

#[test]
fn keys_whose_hashes_collide_are_each_saved_once() {
    let build = || Cache::<u64, u64>::builder().max_entries(100).hasher(Colliding(3)).build();
    let (old, mut bytes) = (build().unwrap(), Vec::new());
    (0..100).for_each(|key| _ = old.insert(key, key));
    assert_eq!(old.save_to(&mut bytes, &at_once()).unwrap().saved, 100);
    assert_eq!(counts(restore(&empty(100), &bytes, at_once())), [100, 0, 0, 0]);
}

#[test]
fn tags_survive_two_restarts_and_a_change_of_rule() {
    let old = seeded(1).max_entries(10).tags(|key, _| [format!("old:{key}")]).build().unwrap();
    (0..4).for_each(|key| _ = old.insert_tagged(key, key, [format!("given:{key}")]));
    let between = empty(10);
    restore(&between, &save(&old), at_once());
    let new = seeded(3).max_entries(10).tags(|key, _| [format!("new:{key}")]).build().unwrap();
    restore(&new, &save(&between), at_once());
    for tag in ["given:0", "old:1", "new:2"] {
        assert_eq!(new.invalidate_tag(tag), 1, "{tag}");
    }
    assert_eq!(contents(&new), [(3, 3)]);
}

#[test]
fn restarts_do_not_pile_up_the_tags_of_a_rule() {
    let build = || seeded(1).max_entries(10).tags(|_, _| ["a", "b"]).build().unwrap();
    let (old, new) = (build(), build());
    old.insert(1, 1);
    restore(&new, &save(&old), at_once());
    assert_eq!(save(&new).len(), save(&old).len());
}

#[test]
fn pins_come_first_and_may_evict() {
    let old = filled(2000);
    read(&old, 0..1000, 3);
    (1995..2000).for_each(|key| assert!(old.pin(&key)));
    let (bytes, new) = (save(&old), empty(5));
    (5000..5005).for_each(|key| _ = new.insert(key, key));
    assert_eq!(counts(restore(&new, &bytes, at_once())), [5, 0, 0, 1995]);
    assert!((1995..2000).all(|key| new.entry_info(&key).unwrap().pinned));
    assert_eq!(counts(restore(&empty(3), &bytes, at_once())), [3, 0, 0, 1997]);
}

#[test]
fn a_measured_cost_is_kept_and_rules_are_asked_again() {
    let clock = ManualClock::new();
    let timed =
        || seeded(1).clock(clock.clone()).max_entries(10).cost_by_load_time().build().unwrap();
    let (old, new) = (timed(), timed());
    old.get_or_insert_with(&1, || (clock.advance(3 * SECOND), 40).1);
    restore(&new, &save(&old), at_once());
    assert_eq!(new.entry_info(&1).unwrap().cost, Some(3_000_000_000));

    let ruled = seeded(2).max_weight(100, |_, value| *value).cost(|_, _| 7).build().unwrap();
    restore(&ruled, &save(&old), at_once());
    assert_eq!((ruled.weight(), ruled.entry_info(&1).unwrap().cost), (40, Some(7)));
}

#[test]
fn hot_entries_stay_hot_through_a_flood_of_new_keys() {
    let old = filled(2000);
    // The inserts have the policy settle the hits, so that only its counts remember them.
    for round in 1..4 {
        read(&old, 0..200, 3);
        (0..1000).for_each(|key| {
            _ = (old.insert(round * 2000 + key, 0), old.get(&(round * 2000 + key)))
        });
    }
    let (bytes, new) = (save(&old), empty(2000));
    restore(&new, &bytes, at_once());
    assert_eq!(new.hottest(150).iter().filter(|&&key| key < 200).count(), 150);
    for key in 10_000..11_500 {
        new.insert(key, key);
        new.invalidate(&key);
        new.insert(key, key);
        new.insert(key + 10_000, key);
    }
    assert!(present(&new, 0..200) >= 195, "{}", present(&new, 0..200));
}

#[test]
fn a_smaller_cache_gets_every_hot_entry_and_is_full() {
    let policies: [fn(Builder<u64, u64>) -> _; 2] = [|it| it, |it| it.evict_by_recency()];
    for (from, to) in [(0, 0), (1, 1), (0, 1), (1, 0)] {
        let old = policies[from](seeded(1)).max_entries(4000).build().unwrap();
        (0..4000).for_each(|key| _ = old.insert(key, key));
        read(&old, (0..4000).step_by(10), 3);
        let new = policies[to](seeded(2)).max_entries(500).build().unwrap();
        assert_eq!(counts(restore(&new, &save(&old), at_once())), [500, 0, 0, 3500]);
        assert_eq!(present(&new, (0..4000).step_by(10)), 400);
    }
}

#[test]
fn a_smaller_weighted_cache_gets_what_saves_most_for_its_weight() {
    let build = |budget| {
        let builder = seeded(1).max_weight(budget, |_, weight| *weight);
        builder.cost(|key, _| if key % 10 == 0 { 10_000 } else { 10 }).build().unwrap()
    };
    let (old, new) = (build(100_000), build(4000));
    (0..3000).for_each(|key| _ = old.insert(key, 1 + key % 19));
    restore(&new, &save(&old), at_once());
    assert_eq!(present(&new, (0..3000).step_by(10)), 300);
    assert!((3950..=4000).contains(&new.weight()), "{}", new.weight());
}

#[test]
fn room_is_planned_for_what_entries_weigh_here_and_not_kept_for_expired_ones() {
    let old = seeded(1).max_entries(5000).build().unwrap();
    for key in 0..5000 {
        old.insert_for(key, key, if key < 2000 { SECOND } else { 100 * SECOND });
    }
    read(&old, 0..2000, 3);
    read(&old, 2000..2500, 2);
    let new = seeded(2).max_weight(10_000, |_, _| 10).build().unwrap();
    assert_eq!(counts(restore(&new, &save(&old), after(2 * SECOND))), [1000, 2000, 0, 2000]);
    assert!(present(&new, 2000..2500) >= 490, "{}", present(&new, 2000..2500));
}

#[test]
fn the_listener_and_the_statistics_hear_nothing_until_a_restored_entry_leaves() {
    let notices = Notices::new();
    let listening = |capacity| {
        seeded(1)
            .max_entries(capacity)
            .record_stats()
            .on_removal(notices.listener())
            .build()
            .unwrap()
    };
    let (old, new) = (listening(100), listening(10));
    (0..100).for_each(|key| _ = old.insert(key, key));
    new.insert(500, 500);
    assert_eq!(counts(restore(&new, &save(&old), at_once())), [9, 0, 0, 91]);
    for stats in [&old, &new].map(|cache| cache.stats().unwrap()) {
        assert_eq!((stats.hits, stats.misses, stats.loads), (0, 0, 0));
    }
    assert_eq!(notices.take(), []);
    new.invalidate_all();
    assert_eq!(notices.take().iter().filter(|it| it.2 == RemovalCause::Explicit).count(), 10);
}

#[test]
fn a_cache_that_is_off_or_shut_down_takes_nothing() {
    let (bytes, closed) = (save(&filled(5)), empty(10));
    closed.shutdown();
    assert_eq!(counts(restore(&closed, &bytes, at_once())), [0, 0, 5, 0]);
    let off = seeded(1).max_entries(10).expire_after_write(Duration::ZERO).build().unwrap();
    assert_eq!(counts(restore(&off, &bytes, at_once())), [0, 5, 0, 0]);
}
