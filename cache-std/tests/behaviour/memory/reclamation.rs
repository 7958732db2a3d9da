//! Removed values are dropped soon, whatever readers and the scheduler do.

use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier};

use cache_std::{Builder, Cache, ManualClock};
use test_support::{
    Census, Counted, Rng, SECOND, Site, fire, hooked, in_parallel, receive, spawn, watchdog,
};

fn builders() -> [Builder<u64, Counted>; 2] {
    [Cache::builder(), Cache::builder().on_removal(|_, _, _| {})]
}

#[test]
fn few_values_await_their_drop_at_any_capacity() {
    for capacity in [1, 10, 500, 512, 2_200, 4_096, 12_000] {
        for builder in builders() {
            let (census, clock, mut rng) = (Census::default(), ManualClock::new(), Rng::new(1));
            let builder = builder.max_entries(capacity).clock(clock.clone());
            let cache = builder.expire_after_write(SECOND).build().unwrap();
            let steps = 2 * capacity + 1_000;
            for step in 0..steps {
                let key = rng.below(2 * capacity);
                match rng.below(10) {
                    0 => _ = cache.invalidate(&key),
                    1 => _ = cache.get_or_insert_with(&key, || census.value(key)),
                    _ => _ = cache.insert(key, census.value(key)),
                }
                if step == steps - 500 {
                    clock.advance(SECOND);
                }
                let waiting = census.live() - cache.len() as u64;
                assert!(
                    32 * waiting <= cache.len() as u64,
                    "{waiting} wait at capacity {capacity}"
                );
            }
        }
    }
}

#[test]
fn little_weight_awaits_its_drop_at_any_budget() {
    for (budget, heaviest) in [(20, 3), (1_000, 40), (100_000, 100), (1 << 30, 1 << 29)] {
        for builder in builders() {
            let (census, mut rng) = (Census::default(), Rng::new(budget));
            let cache = builder.max_weight(budget, |_, value| value.weight).build().unwrap();
            for _ in 0..5_000 {
                let weight = if rng.below(1_000) == 0 { budget } else { rng.below(heaviest) };
                let weight = (weight >> rng.pick(&[0, 0, 0, 8])).max(1);
                cache.insert(rng.below(4_000), census.weighing(0, weight));
                let waiting = census.live_weight() - cache.weight();
                assert!(32 * waiting <= cache.weight(), "{waiting} waits of a budget of {budget}");
            }
        }
    }
}

#[test]
fn light_values_do_not_pile_up_under_a_huge_weight_budget() {
    let census = Census::default();
    let cache = Cache::builder().max_weight(1 << 40, |_, _| 1).build().unwrap();
    for step in 0..10_000 {
        cache.insert(step % 100, census.value(step));
        assert!(census.live() <= 103);
    }
}

#[test]
fn one_maintenance_call_drops_what_parked_threads_removed() {
    let (cache, census) = (Cache::new(100_000), Census::default());
    (0..40).for_each(|key| _ = cache.insert(key, census.value(key)));
    let meeting = Barrier::new(5);
    let live = in_parallel(5, move |thread| {
        if thread > 0 {
            for key in (thread - 1) * 10..thread * 10 {
                assert!(cache.read(&key, |_| ()).is_some() && cache.invalidate(&key));
            }
        }
        meeting.wait();
        let live = (thread == 0).then(|| {
            cache.run_maintenance();
            census.live()
        });
        meeting.wait();
        live
    });
    assert_eq!(live[0], Some(0));
}

#[test]
fn maintenance_drops_what_was_retired_while_other_threads_came_and_went() {
    let (cache, census) = (Cache::new(100_000), Census::default());
    let (shared, values) = (cache.clone(), census.clone());
    let visit = move |key| {
        shared.insert(key, values.value(key));
        assert!(shared.read(&key, |_| ()).is_some() && shared.invalidate(&key));
    };
    let meeting = Barrier::new(600);
    std::thread::scope(|scope| {
        let (visit, meeting) = (&visit, &meeting);
        let threads: Vec<_> =
            (0..600).map(|key| scope.spawn(move || (visit(key), meeting.wait()))).collect();
        threads.into_iter().for_each(|thread| _ = thread.join().unwrap());
    });
    cache.run_maintenance();
    assert_eq!(census.live(), 0);
}

#[test]
fn live_values_level_off_under_overwrites_from_many_threads() {
    let (cache, census, meeting) = (Cache::new(1_000), Census::default(), Barrier::new(4));
    in_parallel(4, move |_| {
        for _ in 0..5 {
            (0..3_000).for_each(|step| _ = cache.insert(step % 100, census.value(step)));
            meeting.wait();
            let live = census.live();
            meeting.wait();
            assert!(live <= 100 + 100 / 32 + 2 * 4, "{live}");
        }
    });
}

#[test]
fn a_stalled_reader_keeps_its_value_and_blocks_no_one() {
    let (cache, census) = (Cache::<u64, Counted>::new(100), Census::default());
    cache.insert(0, census.value(7));
    let ((enter, entered), (release, released)) = (channel(), channel());
    let stall = move |value: &Counted| {
        enter.send(()).unwrap();
        receive(&released);
        value.id
    };
    let shared = cache.clone();
    let reader = spawn(move || shared.read(&0, stall));
    receive(&entered);

    let (shared, values) = (cache.clone(), census.clone());
    watchdog(move || {
        shared.invalidate_all();
        (0..2_000).for_each(|key| _ = shared.insert(key, values.value(0)));
        assert!(values.live() <= 100 + 100 / 32 + 1, "{} are alive", values.live());
        shared.run_maintenance();
        assert_eq!(values.live(), 101);

        let (other, census) = (Cache::new(1), Census::default());
        (0..9).for_each(|key| _ = other.insert(key, census.value(key)));
        other.run_maintenance();
        assert_eq!(census.live(), 1, "a reader of one cache held up another");
    });
    release.send(()).unwrap();
    assert_eq!(reader.join(), Some(7));
    cache.run_maintenance();
    assert_eq!((census.live(), cache.__validate()), (100, 0));
}

