//! Entries that stay after they expire, against those who remove them.

use std::time::Duration;

use cache_std::{Cache, Freshness, ManualClock};
use test_support::models::explore::{Value, long_model, race, reach};

#[test]
fn an_invalidated_value_is_no_fallback() {
    long_model(&["stale", "error"], || {
        let (clock, span) = (ManualClock::new(), Duration::from_secs(1));
        let builder = Cache::<u32, Value>::builder().max_entries(10);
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
