//! A load limit of one. A permit that is lost, or not passed on, is a deadlock.

use std::sync::{Arc, OnceLock};

use cache_std::{Cache, LoadError, LoadingCache, WeakLoadingCache};
use loom::sync::Mutex;
use test_support::models::explore::{long_model, model, on_large_stack, race, reach};

/// The key whose loader loads [`INNER`].
const OUTER: u32 = 10;
const INNER: u32 = 1;

type Limited = LoadingCache<u32, u32, ()>;

fn limited(queue: usize) -> Limited {
    nesting(queue, |cache| assert_eq!(cache.load(&INNER), Ok(Some(INNER))))
}

/// Each key is its own value. The origin has one connection, and fails a load that finds it taken.
fn nesting(queue: usize, outer: impl Fn(&Limited) + Send + Sync + 'static) -> Limited {
    let own = Arc::new(OnceLock::<WeakLoadingCache<u32, u32, ()>>::new());
    let (weak, connection) = (Arc::clone(&own), Mutex::new(false));
    let loader = move |&key: &u32| {
        if key == OUTER {
            outer(&weak.get().unwrap().upgrade().unwrap());
        }
        let taken = std::mem::replace(&mut *connection.lock().unwrap(), true);
        *connection.lock().unwrap() = false;
        if taken { Err(()) } else { Ok(Some(key)) }
    };
    let builder = Cache::builder().max_entries(10).loader(loader);
    let cache = builder.max_concurrent_loads(1).load_queue(queue).build().unwrap();
    own.get_or_init(|| cache.downgrade());
    cache
}

#[test]
fn two_callers_take_turns_at_the_origin() {
    model(&[], || {
        let cache = limited(1);

        let loaded = race(|| cache.load(&1), || cache.load(&2));

        assert_eq!((loaded, cache.__validate()), ((Ok(Some(1)), Ok(Some(2))), 0));
    });
}

#[test]
fn without_a_queue_at_most_one_of_two_callers_is_turned_away() {
    model(&["both served", "one turned away"], || {
        let cache = limited(0);

        reach(match race(|| cache.load(&1), || cache.load(&2)) {
            (Ok(_), Ok(_)) => "both served",
            (Ok(_), Err(LoadError::Overloaded)) | (Err(LoadError::Overloaded), Ok(_)) => {
                "one turned away"
            }
            other => panic!("{other:?}"),
        });

        assert_eq!((cache.load(&3), cache.__validate()), (Ok(Some(3)), 0));
    });
}

#[test]
fn a_nested_load_shares_its_permit_with_the_caller_it_waits_for() {
    long_model(&[], || {
        on_large_stack(|| {
            let cache = limited(1);

            let loaded = race(|| cache.load(&OUTER), || cache.load(&INNER));

            assert_eq!((loaded, cache.__validate()), ((Ok(Some(OUTER)), Ok(Some(INNER))), 0));
        });
    });
}

#[test]
fn a_permit_is_lent_through_a_load_of_another_cache() {
    long_model(&[], || {
        on_large_stack(|| {
            let other = Cache::<u32, u32>::new(10);
            let through = |other: &Cache<u32, u32>, cache: &Limited| {
                other.get_or_insert_with(&INNER, || cache.load(&INNER).unwrap().unwrap())
            };
            let shared = other.clone();
            let cache = nesting(1, move |cache| _ = through(&shared, cache));

            let loaded = race(|| cache.load(&OUTER), || through(&other, &cache));

            assert_eq!((loaded, cache.__validate()), ((Ok(Some(OUTER)), INNER), 0));
        });
    });
}

#[test]
fn two_limits_that_wait_for_each_other_never_deadlock() {
    long_model(&["both served", "a cycle"], || {
        on_large_stack(|| {
            let all = Arc::new(OnceLock::<[WeakLoadingCache<u32, u32, ()>; 2]>::new());
            let [one, other] = [1, 0].map(|next| {
                let all = Arc::clone(&all);
                let loader = move |&key: &u32| {
                    let next = all.get().unwrap()[next].upgrade().unwrap();
                    Ok(Some(u32::from(key == OUTER && next.load(&INNER) == Err(LoadError::Cycle))))
                };
                let builder = Cache::builder().max_entries(10).loader(loader);
                builder.max_concurrent_loads(1).build().unwrap()
            });
            all.get_or_init(|| [one.downgrade(), other.downgrade()]);

            reach(match race(|| one.load(&OUTER), || other.load(&OUTER)) {
                (Ok(Some(0)), Ok(Some(0))) => "both served",
                (Ok(Some(0)), Ok(Some(1))) | (Ok(Some(1)), Ok(Some(0))) => "a cycle",
                other => panic!("{other:?}"),
            });
        });
    });
}
