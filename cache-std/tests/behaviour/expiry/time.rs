//! An expired value is never returned, and never comes back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use cache_std::RemovalCause::{Expired, Replaced};
use cache_std::{Builder, Cache, Clock, Inserted, ManualClock, Tick};
use test_support::{
    Dial, NANO, Notices, Rng, SECOND, Site, YEAR, eventually, fire, hooked, watchdog,
};

type Read = fn(&Cache<u64, u64>) -> bool;
type Expiry = fn(Builder<u64, u64>, Duration) -> Builder<u64, u64>;

const EXPIRIES: [Expiry; 2] = [Builder::expire_after_write, Builder::expire_after_access];
/// From the shortest lifetime to the longest.
const LIFETIMES: [Duration; 6] = [
    NANO,
    Duration::from_micros(700),
    SECOND,
    Duration::from_secs(3_600),
    Duration::from_secs(40 * 86_400),
    Duration::from_secs(50 * 365 * 86_400),
];

fn on(clock: &(impl Clock + Clone), capacity: u64) -> Builder<u64, u64> {
    Cache::builder().max_entries(capacity).clock(clock.clone())
}

#[test]
fn a_cache_without_time_settings_reads_the_clock_only_to_time_its_loads() {
    let reads = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&reads);
    let cache = Cache::<u64, u64>::builder()
        .max_weight(5_000, |_, _| 50)
        .on_removal(|_, _, _| {})
        .clock(move || Tick::from_nanos(counter.fetch_add(1, SeqCst)))
        .loader(|&key| [Ok(Some(key)), Ok(None), Err(())][key as usize % 3])
        .build()
        .unwrap();
    for key in 0..500 {
        let _ = cache.load(&key);
        assert_eq!(reads.swap(0, SeqCst), 2, "at its start and its end");
        let _ = (cache.insert(key, 0), cache.get(&key), cache.load(&key));
        cache.invalidate(&(key / 2));
    }
    cache.run_maintenance();
    cache.invalidate_all();
    drop(cache);
    assert_eq!(reads.load(SeqCst), 0);
}

#[test]
fn the_system_clock_expires_entries_and_not_early() {
    let lifetime = Duration::from_millis(20);
    let cache =
        Cache::<u64, u64>::builder().max_entries(1).expire_after_write(lifetime).build().unwrap();
    let start = Instant::now();
    cache.insert(1, 1);
    eventually(|| cache.get(&1).is_none());
    // Load on the machine can only make this longer. The margin is for calibration.
    assert!(start.elapsed() > lifetime / 2);
}

#[test]
fn an_entry_expires_exactly_its_lifetime_after_its_write_however_it_is_read() {
    for lifetime in LIFETIMES {
        let clock = ManualClock::new();
        let cache = on(&clock, 10).expire_after_write(lifetime).build().unwrap();
        for value in 0..2 {
            cache.insert(1, value);
            clock.advance(lifetime - NANO);
            cache.run_maintenance();
            assert_eq!(cache.get(&1), Some(value));
        }
        clock.advance(NANO);
        assert_eq!((cache.get(&1), cache.read(&1, |_| ())), (None, None));
        cache.run_maintenance();
        assert_eq!(cache.len(), 0, "{lifetime:?}");
    }
}

#[test]
fn every_kind_of_read_puts_idle_expiry_off_by_at_most_one_percent_too_much() {
    let reads: [Read; 3] = [
        |cache| cache.get(&1).is_some(),
        |cache| cache.read(&1, |_| ()).is_some(),
        |cache| cache.get_or_load(&1, || Err(())).is_ok(),
    ];
    for (idle, read) in LIFETIMES.into_iter().flat_map(|idle| reads.map(|read| (idle, read))) {
        let clock = ManualClock::new();
        let cache = on(&clock, 10).expire_after_access(idle).build().unwrap();
        cache.insert(1, 1);
        for pause in [idle - NANO, idle / 1_000, idle - NANO, idle / 2, idle - NANO] {
            clock.advance(pause);
            cache.run_maintenance();
            assert!(read(&cache), "{idle:?}");
        }
        clock.advance(idle + idle / 100);
        assert!(!read(&cache), "{idle:?}");
    }
}

