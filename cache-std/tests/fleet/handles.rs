//! Every way to invalidate reaches the fleet.

use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cache_std::{Cache, Change, Equivalent, Invalidator, RedisTier};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use test_support::Flavour::Blocking;
use test_support::origin::{Call, Origin};
use test_support::tasks::Tasks;
use test_support::{eventually, spawn};

use crate::rig::{builder, catch_up, forget, instances, join, plain, queries};
use crate::server::{AGES, Server};

/// Each covers key 1 with the value 10. The first ones need no entry to be there.
const BY_KEY: usize = 8;
const INVALIDATIONS: [fn(&Cache<u64, u64>); 10] = [
    |cache| _ = cache.invalidate(&1),
    |cache| _ = cache.remove(&1),
    |cache| _ = cache.equivalent(&1).invalidate(),
    |cache| _ = cache.equivalent(&1).remove(),
    |cache| _ = cache.compute(&1, |_| Change::Remove),
    |cache| _ = cache.compute_once(&1, |_| Change::Remove),
    |cache| _ = cache.invalidate_tag("tens:1"),
    |cache| cache.invalidate_all(),
    |cache| _ = cache.invalidate_if(|_, &value| value == 10),
    |cache| _ = cache.invalidate_keys_if(|&key| key == 1),
];

#[test]
fn each_invalidation_of_a_plain_handle_reaches_redis_and_the_others() {
    let (server, db) = (Server::start(), Origin::empty());
    let [a, b] = instances(Blocking, &server, &db);
    for (kind, invalidate) in INVALIDATIONS.into_iter().enumerate() {
        for is_here in [true, kind >= BY_KEY] {
            db.set(&[(1, Some(10))]);
            Cache::invalidate_all(&a);
            catch_up(&a, &b);
            assert_eq!([&a, &b].map(|cache| cache.load(&1)), [Ok(Some(10)), Ok(Some(10))]);
            if !is_here {
                forget(&a, &1);
            }
            db.set(&[(1, Some(11))]);
            invalidate(&a.downgrade().upgrade().unwrap());
            assert_eq!(a.load(&1), Ok(Some(11)), "{kind}");
            catch_up(&a, &b);
            assert_eq!(b.load(&1), Ok(Some(11)), "{kind}");
        }
    }
}

#[test]
fn an_invalidation_whose_future_is_never_polled_is_made() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10), (2, 20), (3, 30), (4, 40)]));
    let loading = Cache::builder().max_entries(10).expire_after_write(AGES);
    let cache =
        loading.async_load_with(Tasks::default(), db.clone()).fleet(server.tier()).build().unwrap();
    let [other] = instances(Blocking, &server, &db);
    other.load_many(&[1, 2, 3, 4]).unwrap();
    drop((cache.invalidate(&1), cache.remove(&2), cache.invalidate_tag("tens:3")));
    eventually(|| other.len() == 1);
    drop(cache.invalidate_all());
    eventually(|| other.is_empty());
}

#[test]
fn a_predicate_that_matches_more_than_the_outbox_holds_invalidates_nothing_else() {
    let server = Server::start();
    let cache = Cache::builder().max_entries(50_000).expire_after_write(AGES).fleet(server.tier());
    let cache: Cache<u64, u64> = cache.build().unwrap();
    cache.get_or_insert_with(&0, || 0);
    (1..=12_000).for_each(|key| _ = cache.insert(key, key));
    assert_eq!(cache.invalidate_if(|&key, _| key > 0), 12_000);
    cache.flush_fleet().wait().unwrap();
    assert_eq!(plain::<u64, u64>(server.tier()).get_or_insert_with(&0, || 1), 0);
}

#[test]
fn a_tag_that_an_insert_gave_takes_the_older_shared_value_with_it() {
    let server = Server::start();
    let (cache, keys) = (plain::<u64, u64>(server.tier()), Vec::from_iter(0..500));
    let rows =
        |value| move |keys: Vec<u64>| Ok::<_, ()>(keys.into_iter().map(move |key| (key, value)));
    cache.get_or_load_many(&keys, rows(10)).unwrap();
    keys.iter().for_each(|&key| _ = cache.insert_tagged(key, 11, ["mine"]));
    assert_eq!(cache.invalidate_tag("mine"), 500);
    assert_eq!(cache.get_or_load_many(&keys, rows(12)), Ok(vec![Some(12); 500]));
}

