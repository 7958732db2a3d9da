//! The memory that a byte cache lives in.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr::NonNull;

/// One stretch of memory for a [`BytesCache`](crate::BytesCache).
///
/// A `&'static mut [MaybeUninit<u8>]` is one. Implement this for address space whose pages cost
/// nothing until they are touched, and can be given back.
///
/// # Safety
///
/// [`bytes`](Self::bytes) must be valid for reads and writes, and used by nothing else, until the
/// region is dropped. If [`page_bytes`](Self::page_bytes) is given, they must start as zeros, and
/// lie outside `self`, which [`discard`](Self::discard) borrows while they are in use.
pub unsafe trait Region: Send + Sync + 'static {
    /// The memory. Called once, when the region has stopped moving.
    fn bytes(&mut self) -> NonNull<[u8]>;

    /// The unit in which the memory can be given back, if it can: a power of two, up to 128 KiB.
    fn page_bytes(&self) -> Option<usize> {
        None
    }

    /// Gives back whole pages, whose contents are no longer needed. They may be used again later.
    /// It is called under a lock, and must not use the cache.
    ///
    /// # Safety
    ///
    /// `range` lies inside the region, and nothing refers to it.
    unsafe fn discard(&mut self, range: Range<usize>) {
        let _ = range;
    }
}

// SAFETY: the reference is unique, and lives for ever.
unsafe impl Region for &'static mut [MaybeUninit<u8>] {
    fn bytes(&mut self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(NonNull::from(&mut **self).cast(), self.len())
    }
}
