//! Finds a shard's expired entries, with no link in any of them.
//!
//! Each bucket of the table has a timer: a time before which none of its entries is to be removed.
//! The timers are the leaves of a tree in which each node is the earliest of its children.
//!
//! A write only ever lowers a timer, and with one lifetime for all it seldom has to. Removals, updates
//! and readers that extend a deadline leave it alone, so it may fall due early. Whoever then visits
//! the bucket removes what has expired, and sets the timer by what is left.

use allocator_api2::alloc::Allocator;
use allocator_api2::collections::TryReserveError;
use allocator_api2::vec::Vec;

use super::Tick;

/// A node's children take as much room as a cache line.
const CHILDREN: usize = 8;

pub(crate) struct Timers<A: Allocator> {
    /// A copy of the root, which every write consults.
    earliest: Tick,
    /// Level by level, from the root. Empty until the shard has an entry with a deadline.
    nodes: Vec<Tick, A>,
    first_leaf: usize,
}

fn parent(node: usize) -> Option<usize> {
    Some(node.checked_sub(1)? / CHILDREN)
}

impl<A: Allocator + Default> Default for Timers<A> {
    fn default() -> Self {
        Self { earliest: Tick::NEVER, nodes: Vec::new_in(A::default()), first_leaf: 0 }
    }
}

impl<A: Allocator> Timers<A> {
    /// Timers that are not set, for one or more `buckets`.
    pub(crate) fn new(buckets: usize, allocator: A) -> Result<Self, TryReserveError> {
        let (mut nodes, first_leaf) =
            (Vec::new_in(allocator), (buckets - 1).div_ceil(CHILDREN - 1));
        nodes.try_reserve_exact(first_leaf + buckets)?;
        nodes.resize(first_leaf + buckets, Tick::NEVER);
        Ok(Self { earliest: Tick::NEVER, nodes, first_leaf })
    }

    #[inline]
    pub(crate) fn is_allocated(&self) -> bool {
        !self.nodes.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.nodes.capacity() * size_of::<Tick>()
    }

    /// No bucket needs a visit before this.
    #[inline]
    pub(crate) fn earliest(&self) -> Tick {
        self.earliest
    }

    pub(crate) fn get(&self, bucket: usize) -> Tick {
        self.timer(bucket).copied().unwrap_or(Tick::NEVER)
    }

    /// `None` until there are timers.
    #[inline]
    pub(crate) fn timer(&self, bucket: usize) -> Option<&Tick> {
        self.nodes.get(self.first_leaf + bucket)
    }

    /// Makes sure that `bucket` is visited at `time`, if not before. Says whether its timer moved.
    #[inline(always)]
    pub(crate) fn lower(&mut self, bucket: usize, time: Tick) -> bool {
        let is_late = time < self.nodes[self.first_leaf + bucket];
        if is_late {
            self.lower_from(self.first_leaf + bucket, time);
        }
        is_late
    }

    #[inline(never)]
    fn lower_from(&mut self, leaf: usize, time: Tick) {
        let mut next = Some(leaf);
        while let Some(node) = next.filter(|&node| time < self.nodes[node]) {
            self.nodes[node] = time;
            next = parent(node);
        }
        self.earliest = self.nodes[0];
    }

    /// The bucket whose timer is the earliest, if that is due.
    pub(crate) fn due(&self, now: Tick) -> Option<usize> {
        let (earliest, mut node) = (self.nodes.first().filter(|&&time| time <= now)?, 0);
        while node < self.first_leaf {
            let child = self.children(node).iter().position(|time| time == earliest);
            node = node * CHILDREN + 1 + child.expect("a node has its earliest child's time");
        }
        Some(node - self.first_leaf)
    }

    /// Sets the timer of a bucket that has been visited.
    pub(crate) fn set(&mut self, bucket: usize, time: Tick) {
        let mut node = self.first_leaf + bucket;
        self.nodes[node] = time;
        while let Some(above) = parent(node) {
            (self.nodes[above], node) = (self.earliest_child(above), above);
        }
        self.earliest = self.nodes[0];
    }

    fn children(&self, node: usize) -> &[Tick] {
        let from_first = &self.nodes[node * CHILDREN + 1..];
        &from_first[..CHILDREN.min(from_first.len())]
    }

    fn earliest_child(&self, node: usize) -> Tick {
        self.children(node).iter().copied().fold(Tick::NEVER, Tick::min)
    }

    /// Checks each node against its children.
    pub(crate) fn validate(&self) {
        for node in 0..self.first_leaf {
            assert_eq!(self.nodes[node], self.earliest_child(node), "a node of the timers' tree");
        }
    }
}

#[cfg(test)]
mod tests {
    use allocator_api2::alloc::Global;
    use rand_xoshiro::Xoshiro256PlusPlus;
    use rand_xoshiro::rand_core::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_due_bucket_is_the_one_that_a_plain_search_finds() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for buckets in (0..11).map(|log| 1 << log) {
            let mut timers = Timers::new(buckets, Global).unwrap();
            let mut plain = alloc::vec![Tick::NEVER; buckets];
            for _ in 0..1000 {
                let (bucket, time) =
                    (rng.next_u32() as usize % buckets, Tick(rng.next_u64() % 5000));
                timers.lower(bucket, time);
                plain[bucket] = plain[bucket].min(time);

                let (now, earliest) = (Tick(rng.next_u64() % 2500), *plain.iter().min().unwrap());
                let due = timers.due(now);
                assert_eq!(due.map(|due| plain[due]), (earliest <= now).then_some(earliest));
                if let Some(due) = due {
                    plain[due] = Tick(now.0 + rng.next_u64() % 5000);
                    timers.set(due, plain[due]);
                }
                timers.validate();
            }
        }
    }
}
