//! Memory follows the contents down, with as many shards as a machine of any size gives.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cache_std::{Builder, Cache, DefaultHashBuilder, Inserted, ManualClock, RemovalCause};
use test_support::{Census, Rng, SECOND, in_parallel};

const KB: usize = 1000;

fn builder<V: Send + Sync + 'static>(shards: usize) -> Builder<u64, V> {
    let builder = Cache::builder().hasher(DefaultHashBuilder::with_seed(1));
    builder.__engine(|config| config.shards(shards))
}

fn page_bytes<V: Send + Sync + 'static>(cache: &Cache<u64, V>) -> usize {
    cache.memory().classes.iter().map(|class| class.bytes).sum()
}

#[test]
fn a_cache_that_holds_little_is_small_whatever_its_shards() {
    for shards in [1, 32, 256] {
        let builder = builder(shards).max_entries(10_000).expire_after_write(SECOND).record_stats();
        let cache = builder.clock(ManualClock::new()).build().unwrap();
        (0..1_000).for_each(|key| assert_eq!(cache.get(&key), None));
        (0..10).for_each(|key| _ = cache.insert(key, key));
        cache.invalidate_tag("none");
        cache.set_capacity(9_000).unwrap();
        assert_eq!(cache.stats().unwrap().misses, 1_000);
        assert!(cache.memory().total_bytes() < 20 * KB + 8 * shards, "{:?}", cache.memory());
    }
}

#[test]
fn a_shrunken_cache_is_near_one_that_was_built_so_small() {
    // A search in any other test's cache could hold up the release of a table.
    test_support::alone(|| {
        let filled = |entries, shards| {
            let (cache, mut rng) =
                (builder(shards).max_entries(entries).build().unwrap(), Rng::new(1));
            (0..2 * entries)
                .for_each(|_| _ = cache.get_or_insert_with(&rng.below(4 * entries), || 0u64));
            cache
        };
        // What a machine of 64 cores gives each.
        let (small, large) = (filled(1_000, 2), filled(100_000, 32));
        large.set_capacity(1_000).unwrap();
        let [built, shrunk] = [&small, &large].map(|cache| cache.memory().total_bytes());
        assert!(shrunk <= 3 * built, "{shrunk} bytes beside {built}");
        assert_eq!((large.len(), large.__validate()), (1_000, 0));
    });
}

#[test]
fn an_emptied_cache_keeps_little_however_it_was_emptied() {
    // A search in any other test's cache could hold up the release of a table.
    test_support::alone(|| {
        const LEN: u64 = 40_000;
        type Way = fn(&Cache<u64, u64>, &ManualClock);
        let ways: [Way; 5] = [
            |cache, _| cache.invalidate_all(),
            |cache, _| _ = cache.invalidate_if(|_, _| true),
            |cache, _| (0..LEN).for_each(|key| _ = cache.invalidate(&key)),
            |cache, _| cache.iter().for_each(|(key, _)| _ = cache.invalidate(&key)),
            |cache, clock| {
                clock.advance(SECOND);
                (LEN..2 * LEN).for_each(|key| assert_eq!(cache.get(&key), None));
            },
        ];
        for (way, empty) in ways.into_iter().enumerate() {
            let clock = ManualClock::new();
            let builder = builder(4).max_entries(LEN).expire_after_write(SECOND).record_stats();
            let cache = builder.clock(clock.clone()).build().unwrap();
            (0..LEN).for_each(|key| _ = cache.insert(key, key));
            let full = cache.memory().total_bytes();
            empty(&cache, &clock);
            let left = cache.memory().total_bytes();
            assert!(cache.is_empty() && left < full / 40, "way {way}: {left} of {full} bytes");
            cache.__validate();
        }
    });
}

