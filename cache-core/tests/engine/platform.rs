//! What the engine asks of a platform that has a recent reading of its clock, tracks waits, and lets
//! a reader run inside a writer's hold.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cache_core::internal::{LoadId, MAX_CLOCK_LAG};
use cache_core::{Cache, Change, Claim, Config, DefaultHashBuilder, Platform, SpinPlatform, Tick};

use crate::support::{Spin, Time};

const LAG: u64 = MAX_CLOCK_LAG.as_nanos() as u64;

/// The points to let pass, and the reader to run at the next.
type Racer = (u32, Box<dyn FnOnce()>);

thread_local! {
    static RACER: Cell<Option<Racer>> = const { Cell::new(None) };
}

/// Its recent reading is always as old as it may be.
struct Lagging {
    inner: Spin,
    time: Time,
    /// Whoever waits for one of these is taken to wait for this thread.
    held: Arc<Mutex<Vec<LoadId>>>,
}

// SAFETY: the pins are those of the inner platform.
unsafe impl Platform for Lagging {
    type Lock = <Spin as Platform>::Lock;
    type Pin<'a> = <Spin as Platform>::Pin<'a>;

    fn pin(&self) -> Self::Pin<'_> {
        self.inner.pin()
    }

    fn now(&self) -> Tick {
        self.inner.now()
    }

    fn recent(&self) -> Option<Tick> {
        Some(Tick::from_nanos(self.time.nanos() - LAG))
    }

    fn inside_hold(&self) {
        match RACER.take() {
            Some((0, read)) => read(),
            later => RACER.set(later.map(|(points, read)| (points - 1, read))),
        }
    }

    fn hold(&self, id: LoadId) -> impl Sized {
        struct Held<'a>(&'a Lagging, LoadId);

        impl Drop for Held<'_> {
            fn drop(&mut self) {
                self.0.after_load(self.1);
            }
        }

        self.held.lock().unwrap().push(id);
        Held(self, id)
    }

    fn after_load(&self, id: LoadId) {
        self.held.lock().unwrap().retain(|&held| held != id);
    }
}

fn build(
    config: Config<u64, u64>,
    held: Arc<Mutex<Vec<LoadId>>>,
) -> (Cache<u64, u64, Lagging>, Time) {
    let time = Time::default();
    time.advance(2 * LAG);
    let platform = Lagging { inner: SpinPlatform::new(time.clone()), time: time.clone(), held };
    let hasher = DefaultHashBuilder::with_seed(1);
    (Cache::new(config.max_entries(10), platform, hasher).unwrap(), time)
}

#[test]
fn no_entry_expires_late_and_only_a_long_lived_one_early() {
    for (lifetime, early) in [(LAG / 2, 0), (999 * LAG, 0), (1000 * LAG, LAG)] {
        let config = Config::new().expire_after_write(Duration::from_nanos(lifetime));
        let (cache, time) = build(config, Arc::default());
        cache.insert(1, 10).unwrap();
        let Claim::Load(ticket) = cache.claim(&2) else { panic!("it has no entry") };
        ticket.fill(20);
        time.advance(lifetime - early - 1);
        assert_eq!((cache.get(&1), cache.get(&2)), (Some(10), Some(20)), "{lifetime}");
        time.advance(1);
        assert_eq!((cache.get(&1), cache.get(&2)), (None, None), "{lifetime}");
    }
}

#[test]
fn a_write_that_depends_on_the_old_entry_sees_it_expire_on_time() {
    let config = Config::new().expire_after_write(Duration::from_secs(3600));
    let (cache, time) = build(config, Arc::default());
    for key in 0..3 {
        cache.insert_for(key, 10, Duration::from_nanos(5)).unwrap();
    }
    time.advance(5);
    assert!(cache.insert_if_absent(0, 11).is_ok());
    assert_eq!(cache.compute(&1, |old| Change::Put(old.map_or(0, |old| old + 1))), Some(0));
    assert_eq!(cache.remove(&2), None);
}

#[test]
fn a_listener_is_not_taken_to_hold_the_turn_of_its_compute() {
    let (held, heard) = (Arc::<Mutex<Vec<_>>>::default(), Arc::new(Mutex::new(Vec::new())));
    let (turns, log) = (Arc::clone(&held), Arc::clone(&heard));
    let config = Config::new().on_removal(move |_: &u64, &value: &u64, _| {
        log.lock().unwrap().push((value, turns.lock().unwrap().len()));
    });
    let (cache, _) = build(config, Arc::clone(&held));
    let mut runs = 0;
    cache.compute(&0, |_| {
        runs += 1;
        if runs <= 2 {
            cache.insert(0, runs).unwrap();
        } else {
            assert!(!held.lock().unwrap().is_empty());
        }
        Change::Put(50)
    });
    assert_eq!(*heard.lock().unwrap(), [(1, 0), (2, 0)]);
}

#[test]
fn an_update_does_not_inherit_a_pin_that_has_just_expired() {
    let config = Config::new().expire_after_write(Duration::from_secs(3600));
    let (cache, time) = build(config, Arc::default());
    cache.insert_for(1, 10, Duration::from_nanos(5)).unwrap();
    assert!(cache.pin(&1));
    time.advance(5);
    assert_eq!(cache.insert(1, 11).unwrap(), cache_core::Stored::Added);
    assert!(!cache.entry_info(&1).unwrap().pinned);
}

#[test]
fn an_update_that_a_reader_finds_expired_leaves_no_tag_behind() {
    let mut removed_by_its_own_write = false;
    for point in 0.. {
        let (cache, time) = build(Config::new().tags(|_, _| ["tag"]), Arc::default());
        cache.insert_for(1, 10, Duration::from_nanos(1000)).unwrap();
        // It has the update visit their bucket.
        cache.insert_for(2, 20, Duration::from_nanos(5)).unwrap();
        time.advance(5);
        let reader = cache.clone();
        let read_late = move || {
            time.advance(1);
            reader.get(&1);
        };
        RACER.set(Some((point, Box::new(read_late))));
        cache.insert_for(1, 11, Duration::from_nanos(1)).unwrap();

        cache.__validate();
        removed_by_its_own_write |= cache.is_empty();
        if RACER.take().is_some() {
            break;
        }
    }
    assert!(removed_by_its_own_write);
}
