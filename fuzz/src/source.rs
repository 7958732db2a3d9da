//! A page source that counts what it has lent, and fails on request.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

/// No input holds enough to justify a larger block, whatever its capacity and weights.
const LARGEST_BLOCK: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Source(Arc<Counters>);

#[derive(Default)]
struct Counters {
    plan: AtomicU8,
    refusals: AtomicUsize,
    bytes: AtomicUsize,
}

impl Source {
    /// Each bit of `plan`, from the lowest, says whether one of the next requests fails.
    pub fn fail(&self, plan: u8) {
        self.0.plan.store(plan, Relaxed);
    }

    pub fn refusals(&self) -> usize {
        self.0.refusals.load(Relaxed)
    }

    /// Bytes lent and not yet returned.
    pub fn bytes(&self) -> usize {
        self.0.bytes.load(Relaxed)
    }
}

// SAFETY: every block comes from `System` and goes back to it.
unsafe impl GlobalAlloc for Source {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // libFuzzer's panic hook aborts, so this does not unwind.
        assert!(layout.size() <= LARGEST_BLOCK, "a huge allocation: {layout:?}");
        let plan = self.0.plan.load(Relaxed);
        self.fail(plan >> 1);
        if plan & 1 == 1 {
            self.0.refusals.fetch_add(1, Relaxed);
            return ptr::null_mut();
        }
        self.0.bytes.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.bytes.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(block, layout) }
    }
}
