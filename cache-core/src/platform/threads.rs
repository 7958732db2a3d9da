//! What a platform with threads offers readers: a number for each thread, and a cheap fence.

use core::sync::atomic::{Ordering, compiler_fence};

/// Tells a thread from all others that are alive. Numbers are small, and used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ThreadIndex(pub usize);

impl ThreadIndex {
    /// That of a thread which has no number.
    pub const NONE: Self = Self(usize::MAX);
}

/// The threads that use a cache. The default is a platform that cannot tell them apart.
///
/// # Safety
///
/// No two threads have one index at a time, and all that a thread did happens before the next gets
/// its index, or [`has_ended`](Self::has_ended) says so. When [`heavy_fence`](Self::heavy_fence)
/// returns `true`, each thread's [`light_fence`](Self::light_fence)s count as sequentially
/// consistent ones against it.
pub unsafe trait Threads {
    /// Whether a read may wait for a shard's lock and run destructors, which an interrupt handler
    /// may not.
    #[inline(always)]
    fn may_block_in_reads(&self) -> bool {
        false
    }

    /// The calling thread's index, if it has been given one.
    #[inline(always)]
    fn current(&self) -> ThreadIndex {
        ThreadIndex::NONE
    }

    /// [`Self::current`], which first gives the thread an index if it can.
    fn register(&self) -> ThreadIndex {
        ThreadIndex::NONE
    }

    /// Whether no thread has `index` now.
    fn has_ended(&self, index: ThreadIndex) -> bool {
        let _ = index;
        false
    }

    /// The fenced reads after which a thread goes over to light fences. `None` if there is no heavy
    /// fence to match them.
    fn reads_before_light_fences(&self) -> Option<u32> {
        None
    }

    /// The reader's half of a fence.
    #[inline(always)]
    fn light_fence(&self) {
        compiler_fence(Ordering::SeqCst);
    }

    /// Makes every running thread execute a fence, and says whether the system let it.
    fn heavy_fence(&self) -> bool {
        false
    }
}

pub(super) struct Anonymous;

// SAFETY: it gives out no index, and has no heavy fence.
unsafe impl Threads for Anonymous {}