#[test]
fn a_call_that_stalls_in_user_code_holds_back_only_its_own_entry() {
    // A search in any other test's cache could hold up the release of a table.
    test_support::alone(|| {
        type Call = fn(&Cache<u64, Counted>);
        let calls: [Call; 6] = [
            |cache| _ = cache.get(&0),
            |cache| _ = cache.peek(&0),
            |cache| _ = cache.remove(&0),
            |cache| _ = cache.iter().next(),
            |cache| _ = cache.compute(&0, |_| cache_std::Change::Keep),
            |cache| _ = cache.invalidate_if(|_, value| value.clone().id == u64::MAX),
        ];
        for (nth, call) in calls.into_iter().enumerate() {
            let (cache, census) = (Cache::new(1_000), Census::default());
            (0..1_000).for_each(|key| _ = cache.insert(key, census.value(key)));
            let (shared, (report, reports)) = (cache.clone(), channel());
            let first = std::cell::Cell::new(true);
            let hook = move |site| {
                if site == Site::ValueClone && first.replace(false) {
                    let (cache, census) = (shared.clone(), census.clone());
                    let empty =
                        move || (cache.invalidate_all(), census.live(), cache.memory().table_bytes);
                    report.send(watchdog(empty)).unwrap();
                }
            };
            hooked(hook, || call(&cache));
            let ((), live, table_bytes) = receive(&reports);
            assert!(
                live == 1 && table_bytes <= 256,
                "call {nth}: {live} values, {table_bytes} bytes of tables"
            );
        }
    });
}

#[test]
fn writers_that_stall_in_a_destructor_leave_the_others_no_more_to_keep() {
    let (cache, census) = (
        Cache::builder().max_entries(6_400).__engine(|config| config.shards(1)),
        Census::default(),
    );
    let cache = cache.build().unwrap();
    (0..6_400).for_each(|key| _ = cache.insert(key, census.value(key)));
    let stalled: Vec<_> = (0..8)
        .map(|_| {
            let (cache, census, (stop, stopped), (go_on, resumed)) =
                (cache.clone(), census.clone(), channel(), channel::<()>());
            let writer = spawn(move || {
                let is_first = std::rc::Rc::new(std::cell::Cell::new(true));
                let first = is_first.clone();
                let hook = move |site| {
                    if site == Site::ValueDrop && first.replace(false) {
                        stop.send(()).unwrap();
                        _ = resumed.recv();
                    }
                };
                hooked(hook, || {
                    (0..)
                        .take_while(|_| is_first.get())
                        .for_each(|key| _ = cache.insert(key, census.value(0)))
                });
            });
            receive(&stopped);
            (writer, go_on)
        })
        .collect();
    for key in 0..1_000 {
        cache.insert(key, census.value(key));
        assert!(census.live() <= 6_400 + 6_400 / 32 + 2 * 9, "{} are alive", census.live());
    }
    stalled.into_iter().for_each(|(writer, go_on)| (drop(go_on), writer.join()).1);
    cache.__validate();
}

#[test]
fn a_slow_loader_or_listener_holds_up_no_drops() {
    for slow in [Site::Loader, Site::Listener] {
        let census = Census::default();
        let builder = Cache::<u64, Counted>::builder().max_entries(10);
        let cache = builder.on_removal(|_, _, _| fire(Site::Listener));
        let cache = cache.build().unwrap();
        let (shared, (report, reports)) = (cache.clone(), channel());
        let hook = move |site| {
            if site == slow {
                let (cache, census) = (shared.clone(), Census::default());
                let churn = move || {
                    (0..200).for_each(|_| _ = cache.insert(9, census.value(0)));
                    cache.run_maintenance();
                    census.live()
                };
                report.send(watchdog(churn)).unwrap();
            }
        };
        hooked(hook, || {
            cache.get_or_insert_with(&1, || {
                fire(Site::Loader);
                census.value(1)
            });
            cache.invalidate(&1);
        });
        assert_eq!(receive(&reports), 1, "{slow:?}");
    }
}

#[test]
fn keys_are_dropped_like_values() {
    let token = Arc::new(());
    let cache = Cache::new(100);
    (0..1_000).for_each(|key| _ = cache.insert((key % 300, Arc::clone(&token)), 0u8));
    cache.run_maintenance();
    assert_eq!(Arc::strong_count(&token), 101);
}

#[test]
fn pages_go_back_when_the_cache_empties() {
    // A search in any other test's cache could hold up the release of a table.
    test_support::alone(|| {
        let cache = Cache::new(u64::MAX);
        let page_bytes = || cache.memory().classes.iter().map(|class| class.bytes).sum::<usize>();
        let mut peaks = Vec::new();
        for _ in 0..3 {
            (0..20_000u64).for_each(|key| _ = cache.insert(key, [key; 8]));
            cache.run_maintenance();
            peaks.push(cache.memory().total_bytes());
            let full = page_bytes();
            assert!(full >= 20_000 * 72);
            cache.invalidate_all();
            cache.run_maintenance();
            assert!(page_bytes() < full / 10, "{} of {full} bytes stayed", page_bytes());
        }
        assert!(peaks[2] <= peaks[0] * 11 / 10, "{peaks:?}");
    });
}
