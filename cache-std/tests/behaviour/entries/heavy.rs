//! An entry of over an eighth of the budget must be worth what it displaces.

use std::iter;

use cache_std::{Cache, Change, Inserted, RemovalCause};
use test_support::{Notices, Rng, in_parallel, weighted};

use super::hit_ratio::{laps, replay};

const BUDGET: u64 = 1_000_000;
const HEAVY_KEY: u64 = 1 << 40;

fn fill(cache: &Cache<u64, u64>, keys: u64, rounds: u64) {
    replay(cache, BUDGET / keys, laps(0, keys, rounds));
}

fn resident(cache: &Cache<u64, u64>, keys: u64) -> u64 {
    (0..keys).filter(|key| cache.contains_key(key)).count() as u64
}

#[test]
fn a_heavy_stranger_is_stored_and_evicted_at_once_however_it_is_written() {
    type Write = fn(&Cache<u64, u64>, u64);
    let writes: [Write; 4] = [
        |cache, weight| assert_eq!(cache.insert(HEAVY_KEY, weight), Inserted::Added),
        |cache, weight| _ = cache.insert_if_absent(HEAVY_KEY, weight),
        |cache, weight| assert_eq!(cache.get_or_insert_with(&HEAVY_KEY, || weight), weight),
        |cache, weight| _ = cache.compute(&HEAVY_KEY, |_| Change::Put(weight)),
    ];
    for (write, weight) in writes.into_iter().zip([BUDGET / 8 + 1, BUDGET / 2, BUDGET - 1, BUDGET])
    {
        let notices = Notices::new();
        let builder = Cache::builder().max_weight(BUDGET, |_, weight: &u64| *weight);
        let cache = builder.record_stats().on_removal(notices.listener()).build().unwrap();
        fill(&cache, 1_000, 3);
        write(&cache, weight);
        assert_eq!(notices.take(), [(HEAVY_KEY, weight, RemovalCause::Evicted)]);
        assert_eq!((resident(&cache, 1_000), cache.weight()), (1_000, BUDGET));
        let stats = cache.stats().unwrap();
        assert_eq!((stats.added, stats.refused, stats.evicted_unread), (1_001, 0, 1));
        cache.__validate();
    }
}

#[test]
fn an_entry_of_an_eighth_always_gets_in_and_so_does_any_that_has_room() {
    let cache = weighted(BUDGET);
    fill(&cache, 1_000, 3);
    cache.insert(HEAVY_KEY, BUDGET / 8);
    assert!(cache.contains_key(&HEAVY_KEY));
    cache.invalidate_if(|key, _| *key >= 100);
    cache.insert(HEAVY_KEY + 1, BUDGET - cache.weight());
    assert_eq!(cache.weight(), BUDGET);
}

#[test]
fn an_update_that_makes_an_entry_heavy_is_judged_too_unless_it_is_pinned() {
    let cache = weighted(BUDGET);
    fill(&cache, 1_000, 3);
    assert_eq!(cache.insert(0, BUDGET / 2), Inserted::Replaced);
    assert_eq!((cache.get(&0), resident(&cache, 1_000)), (None, 999));
    assert!(cache.pin(&1));
    cache.insert(1, BUDGET / 2);
    assert_eq!((cache.get(&1), cache.__validate()), (Some(BUDGET / 2), 0));
}

#[test]
fn one_value_of_half_the_budget_in_each_500_reads_costs_no_hits() {
    for keys in [10, 200, 20_000] {
        let (cache, mut rng, weight) = (weighted(BUDGET), Rng::new(1), BUDGET * 9 / 10 / keys);
        replay(&cache, weight, laps(0, keys, 1));
        for round in 0..40 {
            let ratio = replay(&cache, weight, (0..500).map(|_| rng.below(keys)));
            assert!(ratio > 0.98, "{ratio} in round {round} of {keys} keys");
            cache.insert(HEAVY_KEY + round, BUDGET / 2);
        }
    }
}

#[test]
fn a_heavy_key_that_comes_back_is_kept_out_only_while_the_rest_are_worth_more() {
    for keys in [1_000, 20_000] {
        let (cache, mut rng) = (weighted(BUDGET), Rng::new(1));
        fill(&cache, keys, 3);
        let mut round = |hot| {
            replay(&cache, BUDGET / keys, (0..keys / 10).map(|_| rng.below(hot)));
            replay(&cache, BUDGET / 2, iter::once(HEAVY_KEY)) > 0.0
        };
        assert!(!(0..30).any(|_| round(keys)), "it displaced {keys} keys in use");
        assert!(
            (0..30).any(|_| round(10)),
            "it is kept out by {keys} keys, of which 10 are in use"
        );
        assert_eq!(resident(&cache, 10), 10);
    }
}

#[test]
fn a_heavy_stranger_gets_in_if_it_saves_more() {
    let builder = Cache::builder().max_weight(BUDGET, |_, weight: &u64| *weight);
    let cache = builder.cost(|&key, _| if key == HEAVY_KEY { 1 << 20 } else { 1 }).build().unwrap();
    fill(&cache, 1_000, 3);
    cache.insert(HEAVY_KEY, BUDGET / 2);
    assert!(cache.contains_key(&HEAVY_KEY));
}

#[test]
fn heavy_entries_that_are_each_read_once_do_not_shut_out_the_next() {
    let cache = weighted(BUDGET);
    let is_read = |key: &u64| {
        cache.insert(*key, BUDGET / 5);
        cache.get(key).is_some()
    };
    let read = (0..200).filter(is_read).count();
    assert!(read > 150, "{read} of 200");
}

#[test]
fn racing_heavy_writers_leave_the_cache_whole() {
    let cache = weighted(BUDGET);
    fill(&cache, 1_000, 3);
    let shared = cache.clone();
    in_parallel(4, move |thread| {
        for step in 0..100 {
            shared.insert(HEAVY_KEY + (thread + step) % 7, BUDGET / (1 + step % 7));
            replay(&shared, 1_000, laps(step * 7, 20, 1));
        }
    });
    assert!(cache.weight() <= BUDGET);
    cache.__validate();
}
