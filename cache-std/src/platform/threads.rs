//! What each thread keeps for all caches together: an index, and a handle of the epoch collector.
//!
//! All that a thread has in one cache belongs to that cache, and is found by the index. So a cache that
//! is dropped leaves nothing behind in any thread.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use cache_core::internal::{ThreadIndex, Threads};
use crossbeam_epoch::{Collector, Guard, LocalHandle};

use super::{PARALLELISM, barrier};
use crate::sync::fork::{self, PerProcess};
use crate::sync::{global, thread_local};

/// Fenced reads after which a thread opens its lane, for every [`CORES_PER_STEP`] cores. Closing it
/// interrupts them all for about a microsecond, which this makes little beside the reads.
const READS_TO_OPEN: u32 = 4096;
const CORES_PER_STEP: usize = 8;
/// Tests need lanes to open often, on a machine of any size.
const READS_TO_OPEN_IN_DEBUG: u32 = 64;

/// The indices below `len` are in use, but for the `free` ones.
#[derive(Default)]
struct Indices {
    len: usize,
    free: BTreeSet<usize>,
}

global! {
    static INDICES: Indices = Indices::default();
}

std::thread_local! {
    /// With no destructor, so that a hit reads it with one load.
    static INDEX: Cell<ThreadIndex> = const { Cell::new(ThreadIndex::NONE) };
    static LEASE: Lease = Lease::take();
}

thread_local! {
    static HANDLE: RefCell<Option<LocalHandle>> = const { RefCell::new(None) };
}

/// Gives the thread's index back as it ends. That may be during a read, as `process::exit` has it: the next
/// thread then finds the read's record taken, and uses another.
struct Lease(usize);

impl Lease {
    /// Takes the lowest index, to keep the caches' arrays short.
    fn take() -> Self {
        let index = INDICES.with(|Indices { len, free }| {
            free.pop_first().unwrap_or_else(|| std::mem::replace(len, *len + 1))
        });
        INDEX.set(ThreadIndex(index));
        Self(index)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        INDEX.set(ThreadIndex::NONE);
        INDICES.with(|indices| indices.free.insert(self.0));
    }
}

pub(crate) struct StdThreads {
    reads_to_open: u32,
    /// A model's executions can share none.
    #[cfg(loom)]
    collector: Collector,
}

impl StdThreads {
    pub(crate) fn new() -> Self {
        let reads_to_open = if cfg!(debug_assertions) {
            READS_TO_OPEN_IN_DEBUG
        } else {
            READS_TO_OPEN.saturating_mul(PARALLELISM.div_ceil(CORES_PER_STEP) as u32)
        };
        let threads = Self {
            reads_to_open,
            #[cfg(loom)]
            collector: Collector::new(),
        };
        // Here, so that no read waits for the registration, and no fork finds either half done.
        let _delay = fork::delay();
        _ = (barrier::is_available(), threads.collector());
        threads
    }

    /// A forked child has its own, since a thread that it lacks may have been pinned.
    #[inline]
    fn collector(&self) -> &Collector {
        static COLLECTOR: std::sync::LazyLock<PerProcess<Collector>> =
            std::sync::LazyLock::new(PerProcess::default);
        core::cfg_select! {
            loom => (&self.collector, &COLLECTOR).0,
            _ => COLLECTOR.get_or_init(Collector::new),
        }
    }

    #[inline]
    pub(crate) fn pin(&self) -> Guard {
        let collector = self.collector();
        let own = |handle: &RefCell<Option<LocalHandle>>| {
            handle
                .borrow()
                .as_ref()
                .filter(|handle| handle.collector() == collector)
                .map(LocalHandle::pin)
        };
        HANDLE.try_with(own).ok().flatten().unwrap_or_else(|| pin_with_new_handle(collector))
    }
}

/// In a thread-local destructor the handle may have nowhere to stay. A guard is valid without it.
#[cold]
fn pin_with_new_handle(collector: &Collector) -> Guard {
    let handle = collector.register();
    let guard = handle.pin();
    _ = HANDLE.try_with(|place| place.replace(Some(handle)));
    guard
}

// SAFETY: indices change hands under a lock, and `barrier` is the pair of fences that is asked for.
unsafe impl Threads for StdThreads {
    #[inline(always)]
    fn may_block_in_reads(&self) -> bool {
        true
    }

    #[inline(always)]
    fn current(&self) -> ThreadIndex {
        INDEX.get()
    }

    fn register(&self) -> ThreadIndex {
        // A model's threads are all one real thread.
        if cfg!(not(loom)) {
            _ = LEASE.try_with(|_| ());
        }
        INDEX.get()
    }

    fn has_ended(&self, index: ThreadIndex) -> bool {
        INDICES.with(|indices| indices.free.contains(&index.0))
    }

    #[inline]
    fn reads_before_light_fences(&self) -> Option<u32> {
        barrier::is_available().then_some(self.reads_to_open)
    }

    fn heavy_fence(&self) -> bool {
        barrier::heavy()
    }
}
