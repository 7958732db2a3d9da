//! A load that was handed to a task, against writes, callers that leave and an executor that drops
//! it. A lost wake-up is a deadlock.

use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};

use cache_std::{AsyncLoadingCache, Cache, Task};
use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};
use test_support::models::explore::{model, race, reach, reach_if};
use test_support::models::fixtures::block_on;

struct Fixture {
    cache: AsyncLoadingCache<u32, u32, ()>,
    /// The value of every key, which starts at 10.
    origin: Arc<AtomicU32>,
    first_task: Arc<Mutex<Option<Task>>>,
}

impl Fixture {
    /// The first task is kept for the model to run, and later ones run on the spot.
    fn new() -> Self {
        let (origin, first_task) = (Arc::new(AtomicU32::new(10)), Arc::new(Mutex::new(None)));
        let (source, kept) = (Arc::clone(&origin), Mutex::new(Some(Arc::clone(&first_task))));
        let spawner = move |task| {
            let place = kept.lock().unwrap().take();
            match place {
                Some(place) => *place.lock().unwrap() = Some(task),
                None => block_on(task).0,
            }
        };
        let loader = move |_| std::future::ready(Ok(Some(source.load(Relaxed))));
        let cache = Cache::builder().max_entries(10).async_loader(spawner, loader);
        Self { cache: cache.build().unwrap(), origin, first_task }
    }

    async fn load(&self) -> u32 {
        self.cache.load(&1).await.unwrap().unwrap()
    }

    /// Polls the first `caller` once, and returns the task that it spawned.
    fn start(&self, caller: Pin<&mut impl Future>) -> Task {
        assert!(caller.poll(&mut Context::from_waker(Waker::noop())).is_pending());
        self.first_task.lock().unwrap().take().unwrap()
    }
}

#[test]
fn an_invalidation_beats_a_task_whose_caller_still_gets_its_value() {
    model(&["read the old value", "read the new value"], || {
        let fixture = Fixture::new();
        let mut caller = pin!(fixture.load());
        let task = fixture.start(caller.as_mut());

        let change_and_load = || {
            fixture.origin.store(11, Relaxed);
            fixture.cache.invalidate(&1);
            block_on(fixture.load()).0
        };
        let (_, later) = race(|| block_on(task), change_and_load);

        assert_eq!((later, fixture.cache.get(&1)), (11, Some(11)));
        reach(if block_on(caller).0 == 10 { "read the old value" } else { "read the new value" });
        assert_eq!(fixture.cache.__validate(), 0);
    });
}

#[test]
fn a_task_outlives_the_caller_that_spawned_it_and_wakes_the_next() {
    model(&["waited", "hit"], || {
        let fixture = Fixture::new();
        let mut caller = Box::pin(fixture.load());
        let task = fixture.start(caller.as_mut());

        let cancel_and_retry = || {
            drop(caller);
            block_on(fixture.load())
        };
        let (_, (value, waited)) = race(|| block_on(task), cancel_and_retry);

        assert_eq!((value, fixture.cache.get(&1), fixture.cache.__validate()), (10, Some(10), 0));
        reach(if waited { "waited" } else { "hit" });
    });
}

#[test]
fn a_caller_loads_for_itself_when_its_task_is_dropped() {
    model(&["waited"], || {
        let fixture = Fixture::new();
        let mut caller = pin!(fixture.load());
        let task = fixture.start(caller.as_mut());

        let ((), (value, waited)) = race(|| drop(task), || block_on(caller));

        assert_eq!((value, fixture.cache.get(&1), fixture.cache.__validate()), (10, Some(10), 0));
        reach_if(waited, "waited");
    });
}

#[test]
fn the_last_handle_may_go_while_a_task_loads() {
    model(&[], || {
        let fixture = Fixture::new();
        let (task, weak) = (fixture.start(pin!(fixture.load())), fixture.cache.downgrade());
        let origin = Arc::clone(&fixture.origin);

        race(|| block_on(task), || drop(fixture));

        assert!(weak.upgrade().is_none());
        assert_eq!(Arc::strong_count(&origin), 1, "the loader outlived the cache and its task");
    });
}
