//! A waker is user code: it may panic or use the cache, and is not kept longer than needed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::thread;
use std::time::Duration;

use crate::support::{Bell, ENDINGS, Landed, Waiter, end, explode, join, lead, poll, roomy};

struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn on_wake(act: impl Fn() + Send + Sync + 'static) -> Waker {
    Arc::new(OnWake(act)).into()
}

/// For a test whose failure would be a deadlock.
fn watchdog(test: fn()) {
    let (done, finished) = channel();
    thread::spawn(move || {
        test();
        done.send(())
    });
    finished.recv_timeout(Duration::from_secs(30)).expect("the test hung or failed");
}

#[test]
fn only_the_latest_waker_is_kept_and_woken() {
    let (cache, bells) = (roomy(), [(); 2].map(|()| Arc::<Bell>::default()));
    let (ticket, mut flight) = (lead(&cache, 1), join(&cache, 1));
    for bell in [0, 0, 1, 1].map(|index| &bells[index]) {
        assert_eq!(poll(&mut flight, &Arc::clone(bell).into()), None);
    }
    assert_eq!(bells.each_ref().map(Arc::strong_count), [1, 2]);
    ticket.fill(5);
    assert_eq!(
        bells.each_ref().map(|bell| (bell.rings(), Arc::strong_count(bell))),
        [(0, 1), (1, 1)]
    );
}

#[test]
fn wakers_of_callers_that_gave_up_do_not_pile_up_behind_a_hung_load() {
    let (cache, bell) = (roomy(), Arc::<Bell>::default());
    let _hung = lead(&cache, 1);
    for _ in 0..100 {
        assert_eq!(poll(&mut join(&cache, 1), &Arc::clone(&bell).into()), None);
    }
    assert_eq!(Arc::strong_count(&bell), 1);
}

#[test]
fn a_waker_that_panics_strands_no_other_waiter() {
    for ending in ENDINGS {
        let cache = roomy();
        let ticket = lead(&cache, 1);
        let (mut before, mut bad) = (Waiter::new(join(&cache, 1)), join(&cache, 1));
        assert_eq!(poll(&mut bad, &on_wake(|| explode())), None);
        let mut after = Waiter::new(join(&cache, 1));
        assert!(catch_unwind(AssertUnwindSafe(|| end(ticket, ending))).is_err());
        assert_eq!(
            [before.outcome(), after.outcome(), poll(&mut bad, Waker::noop())],
            [Some(ending); 3]
        );
        assert_eq!(cache.__validate(), 0);
    }
}

#[test]
fn a_waker_may_poll_its_flight_and_use_the_cache() {
    watchdog(|| {
        for ending in ENDINGS {
            let (cache, (report, reports)) = (roomy(), channel());
            let (ticket, flight) = (lead(&cache, 1), Arc::new(Mutex::new(join(&cache, 1))));
            let (own_cache, own_flight) = (cache.clone(), Arc::clone(&flight));
            let inline = on_wake(move || {
                let landed = poll(&mut own_flight.lock().unwrap(), Waker::noop());
                report.send((landed, own_cache.invalidate(&1))).unwrap();
                lead(&own_cache, 1).fill(9);
            });
            assert_eq!(poll(&mut flight.lock().unwrap(), &inline), None);
            end(ticket, ending);
            assert_eq!(reports.try_recv(), Ok((Some(ending), ending == Landed::Loaded(7))));
            assert_eq!((cache.get(&1), cache.__validate()), (Some(9), 0));
        }
    });
}

#[test]
fn dropping_a_waker_may_drop_another_flight_of_the_same_load() {
    watchdog(|| {
        let cache = roomy();
        let ticket = lead(&cache, 1);
        let owning = || {
            let other = Waiter::new(join(&cache, 1));
            on_wake(move || _ = std::hint::black_box(&other))
        };
        let (mut kept, mut dropped) = (join(&cache, 1), join(&cache, 1));
        for _ in 0..2 {
            assert_eq!(poll(&mut kept, &owning()), None);
        }
        assert_eq!(poll(&mut dropped, &owning()), None);
        drop(dropped);
        ticket.fill(5);
        assert_eq!(poll(&mut kept, Waker::noop()), Some(Landed::Loaded(5)));
    });
}
