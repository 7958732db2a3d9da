//! Entries that are exempt from eviction.

use cache_std::{Cache, Change, Inserted, ManualClock, Refusal};
use test_support::origin::Origin;
use test_support::tasks::at_once;
use test_support::{Rng, SECOND, in_parallel, watchdog, weighted};

const NO_ROOM: Inserted = Inserted::Refused(Refusal::Pinned);

/// Offers the cache many keys that are wanted more often than any it has.
fn flood(cache: &Cache<u64, u64>) {
    for key in 10_000..10_000 + 2 * cache.capacity() {
        (0..4).for_each(|_| _ = cache.get_or_insert_with(&key, || 1));
    }
}

fn is_pinned(cache: &Cache<u64, u64>, key: u64) -> bool {
    cache.entry_info(&key).is_some_and(|info| info.pinned)
}

#[test]
fn a_cache_full_of_pins_refuses_new_keys_but_serves_loads_and_updates() {
    for capacity in [1, 10, 2_000] {
        watchdog(move || {
            let cache = Cache::<u64, u64>::new(capacity);
            (0..capacity).for_each(|key| _ = cache.insert(key, 0));
            assert!((0..capacity).all(|key| cache.pin(&key)));

            assert_eq!(
                (cache.insert(capacity, 0), cache.insert(0, 1)),
                (NO_ROOM, Inserted::Replaced)
            );
            assert_eq!(
                (cache.get_or_insert_with(&capacity, || 5), cache.get(&capacity)),
                (5, None)
            );
            assert!(cache.unpin(&0));
            assert_eq!(cache.insert(capacity, 0), Inserted::Added);
            assert!((1..=capacity).all(|key| cache.contains_key(&key)));
            assert_eq!((cache.len() as u64, cache.__validate()), (capacity, 0));
        });
    }
}

#[test]
fn pins_outlast_a_flood_and_leave_the_rest_of_the_room_in_use() {
    for pins in [1, 1_000, 1_999] {
        let cache = Cache::new(2_000);
        (0..pins).for_each(|key| _ = (cache.insert(key, 0), cache.pin(&key)));
        flood(&cache);
        assert!((0..pins).all(|key| is_pinned(&cache, key)));
        assert_eq!((cache.len(), cache.__validate()), (2_000, 0));
    }
}

#[test]
fn one_unpin_undoes_any_number_of_pins() {
    let cache = Cache::new(1);
    assert_eq!([cache.pin(&1), cache.unpin(&1)], [false, false]);
    cache.insert(1, 1);
    assert_eq!([cache.pin(&1), cache.pin(&1)], [true, true]);
    assert_eq!([cache.unpin(&1), cache.unpin(&1)], [true, false]);
    flood(&cache);
    assert!(!cache.contains_key(&1));
}

#[test]
fn a_pin_passes_to_each_new_value_until_the_entry_expires_or_is_removed() {
    let clock = ManualClock::new();
    let builder = Cache::builder().max_entries(10).expire_after_write(SECOND).clock(clock.clone());
    let cache = builder.async_load_with(at_once, Origin::new()).build().unwrap();
    let steps: [(&dyn Fn(), bool); 7] = [
        (&|| _ = cache.compute(&1, |_| Change::Put(2)), true),
        (&|| assert!(cache.refresh(&1)), true),
        (&|| _ = cache.set_lifetime(&1, 2 * SECOND), true),
        (&|| clock.advance(SECOND), false),
        (&|| _ = cache.remove(&1), false),
        (&|| _ = cache.invalidate_if(|_, _| true), false),
        (&|| cache.invalidate_all(), false),
    ];
    for (index, (step, lasts)) in steps.into_iter().enumerate() {
        cache.insert(1, 0);
        assert!(cache.pin(&1));
        step();
        cache.insert(1, 0);
        assert_eq!((is_pinned(&cache, 1), cache.__validate()), (lasts, 0), "step {index}");
    }
}

#[test]
fn a_pinned_entry_may_grow_into_all_that_other_pins_leave() {
    let cache = weighted(10_000);
    (1..=3).for_each(|key| _ = cache.insert(key, 3_000));
    assert!(cache.pin(&1) && cache.pin(&2));
    assert_eq!(cache.insert(4, 4_001), NO_ROOM);
    assert_eq!(cache.insert(1, 7_000), Inserted::Replaced);
    assert_eq!((cache.weight(), cache.contains_key(&3)), (10_000, false));
    assert_eq!(cache.insert(1, 7_001), NO_ROOM);
    assert_eq!((cache.weight(), cache.get(&1), cache.__validate()), (3_000, None, 0));
}

/// One pinned entry took the whole budget, in one of several shards, and has expired.
fn filled_by_an_expired_pin() -> Cache<u64, u64> {
    let clock = ManualClock::new();
    let builder = Cache::builder().max_weight(10_000, |_, weight| *weight).clock(clock.clone());
    let cache = builder.build().unwrap();
    cache.insert_for(0, 10_000, SECOND);
    assert!(cache.pin(&0));
    clock.advance(SECOND);
    cache
}

#[test]
fn an_expired_pin_refuses_no_insert() {
    (1..20).for_each(|key| assert_eq!(filled_by_an_expired_pin().insert(key, 1), Inserted::Added));
}

#[test]
fn only_live_pins_keep_the_capacity_from_shrinking() {
    let cache = weighted(100);
    cache.insert(1, 60);
    cache.pin(&1);
    assert_eq!(cache.set_capacity(59).unwrap_err().setting(), "set_capacity");
    assert_eq!((cache.capacity(), cache.set_capacity(60), cache.get(&1)), (100, Ok(()), Some(60)));
    assert_eq!(filled_by_an_expired_pin().set_capacity(1), Ok(()));
}

#[test]
fn no_race_of_pins_resizes_and_weights_evicts_a_pinned_entry() {
    let cache = weighted(4_096);
    let handle = cache.clone();
    in_parallel(4, move |thread| {
        let (cache, mut rng) = (&handle, Rng::new(thread));
        // Only this thread touches the key `thread`.
        let mut pinned = false;
        for _ in 0..4_000 {
            match rng.below(8) {
                0 => pinned = cache.pin(&thread),
                1 => assert_eq!(cache.unpin(&thread), std::mem::take(&mut pinned)),
                2 => pinned &= cache.insert(thread, rng.below(1_500)) != NO_ROOM,
                3 => _ = cache.set_capacity(1_500 + rng.below(3_000)),
                4 => _ = cache.invalidate(&(4 + rng.below(20))),
                _ => _ = cache.insert(4 + rng.below(20), rng.below(1_000)),
            }
            assert_eq!(is_pinned(cache, thread), pinned);
        }
    });
    assert_eq!(cache.__validate(), 0);
}
