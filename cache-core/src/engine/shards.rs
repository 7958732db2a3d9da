//! A cache's shards, each of which is built when it is first written to.
//!
//! A machine with many cores gives a cache many shards, and they would be most of a cache that holds little.
//! A shard is built under a lock that also guards what every shard must know, so it misses no change.
//! That lock is taken before any shard's.

use alloc::alloc::handle_alloc_error;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::alloc::Layout;
use core::ops::Index;

use lock_api::RawMutex;
use once_cell::race::OnceBox;

use super::claims::Scope;
use super::shard::Shard;
use crate::hash::KeyHash;
use crate::policy::Policy;
use crate::raw::lock::Lock;
use crate::raw::memory::OutOfMemory;
use crate::raw::slab::Slab;

/// Makes the policy and the slab of the shard at an index, with a share.
type Blueprint = Box<dyn Fn(usize, u64) -> (Policy, Slab) + Send + Sync>;

/// An array, since a vector can be allocated fallibly and become one.
type Place<K, V, R> = OnceBox<[Shard<K, V, R>; 1]>;

pub(super) struct Shards<K, V, R: RawMutex> {
    places: Box<[Place<K, V, R>]>,
    /// The number of shards is a power of two, and this is one less.
    last: usize,
    blueprint: Blueprint,
    common: Lock<R, Common>,
}

/// What a new shard must be told.
struct Common {
    share: u64,
    /// The invalidations in progress. Those with no tag are counted, so that they need no memory.
    wide_sweeps: usize,
    tagged_sweeps: Vec<Scope>,
}

impl<K, V, R: RawMutex> Shards<K, V, R> {
    /// `len` is a power of two.
    pub(super) fn new(len: usize, share: u64, blueprint: Blueprint) -> Self {
        let common = Lock::new(Common { share, wide_sweeps: 0, tagged_sweeps: Vec::new() });
        Self {
            places: (0..len).map(|_| OnceBox::new()).collect(),
            last: len - 1,
            blueprint,
            common,
        }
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
        unsafe { self.places.get_unchecked(hash.shard() & self.last) }.get().map(|[shard]| shard)
    }

    /// The shard of `hash`, which is built if need be.
    #[inline(always)]
    pub(super) fn of(&self, hash: KeyHash) -> &Shard<K, V, R> {
        self.get(hash).unwrap_or_else(|| &self[hash.shard() & self.last])
    }

    /// [`Self::of`] for a call that must survive a full heap.
    #[inline(always)]
    pub(super) fn try_of(&self, hash: KeyHash) -> Result<&Shard<K, V, R>, OutOfMemory> {
        self.get(hash).map_or_else(|| self.build(hash.shard() & self.last), Ok)
    }

    #[cold]
    fn build(&self, index: usize) -> Result<&Shard<K, V, R>, OutOfMemory> {
        let common = self.common.lock();
        let built = self.places[index].get_or_try_init(|| {
            let mut room = Vec::new();
            room.try_reserve_exact(1)?;
            let (policy, slab) = (self.blueprint)(index, common.share);
            let shard = room.push_mut(Shard::new(index, policy, slab));
            let wide = core::iter::repeat_n(&Scope::All, common.wide_sweeps);
            wide.chain(&common.tagged_sweeps)
                .for_each(|&scope| shard.lock().claims.begin_sweep(scope));
            room.try_into().map_err(|_| OutOfMemory)
        });
        built.map(|[shard]| shard)
    }

    /// Gives every shard the `share` that is current.
    pub(super) fn set_share(&self, share: impl Fn() -> u64) {
        let mut common = self.common.lock();
        common.share = share();
        self.iter().for_each(|shard| shard.lock().policy.set_share(common.share));
    }

    /// Tells every shard of an invalidation, until [`Self::end_sweep`].
    pub(super) fn begin_sweep(&self, scope: Scope) {
        let mut common = self.common.lock();
        match scope {
            Scope::Tagged(_) => common.tagged_sweeps.push(scope),
            Scope::All | Scope::Matching => common.wide_sweeps += 1,
        }
        self.iter().for_each(|shard| shard.lock().claims.begin_sweep(scope));
    }

    pub(super) fn end_sweep(&self, scope: Scope) {
        let mut common = self.common.lock();
        match common.tagged_sweeps.iter().position(|&tagged| tagged == scope) {
            Some(position) => _ = common.tagged_sweeps.swap_remove(position),
            None => common.wide_sweeps -= 1,
        }
        end_together(&mut self.iter(), scope);
    }

    /// The first shard from `index` on that has been built.
    pub(super) fn next_from(&self, index: usize) -> Option<&Shard<K, V, R>> {
        self.places.get(index..)?.iter().find_map(OnceBox::get).map(|[shard]| shard)
    }

    /// Those that have been built.
    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = &Shard<K, V, R>> + Clone {
        self.places.iter().filter_map(OnceBox::get).map(|[shard]| shard)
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
        let built = self.places[index].get().map_or_else(|| self.build(index), |[shard]| Ok(shard));
        built.unwrap_or_else(|OutOfMemory| handle_alloc_error(Layout::new::<Self::Output>()))
    }
}

/// Takes every lock before it releases any. Otherwise a load could begin where the sweep has ended,
/// and join an older one where it has not. Nothing else holds two shards, so this cannot deadlock.
fn end_together<K, V, R: RawMutex>(
    shards: &mut dyn Iterator<Item = &Shard<K, V, R>>,
    scope: Scope,
) {
    if let Some(first) = shards.next() {
        let mut state = first.lock();
        end_together(shards, scope);
        state.claims.end_sweep(scope);
    }
}
