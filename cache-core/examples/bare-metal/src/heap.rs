//! A heap of a fixed size.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;

use linked_list_allocator::LockedHeap;

pub struct FixedHeap<const BYTES: usize> {
    arena: UnsafeCell<MaybeUninit<[u8; BYTES]>>,
    free_list: LockedHeap,
}

// SAFETY: the arena is reached only through the free list, which has a lock.
unsafe impl<const BYTES: usize> Sync for FixedHeap<BYTES> {}

impl<const BYTES: usize> FixedHeap<BYTES> {
    pub const fn new() -> Self {
        Self { arena: UnsafeCell::new(MaybeUninit::uninit()), free_list: LockedHeap::empty() }
    }

    pub fn used(&self) -> usize {
        self.free_list.lock().used()
    }

    /// An allocator on this heap, which must be a static so that its arena never moves.
    pub const fn allocator(&'static self) -> Allocator<BYTES> {
        Allocator(self)
    }
}

pub struct Allocator<const BYTES: usize>(&'static FixedHeap<BYTES>);

// SAFETY: every block comes from the free list and goes back to it.
unsafe impl<const BYTES: usize> GlobalAlloc for Allocator<BYTES> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut free_list = self.0.free_list.lock();
        if free_list.size() == 0 {
            // SAFETY: this happens once, and the arena is static and has no other user.
            unsafe { free_list.init(self.0.arena.get().cast(), BYTES) };
        }
        free_list.allocate_first_fit(layout).map_or(core::ptr::null_mut(), |block| block.as_ptr())
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller got `block` from `alloc`, with this layout.
        unsafe { self.0.free_list.dealloc(block, layout) }
    }
}
