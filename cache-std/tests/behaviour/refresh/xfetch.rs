//! Early reloads, with the odds of the XFetch formula.

use std::time::Duration;

use cache_std::{Cache, ManualClock};
use test_support::origin::{CHANGE, Health};
use test_support::rig::{Rig, TTL, fresh};
use test_support::tasks::{Tasks, at_once, start};
use test_support::{Flavour, NANO, SECOND, for_each_flavour};

/// The share of hits that start a reload, `ahead` of the expiry of a value that took `delta` to load.
fn share_reloaded(beta: Option<f64>, delta: Duration, ahead: Duration) -> f64 {
    const HITS: u32 = 5_000;
    let (clock, tasks) = (ManualClock::new(), Tasks::default());
    let builder = Cache::builder().max_entries(10).expire_after_write(TTL).clock(clock.clone());
    let loader_clock = clock.clone();
    let builder = builder.async_loader(tasks.clone(), move |key: u64| {
        loader_clock.advance(delta);
        async move { Ok::<_, ()>(Some(key)) }
    });
    let builder = match beta {
        Some(beta) => builder.xfetch_beta(beta),
        None => builder.xfetch(),
    };
    let cache = builder.build().unwrap();
    let first = start(cache.load(&1));
    tasks.run();
    assert_eq!(first.finish(), Ok(Some(1)));
    clock.advance(TTL - ahead);
    let mut reloads = 0;
    for _ in 0..HITS {
        assert_eq!(at_once(cache.load(&1)), Ok(Some(1)));
        reloads += tasks.len();
        tasks.discard();
    }
    reloads as f64 / f64::from(HITS)
}

#[test]
fn the_odds_of_a_reload_follow_the_formula() {
    for (beta, delta, ahead) in [
        (None, 1.0, 0.1),
        (None, 1.0, 1.0),
        (None, 1.0, 3.0),
        (None, 4.0, 3.0),
        (Some(2.0), 1.0, 1.0),
        (Some(0.25), 2.0, 1.0),
    ] {
        let expected = f64::exp(-ahead / (delta * beta.unwrap_or(1.0)));
        let share = share_reloaded(beta, SECOND.mul_f64(delta), SECOND.mul_f64(ahead));
        let deviation = (expected * (1.0 - expected) / 5_000.0).sqrt();
        assert!((share - expected).abs() < 6.0 * deviation, "{share}, not {expected}");
    }
}

#[test]
fn there_is_no_reload_far_from_expiry_or_after_a_load_that_took_no_time() {
    assert_eq!(share_reloaded(None, SECOND, SECOND * 23), 0.0);
    assert_eq!(share_reloaded(None, Duration::ZERO, NANO), 0.0);
}

#[test]
fn extreme_betas_saturate() {
    assert_eq!(share_reloaded(Some(f64::MIN_POSITIVE), SECOND, NANO), 0.0);
    assert_eq!(share_reloaded(Some(f64::MAX), SECOND, TTL), 1.0);
}

/// Key 1 took a second to load, and expires in a nanosecond.
fn about_to_expire(flavour: Flavour) -> Rig {
    let rig = flavour.rig(|cache| cache.expire_after_write(TTL).xfetch());
    rig.set_latency(SECOND);
    assert_eq!(rig.load(1), Ok(Some(1)));
    rig.set_latency(Duration::ZERO);
    rig.clock.advance(TTL - NANO);
    rig
}

fn one_reload_runs_behind_the_hits_and_renews_the_lifetime(flavour: Flavour) {
    let rig = about_to_expire(flavour);
    rig.db.change();
    rig.db.hold([1]);
    (0..100).for_each(|_| assert_eq!(rig.load_with_freshness(1), fresh(1)));
    rig.db.release();
    rig.settle();
    assert_eq!((rig.get(&1), rig.db.queries()), (Some(1 + CHANGE), 2));
    assert_eq!(rig.entry_info(&1).unwrap().expires_in, Some(TTL));
}

fn a_failed_early_reload_is_not_repeated_by_every_hit(flavour: Flavour) {
    let rig = about_to_expire(flavour);
    rig.db.set_health(Health::Down);
    for _ in 0..20 {
        assert_eq!(rig.load(1), Ok(Some(1)));
        rig.settle();
    }
    assert_eq!(rig.db.queries(), 2);
}

fn neither_a_get_nor_an_inserted_value_is_reloaded_early(flavour: Flavour) {
    let rig = about_to_expire(flavour);
    rig.insert_for(2, 2, NANO);
    assert_eq!(
        (rig.get(&1), rig.load_bypassing(1), rig.load(2)),
        (Some(1), Ok(Some(1)), Ok(Some(2)))
    );
    rig.settle();
    assert_eq!(rig.db.queries(), 1);
}

for_each_flavour!(
    one_reload_runs_behind_the_hits_and_renews_the_lifetime,
    a_failed_early_reload_is_not_repeated_by_every_hit,
    neither_a_get_nor_an_inserted_value_is_reloaded_early,
);
