//! A hash table of slot handles, with one writer and readers that take no lock.
//!
//! A bucket is one cache line: twelve fingerprints, four overflow counts and twelve handles. An entry goes
//! in the first bucket with room, from its home on, and each full bucket that it passes counts it.
//! A lookup stops at a bucket whose count for its kind of hash is zero, so there are no tombstones.
//!
//! The store of a handle (`Release`, loaded with `Acquire`) is the moment at which an insert, an
//! update or a removal happens. Fingerprints and counts are set before it and cleared after it, so they can
//! only cause a wasted look, and are `Relaxed`. To resize, the writer fills a new array and publishes
//! it. The old one is never written again, and must outlive the readers that may be in it.

use alloc::vec::Vec;
use core::marker::PhantomData;

use super::directory::Handle;
use super::fingerprints::{self, WAYS, Ways};
use super::memory::{Buffer, OutOfMemory, Source};
use super::prefetch::{Line, prefetch};
use crate::hash::ShortHash;
use crate::sync::{AtomicPtr, AtomicU32, AtomicUsize, Ordering, RaceCheck};

/// Entries a bucket, on average, beyond which too many lookups visit a second bucket.
const MAX_LOAD: usize = 9;
/// A resize moves the entries of this many buckets at a time.
const BUCKETS_PER_BATCH: usize = 4;
const WORD_BYTES: usize = size_of::<usize>();
const EMPTY: u8 = 0;
/// A count that reaches this stays there, because it no longer knows when to reach zero.
const STUCK: u8 = u8::MAX;

#[derive(Default)]
#[repr(C, align(64))]
struct Bucket {
    /// Sixteen bytes, lowest first: the fingerprints, then the overflow counts.
    control: [AtomicUsize; 16 / WORD_BYTES],
    handles: [AtomicU32; WAYS],
    memory: RaceCheck,
}

#[inline]
fn fingerprint(hash: ShortHash) -> u8 {
    (hash.0 as u8).max(EMPTY + 1)
}

/// Which control byte counts overflows of `hash`. Four counts end a miss sooner than one.
#[inline]
fn overflow_byte(hash: ShortHash) -> usize {
    WAYS + (hash.0 >> 8) as usize % 4
}

#[inline]
fn overflowed(control: u128, hash: ShortHash) -> bool {
    let counts = (control >> (8 * WAYS)) as u32;
    (counts >> (8 * (overflow_byte(hash) - WAYS))) as u8 != 0
}

impl Bucket {
    #[inline]
    fn control(&self) -> u128 {
        self.memory.read();
        let words = self.control.iter().rev();
        words.fold(0, |high, word| high << usize::BITS | word.load(Ordering::Relaxed) as u128)
    }

    /// The ways whose fingerprint is the greater of `byte` and `least`, and the control word if it
    /// had to be loaded for that.
    #[inline(always)]
    fn matching(&self, byte: u8, least: u8) -> (Ways, Option<u128>) {
        core::cfg_select! {
            all(target_arch = "x86_64", target_pointer_width = "64", target_feature = "sse2", not(any(loom, miri))) => {
                // SAFETY: the words are the bucket's first sixteen bytes, so they are aligned.
                (unsafe { fingerprints::matching_in_place(&self.control, byte, least) }, None)
            }
            _ => {
                let control = self.control();
                (fingerprints::matching(control, byte.max(least)), Some(control))
            }
        }
    }

    #[inline]
    fn change_byte(&self, byte: usize, change: impl FnOnce(u8) -> u8) {
        let (word, shift) = (&self.control[byte / WORD_BYTES], byte % WORD_BYTES * 8);
        let old = word.load(Ordering::Relaxed);
        let new = usize::from(change((old >> shift) as u8));
        word.store(old & !(0xFF << shift) | new << shift, Ordering::Relaxed);
    }

    #[cold]
    #[inline(never)]
    fn change_overflow(&self, hash: ShortHash, change: impl FnOnce(u8) -> u8) {
        self.change_byte(overflow_byte(hash), change);
    }

    #[inline]
    fn handle(&self, way: usize) -> Option<Handle> {
        Handle::from_bits(self.handles[way].load(Ordering::Acquire))
    }

