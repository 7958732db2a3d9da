//! Keeps outgrown tables until no search is in them.
//!
//! A search outside an open lane pins the platform's collector. That is never given a table, since its
//! garbage waits in bags that only one thread can reach, and runs under whatever locks a thread holds.
//! It is given a closure that publishes an epoch as unpinned.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::borrow::Borrow;

use super::readers::{Epoch, Readers};
use super::record::ShardId;
use crate::platform::Platform;
use crate::raw::memory::OutOfMemory;
use crate::raw::table::Array;
use crate::sync::{AtomicU32, AtomicU64, Ordering};

/// Two rounds of the collector run a closure, but a search that is passing through can spoil one.
const ROUNDS: u32 = if cfg!(loom) { 2 } else { 4 };

/// How far the searches that pin have come.
#[derive(Default)]
pub(crate) struct Pins {
    deferred: AtomicU64,
    /// Calls in vain since that was deferred.
    failures: AtomicU32,
    /// Shared with the closures, which may outlive the cache.
    unpinned: Arc<AtomicU64>,
}

impl Pins {
    /// Whether every search that began before the end of `epoch` has ended. It waits for none, and is
    /// called with no lock held.
    pub(crate) fn searches_ended<P: Platform>(
        &self,
        epoch: Epoch,
        readers: &Readers<P::Lock>,
        shard: ShardId,
        platform: &P,
    ) -> bool {
        if readers.pass(epoch, shard, platform.threads()).is_none() {
            return false;
        }
        let is_unpinned = || self.unpinned.load(Ordering::Acquire) >= epoch.0;
        let collect = |round| {
            let pin = platform.pin();
            let guard: &crossbeam_epoch::Guard = pin.borrow();
            if round == 0 && self.should_defer(epoch) {
                let unpinned = Arc::clone(&self.unpinned);
                // Not `fetch_max`, whose ordering ThreadSanitizer cannot see.
                let raise = move |last: u64| Some(last.max(epoch.0));
                guard.defer(move || {
                    unpinned.fetch_update(Ordering::Release, Ordering::Relaxed, raise)
                });
            }
            guard.flush();
            is_unpinned()
        };
        (is_unpinned() || (0..ROUNDS).any(collect)) && !readers.may_search(epoch)
    }

    /// A closure is lost if a `fork` leaves it in the parent's collector, so it is deferred again, but ever
    /// more seldom: behind a stalled search they pile up.
    fn should_defer(&self, epoch: Epoch) -> bool {
        if self.deferred.fetch_max(epoch.0, Ordering::Relaxed) < epoch.0 {
            self.failures.store(0, Ordering::Relaxed);
            return true;
        }
        self.failures.fetch_add(1, Ordering::Relaxed).wrapping_add(1).is_power_of_two()
    }
}

/// One shard's outgrown tables, oldest first.
#[derive(Default)]
pub(crate) struct Outgrown(Vec<(Epoch, Array)>);

impl Outgrown {
    /// Keeps the array that `resize` unpublishes, with its epoch.
    pub(crate) fn keep(
        &mut self,
        resize: impl FnOnce() -> Result<Option<(Epoch, Array)>, OutOfMemory>,
    ) -> Result<(), OutOfMemory> {
        self.0.try_reserve_exact(1)?;
        let kept = resize().map(|array| self.0.extend(array));
        self.release(Epoch::default());
        kept
    }

    #[inline]
    pub(crate) fn oldest(&self) -> Option<Epoch> {
        self.0.first().map(|&(epoch, _)| epoch)
    }

    /// Frees the tables of `epoch` and before, in which there is no search.
    pub(crate) fn release(&mut self, epoch: Epoch) {
        self.0.retain(|&(own, _)| own > epoch);
        if self.0.is_empty() {
            self.0 = Vec::new();
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.iter().map(|(_, array)| array.bytes()).sum()
    }
}
