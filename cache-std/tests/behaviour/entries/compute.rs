//! `compute`, `insert_if_absent` and `remove`.

use std::panic::catch_unwind;

use cache_std::Change::{Keep, Put, PutFor, Remove, Update};
use cache_std::RemovalCause::{Expired, Explicit, Replaced};
use cache_std::{Cache, Change, Inserted, ManualClock, Refusal};
use test_support::origin::Origin;
use test_support::tasks::start;
use test_support::{
    Census, Counted, Notices, SECOND, WRITES, explode, in_parallel, watchdog, weighted,
};

#[test]
fn each_change_returns_what_is_left_and_reports_what_went() {
    let notices = Notices::new();
    let cache = Cache::<u64, u64>::builder()
        .max_entries(10)
        .on_removal(notices.listener())
        .build()
        .unwrap();
    for (before, change, after, notice) in [
        (None, Keep, None, None),
        (None, Remove, None, None),
        (None, Put(1), Some(1), None),
        (Some(1), Keep, Some(1), None),
        (Some(1), Put(2), Some(2), Some((0, 1, Replaced))),
        (Some(2), Remove, None, Some((0, 2, Explicit))),
    ] {
        let left = cache.compute(&0, |seen| {
            assert_eq!(seen.copied(), before);
            change
        });
        assert_eq!((left, cache.get(&0)), (after, after));
        assert_eq!((notices.take().as_slice(), cache.__validate()), (notice.as_slice(), 0));
    }
}

#[test]
fn a_refused_value_gives_none_and_takes_the_old_one_with_it() {
    let cache = weighted(10);
    cache.insert(1, 5);
    assert_eq!((cache.compute(&1, |_| Put(11)), cache.get(&1), cache.weight()), (None, None, 0));
}

#[test]
fn the_closure_runs_again_on_what_a_write_left() {
    for (name, write, left) in WRITES.into_iter().filter(|(name, ..)| *name != "insert_if_absent") {
        let (cache, mut seen) = (Cache::new(10), Vec::new());
        cache.insert(1, 5);
        let stored = cache.compute(&1, |value| {
            if seen.is_empty() {
                write(&cache);
            }
            seen.push(value.copied());
            Put(value.unwrap_or(&0) + 1)
        });
        assert_eq!((seen, stored), (vec![Some(5), left], Some(left.unwrap_or(0) + 1)), "{name}");
    }
}

#[test]
fn nothing_is_built_on_a_value_that_expired_or_was_evicted_meanwhile() {
    type Loss = fn(&Cache<u64, u64>, &ManualClock);
    let losses: [Loss; 3] = [
        |_, clock| clock.advance(SECOND),
        |cache, _| _ = cache.set_lifetime(&1, std::time::Duration::ZERO),
        |cache, _| [0, 10].into_iter().for_each(|capacity| cache.set_capacity(capacity).unwrap()),
    ];
    for lose in losses {
        let clock = ManualClock::new();
        let cache = Cache::builder().max_entries(10).clock(clock.clone()).build().unwrap();
        cache.insert_for(1, 5, SECOND);
        let stored = cache.compute(&1, |value| {
            lose(&cache, &clock);
            Put(value.unwrap_or(&0) + 1)
        });
        assert_eq!(stored, Some(1));
    }
}

#[test]
fn a_load_that_lands_during_the_closure_is_built_on() {
    let (cache, origin) = (Cache::<u64, u64>::new(10), Origin::held());
    let mut load = Some(start(cache.get_or_load_async(&1, || origin.fetch(1))));
    origin.release();
    let stored = cache.compute(&1, |value| {
        if let Some(load) = load.take() {
            assert_eq!(load.finish(), Ok(1));
        }
        Put(value.unwrap_or(&0) + 10)
    });
    assert_eq!(stored, Some(11));
}

#[test]
fn the_closure_may_write_other_keys_without_starting_over() {
    let writes: [fn(&Cache<u64, u64>); 3] = [
        |cache| _ = cache.insert(2, 2),
        |cache| _ = cache.compute(&2, |_| Remove),
        |cache| _ = cache.get_or_insert_with(&2, || 2),
    ];
    for (index, write) in writes.into_iter().enumerate() {
        let (cache, mut runs) = (Cache::new(10), 0);
        let stored = cache.compute(&1, |_| {
            runs += 1;
            assert_eq!(runs, 1, "write {index} would have it run for ever");
            write(&cache);
            Put(1)
        });
        assert_eq!(stored, Some(1));
    }
}

