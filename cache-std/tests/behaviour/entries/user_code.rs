//! User code may panic or call the cache, and leaves it whole.
//!
//! One script takes every path that calls user code. It is run once for each such call, with a
//! panic in that one, and again with each kind of user code calling back in.

use std::cell::{Cell, RefCell};
use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cache_std::{Cache, Change, Clock, LoadingCache, ManualClock, RemovalCause};
use test_support::{
    Census, Colliding, Counted, Explosion, Key, Notices, Rng, SECOND, Site, explode, fire, hooked,
    watchdog,
};

/// Large enough for several shards.
const BUDGET: u64 = 4_096;
const UNIT: u64 = BUDGET / 4;

#[derive(Clone)]
struct Stage {
    cache: LoadingCache<Key, Counted, (), cache_std::NoStore, cache_std::NoFleet, Colliding>,
    clock: ManualClock,
    census: Census,
    notices: Notices<u64, u64>,
    serial: Arc<AtomicU64>,
}

impl Stage {
    fn new(hashes: u64) -> Self {
        let (clock, census, notices) = (ManualClock::new(), Census::default(), Notices::new());
        let serial = Arc::new(AtomicU64::new(0));
        let (time, values, log, ids) =
            (clock.clone(), census.clone(), notices.clone(), serial.clone());
        let cache = Cache::<Key, Counted>::builder()
            .hasher(Colliding(hashes))
            .max_weight(BUDGET, |_, value| {
                fire(Site::Weigher);
                value.weight
            })
            .expire_after_write(SECOND * 10)
            .expire_after_access(SECOND * 8)
            .clock(move || {
                fire(Site::Clock);
                time.now()
            })
            .on_removal(move |key, value, cause| {
                log.push((key.0, value.id, cause));
                fire(Site::Listener);
            })
            .loader(move |key| {
                fire(Site::Loader);
                match key.0 {
                    8 => Ok(None),
                    9 => Err(()),
                    _ => Ok(Some(values.weighing(ids.fetch_add(1, SeqCst), UNIT))),
                }
            })
            .build()
            .unwrap();
        Self { cache, clock, census, notices, serial }
    }

    fn value(&self, weight: u64) -> Counted {
        self.census.weighing(self.serial.fetch_add(1, SeqCst), weight)
    }

    fn insert(&self, key: u64, weight: u64) {
        self.cache.insert(Key(key), self.value(weight));
    }

    fn load(&self, key: u64) {
        drop(self.cache.load(&Key(key)));
    }

    /// The ids of the live values.
    fn resident(&self) -> Vec<u64> {
        (0..20).filter_map(|key| self.cache.read(&Key(key), |value| value.id)).collect()
    }

    /// Runs the script with `hook`, and checks the cache after each step and at the end.
    fn perform(self, hook: impl Fn(Site) + Clone + 'static) {
        let mut stored = Vec::new();
        for step in SCRIPT {
            let result = catch_unwind(AssertUnwindSafe(|| hooked(hook.clone(), || step(&self))));
            assert!(result.err().is_none_or(|panic| panic.is::<Explosion>()), "a second panic");
            assert_eq!(self.cache.__validate(), 0, "a load was left in flight");
            stored.extend(self.resident());
        }
        self.cache.invalidate_all();
        self.cache.run_maintenance();
        assert_eq!(self.census.live(), 0, "a value leaked");

        let mut reported: Vec<_> = self.notices.take().into_iter().map(|(_, id, _)| id).collect();
        reported.sort_unstable();
        assert!(reported.is_sorted_by(|a, b| a < b), "a removal was reported twice");
        assert!(stored.iter().all(|id| reported.contains(id)), "a removal was not reported");
        (0..4).for_each(|key| self.load(key));
        assert_eq!(self.resident().len(), 4, "capacity was lost");
    }
}

