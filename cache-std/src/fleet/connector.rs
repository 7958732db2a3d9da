//! Finds the servers that the settings lead to, and notices when they lead elsewhere.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use cache_core::ConfigError;
use futures_util::future::select_ok;
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::sentinel::{SentinelClientBuilder, SentinelServerType};
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisConnectionInfo, TlsMode,
    cmd,
};
use tokio::time::sleep;

use super::fault::{Fault, in_time};
use super::layout::Layout;
use super::session::{Commands, Session};
use super::settings::{Deployment, RedisTier};
use super::topology::Topology;
use crate::error::FleetError;
use crate::runtime::Watched;

/// Connecting takes a few round trips, and more with TLS, so it gets this many time-outs.
pub(super) const CONNECT_TIMEOUTS: u32 = 8;
/// A proxy can send new connections elsewhere while its address stays. So after this many heartbeats,
/// one is made to see. A cluster is asked for its nodes as often.
pub(super) const BEATS_PER_LOOK: u32 = 30;
/// How often a cluster's client follows a redirection or tries again, and the ms that it waits between.
const CLUSTER_RETRIES: u32 = 4;
const CLUSTER_PAUSE_MS: u64 = 2;

/// What a name stands for: its addresses, a socket's real path, or a sentinel's primary.
pub(super) type Location = Vec<String>;

pub(super) struct Connector {
    pub(super) settings: RedisTier,
    seeds: Vec<ConnectionInfo>,
    latest: Watched<Latest>,
}

#[derive(Default)]
struct Latest {
    /// A cluster's nodes, which may outlast the seeds.
    nodes: Vec<ConnectionAddr>,
    /// A user's name and password from the settings' `credentials`.
    credentials: Option<(String, String)>,
}

/// A server that has answered.
struct Node {
    client: Client,
    connection: MultiplexedConnection,
    run_id: String,
    /// Its view of the cluster, if it is part of one.
    topology: Option<Topology>,
}

impl Connector {
    pub(super) fn new(settings: &RedisTier) -> Result<Self, ConfigError> {
        Ok(Self {
            seeds: settings.seeds()?,
            settings: settings.clone(),
            latest: Watched::default(),
        })
    }

    /// A copy that has learned nothing, and shares no lock with this one.
    pub(super) fn fresh(&self) -> Self {
        Self {
            seeds: self.seeds.clone(),
            settings: self.settings.clone(),
            latest: Watched::default(),
        }
    }

    pub(super) fn error(&self, fault: &Fault) -> FleetError {
        let mut cause = fault.to_string();
        let fetched = self.latest.with(|latest| latest.credentials.clone());
        let given = self.seeds.iter().filter_map(|seed| seed.redis_settings().password());
        // A server may quote a command that it refuses.
        for password in given.chain(fetched.as_ref().map(|(_, password)| password.as_str())) {
            if !password.is_empty() {
                cause = cause.replace(password, "<password>");
            }
        }
        FleetError::new(format!("Redis at {}: {cause}", self.settings.addresses()))
    }

