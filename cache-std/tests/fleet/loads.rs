//! Loads, with a Redis that works.

use std::collections::BTreeSet;
use std::time::Duration;

use cache_std::{LoadError, ManualClock, WarmUp};

use super::Wait;
use super::rig::{builder, instances, join, queries};
use crate::db::{Call, Db, Down};
use crate::server::{AGES, Server, key_of};
use crate::support::{SECOND, eventually, explode, in_parallel, spawn, watchdog};

#[test]
fn a_miss_asks_redis_before_the_origin_and_a_hit_asks_neither() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 10)]));
    let [a, b] = instances(&server, &db);
    assert_eq!(
        (a.load(&1).wait(), b.load(&1).wait(), queries(&db)),
        (Ok(Some(10)), Ok(Some(10)), 1)
    );

    let scripts = server.scripts();
    assert_eq!((b.load(&1).wait(), server.scripts()), (Ok(Some(10)), scripts));
    let [a, b] = [a, b].map(|cache| cache.stats().unwrap());
    assert_eq!([a.shared_hits, a.shared_misses, a.loads], [0, 1, 1]);
    assert_eq!([b.shared_hits, b.shared_misses, b.loads], [1, 0, 0]);
    assert_eq!(server.count("lease"), 0);
}

#[test]
fn one_instance_loads_while_the_others_wait() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 10)]));
    let [a, b] = instances(&server, &db);
    let gate = db.gate(Call::is_load);
    let first = spawn(move || a.load(&1).wait());
    let gate = gate.reached();
    let second = server.until_it_waits(|| spawn(move || b.load(&1).wait()));
    gate.open(Ok(()));
    assert_eq!((first.join(), second.join(), queries(&db)), (Ok(Some(10)), Ok(Some(10)), 1));
}

#[test]
fn overlapping_batches_load_each_key_once() {
    let (server, db) = (Server::start(), Db::with_rows((0..600).map(|key| (key, key))));
    let fleet: [_; 3] = instances(&server, &db);
    in_parallel(3, move |index| {
        let keys: Vec<_> = (0..400).map(|key| (key + index * 200) % 600).collect();
        let expected = keys.iter().copied().map(Some).collect();
        assert_eq!(fleet[index as usize].load_many(&keys).wait(), Ok(expected));
    });
    let keys = |call| if let Call::Load(keys) = call { keys } else { Vec::new() };
    let loaded: Vec<_> = db.calls().into_iter().flat_map(keys).collect();
    assert_eq!((loaded.len(), server.count("value"), server.count("lease")), (600, 600, 0));

    let [fresh] = instances(&server, &db);
    let report = fresh.warm_up(0..600, WarmUp::new()).wait().unwrap();
    assert_eq!((report.loaded, queries(&db)), (600, 0));
}

#[test]
fn a_bad_row_of_a_batch_costs_no_other_key_its_value() {
    let (server, db) = (Server::start(), Db::with_rows((0..50).map(|key| (key, key))));
    let [a, b] = [(); 2].map(|()| join(builder(&db).backoff(AGES, AGES), server.tier()));
    db.hook(|call| match call {
        Call::Load(keys) if keys.contains(&17) => Err(Down),
        _ => Ok(()),
    });
    assert!(a.load_many(&Vec::from_iter(0..50)).wait().is_err());
    assert_eq!((a.load(&1).wait(), queries(&db)), (Ok(Some(1)), 2));

    let report = b.warm_up(0..50, WarmUp::new()).wait().unwrap();
    assert_eq!((report.loaded, report.failed[0].0, server.count("value")), (49, 17, 49));
}

#[test]
fn a_holder_that_fails_or_panics_lets_the_next_try() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 10)]));
    let [a, b] = instances(&server, &db);
    db.hook(|_| Err(Down));
    assert!(matches!(a.load(&1).wait(), Err(LoadError::Failed(_))));
    db.hook(|_| explode());
    let other = b.clone();
    assert_eq!(watchdog(move || other.load(&1).wait()), Err(LoadError::Panicked));
    db.hook(|_| Ok(()));
    assert_eq!(watchdog(move || a.load(&1).wait()), Ok(Some(10)));
}

#[test]
fn a_holder_that_hangs_keeps_nobody_beyond_its_lease_and_cannot_touch_the_next() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 10)]));
    let hung = join(builder(&db), server.tier().lease(Duration::from_millis(20)));
    let other_db = Db::with_rows([(1, 11)]);
    let [next] = instances(&server, &other_db);
    let (first_gate, second_gate) = (db.gate(Call::is_load), other_db.gate(Call::is_load));

    let first = spawn(move || hung.load(&1).wait());
    let first_gate = first_gate.reached();
    let second = spawn(move || next.load(&1).wait());
    let second_gate = second_gate.reached();
    first_gate.open(Ok(()));
    assert_eq!((first.join(), server.count("value"), server.count("lease")), (Ok(Some(10)), 0, 1));
    second_gate.open(Ok(()));
    assert_eq!((second.join(), server.count("value"), server.count("lease")), (Ok(Some(11)), 1, 0));
}

#[test]
fn a_lease_that_never_ends_is_not_waited_for() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 10)]));
    let cache = join(builder(&db), server.tier().lease(Duration::from_millis(10)));
    server.ask::<()>(&[b"SET", &key_of("lease", 1), &[1; 24]]);
    assert_eq!(watchdog(move || cache.load(&1).wait()), Ok(Some(10)));
}

