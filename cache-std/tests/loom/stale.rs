//! Entries that stay after they expire, against those who remove them.

use std::time::Duration;

use cache_core::RemovalCause;
use cache_std::{Freshness, ManualClock};
use test_support::models::explore::{Value, long_model, model, race, reach};
use test_support::models::fixtures::{Cache, Notices, build, get, put, roomy};

const IDLE: u64 = 10;
const WINDOW: u64 = 4;

#[test]
fn an_invalidated_value_is_no_fallback() {
    long_model(&["stale", "error"], || {
        let (clock, span) = (ManualClock::new(), Duration::from_secs(1));
        let builder = cache_std::Cache::<u32, Value>::builder().max_entries(10);
        let builder = builder.clock(clock.clone()).expire_after_write(span).loader(|_| Err(()));
        let cache = builder.stale_if_error(span).build().unwrap();
        cache.insert(1, Value::new(10));
        clock.advance(span);
        let load = || {
            let served = cache.load_with_freshness(&1).ok()?;
            served.map(|(value, freshness)| (value.get(), freshness))
        };

        let invalidate_and_load = || {
            cache.invalidate(&1);
            load()
        };
        let (early, late) = race(load, invalidate_and_load);

        assert!(matches!(early, None | Some((10, Freshness::Stale))), "{early:?}");
        assert_eq!((late, cache.__validate()), (None, 0));
        reach(if early.is_some() { "stale" } else { "error" });
    });
}

/// Key 1 has a nanosecond left before it is stale.
fn about_to_expire(notices: &Notices) -> Cache {
    let config = roomy().expire_after_access(Duration::from_nanos(IDLE));
    let config = config.keep_stale(Duration::from_nanos(WINDOW));
    let cache = build(config.on_removal(notices.listener()));
    put(&cache, 1, 10);
    cache.platform().set_time(IDLE - 1);
    cache
}

#[test]
fn a_read_that_extends_an_entry_also_puts_off_its_removal() {
    model(&["extended", "removed"], || {
        let notices = Notices::default();
        let cache = about_to_expire(&notices);

        // Any write to the shard visits its timers.
        let write_late = || {
            cache.platform().set_time(IDLE + WINDOW);
            cache.invalidate(&2);
        };
        let (seen, ()) = race(|| get(&cache, 1), write_late);

        if seen.is_some() {
            assert_eq!(notices.sorted(), []);
            cache.platform().set_time(IDLE - 1 + IDLE + WINDOW - 1);
            cache.run_maintenance();
            assert_eq!(cache.get_stale(&1).map(|stale| stale.value.get()), Some(10));
            reach("extended");
        } else {
            assert_eq!(notices.sorted(), [(10, RemovalCause::Expired)]);
            assert!(cache.get_stale(&1).is_none());
            reach("removed");
        }
        cache.__validate();
    });
}
