//! The origin's defences in a cache with no loader.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use cache_std::{BytesCache, Cache, ExistenceFilter, LoadError, ManualClock, RemovalCause};
use test_support::closures::with_closures;
use test_support::origin::{ABSENT, CHANGE, Down, FAILING, Health, Origin, down};
use test_support::rig::TTL;
use test_support::tasks::{at_once, block_on, start};
use test_support::{Flavour, Harness, Notices, SECOND, Task, for_each_flavour};

fn builder() -> cache_std::Builder<u64, u64> {
    Cache::builder().max_entries(100)
}

async fn ok(value: u64) -> Result<u64, Down> {
    Ok(value)
}

#[test]
fn the_design_compiles_as_written() -> Result<(), cache_std::ConfigError> {
    #[derive(Clone, Debug, PartialEq)]
    struct User;
    struct Transaction;
    impl Transaction {
        fn find(&self, _: u64) -> Result<Option<User>, Down> {
            Ok(Some(User))
        }
    }
    let (id, tx) = (1, Transaction);
    let users: Cache<u64, User> = Cache::<u64, User>::builder()
        .max_entries(10_000)
        .expire_after_write(Duration::from_secs(300))
        .refresh_after_write(Duration::from_secs(60))
        .negative_ttl(Duration::from_secs(30))
        .stale_if_error(Duration::from_secs(600))
        .backoff(Duration::from_secs(1), Duration::from_secs(30))
        .max_concurrent_loads(8)
        .build()?;
    assert_eq!(users.get_or_find(&id, || tx.find(id)), Ok(Some(User)));
    Ok(())
}

#[test]
fn an_absence_is_remembered_for_calls_that_can_report_it() {
    with_closures(
        |cache| cache.negative_ttl(TTL),
        |rig| {
            assert_eq!([rig.find(ABSENT), rig.find(ABSENT)], [Ok(None), Ok(None)]);
            assert_eq!(rig.many(&[ABSENT, ABSENT + 1]), Ok(vec![None, None]));
            assert_eq!(rig.find(ABSENT + 1), Ok(None));
            assert_eq!(rig.db.log(), [[ABSENT], [ABSENT + 1]]);
            assert_eq!((rig.load(ABSENT), rig.init(ABSENT + 1), rig.db.queries()), (Ok(0), 0, 4));
            assert_eq!((rig.find(ABSENT), rig.counts().absences_served), (Ok(Some(0)), 3));

            assert_eq!(rig.find(ABSENT + 2), Ok(None));
            rig.clock.advance(TTL);
            assert_eq!((rig.find(ABSENT + 2), rig.db.queries()), (Ok(None), 6));
        },
    );
}

#[test]
fn the_filter_denies_only_calls_that_can_report_an_absence() {
    with_closures(
        |cache| cache.existence_filter(Arc::new(ExistenceFilter::new(100_000).unwrap())),
        |rig| {
            assert_eq!((rig.find(1), rig.many(&[1, 2])), (Ok(None), Ok(vec![None, None])));
            assert_eq!((rig.db.queries(), rig.counts().filtered), (0, 3));
            assert_eq!((rig.load(1), rig.init(2)), (Ok(1), 2));
            rig.invalidate_all();
            assert_eq!(rig.many(&[1, 2]), Ok(vec![Some(1), Some(2)]));
        },
    );
}

#[test]
fn a_failure_backs_off_for_calls_that_can_report_it() {
    with_closures(
        |cache| cache.backoff(SECOND, TTL),
        |rig| {
            rig.db.set_health(Health::Down);
            assert_eq!((rig.find(1), rig.load(2)), (down(), down()));
            rig.db.set_health(Health::Up);
            assert_eq!((rig.load(1), rig.find(2), rig.many(&[1, 2])), (down(), down(), down()));
            assert_eq!((rig.db.queries(), rig.init(1)), (2, 1));
            rig.clock.advance(SECOND);
            assert_eq!(rig.find(2), Ok(Some(2)));
        },
    );
}

