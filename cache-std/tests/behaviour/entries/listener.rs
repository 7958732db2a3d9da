//! Each removal is reported once, with its true cause, by the call that removed it.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread;

use cache_std::RemovalCause::{Evicted, Expired, Explicit, Replaced};
use cache_std::{Cache, Clock, Inserted, ManualClock, RemovalCause, Tick, WeakCache};
use test_support::{Notices, Rng, SECOND, explode, in_parallel, watchdog};

#[test]
fn each_call_reports_its_own_removals_before_it_returns() {
    let notices = Notices::new();
    let builder = Cache::<u64, u64>::builder().max_weight(10, |_, weight| *weight);
    let cache = builder.on_removal(notices.listener()).build().unwrap();
    cache.insert(101, 1);
    cache.insert(101, 2);
    assert_eq!(notices.take(), [(101, 1, Replaced)]);
    cache.insert(102, 10);
    assert_eq!(notices.take(), [(101, 2, Evicted)]);
    cache.insert(102, 11);
    assert_eq!(notices.take(), [(102, 10, Replaced)], "a refused value was never in the cache");
    cache.insert(103, 3);
    cache.invalidate(&103);
    cache.invalidate(&103);
    assert_eq!(notices.take(), [(103, 3, Explicit)]);
    cache.insert(104, 4);
    cache.invalidate_all();
    assert_eq!(notices.take(), [(104, 4, Explicit)]);
}

#[test]
fn an_expired_entry_is_reported_as_expired_whichever_call_removes_it() {
    let calls: [fn(&Cache<u64, u64>); 6] = [
        |cache| assert_eq!(cache.insert(1, 2), Inserted::Added),
        |cache| assert_eq!(cache.insert(2, 2), Inserted::Added),
        |cache| assert!(!cache.invalidate(&1)),
        |cache| assert_eq!(cache.get_or_insert_with(&1, || 2), 2),
        Cache::invalidate_all,
        Cache::run_maintenance,
    ];
    for call in calls {
        let (clock, notices) = (ManualClock::new(), Notices::new());
        let builder = Cache::builder().max_entries(1).clock(clock.clone());
        let builder = builder.expire_after_write(SECOND).on_removal(notices.listener());
        let cache = builder.build().unwrap();
        cache.insert(1, 1);
        clock.advance(SECOND);
        call(&cache);
        assert_eq!(notices.take(), [(1, 1, Expired)]);
    }
}

#[test]
fn racing_removals_report_each_value_once_with_a_possible_cause() {
    const THREADS: u64 = 4;
    const STEPS: u64 = 6_000;
    thread_local! {
        /// What this thread's call may report besides expiry and eviction, and for which key.
        static ALLOWED: Cell<Option<(RemovalCause, u64)>> =
            const { Cell::new(None) };
    }

    for capacity in [16, 1_024] {
        let (clock, notices) = (ManualClock::new(), Notices::new());
        let (log, listener_clock) = (notices.clone(), clock.clone());
        let lifetime = SECOND * capacity as u32 * 3;
        let cache = Cache::<u64, (u64, Tick)>::builder()
            .max_entries(capacity)
            .expire_after_write(lifetime)
            .clock(clock.clone())
            .on_removal(move |&key, &(number, earliest), cause| {
                let possible = match cause {
                    Expired => listener_clock.now() >= earliest,
                    Evicted => true,
                    _ => ALLOWED.get() == Some((cause, key)),
                };
                log.push((number, possible, cause));
            })
            .build()
            .unwrap();

        let (shared, elapsed) = (cache.clone(), AtomicU32::new(0));
        let written = in_parallel(THREADS, move |thread| {
            let (mut rng, mut written) = (Rng::new(thread), Vec::new());
            for number in thread * STEPS..(thread + 1) * STEPS {
                let key = rng.below(capacity * 3);
                if rng.below(8) == 0 {
                    ALLOWED.set(Some((Explicit, key)));
                    shared.invalidate(&key);
                } else {
                    ALLOWED.set(Some((Replaced, key)));
                    // The count lags the clock, so this is no later than the true deadline.
                    clock.advance(SECOND);
                    let now = SECOND * elapsed.fetch_add(1, SeqCst);
                    shared.insert(key, (number, (now + lifetime).into()));
                    written.push(number);
                }
            }
            written
        });

        let (mut seen, mut causes) = (Vec::new(), HashMap::new());
        for (number, possible, cause) in notices.take() {
            assert!(possible, "value {number} cannot have been {cause:?}");
            *causes.entry(cause).or_insert(0) += 1;
            seen.push(number);
        }
        assert_eq!(causes.len(), 4, "not every cause took part: {causes:?}");
        seen.extend((0..capacity * 3).filter_map(|key| cache.read(&key, |value| value.0)));
        cache.run_maintenance();
        seen.extend(notices.take().into_iter().map(|(number, ..)| number));
        seen.sort_unstable();
        assert!(seen == written.concat(), "a value was lost or reported twice");
        cache.__validate();
    }
}

