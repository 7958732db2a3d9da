//! Reloads in the background: callers keep the old value while one runs.

use std::cell::Cell;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use cache_std::RemovalCause::{Expired, Explicit, Replaced};
use cache_std::{
    Builder, Cache, DefaultHashBuilder, Loader, LoadingCache, ManualClock, OnThreads, WithLoader,
};
use test_support::{
    Census, Counted, Key, NANO, Notices, SECOND, Site, eventually, explode, fire, hooked, receive,
    spawn_waiter, watchdog,
};

const AGE: Duration = Duration::from_secs(60);
const LIFETIME: Duration = Duration::from_secs(3_600);
const OLD: u64 = 10;
const NEW: u64 = 20;
/// What a miss loads.
const LOADED: u64 = 30;
/// The keys that [`Rig::settle`] uses up.
const MARKERS: std::ops::Range<u64> = 1_000..1_100;

type Write = fn(&Cache<Key, u64>);
type Answer = Result<Option<u64>, ()>;

/// A reload that is running. It panics if this is dropped unanswered.
struct Reload {
    key: u64,
    old: u64,
    reply: Sender<Answer>,
}

impl Reload {
    fn answer(self, answer: Answer) {
        self.reply.send(answer).unwrap();
    }
}

/// Hands each reload to the test.
struct Puppet(Sender<Reload>);

impl Loader<Key, u64> for Puppet {
    type Error = ();

    fn load(&self, _: &Key) -> Answer {
        Ok(Some(LOADED))
    }

    fn reload(&self, key: &Key, &old: &u64) -> Answer {
        let (reply, answer) = channel();
        let _ = self.0.send(Reload { key: key.0, old, reply });
        answer.recv().unwrap_or_else(|_| explode())
    }
}

type Settings = Builder<Key, u64, DefaultHashBuilder, WithLoader<Key, OnThreads<Key, u64, ()>>>;

/// A cache with one refresh thread, in which keys 0 to 9 hold `OLD` and have just come due.
struct Rig {
    cache: LoadingCache<Key, u64, ()>,
    clock: ManualClock,
    notices: Notices<u64, u64>,
    reloads: Receiver<Reload>,
    marker: Cell<u64>,
}

impl Rig {
    fn new() -> Self {
        Self::with(|settings| settings)
    }

    fn with(adjust: impl FnOnce(Settings) -> Settings) -> Self {
        let (clock, notices, (puppet, reloads)) = (ManualClock::new(), Notices::new(), channel());
        let log = notices.clone();
        let settings = Cache::<Key, u64>::builder()
            .max_entries(500)
            .expire_after_write(LIFETIME)
            .clock(clock.clone())
            .on_removal(move |key, value, cause| {
                fire(Site::Listener);
                if !MARKERS.contains(&key.0) {
                    log.push((key.0, *value, cause));
                }
            })
            .load_with(Puppet(puppet))
            .refresh_after_write(AGE)
            .refresh_threads(1);
        let cache = adjust(settings).build().unwrap();
        (0..10).chain(MARKERS).for_each(|key| _ = cache.insert(Key(key), OLD));
        clock.advance(AGE);
        Self { cache, clock, notices, reloads, marker: Cell::new(MARKERS.start) }
    }

    fn load(&self, key: u64) -> Option<u64> {
        self.cache.load(&Key(key)).unwrap()
    }

    fn get(&self, key: u64) -> Option<u64> {
        self.cache.get(&Key(key))
    }

    /// Asks for a key that is due, and returns its reload.
    #[track_caller]
    fn start(&self, key: u64) -> Reload {
        let old = self.load(key);
        let reload = receive(&self.reloads);
        assert_eq!((reload.key, Some(reload.old)), (key, old), "another reload came first");
        reload
    }

    /// Waits for the answered reloads to end, and checks that no others were queued, by sending
    /// one more through the only thread.
    #[track_caller]
    fn settle(&self) {
        self.start(self.marker.replace(self.marker.get() + 1)).answer(Err(()));
    }

