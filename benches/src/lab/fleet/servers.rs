//! The lab's Redis, and what can befall it.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use test_support::redis::{Deployment, Failover, Kind};

/// Long enough for the heartbeat to notice a freeze, and for the servers to fail over.
const AWAY: Duration = Duration::from_millis(2500);
/// Of the 21 or 22 in which a primary has the lab's keys.
const MOVED_SLOTS: usize = 6;
/// A slot's keys move a few at a time, so that traffic meets it half way.
const KEYS_PER_STEP: usize = 4;
const STEP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum Fault {
    /// The primary with the subscriptions is killed. It comes back later, as a replica if it was replaced.
    Kill,
    /// The same for a cluster's other primary.
    KillOther,
    Freeze,
    /// With no time in between.
    Restart,
    MoveSlots,
}

pub struct Servers(Deployment);

impl Servers {
    pub fn start(kind: Kind) -> Result<Self> {
        Ok(Self(Deployment::start(kind, Failover::Automatic)?))
    }

    pub fn urls(&self) -> Vec<String> {
        self.0.urls()
    }

    pub fn nodes(&self) -> usize {
        self.0.nodes.len()
    }

    /// The faults that readers go through, with their names.
    pub fn faults(&self) -> &'static [(&'static str, Fault)] {
        match self.0.kind {
            Kind::Single => &[
                ("Redis killed", Fault::Kill),
                ("Redis frozen", Fault::Freeze),
                ("Redis restarted", Fault::Restart),
            ],
            Kind::Sentinel => &[("primary killed", Fault::Kill)],
            Kind::Cluster => &[("primary killed", Fault::Kill), ("slots moved", Fault::MoveSlots)],
        }
    }

    /// Those that come in the middle of the races.
    pub fn faults_in_races(&self) -> &'static [Fault] {
        match self.0.kind {
            Kind::Single => &[Fault::Restart],
            Kind::Sentinel => &[Fault::Kill],
            Kind::Cluster => &[Fault::MoveSlots, Fault::KillOther],
        }
    }

    /// Returns once the servers are well again.
    pub fn suffer(&mut self, fault: Fault) -> Result<()> {
        let primaries = self.0.primaries()?;
        let subscribed = |&&place: &&usize| {
            self.0.nodes[place]
                .call("CLIENT LIST TYPE pubsub")
                .is_ok_and(|list| list.contains("sub=2"))
        };
        let home =
            *primaries.iter().find(subscribed).or(primaries.first()).context("no primary")?;
        let other = primaries.iter().copied().find(|&place| place != home).unwrap_or(home);
        let place = if let Fault::KillOther = fault { other } else { home };
        match fault {
            Fault::Kill | Fault::KillOther => {
                self.0.nodes[place].kill();
                thread::sleep(AWAY);
                match self.0.kind {
                    Kind::Single => self.0.nodes[place].restart("")?,
                    _ => self.0.revive(place)?,
                }
            }
            Fault::Freeze => {
                self.0.nodes[place].signal("STOP")?;
                thread::sleep(AWAY);
                self.0.nodes[place].signal("CONT")?;
            }
            Fault::Restart => self.0.nodes[place].restart("")?,
            Fault::MoveSlots => self.move_slots(primaries)?,
        }
        Ok(self.0.settle()?)
    }

    /// From the fullest of `primaries` to the emptiest, so that doing it again moves them back.
    fn move_slots(&self, primaries: Vec<usize>) -> Result<()> {
        let used = primaries.into_iter().map(|place| Ok((self.0.used_slots(place)?, place)));
        let mut used = used.collect::<Result<Vec<_>>>()?;
        used.sort_by_key(|(slots, _)| slots.len());
        let ((_, to), (slots, from)) = used.first().zip(used.last()).context("no primary")?;
        for &slot in slots.iter().take(MOVED_SLOTS) {
            let slot = self.0.begin_move(slot, *from, *to)?;
            while slot.step(KEYS_PER_STEP)? {
                thread::sleep(STEP);
            }
            slot.finish()?;
        }
        Ok(())
    }

    /// The part of all keys that the fullest primary has, if there are several.
    pub fn largest_share(&self) -> Result<Option<f64>> {
        let size = |place: usize| Ok(self.0.nodes[place].call("DBSIZE")?.parse::<f64>()?);
        let sizes = self.0.primaries()?.into_iter().map(size).collect::<Result<Vec<_>>>()?;
        let largest = sizes.iter().copied().fold(0.0, f64::max);
        Ok((sizes.len() > 1).then(|| largest / sizes.iter().sum::<f64>()))
    }

    /// Those of the instances to the nodes. It is the least of a few counts, since an instance opens one
    /// now and then to see where its address leads.
    pub fn connections(&self) -> Result<usize> {
        let is_instance = |line: &&str| {
            let is_client = line.contains(" flags=N ") || line.contains(" flags=P ");
            is_client
                && !["name=sentinel", "cmd=restore", "cmd=psync", "cmd=replconf"]
                    .iter()
                    .any(|it| line.contains(it))
        };
        let count = |_| {
            thread::sleep(STEP);
            let of_node = |node: &test_support::redis::Server| {
                Ok(node.call("CLIENT LIST")?.lines().filter(is_instance).count())
            };
            self.0.nodes.iter().map(of_node).sum::<Result<usize>>()
        };
        Ok((0..3).map(count).collect::<Result<Vec<_>>>()?.into_iter().min().unwrap_or_default())
    }

    pub fn describe(&self) -> Result<String> {
        let node = &self.0.nodes[0];
        let version = match node.info("valkey_version")? {
            none if none.is_empty() => format!("Redis {}", node.info("redis_version")?),
            version => format!("Valkey {version}"),
        };
        Ok(match self.0.kind {
            Kind::Single => version,
            Kind::Sentinel => format!("{version}, with a replica and three sentinels"),
            Kind::Cluster => format!("a cluster of three {version} primaries with replicas"),
        })
    }
}
