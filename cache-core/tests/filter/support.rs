//! Tools that the topics share.

use std::hash::BuildHasher;
use std::ops::Range;

use cache_core::{DefaultHashBuilder, ExistenceFilter, Platform, SpinPlatform, Tick};

pub type Lock = <SpinPlatform<fn() -> Tick> as Platform>::Lock;
pub type Filter<S = DefaultHashBuilder> = ExistenceFilter<Lock, S>;

/// No test adds a key from here up, except as a [`twin`].
const STRANGERS: u64 = 1 << 60;

pub fn seeded(size: u64, seed: u64) -> Filter {
    Filter::new(size, DefaultHashBuilder::with_seed(seed.into())).unwrap()
}

pub fn empty(size: u64) -> Filter {
    seeded(size, 1)
}

pub fn add_all(filter: &Filter, keys: Range<u64>) {
    keys.for_each(|key| filter.add(&key));
}

#[track_caller]
pub fn assert_admits(filter: &Filter, mut keys: Range<u64>) {
    assert_eq!(keys.find(|key| !filter.may_contain(key)), None, "a key is denied");
}

pub fn false_positive_rate(filter: &Filter<impl BuildHasher>) -> f64 {
    const TRIALS: u64 = 20_000;
    let admitted = (STRANGERS..STRANGERS + TRIALS).filter(|key| filter.may_contain(key));
    admitted.count() as f64 / TRIALS as f64
}

/// A key that `empty(size)` cannot tell from `key`.
pub fn twin(size: u64, key: u64) -> u64 {
    let filter = empty(size);
    filter.add(&key);
    (STRANGERS..).find(|other| filter.may_contain(other)).unwrap()
}
