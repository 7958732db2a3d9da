//! The async fronts on real executors: both of tokio's runtimes, and a `futures` thread pool.

use std::sync::Arc;
use std::time::Duration;

use cache_std::{AsyncLoadingCache, Cache, Change, Spawner, Task};
use futures_executor::{ThreadPool, block_on};
use test_support::origin::{Call, Down, Origin};
use test_support::tasks::yield_now;
use test_support::{Rng, spawn, watchdog};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

#[derive(Clone)]
enum Executor {
    Tokio(Handle),
    Futures(ThreadPool),
}

impl Spawner for Executor {
    fn spawn(&self, task: Task) {
        match self {
            Self::Tokio(handle) => drop(handle.spawn(task)),
            Self::Futures(pool) => pool.spawn_ok(task),
        }
    }
}

impl Executor {
    /// Spawns a task for each number below `tasks`, and returns a future of their outputs.
    fn all<F: Future<Output: Send> + Send + 'static>(
        &self,
        tasks: u64,
        task: impl Fn(u64) -> F,
    ) -> impl Future<Output = Vec<F::Output>> {
        let start = |index| {
            let ((sender, output), task) = (oneshot::channel(), task(index));
            self.spawn(Box::pin(async { drop(sender.send(task.await)) }));
            output
        };
        let pending: Vec<_> = (0..tasks).map(start).collect();
        async {
            let mut outputs = Vec::new();
            for output in pending {
                outputs.push(output.await.expect("the task panicked"));
            }
            outputs
        }
    }

    fn cache(&self, origin: &Arc<Origin>) -> AsyncLoadingCache<u64, u64, Down> {
        let builder = Cache::builder().max_entries(100).record_stats();
        builder.async_load_with(self.clone(), Arc::clone(origin)).build().unwrap()
    }
}

fn on_each_executor<F: Future<Output = ()> + 'static>(test: fn(Executor) -> F) {
    watchdog(move || {
        let single = Builder::new_current_thread().build();
        let multi = Builder::new_multi_thread().worker_threads(3).build();
        for runtime in [single.unwrap(), multi.unwrap()] {
            runtime.block_on(test(Executor::Tokio(runtime.handle().clone())));
        }
        block_on(test(Executor::Futures(ThreadPool::builder().pool_size(3).create().unwrap())));
    });
}

#[test]
fn threads_and_tasks_of_both_fronts_share_one_flight() {
    on_each_executor(|executor| async move {
        let origin = Origin::held();
        let cache = executor.cache(&origin);
        let tasks = executor.all(50, |index| {
            let (cache, origin) = (cache.clone(), Arc::clone(&origin));
            async move {
                match index % 2 {
                    0 => cache.load(&1).await,
                    _ => cache.get_or_load_async(&1, || origin.fetch(1)).await.map(Some),
                }
            }
        });
        let threads = [(); 3].map(|()| {
            let (cache, origin) = (cache.clone(), Arc::clone(&origin));
            spawn(move || cache.get_or_load(&1, || block_on(origin.fetch(1))))
        });
        while cache.stats().unwrap().coalesced_waits < 52 {
            yield_now().await;
        }
        origin.release();

        assert_eq!(tasks.await, vec![Ok(Some(1)); 50]);
        assert_eq!(threads.map(|thread| thread.join()), [Ok(1), Ok(1), Ok(1)]);
        assert_eq!(origin.calls(), [Call::Load(1)]);
    });
}

#[test]
fn tasks_that_each_add_one_lose_nothing() {
    on_each_executor(|executor| async move {
        let cache = Cache::<u64, u64>::new(10);
        let add = |_| {
            let cache = cache.clone();
            async move { cache.compute(&0, |count| Change::Put(count.unwrap_or(&0) + 1)).unwrap() }
        };
        let mut counts = executor.all(500, add).await;
        counts.sort_unstable();
        assert!(counts.into_iter().eq(1..=500));
    });
}

/// Polls `future` a few times, and drops it if it is not done by then.
async fn impatient<F: Future>(polls: u64, future: F) -> Option<F::Output> {
    tokio::select! {
        biased;
        output = future => Some(output),
        () = async { for _ in 0..polls { yield_now().await } } => None,
    }
}

