//! Read, modify and write one key without a lock and without waiting.
//!
//! An attempt first takes a ticket that only watches the key, then reads the value and runs the
//! closure. Any write in between revokes the ticket, and the attempt is made again. Attempts do not
//! exclude each other, so one of them always gets through.

use alloc::borrow::ToOwned;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::borrow::Borrow;
use core::time::Duration;

use super::records::Stage;
use super::ticket::{Load, Ticket};
use crate::engine::Engine;
use crate::engine::tags::Tags;
use crate::hash::KeyHash;
use crate::outcome::Refusal;
use crate::outcome::RemovalCause;
use crate::platform::Platform;
use crate::time::Lifetime;
use crate::time::Tick;

/// What a `compute` closure wants done with its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change<V> {
    /// Leave it as it is, with a value or without.
    Keep,
    /// Store this value, as an insert would.
    Put(V),
    /// Store this value, with times of its own.
    PutFor(V, Lifetime),
    /// Store this value, to expire when the old one would have, and with the tags it was
    /// inserted with. With no old one, it is a `Put`.
    Update(V),
    /// Remove its value.
    Remove,
}

/// The key changed while the closure ran.
struct Conflict;

/// What the closure was shown.
struct Seen<V> {
    value: V,
    timed: bool,
}

impl<K: Eq, V: Clone, P: Platform> Engine<K, V, P> {
    pub(crate) fn compute<Q>(
        &self,
        hash: KeyHash,
        key: &Q,
        mut decide: impl FnMut(Option<&V>) -> Change<V>,
    ) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        loop {
            let owned = Arc::new(key.to_owned().into());
            let id = self.shard(hash).lock().claims.register(hash.short(), &owned, Stage::Watching);
            let watch = Ticket::new(
                self,
                Load {
                    id,
                    hash,
                    key: owned,
                    suspended: None,
                    started: Tick::ZERO,
                    tags: Vec::new(),
                },
            );
            let seen = self.hit(hash, key, |entry, _| Seen {
                value: V::clone(&entry.value()),
                timed: entry.slot.timer().is_some(),
            });
            let change = decide(seen.as_ref().map(|seen| &seen.value));
            if let Ok(value) = self.commit(hash, watch, seen, change) {
                return value;
            }
        }
    }

    fn commit(
        &self,
        hash: KeyHash,
        mut watch: Ticket<'_, K, V, P>,
        seen: Option<Seen<V>>,
        change: Change<V>,
    ) -> Result<Option<V>, Conflict> {
        let lifetime = match (&change, &seen) {
            (Change::PutFor(_, lifetime), _) => *lifetime,
            // Only makes room for the deadline, which is copied under the lock.
            (Change::Update(_), Some(Seen { timed: true, .. })) => Duration::MAX.into(),
            _ => Lifetime::new(),
        };
        let mut tags = Tags::default();
        let (put, now) = match &change {
            Change::Put(value) | Change::PutFor(value, _) | Change::Update(value) => {
                // First, so that no user code runs between clearing the way and the lock.
                let copy = value.clone();
                tags = self.derive_tags(watch.key(), value);
                let (draft, now) = self.draft(hash, watch.key(), value, lifetime);
                (Some((draft, copy)), now)
            }
            Change::Keep | Change::Remove => (None, self.now()),
        };
        let mut writer = match &put {
            Some((draft, _)) => self.writer_for(hash, draft, now),
            None => self.writer(self.shard(hash), now),
        };
        // Read before the entry is found live, since a reader may mark it dead at any moment.
        let old = writer.state.find(hash.short(), watch.key());
        let timer = old.and_then(|old| writer.state.slot(old.handle).timer());
        let deadline = timer.map_or(Tick::NEVER, |timer| timer.deadline.get());
        // Eviction and expiry revoke nothing, yet a value built on a vanished one must not appear.
        let present = old.is_some_and(|old| writer.state.slot(old.handle).is_live(now));
        if let Some(old) = old.filter(|_| present) {
            tags.lineage = writer.state.tags.lineage(old.handle);
            if matches!(change, Change::Update(_)) {
                tags.given = writer.state.tags.given(old.handle);
            }
        }
        let overtaken = writer.state.claims.overtaken(hash.short(), watch.id(), &tags).is_some();
        if overtaken || !watch.is_valid(&mut writer) || present != seen.is_some() {
            writer.finish();
            return Err(Conflict);
        }
        let old = writer.begin_write(hash.short(), watch.key());
        let (key, _) = watch.end(&mut writer);
        let key = Arc::into_inner(key).expect("only the record shared the key");
        let Some((mut draft, copy)) = put else {
            let kept = matches!(change, Change::Keep);
            if let Some(old) = old.filter(|_| !kept) {
                writer.remove(old, RemovalCause::Explicit);
            }
            writer.finish();
            // Rust leaks a return value if a local's destructor then panics.
            drop(key);
            return Ok(seen.filter(|_| kept).map(|seen| seen.value));
        };
        if let (Change::Update(_), true, Some(times)) = (&change, present, &mut draft.times) {
            times.deadline = deadline;
        }
        let stored = writer.store(old, &draft, key, copy);
        writer.tag(tags);
        writer.finish();
        // Not too heavy at all: another write filled the counter after the way was cleared. The old
        // value has gone, as if evicted.
        if stored.as_ref().is_err_and(|refused| refused.reason == Refusal::TooHeavy)
            && draft.weight() <= self.budget.max().saturating_sub(self.budget.pinned())
        {
            return Err(Conflict);
        }
        let is_stored = stored.is_ok();
        drop((stored, seen));
        Ok(match change {
            Change::Put(value) | Change::PutFor(value, _) | Change::Update(value) if is_stored => {
                Some(value)
            }
            _ => None,
        })
    }
}
