//! Which nodes of a cluster serve which slots, as one of them sees it.
//!
//! A replica is listed only once that node has heard that it has a copy.

use std::ops::RangeInclusive;

use redis::aio::MultiplexedConnection;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr};
use redis::{ConnectionAddr, Value, cmd, from_redis_value_ref};

use super::fault::Fault;

pub(super) struct Topology(Vec<SlotRange>);

struct SlotRange {
    slots: RangeInclusive<usize>,
    /// The primary comes first.
    nodes: Vec<ConnectionAddr>,
}

impl Topology {
    /// Asks the node at `address`.
    pub(super) async fn seen_by(
        connection: &mut MultiplexedConnection,
        address: &ConnectionAddr,
    ) -> Result<Self, Fault> {
        // A node that is cut off from the rest says so here.
        let state: String = cmd("CLUSTER").arg("INFO").query_async(connection).await?;
        if !state.contains("cluster_state:ok") {
            return Err(Fault::other("the cluster is down"));
        }
        Self::parse(&cmd("CLUSTER").arg("SLOTS").query_async(connection).await?, address)
    }

    /// Asks the primary of `key`, in a cluster that was found through `address`.
    pub(super) async fn seen_by_primary(
        mut connection: ClusterConnection,
        key: &[u8],
        address: &ConnectionAddr,
    ) -> Result<Self, Fault> {
        let primary = SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master));
        let question = cmd("CLUSTER").arg("SLOTS").clone();
        let answer = connection.route_command(question, RoutingInfo::SingleNode(primary)).await?;
        Self::parse(&answer.extract_error()?, address)
    }

    /// Reads an answer to `CLUSTER SLOTS`. The nodes are reached in the same way as `address`.
    fn parse(answer: &Value, address: &ConnectionAddr) -> Result<Self, Fault> {
        let node = |node: &Value| {
            let [host, port, ..] = node.as_sequence()? else { return None };
            let mut other = address.clone();
            let (ConnectionAddr::Tcp(own_host, own_port)
            | ConnectionAddr::TcpTls { host: own_host, port: own_port, .. }) = &mut other
            else {
                return None;
            };
            *own_port = from_redis_value_ref(port).ok()?;
            // No host means the one that was asked.
            let host = from_redis_value_ref::<String>(host).ok().filter(|host| !host.is_empty());
            host.into_iter().for_each(|host| *own_host = host);
            Some(other)
        };
        let range = |range: &Value| {
            let [first, last, nodes @ ..] = range.as_sequence()? else { return None };
            let slots = from_redis_value_ref(first).ok()?..=from_redis_value_ref(last).ok()?;
            Some(SlotRange { slots, nodes: nodes.iter().map(node).collect::<Option<_>>()? })
        };
        match answer.as_sequence().and_then(|all| all.iter().map(range).collect::<Option<Vec<_>>>())
        {
            None => Err(Fault::other("its cluster cannot be reached by TCP")),
            Some(ranges) if ranges.is_empty() => Err(Fault::other("no node serves a slot")),
            Some(ranges) => Ok(Self(ranges)),
        }
    }

    pub(super) fn primary_of(&self, slot: usize) -> Result<&ConnectionAddr, Fault> {
        let range = self.0.iter().find(|range| range.slots.contains(&slot));
        let primary = range.and_then(|range| range.nodes.first());
        primary.ok_or_else(|| Fault::other(format_args!("no node serves the slot {slot}")))
    }

    /// Each once, replicas included.
    pub(super) fn nodes(&self) -> Vec<ConnectionAddr> {
        let mut nodes = Vec::from_iter(self.0.iter().flat_map(|range| &range.nodes).cloned());
        nodes.sort_by_cached_key(ConnectionAddr::to_string);
        nodes.dedup();
        nodes
    }
}
