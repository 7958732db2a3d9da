//! One connection for commands, to a node or to a whole cluster, and the time that its calls get.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::SingleNodeRoutingInfo;
use redis::{Cmd, ConnectionAddr, ErrorKind, FromRedisValue, RedisResult, ServerErrorKind, cmd};
use tokio::time::{Instant, timeout_at};

use super::connector::Location;
use super::fault::{Fault, in_time};
use super::layout::Layout;
use crate::runtime::Watched;

/// A call that is late gets this part of its time again. If it was this thread that stood still, the
/// answer is there and has only to be read.
const LAST_CHANCE: u32 = 8;

pub(super) enum Commands {
    Node(MultiplexedConnection),
    /// With the index of one partition for each primary.
    Cluster(ClusterConnection, Vec<usize>),
}

/// A Lua script and its SHA-1.
pub(super) struct Script {
    code: &'static str,
    hash: String,
}

impl Script {
    pub(super) fn new(code: &'static str) -> Self {
        Self { code, hash: redis::Script::new(code).get_hash().to_owned() }
    }
}

pub(super) struct Session {
    pub(super) commands: Commands,
    pub(super) layout: Layout,
    /// The node that was reached first.
    pub(super) address: ConnectionAddr,
    /// That node's `run_id`. Empty if it will not say.
    pub(super) run_id: String,
    /// Where the settings led at the time.
    pub(super) location: Option<Location>,
    pub(super) calls: Watched<Calls>,
}

/// For each call in flight, in order, since when it has had no other ahead of it that was answered.
#[derive(Default)]
pub(super) struct Calls {
    next: u64,
    since: BTreeMap<u64, Instant>,
}

impl Session {
    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.commands, Commands::Cluster(..))
    }

    /// Runs `command`. Its `limit` starts again whenever an earlier call is answered.
    pub(super) async fn run<T: FromRedisValue>(
        &self,
        command: &Cmd,
        limit: Duration,
    ) -> Result<T, Fault> {
        let own = self.calls.with(|calls| {
            calls.next += 1;
            calls.since.insert(calls.next, Instant::now());
            calls.next
        });
        scopeguard::defer!(_ = self.calls.with(|calls| calls.since.remove(&own)));
        let deadline = || self.calls.with(|calls| calls.since[&own] + limit);
        let mut answer = pin!(self.send(command));
        let answer = loop {
            if let Ok(answer) = timeout_at(deadline(), &mut answer).await {
                break answer.map_err(Fault::from);
            } else if deadline() <= Instant::now() {
                match in_time(limit / LAST_CHANCE, &mut answer).await {
                    Err(Fault::Late(_)) if deadline() > Instant::now() => {}
                    Err(Fault::Late(_)) => return Err(Fault::Late(limit)),
                    answer => break answer,
                }
            }
        };
        let now = Instant::now();
        self.calls.with(|calls| calls.since.range_mut(own..).for_each(|(_, since)| *since = now));
        answer
    }

    async fn send<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        match &self.commands {
            Commands::Node(connection) => command.query_async(&mut connection.clone()).await,
            Commands::Cluster(connection, _) => send_to_cluster(connection.clone(), command).await,
        }
    }

    /// Runs `script` with the keys and arguments that `complete` appends, and loads it if need be.
    pub(super) async fn run_script<T: FromRedisValue>(
        &self,
        script: &Script,
        limit: Duration,
        complete: impl Fn(&mut Cmd),
    ) -> Result<T, Fault> {
        let call = |name, script: &str| {
            let mut call = cmd(name);
            complete(call.arg(script));
            call
        };
        let by_hash = call("EVALSHA", &script.hash);
        match self.run(&by_hash, limit).await {
            Err(Fault::Redis(error))
                if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {}
            answer => return answer,
        }
        // `SCRIPT LOAD` would go to every node of a cluster, and fail for a replica that is down.
        if self.is_cluster() {
            return self.run(&call("EVAL", script.code), limit).await;
        }
        self.run::<()>(cmd("SCRIPT").arg("LOAD").arg(script.code), limit).await?;
        self.run(&by_hash, limit).await
    }
}

async fn send_to_cluster<T: FromRedisValue>(
    mut connection: ClusterConnection,
    command: &Cmd,
) -> RedisResult<T> {
    let error = match command.query_async(&mut connection).await {
        Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::Ask) => error,
        answer => return answer,
    };
    // The crate sends `ASKING` apart from its command, so another call can use it up each time.
    let address = error.redirect_node().and_then(|(address, _)| address.rsplit_once(':'));
    let Some((host, Ok(port))) = address.map(|(host, port)| (host.to_owned(), port.parse())) else {
        return Err(error);
    };
    let mut together = redis::pipe();
    together.cmd("ASKING").add_command(command.clone());
    let route = SingleNodeRoutingInfo::ByAddress { host, port };
    let answer = connection.route_pipeline(together, 1, 1, route).await?.pop().ok_or(error)?;
    Ok(redis::from_redis_value(answer.extract_error()?)?)
}
