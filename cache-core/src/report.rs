//! What a cache can say about itself.

use alloc::vec::Vec;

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
    /// Shards, page directories and timer wheels.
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
}
