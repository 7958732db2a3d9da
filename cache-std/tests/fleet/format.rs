//! What is in Redis, byte for byte. Instances of other versions read it, so if a test here has to
//! change, the format needs a new version.

use std::path::{Path, PathBuf};
use std::sync::mpsc::channel;
use std::time::Duration;

use cache_std::{Cache, Fleet, LoadingCache, NoStore, RedisTier};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use test_support::Flavour::Blocking;
use test_support::origin::{Call, Origin};
use test_support::{SECOND, eventually, explode, receive, spawn};

use crate::rig::{InFleet, builder, catch_up, forget, instances, join, plain, queries};
use crate::server::{AGES, Server, key_of, patient, with_patience};

/// Format 1, as the first release wrote it for [`prices`].
const FIXTURE_STAMP: &[u8] = b"1798613827048036";
const FIXTURE_RECORDS: [(&[u8], &[u8]); 2] = [
(b"{t}:value:ctea", b"\x01\x00\x06c\xd4j?\xd2d\x00\x06c\xd4j?\xd5\x0e\x00\x00\x00\x00\x05\xf5\xe1\x00\x00\x00\x00\x02\x00\x00\x00\x01a\x00\x00\x00\x02bc\x82\x19\x01\xf4ctea"),
(b"{t}:value:dnone", b"\x01\x00\x06c\xd4j?\xd2d\x00\x06c\xd4j?\xebh\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"),
];
const FIXTURE_NOTICES: [&[u8]; 3] = [
    b"\x01\x8f\xfa.z\xea\x18BB\xf3=H\xbb@\xe2\xc6\tkctea",
    b"\x01\x8f\xfa.z\xea\x18BB\xf3=H\xbb@\xe2\xc6\ttbc",
    b"\x01\x8f\xfa.z\xea\x18BB\xf3=H\xbb@\xe2\xc6\ta",
];

type Prices = LoadingCache<String, (u32, String), (), NoStore, Fleet>;

fn prices(tier: RedisTier) -> Prices {
    let plain = Cache::builder().max_entries(10).expire_after_write(AGES).record_stats();
    let find = |name: &String| Ok((name != "none").then(|| (500, name.clone())));
    let loading = plain.tags(|_, _| ["a", "bc"]).loader(find).negative_ttl(AGES);
    let cache = loading.refresh_after_write(100 * SECOND).fleet(tier).build().unwrap();
    cache.check_fleet().unwrap();
    cache
}

fn number(bytes: &[u8]) -> u64 {
    u64::from_be_bytes(bytes.try_into().unwrap())
}

fn time(server: &Server) -> u64 {
    let (seconds, micros): (u64, u64) = server.run("TIME");
    seconds * 1_000_000 + micros
}

#[test]
fn keys_and_records_are_as_documented() {
    let server = Server::start();
    let (cache, began) = (prices(server.tier()), time(&server));
    cache.load_many(["tea", "none"]).unwrap();

    let mut keys: Vec<Vec<u8>> = server.run("KEYS *");
    keys.sort();
    assert_eq!(keys, [&b"{t}:ledger"[..], b"{t}:value:\x63tea", b"{t}:value:\x64none"]);
    let [value, absence] = [1, 2].map(|key| server.ask::<Vec<u8>>(&[b"GET", &keys[key]]));
    let body = b"\0\0\0\0\x05\xf5\xe1\0\0\0\0\x02\0\0\0\x01a\0\0\0\x02bc\x82\x19\x01\xf4\x63tea";
    assert_eq!((value[0], &value[17..]), (1, &body[..]));
    assert_eq!((absence[0], &absence[17..]), (1, &[0; 12][..]));
    assert_eq!(number(&value[1..9]), server.run::<f64>("ZSCORE {t}:ledger all") as u64);
    assert!((began..=time(&server)).contains(&number(&value[9..17])));

    cache.invalidate_tag("a").unwrap();
    let marks: Vec<String> = server.run("ZRANGE {t}:ledger 0 -1");
    assert!(
        matches!(&marks[..], [all, id, tag] if all == "all" && id.starts_with("server:") && tag == "tag:a")
    );
}

