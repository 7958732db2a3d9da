//! Loads that run while a group is being invalidated, shard by shard.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use cache_std::{Cache, WeakCache};

const PRODUCTS: u64 = 100;
const OLD: u64 = 1;
const NEW: u64 = 2;

/// How many listings, each built from a cached product, are left showing an old one.
fn stale_listings(invalidate: fn(&Cache<u64, u64>)) -> usize {
    let own = Arc::new(OnceLock::<WeakCache<u64, u64>>::new());
    let (weak, done) = (Arc::clone(&own), AtomicBool::new(false));
    let builder = Cache::builder().max_entries(1_000_000).tags(|_: &u64, _: &u64| ["shop"]);
    // The listener stands for another thread that runs in the middle of the sweep.
    let builder = builder.on_removal(move |_, _, _| {
        if done.swap(true, Relaxed) {
            return;
        }
        let cache = weak.wait().upgrade().unwrap();
        for product in 0..PRODUCTS {
            let product_value = || cache.get_or_insert_with(&product, || NEW);
            cache.get_or_insert_with(&(PRODUCTS + product), product_value);
        }
    });
    let cache = builder.build().unwrap();
    own.get_or_init(|| cache.downgrade());
    (0..PRODUCTS).for_each(|product| _ = cache.insert(product, OLD));
    invalidate(&cache);
    (PRODUCTS..2 * PRODUCTS).filter(|listing| cache.get(listing) == Some(OLD)).count()
}

#[test]
fn no_value_built_on_a_tagged_one_outlives_its_invalidation() {
    assert_eq!(stale_listings(|cache| _ = cache.invalidate_tag("shop")), 0);
}

#[test]
fn no_value_built_on_another_outlives_a_clear() {
    assert_eq!(stale_listings(Cache::invalidate_all), 0);
}

#[test]
fn no_value_built_on_a_matching_one_outlives_a_predicate() {
    assert_eq!(stale_listings(|cache| _ = cache.invalidate_if(|_, &value| value == OLD)), 0);
}
