//! What a cache has beyond its shards when it keeps bytes: one arena, and the sizes that follow
//! from its limit.

use alloc::sync::Arc;

use lock_api::RawMutex;

use super::classes::Classes;
use super::evictors::Evictors;
use crate::config::ConfigError;
use crate::config::bytes::Settings;
use crate::raw::arena::Arena;
use crate::raw::directory::PAGE_REACH;
use crate::raw::payload::{MAX_KEY_BYTES, MAX_VALUE_BYTES};
use crate::raw::slab::Paging;
use crate::raw::slot::Shape;

/// A key and its value may take this fraction of the budget.
const LARGEST_ENTRY_FRACTION: usize = 8;
/// One shard's tables and lists take about a third of this many frames, however empty it is.
const FRAMES_PER_SHARD: usize = 64;
/// In less, the tables and lists would leave little room for entries.
const LEAST_BYTES: usize = 32 << 10;
/// Each shard has a partly used page in each class, which is little beside this much.
const BYTES_PER_SHARD: usize = 8 << 20;
/// A shard's list of classes takes a quarter of this for each.
const BYTES_PER_CLASS: usize = 96;
/// The lists of pages do not shrink, so the budget can fall only to this fraction.
const DEEPEST_CUT: usize = 64;
const DEFAULT_STEP: f64 = 1.0 / 16.0;

pub(crate) struct ByteHeap<R> {
    pub(crate) arena: Arc<Arena<R>>,
    pub(crate) classes: Classes,
    /// The budget that it was built with.
    built: usize,
    pub(crate) evictors: Evictors,
}

impl<R: RawMutex> ByteHeap<R> {
    pub(crate) fn new(settings: Settings) -> Result<Self, ConfigError> {
        let fault = ConfigError::new;
        let step = settings.step.unwrap_or(DEFAULT_STEP);
        if !(0.01..=0.125).contains(&step) {
            return Err(fault("class_step", "must be a fraction from 0.01 to 0.125"));
        }
        let region = settings.region.ok_or(fault("region", "is required in a cache of bytes"))?;
        let setting = if settings.max_bytes.is_some() { "max_bytes" } else { "region" };
        let too_small = fault(
            setting,
            "is too small: a cache needs 32 KiB, and 64 pages if it gives pages back (256 KiB where \
             a page is 4 KiB)",
        );
        let arena = Arena::<R>::new(region).ok_or(too_small.clone())?;
        if arena.frame() > PAGE_REACH {
            return Err(fault("region", "must have pages of at most 128 KiB"));
        }
        let built = settings.max_bytes.map_or(Ok(arena.limit()), usize::try_from).ok();
        let built = built.filter(|&bytes| bytes <= arena.limit());
        let built = built.ok_or(fault("max_bytes", "must not be more than the region"))?;
        if built < LEAST_BYTES.max(FRAMES_PER_SHARD * arena.frame()).max(2 * arena.used()) {
            return Err(too_small);
        }
        arena.set_limit(built);
        let classes = Classes::new(step, arena.frame());
        let heap = Self { arena: Arc::new(arena), classes, built, evictors: Evictors::default() };
        if built < heap.least_per_shard() {
            return Err(fault(
                "class_step",
                "makes more slot sizes than so small a cache can list",
            ));
        }
        Ok(heap)
    }

    fn least_per_shard(&self) -> usize {
        (FRAMES_PER_SHARD * self.arena.frame()).max(BYTES_PER_CLASS * self.class_ids())
    }

    pub(crate) fn class_ids(&self) -> usize {
        self.classes.ids(self.built / LARGEST_ENTRY_FRACTION)
    }

    pub(crate) fn most_shards(&self) -> usize {
        1 << (self.built / BYTES_PER_SHARD.max(FRAMES_PER_SHARD * self.arena.frame()))
            .max(1)
            .ilog2()
    }

    pub(crate) fn paging(&self) -> Paging {
        Paging::Framed { frame: self.arena.frame(), largest: self.headroom() / 2 }
    }

    /// The limit for a new budget, if a cache of `shards` can work within it.
    pub(crate) fn check_limit(&self, bytes: u64, shards: usize) -> Result<usize, ConfigError> {
        let floor = shards * self.least_per_shard();
        let range = LEAST_BYTES.max(floor).max(self.built / DEEPEST_CUT)..=self.built;
        usize::try_from(bytes).ok().filter(|bytes| range.contains(bytes)).ok_or(ConfigError::new(
            "set_capacity",
            "must lie between a 64th of the budget that the cache was built with and all of it, \
             and leave 64 pages a shard",
        ))
    }

    /// The size of the slot for an entry, unless it is too large.
    #[inline]
    pub(crate) fn slot_bytes(&self, shape: Shape, key: &[u8], value: &[u8]) -> Option<u64> {
        let fits = key.len() <= MAX_KEY_BYTES
            && value.len() as u64 <= MAX_VALUE_BYTES
            && key.len() + value.len() <= self.arena.limit() / LARGEST_ENTRY_FRACTION;
        fits.then(|| self.classes.slot_bytes(shape, key.len() + value.len()) as u64)
    }

    /// The bytes that are kept free, so that a write finds a page without waiting for one to be
    /// emptied: enough for two of the largest, where the budget can spare that.
    #[inline]
    pub(crate) fn headroom(&self) -> usize {
        let limit = self.arena.limit();
        (limit / 128).max((limit / 16).min(256 << 10))
    }

    /// How many bytes short the arena is of having `free` ones.
    #[inline]
    pub(crate) fn lack(&self, free: usize) -> usize {
        self.arena.used().saturating_add(free).saturating_sub(self.arena.limit())
    }
}
