//! One shard's memory, and the only place where slots get their types and lose their contents.
//!
//! ```text
//! vacant -> resident -> retired -> collected -> spare or free
//! ```
//!
//! A key and value may be read in three ways. A reader reaches the entry that it [holds](Held). The lock's
//! holder reaches what is resident now. The call that removed an entry reaches it until it has
//! [reported](Shard::report) it. Only [`Shard::empty`] drops them, once their epoch has been passed.

#![allow(unsafe_code)]

mod relocate;
mod removed;
mod view;

use alloc::collections::BTreeMap;
use core::marker::PhantomData;
use core::ops::Deref;
use core::time::Duration;

use equivalent::Equivalent;
use lock_api::RawMutex;

use self::removed::Lingering;
pub(super) use self::removed::{Collected, Reports};
pub(super) use self::view::Held;
use super::counters::Counters;
use crate::config::Config;
use crate::engine::claims::{Board, Claims};
use crate::engine::reclaim::{Outgrown, Readers, Retired};
use crate::engine::tags::TagIndex;
use crate::hash::ShortHash;
use crate::policy::{Policy, Watch};
use crate::raw::blob::{Blob, as_bytes, is_bytes};
use crate::raw::directory::{Handle, SharedDirectory, Slots};
use crate::raw::list::Chain;
use crate::raw::lock::{Lock, Locked};
use crate::raw::memory::{OutOfMemory, Source};
use crate::raw::payload::{BYTES_OFFSET, needs_drop};
use crate::raw::prefetch::Line;
use crate::raw::slab::{SizeClass, Slab};
use crate::raw::slot::{Draft, Shape, Slot};
use crate::raw::table::{FirstProbe, Position, SharedTable, Table};
use crate::sync::{AtomicBool, AtomicU32, AtomicU64};
use crate::time::{Span, Tick, Timers};

/// Each part has cache lines of its own. Lines are fetched in pairs, so the readers' lies beside the
/// end of the state, which is seldom written.
#[repr(C)]
pub(crate) struct Shard<K, V, R: RawMutex> {
    pub(super) gauges: Gauges,
    pub(super) index: usize,
    pub(super) board: Board,
    state: OwnLines<Lock<R, State<K, V, R>>>,
    /// All that readers load.
    shared: OwnLines<Shared>,
}

#[derive(Default)]
struct Shared {
    table: SharedTable,
    directory: SharedDirectory,
    watch: Watch,
}

/// `CachePadded` takes two lines, and a cache that holds little is mostly shards.
#[derive(Default)]
#[repr(align(64))]
struct OwnLines<T>(T);

impl<T> Deref for OwnLines<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Copies of the shard's figures, for others to consult without its lock.
pub(super) struct Gauges {
    pub(super) len: AtomicU32,
    pub(super) evictable: AtomicU64,
    pub(super) due: AtomicU64,
    /// Whether entries of bytes are being copied, which leaves them looking expired.
    pub(super) is_copying: AtomicBool,
    /// Whether a notice may have to wait for an earlier one.
    pub(super) may_have_followers: AtomicBool,
}

/// What the lock guards. An update writes only the first cache line, which the lock word shares,
/// and an insert also writes those where the policy's queues lie.
#[repr(C)]
pub(crate) struct State<K, V, R: RawMutex> {
    spare: Chain,
    pub(super) len: u32,
    pub(super) retired: Retired,
    pub(super) policy: Policy,
    pub(super) table: Table,
    pub(super) slab: Slab,
    pub(crate) claims: Claims<K, V, R>,
    pub(super) timers: Timers<Source>,
    pub(crate) tags: TagIndex,
    /// When those entries were written whose deadline no longer tells, since it was changed.
    pub(super) retimed: BTreeMap<Handle, Tick>,
    pub(super) counters: Counters,
    pub(super) outgrown: Outgrown,
    lingering: Lingering,
    /// The pages own keys and values, and the types can be neither widened nor narrowed.
    entries: PhantomData<*mut (K, V)>,
}

// SAFETY: the state owns its keys and values, and lends them to several threads.
unsafe impl<K: Send + Sync, V: Send + Sync, R: RawMutex + Send + Sync> Send for State<K, V, R> {}

/// A slot with nothing in it yet.
#[must_use]
pub(super) struct Vacant(Handle, Shape);

impl Vacant {
    pub(super) fn handle(&self) -> Handle {
        self.0
    }
}

