//! In a fleet, Redis decides which of a snapshot's entries are still good.

use cache_std::{Cache, SnapshotOptions};
use test_support::Flavour::Blocking;
use test_support::SECOND;
use test_support::origin::Origin;

use crate::rig::{InFleet, JoinFleet, builder, catch_up, instances, queries};
use crate::server::{Server, key_of};

#[test]
fn a_restore_takes_the_fleets_values_for_the_saved_keys() {
    let (mut server, db) = (Server::start(), Origin::with_rows((1..=5).map(|key| (key, 10 * key))));
    let ([old, other], options) = (instances(Blocking, &server, &db), SnapshotOptions::new());
    old.load_many(&[1, 2, 3, 4, 5]).unwrap();
    let mut bytes = Vec::new();
    old.save_to(&mut bytes, &options).unwrap();
    drop(old);

    db.set(&[(2, Some(61))]);
    _ = (
        other.invalidate(&2),
        other.load(&2),
        other.invalidate(&3),
        other.invalidate_tag("tens:4"),
    );
    server.ask::<()>(&[b"EXPIRE", &key_of("value", 5), b"100"]);
    queries(&db);
    let new = builder(Blocking, &db).fleet(server.tier()).build().unwrap();
    let report = new.restore_from(&bytes[..], &options).unwrap();
    assert_eq!((report.restored, report.unconfirmed, queries(&db)), (3, 2, 0));
    assert_eq!(
        [1, 2, 3, 4, 5].map(|key| new.get(&key)),
        [Some(10), Some(61), None, None, Some(50)]
    );
    assert!(new.entry_info(&5).unwrap().expires_in <= Some(100 * SECOND));
    other.invalidate_tag("tens:6").unwrap();
    catch_up(&other, &new);
    assert_eq!(new.get(&2), None, "it has the tags of its new value");

    let alone = Cache::<u64, u64>::new(10);
    assert_eq!(alone.restore_from(&bytes[..], &options).unwrap().restored, 5);
    server.kill();
    let deaf = builder(Blocking, &db).fleet(server.tier()).build().unwrap();
    assert_eq!(deaf.restore_from(&bytes[..], &options).unwrap().unconfirmed, 5);
}
