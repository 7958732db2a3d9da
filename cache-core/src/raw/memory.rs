//! Fallible allocation from the page source, released on drop.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::alloc::{GlobalAlloc, Layout};
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};

use super::poison::unpoison;

/// The page source refused, or the request could not be expressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OutOfMemory;

impl From<alloc::collections::TryReserveError> for OutOfMemory {
    fn from(_: alloc::collections::TryReserveError) -> Self {
        Self
    }
}

impl From<allocator_api2::collections::TryReserveError> for OutOfMemory {
    fn from(_: allocator_api2::collections::TryReserveError) -> Self {
        Self
    }
}

/// Where pages, tables, sketches and timers come from.
#[derive(Clone, Default)]
pub(crate) enum Source {
    #[default]
    Global,
    /// Boxed, to be one word in each of a shard's many tables.
    Custom(Arc<Box<dyn GlobalAlloc + Send + Sync>>),
}

impl Source {
    pub(crate) fn custom(source: impl GlobalAlloc + Send + Sync + 'static) -> Self {
        Self::Custom(Arc::new(Box::new(source)))
    }
}

// SAFETY: blocks come from one `GlobalAlloc`, which clones share, and go back to it.
unsafe impl Allocator for Source {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if layout.size() == 0 {
            return Err(AllocError);
        }
        // SAFETY: the layout is not empty.
        let start = unsafe {
            match self {
                Self::Global => alloc::alloc::alloc(layout),
                Self::Custom(source) => source.alloc(layout),
            }
        };
        Ok(NonNull::slice_from_raw_parts(NonNull::new(start).ok_or(AllocError)?, layout.size()))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller got `start` from this source, with this layout.
        unsafe {
            match self {
                Self::Global => alloc::alloc::dealloc(start.as_ptr(), layout),
                Self::Custom(source) => source.dealloc(start.as_ptr(), layout),
            }
        }
    }
}

/// A vector from the page source. Reserve before pushing, which is what may fail.
pub(crate) type List<T> = allocator_api2::vec::Vec<T, Source>;

/// Uninitialised memory.
pub(crate) struct Block {
    start: NonNull<u8>,
    layout: Layout,
    source: Source,
}

// SAFETY: a block owns its bytes, and its source is `Send + Sync`.
unsafe impl Send for Block {}

impl Block {
    pub(crate) fn new(source: &Source, layout: Layout) -> Result<Self, OutOfMemory> {
        let start = source.allocate(layout).map_err(|_| OutOfMemory)?.cast();
        Ok(Self { start, layout, source: source.clone() })
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub(crate) fn size(&self) -> usize {
        self.layout.size()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        unpoison(self.start, self.size());
        // SAFETY: this source allocated `start` with this layout.
        unsafe { self.source.deallocate(self.start, self.layout) }
    }
}

/// A boxed slice from the page source. Unlike a `Box`, moving it asserts no unique access, so
/// readers may hold pointers into it. It never drops its items.
pub(crate) struct Buffer<T> {
    items: NonNull<[T]>,
    source: Source,
}

// SAFETY: a buffer owns its items.
unsafe impl<T: Send> Send for Buffer<T> {}

impl<T> Buffer<T> {
    pub(crate) fn from_fn(
        source: &Source,
        len: usize,
        mut item: impl FnMut(usize) -> T,
    ) -> Result<Self, OutOfMemory> {
        let layout = Layout::array::<T>(len).map_err(|_| OutOfMemory)?;
        let start = source.allocate(layout).map_err(|_| OutOfMemory)?.cast::<T>();
        for index in 0..len {
            // SAFETY: there is room for `len` items.
            unsafe { start.add(index).write(item(index)) };
        }
        Ok(Self { items: NonNull::slice_from_raw_parts(start, len), source: source.clone() })
    }

    #[inline]
    pub(crate) fn start(&self) -> NonNull<T> {
        self.items.cast()
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val::<[T]>(self)
    }
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Self {
            items: NonNull::slice_from_raw_parts(NonNull::dangling(), 0),
            source: Source::Global,
        }
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        let layout = Layout::for_value::<[T]>(self);
        if layout.size() > 0 {
            // SAFETY: this source allocated the items with this layout.
            unsafe { self.source.deallocate(self.items.cast(), layout) }
        }
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the items are initialised, and live as long as the buffer.
        unsafe { self.items.as_ref() }
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`. Buffers that readers share are never borrowed mutably.
        unsafe { self.items.as_mut() }
    }
}