#[test]
fn the_listener_runs_on_the_calling_thread_after_the_entry_has_gone() {
    let (own, notices) = (Arc::new(OnceLock::<WeakCache<u64, u64>>::new()), Notices::new());
    let (weak, log) = (Arc::clone(&own), notices.clone());
    let listener = move |key: &u64, _: &u64, cause| {
        let cache = weak.get().unwrap().upgrade().unwrap();
        log.push((thread::current().id(), cache.get(key), cause));
    };
    let cache = Cache::builder().max_entries(5).on_removal(listener).build().unwrap();
    own.set(cache.downgrade()).unwrap();
    cache.insert(1, 1);
    cache.insert(1, 2);
    cache.invalidate(&1);
    let this = thread::current().id();
    assert_eq!(notices.take(), [(this, Some(2), Replaced), (this, None, Explicit)]);
}

#[test]
fn a_listener_may_load_the_key_that_expired_under_a_load() {
    watchdog(|| {
        let (own, clock) = (Arc::new(OnceLock::<WeakCache<u64, u64>>::new()), ManualClock::new());
        let weak = Arc::clone(&own);
        let cache = Cache::builder()
            .max_entries(5)
            .expire_after_write(SECOND)
            .clock(clock.clone())
            .on_removal(move |key, _, _| {
                weak.get().unwrap().upgrade().unwrap().get_or_insert_with(key, || 2);
            })
            .build()
            .unwrap();
        own.set(cache.downgrade()).unwrap();
        cache.insert(1, 1);
        clock.advance(SECOND);
        assert_eq!(cache.get_or_insert_with(&1, || 3), 2);
    });
}

#[test]
fn invalidate_all_ends_although_the_listener_puts_every_entry_back() {
    watchdog(|| {
        let own = Arc::new(OnceLock::<WeakCache<u64, u64>>::new());
        let weak = Arc::clone(&own);
        let put_back = move |key: &u64, value: &u64, _| {
            weak.get().unwrap().upgrade().unwrap().insert(*key, value + 1);
        };
        let cache = Cache::builder().max_entries(5_000).on_removal(put_back).build().unwrap();
        own.set(cache.downgrade()).unwrap();
        (0..2_000).for_each(|key| _ = cache.insert(key, 0));
        cache.invalidate_all();
        assert!((0..2_000).all(|key| cache.get(&key) > Some(0)));
        cache.__validate();
    });
}

#[test]
fn a_listener_that_always_panics_fails_no_call_and_misses_no_notice() {
    let notices = Notices::new();
    let record = notices.listener();
    let listener = move |key: &u64, value: &u64, cause| {
        record(key, value, cause);
        explode()
    };
    let cache = Cache::builder().max_entries(100).on_removal(listener).build().unwrap();
    (0..300).for_each(|key| _ = cache.insert(key, key));
    cache.invalidate_all();
    assert_eq!((notices.take().len(), cache.len(), cache.__validate()), (300, 0, 0));
}

/// Does `act` with its own cache, for each of the first `times` notices.
fn relaying(
    builder: cache_std::Builder<u64, u64>,
    times: u32,
    act: fn(&Cache<u64, u64>, u64),
) -> (Cache<u64, u64>, Arc<AtomicU32>) {
    let (weak, notices) =
        (Arc::new(OnceLock::<WeakCache<_, _>>::new()), Arc::new(AtomicU32::new(0)));
    let (own, heard) = (Arc::clone(&weak), Arc::clone(&notices));
    let listener = move |key: &u64, _: &u64, _| {
        if heard.fetch_add(1, SeqCst) < times {
            act(&own.get().and_then(WeakCache::upgrade).unwrap(), *key);
        }
    };
    let cache = builder.on_removal(listener).build().unwrap();
    weak.get_or_init(|| cache.downgrade());
    (cache, notices)
}