    fn entries(&self) -> impl Iterator<Item = Handle> {
        (0..WAYS).filter_map(|way| self.handle(way))
    }
}

/// Where an entry is. Valid until the entry is removed or the table is resized.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    /// The bucket's index, over four bits for the way. So a position fits in one register.
    place: u32,
    pub(crate) handle: Handle,
}

impl Position {
    /// Handles run out long before a table has 2^28 buckets.
    #[inline(always)]
    fn new(bucket: usize, way: usize, handle: Handle) -> Self {
        Self { place: (bucket << 4 | way) as u32, handle }
    }

    #[inline(always)]
    pub(crate) fn bucket(self) -> usize {
        self.place as usize >> 4
    }

    #[inline(always)]
    fn way(self) -> usize {
        self.place as usize & 15
    }
}

/// What a look at one way comes to.
pub(crate) enum FirstProbe<T> {
    Found(T),
    Missing,
    Unsure,
}

/// One array of buckets, whose number is a power of two.
#[derive(Clone, Copy)]
pub(crate) struct Buckets<'a> {
    first: *const Bucket,
    log_len: u32,
    array: PhantomData<&'a [Bucket]>,
}

impl<'a> Buckets<'a> {
    #[inline]
    fn last(self) -> usize {
        (1 << self.log_len) - 1
    }

    #[inline]
    fn home(self, hash: ShortHash) -> usize {
        (u64::from(hash.0) << self.log_len >> 32) as usize
    }

    /// # Safety
    ///
    /// `index` is at most `self.last()`.
    #[inline]
    unsafe fn at(self, index: usize) -> &'a Bucket {
        // SAFETY: the array lives for `'a`, and the caller keeps inside it.
        unsafe { &*self.first.add(index) }
    }

    /// Offers `accept` each entry that may have `hash`, until it returns something. It may be offered
    /// one twice.
    #[inline(always)]
    pub(crate) fn find<T>(
        self,
        hash: ShortHash,
        accept: impl Fn(Position) -> Option<T> + Copy,
    ) -> Option<T> {
        match self.probe_first(hash, accept) {
            FirstProbe::Found(found) => Some(found),
            FirstProbe::Missing => None,
            FirstProbe::Unsure => self.probe(hash, accept),
        }
    }

    /// Offers `accept` only the first match in the home bucket, which needs no loop.
    #[inline(always)]
    pub(crate) fn probe_first<T>(
        self,
        hash: ShortHash,
        accept: impl FnOnce(Position) -> Option<T>,
    ) -> FirstProbe<T> {
        let index = self.home(hash);
        // SAFETY: `home` is inside the array.
        let bucket = unsafe { self.at(index) };
        let (mut ways, control) = bucket.matching(hash.0 as u8, EMPTY + 1);
        match ways.next() {
            Some(way) => {
                let position = bucket.handle(way).map(|handle| Position::new(index, way, handle));
                position.and_then(accept).map_or(FirstProbe::Unsure, FirstProbe::Found)
            }
            None if overflowed(control.unwrap_or_else(|| bucket.control()), hash) => {
                FirstProbe::Unsure
            }
            None => FirstProbe::Missing,
        }
    }

    /// The whole of [`Self::find`], for when the first probe was unsure.
    #[cold]
    #[inline(never)]
    pub(crate) fn probe<T>(
        self,
        hash: ShortHash,
        accept: impl FnMut(Position) -> Option<T>,
    ) -> Option<T> {
        self.probe_here(hash, accept)
    }

    /// [`Self::probe`], for a caller that is on a rare path itself.
    #[inline(always)]
    pub(crate) fn probe_here<T>(
        self,
        hash: ShortHash,
        mut accept: impl FnMut(Position) -> Option<T>,
    ) -> Option<T> {
        for passed in 0..=self.last() {
            let index = (self.home(hash) + passed) & self.last();
            // SAFETY: the mask keeps the index inside the array.
            let bucket = unsafe { self.at(index) };
            let control = bucket.control();
            let found = fingerprints::matching(control, fingerprint(hash))
                .find_map(|way| accept(Position::new(index, way, bucket.handle(way)?)));
            if found.is_some() || !overflowed(control, hash) {
                return found;
            }
        }
        None
    }

    /// Takes an entry that a search found moving for gone, which obliges the mover to evict it. `false` if
    /// the move has ended.
    #[cold]
    pub(crate) fn abandon(self, position: Position) -> bool {
        let found = self.exchange(position, Handle::MOVING, Handle::ABANDONED);
        found == Handle::MOVING.bits() || found == Handle::ABANDONED.bits()
    }

    /// Puts `new` at `position` if `old` is there. Returns what was there.
    fn exchange(self, position: Position, old: Handle, new: Handle) -> u32 {
        // SAFETY: the mask keeps the index inside the array.
        let place = &unsafe { self.at(position.bucket() & self.last()) }.handles[position.way()];
        let exchanged =
            place.compare_exchange(old.bits(), new.bits(), Ordering::AcqRel, Ordering::Acquire);
        exchanged.unwrap_or_else(|found| found)
    }

    /// Offers `visit` every entry that has the same home as `from` and is not before it, and some others, with a test
    /// to tell which. Returns the first hash of the next home.
    pub(crate) fn scan(
        self,
        from: ShortHash,
        mut visit: impl FnMut(Handle, &dyn Fn(ShortHash) -> bool),
    ) -> Option<ShortHash> {
        let home = self.home(from);
        for passed in 0..=self.last() {
            // SAFETY: the mask keeps the index inside the array.
            let bucket = unsafe { self.at((home + passed) & self.last()) };
            // If the table has shrunk, the home also has hashes that came before.
            let in_range = |hash: ShortHash| self.home(hash) == home && hash.0 >= from.0;
            bucket.entries().for_each(|handle| visit(handle, &in_range));
            if bucket.control() >> (8 * WAYS) == 0 {
                break;
            }
        }
        u32::try_from((home as u64 + 1) << 32 >> self.log_len).ok().map(ShortHash)
    }
}

