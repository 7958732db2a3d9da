//! Where a loading cache's background work runs.

use std::sync::Arc;
use std::task::Poll;

use crate::monitor::{CallerSpan, Monitor};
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

/// Runs `task` in this caller's span, and keeps a panic inside it, since a pool or an executor could
/// lose a thread to that.
pub(super) fn in_background(
    monitor: Arc<Monitor>,
    task: impl Future<Output = ()>,
) -> impl Future<Output = ()> {
    let span = CallerSpan::current();
    poll_with(task, move |task, context| {
        monitor
            .catch_panic("task", || span.in_scope(|| task.poll(context)))
            .unwrap_or(Poll::Ready(()))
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
        let task = in_background(Arc::clone(monitor), task);
        match &self.loads {
            LoadsOn::Caller => block_on(task),
            LoadsOn::Threads(executor) => executor.spawn(task).detach(),
            LoadsOn::Tasks(spawner) => spawner.spawn(Box::pin(task)),
        }
    }
}