/// One task changes the origin and invalidates. No call that begins afterwards may see less.
#[test]
fn no_stale_value_survives_a_storm_of_cancelled_loads_batches_and_refreshes() {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    on_each_executor(|executor| async move {
        let (origin, floor) = (Origin::new(), Arc::new(AtomicU64::new(0)));
        let cache = executor.cache(&origin);
        let task = |index| {
            let (cache, origin, floor) = (cache.clone(), Arc::clone(&origin), Arc::clone(&floor));
            async move {
                let mut rng = Rng::new(index);
                for _ in 0..400 {
                    yield_now().await;
                    if index == 0 {
                        origin.change();
                        match rng.below(3) {
                            0 => cache.invalidate_all(),
                            1 => _ = cache.invalidate_if(|_, _| true),
                            _ => (0..6).for_each(|key| _ = cache.remove(&key)),
                        }
                        floor.fetch_add(1_000, SeqCst);
                        continue;
                    }
                    let (keys, least) = ([(); 3].map(|()| rng.below(6)), floor.load(SeqCst));
                    let (kind, polls) = (rng.below(3), rng.below(8));
                    let slowly = |keys| async {
                        let found = origin.fetch_many(keys).await;
                        yield_now().await;
                        found
                    };
                    cache.refresh(&rng.below(30));
                    let call = async {
                        match kind {
                            0 => cache.load(&keys[0]).await.map(|value| vec![value]),
                            1 => cache.load_many(&keys).await,
                            _ => cache.get_or_load_many_async(&keys, slowly).await,
                        }
                    };
                    let values = impatient(polls, call).await.transpose().unwrap();
                    for (key, value) in keys.into_iter().zip(values.unwrap_or_default()) {
                        assert!(value.unwrap() % 1_000 == key && value >= Some(least));
                    }
                }
            }
        };
        executor.all(8, task).await;
        let keys: Vec<_> = (0..6).collect();
        let latest = keys.iter().map(|key| Some(key + 400_000)).collect();
        assert_eq!(cache.load_many(&keys).await, Ok(latest));
    });
}

#[tokio::test(start_paused = true)]
async fn callers_that_time_out_cost_one_query_whose_result_is_stored() {
    let origin = Origin::new();
    let source = Arc::clone(&origin);
    let slow = move |key| {
        let origin = Arc::clone(&source);
        async move {
            let found = origin.find(key).await;
            sleep(Duration::from_millis(400)).await;
            found
        }
    };
    let builder = Cache::builder().max_entries(10);
    let cache = builder.async_loader(|task| _ = tokio::spawn(task), slow).build().unwrap();

    for _ in 0..7 {
        assert!(timeout(Duration::from_millis(50), cache.load(&1)).await.is_err());
    }
    sleep(Duration::from_millis(100)).await;
    assert_eq!((cache.get(&1), origin.calls()), (Some(1), vec![Call::Load(1)]));
}

#[test]
fn the_cache_outlives_its_runtime() {
    let (runtime, origin) = (Builder::new_current_thread().build().unwrap(), Origin::held());
    let cache = Executor::Tokio(runtime.handle().clone()).cache(&origin);
    let stranded = test_support::tasks::start(cache.load(&1));
    drop(runtime);
    origin.release();
    assert_eq!(stranded.finish(), Ok(Some(1)));
    assert_eq!(test_support::tasks::at_once(cache.load(&2)), Ok(Some(2)));
}

#[cfg(feature = "tokio")]
#[test]
fn a_tokio_handle_is_a_spawner_that_works_from_outside_its_runtime() {
    let runtime = Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let on_runtime = |_| async { Ok::<_, Down>(Handle::try_current().ok().map(|_| 7)) };
    let builder = Cache::<u64, u64>::builder().max_entries(10);
    let cache = builder.async_loader(runtime.handle().clone(), on_runtime).build().unwrap();
    assert_eq!(watchdog(move || block_on(cache.load(&1))), Ok(Some(7)));
}
