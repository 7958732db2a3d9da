//! Starts a link with its threads, and ends them.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::connector::Connector;
use super::fault::Fault;
use super::inbox::{Hearer, Inbox};
use super::link::{Health, KeepAlive, Link};
use super::protocol::{Protocol, Roles};
use super::settings::Deployment;
use super::supervisor::supervise;
use crate::monitor::Monitor;
use crate::platform::random;
use crate::runtime::block_on;

/// How long a drop waits for what the link owes, in case the process ends next.
const WAIT_AT_DROP: Duration = Duration::from_secs(1);
/// How long the link's thread goes on trying after that.
const PATIENCE_AFTER_DROP: Duration = Duration::from_secs(30);

/// A link and its threads, which end when this is dropped and its calls have ended.
pub(super) struct Threads {
    pub(super) link: Arc<Link>,
    _keep_alive: Option<Arc<KeepAlive>>,
}

impl Threads {
    /// Starts to connect, and does not wait for that. If the system has no thread to give, the link is
    /// down for good. No value lives longer than `lifetime`.
    pub(super) fn start(
        connector: Connector,
        lifetime: Duration,
        hearer: Option<Box<dyn Hearer>>,
        monitor: Arc<Monitor>,
    ) -> Self {
        let ((runtime, keep_alive), settings) = (start_runtime().unzip(), &connector.settings);
        let link = Arc::new(Link {
            protocol: Protocol {
                instance: random::seed(),
                value_version: settings.value_version,
                roles: match settings.deployment {
                    Deployment::Node => Roles::Fixed,
                    _ => Roles::Changing,
                },
                timeout: settings.timeout,
                lease: settings.lease,
                horizon: lifetime.saturating_add(settings.lease),
            },
            connector: Arc::new(connector),
            runtime: OnceLock::new(),
            keep_alive: keep_alive.as_ref().map(Arc::downgrade).unwrap_or_default(),
            state: Default::default(),
            signals: Default::default(),
            claims: Default::default(),
            fills: Default::default(),
            inbox: hearer.map(Inbox::new),
            monitor,
        });
        let start_inbox = |_: &Inbox| {
            let (link, thread) = (Arc::clone(&link), thread::Builder::new());
            let apply_notices = move || link.inbox.iter().for_each(Inbox::run);
            thread.name("cache-notices".to_owned()).spawn(apply_notices).is_ok()
        };
        if let Some(runtime) = runtime.filter(|_| link.inbox.as_ref().is_none_or(start_inbox)) {
            link.runtime.get_or_init(|| runtime).spawn(supervise(Arc::clone(&link)));
            link.inbox.iter().for_each(|_| link.enlist());
        } else {
            let error = link.connector.error(&Fault::other("could not start the link's threads"));
            link.state.with(|state| state.health = Health::Down(error));
        }
        Self { link, _keep_alive: keep_alive }
    }

    pub(super) fn are_running(&self) -> bool {
        self.link.runtime.get().is_some()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.link.inbox.iter().for_each(Inbox::close);
        if self.link.state.with(|it| it.outbox.len() > 0 || !it.leases.are_released()) {
            let closed = self.link.close(PATIENCE_AFTER_DROP);
            block_on(self.link.start(|_| async { _ = timeout(WAIT_AT_DROP, closed).await }));
        }
    }
}

/// Starts a runtime on a thread of its own.
fn start_runtime() -> Option<(Handle, Arc<KeepAlive>)> {
    let ((running, dropped), (started, handle)) = (oneshot::channel(), mpsc::channel());
    let run = move || {
        let Ok(runtime) = runtime::Builder::new_current_thread().enable_all().build() else {
            return;
        };
        _ = started.send(runtime.handle().clone());
        _ = runtime.block_on(dropped);
        // A lookup of the server's name may still be running.
        runtime.shutdown_background();
    };
    thread::Builder::new().name("cache-redis".to_owned()).spawn(run).ok()?;
    Some((handle.recv().ok()?, Arc::new(running)))
}
