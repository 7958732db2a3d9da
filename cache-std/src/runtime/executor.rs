//! Runs futures on a pool, for a blocking cache whose loads must outlive their callers.

use std::sync::Arc;

use async_task::Task;

use super::pool::{Pool, PoolSize};

/// Its tasks go on after it is dropped.
pub(crate) struct Executor(Arc<Pool>);

impl Executor {
    /// Makes a pool whose queue has no bound, since the load limit has one.
    pub(crate) fn new(name: &'static str, threads: usize) -> Self {
        Self(Arc::new(Pool::new(name, PoolSize { threads, queue: usize::MAX })))
    }

    /// Starts `future`, which must not panic.
    pub(crate) fn spawn<F>(&self, future: F) -> Task<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let pool = Arc::clone(&self.0);
        let (runnable, task) = async_task::spawn(future, move |runnable: async_task::Runnable| {
            pool.submit(move || _ = runnable.run());
        });
        runnable.schedule();
        task
    }
}