#[test]
fn a_stale_value_stands_in_for_an_error_until_it_is_invalidated_or_too_old() {
    with_closures(
        |cache| cache.expire_after_write(TTL).stale_if_error(TTL),
        |rig| {
            rig.many(&[1, 2]).unwrap();
            rig.clock.advance(TTL);
            rig.db.set_health(Health::Down);
            assert_eq!((rig.find(1), rig.load(1)), (Ok(Some(1)), Ok(1)));
            assert_eq!(rig.many(&[1, 2]), Ok(vec![Some(1), Some(2)]));
            assert_eq!(rig.each(&[1, 3]), [Ok(Some(1)), down()]);
            rig.db.hold([2]);
            let failing = rig.lead(|rig| rig.find(2));
            rig.invalidate(&2);
            rig.db.release();
            rig.clock.advance(TTL);
            assert_eq!((failing.join(), rig.find(1)), (down(), down()));
        },
    );
}

#[test]
fn every_kind_of_call_keeps_to_the_limit() {
    with_closures(
        |cache| cache.max_concurrent_loads(2),
        |rig| {
            rig.db.hold([0, 1]);
            let holders = [0, 1].map(|key| rig.lead(move |rig| rig.init(key)));
            let others = Vec::from_iter((2..42).map(|key| {
                rig.spawn(move |rig| match key % 4 {
                    0 => rig.find(key) == Ok(Some(key)),
                    1 => rig.load(key) == Ok(key),
                    2 => rig.init(key) == key,
                    _ => rig.many(&[key]) == Ok(vec![Some(key)]),
                })
            }));
            test_support::eventually(|| rig.counts().misses == 42);
            rig.db.release();
            assert_eq!(holders.map(Task::join), [0, 1]);
            assert!(others.into_iter().all(Task::join));
            assert_eq!(rig.db.peak(), 2);
        },
    );
}

#[test]
fn a_full_queue_turns_away_only_calls_that_can_fail_or_have_a_stale_value() {
    let (db, clock) = (Origin::held(), ManualClock::new());
    let cache = builder().max_concurrent_loads(1).load_queue(0).clock(clock.clone());
    let cache = cache.expire_after_write(SECOND).stale_if_error(TTL).build().unwrap();
    cache.insert(4, 44);
    clock.advance(SECOND);
    let holder = start(cache.get_or_load_async(&1, || db.fetch(1)));
    assert_eq!(cache.get_or_load(&2, || Ok::<_, Down>(2)), Err(LoadError::Overloaded));
    assert_eq!(cache.get_or_load_many(&[2], |_| Ok::<_, Down>([])), Err(LoadError::Overloaded));
    assert_eq!(cache.get_or_insert_with(&4, || 4), 44);
    let insistent = start(cache.get_or_insert_with_async(&3, async || 3));
    db.release();
    assert_eq!((holder.finish(), insistent.finish()), (Ok(1), 3));
}

#[test]
fn a_closure_lends_its_place_to_one_inside_it() {
    with_closures(
        |cache| cache.max_concurrent_loads(1).load_queue(0),
        |rig| {
            let nested =
                || Ok::<_, Down>(rig.load(2).unwrap() + rig.many(&[3]).unwrap()[0].unwrap());
            assert_eq!(rig.get_or_load(&1, nested), Ok(5));
        },
    );
}

#[test]
fn a_wait_for_another_load_times_out_and_that_load_goes_on() {
    with_closures(
        |cache| cache.wait_timeout(SECOND),
        |rig| {
            rig.db.hold([1]);
            let leader = rig.lead(|rig| rig.find(1));
            let (one, each) = (rig.follow(|rig| rig.load(1)), rig.follow(|rig| rig.each(&[1])));
            rig.clock.advance(SECOND);
            assert_eq!(one.join(), Err(LoadError::TimedOut));
            assert_eq!(each.join(), [Err(LoadError::TimedOut)]);
            rig.db.release();
            assert_eq!((leader.join(), rig.get(&1)), (Ok(Some(1)), Some(1)));
        },
    );
}

#[test]
fn a_wait_for_a_permit_times_out() {
    let (db, clock) = (Origin::held(), ManualClock::new());
    let cache = builder().max_concurrent_loads(1).wait_timeout(SECOND).clock(clock.clone());
    let cache = cache.build().unwrap();
    let holder = start(cache.get_or_load_async(&1, || db.fetch(1)));
    let one = start(cache.get_or_load_async(&2, || ok(2)));
    let many = start(cache.get_or_load_many_async(&[3], |keys| db.fetch_many(keys)));
    clock.advance(SECOND);
    assert_eq!(block_on(one.into_inner()), Err(LoadError::TimedOut));
    assert_eq!(block_on(many.into_inner()), Err(LoadError::TimedOut));
    db.release();
    assert_eq!((holder.finish(), cache.len(), cache.__validate()), (Ok(1), 1, 0));
}

