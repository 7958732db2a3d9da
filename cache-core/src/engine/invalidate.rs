//! Work on the whole cache, done a shard at a time in short holds of its lock.

use lock_api::RawMutex;

use super::cleanup::Goal;
use super::{Engine, Shard};
use crate::engine::claims::Scope;
use crate::engine::tags::Tag;
use crate::outcome::RemovalCause;
use crate::platform::Platform;
use crate::time::Tick;

const BUCKETS_PER_HOLD: usize = 8;
const TAGGED_PER_HOLD: usize = 64;

/// An invalidation in progress, of which every shard knows from before the first entry goes until
/// after the last.
pub(super) struct Sweep<'e, K, V, P: Platform>(&'e Engine<K, V, P>, Scope);

impl<'e, K, V, P: Platform> Sweep<'e, K, V, P> {
    pub(super) fn begin(engine: &'e Engine<K, V, P>, scope: Scope) -> Self {
        engine.shards.iter().for_each(|shard| shard.lock().claims.begin_sweep(scope));
        Self(engine, scope)
    }
}

impl<K, V, P: Platform> Drop for Sweep<'_, K, V, P> {
    fn drop(&mut self) {
        end_together(&self.0.shards, self.1);
    }
}

/// Takes every lock before it releases any. Otherwise a load could begin where the sweep has ended,
/// and join an older one where it has not. Nothing else holds two shards, so this cannot deadlock.
fn end_together<K, V, R: RawMutex>(shards: &[Shard<K, V, R>], scope: Scope) {
    if let Some((first, rest)) = shards.split_first() {
        let mut state = first.lock();
        end_together(rest, scope);
        state.claims.end_sweep(scope);
    }
}

impl<K, V, P: Platform> Engine<K, V, P> {
    pub(crate) fn invalidate_all(&self) {
        let (now, sweep) = (self.now(), Sweep::begin(self, Scope::All));
        for shard in &self.shards {
            let (mut next, mut generation) = (0, None);
            loop {
                let mut writer = self.writer(shard, now);
                let (table, buckets) = (&writer.state.table, writer.state.table.bucket_count());
                if generation.replace(table.generation()) != Some(table.generation()) {
                    // A resize moved every entry.
                    next = 0;
                }
                let end = buckets.min(next + BUCKETS_PER_HOLD);
                for index in next..end {
                    while let Some(spot) = writer.state.table.first_in(index) {
                        // A `compute` that has read the value would bring it back.
                        let hash = writer.state.slot(spot.handle).header().hash;
                        writer.state.claims.revoke_watchers(hash);
                        writer.remove(spot, RemovalCause::Explicit);
                    }
                }
                writer.finish();
                next = end;
                if next == buckets {
                    break;
                }
            }
        }
        drop(sweep);
        self.release_memory();
    }

    pub(crate) fn run_maintenance(&self) {
        let now = self.now();
        self.expire_all(now);
        for shard in self.shards.iter().filter(|_| self.config.remembers_absences()) {
            let absences = shard.lock().claims.absences.len();
            for _ in 0..absences {
                // In its own statement, to be dropped with no lock held.
                let _gone = shard.lock().claims.absences.sweep_one(now);
            }
        }
        self.release_memory();
    }

    /// Returns how many live entries were removed.
    pub(crate) fn invalidate_tag(&self, tag: Tag) -> usize {
        let (now, mut removed) = (self.now(), 0);
        let _sweep = Sweep::begin(self, Scope::Tagged(tag));
        for shard in &self.shards {
            // Newer entries may stay, so writers that add more of the tag cannot keep this going.
            let (mut until, mut more) = (None, true);
            while more {
                let mut writer = self.writer(shard, now);
                let until = *until.get_or_insert(writer.state.tags.newest());
                for _ in 0..TAGGED_PER_HOLD {
                    let Some(handle) = writer.state.tags.any(tag, until) else {
                        more = false;
                        break;
                    };
                    let hash = writer.state.slot(handle).header().hash;
                    writer.state.claims.revoke_hash(hash);
                    let cause = writer.remove_resident(handle, RemovalCause::Explicit);
                    removed += usize::from(cause == RemovalCause::Explicit);
                }
                writer.finish();
            }
        }
        removed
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
        if let Some(heap) = self.heap() {
            self.shrink_to_fit(heap);
        }
    }
}
