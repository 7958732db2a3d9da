//! What an instance owes as it ends.

use cache_std::Cache;
use test_support::Flavour::Blocking;
use test_support::origin::{Call, Origin};
use test_support::{eventually, spawn, watchdog};

use crate::rig::{InFleet, Instance, instances};
use crate::server::Server;

/// An instance that owes the invalidation of key 1, which `other` has.
fn in_debt(server: &Server) -> [Instance; 2] {
    let [cache, other] = instances(Blocking, server, &Origin::with_rows([(1, 10)]));
    other.load(&1).unwrap();
    server.run::<()>("CONFIG SET min-replicas-to-write 1");
    assert!(cache.invalidate(&1).is_err());
    [cache, other]
}

#[test]
fn close_says_what_it_could_not_settle_and_settles_it_once_it_can() {
    let server = Server::start();
    let [cache, _other] = in_debt(&server);
    let error = Cache::close(&cache).wait().unwrap_err().to_string();
    assert!(error.contains("replicas"), "{error}");

    server.run::<()>("CONFIG SET min-replicas-to-write 0");
    eventually(|| Cache::close(&cache).wait().is_ok());
    assert_eq!(server.count("value"), 0);
}

#[test]
fn a_drop_goes_on_trying() {
    let server = Server::start();
    let [cache, other] = in_debt(&server);
    drop(cache);
    server.run::<()>("CONFIG SET min-replicas-to-write 0");
    eventually(|| other.is_empty() && server.count("value") == 0);
}

#[test]
fn close_and_shutdown_release_the_leases_of_loads_that_still_run() {
    let ends: [fn(&Cache<u64, u64>); 2] = [|cache| cache.close().wait().unwrap(), Cache::shutdown];
    for end in ends {
        let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
        let [cache, other] = instances(Blocking, &server, &db);
        other.load(&1).unwrap();
        let (gate, reader) = (db.gate(Call::is_load), cache.clone());
        let load = spawn(move || reader.load(&2));
        let gate = gate.reached();
        end(&cache);
        assert_eq!((server.count("lease"), server.count("value")), (0, 1));
        assert_eq!(watchdog(move || other.load(&2)), Ok(None));
        gate.open(Ok(()));
        assert_eq!((load.join(), cache.load(&1)), (Ok(None), Ok(Some(10))));
    }
}
