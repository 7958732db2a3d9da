//! A reload against other reloads, against invalidation, and against the end of its cache.

use std::time::Duration;

use cache_core::{Claim, Reload, Ticket};
use test_support::models::explore::{Value, model, race, reach, reach_if};
use test_support::models::fixtures::{Cache, build, get, put, roomy};
use test_support::models::platform::ReadyHandles;

const KEY: u32 = 1;

/// [`KEY`] holds 10, and is due for a reload.
fn due() -> Cache {
    let cache = build(roomy().refresh_after_write(Duration::from_nanos(10)));
    put(&cache, KEY, 10);
    cache.platform().set_time(10);
    assert!(matches!(cache.claim(&KEY), Claim::Due(_)));
    cache
}

/// What a worker does. Says whether the loader ran.
fn reload(ticket: Option<Ticket<'static, u32, Value, ReadyHandles>>) -> bool {
    ticket.and_then(Ticket::start).map(|ticket| ticket.fill(Value::new(11))).is_some()
}

#[test]
fn two_hits_start_one_reload() {
    model(&["first", "second"], || {
        let cache = due();
        let refresh = || reload(cache.claim_refresh(KEY, Reload::IfDue));
        let (first, second) = race(refresh, refresh);
        assert_ne!(first, second);
        assert_eq!(get(&cache, KEY), Some(11));
        assert_eq!(cache.__validate(), 0);
        reach(if first { "first" } else { "second" });
    });
}

/// A reload is made from the old value, so it must not bring back a key that `remove` took away.
fn beats_a_reload(remove: fn(&Cache)) {
    model(&["reloaded", "never started"], move || {
        let cache = due();
        let (reloaded, ()) =
            race(|| reload(cache.claim_refresh(KEY, Reload::IfDue)), || remove(&cache));
        assert_eq!(get(&cache, KEY), None);
        assert_eq!(cache.__validate(), 0);
        reach(if reloaded { "reloaded" } else { "never started" });
    });
}

#[test]
fn an_invalidation_beats_a_reload() {
    beats_a_reload(|cache| _ = cache.invalidate(&KEY));
}

#[test]
fn a_clear_beats_a_reload() {
    beats_a_reload(Cache::invalidate_all);
}

#[test]
fn an_invalidation_by_predicate_beats_a_reload() {
    beats_a_reload(|cache| _ = cache.invalidate_if(|_, _| true));
}

#[test]
fn a_reload_that_finds_nothing_spares_a_newer_value() {
    model(&[], || {
        let cache = due();
        let ticket = cache.claim_refresh(KEY, Reload::IfDue).and_then(Ticket::start).unwrap();
        race(|| ticket.absent(), || put(&cache, KEY, 20));
        assert_eq!(get(&cache, KEY), Some(20));
        assert_eq!(cache.__validate(), 0);
    });
}

#[test]
fn the_last_handle_may_go_while_a_worker_reloads() {
    model(&["gone at once", "held by the worker", "never started"], || {
        let cache = due();
        let (ticket, weak) = (cache.claim_refresh(KEY, Reload::IfDue), cache.downgrade());

        let drop_cache = || {
            drop(cache);
            weak.upgrade().is_some()
        };
        let (reloaded, outlived) = race(|| reload(ticket), drop_cache);

        assert_eq!(Value::alive(), 0);
        reach(if outlived { "held by the worker" } else { "gone at once" });
        reach_if(!reloaded, "never started");
    });
}
