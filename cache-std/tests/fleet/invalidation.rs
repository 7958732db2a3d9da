//! Invalidations, by key, by tag and for all.

use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock};

use cache_std::ExistenceFilter;

use super::Wait;
use super::rig::{Instance, builder, catch_up, instances, join, queries};
use crate::db::{Call, Db};
use crate::server::{AGES, Server};
use crate::support::{eventually, receive, spawn, watchdog};

/// Each covers key 1 with the value 10.
const INVALIDATIONS: [fn(&Instance); 4] = [
    |cache| _ = cache.invalidate(&1).wait().unwrap(),
    |cache| _ = cache.remove(&1).wait().unwrap(),
    |cache| _ = cache.invalidate_tag("tens:1").wait().unwrap(),
    |cache| cache.invalidate_all().wait().unwrap(),
];

#[test]
fn each_kind_reaches_redis_and_every_instance() {
    for (kind, invalidate) in INVALIDATIONS.into_iter().enumerate() {
        let (server, db) = (Server::start(), Db::with_rows([(1, 10), (2, 20)]));
        let [a, b, late] = instances(&server, &db);
        _ = [&a, &b].map(|cache| cache.load_many(&[1, 2]).wait().unwrap());
        db.set(&[(1, Some(11)), (2, Some(21))]);

        invalidate(&a);
        let bystander = (kind < 3).then_some(20);
        assert_eq!((a.get(&1), a.get(&2)), (None, bystander));
        catch_up(&a, &b);
        assert_eq!((b.get(&1), b.get(&2)), (None, bystander));
        assert_eq!(late.load_many(&[1, 2]).wait(), Ok(vec![Some(11), bystander.or(Some(21))]));

        queries(&db);
        assert_eq!(
            (a.load(&1).wait(), queries(&db)),
            (Ok(Some(11)), 0),
            "new values are shared again"
        );
    }
}

#[test]
fn a_load_that_began_earlier_elsewhere_is_stored_nowhere() {
    for invalidate in INVALIDATIONS {
        let (server, db) = (Server::start(), Db::with_rows([(1, 10)]));
        // It hears of nothing while its listener is held up, so only the lease can stop it.
        let ((entered, deaf), (wake, woken)) = (channel(), channel::<()>());
        let woken = std::sync::Mutex::new(woken);
        let listening = builder(&db).on_removal(move |_, _, _| {
            _ = (entered.send(()), woken.lock().unwrap().recv());
        });
        let ([a], b) = (instances(&server, &db), join(listening, server.tier()));
        b.insert(7, 70);
        a.invalidate(&7).wait().unwrap();
        receive(&deaf);

        let (gate, reader) = (db.gate(Call::is_load), b.clone());
        let load = spawn(move || reader.load(&1).wait());
        let gate = gate.reached();
        db.set(&[(1, Some(11))]);
        invalidate(&a);
        gate.open(Ok(()));

        assert_eq!((load.join(), b.get(&1), server.count("value")), (Ok(Some(10)), None, 0));
        assert_eq!(watchdog(move || a.load(&1).wait()), Ok(Some(11)));
        drop(wake);
    }
}

#[test]
fn nobody_waits_for_a_lease_that_was_revoked() {
    for invalidate in [INVALIDATIONS[0], INVALIDATIONS[3]] {
        let (server, db) = (Server::start(), Db::with_rows([(1, 10)]));
        let [a, b, c] = instances(&server, &db);
        let gate = db.gate(Call::is_load);
        let old = spawn(move || b.load(&1).wait());
        let gate = gate.reached();
        db.set(&[(1, Some(11))]);
        invalidate(&a);
        assert_eq!(watchdog(move || a.load(&1).wait()), Ok(Some(11)));
        gate.open(Ok(()));
        assert_eq!((old.join(), c.load(&1).wait()), (Ok(Some(10)), Ok(Some(11))));
    }
}

#[test]
fn another_tags_invalidation_does_not_stop_a_load() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 10)]));
    let [a, b] = instances(&server, &db);
    let gate = db.gate(Call::is_load);
    let load = spawn(move || b.load(&1).wait());
    let gate = gate.reached();
    a.invalidate_tag("tens:2").wait().unwrap();
    gate.open(Ok(()));
    assert_eq!((load.join(), a.load(&1).wait(), queries(&db)), (Ok(Some(10)), Ok(Some(10)), 1));
}

#[test]
fn a_new_row_ends_the_absence_and_the_filters_denial_everywhere() {
    let (server, db) = (Server::start(), Db::default());
    let filter = Arc::new(ExistenceFilter::new(100).unwrap());
    filter.add(&1);
    let [a] = instances(&server, &db);
    let b = join(builder(&db).negative_ttl(AGES).existence_filter(filter), server.tier());
    assert_eq!(b.load_many(&[1, 2]).wait(), Ok(vec![None, None]));

    db.set(&[(1, Some(10)), (2, Some(20))]);
    (1..=2).for_each(|key| assert_eq!(a.invalidate(&key).wait(), Ok(false)));
    catch_up(&a, &b);
    assert_eq!(b.load_many(&[1, 2]).wait(), Ok(vec![Some(10), Some(20)]));
}

#[test]
fn a_new_row_reaches_the_callers_filter_and_that_of_an_instance_with_a_backlog() {
    let (server, db) = (Server::start(), Db::default());
    let filtered = || builder(&db).existence_filter(Arc::new(ExistenceFilter::new(100).unwrap()));
    let ((entered, busy), (wake, woken)) = (channel(), channel::<()>());
    let woken = std::sync::Mutex::new(woken);
    let slow = filtered().on_removal(move |_, _, _| {
        _ = (entered.send(()), woken.lock().unwrap().recv());
    });
    let [a, b] = [filtered(), slow].map(|builder| join(builder, server.tier()));
    b.insert(7, 70);
    a.invalidate(&7).wait().unwrap();
    receive(&busy);

    db.set(&[(1, Some(10)), (2, Some(20))]);
    a.invalidate(&1).wait().unwrap();
    a.invalidate_all().wait().unwrap();
    a.invalidate(&2).wait().unwrap();
    assert_eq!(a.load_many(&[1, 2]).wait(), Ok(vec![Some(10), Some(20)]));
    eventually(|| b.load_many(&[1, 2]).wait() == Ok(vec![Some(10), Some(20)]));
    drop(wake);
}

#[test]
fn a_listener_may_use_the_fleet_as_it_hears_of_an_invalidation() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 10), (2, 20)]));
    let cascade = Arc::new(OnceLock::<Box<dyn Fn() + Send + Sync>>::new());
    let own = Arc::clone(&cascade);
    let listening = builder(&db).on_removal(move |&key, _, _| {
        if key == 1 {
            own.get().unwrap()();
        }
    });
    let ([a], b) = (instances(&server, &db), join(listening, server.tier()));
    let weak = b.downgrade();
    cascade.get_or_init(|| Box::new(move || _ = weak.upgrade().unwrap().invalidate(&2).wait()));
    b.load(&1).wait().unwrap();
    a.load(&2).wait().unwrap();

    a.invalidate(&1).wait().unwrap();
    eventually(|| !a.contains_key(&2));
}