/// The readers' half: the current array, with the logarithm of its length in the low bits.
pub(crate) struct SharedTable(AtomicPtr<Bucket>);

impl Default for SharedTable {
    /// An empty bucket that all share, which spares each hit a test. loom's atomics cannot be static.
    fn default() -> Self {
        core::cfg_select! {
            loom => Self(AtomicPtr::default()),
            _ => {
                static EMPTY_BUCKET: Bucket = Bucket {
                    control: [const { AtomicUsize::new(0) }; _],
                    handles: [const { AtomicU32::new(0) }; _],
                    memory: RaceCheck {},
                };
                Self(AtomicPtr::new((&raw const EMPTY_BUCKET).cast_mut()))
            }
        }
    }
}

impl SharedTable {
    #[inline]
    pub(crate) fn prefetch(&self, hash: ShortHash) {
        if cfg!(loom) {
            return;
        }
        let buckets = Self::untag(self.0.load(Ordering::Relaxed));
        prefetch(buckets.first.wrapping_add(buckets.home(hash)));
    }

    /// `None` is a table with no entry.
    ///
    /// # Safety
    ///
    /// The array that is current now must not be dropped during `'a`.
    #[inline]
    pub(crate) unsafe fn buckets<'a>(&self) -> Option<Buckets<'a>> {
        let tagged = self.0.load(Ordering::Acquire);
        (cfg!(not(loom)) || !tagged.is_null()).then(|| Self::untag(tagged))
    }

    /// Whether the entry that a search found in `buckets` is in the table now.
    #[inline]
    pub(crate) fn still_has(&self, buckets: Buckets<'_>, position: Position) -> bool {
        // An outgrown array goes on showing what it had.
        Self::untag(self.0.load(Ordering::Acquire)).first == buckets.first
            // SAFETY: the mask keeps the index inside the array.
            && unsafe { buckets.at(position.bucket() & buckets.last()) }.handle(position.way()) == Some(position.handle)
    }

    #[inline]
    fn untag<'a>(tagged: *const Bucket) -> Buckets<'a> {
        const LOG_LEN: usize = align_of::<Bucket>() - 1;
        Buckets {
            first: tagged.map_addr(|address| address & !LOG_LEN),
            log_len: (tagged.addr() & LOG_LEN) as u32,
            array: PhantomData,
        }
    }
}

/// The memory of a table.
#[derive(Default)]
pub(crate) struct Array(Buffer<Bucket>);

