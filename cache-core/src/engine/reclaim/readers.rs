//! All the readers of one cache, and the epochs that they report.
//!
//! Whoever unlinks entries then fences, loads the epoch, and gives them the next. Whoever has loaded
//! that epoch or a later one, and then fences, therefore sees them unlinked. That holds for a reader
//! that reports it. It holds as well for a writer that surveys the records, and so for each fenced
//! announcement that the survey missed.

use crossbeam_utils::CachePadded;
use lock_api::RawMutex;

use super::lane::{Lane, Mark, Search};
use super::record::{Announcement, Record, ShardId, Sharing};
use crate::platform::Threads;
use crate::raw::directory::Handle;
use crate::raw::per_thread::PerThread;
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Ordering, fence};

/// How long a writer gives busy readers to report, which is less than a heavy fence takes.
const SPINS: usize = if cfg!(loom) { 0 } else { 32 };

/// When something was unlinked. The end of an epoch is the end of all before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch(pub(super) u64);

struct Epochs {
    /// From one, so that zero is before any.
    current: AtomicU64,
    /// No reader holds or can reach an entry that was unlinked in this one.
    over: AtomicU64,
    marks: AtomicUsize,
    /// The current one when [`Readers::is_quiet`] last looked.
    looked_at: AtomicU64,
    /// Whether the last survey met a lane that was not closed. It is only a hint.
    has_open_lanes: AtomicBool,
}

impl Default for Epochs {
    fn default() -> Self {
        Self {
            current: AtomicU64::new(1),
            over: AtomicU64::new(0),
            marks: AtomicUsize::new(0),
            looked_at: AtomicU64::new(0),
            has_open_lanes: AtomicBool::new(false),
        }
    }
}

pub(crate) struct Readers<R> {
    lanes: PerThread<CachePadded<Lane>, R>,
    epochs: CachePadded<Epochs>,
    /// For threads that have no index.
    shared: Record,
}

impl<R: RawMutex> Default for Readers<R> {
    fn default() -> Self {
        Self {
            lanes: PerThread::with_vacant(Lane::barred().into()),
            epochs: CachePadded::default(),
            shared: Record::default(),
        }
    }
}

/// The entries of one shard that readers may have announced: a bit for each, by hash.
#[derive(Clone, Copy, Default)]
pub(crate) struct Announced(u128);

impl Announced {
    fn bit(handle: Handle) -> u128 {
        1 << (u64::from(handle.bits()).wrapping_mul(crate::hash::SPREAD)
            >> (u64::BITS - u128::BITS.ilog2()))
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

/// The calling thread, as a reader.
pub(crate) struct Reader<'r, T> {
    lane: Option<&'r Lane>,
    shared: &'r Record,
    threads: &'r T,
}

impl<'r, T: Threads> Reader<'r, T> {
    /// Announces an entry. It is protected if the caller then finds it still in the table.
    #[inline]
    pub(crate) fn announce(&self, shard: ShardId, handle: Handle) -> Announcement<'r> {
        let announcement = self.announce_locked(shard, handle);
        if !self.lane.is_some_and(|lane| lane.is_open_after_fence(self.threads)) {
            fence(Ordering::SeqCst);
        }
        announcement
    }

    /// Announces a resident entry of a shard whose lock the caller holds, which orders it.
    #[inline]
    pub(crate) fn announce_locked(&self, shard: ShardId, handle: Handle) -> Announcement<'r> {
        let announcement = match self.lane {
            Some(lane) => lane.record.take(Sharing::OneThread),
            None => self.shared.take(Sharing::AnyThread),
        };
        announcement.set(shard, handle);
        announcement
    }
}

/// For readers.
impl<R: RawMutex> Readers<R> {
    /// The calling thread's lane, once it has read.
    #[inline(always)]
    pub(crate) fn lane(&self, threads: &impl Threads) -> Option<&Lane> {
        self.lanes.get(threads.current()).map(|lane| &**lane)
    }

    /// Begins a search with no pin, if the calling thread's lane is open.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) fn search<'r, T: Threads>(&'r self, threads: &'r T) -> Option<Search<'r, T>> {
        // SAFETY: the lanes were made with a vacant one.
        unsafe { self.lanes.get_or_vacant(threads.current()) }?.search(threads)
    }

    /// All hits that announcements have counted.
    pub(crate) fn hits(&self) -> u64 {
        let firsts = self.lanes.iter().map(|(_, lane)| &lane.record).chain([&self.shared]);
        firsts.flat_map(Record::list).map(Record::hits).sum()
    }

    /// Begins any other read.
    #[inline]
    pub(crate) fn reader<'r, T: Threads>(&'r self, threads: &'r T) -> Reader<'r, T> {
        let add = || self.lanes.get_or_insert(threads.register(), CachePadded::default);
        let lane = self.lane(threads).or_else(|| add().map(|lane| &**lane));
        lane.inspect(|lane| lane.attend(&self.epochs.current, threads));
        Reader { lane, shared: &self.shared, threads }
    }
}

/// For writers.
impl<R: RawMutex> Readers<R> {
    /// The epoch of all that the caller has unlinked.
    #[inline]
    pub(crate) fn stamp(&self) -> Epoch {
        fence(Ordering::SeqCst);
        Epoch(self.epochs.current.load(Ordering::Relaxed) + 1)
    }

    #[inline]
    pub(crate) fn is_over(&self, epoch: Epoch) -> bool {
        epoch.0 <= self.epochs.over.load(Ordering::Acquire)
    }

