//! Estimates what a cache would hit at other capacities, from its own traffic.
//!
//! Keys are sampled by hash, and what happens to them is replayed on six [`miniature`] caches, each as
//! much smaller than the one that it stands for as the sample is (Waldspurger et al., "Cache Modeling and
//! Optimization using Miniature Simulations", USENIX ATC 2017). The [`recorder`] replays the [`sample`]
//! within its [`allowance`] of work, and an [`estimate`] is scaled to the cache's own hit ratio.
//!
//! A hit outside the sample costs a few comparisons. A key in it takes the recorder's lock, unless it is *quiet*:
//! so hot in every miniature that another hit would change nothing. An event waits for that lock only
//! a moment, so it may come under a shard's. A query or `invalidate_all` waits for it, and holds no other.
//!
//! All of this is a hint, and so not part of any loom model.

mod allowance;
mod estimate;
mod hooks;
mod miniature;
mod recorder;
mod sample;

use alloc::boxed::Box;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

pub use self::estimate::SCALES;
pub(super) use self::hooks::is_pulse;
pub use self::miniature::Caller;
use self::miniature::Settings;
use self::recorder::{Event, Recorder};
use crate::hash::ShortHash;
use crate::platform::{Lookups, SpinLock};
use crate::raw::lock::{Lock, Locked};
use crate::time::Tick;

/// Places for quiet keys.
const QUIET_KEYS: usize = 128;
/// A sample waits this many spins for the lock, which is far longer than a running thread holds it.
const MOST_SPINS: u32 = 256;

/// The cache whose curve it is.
trait Original {
    fn settings(&self) -> Settings;

    /// Its hits and misses so far.
    fn lookups(&self) -> Lookups;
}

/// A cache's curve. The default records nothing.
#[derive(Default)]
pub(super) struct Curve {
    /// Lower hashes are sampled. It is zero while the recorder rests.
    threshold: AtomicU32,
    /// Hits of lower hashes get a closer look. Each instruction of a hit counts, so this is usually the threshold.
    /// It lets all pass while a very hot key is sampled, whose hits would be mispredicted here.
    gate: AtomicU32,
    /// That key's hash while it is quiet, or zero.
    hot: AtomicU32,
    recording: Option<Box<Recording>>,
}

struct Recording {
    quiet: QuietKeys,
    /// Samples that found the lock held, since the last event that did not.
    dropped: AtomicU32,
    /// Whether the lock's holder seems to have lost its core, so that it is not worth a spin.
    is_stalled: AtomicBool,
    recorder: Lock<SpinLock, Recorder>,
}

/// Hashes, or zero. Only the holder of the recorder's lock writes them.
#[repr(align(64))]
struct QuietKeys([AtomicU32; QUIET_KEYS]);

impl QuietKeys {
    #[inline(always)]
    fn place(&self, hash: ShortHash) -> &AtomicU32 {
        &self.0[hash.0 as usize % QUIET_KEYS]
    }

    #[inline(always)]
    fn contains(&self, hash: ShortHash) -> bool {
        self.place(hash).load(Relaxed) == hash.0
    }

    fn insert(&self, hash: ShortHash) {
        self.place(hash).store(hash.0, Relaxed);
    }

    fn clear(&self) {
        let taken = self.0.iter().filter(|place| place.load(Relaxed) != 0);
        taken.for_each(|place| place.store(0, Relaxed));
    }
}

impl Curve {
    /// One that records.
    pub(super) fn recording() -> Self {
        let recording = Recording {
            quiet: QuietKeys([const { AtomicU32::new(0) }; QUIET_KEYS]),
            dropped: AtomicU32::new(0),
            is_stalled: AtomicBool::new(false),
            recorder: Lock::new(Recorder::default()),
        };
        Self {
            threshold: u32::MAX.into(),
            gate: u32::MAX.into(),
            hot: 0.into(),
            recording: Some(Box::new(recording)),
        }
    }

    #[inline(always)]
    pub(super) fn is_recording(&self) -> bool {
        self.recording.is_some()
    }

