//! Filling a cache from a list of keys.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cache_std::{Cache, LoadError, WarmUp};
use test_support::origin::{ABSENT, CHANGE, Down, FAILING, Health, Origin};
use test_support::rig::TTL;
use test_support::tasks::{Tasks, start};
use test_support::{Flavour, Harness, SECOND, WRITES, explode, for_each_flavour};

fn in_batches_of<'a>(keys: usize) -> WarmUp<'a> {
    WarmUp::new().batch_size(keys).concurrency(1)
}

fn only_missing_keys_are_loaded_in_batches_with_progress_after_each(flavour: Flavour) {
    let (rig, mut seen) = (flavour.rig(|cache| cache), Vec::new());
    rig.insert(1, 55);
    let plan = in_batches_of(3).on_progress(|so_far| seen.push((so_far.loaded, so_far.absent)));
    let report = rig.warm_up([0, 1, 2, 3, ABSENT, 5, 6], plan).unwrap();
    assert_eq!((report.loaded, report.absent, report.failed), (6, 1, vec![]));
    assert_eq!(seen, [(3, 0), (5, 1), (6, 1)]);
    assert_eq!(rig.db.log(), [vec![0, 2], vec![3, ABSENT, 5], vec![6]]);
    assert_eq!((rig.len(), rig.get(&1)), (6, Some(55)));
}

fn no_keys_and_repeated_keys_cost_nothing_more(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache);
    assert_eq!(rig.warm_up([], in_batches_of(usize::MAX)).unwrap().loaded, 0);
    assert_eq!(rig.warm_up([1; 10], in_batches_of(3).concurrency(4)).unwrap().loaded, 10);
    assert_eq!(rig.db.log(), [[1]]);
}

fn the_concurrency_is_reached_and_not_passed(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache);
    rig.db.hold(0..40);
    let warm_up = rig.spawn(|rig| rig.warm_up(0..40, in_batches_of(2).concurrency(3)));
    for index in 0..20 {
        rig.db.await_queries((index + 3).min(20));
        rig.db.log()[index].iter().for_each(|&key| rig.db.release_key(key));
    }
    assert_eq!((warm_up.join().unwrap().loaded, rig.db.peak(), rig.len()), (40, 3, 40));
}

fn it_goes_on_past_failures_and_reports_their_keys(flavour: Flavour) {
    let (rig, mut failed) = (flavour.rig(|cache| cache), Vec::new());
    let plan = in_batches_of(2).on_progress(|so_far| failed.push(so_far.failed));
    let report = rig.warm_up([1, 2, 3, FAILING, 4], plan).unwrap();
    let error = LoadError::Failed(Arc::new(Down));
    assert_eq!((report.loaded, report.failed), (4, vec![(FAILING, error)]));
    assert_eq!(failed, [0, 1, 1]);
    rig.db.set_health(Health::Panicking);
    let report = rig.warm_up([5, 1], in_batches_of(1)).unwrap();
    assert_eq!((report.loaded, report.failed), (1, vec![(5, LoadError::Panicked)]));
}

fn it_never_restores_an_invalidated_value(flavour: Flavour) {
    for (name, write, left) in WRITES {
        let rig = flavour.rig(|cache| cache);
        rig.db.hold([1]);
        let warm_up = rig.lead(|rig| rig.warm_up([1, 2], in_batches_of(2)));
        rig.db.change();
        write(&rig);
        rig.db.release();
        assert_eq!(warm_up.join().unwrap().failed, []);
        assert_eq!(rig.load(1), Ok(left.or(Some(1 + CHANGE))), "{name}");
    }
}

fn it_shares_loads_with_callers_both_ways(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache);
    rig.db.hold([1, 2]);
    let earlier = rig.lead(|rig| rig.load(1));
    let warm_up = rig.lead(|rig| rig.warm_up([1, 2], in_batches_of(2)));
    let later = rig.follow(|rig| rig.load(2));
    rig.db.release();
    assert_eq!((earlier.join(), later.join()), (Ok(Some(1)), Ok(Some(2))));
    assert_eq!((warm_up.join().unwrap().loaded, rig.db.queries()), (2, 2));
}

fn a_stale_value_does_not_pass_for_a_warm_one(flavour: Flavour) {
    let rig = flavour
        .rig(|cache| cache.expire_after_write(TTL).stale_while_revalidate(TTL).stale_if_error(TTL));
    [1, FAILING].into_iter().for_each(|key| _ = rig.insert(key, 55));
    rig.clock.advance(TTL);
    let report = rig.warm_up([1, FAILING], in_batches_of(1)).unwrap();
    assert_eq!((report.loaded, report.failed.len(), rig.get(&1)), (1, 1, Some(1)));
}

