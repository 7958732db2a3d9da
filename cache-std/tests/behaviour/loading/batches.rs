//! No key of a bulk load gets another's error, and no bulk load overloads its own cache.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cache_std::{Cache, LoadError, Loader, WarmUp};
use test_support::origin::{Down, FAILING, Health, Origin, Unbatched, down};
use test_support::rig::{Rig, TTL};
use test_support::tasks::{Tasks, at_once, start};
use test_support::{Flavour, Harness, SECOND, Settings, explode, for_each_flavour};

/// `healthy` keys from zero up, with a bad row among them.
fn with_a_bad_row(healthy: u64) -> Vec<u64> {
    let mut keys = Vec::from_iter(0..healthy);
    keys.insert(keys.len() / 3, FAILING);
    keys
}

fn only_the_bad_row_of_a_failed_batch_backs_off(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.backoff(TTL, TTL));
    assert_eq!((rig.load_many(&with_a_bad_row(49)), rig.db.queries()), (down(), 1));
    (0..20).for_each(|key| assert_eq!(rig.load(key), Ok(Some(key))));
    let rest = Vec::from_iter(20..49);
    assert_eq!(rig.load_many(&rest), Ok(rest.into_iter().map(Some).collect()));
    let before = rig.db.queries();
    assert_eq!((rig.load(FAILING), rig.load(FAILING)), (down(), down()));
    assert_eq!((rig.db.queries() - before, rig.counts().backed_off), (1, 1));
}

fn a_repeated_batch_finds_its_bad_row_in_a_few_queries(flavour: Flavour) {
    for healthy in [100, 1_000] {
        let (rig, keys) = (flavour.rig(|cache| cache.backoff(TTL, TTL)), with_a_bad_row(healthy));
        (0..5).for_each(|_| assert_eq!(rig.load_many(&keys), down()));
        assert_eq!(rig.len(), healthy as usize);
        assert!(rig.db.queries() < 5 * healthy.ilog2() as usize, "{}", rig.db.queries());
    }
}

fn repeated_batches_leave_an_origin_that_is_down_alone(flavour: Flavour) {
    let (rig, keys) = (flavour.rig(|cache| cache.backoff(TTL, TTL)), Vec::from_iter(0..1_000));
    rig.db.set_health(Health::Down);
    (0..20).for_each(|_| assert_eq!(rig.load_many(&keys), down()));
    assert_eq!(Vec::from_iter(rig.db.log().iter().map(Vec::len)), [1_000, 1, 1, 1, 1]);
    rig.db.set_health(Health::Up);
    rig.clock.advance(TTL);
    assert_eq!((rig.load_many(&keys).is_ok(), rig.db.queries()), (true, 6));
}

fn those_who_wait_for_a_failed_batch_get_their_own_keys_outcome(flavour: Flavour) {
    for (health, error) in [(Health::Up, down()), (Health::Panicking, Err(LoadError::Panicked))] {
        let rig = flavour.rig(|cache| cache.backoff(TTL, TTL));
        rig.db.set_health(health);
        rig.db.hold([0]);
        let batch = rig.lead(|rig| rig.load_many(&[0, 1, 2, 3, 4, FAILING]));
        let single = rig.follow(|rig| rig.load(1));
        let closure = rig.follow(|rig| rig.get_or_load(&2, || Ok::<_, Down>(2)));
        let bad = rig.follow(|rig| rig.load(FAILING));
        let many = rig.follow(|rig| rig.load_many(&[3, 4]));
        rig.db.set_health(Health::Up);
        rig.db.release();
        assert_eq!((batch.join(), bad.join()), (error, down()));
        assert_eq!((single.join(), closure.join()), (Ok(Some(1)), Ok(2)));
        assert_eq!(many.join(), Ok(vec![Some(3), Some(4)]));
    }
}

fn one_hung_row_times_no_other_key_out(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.load_timeout(SECOND).backoff(TTL, TTL));
    rig.db.hold([0]);
    let batch = rig.lead(|rig| rig.load_many(&[0, 1, 2]));
    let waiter = rig.follow(|rig| rig.load(1));
    rig.clock.advance(SECOND);
    assert_eq!(batch.join(), Err(LoadError::TimedOut));
    assert_eq!((waiter.join(), rig.load(2)), (Ok(Some(1)), Ok(Some(2))));
    rig.db.release();
}

fn a_warm_up_reports_only_the_bad_row_and_spares_an_origin_that_is_down(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache);
    let report = rig.warm_up(with_a_bad_row(1_000), WarmUp::new()).unwrap();
    assert_eq!((report.loaded, report.failed), (1_000, vec![(FAILING, down::<()>().unwrap_err())]));
    assert!(rig.db.queries() < 11 + 30, "{}", rig.db.queries());

    let before = rig.db.queries();
    rig.db.set_health(Health::Down);
    assert_eq!(rig.warm_up(1_000..2_000, WarmUp::new()).unwrap().failed.len(), 1_000);
    assert_eq!(rig.db.queries() - before, 10 * 5);
}

fn a_warm_up_does_not_overload_its_own_cache(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_concurrent_loads(1).load_queue(0));
    let report = rig.warm_up(0..500, WarmUp::new().batch_size(1).concurrency(8)).unwrap();
    assert_eq!((report.loaded, rig.counts().overloads), (500, 0));
}

