//! One node; a primary, a replica and three sentinels; or a cluster of three primaries with replicas.

use std::collections::BTreeSet;
use std::io;

use super::{Server, free_port, until};

/// The name that the sentinels know their primary by.
pub const PRIMARY: &str = "shared";
const SHARDS: usize = 3;
const SLOTS: usize = 16_384;
const REPLICATION: &str = "--repl-diskless-sync-delay 0 --repl-ping-replica-period 1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Single,
    Sentinel,
    Cluster,
}

/// Who decides that a primary has failed.
#[derive(Clone, Copy, PartialEq)]
pub enum Failover {
    /// The servers do, after a second.
    Automatic,
    /// Only [`Deployment::promote`] does, however busy the machine is.
    Manual,
}

pub struct Deployment {
    pub kind: Kind,
    pub nodes: Vec<Server>,
    pub sentinels: Vec<Server>,
}

/// A slot on its way from one node to another.
pub struct SlotMove<'d> {
    deployment: &'d Deployment,
    slot: usize,
    from: &'d Server,
    to: &'d Server,
}

impl Deployment {
    pub fn start(kind: Kind, failover: Failover) -> io::Result<Self> {
        let patience_ms = if failover == Failover::Automatic { 1000 } else { 600_000 };
        // A cluster's gossip slows down with its patience, so its replicas are held back instead.
        let (timeout_ms, held_back) = match failover {
            Failover::Automatic => (patience_ms, "no"),
            Failover::Manual => (15_000, "yes"),
        };
        let options = || match kind {
            Kind::Cluster => Ok(format!(
                "{REPLICATION} --cluster-enabled yes --cluster-node-timeout {timeout_ms} \
                 --cluster-replica-no-failover {held_back} \
                 --cluster-replica-validity-factor 0 --cluster-allow-replica-migration no --cluster-port {}",
                free_port()?
            )),
            _ => Ok(REPLICATION.to_owned()),
        };
        let count = [1, 2, 2 * SHARDS][kind as usize];
        let nodes = (0..count).map(|_| Server::start("", options)).collect::<Result<_, _>>()?;
        let mut deployment = Self { kind, nodes, sentinels: Vec::new() };
        match kind {
            Kind::Single => {}
            Kind::Sentinel => deployment.add_sentinels(patience_ms)?,
            Kind::Cluster => deployment.form_cluster()?,
        }
        deployment.settle().map(|()| deployment)
    }

    fn add_sentinels(&mut self, patience_ms: u32) -> io::Result<()> {
        let port = self.nodes[0].port;
        self.nodes[1].call(&format!("REPLICAOF 127.0.0.1 {port}"))?;
        // A sentinel asks for the replicas only every ten seconds.
        until(
            "the replica has its copy",
            || Ok(self.nodes[1].info("master_link_status")? == "up"),
        )?;
        let config = format!(
            "sentinel monitor {PRIMARY} 127.0.0.1 {port} 2\n\
             sentinel down-after-milliseconds {PRIMARY} {patience_ms}\n\
             sentinel failover-timeout {PRIMARY} 4000\n"
        );
        for _ in 0..3 {
            self.sentinels.push(Server::start(&config, || Ok("--sentinel".to_owned()))?);
        }
        Ok(())
    }

