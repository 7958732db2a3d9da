//! A Redis that is dead, frozen, forgetful or out of one instance's reach.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock};

use cache_std::{Cache, ManualClock, RedisTier};
use test_support::Flavour::Blocking;
use test_support::origin::{Call, Down, Origin};
use test_support::tasks::{Tasks, start};
use test_support::{SECOND, WeakFront, eventually, in_parallel, receive, spawn, watchdog};

use crate::proxy::Proxy;
use crate::rig::{
    InFleet, Instance, JoinFleet, assert_sharing, builder, catch_up, instances, join,
};
use crate::server::{AGES, BRIEF, Server, patient};

fn recover(cache: &Instance) {
    eventually(|| cache.check_fleet().is_ok());
}

#[test]
fn without_redis_loads_go_to_the_origin_under_the_limit_and_recover() {
    let (mut server, db) = (Server::stopped(), Origin::with_rows((0..8).map(|key| (key, key))));
    let [a, b] = [(); 2].map(|()| {
        builder(Blocking, &db).max_concurrent_loads(2).fleet(server.tier()).build().unwrap()
    });
    let busy = AtomicUsize::new(0);
    db.hook(move |_| {
        assert!(busy.fetch_add(1, SeqCst) < 2);
        std::thread::yield_now();
        busy.fetch_sub(1, SeqCst);
        Ok(())
    });
    for _start_and_restart in 0..2 {
        let cache = a.clone();
        eventually(|| cache.check_fleet().is_err());
        let error = cache.invalidate_all().unwrap_err().to_string();
        assert!(error.starts_with(&format!("Redis at 127.0.0.1:{}: ", server.port)), "{error}");
        in_parallel(8, move |key| assert_eq!(cache.load(&key), Ok(Some(key))));

        server.restart("");
        assert_sharing(&db, &a, &b);
        server.kill();
    }
    assert!(a.stats().unwrap().shared_errors >= 18);
}

#[test]
fn a_frozen_redis_is_given_up_on_and_the_breaker_spares_it_further_calls() {
    let (server, db) = (Server::start(), Origin::with_rows((0..20).map(|key| (key, key))));
    let [other] = instances(Blocking, &server, &db);
    let cache = join(builder(Blocking, &db), server.tier().timeout(BRIEF));
    other.load(&0).unwrap();
    cache.insert(30, 30);

    server.signal("STOP");
    (1..20).for_each(|key| assert_eq!(cache.load(&key), Ok(Some(key))));
    assert!(cache.check_fleet().unwrap_err().to_string().contains("no answer within"));
    server.signal("CONT");

    recover(&cache);
    eventually(|| server.count("lease") == 0);
    assert_eq!((server.count("value"), cache.stats().unwrap().shared_errors), (1, 19));
    assert_eq!(cache.get(&30), Some(30), "its subscription held, so it missed nothing");
    assert_sharing(&db, &cache, &other);
}

#[test]
fn an_invalidation_that_did_not_arrive_is_reported_and_sent_before_the_next_read() {
    let kinds: [fn(&Instance) -> bool; 3] = [
        |cache| cache.invalidate(&1).is_err(),
        |cache| cache.invalidate_tag("tens:1").is_err(),
        |cache| cache.invalidate_all().is_err(),
    ];
    for fails in kinds {
        let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
        let (proxy, [other]) = (Proxy::to(&server), instances(Blocking, &server, &db));
        let cache = join(builder(Blocking, &db), patient(proxy.url()).timeout(BRIEF));
        _ = [&other, &cache].map(|cache| cache.load(&1).unwrap());

        proxy.set_silent(true);
        db.set(&[(1, Some(11))]);
        assert!(fails(&cache));
        assert_eq!((cache.get(&1), other.get(&1)), (None, Some(10)));
        proxy.set_silent(false);

        eventually(|| {
            let recovered = cache.check_fleet().is_ok();
            assert_eq!(cache.load_bypassing(&1), Ok(Some(11)));
            recovered
        });
        eventually(|| other.load(&1) == Ok(Some(11)));
    }
}

