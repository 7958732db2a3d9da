//! Stale values through an outage of the origin and of Redis.

use std::sync::Arc;

use cache_std::{Freshness, ManualClock};
use test_support::Flavour::Blocking;
use test_support::origin::{Down, Origin};
use test_support::{Flavour, SECOND, eventually, for_each_flavour};

use crate::rig::{InFleet, Instance, builder, catch_up, join, queries};
use crate::server::{AGES, Server, key_of};

const STALE: Freshness = Freshness::Stale;

fn with_fallbacks(flavour: Flavour, server: &Server, db: &Arc<Origin>) -> Instance {
    join(builder(flavour, db).stale_if_error(AGES), server.tier())
}

/// Redis's clock cannot be moved, so the record is left with only part of its stale window.
fn expire(server: &Server, key: u8, seconds_left: &str) {
    server.ask::<()>(&[b"EXPIRE", &key_of("value", key), seconds_left.as_bytes()]);
}

fn an_instance_that_starts_in_an_outage_has_the_fleets_fallbacks(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows((1..=4).map(|key| (key, 10 * key))));
    let first = with_fallbacks(flavour, &server, &db);
    first.load_many(&[1, 2, 3, 4]).unwrap();
    assert!(server.ask::<u64>(&[b"TTL", &key_of("value", 1)]) > AGES.as_secs());
    (1..=4).for_each(|key| expire(&server, key, "300"));
    first.invalidate(&2).unwrap();
    first.invalidate_tag("tens:3").unwrap();

    db.hook(|_| Err(Down));
    let clock = ManualClock::new();
    let late = join(builder(flavour, &db).stale_if_error(AGES).clock(clock.clone()), server.tier());
    assert_eq!((late.load_with_freshness(&1), late.get(&1)), (Ok(Some((10, STALE))), None));
    assert_eq!(late.get_or_load(&4, || Err(Down)), Ok(40));
    assert!(late.load(&2).is_err() && late.load(&3).is_err(), "they were invalidated");

    first.invalidate(&4).unwrap();
    catch_up(&first, &late);
    server.run::<()>("FLUSHALL");
    assert_eq!((late.load(&1), late.load(&4).is_err()), (Ok(Some(10)), true));
    clock.advance(300 * SECOND);
    assert!(late.load(&1).is_err(), "its window has ended");
}

fn a_record_in_its_stale_window_is_no_hit_for_anyone(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    with_fallbacks(flavour, &server, &db).load(&1).unwrap();
    let [fresh, plain] = [(); 2].map(|()| join(builder(flavour, &db), server.tier()));
    assert_eq!((fresh.load(&1), queries(&db)), (Ok(Some(10)), 1));
    assert!(fresh.entry_info(&1).unwrap().expires_in <= Some(AGES));

    db.set(&[(1, Some(11))]);
    expire(&server, 1, "300");
    assert_eq!(plain.load_bypassing(&1), Ok(Some(11)));
    assert_eq!(with_fallbacks(flavour, &server, &db).load(&1), Ok(Some(11)));
}

for_each_flavour!(
    [blocking, tasks],
    an_instance_that_starts_in_an_outage_has_the_fleets_fallbacks,
    a_record_in_its_stale_window_is_no_hit_for_anyone,
);

#[test]
fn an_instance_that_loses_redis_keeps_its_entries_as_fallbacks_only() {
    let (mut server, db) = (Server::start(), Origin::with_rows((1..=4).map(|key| (key, 10 * key))));
    let settings = builder(Blocking, &db).stale_if_error(AGES).stale_while_revalidate(AGES);
    let cache = join(settings, server.tier());
    cache.load_many(&[1, 2, 3, 4]).unwrap();
    assert!(cache.pin(&1));

    server.kill();
    eventually(|| (1..=4).all(|key| !cache.contains_key(&key)));
    db.set(&[(2, Some(21)), (3, Some(31))]);
    assert_eq!(cache.load(&2), Ok(Some(21)), "it is not served while it is revalidated");
    assert!(cache.invalidate(&4).is_err());

    server.restart("");
    eventually(|| cache.check_fleet().is_ok());
    assert_eq!(cache.load(&3), Ok(Some(31)));
    db.hook(|_| Err(Down));
    assert_eq!(cache.load_with_freshness(&1), Ok(Some((10, STALE))));
    assert!(cache.load(&4).is_err(), "it knows that one to be invalidated");
}
