//! The table, holding numbers in place of slot handles.

use alloc::vec::Vec;
use core::alloc::GlobalAlloc;

use crate::hash::ShortHash;
use crate::raw::directory::Handle;
use crate::raw::memory::Source;
use crate::raw::table::{Array, Buckets, Position, SharedTable, Table};

/// What the table holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item(Handle);

pub struct TableRig {
    table: Table,
    shared: SharedTable,
    source: Source,
    /// The hash of every item ever made, which the engine would find in its slot.
    hashes: Vec<ShortHash>,
    /// Each old array, and the view of a reader that stalled in it.
    outgrown: Vec<(Buckets<'static>, Array)>,
}

fn hash_of(hashes: &[ShortHash], handle: Handle) -> ShortHash {
    hashes[handle.bits() as usize - 1]
}

impl TableRig {
    pub fn new(source: impl GlobalAlloc + Send + Sync + 'static) -> Self {
        Self {
            table: Table::default(),
            shared: SharedTable::default(),
            source: super::source(source),
            hashes: Vec::new(),
            outgrown: Vec::new(),
        }
    }

    pub fn capacity(&self) -> usize {
        self.table.capacity()
    }

    /// The size of the current array and all older ones.
    pub fn bytes(&self) -> usize {
        self.table.bytes() + self.outgrown.iter().map(|(_, array)| array.bytes()).sum::<usize>()
    }

    /// Says whether there was memory for it.
    pub fn grow(&mut self) -> bool {
        let stalled = self.view();
        let hash_of = |old| hash_of(&self.hashes, old);
        let grown =
            self.table.resize(self.capacity() + 1, &self.shared, &self.source, hash_of, |_, _| ());
        grown.map(|array| self.outgrown.extend(stalled.map(|view| (view, array)))).is_ok()
    }

    /// The table must be under its capacity.
    pub fn insert(&mut self, hash: u32) -> Item {
        let new = self.make(ShortHash(hash));
        self.table.insert(ShortHash(hash), new.0);
        new
    }

    pub fn replace(&mut self, old: Item) -> Item {
        let new = self.make(self.hash(old));
        self.table.replace(self.position(old), new.0);
        new
    }

    pub fn remove(&mut self, item: Item) {
        self.table.remove(self.hash(item), self.position(item));
    }

    /// Empties one bucket, as a sweep does. `index` wraps round.
    pub fn sweep(&mut self, index: usize) -> Vec<Item> {
        let Some(index) = index.checked_rem(self.table.bucket_count()) else { return Vec::new() };
        let positions = self.table.positions_in(index);
        let remove = |position: Position| {
            self.table.remove(hash_of(&self.hashes, position.handle), position);
            Item(position.handle)
        };
        positions.map(remove).collect()
    }

    /// Whether a reader that starts now finds `item`.
    pub fn finds(&self, item: Item) -> bool {
        self.view().is_some_and(|view| self.is_in(view, item))
    }

    /// Whether a reader that stalled in the array before this one finds `item`.
    pub fn found_before_growth(&self, item: Item) -> bool {
        self.outgrown.last().is_some_and(|&(view, _)| self.is_in(view, item))
    }

    /// One step of a walk: the items from the hash `from` on, and where the next step starts.
    pub fn scan(&self, from: u32) -> (Vec<Item>, Option<u32>) {
        let mut items = Vec::new();
        let next = self.view().and_then(|view| {
            view.scan(ShortHash(from), |handle, in_range| {
                items.extend(in_range(self.hash(Item(handle))).then_some(Item(handle)));
            })
        });
        (items, next.map(|hash| hash.0))
    }

    /// Recounts the table, and returns what it holds, sorted.
    pub fn validate(&self) -> Vec<Item> {
        self.table.validate(|handle| hash_of(&self.hashes, handle));
        let mut items: Vec<_> = self.table.handles().map(Item).collect();
        items.sort_unstable();
        items
    }

    fn view(&self) -> Option<Buckets<'static>> {
        // SAFETY: the rig keeps every array until it is dropped, and no view leaves it.
        unsafe { self.shared.buckets() }
    }

    fn is_in(&self, view: Buckets<'_>, item: Item) -> bool {
        view.find(self.hash(item), |position| (position.handle == item.0).then_some(())).is_some()
    }

    fn make(&mut self, hash: ShortHash) -> Item {
        self.hashes.push(hash);
        Item(Handle::from_bits(self.hashes.len() as u32).expect("a hash was just pushed"))
    }

    fn hash(&self, item: Item) -> ShortHash {
        hash_of(&self.hashes, item.0)
    }

    fn position(&self, item: Item) -> Position {
        self.table.locate(self.hash(item), item.0).expect("the writer finds what it inserted")
    }
}
