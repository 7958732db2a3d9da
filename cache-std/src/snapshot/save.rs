//! Writes a running cache out, holding one entry and one block at a time.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::io::Write;
use std::path::Path;

use cache_core::Platform;
use cache_core::internal::Visited;

use super::codec::Scratch;
use super::format::{self, BLOCK_BYTES, BLOCK_ENTRIES, Header, Moment, Tally};
use super::frame::FrameWriter;
use super::{Codec, SnapshotError, Snapshots, downtime, file};
use crate::load::shield::Shield;

/// What a [`save`](crate::Cache::save) wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SaveReport {
    /// The entries in the snapshot.
    pub saved: u64,
    /// The entries left out because write-behind had yet to store them.
    pub pending: u64,
    /// The entries left out by [`skip_unencodable`](crate::SnapshotOptions::skip_unencodable).
    pub unencodable: u64,
    /// The snapshot's size.
    pub bytes: u64,
}

impl<K, V, S, C> Snapshots<'_, K, V, S, C>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
    C: Codec<K, V>,
{
    pub(crate) fn save(&self, path: &Path) -> Result<SaveReport, SnapshotError> {
        file::replace(path, |file| self.save_to(file)).map_err(|error| error.at(path))
    }

    pub(crate) fn save_to(&self, stream: &mut dyn Write) -> Result<SaveReport, SnapshotError> {
        let mut frames = FrameWriter::begin(stream)?;
        let header = self.header();
        frames.write(&header.encode())?;

        let pending = self.shield.and_then(Shield::pending_writes);
        let (mut report, mut scratch) = (SaveReport::default(), Scratch::default());
        let (mut block, mut in_block) = (Vec::new(), 0);
        self.core.visit_all(|Visited { key, value, saved, is_current }| {
            // In this order: a change that is given up leaves the queue first, and then the cache.
            if pending.as_ref().is_some_and(|queue| queue.may_be_unstored(key) || !is_current()) {
                report.pending += 1;
                return Ok(());
            }
            let [key, value] = match C::encode(key, value, &mut scratch) {
                Err(_) if self.options.skips_unencodable => {
                    report.unencodable += 1;
                    return Ok(());
                }
                encoded => encoded?,
            };
            format::put_entry(&mut block, key, value, saved, header.saved.tick);
            (report.saved, in_block) = (report.saved + 1, in_block + 1);
            if in_block == BLOCK_ENTRIES || block.len() >= BLOCK_BYTES {
                frames.write(&block)?;
                block.clear();
                in_block = 0;
            }
            Ok::<_, SnapshotError>(())
        })?;
        if in_block > 0 {
            frames.write(&block)?;
        }
        Ok(SaveReport { bytes: frames.end()?, ..report })
    }

    fn header(&self) -> Header {
        let platform = self.core.platform();
        // The time of day first, so that a pause between the two readings adds to the downtime.
        let (wall, tick) = (downtime::wall_time(self.options), platform.now().as_nanos());
        let saved = Moment { wall, tick, boot: downtime::boot_of(platform) };
        let mut survey = BTreeMap::<_, Tally>::new();
        self.core.survey(|worth, weight| {
            let tally = survey.entry(worth).or_default();
            (tally.entries, tally.weight) =
                (tally.entries + 1, tally.weight.saturating_add(weight));
        });
        Header { encoding: C::ENCODING, version: self.options.version, saved, survey }
    }
}