#[test]
fn a_closure_that_panics_changes_nothing() {
    let cache = Cache::<u64, u64>::new(10);
    cache.insert(1, 5);
    assert!(catch_unwind(|| cache.compute(&1, |_| explode())).is_err());
    assert_eq!((cache.get(&1), cache.__validate()), (Some(5), 0));
}

#[test]
fn what_threads_add_is_taken_out_exactly_once() {
    let (cache, census) = (Cache::<u64, Counted>::new(10), Census::default());
    let (handle, values) = (cache.clone(), census.clone());
    let taken = watchdog(move || {
        in_parallel(4, move |thread| {
            let mut taken = 0;
            for round in 0..2_000 {
                handle.compute(&0, |count| {
                    if round % 16 == 0 {
                        std::thread::yield_now();
                    }
                    Put(values.value(count.map_or(0, |count| count.id) + 1))
                });
                if round % 50 == thread {
                    taken += handle.remove(&0).map_or(0, |count| count.id);
                }
            }
            taken
        })
    });
    let left = cache.remove(&0).map_or(0, |count| count.id);
    assert_eq!(taken.into_iter().sum::<u64>() + left, 8_000);
    cache.run_maintenance();
    assert_eq!((census.live(), cache.__validate()), (0, 0));
}

#[test]
fn one_of_many_racers_adds_each_key_and_one_removes_it() {
    let cache = Cache::new(2_000);
    let handle = cache.clone();
    let added = in_parallel(4, move |thread| {
        let won = |key: &u64| handle.insert_if_absent(*key, thread) == Inserted::Added;
        (0..2_000).filter(won).map(|key| (key, thread)).collect::<Vec<_>>()
    });
    let removed = in_parallel(4, move |_| {
        (0..2_000).filter_map(|key| Some((key, cache.remove(&key)?))).collect::<Vec<_>>()
    });
    let [mut added, mut removed] = [added.concat(), removed.concat()];
    added.sort_unstable();
    removed.sort_unstable();
    assert_eq!((added.len(), added), (2_000, removed));
}

#[test]
fn an_expired_value_counts_as_absent() {
    let (clock, notices) = (ManualClock::new(), Notices::new());
    let builder = Cache::<u64, u64>::builder()
        .max_entries(10)
        .expire_after_write(SECOND)
        .clock(clock.clone());
    let cache = builder.on_removal(notices.listener()).build().unwrap();
    (1..=3).for_each(|key| _ = cache.insert(key, 5));
    assert_eq!(cache.insert_if_absent(1, 6), Inserted::Refused(Refusal::Occupied));
    clock.advance(SECOND);

    assert_eq!(cache.remove(&3), None);
    assert_eq!(cache.compute(&2, |value| Put(value.unwrap_or(&0) + 1)), Some(1));
    assert_eq!(cache.insert_if_absent(1, 6), Inserted::Added);
    let mut notices = notices.take();
    notices.sort_by_key(|notice| notice.0);
    assert_eq!(notices, [1, 2, 3].map(|key| (key, 5, Expired)));
}

#[test]
fn an_update_keeps_the_deadline_and_a_put_starts_a_new_one() {
    let clock = ManualClock::new();
    let builder = Cache::<u64, u64>::builder().max_entries(10).expire_after_write(60 * SECOND);
    let cache = builder.clock(clock.clone()).build().unwrap();
    for (change, seconds_left) in [
        (Update(1), Some(60)),
        (Update(2), Some(59)),
        (PutFor(3, (2 * SECOND).into()), Some(2)),
        (Update(4), Some(1)),
        (Update(5), Some(60)),
        (PutFor(6, std::time::Duration::MAX.into()), None),
        (Update(7), None),
        (Put(8), Some(60)),
    ] {
        assert!(cache.compute(&0, |_| change).is_some());
        let left = cache.entry_info(&0).unwrap().expires_in.map(|left| left.as_secs());
        assert_eq!((left, cache.__validate()), (seconds_left, 0), "{change:?}");
        clock.advance(SECOND);
    }
}

#[test]
fn a_counter_with_a_window_starts_over_on_time_in_a_cache_without_times() {
    let clock = ManualClock::new();
    let cache = Cache::<u64, u64>::builder().max_entries(10).clock(clock.clone()).build().unwrap();
    let count = |_| {
        clock.advance(SECOND);
        cache.compute(&0, |count| count.map_or(PutFor(1, (3 * SECOND).into()), |n| Update(n + 1)))
    };
    assert!((0..7).filter_map(count).eq([1, 2, 3, 1, 2, 3, 1]));
}

