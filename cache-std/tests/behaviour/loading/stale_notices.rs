//! A written value that is kept past its expiry is saved before its key is read from the origin.

use std::sync::Arc;

use cache_std::{Builder, BytesCache, Cache, Change, ManualClock, RemovalCause};
use test_support::closures::with_closures;
use test_support::origin::{Down, Health, Origin};
use test_support::rig::TTL;
use test_support::tasks::{Tasks, start};
use test_support::{Flavour, Notices, SECOND, for_each_flavour};

type Window = fn(Builder<u64, u64>) -> Builder<u64, u64>;

const WINDOWS: [Window; 2] = [
    |cache| cache.expire_after_write(SECOND).stale_if_error(TTL),
    |cache| cache.expire_after_write(SECOND).stale_while_revalidate(TTL),
];

fn saving(builder: Builder<u64, u64>, db: &Arc<Origin>) -> Builder<u64, u64> {
    let db = Arc::clone(db);
    builder.on_removal(move |&key, &value, _| db.set(&[(key, Some(value))]))
}

fn a_loader_reads_what_the_listener_saved(flavour: Flavour) {
    for window in WINDOWS {
        let attach = |cache, db| flavour.attach(saving(window(cache), &db), db);
        let rig = test_support::rig::Rig::new(attach).unwrap();
        (1..=3).for_each(|key| _ = rig.insert(key, 77));
        rig.clock.advance(SECOND);
        assert_eq!((rig.load(1), rig.load_many(&[2, 3])), (Ok(Some(77)), Ok(vec![Some(77); 2])));
        rig.settle();
        assert_eq!([1, 2, 3].map(|key| rig.get(&key)), [Some(77); 3]);
    }
}

#[test]
fn a_closure_reads_what_either_listener_saved() {
    for (window, is_async) in WINDOWS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (db, tasks, clock) = (Origin::new(), Tasks::default(), ManualClock::new());
        let (builder, rows) = (window(Cache::builder().max_entries(9)), Arc::clone(&db));
        let builder = match is_async {
            false => saving(builder, &db),
            true => builder.async_on_removal(tasks.clone(), move |key, value, _| {
                rows.set(&[(key, Some(value))]);
                async {}
            }),
        };
        let cache = builder.clock(clock.clone()).build().unwrap();
        (1..=2).for_each(|key| _ = cache.insert(key, 77));
        clock.advance(SECOND);
        let add_one = async |_| Change::Put(db.row(2).unwrap() + 1);
        let both = async {
            assert_eq!(cache.get_or_load_async(&1, || db.fetch(1)).await, Ok(77));
            assert_eq!(cache.compute_once_async(&2, add_one).await, Some(78));
            std::future::pending::<()>().await;
        };
        let mut both = start(both);
        for _ in 0..2 {
            tasks.run();
            both = both.waits();
        }
        assert_eq!(
            (cache.get_or_load(&1, || db.row(1).ok_or(Down)), cache.get(&2)),
            (Ok(77), Some(78))
        );
    }
}

#[test]
fn it_is_still_served_and_reported_once_while_a_loaded_value_is_reported_as_it_leaves() {
    for window in WINDOWS {
        let notices = Notices::new();
        let heard = notices.clone();
        with_closures(
            |cache| window(cache).on_removal(notices.listener()),
            move |rig| {
                rig.insert(1, 77);
                assert_eq!(rig.load(2), Ok(2));
                rig.db.set_health(Health::Down);
                for _ in 0..2 {
                    rig.clock.advance(SECOND * 9);
                    assert_eq!((rig.load(1), rig.load(2)), (Ok(77), Ok(2)));
                }
                assert_eq!(heard.take(), [(1, 77, RemovalCause::Expired)]);
                rig.invalidate_all();
                assert_eq!(heard.take(), [(2, 2, RemovalCause::Expired)]);
            },
        );
    }
}

#[test]
fn a_cache_of_bytes_reports_it_first_too() {
    let (heard, clock) = (Notices::new(), ManualClock::new());
    let log = heard.clone();
    let cache = BytesCache::builder().max_bytes(1 << 20).clock(clock.clone());
    let cache = cache.expire_after_write(SECOND).stale_if_error(TTL);
    let cache = cache.on_removal(move |_, value, cause| log.push(((), value.to_vec(), cause)));
    let cache = cache.build().unwrap();
    cache.insert(b"key", b"draft").unwrap();
    clock.advance(SECOND);
    let saved = || heard.take().pop().map(|(_, value, _)| value).ok_or(Down);
    assert_eq!(&*cache.get_or_load(b"key", saved).unwrap(), b"draft");
    assert_eq!((cache.len(), heard.take()), (1, vec![]));
}

for_each_flavour!(a_loader_reads_what_the_listener_saved);
