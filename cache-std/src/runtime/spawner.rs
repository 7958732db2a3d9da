//! How an async loading cache reaches its executor.

use std::pin::Pin;
use std::sync::Arc;

use crate::sync::atomic::{AtomicUsize, Ordering};

/// A load, a refresh or a write, to be run to its end.
pub type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Runs a cache's tasks on an executor. Any `Fn(Task)` is one, and with the `tokio` feature so is
/// `tokio::runtime::Handle`.
pub trait Spawner: Send + Sync + 'static {
    /// Starts `task`, and returns without waiting for it. Dropping it is safe: a caller that needs
    /// the value then loads it itself, and a write is reported as abandoned.
    fn spawn(&self, task: Task);
}

impl<F: Fn(Task) + Send + Sync + 'static> Spawner for F {
    fn spawn(&self, task: Task) {
        self(task);
    }
}

#[cfg(feature = "tokio")]
impl Spawner for tokio::runtime::Handle {
    fn spawn(&self, task: Task) {
        Self::spawn(self, task);
    }
}

/// A spawner, and a bound on the refreshes that it is given.
pub(crate) struct Tasks {
    spawner: Arc<dyn Spawner>,
    free: Arc<AtomicUsize>,
}

/// The place of one refresh.
pub(crate) struct Place(Arc<AtomicUsize>);

impl Tasks {
    pub(crate) fn new(spawner: Arc<dyn Spawner>, refreshes: usize) -> Self {
        Self { spawner, free: Arc::new(AtomicUsize::new(refreshes)) }
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawner.spawn(Box::pin(task));
    }

    pub(crate) fn reserve_refresh(&self) -> Option<Place> {
        let take = |free: usize| free.checked_sub(1);
        self.free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok()?;
        Some(Place(Arc::clone(&self.free)))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}
