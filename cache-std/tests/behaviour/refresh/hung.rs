//! Hung loads and reloads, without a `load_timeout`.

use std::time::Duration;

use cache_std::LoadError::{Overloaded, TimedOut};
use test_support::rig::Rig;
use test_support::{Flavour, Harness, SECOND, YEAR, eventually};

const OVERDUE: Duration = Duration::from_secs(30);

/// One place for reloads, on a thread and on a task.
fn rigs() -> [Rig; 3] {
    [
        Flavour::Blocking.rig(|cache| cache.max_reloads(1)),
        Flavour::Blocking.rig(|cache| cache.max_reloads(1).wait_timeout(YEAR)),
        Flavour::Pooled.rig(|cache| cache.max_reloads(1)),
    ]
}

/// Starts a reload that hangs, and makes it overdue.
#[track_caller]
fn strand(rig: &Rig, key: u64) {
    let before = rig.db.queries();
    rig.db.hold([key]);
    rig.invalidate(&key);
    eventually(|| rig.refresh(key));
    rig.db.await_queries(before + 1);
    rig.clock.advance(OVERDUE);
}

#[test]
fn a_full_queue_moves_on_by_itself_once_the_reloads_ahead_are_overdue() {
    let rig = Flavour::Blocking.rig(|cache| cache.refresh_queue(100));
    rig.db.hold(0..4);
    assert!((0..4).all(|key| rig.refresh(key)));
    rig.db.await_queries(4);
    assert!((4..104).all(|key| rig.refresh(key)) && !rig.refresh(104));
    rig.clock.advance(OVERDUE - SECOND);
    assert_eq!((rig.refresh(104), rig.db.queries()), (false, 4));
    rig.clock.advance(SECOND);
    eventually(|| rig.len() == 100);
    assert!(rig.db.peak() <= 8);
    rig.db.release();
}

#[test]
fn a_task_gives_up_its_place_when_it_is_overdue_and_only_once() {
    let rig = Flavour::Pooled.rig(|cache| cache.max_reloads(1));
    rig.db.hold(0..3);
    assert!(rig.refresh(0));
    rig.db.await_queries(1);
    rig.clock.advance(OVERDUE - SECOND);
    assert!(!rig.refresh(1));
    rig.clock.advance(SECOND);
    assert!(rig.refresh(1) && !rig.refresh(2));
    rig.db.await_queries(2);
    rig.db.release_key(0);
    eventually(|| rig.db.connections() == 1);
    assert!(!rig.refresh(2));
}

#[test]
fn hung_reloads_strand_at_most_seventeen_for_each_place() {
    for rig in rigs() {
        (0..17).for_each(|key| strand(&rig, key));
        let queued = rig.refresh(100);
        rig.clock.advance(OVERDUE);
        rig.db.release_key(0);
        eventually(|| queued || rig.refresh(100));
        eventually(|| rig.contains_key(&100));
        assert_eq!(rig.db.peak(), 17);
        rig.db.release();
    }
}

#[test]
fn a_key_that_hangs_each_time_leaves_places_for_the_others() {
    for rig in rigs() {
        (0..8).for_each(|_| strand(&rig, 0));
        rig.invalidate(&0);
        assert!(!rig.refresh(0) && rig.refresh(1));
        eventually(|| rig.contains_key(&1));
        rig.db.release();
    }
}

fn a_line_behind_hung_loads_is_turned_away(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_concurrent_loads(2).load_queue(1));
    rig.db.hold(0..2);
    let first = rig.lead(|rig| rig.load(0));
    rig.clock.advance(SECOND);
    let second = rig.lead(|rig| rig.load(1));
    let callers = [2, 3].map(|key| rig.spawn(move |rig| rig.load(key)));
    eventually(|| rig.counts().overloads == 1);
    rig.clock.advance(OVERDUE);
    assert_eq!(callers.map(|caller| caller.join()), [Err(Overloaded), Err(Overloaded)]);
    assert_eq!((rig.load(4), rig.db.peak()), (Err(Overloaded), 2));
    rig.db.release();
    assert_eq!([first.join(), second.join(), rig.load(4)], [0, 1, 4].map(|key| Ok(Some(key))));
}

#[test]
fn a_limit_is_never_passed_and_its_line_does_not_wait_for_ever() {
    a_line_behind_hung_loads_is_turned_away(Flavour::Blocking);
    a_line_behind_hung_loads_is_turned_away(Flavour::Pooled);
}

#[test]
fn the_limit_that_a_time_out_implies_makes_up_for_hung_loads_up_to_a_bound() {
    let rig = Flavour::Pooled.rig(|cache| cache.wait_timeout(SECOND));
    rig.db.hold(0..1_024);
    for round in 0..4 {
        let keys = round * 256..(round + 1) * 256;
        let callers = Vec::from_iter(keys.map(|key| rig.lead(move |rig| rig.load(key))));
        rig.clock.advance(OVERDUE);
        assert!(callers.into_iter().all(|caller| caller.join() == Err(TimedOut)));
    }
    assert_eq!((rig.load(5_000), rig.db.peak()), (Err(Overloaded), 1_024));
    rig.db.release_key(0);
    eventually(|| rig.load(5_000) == Ok(Some(5_000)));
}
