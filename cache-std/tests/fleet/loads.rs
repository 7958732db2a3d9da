//! Loads, with a Redis that works.

use std::collections::BTreeSet;
use std::time::Duration;

use cache_std::{LoadError, ManualClock, WarmUp};
use test_support::origin::{Call, Down, Origin};
use test_support::{
    Flavour, SECOND, eventually, explode, for_each_flavour, in_parallel, spawn, watchdog,
};

use crate::rig::{builder, instances, join, queries};
use crate::server::{AGES, Server, key_of};

fn a_miss_asks_redis_before_the_origin_and_a_hit_asks_neither(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let [a, b] = instances(flavour, &server, &db);
    assert_eq!((a.load(&1), b.load(&1), queries(&db)), (Ok(Some(10)), Ok(Some(10)), 1));

    let scripts = server.scripts();
    assert_eq!((b.load(&1), server.scripts()), (Ok(Some(10)), scripts));
    let [a, b] = [a, b].map(|cache| cache.stats().unwrap());
    assert_eq!([a.shared_hits, a.shared_misses, a.loads], [0, 1, 1]);
    assert_eq!([b.shared_hits, b.shared_misses, b.loads], [1, 0, 0]);
    assert_eq!(server.count("lease"), 0);
}

fn one_instance_loads_while_the_others_wait(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let [a, b] = instances(flavour, &server, &db);
    let gate = db.gate(Call::is_load);
    let first = spawn(move || a.load(&1));
    let gate = gate.reached();
    let second = server.until_it_waits(|| spawn(move || b.load(&1)));
    gate.open(Ok(()));
    assert_eq!((first.join(), second.join(), queries(&db)), (Ok(Some(10)), Ok(Some(10)), 1));
}

fn overlapping_batches_load_each_key_once(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows((0..600).map(|key| (key, key))));
    let fleet: [_; 3] = instances(flavour, &server, &db);
    in_parallel(3, move |index| {
        let keys: Vec<_> = (0..400).map(|key| (key + index * 200) % 600).collect();
        let expected = keys.iter().copied().map(Some).collect();
        assert_eq!(fleet[index as usize].load_many(&keys), Ok(expected));
    });
    let loaded: Vec<_> = db.calls().iter().flat_map(Call::keys).copied().collect();
    assert_eq!((loaded.len(), server.count("value"), server.count("lease")), (600, 600, 0));

    let [fresh] = instances(flavour, &server, &db);
    let report = fresh.warm_up(0..600, WarmUp::new()).unwrap();
    assert_eq!((report.loaded, queries(&db)), (600, 0));
}

fn a_bad_row_of_a_batch_costs_no_other_key_its_value(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows((0..50).map(|key| (key, key))));
    let [a, b] = [(); 2].map(|()| join(builder(flavour, &db).backoff(AGES, AGES), server.tier()));
    db.hook(|call| if call.keys().contains(&17) { Err(Down) } else { Ok(()) });
    assert!(a.load_many(&Vec::from_iter(0..50)).is_err());
    assert_eq!((a.load(&1), queries(&db)), (Ok(Some(1)), 2));

    let report = b.warm_up(0..50, WarmUp::new()).unwrap();
    assert_eq!((report.loaded, report.failed[0].0, server.count("value")), (49, 17, 49));
}

fn a_holder_that_fails_or_panics_lets_the_next_try(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let [a, b] = instances(flavour, &server, &db);
    db.hook(|_| Err(Down));
    assert!(matches!(a.load(&1), Err(LoadError::Failed(_))));
    db.hook(|_| explode());
    let other = b.clone();
    assert_eq!(watchdog(move || other.load(&1)), Err(LoadError::Panicked));
    db.hook(|_| Ok(()));
    assert_eq!(watchdog(move || a.load(&1)), Ok(Some(10)));
}

fn a_holder_that_hangs_keeps_nobody_beyond_its_lease_and_cannot_touch_the_next(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let hung = join(builder(flavour, &db), server.tier().lease(Duration::from_millis(20)));
    let other_db = Origin::with_rows([(1, 11)]);
    let [next] = instances(flavour, &server, &other_db);
    let (first_gate, second_gate) = (db.gate(Call::is_load), other_db.gate(Call::is_load));

    let first = spawn(move || hung.load(&1));
    let first_gate = first_gate.reached();
    let second = spawn(move || next.load(&1));
    let second_gate = second_gate.reached();
    first_gate.open(Ok(()));
    assert_eq!((first.join(), server.count("value"), server.count("lease")), (Ok(Some(10)), 0, 1));
    second_gate.open(Ok(()));
    assert_eq!((second.join(), server.count("value"), server.count("lease")), (Ok(Some(11)), 1, 0));
}

fn a_lease_that_never_ends_is_not_waited_for(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let cache = join(builder(flavour, &db), server.tier().lease(Duration::from_millis(10)));
    server.ask::<()>(&[b"SET", &key_of("lease", 1), &[1; 24]]);
    assert_eq!(watchdog(move || cache.load(&1)), Ok(Some(10)));
}

fn values_and_absences_carry_their_lifetimes_with_jitter(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows((0..12).map(|key| (key, key))));
    let [a, b] = [(); 2].map(|()| {
        join(builder(flavour, &db).ttl_jitter(0.5).negative_ttl(AGES / 4), server.tier())
    });
    let keys: Vec<_> = (0..24).collect();
    assert_eq!(a.load_many(&keys), b.load_many(&keys));
    assert_eq!(queries(&db), 1);

    let ttl = |key| server.ask::<u64>(&[b"TTL", &key_of("value", key)]);
    for (keys, most) in [(0..12, 600), (12..24, 150)] {
        let ttls: BTreeSet<_> = keys.map(ttl).collect();
        assert!(
            ttls.len() > 3 && ttls.iter().all(|ttl| (most / 4..=most).contains(ttl)),
            "{ttls:?}"
        );
    }
}

