//! Invalidates by a test of the key alone, which can judge a load before it has a value. So unlike
//! the other sweeps, it leaves the loads of other keys alone.
//!
//! It first removes the entries that match. Meanwhile each shard logs the hashes of the tickets that
//! end, since their values may land where the scan has been. It then judges what is under those hashes,
//! the tickets that are still open, and the absences. A load that begins during that could build on a
//! match that has yet to be reached, so that step is repeated while it finds any.
//!
//! The test is user code, so keys are lent to it and judged with no lock held. A ticket that needs its
//! key back meanwhile makes [a copy](super::Ticket::unshare_key).

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem::take;

use super::{Revoker, Scope};
use crate::engine::{Engine, Shard};
use crate::hash::ShortHash;
use crate::platform::{LoadId, Platform};

/// Bounds the repeats, which loads of matching keys could otherwise keep going.
const MAX_ROUNDS: usize = 4;

/// What a shard keeps for key sweeps, once there has been one.
pub(super) struct KeySweeps<K> {
    pub(super) clone_key: fn(&K) -> K,
    /// For each sweep in progress, the hashes of the tickets that have ended since its last look.
    logs: Vec<(LoadId, Vec<ShortHash>)>,
}

impl<K> KeySweeps<K> {
    pub(super) fn is_running(&self) -> bool {
        !self.logs.is_empty()
    }

    #[cold]
    pub(super) fn log_end(&mut self, hash: ShortHash) {
        self.logs.iter_mut().for_each(|(_, log)| log.push(hash));
    }
}

/// A sweep's log in every shard.
struct Logs<'e, K, V, P: Platform>(&'e Engine<K, V, P>, LoadId);

impl<K, V, P: Platform> Drop for Logs<'_, K, V, P> {
    fn drop(&mut self) {
        for shard in self.0.shards.iter() {
            if let Some(sweeps) = &mut shard.lock().claims.key_sweeps {
                sweeps.logs.retain(|(sweep, _)| *sweep != self.1);
            }
        }
    }
}

impl<K: Eq + Clone, V, P: Platform> Engine<K, V, P> {
    /// Returns how many live entries were removed.
    pub(crate) fn invalidate_keys_if(&self, mut matches: impl FnMut(&K) -> bool) -> usize {
        self.shards.build_all();
        let first = self.shards.iter().next().expect("a cache has a shard");
        let logs = Logs(self, first.lock().claims.next_id());
        for shard in self.shards.iter() {
            let new = || KeySweeps { clone_key: K::clone, logs: Vec::new() }.into();
            let claims = &mut shard.lock().claims;
            claims.key_sweeps.get_or_insert_with(new).logs.push((logs.1, Vec::new()));
            // A restore may read a matching key after the test is gone.
            claims.restores.log_sweep(Scope::Matching);
        }
        let mut removed = self.remove_matching(|key, _| matches(key));
        for round in 0..MAX_ROUNDS {
            let mut found = false;
            for shard in self.shards.iter() {
                let (ended, mut keys) = Self::lend_keys(shard, logs.1, round == 0);
                for hash in ended {
                    self.keys_with_hash(shard.index, hash, |key| {
                        keys.push((hash, Arc::new(key.clone())))
                    });
                }
                for (hash, key) in keys.into_iter().filter(|(_, key)| matches(key)) {
                    let mut writer = self.writer(shard, self.now());
                    removed += usize::from(writer.invalidate::<K>(hash, &key, Revoker::Observer));
                    writer.finish();
                    found = true;
                }
            }
            if !found {
                break;
            }
        }
        removed
    }

    /// Empties a sweep's log, and in the same hold lists the keys of the open tickets, and at the
    /// `first` look those of the absences.
    fn lend_keys(
        shard: &Shard<K, V, P::Lock>,
        sweep: LoadId,
        first: bool,
    ) -> (Vec<ShortHash>, Vec<(ShortHash, Arc<K>)>) {
        let claims = &mut shard.lock().claims;
        let mut logs = claims.key_sweeps.iter_mut().flat_map(|sweeps| &mut sweeps.logs);
        let ended = logs.find(|(id, _)| *id == sweep).map(|(_, log)| take(log));
        let absences = first.then(|| claims.absences.keys()).into_iter().flatten();
        let keys = claims.keys().chain(absences).map(|(hash, key)| (hash, Arc::clone(key)));
        (ended.unwrap_or_default(), keys.collect())
    }
}
