//! A tier on Redis that the instances of a cache share.
//!
//! ```text
//! invalidate, load  on the caller's thread or task: tickets, serde and the origin
//!       |
//! link, connections on the link's thread: the connections, the breaker and the scripts
//!       |
//! notices           on a thread of their own: other instances' invalidations
//! ```
//!
//! An invalidation goes to Redis first and to this instance's entries second. A load holds its ticket
//! while it reads Redis, so one that read the old value is revoked by that second step, and elsewhere
//! by the notice.

mod connections;
mod format;
mod invalidate;
mod link;
mod load;
mod notices;
mod protocol;
mod settings;

use std::hash::Hash;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use cache_core::ConfigError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use self::format::{Layout, Name, Notice};
use self::link::Link;
use self::notices::Inbox;
use self::protocol::Protocol;
pub use self::settings::RedisTier;
use crate::error::{FleetError, WriteError};
use crate::load::call::Load;
use crate::load::local::Local;
use crate::load::origin::{Origin, Request};
use crate::load::tier::{Boxed, Tier};
use crate::platform::random;
use crate::runtime::block_on;
use crate::runtime::timer::NEVER;
use crate::store::Written;

/// Marks a loading cache that was built with [`fleet`](crate::Builder::fleet), as in
/// `LoadingCache<u64, Product, DbError, NoStore, Fleet>`.
#[derive(Debug)]
pub enum Fleet {}

/// What can travel through Redis.
pub(crate) trait Portable:
    Serialize + DeserializeOwned + Clone + Send + Sync + 'static
{
}

impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Portable for T {}

/// The link's thread ends when this is dropped.
type KeepAlive = oneshot::Sender<()>;

/// One instance's part in a fleet. Its threads end when it is dropped and its calls have ended.
pub(crate) struct Member<K, V> {
    link: Arc<Link>,
    local: Arc<Local<K, V>>,
    /// For a value whose own lifetime has no end.
    ttl: Duration,
    outage_ttl: Duration,
    _keep_alive: Arc<KeepAlive>,
}

impl<K: Portable + Hash + Eq, V: Portable> Member<K, V> {
    /// Starts to connect, and does not wait for that.
    pub(crate) fn join(
        settings: &RedisTier,
        local: Arc<Local<K, V>>,
        ttl: Option<Duration>,
    ) -> Result<Self, ConfigError> {
        let client = settings.client()?;
        let ttl = ttl.filter(|&ttl| ttl < NEVER).ok_or(ConfigError::new(
            "fleet",
            "needs an `expire_after_write` that ends, so that nothing stays in Redis for ever",
        ))?;
        let no_thread = || ConfigError::new("fleet", "could not start its threads");
        let (runtime, keep_alive) = start_runtime().ok_or_else(no_thread)?;
        let filtered = Arc::clone(&local);
        let database = client.get_connection_info().redis_settings().db();
        let link = Arc::new(Link {
            protocol: Protocol {
                layout: Layout::new(&settings.namespace, database),
                instance: random::seed().to_be_bytes(),
                lease: settings.lease,
                horizon: ttl + settings.lease,
            },
            client,
            timeout: settings.timeout,
            heartbeat: settings.heartbeat,
            runtime,
            keep_alive: Arc::downgrade(&keep_alive),
            state: Default::default(),
            inbox: Inbox::new(Box::new(move |name| may_exist(&filtered, name))),
            monitor: Arc::clone(&local.monitor),
        });

        let (shared, entries) = (Arc::clone(&link), Arc::clone(&local));
        let apply_notices = move || {
            while let Some(notices) = block_on(shared.inbox.next()) {
                for notice in notices {
                    entries.monitor.contain("drop", || apply(&entries, &notice));
                }
            }
        };
        let thread = thread::Builder::new().name("cache-notices".to_owned());
        thread.spawn(apply_notices).map_err(|_| no_thread())?;
        link.runtime.spawn(Arc::clone(&link).keep_commands());
        link.runtime.spawn(Arc::clone(&link).keep_subscription());
        Ok(Self { link, local, ttl, outage_ttl: settings.outage_ttl, _keep_alive: keep_alive })
    }

    fn name_of(&self, key: &K) -> Result<Name, FleetError> {
        let name = self.local.monitor.contain("serde", || format::name_of(key)).flatten();
        name.ok_or_else(|| FleetError::new("the key does not come back the same through serde"))
    }
}

/// A runtime on a thread of its own.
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

/// A key is invalidated when its row is created, too.
fn may_exist<K: DeserializeOwned + Hash, V>(local: &Local<K, V>, name: &[u8]) {
    local.monitor.contain("serde", || format::decode(name).map(|key| local.may_exist(&key)));
}

fn apply<K: DeserializeOwned + Hash, V>(local: &Local<K, V>, notice: &Notice) {
    match notice {
        Notice::Key(name) => {
            match local.monitor.contain("serde", || format::decode(name)).flatten() {
                Some(key) => local.invalidate(&key),
                None => local.invalidate_all(),
            }
        }
        Notice::Tag(tag) => local.invalidate_tag(tag),
        Notice::All => local.invalidate_all(),
    }
}

impl<K, V> Drop for Member<K, V> {
    fn drop(&mut self) {
        self.link.inbox.close();
    }
}

impl<K, V, E> Tier<K, V, E> for Member<K, V>
where
    K: Portable + Hash + Eq,
    V: Portable,
    E: Send + Sync + 'static,
{
    fn load<'a>(
        &'a self,
        origin: &'a Origin<K, V, E>,
        loads: &'a mut [Load<'_, K, V, E>],
        request: Request<K, V, E>,
    ) -> Boxed<'a, ()> {
        Box::pin(load::TierLoad { member: self, origin, request }.run(loads))
    }

    fn announce(&self, keys: &[&K]) -> Boxed<'static, Written<E>> {
        let (mut notices, mut named) = (Vec::new(), Ok(()));
        for key in keys {
            match self.name_of(key) {
                Ok(name) => notices.push(Notice::Key(name)),
                Err(error) => named = Err(error),
            }
        }
        let sent = self.link.invalidate(notices);
        Box::pin(async { sent.await.and(named).map_err(WriteError::Unannounced) })
    }
}