    /// Runs `attempt` under the time-out for connecting, in a task of its own. rustls panics if the
    /// program has left its choice of cryptography open, and that must not end the attempts.
    pub(super) async fn attempt<T: Send + 'static>(
        &self,
        attempt: impl Future<Output = Result<T, Fault>> + Send + 'static,
    ) -> Result<T, Fault> {
        let limit = self.settings.timeout * CONNECT_TIMEOUTS;
        tokio::spawn(in_time(limit, attempt)).await.map_err(Fault::other)?
    }

    /// A session, and a client of the server that carries its notices.
    pub(super) async fn connect(self: Arc<Self>) -> Result<(Session, Client), Fault> {
        let location = self.locate(&mut None).await;
        let Node { client, connection, run_id, topology } =
            self.reach().await.map_err(|fault| {
                let is_named = matches!(self.settings.deployment, Deployment::Sentinel(_));
                match location.as_ref().filter(|primary| is_named && !primary.is_empty()) {
                    Some(primary) if !matches!(fault, Fault::Late(_)) => {
                        Fault::other(format_args!("the primary at {}: {fault}", primary.join(":")))
                    }
                    _ => fault,
                }
            })?;
        let (info, namespace) = (client.get_connection_info(), &self.settings.namespace);
        let database = info.redis_settings().db();
        let session = |commands, layout| Session {
            commands,
            layout,
            address: info.addr().clone(),
            run_id,
            location,
            calls: Watched::default(),
        };
        let Some(topology) = topology else {
            if self.settings.deployment == Deployment::Cluster {
                return Err(Fault::other("it is no node of a cluster: use `RedisTier::new`"));
            }
            let layout = Layout::of_node(namespace, database);
            return Ok((session(Commands::Node(connection), layout), client));
        };

        let layout = Layout::of_cluster(namespace, database);
        let home =
            Client::open(info.clone().set_addr(topology.primary_of(layout.home.slot)?.clone()))?;
        let (mut primaries, mut one_each) = (Vec::new(), Vec::new());
        for (index, partition) in layout.partitions.iter().enumerate() {
            let primary = topology.primary_of(partition.slot)?;
            if !primaries.contains(&primary) {
                primaries.push(primary);
                one_each.push(index);
            }
        }
        self.latest.with(|latest| latest.nodes = topology.nodes());
        let connection = self.cluster_client(info)?.get_async_connection().await?;
        Ok((session(Commands::Cluster(connection, one_each), layout), home))
    }

    fn cluster_client(&self, seed: &ConnectionInfo) -> Result<ClusterClient, Fault> {
        let builder = ClusterClient::builder([seed.clone()])
            .tcp_settings(seed.tcp_settings().clone())
            .retries(CLUSTER_RETRIES)
            .min_retry_wait(CLUSTER_PAUSE_MS)
            .max_retry_wait(2 * CLUSTER_PAUSE_MS)
            // A replica that does not answer must leave time for the rest.
            .connection_timeout(self.settings.timeout * CONNECT_TIMEOUTS / 4)
            .response_timeout(self.settings.timeout * CONNECT_TIMEOUTS / 2)
            .overall_response_timeout(None);
        #[cfg(feature = "redis-tls")]
        let builder =
            self.settings.certificates.clone().into_iter().fold(builder, |it, own| it.certs(own));
        Ok(builder.build()?)
    }

    /// Connects to the primary, or to the first node of a cluster that answers.
    async fn reach(&self) -> Result<Node, Fault> {
        if let Some(fetch) = self.settings.credentials.clone() {
            let fetched =
                tokio::task::spawn_blocking(move || fetch()).await.map_err(Fault::other)?;
            let failed = |error| Fault::other(format_args!("no credentials: {error}"));
            let fetched = fetched.map_err(failed)?;
            self.latest.with(|latest| latest.credentials = Some(fetched));
        }
        if let Deployment::Sentinel(primary) = &self.settings.deployment {
            // Each alone, since the crate would wait for the first in the list even if it is silent.
            let ask = |seed| {
                Box::pin(async move {
                    greet(self.sentinel(seed, primary)?.build()?.async_get_client().await?).await
                })
            };
            return Ok(select_ok(Vec::from_iter(self.seeds.iter().map(ask))).await?.0);
        }
        let mut known = self.seeds.clone();
        let learned = self.latest.with(|latest| latest.nodes.clone());
        known.extend(learned.into_iter().map(|node| self.seeds[0].clone().set_addr(node)));
        let attempt = |info: ConnectionInfo| {
            let login = self.login(info.redis_settings());
            Box::pin(async { greet(Client::open(info.set_redis_settings(login))?).await })
        };
        Ok(select_ok(known.into_iter().map(attempt)).await?.0)
    }

    /// What a URL gave, with the latest credentials in place of its own.
    fn login(&self, given: &RedisConnectionInfo) -> RedisConnectionInfo {
        match self.latest.with(|latest| latest.credentials.clone()) {
            Some((user, password)) => given.clone().set_username(user).set_password(password),
            None => given.clone(),
        }
    }

    fn sentinel(
        &self,
        seed: &ConnectionInfo,
        primary: &str,
    ) -> Result<SentinelClientBuilder, Fault> {
        let (first, addresses) = (&self.seeds[0], [seed.addr().clone()]);
        let (given, login) = (first.redis_settings(), self.login(first.redis_settings()));
        let mut builder =
            SentinelClientBuilder::new(addresses, primary, SentinelServerType::Master)?
                .set_client_to_redis_db(given.db())
                .set_client_to_redis_protocol(given.protocol())
                .set_client_to_redis_tcp_settings(first.tcp_settings().clone());
        type Setter = fn(SentinelClientBuilder, &str) -> SentinelClientBuilder;
        let texts: [(_, Setter); 4] = [
            (seed.redis_settings().username(), |it, text| it.set_client_to_sentinel_username(text)),
            (seed.redis_settings().password(), |it, text| it.set_client_to_sentinel_password(text)),
            (login.username(), |it, text| it.set_client_to_redis_username(text)),
            (login.password(), |it, text| it.set_client_to_redis_password(text)),
        ];
        for (text, set) in texts {
            builder = text.into_iter().fold(builder, set);
        }
        if matches!(first.addr(), ConnectionAddr::TcpTls { .. }) {
            builder = builder.set_client_to_redis_tls_mode(TlsMode::Secure);
        }
        #[cfg(feature = "redis-tls")]
        if let Some(certificates) = self.settings.certificates.clone() {
            builder = builder.set_client_to_redis_certificates(certificates);
        }
        Ok(builder)
    }

    /// Ends when the settings lead to another server than that of `session`, or no sentinel can say. A
    /// former primary may go on answering as if nothing had happened. A cluster's node redirects.
    pub(super) async fn watch(self: &Arc<Self>, session: &Session) -> Fault {
        if let Commands::Cluster(connection, _) = &session.commands {
            match self.follow_nodes(session, connection).await {}
        }
        let (mut known, mut sentinel, mut beats) = (session.location.clone(), None, 0);
        loop {
            sleep(self.settings.heartbeat).await;
            let location = self.locate(&mut sentinel).await;
            beats += 1;
            if location.is_some() && location == known && beats < BEATS_PER_LOOK {
                continue;
            }
            let connector = Arc::clone(self);
            match self.attempt(async move { connector.reach().await }).await {
                Ok(node) if node.run_id == session.run_id => (known, beats) = (location, 0),
                Ok(_) => return Fault::other("another server has taken its place"),
                Err(fault) if self.settings.deployment != Deployment::Node => return fault,
                // Nobody else can have moved there either.
                Err(_) => beats = 0,
            }
        }
    }

    /// Keeps the list of a cluster's nodes current. Those that have joined since `session` began may be
    /// all that is left when it ends.
    async fn follow_nodes(&self, session: &Session, connection: &ClusterConnection) -> Infallible {
        let key = session.layout.home.ledger();
        let limit = self.settings.timeout.max(self.settings.heartbeat);
        loop {
            sleep(self.settings.heartbeat * BEATS_PER_LOOK).await;
            let seen =
                Topology::seen_by_primary(connection.clone(), key.as_ref(), &session.address);
            // It is for the probes to judge a cluster that does not answer.
            if let Ok(topology) = in_time(limit, seen).await {
                self.latest.with(|latest| latest.nodes = topology.nodes());
            }
        }
    }

    /// Where the settings lead, at little cost. A connection to a `sentinel` is kept for the next time.
    async fn locate(&self, sentinel: &mut Option<MultiplexedConnection>) -> Option<Location> {
        let limit = self.settings.timeout.min(self.settings.heartbeat);
        let primary = match &self.settings.deployment {
            Deployment::Cluster => return None,
            Deployment::Node => return resolve(self.seeds[0].addr(), limit).await,
            Deployment::Sentinel(primary) => primary,
        };
        let ask = async |mut connection: MultiplexedConnection| {
            let mut question = cmd("SENTINEL");
            question.arg("GET-MASTER-ADDR-BY-NAME").arg(primary);
            Ok::<_, Fault>((question.query_async::<Location>(&mut connection).await?, connection))
        };
        let answer = match sentinel.take() {
            Some(connection) => in_time(limit, ask(connection)).await,
            None => {
                let attempt = |seed: &ConnectionInfo| {
                    let login = seed.redis_settings().clone().set_db(0);
                    let client = Client::open(seed.clone().set_redis_settings(login));
                    Box::pin(async move { open(&client?).await })
                };
                let attempts = select_ok(Vec::from_iter(self.seeds.iter().map(attempt)));
                let connection = self.attempt(async { Ok(attempts.await?.0) }).await.ok()?;
                in_time(limit, ask(connection)).await
            }
        };
        let (location, connection) = answer.ok()?;
        *sentinel = Some(connection);
        Some(location)
    }
}

