//! Loads with a closure, in a cache that has no loader.

use std::convert::Infallible;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use cache_std::{Builder, Cache, LoadError, ManualClock, RemovalCause};
use futures_executor::block_on;
use test_support::tasks::start;
use test_support::{SECOND, Task, eventually, receive, spawn, watchdog};

use crate::rig::plain;
use crate::server::{AGES, Server};

type Numbers = Cache<u64, u64>;
type Find = Result<Option<u64>, Infallible>;

/// Each loads key 1 with a closure that gives this value.
const CALLS: [fn(&Numbers, u64) -> u64; 8] = [
    |cache, value| cache.get_or_insert_with(&1, || value),
    |cache, value| cache.get_or_load(&1, || Ok::<_, ()>(value)).unwrap(),
    |cache, value| cache.get_or_find(&1, || Find::Ok(Some(value))).unwrap().unwrap(),
    |cache, value| cache.get_or_load_if(&1, || Ok::<_, ()>(value), |_| true).unwrap(),
    |cache, value| cache.get_or_load_many(&[1], |_| Ok::<_, ()>([(1, value)])).unwrap()[0].unwrap(),
    |cache, value| block_on(cache.get_or_insert_with_async(&1, async || value)),
    |cache, value| {
        block_on(cache.get_or_find_async(&1, async || Find::Ok(Some(value)))).unwrap().unwrap()
    },
    |cache, value| {
        let load = cache.get_or_load_many_async(&[1], async |_| Ok::<_, ()>([(1, value)]));
        block_on(load).unwrap()[0].unwrap()
    },
];

fn settings(server: &Server) -> Builder<u64, u64> {
    Cache::builder().max_entries(100).expire_after_write(AGES).fleet(server.tier())
}

/// Has `cache` hold key 1's lease until a value is sent.
fn hold(cache: &Numbers) -> (Sender<u64>, Task<u64>) {
    let (cache, (entered, is_in), (open, gate)) = (cache.clone(), channel(), channel());
    let load = spawn(move || {
        cache.get_or_insert_with(&1, || entered.send(()).map(|()| receive(&gate)).unwrap())
    });
    receive(&is_in);
    (open, load)
}

#[test]
fn each_kind_of_call_shares_its_value_and_takes_anothers() {
    let server = Server::start();
    for (value, call) in (0..).zip(CALLS) {
        let [a, b]: [Numbers; 2] = [(); 2].map(|()| plain(server.tier()));
        assert_eq!((call(&a, value), call(&b, 99), b.get(&1)), (value, value, Some(value)));
        b.invalidate(&1);
        b.flush_fleet().wait().unwrap();
    }
}

#[test]
fn each_kind_of_call_waits_for_another_instances_load_unless_that_may_be_private() {
    let server = Server::start();
    for (kind, call) in CALLS.into_iter().enumerate() {
        let [a, b]: [Numbers; 2] = [(); 2].map(|()| plain(server.tier()));
        let (open, first) = hold(&a);
        if kind == 3 {
            assert_eq!(watchdog(move || call(&b, 99)), 99);
            open.send(10).unwrap();
        } else {
            let second = server.until_it_waits(|| spawn(move || call(&b, 99)));
            open.send(10).unwrap();
            assert_eq!(second.join(), 10);
        }
        assert_eq!(first.join(), 10);
        a.invalidate(&1);
        a.flush_fleet().wait().unwrap();
    }
}

#[test]
fn a_private_value_or_an_error_is_not_shared_and_frees_the_lease() {
    let server = Server::start();
    let [a, b]: [Numbers; 2] = [(); 2].map(|()| plain(server.tier()));
    assert_eq!(a.get_or_load_if(&1, || Ok::<_, ()>(10), |_| false), Ok(10));
    assert!(a.get_or_load(&2, || Err::<u64, _>(())).is_err());
    assert_eq!(watchdog(move || [1, 2].map(|key| b.get_or_insert_with(&key, || 7))), [7, 7]);
}

#[test]
fn a_shared_absence_answers_only_calls_that_can_report_one() {
    let server = Server::start();
    let [a, b, c, d] = [(); 4].map(|()| settings(&server).negative_ttl(AGES).build().unwrap());
    assert_eq!(a.get_or_find(&1, || Find::Ok(None)), Ok(None));
    assert_eq!(b.get_or_find(&1, || Find::Ok(Some(5))), Ok(None));
    assert_eq!((c.get_or_insert_with(&1, || 10), d.get_or_insert_with(&1, || 11)), (10, 10));
}

#[test]
fn a_wait_for_another_instance_ends_at_the_wait_time_out() {
    let server = Server::start();
    let impatient = settings(&server).wait_timeout(Duration::from_millis(5)).build().unwrap();
    let (open, first) = hold(&plain(server.tier()));
    assert_eq!(impatient.get_or_load(&1, || Ok::<_, ()>(99)), Err(LoadError::TimedOut));
    let many = impatient.get_or_load_many(&[1], |_| Ok::<_, ()>([(1, 99)]));
    assert_eq!(many, Err(LoadError::TimedOut));
    assert_eq!(impatient.get_or_insert_with(&1, || 99), 99);
    open.send(10).unwrap();
    assert_eq!((first.join(), CALLS[0](&plain(server.tier()), 0)), (10, 10));
}

#[test]
fn a_value_that_is_due_is_reloaded_by_one_instance_and_no_caller_waits_for_that() {
    for call in [CALLS[1], CALLS[4], CALLS[6]] {
        let (server, clocks) = (Server::start(), [(); 2].map(|()| ManualClock::new()));
        let [a, b] = clocks.each_ref().map(|clock| {
            settings(&server).clock(clock.clone()).refresh_after_write(60 * SECOND).build().unwrap()
        });
        assert_eq!((call(&a, 10), call(&b, 99)), (10, 10));
        // Redis's clock cannot be moved, so its record is made older by hand.
        let key = crate::server::key_of("value", 1);
        server.ask::<()>(&[b"SETRANGE", &key, b"9", &1u64.to_be_bytes()]);
        clocks.iter().for_each(|clock| clock.advance(61 * SECOND));

        let (open, reload) = hold(&a);
        assert_eq!(call(&b, 99), 10);
        open.send(11).unwrap();
        assert_eq!((reload.join(), call(&b, 99)), (11, 11));
    }
}

#[test]
fn a_value_whose_call_is_cancelled_on_its_way_to_redis_is_reported() {
    let (server, (report, reports)) = (Server::start(), channel());
    let listening =
        settings(&server).on_removal(move |_, &value, cause| _ = report.send((value, cause)));
    let (cache, (ran, has_run)) = (listening.build().unwrap(), channel());
    let mut load = Box::pin(cache.get_or_insert_with_async(&1, async || {
        server.signal("STOP");
        ran.send(()).map(|()| 10).unwrap()
    }));
    eventually(|| {
        drop(start(load.as_mut()));
        has_run.try_recv().is_ok()
    });
    drop(load);
    server.signal("CONT");
    assert_eq!(receive(&reports), (10, RemovalCause::NotStored));
}
