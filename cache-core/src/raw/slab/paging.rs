//! How large a class's next page is.

use super::SizeClass;
use crate::raw::directory::PAGE_REACH;

/// Small enough that an almost empty cache costs little in each shard and class.
const FIRST_PAGE_BYTES: usize = 256;
/// Pages double up to this, and grow further only in a class of more than [`MANY_PAGES`].
const USUAL_PAGE_BYTES: usize = 32 << 10;
const MANY_PAGES: usize = 1024;
/// So that a page can be emptied in one hold of the lock.
pub(super) const MAX_MOVABLE_SLOTS: usize = 256;
/// Sizes that are tried for a page of frames, evenly up to the largest.
const SIZES_TRIED: usize = 32;

#[derive(Clone, Copy)]
pub(crate) enum Paging {
    /// For entries that never move.
    Doubling,
    /// For entries that can move, in pages that are runs of frames.
    Framed { frame: usize, largest: usize },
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
        // Small pages lose the class a tail and a record each, and large ones half of the last page.
        let loss = |&capacity: &usize| {
            let bytes = self.bytes(class, capacity);
            let each = bytes - capacity * stride + size_of::<super::Page>();
            (used as u64 + 1) * each as u64 / capacity as u64 + bytes as u64 / 2
        };
        let largest = largest.min(PAGE_REACH).min(stride.saturating_mul(MAX_MOVABLE_SLOTS));
        let sizes =
            (1..=largest.div_ceil(frame)).step_by((largest / frame).div_ceil(SIZES_TRIED).max(1));
        let capacities = sizes.map(|frames| (frames * frame / stride).clamp(1, MAX_MOVABLE_SLOTS));
        capacities.min_by_key(loss).unwrap_or(1)
    }

    pub(super) fn bytes(self, class: SizeClass, capacity: usize) -> usize {
        match self {
            Self::Doubling => capacity * class.stride,
            Self::Framed { frame, .. } => (capacity * class.stride).next_multiple_of(frame),
        }
    }
}
