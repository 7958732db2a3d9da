//! Hands out runs of equal frames from one [`Region`], and never more than a limit.
//!
//! A frame is free, in use, or pooled: freed a moment ago and still resident, so that pages that
//! come and go cost no system call. Those in use and the pooled ones together stay under the
//! limit, and a frame is discarded as it becomes free. So the limit bounds resident memory, however
//! much larger the region is. The larger it is, the less often a run must be cleared for a block.

mod frames;
mod region;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr::{self, NonNull};

use lock_api::RawMutex;

use self::frames::Frames;
pub(crate) use self::frames::{Site, Tenancy};
pub use self::region::Region;
use super::lock::Lock;
use super::memory::Source;
use super::poison::{poison, unpoison};
use crate::sync::{AtomicUsize, Ordering};

/// A region without pages of its own has about this many frames or more, within [`FRAME_BYTES`].
const FEWEST_FRAMES: usize = 1024;
const FRAME_BYTES: core::ops::RangeInclusive<usize> = 64..=4096;
const MAX_POOLED_RUNS: usize = 64;
/// The pool holds at most this fraction of the limit.
const POOL_FRACTION: usize = 16;

/// A block that was asked for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Request {
    pub(crate) bytes: usize,
    pub(crate) tenancy: Tenancy,
}

pub(crate) struct Arena<R> {
    /// The first frame.
    start: NonNull<u8>,
    frame: usize,
    /// These two are in bytes, and change only under the lock.
    limit: AtomicUsize,
    used: AtomicUsize,
    books: Lock<R, Books>,
}

// SAFETY: the arena owns the memory at `start`, and hands it out under its lock.
unsafe impl<R: Send> Send for Arena<R> {}
// SAFETY: as for `Send`.
unsafe impl<R: Sync> Sync for Arena<R> {}

struct Books {
    /// The bitmaps lie at the region's start, so this is dropped first.
    frames: Frames<'static>,
    /// Oldest first. `None` if the region cannot discard.
    pool: Option<Vec<Range<usize>>>,
    pooled: usize,
    refused: Request,
    /// From the region's start to the first frame.
    lead: usize,
    region: Owned,
}

/// Unlike a `Box`, moving it asserts no unique access to a region that holds its own memory.
struct Owned(NonNull<dyn Region>);

// SAFETY: a region is `Send`.
unsafe impl Send for Owned {}

impl Owned {
    fn get(&mut self) -> &mut dyn Region {
        // SAFETY: it came from a box, and is ours alone.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: it came from a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl<R: RawMutex> Arena<R> {
    /// With a limit of the whole region. `None` if that is too small for even the bitmaps.
    pub(crate) fn new(region: Box<dyn Region>) -> Option<Self> {
        let mut region = Owned(Box::leak(region).into());
        let (page, memory) = (region.get().page_bytes(), region.get().bytes());
        let (least, most) = FRAME_BYTES.into_inner();
        let frame = page.unwrap_or((memory.len() / FEWEST_FRAMES).min(most)).max(least);
        let frame = 1 << frame.ilog2();

        let base = memory.cast::<u8>();
        let to_next = |align: usize, offset: usize| {
            offset + base.addr().get().wrapping_add(offset).wrapping_neg() % align
        };
        let (words_at, words) =
            (to_next(align_of::<usize>(), 0), Frames::words_for(memory.len() / frame));
        let lead = to_next(frame, words_at + words * size_of::<usize>());
        let len = memory.len().checked_sub(lead)? / frame;
        // SAFETY: the words lie between the region's start and `lead`, and are zeroed if need be.
        let (words, start) = unsafe {
            let first = base.add(words_at).cast::<usize>();
            if page.is_none() {
                first.write_bytes(0, words);
            }
            (NonNull::slice_from_raw_parts(first, words).as_mut(), base.add(lead))
        };
        let books = Books {
            frames: Frames::new(len, words),
            pool: page.map(|_| Vec::with_capacity(MAX_POOLED_RUNS + 1)),
            pooled: 0,
            refused: Request { bytes: frame, tenancy: Tenancy::Movable },
            lead,
            region,
        };
        let (limit, used) = (AtomicUsize::new(memory.len()), AtomicUsize::new(lead));
        Some(Self { start, frame, limit, used, books: Lock::new(books) })
    }

    pub(crate) fn source(self: &Arc<Self>, tenancy: Tenancy) -> Source
    where
        R: Send + Sync + 'static,
    {
        Source::custom(Tenant(Arc::clone(self), tenancy))
    }

    pub(crate) fn frame(&self) -> usize {
        self.frame
    }

    #[inline]
    pub(crate) fn limit(&self) -> usize {
        self.limit.load(Ordering::Relaxed)
    }

    /// It passes the limit only after the limit was lowered.
    #[inline]
    pub(crate) fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    /// The bytes in use or pooled.
    pub(crate) fn resident(&self) -> usize {
        let books = self.books.lock();
        self.used() + books.pooled * self.frame
    }

    pub(crate) fn set_limit(&self, limit: usize) {
        let mut books = self.books.lock();
        self.limit.store(limit, Ordering::Relaxed);
        self.shrink_pool(&mut books, 0);
    }

    /// Gives the pooled frames back.
    pub(crate) fn trim(&self) {
        self.shrink_pool(&mut self.books.lock(), 0);
    }

    /// The last request that could not be met.
    pub(crate) fn refused(&self) -> Request {
        self.books.lock().refused
    }

    /// Whether enough frames in a row are free, whatever the limit.
    pub(crate) fn has_run_for(&self, request: Request) -> bool {
        let books = &mut *self.books.lock();
        self.find(books, request.bytes / self.frame, request.tenancy).is_some()
    }

    /// Keeps smaller blocks out of some addresses that can be cleared for `request`, until the result
    /// is dropped. `None` if fixed blocks leave no such run.
    pub(crate) fn fence(&self, request: Request, site: Site) -> Option<Fence<'_, R>> {
        let books = &mut *self.books.lock();
        self.shrink_pool(books, 0);
        let run = books.frames.fence(request.bytes / self.frame, request.tenancy, site)?;
        let address = |frame| self.start.addr().get() + frame * self.frame;
        Some(Fence { arena: self, addresses: address(run.start)..address(run.end), run })
    }

