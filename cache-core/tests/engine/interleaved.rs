//! Runs a second call at each point where a first is about to take a lock and holds none, as another
//! thread could. It reaches races over more shards and steps than a loom model can explore.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use cache_core::lock_api::RawMutex;
use cache_core::{Change, Claim, Config, Outcome, Platform, SpinLock, SpinPlatform, Tick};

/// The points to let pass, and what to run at the next.
type Interruption = (usize, Box<dyn FnOnce()>);

thread_local! {
    static HELD: Cell<usize> = const { Cell::new(0) };
    static PENDING: RefCell<Option<Interruption>> = const { RefCell::new(None) };
}

struct Lock(SpinLock);

// SAFETY: the inner lock does the excluding.
unsafe impl RawMutex for Lock {
    const INIT: Self = Self(SpinLock::INIT);
    type Guard = <SpinLock as RawMutex>::Guard;

    fn lock(&self) -> Self::Guard {
        if HELD.get() == 0 {
            match PENDING.take() {
                Some((0, second)) => second(),
                later => PENDING.set(later.map(|(points, second)| (points - 1, second))),
            }
        }
        self.try_lock().expect("no lock is taken twice")
    }

    fn try_lock(&self) -> Option<Self::Guard> {
        self.0.try_lock().inspect(|_| HELD.set(HELD.get() + 1))
    }

    unsafe fn unlock(&self, guard: Self::Guard) {
        HELD.set(HELD.get() - 1);
        // SAFETY: the caller holds the lock.
        unsafe { self.0.unlock(guard) }
    }

    fn is_locked(&self) -> bool {
        self.0.is_locked()
    }
}

type Spinning = SpinPlatform<fn() -> Tick>;

struct Interruptible(Spinning);

// SAFETY: the pins are those of the inner platform.
unsafe impl Platform for Interruptible {
    type Lock = Lock;
    type Pin<'a> = <Spinning as Platform>::Pin<'a>;

    fn pin(&self) -> Self::Pin<'_> {
        self.0.pin()
    }

    fn now(&self) -> Tick {
        self.0.now()
    }
}

type Cache = cache_core::Cache<u64, u64, Interruptible, BuildHasherDefault<DefaultHasher>>;

fn cache(config: Config<u64, u64>) -> Cache {
    let platform = Interruptible(SpinPlatform::new(Tick::default));
    Cache::new(config.shards(4), platform, Default::default()).unwrap()
}

/// What `second` returned, or `None` if `first` has no such point.
fn interrupt<T: 'static>(
    point: usize,
    first: impl FnOnce(),
    second: impl FnOnce() -> T + 'static,
) -> Option<T> {
    let result = Rc::new(Cell::new(None));
    let place = Rc::clone(&result);
    PENDING.set(Some((point, Box::new(move || place.set(Some(second()))))));
    first();
    PENDING.take();
    result.take()
}

fn at_each_point(mut reached: impl FnMut(usize) -> Option<()>) {
    assert!((0..).map_while(&mut reached).count() > 1);
}

/// Each product's load holds an old value, and a listing's load may join it during the sweep.
fn no_listing_keeps_an_old_product(sweep: fn(&Cache)) {
    const PRODUCTS: u64 = 32;
    const OLD: u64 = 1;
    // Products start loading either before the sweep, or at a point in it.
    for early in [true, false] {
        at_each_point(|point| {
            let cache = cache(Config::new().max_entries(10_000).tags(|_, _| ["shop"]));
            let ticket = |cache: &Cache, key| {
                let Claim::Load(ticket) = cache.claim(&key) else { panic!("{key} is taken") };
                cache.hand_off(ticket).0
            };
            let products = move |cache: &Cache| -> Vec<_> {
                (0..PRODUCTS).map(|key| ticket(cache, key)).collect()
            };
            let (shared, begun) = (cache.clone(), early.then(|| products(&cache)));
            let start_listings = move || {
                let products = begun.unwrap_or_else(|| products(&shared));
                let listing = |key| match (ticket(&shared, PRODUCTS + key), shared.claim(&key)) {
                    (listing, Claim::Wait(product)) => Some((listing, product)),
                    _ => None,
                };
                (products, (0..PRODUCTS).filter_map(listing).collect::<Vec<_>>())
            };
            let (products, listings) = interrupt(point, || sweep(&cache), start_listings)?;
            let was_overtaken: Vec<_> = (products.into_iter())
                .map(|ticket| (*ticket.key(), ticket.fill(OLD)).0)
                .map(|key| cache.get(&key).is_none())
                .collect();
            for (listing, product) in listings {
                let key = *listing.key();
                let outcome = pin!(product).poll(&mut Context::from_waker(Waker::noop()));
                if let Poll::Ready(Outcome::Loaded(value)) = outcome {
                    listing.fill(value);
                }
                let stale = was_overtaken[(key - PRODUCTS) as usize] && cache.get(&key).is_some();
                assert!(!stale, "listing {key}, begun at point {point}, kept an old product");
            }
            Some(())
        });
    }
}

#[test]
fn no_load_takes_a_value_from_one_that_a_clear_overtakes() {
    no_listing_keeps_an_old_product(Cache::invalidate_all);
}

#[test]
fn no_load_takes_a_value_from_one_that_an_invalidated_tag_overtakes() {
    no_listing_keeps_an_old_product(|cache| _ = cache.invalidate_tag("shop"));
}

#[test]
fn compute_is_not_refused_because_another_write_filled_the_weight_counter() {
    const HEAVY: u64 = u64::MAX / 3 * 2;
    at_each_point(|point| {
        let cache = cache(Config::new().max_weight(u64::MAX, |_, weight| *weight));
        let shared = cache.clone();
        let compute = || assert_eq!(cache.compute(&0, |_| Change::Put(HEAVY)), Some(HEAVY));
        interrupt(point, compute, move || _ = shared.insert(1, HEAVY))
    });
}

#[test]
fn no_load_takes_a_value_from_one_that_a_predicate_overtakes() {
    no_listing_keeps_an_old_product(|cache| _ = cache.invalidate_if(|_, _| true));
}
