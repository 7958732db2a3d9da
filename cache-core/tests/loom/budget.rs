//! Writers in two shards against the one budget. `__validate` checks the bound and the count.

use std::time::Duration;

use cache_core::{Config, RemovalCause};
use test_support::models::explore::{Value, model, race, reach, reach_if};
use test_support::models::fixtures::{Cache, Notices, build, get, keys_by_shard, pages, put};

fn two_shards(max_entries: u64) -> Config<u32, Value> {
    Config::new().max_entries(max_entries).shards(2)
}

/// Checks that each of `keys`, whose values are their own numbers, is resident or was reported
/// once. Returns the resident ones.
fn survivors(cache: &Cache, notices: &Notices, keys: &[u32]) -> Vec<u32> {
    cache.__validate();
    let resident: Vec<_> = keys.iter().filter_map(|&key| get(cache, key)).collect();
    let reported = notices.sorted().into_iter().map(|(number, _)| number);
    let mut all: Vec<_> = reported.chain(resident.iter().copied()).collect();
    let mut keys = keys.to_vec();
    all.sort_unstable();
    keys.sort_unstable();
    assert_eq!(all, keys, "each value is resident or reported, once");
    resident
}

#[test]
fn two_keys_fit_a_cache_of_two() {
    let [[a, _], [b, _]] = keys_by_shard();
    model(&[], move || {
        let cache = build(two_shards(2));
        race(|| put(&cache, a, a), || put(&cache, b, b));
        assert_eq!((get(&cache, a), get(&cache, b)), (Some(a), Some(b)));
        assert_eq!(pages(&cache), 2, "the keys are in two shards");
        cache.__validate();
    });
}

#[test]
fn one_of_two_shards_gets_the_last_place() {
    let [[a, _], [b, _]] = keys_by_shard();
    model(&["first shard", "second shard"], move || {
        let notices = Notices::default();
        let cache = build(two_shards(1).on_removal(notices.listener()));

        race(|| put(&cache, a, a), || put(&cache, b, b));

        let resident = survivors(&cache, &notices, &[a, b]);
        assert_eq!(resident.len(), 1);
        reach(if resident == [a] { "first shard" } else { "second shard" });
    });
}

#[test]
fn two_writers_in_debt_both_pay() {
    let [[a, old], [b, _]] = keys_by_shard();
    model(&["first shard", "second shard"], move || {
        let notices = Notices::default();
        let cache = build(two_shards(1).on_removal(notices.listener()));
        put(&cache, old, old);

        race(|| put(&cache, a, a), || put(&cache, b, b));

        let resident = survivors(&cache, &notices, &[a, b, old]);
        reach_if(resident == [a], "first shard");
        reach_if(resident == [b], "second shard");
    });
}

#[test]
fn an_insert_keeps_its_entry_when_a_removal_makes_room() {
    let [[old, _], [new, _]] = keys_by_shard();
    model(&["evicted", "invalidated"], move || {
        let notices = Notices::default();
        let cache = build(two_shards(1).on_removal(notices.listener()));
        put(&cache, old, old);

        let ((), invalidated) = race(|| put(&cache, new, new), || cache.invalidate(&old));

        assert_eq!(survivors(&cache, &notices, &[old, new]), [new]);
        let cause = if invalidated { RemovalCause::Explicit } else { RemovalCause::Evicted };
        assert_eq!(notices.sorted(), [(old, cause)]);
        reach(if invalidated { "invalidated" } else { "evicted" });
    });
}

#[test]
fn entries_that_grow_in_two_shards_stay_within_the_budget() {
    let [[a, _], [b, _]] = keys_by_shard();
    model(&["first shard", "second shard"], move || {
        // Large enough for replaced values to wait, which keeps the epoch out of this model.
        let weigher = |_: &u32, value: &Value| u64::from(value.get());
        let cache = build(Config::new().max_weight(10_000, weigher).shards(2));
        put(&cache, a, 1);
        put(&cache, b, 1);

        race(|| put(&cache, a, 6_000), || put(&cache, b, 6_000));

        cache.__validate();
        reach_if(get(&cache, a).is_some(), "first shard");
        reach_if(get(&cache, b).is_some(), "second shard");
    });
}

/// Paying with expired entries resets the cache-wide alarm. `__validate` checks that it is not
/// left later than any shard's timer.
#[test]
fn a_debt_paid_with_expired_entries_loses_no_timer() {
    let [[old, _], [kept, new]] = keys_by_shard();
    model(&[], move || {
        let (notices, short) = (Notices::default(), Duration::from_nanos(10));
        let config = two_shards(2).expire_after_write(Duration::from_secs(1));
        let cache = build(config.on_removal(notices.listener()));
        put(&cache, old, old);
        put(&cache, kept, kept);
        cache.set_lifetime(&old, short).unwrap();
        cache.platform().set_time(10);

        race(|| put(&cache, new, new), || cache.set_lifetime(&kept, short).unwrap());

        assert_eq!(survivors(&cache, &notices, &[old, kept, new]), [kept, new]);
        assert_eq!(notices.sorted(), [(old, RemovalCause::Expired)]);
    });
}

#[test]
fn an_insert_cannot_slip_past_a_shrinking_budget() {
    let [[old, _], [new, _]] = keys_by_shard();
    model(&["one left"], move || {
        let notices = Notices::default();
        let cache = build(two_shards(2).on_removal(notices.listener()));
        put(&cache, old, old);

        race(|| put(&cache, new, new), || cache.set_capacity(1).unwrap());

        reach_if(survivors(&cache, &notices, &[old, new]).len() == 1, "one left");
    });
}

#[test]
fn an_entry_is_pinned_or_evicted_but_not_both() {
    let [[old, _], [new, _]] = keys_by_shard();
    model(&["pinned", "evicted"], move || {
        let notices = Notices::default();
        let cache = build(two_shards(1).on_removal(notices.listener()));
        put(&cache, old, old);

        let (_, pinned) = race(|| cache.insert(new, Value::new(new)).is_ok(), || cache.pin(&old));

        cache.__validate();
        assert_eq!(get(&cache, old).is_some(), pinned);
        assert_eq!(get(&cache, new).is_some(), !pinned);
        reach(if pinned { "pinned" } else { "evicted" });
    });
}
