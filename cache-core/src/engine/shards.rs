//! A cache's shards, each of which is built when it is first written to.
//!
//! A machine with many cores gives a cache many shards, and they would be most of a cache that holds little.

use alloc::boxed::Box;
use core::ops::Index;

use lock_api::RawMutex;
use once_cell::race::OnceBox;

use super::shard::Shard;
use crate::hash::KeyHash;
use crate::policy::Policy;
use crate::raw::slab::Slab;

/// Makes the policy and the slab of the shard at an index.
type Blueprint = Box<dyn Fn(usize) -> (Policy, Slab) + Send + Sync>;

pub(super) struct Shards<K, V, R: RawMutex> {
    places: Box<[OnceBox<Shard<K, V, R>>]>,
    /// The number of shards is a power of two, and this is one less.
    last: usize,
    blueprint: Blueprint,
}

impl<K, V, R: RawMutex> Shards<K, V, R> {
    /// `len` is a power of two.
    pub(super) fn new(len: usize, blueprint: Blueprint) -> Self {
        Self { places: (0..len).map(|_| OnceBox::new()).collect(), last: len - 1, blueprint }
    }

    /// How many there are, built or not.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.places.len()
    }

    /// The shard of `hash`, if it has been built. If not, it has no entry.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(super) fn get(&self, hash: KeyHash) -> Option<&Shard<K, V, R>> {
        // SAFETY: the mask keeps the index at or below that of the last shard.
        unsafe { self.places.get_unchecked(hash.shard() & self.last) }.get()
    }

    /// The shard of `hash`, which is built if need be.
    #[inline(always)]
    pub(super) fn of(&self, hash: KeyHash) -> &Shard<K, V, R> {
        self.get(hash).unwrap_or_else(|| &self[hash.shard() & self.last])
    }

    /// The first shard from `index` on that has been built.
    pub(super) fn next_from(&self, index: usize) -> Option<&Shard<K, V, R>> {
        self.places.get(index..)?.iter().find_map(OnceBox::get)
    }

    /// Those that have been built.
    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = &Shard<K, V, R>> + Clone {
        self.places.iter().filter_map(OnceBox::get)
    }

    /// Builds the rest, for a change that every shard must know of.
    pub(super) fn build_all(&self) {
        (0..self.len()).for_each(|index| _ = &self[index]);
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.places) + self.iter().map(size_of_val).sum::<usize>()
    }
}

impl<K, V, R: RawMutex> Index<usize> for Shards<K, V, R> {
    type Output = Shard<K, V, R>;

    /// Builds the shard if need be.
    #[inline(never)]
    fn index(&self, index: usize) -> &Self::Output {
        self.places[index].get_or_init(|| {
            let (policy, slab) = (self.blueprint)(index);
            Box::new(Shard::new(index, policy, slab))
        })
    }
}
