//! Random claims, refreshes and writes, with tickets ended in any order, against a plain map.
//!
//! The model learns of evictions from the listener, and predicts everything else.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use cache_core::Reload::IfDue;
use cache_core::{Claim, Config, RemovalCause, Ticket};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use crate::support::{Cache, Landed, Spin, Time, Waiter, end, timed};

const SEEDS: u64 = 150;
const STEPS: u64 = 500;
const REFRESH: u64 = 10;
const LIFETIME: u64 = 60;

#[derive(Clone, Copy)]
struct Entry {
    value: u64,
    written: u64,
    /// After a failed reload it is due at a time that the model does not predict.
    backed_off: bool,
}

struct Load<'c> {
    ticket: Ticket<'c, u64, u64, Spin>,
    queued: bool,
    revoked: bool,
    waiters: Vec<Waiter>,
}

struct Model<'c> {
    cache: &'c Cache,
    time: Time,
    notices: Receiver<(u64, u64, RemovalCause)>,
    entries: HashMap<u64, Entry>,
    loads: Vec<Load<'c>>,
}

impl<'c> Model<'c> {
    fn age(&self, entry: Entry) -> u64 {
        self.time.nanos() - entry.written
    }

    fn live(&self, key: u64) -> Option<Entry> {
        self.entries.get(&key).copied().filter(|&entry| self.age(entry) < LIFETIME)
    }

