//! Tickets and flights, one step at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::Waker;
use std::time::Duration;

use cache_core::Reload::IfDue;
use cache_core::{Claim, Config, Reload};

use crate::support::{
    Cache, ENDINGS, Landed, Time, Waiter, end, explode, join, lead, poll, roomy, timed, untimed,
};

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

/// A cache in which a load is overdue after 30 ns, and key 1 is due.
fn impatient(time: &Time) -> Cache {
    let config = Config::new().max_entries(10).count_writes();
    let config = config.refresh_after_write(Duration::from_nanos(10));
    let cache = timed(config.overdue_after(Duration::from_nanos(30)), time);
    cache.insert(1, 5).unwrap();
    time.advance(10);
    cache
}

#[test]
fn an_overdue_load_takes_no_new_waiters_and_a_newer_one_releases_its_own() {
    for ending in ENDINGS {
        let time = Time::default();
        let cache = impatient(&time);
        let (hung, overdue) = (lead(&cache, 2), || cache.write_counts().unwrap().overdue_loads);
        time.advance(29);
        let mut waiter = Waiter::new(join(&cache, 2));
        assert_eq!(overdue(), 0);
        time.advance(1);
        let newer = lead(&cache, 2);
        assert_eq!((join(&cache, 2).id(), waiter.outcome(), overdue()), (newer.id(), None, 1));

        end(newer, ending);
        assert_eq!(waiter.outcome(), Some(Landed::Abandoned));
        hung.fill(6);
        let stored = match ending {
            Landed::Loaded(value) => Some(value),
            Landed::Absent => None,
            Landed::Failed(_) | Landed::Abandoned => Some(6),
        };
        assert_eq!((cache.get(&2), overdue(), cache.__validate()), (stored, 1, 0));
    }
}

#[test]
fn an_entry_is_due_again_once_its_reload_is_overdue() {
    let time = Time::default();
    let cache = impatient(&time);
    let queued = cache.claim_refresh(1, IfDue).unwrap();
    time.advance(100);
    assert!(cache.claim_refresh(1, IfDue).is_none(), "time in the queue does not count");
    let _hung = queued.start().unwrap();
    time.advance(29);
    assert!(matches!(cache.claim(&1), Claim::Hit(5)));
    time.advance(1);
    assert!(matches!(cache.claim(&1), Claim::Due(5)));
    cache.claim_refresh(1, IfDue).unwrap().start().unwrap().fill(6);
    assert_eq!((cache.get(&1), cache.write_counts().unwrap().overdue_loads), (Some(6), 1));
}

#[test]
fn reloads_of_a_key_that_nobody_reads_do_not_keep_it() {
    let time = Time::default();
    let config = Config::new().max_entries(10).expire_after_access(Duration::from_nanos(100));
    let cache = timed(config, &time);
    let reload = || cache.claim_refresh(1, Reload::Now).unwrap().start().unwrap();
    cache.insert(1, 0).unwrap();
    for value in 1..4 {
        time.advance(30);
        reload().fill(value);
        assert_eq!(cache.peek_with(&1, u64::clone), Some(value));
    }
    // Nor does one that ends after the entry has idled out.
    let late = reload();
    time.advance(10);
    late.fill(4);
    assert_eq!(cache.peek_with(&1, u64::clone), None);

    cache.insert(1, 5).unwrap();
    let read_meanwhile = reload();
    time.advance(90);
    cache.get(&1);
    read_meanwhile.fill(6);
    time.advance(99);
    assert_eq!((cache.peek_with(&1, u64::clone), cache.__validate()), (Some(6), 0));
}

#[test]
fn a_write_through_gives_way_to_any_invalidation_but_not_to_a_load() {
    let rivals: [(fn(&Cache), _); 6] = [
        (|cache| _ = lead(cache, 1).fill(5), Some(7)),
        (|cache| _ = cache.invalidate(&1), None),
        (|cache| _ = cache.insert(1, 5), None),
        (|cache| cache.invalidate_all(), None),
        (|cache| _ = cache.invalidate_if(|_, _| false), None),
        (|cache| _ = cache.invalidate_tag("tag"), None),
    ];
    for (rival, left) in rivals {
        let cache = timed(Config::new().max_entries(10).tags(|_, _| ["tag"]), &Time::default());
        let write = cache.begin_write(1);
        rival(&cache);
        write.write(7);
        assert_eq!((cache.get(&1), cache.__validate()), (left, 0));
    }
}

#[test]
fn a_revoked_value_is_reported_even_if_copying_it_for_a_waiter_panics() {
    /// Says how many more copies may be made.
    struct Brittle(Arc<AtomicU64>);

    impl Clone for Brittle {
        fn clone(&self) -> Self {
            if self.0.fetch_sub(1, SeqCst) == 0 {
                explode();
            }
            Self(Arc::clone(&self.0))
        }
    }

    for copies in 0..2 {
        let (sender, heard) = std::sync::mpsc::channel();
        let listener = move |_: &u64, _: &Brittle, cause| sender.send(cause).unwrap();
        let cache = untimed(Config::new().max_entries(10).on_removal(listener));
        let Claim::Load(ticket) = cache.claim(&1) else { panic!("the cache is empty") };
        let _waiter = cache.claim(&1);
        cache.invalidate(&1);
        let fill = AssertUnwindSafe(|| ticket.fill(Brittle(Arc::new(copies.into()))));
        assert!(catch_unwind(fill).is_err());
        assert!(heard.try_iter().eq([cache_core::RemovalCause::NotStored]));
    }
}
