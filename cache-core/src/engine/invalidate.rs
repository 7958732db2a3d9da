//! Removes a key, or sweeps many out, a shard at a time in short holds of its lock.

use alloc::vec::Vec;

use equivalent::Equivalent;

use super::cleanup::Cleanup;
use super::{Engine, Writer};
use crate::engine::claims::{Revoker, Scope};
use crate::engine::tags::{Lineage, Tag};
use crate::hash::{KeyHash, ShortHash};
use crate::outcome::RemovalCause;
use crate::platform::Platform;
use crate::raw::table::Position;

const TAGGED_PER_HOLD: usize = 64;

/// An invalidation in progress, of which every shard knows from before the first entry goes until
/// after the last.
pub(super) struct Sweep<'e, K, V, P: Platform>(&'e Engine<K, V, P>, Scope);

impl<'e, K, V, P: Platform> Sweep<'e, K, V, P> {
    pub(super) fn begin(engine: &'e Engine<K, V, P>, scope: Scope) -> Self {
        engine.shards.begin_sweep(scope);
        Self(engine, scope)
    }
}

impl<K, V, P: Platform> Drop for Sweep<'_, K, V, P> {
    fn drop(&mut self) {
        self.0.shards.end_sweep(self.1);
    }
}

impl<K, V, P: Platform> Engine<K, V, P> {
    /// Says whether there was a live entry.
    pub(crate) fn invalidate<Q>(&self, hash: KeyHash, key: &Q) -> bool
    where
        Q: Equivalent<K> + ?Sized,
    {
        let Some(shard) = self.shards.get(hash) else { return false };
        let mut writer = self.writer(shard, self.now());
        let was_live = writer.invalidate(hash.short(), key, Revoker::Blind);
        writer.expire();
        writer.finish();
        was_live
    }

    /// Removes `key`, and lends its value to `with` if it was live.
    pub(crate) fn remove<Q, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        with: impl FnOnce(&V) -> R,
    ) -> Option<R>
    where
        Q: Equivalent<K> + ?Sized,
    {
        let (shard, now, mut result) = (self.shards.get(hash)?, self.now(), None);
        let mut writer = self.writer(shard, now);
        let held =
            writer.state.find(hash.short(), key).map(|old| self.hold(shard, &writer.state, old));
        let was_live = writer.invalidate(hash.short(), key, Revoker::Observer);
        let cleanup = writer.release();
        if let Some(held) = held.filter(|_| was_live) {
            result = Some(with(&held.entry().value()));
        }
        cleanup.into_iter().for_each(Cleanup::run);
        result
    }

    pub(crate) fn invalidate_all(&self) {
        let (now, sweep) = (self.now(), Sweep::begin(self, Scope::All));
        self.for_each_position(
            || now,
            |_| (),
            |writer, position| _ = writer.invalidate_at(position),
        );
        drop(sweep);
        self.clear_curve();
        self.release_memory();
    }

    /// Shows `each` the keys that were inserted with `tag`, and rarely others. No lock is held.
    pub(crate) fn keys_given(&self, tag: Tag, mut each: impl FnMut(&K)) {
        for shard in self.shards.iter() {
            let (mut after, until) = (Some(Lineage::default()), shard.lock().tags.newest());
            while let Some(start) = after.take() {
                let (state, mut hashes) = (shard.lock(), Vec::new());
                for (lineage, handle) in state.tags.between(tag, start, until).take(TAGGED_PER_HOLD)
                {
                    after = Some(lineage);
                    if state.tags.given(handle).contains(&tag) {
                        hashes.push(state.slot(handle).header().hash);
                    }
                }
                drop(state);
                hashes
                    .into_iter()
                    .for_each(|hash| self.keys_with_hash(shard.index, hash, &mut each));
            }
        }
    }

    /// Returns how many live entries were removed.
    pub(crate) fn invalidate_tag(&self, tag: Tag) -> usize {
        let (now, mut removed) = (self.now(), 0);
        let _sweep = Sweep::begin(self, Scope::Tagged(tag));
        self.sample_tag_invalidation(tag);
        for shard in self.shards.iter() {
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
                    let position = writer.state.table.locate(hash, handle);
                    removed += usize::from(writer.invalidate_at(position.expect("it is resident")));
                }
                writer.finish();
            }
        }
        removed
    }
}

impl<K, V, P: Platform> Writer<'_, K, V, P> {
    /// Revokes the claims of `key` and removes its entry. Says whether that was live.
    pub(super) fn invalidate<Q>(&mut self, hash: ShortHash, key: &Q, by: Revoker) -> bool
    where
        Q: Equivalent<K> + ?Sized,
    {
        let old = self.state.find(hash, key);
        self.state.claims.revoke(hash, key, by);
        if old.is_none() {
            // A larger cache might have had it.
            self.engine.sample_invalidation(hash);
        }
        old.is_some_and(|old| self.remove(old, RemovalCause::Explicit) == RemovalCause::Explicit)
    }

    /// [`Self::invalidate`] for a sweep, which has the entry and compares no key.
    pub(super) fn invalidate_at(&mut self, position: Position) -> bool {
        // A `compute` that has read the value would bring it back.
        let hash = self.state.slot(position.handle).header().hash;
        self.state.claims.revoke_hash(hash);
        self.remove(position, RemovalCause::Explicit) == RemovalCause::Explicit
    }
}
