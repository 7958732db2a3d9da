//! Where a loading cache's background work runs.

use std::sync::Arc;
use std::task::Poll;

use crate::monitor::Monitor;
use crate::runtime::block_on;
use crate::runtime::executor::Executor;
use crate::runtime::refreshes::Refreshes;
use crate::runtime::spawner::Spawner;
use crate::sync::poll_with;

pub(crate) struct Runner {
    pub(crate) loads: LoadsOn,
    pub(crate) refreshes: Refreshes,
}

pub(crate) enum LoadsOn {
    /// A blocking cache without time-outs.
    Caller,
    Threads(Executor),
    Tasks(Arc<dyn Spawner>),
}

/// Keeps a panic inside `task`, since a pool or an executor could lose a thread to it.
pub(super) fn catching_panics(
    monitor: Arc<Monitor>,
    task: impl Future<Output = ()>,
) -> impl Future<Output = ()> {
    poll_with(task, move |task, context| {
        monitor.catch_panic("task", || task.poll(context)).unwrap_or(Poll::Ready(()))
    })
}

impl Runner {
    /// Whether loads run apart from their callers.
    pub(crate) fn detaches(&self) -> bool {
        !matches!(self.loads, LoadsOn::Caller)
    }

    pub(crate) fn spawn_load(
        &self,
        monitor: &Arc<Monitor>,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let task = catching_panics(Arc::clone(monitor), task);
        match &self.loads {
            LoadsOn::Caller => block_on(task),
            LoadsOn::Threads(executor) => executor.spawn(task).detach(),
            LoadsOn::Tasks(spawner) => spawner.spawn(Box::pin(task)),
        }
    }
}