type Rival = fn(&Cache<u64, u64>);

/// Computes key 1, which starts at 5, while `rival` acts during every run. Returns what each run saw.
fn against(rival: Rival, change: fn(u64) -> Change<u64>) -> (Vec<Option<u64>>, Cache<u64, u64>) {
    watchdog(move || {
        let builder = Cache::builder().max_entries(10).tags(|_, _| ["tag"]);
        let (cache, mut seen) = (builder.build().unwrap(), Vec::new());
        cache.insert(1, 5);
        cache.compute(&1, |value| {
            seen.push(value.copied());
            assert!(seen.len() <= 8, "it does not end");
            rival(&cache);
            change(value.unwrap_or(&0) + 1)
        });
        assert_eq!(cache.__validate(), 0);
        (seen, cache)
    })
}

#[test]
fn it_ends_whatever_else_writes_its_key() {
    let others: [Rival; 4] = [
        |cache| _ = cache.invalidate_tag("tag"),
        |cache| _ = cache.insert(1, cache.remove(&1).unwrap_or(9)),
        |cache| _ = cache.remove(&1).is_none().then(|| cache.insert_if_absent(1, 9)),
        |cache| _ = cache.invalidate(&1).then(|| cache.get_or_insert_with(&1, || 9)),
    ];
    for rival in WRITES.map(|(_, write, _)| write).into_iter().chain(others) {
        for change in [Put, Update, |_| Remove, |_| Keep] {
            let (seen, _) = against(rival, change);
            assert_eq!(seen[0], Some(5));
        }
    }
}

#[test]
fn a_value_that_inserts_keep_overtaking_counts_as_stored_before_one() {
    let (seen, cache) = against(|cache| _ = cache.insert(1, 77), Put);
    assert_eq!((seen, cache.get(&1)), (vec![Some(5), Some(77), Some(77)], Some(77)));
}

#[test]
fn invalidations_of_other_entries_do_not_restart_it() {
    let unrelated: [Rival; 3] = [
        |cache| _ = cache.invalidate_if(|key, _| *key != 1),
        |cache| _ = cache.invalidate_tag("other"),
        |cache| _ = cache.invalidate(&2),
    ];
    for rival in unrelated {
        let (seen, cache) = against(rival, Put);
        assert_eq!((seen, cache.get(&1)), (vec![Some(5)], Some(6)));
    }
}

#[test]
fn no_count_is_lost_and_no_call_runs_over_three_times_among_computes() {
    let cache = Cache::<u64, u64>::new(10);
    let handle = cache.clone();
    in_parallel(16, move |_| {
        for _ in 0..200 {
            let mut runs = 0;
            handle.compute(&0, |count| {
                runs += 1;
                // Lets the others in. On a busy machine, a yield would cost a whole time slice.
                std::thread::sleep(std::time::Duration::from_micros(1));
                Put(count.unwrap_or(&0) + 1)
            });
            assert!(runs <= 3, "{runs} runs");
        }
    });
    assert_eq!((cache.get(&0), cache.__validate()), (Some(3_200), 0));
}

#[test]
fn a_closure_that_computes_its_own_key_never_loses_the_value() {
    let (seen, cache) = against(|cache| _ = cache.compute(&1, |n| Put(n.unwrap() + 10)), Put);
    assert_eq!((seen, cache.get(&1)), (vec![Some(5), Some(15), Some(25)], Some(26)));
}

#[test]
fn computes_that_nest_each_others_keys_lose_no_count() {
    let cache = Cache::<u64, u64>::new(10);
    let handle = cache.clone();
    let counts = in_parallel(4, move |thread| {
        let (key, mut count) = (thread % 2, 100);
        let add = |old: Option<&u64>| Put(old.unwrap_or(&0) + 1);
        for _ in 0..100 {
            handle.compute(&key, |old| {
                std::thread::sleep(std::time::Duration::from_micros(1));
                handle.compute(&(1 - key), add);
                count += 1;
                add(old)
            });
        }
        count
    });
    let sum: u64 = (0..2).filter_map(|key| cache.get(&key)).sum();
    assert_eq!((sum, cache.__validate()), (counts.iter().sum(), 0));
}
