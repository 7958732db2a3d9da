//! A hierarchical timer wheel, exact to the nanosecond, that works in bounded steps.
//!
//! Times are read as digits of six bits. A timer is filed at the level of the highest digit in
//! which it differs from the cursor, in the bucket of that digit. The cursor only ever moves to the
//! start of the earliest bucket in use, so idle time costs nothing. Visiting a timer either expires
//! it or files it again, more finely, or later if a reader extended it. Buckets are first in, first
//! out, so with one lifetime for all, the expired timers of a bucket come first.

use crate::raw::directory::{Handle, Slots};
use crate::raw::memory::{Buffer, OutOfMemory, Source};
use crate::raw::slot::Timer;
use crate::time::Tick;

const DIGIT_BITS: u32 = 6;
const DIGITS: usize = 1 << DIGIT_BITS;
const LEVELS: usize = u64::BITS.div_ceil(DIGIT_BITS) as usize;

/// A timer's neighbour: another timer or, at either end of a list, the bucket itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Link(u32);

enum Target {
    Bucket(usize),
    Timer(Handle),
}

impl Link {
    pub(crate) const UNFILED: Self = Self(Handle::LOWEST - 1);

    fn bucket(index: usize) -> Self {
        const { assert!(LEVELS * DIGITS < Self::UNFILED.0 as usize) };
        Self(index as u32)
    }

    fn timer(handle: Handle) -> Self {
        Self(handle.bits())
    }

    fn target(self) -> Target {
        match Handle::from_bits(self.0) {
            Some(handle) if self.0 >= Handle::LOWEST => Target::Timer(handle),
            _ => Target::Bucket(self.0 as usize),
        }
    }
}

/// A bucket closes the ring of its timers, and points at itself when it has none.
#[derive(Clone, Copy)]
struct Bucket {
    first: Link,
    last: Link,
}

pub(crate) struct Wheel {
    /// No timer needs a visit before this.
    due: Tick,
    cursor: u64,
    buckets: Buffer<Bucket>,
    /// For each level, a bit for each bucket in use.
    occupied: [u64; LEVELS],
}

fn timer(handle: Handle, slots: Slots<'_>) -> &Timer {
    slots.get(handle).timer().expect("a filed entry has a timer")
}

fn level_between(a: u64, b: u64) -> usize {
    (((a ^ b) | 1).ilog2() / DIGIT_BITS) as usize
}

fn bucket_at(level: usize, time: u64) -> usize {
    level * DIGITS + (time >> (level as u32 * DIGIT_BITS)) as usize % DIGITS
}

impl Default for Wheel {
    fn default() -> Self {
        Self { due: Tick::NEVER, cursor: 0, buckets: Buffer::default(), occupied: [0; LEVELS] }
    }
}

impl Wheel {
    #[inline]
    pub(crate) fn due(&self) -> Tick {
        self.due
    }

    pub(crate) fn bytes(&self) -> usize {
        self.buckets.bytes()
    }

    /// Whether the shard has ever had an entry with a timer.
    #[inline]
    pub(crate) fn is_reserved(&self) -> bool {
        !self.buckets.is_empty()
    }

    /// Allocates the buckets, which a cache without timers never needs.
    #[inline]
    pub(crate) fn reserve(&mut self, source: &Source) -> Result<(), OutOfMemory> {
        if !self.is_reserved() {
            self.buckets = Buffer::from_fn(source, LEVELS * DIGITS, |index| Bucket {
                first: Link::bucket(index),
                last: Link::bucket(index),
            })?;
        }
        Ok(())
    }

    /// Files an entry that is not filed, unless it never expires.
    #[inline]
    pub(crate) fn schedule(&mut self, handle: Handle, slots: Slots<'_>) {
        let deadline = slots.get(handle).removal_time();
        if deadline != Tick::NEVER {
            self.file(handle, deadline.0, slots);
        }
    }

    /// Takes an entry out, if it is filed.
    #[inline]
    pub(crate) fn cancel(&mut self, handle: Handle, slots: Slots<'_>) {
        if let Some(timer) = slots.get(handle).timer()
            && timer.next.get() != Link::UNFILED
        {
            self.unfile(timer, slots);
        }
    }

