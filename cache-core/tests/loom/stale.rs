//! An entry that would stay after it expires, against a read that extends it.

use std::time::Duration;

use cache_core::RemovalCause;
use test_support::models::explore::{model, race, reach};
use test_support::models::fixtures::{Notices, get, roomy};

use crate::expiry::{IDLE, about_to_expire};

const WINDOW: u64 = 4;

#[test]
fn a_read_that_extends_an_entry_also_puts_off_its_removal() {
    model(&["extended", "removed"], || {
        let notices = Notices::default();
        let cache = about_to_expire(roomy().keep_stale(Duration::from_nanos(WINDOW)), &notices);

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
