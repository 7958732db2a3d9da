//! The load limit and its queue.

use cache_std::LoadError::{Overloaded, TimedOut};
use cache_std::WarmUp;
use test_support::origin::{Down, Health};
use test_support::rig::{Rig, TTL, stale};
use test_support::{
    Answer, Flavour, Harness, SECOND, Task, eventually, for_each_flavour, in_parallel, spawn,
};

/// Starts a load of each key, and returns once `refused` of them have been, so the queue is full.
fn crowd(rig: &Rig, keys: std::ops::Range<u64>, refused: u64) -> Vec<Task<Answer>> {
    let callers = keys.map(|key| rig.spawn(move |rig| rig.load(key))).collect();
    eventually(|| rig.counts().overloads >= refused);
    callers
}

fn count_refused(callers: Vec<Task<Answer>>) -> usize {
    let errors = callers.into_iter().filter_map(|caller| caller.join().err());
    errors.inspect(|error| assert_eq!(*error, Overloaded)).count()
}

fn the_limit_is_used_in_full_and_the_queue_holds_what_it_says(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_concurrent_loads(3).load_queue(4));
    rig.db.hold(0..12);
    let callers = crowd(&rig, 0..12, 5);
    rig.db.await_queries(3);
    rig.db.release();
    assert_eq!((count_refused(callers), rig.db.peak(), rig.len()), (5, 3, 7));
}

fn no_mix_of_loads_passes_the_limit(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_concurrent_loads(2));
    rig.db.hold(0..800);
    let shared = rig.clone();
    let callers = spawn(move || {
        in_parallel(8, move |thread| {
            for key in (thread * 100..).step_by(4).take(25) {
                match thread % 4 {
                    0 => assert_eq!(shared.load(key), Ok(Some(key))),
                    1 => assert!(shared.load_many(&[key, key + 1]).is_ok()),
                    2 => assert!(shared.refresh(key) && shared.load_bypassing(key + 1).is_ok()),
                    _ => {
                        let report = shared.warm_up(key..key + 4, WarmUp::new().batch_size(1));
                        assert_eq!(report.unwrap().loaded, 4);
                    }
                }
            }
        })
    });
    // One query at a time is let go, so that the rest are always pressing on the limit.
    for index in 0..100 {
        rig.db.await_queries(index + 2);
        rig.db.log()[index].iter().for_each(|&key| rig.db.release_key(key));
    }
    rig.db.release();
    callers.join();
    rig.settle();
    assert_eq!(rig.db.peak(), 2);
}

fn a_full_queue_refuses_only_new_queries_and_brings_no_back_off(flavour: Flavour) {
    let rig = flavour.rig(|cache| {
        let cache = cache.expire_after_write(TTL).stale_if_error(TTL).backoff(TTL, TTL);
        cache.max_concurrent_loads(1).load_queue(0)
    });
    rig.insert(3, 55);
    rig.clock.advance(TTL);
    rig.db.hold([1]);
    let callers = [rig.lead(|rig| rig.load(1)), rig.follow(|rig| rig.load(1))];
    assert_eq!((rig.load(2), rig.load_many(&[2, 4])), (Err(Overloaded), Err(Overloaded)));
    assert_eq!(rig.load_with_freshness(3), stale(55));
    assert_eq!(rig.get_or_load(&5, || Ok::<_, Down>(5)), Err(Overloaded));
    rig.db.release();
    assert_eq!(callers.map(Task::join), [Ok(Some(1)), Ok(Some(1))]);
    assert_eq!((rig.load(2), rig.counts().overloads), (Ok(Some(2)), 4));
}

fn callers_go_ahead_of_refreshes(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_concurrent_loads(1).load_queue(2));
    rig.db.hold([0]);
    let first = rig.lead(|rig| rig.load(0));
    assert!(rig.refresh(100) && rig.refresh(101));
    let callers = crowd(&rig, 1..4, 1);
    rig.db.release();
    assert_eq!((first.join(), count_refused(callers)), (Ok(Some(0)), 1));
    rig.settle();
    let refreshes: Vec<_> = rig.db.log().iter().map(|keys| keys[0] >= 100).collect();
    assert_eq!(refreshes, [false, false, false, true, true]);
}

fn a_caller_takes_over_a_queued_refresh_of_its_key(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_concurrent_loads(1).load_queue(1));
    rig.db.hold([0]);
    let first = rig.lead(|rig| rig.load(0));
    assert!(rig.refresh(1) && rig.refresh(2));
    let callers = crowd(&rig, 1..3, 1);
    rig.db.release();
    assert_eq!((first.join(), count_refused(callers)), (Ok(Some(0)), 1));
    rig.settle();
    assert_eq!((rig.db.queries(), rig.counts().refreshes), (2, 0));
}

fn a_revoked_load_keeps_its_place_until_it_ends(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_concurrent_loads(1).load_queue(0));
    rig.db.hold([1]);
    let revoked = rig.lead(|rig| rig.load(1));
    rig.invalidate(&1);
    assert_eq!(rig.load(1), Err(Overloaded));
    rig.db.release();
    assert_eq!((revoked.join(), rig.load(2)), (Ok(Some(1)), Ok(Some(2))));
}

fn a_failure_or_a_panic_gives_its_place_back(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_concurrent_loads(1).load_queue(0));
    for health in [Health::Down, Health::Panicking] {
        rig.db.set_health(health);
        assert!(rig.load(1).is_err() && rig.load_many(&[1, 2]).is_err());
    }
    rig.db.set_health(Health::Up);
    assert_eq!((rig.load(1), rig.db.queries()), (Ok(Some(1)), 5));
}

fn a_queued_load_outlives_its_caller(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_concurrent_loads(1).load_queue(1).wait_timeout(SECOND));
    rig.db.hold([0]);
    let first = rig.lead(|rig| rig.load(0));
    let callers = crowd(&rig, 1..3, 1);
    rig.clock.advance(SECOND);
    assert_eq!(first.join(), Err(TimedOut));
    assert!(callers.into_iter().all(|caller| caller.join().is_err()));
    rig.db.release();
    rig.settle();
    assert_eq!((rig.len(), rig.db.peak()), (2, 1));
}

for_each_flavour!(
    the_limit_is_used_in_full_and_the_queue_holds_what_it_says,
    no_mix_of_loads_passes_the_limit,
    a_full_queue_refuses_only_new_queries_and_brings_no_back_off,
    callers_go_ahead_of_refreshes,
    a_caller_takes_over_a_queued_refresh_of_its_key,
    a_revoked_load_keeps_its_place_until_it_ends,
    a_failure_or_a_panic_gives_its_place_back,
    a_queued_load_outlives_its_caller,
);
