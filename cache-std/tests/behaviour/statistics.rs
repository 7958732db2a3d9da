//! Statistics are exact, and loads are timed by the cache's clock.

use std::cell::Cell;
use std::thread;
use std::time::Duration;

use cache_std::RemovalCause::{Evicted, Expired, Explicit, Replaced};
use cache_std::{Builder, Cache, Change, Inserted, ManualClock, Refusal, Stats};
use test_support::origin::{ABSENT, FAILING, Origin, PANICKING};
use test_support::tasks::{Tasks, at_once, start};
use test_support::{NANO, Notices, Rng, SECOND, in_parallel};

const MILLI: Duration = Duration::from_millis(1);

fn counting() -> (Builder<u64, u64>, ManualClock) {
    let clock = ManualClock::new();
    (Cache::builder().max_entries(10_000).record_stats().clock(clock.clone()), clock)
}

fn stats(cache: &Cache<u64, u64>) -> Stats {
    cache.stats().unwrap()
}

fn lookups(cache: &Cache<u64, u64>) -> (u64, u64) {
    let stats = stats(cache);
    (stats.hits, stats.misses)
}

fn load_taking(cache: &Cache<u64, u64>, clock: &ManualClock, time: Duration) {
    cache.invalidate(&0);
    cache.get_or_insert_with(&0, || {
        clock.advance(time);
        0
    });
}

#[test]
fn each_way_to_look_a_key_up_counts_once() {
    let origin = Origin::new();
    let cache = counting().0.async_load_with(at_once, origin.clone()).build().unwrap();
    let calls: [&dyn Fn(u64); 7] = [
        &|key| _ = cache.get(&key),
        &|key| _ = cache.read(&key, |_| ()),
        &|key| _ = cache.get_or_insert_with(&key, || key),
        &|key| _ = at_once(cache.get_or_load_async(&key, || origin.fetch(key))),
        &|key| _ = cache.get_or_load_many(&[key, key], |_| Ok::<_, ()>([(key, key)])),
        &|key| _ = at_once(cache.load(&key)),
        &|key| _ = at_once(cache.load_many(&[key])),
    ];
    for (key, call) in (0..).zip(calls) {
        call(key);
        assert_eq!(lookups(&cache), (key, key + 1));
        cache.insert(key, key);
        call(key);
        assert_eq!(lookups(&cache), (key + 1, key + 1));
    }
    assert_eq!((stats(&cache).loads, stats(&cache).hit_ratio()), (5, Some(0.5)));
}

#[test]
fn no_lookup_is_lost_as_threads_come_and_go_and_snapshots_never_fall() {
    let cache = counting().0.build().unwrap();
    cache.insert(1, 1);
    let handle = cache.clone();
    in_parallel(4, move |_| {
        let mut last = (0, 0);
        for _ in 0..50 {
            let cache = handle.clone();
            let brief = thread::spawn(move || (0..300).for_each(|key| _ = cache.get(&(key % 3))));
            let now = lookups(&handle);
            assert!(now.0 >= last.0 && now.1 >= last.1);
            last = now;
            brief.join().unwrap();
        }
    });
    assert_eq!(lookups(&cache), (20_000, 40_000));
}

#[test]
fn lookups_in_thread_local_destructors_are_counted() {
    struct Farewell(Cache<u64, u64>);

    impl Drop for Farewell {
        fn drop(&mut self) {
            self.0.get(&1);
        }
    }

    thread_local! {
        static EARLY: Cell<Option<Farewell>> = const { Cell::new(None) };
        static LATE: Cell<Option<Farewell>> = const { Cell::new(None) };
    }
    let cache = counting().0.build().unwrap();
    let handle = cache.clone();
    // One on each side of the cache's own thread-locals, whichever way they are destroyed.
    let work = move || {
        EARLY.set(Some(Farewell(handle.clone())));
        handle.get(&1);
        LATE.set(Some(Farewell(handle)));
    };
    thread::spawn(work).join().unwrap();
    assert_eq!(lookups(&cache), (0, 3));
}

