//! How an async loading cache reaches its executor.

use std::pin::Pin;

/// A load, a refresh or a write, to be run to its end.
pub type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Runs a cache's tasks on an executor. Any `Fn(Task)` is one, and with the `tokio` feature so is
/// `tokio::runtime::Handle`. It is called on any thread that uses the cache, so spawn through a handle:
/// `tokio::spawn` panics outside its runtime.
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
