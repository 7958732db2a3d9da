//! The opt-in thread that maintains a cache while nobody writes to it.

use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use crate::sync::{Condvar, Mutex, thread, unpoisoned};

pub(crate) struct Janitor {
    interval: Duration,
    started: Once,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// Holds the cache weakly, so it can only be set once the cache exists.
    round: OnceLock<Box<dyn Fn() + Send + Sync>>,
    dismissed: Mutex<bool>,
    changed: Condvar,
}

impl Janitor {
    pub(crate) fn new(interval: Duration) -> Self {
        Self { interval, started: Once::new(), shared: Arc::default() }
    }

    pub(crate) fn assign(&self, round: impl Fn() + Send + Sync + 'static) {
        self.shared.round.get_or_init(|| Box::new(round));
    }

    /// If the system has no thread to give, writes still maintain the cache.
    #[inline]
    pub(crate) fn start(&self) {
        self.started.call_once(|| {
            let (shared, interval) = (Arc::clone(&self.shared), self.interval);
            let builder = thread::Builder::new().name("cache-maintain".to_owned());
            let _ = builder.spawn(move || shared.work(interval));
        });
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        *unpoisoned(self.shared.dismissed.lock()) = true;
        self.shared.changed.notify_one();
    }
}

impl Shared {
    fn work(&self, interval: Duration) {
        while let Some(round) = self.round.get().filter(|_| self.rest(interval)) {
            round();
        }
    }

    /// Says whether there is still a cache to maintain. Waking early does no harm.
    fn rest(&self, interval: Duration) -> bool {
        let dismissed = unpoisoned(self.dismissed.lock());
        !*dismissed && !*unpoisoned(self.changed.wait_timeout(dismissed, interval)).0
    }
}
