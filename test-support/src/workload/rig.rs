//! One cache with its origin and clock, and the audits that it must pass at rest.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::clock::Clock;
use super::context::Context;
use super::payload::{CLOSING, LIVE_KEYS, LIVE_VALUES, Payload};
use super::scenario::Pace;
use super::subject::{HEAVY_ENTRIES, LIGHT_WEIGHTS, REFRESH_THREADS, Subject};
use super::worker::{SHARED_KEYS, Worker};
use super::{PATIENCE, Scenario, Tally, fail};

const THREADS_PER_CORE: usize = 4;
/// A round has this many operations for each lone insert of its audit.
const OPERATIONS_PER_LONE_INSERT: u64 = 16;
/// With a time-out, loads run on threads of the cache: by default up to this many.
const LOADER_THREADS: u64 = 256;
/// Longer than any lifetime and stale window together.
const AN_AGE: Duration = Duration::from_secs(10);

pub struct Rig<V: Payload> {
    pub scenario: Scenario,
    pub cache: Subject<V>,
    pub context: Arc<Context<V>>,
    pub clock: Clock,
    pub workers: u64,
    pub keys: u64,
}

impl<V: Payload> Rig<V> {
    pub fn new(scenario: Scenario) -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from).max(2);
        let workers = (THREADS_PER_CORE * cores) as u64;
        let keys = scenario.keys.next_multiple_of(workers + SHARED_KEYS);
        let (clock, context) = (Clock::default(), Arc::new(Context::new(scenario, keys)));
        let cache = Subject::build(scenario, &clock, &context);
        context.cache.get_or_init(|| cache.downgrade());
        Self { scenario, cache, context, clock, workers, keys }
    }

    /// The clock stands still between rounds, so that audits see a cache at rest.
    pub fn run_round(&self, seed: u64, tally: &mut Tally) {
        let each = self.scenario.operations_per_round.div_ceil(self.workers);
        if self.scenario.pace == Pace::Microseconds {
            self.clock.set_step(self.scenario.pace.unit());
        }
        thread::scope(|scope| {
            let spawn = |index| scope.spawn(move || Worker::new(self, index, seed).run(each));
            for worker in (0..self.workers).map(spawn).collect::<Vec<_>>() {
                tally.hits += worker.join().unwrap();
            }
        });
        self.clock.set_step(Duration::ZERO);
        tally.rounds += 1;
        tally.operations += each * self.workers;
        self.context.report(tally);
    }

    /// The bound may be passed only by the entries being written, of which a thread has one.
    pub fn check_bound_under_load(&self) {
        let Scenario { capacity, weighted, defences, .. } = self.scenario;
        let heaviest = if weighted { LIGHT_WEIGHTS.max(capacity / HEAVY_ENTRIES) } else { 1 };
        let loaders = if defences.time_out() { LOADER_THREADS } else { 0 };
        let (held, writers) = (self.cache.weight(), self.workers + REFRESH_THREADS + loaders);
        check!(held <= capacity + writers * heaviest, "a broken bound: {held} of {capacity}");
    }

    /// Checks that the cache keeps nothing alive but its entries, and that its structures agree.
    pub fn audit(&self) {
        self.cache.flush();
        // A reload holds a key or a value until it ends, so this also waits for the last one.
        settle(&self.scenario, || {
            if self.scenario.defences.remember_keys() {
                // Forgets the absences and failures, which hold keys.
                self.cache.invalidate_if(|_, _| false);
            }
            self.cache.run_maintenance();
            let (len, live) = (self.cache.len(), live());
            let slots: usize = self.cache.memory().classes.iter().map(|c| c.slots_used).sum();
            let counted = if V::COUNTED { len } else { 0 };
            let exact = live == (counted, counted) && slots == len && self.cache.len() == len;
            (!exact)
                .then(|| format!("{len} entries hold {slots} slots and {live:?} keys and values"))
        });
        let (held, capacity) = (self.cache.weight(), self.cache.capacity());
        check!(held <= capacity, "a broken bound: {held} of {capacity}, at rest");
        let loads = self.cache.__validate();
        check!(loads == 0, "a leak: {loads} loads are in flight, at rest");
        let (walked, len) = (self.cache.iter().count(), self.cache.len());
        let skips_stale = self.scenario.defences.keep_stale_values() && walked < len;
        check!(walked == len || skips_stale, "a walk finds {walked} of {len} entries, at rest");
    }

    /// Under load, removals soon hide a small excess. A lone writer must leave none at all.
    pub fn audit_bound(&self) {
        let inserts = self.scenario.operations_per_round / OPERATIONS_PER_LONE_INSERT;
        for key in (0..self.keys).rev().take(inserts as usize) {
            self.cache.insert(key.into(), V::new(self.context.origin.current(key)));
            let (held, capacity) = (self.cache.weight(), self.cache.capacity());
            check!(held <= capacity, "a broken bound: {held} of {capacity}, after a lone insert");
        }
    }

    /// Empties the cache, by time if its entries expire. It must have passed an audit.
    pub fn audit_emptying(&self) {
        if self.scenario.is_timed() {
            self.clock.advance(AN_AGE);
        } else {
            self.cache.invalidate_all();
        }
        let survivor = (0..self.keys).find(|key| self.cache.get(key).is_some());
        check!(survivor.is_none(), "a stale value: key {survivor:?} outlived the emptying");
        self.audit();
        let (len, pages) = (self.cache.len(), self.cache.memory().classes);
        check!(len == 0 && pages.is_empty(), "a leak: {len} entries and {pages:?} are left");
    }

    /// Drops the cache, which must drop every key and value, and its loader and listener.
    pub fn close(self) {
        let Self { scenario, cache, context, .. } = self;
        CLOSING.store(true, Relaxed);
        drop(cache);
        settle(&scenario, || {
            let (live, callbacks) = (live(), Arc::strong_count(&context) - 1);
            (live != (0, 0) || callbacks > 0).then(|| {
                format!("{live:?} keys and values and {callbacks} callbacks outlive the cache")
            })
        });
        CLOSING.store(false, Relaxed);
    }
}

fn live() -> (usize, usize) {
    (LIVE_KEYS.load(Relaxed), LIVE_VALUES.load(Relaxed))
}

/// Fails if `leak` describes one. Only a cache with threads of its own gets more than one try.
fn settle(scenario: &Scenario, leak: impl Fn() -> Option<String>) {
    let start = Instant::now();
    while let Some(leak) = leak() {
        check!(scenario.has_threads() && start.elapsed() < PATIENCE / 2, "a leak: {leak}");
        thread::yield_now();
    }
}
