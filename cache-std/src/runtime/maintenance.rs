//! The opt-in thread that maintains a cache while nobody writes to it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::sync::fork::{self, PerProcess};
use crate::sync::{Condvar, Mutex, thread, unpoisoned};

type Round = Arc<dyn Fn() + Send + Sync>;

pub(crate) struct MaintenanceThread {
    interval: Duration,
    /// Holds the cache weakly, so it can only be set once the cache exists.
    round: OnceLock<Round>,
    thread: PerProcess<Worker>,
}

/// The thread ends when this is dropped.
struct Worker(Arc<Shared>);

#[derive(Default)]
struct Shared {
    dismissed: Mutex<bool>,
    changed: Condvar,
}

impl MaintenanceThread {
    pub(crate) fn new(interval: Duration) -> Self {
        Self { interval, round: OnceLock::new(), thread: PerProcess::default() }
    }

    pub(crate) fn assign(&self, round: impl Fn() + Send + Sync + 'static) {
        self.round.get_or_init(|| Arc::new(round));
    }

    /// Starts the thread, once in each process. If the system has none to give, writes still maintain
    /// the cache.
    #[inline]
    pub(crate) fn start(&self) {
        self.thread.get_or_init(|| {
            let worker = Worker(Arc::default());
            if let Some(round) = self.round.get().cloned() {
                let (shared, interval) = (Arc::clone(&worker.0), self.interval);
                let builder = thread::Builder::new().name("cache-maintain".to_owned());
                _ = builder.spawn(move || shared.work(&round, interval));
            }
            worker
        });
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        *unpoisoned(self.0.dismissed.lock()) = true;
        self.0.changed.notify_one();
    }
}

impl Shared {
    fn work(&self, round: &Round, interval: Duration) {
        while self.rest(interval) {
            // A round locks shards, though the cache is idle to its user.
            let _delay = fork::delay();
            round();
        }
    }

    /// Says whether there is still a cache to maintain. Waking early does no harm.
    fn rest(&self, interval: Duration) -> bool {
        let dismissed = unpoisoned(self.dismissed.lock());
        !*dismissed && !*unpoisoned(self.changed.wait_timeout(dismissed, interval)).0
    }
}
