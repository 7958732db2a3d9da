//! The time of a tokio runtime, which a test can pause and advance.

use std::task::Waker;
use std::time::Duration;

use cache_core::Tick;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

pub(crate) struct TokioTime {
    runtime: Handle,
    origin: Instant,
}

/// Ends its task when it is dropped.
pub(crate) struct TokioAlarm(AbortHandle);

impl Drop for TokioAlarm {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The time of `runtime`, on any thread.
fn now_in(runtime: &Handle) -> Instant {
    // Entering would panic in the last destructors of a thread.
    let can_enter = !Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed());
    let _entered = can_enter.then(|| runtime.enter());
    Instant::now()
}

impl TokioTime {
    pub(crate) fn new(runtime: Handle) -> Self {
        Self { origin: now_in(&runtime), runtime }
    }

    pub(super) fn now(&self) -> Tick {
        now_in(&self.runtime).saturating_duration_since(self.origin).into()
    }

    /// Wakes `waker` at `deadline`. A paused runtime that has nothing to do skips to its next timer,
    /// so it must know of this one.
    pub(crate) fn alarm(&self, deadline: Duration, waker: Waker) -> Option<TokioAlarm> {
        let deadline = self.origin.checked_add(deadline)?;
        let task = self.runtime.spawn(async move {
            sleep_until(deadline).await;
            waker.wake();
        });
        Some(TokioAlarm(task.abort_handle()))
    }
}