fn the_load_deadline_applies_to_it_and_the_wait_timeout_does_not(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.wait_timeout(SECOND).load_timeout(TTL));
    rig.db.hold([1, 2]);
    let warm_up = rig.lead(|rig| rig.warm_up([1, 2], in_batches_of(1)));
    rig.clock.advance(TTL);
    rig.db.await_queries(2);
    rig.clock.advance(TTL / 2);
    rig.db.release();
    let report = warm_up.join().unwrap();
    assert_eq!((report.loaded, report.failed), (1, vec![(1, LoadError::TimedOut)]));
}

fn a_panic_in_the_progress_callback_leaves_the_cache_whole(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.max_concurrent_loads(1));
    let plan = in_batches_of(1).concurrency(3).on_progress(|_| explode());
    assert!(catch_unwind(AssertUnwindSafe(|| rig.warm_up(0..10, plan))).is_err());
    rig.settle();
    assert_eq!(rig.warm_up(0..10, WarmUp::new()).unwrap().loaded, 10);
}

fn a_senseless_plan_is_an_error(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache);
    for (plan, setting) in [
        (in_batches_of(0), "batch_size"),
        (WarmUp::new().concurrency(0), "concurrency"),
        (WarmUp::new().concurrency(1_025), "concurrency"),
    ] {
        assert_eq!(rig.warm_up([1], plan).unwrap_err().setting(), setting);
    }
    assert_eq!(rig.db.queries(), 0);
}

for_each_flavour!(
    only_missing_keys_are_loaded_in_batches_with_progress_after_each,
    no_keys_and_repeated_keys_cost_nothing_more,
    the_concurrency_is_reached_and_not_passed,
    it_goes_on_past_failures_and_reports_their_keys,
    it_never_restores_an_invalidated_value,
    it_shares_loads_with_callers_both_ways,
    a_stale_value_does_not_pass_for_a_warm_one,
    the_load_deadline_applies_to_it_and_the_wait_timeout_does_not,
    a_panic_in_the_progress_callback_leaves_the_cache_whole,
    a_senseless_plan_is_an_error,
);

#[test]
fn a_closure_fails_only_its_own_key() {
    let builder = Cache::<u64, u64>::builder().max_entries(10);
    let cache = builder.loader(|&key| if key == 1 { Err(Down) } else { Ok(Some(key)) });
    let report = cache.build().unwrap().warm_up(0..3, in_batches_of(3)).unwrap();
    assert_eq!((report.loaded, report.failed), (2, vec![(1, LoadError::Failed(Arc::new(Down)))]));
}

#[test]
fn an_async_closure_keeps_to_the_concurrency_and_outlives_a_cancelled_warm_up() {
    let (tasks, db) = (Tasks::default(), Origin::new());
    let origin = Arc::clone(&db);
    let loader = move |key| {
        let db = Arc::clone(&origin);
        async move { db.find(key).await }
    };
    let cache = Cache::builder().max_entries(100).async_loader(tasks.clone(), loader);
    let cache = cache.build().unwrap();
    db.hold(0..20);
    let warm_up = start(cache.warm_up(0..20, in_batches_of(5).concurrency(2)));
    tasks.run();
    drop(warm_up);
    db.release();
    tasks.run();
    assert_eq!((db.log().concat(), cache.len(), cache.__validate()), (vec![0, 5], 2, 0));
}

/// `tokio::spawn` demands `Send`, which borrowed keys and closures can spoil.
#[tokio::test]
async fn the_async_calls_can_be_spawned() {
    let builder = Cache::<String, usize>::builder().max_entries(10);
    let loader = |key: String| async move { Ok::<_, Down>(Some(key.len())) };
    let builder = builder.async_loader(|task| _ = tokio::spawn(task), loader);
    let cache = builder.wait_timeout(TTL).build().unwrap();
    let task = tokio::spawn(async move {
        let (keys, mut batches) = (["a".to_owned(), "bb".to_owned()], 0);
        let plan = in_batches_of(1).on_progress(|_| batches += 1);
        cache.warm_up(keys.iter().cloned(), plan).await.unwrap();
        cache.warm_up(keys, WarmUp::new()).await.unwrap();
        cache.warm_up((0..3).map(|key| key.to_string()), WarmUp::new()).await.unwrap();
        cache.load_with_freshness("ccc").await.unwrap();
        cache.load_bypassing("dddd").await.unwrap();
        (batches, cache.len())
    });
    assert_eq!(task.await.unwrap(), (2, 6));
}
