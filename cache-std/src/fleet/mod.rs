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
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use cache_core::ConfigError;
use redis::Client;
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
use crate::load::local::LocalCache;
use crate::load::origin::{Origin, Request};
use crate::load::tier::{Boxed, Tier};
use crate::platform::random;
use crate::runtime::block_on;
use crate::runtime::timer::NEVER;
use crate::store::Written;
use crate::sync::fork::{self, PerProcess};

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

/// One instance's part in a fleet. The child of a `fork` is an instance of its own.
pub(crate) struct Member<K, V> {
    threads: PerProcess<Threads>,
    local: Arc<LocalCache<K, V>>,
    client: Client,
    settings: RedisTier,
    /// For a value whose own lifetime has no end.
    ttl: Duration,
    outage_ttl: Duration,
}

/// A link and its threads, which end when this is dropped and its calls have ended.
struct Threads {
    link: Arc<Link>,
    _keep_alive: Option<Arc<KeepAlive>>,
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.link.inbox.close();
    }
}

impl<K: Portable + Hash + Eq, V: Portable> Member<K, V> {
    /// Starts to connect, and does not wait for that.
    pub(crate) fn new(
        settings: &RedisTier,
        local: Arc<LocalCache<K, V>>,
        ttl: Option<Duration>,
    ) -> Result<Self, ConfigError> {
        let client = settings.client()?;
        let ttl = ttl.filter(|&ttl| ttl < NEVER).ok_or(ConfigError::new(
            "fleet",
            "needs an `expire_after_write` that ends, so that nothing stays in Redis for ever",
        ))?;
        let (threads, outage_ttl) = (PerProcess::default(), settings.outage_ttl);
        let member = Self { threads, local, client, settings: settings.clone(), ttl, outage_ttl };
        match member.threads.get_or_init(|| member.start()).link.runtime.get() {
            Some(_) => Ok(member),
            None => Err(ConfigError::new("fleet", "could not start its threads")),
        }
    }

    /// This process's link. The child of a `fork` starts one on first use, and drops the entries that
    /// it inherited, since it has heard no invalidations.
    fn link(&self) -> &Arc<Link> {
        let mut forked = false;
        let threads = self.threads.get_or_init(|| {
            forked = true;
            self.start()
        });
        if forked {
            self.local.invalidate_all();
        }
        &threads.link
    }

    /// Starts a link and its threads. If the system has none to give, the link is down for good.
    fn start(&self) -> Threads {
        let (runtime, keep_alive) = start_runtime().unzip();
        let (settings, filtered) = (&self.settings, Arc::clone(&self.local));
        let database = self.client.get_connection_info().redis_settings().db();
        let link = Arc::new(Link {
            protocol: Protocol {
                layout: Layout::new(&settings.namespace, database),
                instance: random::seed().to_be_bytes(),
                lease: settings.lease,
                horizon: self.ttl + settings.lease,
            },
            client: self.client.clone(),
            timeout: settings.timeout,
            heartbeat: settings.heartbeat,
            runtime: OnceLock::new(),
            keep_alive: keep_alive.as_ref().map(Arc::downgrade).unwrap_or_default(),
            state: Default::default(),
            inbox: Inbox::new(Box::new(move |name| may_exist(&filtered, name))),
            monitor: Arc::clone(&self.local.monitor),
        });

        let (shared, entries) = (Arc::clone(&link), Arc::clone(&self.local));
        let apply_notices = move || {
            while let Some(notices) = block_on(shared.inbox.next()) {
                for notice in notices {
                    // It locks shards, though the cache is idle to its user.
                    let _delay = fork::delay();
                    entries.monitor.catch_panic("drop", || apply(&entries, &notice));
                }
            }
        };
        let thread = thread::Builder::new().name("cache-notices".to_owned());
        if let Some(runtime) = runtime.filter(|_| thread.spawn(apply_notices).is_ok()) {
            let runtime = link.runtime.get_or_init(|| runtime);
            runtime.spawn(Arc::clone(&link).keep_commands());
            runtime.spawn(Arc::clone(&link).keep_subscription());
        }
        Threads { link, _keep_alive: keep_alive }
    }

    fn name_of(&self, key: &K) -> Result<Name, FleetError> {
        let name = self.local.monitor.catch_panic("serde", || format::name_of(key)).flatten();
        name.ok_or_else(|| FleetError::new("the key does not come back the same through serde"))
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

/// Tells the existence filter of an invalidated key, since its row may have just been created.
fn may_exist<K: DeserializeOwned + Hash, V>(local: &LocalCache<K, V>, name: &[u8]) {
    local.monitor.catch_panic("serde", || format::decode(name).map(|key| local.may_exist(&key)));
}

fn apply<K: DeserializeOwned + Hash, V>(local: &LocalCache<K, V>, notice: &Notice) {
    match notice {
        Notice::Key(name) => {
            match local.monitor.catch_panic("serde", || format::decode(name)).flatten() {
                Some(key) => local.invalidate(&key),
                None => local.invalidate_all(),
            }
        }
        Notice::Tag(tag) => local.invalidate_tag(tag),
        Notice::All => local.invalidate_all(),
    }
}

impl<K, V, E> Tier<K, V, E> for Member<K, V>
where
    K: Portable + Hash + Eq,
    V: Portable,
    E: Send + Sync + 'static,
{
    fn join(&self) {
        self.link();
    }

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
        let sent = self.link().invalidate(notices);
        Box::pin(async { sent.await.and(named).map_err(WriteError::Unannounced) })
    }
}