    /// Takes out the next entry that has expired. Gives up when `visits` reaches zero.
    pub(crate) fn next_expired(
        &mut self,
        now: Tick,
        visits: &mut u32,
        slots: Slots<'_>,
    ) -> Option<Handle> {
        loop {
            let earliest = self.earliest();
            self.due = earliest.map_or(Tick::NEVER, |index| self.start(index));
            let index = earliest.filter(|_| self.due <= now)?;
            *visits = visits.checked_sub(1)?;
            self.cursor = self.due.0;
            let Target::Timer(handle) = self.buckets[index].first.target() else {
                unreachable!("an occupied bucket has a timer");
            };
            self.unfile(timer(handle, slots), slots);
            if !slots.get(handle).is_kept(now) {
                return Some(handle);
            }
            self.schedule(handle, slots);
        }
    }

    fn earliest(&self) -> Option<usize> {
        let levels = self.occupied.iter().enumerate().filter(|&(_, &bits)| bits != 0);
        let firsts = levels.map(|(level, bits)| level * DIGITS + bits.trailing_zeros() as usize);
        firsts.min_by_key(|&index| self.start(index))
    }

    /// The first time that belongs in a bucket, given the cursor.
    fn start(&self, index: usize) -> Tick {
        let shift = (index / DIGITS) as u32 * DIGIT_BITS;
        let higher_digits = (self.cursor >> shift) & !(DIGITS as u64 - 1);
        Tick((higher_digits | (index % DIGITS) as u64) << shift)
    }

    fn file(&mut self, handle: Handle, deadline: u64, slots: Slots<'_>) {
        if deadline < self.cursor {
            self.rewind(deadline, slots);
        }
        let index = bucket_at(level_between(deadline, self.cursor), deadline);
        self.append(index, Link::timer(handle), Link::timer(handle), slots);
    }

    /// Moves the cursor back, for a writer whose clock reading is older than another's. All the
    /// finer levels lie within one bucket of the level that changes, and merge into it.
    #[cold]
    fn rewind(&mut self, time: u64, slots: Slots<'_>) {
        let level = level_between(time, self.cursor);
        let merged = bucket_at(level, self.cursor);
        self.cursor = time;
        for finer in 0..level {
            while self.occupied[finer] != 0 {
                let index = finer * DIGITS + self.occupied[finer].trailing_zeros() as usize;
                let Bucket { first, last } = self.buckets[index];
                self.join(Link::bucket(index), Link::bucket(index), slots);
                self.append(merged, first, last, slots);
            }
        }
    }

    fn append(&mut self, index: usize, first: Link, last: Link, slots: Slots<'_>) {
        self.join(self.buckets[index].last, first, slots);
        self.join(last, Link::bucket(index), slots);
        if self.buckets[index].first == first {
            self.occupied[index / DIGITS] |= 1 << (index % DIGITS);
            self.due = self.due.min(self.start(index));
        }
    }

    fn unfile(&mut self, timer: &Timer, slots: Slots<'_>) {
        self.join(timer.prev.get(), timer.next.replace(Link::UNFILED), slots);
    }

    /// Makes `after` follow `before`.
    fn join(&mut self, before: Link, after: Link, slots: Slots<'_>) {
        match before.target() {
            Target::Timer(handle) => timer(handle, slots).next.set(after),
            Target::Bucket(index) => {
                self.buckets[index].first = after;
                if before == after {
                    self.occupied[index / DIGITS] &= !(1 << (index % DIGITS));
                }
            }
        }
        match after.target() {
            Target::Timer(handle) => timer(handle, slots).prev.set(before),
            Target::Bucket(index) => self.buckets[index].last = before,
        }
    }

    /// Checks every ring, and that no timer would be visited late. Shows `filed` each entry.
    pub(crate) fn validate(&self, slots: Slots<'_>, mut filed: impl FnMut(Handle)) {
        for (index, bucket) in self.buckets.iter().enumerate() {
            let (mut before, mut link) = (Link::bucket(index), bucket.first);
            while let Target::Timer(handle) = link.target() {
                assert_eq!(timer(handle, slots).prev.get(), before, "a ring's links agree");
                let (start, deadline) = (self.start(index), slots.get(handle).removal_time());
                assert!(self.due <= start && self.cursor <= start.0, "a bucket was passed over");
                assert!(start <= deadline || deadline == Tick::ZERO, "a timer is filed late");
                filed(handle);
                (before, link) = (link, timer(handle, slots).next.get());
            }
            assert_eq!((link, bucket.last), (Link::bucket(index), before), "a ring closes");
            let occupied = self.occupied[index / DIGITS] >> (index % DIGITS) & 1 == 1;
            assert_eq!(occupied, bucket.first != link, "a bucket's bit");
        }
    }
}