#[test]
fn a_listener_may_put_each_evicted_entry_back() {
    let builders = [Cache::builder().max_entries(10), Cache::builder().max_weight(30, |_, _| 3)];
    for builder in builders {
        let (cache, notices) = relaying(builder, 20_000, |cache, key| _ = cache.insert(key, 0));
        (0..=10).for_each(|key| _ = cache.insert(key, 0));
        assert_eq!((notices.load(SeqCst), cache.len(), cache.__validate()), (20_001, 10, 0));
    }
}

#[test]
fn a_listener_may_follow_a_chain_of_any_length() {
    let builder = Cache::builder().max_entries(50_000);
    let (cache, notices) = relaying(builder, u32::MAX, |cache, key| _ = cache.remove(&(key + 1)));
    (0..50_000).for_each(|key| _ = cache.insert(key, 0));
    cache.invalidate(&0);
    assert_eq!((notices.load(SeqCst), cache.len(), cache.__validate()), (50_000, 0, 0));
}

#[test]
fn a_value_outlasts_its_notice_whatever_the_listener_reclaims() {
    let weak = Arc::new(OnceLock::<WeakCache<u32, Arc<()>>>::new());
    let (own, notices) = (Arc::clone(&weak), Notices::new());
    let counts = notices.clone();
    let listener = move |key: &u32, value: &Arc<()>, cause| {
        let watch = Arc::downgrade(value);
        own.get().and_then(WeakCache::upgrade).unwrap().run_maintenance();
        counts.push((*key, watch.strong_count(), cause));
    };
    let cache = Cache::builder().max_entries(10).on_removal(listener).build().unwrap();
    weak.get_or_init(|| cache.downgrade());
    (0..2).for_each(|_| _ = cache.insert(1, Arc::new(())));
    assert_eq!((notices.take(), cache.__validate()), (vec![(1, 1, Replaced)], 0));
}

#[test]
fn a_loaded_or_computed_value_that_is_not_stored_is_reported_once() {
    let notices = Notices::new();
    let builder = Cache::<u64, u64>::builder().max_weight(10, |_, weight| *weight);
    let cache = builder.tags(|_, _| ["tag"]).on_removal(notices.listener()).build().unwrap();
    type Rival = fn(&Cache<u64, u64>);
    let losses: [(u64, Rival); 5] = [
        (11, |_| ()),
        (1, |cache| _ = cache.invalidate(&1)),
        (2, |cache| cache.invalidate_all()),
        (3, |cache| _ = cache.invalidate_tag("tag")),
        (4, |cache| _ = cache.invalidate_if(|_, _| false)),
    ];
    for (value, meanwhile) in losses {
        let init = || {
            meanwhile(&cache);
            value
        };
        assert_eq!((cache.get_or_insert_with(&1, init), cache.get(&1)), (value, None));
        assert_eq!(notices.take(), [(1, value, RemovalCause::NotStored)]);
    }
    assert_eq!(cache.compute(&1, |_| cache_std::Change::Put(11)), None);
    assert_eq!(notices.take(), [(1, 11, RemovalCause::NotStored)]);
}

#[test]
fn a_listener_whose_writes_multiply_costs_no_more_for_the_backlog() {
    // If each write looked at the whole backlog, this would take minutes.
    const NOTICES: u64 = 50_000;
    let heard = Arc::new(AtomicU64::new(0));
    let own = Arc::new(OnceLock::<WeakCache<u64, u64>>::new());
    let (count, weak) = (Arc::clone(&heard), Arc::clone(&own));
    let listener = move |_: &u64, _: &u64, _| {
        let nth = count.fetch_add(1, SeqCst);
        if let Some(cache) = weak.get().unwrap().upgrade().filter(|_| nth < NOTICES) {
            (0..2).for_each(|offset| _ = cache.insert(1000 + 2 * nth + offset, 0));
        }
    };
    let cache = Cache::builder().max_entries(100).on_removal(listener).build().unwrap();
    own.get_or_init(|| cache.downgrade());
    watchdog(move || {
        (0..=100).for_each(|key| _ = cache.insert(key, 0));
        cache.run_maintenance();
        assert_eq!((cache.len(), cache.__validate()), (100, 0));
    });
    assert_eq!(heard.load(SeqCst), 2 * NOTICES + 1);
}
