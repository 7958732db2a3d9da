//! Pins, resizing, lifetimes and walks against writers. `__validate` checks the bound.

use std::time::Duration;

use cache_core::Config;
use test_support::models::explore::{Value, model, race, reach, reach_if};
use test_support::models::fixtures::{Cache, build, get, keys_by_shard, put, roomy};

/// A full cache of two, with one entry in each shard.
fn full([a, b]: [u32; 2]) -> Cache<()> {
    let cache = build(Config::new().max_entries(2).shards(2));
    [a, b].into_iter().for_each(|key| _ = cache.insert(key, ()).unwrap());
    cache
}

fn has(cache: &Cache<()>, key: u32) -> bool {
    cache.entry_info(&key).is_some()
}

#[test]
fn either_a_pin_or_the_shrink_that_it_would_not_fit_fails() {
    let [[a, _], [b, _]] = keys_by_shard();
    model(&["pinned", "shrunk"], move || {
        let cache = full([a, b]);
        cache.pin(&a);

        let (pinned, shrunk) = race(|| cache.pin(&b), || cache.set_capacity(1).is_ok());

        cache.__validate();
        assert!(pinned != shrunk && has(&cache, a) && has(&cache, b) == pinned);
        reach(if pinned { "pinned" } else { "shrunk" });
    });
}

#[test]
fn a_shrink_finds_its_victim_though_a_pin_moves_between_shards() {
    let [[a, _], [b, _]] = keys_by_shard();
    for [from, to] in [[a, b], [b, a]] {
        model(&["moved", "evicted first"], move || {
            let cache = full([a, b]);
            cache.pin(&from);

            let shift = || cache.unpin(&from) && cache.pin(&to);
            let (moved, ()) = race(shift, || cache.set_capacity(1).unwrap());

            cache.__validate();
            assert!(!moved || has(&cache, to));
            reach(if moved { "moved" } else { "evicted first" });
        });
    }
}

#[test]
fn a_pin_passes_to_a_value_that_races_with_it() {
    model(&[], || {
        let cache = build(roomy());
        put(&cache, 1, 10);
        assert_eq!(race(|| cache.pin(&1), || put(&cache, 1, 11)), (true, ()));
        assert!(cache.entry_info(&1).unwrap().pinned);
        cache.__validate();
    });
}

#[test]
fn an_insert_that_races_with_growth_evicts_at_most_one() {
    let [[a, new], [b, _]] = keys_by_shard();
    model(&["evicted", "fitted"], move || {
        let cache = full([a, b]);

        race(|| cache.insert(new, ()).unwrap(), || cache.set_capacity(3).unwrap());

        cache.__validate();
        assert!(has(&cache, new) && cache.len() >= 2);
        reach(if cache.len() == 3 { "fitted" } else { "evicted" });
    });
}

#[test]
fn an_entry_whose_lifetime_was_extended_is_not_removed_by_its_old_timer() {
    model(&["extended", "expired"], || {
        let cache = build(roomy().expire_after_write(Duration::from_nanos(10)));
        put(&cache, 1, 10);

        let extend = || cache.set_lifetime(&1, Duration::from_nanos(100)).unwrap();
        // Any write to the shard visits its timers.
        let write_late = || {
            cache.platform().set_time(10);
            cache.invalidate(&2);
        };
        let (extended, ()) = race(extend, write_late);

        cache.__validate();
        assert_eq!(get(&cache, 1).is_some(), extended);
        reach(if extended { "extended" } else { "expired" });
    });
}

#[test]
fn a_walk_never_meets_a_key_twice_though_it_moves_to_another_place() {
    model(&["old", "new", "missed"], || {
        let cache = build(roomy());
        put(&cache, 1, 10);

        let displace = || {
            cache.invalidate(&1);
            put(&cache, 2, 20);
            put(&cache, 1, 11);
        };
        let walk = || {
            let own = cache.iter().filter(|(key, _)| *key == 1);
            own.map(|(_, value)| Value::get(&value)).collect::<Vec<_>>()
        };
        let ((), seen) = race(displace, walk);

        assert!(seen.len() <= 1, "{seen:?}");
        reach_if(seen == [10], "old");
        reach_if(seen == [11], "new");
        reach_if(seen.is_empty(), "missed");
    });
}
