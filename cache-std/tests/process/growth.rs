//! Ten times the nested loads cost about ten times as much. Lists, searches and wake-ups all allocate,
//! so the bytes that are asked for stand for both work and memory.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use cache_std::{AsyncLoader, AsyncLoadingCache, Cache, ManualClock};
use tokio::runtime::Builder;
use tokio::task::yield_now;

use crate::allocator::turnover;

type Loading = AsyncLoadingCache<u64, u64, ()>;
type Work = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A loader that does some work for the keys of each call, which are then their own values.
struct Together<F>(F);

impl<F: Fn(Vec<u64>) -> Work + Send + Sync + 'static> AsyncLoader<u64, u64> for Together<F> {
    type Error = ();

    async fn load(&self, &key: &u64) -> Result<Option<u64>, ()> {
        self.0(vec![key]).await;
        Ok(Some(key))
    }

    async fn load_many(&self, keys: &[u64]) -> Result<Vec<(u64, u64)>, ()> {
        self.0(keys.to_vec()).await;
        Ok(keys.iter().map(|&key| (key, key)).collect())
    }
}

fn cache(limit: Option<usize>, work: impl Fn(Vec<u64>) -> Work + Send + Sync + 'static) -> Loading {
    let builder = Cache::builder().max_entries(100_000).clock(ManualClock::new());
    let builder = builder.async_load_with(|task| drop(tokio::spawn(task)), Together(work));
    match limit {
        Some(limit) => builder.max_concurrent_loads(limit).load_queue(100_000).build().unwrap(),
        None => builder.build().unwrap(),
    }
}

/// Loads each key in a call of its own, all at once.
fn load_each(cache: &Loading, keys: impl IntoIterator<Item = u64>) -> Work {
    let load = |key| {
        let cache = cache.clone();
        async move { assert_eq!(cache.load(&key).await, Ok(Some(key))) }
    };
    Box::pin(futures_util::FutureExt::map(
        futures_util::future::join_all(keys.into_iter().map(load)),
        drop,
    ))
}

fn leaves(limit: Option<usize>) -> Loading {
    cache(limit, |_| Box::pin(yield_now()))
}

#[track_caller]
fn assert_linear(scenario: impl AsyncFn(u64, Option<usize>)) {
    for limit in [None, Some(2)] {
        let runtime = Builder::new_current_thread().build().unwrap();
        let [few, many] = [100, 1_000].map(|n| turnover(|| runtime.block_on(scenario(n, limit))));
        assert!(many < few * 15, "{few} bytes grew to {many}, with a limit of {limit:?}");
    }
}

#[test]
fn a_batch_that_loads_each_of_its_keys_from_another_cache() {
    assert_linear(async |n, limit| {
        let inner = leaves(limit);
        let outer = cache(limit, move |keys| load_each(&inner, keys));
        outer.load_many(&Vec::from_iter(0..n)).await.unwrap();
    });
}

#[test]
fn loads_that_each_wait_for_one_of_another_cache() {
    assert_linear(async |n, limit| {
        let inner = leaves(limit);
        let others = load_each(&inner, 0..n);
        let outer = cache(None, move |keys| load_each(&inner, keys));
        tokio::join!(others, load_each(&outer, 0..n));
    });
}

#[test]
fn loads_that_all_wait_for_one_that_waits_for_as_many() {
    assert_linear(async |n, limit| {
        let inner = leaves(limit);
        let others = load_each(&inner, 0..n);
        let hot = cache(limit, move |_| load_each(&inner, 0..n));
        let outer = cache(None, move |_| load_each(&hot, [0]));
        tokio::join!(others, load_each(&outer, 0..n));
    });
}

#[test]
fn loads_that_each_need_the_one_before() {
    let orders: [fn(u64) -> Vec<u64>; 3] =
        [|n| vec![n], |n| (0..n).collect(), |n| (0..n).rev().collect()];
    for order in orders {
        assert_linear(async |n, limit| {
            let own = Arc::new(OnceLock::new());
            let weak = Arc::clone(&own);
            let chain = cache(limit, move |keys| {
                let chain = cache_std::WeakAsyncLoadingCache::upgrade(weak.get().unwrap());
                load_each(&chain.unwrap(), keys[0].checked_sub(1))
            });
            own.set(chain.downgrade()).unwrap();
            load_each(&chain, order(n)).await;
        });
    }
}