    /// Whether it records, and is not resting.
    #[inline]
    pub(super) fn is_sampling(&self) -> bool {
        self.threshold.load(Relaxed) > 0
    }

    #[inline(always)]
    fn samples(&self, hash: ShortHash) -> bool {
        hash.0 < self.threshold.load(Relaxed)
    }

    /// Whether a hit of `hash` may have to be replayed.
    #[inline(always)]
    pub(super) fn hears(&self, hash: ShortHash) -> bool {
        if hash.0 >= self.gate.load(Relaxed) {
            return false;
        }
        // One comparison and so one branch: the borrow lifts the hot key over any threshold.
        let borrow = u64::from(self.hot.load(Relaxed) ^ hash.0).wrapping_sub(1) >> 32;
        self.samples(ShortHash(hash.0 | borrow as u32))
    }

    #[inline(always)]
    fn samples_hit(&self, hash: ShortHash) -> bool {
        self.samples(hash) && self.recording.as_deref().is_some_and(|it| !it.quiet.contains(hash))
    }

    /// Replays `event`, which happened at `now`.
    fn record(&self, original: &dyn Original, event: Event<'_>, now: Tick) {
        let Some(recording) = &self.recording else { return };
        let Some(mut recorder) = recording.lock_briefly() else {
            if !matches!(event, Event::Pulse) {
                recording.dropped.fetch_add(1, Relaxed);
            }
            return;
        };
        if recording.dropped.load(Relaxed) > 0 {
            recorder.note_dropped(recording.dropped.swap(0, Relaxed));
        }
        recorder.record(original, event, now, &recording.quiet);
        self.publish(&recorder, &recording.quiet);
    }

    /// Shows `with` the recorder, as of `now`. It calls `pause` for as long as the lock is held.
    fn consult<R>(
        &self,
        original: &dyn Original,
        now: Tick,
        pause: &dyn Fn(),
        with: impl FnOnce(&mut Recorder) -> R,
    ) -> Option<R> {
        let recording = self.recording.as_ref()?;
        let mut recorder = loop {
            match recording.recorder.try_lock() {
                Some(recorder) => break recorder,
                None => pause(),
            }
        };
        recorder.review(original, now, &recording.quiet);
        let result = with(&mut recorder);
        self.publish(&recorder, &recording.quiet);
        Some(result)
    }

    fn publish(&self, recorder: &Recorder, quiet: &QuietKeys) {
        let (threshold, hot) = (recorder.threshold(), recorder.hot_key());
        let gate = if threshold > 0 && hot.is_some() { u32::MAX } else { threshold };
        let hot = hot.filter(|&hot| quiet.contains(hot)).map_or(0, |hot| hot.0);
        for (published, new) in [(&self.threshold, threshold), (&self.gate, gate), (&self.hot, hot)]
        {
            if published.load(Relaxed) != new {
                published.store(new, Relaxed);
            }
        }
    }
}

impl Recording {
    fn lock_briefly(&self) -> Option<Locked<'_, SpinLock, Recorder>> {
        let was_stalled = self.is_stalled.load(Relaxed);
        let recorder = (0..if was_stalled { 1 } else { MOST_SPINS }).find_map(|_| {
            self.recorder.try_lock().or_else(|| {
                core::hint::spin_loop();
                None
            })
        });
        if was_stalled != recorder.is_none() {
            self.is_stalled.store(!was_stalled, Relaxed);
        }
        recorder
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Unasked;

    impl Original for Unasked {
        fn settings(&self) -> Settings {
            unreachable!("the recorder is locked")
        }

        fn lookups(&self) -> Lookups {
            unreachable!("the recorder is locked")
        }
    }

    #[test]
    fn a_dropped_pulse_does_not_thin_the_sample() {
        let curve = Curve::recording();
        let recording = curve.recording.as_deref().unwrap();
        let _held = recording.recorder.lock();
        curve.record(&Unasked, Event::Pulse, Tick::ZERO);
        curve.record(&Unasked, Event::Miss(ShortHash(1), Caller::Reading), Tick::ZERO);
        assert_eq!(recording.dropped.load(Relaxed), 1);
    }
}