#[test]
fn with_both_expiries_the_earlier_one_wins() {
    let clock = ManualClock::new();
    let builder = on(&clock, 10).expire_after_write(SECOND * 5).expire_after_access(SECOND * 2);
    let cache = builder.build().unwrap();
    cache.insert(1, 1);
    cache.insert(2, 2);
    for second in 1..=5 {
        clock.advance(SECOND);
        assert_eq!(cache.get(&1).is_some(), second < 5);
        if second == 3 {
            assert_eq!(cache.get(&2), None);
        }
    }
}

#[test]
fn order_within_one_tick_is_kept() {
    for expiry in EXPIRIES {
        let cache = expiry(on(&ManualClock::new(), 10), SECOND).build().unwrap();
        for value in 0..3 {
            cache.insert(1, value);
            assert_eq!(cache.get(&1), Some(value));
            cache.invalidate_all();
            assert_eq!(cache.get(&1), None);
        }
    }
}

#[test]
fn the_timer_of_an_overwritten_entry_does_nothing() {
    for (pause, cause) in [(SECOND * 9, Replaced), (SECOND * 10, Expired)] {
        let (clock, notices) = (ManualClock::new(), Notices::new());
        let builder = on(&clock, 10).expire_after_write(SECOND * 10);
        let cache = builder.on_removal(notices.listener()).build().unwrap();
        cache.insert(1, 1);
        clock.advance(pause);
        cache.insert(1, 2);
        clock.advance(SECOND * 9);
        cache.run_maintenance();
        assert_eq!((cache.get(&1), notices.take()), (Some(2), vec![(1, 1, cause)]));
    }
}

#[test]
fn an_expired_entry_can_be_overwritten_with_one_that_never_expires() {
    let clock = ManualClock::new();
    let cache = on(&clock, 10).expire_after_write(YEAR * 300).build().unwrap();
    cache.insert(1, 1);
    // From here, the lifetime reaches past the end of the clock.
    clock.advance(YEAR * 300);
    assert_eq!(cache.insert(1, 2), Inserted::Added);
    clock.advance(Duration::MAX);
    cache.run_maintenance();
    assert_eq!((cache.get(&1), cache.__validate()), (Some(2), 0));
}

#[test]
fn maintenance_removes_exactly_the_staggered_entries_that_have_expired() {
    for (expiry, step) in [(EXPIRIES[0], NANO * 300), (EXPIRIES[1], SECOND * 7)] {
        let (clock, notices) = (ManualClock::new(), Notices::new());
        let builder = expiry(on(&clock, 20_000), step * 10_000);
        let cache = builder.on_removal(notices.listener()).build().unwrap();
        for key in 0..10_000 {
            clock.advance(step);
            cache.insert(key, key);
        }
        let mut expired = 0;
        for more in [1, 1, 98, 900, 4_000, 4_999, 1] {
            clock.advance(step * more as u32);
            cache.run_maintenance();
            let mut seen = notices.take();
            seen.sort_unstable_by_key(|&(key, ..)| key);
            assert!(seen.into_iter().eq((expired..expired + more).map(|key| (key, key, Expired))));
            expired += more;
        }
        assert_eq!((cache.len(), cache.__validate()), (0, 0));
    }
}

#[test]
fn writes_alone_keep_up_with_expiry() {
    let clock = ManualClock::new();
    let cache = on(&clock, u64::MAX).expire_after_write(SECOND * 500).build().unwrap();
    for key in 0..20_000 {
        clock.advance(SECOND);
        cache.insert(key, key);
        assert!(cache.len() < 1_500, "{} entries, of which 500 are live", cache.len());
    }
}

#[test]
fn one_write_does_not_pay_for_a_mass_expiry() {
    let clock = ManualClock::new();
    let cache = on(&clock, 10_000).expire_after_write(SECOND).build().unwrap();
    (0..10_000).for_each(|key| _ = cache.insert(key, key));
    clock.advance(YEAR);
    cache.insert(10_000, 0);
    assert!(cache.len() > 9_000, "{}", cache.len());
}