#[test]
fn a_record_that_is_written_by_hand_is_read() {
    let server = Server::start();
    let cache = prices(server.tier());
    cache.invalidate_all().unwrap();
    let stamp = (server.run::<f64>("ZSCORE {t}:ledger all") as u64).to_be_bytes();
    let record = [&[1], &stamp[..], &stamp, &[0; 12], b"\x82\x07\x61x"].concat();
    server.ask::<()>(&[b"SET", b"{t}:value:\x63tea", &record, b"EX", b"600"]);
    assert_eq!(cache.load("tea"), Ok(Some((7, "x".to_owned()))));
}

#[test]
fn records_and_notices_that_the_first_release_made_are_read() {
    let server = Server::start();
    let cache = prices(server.tier());
    let proof = format!("server:{}", server.info("run_id").unwrap());
    server.ask::<()>(&[
        b"ZADD",
        b"{t}:ledger",
        FIXTURE_STAMP,
        b"all",
        FIXTURE_STAMP,
        proof.as_bytes(),
    ]);
    for (key, record) in FIXTURE_RECORDS {
        server.ask::<()>(&[b"SET", key, record, b"EX", b"600"]);
    }
    assert_eq!(cache.load_bypassing("tea"), Ok(Some((500, "tea".to_owned()))));
    assert_eq!((cache.load("none"), cache.stats().unwrap().loads), (Ok(None), 0));

    for (notice, left) in FIXTURE_NOTICES.into_iter().zip([1, 0, 0]) {
        _ = ["tea", "milk"].map(|key| cache.insert(key.to_owned(), (1, String::new())));
        server.ask::<()>(&[b"PUBLISH", b"{t}:notices:0", notice]);
        eventually(|| cache.len() == left);
    }
}

#[test]
fn a_paths_record_that_lacks_its_tag_is_read_and_invalidated_by_any_spelling() {
    let server = Server::start();
    let cache = plain::<PathBuf, u8>(server.tier());
    cache.invalidate_all();
    cache.flush_fleet().wait().unwrap();
    let stamp = (server.run::<f64>("ZSCORE {t}:ledger all") as u64).to_be_bytes();
    let record = [&[1], &stamp[..], &stamp, &[0; 12], &[7]].concat();
    server.ask::<()>(&[b"SET", b"{t}:value:\x61a", &record, b"EX", b"600"]);
    assert_eq!(cache.get_or_insert_with(Path::new("a"), || 8), 7);
    cache.invalidate(Path::new("a/"));
    assert_eq!(cache.get_or_insert_with(Path::new("a"), || 8), 8);
}

#[test]
fn a_stale_window_a_version_and_a_path_are_as_documented() {
    let server = Server::start();
    let settings = Cache::builder().max_entries(10).expire_after_write(AGES).stale_if_error(SECOND);
    let cache = settings.fleet(server.tier().value_version(7)).build().unwrap();
    cache.get_or_insert_with(Path::new("a"), || 5u8);
    let _: &Cache<PathBuf, u8> = &cache;

    let anchor: Vec<u8> = server.ask(&[b"GET", b"{t}:lease:\x61a"]);
    let record: Vec<u8> = server.ask(&[b"GET", b"{t}:value@7:\x61a"]);
    assert_eq!((&record[..16], record[16], number(&record[33..41])), (&anchor[..], 2, 1000));
    // No refresh time, and one tag: the byte ff, and a call of `write` with "a".
    assert_eq!(record[41..53], *b"\0\0\0\0\0\0\0\0\0\0\0\x01");
    assert!(record[57..].starts_with(b"\xff\0\0\0\0\0\0\0\0\x01a") && record.ends_with(&[5]));
}

