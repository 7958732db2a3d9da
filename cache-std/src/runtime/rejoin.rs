//! Keeps the child of a `fork` from serving a fleet's values while it hears no invalidations.
//!
//! A fleet's entries all have deadlines, so every call that meets one reads the clock. The first to do
//! so in a new process rejoins the fleet, which drops the inherited entries. A hit has found its entry
//! by then, so the clock also [skips ahead](skipped_time) at each fork, and that entry has expired.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use cache_core::Tick;

use crate::sync::fork;

/// The first fork skips half of this, and each within it half of what is left. That outlasts any
/// real lifetime for many generations, and keeps the clock centuries from its end.
const ALL_SKIPS: Duration = Duration::from_secs(256 * 365 * 24 * 3600);

/// Leaves room for fallbacks from the tier, which may have expired before this process began.
const HEAD_START: Duration = Duration::from_secs(2 * 365 * 24 * 3600);

/// How far the clock of a cache in a fleet is ahead of its source, in this process.
pub(crate) fn skipped_time() -> Duration {
    let all = ALL_SKIPS.as_secs();
    HEAD_START + Duration::from_secs(all - all.unbounded_shr(fork::generation()))
}

#[derive(Default)]
pub(crate) struct Rejoin {
    /// The last [generation](fork::generation) to read the clock.
    generation: AtomicU32,
    /// Joins the fleet unless this process has. It can only be set once the cache exists.
    pub(crate) join: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Rejoin {
    /// Rejoins the fleet if this process is new, and then adds the skipped time to what `read` gives.
    #[inline]
    pub(super) fn read_clock(&self, read: impl FnOnce() -> Option<Tick>) -> Option<Tick> {
        let generation = fork::generation();
        if self.generation.load(Ordering::Relaxed) != generation {
            self.generation.store(generation, Ordering::Relaxed);
            self.join.get().inspect(|join| join());
        }
        Some((read()?.since(Tick::default()) + skipped_time()).into())
    }
}
