//! Sentinel and Cluster.

use std::sync::Arc;

use cache_std::{Cache, Invalidator, RedisTier};
use test_support::Flavour::Blocking;
use test_support::origin::{Call, Origin};
use test_support::redis::{Deployment, Failover, Kind, PRIMARY};
use test_support::{SECOND, eventually, spawn};

use crate::rig::{InFleet, Instance, JoinFleet, assert_sharing, builder, catch_up, join, queries};
use crate::server::{BRIEF, Server, with_patience};

const KEYS: u64 = 600;

fn tier(redis: &Deployment) -> RedisTier {
    with_patience(match redis.kind {
        Kind::Sentinel => RedisTier::sentinel(redis.urls(), PRIMARY, "t"),
        _ => RedisTier::cluster(redis.urls(), "t"),
    })
}

/// Each row is its key plus `offset`, so ten keys share a tag.
fn set_rows(db: &Origin, offset: u64) {
    db.set(&Vec::from_iter((0..KEYS).map(|key| (key, Some(key + offset)))));
}

fn assert_reads(cache: &Instance, db: &Origin) {
    let keys = Vec::from_iter(0..KEYS);
    assert_eq!(cache.load_many(&keys), Ok(keys.iter().map(|&key| db.row(key)).collect()));
}

fn fleet(redis: &Deployment) -> (Arc<Origin>, [Instance; 2]) {
    let db = Origin::empty();
    set_rows(&db, 0);
    let [a, b] = [(); 2].map(|()| join(builder(Blocking, &db), tier(redis)));
    [&a, &b].into_iter().for_each(|cache| assert_reads(cache, &db));
    assert_eq!(queries(&db), 1);
    (db, [a, b])
}

/// Changes every row, and invalidates them in one of three ways.
fn invalidate_everything(db: &Origin, [a, b]: &[Instance; 2], offset: u64) {
    let old = db.row(0).unwrap();
    set_rows(db, offset);
    match offset / 1000 % 3 {
        0 => a.invalidate_all().unwrap(),
        1 => (0..KEYS).for_each(|key| _ = Cache::invalidate(a, &key)),
        _ => (old / 10..(old + KEYS) / 10)
            .for_each(|tens| _ = Cache::invalidate_tag(a, &format!("tens:{tens}"))),
    }
    catch_up(a, b);
}

/// Invalidates while the replica of the primary at `place` is cut off, and then has that take over.
fn promote_a_replica_that_missed_invalidations(
    redis: &mut Deployment,
    place: usize,
    db: &Arc<Origin>,
    fleet: &[Instance; 2],
) {
    let (primary, replica) = (&redis.nodes[place], redis.replica_of(place).unwrap());
    let size = |node: &test_support::redis::Server| node.call("DBSIZE").unwrap();
    eventually(|| size(primary) == size(&redis.nodes[replica]));
    primary.call("ACL SETUSER default -psync -sync").unwrap();
    primary.call("CLIENT KILL TYPE replica").unwrap();
    set_rows(db, db.row(0).unwrap() + 1);
    (0..KEYS).for_each(|key| _ = Cache::invalidate(&fleet[0], &key));
    catch_up(&fleet[0], &fleet[1]);

    redis.nodes[place].kill();
    assert_reads(&fleet[0], db);
    redis.promote(replica).unwrap();
    redis.settle().unwrap();
    assert_sharing(db, &fleet[0], &fleet[1]);
    assert_ne!(size(&redis.nodes[replica]), "0");
    assert_reads(&join(builder(Blocking, db), tier(redis)), db);
    assert_reads(&fleet[1], db);
}