#[test]
fn a_new_cache_inherits_no_counts() {
    for round in 1..20 {
        let cache = counting().0.build().unwrap();
        (0..round).for_each(|key| _ = cache.get(&key));
        assert_eq!(lookups(&cache), (0, round));
    }
}

#[test]
fn loads_refreshes_and_their_failures_are_told_apart() {
    let cache = counting().0.async_load_with(at_once, Origin::new()).build().unwrap();
    let counts = || {
        let Stats { loads, load_failures, refreshes, refresh_failures, .. } = stats(&cache);
        [loads, load_failures, refreshes, refresh_failures]
    };
    [1, ABSENT, FAILING, PANICKING].iter().for_each(|key| _ = at_once(cache.load(key)));
    assert_eq!(counts(), [4, 2, 0, 0]);
    [[2, 3], [4, FAILING]].iter().for_each(|keys| _ = at_once(cache.load_many(keys)));
    assert_eq!(counts(), [6, 3, 0, 0]);
    [1, ABSENT, FAILING, PANICKING].iter().for_each(|key| assert!(cache.refresh(key)));
    assert_eq!(counts(), [6, 3, 4, 2]);
    assert_eq!((stats(&cache).load_time.count(), stats(&cache).wait_time.count()), (10, 6));
}

#[test]
fn each_caller_is_timed_from_its_own_miss_even_if_it_gives_up() {
    let ((builder, clock), tasks, origin) = (counting(), Tasks::default(), Origin::held());
    let cache = builder.async_load_with(tasks.clone(), origin.clone()).build().unwrap();
    let [first, quitter] = [(); 2].map(|()| start(cache.load(&1)));
    tasks.run();
    clock.advance(SECOND);
    drop(quitter);
    let late = start(cache.load(&1));
    clock.advance(4 * SECOND);
    origin.release();
    tasks.run();
    assert_eq!(first.finish(), late.finish());

    let Stats { misses, coalesced_waits, load_time, wait_time, .. } = stats(&cache);
    assert_eq!((misses, coalesced_waits), (3, 2));
    assert_eq!((load_time.count(), load_time.total()), (1, 5 * SECOND));
    assert_eq!(
        (wait_time.count(), wait_time.total(), wait_time.max()),
        (3, 10 * SECOND, 5 * SECOND)
    );
}

#[test]
fn loads_that_are_cancelled_are_counted_and_timed() {
    let ((builder, clock), origin) = (counting(), Origin::held());
    let cache = builder.build().unwrap();
    for _ in 0..10 {
        let _cancelled = start(cache.get_or_load_async(&1, || origin.fetch(1)));
        clock.advance(SECOND);
    }
    let Stats { loads, load_failures, load_time, .. } = stats(&cache);
    assert_eq!((loads, load_failures, load_time.total()), (10, 10, 10 * SECOND));
}

#[test]
fn a_stampede_that_hides_under_p99_shows_in_the_maximum() {
    let (builder, clock) = counting();
    let cache = builder.build().unwrap();
    let worst = 7 * SECOND + NANO;
    (0..200).for_each(|index| load_taking(&cache, &clock, if index == 9 { worst } else { MILLI }));
    for times in [stats(&cache).load_time, stats(&cache).wait_time] {
        assert!(times.quantile(0.99) <= MILLI + MILLI / 8);
        assert_eq!((times.max(), times.quantile(1.0)), (worst, worst));
        assert_eq!(times.mean(), (worst + 199 * MILLI) / 200);
    }
}