#[test]
fn of_the_waiters_that_cannot_fail_one_takes_over_from_a_slow_load() {
    let (db, clock) = (Origin::held(), ManualClock::new());
    let cache = builder().wait_timeout(SECOND).clock(clock.clone()).build().unwrap();
    let _hung = start(cache.get_or_insert_with_async(&1, pending));
    let init = async || db.fetch(1).await.unwrap();
    let waiters = [(); 3].map(|()| start(cache.get_or_insert_with_async(&1, init)));
    clock.advance(SECOND);
    let waiters = waiters.map(|waiter| start(waiter.into_inner()));
    db.release();
    assert_eq!((waiters.map(|waiter| waiter.finish()), db.queries()), ([1; 3], 1));
}

#[test]
fn the_load_time_out_cancels_an_async_closure_and_frees_its_place() {
    let clock = ManualClock::new();
    let cache = builder().load_timeout(SECOND).max_concurrent_loads(1).clock(clock.clone());
    let cache = cache.build().unwrap();
    let hung = start(cache.get_or_load_async(&1, pending::<Result<u64, Down>>));
    let waiter = start(cache.get_or_load_async(&1, || ok(1)));
    clock.advance(SECOND);
    assert_eq!(block_on(hung.into_inner()), Err(LoadError::TimedOut));
    assert_eq!(waiter.finish(), Err(LoadError::TimedOut));
    assert_eq!(at_once(cache.get_or_load_async(&1, || ok(1))), Ok(1));
}

#[test]
fn a_private_value_reaches_nobody_else_and_its_waiters_run_side_by_side() {
    let notices = Notices::new();
    let heard = notices.clone();
    with_closures(
        |cache| cache.on_removal(notices.listener()),
        move |rig| {
            let gate = rig.db.gate(|_| true);
            let leader = rig.lead(|rig| rig.private(1, 100));
            let waiters = [200, 300].map(|mark| rig.follow(move |rig| rig.private(1, mark)));
            let gate = gate.reached();
            let meeting = Arc::new(std::sync::Barrier::new(2));
            rig.db.hook(move |_| Ok(_ = meeting.wait()));
            gate.open(Ok(()));
            assert_eq!((leader.join(), waiters.map(Task::join)), (Ok(101), [Ok(201), Ok(301)]));
            assert!(rig.is_empty());
            let causes = Vec::from_iter(heard.take().into_iter().map(|(_, _, cause)| cause));
            assert_eq!(causes, [RemovalCause::NotStored; 3]);
        },
    );
}

#[test]
fn other_waiters_for_a_private_value_share_one_load() {
    with_closures(
        |cache| cache.backoff(TTL, TTL),
        |rig| {
            rig.db.hold([1]);
            let leader = rig.lead(|rig| rig.private(1, CHANGE));
            let (one, many) = (rig.follow(|rig| rig.init(1)), rig.follow(|rig| rig.many(&[1])));
            rig.db.release();
            assert_eq!((leader.join(), one.join()), (Ok(1 + CHANGE), 1));
            assert_eq!((many.join(), rig.db.queries()), (Ok(vec![Some(1)]), 2));
        },
    );
}

#[test]
fn a_bad_row_fails_alone_and_an_outage_takes_few_calls() {
    with_closures(
        |cache| cache,
        |rig| {
            let keys = Vec::from_iter((0..500).chain([FAILING, ABSENT]).chain(500..1000));
            let expected = |&key| match key {
                FAILING => down(),
                ABSENT => Ok(None),
                key => Ok(Some(key)),
            };
            assert_eq!(rig.each(&keys), Vec::from_iter(keys.iter().map(expected)));
            assert!(rig.db.queries() < 50, "{} queries", rig.db.queries());
            rig.invalidate_all();
            rig.db.set_health(Health::Down);
            let before = rig.db.queries();
            assert!(rig.each(&keys).iter().all(|answer| *answer == down()));
            assert_eq!(rig.db.queries() - before, 5);
        },
    );
}