#[test]
fn an_instance_whose_subscription_goes_silent_distrusts_its_entries() {
    let (server, db, clock) = (Server::start(), Origin::with_rows([(1, 10)]), ManualClock::new());
    let (proxy, [other]) = (Proxy::to(&server), instances(Blocking, &server, &db));
    let tier = patient(proxy.url()).timeout(BRIEF).heartbeat(BRIEF).outage_ttl(2 * SECOND);
    let cache = join(builder(Blocking, &db).clock(clock.clone()).stale_if_error(AGES), tier);
    eventually(|| {
        cache.load(&1).is_ok()
            && cache.entry_info(&1).is_some_and(|info| info.expires_in > Some(AGES / 2))
    });

    proxy.set_silent(true);
    db.set(&[(1, Some(11))]);
    other.invalidate(&1).unwrap();
    eventually(|| !cache.contains_key(&1));
    assert!(cache.stats().unwrap().lost_subscriptions >= 1);

    // The sweep may still be revoking loads.
    eventually(|| cache.load(&1) == Ok(Some(11)) && cache.contains_key(&1));
    assert_eq!(cache.entry_info(&1).unwrap().expires_in, Some(2 * SECOND));

    db.set(&[(1, Some(12))]);
    other.invalidate(&1).unwrap();
    proxy.set_silent(false);
    eventually(|| cache.load(&1) == Ok(Some(12)));
}

#[test]
fn a_subscription_that_is_closed_comes_back() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let [a, b] = instances(Blocking, &server, &db);
    a.load(&1).unwrap();
    assert_eq!(server.run::<u32>("CLIENT KILL TYPE pubsub"), 2);
    eventually(|| [&a, &b].iter().all(|cache| cache.stats().unwrap().lost_subscriptions == 1));
    eventually(|| a.is_empty());
    _ = [&a, &b].map(recover);
    catch_up(&b, &a);
}

#[test]
fn a_restart_from_an_old_snapshot_brings_no_value_back() {
    let (mut server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let [cache] = instances(Blocking, &server, &db);
    cache.load(&1).unwrap();
    server.run::<()>("SAVE");
    db.set(&[(1, Some(11))]);
    cache.invalidate(&1).unwrap();

    server.restart("");
    let [fresh] = instances(Blocking, &server, &db);
    assert_eq!((server.count("value"), fresh.load(&1)), (1, Ok(Some(11))));
}

#[test]
fn a_ledger_that_is_evicted_takes_values_and_leases_with_it() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10), (2, 12)]));
    let [a, b] = instances(Blocking, &server, &db);
    a.load(&1).unwrap();
    let gate = db.gate(Call::is_load);
    let load = spawn(move || b.load(&2));
    let gate = gate.reached();
    db.set(&[(1, Some(11)), (2, Some(13))]);
    a.invalidate_tag("tens:1").unwrap();

    assert_eq!(server.run::<u32>("DEL {t}:ledger"), 1);
    gate.open(Ok(()));
    load.join().unwrap();
    assert_eq!(a.load_many(&[1, 2]), Ok(vec![Some(11), Some(13)]));
}

#[test]
fn a_task_never_waits_for_redis_in_a_poll_and_a_cancelled_invalidation_goes_on() {
    let (server, db, tasks) = (Server::start(), Origin::with_rows([(1, 10)]), Tasks::default());
    let build = |tier: RedisTier| {
        let plain = Cache::builder().max_entries(10).expire_after_write(AGES);
        plain.async_load_with(tasks.clone(), db.clone()).fleet(tier).build().unwrap()
    };
    let (cache, [other]) = (build(server.tier()), instances(Blocking, &server, &db));
    futures_executor::block_on(cache.check_fleet()).unwrap();
    other.load(&1).unwrap();
    cache.insert(1, 10);

    server.signal("STOP");
    let (polled, executor) = (cache.clone(), tasks.clone());
    watchdog(move || {
        drop(start(polled.invalidate(&1)));
        drop(start(polled.load(&2)));
        executor.run();
    });
    tasks.discard();
    server.signal("CONT");
    eventually(|| cache.is_empty() && other.is_empty());
    assert_eq!(
        watchdog(move || other.load(&2)),
        Ok(None),
        "the lease of the dropped task is released"
    );
}