#[test]
fn quantiles_are_never_low_and_at_most_an_eighth_high() {
    let ((builder, clock), mut rng) = (counting(), Rng::new(1));
    let cache = builder.build().unwrap();
    let empty = stats(&cache).load_time;
    assert_eq!([empty.quantile(0.5), empty.mean(), empty.max()], [Duration::ZERO; 3]);

    let mut times: Vec<_> =
        (0..256).map(|n| Duration::from_nanos(rng.below(1 << (n % 50)))).collect();
    times.iter().for_each(|&time| load_taking(&cache, &clock, time));
    times.sort_unstable();
    let histogram = stats(&cache).load_time;
    for (rank, &exact) in (1..).zip(&times) {
        let given = histogram.quantile(f64::from(rank) / 256.0);
        assert!(exact <= given && given <= exact + exact / 8, "{given:?} for {exact:?}");
    }
    let ends = [-1.0, f64::NAN, f64::INFINITY].map(|fraction| histogram.quantile(fraction));
    assert_eq!(ends, [times[0], times[0], times[255]]);
}

#[test]
fn a_difference_has_only_what_happened_in_between() {
    let (builder, clock) = counting();
    let cache = builder.build().unwrap();
    load_taking(&cache, &clock, 9 * SECOND);
    cache.insert(1, 1);
    let before = stats(&cache);
    (0..2).for_each(|_| load_taking(&cache, &clock, MILLI));
    let after = stats(&cache);

    let between = &after - &before;
    assert_eq!((between.misses, between.loads, between.removals(Explicit)), (2, 2, 2));
    assert_eq!((between.entries, between.load_time.total()), (2, 2 * MILLI));
    assert!((MILLI..=MILLI + MILLI / 8).contains(&between.wait_time.max()));
    for nothing in [&after - &after, before - after] {
        assert_eq!((nothing.loads, nothing.hit_ratio()), (0, None));
        assert_eq!((nothing.load_time.count(), nothing.load_time.max()), (0, Duration::ZERO));
    }
}

#[test]
fn removals_and_refusals_agree_with_what_racing_callers_were_told() {
    const TOO_HEAVY: Inserted = Inserted::Refused(Refusal::TooHeavy);
    let (clock, notices) = (ManualClock::new(), Notices::new());
    let builder = Cache::builder().max_weight(2_000, |_, weight| *weight).record_stats();
    let builder = builder.expire_after_write(100 * MILLI).clock(clock.clone());
    let cache = builder.on_removal(notices.listener()).build().unwrap();
    // One removal for each cause, since no interleaving of the race is sure to have them all.
    for weight in [1, 2_000] {
        cache.insert(0, weight);
    }
    cache.insert(1, 1);
    cache.remove(&1);
    cache.insert(2, 1);
    clock.advance(100 * MILLI);
    cache.run_maintenance();

    let handle = cache.clone();
    let refused = in_parallel(4, move |thread| {
        let (mut rng, mut refused) = (Rng::new(thread), 0);
        for _ in 0..3_000 {
            let (key, weight) = (rng.below(100), rng.pick(&[1, 50, 200, 2_001]));
            match rng.below(6) {
                0 => refused += u64::from(handle.insert(key, weight) == TOO_HEAVY),
                1 => refused += u64::from(handle.compute(&key, |_| Change::Put(weight)).is_none()),
                2 => _ = handle.insert_if_absent(key, 1),
                3 => _ = handle.remove(&key),
                4 => _ = handle.invalidate_if(|other, _| *other == key),
                _ => clock.advance(MILLI),
            }
        }
        refused
    });

    let (stats, notices) = (stats(&cache), notices.take());
    for cause in [Explicit, Replaced, Expired, Evicted] {
        let reported = notices.iter().filter(|notice| notice.2 == cause).count() as u64;
        assert!(reported > 0 && stats.removals(cause) == reported, "{cause:?}");
    }
    assert_eq!(stats.refused, refused.into_iter().sum());
    let sizes = (cache.len(), cache.weight(), cache.memory().total_bytes());
    assert_eq!((stats.entries, stats.weight, stats.memory_bytes), sizes);
}
