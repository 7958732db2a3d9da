//! A single-threaded cuckoo filter whose inserts cannot fail.
//!
//! A key has a fingerprint and two buckets, each of which follows from the other and the
//! fingerprint. Keys that share this [`Home`] cannot be told apart. For every home, one of these
//! holds:
//!
//! - It has a counted slot for each addition that has not been removed.
//! - It is *permanent*: it has a sticky slot, or both buckets have its fingerprint's spill mark.
//!   Nothing undoes that, so its count no longer matters.
//!
//! A fingerprint that finds no room is dropped, and its home made permanent.

use alloc::vec::Vec;

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use super::bucket::{Bucket, Fingerprint, SLOTS, Slot};
use crate::config::ConfigError;
use crate::hash::KeyHash;

/// Two bytes a key, with a fifth of the slots spare. A lookup then meets eight fingerprints out of
/// 2,047, for 0.39% false positives.
const KEYS_PER_BUCKET: u64 = 4;
/// A smaller table would too often be full before its time.
const LEAST_KEYS: u64 = 100;
/// 8 GB, all written at once. A larger size is more likely a mistake.
const MOST_KEYS: u64 = 4_000_000_000;
/// Bounds the work of an insert, yet lets about 95% of the slots fill.
const MOST_MOVES: usize = 128;

pub(super) struct Table {
    buckets: Vec<Bucket>,
    spilled: bool,
    random: SplitMix64,
}

#[derive(Clone, Copy)]
struct Home {
    fingerprint: Fingerprint,
    buckets: [usize; 2],
}

impl Table {
    pub(super) fn new(expected_keys: u64) -> Result<Self, ConfigError> {
        let fault = |problem| ConfigError::new("expected_keys", problem);
        let len = match expected_keys {
            0 => return Err(fault("must be at least 1")),
            1..=MOST_KEYS => (expected_keys.max(LEAST_KEYS) / KEYS_PER_BUCKET) as usize,
            _ => return Err(fault("must be at most 4,000,000,000")),
        };
        let mut buckets = Vec::new();
        buckets
            .try_reserve_exact(len)
            .map_err(|_| fault("needs more memory than could be allocated, at 2 bytes a key"))?;
        buckets.resize(len, Bucket::default());
        Ok(Self { buckets, spilled: false, random: SplitMix64::seed_from_u64(0) })
    }

    pub(super) fn add(&mut self, hash: KeyHash) {
        let home = self.home(hash);
        if !self.is_permanent(home) {
            self.insert(home, home.fingerprint.counted());
        }
    }

    pub(super) fn ensure(&mut self, hash: KeyHash) {
        let home = self.home(hash);
        if !self.is_permanent(home) && !self.make_sticky(home) {
            self.insert(home, home.fingerprint.sticky());
        }
    }

    pub(super) fn remove(&mut self, hash: KeyHash) {
        let home = self.home(hash);
        self.replace(home, home.fingerprint.counted(), Slot::EMPTY);
    }

    pub(super) fn may_contain(&self, hash: KeyHash) -> bool {
        let home = self.home(hash);
        self.holds(home, home.fingerprint.counted()) || self.is_permanent(home)
    }

    pub(super) fn has_spilled(&self) -> bool {
        self.spilled
    }

    pub(super) fn bytes(&self) -> usize {
        self.buckets.capacity() * size_of::<Bucket>()
    }

    fn insert(&mut self, home: Home, mut slot: Slot) {
        if self.replace(home, Slot::EMPTY, slot) {
            return;
        }
        let mut bucket = home.buckets[self.random.next_u32() as usize % 2];
        for _ in 0..MOST_MOVES {
            slot = self.buckets[bucket].swap(self.random.next_u32() % SLOTS, slot);
            bucket = self.other_bucket(bucket, slot.fingerprint());
            if self.buckets[bucket].replace(Slot::EMPTY, slot) {
                return;
            }
        }
        self.make_permanent(self.home_at(bucket, slot.fingerprint()));
    }

    /// Needs no free slot. Marks come last, since they also let in keys of other homes.
    #[cold]
    fn make_permanent(&mut self, home: Home) {
        if !self.is_permanent(home) && !self.make_sticky(home) {
            for bucket in home.buckets {
                self.buckets[bucket].mark(home.fingerprint);
            }
            self.spilled = true;
        }
    }

    fn make_sticky(&mut self, home: Home) -> bool {
        self.replace(home, home.fingerprint.counted(), home.fingerprint.sticky())
    }

    fn is_permanent(&self, home: Home) -> bool {
        self.holds(home, home.fingerprint.sticky())
            || home.buckets.iter().all(|&bucket| self.buckets[bucket].is_marked(home.fingerprint))
    }

    fn holds(&self, home: Home, slot: Slot) -> bool {
        home.buckets.iter().any(|&bucket| self.buckets[bucket].find(slot).is_some())
    }

    fn replace(&mut self, home: Home, old: Slot, new: Slot) -> bool {
        home.buckets.iter().any(|&bucket| self.buckets[bucket].replace(old, new))
    }

    fn home(&self, hash: KeyHash) -> Home {
        // Mixed again, so that bucket and fingerprint are independent even with a weak hasher.
        let mut words = SplitMix64::seed_from_u64(hash.bits());
        self.home_at(self.position(words.next_u64()), Fingerprint::new(words.next_u64()))
    }

    fn home_at(&self, bucket: usize, fingerprint: Fingerprint) -> Home {
        Home { fingerprint, buckets: [bucket, self.other_bucket(bucket, fingerprint)] }
    }

    /// The two buckets have a sum that the fingerprint fixes. Unlike the usual exclusive or, this
    /// is its own inverse for any number of buckets.
    fn other_bucket(&self, bucket: usize, fingerprint: Fingerprint) -> usize {
        let sum = self.position(SplitMix64::seed_from_u64(fingerprint.bits()).next_u64());
        if sum >= bucket { sum - bucket } else { sum + self.buckets.len() - bucket }
    }

    fn position(&self, random: u64) -> usize {
        ((u128::from(random) * self.buckets.len() as u128) >> 64) as usize
    }
}
