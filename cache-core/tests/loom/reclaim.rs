//! A read against the drop of its value, the reuse of its slot and the release of its page.

use std::rc::Rc;

use cache_core::{Cache as CoreCache, Platform, RemovalCause, SpinPlatform, Tick};
use loom::thread;
use test_support::models::explore::{Value, model, race, reach, reach_if};
use test_support::models::fixtures::{
    Cache, Notices, build, build_with, eager, get, hasher, keys_by_shard, pages, put, roomy,
};

fn address(cache: &Cache, key: u32) -> usize {
    cache.read(&key, |value| std::ptr::from_ref(value).addr()).expect("the key is resident")
}

#[test]
fn a_replaced_value_outlives_its_reader() {
    model(&["read, then dropped", "drop put off"], || {
        let cache = build(eager());
        put(&cache, 1, 10);

        let ((), seen) = race(|| put(&cache, 1, 11), || get(&cache, 1));

        assert!(matches!(seen, Some(10 | 11)));
        reach_if(seen == Some(10) && Value::alive() == 1, "read, then dropped");
        reach_if(Value::alive() == 2, "drop put off");
        cache.run_maintenance();
        assert_eq!(Value::alive(), 1, "maintenance drops what waited");
    });
}

#[test]
fn a_slot_is_reused_only_after_its_reader() {
    model(&["read, then reused", "reuse put off"], || {
        let cache = build(eager());
        put(&cache, 1, 10);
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
    model(&["read, then released", "release put off"], || {
        let cache = build(roomy());
        put(&cache, 1, 10);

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
fn a_listener_keeps_its_value_while_another_thread_reclaims() {
    model(&["dropped by the other thread", "left waiting"], || {
        let notices = Notices::default();
        let cache = build(roomy().on_removal(notices.listener()));
        put(&cache, 1, 10);

        race(|| cache.invalidate(&1), || cache.run_maintenance());

        assert_eq!(notices.sorted(), [(10, RemovalCause::Explicit)]);
        reach(if Value::alive() == 0 { "dropped by the other thread" } else { "left waiting" });
        cache.__validate();
    });
}

/// One shard's deferral ends the other's grace period too, though no lock orders the two.
fn two_shards_with_a_key_each(first: u32, second: u32) -> Cache {
    let cache = build(eager().shards(2));
    put(&cache, first, 10);
    put(&cache, second, 20);
    assert_eq!(pages(&cache), 2, "the keys are in two shards");
    cache
}

#[test]
fn a_grace_period_that_another_shard_ends_hides_the_entry() {
    let [[first, _], [second, _]] = keys_by_shard();
    model(&["read, then dropped", "missed"], move || {
        let cache = two_shards_with_a_key_each(first, second);

        let end_period_then_read = || {
            cache.invalidate(&second);
            get(&cache, first)
        };
        let (_, seen) = race(|| cache.invalidate(&first), end_period_then_read);

        reach_if(seen == Some(10) && Value::alive() == 0, "read, then dropped");
        reach_if(seen.is_none(), "missed");
    });
}

#[test]
fn a_grace_period_that_the_reader_ends_orders_its_read() {
    model(&["read, then dropped"], || {
        let cache = build(roomy());
        put(&cache, 1, 10);

        // The second call can find the period over before it pins, with no fence to help.
        let remove = || {
            cache.invalidate(&1);
            cache.run_maintenance();
            let waiting = Value::alive() == 1;
            cache.run_maintenance();
            waiting
        };
        let read_then_collect = || {
            let seen = get(&cache, 1);
            cache.platform().pin().flush();
            seen
        };
        let (waited, seen) = race(remove, read_then_collect);

        reach_if(waited && seen == Some(10) && Value::alive() == 0, "read, then dropped");
    });
}

#[test]
fn a_grace_period_that_a_third_thread_ends_orders_the_read() {
    model(&["dropped by another thread"], || {
        let cache = Rc::new(build_with(roomy(), hasher(), 3));
        put(&cache, 1, 10);

        let others = cache.read(&1, |value| {
            // Starts the grace period, which then lacks only the end of this read.
            cache.invalidate(&1);
            cache.run_maintenance();
            let (collector, dropper) = (cache.clone(), cache.clone());
            let collect = thread::spawn(move || collector.platform().pin().flush());
            let reclaim = thread::spawn(move || dropper.run_maintenance());
            assert_eq!(value.get(), 10);
            [collect, reclaim]
        });

        others.unwrap().into_iter().for_each(|other| other.join().unwrap());
        reach_if(Value::alive() == 0, "dropped by another thread");
    });
}

#[test]
fn a_value_outlives_a_reader_that_removes_it() {
    model(&["kept"], || {
        let cache = build(eager());
        put(&cache, 1, 10);

        let remove_while_reading = || {
            cache.read(&1, |value| {
                cache.invalidate(&1);
                value.get()
            })
        };
        let (seen, ()) = race(remove_while_reading, || cache.run_maintenance());

        assert_eq!(seen, Some(10));
        reach_if(Value::alive() == 1, "kept");
    });
}

#[test]
fn the_spin_platform_shares_its_handles_safely() {
    model(&["read, then dropped", "drop put off"], || {
        let cache = CoreCache::new(eager(), SpinPlatform::new(Tick::default), hasher()).unwrap();
        put(&cache, 1, 10);

        let ((), seen) = race(|| put(&cache, 1, 11), || get(&cache, 1));

        assert!(matches!(seen, Some(10 | 11)));
        reach_if(seen == Some(10) && Value::alive() == 1, "read, then dropped");
        reach_if(Value::alive() == 2, "drop put off");
    });
}
