//! Fills a cache from a snapshot, a block at a time.
//!
//! The engine's restore begins before the first byte is read, and serves as the ticket of every key: any
//! write or invalidation from then on beats the saved entry. A block is checksummed, decoded, vetted and
//! then stored, so a fault stores nothing of its block.

use std::cmp::Reverse;
use std::fs::File;
use std::hash::{BuildHasher, Hash};
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::time::Duration;

use cache_core::Tick;
use cache_core::internal::{NotRestored, PREFETCH_BATCH, Prepared, Saved, SavedClock, Worth};

use super::format::{self, Header, Moment, Record};
use super::frame::FrameReader;
use super::plan::Plan;
use super::{Codec, SnapshotError, Snapshots, downtime};
use crate::load::shield::Shield;
use crate::load::tier::Tier;
use crate::runtime::block_on;
use crate::runtime::platform::StdPlatform;

type Restore<'c, K, V> = cache_core::internal::Restore<'c, K, V, StdPlatform>;

/// What a [`restore`](crate::Cache::restore) made of a snapshot. Each entry counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RestoreReport {
    /// The entries that were stored, including any that are of use only as stale values.
    pub restored: u64,
    /// Those whose time had passed.
    pub expired: u64,
    /// Those whose keys had an entry or a pending write, or were written or invalidated meanwhile.
    pub superseded: u64,
    /// Those that the cache had no room for.
    pub no_room: u64,
    /// In a fleet, those that Redis had no value for, or could not be asked for.
    pub unconfirmed: u64,
    /// How long ago the snapshot was saved. `None` if the system's time has gone back so that this is
    /// unknown, and then every entry that can expire is taken to have expired.
    pub age: Option<Duration>,
}

impl RestoreReport {
    #[inline]
    fn count(&mut self, outcome: Result<(), NotRestored>) {
        *match outcome {
            Ok(()) => &mut self.restored,
            Err(NotRestored::Expired) => &mut self.expired,
            Err(NotRestored::Superseded) => &mut self.superseded,
            Err(NotRestored::NoRoom) => &mut self.no_room,
        } += 1;
    }
}

/// An entry that has been read, and is not stored yet.
struct Candidate<K, V> {
    /// Its key and value, or why it is not to be stored.
    entry: Result<(K, V), NotRestored>,
    saved: Saved,
}

/// What the blocks of one restore share.
struct Run<'r, K, V> {
    restore: &'r Restore<'r, K, V>,
    clock: SavedClock,
    plan: Plan,
    /// The entries of one block, with their worth here.
    ready: Vec<(Worth, Prepared<K, V>)>,
    report: RestoreReport,
}

