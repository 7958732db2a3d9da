//! One cache with its origin and clock, and the audits that it must pass at rest.

use std::borrow::Borrow;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use cache_std::{Cache, LoadingCache, ManualClock, RemovalCause, WeakLoadingCache};

use super::origin::{Origin, Outage};
use super::payload::{CLOSING, LIVE_KEYS, LIVE_VALUES, Payload, Record};
use super::worker::{SHARED_KEYS, Worker};
use super::{PATIENCE, Scenario, Tally, fail};

const OPERATIONS_PER_ROUND: u64 = 32_000;
const LONE_INSERTS: usize = 2_000;
const THREADS_PER_CORE: usize = 4;
const REFRESH_THREADS: u64 = 2;
/// Short enough to fill up.
const REFRESH_QUEUE: usize = 32;

pub struct Rig<V: Payload> {
    pub scenario: &'static Scenario,
    pub cache: LoadingCache<V::Key, V, Outage>,
    pub context: Arc<Context<V>>,
    pub clock: ManualClock,
    pub workers: u64,
    pub keys: u64,
}

/// What the cache's callbacks need.
pub struct Context<V: Payload> {
    pub origin: Origin,
    cache: OnceLock<WeakLoadingCache<V::Key, V, Outage>>,
    loads: AtomicU64,
    reloads: AtomicU64,
    notices: AtomicU64,
    evictions: AtomicU64,
    expiries: AtomicU64,
}

struct Loader<V: Payload>(Arc<Context<V>>);

impl<V: Payload> cache_std::Loader<V::Key, V> for Loader<V> {
    type Error = Outage;

    fn load(&self, key: &V::Key) -> Result<Option<V>, Outage> {
        self.0.loads.fetch_add(1, Relaxed);
        Ok(self.0.origin.query(*key.borrow())?.map(V::new))
    }

    fn reload(&self, key: &V::Key, old: &V) -> Result<Option<V>, Outage> {
        let (key, old) = (*key.borrow(), old.verify());
        check!(old.key == key, "a wrong value: key {key} is reloaded from {old:?}");
        self.0.reloads.fetch_add(1, Relaxed);
        Ok(self.0.origin.query(key)?.map(V::new))
    }
}

impl<V: Payload> Context<V> {
    fn on_removal(&self, scenario: &Scenario, key: u64, value: &V, cause: RemovalCause) {
        let record = value.verify();
        check!(record.key == key, "a wrong value: key {key} is reported with {record:?}");
        if cause == RemovalCause::Expired {
            check!(scenario.can_expire(), "{record:?} expired with no lifetime");
            self.expiries.fetch_add(1, Relaxed);
        } else if cause == RemovalCause::Evicted {
            self.evictions.fetch_add(1, Relaxed);
        }
        value.take_notice();
        // A listener may use the cache, and its value must outlast that.
        if self.notices.fetch_add(1, Relaxed).is_multiple_of(32)
            && let Some(cache) = self.cache.get().and_then(WeakLoadingCache::upgrade)
        {
            cache.invalidate(&(key ^ 1));
            check!(value.verify() == record, "{record:?} changed during its notice");
        }
    }
}

impl<V: Payload> Rig<V> {
    pub fn new(scenario: &'static Scenario) -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from).max(2);
        let workers = (THREADS_PER_CORE * cores) as u64;
        let keys = scenario.keys.next_multiple_of(workers + SHARED_KEYS);
        let clock = ManualClock::new();
        let context = Arc::new(Context {
            origin: Origin::new(keys),
            cache: OnceLock::new(),
            loads: AtomicU64::new(0),
            reloads: AtomicU64::new(0),
            notices: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
            expiries: AtomicU64::new(0),
        });
        let mut builder = Cache::<V::Key, V>::builder()
            .clock(clock.clone())
            .load_with(Loader(Arc::clone(&context)))
            .refresh_threads(REFRESH_THREADS as usize)
            .refresh_queue(REFRESH_QUEUE);
        builder = if scenario.weighted {
            builder.max_weight(scenario.capacity, |_, value| weight(scenario, value.verify()))
        } else {
            builder.max_entries(scenario.capacity)
        };
        if let Some(lifetime) = scenario.lifetime {
            builder = builder.expire_after_write(lifetime);
        }
        if let Some(idle) = scenario.idle {
            builder = builder.expire_after_access(idle);
        }
        if let Some(age) = scenario.refresh {
            builder = builder.refresh_after_write(age);
        }
        if scenario.controlled {
            builder = builder.record_stats();
        }
        if scenario.short_lived {
            builder = builder.maintenance_interval(Duration::from_millis(2));
        }
        if scenario.listener {
            let context = Arc::clone(&context);
            builder = builder.on_removal(move |key, value, cause| {
                context.on_removal(scenario, *key.borrow(), value, cause);
            });
        }
        let cache = builder.build().unwrap();
        context.cache.get_or_init(|| cache.downgrade());
        Self { scenario, cache, context, clock, workers, keys }
    }