    /// Like `settle`, but works after the markers have been cleared away.
    fn settle_after_clear(&self) {
        self.cache.insert(Key(self.marker.get()), OLD);
        self.clock.advance(AGE);
        self.settle();
    }
}

#[test]
fn callers_keep_the_old_value_until_one_reload_replaces_it() {
    let rig = Rig::new();
    let reload = rig.start(1);
    assert!((0..100).all(|_| rig.load(1) == Some(OLD)));
    reload.answer(Ok(Some(NEW)));
    rig.settle();
    assert_eq!((rig.load(1), rig.notices.take()), (Some(NEW), vec![(1, OLD, Replaced)]));
    rig.settle();
}

#[test]
fn an_entry_comes_due_exactly_at_its_age() {
    let rig = Rig::new();
    rig.cache.insert(Key(1), NEW);
    rig.clock.advance(AGE - NANO);
    assert_eq!(rig.load(1), Some(NEW));
    rig.settle();
    rig.clock.advance(NANO);
    assert_eq!(rig.start(1).old, NEW);
}

#[test]
fn a_plain_read_neither_loads_nor_starts_a_refresh() {
    let rig = Rig::new();
    assert_eq!((rig.get(1), rig.cache.read(&Key(1), |value| *value)), (Some(OLD), Some(OLD)));
    rig.cache.run_maintenance();
    assert_eq!(rig.get(50), None);
    rig.settle();
}

#[test]
fn a_reloaded_value_gets_a_full_lifetime() {
    let rig = Rig::new();
    rig.start(1).answer(Ok(Some(NEW)));
    rig.settle();
    rig.clock.advance(LIFETIME - NANO);
    assert_eq!(rig.get(1), Some(NEW));
    rig.clock.advance(NANO);
    assert_eq!(rig.get(1), None);
}

#[test]
fn a_reload_that_outlasts_the_interval_runs_alone_and_refreshing_goes_on() {
    // Five of these are too short for the reload to be overdue.
    let interval = AGE / 20;
    let rig = Rig::with(|settings| settings.refresh_after_write(interval));
    let slow = rig.start(1);
    for _ in 0..5 {
        rig.clock.advance(interval);
        assert_eq!(rig.load(1), Some(OLD));
    }
    slow.answer(Ok(Some(NEW)));
    rig.settle();
    rig.clock.advance(AGE);
    assert_eq!(rig.start(1).old, NEW);
}

#[test]
fn an_absent_reload_removes_the_entry() {
    let rig = Rig::new();
    rig.start(1).answer(Ok(None));
    rig.settle();
    assert_eq!((rig.get(1), rig.notices.take()), (None, vec![(1, OLD, Explicit)]));
}

#[test]
fn a_reload_that_is_too_heavy_removes_the_old_value() {
    let clock = ManualClock::new();
    let builder = Cache::builder().max_weight(10, |_, weight| *weight).clock(clock.clone());
    let builder = builder.loader(|_: &u64| Ok::<_, ()>(Some(11))).refresh_after_write(AGE);
    let cache = builder.build().unwrap();
    cache.insert(1, 5);
    clock.advance(AGE);
    assert_eq!(cache.load(&1), Ok(Some(5)));
    eventually(|| cache.get(&1).is_none());
}

#[test]
fn failed_reloads_back_off_and_the_old_value_still_dies_on_time() {
    let fail: fn(Reload) = |reload| reload.answer(Err(()));
    let panic: fn(Reload) = drop;
    for end in [fail, panic] {
        let (rig, mut elapsed) = (Rig::new(), AGE);
        for delay in [1, 2, 4, 8, 16, 32, 60, 60].map(Duration::from_secs) {
            end(rig.start(1));
            rig.settle();
            rig.clock.advance(delay - NANO);
            assert_eq!(rig.load(1), Some(OLD));
            rig.settle();
            rig.clock.advance(NANO);
            elapsed += delay;
        }
        rig.clock.advance(LIFETIME - elapsed - NANO);
        assert_eq!((rig.get(1), rig.notices.take()), (Some(OLD), vec![]));
        rig.clock.advance(NANO);
        assert_eq!((rig.get(1), rig.load(1)), (None, Some(LOADED)));
        assert!(rig.notices.take().contains(&(1, OLD, Expired)));
    }
}

