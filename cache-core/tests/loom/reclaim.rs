//! A read against the drop of its value, the reuse of its slot and the release of its page or table, with
//! each way of fencing.

use std::rc::Rc;

use cache_core::{Cache as CoreCache, RemovalCause, SpinPlatform, Tick};
use loom::thread;
use test_support::models::explore::{
    Value, long_model, model, on_large_stack, race, reach, reach_if,
};
use test_support::models::fixtures::{
    Cache, Notices, build, get, hasher, keys_by_shard, pages, put, roomy,
};
use test_support::models::platform::{Fencing, model_each_way, model_with};

fn address(cache: &Cache, key: u32) -> usize {
    cache.read(&key, |value| std::ptr::from_ref(value).addr()).expect("the key is resident")
}

/// Key 1 holds 10. With so few entries, each write drops what it removed, if it can.
fn holding_one() -> Cache {
    let cache = build(roomy());
    put(&cache, 1, 10);
    cache
}

/// Races an update with `read`, which gives what it saw.
fn update_against(cache: &Cache, read: impl FnOnce() -> Option<u32> + Send) {
    let ((), seen) = race(|| put(cache, 1, 11), read);

    assert!(matches!(seen, Some(10 | 11)));
    reach_if(seen == Some(10) && Value::alive() == 1, "read, then dropped");
    reach_if(Value::alive() == 2, "drop put off");
    cache.run_maintenance();
    assert_eq!(Value::alive(), 1, "maintenance drops what waited");
}

const UPDATE_CASES: &[&str] = &["read, then dropped", "drop put off"];

#[test]
fn a_replaced_value_outlives_its_reader() {
    model_each_way(UPDATE_CASES, || {
        let cache = holding_one();
        update_against(&cache, || get(&cache, 1));
    });
}

#[test]
fn a_replaced_value_outlives_a_peek() {
    model_each_way(UPDATE_CASES, || {
        let cache = holding_one();
        update_against(&cache, || cache.peek_with(&1, Value::get));
    });
}

#[test]
fn a_reader_holds_back_no_value_but_its_own() {
    model_each_way(&["passed by"], || {
        let cache = holding_one();
        let update_twice = || {
            put(&cache, 1, 11);
            put(&cache, 1, 12);
            Value::alive()
        };
        let (alive, seen) = race(update_twice, || get(&cache, 1));

        assert!(alive <= 2, "{alive} values are alive");
        reach_if(alive == 2 && seen == Some(10), "passed by");
    });
}

#[test]
fn a_slot_is_reused_only_after_its_reader() {
    model_each_way(&["read, then reused", "reuse put off"], || {
        let cache = holding_one();
        let slot = address(&cache, 1);

        let reuse = || {
            cache.invalidate(&1);
            put(&cache, 2, 20);
        };
        let ((), seen) = race(reuse, || get(&cache, 1));

        assert!(matches!(seen, Some(10) | None));
        let reused = address(&cache, 2) == slot;
        reach_if(reused && seen.is_some(), "read, then reused");
        reach_if(!reused, "reuse put off");
        cache.__validate();
    });
}

#[test]
fn a_page_is_released_only_after_its_reader() {
    model_each_way(&["read, then released", "release put off"], || {
        let cache = holding_one();

        let release = || {
            cache.invalidate(&1);
            cache.run_maintenance();
            let released = pages(&cache) == 0;
            // Its page takes the old one's place in the directory.
            put(&cache, 2, 20);
            released
        };
        let (released, seen) = race(release, || get(&cache, 1));

        assert!(matches!(seen, Some(10) | None));
        reach_if(released && seen.is_some(), "read, then released");
        reach_if(!released, "release put off");
        cache.__validate();
    });
}

#[test]
fn an_entry_that_only_an_outgrown_table_still_shows_is_not_read() {
    /// As many entries as the first table holds.
    const FULL: u32 = 9;
    let body = || {
        let cache = build(roomy());
        (0..FULL).for_each(|key| put(&cache, key, key));
        let small = cache.memory().table_bytes;

        let grow_then_remove = || (put(&cache, FULL, FULL), cache.invalidate(&0));
        let (_, seen) = race(grow_then_remove, || get(&cache, 0));

        reach(if seen == Some(0) { "read" } else { "missed" });
        reach_if(cache.memory().table_bytes == 3 * small, "old table kept");
    };
    for fencing in [Fencing::Full, Fencing::Light] {
        fencing.during(|| long_model(&["read", "missed", "old table kept"], body));
    }
}

#[test]
fn a_listener_keeps_its_value_while_another_thread_reclaims() {
    model(&[], || {
        let notices = Notices::default();
        let cache = build(roomy().on_removal(notices.listener()));
        put(&cache, 1, 10);

        race(|| cache.invalidate(&1), || cache.run_maintenance());

        assert_eq!(notices.sorted(), [(10, RemovalCause::Explicit)]);
        cache.run_maintenance();
        assert_eq!((Value::alive(), cache.__validate()), (0, 0));
    });
}

/// One shard's survey ends the other's epoch too, though no lock orders the two.
#[test]
fn an_epoch_that_another_shard_ends_hides_the_entry() {
    let [[first, _], [second, _]] = keys_by_shard();
    model(&["read, then dropped", "missed"], move || {
        let cache = build(roomy().shards(2));
        put(&cache, first, 10);
        put(&cache, second, 20);

        let end_epoch_then_read = || {
            cache.invalidate(&second);
            get(&cache, first)
        };
        let (_, seen) = race(|| cache.invalidate(&first), end_epoch_then_read);

        reach_if(seen == Some(10) && Value::alive() == 0, "read, then dropped");
        reach_if(seen.is_none(), "missed");
    });
}

