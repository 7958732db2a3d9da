//! What the engine needs from its surroundings.

#![allow(unsafe_code)]

mod spin;
mod threads;

use core::borrow::Borrow;
use core::num::NonZeroU32;
use core::pin::pin;
use core::sync::atomic::{AtomicU32, Ordering};
use core::task::{Context, Waker};
use core::time::Duration;

use crossbeam_epoch::Guard;
use lock_api::RawMutex;
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

pub use self::spin::{SpinLock, SpinPlatform};
use self::threads::Anonymous;
pub use self::threads::{ThreadIndex, Threads};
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

/// The most by which [`Platform::recent`] is behind the clock.
#[doc(hidden)]
pub const MAX_CLOCK_LAG: Duration = Duration::from_millis(10);

/// How [`Platform::wait_for`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Waited {
    /// What it waited for has ended.
    Done,
    /// That is itself waiting for the caller.
    Cycle,
    /// The platform cannot wait any longer.
    GaveUp,
}

/// Counts of a cache's lookups.
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct Lookups {
    /// Those that found a value.
    pub hits: u64,
    /// The rest.
    pub misses: u64,
}

/// How deep the default platform is in callbacks. Having no threads to tell apart, it adds them up.
static CALLBACKS: AtomicU32 = AtomicU32::new(0);

/// Gives a cache its lock, epoch pin and clock. [`SpinPlatform`] works anywhere.
///
/// # Safety
///
/// Each value that [`pin`](Self::pin) returns must hold a guard that stays pinned until the value
/// is dropped, and must always lend that same guard. All guards from one platform value must belong
/// to the same [`Collector`](crossbeam_epoch::Collector).
pub unsafe trait Platform: Send + Sync + 'static {
    /// The lock of each shard. The cache never takes one twice.
    type Lock: RawMutex + Send + Sync;
    /// Keeps a table from being freed while a reader searches it.
    type Pin<'a>: Borrow<Guard>;

    /// Whether it can [count lookups](Self::count_hit). If not, no code for a curve is linked.
    #[doc(hidden)]
    const COUNTS_LOOKUPS: bool = false;

    /// Pins the calling thread. Calls may nest.
    fn pin(&self) -> Self::Pin<'_>;

    /// The threads that use the cache.
    #[inline(always)]
    #[doc(hidden)]
    fn threads(&self) -> &impl Threads {
        &Anonymous
    }

    /// The time, as a [`Clock`](crate::Clock) gives it. Only called if entries can expire or
    /// refresh.
    fn now(&self) -> Tick;

    /// A reading of the clock from at most [`MAX_CLOCK_LAG`] ago, if that is cheaper than a new one.
    /// It must be centuries from the end of time.
    #[inline(always)]
    #[doc(hidden)]
    fn recent(&self) -> Option<Tick> {
        None
    }

    /// [`Self::now`], which also keeps the reading for [`Self::recent`].
    #[inline]
    #[doc(hidden)]
    fn renew(&self) -> Tick {
        self.now()
    }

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

    /// Called before the listener or destructors run. Returns at least how many such calls this
    /// thread is inside already.
    #[inline]
    #[doc(hidden)]
    fn enter_callback(&self) -> u32 {
        CALLBACKS.fetch_add(1, Ordering::Relaxed)
    }

    /// Undoes [`enter_callback`](Self::enter_callback).
    #[inline]
    #[doc(hidden)]
    fn leave_callback(&self) {
        CALLBACKS.fetch_sub(1, Ordering::Relaxed);
    }

    /// A number for the calling thread. Only with one do loads wait for the listener. Called under a lock.
    #[inline(always)]
    #[doc(hidden)]
    fn thread(&self) -> Option<NonZeroU32> {
        None
    }

    /// Notes that whoever waits for `id` waits for this thread, until the result is dropped.
    #[doc(hidden)]
    fn hold(&self, id: LoadId) -> impl Sized {
        let _ = id;
    }

    /// Whether this thread, or a call that it works for, [holds](Self::hold) `id`. Called under a lock.
    #[doc(hidden)]
    fn holds(&self, id: LoadId) -> bool {
        let _ = id;
        false
    }

    /// Blocks until `end`, which comes from whoever [holds](Self::hold) `id`.
    #[doc(hidden)]
    fn wait_for(&self, id: LoadId, end: impl Future) -> Waited {
        let (_, mut end, mut pauses) = (id, pin!(end), 0);
        while end.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            if !self.pause(pauses) {
                return Waited::GaveUp;
            }
            pauses = pauses.saturating_add(1);
        }
        Waited::Done
    }

    /// Counts a caller's hit that no reader's record has, if lookups are counted.
    #[inline(always)]
    #[doc(hidden)]
    fn count_hit(&self) {}

    /// Counts a caller's miss, if lookups are counted, and returns how many this thread has had.
    #[inline(always)]
    #[doc(hidden)]
    fn count_miss(&self) -> Option<u64> {
        None
    }

    /// All that those two have counted.
    #[doc(hidden)]
    fn lookups(&self) -> Lookups {
        Lookups::default()
    }

    /// Called on each hit of an entry that has a cost, for the statistics.
    #[inline(always)]
    #[doc(hidden)]
    fn count_saved(&self, cost: u64) {
        let _ = cost;
    }

    /// Called between the steps of a write, under the shard's lock.
    #[doc(hidden)]
    #[inline(always)]
    fn inside_hold(&self) {}

    /// Lets other threads run for a moment: for a [`BytesCache`](crate::BytesCache) whose memory
    /// waits for a reader, or a `compute` that waits for another. `count` is how many pauses came
    /// before. Returns `false` to give up: the insert then fails, or the `compute` goes ahead.
    /// Called with no lock held.
    fn pause(&self, count: u32) -> bool {
        (0..if cfg!(loom) { 1 } else { 1000 }).for_each(|_| crate::sync::spin_loop());
        count < if cfg!(loom) { 1 } else { 100 }
    }

    /// How many threads may run at once, from which the number of shards follows.
    fn parallelism(&self) -> usize {
        1
    }
}
