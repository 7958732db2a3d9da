//! One thread's records in one cache, and how it orders them before its reads.
//!
//! In a closed lane, each announcement is followed by a fence, which is half the cost of a hit. A thread
//! that reads much opens its lane. It then uses light fences, and reports each epoch that it is asked to.
//!
//! ```text
//!           its thread          a writer             a writer that         that writer, after
//!   closed ------------> open ------------> asked ---------------> marked ---------------------> closed
//!                          ^                  |     cannot wait       |       a heavy fence
//!                          `------------------+-----------------------'
//!                                its thread, between reads, reports the epoch
//! ```
//!
//! A reader announces, and then checks that its lane is open. A writer marks the lane, and after a heavy
//! fence looks at its records. So one sees the other, and a read that found its lane open at both
//! ends of its search needs no other check. Opening is the same exchange with plain fences: either the
//! writer sees the lane open, or the reader sees what was unlinked. A mark is its writer's own, so that
//! no lane is closed by a fence that came before it was marked.

use super::readers::Epoch;
use super::record::{Announcement, Record, ShardId};
use crate::platform::Threads;
use crate::raw::directory::Handle;
use crate::sync::{AtomicU32, AtomicU64, AtomicUsize, Ordering, fence};

const OPEN: usize = 0;
const ASKED: usize = 1;
const CLOSED: usize = 2;

/// A lane that no writer has had to close opens this many times sooner.
const FIRST_OPENING: u32 = 64;

/// One writer's notice that it will close lanes after its next heavy fence.
#[derive(Clone, Copy)]
pub(super) struct Mark(usize);

impl Mark {
    /// Serials must differ between the writers that are closing lanes at one time.
    pub(super) fn new(serial: usize) -> Self {
        Self(serial << 2 | 3)
    }
}

#[repr(C)]
pub(crate) struct Lane {
    pub(super) record: Record,
    state: AtomicUsize,
    /// No read in the first record reaches what was unlinked in this epoch or before.
    reported: AtomicU64,
    /// These two are the thread's alone.
    fenced_reads: AtomicU32,
    misses: AtomicU32,
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            record: Record::default(),
            state: AtomicUsize::new(CLOSED),
            reported: AtomicU64::new(0),
            fenced_reads: AtomicU32::new(0),
            misses: AtomicU32::new(0),
        }
    }
}

/// A search in an open lane. No table is freed from its start until its first announcement.
pub(crate) struct Search<'l, T> {
    lane: &'l Lane,
    threads: &'l T,
    announcement: Announcement<'l>,
}

impl<'l, T: Threads> Search<'l, T> {
    /// Leaves the table with an entry that was found in it, in place of any that was announced before.
    /// `false` if the entry may have been reclaimed meanwhile.
    #[inline(always)]
    pub(crate) fn announce(&self, shard: ShardId, handle: Handle) -> bool {
        self.announcement.set(shard, handle);
        self.lane.is_open_after_fence(self.threads)
    }

    #[inline(always)]
    pub(crate) fn into_announcement(self) -> Announcement<'l> {
        self.announcement
    }
}

/// For the lane's own thread.
impl Lane {
    /// One in which no search begins, and so which nobody writes to.
    pub(super) fn barred() -> Self {
        let lane = Self::default();
        core::mem::forget(lane.record.take_own());
        lane
    }

    /// `None` if the lane is not open, or its thread is inside another read.
    #[inline(always)]
    pub(super) fn search<'l, T: Threads>(&'l self, threads: &'l T) -> Option<Search<'l, T>> {
        let announcement = self.record.take_own()?;
        self.is_open_after_fence(threads).then_some(Search { lane: self, threads, announcement })
    }

    /// Whether a light fence is enough for what the thread has just announced.
    #[inline(always)]
    pub(super) fn is_open_after_fence(&self, threads: &impl Threads) -> bool {
        threads.light_fence();
        self.state.load(Ordering::Acquire) == OPEN
    }

    /// Before a read that is no [`Search`]: answers a writer, or counts towards opening the lane.
    #[inline]
    pub(super) fn attend(&self, epoch: &AtomicU64, threads: &impl Threads) {
        let is_due = match self.state.load(Ordering::Acquire) {
            OPEN => false,
            CLOSED => threads.reads_before_light_fences().is_some_and(|reads| {
                let is_new = self.reported.load(Ordering::Relaxed) == 0;
                bump(&self.fenced_reads) >= if is_new { reads / FIRST_OPENING } else { reads }
            }),
            _ => true,
        };
        if is_due && self.record.is_free() {
            self.report(epoch, threads);
        }
    }

    /// Makes sure that no writer waits for this thread, which is a writer itself for now.
    #[inline]
    pub(super) fn catch_up(&self, epoch: &AtomicU64, threads: &impl Threads) {
        if self.lags(Epoch(epoch.load(Ordering::Relaxed))) {
            self.report(epoch, threads);
        }
    }

    /// Opens the lane at the current epoch. Inside a read, or with no heavy fence, it closes it instead.
    #[cold]
    fn report(&self, epoch: &AtomicU64, threads: &impl Threads) {
        self.fenced_reads.store(0, Ordering::Relaxed);
        let opens = self.record.is_free() && threads.reads_before_light_fences().is_some();
        // A store would do, but loom would then let a writer's exchange pass over it.
        self.state.swap(if opens { OPEN } else { CLOSED }, Ordering::AcqRel);
        if !opens {
            return;
        }
        let epoch = epoch.load(Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.reported.store(epoch, Ordering::Release);
    }

    /// Counts a miss, and returns the count, which wraps.
    #[inline]
    pub(crate) fn count_miss(&self) -> u32 {
        bump(&self.misses)
    }

    /// Makes the next miss's count a multiple of `period`, a power of two.
    pub(crate) fn round_up_misses(&self, period: u32) {
        self.misses.store(self.misses.load(Ordering::Relaxed) | (period - 1), Ordering::Relaxed);
    }
}

/// For writers.
impl Lane {
    /// The epoch that it has reported. `None` if it is closed, and its announcements are fenced.
    #[inline]
    pub(super) fn reported(&self) -> Option<Epoch> {
        let is_closed = self.state.load(Ordering::Acquire) == CLOSED;
        (!is_closed).then(|| Epoch(self.reported.load(Ordering::Acquire)))
    }

    /// Whether it may hold an entry that was unlinked in `epoch`, with no announcement to be seen.
    #[inline]
    pub(super) fn lags(&self, epoch: Epoch) -> bool {
        self.reported().is_some_and(|reported| reported < epoch)
    }

    pub(super) fn ask(&self) {
        if self.state.load(Ordering::Relaxed) == OPEN {
            _ = self.state.compare_exchange(OPEN, ASKED, Ordering::AcqRel, Ordering::Acquire);
        }
    }

    pub(super) fn mark(&self, mark: Mark) {
        let unless_closed = |state| (state != CLOSED).then_some(mark.0);
        _ = self.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, unless_closed);
    }

    pub(super) fn close(&self, mark: Mark) {
        if self.state.load(Ordering::Relaxed) == mark.0 {
            _ = self.state.compare_exchange(mark.0, CLOSED, Ordering::AcqRel, Ordering::Acquire);
        }
    }
}

/// Adds one to a count that only one thread changes.
#[inline]
fn bump(count: &AtomicU32) -> u32 {
    let bumped = count.load(Ordering::Relaxed).wrapping_add(1);
    count.store(bumped, Ordering::Relaxed);
    bumped
}
