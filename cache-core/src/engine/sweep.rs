//! Work on the whole cache, done a shard at a time in short holds of its lock.

use super::Engine;
use super::chores::Goal;
use crate::RemovalCause;
use crate::platform::Platform;
use crate::time::Tick;

const BUCKETS_PER_HOLD: usize = 8;

impl<K, V, P: Platform> Engine<K, V, P> {
    pub(crate) fn invalidate_all(&self) {
        let now = self.now();
        for shard in &self.shards {
            // First, so that no older load can land behind the sweep.
            shard.lock().flights.revoke_all();
            let (mut next, mut buckets) = (0, 0);
            loop {
                let mut writer = self.writer(shard, now);
                if buckets != writer.state.table.bucket_count() {
                    // Growth moved every entry.
                    (next, buckets) = (0, writer.state.table.bucket_count());
                }
                let end = buckets.min(next + BUCKETS_PER_HOLD);
                for index in next..end {
                    while let Some(spot) = writer.state.table.first_in(index) {
                        // A refresh that began meanwhile would bring the value back.
                        let hash = writer.state.slot(spot.handle).header().hash;
                        writer.state.flights.revoke_hash(hash);
                        writer.remove(spot, RemovalCause::Explicit);
                    }
                }
                writer.finish();
                next = end;
                if next == buckets {
                    break;
                }
            }
            // Again, for a refresh that began meanwhile on an entry that was then evicted.
            shard.lock().flights.revoke_all();
        }
        self.release_memory();
    }

    pub(crate) fn run_maintenance(&self) {
        self.expire_all(self.now());
        self.release_memory();
    }

    pub(super) fn expire_all(&self, now: Tick) {
        for shard in &self.shards {
            let mut due = true;
            while due {
                let mut writer = self.writer(shard, now);
                writer.expire();
                due = writer.has_timers_due();
                writer.finish();
            }
        }
    }

    pub(super) fn release_memory(&self) {
        for shard in &self.shards {
            self.reclaim(shard, Goal::Everything);
            shard.release_spare();
        }
    }
}