#[test]
fn entries_that_move_out_of_sparse_pages_keep_all_that_they_had() {
    let (clock, census, notices) =
        (ManualClock::new(), Census::default(), Arc::new(AtomicU64::new(0)));
    let heard = Arc::clone(&notices);
    let cache = builder(2)
        .max_weight(1 << 30, |key, _| 1 + key % 7)
        .expire_after_write(100 * SECOND)
        .tags(|key, _| [format!("{}", key % 200)])
        .on_removal(move |_, _, _| _ = heard.fetch_add(1, Relaxed))
        .clock(clock.clone())
        .build()
        .unwrap();
    (0..10_000).for_each(|key| _ = cache.insert(key, census.value(key)));
    clock.advance(SECOND);
    assert!(cache.pin(&100) && cache.set_lifetime(&200, 5 * SECOND).unwrap());
    let kept = || (0..10_000).step_by(100);
    let looks = || {
        kept().map(|key| (cache.entry_info(&key), cache.read(&key, |it| it.id))).collect::<Vec<_>>()
    };
    let (before, full) = (looks(), page_bytes(&cache));

    (0..10_000).filter(|key| key % 100 != 0).for_each(|key| _ = cache.invalidate(&key));

    assert!(page_bytes(&cache) < full / 20, "{} of {full} bytes stayed", page_bytes(&cache));
    assert_eq!((looks(), notices.load(Relaxed), cache.__validate()), (before, 9_900, 0));
    clock.advance(5 * SECOND);
    assert_eq!(cache.invalidate_tag("0"), 49);
    cache.run_maintenance();
    assert_eq!((cache.len(), census.live()), (50, 50));
}

#[test]
fn an_entry_that_is_being_read_stays_where_it_is_and_lets_the_others_move() {
    let cache = builder(1).max_entries(20_000).build().unwrap();
    (0..20_000).for_each(|key| _ = cache.insert(key, Mutex::new(key)));
    let full = page_bytes(&cache);
    cache.read(&10_000, |held| {
        let mut held = held.lock().unwrap();
        cache.invalidate_if(|key, _| key % 100 != 0);
        cache.run_maintenance();
        assert!(page_bytes(&cache) < full / 10, "{} of {full} bytes stayed", page_bytes(&cache));
        *held = 7;
    });
    assert_eq!(cache.read(&10_000, |value| *value.lock().unwrap()), Some(7));
}

#[test]
fn readers_lose_no_key_and_no_change_to_entries_that_move() {
    const KEPT: u64 = 50;
    let cache = builder(2).max_entries(u64::MAX).build().unwrap();
    let (shared, is_done) = (cache.clone(), AtomicBool::new(false));
    (0..KEPT).for_each(|key| _ = cache.insert(key, AtomicU64::new(0)));
    let additions = in_parallel(4, move |thread| {
        let mut additions = 0;
        for _ in (0..20).filter(|_| thread == 0) {
            (KEPT..3_000).for_each(|key| _ = shared.insert(key, AtomicU64::new(0)));
            (KEPT..3_000).for_each(|key| _ = shared.invalidate(&key));
            shared.run_maintenance();
        }
        is_done.fetch_or(thread == 0, Relaxed);
        while !is_done.load(Relaxed) {
            shared
                .read(&(additions % KEPT), |count| count.fetch_add(1, Relaxed))
                .expect("it is there");
            additions += 1;
        }
        additions
    });
    let counted = (0..KEPT).filter_map(|key| cache.read(&key, |count| count.load(Relaxed)));
    assert_eq!(counted.sum::<u64>(), additions.iter().sum());
    cache.__validate();
}

#[test]
fn a_cache_of_the_largest_size_evicts_and_refuses_nothing() {
    const PAGES: usize = 40;
    let evicted = Arc::new(AtomicU64::new(0));
    let heard = Arc::clone(&evicted);
    let builder = builder(2).max_entries(u64::MAX).__engine(|config| config.__page_limit(PAGES));
    let builder = builder.on_removal(move |_, _, cause| {
        assert_eq!(cause, RemovalCause::Evicted);
        heard.fetch_add(1, Relaxed);
    });
    let cache = builder.build().unwrap();
    for key in 0..6_000 {
        // Entries with a lifetime have pages of their own, which must be won from the others.
        let stored = match key < 3_000 {
            true => cache.insert(key, [0u8; 2_000]),
            false => cache.insert_for(key, [0; 2_000], 1_000 * SECOND),
        };
        assert!(
            matches!(stored, Inserted::Added) && cache.read(&(key % 10), |_| ()).is_some(),
            "{key}"
        );
        let pages: usize = cache.memory().classes.iter().map(|class| class.pages).sum();
        assert!(pages <= 2 * (PAGES + 2), "{pages} pages at {key}");
    }
    assert!(cache.len() > 800, "only {} entries stayed", cache.len());
    assert_eq!((cache.len() as u64 + evicted.load(Relaxed), cache.__validate()), (6_000, 0));
}