#[test]
fn a_success_resets_the_back_off() {
    let rig = Rig::new();
    for answer in [Err(()), Err(()), Err(()), Ok(Some(NEW))] {
        rig.start(1).answer(answer);
        rig.settle();
        rig.clock.advance(AGE);
    }
    rig.start(1).answer(Err(()));
    rig.settle();
    rig.clock.advance(SECOND);
    assert_eq!(rig.start(1).old, NEW);
}

/// Each kind of write to key 1, and what it leaves.
const WRITES: [(Write, Option<u64>); 3] = [
    (|cache| _ = cache.invalidate(&Key(1)), None),
    (|cache| _ = cache.insert(Key(1), 99), Some(99)),
    (Cache::invalidate_all, None),
];

#[test]
fn a_write_beats_a_running_reload_however_that_ends() {
    for (write, left) in WRITES {
        for answer in [Ok(Some(NEW)), Ok(None), Err(())] {
            let rig = Rig::new();
            let reload = rig.start(1);
            write(&rig.cache);
            reload.answer(answer);
            rig.settle_after_clear();
            assert_eq!(rig.get(1), left);
        }
    }
}

#[test]
fn a_write_cancels_a_queued_reload() {
    for (write, left) in WRITES {
        let rig = Rig::new();
        let blocker = rig.start(2);
        assert_eq!(rig.load(1), Some(OLD));
        write(&rig.cache);
        blocker.answer(Err(()));
        rig.settle_after_clear();
        assert_eq!(rig.get(1), left);
    }
}

#[test]
fn a_reload_of_a_value_that_invalidate_all_then_removes_is_not_stored() {
    let rig = Rig::new();
    let (cache, (report, started)) = (rig.cache.clone(), channel());
    let mut report = Some(report);
    // The first notice comes when the sweep has begun, and has yet to reach most entries.
    let hook = move |site| {
        if site == Site::Listener
            && let Some(report) = report.take()
        {
            let key = MARKERS.skip(1).find(|&key| cache.get(&Key(key)).is_some());
            report.send(key.inspect(|&key| _ = cache.load(&Key(key)))).unwrap();
        }
    };
    hooked(hook, || rig.cache.invalidate_all());
    let key = receive(&started).expect("the sweep takes several steps");

    rig.cache.insert(Key(1), OLD);
    rig.clock.advance(AGE);
    rig.load(1);
    // The reload may or may not have left the queue in time to run.
    let first = receive(&rig.reloads);
    if first.key == key {
        first.answer(Ok(Some(NEW)));
        assert_eq!(receive(&rig.reloads).key, 1);
    }
    assert_eq!(rig.get(key), None);
}

#[test]
fn a_reload_is_given_the_value_that_it_will_replace() {
    let rig = Rig::new();
    let (cache, clock, mut armed) = (rig.cache.clone(), rig.clock.clone(), true);
    // The caller stalls after its hit, for long enough that a newer value comes due as well.
    let stall = move |site| {
        if site == Site::KeyClone && std::mem::take(&mut armed) {
            cache.insert(Key(1), NEW);
            clock.advance(AGE);
        }
    };
    assert_eq!(hooked(stall, || rig.load(1)), Some(OLD));
    assert_eq!(rig.load(1), Some(NEW));
    assert_eq!(receive(&rig.reloads).old, NEW);
}