#[test]
fn a_read_in_one_shard_keeps_an_epoch_from_ending_for_another() {
    let [[first, _], [second, _]] = keys_by_shard();
    model(&[], move || {
        let cache = build(roomy().shards(2));
        put(&cache, first, 10);
        put(&cache, second, 20);

        cache.read(&first, |value| {
            race(|| cache.invalidate(&first), || cache.invalidate(&second));
            cache.run_maintenance();
            assert_eq!((value.get(), Value::alive()), (10, 1));
        });
    });
}

#[test]
fn a_value_outlives_a_reader_that_removes_it() {
    model_each_way(&[], || {
        let cache = holding_one();

        let remove_while_reading = || {
            cache.read(&1, |value| {
                cache.invalidate(&1);
                value.get()
            })
        };
        let (seen, ()) = race(remove_while_reading, || cache.run_maintenance());

        assert_eq!(seen, Some(10));
    });
}

#[test]
fn values_outlive_reads_inside_one_another() {
    model_each_way(&["both kept"], || {
        let cache = holding_one();
        put(&cache, 2, 20);

        let nest = || cache.read(&1, |outer| (get(&cache, 2), outer.get()));
        let (_, seen) = race(|| (cache.invalidate(&2), cache.invalidate(&1)), nest);

        assert!(matches!(seen, None | Some((None | Some(20), 10))));
        reach_if(Value::alive() == 2, "both kept");
    });
}

#[test]
fn a_value_outlives_the_clone_that_its_removal_returns() {
    model_each_way(&[], || {
        let cache = holding_one();
        let (removed, ()) =
            race(|| cache.remove(&1).map(|it| it.get()), || cache.run_maintenance());
        assert_eq!(removed, Some(10));
    });
}

#[test]
fn a_value_outlives_a_read_in_a_lane_that_opens_meanwhile() {
    model_with(Fencing::Light, UPDATE_CASES, || {
        let cache = holding_one();
        // Closes the other thread's lane.
        put(&cache, 1, 10);
        update_against(&cache, || get(&cache, 1).and(get(&cache, 1)));
    });
}

/// As `process::exit` or a suspended coroutine has it. The next thread takes over the lane.
#[test]
fn a_value_outlives_a_read_whose_thread_ends_inside_it() {
    for fencing in [Fencing::Full, Fencing::Light] {
        model_with(fencing, &[], || {
            let cache = Rc::new(holding_one());
            put(&cache, 2, 20);

            let other = cache.clone();
            let next = cache.read(&1, |value| {
                cache.platform().end_thread();
                let next =
                    thread::spawn(move || (get(&other, 2), other.invalidate(&1), get(&other, 2)));
                thread::yield_now();
                assert_eq!(value.get(), 10);
                next
            });
            assert_eq!(next.unwrap().join().unwrap(), (Some(20), true, Some(20)));
        });
    }
}

#[test]
fn once_heavy_fences_are_refused_a_lane_is_closed_by_its_thread_or_its_end() {
    let reads: [fn(&Cache) -> Option<u32>; 2] = [
        |cache| get(cache, 1).and(get(cache, 1)),
        |cache| (get(cache, 1), cache.platform().end_thread()).0,
    ];
    for read in reads {
        model_with(Fencing::Light, &["dropped", "drop put off"], move || {
            let cache = holding_one();
            cache.platform().refuse_fences();
            race(|| put(&cache, 1, 11), || read(&cache));
            reach(if Value::alive() == 1 { "dropped" } else { "drop put off" });
        });
    }
}

/// Key 0 is alone in a page that the next maintenance empties.
fn sparse(notices: &Notices) -> (Cache, usize) {
    let cache = build(roomy().on_removal(notices.listener()));
    (0..8).for_each(|key| put(&cache, 7 - key, 7 - key));
    (1..8).for_each(|key| _ = cache.invalidate(&key));
    let before = address(&cache, 0);
    (cache, before)
}

#[test]
fn a_read_finds_a_typed_entry_that_moves() {
    for fencing in [Fencing::Full, Fencing::Light] {
        model_with(fencing, &["moved", "stayed"], || {
            let (cache, before) = sparse(&Notices::default());
            let ((), seen) = race(|| cache.run_maintenance(), || get(&cache, 0));

            assert_eq!((seen, cache.__validate()), (Some(0), 0));
            reach(if address(&cache, 0) == before { "stayed" } else { "moved" });
        });
    }
}

#[test]
fn an_entry_that_a_read_could_not_wait_for_is_evicted() {
    model_with(Fencing::Anonymous, &["read", "evicted"], || {
        let notices = Notices::default();
        let (cache, _) = sparse(&notices);
        let ((), seen) = race(|| cache.run_maintenance(), || get(&cache, 0));

        let was_evicted = notices.sorted().contains(&(0, RemovalCause::Evicted));
        assert_eq!((get(&cache, 0), was_evicted, cache.__validate()), (seen, seen.is_none(), 0));
        reach(if was_evicted { "evicted" } else { "read" });
    });
}

#[test]
fn the_spin_platform_shares_its_handles_safely() {
    let body = || {
        let cache = CoreCache::new(roomy(), SpinPlatform::new(Tick::default), hasher()).unwrap();
        put(&cache, 1, 10);

        let ((), seen) = race(|| put(&cache, 1, 11), || get(&cache, 1));

        assert!(matches!(seen, Some(10 | 11)));
        reach_if(seen == Some(10) && Value::alive() == 1, "read, then dropped");
        reach_if(Value::alive() == 2, "drop put off");
    };
    model(UPDATE_CASES, move || on_large_stack(body));
}
