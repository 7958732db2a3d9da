//! Decides which entries a cache takes when not all fit, in one pass and with no list of them.
//!
//! The header says how much weight the snapshot has of each worth. An entry gets in if that leaves room for
//! all that is worth more and still to come. Entries may have expired, or weigh differently here, so what
//! is to come is scaled by what has become of the entries so far. They are in no order, and so a fair sample.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use cache_core::internal::Worth;

use super::format::Tally;

/// The entries of one worth.
#[derive(Default)]
struct Level {
    worth: Worth,
    /// The saved weight that is still to be read.
    unread: u64,
    sample: Sample,
    /// The room to keep for the entries that are worth more.
    reserve: u64,
    /// How many entries are reloaded before the next of these.
    rank: u64,
}

/// The entries that have been read.
#[derive(Clone, Copy, Default)]
struct Sample {
    saved_weight: f64,
    /// What those that are still of use weigh in this cache.
    wanted_room: f64,
}

impl Sample {
    #[inline]
    fn add(&mut self, saved_weight: u64, wanted_room: u64) {
        self.saved_weight += saved_weight as f64;
        self.wanted_room += wanted_room as f64;
    }

    fn scale(self) -> Option<f64> {
        (self.saved_weight > 0.0).then(|| self.wanted_room / self.saved_weight)
    }
}

pub(super) struct Plan {
    /// From the highest worth. The last has the least, so that every entry has a level at or below its own.
    levels: Vec<Level>,
    sample: Sample,
    reloads_per_second: NonZeroU32,
}

impl Plan {
    pub(super) fn new(survey: &BTreeMap<Worth, Tally>, reloads_per_second: NonZeroU32) -> Self {
        let (mut levels, mut rank) = (Vec::new(), 0u64);
        for (&worth, tally) in survey.iter().rev() {
            levels.push(Level { worth, unread: tally.weight, rank, ..Level::default() });
            rank = rank.saturating_add(tally.entries);
        }
        levels.push(Level { rank, ..Level::default() });
        Self { levels, sample: Sample::default(), reloads_per_second }
    }

    /// Notes an entry that has been read, and the room that it wants here.
    #[inline]
    pub(super) fn note(&mut self, worth: Worth, saved_weight: u64, wanted_room: u64) {
        self.sample.add(saved_weight, wanted_room);
        let level = self.level(worth);
        level.unread = level.unread.saturating_sub(saved_weight);
        level.sample.add(saved_weight, wanted_room);
    }

    /// Works out the reserves anew, once all the entries of a block have been noted.
    pub(super) fn revise(&mut self) {
        let (usual, mut reserve) = (self.sample.scale().unwrap_or(1.0), 0.0);
        for level in &mut self.levels {
            level.reserve = reserve as u64;
            reserve += level.unread as f64 * level.sample.scale().unwrap_or(usual);
        }
    }

    /// The room to keep for all that is still to be read.
    pub(super) fn whole_reserve(&self) -> u64 {
        self.levels.last().map_or(0, |least| least.reserve)
    }

    /// If an entry is to have `weight` of the cache's `room`, how long it waits for its first reload.
    #[inline]
    pub(super) fn admit(&mut self, worth: Worth, weight: u64, room: u64) -> Option<Duration> {
        let (pace, level) = (self.reloads_per_second.get(), self.level(worth));
        if room.checked_sub(weight)? < level.reserve {
            return None;
        }
        level.rank = level.rank.saturating_add(1);
        Some(match level.rank.saturating_sub(pace.into()) {
            0 => Duration::ZERO,
            behind => Duration::from_secs(behind) / pace,
        })
    }

    /// A save beside traffic can write an entry of a worth that its survey did not find.
    #[inline]
    fn level(&mut self, worth: Worth) -> &mut Level {
        let index = self.levels.partition_point(|level| level.worth > worth);
        &mut self.levels[index]
    }
}
