//! Asks AddressSanitizer what it knows, to check that the slab keeps it informed.

use std::ptr::NonNull;

/// Panics unless touching `address` would be reported. Does nothing without `--cfg asan`.
pub fn assert_poisoned(_address: NonNull<u8>) {
    #[cfg(asan)]
    {
        unsafe extern "C" {
            safe fn __asan_address_is_poisoned(address: NonNull<u8>) -> std::ffi::c_int;
        }
        assert_ne!(__asan_address_is_poisoned(_address), 0, "free memory is not poisoned");
    }
}
