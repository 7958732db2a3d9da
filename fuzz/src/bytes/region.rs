//! A region on the heap, which keeps track of the pages that entries have made resident.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use cache_core::Region;

const ALIGN: usize = 4096;

#[derive(Clone)]
pub struct Space(Arc<Inner>);

struct Inner {
    start: NonNull<u8>,
    layout: Layout,
    page: Option<usize>,
    resident: Mutex<Vec<bool>>,
}

// SAFETY: it owns the bytes at `start`.
unsafe impl Send for Inner {}
// SAFETY: as for `Send`.
unsafe impl Sync for Inner {}

impl Space {
    pub fn new(bytes: usize, page: Option<usize>) -> Self {
        let layout = Layout::from_size_align(bytes, ALIGN).unwrap();
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc_zeroed(layout) }).unwrap();
        if page.is_none() {
            // SAFETY: the bytes were just allocated.
            unsafe { start.write_bytes(0xFF, bytes) };
        }
        let resident = vec![false; page.map_or(0, |page| bytes.div_ceil(page))].into();
        Self(Arc::new(Inner { start, layout, page, resident }))
    }

    /// Notes bytes that the cache has lent, which must lie inside.
    pub fn touch(&self, bytes: &[u8]) {
        let start = bytes.as_ptr().addr().checked_sub(self.0.start.addr().get());
        let start = start.filter(|start| start + bytes.len() <= self.0.layout.size());
        let start = start.expect("an entry lies outside the region");
        if let Some(page) = self.0.page.filter(|_| !bytes.is_empty()) {
            let pages = start / page..(start + bytes.len()).div_ceil(page);
            self.0.resident.lock().unwrap()[pages].fill(true);
        }
    }

    /// The bytes of the pages that were touched, and not given back since.
    pub fn resident(&self) -> usize {
        let pages = self.0.resident.lock().unwrap().iter().filter(|&&page| page).count();
        pages * self.0.page.unwrap_or(0)
    }
}

// SAFETY: the bytes start as zeros if there are pages, and clones never read or write them.
unsafe impl Region for Space {
    fn bytes(&mut self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.0.start, self.0.layout.size())
    }

    fn page_bytes(&self) -> Option<usize> {
        self.0.page
    }

    unsafe fn discard(&mut self, range: Range<usize>) {
        let page = self.0.page.expect("a plain region is given nothing back");
        assert!(range.start.is_multiple_of(page) && range.end.is_multiple_of(page));
        self.0.resident.lock().unwrap()[range.start / page..range.end / page].fill(false);
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { dealloc(self.start.as_ptr(), self.layout) };
    }
}
