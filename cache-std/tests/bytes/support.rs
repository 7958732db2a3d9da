//! Tools that the topics share.

use std::mem::take;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use cache_std::{BytesBuilder, BytesCache, RemovalCause};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng as _, SeedableRng};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const SECOND: Duration = Duration::from_secs(1);
pub const KEY_BYTES: usize = size_of::<u64>();

/// Values start at one of this many places in [`NOISE`].
const STARTS: u64 = 65_521;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; STARTS as usize];
    Xoshiro256PlusPlus::seed_from_u64(1).fill_bytes(&mut noise);
    noise.repeat(70)
});

pub fn key(number: u64) -> [u8; KEY_BYTES] {
    number.to_le_bytes()
}

pub fn number(key: &[u8]) -> u64 {
    u64::from_le_bytes(key.try_into().unwrap())
}

/// Up to 4 MiB that follow from `seed` and `len`.
pub fn value(seed: u64, len: usize) -> &'static [u8] {
    &NOISE[((seed % STARTS * 251 + len as u64) % STARTS) as usize..][..len]
}

pub fn builder(budget: usize) -> BytesBuilder {
    BytesCache::builder().max_bytes(budget as u64)
}

pub fn cache(budget: usize) -> BytesCache {
    builder(budget).build().unwrap()
}

#[track_caller]
pub fn put(cache: &BytesCache, number: u64, len: usize) {
    cache.insert(&key(number), value(number, len)).unwrap();
}

#[track_caller]
pub fn fill(cache: &BytesCache, numbers: Range<u64>, len: usize) {
    for number in numbers {
        put(cache, number, len);
    }
}

/// The address of a value from [`put`], which must be whole if it is there.
#[track_caller]
pub fn address(cache: &BytesCache, number: u64) -> Option<usize> {
    cache.read(&key(number), |bytes| {
        assert!(bytes == value(number, bytes.len()), "the value of {number} is corrupt");
        bytes.as_ptr().addr()
    })
}

#[track_caller]
pub fn has(cache: &BytesCache, number: u64) -> bool {
    address(cache, number).is_some()
}

/// Leaves every page of `numbers` sparse, and returns those that stay.
pub fn thin(cache: &BytesCache, numbers: Range<u64>) -> Vec<u64> {
    let (kept, rest): (Vec<_>, Vec<_>) = numbers.partition(|number| number % 4 == 0);
    for number in rest {
        cache.invalidate(&key(number));
    }
    kept
}

/// Runs maintenance, and returns those of `numbers` that it moved.
#[track_caller]
pub fn compact(cache: &BytesCache, numbers: &[u64]) -> Vec<u64> {
    let before: Vec<_> = numbers.iter().map(|&number| address(cache, number)).collect();
    cache.run_maintenance();
    let moved = numbers.iter().zip(before).filter(|&(&number, before)| {
        address(cache, number).expect("maintenance evicts nothing") != before.unwrap()
    });
    let moved: Vec<_> = moved.map(|(&number, _)| number).collect();
    assert!(!moved.is_empty(), "nothing moved");
    moved
}

/// Recounts the cache, and checks its bound.
#[track_caller]
pub fn audit(cache: &BytesCache) {
    /// The shards themselves are on the heap.
    const OUTSIDE: usize = 8 * KIB;
    cache.__validate();
    let (total, budget) = (cache.memory().total_bytes(), cache.capacity() as usize);
    assert!(total <= budget + OUTSIDE + budget / 1000, "{total} bytes in a budget of {budget}");
}

pub struct Rng(Xoshiro256PlusPlus);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.0.next_u64() % bound as u64) as usize
    }

    /// Each power of two up to `most` is about as likely.
    pub fn size(&mut self, most: usize) -> usize {
        let bound = 2 << self.below(most.ilog2() as usize + 1);
        self.below(bound).min(most)
    }
}

pub type Notice = (u64, Vec<u8>, RemovalCause);

/// What a listener was told.
#[derive(Clone, Default)]
pub struct Notices(Arc<Mutex<Vec<Notice>>>);

impl Notices {
    pub fn listener(&self) -> impl Fn(&[u8], &[u8], RemovalCause) + Send + Sync + use<> {
        let notices = self.clone();
        move |key, value, cause| {
            notices.0.lock().unwrap().push((number(key), value.to_vec(), cause))
        }
    }

    /// The notices since the last call.
    pub fn take(&self) -> Vec<Notice> {
        take(&mut self.0.lock().unwrap())
    }
}
