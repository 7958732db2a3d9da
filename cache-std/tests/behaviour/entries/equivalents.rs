//! Keys that are named by something equivalent, and the borrowed forms that must keep compiling.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use cache_std::{Cache, Equivalent, ManualClock};
use test_support::tasks::at_once;
use test_support::{Colliding, SECOND};

type Pair = (String, String);

#[derive(Hash)]
struct Name<'a>(&'a str, &'a str);

impl Equivalent<Pair> for Name<'_> {
    fn equivalent(&self, key: &Pair) -> bool {
        self.0 == key.0 && self.1 == key.1
    }
}

impl From<&Name<'_>> for Pair {
    fn from(name: &Name<'_>) -> Self {
        (name.0.to_owned(), name.1.to_owned())
    }
}

const AB: &Name<'_> = &Name("a", "b");

#[test]
fn two_slices_find_a_pair_of_strings_and_no_other() {
    let cache = Cache::<Pair, u8>::builder().max_entries(9).hasher(Colliding(1)).record_stats();
    let cache = cache.build().unwrap();
    let (key, other) = (cache.equivalent(AB), cache.equivalent(&Name("ab", "")));
    cache.insert(AB.into(), 1);
    assert_eq!((key.get(), key.peek(), key.read(|value| value + 1)), (Some(1), Some(1), Some(2)));
    assert!(key.contains_key() && key.entry_info().is_some());
    assert_eq!((other.get(), other.contains_key(), other.invalidate()), (None, false, false));
    assert_eq!((key.remove(), key.remove()), (Some(1), None));
    let stats = cache.stats().unwrap();
    assert_eq!((stats.hits, stats.misses), (2, 1));
}

#[test]
fn they_load_refresh_and_beat_loads() {
    let clock = ManualClock::new();
    let cache = Cache::<Pair, u8>::builder().max_entries(9).clock(clock.clone()).record_stats();
    let cache = cache.refresh_after_write(SECOND).loader(|_| Ok::<_, ()>(Some(9))).build().unwrap();
    let key = cache.equivalent(AB);
    assert_eq!((key.get_or_insert_with(|| (key.invalidate(), 1).1), key.peek()), (1, None));
    assert_eq!(
        (key.get_or_load(|| Ok::<_, ()>(2)), cache.load_equivalent(AB)),
        (Ok(2), Ok(Some(2)))
    );
    clock.advance(SECOND);
    assert_eq!(at_once(key.get_or_find_async(async || Ok::<_, ()>(None))), Ok(None));
    assert_eq!(cache.load_equivalent(AB), Ok(Some(9)));
    let stats = cache.stats().unwrap();
    assert_eq!((stats.hits, stats.misses), (2, 3));
}

#[test]
#[expect(clippy::needless_borrow, reason = "users write it")]
fn borrowed_keys_are_still_inferred_coerced_and_passed_through_generic_code() {
    fn generic<K, Q>(cache: &Cache<K, u64>, key: &Q) -> Option<u64>
    where
        K: Borrow<Q> + Hash + Eq + Send + Sync + 'static,
        Q: Hash + Eq + ?Sized,
    {
        cache.get(key)
    }
    let cache = Cache::<u64, u64>::new(9);
    cache.insert(0, 1);
    let found = [
        cache.get(&&0),
        cache.get(&Arc::new(0)),
        cache.get(&"0".parse().unwrap()),
        cache.get(&Default::default()),
        generic(&cache, &0),
    ];
    assert_eq!(found, [Some(1); 5]);
}
