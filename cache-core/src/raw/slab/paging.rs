//! How large a class's next page is.

use super::{SizeClass, Slab};
use crate::raw::directory::PAGE_REACH;
use crate::raw::memory::OutOfMemory;

/// Small enough that an almost empty cache costs little in each shard and class. loom's slots are larger.
const FIRST_PAGE_BYTES: usize = if cfg!(loom) { 256 } else { 96 };
/// Pages double up to this, and grow further only in a class of more than [`MANY_PAGES`].
const USUAL_PAGE_BYTES: usize = 32 << 10;
const MANY_PAGES: usize = 1024;
/// So that a page can be emptied in one hold of the lock. Only a page of one frame may have more.
const MAX_MOVABLE_SLOTS: usize = 512;
/// Sizes that are tried for a page of frames, evenly up to the largest.
const SIZES_TRIED: usize = 32;

#[derive(Clone, Copy)]
pub(crate) enum Paging {
    /// For typed entries.
    Doubling,
    /// For entries of bytes, in pages that are runs of frames. A frame divides [`PAGE_REACH`].
    Framed { frame: usize, largest: usize },
}

impl Slab {
    /// Makes the list of classes as long as it will ever need to be.
    pub(crate) fn reserve_classes(&mut self, ids: usize) -> Result<(), OutOfMemory> {
        Ok(self.classes.try_reserve_exact(ids.saturating_sub(self.classes.len()))?)
    }
}

impl Paging {
    /// The slots of a new page, for a class that has `used` ones.
    pub(super) fn capacity(self, class: SizeClass, used: usize) -> usize {
        if class.is_alone() {
            return 1;
        }
        let stride = class.stride;
        let Self::Framed { frame, largest } = self else {
            let most = (USUAL_PAGE_BYTES / stride).max(used / MANY_PAGES).min(PAGE_REACH / stride);
            return used.clamp(FIRST_PAGE_BYTES / stride, most).max(1);
        };
        // Small pages lose the class a tail each, and a record in a list that doubles. Large ones lose
        // it half of the last page.
        let loss = |&capacity: &usize| {
            let bytes = self.bytes(class, capacity);
            let each = bytes - capacity * stride + 2 * size_of::<super::Page>();
            (used as u64 + 1) * each as u64 / capacity as u64 + bytes as u64 / 2
        };
        let largest = largest.min(PAGE_REACH).min(stride.saturating_mul(MAX_MOVABLE_SLOTS));
        let sizes =
            (1..=largest.div_ceil(frame)).step_by((largest / frame).div_ceil(SIZES_TRIED).max(1));
        let most = MAX_MOVABLE_SLOTS.max(frame / stride);
        let capacities = sizes.map(|frames| (frames * frame / stride).clamp(1, most));
        capacities.min_by_key(loss).unwrap_or(1)
    }

    pub(super) fn bytes(self, class: SizeClass, capacity: usize) -> usize {
        match self {
            Self::Doubling => capacity * class.stride,
            Self::Framed { frame, .. } => (capacity * class.stride).next_multiple_of(frame),
        }
    }
}