#[test]
fn an_invalidation_that_has_begun_outlives_its_cache() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let [other] = instances(Blocking, &server, &db);
    other.load(&1).unwrap();

    server.signal("STOP");
    let plain = Cache::builder().max_entries(10).expire_after_write(AGES);
    let loading = plain.async_load_with(Tasks::default(), db.clone());
    let cache = loading.fleet(server.tier()).build().unwrap();
    drop(start(cache.invalidate(&1)));
    drop(cache);
    server.signal("CONT");

    eventually(|| other.is_empty());
    assert_eq!(server.count("value"), 0);
    // Those of `other`, and the one that asks.
    eventually(|| server.run::<String>("CLIENT LIST").lines().count() == 3);
}

#[test]
fn a_check_waits_for_a_first_connection_that_a_load_gave_up_on() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    server.signal("STOP");
    let cache = builder(Blocking, &db).clock(ManualClock::new());
    let cache = cache.fleet(server.tier().timeout(2 * SECOND)).build().unwrap();
    assert_eq!((cache.load(&1), cache.len()), (Ok(Some(10)), 1));
    let checker = cache.clone();
    let check = spawn(move || checker.check_fleet());
    server.signal("CONT");

    assert_eq!(check.join(), Ok(()));
    eventually(|| cache.is_empty());
}

#[test]
fn a_listener_may_wait_for_redis_as_a_late_first_connection_ends_the_entries() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let (own, (done, is_done)) = (Arc::new(OnceLock::<WeakFront<_, _>>::new()), channel());
    let weak = Arc::clone(&own);
    let listening = builder(Blocking, &db).clock(ManualClock::new()).on_removal(move |_, _, _| {
        _ = weak
            .get()
            .and_then(WeakFront::upgrade)
            .map(|cache: Instance| done.send(cache.invalidate(&2)));
    });
    server.signal("STOP");
    let cache = listening.fleet(server.tier().timeout(2 * SECOND)).build().unwrap();
    own.get_or_init(|| cache.downgrade());
    assert_eq!(cache.load(&1), Ok(Some(10)));
    server.signal("CONT");
    assert_eq!(receive(&is_done), Ok(false));
}

#[test]
fn the_leases_of_a_failed_batch_are_released_together() {
    let (server, db) = (Server::start(), Origin::empty());
    let [cache] = instances(Blocking, &server, &db);
    let (gate, reader) = (db.gate(Call::is_load), cache.clone());
    let load = spawn(move || reader.load_many(&Vec::from_iter(0..500)));
    let (gate, scripts) = (gate.reached(), server.scripts());
    assert_eq!(server.count("lease"), 500);

    server.signal("STOP");
    gate.open(Err(Down));
    assert!(load.join().is_err());
    server.signal("CONT");
    eventually(|| server.count("lease") == 0);
    assert!(server.scripts() <= scripts + 4, "three calls, and one that finds no script");
}

#[test]
fn a_cache_has_two_connections_whatever_its_load_and_drops_them() {
    let (server, db) = (Server::start(), Origin::empty());
    let [cache] = instances(Blocking, &server, &db);
    let figure = |section: &str, name: &str| {
        let info: String = server.run(&format!("INFO {section}"));
        info.lines().find_map(|line| line.strip_prefix(name)?.parse::<u32>().ok()).unwrap()
    };
    let before = figure("stats", "total_connections_received:");
    let busy = cache.clone();
    in_parallel(8, move |thread| {
        (0..50).for_each(|key| _ = busy.load(&(thread * 50 + key)).unwrap())
    });
    // Each question of the test is a connection too.
    assert_eq!(figure("stats", "total_connections_received:"), before + 1);
    eventually(|| figure("clients", "connected_clients:") == 3);
    drop(cache);
    eventually(|| figure("clients", "connected_clients:") == 1);
}
