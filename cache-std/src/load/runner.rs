//! Where a loading cache's background work runs.

use std::sync::Arc;

use crate::monitor::Monitor;
use crate::runtime::block_on;
use crate::runtime::executor::Executor;
use crate::runtime::pool::Pool;
use crate::runtime::spawner::{Place, Tasks};

pub(crate) enum Runner {
    Threads {
        refreshes: Pool,
        /// Without time-outs, a load runs in its caller.
        loads: Option<Executor>,
    },
    Tasks(Tasks),
}

/// Room for one refresh, found before its ticket is claimed.
pub(crate) enum Room<'r> {
    Queue(&'r Pool),
    Task(&'r Tasks, Place),
}

/// A panic stays in its task, since a pool or an executor could lose a thread to it.
async fn contained(monitor: Arc<Monitor>, task: impl Future<Output = ()>) {
    monitor.contain_async("task", task).await;
}

impl Runner {
    /// Whether loads run apart from their callers.
    pub(crate) fn detaches(&self) -> bool {
        !matches!(self, Self::Threads { loads: None, .. })
    }

    pub(crate) fn spawn_load(
        &self,
        monitor: &Arc<Monitor>,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let task = contained(Arc::clone(monitor), task);
        match self {
            Self::Threads { loads: Some(executor), .. } => executor.spawn(task).detach(),
            Self::Threads { loads: None, .. } => block_on(task),
            Self::Tasks(tasks) => tasks.spawn(task),
        }
    }

    pub(crate) fn room_for_refresh(&self) -> Option<Room<'_>> {
        match self {
            Self::Threads { refreshes, .. } => {
                (!refreshes.is_full()).then_some(Room::Queue(refreshes))
            }
            Self::Tasks(tasks) => Some(Room::Task(tasks, tasks.reserve_refresh()?)),
        }
    }
}

impl Room<'_> {
    /// Says whether the room was still there.
    pub(crate) fn spawn(
        self,
        monitor: &Arc<Monitor>,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> bool {
        let task = contained(Arc::clone(monitor), task);
        match self {
            Self::Queue(pool) => pool.submit(move || block_on(task)),
            Self::Task(tasks, place) => {
                tasks.spawn(async move {
                    task.await;
                    drop(place);
                });
                true
            }
        }
    }
}