impl<K, V, R: RawMutex> Shard<K, V, R> {
    pub(super) fn new(index: usize, policy: Policy, slab: Slab) -> Self {
        let gauges = Gauges {
            len: AtomicU32::new(0),
            evictable: AtomicU64::new(0),
            due: AtomicU64::new(Tick::NEVER.0),
            is_copying: AtomicBool::new(false),
            may_have_followers: AtomicBool::new(false),
        };
        let state = State {
            spare: Chain::default(),
            len: 0,
            retired: Retired::new(),
            policy,
            table: Table::default(),
            slab,
            claims: Claims::default(),
            timers: Timers::default(),
            retimed: BTreeMap::new(),
            tags: TagIndex::default(),
            counters: Counters::default(),
            outgrown: Outgrown::default(),
            lingering: Lingering::default(),
            entries: PhantomData,
        };
        Self {
            board: Board::default(),
            shared: OwnLines::default(),
            state: OwnLines(Lock::new(state)),
            gauges,
            index,
        }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Locked<'_, R, State<K, V, R>> {
        self.state.lock()
    }

    #[inline]
    pub(super) fn try_lock(&self) -> Option<Locked<'_, R, State<K, V, R>>> {
        self.state.try_lock()
    }

    #[inline(always)]
    pub(super) fn watch(&self) -> &Watch {
        &self.shared.watch
    }

    /// Starts on a write's first cache misses, to overlap them with that of the lock.
    #[inline(always)]
    pub(super) fn prefetch(&self, hash: ShortHash) {
        self.shared.table.prefetch(hash);
    }

    /// Makes the table fit `entries`, which are more than it has. `state` is this shard's.
    #[cold]
    pub(super) fn resize_table(
        &self,
        state: &mut State<K, V, R>,
        entries: usize,
        readers: &Readers<R>,
        source: &Source,
    ) -> Result<(), OutOfMemory> {
        // A cache of bytes might find no memory for timers later, when it is full.
        let timed = is_bytes::<K, V>() || state.timers.is_allocated();
        let timers = timed.then(|| Timers::new(Table::buckets_for(entries), source.clone()));
        let (mut timers, slots) = (timers.transpose()?, state.slab.slots());
        let hash_of = |handle| slots.get(handle).header().hash;
        let moved = |handle, bucket| {
            timers.iter_mut().for_each(|it| _ = it.lower(bucket, slots.get(handle).removal_time()));
        };
        state.outgrown.keep(|| {
            let old = state.table.resize(entries, &self.shared.table, source, hash_of, moved)?;
            Ok((old.bytes() > 0).then(|| (readers.stamp(), old)))
        })?;
        if state.outgrown.oldest().is_some() {
            state.retired.collect_soon();
        }
        state.timers = timers.unwrap_or_default();
        Ok(())
    }

    /// Finds a slot for a typed entry of `shape`. `state` is this shard's.
    #[inline]
    pub(super) fn allocate(
        &self,
        state: &mut State<K, V, R>,
        shape: Shape,
    ) -> Result<Vacant, OutOfMemory> {
        match state.take_spare(shape) {
            Some(vacant) => Ok(vacant),
            None => self.allocate_from_pages(state, shape, shape.class::<K, V>()),
        }
    }

    /// `class` has the lead of `shape`, and for a typed entry is the shape's own.
    #[inline(never)]
    pub(super) fn allocate_from_pages(
        &self,
        state: &mut State<K, V, R>,
        shape: Shape,
        class: SizeClass,
    ) -> Result<Vacant, OutOfMemory> {
        // A spare slot of another shape would otherwise block those under it for ever.
        if let Some(misfit) = state.spare.pop(state.slab.slots()).map(Slot::handle) {
            // SAFETY: no reader can reach a spare slot, and it was on no other list.
            unsafe { state.slab.free(misfit) };
        }
        let handle = state.slab.allocate(class, &self.shared.directory)?;
        if !is_bytes::<K, V>() && state.slab.is_past_limit() {
            state.retired.hurry();
        }
        Ok(Vacant(handle, shape))
    }

    /// Copies a resident entry of bytes to another slot, and leaves it looking expired if it has a
    /// deadline. `state` is this shard's.
    pub(super) fn duplicate(
        &self,
        state: &mut State<K, V, R>,
        handle: Handle,
        stale_window: Span,
    ) -> Result<Handle, OutOfMemory> {
        let (shape, class) = (state.slot(handle).header().shape, state.slab.class_of(handle));
        let copy = state.slab.allocate(class, &self.shared.directory)?;
        let old = state.slab.slots().get(handle);
        // SAFETY: the entry is resident, and stays so while the state is borrowed.
        let (key, value) = unsafe { old.entry::<K, V>() }.bytes().expect("only bytes can move");
        let draft = old.to_draft();
        // SAFETY: the slot is vacant and of the same class, and the blobs end with the call.
        unsafe { draft.write(state.slab.address(copy), shape, Blob::lend(key), Blob::lend(value)) };
        state.slot(copy).take_times_of(old, stale_window);
        state.slab.add_padding(copy, BYTES_OFFSET + key.len() + value.len());
        Ok(copy)
    }

    /// Gives up the lists of pages that have gone. `state` is this shard's.
    pub(super) fn trim_lists(&self, state: &mut State<K, V, R>) {
        state.slab.trim_lists(&self.shared.directory);
    }

    /// # Safety
    ///
    /// The result is used only for slots that the caller already owns, and while it owns them.
    unsafe fn owned_slots(&self) -> Slots<'_> {
        // SAFETY: an owned slot is not freed, and its handle is older than this call.
        unsafe { self.shared.directory.slots() }
    }
}

