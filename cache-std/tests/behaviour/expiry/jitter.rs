//! Jitter shortens lifetimes, refresh times and absences, evenly and within its fraction.

use std::time::Duration;

use cache_std::{Cache, ManualClock};
use test_support::origin::ABSENT;
use test_support::rig::TTL;
use test_support::{Flavour, NANO, for_each_flavour};

const KEYS: u64 = 1_000;

/// Over six standard deviations wide, for a thousand fair tosses.
#[track_caller]
fn assert_about_half(count: usize) {
    assert!((400..=600).contains(&count), "{count} of {KEYS}");
}

#[test]
fn inserted_lifetimes_spread_evenly_over_the_fraction() {
    let builder = Cache::<u64, u64>::builder().max_entries(10_000).clock(ManualClock::new());
    let cache = builder.expire_after_write(TTL).ttl_jitter(0.6).build().unwrap();
    let mut bins = [0; 6];
    for key in 0..6 * KEYS {
        match key % 3 {
            0 => cache.insert(key, 0),
            1 => cache.insert_for(key, 0, TTL),
            _ => cache.insert_tagged(key, 0, ["tag"]),
        };
        let lifetime = cache.entry_info(&key).unwrap().expires_in.unwrap();
        assert!((TTL * 2 / 5..=TTL).contains(&lifetime), "{lifetime:?}");
        bins[((lifetime.as_secs() - 40) / 10).min(5) as usize] += 1;
    }
    assert!(bins.iter().all(|count| (800..=1_200).contains(count)), "{bins:?}");
}

#[test]
fn no_jitter_is_exact_and_full_jitter_never_stores_a_dead_value() {
    for (fraction, lifetime) in [(0.0, TTL), (1.0, NANO)] {
        let builder = Cache::<u64, u64>::builder().max_entries(KEYS).clock(ManualClock::new());
        let cache = builder.expire_after_write(lifetime).ttl_jitter(fraction).build().unwrap();
        for key in 0..KEYS {
            cache.insert(key, 0);
            assert_eq!(cache.entry_info(&key).unwrap().expires_in, Some(lifetime));
        }
    }
}

#[test]
fn jitter_leaves_an_endless_lifetime_endless() {
    let cache = Cache::<u64, u64>::builder().max_entries(10).ttl_jitter(1.0).build().unwrap();
    cache.insert_for(1, 1, Duration::MAX);
    assert_eq!(cache.entry_info(&1).unwrap().expires_in, None);
}

fn a_batch_that_is_loaded_together_expires_apart(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.expire_after_write(TTL).ttl_jitter(0.5));
    rig.load_many(&Vec::from_iter(0..KEYS)).unwrap();
    rig.clock.advance(TTL / 2 - NANO);
    assert_eq!(rig.iter().count(), KEYS as usize);
    rig.clock.advance(TTL / 4);
    assert_about_half(rig.iter().count());
    rig.clock.advance(TTL / 4 + NANO);
    assert_eq!(rig.iter().count(), 0);
}

fn refresh_times_spread_over_the_fraction(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.refresh_after_write(TTL).ttl_jitter(0.5));
    (0..KEYS).for_each(|key| _ = rig.insert(key, key));
    let reloads_after = |step| {
        rig.clock.advance(step);
        for key in 0..KEYS {
            assert_eq!(rig.load(key), Ok(Some(key)));
            // Often enough that every reload finds room.
            if key % 50 == 49 {
                rig.settle();
            }
        }
        rig.db.queries()
    };
    assert_eq!(reloads_after(TTL / 2 - NANO), 0);
    assert_about_half(reloads_after(TTL / 4));
    assert_eq!(reloads_after(TTL / 4 + NANO), KEYS as usize);
}

fn absences_spread_over_the_fraction(flavour: Flavour) {
    let rig = flavour.rig(|cache| cache.negative_ttl(TTL).ttl_jitter(0.5));
    let keys = Vec::from_iter(ABSENT..ABSENT + KEYS);
    let asked_after = |step| {
        rig.clock.advance(step);
        assert_eq!(rig.load_many(&keys), Ok(vec![None; keys.len()]));
        rig.db.log().concat().len() - keys.len()
    };
    assert_eq!(asked_after(Duration::ZERO), 0);
    assert_eq!(asked_after(TTL / 2 - NANO), 0);
    assert_about_half(asked_after(TTL / 4));
    assert_eq!(asked_after(TTL / 4 + NANO), keys.len());
}

for_each_flavour!(
    a_batch_that_is_loaded_together_expires_apart,
    refresh_times_spread_over_the_fraction,
    absences_spread_over_the_fraction,
);