fn a_local_copy_does_not_outlive_the_shared_one(flavour: Flavour) {
    let (server, db, clock) = (Server::start(), Origin::with_rows([(1, 10)]), ManualClock::new());
    let [a, b] = [(); 2].map(|()| {
        join(builder(flavour, &db).clock(clock.clone()).negative_ttl(AGES), server.tier())
    });
    a.load_many(&[1, 2]).unwrap();
    (1..=2).for_each(|key| server.ask::<()>(&[b"EXPIRE", &key_of("value", key), b"100"]));

    assert_eq!(b.load_many(&[1, 2]), Ok(vec![Some(10), None]));
    assert_eq!(b.load_many(&[1, 2]), Ok(vec![Some(10), None]));
    assert_eq!(b.stats().unwrap().shared_hits, 2);
    clock.advance(100 * SECOND);
    b.load_many(&[1, 2]).unwrap();
    assert_eq!(b.stats().unwrap().shared_hits, 4, "both had expired here");
}

fn a_values_own_lifetime_counts_and_none_is_for_ever(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 50), (2, u64::MAX), (3, 0)]));
    let cache =
        join(builder(flavour, &db).lifetime(|_, &value| Duration::from_secs(value)), server.tier());
    cache.load_many(&[1, 2, 3, 4]).unwrap();
    let ttls = [1, 2, 3, 4].map(|key| server.ask::<i64>(&[b"TTL", &key_of("value", key)]));
    assert!(matches!(ttls, [1..=50, 51..=600, -2, -2]), "{ttls:?}");
    assert!(server.run::<i64>("TTL {t}:ledger") > 0);
}

fn a_refresh_costs_the_fleet_one_query_each_time(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 0)]));
    // In real time, which is the only one that Redis has. A slow run only allows more queries.
    let start = std::time::Instant::now();
    let timed = || builder(flavour, &db).refresh_after_write(SECOND / 10);
    let fleet = [(); 3].map(|()| join(timed(), server.tier()));
    for value in 0..4 {
        db.set(&[(1, Some(value))]);
        for cache in &fleet {
            eventually(|| cache.load(&1) == Ok(Some(value)));
        }
    }
    let refresh_times = start.elapsed().as_millis() as usize / 100;
    assert!((4..=refresh_times + 2).contains(&queries(&db)));
}

fn a_refresh_that_is_asked_for_goes_to_the_origin_and_may_remove_the_value(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let [a, b] = instances(flavour, &server, &db);
    a.load(&1).unwrap();
    for row in [Some(11), None] {
        db.set(&[(1, row)]);
        eventually(|| {
            a.refresh(&1);
            a.peek(&1) == row
        });
        assert_eq!(b.load_bypassing(&1), Ok(row));
    }
}

fn a_scan_reads_redis_and_leaves_nothing_there(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10), (2, 20)]));
    let [a, b] = instances(flavour, &server, &db);
    a.load(&1).unwrap();
    assert_eq!([1, 2].map(|key| b.load_bypassing(&key)), [Ok(Some(10)), Ok(Some(20))]);
    assert_eq!((queries(&db), server.count("value"), b.len()), (2, 1, 0));
}

fn redis_answers_while_the_origins_queue_is_full(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let [other] = instances(flavour, &server, &db);
    let cache = join(builder(flavour, &db).max_concurrent_loads(1).load_queue(0), server.tier());
    other.load(&1).unwrap();
    let (gate, slow) = (db.gate(Call::is_load), cache.clone());
    let held = spawn(move || slow.load(&2));
    let gate = gate.reached();

    assert_eq!((cache.load(&1), cache.load(&3)), (Ok(Some(10)), Err(LoadError::Overloaded)));
    assert_eq!(watchdog(move || other.load(&3)), Ok(None), "its lease was released");
    gate.open(Ok(()));
    assert_eq!(held.join(), Ok(None));
}

fn a_wait_for_another_instance_times_out_and_the_load_goes_on(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let [a] = instances(flavour, &server, &db);
    let b = join(builder(flavour, &db).wait_timeout(Duration::from_millis(5)), server.tier());
    let gate = db.gate(Call::is_load);
    let first = spawn(move || a.load(&1));
    let gate = gate.reached();
    assert_eq!(b.load(&1), Err(LoadError::TimedOut));
    gate.open(Ok(()));
    eventually(|| b.peek(&1) == Some(10));
    assert_eq!((first.join(), queries(&db)), (Ok(Some(10)), 1));
}

for_each_flavour!(
    [blocking, tasks],
    a_miss_asks_redis_before_the_origin_and_a_hit_asks_neither,
    one_instance_loads_while_the_others_wait,
    overlapping_batches_load_each_key_once,
    a_bad_row_of_a_batch_costs_no_other_key_its_value,
    a_holder_that_fails_or_panics_lets_the_next_try,
    a_holder_that_hangs_keeps_nobody_beyond_its_lease_and_cannot_touch_the_next,
    a_lease_that_never_ends_is_not_waited_for,
    values_and_absences_carry_their_lifetimes_with_jitter,
    a_local_copy_does_not_outlive_the_shared_one,
    a_values_own_lifetime_counts_and_none_is_for_ever,
    a_refresh_costs_the_fleet_one_query_each_time,
    a_refresh_that_is_asked_for_goes_to_the_origin_and_may_remove_the_value,
    a_scan_reads_redis_and_leaves_nothing_there,
    redis_answers_while_the_origins_queue_is_full,
    a_wait_for_another_instance_times_out_and_the_load_goes_on,
);
