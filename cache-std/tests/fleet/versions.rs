//! Values of different shapes in one namespace.

use std::net::IpAddr;
use std::sync::mpsc::channel;

use cache_std::Cache;
use serde::{Deserialize, Serialize};
use test_support::Flavour::Blocking;
use test_support::origin::{Call, Origin};
use test_support::{receive, spawn, watchdog};

use crate::rig::{InFleet, Instance, builder, catch_up, join, plain, queries};
use crate::server::Server;

fn versioned(server: &Server, db: &std::sync::Arc<Origin>, version: Option<u32>) -> Instance {
    join(
        builder(Blocking, db),
        version.into_iter().fold(server.tier(), |it, own| it.value_version(own)),
    )
}

#[test]
fn versions_have_their_own_values_and_share_every_invalidation() {
    let server = Server::start();
    let (versions, dbs) = ([None, Some(1), Some(2)], [(); 3].map(|()| Origin::empty()));
    let fleet = [0, 1, 2].map(|at| versioned(&server, &dbs[at], versions[at]));
    let invalidations: [fn(&Instance); 3] = [
        |cache| _ = cache.invalidate(&1).unwrap(),
        |cache| _ = cache.invalidate_tag("tens:0").unwrap(),
        |cache| cache.invalidate_all().unwrap(),
    ];
    for round in 0..9 {
        let rows = [0, 1, 2].map(|at| (round + 3 * at) as u64 % 10);
        dbs.iter().zip(rows).for_each(|(db, row)| db.set(&[(1, Some(row))]));
        invalidations[round / 3](&fleet[round % 3]);
        for (at, cache) in fleet.iter().enumerate() {
            catch_up(&fleet[round % 3], cache);
            assert_eq!((cache.load(&1), queries(&dbs[at])), (Ok(Some(rows[at])), 1), "{round}");
        }
        for at in 0..3 {
            let late = versioned(&server, &dbs[at], versions[at]);
            assert_eq!((late.load(&1), queries(&dbs[at])), (Ok(Some(rows[at])), 0));
        }
    }
}

#[test]
fn an_invalidation_revokes_the_lease_of_another_version() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let [old, new] = [1, 2].map(|version| versioned(&server, &db, Some(version)));
    let gate = db.gate(Call::is_load);
    let load = spawn(move || new.load(&1));
    let gate = gate.reached();
    db.set(&[(1, Some(11))]);
    // With no notice, so only Redis can stop the load.
    server.ask::<()>(&[b"UNLINK", &crate::server::key_of("lease", 1)]);
    assert_eq!(old.load(&1), Ok(Some(11)));
    gate.open(Ok(()));
    assert_eq!(
        (load.join(), versioned(&server, &db, Some(2)).load(&1)),
        (Ok(Some(10)), Ok(Some(11)))
    );
}

/// CBOR never gives back the first, and cannot encode the second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum OneWay {
    Address { ip: IpAddr },
    Number(u8),
}

#[test]
fn nobody_waits_for_a_lease_behind_a_value_that_does_not_come_back() {
    for value in [OneWay::Address { ip: [127, 0, 0, 1].into() }, OneWay::Number(1)] {
        let server = Server::start();
        let [a, b, c]: [Cache<u64, OneWay>; 3] = [(); 3].map(|()| plain(server.tier()));
        a.get_or_insert_with(&1, || value.clone());
        let ((entered, is_in), (open, gate)) = (channel(), channel());
        let holder = spawn(move || {
            b.get_or_insert_with(&1, || entered.send(()).map(|()| receive(&gate)).unwrap())
        });
        receive(&is_in);
        assert_eq!(server.count("lease"), 1);
        assert_eq!(
            watchdog(move || c.get_or_insert_with(&1, || OneWay::Number(2))),
            OneWay::Number(2)
        );
        open.send(value.clone()).unwrap();
        assert_eq!(holder.join(), value);
    }
}

#[test]
fn a_value_that_would_come_back_changed_is_not_shared() {
    let server = Server::start();
    let [a, b]: [Cache<u64, Option<Option<u8>>>; 2] = [(); 2].map(|()| plain(server.tier()));
    _ = (a.get_or_insert_with(&1, || Some(None)), a.get_or_insert_with(&2, || Some(Some(2))));
    assert_eq!(
        [1, 2].map(|key| b.get_or_insert_with(&key, || Some(Some(9)))),
        [Some(Some(9)), Some(Some(2))]
    );
}