#[test]
fn sentinels_lead_to_each_new_primary_whose_old_values_are_ignored() {
    let mut redis = Deployment::start(Kind::Sentinel, Failover::Manual).unwrap();
    let (db, fleet) = fleet(&redis);
    invalidate_everything(&db, &fleet, 2000);
    fleet.iter().for_each(|cache| assert_reads(cache, &db));
    redis.sentinels[0].kill();
    promote_a_replica_that_missed_invalidations(&mut redis, 0, &db, &fleet);

    let silent = test_support::redis::listener().unwrap();
    let urls = [vec![format!("redis://{}", silent.local_addr().unwrap())], redis.urls()].concat();
    assert_reads(
        &join(builder(Blocking, &db), RedisTier::sentinel(urls, PRIMARY, "t").timeout(BRIEF)),
        &db,
    );

    let job = Invalidator::<u64>::new(tier(&redis)).unwrap();
    job.invalidate_all().wait().unwrap();
    eventually(|| fleet[1].is_empty());
    for (wrong, cause) in [
        (RedisTier::sentinel(redis.urls(), "other", "t"), "name"),
        (RedisTier::new(redis.sentinels[1].url(), "t"), "RedisTier::sentinel"),
        (RedisTier::cluster([redis.nodes[1].url()], "t"), "RedisTier::new"),
    ] {
        let cache = builder(Blocking, &db).fleet(with_patience(wrong)).build().unwrap();
        let error = cache.check_fleet().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_instance_leaves_a_former_primary_that_still_answers() {
    let redis = Deployment::start(Kind::Sentinel, Failover::Manual).unwrap();
    let db = Origin::with_rows([(1, 10)]);
    let cache = join(builder(Blocking, &db), tier(&redis).heartbeat(SECOND));
    cache.load(&1).unwrap();
    // No sentinel can tell it that it has been replaced.
    redis.nodes[0].call("ACL SETUSER default -slaveof -replicaof -client|kill").unwrap();
    redis.promote(1).unwrap();

    let other =
        join(builder(Blocking, &db), with_patience(RedisTier::new(redis.nodes[1].url(), "t")));
    db.set(&[(1, Some(11))]);
    other.invalidate(&1).unwrap();
    eventually(|| cache.load(&1) == Ok(Some(11)));
    assert_eq!(redis.nodes[0].info("role").unwrap(), "master");
}

#[test]
fn a_cluster_spreads_a_namespace_and_survives_the_loss_of_each_primary() {
    let mut redis = Deployment::start(Kind::Cluster, Failover::Manual).unwrap();
    let (db, fleet) = fleet(&redis);
    for node in &redis.nodes[..3] {
        let values = node.call_with("KEYS *:value:*", &[]).unwrap().len() as u64;
        assert!((KEYS / 4..KEYS / 2).contains(&values), "{values}");
    }
    redis.nodes[3..].iter().for_each(|replica| redis.nodes[0].until_it_lists(replica).unwrap());
    let by_one_url =
        join(builder(Blocking, &db), with_patience(RedisTier::new(redis.nodes[0].url(), "t")));
    assert_reads(&by_one_url, &db);
    assert_eq!(queries(&db), 0);

    for place in 0..3 {
        promote_a_replica_that_missed_invalidations(&mut redis, place, &db, &fleet);
    }
    assert_sharing(&db, &fleet[0], &by_one_url);
}

#[test]
fn an_instance_finds_a_node_that_joined_its_cluster_after_it_connected() {
    let [mut first, later] = [(); 2].map(|()| Server::start_in_cluster());
    first.run::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
    let db = Origin::empty();
    // The nodes are reached in the way of the URL that answered, which is not the first.
    let scheme = if cfg!(feature = "redis-tls") { "rediss" } else { "redis" };
    let urls = [Server::stopped().url().replace("redis", scheme), first.url()];
    let tier = with_patience(RedisTier::cluster(urls, "t")).heartbeat(BRIEF);
    let cache = join(builder(Blocking, &db), tier);

    later.meet(&first).and_then(|()| later.replicate(&first)).unwrap();
    first.until_it_lists(&later).unwrap();
    let looks = first.calls("cluster|slots");
    // It has read the first answer when it asks again.
    eventually(|| first.calls("cluster|slots") >= looks + 2);

    first.kill();
    later.run::<()>("CLUSTER FAILOVER TAKEOVER");
    assert_sharing(&db, &cache, &join(builder(Blocking, &db), later.tier()));
}

#[test]
fn invalidations_and_leases_hold_while_slots_move() {
    let redis = Deployment::start(Kind::Cluster, Failover::Manual).unwrap();
    let (db, fleet) = fleet(&redis);
    let mut slots = Vec::from_iter(redis.used_slots(0).unwrap());
    for offset in [1000, 2000, 3000] {
        // It has read the old rows under leases for all of them, and stores them only at the end.
        fleet[0].invalidate_all().unwrap();
        catch_up(&fleet[0], &fleet[1]);
        let slow_db = Origin::with_rows(db.rows());
        let early = join(builder(Blocking, &slow_db), tier(&redis));
        let gate = slow_db.gate(Call::is_load);
        let load = spawn(move || early.load_many(&Vec::from_iter(0..KEYS / 2)));
        let gate = gate.reached();
        fleet[1].load_many(&Vec::from_iter(KEYS / 2..KEYS)).unwrap();

        // One slot has none of its keys moved, one has some, and one has all.
        let moves = [0, 4, 100].map(|keys| {
            let slot =
                redis.begin_move(slots.pop().unwrap(), 0, 1 + usize::from(keys == 4)).unwrap();
            (keys > 0).then(|| slot.step(keys).unwrap());
            slot
        });
        invalidate_everything(&db, &fleet, offset);
        assert_eq!(fleet[1].load(&(KEYS - 1)), Ok(db.row(KEYS - 1)));
        moves.into_iter().for_each(|slot| slot.finish().unwrap());
        gate.open(Ok(()));
        load.join().unwrap();
        fleet.iter().for_each(|cache| assert_reads(cache, &db));
        assert_reads(&join(builder(Blocking, &db), tier(&redis)), &db);
    }
    assert_sharing(&db, &fleet[0], &fleet[1]);
}