#[test]
fn values_and_absences_carry_their_lifetimes_with_jitter() {
    let (server, db) = (Server::start(), Db::with_rows((0..12).map(|key| (key, key))));
    let [a, b] =
        [(); 2].map(|()| join(builder(&db).ttl_jitter(0.5).negative_ttl(AGES / 4), server.tier()));
    let keys: Vec<_> = (0..24).collect();
    assert_eq!(a.load_many(&keys).wait(), b.load_many(&keys).wait());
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

#[test]
fn a_local_copy_does_not_outlive_the_shared_one() {
    let (server, db, clock) = (Server::start(), Db::with_rows([(1, 10)]), ManualClock::new());
    let [a, b] =
        [(); 2].map(|()| join(builder(&db).clock(clock.clone()).negative_ttl(AGES), server.tier()));
    a.load_many(&[1, 2]).wait().unwrap();
    (1..=2).for_each(|key| server.ask::<()>(&[b"EXPIRE", &key_of("value", key), b"100"]));

    assert_eq!(b.load_many(&[1, 2]).wait(), Ok(vec![Some(10), None]));
    assert_eq!(b.load_many(&[1, 2]).wait(), Ok(vec![Some(10), None]));
    assert_eq!(b.stats().unwrap().shared_hits, 2);
    clock.advance(100 * SECOND);
    b.load_many(&[1, 2]).wait().unwrap();
    assert_eq!(b.stats().unwrap().shared_hits, 4, "both had expired here");
}

#[test]
fn a_values_own_lifetime_counts_and_none_is_for_ever() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 50), (2, u64::MAX), (3, 0)]));
    let cache = join(builder(&db).lifetime(|_, &value| Duration::from_secs(value)), server.tier());
    cache.load_many(&[1, 2, 3, 4]).wait().unwrap();
    let ttls = [1, 2, 3, 4].map(|key| server.ask::<i64>(&[b"TTL", &key_of("value", key)]));
    assert!(matches!(ttls, [1..=50, 51..=600, -2, -2]), "{ttls:?}");
    assert!(server.run::<i64>("TTL {t}:ledger") > 0);
}

#[test]
fn a_refresh_costs_the_fleet_one_query_each_time() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 0)]));
    // In real time, which is the only one that Redis has. A slow run only allows more queries.
    let start = std::time::Instant::now();
    let timed = || builder(&db).refresh_after_write(SECOND / 10);
    let fleet = [(); 3].map(|()| join(timed(), server.tier()));
    for value in 0..4 {
        db.set(&[(1, Some(value))]);
        for cache in &fleet {
            eventually(|| cache.load(&1).wait() == Ok(Some(value)));
        }
    }
    let refresh_times = start.elapsed().as_millis() as usize / 100;
    assert!((4..=refresh_times + 2).contains(&queries(&db)));
}

#[test]
fn a_refresh_that_is_asked_for_goes_to_the_origin_and_may_remove_the_value() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 10)]));
    let [a, b] = instances(&server, &db);
    a.load(&1).wait().unwrap();
    for row in [Some(11), None] {
        db.set(&[(1, row)]);
        eventually(|| {
            a.refresh(&1);
            a.peek(&1) == row
        });
        assert_eq!(b.load_bypassing(&1).wait(), Ok(row));
    }
}

#[test]
fn a_scan_reads_redis_and_leaves_nothing_there() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 10), (2, 20)]));
    let [a, b] = instances(&server, &db);
    a.load(&1).wait().unwrap();
    assert_eq!([1, 2].map(|key| b.load_bypassing(&key).wait()), [Ok(Some(10)), Ok(Some(20))]);
    assert_eq!((queries(&db), server.count("value"), b.len()), (2, 1, 0));
}

#[test]
fn redis_answers_while_the_origins_queue_is_full() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 10)]));
    let [other] = instances(&server, &db);
    let cache = join(builder(&db).max_concurrent_loads(1).load_queue(0), server.tier());
    other.load(&1).wait().unwrap();
    let (gate, slow) = (db.gate(Call::is_load), cache.clone());
    let held = spawn(move || slow.load(&2).wait());
    let gate = gate.reached();

    assert_eq!(
        (cache.load(&1).wait(), cache.load(&3).wait()),
        (Ok(Some(10)), Err(LoadError::Overloaded))
    );
    assert_eq!(watchdog(move || other.load(&3).wait()), Ok(None), "its lease was released");
    gate.open(Ok(()));
    assert_eq!(held.join(), Ok(None));
}

#[test]
fn a_wait_for_another_instance_times_out_and_the_load_goes_on() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 10)]));
    let [a] = instances(&server, &db);
    let b = join(builder(&db).wait_timeout(Duration::from_millis(5)), server.tier());
    let gate = db.gate(Call::is_load);
    let first = spawn(move || a.load(&1).wait());
    let gate = gate.reached();
    assert_eq!(b.load(&1).wait(), Err(LoadError::TimedOut));
    gate.open(Ok(()));
    eventually(|| b.peek(&1) == Some(10));
    assert_eq!((first.join(), queries(&db)), (Ok(Some(10)), 1));
}
