//! Hints that start a cache miss early, so that a write's several misses overlap.

/// Elsewhere a prefetch does nothing.
pub(crate) const CAN_PREFETCH: bool = cfg!(target_arch = "x86_64");

/// Asks for the line at `address`, to write to it. Any address will do: a hint never faults.
#[inline(always)]
pub(crate) fn prefetch<T>(_address: *const T) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse", not(miri)))]
    // SAFETY: a prefetch reads and writes nothing that the program can observe.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_ET0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_ET0>(_address.cast());
    }
}

/// A line to prefetch later. Its memory may be gone by then.
#[derive(Clone, Copy)]
pub(crate) struct Line(*const u8);

impl Line {
    #[inline(always)]
    pub(crate) fn of<T>(address: *const T) -> Self {
        Self(address.cast())
    }

    #[inline(always)]
    pub(crate) fn prefetch(self) {
        prefetch(self.0);
    }
}
