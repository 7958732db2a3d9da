//! A cache that runs by a paused tokio runtime's time.

use cache_std::{Builder, Cache, LoadError};
use test_support::SECOND;
use test_support::rig::TTL;
use tokio::runtime::Handle;
use tokio::time::{Instant, advance, sleep};

fn builder() -> Builder<u64, u64> {
    Cache::builder().max_entries(9).tokio_clock(Handle::current())
}

#[tokio::test(start_paused = true)]
async fn lifetimes_follow_it_on_any_thread() {
    let cache = builder().expire_after_write(TTL).build().unwrap();
    cache.insert(1, 1);
    for (step, found) in [(TTL - SECOND, Some(1)), (SECOND, None)] {
        advance(step).await;
        let cache = cache.clone();
        assert_eq!(std::thread::spawn(move || cache.get(&1)).join().unwrap(), found);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_runtime_skips_to_a_time_out_and_not_past_it() {
    let slow = async |key| (sleep(TTL).await, Ok::<_, ()>(Some(key))).1;
    let cache = builder().async_loader(Handle::current(), slow).wait_timeout(SECOND);
    let (cache, start) = (cache.build().unwrap(), Instant::now());
    assert_eq!((cache.load(&1).await, start.elapsed()), (Err(LoadError::TimedOut), SECOND));
    sleep(TTL).await;
    assert_eq!(cache.get(&1), Some(1));
}
