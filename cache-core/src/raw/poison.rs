//! Tells AddressSanitizer which parts of a page are in use, since it sees only whole allocations.
//! Does nothing unless built with `--cfg asan`.

use core::ptr::NonNull;

#[cfg(asan)]
unsafe extern "C" {
    fn __asan_poison_memory_region(start: *const u8, len: usize);
    fn __asan_unpoison_memory_region(start: *const u8, len: usize);
}

/// Makes any access to these bytes an error.
#[inline]
pub(super) fn poison(_start: NonNull<u8>, _len: usize) {
    #[cfg(asan)]
    // SAFETY: this changes only the sanitizer's own records.
    unsafe {
        __asan_poison_memory_region(_start.as_ptr(), _len);
    }
}

#[inline]
pub(super) fn unpoison(_start: NonNull<u8>, _len: usize) {
    #[cfg(asan)]
    // SAFETY: this changes only the sanitizer's own records.
    unsafe {
        __asan_unpoison_memory_region(_start.as_ptr(), _len);
    }
}