async fn resolve(address: &ConnectionAddr, limit: Duration) -> Option<Location> {
    let (host, port) = match address {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => (host, port),
        ConnectionAddr::Unix(path) => {
            return Some(vec![path.canonicalize().ok()?.display().to_string()]);
        }
        _ => return None,
    };
    let found = tokio::time::timeout(limit, tokio::net::lookup_host((host.as_str(), *port))).await;
    let mut location = Vec::from_iter(found.ok()?.ok()?.map(|address| address.to_string()));
    location.sort();
    Some(location)
}

async fn open(client: &Client) -> Result<MultiplexedConnection, Fault> {
    let untimed =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    Ok(client.get_multiplexed_async_connection_with_config(&untimed).await?)
}

async fn greet(client: Client) -> Result<Node, Fault> {
    let mut connection = open(&client).await?;
    // It fails while the server wants a password, or is still loading its data.
    cmd("PING").exec_async(&mut connection).await?;
    let info: String = match cmd("INFO").arg("server").query_async(&mut connection).await {
        Err(refusal) if refusal.code().is_some() => String::new(),
        info => info?,
    };
    let mode = info.lines().find_map(|line| {
        line.strip_prefix("redis_mode:").or_else(|| line.strip_prefix("server_mode:"))
    });
    let topology = match mode {
        Some("sentinel") => {
            return Err(Fault::other("it is a sentinel: use `RedisTier::sentinel`"));
        }
        Some("cluster") => {
            Some(Topology::seen_by(&mut connection, client.get_connection_info().addr()).await?)
        }
        _ => None,
    };
    let run_id = info.lines().find_map(|line| line.strip_prefix("run_id:")).unwrap_or_default();
    Ok(Node { client, connection, run_id: run_id.to_owned(), topology })
}