#[test]
fn a_lease_is_a_random_token_and_a_stamp_that_expire() {
    let (server, db) = (Server::start(), Origin::empty());
    let [cache] = instances(Blocking, &server, &db);
    let [first, second] = [(); 2].map(|()| {
        let (gate, cache) = (db.gate(Call::is_load), cache.clone());
        let load = spawn(move || cache.load(&1));
        let gate = gate.reached();
        assert!(server.ask::<i64>(&[b"PTTL", &key_of("lease", 1)]) > 0);
        let lease: Vec<u8> = server.ask(&[b"GET", &key_of("lease", 1)]);
        gate.open(Ok(()));
        load.join().map(|_| lease).unwrap()
    });
    assert!(first[..16] != second[..16]);
    assert_eq!(number(&first[16..]), server.run::<f64>("ZSCORE {t}:ledger all") as u64);
}

#[test]
fn notices_are_as_documented() {
    let server = Server::start();
    let (cache, mut connection) = (prices(server.tier()), server.connect().unwrap());
    let mut subscription = connection.as_pubsub();
    subscription.set_read_timeout(Some(30 * SECOND)).unwrap();
    subscription.subscribe("{t}:notices:0").unwrap();
    cache.invalidate("tea").unwrap();
    cache.invalidate_tag("bc").unwrap();
    cache.invalidate_all().unwrap();
    for expected in [&b"k\x63tea"[..], b"tbc", b"a"] {
        let message = subscription.get_message().unwrap();
        assert_eq!(
            (message.get_payload_bytes()[0], &message.get_payload_bytes()[17..]),
            (1, expected)
        );
    }

    for nonsense in [&b"\x02later"[..], b"\x010123456789abcdefk\xff"] {
        cache.insert("tea".to_owned(), (1, String::new()));
        server.ask::<()>(&[b"PUBLISH", b"{t}:notices:0", nonsense]);
        eventually(|| cache.is_empty());
    }
}

#[test]
fn what_cannot_be_decoded_is_a_counted_miss_and_is_replaced() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let [cache, other] = instances(Blocking, &server, &db);
    other.load(&1).unwrap();
    let key = key_of("value", 1);
    let good: Vec<u8> = server.ask(&[b"GET", &key]);
    let (head, trailing) = (&good[..good.len() - 1], [&good[..], b"\0"].concat());
    let (newer, other_type) = ([&[2], &good[1..]].concat(), [head, b"\x61x"].concat());
    let many_tags = [&good[..25], &[0xff; 4], &good[29..]].concat();
    let spoilers: [&[&[u8]]; 8] = [
        &[b"SET", &key, b"", b"EX", b"600"],
        &[b"SET", &key, &newer, b"EX", b"600"],
        &[b"SET", &key, &good[..35], b"EX", b"600"],
        &[b"SET", &key, &many_tags, b"EX", b"600"],
        &[b"SET", &key, &other_type, b"EX", b"600"],
        &[b"SET", &key, &trailing, b"EX", b"600"],
        &[b"SET", &key, &good],
        &[b"RPUSH", &key, b"a list"],
    ];
    for (count, spoil) in (1..).zip(spoilers) {
        server.ask::<()>(&[b"DEL", &key]);
        server.ask::<()>(spoil);
        _ = cache.set_lifetime(&1, Duration::ZERO);
        queries(&db);
        assert_eq!((cache.load(&1), other.load_bypassing(&1)), (Ok(Some(10)), Ok(Some(10))));
        forget(&other, &1);
        assert_eq!((other.load(&1), queries(&db)), (Ok(Some(10)), 1), "{spoil:?}");
        assert_eq!(cache.stats().unwrap().shared_undecodable, count, "{spoil:?}");
    }
}

#[test]
fn keys_and_tags_may_be_any_text() {
    let server = Server::start();
    let [a, b] = [(); 2].map(|()| prices(server.tier()));
    let long = "long".repeat(5000);
    let keys = ["", "\0\r\n", "'); redis.call('FLUSHALL') --", "{t}:ledger", "* é", &long];
    assert_eq!(a.load_many(keys), b.load_many(keys));
    assert_eq!((server.count("value"), b.stats().unwrap().shared_hits), (6, 6));
    for key in keys.iter().chain(&["all", "trimmed"]) {
        assert_eq!(a.invalidate_tag(key), Ok(0));
    }
    for (key, left) in keys.into_iter().zip((0..6).rev()) {
        assert_eq!((a.invalidate(key), server.count("value")), (Ok(true), left));
        eventually(|| b.len() == left);
    }
}