    fn find(&self, books: &mut Books, len: usize, tenancy: Tenancy) -> Option<Range<usize>> {
        books.frames.find(len, tenancy).or_else(|| {
            self.shrink_pool(books, 0);
            books.frames.find(len, tenancy)
        })
    }

    fn allocate(&self, bytes: usize, tenancy: Tenancy) -> Option<NonNull<u8>> {
        let (books, len) = (&mut *self.books.lock(), bytes.div_ceil(self.frame));
        let request = Request { bytes: len * self.frame, tenancy };
        let left = self.limit().saturating_sub(self.used()).checked_sub(request.bytes);
        let run = left.and_then(|left| {
            let pooled = (tenancy == Tenancy::Movable).then(|| books.take_pooled(len)).flatten();
            pooled.or_else(|| {
                self.shrink_pool(books, left / self.frame);
                let run = self.find(books, len, tenancy)?;
                books.frames.take(run.clone(), tenancy);
                Some(run)
            })
        });
        let Some(run) = run else {
            books.refused = request;
            return None;
        };
        self.used.store(self.used() + request.bytes, Ordering::Relaxed);
        // SAFETY: the run lies inside the region.
        let block = unsafe { self.start.add(run.start * self.frame) };
        unpoison(block, bytes);
        Some(block)
    }

    fn free(&self, block: NonNull<u8>, bytes: usize, tenancy: Tenancy) {
        let first = (block.addr().get() - self.start.addr().get()) / self.frame;
        let run = first..first + bytes.div_ceil(self.frame);
        poison(block, bytes);
        let books = &mut *self.books.lock();
        self.used.store(self.used() - run.len() * self.frame, Ordering::Relaxed);
        let poolable = tenancy == Tenancy::Movable && !books.frames.is_fenced();
        let Some(pool) = books.pool.as_mut().filter(|_| poolable) else {
            return self.release(books, run);
        };
        books.pooled += run.len();
        pool.push(run);
        let room = self.limit().saturating_sub(self.used()).min(self.limit() / POOL_FRACTION);
        self.shrink_pool(books, room / self.frame);
    }

    fn shrink_pool(&self, books: &mut Books, frames: usize) {
        while let Some(pool) = &mut books.pool
            && (books.pooled > frames || pool.len() > MAX_POOLED_RUNS)
        {
            let run = pool.remove(0);
            books.pooled -= run.len();
            self.release(books, run);
        }
    }

    fn release(&self, books: &mut Books, run: Range<usize>) {
        let offset = |frame| books.lead + frame * self.frame;
        let range = offset(run.start)..offset(run.end);
        // Any other region may hold its memory inline, and must not be borrowed again.
        if books.pool.is_some() {
            // SAFETY: the run was freed, and is not handed out while the lock is held.
            unsafe { books.region.get().discard(range) };
        }
        books.frames.give_back(run);
    }

    /// Recounts the frames.
    pub(crate) fn validate(&self) {
        let books = self.books.lock();
        assert_eq!(books.pool.iter().flatten().map(Range::len).sum::<usize>(), books.pooled);
        let in_use = books.frames.validate() - books.pooled;
        assert_eq!(books.lead + in_use * self.frame, self.used(), "the frames in use");
        let within = self.used() + books.pooled * self.frame <= self.limit();
        assert!(within || books.pooled == 0, "the pool passes the limit");
    }
}

impl Books {
    /// Cuts `len` frames from the pooled run that fits best.
    fn take_pooled(&mut self, len: usize) -> Option<Range<usize>> {
        let pool = self.pool.as_mut()?;
        let fitting = pool.iter().enumerate().rev().filter(|(_, run)| run.len() >= len);
        let (index, _) = fitting.min_by_key(|(_, run)| run.len())?;
        let start = pool[index].start;
        pool[index].start += len;
        if pool[index].is_empty() {
            pool.remove(index);
        }
        self.pooled -= len;
        Some(start..start + len)
    }
}

#[cfg(asan)]
impl<R> Drop for Arena<R> {
    fn drop(&mut self) {
        unpoison(self.start, self.books.get_mut().frames.len() * self.frame);
    }
}

/// Addresses that are being cleared. A later fence replaces it.
pub(crate) struct Fence<'a, R: RawMutex> {
    arena: &'a Arena<R>,
    pub(crate) addresses: Range<usize>,
    run: Range<usize>,
}

impl<R: RawMutex> Drop for Fence<'_, R> {
    fn drop(&mut self) {
        self.arena.books.lock().frames.lift_fence(&self.run);
    }
}

struct Tenant<R>(Arc<Arena<R>>, Tenancy);

// SAFETY: a block is a run of frames that nothing else has, and starts on a frame's boundary.
unsafe impl<R: RawMutex> GlobalAlloc for Tenant<R> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Self(arena, tenancy) = self;
        let aligned = layout.align() <= arena.frame;
        let block = aligned.then(|| arena.allocate(layout.size(), *tenancy)).flatten();
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.free(NonNull::new(block).expect("a block is not null"), layout.size(), self.1);
    }
}
