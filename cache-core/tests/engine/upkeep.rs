//! Memory comes back on any platform, and whatever the listener or the collector does.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cache_core::{Config, DefaultHashBuilder, Platform, SpinPlatform, Tick};

use crate::support::{Spin, Time, explode, lead, untimed};

#[test]
fn a_smaller_capacity_empties_sparse_pages() {
    let cache = untimed(Config::new().max_entries(20_000));
    let page_bytes = || cache.memory().classes.iter().map(|class| class.bytes).sum::<usize>();
    (0..20_000).for_each(|key| _ = cache.insert(key, key));
    (0..20_000).step_by(100).for_each(|key| _ = cache.get(&key));
    let full = page_bytes();

    cache.set_capacity(200).unwrap();

    assert!(page_bytes() < full / 30, "{} of {full} bytes stayed", page_bytes());
    assert_eq!(cache.iter().filter(|(key, value)| key == value).count(), 200);
    cache.__validate();
}

#[test]
fn a_shrink_reports_every_entry_before_it_drops_any() {
    let token = Arc::new(());
    let (watched, fewest) = (Arc::downgrade(&token), Arc::new(AtomicUsize::new(usize::MAX)));
    let seen = Arc::clone(&fewest);
    // Otherwise each of its collections would walk all that are still unreported.
    let listener =
        move |_: &u64, _: &Arc<()>, _| _ = seen.fetch_min(watched.strong_count() - 1, Relaxed);
    let cache = untimed(Config::new().max_entries(2_000).on_removal(listener));
    (0..2_000).for_each(|key| _ = cache.insert(key, Arc::clone(&token)));

    cache.set_capacity(1_000).unwrap();

    assert_eq!((fewest.load(Relaxed), Arc::strong_count(&token) - 1), (2_000, 1_000));
}

#[test]
fn a_listener_that_panics_at_the_largest_size_loses_no_notice() {
    let (token, heard) = (Arc::new(()), Arc::new(AtomicUsize::new(0)));
    let count = Arc::clone(&heard);
    let listener = move |_: &u64, _: &Arc<()>, _| {
        if count.fetch_add(1, Relaxed) == 0 {
            explode()
        }
    };
    let cache = untimed(Config::new().max_entries(u64::MAX).__page_limit(8).on_removal(listener));
    let panics = (0..2_000).filter(|&key| {
        catch_unwind(AssertUnwindSafe(|| cache.insert(key, Arc::clone(&token)).unwrap())).is_err()
    });
    assert_eq!(panics.count(), 1);

    cache.run_maintenance();
    assert_eq!(
        (heard.load(Relaxed) + cache.len(), Arc::strong_count(&token) - 1),
        (2_000, cache.len())
    );
}

#[test]
fn a_shard_that_is_built_during_an_invalidation_stores_no_load_until_it_ends() {
    let cache = untimed(Config::new().max_entries(1_000).shards(64));
    let load = |key| lead(&cache, key).fill(key);
    cache.insert(0, 0).unwrap();
    let mut keys = 1..20;
    cache.invalidate_if(|_, _| keys.any(|key| load(key) != key));
    assert_eq!(cache.len(), 1);

    (1..20).for_each(|key| _ = load(key));
    assert_eq!((cache.len(), cache.__validate()), (20, 0));
}

/// Goes over to another collector, as the child of a `fork` does.
struct Forking([Spin; 2], AtomicUsize);

// SAFETY: the test changes the collector only while no call is in progress.
unsafe impl Platform for Forking {
    type Lock = <Spin as Platform>::Lock;
    type Pin<'a> = <Spin as Platform>::Pin<'a>;

    fn pin(&self) -> Self::Pin<'_> {
        self.0[self.1.load(Relaxed)].pin()
    }

    fn now(&self) -> Tick {
        Tick::default()
    }
}

#[test]
fn a_table_that_was_outgrown_before_a_fork_is_freed_in_the_child() {
    let platform = Forking([(); 2].map(|()| SpinPlatform::new(Time::default())), 0.into());
    let cache = cache_core::Cache::new(
        Config::new().max_entries(100),
        platform,
        DefaultHashBuilder::with_seed(1),
    )
    .unwrap();
    let _search = cache.platform().pin();
    (0..10).for_each(|key| _ = cache.insert(key, key));
    let with_the_old = cache.memory().table_bytes;

    cache.platform().1.store(1, Relaxed);
    (0..4).for_each(|_| cache.run_maintenance());

    assert_eq!(cache.memory().table_bytes, with_the_old * 2 / 3);
}

#[test]
fn the_policy_learns_from_misses_that_take_no_lock() {
    let cache = untimed(Config::new().max_entries(1_000));
    (0..6_000).for_each(|step| _ = cache.insert(step % 1_000, 0));
    let is_lost = |key: &u64| cache.insert(*key, 0).is_ok() && cache.get(&(key - 20)).is_none();

    let lost = [1, 2, 3, 4].map(|nth| (nth * 1_000..(nth + 1) * 1_000).filter(is_lost).count());

    assert!(lost[3] < 50, "{lost:?} of each 1,000 new keys were gone 20 keys later");
}
