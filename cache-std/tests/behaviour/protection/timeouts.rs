//! A caller's wait time-out, and a load's deadline.

use std::time::Duration;

use cache_std::LoadError::TimedOut;
use test_support::origin::CHANGE;
use test_support::rig::{TTL, fresh, stale};
use test_support::{Flavour, Harness, NANO, eventually, for_each_flavour};

const LIMIT: Duration = Duration::from_millis(50);

fn callers_time_out_while_their_one_query_goes_on_and_is_stored(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.wait_timeout(LIMIT));
    rig.db.hold([1]);
    let mut caller = rig.lead(|rig| rig.load(1));
    for _ in 0..7 {
        rig.clock.advance(LIMIT);
        assert_eq!(caller.join(), Err(TimedOut));
        caller = rig.follow(|rig| rig.load(1));
    }
    rig.clock.advance(LIMIT);
    assert_eq!(caller.join(), Err(TimedOut));
    rig.db.release();
    rig.settle();
    assert_eq!((rig.get(&1), rig.db.queries(), rig.counts().timeouts), (Some(1), 1, 8));
}

fn each_caller_has_its_own_time(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.wait_timeout(LIMIT));
    rig.db.hold([1]);
    let first = rig.lead(|rig| rig.load(1));
    rig.clock.advance(NANO);
    let second = rig.follow(|rig| rig.load(1));
    rig.clock.advance(LIMIT - NANO);
    assert_eq!(first.join(), Err(TimedOut));
    rig.db.release();
    assert_eq!(second.join(), Ok(Some(1)));
}

fn a_caller_that_times_out_gets_the_stale_value(flavour: Flavour) {
    let rig =
        flavour.rig(|cache| cache.expire_after_write(TTL).stale_if_error(TTL).wait_timeout(LIMIT));
    rig.insert(1, 55);
    rig.clock.advance(TTL);
    rig.db.hold([1]);
    let caller = rig.lead(|rig| rig.load_with_freshness(1));
    rig.clock.advance(LIMIT);
    assert_eq!(caller.join(), stale(55));
    rig.db.release();
    rig.settle();
    assert_eq!(rig.load_with_freshness(1), fresh(1));
}

fn a_batch_goes_on_after_its_caller_but_loses_to_an_invalidation(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.wait_timeout(LIMIT));
    rig.db.hold([1]);
    let caller = rig.lead(|rig| rig.load_many(&[1, 2]));
    rig.clock.advance(LIMIT);
    assert_eq!(caller.join(), Err(TimedOut));
    rig.invalidate(&1);
    rig.db.release();
    rig.settle();
    assert_eq!((rig.get(&1), rig.get(&2)), (None, Some(2)));
}

fn a_batch_that_must_load_again_still_outlives_its_caller(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.wait_timeout(LIMIT).tags(|_, _| ["all"]));
    rig.db.hold([1, 2]);
    let old = rig.lead(|rig| rig.load(1));
    rig.invalidate_tag("all");
    let late = rig.lead(|rig| rig.load_many(&[1, 2]));
    rig.db.release_key(1);
    assert_eq!(old.join(), Ok(Some(1)));
    rig.db.hold([1]);
    rig.db.release_key(2);
    rig.db.await_queries(3);
    rig.clock.advance(LIMIT);
    assert_eq!(late.join(), Err(TimedOut));
    rig.db.release();
    rig.settle();
    assert_eq!(rig.get(&1), Some(1));
}

fn the_deadline_fails_all_waiters_and_frees_the_key(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.load_timeout(LIMIT));
    rig.db.hold([1]);
    let callers = [rig.lead(|rig| rig.load(1)), rig.follow(|rig| rig.load(1))];
    rig.clock.advance(LIMIT);
    callers.into_iter().for_each(|caller| assert_eq!(caller.join(), Err(TimedOut)));
    rig.db.change();
    let next = rig.lead(|rig| rig.load(1));
    rig.clock.advance(LIMIT - NANO);
    rig.db.release();
    assert_eq!(next.join(), Ok(Some(1 + CHANGE)));
    eventually(|| rig.db.connections() == 0);
    assert_eq!((rig.get(&1), rig.counts().timeouts), (Some(1 + CHANGE), 1));
}

fn the_deadline_ends_a_hung_batch_and_a_hung_refresh(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.load_timeout(LIMIT));
    rig.insert(3, 55);
    rig.db.hold([1, 3]);
    let batch = rig.lead(|rig| rig.load_many(&[1, 2]));
    assert!(rig.lead(|rig| rig.refresh(3)).join());
    rig.clock.advance(LIMIT);
    assert_eq!(batch.join(), Err(TimedOut));
    rig.settle();
    assert_eq!((rig.get(&3), rig.len(), rig.counts().refresh_failures), (Some(55), 1, 1));
    rig.db.release();
}

fn a_missed_deadline_is_backed_off_from(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.load_timeout(LIMIT).backoff(TTL, TTL));
    rig.db.hold([1]);
    let caller = rig.lead(|rig| rig.load(1));
    rig.clock.advance(LIMIT);
    assert_eq!(caller.join(), Err(TimedOut));
    rig.db.release();
    assert_eq!((rig.load(1), rig.db.queries()), (Err(TimedOut), 1));
}

for_each_flavour!(
    callers_time_out_while_their_one_query_goes_on_and_is_stored,
    each_caller_has_its_own_time,
    a_caller_that_times_out_gets_the_stale_value,
    a_batch_goes_on_after_its_caller_but_loses_to_an_invalidation,
    a_batch_that_must_load_again_still_outlives_its_caller,
    the_deadline_fails_all_waiters_and_frees_the_key,
    the_deadline_ends_a_hung_batch_and_a_hung_refresh,
    a_missed_deadline_is_backed_off_from,
);

#[test]
fn the_deadline_cancels_an_async_loader_and_frees_its_place() {
    let rig = Flavour::Pooled
        .rig(|cache| cache.load_timeout(LIMIT).max_concurrent_loads(1).load_queue(0));
    rig.db.hold([1]);
    let caller = rig.lead(|rig| rig.load(1));
    rig.clock.advance(LIMIT);
    assert_eq!((caller.join(), rig.db.connections()), (Err(TimedOut), 0));
    assert_eq!(rig.load(2), Ok(Some(2)));
}

#[test]
fn a_blocking_loader_keeps_its_place_past_the_deadline() {
    let rig = Flavour::Blocking
        .rig(|cache| cache.load_timeout(LIMIT).max_concurrent_loads(1).load_queue(0));
    rig.db.hold([1]);
    let caller = rig.lead(|rig| rig.load(1));
    rig.clock.advance(LIMIT);
    assert_eq!(
        (caller.join(), rig.load(2)),
        (Err(TimedOut), Err(cache_std::LoadError::Overloaded))
    );
    rig.db.release();
    eventually(|| rig.load(2) == Ok(Some(2)));
    assert_eq!((rig.get(&1), rig.db.peak()), (None, 1));
}

#[test]
fn time_outs_work_on_the_system_clock() {
    let (_never, hang) = std::sync::mpsc::channel::<()>();
    let hang = std::sync::Mutex::new(hang);
    let builder = cache_std::Cache::<u64, ()>::builder().max_entries(1);
    let builder = builder.loader(move |_| hang.lock().unwrap().recv().map(Some));
    let cache = builder.wait_timeout(Duration::from_millis(1)).build().unwrap();
    assert_eq!(test_support::watchdog(move || cache.load(&1)), Err(TimedOut));
}
