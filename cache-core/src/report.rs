//! What a cache can say about itself.

use alloc::vec::Vec;
use core::time::Duration;

/// What the cache knows about one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EntryInfo {
    /// Its weight, which is one without a weigher.
    pub weight: u64,
    /// What a miss of it would cost, in a cache that has costs.
    pub cost: Option<u64>,
    /// The time since its value was written. `None` if it was stored with no time setting, for then
    /// no clock was read.
    pub age: Option<Duration>,
    /// The time until it expires, if it is not read again. `None` if it never will.
    pub expires_in: Option<Duration>,
    /// Whether it is pinned against eviction.
    pub pinned: bool,
}

/// How many entries have left a cache, and how many it refused. See
/// [`Config::count_writes`](crate::Config::count_writes).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteCounts {
    /// Removals for [`RemovalCause::Explicit`](crate::RemovalCause::Explicit).
    pub explicit: u64,
    /// Removals for [`RemovalCause::Replaced`](crate::RemovalCause::Replaced).
    pub replaced: u64,
    /// Removals for [`RemovalCause::Expired`](crate::RemovalCause::Expired).
    pub expired: u64,
    /// Removals for [`RemovalCause::Evicted`](crate::RemovalCause::Evicted).
    pub evicted: u64,
    /// Values reported as [`RemovalCause::NotStored`](crate::RemovalCause::NotStored).
    pub not_stored: u64,
    /// Loads that ran for so long that they took no more waiters.
    pub overdue_loads: u64,
    /// Values that were refused, other than because the key had one already.
    pub refused: u64,
    /// Values stored for a key that had no entry.
    pub added: u64,
    /// Those of the `added` whose key was evicted lately, within about one cacheful of evictions.
    pub returned: u64,
    /// Those of the `evicted` that were never read or updated.
    pub evicted_unread: u64,
}

/// The bytes that a cache holds. Heap memory that keys and values own is not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// The pages that entries live in, by slot size from the smallest.
    pub classes: Vec<ClassMemory>,
    /// Hash tables, including outgrown ones that readers may still be in.
    pub table_bytes: usize,
    /// The frequency sketch, and the fingerprints of keys that left.
    pub policy_bytes: usize,
    /// Shards, page directories and timers. In a cache of bytes, also the rounding of every
    /// table to whole frames, and pages that are kept for the next writes.
    pub other_bytes: usize,
}

impl Memory {
    /// All of it.
    pub fn total_bytes(&self) -> usize {
        let pages: usize = self.classes.iter().map(|class| class.bytes).sum();
        pages + self.table_bytes + self.policy_bytes + self.other_bytes
    }
}

/// The pages of one slot size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClassMemory {
    /// The size of a slot: a key, a value and their metadata.
    pub slot_bytes: usize,
    /// How many pages there are. They differ in size.
    pub pages: usize,
    /// The size of those pages in all.
    pub bytes: usize,
    /// Slots that hold an entry, wait for readers to leave, or are set aside for the next writes.
    pub slots_used: usize,
    /// Bytes by which entries are smaller than their slots. Only a cache of bytes has any.
    pub lost_in_slots: usize,
    /// Bytes of those pages that are in no used slot.
    pub lost_in_pages: usize,
}