const SCRIPT: [fn(&Stage); 23] = [
    |stage| (0..4).for_each(|key| stage.insert(key, UNIT)),
    |stage| stage.insert(1, UNIT),
    |stage| drop(stage.cache.get(&Key(1))),
    |stage| _ = stage.cache.read(&Key(2), |_| fire(Site::Reader)),
    |stage| stage.load(2),
    |stage| stage.load(4),
    |stage| stage.load(8),
    |stage| stage.load(9),
    // Evicts three at once.
    |stage| stage.insert(5, 3 * UNIT),
    |stage| stage.insert(5, BUDGET + 1),
    |stage| drop(stage.cache.get_or_insert_with(&Key(6), || stage.value(BUDGET + 1))),
    |stage| {
        stage.cache.get_or_insert_with(&Key(6), || {
            fire(Site::Loader);
            stage.insert(6, 1);
            stage.value(1)
        });
    },
    |stage| drop(stage.cache.compute(&Key(6), |_| Change::Put(stage.value(1)))),
    // Another claim is open as each of these commits.
    |stage| {
        stage.cache.get_or_insert_with(&Key(7), || {
            _ = stage.cache.insert_if_absent(Key(7), stage.value(1));
            stage.value(1)
        });
    },
    |stage| {
        stage.cache.compute(&Key(7), |_| {
            stage.cache.compute(&Key(7), |_| Change::Update(stage.value(1)));
            Change::Keep
        });
    },
    |stage| _ = stage.cache.invalidate(&Key(6)),
    // Light enough to be dropped in a batch.
    |stage| (10..16).for_each(|key| stage.insert(key, 1)),
    |stage| stage.clock.advance(SECOND * 10),
    |stage| stage.load(10),
    |stage| stage.insert(11, 1),
    |stage| stage.cache.run_maintenance(),
    |stage| (0..3).for_each(|key| stage.insert(key, 1)),
    |stage| stage.cache.invalidate_all(),
];

/// Panics in the first call of `site`, then in the second, and so on until none is left.
fn survives_a_panic_in_each_call_of(site: Site) {
    for hashes in [1, u64::MAX] {
        let panics = (0..).take_while(|&fuse| watchdog(move || panics_in_call(site, fuse, hashes)));
        assert!(panics.count() > 0, "the script never reached {site:?}");
    }
}

/// Runs the script with a panic after `fuse` calls of `site`, and says whether it got that far.
fn panics_in_call(site: Site, fuse: usize, hashes: u64) -> bool {
    let (stage, calls) = (Stage::new(hashes), Rc::new(Cell::new(0)));
    let (cache, counter) = (stage.cache.clone(), Rc::clone(&calls));
    stage.perform(move |here| {
        if std::thread::panicking() && matches!(here, Site::KeyDrop | Site::ValueDrop) {
            // It takes every lock, so none may be held.
            cache.memory();
        }
        if here == site && counter.replace(counter.get() + 1) == fuse {
            explode();
        }
    });
    calls.get() > fuse
}

/// Makes every call of `site` use the cache, in each of several ways.
fn may_use_the_cache_from(site: Site) {
    let uses: [fn(&Stage, u64); 6] = [
        |stage, _| drop((stage.resident(), stage.cache.len(), stage.cache.memory())),
        |stage, key| stage.insert(key, UNIT),
        |stage, key| _ = stage.cache.invalidate(&Key(key)),
        |stage, _| stage.cache.invalidate_all(),
        |stage, _| stage.cache.run_maintenance(),
        |stage, key| stage.load(16 + key % 4),
    ];
    watchdog(move || {
        for (hashes, call) in [1, u64::MAX].into_iter().flat_map(|n| uses.map(|call| (n, call))) {
            let (stage, calls) = (Stage::new(hashes), Rc::new(Cell::new(0)));
            let (inner, counter) = (stage.clone(), Rc::clone(&calls));
            stage.perform(move |here| {
                if here == site {
                    call(&inner, counter.replace(counter.get() + 1) % 7);
                }
            });
            assert!(calls.get() > 0, "the script never reached {site:?}");
        }
    });
}

macro_rules! for_each_site {
    ($check:ident: $($name:ident $site:ident),*) => {
        mod $check {
            $(#[test]
            fn $name() {
                super::$check(super::Site::$site);
            })*
        }
    };
}

for_each_site!(survives_a_panic_in_each_call_of:
    hash Hash, eq Eq, key_clone KeyClone, key_drop KeyDrop, value_clone ValueClone,
    value_drop ValueDrop, weigher Weigher, listener Listener, loader Loader, reader Reader,
    clock Clock);

// `Eq` runs under a lock, and is the one exception.
for_each_site!(may_use_the_cache_from:
    hash Hash, key_clone KeyClone, key_drop KeyDrop, value_clone ValueClone, value_drop ValueDrop,
    weigher Weigher, listener Listener, loader Loader, reader Reader, clock Clock);