#[test]
fn a_caller_that_misses_joins_a_running_reload_and_overtakes_a_queued_one() {
    let rig = Rig::new();
    rig.clock.advance(LIFETIME - AGE - NANO);
    let running = rig.start(1);
    assert_eq!(rig.load(2), Some(OLD));
    rig.clock.advance(NANO);
    rig.cache.run_maintenance();

    let [joiner, overtaker] = [(); 2].map(|()| rig.cache.clone());
    assert_eq!(watchdog(move || overtaker.load(&Key(2))), Ok(Some(LOADED)));
    let waiter = spawn_waiter(move || joiner.load(&Key(1)));
    running.answer(Ok(Some(NEW)));
    assert_eq!(waiter.join(), Ok(Some(NEW)));
    rig.settle_after_clear();
    assert_eq!((rig.get(1), rig.get(2)), (Some(NEW), Some(LOADED)));
}

#[test]
fn the_queue_is_bounded_and_an_entry_that_found_no_place_stays_due() {
    let rig = Rig::with(|settings| settings.refresh_queue(3));
    let mut running = rig.start(0);
    assert!((1..10).all(|key| rig.load(key) == Some(OLD)));
    assert_eq!(rig.cache.__validate(), 1 + 3);
    for key in 1..=3 {
        running.answer(Ok(Some(NEW)));
        running = receive(&rig.reloads);
        assert_eq!(running.key, key);
    }
    running.answer(Ok(Some(NEW)));
    rig.settle();
    assert_eq!(rig.start(9).old, OLD);
}

#[test]
fn as_many_reloads_run_at_once_as_there_are_threads() {
    let rig = Rig::with(|settings| settings.refresh_threads(3));
    assert!((0..10).all(|key| rig.load(key) == Some(OLD)));
    let mut running: Vec<_> = (0..3).map(|_| receive(&rig.reloads)).collect();
    for _ in 3..10 {
        assert!(rig.reloads.try_recv().is_err());
        running.remove(0).answer(Ok(Some(NEW)));
        running.push(receive(&rig.reloads));
    }
}

#[test]
fn dropping_the_cache_neither_waits_for_a_hung_reload_nor_runs_the_queued_ones() {
    let rig = Rig::new();
    let hung = rig.start(1);
    assert_eq!(rig.load(2), Some(OLD));
    let Rig { cache, reloads, notices, .. } = rig;
    let weak = Cache::downgrade(&cache);
    watchdog(move || drop(cache));
    assert!(weak.upgrade().is_none(), "the reload keeps the entries alive");
    hung.answer(Ok(Some(NEW)));
    // The channel closes when the loader is dropped.
    assert_eq!(watchdog(move || reloads.iter().count()), 0);
    assert_eq!(notices.take(), []);
}

#[test]
fn the_last_handle_may_be_dropped_on_a_refresh_thread() {
    for site in [Site::Loader, Site::Listener] {
        let (census, clock, (report, dropped_on)) =
            (Census::default(), ManualClock::new(), channel());
        let last = Arc::new(Mutex::new(None::<LoadingCache<u64, Counted, ()>>));
        let (slot, values) = (Arc::clone(&last), census.clone());
        let drop_at = move |here| {
            if here == site {
                drop(slot.lock().unwrap().take());
                report.send(thread::current().id()).unwrap();
            }
        };
        let in_listener = drop_at.clone();
        let cache = Cache::builder()
            .max_entries(10)
            .clock(clock.clone())
            .on_removal(move |_, _, _| in_listener(Site::Listener))
            .loader(move |_| {
                drop_at(Site::Loader);
                Ok(Some(values.value(NEW)))
            })
            .refresh_after_write(AGE);
        {
            let mut last = last.lock().unwrap();
            let cache = last.insert(cache.build().unwrap());
            (0..5).for_each(|key| _ = cache.insert(key, census.value(OLD)));
            clock.advance(AGE);
            assert_eq!(cache.load(&1).unwrap().unwrap().id, OLD);
        }
        assert_ne!(receive(&dropped_on), thread::current().id());
        eventually(|| census.live() == 0);
    }
}
