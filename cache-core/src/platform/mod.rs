//! What the engine needs from its surroundings.

#![allow(unsafe_code)]

mod spin;

use core::borrow::Borrow;
use core::sync::atomic::{AtomicU32, Ordering};

use crossbeam_epoch::Guard;
use lock_api::RawMutex;
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

pub use self::spin::{SpinLock, SpinPlatform};
use crate::time::Tick;

/// Tells one load from all others, in every cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct LoadId {
    pub(crate) shard: usize,
    pub(crate) serial: u64,
}

impl LoadId {
    /// An id that no load has, for a front that tracks waits of its own beside those for loads.
    pub const fn foreign(number: u64) -> Self {
        Self { shard: usize::MAX, serial: number }
    }
}

/// Gives a cache its lock, epoch pin and clock. [`SpinPlatform`] works anywhere.
///
/// # Safety
///
/// Each value that [`pin`](Self::pin) returns must hold a guard that stays pinned until the value
/// is dropped, and must always lend that same guard. All guards from one platform value must belong
/// to the same [`Collector`](crossbeam_epoch::Collector). What [`begin_hit`](Self::begin_hit)
/// returns must hold such a guard too, or else be answered for by
/// [`unpinned_hits_ended`](Self::unpinned_hits_ended).
pub unsafe trait Platform: Send + Sync + 'static {
    /// The lock of each shard. The cache never takes one twice.
    type Lock: RawMutex + Send + Sync;
    /// Keeps what a reader can see from being freed.
    type Pin<'a>: Borrow<Guard>;

    /// Pins the calling thread. Calls may nest.
    fn pin(&self) -> Self::Pin<'_>;

    /// Protects a lookup until the result is dropped, by default with a pin. A platform may have a
    /// cheaper way, and return `None` when that is not open, to have the lookup pin. Calls may nest.
    #[inline(always)]
    fn begin_hit(&self) -> Option<impl Sized> {
        Some(self.pin())
    }

    /// For a platform whose lookups do not all pin. It may return `true` only if each one that does
    /// not has either ended before the return, or sees every write that came before the call. It
    /// must not wait for one.
    fn unpinned_hits_ended(&self) -> bool {
        true
    }

    /// The time, as a [`Clock`](crate::Clock) gives it. Only called if entries can expire or
    /// refresh.
    fn now(&self) -> Tick;

    /// A random number, for jitter and early refresh. It need not be secret. Called with no lock held.
    ///
    /// The default is a fixed sequence, so devices that share an origin should supply their own.
    fn random(&self) -> u32 {
        static DRAWS: AtomicU32 = AtomicU32::new(0);
        SplitMix64::seed_from_u64(DRAWS.fetch_add(1, Ordering::Relaxed).into()).next_u32()
    }

    /// Called before each value is stored, with no lock held. A platform that maintains the cache
    /// in the background can start doing so on the first call.
    #[inline]
    #[doc(hidden)]
    fn before_store(&self) {}

    /// Called once a ticket has been filled or failed and nobody can wait for it any more, before
    /// the listener runs. It is for a platform that tracks which loads a thread is inside.
    #[inline]
    #[doc(hidden)]
    fn after_load(&self, load: LoadId) {
        let _ = load;
    }

    /// Lets other threads run for a moment, for a [`BytesCache`](crate::BytesCache) whose memory
    /// waits for a reader. `count` is how many pauses came before. Returns `false` to give up, and
    /// the insert then fails. Called with no lock held.
    fn pause(&self, count: u32) -> bool {
        (0..if cfg!(loom) { 1 } else { 1000 }).for_each(|_| crate::sync::spin_loop());
        count < if cfg!(loom) { 1 } else { 100 }
    }

    /// How many threads may run at once, from which the number of shards follows.
    fn parallelism(&self) -> usize {
        1
    }
}
