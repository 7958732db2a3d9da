//! A read that extends an idle deadline, against those who find that it has passed.

use std::time::Duration;

use cache_core::{Config, RemovalCause};
use test_support::models::explore::{Value, model, race, reach};
use test_support::models::fixtures::{Cache, Notices, build, get, put, roomy};

pub(super) const IDLE: u64 = 10;

/// Key 1 has a nanosecond left.
pub(super) fn about_to_expire(config: Config<u32, Value>, notices: &Notices) -> Cache {
    let config = config.expire_after_access(Duration::from_nanos(IDLE));
    let cache = build(config.on_removal(notices.listener()));
    put(&cache, 1, 10);
    cache.platform().set_time(IDLE - 1);
    cache
}

#[test]
fn a_stalled_reader_cannot_revive_an_idle_entry() {
    model(&["extended", "expired"], || {
        let cache = about_to_expire(roomy(), &Notices::default());

        let read_late = || {
            cache.platform().set_time(IDLE);
            get(&cache, 1)
        };
        let (early, late) = race(|| get(&cache, 1), read_late);

        assert_eq!(early, late, "the extension came before the expiry, or not at all");
        assert_eq!(get(&cache, 1), late);
        reach(if late.is_some() { "extended" } else { "expired" });
    });
}

#[test]
fn a_timer_never_removes_an_entry_that_a_read_extended() {
    model(&["extended", "expired"], || {
        let notices = Notices::default();
        let cache = about_to_expire(roomy(), &notices);

        // Any write to the shard visits its timers.
        let write_late = || {
            cache.platform().set_time(IDLE);
            cache.invalidate(&2);
        };
        let (seen, ()) = race(|| get(&cache, 1), write_late);

        cache.__validate();
        assert_eq!(get(&cache, 1), seen);
        let expired = seen.is_none().then_some((10, RemovalCause::Expired));
        assert_eq!(notices.sorted(), expired.as_slice());
        reach(if seen.is_some() { "extended" } else { "expired" });
    });
}

#[test]
fn the_later_of_two_extensions_stands() {
    model(&[], || {
        let cache = about_to_expire(roomy(), &Notices::default());
        cache.platform().set_time(1);

        let read_later = || {
            cache.platform().set_time(5);
            get(&cache, 1)
        };
        assert_eq!(race(|| get(&cache, 1), read_later), (Some(10), Some(10)));

        cache.platform().set_time(5 + IDLE - 1);
        assert_eq!(get(&cache, 1), Some(10));
    });
}

#[test]
fn a_new_lifetime_cannot_revive_an_entry_seen_expired() {
    model(&["extended", "expired"], || {
        let cache = build(roomy().expire_after_write(Duration::from_nanos(10)));
        put(&cache, 1, 10);

        let extend = || cache.set_lifetime(&1, Duration::from_nanos(100)).unwrap();
        let read_late = || {
            cache.platform().set_time(10);
            get(&cache, 1)
        };
        let (extended, seen) = race(extend, read_late);

        assert_eq!(extended, seen.is_some());
        assert_eq!(get(&cache, 1), seen);
        cache.__validate();
        reach(if extended { "extended" } else { "expired" });
    });
}
