//! Lets a `compute` that keeps losing have its key to itself.
//!
//! Those who want a key's turn form a chain, in which each waits for the one before it, and the shard
//! knows only the last. While there is a chain, no load of the key is stored, and no `compute` outside
//! the chain commits.

use alloc::sync::Arc;

use hashbrown::HashTable;
use lock_api::RawMutex;

use super::flight::{Boarding, Flight, Waiters};
use crate::engine::Engine;
use crate::engine::tags::Stamp;
use crate::hash::{KeyHash, ShortHash};
use crate::platform::{LoadId, Platform};

/// The last of a chain.
struct Last<K, V, R> {
    hash: ShortHash,
    /// Shared with its [`Turn`], so no key is dropped under the lock.
    key: Arc<K>,
    end: Boarding<V, R>,
}

pub(super) struct Turns<K, V, R>(HashTable<Last<K, V, R>>);

impl<K, V, R> Default for Turns<K, V, R> {
    fn default() -> Self {
        Self(HashTable::new())
    }
}

impl<K: Eq, V, R: RawMutex> Turns<K, V, R> {
    /// The end of the last turn that is taken for `key`.
    #[inline]
    pub(super) fn last(&self, hash: ShortHash, key: &K) -> Option<Boarding<V, R>> {
        if self.0.is_empty() {
            return None;
        }
        let last = self.0.find(hash.widen(), |last| last.hash == hash && *last.key == *key);
        last.map(|last| last.end.clone())
    }
}

/// A place in a key's chain. Dropping it lets the next go on.
pub(super) struct Turn<'e, K, V, P: Platform> {
    engine: &'e Engine<K, V, P>,
    hash: KeyHash,
    pub(super) id: LoadId,
    _key: Arc<K>,
    _next: Waiters<V, P::Lock>,
}

impl<'e, K: Eq, V, P: Platform> Turn<'e, K, V, P> {
    /// Joins the chain, and returns the turn to wait for, if there is one before.
    pub(super) fn take(
        engine: &'e Engine<K, V, P>,
        hash: KeyHash,
        key: Arc<K>,
    ) -> (Self, Option<Flight<V, P>>) {
        let (short, next) = (hash.short(), Waiters::new());
        let claims = &mut engine.shard(hash).lock().claims;
        let id = claims.next_id();
        let own = Last { hash: short, key: Arc::clone(&key), end: next.board(id, Stamp::MAX) };
        let turns = &mut claims.turns.0;
        let found = turns.find_entry(short.widen(), |last| last.hash == short && last.key == key);
        let before = found.ok().map(|last| Flight::new(last.remove().0.end));
        turns.insert_unique(short.widen(), own, |last| last.hash.widen());
        (Self { engine, hash, id, _key: key, _next: next }, before)
    }
}

impl<K, V, P: Platform> Drop for Turn<'_, K, V, P> {
    fn drop(&mut self) {
        // Or a wait in the listener could be taken for a wait of this turn's.
        self.engine.platform.after_load(self.id);
        let turns = &mut self.engine.shard(self.hash).lock().claims.turns.0;
        let own = turns.find_entry(self.hash.short().widen(), |last| last.end.id() == self.id);
        _ = own.map(|last| last.remove());
    }
}
