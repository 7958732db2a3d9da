//! Where a loading cache's background work runs.

use std::hash::Hash;
use std::sync::Arc;

use crate::monitor::Monitor;
use crate::runtime::block_on;
use crate::runtime::executor::Executor;
use crate::runtime::refreshes::{self, Refreshes};
use crate::runtime::spawner::Spawner;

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

/// Room for one refresh, found before its ticket is claimed.
pub(crate) struct Room<'r>(refreshes::Room<'r>);

/// A panic stays in its task, since a pool or an executor could lose a thread to it.
async fn contained(monitor: Arc<Monitor>, task: impl Future<Output = ()>) {
    monitor.contain_async("task", task).await;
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
        let task = contained(Arc::clone(monitor), task);
        match &self.loads {
            LoadsOn::Caller => block_on(task),
            LoadsOn::Threads(executor) => executor.spawn(task).detach(),
            LoadsOn::Tasks(spawner) => spawner.spawn(Box::pin(task)),
        }
    }

    pub(crate) fn room_for_refresh(&self, key: &(impl Hash + ?Sized)) -> Option<Room<'_>> {
        self.refreshes.reserve(key).map(Room)
    }
}

impl Room<'_> {
    /// Says whether the room was still there.
    pub(crate) fn spawn(
        self,
        monitor: &Arc<Monitor>,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> bool {
        self.0.spawn(contained(Arc::clone(monitor), task))
    }
}
