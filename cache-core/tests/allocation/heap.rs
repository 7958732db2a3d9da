//! Allocators that count and fail on request. Each thread has its own books, so tests that run side
//! by side do not meet.

use std::alloc::{GlobalAlloc, Layout, System};
use std::borrow::Borrow;
use std::cell::Cell;
use std::ptr;

use cache_core::crossbeam_epoch::Guard;
use cache_core::{Platform, SpinPlatform, Tick};

#[global_allocator]
static GLOBAL_ALLOCATOR: Heap = Heap::Global;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Heap {
    Global,
    Pages,
}

/// Which requests fail, by their number from zero.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    Only(usize),
    From(usize),
    /// Any that would pass this many bytes in use.
    Over(usize),
}

#[derive(Clone, Copy)]
pub struct Books {
    fault: Fault,
    pub requests: usize,
    pub refusals: usize,
    /// Wraps, since a thread may free what another allocated. Only differences mean anything.
    pub bytes: usize,
}

thread_local! {
    static BOOKS: [Cell<Books>; 2] = const {
        [const { Cell::new(Books { fault: Fault::None, requests: 0, refusals: 0, bytes: 0 }) }; 2]
    };
    static EXPOSED: Cell<bool> = const { Cell::new(false) };
    static PINS: Cell<usize> = const { Cell::new(0) };
    pub static NOW: Cell<u64> = const { Cell::new(0) };
}

impl Heap {
    pub fn books(self) -> Books {
        BOOKS.with(|books| books[self as usize].get())
    }

    fn update(self, change: impl FnOnce(Books) -> Books) {
        BOOKS.with(|books| books[self as usize].update(change));
    }

    /// Starts counting requests afresh.
    pub fn plan(self, fault: Fault) {
        self.update(|books| Books { fault, requests: 0, refusals: 0, ..books });
    }

    fn refuses(self, size: usize) -> bool {
        // The epoch collector allocates infallibly, and only while the thread is pinned.
        if self == Self::Global && (!EXPOSED.get() || PINS.get() > 0 || std::thread::panicking()) {
            return false;
        }
        let Books { fault, requests, refusals, bytes } = self.books();
        let refused = match fault {
            Fault::None => false,
            Fault::Only(number) => requests == number,
            Fault::From(number) => requests >= number,
            Fault::Over(limit) => bytes + size > limit,
        };
        let (requests, refusals) = (requests + 1, refusals + usize::from(refused));
        self.update(|books| Books { requests, refusals, ..books });
        refused
    }
}

/// Lets the global allocator fail during `call`. An infallible allocation then aborts the tests.
pub fn exposed<R>(call: impl FnOnce() -> R) -> R {
    EXPOSED.set(true);
    let result = call();
    EXPOSED.set(false);
    result
}

// SAFETY: every block comes from `System` and goes back to it.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if self.refuses(layout.size()) {
            return ptr::null_mut();
        }
        self.update(|books| Books { bytes: books.bytes.wrapping_add(layout.size()), ..books });
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.update(|books| Books { bytes: books.bytes.wrapping_sub(layout.size()), ..books });
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

type Spin = SpinPlatform<fn() -> Tick>;

/// A [`SpinPlatform`] on the clock [`NOW`], which tells the heap when the thread is pinned.
pub struct Watched(Spin);

pub struct WatchedPin<'a>(<Spin as Platform>::Pin<'a>, Counted);

struct Counted;

impl Default for Watched {
    fn default() -> Self {
        NOW.set(0);
        Self(SpinPlatform::new(|| Tick::from_nanos(NOW.get())))
    }
}

// SAFETY: the pins are those of one `SpinPlatform`.
unsafe impl Platform for Watched {
    type Lock = <Spin as Platform>::Lock;
    type Pin<'a> = WatchedPin<'a>;

    fn pin(&self) -> WatchedPin<'_> {
        PINS.set(PINS.get() + 1);
        WatchedPin(self.0.pin(), Counted)
    }

    fn now(&self) -> Tick {
        self.0.now()
    }
}

impl Borrow<Guard> for WatchedPin<'_> {
    fn borrow(&self) -> &Guard {
        self.0.borrow()
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        PINS.set(PINS.get() - 1);
    }
}
