//! The work of the opt-in maintenance thread. The tests of the process have its start and end.

use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cache_std::RemovalCause::Expired;
use cache_std::{Builder, Cache, ManualClock};
use test_support::{Census, SECOND, eventually, explode, receive, watchdog};

fn maintained<V: Send + Sync + 'static>(clock: &ManualClock) -> Builder<u64, V> {
    let builder = Cache::builder().max_entries(1_000).expire_after_write(SECOND);
    builder.clock(clock.clone()).maintenance_interval(Duration::from_millis(1))
}

#[test]
fn an_idle_cache_reports_and_drops_what_expires() {
    let (clock, census, (sender, causes)) = (ManualClock::new(), Census::default(), channel());
    let listener = move |_: &u64, _: &_, cause| sender.send(cause).unwrap();
    let cache = maintained(&clock).on_removal(listener).build().unwrap();
    // Loads alone must start the thread too.
    (0..500).for_each(|key| _ = cache.get_or_insert_with(&key, || census.value(key)));
    clock.advance(SECOND);
    (0..500).for_each(|_| assert_eq!(receive(&causes), Expired));
    eventually(|| census.live() == 0 && cache.is_empty());
}

#[test]
fn the_thread_survives_listeners_and_destructors_that_panic() {
    struct Bomb(Option<test_support::Counted>);

    impl Drop for Bomb {
        fn drop(&mut self) {
            drop(self.0.take());
            explode();
        }
    }

    let (clock, census) = (ManualClock::new(), Census::default());
    let cache = maintained(&clock).on_removal(|_, _, _| explode()).build().unwrap();
    for key in 0..3 {
        cache.insert(key, Bomb(Some(census.value(key))));
        clock.advance(SECOND);
        eventually(|| census.live() == 0);
    }
}

#[test]
fn the_last_handle_may_be_dropped_on_the_thread_itself() {
    let (clock, census) = (ManualClock::new(), Census::default());
    let last = Arc::new(Mutex::new(None::<Cache<u64, _>>));
    let own = Arc::clone(&last);
    let listener = move |_: &u64, _: &_, _| drop(own.lock().unwrap().take());
    let cache = maintained(&clock).on_removal(listener).build().unwrap();
    cache.insert(1, census.value(1));
    cache.insert_for(2, census.value(2), Duration::MAX);
    *last.lock().unwrap() = Some(cache);
    clock.advance(SECOND);
    eventually(|| census.live() == 0 && Arc::strong_count(&last) == 1);
}

#[test]
fn dropping_the_cache_does_not_wait_for_a_round_that_hangs() {
    let (clock, gate, (entered, listening)) =
        (ManualClock::new(), Arc::new(Mutex::new(())), channel());
    let (closed, own) = (gate.lock().unwrap(), Arc::clone(&gate));
    let listener = move |_: &u64, _: &(), _| drop((entered.send(()), own.lock()));
    let cache = maintained(&clock).on_removal(listener).build().unwrap();
    cache.insert(1, ());
    clock.advance(SECOND);
    receive(&listening);
    watchdog(move || drop(cache));
    drop(closed);
    eventually(|| Arc::strong_count(&gate) == 1);
}

#[test]
fn an_interval_of_zero_is_an_error() {
    let builder = maintained::<()>(&ManualClock::new()).maintenance_interval(Duration::ZERO);
    assert_eq!(builder.build().unwrap_err().setting(), "maintenance_interval");
}
