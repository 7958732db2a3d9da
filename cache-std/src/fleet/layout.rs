//! Where a namespace's keys lie in Redis.
//!
//! A script can only touch keys of one slot, so a key, its lease and the ledger that judges it form a
//! *partition*. One node has one partition. A cluster has many, in slots that lie evenly apart.

use crc16::{State, XMODEM};

const SLOTS: usize = 16_384;
/// Enough to spread evenly over a few dozen primaries. A tag's invalidation visits each.
const CLUSTER_PARTITIONS: usize = 64;

/// The start of the names of keys that share a slot.
pub(super) struct Partition {
    prefix: String,
    pub(super) slot: usize,
}

impl Partition {
    /// The braces end `hash_tag`, which has none of its own.
    fn new(hash_tag: &str) -> Self {
        Self { prefix: format!("{{{hash_tag}}}:"), slot: slot_of(hash_tag.as_bytes()) }
    }

    pub(super) fn ledger(&self) -> String {
        format!("{}ledger", self.prefix)
    }

    /// The keys of a value and of its lease. That of the lease with no version is every version's anchor.
    pub(super) fn keys(&self, name: &[u8], version: Option<u32>) -> [Vec<u8>; 2] {
        let version = version.map(|version| format!("@{version}")).unwrap_or_default();
        ["value", "lease"]
            .map(|kind| [format!("{}{kind}{version}:", self.prefix).as_bytes(), name].concat())
    }
}

fn slot_of(bytes: &[u8]) -> usize {
    usize::from(State::<XMODEM>::calculate(bytes)) % SLOTS
}

pub(super) struct Layout {
    /// Its node carries every notice, so that all instances hear them in one order.
    pub(super) home: Partition,
    pub(super) partitions: Vec<Partition>,
    /// It has the database's number, since all databases share their channels.
    pub(super) channel: String,
}

impl Layout {
    pub(super) fn of_node(namespace: &str, database: i64) -> Self {
        let home = Partition::new(namespace);
        let channel = format!("{}notices:{database}", home.prefix);
        Self { home, partitions: vec![Partition::new(namespace)], channel }
    }

    pub(super) fn of_cluster(namespace: &str, database: i64) -> Self {
        let first_in_range = |index| {
            let mut candidates = (0u32..).map(|n| Partition::new(&format!("{namespace}#{n}")));
            candidates.find(|partition| partition.slot * CLUSTER_PARTITIONS / SLOTS == index)
        };
        let partitions = (0..CLUSTER_PARTITIONS).filter_map(first_in_range).collect();
        Self { partitions, ..Self::of_node(namespace, database) }
    }

    /// The index of the partition that has `name`.
    pub(super) fn index_of(&self, name: &[u8]) -> usize {
        slot_of(name) % self.partitions.len()
    }

    /// The places of `names`, in a group for each partition that has any, with its index.
    pub(super) fn group<'n>(
        &self,
        names: impl Iterator<Item = &'n [u8]>,
    ) -> Vec<(usize, Vec<usize>)> {
        let mut groups = vec![Vec::new(); self.partitions.len()];
        names.enumerate().for_each(|(place, name)| groups[self.index_of(name)].push(place));
        groups.into_iter().enumerate().filter(|(_, places)| !places.is_empty()).collect()
    }

    /// A channel that only `instance` listens to.
    pub(super) fn channel_of(&self, instance: u128) -> String {
        format!("{}instance:{instance:032x}", self.home.prefix)
    }
}