for_each_flavour!(
    a_warm_up_does_not_overload_its_own_cache,
    only_the_bad_row_of_a_failed_batch_backs_off,
    a_repeated_batch_finds_its_bad_row_in_a_few_queries,
    repeated_batches_leave_an_origin_that_is_down_alone,
    those_who_wait_for_a_failed_batch_get_their_own_keys_outcome,
    one_hung_row_times_no_other_key_out,
    a_warm_up_reports_only_the_bad_row_and_spares_an_origin_that_is_down,
);

fn unbatched(flavour: Flavour, configure: impl FnOnce(Settings) -> Settings) -> Rig {
    Rig::new(|builder, db| configure(flavour.attach(builder, Arc::new(Unbatched(db))))).unwrap()
}

fn a_loader_without_load_many_loads_each_key_on_its_own(flavour: Flavour) {
    let rig = unbatched(flavour, |cache| cache.backoff(TTL, TTL).max_concurrent_loads(4));
    assert_eq!(rig.load_many(&with_a_bad_row(99)), down());
    assert_eq!((rig.len(), rig.db.queries(), rig.db.peak()), (99, 100, 1));
    assert_eq!((rig.counts().loads, rig.counts().load_failures), (100, 1));
    assert_eq!((rig.load(FAILING), rig.db.queries()), (down(), 100));

    rig.db.set_health(Health::Down);
    assert_eq!((rig.load_many(&Vec::from_iter(100..1_000)), rig.db.queries()), (down(), 104));
    rig.db.set_health(Health::Up);
    assert_eq!(rig.load(999), Ok(Some(999)));

    let rig = unbatched(flavour, |cache| cache);
    let report = rig.warm_up(with_a_bad_row(99), WarmUp::new()).unwrap();
    assert_eq!((report.loaded, report.failed.len(), rig.db.queries()), (99, 1, 100));
}

for_each_flavour!(a_loader_without_load_many_loads_each_key_on_its_own);

#[test]
fn a_loader_may_build_its_load_many_on_anothers_default() {
    struct Doubled(Unbatched);

    impl Loader<u64, u64> for Doubled {
        type Error = Down;

        fn load(&self, _: &u64) -> Result<Option<u64>, Down> {
            explode()
        }

        fn load_many(&self, keys: &[u64]) -> Result<Vec<(u64, u64)>, Down> {
            let pairs = Loader::load_many(&self.0, keys)?;
            Ok(pairs.into_iter().map(|(key, value)| (key, 2 * value)).collect())
        }
    }

    let loader = Doubled(Unbatched(Origin::new()));
    let cache = Cache::builder().max_entries(10).load_with(loader).build().unwrap();
    assert_eq!(cache.load_many(&[1, 2]), Ok(vec![Some(2), Some(4)]));
}

#[test]
fn a_weigher_that_panics_for_one_key_of_a_batch_loses_no_other() {
    let builder = Cache::builder().max_weight(100, |&key, _| if key == 1 { explode() } else { 1 });
    let cache = builder.load_with(Origin::new()).build().unwrap();
    assert!(std::panic::catch_unwind(|| cache.load_many(&[0, 1, 2])).is_err());
    assert_eq!((cache.get(&0), cache.get(&2), cache.__validate()), (Some(0), Some(2), 0));
}

#[test]
fn a_bulk_load_keeps_to_the_limit_and_leaves_the_queue_to_others() {
    for (limit, queue, count) in [(1, 0, 100), (8, 0, 1_000), (8, 1, 10_000)] {
        let (tasks, db) = (Tasks::default(), Origin::new());
        let origin = Arc::clone(&db);
        let loader = move |key| {
            let db = Arc::clone(&origin);
            async move { db.find(key).await }
        };
        let builder = Cache::builder().max_entries(20_000).async_loader(tasks.clone(), loader);
        let builder = builder.record_stats().max_concurrent_loads(limit).load_queue(queue);
        let (cache, keys) = (builder.build().unwrap(), Vec::from_iter(0..count));
        db.hold(0..8);
        let mut many = start(cache.load_many(&keys));
        let others = Vec::from_iter((0..queue).map(|_| start(cache.load(&20_000))));
        tasks.run();
        db.release();
        for _ in 1..keys.len().div_ceil(limit) {
            tasks.run();
            many = many.waits();
        }
        tasks.run();
        assert_eq!(many.finish().map(|values| values.len()), Ok(keys.len()));
        others.into_iter().for_each(|other| assert!(other.finish().is_ok()));
        assert_eq!((db.peak(), cache.stats().unwrap().overloads), (limit, 0));
    }
}

#[test]
fn a_bulk_load_that_goes_key_by_key_hashes_each_a_few_times() {
    static HASHES: AtomicUsize = AtomicUsize::new(0);

    #[derive(Clone, PartialEq, Eq)]
    struct Counted(usize);

    impl Hash for Counted {
        fn hash<H: Hasher>(&self, state: &mut H) {
            HASHES.fetch_add(1, SeqCst);
            self.0.hash(state);
        }
    }

    for count in [1_000, 10_000] {
        let loader = |_: Counted| async { Ok::<_, Down>(Some(())) };
        let cache = Cache::builder().max_entries(10).async_loader(drop, loader).build().unwrap();
        let (keys, before) = (Vec::from_iter((0..count).map(Counted)), HASHES.load(SeqCst));
        assert_eq!(at_once(cache.load_many(&keys)).map(|values| values.len()), Ok(count));
        assert!(HASHES.load(SeqCst) - before < 12 * count);
    }
}