#[test]
fn a_closure_gets_at_most_the_largest_batch() {
    with_closures(
        |cache| cache.max_batch_size(1000),
        |rig| {
            let keys = Vec::from_iter(0..4500);
            assert_eq!(rig.many(&keys), Ok(keys.iter().copied().map(Some).collect()));
            let sizes = Vec::from_iter(rig.db.log().iter().map(Vec::len));
            assert_eq!(sizes, [1000, 1000, 1000, 1000, 500]);
        },
    );
}

fn a_loader_gets_at_most_the_largest_batch(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_batch_size(1000));
    let keys = Vec::from_iter(0..5000);
    assert_eq!(rig.load_many(&keys), Ok(keys.iter().copied().map(Some).collect()));
    assert_eq!(Vec::from_iter(rig.db.log().iter().map(Vec::len)), [1000; 5]);
    assert_eq!(rig.load_each(&[1, FAILING, 5000]), [Ok(Some(1)), down(), Ok(Some(5000))]);
    let error = flavour.try_rig(|cache| cache.max_batch_size(0)).err().unwrap();
    assert_eq!(error.setting(), "max_batch_size");
}

fn closures_share_the_defences_of_a_caches_own_loader(flavour: Flavour) {
    let rig = flavour.rig(|cache| {
        cache.negative_ttl(TTL).backoff(TTL, TTL).max_concurrent_loads(1).load_queue(0)
    });
    let plain = Cache::clone(&rig).downgrade().upgrade().unwrap();
    assert_eq!((rig.load(ABSENT), rig.load(FAILING)), (Ok(None), down()));
    let found = || Ok::<_, Down>(Some(1));
    assert_eq!(plain.get_or_find(&ABSENT, found), Ok(None));
    assert_eq!(plain.get_or_find(&FAILING, found), down());
    assert_eq!((plain.get_or_find(&2, || Err(Down)), rig.load(2)), (down(), down()));
    rig.db.hold([3]);
    let holder = rig.lead(|rig| rig.load(3));
    assert_eq!(plain.get_or_find(&4, found), Err(LoadError::Overloaded));
    rig.db.release();
    assert_eq!(holder.join(), Ok(Some(3)));
}

for_each_flavour!(
    a_loader_gets_at_most_the_largest_batch,
    closures_share_the_defences_of_a_caches_own_loader,
);

#[test]
fn settings_may_come_before_the_loader_and_are_checked_without_one() {
    let db = Origin::new();
    let cache = builder().negative_ttl(TTL).wait_timeout(TTL).load_with(Arc::clone(&db));
    let cache = cache.build().unwrap();
    assert_eq!((cache.load(&ABSENT), cache.load(&ABSENT), db.queries()), (Ok(None), Ok(None), 1));
    let fault = |cache: cache_std::Builder<u64, u64>| cache.build().unwrap_err().setting();
    assert_eq!(fault(builder().load_queue(1)), "load_queue");
    assert_eq!(fault(builder().max_concurrent_loads(0)), "max_concurrent_loads");
    assert_eq!(fault(builder().stale_if_error(Duration::ZERO)), "stale_if_error");
}

#[test]
fn a_cache_of_bytes_has_the_same_defences() {
    let (filter, clock) = (Arc::new(ExistenceFilter::new(100_000).unwrap()), ManualClock::new());
    let cache = BytesCache::builder().max_bytes(1 << 20).existence_filter(Arc::clone(&filter));
    let cache = cache.expire_after_write(TTL).stale_if_error(TTL).clock(clock.clone());
    let cache = cache.build().unwrap();
    let found = || Ok::<_, Down>(Some(b"row".to_vec()));
    assert_eq!(cache.get_or_find(b"key", found), Ok(None));
    filter.add(&b"key"[..]);
    assert_eq!(cache.get_or_find(b"key", found), Ok(Some(b"row".to_vec())));
    clock.advance(TTL);
    assert_eq!(cache.get_or_load(b"key", || Err(Down)), Ok(b"row".to_vec()));
    cache.insert(b"other", b"").unwrap();
    assert!(filter.may_contain(&b"other"[..]));
}
