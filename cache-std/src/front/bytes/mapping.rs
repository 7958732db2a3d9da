//! A byte cache's memory, straight from the operating system.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use cache_core::{ConfigError, Region};
use memmap2::{MmapOptions, MmapRaw};

use crate::platform::is_portable;

pub(crate) struct Mapping(MmapRaw);

impl Mapping {
    pub(crate) fn for_budget(bytes: u64) -> Result<Self, ConfigError> {
        // Where pages can be given back, spare address space costs nothing, and a large entry finds its
        // run of pages without others having to move.
        let factor = if is_portable() || usize::BITS < 64 { 1 } else { 2 };
        let span = usize::try_from(bytes).ok().and_then(|bytes| bytes.checked_mul(factor));
        let map =
            span.and_then(|span| MmapOptions::new().len(span).no_reserve_swap().map_anon().ok());
        let map = MmapRaw::from(map.ok_or(ConfigError::new(
            "max_bytes",
            "is more address space than the operating system will map",
        ))?);
        // One touched byte would make a whole huge page resident. A kernel without them refuses.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::NoHugePage);
        Ok(Self(map))
    }
}

// SAFETY: an anonymous mapping starts as zeros, is private, and lasts until it is dropped.
unsafe impl Region for Mapping {
    fn bytes(&mut self) -> NonNull<[u8]> {
        let bytes = ptr::slice_from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len());
        NonNull::new(bytes).expect("a mapping has an address")
    }

    fn page_bytes(&self) -> Option<usize> {
        // Elsewhere the same advice is only a hint, which would not hold the bound.
        (!is_portable()).then(page_size::get)
    }

    #[cfg(target_os = "linux")]
    unsafe fn discard(&mut self, range: std::ops::Range<usize>) {
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: nothing refers to the range. If the pages are locked, this fails and they stay.
        let _ = unsafe { self.0.unchecked_advise_range(advice, range.start, range.len()) };
    }
}