#[test]
fn code_that_runs_as_a_load_is_stored_may_ask_for_the_same_key() {
    for site in [Site::Weigher, Site::ValueClone, Site::Clock] {
        watchdog(move || {
            let stage = Stage::new(u64::MAX);
            let (inner, mut loaded) = (stage.clone(), false);
            let hook = move |here| {
                loaded |= here == Site::Loader;
                if loaded && here == site {
                    inner.load(1);
                }
            };
            assert!(hooked(hook, || stage.cache.load(&Key(1))).is_ok());
            assert_eq!((stage.resident().len(), stage.cache.__validate()), (1, 0));
        });
    }
}

#[test]
fn a_heavy_insert_evicts_three_values_whose_destructors_read_the_cache() {
    watchdog(|| {
        let stage = Stage::new(u64::MAX);
        (0..3).for_each(|key| stage.insert(key, UNIT));
        let (inner, seen) = (stage.clone(), Rc::new(Cell::new(0)));
        let counter = Rc::clone(&seen);
        let hook = move |site| {
            if site == Site::ValueDrop && inner.resident() == [3] {
                counter.set(counter.get() + 1);
            }
        };
        hooked(hook, || stage.insert(3, BUDGET));
        assert_eq!(seen.get(), 3);
        assert!(stage.notices.take().iter().all(|notice| notice.2 == RemovalCause::Evicted));
    });
}

#[test]
fn a_destructor_that_panics_as_the_cache_is_dropped_leaks_no_other_value() {
    for fuse in [0, 1, 50, 99] {
        let (cache, census) = (Cache::new(10_000), Census::default());
        (0..100).for_each(|key| _ = cache.insert(key, census.value(key)));
        let mut drops = 0..;
        let hook = move |_| {
            if drops.next() == Some(fuse) {
                explode();
            }
        };
        assert!(catch_unwind(|| hooked(hook, || drop(cache))).is_err());
        assert_eq!(census.live(), 0);
    }
}

#[test]
fn growth_and_eviction_never_hash_a_stored_key() {
    let (cache, hashes) = (Cache::new(1_000), Rc::new(Cell::new(0)));
    let counter = Rc::clone(&hashes);
    hooked(
        move |site| counter.set(counter.get() + u64::from(site == Site::Hash)),
        || (0..3_000).for_each(|key| _ = cache.insert(Key(key), 0_u64)),
    );
    assert_eq!(hashes.get(), 3_000);
}

#[test]
fn keys_whose_hash_and_equality_are_nonsense_cannot_break_the_cache() {
    thread_local!(static WHIM: RefCell<Rng> = RefCell::new(Rng::new(1)));

    #[derive(Clone)]
    struct Fickle;

    impl Hash for Fickle {
        fn hash<H: Hasher>(&self, state: &mut H) {
            state.write_u64(WHIM.with_borrow_mut(|rng| rng.below(1_000)));
        }
    }

    impl PartialEq for Fickle {
        fn eq(&self, _: &Self) -> bool {
            WHIM.with_borrow_mut(|rng| rng.below(2) == 0)
        }
    }

    impl Eq for Fickle {}

    watchdog(|| {
        let builder = Cache::<Fickle, Counted>::builder().hasher(Colliding(u64::MAX));
        let (cache, census) = (builder.max_entries(100).build().unwrap(), Census::default());
        for step in 0..2_000 {
            cache.insert(Fickle, census.value(step));
            cache.get_or_insert_with(&Fickle, || census.value(step));
            cache.invalidate(&Fickle);
            assert_eq!(cache.__validate(), 0);
        }
        drop(cache);
        assert_eq!(census.live(), 0);
    });
}

#[test]
fn equal_keys_with_different_hashes_cannot_break_the_cache() {
    struct Sloppy(u64);

    impl Hash for Sloppy {
        fn hash<H: Hasher>(&self, state: &mut H) {
            state.write_u64(self.0);
        }
    }

    impl PartialEq for Sloppy {
        fn eq(&self, _: &Self) -> bool {
            true
        }
    }

    impl Eq for Sloppy {}

    // Tables at several loads, since the danger is in buckets that overflow.
    for capacity in [36, 72, 80, 150, 300] {
        let builder = Cache::builder().hasher(Colliding(u64::MAX));
        let cache = builder.max_entries(capacity).build().unwrap();
        for key in 0..6_000 {
            cache.insert(Sloppy(key), ());
            if key % 100 == 0 {
                cache.__validate();
            }
        }
    }
}
