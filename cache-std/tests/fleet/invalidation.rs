//! Invalidations, by key, by tag and for all.

use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock};

use cache_std::ExistenceFilter;
use test_support::origin::{Call, Origin};
use test_support::{Flavour, eventually, for_each_flavour, receive, spawn, watchdog};

use crate::rig::{InFleet, Instance, builder, catch_up, instances, join, queries};
use crate::server::{AGES, Server};

/// Each covers key 1 with the value 10.
const INVALIDATIONS: [fn(&Instance); 4] = [
    |cache| _ = cache.invalidate(&1).unwrap(),
    |cache| _ = cache.remove(&1).unwrap(),
    |cache| _ = cache.invalidate_tag("tens:1").unwrap(),
    |cache| cache.invalidate_all().unwrap(),
];

fn each_kind_reaches_redis_and_every_instance(flavour: Flavour) {
    for (kind, invalidate) in INVALIDATIONS.into_iter().enumerate() {
        let (server, db) = (Server::start(), Origin::with_rows([(1, 10), (2, 20)]));
        let [a, b, late] = instances(flavour, &server, &db);
        _ = [&a, &b].map(|cache| cache.load_many(&[1, 2]).unwrap());
        db.set(&[(1, Some(11)), (2, Some(21))]);

        invalidate(&a);
        let bystander = (kind < 3).then_some(20);
        assert_eq!((a.get(&1), a.get(&2)), (None, bystander));
        catch_up(&a, &b);
        assert_eq!((b.get(&1), b.get(&2)), (None, bystander));
        // A notice that came during its load would revoke that, and nothing would be shared.
        catch_up(&a, &late);
        assert_eq!(late.load_many(&[1, 2]), Ok(vec![Some(11), bystander.or(Some(21))]));

        queries(&db);
        assert_eq!((a.load(&1), queries(&db)), (Ok(Some(11)), 0), "new values are shared again");
    }
}

fn a_load_that_began_earlier_elsewhere_is_stored_nowhere(flavour: Flavour) {
    for invalidate in INVALIDATIONS {
        let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
        // It hears of nothing while its listener is held up, so only the lease can stop it.
        let ((entered, deaf), (wake, woken)) = (channel(), channel::<()>());
        let woken = std::sync::Mutex::new(woken);
        let listening = builder(flavour, &db).on_removal(move |&key, _, _| {
            // The loading thread reports key 1 as not stored, and must not be held up.
            if key == 7 {
                _ = (entered.send(()), woken.lock().unwrap().recv());
            }
        });
        let ([a], b) = (instances(flavour, &server, &db), join(listening, server.tier()));
        b.insert(7, 70);
        a.invalidate(&7).unwrap();
        receive(&deaf);

        let (gate, reader) = (db.gate(Call::is_load), b.clone());
        let load = spawn(move || reader.load(&1));
        let gate = gate.reached();
        db.set(&[(1, Some(11))]);
        invalidate(&a);
        gate.open(Ok(()));

        assert_eq!((load.join(), b.get(&1), server.count("value")), (Ok(Some(10)), None, 0));
        assert_eq!(watchdog(move || a.load(&1)), Ok(Some(11)));
        drop(wake);
    }
}

fn nobody_waits_for_a_lease_that_was_revoked(flavour: Flavour) {
    for invalidate in [INVALIDATIONS[0], INVALIDATIONS[3]] {
        let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
        let [a, b, c] = instances(flavour, &server, &db);
        let gate = db.gate(Call::is_load);
        let old = spawn(move || b.load(&1));
        let gate = gate.reached();
        db.set(&[(1, Some(11))]);
        invalidate(&a);
        assert_eq!(watchdog(move || a.load(&1)), Ok(Some(11)));
        gate.open(Ok(()));
        assert_eq!((old.join(), c.load(&1)), (Ok(Some(10)), Ok(Some(11))));
    }
}

fn another_tags_invalidation_does_not_stop_a_load(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let [a, b] = instances(flavour, &server, &db);
    let gate = db.gate(Call::is_load);
    let load = spawn(move || b.load(&1));
    let gate = gate.reached();
    a.invalidate_tag("tens:2").unwrap();
    gate.open(Ok(()));
    assert_eq!((load.join(), a.load(&1), queries(&db)), (Ok(Some(10)), Ok(Some(10)), 1));
}

fn a_new_row_ends_the_absence_and_the_filters_denial_everywhere(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::empty());
    let filter = Arc::new(ExistenceFilter::new(100).unwrap());
    filter.add(&1);
    let [a] = instances(flavour, &server, &db);
    let b = join(builder(flavour, &db).negative_ttl(AGES).existence_filter(filter), server.tier());
    assert_eq!(b.load_many(&[1, 2]), Ok(vec![None, None]));

    db.set(&[(1, Some(10)), (2, Some(20))]);
    (1..=2).for_each(|key| assert_eq!(a.invalidate(&key), Ok(false)));
    catch_up(&a, &b);
    assert_eq!(b.load_many(&[1, 2]), Ok(vec![Some(10), Some(20)]));
}

fn a_new_row_reaches_the_callers_filter_and_that_of_an_instance_with_a_backlog(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::empty());
    let filtered =
        || builder(flavour, &db).existence_filter(Arc::new(ExistenceFilter::new(100).unwrap()));
    let ((entered, busy), (wake, woken)) = (channel(), channel::<()>());
    let woken = std::sync::Mutex::new(woken);
    let slow = filtered().on_removal(move |_, _, _| {
        _ = (entered.send(()), woken.lock().unwrap().recv());
    });
    let [a, b] = [filtered(), slow].map(|builder| join(builder, server.tier()));
    b.insert(7, 70);
    a.invalidate(&7).unwrap();
    receive(&busy);

    db.set(&[(1, Some(10)), (2, Some(20))]);
    a.invalidate(&1).unwrap();
    a.invalidate_all().unwrap();
    a.invalidate(&2).unwrap();
    assert_eq!(a.load_many(&[1, 2]), Ok(vec![Some(10), Some(20)]));
    eventually(|| b.load_many(&[1, 2]) == Ok(vec![Some(10), Some(20)]));
    drop(wake);
}

fn a_listener_may_use_the_fleet_as_it_hears_of_an_invalidation(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10), (2, 20)]));
    let cascade = Arc::new(OnceLock::<Box<dyn Fn() + Send + Sync>>::new());
    let own = Arc::clone(&cascade);
    let listening = builder(flavour, &db).on_removal(move |&key, _, _| {
        if key == 1 {
            own.get().unwrap()();
        }
    });
    let ([a], b) = (instances(flavour, &server, &db), join(listening, server.tier()));
    let weak = b.downgrade();
    cascade.get_or_init(|| Box::new(move || _ = weak.upgrade().unwrap().invalidate(&2)));
    b.load(&1).unwrap();
    a.load(&2).unwrap();

    a.invalidate(&1).unwrap();
    eventually(|| !a.contains_key(&2));
}

for_each_flavour!(
    [blocking, tasks],
    each_kind_reaches_redis_and_every_instance,
    a_load_that_began_earlier_elsewhere_is_stored_nowhere,
    nobody_waits_for_a_lease_that_was_revoked,
    another_tags_invalidation_does_not_stop_a_load,
    a_new_row_ends_the_absence_and_the_filters_denial_everywhere,
    a_new_row_reaches_the_callers_filter_and_that_of_an_instance_with_a_backlog,
    a_listener_may_use_the_fleet_as_it_hears_of_an_invalidation,
);
