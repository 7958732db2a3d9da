//! The caches that models run on.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Wake, Waker};

use cache_core::{Config, DefaultHashBuilder, Platform, RemovalCause};
use loom::thread::{self, Thread};

use super::explore::{Value, model};
use super::platform::ReadyHandles;

pub type Cache<V = Value, S = DefaultHashBuilder> = cache_core::Cache<u32, V, ReadyHandles, S>;

/// Keeps freed memory intact until the cache is gone, so that loom reports a late access to it,
/// where the real allocator would hand it garbage.
#[derive(Default)]
struct Quarantine(Mutex<Vec<(usize, Layout)>>);

// SAFETY: memory comes from `System`, and is only freed later than asked.
unsafe impl GlobalAlloc for Quarantine {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        self.0.lock().unwrap().push((start.expose_provenance(), layout));
    }
}

impl Drop for Quarantine {
    fn drop(&mut self) {
        for &(start, layout) in self.0.get_mut().unwrap().iter() {
            // SAFETY: `System` allocated it with this layout, and the cache gave it up.
            unsafe { System.dealloc(std::ptr::with_exposed_provenance_mut(start), layout) };
        }
    }
}

pub fn hasher() -> DefaultHashBuilder {
    DefaultHashBuilder::with_seed(1)
}

/// A cache for two threads.
pub fn build<V: Send + Sync + 'static>(config: Config<u32, V>) -> Cache<V> {
    build_with(config, hasher(), 2)
}

pub fn build_with<V: Send + Sync + 'static, S: std::hash::BuildHasher>(
    config: Config<u32, V>,
    hasher: S,
    threads: usize,
) -> Cache<V, S> {
    let config = config.page_source(Quarantine::default());
    let cache = Cache::new(config, ReadyHandles::new(threads), hasher).unwrap();
    cache.platform().ready_lanes(|| _ = cache.peek_with(&0, |_| ()));
    cache
}

/// One shard with room to spare.
pub fn roomy<V>() -> Config<u32, V> {
    Config::new().max_entries(100)
}

pub fn put<P: Platform, S: std::hash::BuildHasher>(
    cache: &cache_core::Cache<u32, Value, P, S>,
    key: u32,
    number: u32,
) {
    cache.insert(key, Value::new(number)).unwrap();
}

pub fn get<P: Platform, S: std::hash::BuildHasher>(
    cache: &cache_core::Cache<u32, Value, P, S>,
    key: u32,
) -> Option<u32> {
    cache.read(&key, Value::get)
}

pub fn pages<V>(cache: &Cache<V>) -> usize {
    cache.memory().classes.iter().map(|class| class.pages).sum()
}

/// Two keys from each shard of a cache that has two. Call it outside a model.
///
/// Shards share no pages, so a second key is in the other shard if it takes a second page.
pub fn keys_by_shard() -> [[u32; 2]; 2] {
    static KEYS: OnceLock<[[u32; 2]; 2]> = OnceLock::new();
    model(&[], || {
        let is_with_zero = |key: &u32| {
            let cache = build(roomy().shards(2));
            cache.insert(0, ()).unwrap();
            cache.insert(*key, ()).unwrap();
            pages(&cache) == 1
        };
        let near = (1..64).find(is_with_zero).expect("a key shares the first shard");
        let mut far = (1..64).filter(|key| !is_with_zero(key));
        let far = [(); 2].map(|()| far.next().expect("keys reach the second shard"));
        KEYS.get_or_init(|| [[0, near], far]);
    });
    *KEYS.wait()
}

/// The removals that a listener was told of.
#[derive(Clone, Default)]
pub struct Notices(Arc<Mutex<Vec<(u32, RemovalCause)>>>);

impl Notices {
    pub fn listener(&self) -> impl Fn(&u32, &Value, RemovalCause) + Send + Sync + use<> {
        let notices = self.clone();
        move |_, value, cause| {
            let number = value.get();
            notices.0.lock().unwrap().push((number, cause));
        }
    }

    /// Each value's number and cause, by number.
    pub fn sorted(&self) -> Vec<(u32, RemovalCause)> {
        let mut notices = self.0.lock().unwrap().clone();
        notices.sort_by_key(|&(number, _)| number);
        notices
    }
}

/// Parks until `future` is ready, and says whether it had to. A lost wake-up is a deadlock.
pub fn block_on<F: Future>(future: F) -> (F::Output, bool) {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = std::pin::pin!(future);
    let mut parked = false;
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return (output, parked);
        }
        parked = true;
        thread::park();
    }
}
