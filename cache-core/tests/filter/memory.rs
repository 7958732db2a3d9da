//! Sizes that are refused, and the filter's memory as the allocator sees it.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

use cache_core::{DefaultHashBuilder, RebuildError};

use crate::support::{Filter, add_all, empty};

/// Stands for a machine with little memory.
const LARGEST_BLOCK: usize = 256 << 20;

thread_local! {
    /// Wraps, since a thread may free what another allocated.
    static HELD: Cell<usize> = const { Cell::new(0) };
}

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: every block comes from `System` and goes back to it.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > LARGEST_BLOCK {
            return ptr::null_mut();
        }
        HELD.set(HELD.get().wrapping_add(layout.size()));
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.set(HELD.get().wrapping_sub(layout.size()));
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn a_size_that_cannot_be_had_is_an_error_that_names_the_cause() {
    let filter = empty(100);
    filter.add("key");
    for (size, cause) in [
        (0, "at least 1"),
        (4_000_000_000, "memory"),
        (4_000_000_001, "at most 4,000,000,000"),
        (u64::MAX, "at most 4,000,000,000"),
    ] {
        let error = Filter::new(size, DefaultHashBuilder::with_seed(1)).unwrap_err();
        assert_eq!(error.setting(), "expected_keys");
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(filter.rebuild(size).unwrap_err(), RebuildError::Size(error));
        assert!(filter.may_contain("key"));
    }
}

#[test]
fn memory_bytes_is_what_the_allocator_gave() {
    let hasher = DefaultHashBuilder::with_seed(1);
    let before = HELD.get();
    let filter = Filter::new(1_000, hasher).unwrap();
    let bytes = || (filter.memory_bytes(), HELD.get().wrapping_sub(before));
    add_all(&filter, 0..2_000);
    assert_eq!(bytes(), (2_000, 2_000));
    let rebuild = filter.rebuild(3_000).unwrap();
    assert_eq!(bytes(), (8_000, 8_000));
    rebuild.commit();
    assert_eq!(bytes(), (6_000, 6_000));
}