impl Array {
    pub(crate) fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        self.0.iter().for_each(|bucket| bucket.memory.write());
    }
}

/// The writer's half, which owns the array. The caller counts the entries.
#[derive(Default)]
pub(crate) struct Table {
    array: Array,
    log_len: u32,
    generation: u32,
    /// The entries with which it last failed to shrink, or zero.
    crowded_at: usize,
}

impl Table {
    /// Changes with each resize.
    pub(crate) fn generation(&self) -> u32 {
        self.generation
    }

    #[inline]
    pub(crate) fn buckets(&self) -> Option<Buckets<'_>> {
        let Array(buckets) = &self.array;
        (!buckets.is_empty()).then(|| Buckets {
            first: buckets.start().as_ptr(),
            log_len: self.log_len,
            array: PhantomData,
        })
    }

    pub(crate) fn bucket_count(&self) -> usize {
        self.array.0.len()
    }

    #[inline]
    pub(crate) fn line(&self, bucket: usize) -> Line {
        Line::of(self.array.0.as_ptr().wrapping_add(bucket))
    }

    /// How many entries fit before the table must grow.
    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.array.0.len() * MAX_LOAD
    }

    pub(crate) fn bytes(&self) -> usize {
        self.array.bytes()
    }

    /// Whether `len` entries would be at ease in a table of half the size.
    #[inline]
    pub(crate) fn is_oversized_for(&self, len: usize) -> bool {
        let has_changed = || !(self.crowded_at / 2..2 * self.crowded_at).contains(&len);
        3 * len < self.capacity() && self.bucket_count() > 1 && has_changed()
    }

    /// The entries to size a smaller array for, if `len` entries call for one and would not crowd it.
    ///
    /// A walk removes entries in hash order, and those that it has not reached would all fall in one
    /// part of a smaller array. Then this waits until half of them have gone.
    pub(crate) fn plan_shrink(&mut self, len: usize) -> Option<usize> {
        const LONGEST_OVERFLOW: usize = 8 * WAYS;
        let entries = self.is_oversized_for(len).then_some(len + len / 4 + 1)?;
        self.crowded_at = len.max(1);
        let load = |bucket: &Bucket| WAYS - bucket.matching(EMPTY, EMPTY).0.count();
        let mut merged = self.array.0.chunks(self.bucket_count() / Self::buckets_for(entries));
        let overflow = merged.try_fold(0, |passed: usize, old| {
            let entries = passed + old.iter().map(load).sum::<usize>();
            Some(entries.saturating_sub(WAYS)).filter(|&overflow| overflow <= LONGEST_OVERFLOW)
        });
        overflow.map(|_| entries)
    }

    /// The size of the smallest array with room for `entries`.
    pub(crate) fn buckets_for(entries: usize) -> usize {
        entries.div_ceil(MAX_LOAD).next_power_of_two()
    }

    /// Moves to the smallest array with room for `entries`, which are more than it has, and tells
    /// `moved` each entry's bucket. Returns the old array, in which readers may still be.
    #[cold]
    pub(crate) fn resize(
        &mut self,
        entries: usize,
        shared: &SharedTable,
        source: &Source,
        hash_of: impl Fn(Handle) -> ShortHash,
        mut moved: impl FnMut(Handle, usize),
    ) -> Result<Array, OutOfMemory> {
        let len = Self::buckets_for(entries);
        let mut resized = Self {
            array: Array(Buffer::from_fn(source, len, |_| Bucket::default())?),
            log_len: len.trailing_zeros(),
            generation: self.generation.wrapping_add(1),
            crowded_at: 0,
        };
        for buckets in self.array.0.chunks(BUCKETS_PER_BATCH) {
            // Entries lie all over the pages. Reading their hashes first overlaps those cache misses.
            let mut batch = [None; BUCKETS_PER_BATCH * WAYS];
            for (place, handle) in batch.iter_mut().zip(buckets.iter().flat_map(Bucket::entries)) {
                *place = Some((handle, hash_of(handle)));
            }
            for (handle, hash) in batch.iter().map_while(|&entry| entry) {
                moved(handle, resized.insert(hash, handle));
            }
        }
        let first = resized.array.0.start().as_ptr();
        let tagged = first.map_addr(|address| address | len.trailing_zeros() as usize);
        shared.0.store(tagged, Ordering::Release);
        Ok(core::mem::replace(self, resized).array)
    }

    /// Publishes an entry, and returns its bucket. The table must be under its capacity.
    #[inline(always)]
    pub(crate) fn insert(&mut self, hash: ShortHash, handle: Handle) -> usize {
        let buckets: &[Bucket] = &self.array.0;
        let mut index = hash.position(buckets.len());
        loop {
            let bucket = &buckets[index];
            if let Some(way) = bucket.matching(EMPTY, EMPTY).0.next() {
                bucket.change_byte(way, |_| fingerprint(hash));
                bucket.handles[way].store(handle.bits(), Ordering::Release);
                return index;
            }
            bucket.change_overflow(hash, |count| count.saturating_add(1));
            index = (index + 1) & (buckets.len() - 1);
        }
    }

    /// Publishes another slot for the same key.
    #[inline]
    pub(crate) fn replace(&mut self, position: Position, handle: Handle) {
        let bucket = self.array.0.get(position.bucket());
        let place = bucket.and_then(|bucket| bucket.handles.get(position.way()));
        place.expect("it is in the table").store(handle.bits(), Ordering::Release);
    }

    /// Publishes `handle` in place of [`Handle::MOVING`]. If a reader has abandoned the entry, this returns
    /// where it is instead, for the caller to remove.
    pub(crate) fn end_move(&mut self, position: Position, handle: Handle) -> Option<Position> {
        let found = self.buckets()?.exchange(position, Handle::MOVING, handle);
        (found != Handle::MOVING.bits()).then_some(Position { handle, ..position })
    }

    #[inline]
    pub(crate) fn remove(&mut self, hash: ShortHash, position: Position) {
        let buckets: &[Bucket] = &self.array.0;
        buckets[position.bucket()].handles[position.way()].store(0, Ordering::Release);
        buckets[position.bucket()].change_byte(position.way(), |_| EMPTY);
        let mut index = hash.position(buckets.len());
        while index != position.bucket() {
            let lower = |count| if count == STUCK { STUCK } else { count - 1 };
            buckets[index].change_overflow(hash, lower);
            index = (index + 1) & (buckets.len() - 1);
        }
    }

    #[inline]
    pub(crate) fn locate(&self, hash: ShortHash, handle: Handle) -> Option<Position> {
        self.buckets()?.find(hash, move |position| (position.handle == handle).then_some(position))
    }

    /// The entries that the bucket at `index` has now.
    #[inline]
    pub(crate) fn positions_in(&self, index: usize) -> impl Iterator<Item = Position> + use<> {
        let handles = self.array.0[index].handles.each_ref().map(|at| at.load(Ordering::Relaxed));
        (0..WAYS).filter_map(move |way| {
            Some(Position::new(index, way, Handle::from_bits(handles[way])?))
        })
    }

    pub(crate) fn handles(&self) -> impl Iterator<Item = Handle> {
        self.array.0.iter().flat_map(Bucket::entries)
    }

    /// Recounts every fingerprint and overflow count.
    pub(crate) fn validate(&self, hash_of: impl Fn(Handle) -> ShortHash) {
        let buckets: &[Bucket] = &self.array.0;
        let mut expected: Vec<[u8; 16]> = alloc::vec![[0; 16]; buckets.len()];
        for (index, bucket) in buckets.iter().enumerate() {
            for way in 0..WAYS {
                let Some(hash) = bucket.handle(way).map(&hash_of) else { continue };
                expected[index][way] = fingerprint(hash);
                let mut passed = hash.position(buckets.len());
                while passed != index {
                    let count = &mut expected[passed][overflow_byte(hash)];
                    *count = count.saturating_add(1);
                    passed = (passed + 1) % buckets.len();
                }
            }
        }
        for (bucket, expected) in buckets.iter().zip(expected) {
            for (byte, actual) in bucket.control().to_le_bytes().into_iter().enumerate() {
                let stuck = byte >= WAYS && actual == STUCK;
                assert!(stuck || actual == expected[byte], "control byte {byte} is {actual}");
            }
        }
        assert!(self.handles().count() <= self.capacity(), "the table is overloaded");
    }
}
