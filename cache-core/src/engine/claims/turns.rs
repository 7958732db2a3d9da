//! Lets a `compute` have its key to itself.
//!
//! Those who want a key's turn form a line, in which each waits for the one before it until there is
//! none. So any may leave early, as a cancelled task does. While there is a line, no load of the key
//! is stored, and no `compute` outside the line commits.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use hashbrown::HashTable;
use lock_api::RawMutex;

use super::flight::{Boarding, Flight, Waiters};
use crate::engine::Engine;
use crate::engine::tags::Stamp;
use crate::hash::{KeyHash, ShortHash};
use crate::platform::{LoadId, Platform};

struct Line<K, V, R> {
    hash: ShortHash,
    /// Shared with each [`Turn`], so no key is dropped under the lock.
    key: Arc<K>,
    /// The end of each turn, by its serial number. It is never empty.
    ends: BTreeMap<u64, Boarding<V, R>>,
}

pub(super) struct Turns<K, V, R>(HashTable<Line<K, V, R>>);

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
        let line = self.0.find(hash.widen(), |line| line.hash == hash && *line.key == *key)?;
        line.ends.values().next_back().cloned()
    }
}

/// A place in a key's line. Dropping it lets the next go on.
#[doc(hidden)]
pub struct Turn<'e, K, V, P: Platform> {
    pub(super) engine: &'e Engine<K, V, P>,
    pub(super) hash: KeyHash,
    pub(super) id: LoadId,
    /// The line's own.
    key: Arc<K>,
    _next: Waiters<V, P::Lock>,
}

impl<'e, K: Eq, V, P: Platform> Turn<'e, K, V, P> {
    /// Joins the end of the line.
    pub(crate) fn take(engine: &'e Engine<K, V, P>, hash: KeyHash, own: Arc<K>) -> Self {
        let (short, next) = (hash.short(), Waiters::new());
        let claims = &mut engine.shard(hash).lock().claims;
        let id = claims.next_id();
        let is_line = |line: &Line<K, V, P::Lock>| line.hash == short && line.key == own;
        let line = claims.turns.0.entry(short.widen(), is_line, |line| line.hash.widen());
        let new = || Line { hash: short, key: Arc::clone(&own), ends: BTreeMap::new() };
        let line = line.or_insert_with(new).into_mut();
        line.ends.insert(id.serial, next.board(id, Stamp::MAX));
        Self { engine, hash, id, key: Arc::clone(&line.key), _next: next }
    }
}

impl<K, V, P: Platform> Turn<'_, K, V, P> {
    /// Names this turn, which its holder must run under so that a wait for itself is found.
    pub fn id(&self) -> LoadId {
        self.id
    }

    /// The turn to wait for, before asking again. `None` once this one has come.
    pub fn before(&self) -> Option<Flight<V, P>> {
        let turns = &self.engine.shard(self.hash).lock().claims.turns.0;
        let line =
            turns.find(self.hash.short().widen(), |line| Arc::ptr_eq(&line.key, &self.key))?;
        line.ends.range(..self.id.serial).next_back().map(|(_, end)| Flight::new(end.clone()))
    }
}

impl<K, V, P: Platform> Drop for Turn<'_, K, V, P> {
    fn drop(&mut self) {
        // Or a wait in the listener could be taken for a wait of this turn's.
        self.engine.platform.after_load(self.id);
        let turns = &mut self.engine.shard(self.hash).lock().claims.turns.0;
        let is_own = |line: &Line<K, V, P::Lock>| Arc::ptr_eq(&line.key, &self.key);
        if let Ok(mut line) = turns.find_entry(self.hash.short().widen(), is_own) {
            line.get_mut().ends.remove(&self.id.serial);
            if line.get().ends.is_empty() {
                line.remove();
            }
        }
    }
}
