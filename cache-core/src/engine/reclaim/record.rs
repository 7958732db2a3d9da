//! Where a reader announces the entry that it reads.
//!
//! A record has one reader at a time, who stores the shard and then the handle. A writer loads them
//! in the other order. Stores are `Release` and loads `Acquire`, so a writer that sees anything else than
//! an announcement it may have missed comes after the whole of that read.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::iter::successors;
use core::ptr;

use crossbeam_utils::CachePadded;

use crate::raw::directory::Handle;
use crate::sync::{AtomicPtr, AtomicU32, AtomicUsize, Ordering};

const FREE: u32 = 0;
/// Taken by a reader that has no entry yet. No entry's handle is this low.
const SEARCHING: u32 = 1;

/// Tells a cache's shards apart, whose handles are alike.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ShardId(pub(crate) usize);

/// Who may take a list's records.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    OneThread,
    AnyThread,
}

/// One announcement, and a list of more, which grows to the most that were ever needed at once.
#[derive(Default)]
pub(super) struct Record {
    handle: AtomicU32,
    shard: AtomicUsize,
    next: AtomicPtr<CachePadded<Record>>,
    /// The hits of its readers, if they are counted. It is not part of any loom model.
    hits: portable_atomic::AtomicU64,
}

/// A record in use. Dropping it ends the read.
pub(crate) struct Announcement<'r>(&'r Record);

impl Record {
    #[inline(always)]
    pub(super) fn is_free(&self) -> bool {
        self.handle.load(Ordering::Acquire) == FREE
    }

    pub(super) fn is_searching(&self) -> bool {
        self.handle.load(Ordering::Acquire) == SEARCHING
    }

    /// The entry that is announced here, if any.
    #[inline]
    pub(super) fn entry(&self) -> Option<(ShardId, Handle)> {
        let handle = Handle::of_entry(self.handle.load(Ordering::Acquire))?;
        Some((ShardId(self.shard.load(Ordering::Acquire)), handle))
    }

    #[inline(always)]
    pub(super) fn hits(&self) -> u64 {
        self.hits.load(Ordering::Relaxed)
    }

    /// This record and those after it.
    #[inline]
    pub(super) fn list(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |record| record.next())
    }

    #[inline]
    fn next(&self) -> Option<&Self> {
        // SAFETY: a record lives as long as the first of its list.
        unsafe { self.next.load(Ordering::Acquire).as_ref() }.map(|next| &**next)
    }

    /// Takes this record, if it is free. Only one thread may call this.
    #[inline(always)]
    pub(super) fn take_own(&self) -> Option<Announcement<'_>> {
        self.is_free().then(|| {
            self.handle.store(SEARCHING, Ordering::Release);
            Announcement(self)
        })
    }

    fn take_shared(&self) -> Option<Announcement<'_>> {
        let taken =
            self.handle.compare_exchange(FREE, SEARCHING, Ordering::AcqRel, Ordering::Relaxed);
        taken.ok().map(|_| Announcement(self))
    }

    /// Takes the first free record of the list.
    #[inline]
    pub(super) fn take(&self, sharing: Sharing) -> Announcement<'_> {
        let mut record = self;
        loop {
            let taken = match sharing {
                Sharing::OneThread => record.take_own(),
                Sharing::AnyThread => record.take_shared(),
            };
            match taken {
                Some(announcement) => return announcement,
                None => record = record.next().unwrap_or_else(|| record.grow()),
            }
        }
    }

    #[cold]
    fn grow(&self) -> &Self {
        let new = Box::into_raw(Box::default());
        if self
            .next
            .compare_exchange(ptr::null_mut(), new, Ordering::AcqRel, Ordering::Acquire)
            .is_err()
        {
            // SAFETY: it was never published.
            drop(unsafe { Box::from_raw(new) });
        }
        self.next().expect("one was added")
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let mut next = self.next.load(Ordering::Relaxed);
        while !next.is_null() {
            // SAFETY: `grow` boxed it, and announcements borrow the list, so none is left.
            let record = unsafe { Box::from_raw(next) };
            next = record.next.swap(ptr::null_mut(), Ordering::Relaxed);
        }
    }
}

impl Announcement<'_> {
    /// The hits that its record has counted.
    #[inline(always)]
    pub(crate) fn hits(&self) -> u64 {
        self.0.hits()
    }

    /// Counts a hit. A record has one reader at a time, so that takes no atomic addition.
    #[inline(always)]
    pub(crate) fn count_hit(&self) {
        self.0.hits.store(self.0.hits() + 1, Ordering::Relaxed);
    }

    /// Announces an entry. That protects it only once the caller has checked that it came in time.
    #[inline(always)]
    pub(super) fn set(&self, shard: ShardId, handle: Handle) {
        self.0.shard.store(shard.0, Ordering::Release);
        self.0.handle.store(handle.bits(), Ordering::Release);
    }
}

impl Drop for Announcement<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.handle.store(FREE, Ordering::Release);
    }
}
