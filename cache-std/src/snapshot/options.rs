//! The settings of a save or a restore.

use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

const USUAL_RELOADS_PER_SECOND: NonZeroU32 = NonZeroU32::new(1000).unwrap();

/// The settings of [`save_with`](crate::Cache::save_with) and [`restore_with`](crate::Cache::restore_with).
/// Give both the same.
///
/// ```
/// use std::time::Duration;
/// use cache_std::{Cache, SnapshotError, SnapshotOptions};
///
/// const OPTIONS: SnapshotOptions = SnapshotOptions::new().version(2).max_age(Duration::from_secs(600));
///
/// let (cache, mut bytes) = (Cache::<u32, u32>::new(100), Vec::new());
/// cache.save_to(&mut bytes, &OPTIONS)?;
/// let next_release = cache.restore_from(&bytes[..], &OPTIONS.version(3));
/// assert!(matches!(next_release, Err(SnapshotError::OtherVersion { saved: 2, expected: 3 })));
/// # Ok::<(), SnapshotError>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct SnapshotOptions {
    pub(super) version: u64,
    pub(super) max_age: Option<Duration>,
    pub(super) reloads_per_second: NonZeroU32,
    pub(super) skips_unencodable: bool,
    pub(super) system_time: Option<SystemTime>,
}

impl SnapshotOptions {
    /// Version zero, no largest age, and 1,000 reloads a second.
    pub const fn new() -> Self {
        Self {
            version: 0,
            max_age: None,
            reloads_per_second: USUAL_RELOADS_PER_SECOND,
            skips_unencodable: false,
            system_time: None,
        }
    }

    /// Your own version of the key and value types. A restore refuses a snapshot of any other. Raise it
    /// when saved values would still decode, but no longer mean the same.
    pub const fn version(self, version: u64) -> Self {
        Self { version, ..self }
    }

    /// Has a restore refuse a snapshot that is older than this. Nothing tells a cache what changed while
    /// it was down, so set it if entries rely on invalidation rather than on expiry.
    pub const fn max_age(self, age: Duration) -> Self {
        Self { max_age: Some(age), ..self }
    }

    /// The pace at which restored entries with a refresh time become due, the most valuable first. The
    /// first second's are due at once, and none is put off past a refresh time that is still ahead.
    pub const fn reloads_per_second(self, reloads: NonZeroU32) -> Self {
        Self { reloads_per_second: reloads, ..self }
    }

    /// Has a save leave out and [count](crate::SaveReport::unencodable) the entries that would not
    /// come back the same, where it would otherwise [fail](crate::SnapshotError::Unencodable).
    pub const fn skip_unencodable(self) -> Self {
        Self { skips_unencodable: true, ..self }
    }

    /// Takes this in place of the system's time of day, for tests of downtime.
    pub const fn system_time(self, now: SystemTime) -> Self {
        Self { system_time: Some(now), ..self }
    }
}

impl Default for SnapshotOptions {
    fn default() -> Self {
        Self::new()
    }
}
