//! Tools that the topics share.

mod census;
mod hooks;
mod threads;

use std::hash::{BuildHasher, DefaultHasher, Hasher};
use std::mem::take;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cache_std::{Cache, Clock, DefaultHashBuilder, RemovalCause, Tick};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng as _, SeedableRng};

pub use self::census::{Census, Counted};
pub use self::hooks::{Key, Site, fire, hooked};
pub use self::threads::{Task, eventually, in_parallel, receive, spawn, spawn_waiter, watchdog};

pub const NANO: Duration = Duration::from_nanos(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const YEAR: Duration = Duration::from_secs(365 * 86_400);

/// The payload of [`explode`].
pub struct Explosion;

/// Panics without a message, since the test expects it.
pub fn explode() -> ! {
    resume_unwind(Box::new(Explosion))
}

/// A seeded cache in which each value is its own weight.
pub fn weighted(budget: u64) -> Cache<u64, u64> {
    let builder = Cache::builder().hasher(DefaultHashBuilder::with_seed(budget.into()));
    builder.max_weight(budget, |_, weight| *weight).build().unwrap()
}

pub struct Rng(Xoshiro256PlusPlus);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.0.next_u64() % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }
}

/// A hasher with only this many different results.
#[derive(Clone, Copy, Debug)]
pub struct Colliding(pub u64);

pub struct CollidingHasher(DefaultHasher, u64);

impl BuildHasher for Colliding {
    type Hasher = CollidingHasher;

    fn build_hasher(&self) -> CollidingHasher {
        CollidingHasher(DefaultHasher::new(), self.0)
    }
}

impl Hasher for CollidingHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.finish() % self.1
    }
}

/// A clock that can also run backwards.
#[derive(Clone, Default)]
pub struct Dial(Arc<AtomicU64>);

impl Dial {
    pub fn set(&self, time: Duration) {
        self.0.store(time.as_nanos().try_into().unwrap(), SeqCst);
    }
}

impl Clock for Dial {
    fn now(&self) -> Tick {
        Tick::from_nanos(self.0.load(SeqCst))
    }
}

pub type Notice<K, V> = (K, V, RemovalCause);

/// What a removal listener was told.
#[derive(Clone)]
pub struct Notices<K, V>(Arc<Mutex<Vec<Notice<K, V>>>>);

impl<K: Clone + Send + 'static, V: Clone + Send + 'static> Notices<K, V> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, notice: Notice<K, V>) {
        self.0.lock().unwrap().push(notice);
    }

    pub fn listener(&self) -> impl Fn(&K, &V, RemovalCause) + Send + Sync + use<K, V> {
        let notices = self.clone();
        move |key, value, cause| notices.push((key.clone(), value.clone(), cause))
    }

    /// The notices since the last call.
    pub fn take(&self) -> Vec<Notice<K, V>> {
        take(&mut self.0.lock().unwrap())
    }
}