#[test]
fn expired_entries_in_any_shard_go_before_live_ones() {
    for (capacity, doomed) in [(100, 10), (4_096, 3), (4_096, 2_000)] {
        for expiry in EXPIRIES {
            let (clock, notices) = (ManualClock::new(), Notices::new());
            let builder = expiry(on(&clock, capacity), SECOND * 100);
            let cache = builder.on_removal(notices.listener()).build().unwrap();
            // The policy would keep these, since they are hot.
            for key in (0..doomed).cycle().take(4 * doomed as usize) {
                cache.get_or_insert_with(&key, || key);
            }
            clock.advance(SECOND * 50);
            (doomed..capacity).for_each(|key| _ = cache.insert(key, key));
            clock.advance(SECOND * 52);
            (capacity..capacity + doomed).for_each(|key| _ = cache.insert(key, key));
            let evicted = notices.take().iter().filter(|notice| notice.2 != Expired).count();
            assert_eq!(evicted, 0, "at capacity {capacity}, with {doomed} expired");
        }
    }
}

#[test]
fn an_idle_entry_goes_before_live_ones_that_were_written_with_it() {
    let (clock, notices) = (ManualClock::new(), Notices::new());
    let builder = on(&clock, 400).expire_after_access(SECOND * 100);
    let cache = builder.on_removal(notices.listener()).build().unwrap();
    (0..400).for_each(|key| _ = cache.insert(key, key));
    clock.advance(SECOND * 50);
    assert!((0..400).filter(|&key| key != 200).all(|key| cache.get(&key).is_some()));
    clock.advance(SECOND * 60);
    cache.insert(400, 400);
    assert_eq!(notices.take(), [(200, 200, Expired)]);
}

#[test]
fn a_clock_that_jumps_years_forward_and_back_revives_nothing() {
    for expiry in EXPIRIES {
        watchdog(move || {
            let dial = Dial::default();
            let cache = expiry(on(&dial, 1_000), SECOND * 60).build().unwrap();
            (0..500).for_each(|key| _ = cache.insert(key, key));
            dial.set(YEAR * 100);
            assert!((0..250).all(|key| cache.get(&key).is_none()));
            dial.set(SECOND);
            assert!((0..250).all(|key| cache.get(&key).is_none() && !cache.invalidate(&key)));

            dial.set(YEAR * 200);
            cache.run_maintenance();
            dial.set(SECOND);
            assert_eq!(cache.len(), 0);
            (0..500).for_each(|key| _ = cache.insert(key, 0));
            cache.run_maintenance();
            assert!((0..500).all(|key| cache.get(&key) == Some(0)));
            dial.set(SECOND * 100);
            assert_eq!(cache.get(&0), None);
            cache.run_maintenance();
            assert_eq!((cache.len(), cache.__validate()), (0, 0));
        });
    }
}

#[test]
fn an_erratic_clock_never_revives_a_value_or_breaks_the_cache() {
    for expiry in EXPIRIES {
        watchdog(move || {
            let (dial, mut rng, mut gone) = (Dial::default(), Rng::new(5), [true; 80]);
            let cache = expiry(on(&dial, 50), SECOND).build().unwrap();
            for _ in 0..5_000 {
                let (key, bits) = (rng.below(80), rng.below(64));
                match rng.below(10) {
                    0 => dial.set(Duration::from_nanos(rng.below(u64::MAX >> bits))),
                    1 => cache.run_maintenance(),
                    2..6 => {
                        cache.insert(key, key);
                        gone[key as usize] = false;
                    }
                    _ if cache.get(&key).is_some() => assert!(!gone[key as usize]),
                    _ => gone[key as usize] = true,
                }
                cache.__validate();
            }
        });
    }
}

#[test]
fn a_reader_that_stalls_with_an_old_time_cannot_revive_an_idle_entry() {
    let clock = ManualClock::new();
    let inner = clock.clone();
    let stalling = move || {
        let now = inner.now();
        fire(Site::Clock);
        now
    };
    let cache = on(&stalling, 10).expire_after_access(SECOND * 10).build().unwrap();
    cache.insert(1, 1);
    clock.advance(SECOND * 9);
    let other = cache.clone();
    let meanwhile = move |_| {
        clock.advance(SECOND * 2);
        assert_eq!(other.get(&1), None);
    };
    hooked(meanwhile, || cache.get(&1));
    assert_eq!(cache.get(&1), None);
}
