//! A Redis that answers, but is full, busy, no primary, or not the one that it was.

use std::fs;
use std::os::unix::fs::symlink;

use cache_std::{Cache, ManualClock};
use futures_util::future::join_all;
use test_support::Flavour::Blocking;
use test_support::origin::Origin;
use test_support::{SECOND, eventually};

use crate::proxy::Proxy;
use crate::rig::{InFleet, JoinFleet, builder, catch_up, instances, join, plain, queries};
use crate::server::{BRIEF, Server, patient};

#[test]
fn a_full_redis_serves_what_it_has_and_takes_every_invalidation() {
    let (server, db) = (Server::start(), Origin::with_rows((1..=9).map(|key| (key, 10 * key))));
    let [a, b] = instances(Blocking, &server, &db);
    a.load_many(&[1, 2, 3, 4]).unwrap();
    server.run::<()>("SCRIPT FLUSH");
    server.run::<()>("CONFIG SET maxmemory 1");
    queries(&db);
    for key in 1..=4 {
        assert_eq!((b.load(&(key + 4)), b.load(&key)), (Ok(db.row(key + 4)), Ok(db.row(key))));
    }
    let stats = b.stats().unwrap();
    assert_eq!((queries(&db), stats.shared_hits, stats.shared_errors), (4, 4, 0));

    db.set(&[(1, Some(11)), (2, Some(21)), (3, Some(31))]);
    assert_eq!((a.invalidate(&1), a.invalidate_tag("tens:2")), (Ok(true), Ok(1)));
    catch_up(&a, &b);
    assert_eq!(b.load_many(&[1, 2, 3]), Ok(vec![Some(11), Some(21), Some(30)]));
    assert_eq!(a.invalidate_all(), Ok(()));
    catch_up(&a, &b);
    assert_eq!(b.load(&3), Ok(Some(31)));

    server.run::<()>("DEL {t}:ledger");
    let [late] = instances(Blocking, &server, &db);
    assert_eq!((late.invalidate_tag("tens:4"), late.load(&9)), (Ok(0), Ok(Some(90))));
}

#[test]
fn a_server_that_takes_no_invalidation_fails_the_check_and_values_get_the_outage_ttl() {
    let primary = Server::start();
    for (spoil, cause) in [
        (format!("REPLICAOF 127.0.0.1 {}", primary.port), "replica"),
        ("CONFIG SET min-replicas-to-write 1".to_owned(), "replicas"),
        ("ACL SETUSER default -@scripting".to_owned(), "evalsha"),
        ("ACL SETUSER default -zadd".to_owned(), "ZADD"),
        ("ACL SETUSER default -set".to_owned(), "SET"),
        ("ACL SETUSER default resetchannels".to_owned(), "channel"),
    ] {
        let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
        let settings = || builder(Blocking, &db).clock(ManualClock::new());
        let running = join(settings(), server.tier().heartbeat(BRIEF));
        running.load(&1).unwrap();
        server.run::<()>(&spoil);
        eventually(|| running.is_empty() && running.check_fleet().is_err());

        let cache = settings().fleet(server.tier()).build().unwrap();
        let error = cache.check_fleet().unwrap_err().to_string();
        assert!(error.contains(cause), "{spoil}: {error}");
        assert_eq!(cache.load(&1), Ok(Some(10)));
        assert_eq!(cache.entry_info(&1).unwrap().expires_in, Some(SECOND));
    }
}

#[test]
fn an_instance_follows_its_address_to_another_server_with_both_connections() {
    // The old server is either fenced, which a call finds out, or seems as well as ever.
    for is_fenced in [true, false] {
        let ([old, new], db) = ([(); 2].map(|()| Server::start()), Origin::with_rows([(1, 10)]));
        let name = old.folder.join("name");
        symlink(old.socket(), &name).unwrap();
        let tier = patient(format!("redis+unix://{}", name.display()));
        let cache =
            join(builder(Blocking, &db), if is_fenced { tier } else { tier.heartbeat(BRIEF) });
        cache.load(&1).unwrap();

        symlink(new.socket(), old.folder.join("next")).unwrap();
        fs::rename(old.folder.join("next"), &name).unwrap();
        if is_fenced {
            old.run::<()>("CONFIG SET min-replicas-to-write 1");
            cache.load(&2).unwrap();
        }
        let [other] = instances(Blocking, &new, &db);
        db.set(&[(1, Some(11))]);
        other.invalidate(&1).unwrap();
        eventually(|| cache.load(&1) == Ok(Some(11)) && cache.check_fleet().is_ok());
        eventually(|| old.run::<(String, u32)>("PUBSUB NUMSUB {t}:notices:0").1 == 0);
        catch_up(&other, &cache);
    }
}

#[test]
fn what_a_former_primary_took_after_its_successor_began_is_sent_again() {
    let ([old, new], db) = ([(); 2].map(|()| Server::start()), Origin::with_rows([(1, 10)]));
    let name = old.folder.join("name");
    symlink(old.socket(), &name).unwrap();
    let cache = join(builder(Blocking, &db), patient(format!("redis+unix://{}", name.display())));
    let [other] = instances(Blocking, &new, &db);
    other.load(&1).unwrap();
    db.set(&[(1, Some(11))]);
    cache.invalidate(&1).unwrap();

    fs::remove_file(&name).unwrap();
    symlink(new.socket(), &name).unwrap();
    old.run::<()>("CLIENT KILL TYPE pubsub");
    eventually(|| other.load(&1) == Ok(Some(11)));
}

#[test]
fn a_burst_and_a_large_batch_go_to_redis_in_bounded_calls() {
    let (server, keys) = (Server::start(), Vec::from_iter(0..200));
    let value = "x".repeat(40_000);
    let proxy = Proxy::to(&server);
    let [warm, batch, burst]: [Cache<u64, String>; 3] =
        [server.tier(), server.tier(), patient(proxy.url())].map(plain);
    let rows = |keys: Vec<u64>| {
        Ok::<_, ()>(Vec::from_iter(keys.into_iter().map(|key| (key, value.clone()))))
    };
    let before = server.scripts();
    warm.get_or_load_many(&keys, rows).unwrap();
    assert!(server.scripts() - before >= 8, "8 MB go a MB at a time");

    let before = server.scripts();
    assert!(batch.get_or_load_many(&keys, |_| Err::<[_; 0], _>(())).is_ok());
    assert!((8..=9).contains(&(server.scripts() - before)));

    // It takes no script while it is paused, so no call that the instance has sent is answered.
    server.run::<()>("CLIENT PAUSE 600000 WRITE");
    let before = proxy.sent();
    let loads = keys.iter().map(|key| burst.get_or_load_async(key, async || Err(())));
    let loads = test_support::tasks::start(join_all(loads));
    let sent = || proxy.sent() - before;
    eventually(|| sent() > 2500);
    assert!(sent() < 5000, "16 calls of under 300 bytes each");
    server.run::<()>("CLIENT UNPAUSE");
    assert!(futures_executor::block_on(loads.into_inner()).iter().all(Result::is_ok));
}