    fn valid_load(&mut self, key: u64) -> Option<&mut Load<'c>> {
        self.loads.iter_mut().find(|load| !load.revoked && *load.ticket.key() == key)
    }

    /// Checks the notices so far. `cause_for` says how the call was to remove a key, if at all.
    fn settle(&mut self, cause_for: impl Fn(u64) -> Option<RemovalCause>, may_evict: bool) {
        let full = self.entries.len() as u64 == self.cache.capacity();
        while let Ok((key, value, cause)) = self.notices.try_recv() {
            let evicted = (may_evict && full).then_some(RemovalCause::Evicted);
            let expected = match self.live(key) {
                Some(_) => cause_for(key).or(evicted),
                None => Some(RemovalCause::Expired),
            };
            assert_eq!(Some(cause), expected, "key {key}");
            assert_eq!(self.entries.remove(&key).map(|entry| entry.value), Some(value));
        }
        assert!(self.entries.keys().all(|&key| cause_for(key).is_none()), "a notice is missing");
    }

    /// Follows a call that wrote `value` to `key`, or removed it.
    fn wrote(&mut self, key: u64, value: Option<u64>) {
        let cause = if value.is_some() { RemovalCause::Replaced } else { RemovalCause::Explicit };
        let adds = value.is_some() && !self.entries.contains_key(&key);
        self.settle(|other| (other == key).then_some(cause), adds);
        if let Some(value) = value {
            self.entries
                .insert(key, Entry { value, written: self.time.nanos(), backed_off: false });
        }
        if let Some(load) = self.valid_load(key) {
            load.revoked = true;
        }
    }

    fn claim(&mut self, key: u64) {
        let (live, loading) = (self.live(key), self.valid_load(key).is_some());
        match self.cache.claim(&key) {
            Claim::Hit(value) => {
                let entry = live.expect("a hit without a live entry");
                assert_eq!(value, entry.value);
                assert!(self.age(entry) < REFRESH || entry.backed_off || loading, "it is due");
            }
            Claim::Due(value) => {
                let entry = live.expect("a hit without a live entry");
                assert!(value == entry.value && self.age(entry) >= REFRESH);
                let ticket = self.cache.claim_refresh(key, IfDue);
                assert_eq!(ticket.is_none(), loading);
                let load = |ticket| Load { ticket, queued: true, revoked: false, waiters: vec![] };
                self.loads.extend(ticket.map(load));
            }
            Claim::Load(ticket) => {
                assert!(live.is_none());
                if let Some(overtaken) = self.valid_load(key) {
                    assert!(overtaken.queued, "two loads at once");
                    overtaken.revoked = true;
                }
                self.loads.push(Load { ticket, queued: false, revoked: false, waiters: vec![] });
            }
            Claim::Wait(flight) => {
                let load = self.valid_load(key).expect("a wait for a revoked load");
                assert!(live.is_none() && !load.queued && flight.id() == load.ticket.id());
                load.waiters.push(Waiter::new(flight));
            }
        }
    }

    /// Starts a load that is queued, or ends one that is running.
    fn advance_load(&mut self, index: usize, ending: Landed) {
        let Load { ticket, queued, revoked, mut waiters } = self.loads.swap_remove(index);
        if queued && ending != Landed::Abandoned {
            let started = ticket.start();
            assert_eq!(started.is_none(), revoked);
            let load = |ticket| Load { ticket, queued: false, revoked, waiters };
            return self.loads.extend(started.map(load));
        }
        let key = *ticket.key();
        assert!(waiters.iter_mut().all(|waiter| waiter.outcome().is_none()));
        end(ticket, ending);
        assert!(waiters.iter_mut().all(|waiter| waiter.outcome() == Some(ending)));
        match ending {
            Landed::Loaded(value) if revoked => {
                assert_eq!(self.notices.try_recv(), Ok((key, value, RemovalCause::NotStored)));
            }
            _ if revoked => {}
            Landed::Loaded(value) => self.wrote(key, Some(value)),
            Landed::Absent => self.wrote(key, None),
            Landed::Failed(_) => _ = self.entries.entry(key).and_modify(|e| e.backed_off = true),
            Landed::Abandoned => {}
        }
    }

    fn step(&mut self, key: u64, value: u64, mut below: impl FnMut(u64) -> u64) {
        match below(100) {
            0 => {
                self.cache.invalidate_all();
                self.settle(|_| Some(RemovalCause::Explicit), false);
                self.loads.iter_mut().for_each(|load| load.revoked = true);
            }
            1..4 => self.cache.run_maintenance(),
            4..16 => self.time.advance(below(2 * REFRESH)),
            16..21 => {
                assert_eq!(self.cache.invalidate(&key), self.live(key).is_some());
                self.wrote(key, None);
            }
            21..30 => {
                self.cache.insert(key, value).unwrap();
                self.wrote(key, Some(value));
            }
            30..55 if !self.loads.is_empty() => {
                let others = [Landed::Absent, Landed::Failed(value), Landed::Abandoned];
                let ending = others.get(below(7) as usize).copied();
                let index = below(self.loads.len() as u64) as usize;
                self.advance_load(index, ending.unwrap_or(Landed::Loaded(value)));
            }
            _ => self.claim(key),
        }
        self.settle(|_| None, false);
        assert_eq!(self.cache.get(&key), self.live(key).map(|entry| entry.value));
        assert_eq!(self.cache.len(), self.entries.len());
    }
}

#[test]
fn claims_agree_with_a_plain_map() {
    for seed in 0..std::env::var("MODEL_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap()) {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut below = move |bound| rng.next_u64() % bound;
        let (capacity, shards, keys) = (1 + below(12), 1 << below(4), 1 + below(12));
        // The harness shows this only on a failure.
        println!("seed {seed}: capacity {capacity}, {shards} shards, {keys} keys");
        let (time, (notify, notices)) = (Time::default(), channel());
        let config = Config::new()
            .max_entries(capacity)
            .shards(shards)
            .expire_after_write(Duration::from_nanos(LIFETIME))
            .refresh_after_write(Duration::from_nanos(REFRESH))
            .on_removal(move |&key, &value, cause| notify.send((key, value, cause)).unwrap());
        let cache = &timed(config, &time);
        let mut model = Model { cache, time, notices, entries: HashMap::new(), loads: Vec::new() };
        for step in 0..STEPS {
            model.step(below(keys), step, &mut below);
            if step % 16 == 0 {
                assert_eq!(cache.__validate(), model.loads.len());
            }
        }
        drop(model);
        assert_eq!(cache.__validate(), 0);
    }
}