    pub fn run_round(&self, seed: u64, tally: &mut Tally) {
        let each = OPERATIONS_PER_ROUND / self.workers;
        thread::scope(|scope| {
            let spawn = |index| scope.spawn(move || Worker::new(self, index, seed).run(each));
            for worker in (0..self.workers).map(spawn).collect::<Vec<_>>() {
                tally.hits += worker.join().unwrap();
            }
        });
        tally.rounds += 1;
        tally.operations += each * self.workers;
        tally.loads += self.context.loads.swap(0, Relaxed);
        tally.reloads += self.context.reloads.swap(0, Relaxed);
        tally.evictions += self.context.evictions.swap(0, Relaxed);
        tally.expiries += self.context.expiries.swap(0, Relaxed);
    }

    /// The bound may be passed only by the entries being written, of which a thread has one.
    pub fn check_bound_under_load(&self) {
        let Scenario { capacity, weighted, .. } = *self.scenario;
        let heaviest = if weighted { capacity / HEAVY_ENTRIES } else { 1 };
        let (held, writers) = (self.cache.weight(), self.workers + REFRESH_THREADS);
        check!(held <= capacity + writers * heaviest, "a broken bound: {held} of {capacity}");
    }

    /// Checks that the cache keeps nothing alive but its entries, and that its structures agree.
    pub fn audit(&self) {
        // A reload holds a key or a value until it ends, so this also waits for the last one.
        settle(self.scenario, || {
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
        check!(walked == len, "a walk finds {walked} of {len} entries, at rest");
    }

    /// Under load, removals soon hide a small excess. A lone writer must leave none at all.
    pub fn audit_bound(&self) {
        for key in (0..self.keys).rev().take(LONE_INSERTS) {
            self.cache.insert(key.into(), V::new(self.context.origin.current(key)));
            let (held, capacity) = (self.cache.weight(), self.cache.capacity());
            check!(held <= capacity, "a broken bound: {held} of {capacity}, after a lone insert");
        }
    }

    /// Empties the cache, by time if its entries expire. It must have passed an audit.
    pub fn audit_emptying(&self) {
        match self.scenario.lifetime.or(self.scenario.idle) {
            Some(lifetime) => self.clock.advance(2 * lifetime),
            None => self.cache.invalidate_all(),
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
        settle(scenario, || {
            let (live, callbacks) = (live(), Arc::strong_count(&context) - 1);
            (live != (0, 0) || callbacks > 0).then(|| {
                format!("{live:?} keys and values and {callbacks} callbacks outlive the cache")
            })
        });
        CLOSING.store(false, Relaxed);
    }
}

/// This many of the heaviest entries fill a weighted cache.
const HEAVY_ENTRIES: u64 = 32;

/// Most entries are light. A few evict dozens of others, and a few do not fit at all.
pub fn weight(scenario: &Scenario, record: Record) -> u64 {
    match record.checksum() >> 8 & 0xFF {
        _ if !scenario.weighted => 1,
        0 => scenario.capacity + 1,
        1 | 2 => scenario.capacity / HEAVY_ENTRIES,
        draw => 1 + draw % 32,
    }
}

fn live() -> (usize, usize) {
    (LIVE_KEYS.load(Relaxed), LIVE_VALUES.load(Relaxed))
}

/// Fails if `leak` describes one. Only a cache with threads of its own gets more than one try.
fn settle(scenario: &Scenario, leak: impl Fn() -> Option<String>) {
    let start = Instant::now();
    while let Some(leak) = leak() {
        check!(scenario.refresh.is_some() && start.elapsed() < PATIENCE / 2, "a leak: {leak}");
        thread::yield_now();
    }
}