#[test]
fn namespaces_and_databases_keep_apart() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let tiers =
        [with_patience(RedisTier::new(server.url(), "t:value")), patient(server.url() + "/1")];
    let [cache] = instances(Blocking, &server, &db);
    for tier in tiers {
        let [near, far] = [tier.clone(), tier].map(|tier| join(builder(Blocking, &db), tier));
        assert_eq!((cache.load(&1), queries(&db)), (Ok(Some(10)), 1));
        assert_eq!((near.load(&1), queries(&db)), (Ok(Some(10)), 1));
        cache.invalidate_all().unwrap();
        catch_up(&far, &near);
        assert_eq!((near.get(&1), far.load(&1), queries(&db)), (Some(10), Ok(Some(10)), 0));
    }
}

#[test]
fn the_ledger_sheds_old_marks_and_what_they_invalidated_stays_so() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let [cache] = instances(Blocking, &server, &db);
    let tick = Duration::from_millis(1);
    let forgetful =
        join(builder(Blocking, &db).expire_after_write(tick), server.tier().lease(tick));
    cache.load(&1).unwrap();
    db.set(&[(1, Some(11))]);
    cache.invalidate_tag("tens:1").unwrap();
    (0..100).for_each(|tag| _ = cache.invalidate_tag(&tag.to_string()).unwrap());
    assert_eq!(server.run::<u32>("ZCARD {t}:ledger"), 103);

    eventually(|| {
        forgetful.invalidate_tag("last").is_ok() && server.run::<u32>("ZCARD {t}:ledger") == 4
    });
    assert_eq!(cache.load(&1), Ok(Some(11)));
}

#[test]
fn the_ledger_has_a_bound_however_new_its_marks_are() {
    let (server, db) = (Server::start(), Origin::empty());
    let [cache] = instances(Blocking, &server, &db);
    cache.invalidate_all().unwrap();
    let (mut fill, now) = (redis::cmd("ZADD"), time(&server));
    fill.arg("{t}:ledger");
    (0..100_000).for_each(|tag| _ = fill.arg(now).arg(format!("tag:old {tag}")));
    fill.exec(&mut server.connect().unwrap()).unwrap();
    (0..50).for_each(|tag| _ = cache.invalidate_tag(&tag.to_string()).unwrap());
    assert_eq!(server.run::<u32>("ZCARD {t}:ledger"), 100_000);
}

/// 1 cannot be encoded, 2 panics as it is, and 3 as it is decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Awkward(u8);

impl Serialize for Awkward {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            1 => Err(serde::ser::Error::custom("no")),
            2 => explode(),
            number => serializer.serialize_u8(number),
        }
    }
}

impl<'de> Deserialize<'de> for Awkward {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u8::deserialize(deserializer)
            .map(|number| if number == 3 { explode() } else { Self(number) })
    }
}

#[test]
fn keys_and_values_that_serde_fails_on_are_still_loaded() {
    let (server, (sender, loads)) = (Server::start(), channel());
    let plain = Cache::builder().max_entries(10).expire_after_write(AGES);
    let find = move |key: &Awkward| sender.send(()).map(|()| Some(Awkward(key.0 % 10)));
    let cache = plain.loader(find).fleet(server.tier()).build().unwrap();
    for key in [1, 2, 3, 11, 12, 13].map(Awkward) {
        for _ in 0..2 {
            assert_eq!(cache.load(&key), Ok(Some(Awkward(key.0 % 10))));
            receive(&loads);
            forget(&cache, &key);
        }
        assert_eq!(cache.invalidate(&key), Ok(false));
    }
    assert_eq!(server.count("lease"), 0);
}
