//! One thread's random calls, and the checks on their answers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use cache_std::{Inserted, Refusal};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use super::fail;
use super::origin::{Crash, Origin, Outage};
use super::payload::{Payload, Record};
use super::rig::{Rig, weight};

/// Keys come in blocks: one that each worker alone writes, and then this many that all write.
pub const SHARED_KEYS: u64 = 2;

pub struct Worker<'a, V: Payload> {
    rig: &'a Rig<V>,
    origin: &'a Origin,
    index: u64,
    rng: Xoshiro256PlusPlus,
    hits: u64,
}

impl<'a, V: Payload> Worker<'a, V> {
    pub fn new(rig: &'a Rig<V>, index: u64, seed: u64) -> Self {
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed ^ index << 48);
        Self { rig, origin: &rig.context.origin, index, rng, hits: 0 }
    }

    /// Returns the number of hits.
    pub fn run(mut self, operations: u64) -> u64 {
        for _ in 0..operations {
            // Report the cache's panic now: the other workers may never end.
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.step())) {
                let message = (panic.downcast_ref::<String>().map(String::as_str))
                    .or(panic.downcast_ref::<&str>().copied());
                check!(panic.is::<Crash>(), "the cache panicked: {}", message.unwrap_or("?"));
            }
        }
        self.hits
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.rng.next_u64() % limit
    }

    /// Low keys are far more popular, so threads meet on them while the rest keep eviction busy.
    fn key(&mut self) -> u64 {
        let limit = (self.rig.keys >> (2 * self.below(5))).max(self.rig.workers + SHARED_KEYS);
        let limit = if self.below(3) == 0 { self.rig.keys } else { limit };
        self.below(limit)
    }

    fn step(&mut self) {
        let (cache, key) = (&self.rig.cache, self.key());
        match self.below(10_000) {
            0 => cache.invalidate_all(),
            1..10 => cache.run_maintenance(),
            10..15 => check!(cache.memory().total_bytes() > 0, "the cache reports no memory"),
            15..100 => self.rig.clock.advance(Duration::from_millis(self.below(20))),
            100..300 => self.rig.check_bound_under_load(),
            300..500 => self.read_slowly(key),
            500..1_000 => self.invalidate(key),
            1_000..1_500 => self.get_or_load(key),
            1_500..2_000 => self.get_or_insert_with(key),
            2_000..4_000 => self.load(key),
            4_000..7_000 => self.insert(key),
            _ => self.get(key),
        }
    }

    fn get(&mut self, key: u64) {
        let expected = self.origin.expect(key);
        if let Some(value) = self.rig.cache.get(&key) {
            expected.check(value.verify());
            self.hits += 1;
        }
    }

    /// Holds a value while it is removed and other threads run, which must not free it.
    fn read_slowly(&mut self, key: u64) {
        let (rig, expected) = (self.rig, self.origin.expect(key));
        rig.cache.read(&key, |value| {
            let record = value.verify();
            expected.check(record);
            if self.below(4) == 0 {
                rig.cache.invalidate(&key);
            }
            thread::yield_now();
            check!(value.verify() == record, "a wrong value: {record:?} changed under its reader");
        });
    }

    fn load(&mut self, key: u64) {
        let expected = self.origin.expect(key);
        if let Ok(Some(value)) = self.rig.cache.load(&key) {
            expected.check(value.verify());
        }
    }

    /// The loader may load another key, which now and then closes a cycle.
    fn get_or_load(&mut self, key: u64) {
        let (rig, expected) = (self.rig, self.origin.expect(key));
        let loaded = rig.cache.get_or_load(&key, || {
            let record = self.origin.query(key)?.ok_or(Outage)?;
            if self.below(4) == 0 {
                let other = self.key();
                self.get_or_load(other);
            }
            Ok::<_, Outage>(V::new(record))
        });
        if let Ok(value) = loaded {
            expected.check(value.verify());
        }
    }

    fn get_or_insert_with(&mut self, key: u64) {
        let expected = self.origin.expect(key);
        let value = self.rig.cache.get_or_insert_with(&key, || V::new(self.origin.current(key)));
        expected.check(value.verify());
    }

    fn insert(&mut self, near: u64) {
        self.write(near, |rig, record| {
            let fits = weight(rig.scenario, record) <= rig.scenario.capacity;
            let mut value = V::new(record);
            if fits && rig.scenario.listener {
                value.expect_notice();
            }
            let outcome = rig.cache.insert(record.key.into(), value);
            let refused = outcome == Inserted::Refused(Refusal::TooHeavy);
            check!(refused != fits, "inserting {record:?} gave {outcome:?}");
        });
    }

    fn invalidate(&mut self, near: u64) {
        self.write(near, |rig, record| {
            rig.cache.invalidate(&record.key);
        });
    }

    /// Changes a key that this worker may write, and has `tell` tell the cache.
    fn write(&mut self, near: u64, tell: impl FnOnce(&Rig<V>, Record)) {
        let block = self.rig.workers + SHARED_KEYS;
        let place =
            if self.below(4) == 0 { block - 1 - self.below(SHARED_KEYS) } else { self.index };
        let key = near / block * block + place;
        let record = self.origin.change(key);
        tell(self.rig, record);
        if place == self.index {
            self.origin.raise_floor(record);
        }
    }
}
