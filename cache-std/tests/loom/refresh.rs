//! The refresh pool against callers. loom fails an execution in which a worker never ends.

use std::convert::Infallible;
use std::time::Duration;

use cache_std::{Cache, Loader, LoadingCache, ManualClock};
use loom::sync::mpsc::{Receiver, Sender, channel};
use loom::sync::{Arc, Mutex};
use test_support::models::explore::{Value, model, reach, reach_if};

const AGE: Duration = Duration::from_secs(1);

/// A load gives 50, and a reload one more than it had. Each reload reports its key, and the end of
/// the origin, which comes after the cache's and its jobs', reports `None`.
struct Origin(Sender<Option<u32>>);

impl Loader<u32, Value> for Origin {
    type Error = Infallible;

    fn load(&self, _: &u32) -> Result<Option<Value>, Infallible> {
        Ok(Some(Value::new(50)))
    }

    fn reload(&self, key: &u32, old: &Value) -> Result<Option<Value>, Infallible> {
        self.0.send(Some(*key)).unwrap();
        Ok(Some(Value::new(old.get() + 1)))
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        let _ = self.0.send(None);
    }
}

/// A cache with one worker, in which keys 1 to `keys` hold 10 and are due.
struct Fixture {
    cache: LoadingCache<u32, Value, Infallible>,
    clock: ManualClock,
    reloads: Receiver<Option<u32>>,
}

impl Fixture {
    fn new(keys: u32) -> Self {
        let (clock, (report, reloads)) = (ManualClock::new(), channel());
        let cache = Cache::builder()
            .max_entries(10)
            .clock(clock.clone())
            .load_with(Origin(report))
            .refresh_after_write(AGE)
            .refresh_threads(1)
            .build()
            .unwrap();
        (1..=keys).for_each(|key| _ = cache.insert(key, Value::new(10)));
        clock.advance(AGE);
        Self { cache, clock, reloads }
    }

    fn load(&self, key: u32) -> u32 {
        self.cache.load(&key).unwrap().expect("every key exists").get()
    }

    /// Drops the cache, waits for its jobs to end, and counts the reloads not yet received.
    fn end(self) -> usize {
        drop(self.cache);
        std::iter::from_fn(|| self.reloads.recv().unwrap()).count()
    }
}

#[test]
fn the_last_handle_may_go_at_any_point_of_a_reload() {
    model(&["reloaded", "discarded"], || {
        let fixture = Fixture::new(1);
        assert_eq!(fixture.load(1), 10);
        reach(if fixture.end() == 1 { "reloaded" } else { "discarded" });
    });
}

#[test]
fn a_busy_or_idle_worker_gets_the_next_job() {
    model(&[], || {
        let fixture = Fixture::new(2);
        for key in [1, 2] {
            fixture.load(key);
            assert_eq!(fixture.reloads.recv(), Ok(Some(key)));
        }
        fixture.end();
    });
}

#[test]
fn an_invalidation_beats_a_background_reload() {
    model(&["reloaded", "never started"], || {
        let fixture = Fixture::new(1);
        fixture.load(1);

        fixture.cache.invalidate(&1);

        assert_eq!(fixture.load(1), 50);
        assert_eq!(fixture.load(1), 50);
        reach(if fixture.end() == 1 { "reloaded" } else { "never started" });
    });
}

#[test]
fn a_reload_of_an_overwritten_value_gives_way_to_the_next() {
    model(&["overwritten value reloaded", "newer value reloaded"], || {
        let fixture = Fixture::new(1);
        fixture.load(1);

        fixture.cache.insert(1, Value::new(20));
        fixture.clock.advance(AGE);
        assert_eq!(fixture.load(1), 20);

        let now = fixture.cache.read(&1, Value::get);
        assert!(matches!(now, Some(20 | 21)), "the cache went back to {now:?}");
        reach_if(now == Some(21), "newer value reloaded");
        reach_if(fixture.end() == 2, "overwritten value reloaded");
    });
}

#[test]
fn a_worker_may_drop_the_last_handle() {
    model(&[], || {
        let (clock, (report, dropped)) = (ManualClock::new(), channel());
        let last = Arc::new(Mutex::new(None::<LoadingCache<u32, u32, Infallible>>));
        let taken = last.clone();
        let loader = move |_: &u32| {
            drop(taken.lock().unwrap().take());
            report.send(()).unwrap();
            Ok(Some(11))
        };
        let builder = Cache::builder().max_entries(10).clock(clock.clone()).loader(loader);
        let cache = builder.refresh_after_write(AGE).build().unwrap();
        let weak = cache.downgrade();
        cache.insert(1, 10);
        clock.advance(AGE);

        let mut place = last.lock().unwrap();
        assert_eq!(place.insert(cache).load(&1), Ok(Some(10)));
        drop(place);

        dropped.recv().unwrap();
        assert!(weak.upgrade().is_none());
    });
}
