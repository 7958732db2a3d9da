//! Runs random calls from several threads, and notes when each began and ended.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use cache_std::{Builder, Cache, Change, Inserted, LoadError, ManualClock};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use super::checker::{Entries, Id, Op, Step};

const KEYS: usize = 3;
const THREADS: u32 = 4;
const CALLS: u32 = 50;

thread_local! {
    static RNG: RefCell<Xoshiro256PlusPlus> = RefCell::new(Xoshiro256PlusPlus::seed_from_u64(0));
}

fn below(bound: u32) -> u32 {
    RNG.with_borrow_mut(|rng| rng.next_u32() % bound)
}

/// Gives way now and then from inside the cache's calls, so that they overlap even on one core.
pub fn dawdle() {
    if below(24) == 0 {
        thread::yield_now();
    }
}

#[derive(Debug)]
pub struct Key(usize);

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        dawdle();
        self.0 == other.0
    }
}

impl Eq for Key {}

/// A load clones its key between the miss and the claim.
impl Clone for Key {
    fn clone(&self) -> Self {
        dawdle();
        Self(self.0)
    }
}

/// On the heap, so that a read of a dropped value is likely to be a wrong one.
pub struct Value(Box<Id>);

impl Clone for Value {
    fn clone(&self) -> Self {
        dawdle();
        Self(self.0.clone())
    }
}

pub struct Run {
    cache: Cache<Key, Value>,
    clock: ManualClock,
    entries: Entries,
    /// Orders the starts and ends of all threads' calls.
    moments: AtomicU64,
}

impl Run {
    pub fn new(settings: Builder<Key, Value>, entries: Entries) -> Self {
        let clock = ManualClock::new();
        let cache = settings.clock(clock.clone()).build().unwrap();
        Self { cache, clock, entries, moments: AtomicU64::new(0) }
    }

    /// The history of each key.
    pub fn record(&self, seed: u64) -> [Vec<Step>; KEYS] {
        let start = Barrier::new(THREADS as usize);
        let work = |thread: u32| {
            RNG.set(Xoshiro256PlusPlus::seed_from_u64(seed << 8 | u64::from(thread)));
            let mut log = Vec::new();
            start.wait();
            (thread * CALLS..(thread + 1) * CALLS).for_each(|id| self.call(id, &mut log));
            log
        };
        let mut histories = [const { Vec::new() }; KEYS];
        thread::scope(|scope| {
            let threads: Vec<_> = (0..THREADS).map(|n| scope.spawn(move || work(n))).collect();
            for (key, step) in threads.into_iter().flat_map(|thread| thread.join().unwrap()) {
                histories[key].push(step);
            }
        });
        assert_eq!(self.cache.__validate(), 0);
        histories.iter_mut().for_each(|history| history.sort_by_key(|step| step.start));
        histories
    }

    fn moment(&self) -> u64 {
        self.moments.fetch_add(1, SeqCst)
    }

    fn call(&self, id: Id, log: &mut Vec<(usize, Step)>) {
        let (cache, key) = (&self.cache, below(KEYS as u32) as usize);
        let mut start = self.moment();
        let op = match below(40) {
            // A clear revokes loads and removes entries at different moments, which to one key can
            // look like a clear and then an eviction.
            0 if self.entries == Entries::MayVanish => {
                cache.invalidate_all();
                let end = self.moment();
                let steps = [Op::Clear, Op::RevokeLoads].map(|op| Step { start, end, op });
                return log.extend((0..KEYS).flat_map(|key| steps.map(|step| (key, step))));
            }
            1 => return cache.run_maintenance(),
            2..5 => {
                // Other keys evict ours, or make the table grow under its readers.
                for other in 0..4 {
                    cache.insert(Key(KEYS + 4 * id as usize + other), Value(Box::new(id)));
                }
                return self.clock.advance(Duration::from_millis(1));
            }
            5..11 => {
                let inserted = cache.insert(Key(key), Value(Box::new(id)));
                Op::Insert { value: id, replaced: inserted == Inserted::Replaced }
            }
            11..18 => Op::Invalidate { found: cache.invalidate(&Key(key)) },
            18..30 => {
                let mut landing = None;
                let result = cache.get_or_load(&Key(key), || {
                    log.push((key, Step { start, end: self.moment(), op: Op::Claim(id) }));
                    if below(2) == 0 {
                        thread::yield_now();
                    }
                    let succeeds = below(5) > 0;
                    landing = Some(if succeeds { Op::Fill(id) } else { Op::Fail(id) });
                    start = self.moment();
                    if succeeds { Ok(Value(Box::new(id))) } else { Err(id) }
                });
                let (own, shared) = match result {
                    Ok(Value(id)) => (Op::Fill(*id), Op::Share(*id)),
                    Err(LoadError::Failed(id)) => (Op::Fail(*id), Op::ShareFailure(*id)),
                    Err(error) => panic!("{error}"),
                };
                assert!(landing.is_none_or(|op| op == own), "a leader got another's result");
                landing.unwrap_or(shared)
            }
            // A compute that keeps losing stops loads from being stored, which looks like eviction.
            30..34 if self.entries == Entries::MayVanish => {
                let mut seen = None;
                let left = cache.compute(&Key(key), |old| {
                    seen = old.map(|value| *value.0);
                    dawdle();
                    Change::Put(Value(Box::new(id)))
                });
                assert_eq!(left.map(|value| *value.0), Some(id), "a compute gives its own value");
                Op::Compute { seen, value: id }
            }
            _ => Op::Get(cache.get(&Key(key)).map(|value| *value.0)),
        };
        log.push((key, Step { start, end: self.moment(), op }));
    }
}