impl<K, V, S, C> Snapshots<'_, K, V, S, C>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
    C: Codec<K, V>,
{
    pub(crate) fn restore(&self, path: &Path) -> Result<RestoreReport, SnapshotError> {
        let restore = self.core.begin_restore();
        let read = || {
            let mut file = File::open(path).map_err(|error| match error.kind() {
                ErrorKind::NotFound => SnapshotError::Missing(path.into()),
                _ => error.into(),
            })?;
            let report = self.read(&restore, &mut file)?;
            match file.read(&mut [0])? {
                0 => Ok(report),
                _ => Err(SnapshotError::Damaged("there are bytes after its end")),
            }
        };
        read().map_err(|error| error.at(path))
    }

    pub(crate) fn restore_from(
        &self,
        stream: &mut dyn Read,
    ) -> Result<RestoreReport, SnapshotError> {
        self.read(&self.core.begin_restore(), stream)
    }

    fn read(
        &self,
        restore: &Restore<'_, K, V>,
        stream: &mut dyn Read,
    ) -> Result<RestoreReport, SnapshotError> {
        let mut frames = FrameReader::begin(stream)?;
        let header = Header::decode(frames.read()?)?;
        let mut run = self.start(restore, &header)?;
        let mut block = Vec::new();
        loop {
            let contents = frames.read()?;
            if contents.is_empty() {
                return Ok(run.report);
            }
            format::for_each_entry(contents, header.saved.tick, |Record { key, value, saved }| {
                block.push(Candidate { entry: Ok(C::decode(key, value)?), saved });
                Ok(())
            })?;
            self.vet(&mut block);
            if let Some(tier) = self.shield.and_then(Shield::tier) {
                block = confirm(tier, &mut run, block);
            }
            self.store(&mut run, &mut block);
        }
    }

    /// Checks that the snapshot is for this cache, and works out how long ago it was saved.
    fn start<'r>(
        &self,
        restore: &'r Restore<'r, K, V>,
        header: &Header,
    ) -> Result<Run<'r, K, V>, SnapshotError> {
        let (options, platform, saved) = (self.options, self.core.platform(), header.saved);
        if header.encoding != C::ENCODING {
            return Err(SnapshotError::OtherKind);
        } else if header.version != options.version {
            let (saved, expected) = (header.version, options.version);
            return Err(SnapshotError::OtherVersion { saved, expected });
        }
        // The time of day last, so that a pause between the two readings adds to the downtime.
        let (boot, now) = (downtime::boot_of(platform), restore.now());
        let (tick, wall) = (now.as_nanos(), downtime::wall_time(options));
        let age = downtime::between(saved, Moment { wall, tick, boot });
        if let Some(max_age) = options.max_age.filter(|&most| age.is_none_or(|age| age > most)) {
            return Err(SnapshotError::TooOld { age, max_age });
        }
        Ok(Run {
            restore,
            clock: SavedClock { at_save: saved.tick, age, now },
            plan: Plan::new(&header.survey, options.reloads_per_second),
            ready: Vec::new(),
            report: RestoreReport { age, ..RestoreReport::default() },
        })
    }

    /// Rules out the entries of a block that are known to be out of date outside the engine. Whatever
    /// reaches the engine from here on beats them anyway. No lock is held.
    fn vet(&self, block: &mut [Candidate<K, V>]) {
        if let Some(queue) = self.shield.and_then(Shield::pending_writes) {
            for Candidate { entry, .. } in block {
                if entry.as_ref().is_ok_and(|(key, _)| queue.may_be_unstored(key)) {
                    *entry = Err(NotRestored::Superseded);
                }
            }
        }
    }

    /// Empties a block, and stores those of its entries that are worth their room.
    fn store(&self, run: &mut Run<'_, K, V>, block: &mut Vec<Candidate<K, V>>) {
        let Run { restore, clock, plan, ready, report } = run;
        let mut wanted = 0u64;
        for Candidate { entry, saved } in block.drain(..) {
            match entry.and_then(|entry| self.core.prepare_saved(restore, entry, &saved, *clock)) {
                Ok(entry) => {
                    // A stale value is worth less than any live one, and no room is kept for its like.
                    let (worth, room) = match entry.is_stale() {
                        true => (Worth::default(), 0),
                        false => (saved.worth, entry.weight()),
                    };
                    plan.note(saved.worth, saved.weight, room);
                    wanted = wanted.saturating_add(entry.weight());
                    ready.push((worth, entry));
                }
                Err(reason) => {
                    plan.note(saved.worth, saved.weight, 0);
                    report.count(Err(reason));
                }
            }
        }
        plan.revise();
        if restore.room() < wanted.saturating_add(plan.whole_reserve()) {
            ready.sort_by_cached_key(|(worth, _)| Reverse(*worth));
        }
        let (mut ready, mut admitted) = (ready.drain(..), 0usize);
        while let Some((worth, entry)) = ready.next() {
            // Only a pinned entry may evict.
            let room = if entry.is_pinned() { u64::MAX } else { restore.room() };
            let Some(turn) = plan.admit(worth, entry.weight(), room) else {
                report.count(Err(NotRestored::NoRoom));
                continue;
            };
            if admitted.is_multiple_of(PREFETCH_BATCH) {
                restore.prefetch(ready.as_slice().iter().map(|(_, later)| later));
            }
            admitted += 1;
            report.count(restore.commit(entry, turn));
        }
    }
}

/// Keeps the entries of a block that the fleet has a value for, with that value and its expiry. The saved
/// ones may have been invalidated while this process was down.
fn confirm<K, V>(
    tier: &dyn Tier<K, V>,
    Run { clock, report, .. }: &mut Run<'_, K, V>,
    mut block: Vec<Candidate<K, V>>,
) -> Vec<Candidate<K, V>> {
    let keys = block.iter().flat_map(|candidate| &candidate.entry).map(|(key, _)| key).collect();
    let mut shared = block_on(tier.read(keys)).into_iter();
    // Times as the saving cache's clock would give them.
    let nanos = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
    let now = clock.at_save.saturating_add(nanos(clock.age.unwrap_or_default()));
    block.retain_mut(|Candidate { entry, saved }| {
        let Ok((_, value)) = entry else { return true };
        let Some((current, expiry)) = shared.next().flatten() else {
            report.unconfirmed += 1;
            return false;
        };
        let (times, left) =
            (saved.times.get_or_insert_default(), Tick::from(expiry).since(clock.now));
        (*value, times.written, times.deadline) =
            (current, now, Some(now.saturating_add(nanos(left))));
        true
    });
    block
}