    /// Whether it may pay to [ask](Self::ask) ahead of time.
    #[inline]
    pub(crate) fn has_open_lanes(&self) -> bool {
        self.epochs.has_open_lanes.load(Ordering::Relaxed)
    }

    /// Whether at most one epoch has begun since the last call, which its own caller may have begun.
    pub(crate) fn is_quiet(&self) -> bool {
        let current = self.epochs.current.load(Ordering::Relaxed);
        current <= self.epochs.looked_at.swap(current, Ordering::Relaxed) + 1
    }

    /// Begins `epoch` if nobody has, and asks readers to report it.
    pub(crate) fn ask(&self, epoch: Epoch) {
        if self.epochs.current.load(Ordering::Relaxed) < epoch.0 {
            self.begin(epoch);
            self.lagging(epoch).for_each(Lane::ask);
        }
    }

    /// Returns the current epoch, which is then `epoch` or later.
    #[inline]
    fn begin(&self, epoch: Epoch) -> Epoch {
        let raise = |current| (current < epoch.0).then_some(epoch.0);
        let raised = self.epochs.current.fetch_update(Ordering::Relaxed, Ordering::Relaxed, raise);
        raised.map_or_else(Epoch, |_| epoch)
    }

    fn lagging(&self, epoch: Epoch) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().map(|(_, lane)| &**lane).filter(move |lane| lane.lags(epoch))
    }

    /// Makes sure that whoever holds an entry which was unlinked in `epoch` can be seen to, and that
    /// nobody else can come to hold one. It waits for no reader. `None` if a reader is overdue and the
    /// system has begun to refuse heavy fences.
    pub(crate) fn pass(
        &self,
        epoch: Epoch,
        shard: ShardId,
        threads: &impl Threads,
    ) -> Option<Announced> {
        let (current, own) = (self.begin(epoch), self.lane(threads));
        own.inspect(|lane| lane.catch_up(&self.epochs.current, threads));
        fence(Ordering::SeqCst);
        let (announced, reported) = self.survey(current, shard);
        if reported >= epoch {
            return Some(announced);
        }
        self.pass_lagging(epoch, own, threads).then(|| self.survey(current, shard).0)
    }

    #[cold]
    fn pass_lagging(&self, epoch: Epoch, own: Option<&Lane>, threads: &impl Threads) -> bool {
        self.lagging(epoch).for_each(Lane::ask);
        for () in core::iter::repeat_n((), SPINS) {
            core::hint::spin_loop();
            // The thread that we wait for may be waiting for us.
            own.inspect(|lane| lane.catch_up(&self.epochs.current, threads));
            if self.lagging(epoch).next().is_none() {
                return true;
            }
        }
        let mark = Mark::new(self.epochs.marks.fetch_add(1, Ordering::Relaxed));
        self.lagging(epoch).for_each(|lane| lane.mark(mark));
        let is_fenced = threads.heavy_fence();
        for (thread, lane) in self.lanes.iter() {
            if is_fenced || lane.lags(epoch) && threads.has_ended(thread) {
                lane.close(mark);
            }
        }
        is_fenced || self.lagging(epoch).next().is_none()
    }

    /// Looks at every record, after a fence in the `current` epoch, and ends the epochs that it can.
    /// Returns what is announced in `shard`, and the earliest epoch that a lane has reported.
    #[inline]
    fn survey(&self, current: Epoch, shard: ShardId) -> (Announced, Epoch) {
        let (mut announced, mut earliest, mut may_hold_older) = (Announced::default(), None, false);
        let mut look = |records: &Record, reported: Option<Epoch>| {
            earliest = earliest.into_iter().chain(reported).min();
            for (nth, record) in records.list().enumerate() {
                let Some((holder, handle)) = record.entry() else { continue };
                may_hold_older |= reported.is_none() || nth > 0;
                if holder == shard {
                    announced.0 |= Announced::bit(handle);
                }
            }
        };
        self.lanes.iter().for_each(|(_, lane)| look(&lane.record, lane.reported()));
        look(&self.shared, None);

        let epochs = &*self.epochs;
        if epochs.has_open_lanes.load(Ordering::Relaxed) != earliest.is_some() {
            epochs.has_open_lanes.store(earliest.is_some(), Ordering::Relaxed);
        }
        let reported = earliest.map_or(current, |earliest| earliest.min(current));
        // A store that lowers it only costs a survey.
        if !may_hold_older && epochs.over.load(Ordering::Relaxed) < reported.0 {
            epochs.over.store(reported.0, Ordering::Release);
        }
        (announced, reported)
    }

    /// The entries of `shard` that can be seen announced now.
    pub(crate) fn announced_in(&self, shard: ShardId) -> impl Iterator<Item = Handle> {
        let lists = self.lanes.iter().map(|(_, lane)| &lane.record).chain([&self.shared]);
        let entries = lists.flat_map(Record::list).filter_map(Record::entry);
        entries.filter_map(move |(holder, handle)| (holder == shard).then_some(handle))
    }

    /// Whether a reader holds an entry, of an epoch that was [passed](Self::pass) with `announced`.
    #[inline]
    pub(crate) fn holds(&self, announced: Announced, shard: ShardId, handle: Handle) -> bool {
        !announced.is_empty()
            && announced.0 & Announced::bit(handle) != 0
            && self.announced_in(shard).any(|held| held == handle)
    }

    /// Whether a [`Search`] may be in a table that was unlinked in `epoch`, which has been passed.
    pub(super) fn may_search(&self, epoch: Epoch) -> bool {
        self.lanes.iter().any(|(_, lane)| {
            lane.reported().is_none_or(|reported| reported < epoch) && lane.record.is_searching()
        })
    }
}
