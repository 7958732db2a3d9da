//! Tickets and flights, one step at a time.

use std::task::Waker;
use std::time::Duration;

use cache_core::Reload::IfDue;
use cache_core::{Claim, Config};

use crate::support::{Cache, ENDINGS, Landed, Time, Waiter, end, join, lead, poll, roomy, timed};

#[test]
fn every_ending_reaches_every_waiter_and_only_a_value_is_stored() {
    for ending in ENDINGS {
        let cache = roomy();
        let ticket = lead(&cache, 1);
        let (mut polled, mut unpolled) = (Waiter::new(join(&cache, 1)), join(&cache, 1));
        assert_eq!((*ticket.key(), unpolled.id(), cache.__validate()), (1, ticket.id(), 1));
        end(ticket, ending);
        assert_eq!(polled.outcome(), Some(ending));
        assert_eq!(poll(&mut unpolled, Waker::noop()), Some(ending));
        assert_eq!(cache.get(&1), (ending == Landed::Loaded(7)).then_some(7));
        assert_eq!(cache.__validate(), 0);
    }
}

#[test]
fn a_waiter_takes_over_from_each_of_hundreds_of_cancelled_leaders() {
    let cache = roomy();
    let mut ticket = lead(&cache, 1);
    for _ in 0..500 {
        let mut waiters = [(); 3].map(|()| Waiter::new(join(&cache, 1)));
        drop(ticket);
        assert!(waiters.iter_mut().all(|waiter| waiter.outcome() == Some(Landed::Abandoned)));
        ticket = lead(&cache, 1);
        assert_eq!(cache.__validate(), 1);
    }
    ticket.fill(5);
    assert_eq!(cache.get(&1), Some(5));
}

#[test]
fn a_waiter_that_gives_up_does_not_affect_the_load() {
    let cache = roomy();
    let ticket = lead(&cache, 1);
    drop(Waiter::new(join(&cache, 1)));
    let mut patient = Waiter::new(join(&cache, 1));
    ticket.fill(5);
    assert_eq!((patient.outcome(), cache.get(&1)), (Some(Landed::Loaded(5)), Some(5)));
}

#[test]
fn a_flight_outlives_its_cache() {
    let cache = roomy();
    let ticket = lead(&cache, 1);
    let mut waiter = Waiter::new(join(&cache, 1));
    ticket.fill(5);
    drop(cache);
    assert_eq!(waiter.outcome(), Some(Landed::Loaded(5)));
}

#[test]
fn loads_in_different_caches_have_different_ids() {
    let (first, second) = (roomy(), roomy());
    assert_ne!(lead(&first, 1).id(), lead(&second, 1).id());
}

#[test]
fn a_ticket_can_be_filled_on_another_thread() {
    let cache = roomy();
    let (ticket, flight) = (lead(&cache, 1), join(&cache, 1));
    let mut waiter = std::thread::spawn(|| Waiter::new(flight)).join().unwrap();
    std::thread::scope(|scope| _ = scope.spawn(|| ticket.fill(5)));
    assert_eq!(waiter.outcome(), Some(Landed::Loaded(5)));
}

/// A cache in which key 1 is due, and will expire in 90 ns.
fn due(time: &Time) -> Cache {
    let config = Config::new().max_entries(10).expire_after_write(Duration::from_nanos(100));
    let cache = timed(config.refresh_after_write(Duration::from_nanos(10)), time);
    cache.insert(1, 5).unwrap();
    assert!(matches!(cache.claim(&1), Claim::Hit(5)) && cache.claim_refresh(1, IfDue).is_none());
    time.advance(10);
    cache
}

#[test]
fn one_caller_gets_the_refresh_and_dropping_it_leaves_the_entry_due() {
    let cache = due(&Time::default());
    for _ in 0..3 {
        assert!(matches!(cache.claim(&1), Claim::Due(5)));
        let _ticket = cache.claim_refresh(1, IfDue).unwrap();
        assert!(
            matches!(cache.claim(&1), Claim::Hit(5)) && cache.claim_refresh(1, IfDue).is_none()
        );
    }
    assert!(cache.claim_refresh(2, IfDue).is_none());
}

#[test]
fn a_refresh_ticket_outlives_its_cache_and_strands_nobody() {
    for ending in ENDINGS {
        let time = Time::default();
        let cache = due(&time);
        let ticket = cache.claim_refresh(1, IfDue).unwrap().start().unwrap();
        time.advance(90);
        let (mut waiter, weak) = (Waiter::new(join(&cache, 1)), cache.downgrade());
        drop(cache);
        assert!(weak.upgrade().is_none());
        assert_eq!(waiter.outcome(), Some(Landed::Abandoned));
        end(ticket, ending);
    }
    let queued = due(&Time::default()).claim_refresh(1, IfDue).unwrap();
    assert!(queued.start().is_none());
}

#[test]
fn the_end_of_a_revoked_refresh_does_not_touch_the_entries_that_followed() {
    let time = Time::default();
    let cache = due(&time);
    let revoked = cache.claim_refresh(1, IfDue).unwrap();
    // Sooner or later a newer value takes the slot of the first.
    let mut tickets = vec![revoked];
    for value in 0..20 {
        cache.insert(1, value).unwrap();
        cache.run_maintenance();
        time.advance(10);
        tickets.push(cache.claim_refresh(1, IfDue).unwrap());
    }
    let current = tickets.pop().unwrap();
    drop(tickets);
    assert!(cache.claim_refresh(1, IfDue).is_none(), "two reloads at once");
    drop(current);
    assert!(matches!(cache.claim(&1), Claim::Due(19)), "refreshing has stopped");
}
