//! Counts the writers that are evicting to free memory.
//!
//! An evicted entry keeps its slot until the listener has seen it. So a listener that inserts finds
//! memory as short as its caller did, and would evict and be called again, until the cache was empty
//! or the stack full. Nothing tells such a call from another thread's, so both are bounded together.
//! The counters order nothing.

use crate::platform::Platform;
use crate::sync::{AtomicU32, Ordering};

const MAX_EVICTORS: u32 = 16;

#[derive(Default)]
pub(crate) struct Evictors {
    current: AtomicU32,
    /// How many have ended. It wraps.
    ended: AtomicU32,
    /// One more than `ended` was when a writer last gave up waiting.
    given_up: AtomicU32,
}

/// While there is one of these, free memory is meant for its holder.
pub(crate) struct Evictor<'a>(&'a Evictors);

impl Evictors {
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.current.load(Ordering::Relaxed) == 0
    }

    /// Becomes an evictor, if there is no other.
    pub(crate) fn only(&self) -> Option<Evictor<'_>> {
        self.among(1)
    }

    /// Waits to become an evictor, for as long as others are finishing.
    pub(crate) fn wait(&self, platform: &impl Platform) -> Option<Evictor<'_>> {
        let (mut awaited, mut pauses) = (0, 0);
        loop {
            let next = self.ended.load(Ordering::Relaxed).wrapping_add(1);
            if let Some(evictor) = self.among(MAX_EVICTORS) {
                return Some(evictor);
            }
            if next != awaited {
                (awaited, pauses) = (next, 0);
            }
            if self.given_up.load(Ordering::Relaxed) == awaited || !platform.pause(pauses) {
                if pauses > 0 {
                    self.given_up.store(awaited, Ordering::Relaxed);
                }
                return None;
            }
            pauses = pauses.saturating_add(1);
        }
    }

    fn among(&self, most: u32) -> Option<Evictor<'_>> {
        let join = |current| (current < most).then_some(current + 1);
        self.current.fetch_update(Ordering::Relaxed, Ordering::Relaxed, join).ok()?;
        Some(Evictor(self))
    }
}

impl Drop for Evictor<'_> {
    fn drop(&mut self) {
        self.0.current.fetch_sub(1, Ordering::Relaxed);
        self.0.ended.fetch_add(1, Ordering::Relaxed);
    }
}
