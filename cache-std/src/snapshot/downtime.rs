//! Works out how long ago a snapshot was saved, and errs on the long side.
//!
//! The time of day can be compared between any two processes, but it can be set back. The cache's clock
//! cannot, but it compares only where both readings have one origin. So the longer of the two counts.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::SnapshotOptions;
use super::format::Moment;
use crate::platform::clock::TimeSource;
use crate::runtime::platform::StdPlatform;
use crate::runtime::rejoin::skipped_time;

pub(super) fn wall_time(options: &SnapshotOptions) -> u64 {
    let now = options.system_time.unwrap_or_else(SystemTime::now);
    now.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Names the origin of the cache's clock, or is zero. On Linux, the system's clock starts at boot.
pub(super) fn boot_of(platform: &StdPlatform) -> u128 {
    let read = || {
        let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        // A fleet's clock runs ahead of the system's.
        let skipped = platform.rejoin.as_ref().map_or(0, |_| skipped_time().as_nanos());
        Some(u128::from_str_radix(&id.trim().replace('-', ""), 16).ok()? ^ skipped)
    };
    let starts_at_boot = cfg!(target_os = "linux") && matches!(platform.time, TimeSource::System);
    starts_at_boot.then(read).flatten().unwrap_or(0)
}

/// `None` if it is unknown, since the time of day has gone back and no other clock can tell.
pub(super) fn between(saved: Moment, now: Moment) -> Option<Duration> {
    let by_wall = now.wall.checked_sub(saved.wall);
    // A clock with no name may have started again, and then it shows only the least that has passed.
    let by_clock = now.tick.checked_sub(saved.tick).filter(|_| now.boot == saved.boot);
    let is_known = by_wall.is_some() || now.boot != 0;
    by_wall.max(by_clock).filter(|_| is_known).map(Duration::from_nanos)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longer_time_counts_and_clocks_of_other_boots_do_not() {
        let downtime = |saved_boot, wall, tick, boot| {
            let saved = Moment { wall: 100, tick: 100, boot: saved_boot };
            between(saved, Moment { wall, tick, boot }).map(|time| time.as_nanos())
        };
        assert_eq!(downtime(7, 101, 150, 7), Some(50));
        assert_eq!(downtime(7, 180, 150, 7), Some(80));
        assert_eq!(downtime(7, 99, 150, 7), Some(50));
        assert_eq!(downtime(7, 101, 150, 8), Some(1));
        assert_eq!(downtime(7, 99, 150, 8), None);
        assert_eq!(downtime(0, 101, 150, 0), Some(50));
        assert_eq!(downtime(0, 101, 3, 0), Some(1));
        assert_eq!(downtime(0, 99, 150, 0), None);
    }
}
