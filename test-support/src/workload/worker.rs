//! One thread's random calls, and the checks on their answers.

use std::array;
use std::borrow::Borrow;
use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use cache_std::{Change, Inserted, Lifetime, Refusal};

use super::origin::{Crash, Origin, Outage};
use super::payload::{Payload, Record};
use super::rig::Rig;
use super::scenario::{Tagging, Writing};
use super::subject::{tag, weight};
use super::{Scenario, fail, fail_by_panic};
use crate::Rng;

/// Keys come in blocks: one that each worker alone writes, and then this many that all write.
pub const SHARED_KEYS: u64 = 2;

pub struct Worker<'a, V: Payload> {
    rig: &'a Rig<V>,
    origin: &'a Origin,
    index: u64,
    dice: Rng,
    hits: u64,
}

impl<'a, V: Payload> Worker<'a, V> {
    pub fn new(rig: &'a Rig<V>, index: u64, seed: u64) -> Self {
        let dice = Rng::new(seed ^ index << 48);
        Self { rig, origin: &rig.context.origin, index, dice, hits: 0 }
    }

    /// Returns the number of hits.
    pub fn run(mut self, operations: u64) -> u64 {
        for _ in 0..operations {
            // Report the cache's panic now: the other workers may never end.
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.step()))
                && !panic.is::<Crash>()
            {
                fail_by_panic(&*panic);
            }
        }
        self.hits
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.dice.below(limit)
    }

    /// Less than `limit` of the scenario's units of time.
    fn time_below(&mut self, limit: u64) -> Duration {
        self.rig.scenario.pace.unit() * self.below(limit) as u32
    }

    /// Low keys are far more popular, so threads meet on them while the rest keep eviction busy.
    fn key(&mut self) -> u64 {
        let limit = (self.rig.keys >> (2 * self.below(5))).max(self.rig.workers + SHARED_KEYS);
        let limit = if self.below(3) == 0 { self.rig.keys } else { limit };
        self.below(limit)
    }

    fn step(&mut self) {
        let key = self.key();
        match self.below(100) {
            0 => self.visit_all(key),
            1 => self.rig.clock.advance(self.time_below(20)),
            2..4 => self.rig.check_bound_under_load(),
            4..6 => self.read_slowly(key),
            6..8 => self.peek(key),
            8..13 => self.remove(key),
            13..17 => self.compute(key),
            17..19 => self.insert_if_absent(key),
            19..23 => self.get_or_load(key),
            23..26 => self.get_or_insert_with(key),
            26 => self.cancel_a_load(key),
            27..29 => self.load_many(),
            29..45 => self.load(key),
            45..73 => self.insert(key),
            73 if self.rig.scenario.refresh.is_some() => self.rig.cache.refresh(key),
            74..79 if self.rig.scenario.controlled => self.control(key),
            79..81 if self.rig.scenario.tags != Tagging::None => self.invalidate_tag(key),
            81..86 if self.rig.scenario.store.is_some() => self.write_to_store(key),
            _ => self.get(key),
        }
    }

    /// The calls that take as long as the cache is large, if any.
    fn visit_all(&mut self, key: u64) {
        let cache = &self.rig.cache;
        match self.below(100) {
            0 => cache.invalidate_all(),
            1..3 => self.iterate(),
            3..5 => self.write(key, |rig, record| {
                rig.cache.invalidate_if(|_, value| value.verify().key % 64 == record.key % 64);
            }),
            5 => check!(cache.hottest(8).len() <= 8, "too many hottest keys"),
            6..10 => check!(cache.memory().total_bytes() > 0, "the cache reports no memory"),
            10..12 => _ = cache.stats(),
            12..22 => cache.run_maintenance(),
            _ => {}
        }
    }

    fn iterate(&self) {
        let expect = |key| Some(self.origin.expect(key));
        let mut unseen: Vec<_> = (0..self.rig.keys).map(expect).collect();
        for (key, value) in self.rig.cache.iter() {
            let key: u64 = *key.borrow();
            let Some(expected) = unseen[key as usize].take() else {
                fail(format_args!("a walk gives key {key} twice"))
            };
            expected.check(value.verify());
        }
    }

    /// What these return depends on the other workers. The audit checks what they leave.
    fn control(&mut self, key: u64) {
        let (cache, most) = (&self.rig.cache, self.rig.scenario.capacity);
        match self.below(100) {
            0 => _ = cache.set_capacity(most - self.below(most.div_ceil(2))),
            1..20 => _ = cache.set_lifetime(&key, self.lifetime()),
            20..60 => _ = cache.pin(&key),
            _ => _ = cache.unpin(&key),
        }
    }

    /// Each kind of time changes the size of a slot, so sizes mix.
    fn lifetime(&mut self) -> Lifetime {
        let lifetime =
            Lifetime::new().expire_after(self.rig.scenario.pace.unit() + self.time_below(200));
        match self.rig.scenario.refresh.filter(|_| self.below(2) == 0) {
            Some(age) => lifetime.refresh_after(age / 4),
            None => lifetime,
        }
    }

    fn peek(&self, key: u64) {
        let (cache, expected) = (&self.rig.cache, self.origin.expect(key));
        if let Some(value) = cache.peek(&key) {
            expected.check(value.verify());
        }
        let weight = cache.entry_info(&key).map_or(1, |info| info.weight);
        check!((1..=self.rig.scenario.capacity).contains(&weight), "key {key} weighs {weight}");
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
        let cache = &self.rig.cache;
        let loaded = if self.below(16) == 0 { cache.load_bypassing(key) } else { cache.load(key) };
        if let Ok(Some(value)) = loaded {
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

    /// Starts to lead a load or to wait for one, and gives up.
    fn cancel_a_load(&self, key: u64) {
        let expected = self.origin.expect(key);
        let mut load = pin!(self.rig.cache.get_or_load_async(&key, pending::<Result<V, Outage>>));
        match load.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(value)) => expected.check(value.verify()),
            _ => thread::yield_now(),
        }
    }

    /// Batches overlap, in any order, and repeat keys.
    fn load_many(&mut self) {
        let keys: [u64; 5] = array::from_fn(|_| self.key());
        let (cache, expected) = (&self.rig.cache, keys.map(|key| self.origin.expect(key)));
        let loaded = if self.below(2) == 0 {
            cache.load_many(&keys)
        } else {
            cache.get_or_load_many(&keys, |missing| {
                let load = |key: V::Key| {
                    let value = V::new(self.origin.current(*key.borrow()));
                    (key, value)
                };
                Ok(missing.into_iter().map(load).collect::<Vec<_>>())
            })
        };
        let Ok(values) = loaded else { return };
        check!(values.len() == keys.len(), "{keys:?} gave {} values", values.len());
        for (value, expected) in values.iter().zip(expected) {
            value.iter().for_each(|value| expected.check(value.verify()));
        }
    }

    fn insert(&mut self, near: u64) {
        let Scenario { controlled, listener, capacity, tags, .. } = self.rig.scenario;
        let is_tagged = tags != Tagging::None && self.below(2) == 0;
        let lifetime = (controlled && self.below(2) == 0).then(|| self.lifetime());
        self.write(near, |rig, record| {
            let fits = weight(&rig.scenario, record) <= capacity;
            let (key, mut value) = (record.key.into(), V::new(record));
            if fits && listener && !controlled {
                value.expect_notice();
            }
            let outcome = match lifetime {
                Some(lifetime) => rig.cache.insert_for(key, value, lifetime),
                None if is_tagged => rig.cache.insert_tagged(key, value, [tag(record.version)]),
                None => rig.cache.insert(key, value),
            };
            let right = match outcome {
                Inserted::Refused(Refusal::TooHeavy) => !fits,
                Inserted::Refused(reason) => controlled && reason == Refusal::Pinned,
                _ => fits,
            };
            check!(right, "inserting {record:?} gave {outcome:?}");
        });
    }

    fn insert_if_absent(&mut self, near: u64) {
        let (key, _) = self.writable_key(near);
        let outcome = self.rig.cache.insert_if_absent(key.into(), V::new(self.origin.current(key)));
        check!(outcome != Inserted::Replaced, "`insert_if_absent` replaced key {key}");
    }

    fn remove(&mut self, near: u64) {
        let way = self.below(3);
        self.write(near, |rig, Record { key, .. }| {
            let expected = rig.context.origin.expect(key);
            match way {
                0 => rig.cache.remove(&key).iter().for_each(|old| expected.check(old.verify())),
                1 => _ = rig.cache.invalidate(&key),
                _ => {
                    let left = rig.cache.compute(&key, |_| Change::Remove);
                    check!(left.is_none(), "a stale value: key {key} outlived its removal");
                }
            }
        });
    }

    fn invalidate_tag(&mut self, near: u64) {
        if self.rig.scenario.tags == Tagging::Derived {
            self.write(near, |rig, record| _ = rig.cache.invalidate_tag(&tag(record.key)));
        } else {
            self.rig.cache.invalidate_tag(&tag(near));
        }
    }

    fn write_to_store(&mut self, near: u64) {
        let (key, own) = self.writable_key(near);
        let record = self.origin.change(key);
        self.rig.cache.write(key, (self.below(4) != 0).then(|| V::new(record)));
        if own {
            self.origin.raise_floor(record);
        }
    }

    /// Puts back what it finds, under anyone's key. Unless that is atomic, it undoes newer writes.
    fn compute(&mut self, key: u64) {
        let (rig, expected) = (self.rig, self.origin.expect(key));
        let put = if self.below(2) == 0 { Change::Put } else { Change::Update };
        let value = rig.cache.compute(&key, |old| {
            if self.below(8) == 0 {
                thread::yield_now();
            }
            old.cloned().map_or(Change::Keep, put)
        });
        value.iter().for_each(|value| expected.check(value.verify()));
    }

    /// Changes a key in the origin, and has `tell` tell the cache.
    fn write(&mut self, near: u64, tell: impl FnOnce(&Rig<V>, Record)) {
        let (key, own) = self.writable_key(near);
        let record = self.origin.change(key);
        tell(self.rig, record);
        // An older write that is still pending outlasts whatever goes around the store.
        if own && self.rig.scenario.store != Some(Writing::Behind) {
            self.origin.raise_floor(record);
        }
    }

    /// A key in the block of `near`, and whether it is this worker's own.
    fn writable_key(&mut self, near: u64) -> (u64, bool) {
        let (workers, own) = (self.rig.workers, self.below(4) != 0);
        let place = if own { self.index } else { workers + self.below(SHARED_KEYS) };
        (near - near % (workers + SHARED_KEYS) + place, own)
    }
}
