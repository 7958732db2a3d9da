//! The threads that time-outs need start on first use, and end with the cache.

use std::sync::Arc;

use cache_std::LoadError::TimedOut;
use cache_std::{Cache, WarmUp};
use test_support::rig::TTL;
use test_support::{Flavour, Harness, NANO, SECOND, alone, eventually, threads};

#[test]
fn no_defence_but_a_time_out_needs_a_thread_for_a_miss() {
    alone(|| {
        let before = threads();
        let rig = Flavour::Blocking.rig(|cache| {
            let cache = cache.expire_after_write(TTL).ttl_jitter(0.5).xfetch().negative_ttl(TTL);
            cache.stale_if_error(TTL).backoff(SECOND, TTL).max_concurrent_loads(1)
        });
        let unused = Flavour::Blocking.rig(|cache| cache.wait_timeout(SECOND).load_timeout(TTL));
        unused.insert(1, 1);
        assert_eq!((rig.load(1), unused.load(1), threads()), (Ok(Some(1)), Ok(Some(1)), before));
        assert_eq!(rig.warm_up(0..100, WarmUp::new().concurrency(4)).unwrap().loaded, 100);
        eventually(|| threads() == before);
    });
}

fn drop_caches_with_hung_loads(flavour: Flavour) {
    let before = threads();
    for _ in 0..30 {
        let rig = flavour
            .rig(|cache| cache.wait_timeout(SECOND).load_timeout(TTL).max_concurrent_loads(1));
        rig.db.hold([1]);
        let caller = rig.lead(|rig| rig.load(1));
        assert!(rig.refresh(2));
        rig.clock.advance(SECOND);
        assert_eq!(caller.join(), Err(TimedOut));
        let db = Arc::clone(&rig.db);
        drop(rig);
        db.release();
        // The loader is the other owner.
        eventually(|| Arc::strong_count(&db) == 1);
        assert_eq!(db.queries(), 1, "a queued refresh outlived its cache");
    }
    eventually(|| threads() == before);
}

#[test]
fn a_blocking_cache_is_dropped_without_waiting_and_its_threads_end() {
    alone(|| drop_caches_with_hung_loads(Flavour::Blocking));
}

#[test]
fn an_async_cache_is_dropped_without_waiting_and_its_threads_end() {
    alone(|| drop_caches_with_hung_loads(Flavour::Pooled));
}

/// Alone also because its failure is a stack overflow.
#[test]
fn dropping_a_cache_with_a_long_queue_ends_it() {
    const QUEUE: u64 = 10_000;
    alone(|| {
        let (before, gate) = (threads(), Arc::new(std::sync::RwLock::new(())));
        let (closed, shared) = (gate.write().unwrap(), Arc::clone(&gate));
        let builder = Cache::<u64, bool>::builder().max_entries(10).record_stats();
        let builder = builder.loader(move |_| Ok::<_, ()>(Some(shared.read().is_ok())));
        let builder = builder.wait_timeout(NANO).max_concurrent_loads(1);
        let cache = builder.load_queue(QUEUE as usize).build().unwrap();
        (0..QUEUE + 2).for_each(|key| assert!(cache.load(&key).is_err()));
        eventually(|| cache.stats().unwrap().overloads == 1);
        drop(cache);
        drop(closed);
        eventually(|| Arc::strong_count(&gate) == 1 && threads() == before);
    });
}
