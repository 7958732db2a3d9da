//! The cost of single operations on one thread, for tracking changes to the cache.
//! `cache-bench compare` is the place for threads and peers.

use std::convert::Infallible;
use std::hint::black_box;

use cache_std::Cache;
use criterion::{Criterion, criterion_group, criterion_main};

const CAPACITY: u64 = 65_536;

/// A full cache of the keys `0..CAPACITY`.
fn full_cache() -> Cache<u64, u64> {
    let cache = Cache::new(CAPACITY);
    for key in 0..CAPACITY {
        cache.insert(key, key);
    }
    assert_eq!(cache.len() as u64, CAPACITY);
    cache
}

/// Visits the keys of a full cache out of order, so that its slab is not read sequentially.
fn resident_keys() -> impl FnMut() -> u64 {
    // Odd, and so coprime with the capacity.
    const STRIDE: u64 = 40_503;
    let mut key = 0;
    move || {
        key = (key + STRIDE) % CAPACITY;
        black_box(key)
    }
}

fn new_keys() -> impl FnMut() -> u64 {
    let mut key = CAPACITY;
    move || {
        key += 1;
        black_box(key)
    }
}

fn hit(criterion: &mut Criterion) {
    let (cache, mut key) = (full_cache(), resident_keys());
    criterion.bench_function("hit", |bencher| bencher.iter(|| cache.get(&key())));
}

fn miss(criterion: &mut Criterion) {
    let (cache, mut key) = (full_cache(), new_keys());
    criterion.bench_function("miss", |bencher| bencher.iter(|| cache.get(&key())));
}

/// Includes an eviction.
fn insert(criterion: &mut Criterion) {
    let (cache, mut key) = (full_cache(), new_keys());
    criterion.bench_function("insert", |bencher| bencher.iter(|| cache.insert(key(), 0)));
}

fn update(criterion: &mut Criterion) {
    let (cache, mut key) = (full_cache(), resident_keys());
    criterion.bench_function("update", |bencher| bencher.iter(|| cache.insert(key(), 0)));
}

/// A miss, a claim, a loader that costs nothing, and an insert that evicts.
fn load(criterion: &mut Criterion) {
    let (cache, mut key) = (full_cache(), new_keys());
    criterion.bench_function("load", |bencher| {
        bencher.iter(|| cache.get_or_load(&key(), || Ok::<_, Infallible>(0)));
    });
}

criterion_group!(operations, hit, miss, insert, update, load);
criterion_main!(operations);