    fn form_cluster(&self) -> io::Result<()> {
        for (index, node) in self.nodes.iter().enumerate() {
            node.call(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1))?;
            if index < SHARDS {
                let [first, end] = [index, index + 1].map(|shard| shard * SLOTS / SHARDS);
                node.call(&format!("CLUSTER ADDSLOTSRANGE {first} {}", end - 1))?;
            }
            self.nodes[..index].iter().try_for_each(|other| node.meet(other))?;
        }
        let mut pairs = self.nodes.iter().zip(&self.nodes[SHARDS..]);
        pairs.try_for_each(|(primary, replica)| replica.replicate(primary))
    }

    /// Those that a client is given.
    pub fn urls(&self) -> Vec<String> {
        let known = if self.kind == Kind::Sentinel { &self.sentinels } else { &self.nodes };
        known.iter().map(Server::url).collect()
    }

    fn running(&self) -> impl Iterator<Item = (usize, &Server)> {
        self.nodes.iter().enumerate().filter(|(_, node)| node.is_running())
    }

    /// The places of the running nodes that take themselves for primaries.
    pub fn primaries(&self) -> io::Result<Vec<usize>> {
        let mut primaries = Vec::new();
        for (place, node) in self.running() {
            primaries.extend((node.info("role")? == "master").then_some(place));
        }
        Ok(primaries)
    }

    /// The place of the running replica of the node at `primary`.
    pub fn replica_of(&self, primary: usize) -> io::Result<usize> {
        let port = self.nodes[primary].port.to_string();
        let follows =
            |(_, node): &(_, &Server)| node.info("master_port").is_ok_and(|it| it == port);
        self.running().find(follows).map(|(place, _)| place).ok_or(io::ErrorKind::NotFound.into())
    }

    /// Waits until the running servers agree on their roles, and each replica has a copy.
    pub fn settle(&self) -> io::Result<()> {
        until("the deployment is healthy", || {
            let primaries = self.primaries()?;
            let mut is_settled =
                primaries.len() == if self.kind == Kind::Cluster { SHARDS } else { 1 };
            let mut views = BTreeSet::new();
            for (place, node) in self.running() {
                is_settled &=
                    primaries.contains(&place) || node.info("master_link_status")? == "up";
                if self.kind == Kind::Cluster {
                    is_settled &= node.call("CLUSTER INFO")?.contains("cluster_state:ok");
                    views.insert(owners(node)?);
                }
            }
            for sentinel in self.sentinels.iter().filter(|sentinel| sentinel.is_running()) {
                let port = self.nodes[*primaries.first().unwrap_or(&0)].port;
                let status = format!("status=ok,address=127.0.0.1:{port},slaves=1,sentinels=3");
                is_settled &= sentinel.info("master0")?.ends_with(&status);
            }
            Ok(is_settled && views.len() <= 1)
        })
    }

    /// Has the replica at `place` take over, whether or not its primary is alive.
    pub fn promote(&self, place: usize) -> io::Result<()> {
        match self.sentinels.iter().find(|sentinel| sentinel.is_running()) {
            Some(sentinel) => until("a sentinel begins", || {
                sentinel.call(&format!("SENTINEL FAILOVER {PRIMARY}")).map(|_| true)
            })?,
            None => _ = self.nodes[place].call("CLUSTER FAILOVER TAKEOVER")?,
        }
        until("the replica is promoted", || Ok(self.nodes[place].info("role")? == "master"))
    }

    /// Waits for the dead node at `place` to be replaced, and brings it back as its successor's replica.
    pub fn revive(&mut self, place: usize) -> io::Result<()> {
        self.settle()?;
        let follow = match self.kind {
            // A sentinel would take ten seconds to say so.
            Kind::Sentinel => format!("--replicaof 127.0.0.1 {}", self.nodes[1 - place].port),
            _ => String::new(),
        };
        self.nodes[place].restart(&follow)?;
        self.settle()
    }

    /// The slots in which the primary at `place` has keys.
    pub fn used_slots(&self, place: usize) -> io::Result<BTreeSet<usize>> {
        let node = &self.nodes[place];
        let ledgers = node.call("KEYS *:ledger")?;
        let slot =
            |key| node.call(&format!("CLUSTER KEYSLOT {key}"))?.parse().map_err(io::Error::other);
        ledgers.lines().map(slot).collect()
    }

    pub fn begin_move(&self, slot: usize, from: usize, to: usize) -> io::Result<SlotMove<'_>> {
        let (from, to) = (&self.nodes[from], &self.nodes[to]);
        to.call(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", from.call("CLUSTER MYID")?))?;
        from.call(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", to.call("CLUSTER MYID")?))?;
        Ok(SlotMove { deployment: self, slot, from, to })
    }
}

/// As a node of a cluster.
impl Server {
    pub fn meet(&self, other: &Self) -> io::Result<()> {
        let bus = other.call("CONFIG GET cluster-port")?.replace("cluster-port\n", "");
        self.call(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port)).map(drop)
    }

    pub fn replicate(&self, primary: &Self) -> io::Result<()> {
        let replicate = format!("CLUSTER REPLICATE {}", primary.call("CLUSTER MYID")?);
        until("a replica knows its primary", || self.call(&replicate).map(|_| true))
    }

    /// Waits until it tells clients of `other`, which for a replica is some time after that has a copy.
    pub fn until_it_lists(&self, other: &Self) -> io::Result<()> {
        let port = other.port.to_string();
        until("a node is listed", || Ok(self.call("CLUSTER SLOTS")?.lines().any(|it| it == port)))
    }
}

/// Which node has which slots, as `node` sees it.
fn owners(node: &Server) -> io::Result<BTreeSet<String>> {
    let owner = |line: &str| {
        let fields = Vec::from_iter(line.split(' '));
        (fields.len() > 8).then(|| format!("{} {}", fields[0], fields[8..].join(" ")))
    };
    Ok(node.call("CLUSTER NODES")?.lines().filter_map(owner).collect())
}

impl SlotMove<'_> {
    /// Moves at most `count` keys, and says whether there were any.
    pub fn step(&self, count: usize) -> io::Result<bool> {
        let keys =
            self.from.call_with(&format!("CLUSTER GETKEYSINSLOT {} {count}", self.slot), &[])?;
        if !keys.is_empty() {
            // The empty word stands in for a single key.
            self.from
                .call_with(&format!("MIGRATE 127.0.0.1 {}  0 60000 KEYS", self.to.port), &keys)?;
        }
        Ok(!keys.is_empty())
    }

    pub fn finish(self) -> io::Result<()> {
        while self.step(100)? {}
        let hand_over =
            format!("CLUSTER SETSLOT {} NODE {}", self.slot, self.to.call("CLUSTER MYID")?);
        let primaries =
            self.deployment.primaries()?.into_iter().map(|at| &self.deployment.nodes[at]);
        [self.to, self.from]
            .into_iter()
            .chain(primaries)
            .try_for_each(|it| it.call(&hand_over).map(drop))
    }
}