impl<K, V, R: RawMutex> State<K, V, R> {
    #[inline]
    pub(super) fn slot(&self, handle: Handle) -> Slot<'_> {
        self.slab.slots().get(handle)
    }

    /// When a live entry was written, if it has any time setting.
    pub(super) fn written(&self, slot: Slot<'_>, config: &Config<K, V>) -> Option<Tick> {
        let implied =
            || Some(Tick(slot.deadline()?.get().0.checked_sub(config.lifetime.expire?.0)?));
        slot.written().or_else(|| self.retimed.get(&slot.handle())).copied().or_else(implied)
    }

    pub(super) fn age(&self, slot: Slot<'_>, config: &Config<K, V>, now: Tick) -> Option<Duration> {
        self.written(slot, config).map(|written| now.since(written))
    }

    /// Gives the shard timers, which one without deadlines never needs.
    #[inline(always)]
    pub(super) fn reserve_timers(&mut self, source: &Source) -> Result<(), OutOfMemory> {
        #[cold]
        fn allocate(table: &Table, source: &Source) -> Result<Timers<Source>, OutOfMemory> {
            Ok(Timers::new(table.bucket_count().max(1), source.clone())?)
        }

        if !is_bytes::<K, V>() && !self.timers.is_allocated() {
            self.timers = allocate(&self.table, source)?;
        }
        Ok(())
    }

    /// The lines that a new entry's hash leads to: its bucket, its timer if it has one, and its history.
    #[inline]
    pub(super) fn lines(&self, hash: ShortHash) -> [Line; 4] {
        let index = hash.position(self.table.bucket_count());
        let (bucket, [sketch, ghosts]) = (self.table.line(index), self.policy.lines(hash));
        [bucket, self.timers.timer(index).map_or(bucket, |timer| Line::of(timer)), sketch, ghosts]
    }

    /// Looks among the resident entries, live or expired.
    #[inline(always)]
    pub(crate) fn find<Q>(&self, hash: ShortHash, key: &Q) -> Option<Position>
    where
        Q: Equivalent<K> + ?Sized,
    {
        match self.table.buckets()?.probe_first(hash, |at| self.matching(at, hash, key)) {
            FirstProbe::Found(position) => Some(position),
            FirstProbe::Missing => None,
            FirstProbe::Unsure => self.find_slow(hash, key),
        }
    }

    #[cold]
    #[inline(never)]
    fn find_slow<Q: Equivalent<K> + ?Sized>(&self, hash: ShortHash, key: &Q) -> Option<Position> {
        self.table.buckets()?.probe(hash, |at| self.matching(at, hash, key))
    }

    #[inline(always)]
    fn matching<Q: Equivalent<K> + ?Sized>(
        &self,
        at: Position,
        hash: ShortHash,
        key: &Q,
    ) -> Option<Position> {
        // SAFETY: the entry is resident, and stays so while the state is borrowed.
        let entry = unsafe { self.slot(at.handle).entry::<K, V>() };
        // With keys that are equal but hash apart, a slot would otherwise be counted under one
        // hash and removed under another.
        (entry.slot.header().hash == hash && key.equivalent(&entry.key())).then_some(at)
    }

    #[inline(always)]
    pub(super) fn take_spare(&mut self, shape: Shape) -> Option<Vacant> {
        let slots = self.slab.slots();
        let fits = slots.get(self.spare.top()?).header().shape == shape;
        let slot = fits.then(|| self.spare.pop(slots))??;
        slots.prefetch(self.spare.top());
        Some(Vacant(slot.handle(), shape))
    }

    /// A spare slot for `draft`, if that is like the entry `old`: replacing it then changes no
    /// total, and needs nothing that `old` did not.
    #[inline(always)]
    pub(super) fn take_spare_like(&mut self, old: Handle, draft: &Draft) -> Option<Vacant> {
        let old = self.slot(old);
        let parts_allow = || {
            !draft.is_expired() && old.stored_weight().is_none_or(|&weight| weight == draft.weight)
        };
        let is_even =
            old.header().shape == draft.shape && (draft.shape == Shape::PLAIN || parts_allow());
        (is_even && !old.is_pinned()).then(|| self.take_spare(draft.shape))?
    }

    #[inline(always)]
    pub(super) fn fill(
        &mut self,
        vacant: Vacant,
        draft: &Draft,
        entry: &mut Option<(K, V)>,
    ) -> Handle {
        let (Vacant(handle, shape), (key, value)) =
            (vacant, entry.take().expect("it is stored once"));
        debug_assert!(shape == draft.shape);
        if let Some((key, value)) = as_bytes(&key, &value) {
            // This also checks that they fit.
            self.slab.add_padding(handle, BYTES_OFFSET + key.len() + value.len());
        }
        // SAFETY: `allocate` found this slot for this shape, and nothing else has its handle.
        unsafe { draft.write(self.slab.address(handle), shape, key, value) };
        handle
    }

    /// How far an entry of bytes reaches from its handle. It is resident, or left in this hold.
    #[inline]
    fn bytes_end(&self, handle: Handle) -> Option<usize> {
        // SAFETY: it cannot be reclaimed while the lock is held.
        is_bytes::<K, V>().then(|| unsafe { self.slot(handle).entry::<K, V>() }.bytes_end())?
    }

    pub(super) fn padding(&self, handle: Handle) -> usize {
        self.bytes_end(handle).map_or(0, |end| self.slab.class_of(handle).room() - end)
    }

    /// Drops what the shard has on file about an entry that has just left the table.
    #[inline(always)]
    pub(super) fn forget(&mut self, handle: Handle) {
        if let Some(end) = self.bytes_end(handle) {
            self.slab.remove_padding(handle, end);
        }
        if !(self.tags.is_empty() && self.retimed.is_empty()) {
            self.forget_indexed(handle);
        }
    }

    #[inline(never)]
    fn forget_indexed(&mut self, handle: Handle) {
        self.tags.remove(handle);
        self.retimed.remove(&handle);
    }

    /// The entries that have left the table, and still have their keys and values.
    pub(super) fn removed(&self) -> [&Chain; 3] {
        let [open, sealed] = self.retired.chains();
        [open, sealed, &self.lingering.entries]
    }

    pub(super) fn give_back(&mut self, vacant: Vacant) {
        // SAFETY: nothing else has the handle of a vacant slot.
        unsafe { self.slab.free(vacant.0) };
    }

    /// How many reclaimed slots to keep for the next writes, which then leave the pages' lists alone.
    #[inline]
    pub(super) fn most_spare(&self) -> u32 {
        3 * (self.retired.batch().len + 1)
    }

    pub(super) fn spare(&self) -> &Chain {
        &self.spare
    }
}

impl<K, V, R: RawMutex> Drop for Shard<K, V, R> {
    fn drop(&mut self) {
        /// Carries on after a destructor that panics, as a `Vec` does.
        struct Rest<'a, I: Iterator<Item = Handle>>(&'a mut I, &'a dyn Fn(Handle));

        impl<I: Iterator<Item = Handle>> Drop for Rest<'_, I> {
            fn drop(&mut self) {
                self.0.for_each(self.1);
            }
        }

        let state = self.state.0.get_mut();
        if !needs_drop::<K, V>() {
            return;
        }
        let slots = state.slab.slots();
        let retired = state.removed().into_iter().flat_map(|chain| chain.iter(slots));
        let mut handles = state.table.handles().chain(retired);
        // SAFETY: readers and notices borrow the shard, so there are none. Each entry is
        // either resident or retired, and the iterator yields it once.
        let drop_payload = |handle| unsafe { slots.get(handle).drop_payload::<K, V>() };
        let rest = Rest(&mut handles, &drop_payload);
        rest.0.for_each(rest.1);
    }
}