#[test]
fn a_load_that_a_predicate_revoked_is_not_shared() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let [cache] = instances(Blocking, &server, &db);
    let (gate, reader) = (db.gate(Call::is_load), cache.clone());
    let load = spawn(move || reader.load(&1));
    let gate = gate.reached();
    db.set(&[(1, Some(11))]);
    cache.invalidate_if(|_, &value| value == 10);
    gate.open(Ok(()));
    assert_eq!((load.join(), cache.load(&1)), (Ok(Some(10)), Ok(Some(11))));
}

/// Has `b` load `loaded`, and `a`, which has never seen it, invalidate as it is told.
fn assert_reaches<K>(loaded: K, invalidations: &[fn(&Cache<K, u64>)])
where
    K: Serialize + DeserializeOwned + Hash + Eq + Clone + Send + Sync + 'static,
{
    let (server, row) = (Server::start(), AtomicU64::new(0));
    let [a, b] = [(); 2].map(|()| plain::<K, u64>(server.tier()));
    let load = |cache: &Cache<K, u64>| cache.get_or_insert_with(&loaded, || row.load(SeqCst));
    load(&b);
    for invalidate in invalidations {
        let new = row.fetch_add(1, SeqCst) + 1;
        invalidate(&a);
        assert_eq!(load(&a), new);
        eventually(|| load(&b) == new);
        forget(&a, &loaded);
    }
}

#[derive(Hash)]
struct Pair<'a>(&'a str, &'a str);

impl Equivalent<(String, String)> for Pair<'_> {
    fn equivalent(&self, key: &(String, String)) -> bool {
        (self.0, self.1) == (&key.0, &key.1)
    }
}

#[test]
fn a_key_is_invalidated_by_what_stands_for_it() {
    let key = ("a".to_owned(), "b".to_owned());
    assert_reaches(key, &[|cache| _ = cache.equivalent(&Pair("a", "b")).invalidate()]);
}

#[test]
fn keys_that_are_equal_but_encoded_differently_are_invalidated_together() {
    let invalidations: [fn(&Cache<PathBuf, u64>); 2] = [
        |cache| _ = cache.invalidate(Path::new("a/b/")),
        |cache| {
            cache.insert("a//b".into(), 0);
            cache.invalidate_keys_if(|_| true);
        },
    ];
    assert_reaches(PathBuf::from("a/b"), &invalidations);

    #[derive(Clone, Eq, Serialize, Deserialize)]
    struct Caseless(String);
    impl PartialEq for Caseless {
        fn eq(&self, other: &Self) -> bool {
            self.0.eq_ignore_ascii_case(&other.0)
        }
    }
    impl Hash for Caseless {
        fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
            self.0.to_ascii_lowercase().hash(hasher);
        }
    }
    assert_reaches(
        Caseless("Tea".into()),
        &[|cache| _ = cache.invalidate(&Caseless("TEA".into()))],
    );
}

#[test]
fn a_job_with_no_cache_invalidates() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10), (2, 20), (3, 30)]));
    let cache = join(builder(Blocking, &db), server.tier().value_version(3));
    cache.load_many(&[1, 2, 3]).unwrap();
    let job = Invalidator::<u64>::new(server.tier()).unwrap();
    assert_eq!((job.check_fleet().wait(), job.invalidate(&1).wait()), (Ok(()), Ok(())));
    futures_executor::block_on(job.clone().invalidate_tag("tens:2")).unwrap();
    eventually(|| cache.len() == 1);
    assert_eq!(server.run::<(String, u32)>("PUBSUB NUMSUB {t}:notices:0").1, 1);

    _ = job.invalidate_all();
    assert_eq!(job.close().wait(), Ok(()));
    eventually(|| cache.is_empty());
    queries(&db);
    cache.load_many(&[1, 2, 3]).unwrap();
    assert_eq!(db.calls().iter().flat_map(Call::keys).count(), 3);
}

#[test]
fn with_no_redis_a_fleets_cache_has_the_same_type_and_stands_alone() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    for tier in [None, Some(server.tier())] {
        let job = Invalidator::<u64>::new(tier.clone()).unwrap();
        let loading =
            Cache::builder().max_entries(10).expire_after_write(AGES).load_with(db.clone());
        let cache = loading.fleet(tier as Option<RedisTier>).build().unwrap();
        assert_eq!((cache.check_fleet(), cache.load(&1)), (Ok(()), Ok(Some(10))));
        assert_eq!((cache.invalidate(&1), cache.invalidate_all()), (Ok(true), Ok(())));
        assert_eq!((cache.close().wait(), job.invalidate(&1).wait()), (Ok(()), Ok(())));
    }
}
